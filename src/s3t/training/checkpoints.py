"""Saving and finding checkpoints. Each has the same size at any step, and none is deleted for being unreadable."""

import uuid
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from s3t.adapters.adapter import Adapter
from s3t.adapters.paths import checkpoint_path, kept_steps
from s3t.messages import S3TError, log
from s3t.storage.files import Json, remove, staged, write_json
from s3t.storage.hashes import digest, file_digest
from s3t.storage.text import check_version, read_json
from s3t.training.formats import Checkpoint
from s3t.training.settings import TrainSettings
from s3t.training.state import TrainState, state_of

FORMAT_VERSION = 2
STATE = "state.json"
OPTIMIZER = "optimizer.safetensors"


def save_checkpoint(
    run: Path, state: TrainState, adapter: Adapter, optimizer: torch.optim.Optimizer, settings: TrainSettings
) -> None:
    """Write a checkpoint, whole or not at all. Then replace `adapter/`, and prune old checkpoints."""
    moments = {
        f"{name}/{kind}": value.cpu()
        for name, parameter in adapter.tensors().items()
        for kind, value in optimizer.state.get(parameter, {}).items()
    }
    state.journal(run)
    with staged(checkpoint_path(run, state.step)) as draft:
        adapter.write(draft)
        (draft / OPTIMIZER).write_bytes(save(moments))
        content = {
            "state": {"step": state.step, "method": state.method, "history_hash": state.history_hash},
            "files": {path.name: file_digest(path) for path in sorted(draft.iterdir())},
        }
        write_json(draft / STATE, {"format_version": FORMAT_VERSION, "checksum": digest(content), **content})
    adapter.save(run / "adapter")
    for step in kept_steps(run)[: -settings.keep_last]:
        if not settings.keeps(step):
            remove(checkpoint_path(run, step))


def latest_state(run: Path) -> TrainState | None:
    """The state in the newest intact checkpoint. Damaged ones after it are renamed, as their steps come again."""
    damaged = []
    for step in reversed(kept_steps(run)):
        stored = _read_if_intact(checkpoint_path(run, step))
        if stored is None:
            damaged.append(step)
            continue
        state = state_of(run, stored["state"], stored["format_version"])
        for later in damaged:
            folder = checkpoint_path(run, later)
            aside = folder.rename(folder.with_name(f"damaged-{folder.name}-{uuid.uuid4().hex[:4]}"))
            log.warning("The checkpoint at step %d is damaged, and is now %s. Using step %d.", later, aside, step)
        return state
    return None


def _read_if_intact(folder: Path) -> Json | None:
    """A checkpoint's `state.json`, or None if that or any file that it lists is damaged."""
    try:
        stored = read_json(folder / STATE, max_bytes=2**40)  # version 1 grew with the run
    except S3TError:
        return None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > 0:
        check_version(stored, FORMAT_VERSION, folder)  # a newer release's checkpoint isn't damaged, so this raises
    try:
        Checkpoint.check(stored, folder)
    except S3TError:
        return None

    if stored["checksum"] != digest({"state": stored["state"], "files": stored["files"]}):
        return None
    # The checksum leaves out the version. Only version 1 has the history in its state.
    if ("history" in stored["state"]) != (version == 1):
        return None
    for name, expected in stored["files"].items():
        if not (folder / name).is_file() or file_digest(folder / name) != expected:
            return None
    return dict(stored)


@torch.no_grad()
def restore(folder: Path, adapter: Adapter, optimizer: torch.optim.Optimizer) -> None:
    """Load a checkpoint's factors and Adam's moments in place."""
    saved = Adapter.load(folder).tensors()
    for name, parameter in adapter.tensors().items():
        parameter.copy_(saved[name])

    # The optimizer knows its parameters by position, and the file by name.
    positions = {name: position for position, name in enumerate(adapter.tensors())}
    moments: dict[int, Json] = {}
    for key, value in load_file(folder / OPTIMIZER).items():
        name, _, kind = key.partition("/")
        moments.setdefault(positions[name], {})[kind] = value.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})

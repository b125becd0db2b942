"""A run's state, and saving it in checkpoints. No checkpoint is deleted for being unreadable.

A checkpoint holds only a hash of the run's history, so its size doesn't grow. The history is a journal beside it.
"""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from s3t.adapters.adapter import Adapter
from s3t.adapters.paths import checkpoint_path, kept_steps
from s3t.messages import S3TError, log
from s3t.storage.files import Json, append_line, remove, staged, sync, write_json, write_lines
from s3t.storage.hashes import digest, file_digest
from s3t.storage.text import check_version, read_json
from s3t.training.formats import Checkpoint, HeldOutScore, HistoryEntry, Metrics
from s3t.training.settings import TrainSettings

STATE = "state.json"
OPTIMIZER = "optimizer.safetensors"
METRICS = "metrics.jsonl"
HELD_OUT = "held_out.jsonl"
HISTORY = ".history.jsonl"  # the metrics again, with each step's drafts

AnswerDraft = tuple[str, str, list[int]]
"""A clip's name, a question, and the answer's tokens."""


@dataclass
class TrainState:
    """All that changes during a run, apart from tensors. Randomness isn't here, since it follows from seed and step."""

    method: Json = field(default_factory=dict)
    """The method's own state, such as β."""
    history: list[Json] = field(default_factory=list)
    held_out: list[Json] = field(default_factory=list)
    drafts: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """The last answers by clip and question. In bf16 a draft can tip a near tie, so an exact resume needs them."""
    history_hash: str = ""
    _drafts_by_step: list[list[AnswerDraft]] = field(default_factory=list)
    journalled: int = 0
    """The number of steps that are safely on disk."""

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return len(self.history)

    def add(self, line: Json, drafts: Iterable[AnswerDraft] = ()) -> None:
        """Record one more step."""
        self.history.append(line)
        self.history_hash = digest(self.history_hash, line)
        self._drafts_by_step.append(list(drafts))
        for clip, question, tokens in self._drafts_by_step[-1]:
            self.drafts.setdefault(clip, {})[question] = tokens

    def rewind_logs(self, run: Path) -> None:
        """Make the run's logs end at this step. Any later ones will be taken again."""
        write_lines(run / HISTORY, self._entries(0))
        write_lines(run / METRICS, self.history)
        if self.held_out or (run / HELD_OUT).exists():
            write_lines(run / HELD_OUT, self.held_out)

    def journal(self, run: Path) -> None:
        """Put the steps since the last call safely on disk, before a checkpoint that counts on them."""
        append_line(run / HISTORY, *self._entries(self.journalled))
        sync(run / HISTORY)
        self.journalled = self.step

    def _entries(self, start: int) -> list[Json]:
        steps = zip(self.history[start:], self._drafts_by_step[start:], strict=True)
        return [{"metrics": line, "drafts": drafts} for line, drafts in steps]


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
        write_json(draft / STATE, {"format_version": Checkpoint.version, "checksum": digest(content), **content})
    adapter.save(run / "adapter")
    for step in kept_steps(run)[: -settings.keep_last]:
        if not settings.keeps(step):
            remove(checkpoint_path(run, step))


def latest_state(run: Path) -> TrainState | None:
    """Read the newest intact checkpoint's state. Later, damaged ones are renamed, since their steps come again."""
    damaged = []
    for step in reversed(kept_steps(run)):
        stored = _read_if_intact(checkpoint_path(run, step))
        if stored is None:
            damaged.append(step)
            continue
        is_version_1 = stored["format_version"] == 1
        state = _from_version_1(stored["state"]) if is_version_1 else _from_journals(run, stored["state"])
        state.journalled = state.step
        for later in damaged:
            folder = checkpoint_path(run, later)
            aside = folder.rename(folder.with_name(f"damaged-{folder.name}-{uuid.uuid4().hex[:4]}"))
            log.warning("The checkpoint at step %d is damaged, and is now %s. Using step %d.", later, aside, step)
        return state
    return None


def _read_if_intact(folder: Path) -> Json | None:
    """Read a checkpoint's `state.json`, or return None if that or any file that it lists is damaged."""
    try:
        stored = read_json(folder / STATE, max_bytes=2**40)  # version 1 grew with the run
    except S3TError:
        return None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > 0:
        check_version(stored, Checkpoint.version, folder)  # a newer release's checkpoint isn't damaged, so this raises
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


def _from_journals(run: Path, stored: Json) -> TrainState:
    """Rebuild a checkpoint's state from whichever copy of the history matches its hash."""
    steps = stored["step"]
    held_out = [line for line in HeldOutScore.read_journal(run / HELD_OUT) if line["step"] <= steps]

    state = TrainState(stored["method"], held_out=held_out)
    with suppress(S3TError):
        for entry in HistoryEntry.read_journal(run / HISTORY, steps):
            state.add(entry["metrics"], entry["drafts"])
    if state.history_hash == stored["history_hash"]:
        return state

    state = TrainState(stored["method"], held_out=held_out)
    with suppress(S3TError):
        for line in Metrics.read_journal(run / METRICS, steps):
            state.add(line)
    if state.history_hash == stored["history_hash"]:
        log.warning("%s is damaged or missing, so the run's history is taken from %s.", run / HISTORY, METRICS)
        return state

    raise S3TError(
        f"Neither {run / HISTORY} nor {METRICS} has the {steps} steps behind the run's checkpoint."
        " Restore either from a copy. The adapter and the checkpoints are untouched."
    )


def _from_version_1(stored: Json) -> TrainState:
    """Version 1 held the whole history itself, beside the method's state."""
    method = {key: value for key, value in stored.items() if key not in ("history", "held_out", "drafts")}
    state = TrainState(method, held_out=stored["held_out"])
    *earlier_lines, last_line = stored["history"]
    for line in earlier_lines:
        state.add(line)
    drafts = [
        (clip, question, tokens)
        for clip, by_question in stored["drafts"].items()
        for question, tokens in by_question.items()
    ]
    state.add(last_line, drafts)
    return state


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

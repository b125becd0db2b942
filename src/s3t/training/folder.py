"""A run's folder: the inputs that it is pinned to, and the step that it resumes from. A run never starts over."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from s3t.adapters.adapter import Adapter
from s3t.adapters.paths import checkpoint_path, kept_steps
from s3t.backbones.family import Family
from s3t.backbones.loading import identify, pinned_defaults
from s3t.messages import S3TError, log
from s3t.method.base import Method
from s3t.method.recipes import RunConfig
from s3t.storage.files import LATER_SUFFIXES, Json, write_text
from s3t.storage.folders import check_output_folder, check_pinned, marker, pin
from s3t.storage.hashes import digest
from s3t.storage.hub import has_weights
from s3t.training.checkpoints import TrainState, latest_state
from s3t.training.preparing import identity_of
from s3t.training.settings import TrainSettings
from s3t.video import Clip


def has_work(run: Path) -> bool:
    return bool(kept_steps(run)) or (run / "adapter").exists()


def first_clips(run: Path) -> dict[str, str]:
    """The hashes of the clips that a run began with, by name. There are none until it has saved something."""
    return dict(marker(run).get("settings", {}).get("clips", {})) if has_work(run) else {}


def still_in_run(clips: Sequence[Clip], began_with: dict[str, str], *, skip_bad: bool) -> Sequence[Clip]:
    """Leave out files of a kind that the run passed over when it began and, with `skip_bad`, those that changed."""

    def is_left_out(clip: Clip) -> bool:
        if clip.name in began_with:
            return skip_bad and began_with[clip.name] != clip.digest[:16]
        return bool(began_with) and clip.path.suffix.lower() in LATER_SUFFIXES

    kept = [clip for clip in clips if not is_left_out(clip)]
    if not kept:
        return clips  # which the pinned settings will refuse, naming each change
    if len(kept) < len(clips):
        log.warning("Leaving out %d clips that aren't those that this run began with.", len(clips) - len(kept))
    return kept


def check_run_folder(
    run: Path, settings: TrainSettings, method: Method[Any], clips: Sequence[Clip], family: Family
) -> None:
    """Refuse a folder that this run could neither begin nor resume in. Nothing is written."""
    check_output_folder(run, "run")
    if not has_work(run):
        return
    clips = still_in_run(clips, first_clips(run), skip_bad=settings.skip_bad)
    check_pinned(run, _inputs(run, settings, method, clips), defaults=settings.defaults())
    if has_weights(family.folder):
        check_pinned(run, {"model": identify(family)}, defaults={"model": pinned_defaults()})
    _check_is_not_past(run, _adapter_step(run), settings.steps)


def pin_inputs(run: Path, settings: TrainSettings, method: Method[Any], clips: Sequence[Clip]) -> None:
    pin(run, _inputs(run, settings, method, clips), defaults=settings.defaults(), started=has_work(run))


def _inputs(run: Path, settings: TrainSettings, method: Method[Any], clips: Sequence[Clip]) -> Json:
    """The inputs that a resumed run may not change, apart from the model."""
    inputs = settings.pinned() | {"prepare": identity_of(method.prepare)}
    if method.revision > 1:
        inputs["method_revision"] = method.revision
    began = marker(run).get("settings", {})
    if has_work(run) and began.get("method") == settings.method and began.get("method_revision", 1) != method.revision:
        raise S3TError(
            f"{run} was begun with another version of the method '{settings.method}', so it can't resume. Its adapters"
            f" still work. To start from its last one, train into a new folder with --set lora.start_from={run}."
        )
    hashes = {clip.name: clip.digest[:16] for clip in clips}
    has_only_lost_clips = hashes.items() < first_clips(run).items()
    if settings.skip_bad and has_only_lost_clips:
        return inputs
    return inputs | method.pinned() | {"clips": hashes, "clip_order": digest([clip.name for clip in clips])[:16]}


def state_to_resume(run: Path, steps: int) -> TrainState | None:
    """Return the state to resume from, or None if the adapter is finished but its checkpoint is gone."""
    state = latest_state(run)
    checkpoint_step = state.step if state else 0
    adapter_step = _adapter_step(run)
    _check_is_not_past(run, max(adapter_step, checkpoint_step), steps)
    if adapter_step == steps and checkpoint_step != steps:
        return None
    if state is None and has_work(run):
        cause = "every checkpoint is damaged" if kept_steps(run) else "its checkpoints are gone"
        raise S3TError(
            f"{run} can't resume: {cause}. Nothing in it was changed. Restore them, or train into a new folder."
        )
    return state or TrainState()


def open_run(run: Path, settings: TrainSettings, state: TrainState, *, is_supervised: bool) -> None:
    """Write the run's config, and bring its logs and its adapter to the step that it goes on from."""
    config = {"format_version": RunConfig.version, **settings.shareable()}
    header = "# Supervised: this run reads labels.\n" if is_supervised else ""
    write_text(run / "config.yaml", header + yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    state.rewind_logs(run)
    is_users_link = (run / "adapter").is_symlink() and (run / "adapter").exists()
    if _adapter_step(run) < state.step and not is_users_link:  # a kill came between the checkpoint and its copy
        Adapter.load(checkpoint_path(run, state.step)).save(run / "adapter")


def _check_is_not_past(run: Path, step: int, steps: int) -> None:
    if step > steps:
        raise S3TError(f"{run} is at step {step}, past --steps {steps}. Raise --steps, or use a new folder.")


def _adapter_step(run: Path) -> int:
    with suppress(S3TError):
        return int(Adapter.load(run / "adapter").origin.get("step", 0))
    return 0

"""`s3t train`: start, resume or extend the run in a folder."""

import gc
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from s3t import log
from s3t.adapters.adapter import Adapter
from s3t.adapters.locating import checkpoint_path, kept_steps
from s3t.adapters.needs import INPUT_SETTINGS, settings_mismatches
from s3t.backbones.family import Family
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch, identify, pin_model, pinned_defaults
from s3t.engine.loading import load_engine
from s3t.errors import S3TError
from s3t.method.base import Method, Parts
from s3t.method.recipes import FORMAT_VERSION
from s3t.method.registry import all_keys
from s3t.processes import Processes
from s3t.stategen.scene import COMMENT
from s3t.storage.files import Json, StrPath, digest, write_text
from s3t.storage.folders import check_output_folder, check_pinned, marker, pin
from s3t.storage.hub import has_weights
from s3t.training.checkpoints import latest_state, restore
from s3t.training.examples import has_examples, write_examples
from s3t.training.heldout import HeldOut
from s3t.training.loop import run_steps
from s3t.training.preflight import checked_clips
from s3t.training.preparing import identity_of, prepare
from s3t.training.settings import TrainSettings
from s3t.training.starting import earlier_adapter, inherited_origin, trainable_parameters
from s3t.training.state import TrainState
from s3t.training.trainer import Trainer
from s3t.video import Clip, UnusableClip
from s3t.video.finding import LATER_SUFFIXES
from s3t.video.remembering import ClipIndex

CLIP_INDEX = ".clips.json"


def train(
    model: StrPath | None,
    clips: StrPath | None,
    out: StrPath,
    *,
    recipe: StrPath = "paper",
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    parts: Parts | None = None,
) -> Path:
    """Train an adapter, and return the run's folder.

    `settings` override the recipe, by nested or dotted keys. `clips` may be None where the method has its own.
    `parts` replace the paper's with functions:
    `student_view`, `teacher_view`, `probe_schedule`, `answer`, `objective` or `prepare`.
    """
    overrides = {**(settings or {}), **_names_of(parts or {})}
    resolved = TrainSettings.resolve(recipe, overrides, model=model, clips=clips, steps=steps, seed=seed)
    return train_with(resolved, Path(out), parts)


@memory_advice()
def train_with(resolved: TrainSettings, out: Path, parts: Parts | None = None, *, checks_lengths: bool = True) -> Path:
    """`train`, for settings that are resolved already. A run that has begun keeps its clips, however long they are."""
    checks_lengths = checks_lengths and not _has_work(out)
    if not _has_work(out):
        earlier_adapter(resolved.lora)  # a mistake in it shows before anything is written or downloaded
    gone_bad: set[object] = set()
    while True:
        method, index = resolved.new_method(parts), ClipIndex(out / CLIP_INDEX)
        clips = checked_clips(resolved, method, index, checks_lengths=checks_lengths)
        pool = [clip for clip in clips if clip.path not in gone_bad]
        if not pool:
            raise S3TError("Every clip has gone bad since the run began. Put them back, and the same command resumes.")
        processes = Processes(resolved.device)
        try:
            with processes.lock_folder(out, "run") as run:
                _train(run, resolved, method, pool, index, processes)
            return run
        except UnusableClip as error:
            if not resolved.skip_bad or error.path not in {clip.path for clip in pool}:
                raise
            log.warning("Going on from the last step without %s", error)
            gone_bad.add(error.path)
        gc.collect()  # so that two copies of the model are never held


def _names_of(parts: Parts) -> dict[str, str]:
    """How a run's settings record the user's own parts."""
    names = {kind: getattr(part, "__name__", type(part).__name__) for kind, part in parts.items()}
    return {kind: f"own:{name}" for kind, name in names.items() if kind in all_keys()}


def _train(
    run: Path,
    settings: TrainSettings,
    method: Method[Any],
    clips: Sequence[Clip],
    index: ClipIndex,
    processes: Processes,
) -> None:
    pinned_clips = marker(run).get("settings", {}).get("clips", {}) if _has_work(run) else {}
    clips = _still_in_run(clips, pinned_clips, skip_bad=settings.skip_bad)
    trained_on = {clip.source_digest for clip in clips}
    held_out = HeldOut(settings, trained_on) if settings.eval_every else None
    processes.on_main(lambda: _pin_inputs(run, settings, method, clips, pinned_clips))
    processes.on_main(lambda: index.save(run / CLIP_INDEX))
    state = processes.on_main(lambda: _state_to_resume(run, settings.steps))

    family = fetch(settings)
    identity = identify(family)
    pinned = processes.on_main(lambda: pin_model(run, identity))
    if state:
        processes.on_main(lambda: _open_run(run, settings, state))
    if not state or (state.step == settings.steps and processes.on_main(lambda: has_examples(run, state.step))):
        log.info("%s has already taken its %d steps.", run, settings.steps)
        return

    saved = Adapter.load(checkpoint_path(run, state.step)) if state.step else None
    if saved and any(name.endswith(family.unadapted) for name in saved.factors):
        family.unadapted = ()  # it was begun on the general path, which adapts them all
    # A checkpoint has all that came from lora.start_from, so that adapter may be gone by now.
    start = (saved or earlier_adapter(settings.lora)) if settings.lora.start_from else None
    if start:
        settings_mismatches(start, settings, identity["weights"])
    model = load_engine(family, allows_int16=method.allows_int16)
    trainer = Trainer(model, clips, settings, method, processes, start)
    if saved and len(clips) < len(pinned_clips):  # it was trained on those that have gone too
        trained_on.update(saved.origin.get("clips", []))
    trainer.adapter.base_model = str(family.folder.resolve()) if Path(settings.model).is_dir() else settings.model
    trainer.adapter.origin |= {
        "recipe": settings.recipe,
        "method": method.title,
        "supervised": settings.supervised,
        "revision": trainer.model.facts["revision"],
        "clips": sorted(trained_on),
        "data": _data_name(clips),
        "student_frames": settings.student_frames,
        **{key: identity[key] for key in ("weights", *INPUT_SETTINGS)},
    }
    if start:
        trainer.adapter.origin = inherited_origin(trainer.adapter.origin, start.origin)
    notes = prepare(run, trainer, pinned)
    trainer.resume(state)
    if state.step:
        restore(checkpoint_path(run, state.step), trainer.adapter, trainer.optimizer)
        log.info("Resuming after step %d.", state.step)
    trainer.begin(notes)
    _announce(trainer)
    run_steps(run, trainer, held_out)
    processes.on_main(lambda: write_examples(run, trainer))


def _data_name(clips: Sequence[Clip]) -> str:
    """For the model card, which may be published, so it has no path."""
    if all(clip.comment == COMMENT for clip in clips):
        return "StateGen"
    return f"the folder '{Path(os.path.commonpath([clip.path.absolute().parent for clip in clips])).name}'"


def _has_work(run: Path) -> bool:
    return bool(kept_steps(run)) or (run / "adapter").exists()


def _still_in_run(clips: Sequence[Clip], pinned: Json, *, skip_bad: bool) -> Sequence[Clip]:
    """Without files of a kind that the run passed over when it began and, if bad clips are skipped, changed ones."""

    def is_out(clip: Clip) -> bool:
        if clip.name in pinned:
            return skip_bad and pinned[clip.name] != clip.digest[:16]
        return bool(pinned) and clip.path.suffix.lower() in LATER_SUFFIXES

    kept = [clip for clip in clips if not is_out(clip)]
    if kept and len(kept) < len(clips):
        log.warning("Leaving out %d clips that aren't those that this run began with.", len(clips) - len(kept))
    return kept or clips


def check_run_folder(
    run: Path, settings: TrainSettings, method: Method[Any], clips: Sequence[Clip], family: Family
) -> None:
    """Refuse a folder that this run could neither begin nor resume in. Nothing is written."""
    check_output_folder(run, "run")
    if not _has_work(run):
        return
    pinned = marker(run).get("settings", {})
    clips = _still_in_run(clips, pinned.get("clips", {}), skip_bad=settings.skip_bad)
    check_pinned(run, _inputs(settings, method, clips, pinned.get("clips", {})), defaults=settings.defaults())
    if has_weights(family.folder):
        check_pinned(run, {"model": identify(family)}, defaults={"model": pinned_defaults()})
    _check_is_not_past(run, _adapter_step(run), settings.steps)


def _pin_inputs(run: Path, settings: TrainSettings, method: Method[Any], clips: Sequence[Clip], before: Json) -> Json:
    return pin(run, _inputs(settings, method, clips, before), defaults=settings.defaults(), started=_has_work(run))


def _inputs(settings: TrainSettings, method: Method[Any], clips: Sequence[Clip], before: Json) -> Json:
    """All that a run's folder is held to, apart from the model. `before` has the hashes of the clips it began with."""
    hashes = {clip.name: clip.digest[:16] for clip in clips}
    of_clips = method.pinned() | {"clips": hashes, "clip_order": digest([clip.name for clip in clips])[:16]}
    has_lost_clips = settings.skip_bad and hashes.items() < before.items()
    return settings.pinned() | {"prepare": identity_of(method.prepare)} | ({} if has_lost_clips else of_clips)


def _check_is_not_past(run: Path, step: int, steps: int) -> None:
    if step > steps:
        raise S3TError(f"{run} is at step {step}, past --steps {steps}. Ask for more, or a new folder.")


def _adapter_step(run: Path) -> int:
    with suppress(S3TError):
        return int(Adapter.load(run / "adapter").origin.get("step", 0))
    return 0


def _state_to_resume(run: Path, steps: int) -> TrainState | None:
    """None if the adapter has these steps already, though its checkpoint is gone. A run never starts over by itself."""
    state, reached = latest_state(run), _adapter_step(run)
    _check_is_not_past(run, max(reached, state.step if state else 0), steps)
    if reached == steps and not (state and state.step == steps):
        return None
    if state is None and _has_work(run):
        cause = "every checkpoint is damaged" if kept_steps(run) else "its checkpoints are gone"
        raise S3TError(
            f"{run} can't go on: {cause}. Nothing in it was changed. Restore them, or train into a new folder."
        )
    return state or TrainState()


def _open_run(run: Path, settings: TrainSettings, state: TrainState) -> None:
    config = {"format_version": FORMAT_VERSION, **settings.shareable()}
    note = "# Supervised: this run reads labels.\n" * settings.supervised
    write_text(run / "config.yaml", note + yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    state.rewind_logs(run)
    is_users_choice = (run / "adapter").is_symlink() and (run / "adapter").exists()
    if _adapter_step(run) < state.step and not is_users_choice:  # a kill came between the checkpoint and its copy
        Adapter.load(checkpoint_path(run, state.step)).save(run / "adapter")


def _announce(trainer: Trainer) -> None:
    model, settings = trainer.model, trainer.settings
    counts = trainable_parameters(model.family, model.model, trainer.method, trainer.adapter)
    log.info("%s on %s in %s. Clips: %d.", settings.model, model.device, model.facts["dtype"], len(trainer.clips))
    log.info("Trainable parameters: %s.", ", ".join(f"{count:,} in the {part}" for part, count in counts.items()))

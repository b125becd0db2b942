"""`s3t train`: start, resume or extend the run in a folder."""

import gc
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import INPUT_SETTINGS, settings_mismatches
from s3t.adapters.origin import inherited_origin, read_export_origin
from s3t.adapters.paths import checkpoint_path
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch, identify, pin_model
from s3t.engine.loading import load_engine
from s3t.messages import S3TError, log
from s3t.method.base import Method, Parts
from s3t.method.registry import all_keys
from s3t.processes import Processes
from s3t.stategen.scene import COMMENT
from s3t.storage.files import Json, StrPath
from s3t.training.checkpoints import restore
from s3t.training.folder import first_clips, has_work, open_run, pin_inputs, state_to_resume, still_in_run
from s3t.training.loop import run_steps
from s3t.training.monitoring import HeldOut, has_examples, training_footage, write_examples
from s3t.training.preflight import checked_clips
from s3t.training.preparing import prepare
from s3t.training.settings import TrainSettings
from s3t.training.starting import earlier_adapter, trainable_parameters
from s3t.training.trainer import Trainer
from s3t.video import Clip, UnusableClip
from s3t.video.footage import TrainedFootage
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
def train_with(settings: TrainSettings, out: Path, parts: Parts | None = None, *, checks_lengths: bool = True) -> Path:
    """Do what `train` does, with settings that are resolved already."""
    if has_work(out):
        checks_lengths = False  # a run that has begun keeps its clips, however long they are
    else:
        earlier_adapter(settings.lora)  # a mistake in it shows before anything is written or downloaded

    gone_bad: set[object] = set()
    while True:  # with skip_bad, the run resumes without each clip that goes bad
        method = settings.new_method(parts)
        index = ClipIndex(out / CLIP_INDEX)
        clips = checked_clips(settings, method, index, checks_lengths=checks_lengths)
        clips = [clip for clip in clips if clip.path not in gone_bad]
        if not clips:
            raise S3TError("No clip of this run is usable any more. Restore them, and the same command resumes.")
        processes = Processes(settings.device)
        try:
            with processes.lock_folder(out, "run") as run:
                _train(run, settings, method, clips, index, processes)
            return run
        except UnusableClip as error:
            if not settings.skip_bad or error.path not in {clip.path for clip in clips}:
                raise
            log.warning("Continuing from the last step without %s", error)
            gone_bad.add(error.path)
        gc.collect()  # so that two copies of the model are never held


def _names_of(parts: Parts) -> dict[str, str]:
    """Name the user's own parts, for the run's stored settings."""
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
    # Check the folder against the settings and the clips, before any download.
    began_with = first_clips(run)
    clips = still_in_run(clips, began_with, skip_bad=settings.skip_bad)
    trained_on = training_footage(clips, settings)
    held_out = HeldOut(settings, trained_on) if settings.eval_every else None
    processes.on_main(lambda: pin_inputs(run, settings, method, clips))
    processes.on_main(lambda: index.save(run / CLIP_INDEX))
    state = processes.on_main(lambda: state_to_resume(run, settings.steps))

    # Then against the model, before its weights are loaded.
    family = fetch(settings)
    identity = identify(family)
    pinned = processes.on_main(lambda: pin_model(run, identity))
    if state:
        processes.on_main(lambda: method.prepare_pool(clips, run, settings.of_model(), is_new=not state.step))
        if not processes.is_main:
            method.prepare_pool(clips, run, settings.of_model(), is_new=False)
        gc.collect()  # it may have loaded the model for itself
        processes.on_main(
            lambda: open_run(run, settings, state, is_supervised=settings.supervised or method.reads_labels)
        )
    if not state or (state.step == settings.steps and processes.on_main(lambda: has_examples(run, state.step))):
        log.info("%s has already taken its %d steps.", run, settings.steps)
        return

    saved = Adapter.load(checkpoint_path(run, state.step)) if state.step else None
    if saved and any(name.endswith(family.unadapted) for name in saved.factors):
        family.unadapted = ()  # it was begun on the general path, which adapts them all
    if saved and len(clips) < len(began_with):  # it was trained on those that have gone too
        trained_on = TrainedFootage.in_origins(trained_on.as_origin(), saved.origin)
    start = None
    if settings.lora.start_from:
        # A checkpoint has all that came from lora.start_from, so that adapter may be gone by now.
        start = saved or earlier_adapter(settings.lora)
    if start:
        settings_mismatches(start, settings, identity["weights"])

    model = load_engine(family)
    trainer = Trainer(model, clips, settings, method, processes, start)
    _record_origin(trainer, identity, trained_on, start)
    notes = prepare(run, trainer, pinned)
    trainer.resume(state)
    if state.step:
        restore(checkpoint_path(run, state.step), trainer.adapter, trainer.optimizer)
        log.info("Resuming after step %d.", state.step)
    trainer.begin(notes)

    _announce(trainer)
    run_steps(run, trainer, held_out)
    processes.on_main(lambda: write_examples(run, trainer))


def _record_origin(trainer: Trainer, identity: Json, trained_on: TrainedFootage, start: Adapter | None) -> None:
    """Note in the adapter what it is trained on, for its model card and for the checks where it is used."""
    adapter = trainer.adapter
    settings = trainer.settings
    is_local = Path(settings.model).is_dir()
    adapter.base_model = str(trainer.model.family.folder.resolve()) if is_local else settings.model
    adapter.origin |= {
        "recipe": settings.recipe,
        "method": trainer.method.title,
        "supervised": settings.supervised or trainer.method.reads_labels,
        "revision": trainer.model.facts["revision"],
        **trained_on.as_origin(),
        "data": _data_name(trainer.clips),
        "student_frames": settings.student_frames,
        **{key: identity[key] for key in ("weights", *INPUT_SETTINGS)},
    }
    adapter.origin = inherited_origin(adapter.origin, read_export_origin(trainer.model.family.folder))
    if start:
        adapter.origin = inherited_origin(adapter.origin, start.origin)


def _data_name(clips: Sequence[Clip]) -> str:
    """The clips' name on the model card. That may be published, so it has no path."""
    if all(clip.comment == COMMENT for clip in clips):
        return "StateGen"
    common_folder = Path(os.path.commonpath([clip.path.absolute().parent for clip in clips]))
    return f"the folder '{common_folder.name}'"


def _announce(trainer: Trainer) -> None:
    model = trainer.model
    settings = trainer.settings
    counts = trainable_parameters(model.family, model.model, trainer.method, trainer.adapter)
    log.info("%s on %s in %s. Clips: %d.", settings.model, model.device, model.facts["dtype"], len(trainer.clips))
    log.info("Trainable parameters: %s.", ", ".join(f"{count:,} in the {part}" for part, count in counts.items()))

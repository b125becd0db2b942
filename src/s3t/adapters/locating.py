"""What users mean by an adapter: a PEFT folder, a run, or `RUN@STEP`."""

import re
from pathlib import Path

from s3t.adapters.adapter import CONFIG, Adapter
from s3t.adapters.needs import INPUT_SETTINGS
from s3t.errors import S3TError
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import MARKER, kind_of, marker
from s3t.storage.formats import AdapterOrigin

VISION = re.compile(r"\b(vision\w*|visual)\.")


def checkpoint_path(run: Path, step: int) -> Path:
    """Where a run keeps a step, whether or not it has it."""
    return run / "checkpoints" / f"step-{step:06d}"


def kept_steps(run: Path) -> list[int]:
    """The steps of which a run has a checkpoint, in rising order."""
    names = (path.name.removeprefix("step-") for path in run.glob("checkpoints/step-*"))
    return sorted(int(name) for name in names if name.isdecimal())


def load_adapter(source: StrPath) -> Adapter:
    """Load a PEFT folder, a run's newest adapter, or `RUN@STEP`."""
    folder = _find_folder(source)
    adapter = Adapter.load(folder)
    if "step" in adapter.origin and "frame_route" not in adapter.origin:
        adapter.origin = _with_inputs_of_its_run(adapter.origin, folder)
    return adapter


def _find_folder(source: StrPath) -> Path:
    path = Path(source)
    run, _, step = str(source).rpartition("@")
    if not path.exists() and run and step.isdecimal():
        steps = kept_steps(Path(run))
        if int(step) not in steps:
            kept = ", ".join(map(str, steps)) or "none"
            raise S3TError(f"{run} has no checkpoint at step {step} (it kept: {kept}). keep_every keeps more.")
        path = checkpoint_path(Path(run), int(step))
    for folder in (path, path / "adapter"):
        if (folder / CONFIG).is_file():
            return folder
    raise S3TError(f"There is no adapter in {source}. Name a PEFT folder, a run that has saved, or RUN@STEP.")


def _with_inputs_of_its_run(origin: Json, folder: Path) -> Json:
    """An older adapter doesn't note its input settings, but the run that it lies in has pinned them."""
    for run in folder.absolute().parents[:2]:  # of RUN/adapter or of RUN/checkpoints/step-N
        if kind_of(run) == "run":
            pinned = marker(run).get("settings", {}).get("model", {})
            inherited = {key: pinned[key] for key in INPUT_SETTINGS if key in pinned}
            return AdapterOrigin.check(inherited | origin, run / MARKER)
    return origin


def adapts_vision(adapter: Adapter) -> bool:
    """Whether an adapter has vision layers. It goes by their names, so that no model is needed."""
    return any(VISION.search(name) for name in adapter.factors)

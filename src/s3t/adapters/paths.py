"""Where adapters lie: in a PEFT folder, a run, or `RUN@STEP`. Finding one needs no torch."""

from pathlib import Path

from s3t.messages import S3TError
from s3t.storage.files import StrPath

CONFIG = "adapter_config.json"
ORIGIN = "s3t_adapter.json"


def checkpoint_path(run: Path, step: int) -> Path:
    """Where a run keeps a step, whether or not it has it."""
    return run / "checkpoints" / f"step-{step:06d}"


def kept_steps(run: Path) -> list[int]:
    """The steps of which a run has a checkpoint, in rising order."""
    names = (path.name.removeprefix("step-") for path in run.glob("checkpoints/step-*"))
    return sorted(int(name) for name in names if name.isdecimal())


def find_adapter(source: StrPath) -> Path:
    """The PEFT folder that a user means."""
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

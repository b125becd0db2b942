"""Sending metrics to TensorBoard, W&B or MLflow. A resumed run continues its record, from `RUN/trackers`."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote

from s3t.messages import S3TError, first_line, log
from s3t.storage.files import Json, write_text
from s3t.storage.hashes import digest
from s3t.storage.text import read_text
from s3t.training.settings import TrainSettings

PROJECT = "s3t"
Send = Callable[[dict[str, float], int], None]


@contextmanager
def trackers(
    run: Path, settings: TrainSettings, steps_taken: int, *, is_main: bool
) -> Iterator[Callable[[Json], None]]:
    """Yield a function that sends a line's numbers to each tracker. A tracker that fails in mid-run is dropped."""
    senders: dict[str, Send] = {}
    failed: set[str] = set()

    def give_up(name: str, error: Exception) -> None:
        if name not in failed:
            log.warning("The tracker '%s' failed (%s). The run goes on without it.", name, first_line(error))
        failed.add(name)

    def send(line: Json) -> None:
        numbers = {key: value for key, value in line.items() if isinstance(value, int | float) and key != "step"}
        for name in senders.keys() - failed:
            try:
                senders[name](numbers, line["step"])
            except Exception as error:  # each library has its own
                give_up(name, error)

    def close(name: str, tracker: AbstractContextManager[Send], *exception: Any) -> None:
        try:
            tracker.__exit__(*exception)
        except Exception as error:
            give_up(name, error)

    names = settings.trackers if is_main else ()
    with ExitStack() as stack:
        for name in names:
            folder = run.resolve() / "trackers"
            folder.mkdir(exist_ok=True)
            tracker = TRACKERS[name](folder, settings, steps_taken)
            try:
                senders[name] = tracker.__enter__()
            except Exception as error:
                if not steps_taken:  # then it is a mistake to fix now, such as a missing login
                    cause = first_line(error)
                    raise S3TError(f"The tracker '{name}' can't start: {cause}. Fix that, or drop it.") from error
                give_up(name, error)
            else:
                stack.push(partial(close, name, tracker))
        yield send


@contextmanager
def _tensorboard(folder: Path, settings: TrainSettings, steps_taken: int) -> Iterator[Send]:
    from torch.utils.tensorboard import SummaryWriter

    first_step_to_retake = steps_taken + 1 if steps_taken else None
    with SummaryWriter(str(folder / PROJECT), purge_step=first_step_to_retake) as writer:

        def send(numbers: dict[str, float], step: int) -> None:
            for name, value in numbers.items():
                writer.add_scalar(name, value, step)

        yield send


@contextmanager
def _wandb(folder: Path, settings: TrainSettings, _: int) -> Iterator[Send]:
    """W&B's own step can't go back, as a run's does after a kill, so the curves are drawn against ours."""
    for kind in ("CACHE", "DATA"):
        os.environ.setdefault(f"WANDB_{kind}_DIR", str(folder / "wandb" / kind.lower()))
    record = import_module("wandb").init(
        project=os.environ.get("WANDB_PROJECT", PROJECT),
        name=os.environ.get("WANDB_NAME", _run_name(folder)),
        id=_kept_id(folder / "wandb-id", lambda: uuid.uuid4().hex[:12]),
        resume="allow",
        dir=folder,
    )
    with record:
        record.config.update(settings.shareable(), allow_val_change=True)
        record.define_metric("*", step_metric="step")
        yield lambda numbers, step: record.log(numbers | {"step": step})


@contextmanager
def _mlflow(folder: Path, settings: TrainSettings, _: int) -> Iterator[Send]:
    """Log to a database in the run's folder, unless MLFLOW_TRACKING_URI names a server."""
    mlflow = import_module("mlflow")
    server = os.environ.get("MLFLOW_TRACKING_URI")
    client = mlflow.MlflowClient(server or f"sqlite:///{quote(str(folder / 'mlflow.db'))}")

    def start() -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        if experiment := client.get_experiment_by_name(name):
            experiment_id = experiment.experiment_id
        else:
            artifacts = None if server else (folder / "artifacts").as_uri()
            experiment_id = client.create_experiment(name, artifacts)
        run_id = str(client.create_run(experiment_id, run_name=_run_name(folder)).info.run_id)
        params = [mlflow.entities.Param(key, str(value)[:500]) for key, value in settings.shareable().items()]
        client.log_batch(run_id, params=params)
        return run_id

    run_id = _kept_id(folder / f"mlflow-id-{digest(server)[:8]}", start)
    names = client.get_run(run_id).data.metrics
    stored = {(name, point.step) for name in names for point in client.get_metric_history(run_id, name)}

    def send(numbers: dict[str, float], step: int) -> None:
        """Steps that are taken again after a kill aren't stored twice."""
        now_ms = int(1000 * time.time())
        new = {name: value for name, value in numbers.items() if (name, step) not in stored}
        client.log_batch(run_id, [mlflow.entities.Metric(name, value, now_ms, step) for name, value in new.items()])

    client.update_run(run_id, "RUNNING")
    status = "KILLED"
    try:
        yield send
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)


TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb, "mlflow": _mlflow}


def _run_name(folder: Path) -> str:
    """A study's runs are all called `run`, so theirs are told apart by the folders above."""
    run = folder.parent
    return "/".join(run.parts[-3:-1]) if run.name == "run" else run.name


def _kept_id(file: Path, new: Callable[[], str]) -> str:
    if not file.exists():
        write_text(file, new())
    return read_text(file).strip()

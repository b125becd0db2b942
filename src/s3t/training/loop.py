"""The training loop: it steps, logs, evaluates and saves until the run is done or a signal stops it."""

from collections.abc import Callable
from pathlib import Path

from s3t.messages import Interrupted, S3TError, log
from s3t.progress import with_progress
from s3t.reports.plots import held_out_plot, save_png
from s3t.signals import deferred_signals
from s3t.storage.files import Json, append_line, write_lines
from s3t.training.checkpoints import HELD_OUT, METRICS, save_checkpoint
from s3t.training.monitoring import HeldOut
from s3t.training.trackers import trackers
from s3t.training.trainer import Trainer
from s3t.video import UnusableClip

MAX_SKIPPED_IN_A_ROW = 5
STATUS_METRICS = {"loss": "loss", "d_pos": "d_pos", "d_ref": "d_ref", "beta": "β"}


def run_steps(run: Path, trainer: Trainer, held_out: HeldOut | None) -> None:
    """Train to the run's last step. A signal lets the step finish and be saved, and then raises `Interrupted`."""
    settings = trainer.settings
    state = trainer.state
    processes = trainer.processes
    warned: set[str] = set()
    with (
        trackers(run, settings, state.step, is_main=processes.is_main) as send,
        deferred_signals(may_repeat=processes.count > 1) as signals,
    ):
        if held_out and state.step == 0:
            _evaluate(run, trainer, held_out, send)

        steps = range(state.step + 1, settings.steps + 1)
        for step in with_progress(steps, "Training", settings.steps, state.step, lambda: _status(state.history[-1])):
            try:
                line = trainer.step()
            except UnusableClip:
                if processes.on_main(lambda: state.journalled < state.step):  # only that process knows what is saved
                    processes.on_main(lambda: _save(run, trainer))
                raise

            send(line)
            if processes.is_main:
                append_line(run / METRICS, line)
            if _was_skipped(line):
                log.warning("Step %d had a non-finite loss or gradient, and was left out.", step)
            for symptom in set(trainer.method.symptoms(state.history)) - warned:
                log.warning(symptom)
                warned.add(symptom)
            if held_out and settings.eval_every and step % settings.eval_every == 0:
                _evaluate(run, trainer, held_out, send)

            # If any process has had a signal, all stop at this step.
            stop_signal = max(processes.gather(max(signals, default=0)))
            is_due = step == settings.steps or step % settings.checkpoint_every == 0 or settings.keeps(step)
            if stop_signal or is_due:
                processes.on_main(lambda: _save(run, trainer))
            _check_alive(state.history)
            if stop_signal:
                raise Interrupted(f"Stopped and saved at step {step}. The same command resumes.", stop_signal)


def _evaluate(run: Path, trainer: Trainer, held_out: HeldOut, send: Callable[[Json], None]) -> None:
    state = trainer.state
    line = held_out.score(trainer.model, state.step, trainer.processes)
    if state.held_out and state.held_out[-1].get("data", line["data"]) != line["data"]:
        log.warning("The held-out questions or frames have changed, so step %d starts a new curve.", state.step)
    state.held_out.append(line)
    send({"step": state.step, "held_out_score": line["score"]})
    if trainer.processes.is_main:
        write_lines(run / HELD_OUT, state.held_out)
        save_png(held_out_plot(state.held_out), run / "held_out.png")


def _was_skipped(line: Json) -> bool:
    return line["loss"] is None or line["grad_norm"] is None


def _check_alive(history: list[Json]) -> None:
    recent = history[-MAX_SKIPPED_IN_A_ROW:]
    if len(recent) == MAX_SKIPPED_IN_A_ROW and all(map(_was_skipped, recent)):
        raise S3TError(
            f"{MAX_SKIPPED_IN_A_ROW} steps in a row had a non-finite loss or gradient; none reached the weights."
            " Start a new run with a lower optimizer.lr or dtype=float32."
        )


def _status(line: Json) -> str:
    numbers = (f"{name} {line[key]:.3g}" for key, name in STATUS_METRICS.items() if line.get(key) is not None)
    return "  ".join([*numbers, f"answer {line['answer'][:80]!r}"])


def _save(run: Path, trainer: Trainer) -> None:
    trainer.adapter.origin["step"] = trainer.state.step
    try:
        save_checkpoint(run, trainer.state, trainer.adapter, trainer.optimizer, trainer.settings)
    except OSError as error:
        raise S3TError(
            f"Can't save step {trainer.state.step} in {run}: {error.strerror}. Earlier checkpoints are intact."
            " Free some disk space, and the same command resumes."
        ) from None

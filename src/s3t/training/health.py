"""Signs in the metrics that a run is going wrong."""

from collections.abc import Sequence
from typing import Any

from s3t.messages import S3TError
from s3t.method.base import Method
from s3t.storage.files import Json

MAX_SKIPPED_IN_A_ROW = 5


def was_skipped(line: Json) -> bool:
    """Whether this step's loss or gradient wasn't finite."""
    return line["loss"] is None or line["grad_norm"] is None


def symptoms(history: Sequence[Json], method: Method[Any]) -> list[str]:
    """The warnings that the run has earned by now."""
    found = []
    if history and was_skipped(history[-1]):
        found.append(f"Step {history[-1]['step']} had a non-finite loss or gradient, and was left out.")
    return found + method.symptoms(history)


def check_alive(history: Sequence[Json]) -> None:
    """Stop a run whose steps have all been skipped for a while."""
    recent = history[-MAX_SKIPPED_IN_A_ROW:]
    if len(recent) == MAX_SKIPPED_IN_A_ROW and all(map(was_skipped, recent)):
        raise S3TError(
            f"{MAX_SKIPPED_IN_A_ROW} steps in a row had a non-finite loss or gradient; none reached the weights."
            " Start a new run with a lower optimizer.lr or dtype=float32."
        )

"""What each of a run's stored files must hold."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from s3t.storage.formats import Count, Positive, Stored


class Metrics(Stored):
    """A line of `metrics.jsonl`. A step that wasn't finite has nulls."""

    remedy = "The command that started the run writes it again."
    step: Positive
    clip: str
    answer: str
    loss: float | None
    grad_norm: float | None
    trace_loss: float | None = None
    d_pos: float | None = None
    d_ref: float | None = None
    beta: float | None = None
    jsd: float | None = None


class HistoryEntry(Stored):
    """A line of `.history.jsonl`: a step's metrics, and each clip, question and answer that it left as a draft."""

    metrics: Metrics
    drafts: list[Annotated[tuple[str, str, list[Count]], Field(strict=False)]]


class HeldOutScore(Stored):
    """A line of `held_out.jsonl`."""

    remedy = "Delete the file to go on without those scores."
    step: Count
    n: Count
    score: float
    baseline: float


class PreparedNote(Stored):
    """A line of `prepared.jsonl`."""

    remedy = "Delete the file, and the clips are prepared again."
    model_config = ConfigDict(allow_inf_nan=True)
    key: str
    clip: str
    note: Any


class ExampleView(Stored):
    """What one role saw and said."""

    role: str
    frames: Count
    strip: Annotated[str, Field(pattern="^data:image/")]
    before: str
    after: str


class ExampleClip(Stored):
    """One clip of the report's examples."""

    clip: str
    probe: str
    views: list[ExampleView]


class Examples(Stored):
    """`examples.json`."""

    version = 1
    remedy = "Delete it, and the command that started the run writes it again."
    step: Count
    examples: list[ExampleClip]


class Checkpoint(Stored):
    """A checkpoint's `state.json`. Its checksum vouches for the rest."""

    version = 2
    checksum: str
    state: dict[str, Any]
    files: dict[str, str]

"""What each stored file must hold. Every one is read through its schema, so damage gets a message that names it.

A schema lists only what some reader relies on. Other keys are kept as they are.
"""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from s3t.errors import S3TError
from s3t.storage.files import Json
from s3t.storage.journals import read_journal
from s3t.storage.text import check_version, read_json

Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]


class Stored(BaseModel):
    """Readers get plain dictionaries back, so that nothing that a file holds is lost on its way through."""

    model_config = ConfigDict(
        strict=True, extra="allow", allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )
    version: ClassVar[int | None] = None
    """The newest `format_version` that can be read, for a format that has one."""
    remedy: ClassVar[str] = "Restore the file from a copy."

    @classmethod
    def check(cls, value: Any, source: object) -> Json:
        """Return `value` itself if it has this shape, and otherwise raise an error that names `source`."""
        if not isinstance(value, dict):
            raise S3TError(f"{source} is damaged: it must hold an object with named fields. {cls.remedy}")
        if cls.version is not None:
            check_version(value, cls.version, source)
        try:
            cls.model_validate(value)
        except ValidationError as failure:
            error = failure.errors()[0]
            key = ".".join(map(str, error["loc"])) or "this line"
            fault = "is missing" if error["type"] == "missing" else f"can't be {error['input']!r:.60}"
            raise S3TError(f"{source} is damaged: '{key}' {fault}. {cls.remedy}") from None
        return value

    @classmethod
    def read(cls, path: Path) -> Json:
        return cls.check(read_json(path), path)

    @classmethod
    def read_journal(cls, path: Path, most: int | None = None) -> list[Json]:
        """Read the finished lines of a JSON Lines file, or the first so many. A file that doesn't exist has none."""
        return [cls.check(line, f"{path}, line {number}") for number, line in enumerate(read_journal(path, most), 1)]


class Pinned(Stored):
    """The part of a marker's settings that is read back, and not only compared."""

    videos: dict[str, str] = {}
    model: dict[str, Any] = {}
    frames: Positive = 1
    max_new_tokens: Positive = 1


class Marker(Stored):
    """`.s3t.json`, in every output folder."""

    version = 1
    kind: str
    settings: Pinned = Pinned()


class ModelConfig(Stored):
    """A model's `config.json`, as far as choosing its family needs."""

    remedy = "Download the model again."
    model_type: str | None = None
    architectures: list[str] | None = None


class WeightIndex(Stored):
    """A sharded model's `model.safetensors.index.json`."""

    remedy = "Download the model again."

    weight_map: dict[str, str]


class AdapterConfig(Stored):
    """PEFT's `adapter_config.json`."""

    peft_type: str
    base_model_name_or_path: str | None = None
    lora_alpha: float = 8
    lora_dropout: Annotated[float, Field(ge=0, le=1)] | None = 0
    alpha_pattern: dict[str, float] | None = None
    target_modules: list[str] | str | None = None


class Soup(Stored):
    """What a soup was made from."""

    strength: float
    of: list[str]


class Claim(Stored):
    """The part of a verdict that goes with its adapter."""

    sentence: str
    notes: list[str]
    frames: Positive


class Candidate(Stored):
    """An adapter's score on the validation videos."""

    name: str
    score: float


class StoredRival(Stored):
    """What an adapter was compared with in its test, and the adapter's lead over it."""

    name: str
    score: float
    delta: float
    ci_low: float
    ci_high: float


class StoredVerdict(Claim):
    """`verdict.json`. Version 1 compared the adapter with the base alone, and has none of the fields with defaults."""

    version = 3
    remedy = "Delete it, and the same `s3t tune` writes it again."

    recommended: Literal["adapter", "base"]
    choice: str
    candidates: list[Candidate]
    base_on_validation: float
    training_videos: list[str]
    validation_videos: list[str]
    test_videos: list[str]
    adapter_score: float
    base_score: float
    delta: float
    ci_low: float
    ci_high: float
    judged_by: str = ""
    split_by: Literal["recording", "time"] = "recording"
    best_guess: StoredRival | None = None
    best_mix: StoredRival | None = None
    two_ends: StoredRival | None = None
    routing: dict[str, float] | None = None


StoredBox = Annotated[list[Count], Field(min_length=4, max_length=4)]


class StoredState(Stored):
    """One of the states that an adapter traces."""

    values: list[str]
    crop: StoredBox | None
    ignore: list[StoredBox]
    sizes: list[Annotated[list[Positive], Field(min_length=2, max_length=2)]]


class AdapterOrigin(Stored):
    """`s3t_adapter.json`."""

    version = 1
    weights: str = ""
    revision: str | None = None
    clips: list[str] = []
    windows: dict[str, list[Annotated[list[Count], Field(min_length=2, max_length=2)]]] = {}
    streams: dict[str, str] = {}
    recipe: str = ""
    method: str = ""
    step: Count = 0
    supervised: bool = False
    soup: Soup | None = None
    frames: Positive = 1
    usual_frames: Positive = 1
    traced_states: list[str] = []
    states: dict[str, StoredState] = {}
    max_pixels: Positive | None = None
    frame_route: str = ""
    system_prompt: str | None = None
    data: str = ""
    verdict: Claim | None = None


class RunConfig(Stored):
    """A run's `config.yaml`."""

    version = 1
    remedy = "The command that started the run writes it again."
    model: str
    recipe: str
    method: str
    steps: Positive
    seed: int
    student_frames: Positive
    teacher_frames: Positive = 1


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


class Note(Stored):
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


class Example(Stored):
    """One clip of the report's examples."""

    clip: str
    probe: str
    views: list[ExampleView]


class Examples(Stored):
    """`examples.json`."""

    version = 1
    remedy = "Delete it, and the command that started the run writes it again."
    step: Count
    examples: list[Example]


class Checkpoint(Stored):
    """A checkpoint's `state.json`. Its checksum vouches for the rest."""

    version = 2
    checksum: str
    state: dict[str, Any]
    files: dict[str, str]


class RecordedClip(Stored):
    """Where an evaluated video was, and the start of its hash."""

    path: str
    span: Annotated[tuple[float, float | None], Field(strict=False)] | None
    fps: float | None
    digest: str | None = None


class Reply(Stored):
    """A record while its evaluation is under way."""

    remedy = "Evaluate again into a new folder."
    index: Count
    prompt: str
    response: str
    score: Annotated[float, Field(ge=0, le=1)]
    prediction: str | None
    answer: str
    numeric: bool
    question: str
    task: str
    groups: dict[str, str]
    video: str
    clip: RecordedClip
    pixels: list[int] | None = None
    completion: str | None = None

    @model_validator(mode="after")
    def _number_is_whole(self) -> Self:
        if self.numeric:
            int(self.answer)
        return self


class Record(Reply):
    """A line of `records.jsonl`."""

    constant: str
    baseline: float


class Totals(Stored):
    """The score of some questions."""

    n: Positive
    score: float
    no_video_baseline: float
    unparsed: Count


class Groups(Stored):
    """Totals by grouping and value. Every evaluation is grouped by task."""

    __pydantic_extra__: dict[str, dict[str, Totals]] = Field(init=False)
    task: dict[str, Totals]


class Summary(Totals):
    """An evaluation's `summary.json`. What describes the model is null for replies that were made elsewhere."""

    version = 1
    remedy = "Delete it, and the same `s3t eval` writes it again."
    benchmark: str
    protocol: str
    questions: str
    skipped: Count
    extraction: Positive = 1
    read_differently: Count = 0
    left_out: Count = 0
    published: Count | None = None
    groups: Groups
    model: str | None
    adapter_hash: str | None
    frames: Positive | None
    control: str | None
    weights: str | None = None
    pixels: list[list[int]] = []
    departures: list[str] = []


class StudyTable(Stored):
    """A study's `table.json`."""

    version = 1
    remedy = "Delete it, and the same `s3t study` writes it again."

    title: str
    header: list[str]
    rows: list[list[str | int | float | None]]
    notes: list[str]
    runs: list[list[str]]


class EventScores(Stored):
    """A line of `events.jsonl`."""

    remedy = "Delete the file, and the clips are examined again."
    clip: str
    digest: str
    changes: list[float]
    scores: dict[str, list[float]]
    labels: list[bool] = []

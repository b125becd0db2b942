"""A record for each question, and the summary that follows from them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Annotated, Self, TypeVar

from pydantic import Field, model_validator

from s3t.messages import S3TError
from s3t.questions.file import MAX_GROUP_VALUES
from s3t.questions.vstat import TOLERANCES, mean_relative_accuracy
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import marker
from s3t.storage.formats import Count, Positive, Stored
from s3t.storage.text import parse_json_lines, read_text

RECORDS = "records.jsonl"
SUMMARY = "summary.json"
MAX_RECORDS_BYTES = 2**33
AXES = {"element": ("count", "location", "attribute"), "structure": ("atomic", "sequence", "set", "dictionary")}
COUNT = re.compile(r"-?\d{1,15}(\.\d+)?")  # a longer run of digits is a model that loops

T = TypeVar("T")


class RecordedClip(Stored):
    """Where an evaluated video was, and the start of its hash."""

    path: str
    span: Annotated[tuple[float, float | None], Field(strict=False)] | None
    fps: float | None
    digest: str | None = None


class UnfinishedRecord(Stored):
    """A record while its evaluation is under way, before the baseline can be worked out."""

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


class Record(UnfinishedRecord):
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


@dataclass(frozen=True)
class Evaluation:
    """The summary and the records of a finished evaluation."""

    folder: Path
    summary: Json
    records: list[Json]

    @classmethod
    def load(cls, folder: StrPath) -> Self:
        """Read a folder, refusing one that is unfinished, or whose records don't match its summary."""
        folder = Path(folder)
        if not (folder / SUMMARY).is_file():
            raise S3TError(f"{folder} is not a finished evaluation: it has no {SUMMARY}. Run `s3t eval` to its end.")
        summary = Summary.read(folder / SUMMARY)
        path = folder / RECORDS
        lines = parse_json_lines(read_text(path, MAX_RECORDS_BYTES), path)
        records = [Record.check(record, f"{path}, line {number}") for number, record in lines]
        if len(records) != summary["n"]:
            raise S3TError(f"{folder} has {len(records)} records of {summary['n']}. Run its `s3t eval` again.")
        return cls(folder, summary, records)

    @property
    def base(self) -> str | None:
        """What identifies the model: the hash of its weights, wherever they lay. None for replies made elsewhere."""
        found: str | None = self.summary.get("weights") or self.summary["model"]
        return found

    @cached_property
    def video_hashes(self) -> dict[str, str]:
        """The start of the hash of each clip that the model was shown, by the clip's name."""
        return dict(marker(self.folder).get("settings", {}).get("videos", {}))


def grouped(items: Iterable[T], key: Callable[[T], str | None]) -> dict[str, list[T]]:
    """Group items by `key`, leaving out those for which it is None."""
    groups = defaultdict(list)
    for item in items:
        name = key(item)
        if name is not None:
            groups[name].append(item)
    return dict(groups)


def cluster_of(record: Json) -> str:
    """What a question is resampled with: its block of time if it has one, and else its video."""
    return str(record.get("block") or record["video"])


def by_group(records: Sequence[Json]) -> dict[str, dict[str, list[Json]]]:
    """Records by grouping and value, with VSTAT's axes in the paper's order."""
    groups: defaultdict[str, defaultdict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        for name, value in record["groups"].items():
            groups[name][value].append(record)
    result = {}
    for name, by_value in groups.items():
        if len(by_value) <= MAX_GROUP_VALUES:
            order = [*AXES.get(name, ()), *sorted(by_value)]
            result[name] = {value: by_value[value] for value in order if value in by_value}
    return result


def constant_credit(constant: str, answer: str, numeric: bool) -> float:
    """What a constant answer earns on a question with this right answer."""
    if numeric and constant.removeprefix("-").isdecimal():
        return mean_relative_accuracy(int(constant), int(answer))
    return float(constant == answer)


def best_constant(records: Sequence[Json]) -> str:
    """The one answer that would score most on these questions, or the first in order of those that tie."""
    counts: Counter[tuple[str, bool]] = Counter((record["answer"], record["numeric"]) for record in records)
    targets = [int(answer) for answer, numeric in counts if numeric]
    if not targets:
        commonest, _ = max(sorted(counts), key=counts.__getitem__)
        return commonest

    def total_credit(constant: str) -> float:
        return sum(constant_credit(constant, answer, numeric) * count for (answer, numeric), count in counts.items())

    # Partial credit changes only at a tolerance's edge, so the best integer is next to one.
    edges = {target * (1 + side * tolerance) for target in targets for tolerance in TOLERANCES for side in (-1, 1)}
    candidates = {answer for answer, _ in counts}
    candidates |= {str(math.floor(edge) + step) for edge in edges for step in (-1, 0, 1)}
    return max(sorted(candidates), key=total_credit)


def with_baseline(records: Sequence[Json]) -> list[Json]:
    """Add each task's best `constant` answer, which needs no video, and what it scores as the `baseline`."""
    by_task = grouped(records, lambda record: record["task"])
    constants = {task: best_constant(of_task) for task, of_task in by_task.items()}
    result = []
    for record in records:
        constant = constants[record["task"]]
        baseline = constant_credit(constant, record["answer"], record["numeric"])
        result.append(record | {"constant": constant, "baseline": baseline})
    return result


def totals(records: Sequence[Json]) -> Json:
    """The records' count, scores and errors. Scores are in points, from 0 to 100."""
    return {
        "n": len(records),
        "score": 100 * fmean(record["score"] for record in records),
        "no_video_baseline": 100 * fmean(record["baseline"] for record in records),
        "unparsed": sum(record["prediction"] is None for record in records),
        **count_errors(records),
    }


def count_errors(records: Sequence[Json]) -> Json:
    """How far off the numbers are, over the questions whose answer and prediction are both numbers.

    The bias is the mean of prediction minus answer, so it is above 0 for a model that counts too many.
    """
    errors = [
        float(record["prediction"]) - float(record["answer"])
        for record in records
        if COUNT.fullmatch(record["answer"]) and COUNT.fullmatch(record["prediction"] or "")
    ]
    return {
        "counts_read": len(errors),
        "mean_absolute_error": fmean(map(abs, errors)) if errors else None,
        "bias": fmean(errors) if errors else None,
    }


def summarise(records: Sequence[Json]) -> Json:
    """Totals overall and for each group and task."""
    answered = [record["score"] for record in records if record["response"].strip()]
    groups = by_group(records) | {"task": grouped(records, lambda record: record["task"])}
    return totals(records) | {
        "videos": len({record["video"] for record in records}),
        "cut_off": sum(bool(record.get("cut_off")) for record in records),
        "completed": sum(record.get("read_by") == "model" for record in records),
        "empty": len(records) - len(answered),
        "score_without_empty": 100 * fmean(answered) if answered else None,
        "pixels": sorted({tuple(record["pixels"]) for record in records if record.get("pixels")}),
        "groups": {name: {value: totals(each) for value, each in values.items()} for name, values in groups.items()},
    }


def is_part(summary: Json) -> bool:
    """Whether some of the data's questions were skipped, or left out by a limit."""
    return bool(summary["skipped"] or summary.get("left_out"))


def coverage(summary: Json) -> str | None:
    """For a score that isn't on the whole benchmark, the words that go with it in every table."""
    in_the_data = summary["n"] + summary["skipped"] + summary.get("left_out", 0)
    whole = max(in_the_data, summary.get("published") or 0)
    if summary["n"] >= whole:
        return None
    skipped = f", {summary['skipped']} skipped" if summary["skipped"] else ""
    return f"part: {summary['n']} of {whole} questions{skipped}"

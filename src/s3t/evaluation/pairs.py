"""The two sides of a comparison, lined up question by question."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from s3t.benchmarks import BENCHMARKS
from s3t.evaluation.bootstrap import Difference, paired_difference
from s3t.evaluation.records import Evaluation, cluster_of, with_baseline
from s3t.messages import S3TError
from s3t.storage.files import Json


@dataclass(frozen=True)
class Pair:
    """One question, with each side's records of it: one for each seed. Scores are from 0 to 1."""

    question: Json
    """A record to read the question from. Its `baseline` and `constant` are fitted on the compared questions."""
    cluster: Hashable
    """The questions of one cluster are resampled together."""
    a: list[Json]
    b: list[Json]

    @cached_property
    def score_a(self) -> float:
        return fmean(record["score"] for record in self.a)

    @cached_property
    def score_b(self) -> float:
        return fmean(record["score"] for record in self.b)

    @property
    def gain(self) -> float:
        return self.score_b - self.score_a

    @property
    def baseline(self) -> float:
        return float(self.question["baseline"])

    @property
    def task(self) -> str:
        return str(self.question["task"])


def pair_up(
    side_a: Sequence[Evaluation], side_b: Sequence[Evaluation], where: tuple[str, str] | None, *, by_item: bool
) -> list[Pair]:
    """The questions that all the evaluations share, narrowed to the group `where` if it is given."""
    evaluations = [*side_a, *side_b]
    tables = [{record["index"]: record for record in evaluation.records} for evaluation in evaluations]
    benchmark = BENCHMARKS.get(evaluations[0].summary["benchmark"])
    questions = []
    for index, first in tables[0].items():
        if not all(index in table for table in tables):
            continue
        for evaluation, table in zip(evaluations, tables, strict=True):
            if _what_was_asked(table[index]) != _what_was_asked(first):
                raise S3TError(
                    f"{evaluations[0].folder} and {evaluation.folder} answered different questions (at index {index})."
                    " Evaluate both on the same data."
                )
        groups = dict(first["groups"])
        if benchmark:
            groups |= benchmark.task_groups(first["task"])
        if where is None or groups.get(where[0]) == where[1]:
            questions.append(first | {"groups": groups})
    if not questions:
        condition = f" with {where[0]} = {where[1]}" if where else ""
        raise S3TError(f"These evaluations share no question{condition}.")

    pairs = []
    for question in with_baseline(questions):
        records = [table[question["index"]] for table in tables]
        cluster = question["index"] if by_item else cluster_of(question)
        pairs.append(Pair(question, cluster, a=records[: len(side_a)], b=records[len(side_a) :]))
    return pairs


def _what_was_asked(record: Json) -> tuple[object, ...]:
    return record["prompt"], record["answer"], record["video"], record["clip"]["span"]


def seed_scores(pairs: Sequence[Pair]) -> tuple[list[float], list[float]]:
    """The mean score of each of A's seeds, and of each of B's."""
    of_a = [fmean(pair.a[seed]["score"] for pair in pairs) for seed in range(len(pairs[0].a))]
    of_b = [fmean(pair.b[seed]["score"] for pair in pairs) for seed in range(len(pairs[0].b))]
    return of_a, of_b


def mean_gain(pairs: Sequence[Pair]) -> Difference:
    """B minus A, with an interval that covers both the choice of videos and the spread of the seeds."""
    return paired_difference([pair.gain for pair in pairs], [pair.cluster for pair in pairs], seed_scores(pairs))


def mean_of(pairs: Sequence[Pair], difference: Callable[[Pair], float]) -> Difference:
    """The mean of any other difference, with an interval that covers the choice of videos."""
    return paired_difference([difference(pair) for pair in pairs], [pair.cluster for pair in pairs])

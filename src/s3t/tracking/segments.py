"""A state's timeline in one recording: smoothing its samples' scores, and summarising its segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from s3t.messages import counted
from s3t.tracking.gaussian_process import Floats, Indices, Mask
from s3t.tracking.states import UNKNOWN, Kind, State

LISTED_VALUES = 12  # in the sentence that sums a timeline up


@dataclass(frozen=True)
class Stretch:
    """The samples from `start` up to `stop`, which have one value."""

    start: int
    stop: int
    value: int

    @property
    def samples(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def middle(self) -> int:
        return (self.start + self.stop - 1) // 2


def stretches_of(values: NDArray[Any]) -> list[Stretch]:
    """Cut an array into the longest stretches of equal entries."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [Stretch(start, stop, int(values[start])) for start, stop in pairwise(edges) if start < stop]


def stretches_where(mask: Mask) -> list[Stretch]:
    return [stretch for stretch in stretches_of(mask) if stretch.value]


def smooth(scores: Floats, visible: Mask, change_cost: float) -> Indices:
    """Find the values with the highest total score, less a cost for each change, by Viterbi's algorithm.

    `scores` is samples × values. The visible samples are one sequence, and a hidden one keeps the value before it.
    """
    if not visible.any():
        return np.full(len(scores), scores.sum(axis=0).argmax())
    contenders = np.unique(scores[visible].argmax(axis=1))
    totals = [0.0] * len(contenders)  # of the best path that ends in each value
    steps = []
    for row in scores[visible][:, contenders].tolist():
        best = max(totals)
        after_a_change = best - change_cost
        steps.append((totals.index(best), [total >= after_a_change for total in totals]))
        totals = [max(total, after_a_change) + score for total, score in zip(totals, row, strict=True)]

    value = totals.index(max(totals))
    backwards = []
    for best_before, is_kept in reversed(steps):
        backwards.append(value)
        if not is_kept[value]:
            value = best_before
    latest_visible = np.maximum(np.cumsum(visible) - 1, 0)
    return np.asarray(contenders[backwards[::-1]][latest_visible])


@dataclass(frozen=True)
class Segment:
    """A stretch of one value, in seconds."""

    start: float
    end: float
    value: str
    confidence: float
    """The estimated probability that `guess` is right. It is 0 where the state can't be seen."""
    reason: str | None = None
    """Why the value is `unknown`: `unsettled`, `dark`, `blocked`, `colourless`, `gap` or `doubtful`."""
    guess: str = ""
    """The likeliest value, also where `value` is `unknown`."""


@dataclass(frozen=True)
class Change:
    """A change from one known value to another."""

    time: float
    """The time at which the new value is first seen."""
    earliest: float
    """The time at which the old value is last seen. It is before `time` if the view was unknown in between."""
    before: str
    after: str


@dataclass(frozen=True)
class Occurrence:
    """How often and how long a state had one value, from the start of its `first` visit to the end of its `last`."""

    visits: int
    seconds: float
    first: float
    last: float


@dataclass(frozen=True)
class Timeline:
    """What one state did in one video. An `unknown` stretch is no change, and doesn't end a visit."""

    video: str
    state: str
    question: str
    segments: list[Segment]
    changes: list[Change]
    values: dict[str, Occurrence]
    """The values that occur, in the state's order."""
    unknown_seconds: float
    added: int | None
    """For a count, the sum of its rises. `removed` is the sum of its falls."""
    removed: int | None
    every: float
    mass: float | None
    """The share of the model's probability that the values usually hold. None if the model has read nothing."""
    notes: list[str]
    settled: bool
    """Whether the model clearly tells the values apart, or further answers are unlikely to change the timeline."""
    review: list[float]
    """The times of the frames whose values would help most, best first. It is empty once the timeline is settled."""
    answers: int
    """The number of frames whose value the user has given."""
    carried_answers: int = 0
    """The number of answers that carry over from other videos of the same camera."""
    began: str | None = None
    """For joined files that say when they began, the date and time of second 0 in ISO 8601."""

    @property
    def guessed_changes(self) -> list[Change]:
        """The changes of the best guess, which has a value at all times."""
        return [
            Change(after.start, after.start, before.guess, after.guess)
            for before, after in pairwise(self.segments)
            if before.guess != after.guess
        ]

    @property
    def sentence(self) -> str:
        if not self.settled:
            if self.guessed_changes:
                return f"Not settled. The best guess is {_listed(self.guessed_changes)}."
            return "Not settled. It is not known yet whether the state changes."
        if not self.values:
            return "Unknown throughout."
        if not self.changes and any(segment.reason == "doubtful" for segment in self.segments):
            return f"Only {next(iter(self.values))} is seen, but at times the model's reply is none of the values."
        if not self.changes:
            return f"No change: {next(iter(self.values))} whenever it can be seen."
        totals = "" if self.added is None else f" In all, {self.added} added and {self.removed} removed."
        return f"{_listed(self.changes)}.{totals}"


def _listed(changes: Sequence[Change]) -> str:
    sequence = [changes[0].before, *(change.after for change in changes)]
    listed = " → ".join(sequence[:LISTED_VALUES]) + (" → …" if len(sequence) > LISTED_VALUES else "")
    return f"{counted(len(changes), 'change')}: {listed}"


def summarise(video: str, state: State, segments: Sequence[Segment], **facts: Any) -> Timeline:
    """Make a timeline from consecutive `segments`. `facts` are those of its fields that don't follow from them."""
    known = [segment for segment in segments if segment.value != UNKNOWN]
    changes = [
        Change(after.start, before.end, before.value, after.value)
        for before, after in pairwise(known)
        if before.value != after.value
    ]
    visited = [segment.value for segment in known[:1]] + [change.after for change in changes]
    values = {}
    for value in state.values:
        if own := [segment for segment in known if segment.value == value]:
            values[value] = Occurrence(visited.count(value), _seconds(own), own[0].start, own[-1].end)

    added = removed = None
    if state.kind is Kind.COUNT:
        steps = [int(change.after) - int(change.before) for change in changes]
        added = sum(step for step in steps if step > 0)
        removed = -sum(step for step in steps if step < 0)
    unknown_seconds = _seconds([segment for segment in segments if segment.value == UNKNOWN])
    return Timeline(
        video=video,
        state=state.name,
        question=state.question,
        segments=list(segments),
        changes=changes,
        values=values,
        unknown_seconds=unknown_seconds,
        added=added,
        removed=removed,
        **facts,
    )


def _seconds(segments: Sequence[Segment]) -> float:
    return round(float(sum(segment.end - segment.start for segment in segments)), 3)

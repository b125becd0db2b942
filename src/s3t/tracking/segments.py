"""A state's timeline in one recording, and the answers that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from s3t.tracking.states import UNKNOWN, Kind, State

LISTED_VALUES = 12


@dataclass(frozen=True)
class Segment:
    """A stretch of one value, in seconds."""

    start: float
    end: float
    value: str
    confidence: float
    """The estimated probability that `guess` is right. It is 0 where the state can't be seen."""
    reason: str | None = None
    """For `unknown`: `unsettled`, `dark`, `blocked`, `colourless`, `gap` or `doubtful`."""
    guess: str = ""
    """The likeliest value, also where `value` is `unknown`."""


@dataclass(frozen=True)
class Change:
    """A change from one known value to another."""

    time: float
    """When the new value is first seen."""
    earliest: float
    """When the old one is last seen. That is before `time` if the view was unknown in between."""
    before: str
    after: str


@dataclass(frozen=True)
class Occurrence:
    """When a state had one of its values."""

    visits: int
    seconds: float
    first: float
    """When its first visit began."""
    last: float
    """When its last visit ended."""


@dataclass(frozen=True)
class Timeline:
    """What one state did in one video. An `unknown` stretch is no change, and doesn't end a visit."""

    video: str
    state: str
    question: str
    segments: list[Segment]
    changes: list[Change]
    values: dict[str, Occurrence]
    """Those that occur, in the state's order."""
    unknown_seconds: float
    added: int | None
    """For a count, the sum of its rises."""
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
    """The number of answers that hold for it from other videos of the same camera."""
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
    return f"{len(changes)} {'change' if len(changes) == 1 else 'changes'}: {listed}"


def summarise(video: str, state: State, segments: Sequence[Segment], **facts: Any) -> Timeline:
    """`segments` are in order, with no gaps. `facts` are the timeline's fields that don't follow from them."""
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

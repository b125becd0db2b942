"""A state's timeline in one recording, and the answers that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from s3t.timeline.states import UNKNOWN, Kind, State

LISTED_VALUES = 12


@dataclass(frozen=True)
class Segment:
    """A stretch of one value, in seconds."""

    start: float
    end: float
    value: str
    confidence: float
    """The mean probability of the value over the stretch, after any correction. It is 0 for `unknown`."""
    reason: str | None = None
    """For `unknown`: `dark`, `blocked` or `doubtful`."""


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
    mass: float
    """The share of the model's probability that the values usually hold."""
    notes: list[str]

    @property
    def sentence(self) -> str:
        if not self.values:
            return "Unknown throughout."
        if not self.changes:
            return f"No change: {next(iter(self.values))} whenever it can be seen."
        sequence = [self.changes[0].before, *(change.after for change in self.changes)]
        listed = " → ".join(sequence[:LISTED_VALUES]) + (" → …" if len(sequence) > LISTED_VALUES else "")
        totals = "" if self.added is None else f" In all, {self.added} added and {self.removed} removed."
        return f"{len(self.changes)} {'change' if len(self.changes) == 1 else 'changes'}: {listed}.{totals}"


def summarise(
    video: str, state: State, segments: Sequence[Segment], *, every: float, mass: float, notes: Sequence[str]
) -> Timeline:
    """`segments` are in order, with no gaps."""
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
        every=every,
        mass=mass,
        notes=list(notes),
    )


def _seconds(segments: Sequence[Segment]) -> float:
    return round(float(sum(segment.end - segment.start for segment in segments)), 3)

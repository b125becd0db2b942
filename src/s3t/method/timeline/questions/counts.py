"""Questions that only a count answers."""

from itertools import pairwise

from s3t.method.timeline.questions.kind import Result, Series, built_in
from s3t.method.timeline.questions.values import list_seen
from s3t.tracking.states import Kind


def total_step(series: Series, direction: int) -> int:
    """The sum of the rises for a `direction` of 1, and of the falls for -1."""
    return sum(max(0, direction * (int(new) - int(old))) for old, new in pairwise(series.order))


def add_up(series: Series, direction: int) -> list[str]:
    """Each change with its size, and the total so far."""
    steps = []
    total = 0
    for old, new in pairwise(series.order):
        difference = int(new) - int(old)
        counted = max(0, direction * difference)
        steps.append(f"{old} to {new} {'up' if difference > 0 else 'down'} {total}+{counted}={total + counted}")
        total += counted
    return steps


ADDED = built_in(
    name="added",
    goal="the total added",
    result=Result.NUMBER,
    states=[Kind.COUNT],
    answers=lambda series: [str(total_step(series, 1))],
    working=lambda series: add_up(series, 1),
    weight=1.5,
)

REMOVED = built_in(
    name="removed",
    goal="the total removed",
    result=Result.NUMBER,
    states=[Kind.COUNT],
    answers=lambda series: [str(total_step(series, -1))],
    working=lambda series: add_up(series, -1),
    weight=1.5,
)

MOST = built_in(
    name="most",
    goal="the highest value",
    result=Result.VALUE,
    states=[Kind.COUNT],
    answers=lambda series: [max(series.values, key=int)],
    working=lambda series: [list_seen(series)],
    weight=0.5,
)

FEWEST = built_in(
    name="fewest",
    goal="the lowest value",
    result=Result.VALUE,
    states=[Kind.COUNT],
    answers=lambda series: [min(series.values, key=int)],
    working=lambda series: [list_seen(series)],
    weight=0.5,
)

KINDS = [ADDED, REMOVED, MOST, FEWEST]

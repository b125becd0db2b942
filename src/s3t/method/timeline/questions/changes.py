"""Questions on how often a state changes, and how often it has one value."""

from collections.abc import Sequence

from s3t.method.timeline.questions.kind import Result, Series, built_in, compared, yes_or_no


def count_matches(values: Sequence[str], target: str) -> list[str]:
    """Each comparison, with the number of matches so far."""
    return [f"{compared(value, target)} {values[: index + 1].count(target)}" for index, value in enumerate(values)]


def says_if_it_changes(series: Series) -> list[str]:
    """The number of changes, and what that means."""
    changes = len(series.order) - 1
    return [f"{changes} changes", "it changes" if changes else "it does not"]


CHANGES = built_in(
    name="changes",
    goal="the number of changes",
    result=Result.NUMBER,
    answers=lambda series: [str(len(series.order) - 1)],
    weight=2.5,
)

ANY_CHANGE = built_in(
    name="any change",
    goal="whether there is a change",
    result=Result.YES_OR_NO,
    answers=lambda series: [yes_or_no(len(series.order) > 1)],
    working=says_if_it_changes,
    weight=0.4,
)

NO_CHANGE = built_in(
    name="no change",
    goal="whether it stays the same",
    result=Result.YES_OR_NO,
    answers=lambda series: [yes_or_no(len(series.order) == 1)],
    working=lambda series: [compared(str(len(series.order) - 1), "0")],
    weight=0.3,
)

VISITS = built_in(
    name="visits",
    goal="the periods of {a}",
    result=Result.NUMBER,
    targets=1,
    answers=lambda series, target: [str(series.order.count(target))],
    working=lambda series, target: count_matches(series.order, target),
    weight=1.5,
)

ARRIVALS = built_in(
    name="arrivals",
    goal="the changes to {a}",
    result=Result.NUMBER,
    targets=1,
    answers=lambda series, target: [str(series.order[1:].count(target))],
    working=lambda series, target: count_matches(series.order[1:], target),
    weight=0.8,
)

KINDS = [CHANGES, ANY_CHANGE, NO_CHANGE, VISITS, ARRIVALS]

"""Questions on which values occur, and for how long."""

from collections import Counter

from s3t.method.timeline.questions.kind import MANY_VALUES, Result, Series, built_in, search, yes_or_no

MOST_LISTED = 8
LEAST_LEAD = 0.2  # of the moments. With a smaller lead, other frames of the same clip could have another winner.


def longest(series: Series) -> list[str]:
    """The value with the most time in all. Of those that tie, it is the first to occur."""
    return [Counter(series.values).most_common(1)[0][0]]


def has_a_clear_leader(series: Series) -> bool:
    most, second_most, *_ = [*sorted(Counter(series.values).values(), reverse=True), 0]
    return most - second_most >= LEAST_LEAD * len(series.values)


def missing(series: Series) -> list[str]:
    """The possible values that don't occur."""
    return [value for value in series.possible if value not in series.values]


def list_seen(series: Series) -> str:
    """The values that occur, always in the same order."""
    return f"seen {' '.join(series.seen)}"


DISTINCT = built_in(
    name="distinct",
    goal="the number of different values",
    result=Result.NUMBER,
    states=MANY_VALUES,
    answers=lambda series: [str(len(series.seen))],
    working=lambda series: [list_seen(series)],
)

EVER = built_in(
    name="ever",
    goal="whether it is ever {a}",
    result=Result.YES_OR_NO,
    targets=1,
    answers=lambda series, target: [yes_or_no(target in series.values)],
    working=lambda series, target: search(series.order, target),
)

NEVER = built_in(
    name="never",
    goal="the missing value{among}",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=missing,
    working=lambda series: [list_seen(series), f"missing {' '.join(missing(series)[:MOST_LISTED])}"],
)

LONGEST = built_in(
    name="longest",
    goal="the value with the most frames",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=longest,
    is_fair=has_a_clear_leader,
    needs_rows=True,
)

KINDS = [DISTINCT, EVER, NEVER, LONGEST]

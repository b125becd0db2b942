"""Questions on the order of a state's values."""

from itertools import pairwise

from s3t.method.timeline.questions.kind import MANY_VALUES, Result, Series, built_in, compared, search, yes_or_no
from s3t.tracking.states import Kind

LONGEST_LIST = 8  # a longer one would make a question's options too long to read


def after(series: Series, target: str) -> list[str]:
    """The value that follows the target's first stretch."""
    return [following for value, following in pairwise(series.order) if value == target][:1]


def before(series: Series, target: str) -> list[str]:
    """The value that precedes the target's first stretch."""
    preceding = [previous for previous, value in pairwise(series.order) if value == target]
    return [] if series.values[0] == target else preceding[:1]


def is_earlier(series: Series, one: str, other: str) -> list[str]:
    """Whether `one` appears before `other` has."""
    either = [value for value in series.order if value in (one, other)]
    return [yes_or_no(either[:1] == [one])]


def find_the_earlier(series: Series, one: str, other: str) -> list[str]:
    """Each value is compared with both, until it is one of them."""
    steps = []
    for value in series.order:
        steps += [compared(value, one)] if value == one else [compared(value, one), compared(value, other)]
        if value in (one, other):
            return [*steps, f"first {compared(value, one)}"]
    return steps


ORDER = built_in(
    name="order",
    goal="the order",
    result=Result.LIST_OF_VALUES,
    states=MANY_VALUES,
    answers=lambda series: [", ".join(series.order)],
    is_fair=lambda series: len(series.order) <= LONGEST_LIST,
    weight=1.5,
)

AFTER = built_in(
    name="after",
    goal="the value after {a}",
    result=Result.VALUE,
    states=MANY_VALUES,
    targets=1,
    answers=after,
    working=lambda series, target: [*search(series.order, target), f"next {after(series, target)[0]}"],
)

BEFORE = built_in(
    name="before",
    goal="the value before {a}",
    result=Result.VALUE,
    states=MANY_VALUES,
    targets=1,
    answers=before,
    working=lambda series, target: [*search(series.order, target), f"previous {before(series, target)[0]}"],
)

EARLIER = built_in(
    name="earlier",
    goal="whether {a} comes before {b}",
    result=Result.YES_OR_NO,
    states=MANY_VALUES,
    targets=2,
    answers=is_earlier,
    is_fair=lambda series, one, other: one in series.values and other in series.values,
    working=find_the_earlier,
)

FIRST = built_in(
    name="first",
    goal="the first value",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=lambda series: [series.values[0]],
    weight=0.3,
)

LAST = built_in(
    name="last",
    goal="the last value",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=lambda series: [series.values[-1]],
    weight=0.3,
)

AT_THE_START = built_in(
    name="at the start",
    goal="whether it starts as {a}",
    result=Result.YES_OR_NO,
    states=[Kind.YES_OR_NO],
    targets=1,
    answers=lambda series, target: [yes_or_no(series.values[0] == target)],
    working=lambda series, target: [compared(series.values[0], target)],
    weight=0.3,
)

AT_THE_END = built_in(
    name="at the end",
    goal="whether it ends as {a}",
    result=Result.YES_OR_NO,
    states=[Kind.YES_OR_NO],
    targets=1,
    answers=lambda series, target: [yes_or_no(series.values[-1] == target)],
    working=lambda series, target: [compared(series.values[-1], target)],
    weight=0.3,
)

KINDS = [ORDER, AFTER, BEFORE, EARLIER, FIRST, LAST, AT_THE_START, AT_THE_END]

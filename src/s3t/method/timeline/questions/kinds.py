"""The kinds of question that a timeline answers. To add one, add a `QuestionKind` to `KINDS`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from s3t.schema import read_yaml
from s3t.tracking.states import Kind

ANY_STATE = (Kind.OPTIONS, Kind.COUNT, Kind.YES_OR_NO)
MANY_VALUES = (Kind.OPTIONS, Kind.COUNT)
MOST_LISTED = 8
LEAST_LEAD = 0.2  # as a share of the moments. With less, other frames of the same clip could have another winner.
LONGEST_LIST = 8  # a longer one would make a question's options too long to read
WORDINGS = read_yaml(Path(__file__).with_name("wordings.yaml"))


@dataclass(frozen=True)
class Series:
    """A state's value at each of some evenly spaced moments."""

    values: tuple[str, ...]
    possible: tuple[str, ...]
    """The values that the state takes anywhere in the footage."""

    @property
    def order(self) -> list[str]:
        """The value of each stretch, as in red, blue, red."""
        return [value for value, _ in groupby(self.values)]

    @property
    def seen(self) -> list[str]:
        """Each value that occurs, in the order of `possible`."""
        return [value for value in self.possible if value in self.values]

    def ends(self) -> "Series":
        """What someone would assume who saw only the first and the last moment."""
        half = len(self.values) // 2
        return Series(self.values[:1] * half + self.values[-1:] * (len(self.values) - half), self.possible)


class Result(Enum):
    NUMBER = auto()
    VALUE = auto()
    YES_OR_NO = auto()
    LIST_OF_VALUES = auto()


@dataclass(frozen=True)
class QuestionKind:
    """One thing to ask, such as how often a state changes. Its functions take a `Series`, and then its `targets`."""

    name: str
    goal: str
    """The trace's own words for it, which are the same for every wording. {a} and {b} are the targets.

    {among} is " among" and the options, if there are any.
    """
    result: Result
    answers: Callable[..., list[str]]
    """The right answers: usually one, and none if the series doesn't settle the question."""
    wordings: Sequence[str]
    """The wordings to train on, with the slots of `phrases.py`. One with {answer} asks whether that is the answer."""
    held_out: Sequence[str]
    """Wordings that only judge an adapter."""
    targets: int = 0
    """How many of the state's values the question names."""
    working: Callable[..., list[str]] | None = None
    """The steps that the trace writes on the way to the answer. Each should take one comparison or one sum."""
    is_fair: Callable[..., bool] = lambda *_: True
    """Whether it is worth asking about this series, in training or in a test."""
    needs_rows: bool = False
    """True if the order of the values doesn't settle it, because it matters how long each lasts."""
    states: Sequence[Kind] = ANY_STATE
    weight: float = 1
    """How often it is asked in training, beside the other kinds."""


@dataclass(frozen=True)
class Goal:
    """What a question asks, whatever its wording."""

    kind: QuestionKind
    targets: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    claim: str | None = None
    """The answer that the question proposes, if it asks for a yes or no about one."""


def built_in(name: str, **fields: Any) -> QuestionKind:
    """A kind whose wordings are in `wordings.yaml`."""
    return QuestionKind(name, **fields, **WORDINGS[name])


def yes_or_no(is_true: bool) -> str:
    return "yes" if is_true else "no"


def compared(value: str, target: str) -> str:
    """One step of a trace. A small model can't compare two words that lie far apart, so it writes them side by side."""
    return f"{value} vs {target} {yes_or_no(value == target)}"


def search(values: Sequence[str], target: str) -> list[str]:
    """Comparisons up to the first that finds the target."""
    stop = values.index(target) + 1 if target in values else len(values)
    return [compared(value, target) for value in values[:stop]]


def count_matches(values: Sequence[str], target: str) -> list[str]:
    """Each comparison, with the number of matches so far."""
    return [f"{compared(value, target)} {values[: index + 1].count(target)}" for index, value in enumerate(values)]


def says_if_it_changes(series: Series) -> list[str]:
    changes = len(series.order) - 1
    return [f"{changes} changes", "it changes" if changes else "it does not"]


def longest(series: Series) -> list[str]:
    """The value with the most time in all. Of those that tie, it is the first to occur."""
    return [Counter(series.values).most_common(1)[0][0]]


def has_a_clear_leader(series: Series) -> bool:
    most, second_most, *_ = [*sorted(Counter(series.values).values(), reverse=True), 0]
    return most - second_most >= LEAST_LEAD * len(series.values)


def missing(series: Series) -> list[str]:
    return [value for value in series.possible if value not in series.values]


def list_seen(series: Series) -> str:
    """The values that occur, always in the same order."""
    return f"seen {' '.join(series.seen)}"


def after(series: Series, target: str) -> list[str]:
    """The value that follows the target's first stretch."""
    return [following for value, following in pairwise(series.order) if value == target][:1]


def before(series: Series, target: str) -> list[str]:
    """The value that precedes the target's first stretch."""
    preceding = [previous for previous, value in pairwise(series.order) if value == target]
    return [] if series.values[0] == target else preceding[:1]


def is_earlier(series: Series, one: str, other: str) -> list[str]:
    """Whether `one` first appears before `other` has appeared."""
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


CHANGES = built_in(
    name="changes",
    goal="the number of changes",
    result=Result.NUMBER,
    answers=lambda series: [str(len(series.order) - 1)],
    weight=2.5,
)

KINDS = [
    CHANGES,
    built_in(
        name="any change",
        goal="whether there is a change",
        result=Result.YES_OR_NO,
        answers=lambda series: [yes_or_no(len(series.order) > 1)],
        working=says_if_it_changes,
        weight=0.4,
    ),
    built_in(
        name="no change",
        goal="whether it stays the same",
        result=Result.YES_OR_NO,
        answers=lambda series: [yes_or_no(len(series.order) == 1)],
        working=lambda series: [compared(str(len(series.order) - 1), "0")],
        weight=0.3,
    ),
    built_in(
        name="visits",
        goal="the periods of {a}",
        result=Result.NUMBER,
        targets=1,
        answers=lambda series, target: [str(series.order.count(target))],
        working=lambda series, target: count_matches(series.order, target),
        weight=1.5,
    ),
    built_in(
        name="arrivals",
        goal="the changes to {a}",
        result=Result.NUMBER,
        targets=1,
        answers=lambda series, target: [str(series.order[1:].count(target))],
        working=lambda series, target: count_matches(series.order[1:], target),
        weight=0.8,
    ),
    built_in(
        name="distinct",
        goal="the number of different values",
        result=Result.NUMBER,
        states=MANY_VALUES,
        answers=lambda series: [str(len(series.seen))],
        working=lambda series: [list_seen(series)],
    ),
    built_in(
        name="ever",
        goal="whether it is ever {a}",
        result=Result.YES_OR_NO,
        targets=1,
        answers=lambda series, target: [yes_or_no(target in series.values)],
        working=lambda series, target: search(series.order, target),
    ),
    built_in(
        name="never",
        goal="the missing value{among}",
        result=Result.VALUE,
        states=MANY_VALUES,
        answers=missing,
        working=lambda series: [list_seen(series), f"missing {' '.join(missing(series)[:MOST_LISTED])}"],
    ),
    built_in(
        name="longest",
        goal="the value with the most frames",
        result=Result.VALUE,
        states=MANY_VALUES,
        answers=longest,
        is_fair=has_a_clear_leader,
        needs_rows=True,
    ),
    built_in(
        name="order",
        goal="the order",
        result=Result.LIST_OF_VALUES,
        states=MANY_VALUES,
        answers=lambda series: [", ".join(series.order)],
        is_fair=lambda series: len(series.order) <= LONGEST_LIST,
        weight=1.5,
    ),
    built_in(
        name="after",
        goal="the value after {a}",
        result=Result.VALUE,
        states=MANY_VALUES,
        targets=1,
        answers=after,
        working=lambda series, target: [*search(series.order, target), f"next {after(series, target)[0]}"],
    ),
    built_in(
        name="before",
        goal="the value before {a}",
        result=Result.VALUE,
        states=MANY_VALUES,
        targets=1,
        answers=before,
        working=lambda series, target: [*search(series.order, target), f"previous {before(series, target)[0]}"],
    ),
    built_in(
        name="earlier",
        goal="whether {a} comes before {b}",
        result=Result.YES_OR_NO,
        states=MANY_VALUES,
        targets=2,
        answers=is_earlier,
        is_fair=lambda series, one, other: one in series.values and other in series.values,
        working=find_the_earlier,
    ),
    built_in(
        name="first",
        goal="the first value",
        result=Result.VALUE,
        states=MANY_VALUES,
        answers=lambda series: [series.values[0]],
        weight=0.3,
    ),
    built_in(
        name="last",
        goal="the last value",
        result=Result.VALUE,
        states=MANY_VALUES,
        answers=lambda series: [series.values[-1]],
        weight=0.3,
    ),
    built_in(
        name="at the start",
        goal="whether it starts as {a}",
        result=Result.YES_OR_NO,
        states=[Kind.YES_OR_NO],
        targets=1,
        answers=lambda series, target: [yes_or_no(series.values[0] == target)],
        working=lambda series, target: [compared(series.values[0], target)],
        weight=0.3,
    ),
    built_in(
        name="at the end",
        goal="whether it ends as {a}",
        result=Result.YES_OR_NO,
        states=[Kind.YES_OR_NO],
        targets=1,
        answers=lambda series, target: [yes_or_no(series.values[-1] == target)],
        working=lambda series, target: [compared(series.values[-1], target)],
        weight=0.3,
    ),
    built_in(
        name="added",
        goal="the total added",
        result=Result.NUMBER,
        states=[Kind.COUNT],
        answers=lambda series: [str(total_step(series, 1))],
        working=lambda series: add_up(series, 1),
        weight=1.5,
    ),
    built_in(
        name="removed",
        goal="the total removed",
        result=Result.NUMBER,
        states=[Kind.COUNT],
        answers=lambda series: [str(total_step(series, -1))],
        working=lambda series: add_up(series, -1),
        weight=1.5,
    ),
    built_in(
        name="most",
        goal="the highest value",
        result=Result.VALUE,
        states=[Kind.COUNT],
        answers=lambda series: [max(series.values, key=int)],
        working=lambda series: [list_seen(series)],
        weight=0.5,
    ),
    built_in(
        name="fewest",
        goal="the lowest value",
        result=Result.VALUE,
        states=[Kind.COUNT],
        answers=lambda series: [min(series.values, key=int)],
        working=lambda series: [list_seen(series)],
        weight=0.5,
    ),
]

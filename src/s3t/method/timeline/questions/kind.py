"""What defines a kind of question about a timeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from s3t.schema import read_yaml
from s3t.storage.files import Json
from s3t.tracking.states import Kind

ANY_STATE = (Kind.OPTIONS, Kind.COUNT, Kind.YES_OR_NO)
MANY_VALUES = (Kind.OPTIONS, Kind.COUNT)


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
    """To train on, with the slots that `phrases.py` describes. One with {answer} asks whether that is the answer."""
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
    """For a question that asks whether this is the answer."""


def built_in(name: str, **fields: Any) -> QuestionKind:
    """A kind whose wordings are in `wordings.yaml`."""
    return QuestionKind(name, **fields, **_all_wordings()[name])


@cache
def _all_wordings() -> Json:
    return read_yaml(Path(__file__).with_name("wordings.yaml"))


def yes_or_no(is_true: bool) -> str:
    return "yes" if is_true else "no"


def compared(value: str, target: str) -> str:
    """One step of a trace. A small model can't compare two words that lie far apart, so it writes them side by side."""
    return f"{value} vs {target} {yes_or_no(value == target)}"


def search(values: Sequence[str], target: str) -> list[str]:
    """Comparisons up to the first that finds the target."""
    stop = values.index(target) + 1 if target in values else len(values)
    return [compared(value, target) for value in values[:stop]]

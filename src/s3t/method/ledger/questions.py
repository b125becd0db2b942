"""Cumulative questions, and the answers that follow from a series of counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from s3t.method.ledger.reading import subject_of
from s3t.method.ledger.views import counts_shown
from s3t.method.settings import LedgerQuestion
from s3t.method.turn import Turn
from s3t.vstat_protocol import LETTERS, prompt_for, with_options

Counts = Sequence[float]
WAYS = {1: "up", -1: "down"}


@dataclass(frozen=True)
class Kind:
    answer: Callable[[Counts], str | int | None]
    """None where the counts don't settle it."""
    wordings: tuple[str, ...]
    options: tuple[str, ...] = ()


def changes(counts: Counts) -> list[int]:
    """Each step of the smoothed count, as +1 or -1. A median passes over a frame in which something was hidden."""
    smooth = [counts[0], *(median(counts[index - 1 : index + 2]) for index in range(1, len(counts) - 1)), counts[-1]]
    levels = [round(count - counts[0]) for count in smooth]
    return [1 if new > old else -1 for old, new in pairwise(levels) for _ in range(abs(new - old))]


def _direction(counts: Counts) -> str | None:
    return None if counts[-1] == counts[0] else "more" if counts[-1] > counts[0] else "fewer"


def _order(counts: Counts) -> str | None:
    steps = changes(counts)
    return f"{WAYS[steps[0]]}, then {WAYS[steps[1]]}" if len(steps) > 1 else None


KINDS: dict[LedgerQuestion, Kind] = {
    "count_direction": Kind(
        _direction,
        (
            "Are there more or fewer {0} at the end of the video than at the start?",
            "Does the video end with more or fewer {0} than it began with?",
        ),
        ("more", "fewer"),
    ),
    "net_change": Kind(
        lambda counts: sum(changes(counts)),
        (
            "What is the number of {0} at the end of the video minus the number at the start? It can be negative.",
            "By how much does the number of {0} change over the video? Use a minus sign for a fall.",
        ),
    ),
    "added_count": Kind(
        lambda counts: changes(counts).count(1),
        ("How many new {0} appear during the video?", "How many {0} are added in this video?"),
    ),
    "removed_count": Kind(
        lambda counts: changes(counts).count(-1),
        ("How many {0} disappear for good during the video?", "How many {0} are taken away in this video?"),
    ),
    "count_order": Kind(
        _order,
        (
            "Which way does the number of {0} go the first two times that it changes?",
            "What are the first two changes in the number of {0}?",
        ),
        tuple(f"{first}, then {second}" for first in WAYS.values() for second in WAYS.values()),
    ),
}


def _posed(turn: Turn, name: LedgerQuestion, counts: Counts) -> list[tuple[str, str]]:
    """A question with its answer: as a benchmark puts it, and then plainly. Empty if the counts don't settle it."""
    kind, rng = KINDS[name], turn.random(name)
    if (answer := kind.answer(counts)) is None:
        return []
    text = rng.choice(kind.wordings).format(subject_of(turn.settings))
    options = rng.sample(kind.options, len(kind.options))
    marked = LETTERS[options.index(str(answer))] if options else str(answer)
    return [(prompt_for(with_options(text, options), len(options)), marked), (text, str(answer))]


def exercises(turn: Turn) -> dict[str, str]:
    """The first question in both forms, and one of the others. A view and its reversal are worded alike."""
    counts, (first, *others) = counts_shown(turn), turn.settings.ledger.questions
    posed = _posed(turn, first, counts)
    if others:
        posed += _posed(turn, turn.random("question").choice(others), counts)[:1]
    return dict(posed or _posed(turn, "net_change", counts))


def ledger_probes(turn: Turn) -> list[str]:
    return list(exercises(turn))


def ledger_answer(turn: Turn, probe: str, *_: object) -> list[int]:
    return turn.model.tokens(exercises(turn)[probe])

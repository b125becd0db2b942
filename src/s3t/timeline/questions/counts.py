"""Questions that only a count answers."""

from itertools import pairwise

from s3t.timeline.questions.kind import QuestionKind, Result, Series
from s3t.timeline.questions.values import list_seen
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


ADDED = QuestionKind(
    name="added",
    goal="the total added",
    result=Result.NUMBER,
    states=[Kind.COUNT],
    answers=lambda series: [str(total_step(series, 1))],
    working=lambda series: add_up(series, 1),
    weight=1.5,
    wordings=[
        "How many {things} are added?",
        "How many {things} were added in total?",
        "How many new {things} appear?",
        "How many {things} are put in, all told?",
        "How many {things} arrive?",
        "How many {things} enter the picture?",
        "Count the {things} that show up after the start.",
        "What is the total number of {things} brought in?",
        "By how much does {name} go up, over all its rises?",
        "What is the sum of the increases in {name}?",
        "Are exactly {answer} {things} added?",
    ],
    held_out=["How many additions of single {things} does that make?", "Give the total of {things} that join."],
)

REMOVED = QuestionKind(
    name="removed",
    goal="the total removed",
    result=Result.NUMBER,
    states=[Kind.COUNT],
    answers=lambda series: [str(total_step(series, -1))],
    working=lambda series: add_up(series, -1),
    weight=1.5,
    wordings=[
        "How many {things} are removed?",
        "How many {things} were removed in total?",
        "How many {things} disappear?",
        "How many {things} are taken away, all told?",
        "How many {things} leave?",
        "How many {things} exit the picture?",
        "Count the {things} that vanish after the start.",
        "What is the total number of {things} taken out?",
        "By how much does {name} go down, over all its falls?",
        "What is the sum of the decreases in {name}?",
        "Are exactly {answer} {things} removed?",
    ],
    held_out=["How many removals of single {things} does that make?", "Give the total of {things} that depart."],
)

MOST = QuestionKind(
    name="most",
    goal="the highest value",
    result=Result.VALUE,
    states=[Kind.COUNT],
    answers=lambda series: [max(series.values, key=int)],
    working=lambda series: [list_seen(series)],
    weight=0.5,
    wordings=[
        "What is the largest number of {things} at one time?",
        "What is the maximum of {name}?",
        "What is the highest value that {name} reaches?",
        "At most, how many {things} are there at once?",
        "How many {things} are there at the peak?",
    ],
    held_out=["What is the greatest number of {things} seen together?"],
)

FEWEST = QuestionKind(
    name="fewest",
    goal="the lowest value",
    result=Result.VALUE,
    states=[Kind.COUNT],
    answers=lambda series: [min(series.values, key=int)],
    working=lambda series: [list_seen(series)],
    weight=0.5,
    wordings=[
        "What is the smallest number of {things} at one time?",
        "What is the minimum of {name}?",
        "What is the lowest value that {name} reaches?",
        "At the fewest, how many {things} are there?",
        "How low does {name} get?",
    ],
    held_out=["What is the least number of {things} seen together?"],
)

KINDS = [ADDED, REMOVED, MOST, FEWEST]

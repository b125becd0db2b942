"""Questions that only a count answers."""

from itertools import pairwise

from s3t.timeline.questions.kind import QuestionKind, Result, Series
from s3t.timeline.states import Kind


def rises(series: Series) -> list[int]:
    """How many more there are at each moment than at the one before, or 0."""
    return [0, *(max(0, int(new) - int(old)) for old, new in pairwise(series.values))]


def falls(series: Series) -> list[int]:
    """How many fewer there are at each moment than at the one before, or 0."""
    return [0, *(max(0, int(old) - int(new)) for old, new in pairwise(series.values))]


def running_sum(steps: list[int]) -> str:
    """The last step and the sum, so that a row needs one subtraction and then one addition."""
    return f"+{steps[-1]}={sum(steps)}"


ADDED = QuestionKind(
    name="added",
    goal="the total added",
    result=Result.NUMBER,
    states=[Kind.COUNT],
    answers=lambda series: [str(sum(rises(series)))],
    tally=lambda series: running_sum(rises(series)),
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
    answers=lambda series: [str(sum(falls(series)))],
    tally=lambda series: running_sum(falls(series)),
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

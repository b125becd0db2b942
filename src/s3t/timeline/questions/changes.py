"""Questions on how often a state changes, and how often it has one value."""

from collections.abc import Sequence

from s3t.timeline.questions.kind import QuestionKind, Result, Series, compared, yes_or_no


def count_matches(values: Sequence[str], target: str) -> list[str]:
    """Each comparison, with the number of matches so far."""
    return [f"{compared(value, target)} {values[: index + 1].count(target)}" for index, value in enumerate(values)]


def says_if_it_changes(series: Series) -> list[str]:
    """The number of changes, and what that means."""
    changes = len(series.order) - 1
    return [f"{changes} changes", "it changes" if changes else "it does not"]


CHANGES = QuestionKind(
    name="changes",
    goal="the number of changes",
    result=Result.NUMBER,
    answers=lambda series: [str(len(series.order) - 1)],
    weight=2.5,
    wordings=[
        "How many times does {it} change?",
        "How many times did {name} change?",
        "How often does {it} change?",
        "How many times does {subject} change {attribute}?",
        "How many times does {subject} switch its {attribute}?",
        "How many times does {subject} go from one {attribute} to another?",
        "How many times does {it} switch to a different {attribute}?",
        "How many times does {it} get another {attribute}?",
        "How many {attribute} changes are there?",
        "How many {attribute} changes does {subject} go through?",
        "How many changes of {name} happen?",
        "How many changes are there?",
        "How many transitions does {it} make?",
        "How many times is {name} altered?",
        "How many times does it change?",
        "Count the changes in {name}.",
        "Count how many times {it} changes.",
        "Count the number of times that {it} switches.",
        "What is the number of changes to {name}?",
        "What is the total number of {attribute} switches?",
        "Tell me how often {it} changed.",
        "Watch {it}. How many times does it change?",
        "{it} can vary. How often does that happen?",
        "On how many occasions does {name} become different?",
        "How many times does {name} go up or down, as {things} come and go?",
        "How many times are {things} added or taken away?",
        "Does {it} change exactly {answer} times?",
        "Are there {answer} changes in {name}?",
    ],
    held_out=[
        "How many times has {name} changed by the end?",
        "Give the number of times {it} shifts to something else.",
        "How many switches of {name} take place?",
    ],
)

ANY_CHANGE = QuestionKind(
    name="any change",
    goal="whether there is a change",
    result=Result.YES_OR_NO,
    answers=lambda series: [yes_or_no(len(series.order) > 1)],
    working=says_if_it_changes,
    weight=0.4,
    wordings=[
        "Does {it} change?",
        "Does {it} ever change?",
        "Did {name} change at all?",
        "Does {subject} change {attribute} at some point?",
        "Is there any change in {name}?",
        "Does {name} vary?",
        "Does {subject} have more than one {attribute}?",
    ],
    held_out=["Has {name} changed even once?"],
)

NO_CHANGE = QuestionKind(
    name="no change",
    goal="whether it stays the same",
    result=Result.YES_OR_NO,
    answers=lambda series: [yes_or_no(len(series.order) == 1)],
    working=lambda series: [compared(str(len(series.order) - 1), "0")],
    weight=0.3,
    wordings=[
        "Does {it} stay the same?",
        "Is {name} constant?",
        "Does {subject} keep one {attribute} all the time?",
        "Is {name} always the same?",
        "Does {name} remain unchanged?",
    ],
    held_out=["Is {name} the same from beginning to end?"],
)

VISITS = QuestionKind(
    name="visits",
    goal="the periods of {a}",
    result=Result.NUMBER,
    targets=1,
    answers=lambda series, target: [str(series.order.count(target))],
    working=lambda series, target: count_matches(series.order, target),
    weight=1.5,
    wordings=[
        "How many times {ask_a}?",
        "How many separate times {ask_a}?",
        "On how many separate occasions {ask_a}?",
        "In how many stretches of time {ask_a}?",
        "For how many distinct intervals {ask_a}?",
        "How many periods are there in which {is_a}?",
        "How many {a} phases does {it} have?",
        "How many spells of {a} does {it} go through?",
        "How many continuous segments show that {is_a}?",
        "Count the periods during which {is_a}.",
        "Count the separate episodes where {is_a}.",
        "How often is {it} {a}?",
        "What is the number of intervals with {amount_a}?",
        "How many times do we see {amount_a}?",
        "Sometimes {is_a}. In how many different stretches?",
        "How many times does {visitor} appear?",
        "How many visits does {visitor} make?",
        "Are there exactly {answer} periods in which {is_a}?",
    ],
    held_out=["During how many separate spans {ask_a}?", "Give the number of runs in which {is_a}."],
)

ARRIVALS = QuestionKind(
    name="arrivals",
    goal="the changes to {a}",
    result=Result.NUMBER,
    targets=1,
    answers=lambda series, target: [str(series.order[1:].count(target))],
    working=lambda series, target: count_matches(series.order[1:], target),
    weight=0.8,
    wordings=[
        "How many times does {it} turn {a}?",
        "How many times does {it} become {a}?",
        "How many times does {it} change to {a}?",
        "How often does {it} switch to {a}?",
        "Count the times that {it} goes to {a}.",
        "How many changes end with {it} being {a}?",
        "How many transitions of {name} go into {a}?",
        "After how many changes {ask_a}?",
        "How many times does {visitor} arrive?",
        "How many times does {visitor} come into view?",
    ],
    held_out=["How many of the changes of {name} lead to {a}?"],
)

KINDS = [CHANGES, ANY_CHANGE, NO_CHANGE, VISITS, ARRIVALS]

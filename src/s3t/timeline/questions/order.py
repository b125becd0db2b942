"""Questions on the order of a state's values."""

from itertools import pairwise

from s3t.timeline.questions.kind import MANY_VALUES, QuestionKind, Result, Series, compared, search, yes_or_no
from s3t.tracking.states import Kind

LONGEST_LIST = 8  # a longer one would make a question's options too long to read


def in_order(series: Series) -> list[str]:
    """The values of the stretches, if they are few."""
    return [", ".join(series.order)] if len(series.order) <= LONGEST_LIST else []


def after(series: Series, target: str) -> list[str]:
    """The value that follows the target's first stretch."""
    return [following for value, following in pairwise(series.order) if value == target][:1]


def before(series: Series, target: str) -> list[str]:
    """The value that precedes the target's first stretch."""
    preceding = [previous for previous, value in pairwise(series.order) if value == target]
    return [] if series.values[0] == target else preceding[:1]


def is_earlier(series: Series, one: str, other: str) -> list[str]:
    """Whether `one` first appears before `other` does, if both do."""
    if one not in series.values or other not in series.values:
        return []
    return [yes_or_no(series.values.index(one) < series.values.index(other))]


def find_the_earlier(series: Series, one: str, other: str) -> list[str]:
    """Each value is compared with both, until it is one of them."""
    steps = []
    for value in series.order:
        steps += [compared(value, one)] if value == one else [compared(value, one), compared(value, other)]
        if value in (one, other):
            return [*steps, f"first {compared(value, one)}"]
    return steps


ORDER = QuestionKind(
    name="order",
    goal="the order",
    result=Result.LIST_OF_VALUES,
    states=MANY_VALUES,
    answers=in_order,
    weight=1.5,
    wordings=[
        "In what order do the {attributes} of {subject} appear?",
        "What is the order of the values of {name}?",
        "What sequence of {attributes} does {it} go through?",
        "Which sequence does {name} follow?",
        "List the {attributes} of {it} in order.",
        "List the successive values of {name}.",
        "Give {name} over time, from first to last.",
        "How does {name} change over time?",
        "What is the timeline of {name}?",
        "Which ordering matches {name}?",
        "Name the {attributes} that {it} takes, chronologically.",
        "How many {things} are there at each stage, in order?",
    ],
    held_out=["What is the progression of {name}?", "Which succession of {attributes} does {it} show?"],
)

AFTER = QuestionKind(
    name="after",
    goal="the value after {a}",
    result=Result.VALUE,
    states=MANY_VALUES,
    targets=1,
    answers=after,
    working=lambda series, target: [*search(series.order, target), f"next {after(series, target)[0]}"],
    wordings=[
        "What is {name} right after it is first {a}?",
        "What {attribute} does {it} have after {a}?",
        "Which {attribute} follows {a} for {it}?",
        "What comes after {a} for {name}?",
        "What does {it} change to from {a}?",
        "After {is_a}, what does {name} become?",
        "At some point {is_a}. What is {name} next?",
        "When {it} is no longer {a}, what is it?",
        "What is the next {attribute} of {it} after {a}?",
        "Following the first period in which {is_a}, what is {name}?",
        "How many {things} are there right after there are {a}?",
        "Is {name} {answer} right after it is first {a}?",
    ],
    held_out=["Which value of {name} succeeds {a}?", "Immediately after {is_a}, what is {name}?"],
)

BEFORE = QuestionKind(
    name="before",
    goal="the value before {a}",
    result=Result.VALUE,
    states=MANY_VALUES,
    targets=1,
    answers=before,
    working=lambda series, target: [*search(series.order, target), f"previous {before(series, target)[0]}"],
    wordings=[
        "What is {name} right before it is first {a}?",
        "What {attribute} does {it} have before {a}?",
        "Which {attribute} precedes {a} for {it}?",
        "What comes before {a} for {name}?",
        "From what does {it} change to {a}?",
        "Before {is_a}, what was {name}?",
        "At some point {is_a}. What was {name} previously?",
        "Prior to turning {a}, what was {it}?",
        "What is the last {attribute} of {it} before {a}?",
        "Ahead of the first period in which {is_a}, what is {name}?",
        "How many {things} are there right before there are {a}?",
        "Is {name} {answer} right before it is first {a}?",
    ],
    held_out=["Which value of {name} directly precedes {a}?", "Immediately before {is_a}, what is {name}?"],
)

EARLIER = QuestionKind(
    name="earlier",
    goal="whether {a} comes before {b}",
    result=Result.YES_OR_NO,
    states=MANY_VALUES,
    targets=2,
    answers=is_earlier,
    working=find_the_earlier,
    wordings=[
        "Is {it} {a} before it is {b}?",
        "Does {a} appear before {b} as {name}?",
        "Does {it} show {a} sooner than {b}?",
        "For {name}, does {a} come first and {b} later?",
        "{ask_a} before {is_b}?",
        "Do we see {amount_a} before we first see {amount_b}?",
        "Does the first time that {is_a} come before the first time that {is_b}?",
        "Does {it} reach {a} earlier than {b}?",
    ],
    held_out=["Does {a} precede {b} among the values of {name}?"],
)

FIRST = QuestionKind(
    name="first",
    goal="the first value",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=lambda series: [series.values[0]],
    weight=0.3,
    wordings=[
        "What is {name} at the start?",
        "What is {name} in the beginning?",
        "What is the initial {attribute} of {subject}?",
        "Which {attribute} does {it} have first?",
        "How many {things} are there at first?",
        "Is {name} {answer} at the start?",
    ],
    held_out=[],
)

LAST = QuestionKind(
    name="last",
    goal="the last value",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=lambda series: [series.values[-1]],
    weight=0.3,
    wordings=[
        "What is {name} at the end?",
        "What is {name} when the video finishes?",
        "What is the final {attribute} of {subject}?",
        "Which {attribute} does {it} have last?",
        "How many {things} are there in the end?",
        "Is {name} {answer} at the end?",
    ],
    held_out=[],
)

AT_THE_START = QuestionKind(
    name="at the start",
    goal="whether it starts as {a}",
    result=Result.YES_OR_NO,
    states=[Kind.YES_OR_NO],
    targets=1,
    answers=lambda series, target: [yes_or_no(series.values[0] == target)],
    working=lambda series, target: [compared(series.values[0], target)],
    weight=0.3,
    wordings=["{ask_a} at the start?", "{ask_a} in the beginning?", "{ask_a} at first?"],
    held_out=[],
)

AT_THE_END = QuestionKind(
    name="at the end",
    goal="whether it ends as {a}",
    result=Result.YES_OR_NO,
    states=[Kind.YES_OR_NO],
    targets=1,
    answers=lambda series, target: [yes_or_no(series.values[-1] == target)],
    working=lambda series, target: [compared(series.values[-1], target)],
    weight=0.3,
    wordings=["{ask_a} at the end?", "{ask_a} in the end?", "{ask_a} when the video finishes?"],
    held_out=[],
)

KINDS = [ORDER, AFTER, BEFORE, EARLIER, FIRST, LAST, AT_THE_START, AT_THE_END]

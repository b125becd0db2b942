"""Questions on which values occur, and for how long."""

from collections import Counter

from s3t.timeline.questions.kind import MANY_VALUES, QuestionKind, Result, Series, search, yes_or_no

MOST_LISTED = 8
LEAST_LEAD = 0.2  # of the moments. With a smaller lead, other frames of the same clip could have another winner.


def longest(series: Series) -> list[str]:
    """The value with the most time in all, if it leads clearly."""
    (winner, most), *others = Counter(series.values).most_common()
    second_most = others[0][1] if others else 0
    return [winner] if most - second_most >= LEAST_LEAD * len(series.values) else []


def missing(series: Series) -> list[str]:
    """The possible values that don't occur."""
    return [value for value in series.possible if value not in series.values]


def list_seen(series: Series) -> str:
    """The values that occur, always in the same order."""
    return f"seen {' '.join(series.seen)}"


DISTINCT = QuestionKind(
    name="distinct",
    goal="the number of different values",
    result=Result.NUMBER,
    states=MANY_VALUES,
    answers=lambda series: [str(len(series.seen))],
    working=lambda series: [list_seen(series)],
    wordings=[
        "How many different {attributes} does {subject} have?",
        "How many distinct {attributes} does {it} take?",
        "How many unique {attributes} of {subject} appear?",
        "How many {attributes} does {subject} show?",
        "In how many {attributes} does {subject} appear?",
        "How many different values does {name} take?",
        "How many values of {name} occur, ignoring repeats?",
        "Count the distinct values of {name}.",
        "Count the different {attributes} that {it} has.",
        "What is the number of unique {attributes} for {it}?",
        "Without counting any twice, how many {attributes} does {it} go through?",
        "How many different numbers of {things} do we see?",
        "How many distinct quantities of {things} are shown?",
        "Does {it} take exactly {answer} different {attributes}?",
    ],
    held_out=[
        "How many separate values are observed for {name}?",
        "Give the number of different {attributes} of {it}.",
    ],
)

EVER = QuestionKind(
    name="ever",
    goal="whether it is ever {a}",
    result=Result.YES_OR_NO,
    targets=1,
    answers=lambda series, target: [yes_or_no(target in series.values)],
    working=lambda series, target: search(series.order, target),
    wordings=[
        "Is {it} ever {a}?",
        "Was {it} {a} at any time?",
        "{ask_a} at any point?",
        "{ask_a} at some time?",
        "Does {it} ever become {a}?",
        "Does {it} turn {a} at some point?",
        "Is there a moment when {is_a}?",
        "Is there any frame in which {is_a}?",
        "Does it ever happen that {is_a}?",
        "Do we ever see {amount_a}?",
        "Does the video show {amount_a} at any moment?",
        "Can you find a time at which {is_a}?",
        "Does {a} occur as {name}?",
        "Does {visitor} ever appear?",
    ],
    held_out=["{ask_a}, if only briefly?", "Is there some instant at which {is_a}?"],
)

NEVER = QuestionKind(
    name="never",
    goal="the missing value{among}",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=missing,
    working=lambda series: [list_seen(series), f"missing {' '.join(missing(series)[:MOST_LISTED])}"],
    wordings=[
        "Which {attribute} does {it} never have?",
        "Which {attribute} of {subject} never appears?",
        "Which {attribute} is not seen on {subject}?",
        "What {attribute} does {it} not take at any time?",
        "Which value of {name} does not occur?",
        "Which value is missing for {name}?",
        "Which {attribute} is absent?",
        "Name the {attribute} that {it} leaves out.",
        "What is {name} never equal to?",
        "Which number of {things} is never there?",
        "We never see how many {things}?",
    ],
    held_out=["Which {attribute} does {it} fail to show?", "At no time does {name} have which value?"],
)

LONGEST = QuestionKind(
    name="longest",
    goal="the value with the most frames",
    result=Result.VALUE,
    states=MANY_VALUES,
    answers=longest,
    needs_rows=True,
    wordings=[
        "Which {attribute} does {it} have for the longest time?",
        "Which {attribute} of {subject} lasts longest in total?",
        "What is {name} most of the time?",
        "What is the most common {attribute} of {subject}?",
        "Which value of {name} is shown the most?",
        "Which {attribute} dominates for {it}?",
        "In which {attribute} does {it} spend the most time?",
        "What is {name} for the greater part?",
        "What is usually {name}?",
        "How many {things} are there most of the time?",
        "How many {things} do we see for the longest total duration?",
        "Is {name} {answer} most of the time?",
    ],
    held_out=["Which value of {name} takes up the most time?", "What is {name} for longer than anything else?"],
)

KINDS = [DISTINCT, EVER, NEVER, LONGEST]

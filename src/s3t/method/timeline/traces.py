"""The trace that a timeline adapter writes before it answers.

    Timeline: the color of the lamp
    Goal: the periods of blue
    00:00: red (#0 red)
    00:02: red (same)
    00:04: blue (#1 blue)
    Changes: 1
    Order: #0 red, #1 blue
    So, the periods of blue: red vs blue no 0, blue vs blue yes 1
    Answer: 1

The head restates the question as a goal. Each row has a frame's name and value, and numbers each change. The conclusion
works on the order alone, in steps that a small model can learn to take. s3t has the model write only the head and the
values, and works out the rest. An answer is always in words, and `option_for` finds the option that says the same.
"""

import math
import re
from collections.abc import Callable, Sequence

from s3t.method.timeline.questions.kinds import KINDS, Goal, Series, compared, yes_or_no
from s3t.questions.replies.rules import DENIES
from s3t.questions.text import NUMBER, number, plain, words
from s3t.tracking.states import UNKNOWN

OPENING = "Timeline:"
TRACE = re.compile(rf"\s*({OPENING}[^\n]*\nGoal:.*?)(?:\nAnswer:([^\n]*).*)?", re.DOTALL)
GOAL_SLOTS = {"a": "(?P<a>.+?)", "b": "(?P<b>.+?)", "among": "(?: among (?P<among>.+?))?"}


def write_trace(state_name: str, goal: Goal, series: Series, frame_names: Sequence[str]) -> str:
    rows = "".join(name + row for name, row in zip(frame_names, write_rows(series.values), strict=True))
    return write_head(state_name, goal) + rows + write_summary(goal, series) + write_conclusion(goal, series)


def write_title(state_name: str) -> str:
    """What a trace begins with, up to its goal."""
    return f"{OPENING} {' '.join(state_name.split())}\nGoal:"


def write_head(state_name: str, goal: Goal) -> str:
    """The first two lines, which depend on the question alone."""
    return f"{write_title(state_name)} {write_goal(goal)}\n"


def write_goal(goal: Goal) -> str:
    among = f" among {', '.join(goal.options)}" if goal.options else ""
    text = goal.kind.goal.format(among=among, **dict(zip("ab", goal.targets, strict=False)))
    return text if goal.claim is None else f"{text}, and is it {goal.claim}"


def read_goal(text: str) -> Goal | None:
    """The inverse of `write_goal`. None for a text that is no goal."""
    for kind in KINDS:
        pattern = kind.goal.format(**GOAL_SLOTS) + "(?:, and is it (?P<claim>.+))?"
        if match := re.fullmatch(pattern, text.strip()):
            parts = match.groupdict()
            options = parts["among"].split(", ") if parts.get("among") else ()
            return Goal(kind, tuple(parts[slot] for slot in "ab"[: kind.targets]), tuple(options), parts["claim"])
    return None


def write_rows(values: Sequence[str]) -> list[str]:
    """What follows each frame's name, to the end of its line. It is the same for every question."""
    rows = []
    changes = -1
    previous = None
    for value in values:
        if value == previous:
            rows.append(f": {value} (same)\n")
        else:
            changes += 1
            rows.append(f": {value} (#{changes} {value})\n")
        previous = value
    return rows


def write_summary(goal: Goal, series: Series) -> str:
    """All that the conclusion needs: the order of the values, and the goal again."""
    order = ", ".join(f"#{number} {value}" for number, value in enumerate(series.order))
    return f"Changes: {len(series.order) - 1}\nOrder: {order}\nSo, {write_goal(goal)}:"


def write_conclusion(goal: Goal, series: Series) -> str:
    """The working and the answer. That is `unknown` if the series has none, as for the value after the last one."""
    kind = goal.kind
    right = kind.answers(series, *goal.targets) if series.values else []
    right = [answer for answer in right if answer in goal.options] or right
    if not right:
        return f" none\nAnswer: {UNKNOWN if goal.claim is None else 'no'}"
    found = goal.claim if goal.claim is not None and goal.claim in right else " and ".join(right)
    steps = ", ".join((kind.working and kind.working(series, *goal.targets)) or [found])
    if goal.claim is None:
        return f" {steps}\nAnswer: {found}"
    return f" {steps}, so {compared(found, goal.claim)}\nAnswer: {yes_or_no(found == goal.claim)}"


LINKS = {"then", "and", "to", "followed", "by", "first", "finally", ">", "→"}
CATCH_ALL = r"^(?:none of\b|neither\b|other$|something else)"
GIVES_NO_ANSWER = r"\b(?:not (?:sure|clear|enough)|can(?:not|'t) (?:be|tell|say)|no way to|unclear|unknown)\b"
AFFIRMS = {"yes", "true", "correct"}
NEGATES = {"no", "false", "incorrect", "never", "not"}
ZERO = r"\b(?:never|no|not|none|nothing|nobody)\b|n't\b"
# What an option says of a count `n`, by the first pattern that it has. Numbers are in digits by then.
BOUNDS: dict[str, Callable[..., bool]] = {
    r"(\d+) ?(?:-|–|to|through) ?(\d+)": lambda n, low, high: low <= n <= high,
    r"between (\d+) and (\d+)": lambda n, low, high: low <= n <= high,
    r"(?:at least|not? (?:fewer|less) than|≥|>=) ?(\d+)": lambda n, low: n >= low,
    r"(\d+)(?: \w+)? ?(?:\+|(?:or|and) (?:more|over|above|up|greater))": lambda n, low: n >= low,
    r"(?:at most|up to|not? more than|≤|<=) ?(\d+)": lambda n, high: n <= high,
    r"(\d+)(?: \w+)? (?:or|and) (?:fewer|less|under|below)": lambda n, high: n <= high,
    r"(?:more than|greater than|over|above|>) ?(\d+)": lambda n, low: n > low,
    r"(?:fewer than|less than|under|below|<) ?(\d+)": lambda n, high: n < high,
}


def option_for(answer: str, options: Sequence[str]) -> int | None:
    """The index of the option that is this answer, or else of the only one that means it."""
    if answer in ("", UNKNOWN):
        return None
    for index, option in enumerate(options):
        if _terms(option) == _terms(answer) and not re.search("[<>≤≥+]", option if answer.isdecimal() else ""):
            return index
    catch_alls = [index for index, option in enumerate(options) if re.search(CATCH_ALL, words(option))]
    verdicts = {index: _means(answer, option) for index, option in enumerate(options) if index not in catch_alls}
    fitting = [index for index, fits in verdicts.items() if fits]
    if not fitting and None not in verdicts.values():
        fitting = catch_alls
    return fitting[0] if len(fitting) == 1 else None


def _means(answer: str, option: str) -> bool | None:
    """Whether the option is true, given the answer. None if it can't be read."""
    if re.search(GIVES_NO_ANSWER, option, re.IGNORECASE):
        return False
    if answer.isdecimal():
        return _holds_for(int(answer), option)
    terms = _terms(option)
    if answer.casefold() in ("yes", "no"):
        is_readable = terms and terms[0] in AFFIRMS | NEGATES
        return (terms[0] in AFFIRMS) == (answer.casefold() == "yes") if is_readable else None
    if re.search(DENIES, option):
        return None
    if " and " in answer:  # several values are right, as when two never occur
        return any(_means(each, option) for each in answer.split(" and "))
    is_list = re.search(r",|→|>|\b(?:then|and|or)\b", option)
    if is_list or ", " in answer:
        return False
    return f" {' '.join(_terms(answer))} " in f" {' '.join(terms)} "


def _holds_for(count: int, option: str) -> bool | None:
    text = plain(option).lower()
    text = re.sub(r"(?<=\d)-(?=\d)", " to ", text)  # or the second number would be negative
    text = re.sub(r"\bnot (?:even )?once\b", "never", text)
    text = re.sub(rf"\b(?!none\b){NUMBER}", lambda match: number(match[0]) or match[0], text)
    bounds = []
    for pattern, holds in BOUNDS.items():
        if match := re.search(pattern, text):
            bounds.append(holds(count, *map(int, match.groups())))
            text = text.replace(match[0], "")
    numbers = [float(each) for each in re.findall(r"\d+(?:\.\d+)?", text)]
    if bounds:
        return all(bounds) if not numbers and not re.search(DENIES, text) else None
    if not numbers:
        return count == 0 if re.search(ZERO, text) else None
    if len(numbers) > 1 and " or " not in text:  # a list of values
        return False
    is_named = any(math.isclose(count, each) for each in numbers)
    return is_named != bool(re.search(DENIES, text))


def _terms(text: str) -> list[str]:
    """A text's words, with numbers in digits and without those that only link a list."""
    terms = [number(word) or word for word in words(re.sub(r"(?<=\w)-(?=\d)", " to ", text)).split()]
    return [term for term in terms if term not in LINKS] or terms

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
values, and works out the rest. An answer is always in words, and never an option's letter.
"""

import re
from collections.abc import Sequence

from s3t.method.timeline.questions import KINDS
from s3t.method.timeline.questions.kind import Goal, Series, compared, yes_or_no
from s3t.tracking.states import UNKNOWN

OPENING = "Timeline:"
TRACE = re.compile(rf"\s*({OPENING}[^\n]*\nGoal:.*?)(?:\nAnswer:([^\n]*).*)?", re.DOTALL)
GOAL_SLOTS = {"a": "(?P<a>.+?)", "b": "(?P<b>.+?)", "among": "(?: among (?P<among>.+?))?"}


def write_trace(state_name: str, goal: Goal, series: Series, frame_names: Sequence[str]) -> str:
    """The whole reply, with its answer."""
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

"""The trace that a student of timelines writes before it answers, and how to tell it from the answer.

    Timeline: the color of the lamp
    Goal: the periods of blue
    00:00: red (#0 red)
    00:02: red (same)
    00:04: blue (#1 blue)
    Changes: 1
    Order: #0 red, #1 blue
    So, the periods of blue: red vs blue no 0, blue vs blue yes 1
    Answer: 1

The head restates the question. Each row has a frame's name and value, and numbers each change. The conclusion works on
the order alone. No token takes more than a copy, a comparison or a sum, which a small model learns quickly.
An answer is always in words, since finding an option's letter takes it far longer to learn.
"""

import re
from collections.abc import Sequence

from s3t.timeline.questions.drawing import TimelineQuestion
from s3t.timeline.questions.kind import Series, compared
from s3t.tracking.states import State

OPENING = "Timeline:"
LINES_BESIDE_ROWS = 6
TRACE = re.compile(rf"\s*({OPENING}[^\n]*\nGoal:.*?)(?:\nAnswer:([^\n]*).*)?", re.DOTALL)


def write_trace(state: State, question: TimelineQuestion, series: Series, frame_names: Sequence[str]) -> str:
    """The whole reply, with its answer."""
    rows = write_rows(series, frame_names)
    return write_head(state, question) + rows + write_summary(question, series) + write_conclusion(question, series)


def write_head(state: State, question: TimelineQuestion) -> str:
    """The first two lines, which depend on the question alone."""
    return f"{OPENING} {' '.join(state.name.split())}\nGoal: {_goal(question)}\n"


def write_rows(series: Series, frame_names: Sequence[str]) -> str:
    """A line for each frame, which is the same for every question."""
    rows = []
    changes = -1
    previous = None
    for name, value in zip(frame_names, series.values, strict=True):
        if value == previous:
            rows.append(f"{name}: {value} (same)\n")
        else:
            changes += 1
            rows.append(f"{name}: {value} (#{changes} {value})\n")
        previous = value
    return "".join(rows)


def write_summary(question: TimelineQuestion, series: Series) -> str:
    """All that the conclusion needs: the order of the values, and the goal again."""
    order = ", ".join(f"#{number} {value}" for number, value in enumerate(series.order))
    return f"Changes: {len(series.order) - 1}\nOrder: {order}\nSo, {_goal(question)}:"


def write_conclusion(question: TimelineQuestion, series: Series) -> str:
    """The working and the answer."""
    kind = question.kind
    steps = (kind.working and kind.working(series, *question.targets)) or [question.found]
    if question.claim is None:
        return f" {', '.join(steps)}\nAnswer: {question.found}"
    return f" {', '.join(steps)}, so {compared(question.found, question.claim)}\nAnswer: {question.answer}"


def _goal(question: TimelineQuestion) -> str:
    among = f" among {', '.join(question.options)}" if question.options else ""
    goal = question.kind.goal.format(among=among, **dict(zip("ab", question.targets, strict=False)))
    return goal if question.claim is None else f"{goal}, and is it {question.claim}"


def opens_a_trace(reply: str) -> bool:
    """Whether a reply, which may have been cut off, begins as a trace does."""
    return reply.lstrip().startswith(OPENING)


def split_trace(reply: str) -> tuple[str | None, str]:
    """A reply's trace, or None if it has none, and its answer. The answer is empty if the trace was cut off."""
    match = TRACE.fullmatch(reply)
    if match is None:
        return None, reply
    return match[1], (match[2] or "").strip()

"""The trace that a student of timelines writes before it answers, and how to tell it from the answer.

    Timeline: the color of the lamp
    Goal: the number of changes
    00:00: red (0)
    00:02: red (0)
    00:04: blue (1)
    Answer: 1

Each row has a frame's name, its value, and a tally from which the answer follows. So no token needs more than a
small step of thought. Where the question has options, or makes a claim, a line `Found: 1` comes before the answer.
"""

import re
from collections.abc import Sequence

from s3t.timeline.questions.drawing import TimelineQuestion
from s3t.timeline.questions.kind import Series
from s3t.timeline.states import State

OPENING = "Timeline:"
LINES_BESIDE_ROWS = 4
TRACE = re.compile(rf"\s*({OPENING}[^\n]*\nGoal:.*?)(?:\nAnswer:([^\n]*).*)?", re.DOTALL)


def write_trace(state: State, question: TimelineQuestion, series: Series, frame_names: Sequence[str]) -> str:
    """The whole reply, with its answer."""
    kind, targets = question.kind, question.targets
    goal = kind.goal.format(**dict(zip("ab", targets, strict=False)))
    lines = [f"{OPENING} {' '.join(state.name.split())}", f"Goal: {goal}"]
    for count, (name, value) in enumerate(zip(frame_names, series.values, strict=True), 1):
        so_far = series.beginning(count)
        tally = kind.tally(so_far, *targets) if kind.tally else next(iter(kind.answers(so_far, *targets)), "-")
        lines.append(f"{name}: {value} ({tally})")
    if question.answer != question.found or question.options:
        lines.append(f"Found: {question.found}")
    return "\n".join([*lines, f"Answer: {question.answer}"])


def opens_a_trace(reply: str) -> bool:
    """Whether a reply, which may have been cut off, begins as a trace does."""
    return reply.lstrip().startswith(OPENING)


def split_trace(reply: str) -> tuple[str | None, str]:
    """A reply's trace, or None if it has none, and its answer. The answer is empty if the trace was cut off."""
    match = TRACE.fullmatch(reply)
    if match is None:
        return None, reply
    return match[1], (match[2] or "").strip()

"""Where the scored answer comes from, and how to tell that one has gone wrong."""

import re
from collections.abc import Callable, Sequence

from s3t.backbones.base import Reading
from s3t.messages import S3TError
from s3t.method.distillation.settings import Turn
from s3t.stategen.logs import scene_of

AnswerSource = Callable[[Turn, str, Reading, Sequence[Reading]], list[int]]
"""From the turn, the probe, and the student's and teachers' readings to tokens."""


def _greedy(turn: Turn, probe: str, reading: Reading) -> list[int]:
    return turn.model.decode(reading, probe, turn.settings.max_answer_tokens, turn.drafts.get(probe, ()))


def view_label(turn: Turn, _probe: str, student: Reading, _teachers: Sequence[Reading]) -> list[int]:
    """A pretext's answer, which follows from how its view was made."""
    if student.view is None or student.view.label is None:
        raise S3TError("answer=label needs a student view that carries a label, such as frame-order.")
    return turn.model.tokens(student.view.label)


def true_state(turn: Turn, *_: object) -> list[int]:
    """Supervised: this opens the clip's StateGen log."""
    return turn.model.tokens(scene_of(turn.clip).describe_end())[: turn.settings.max_answer_tokens]


def loops(reply: str) -> bool:
    """Whether the same words come at least four times in a row, or the same characters, in text without spaces."""
    words = " ".join(re.findall(r"\w+", reply.lower()))
    return bool(re.search(r"(?<!\w)((?:\w+ ){1,12}?)\1{3}", f"{words} ") or re.search(r"(\S{1,20}?)\1{7}", reply))


ANSWERS: dict[str, AnswerSource] = {
    "student": lambda turn, probe, student, _: _greedy(turn, probe, student),
    "teacher": lambda turn, probe, _, teachers: _greedy(turn, probe, teachers[0]),
    "label": view_label,
    "true-state": true_state,
}

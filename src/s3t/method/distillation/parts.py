"""Algorithm 1's five swappable parts, and its optional preparation stage."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from s3t.backbones.base import Reading
from s3t.messages import S3TError, choose
from s3t.method.base import Parts
from s3t.method.distillation.probes import PROBE_SCHEDULES
from s3t.method.distillation.settings import DistillationSettings, Turn
from s3t.method.distillation.views import PREPARATIONS, STUDENT_VIEWS, TEACHER_VIEWS, TeacherView
from s3t.method.divergences import OBJECTIVES, Objective
from s3t.stategen.scene import scene_of
from s3t.video import View

AnswerSource = Callable[[Turn, str, Reading, Sequence[Reading]], list[int]]
"""It takes the turn, the probe, and the student's and teachers' readings, and returns the answer's tokens."""


def _greedy(turn: Turn, probe: str, reading: Reading) -> list[int]:
    return turn.model.decode(reading, probe, turn.settings.max_answer_tokens, turn.drafts.get(probe, ()))


def view_label(turn: Turn, _probe: str, student: Reading, _teachers: Sequence[Reading]) -> list[int]:
    """A pretext's answer, which follows from how its view was made."""
    if student.view is None or student.view.label is None:
        raise S3TError("answer=label needs a student view that carries a label, such as frame-order.")
    return turn.model.tokens(student.view.label)


def true_state(turn: Turn, *_: object) -> list[int]:
    """The answer from the clip's StateGen log, which makes the run supervised."""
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


BUILT_IN: dict[str, Mapping[str, Any]] = {
    "student_view": STUDENT_VIEWS,
    "teacher_view": TEACHER_VIEWS,
    "probe_schedule": PROBE_SCHEDULES,
    "answer": ANSWERS,
    "objective": OBJECTIVES,
}


@dataclass(frozen=True)
class Algorithm:
    """One choice for each part. docs/extending.md has their signatures."""

    student_view: Callable[[Turn], View]
    teacher_view: TeacherView
    probe_schedule: Callable[[Turn], str]
    answer: AnswerSource
    objective: Objective
    prepare: Callable[[Turn], Any] | None = None

    @classmethod
    def of(cls, settings: DistillationSettings, own: Parts) -> Self:
        """The parts that the settings name, except where the user brings their `own`."""
        for kind in own:
            choose("part", kind, BUILT_IN | {"prepare": {}})
        needs_teacher = settings.answer == "teacher" or settings.objective in OBJECTIVES.keys() - {"cross-entropy"}
        if settings.teacher_view == "none" and needs_teacher:
            raise S3TError("teacher_view=none needs objective=cross-entropy, and an answer that isn't the teacher's.")
        if settings.answer == "label" and settings.student_view in ("uniform", "masked"):
            raise S3TError("answer=label needs a student_view with a label: frame-order, arrow-of-time or pace.")
        named = {kind: choose(kind, getattr(settings, kind), BUILT_IN[kind]) for kind in BUILT_IN.keys() - own.keys()}
        return cls(**{"prepare": PREPARATIONS.get(settings.teacher_view), **named, **own})

"""Algorithm 1's five swappable parts, and its optional preparation stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from s3t.messages import S3TError, choose
from s3t.method.base import Parts
from s3t.method.distillation.answers import ANSWERS, AnswerSource
from s3t.method.distillation.probes import PROBE_SCHEDULES
from s3t.method.distillation.settings import DistillationSettings, Turn
from s3t.method.distillation.students import STUDENT_VIEWS
from s3t.method.distillation.teachers import PREPARATIONS, TEACHER_VIEWS, TeacherView
from s3t.method.divergences import OBJECTIVES, Objective
from s3t.video import View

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

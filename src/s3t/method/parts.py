"""A method is five swappable parts and an optional preparation stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from s3t.errors import S3TError, choose
from s3t.method.answers import ANSWERS, AnswerSource
from s3t.method.divergences import OBJECTIVES, Objective
from s3t.method.ledger.questions import sample_probe
from s3t.method.ledger.reading import read_clip
from s3t.method.probes import PROBE_SCHEDULES
from s3t.method.settings import MethodSettings
from s3t.method.students import STUDENT_VIEWS
from s3t.method.teachers import PREPARATIONS, TEACHER_VIEWS, TeacherView
from s3t.method.turn import Turn
from s3t.video import View

Parts = Mapping[str, Callable[..., Any]]

BUILT_IN: dict[str, Mapping[str, Any]] = {
    "student_view": STUDENT_VIEWS,
    "teacher_view": TEACHER_VIEWS,
    "probe_schedule": PROBE_SCHEDULES,
    "answer": ANSWERS,
    "objective": OBJECTIVES,
}


@dataclass(frozen=True)
class Method:
    student_view: Callable[[Turn], View]
    teacher_view: TeacherView
    probe_schedule: Callable[[Turn], str]
    answer: AnswerSource
    objective: Objective
    prepare: Callable[[Turn], Any] | None = None
    """Runs once for each clip before the first step. Its JSON result is in `Turn.notes`."""

    @classmethod
    def of(cls, settings: MethodSettings, own: Parts | None = None) -> Self:
        """The parts that the settings name, except where the user brings their `own`."""
        own = own or {}
        for kind in own:
            choose("part", kind, BUILT_IN | {"prepare": {}})
        if settings.method == "ledger":
            return cls._of_ledger(settings, own)
        needs_teacher = settings.answer == "teacher" or settings.objective in OBJECTIVES.keys() - {"cross-entropy"}
        if settings.teacher_view == "none" and needs_teacher:
            raise S3TError("teacher_view=none needs objective=cross-entropy, and an answer that isn't the teacher's.")
        if settings.answer == "label" and settings.student_view in ("uniform", "masked"):
            raise S3TError("answer=label needs a student_view with a label: frame-order, arrow-of-time or pace.")
        named = {kind: choose(kind, getattr(settings, kind), BUILT_IN[kind]) for kind in BUILT_IN.keys() - own.keys()}
        return cls(**{"prepare": PREPARATIONS.get(settings.teacher_view), **named, **own})

    @classmethod
    def _of_ledger(cls, settings: MethodSettings, own: Parts) -> Self:
        """The ledger has its own step. These parts prepare it, and stand for it in the examples and the dry run."""
        usual = MethodSettings()
        texts = (*BUILT_IN, "probe", "change_probes")
        if changed := [*own, *(name for name in texts if getattr(settings, name) != getattr(usual, name))]:
            raise S3TError(f"The ledger has its own views, questions and objective. Leave out '{changed[0]}'.")
        parts = STUDENT_VIEWS["uniform"], TEACHER_VIEWS["none"], sample_probe, ANSWERS["student"]
        return cls(*parts, OBJECTIVES["cross-entropy"], read_clip)

    def teacher_views(self, turn: Turn) -> list[View]:
        views = self.teacher_view(turn)
        return [views] if isinstance(views, View) else list(views)


def names_of(own: Parts) -> dict[str, str]:
    """How a run's settings record the user's own parts."""
    return {
        kind: f"own:{getattr(part, '__name__', type(part).__name__)}" for kind, part in own.items() if kind in BUILT_IN
    }

"""Algorithm 1, up to the loss. The update and β's are in `training.trainer`."""

from dataclasses import dataclass

from torch import Tensor

from s3t.backbones.base import Role
from s3t.method.divergences import OBJECTIVES, jsd, mixture
from s3t.method.parts import Method
from s3t.method.turn import Turn


@dataclass(frozen=True)
class Lesson:
    probe: str
    answer: list[int]
    teacher_frames: int
    d_pos: Tensor
    d_ref: Tensor
    loss: Tensor
    gap: Tensor
    """The teacher-student JSD, whatever the objective (App. F's monitor). NaN without a teacher."""


def distill(method: Method, turn: Turn, beta: float) -> Lesson:
    model, probe = turn.model, method.probe_schedule(turn)
    sparse, dense = method.student_view(turn), method.teacher_views(turn)

    teachers = [model.prefill(view, Role.TEACHER) for view in dense]
    reference = model.prefill(sparse, Role.REFERENCE)
    student = model.prefill(sparse, Role.STUDENT, dropout_seed=turn.seed)
    answer = method.answer(turn, probe, student, teachers)

    p_teacher = mixture([model.score(teacher, probe, answer) for teacher in teachers])
    p_reference = model.score(reference, probe, answer)
    p_student = model.score(student, probe, answer)

    d_pos = method.objective(p_teacher, p_student, answer)
    d_ref = jsd(p_reference, p_student)
    loss = d_pos + beta * d_ref

    frames = sum(len(view.indices) for view in dense)
    return Lesson(probe, answer, frames, d_pos, d_ref, loss, _monitor(method, p_teacher, p_student, d_pos))


def _monitor(method: Method, p_teacher: Tensor, p_student: Tensor, d_pos: Tensor) -> Tensor:
    if method.objective is OBJECTIVES["jsd"]:
        return d_pos
    return jsd(p_teacher, p_student.detach()) if p_teacher.numel() else p_student.new_full((), float("nan")).float()

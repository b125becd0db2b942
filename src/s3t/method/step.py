"""Algorithm 1, up to the loss. The update and β's are in `training.trainer`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from s3t.backbones.base import Reading, Role
from s3t.method.divergences import OBJECTIVES, jsd, mixture
from s3t.method.parts import Method
from s3t.method.turn import Turn


@dataclass(frozen=True)
class Lesson:
    answers: dict[str, list[int]]
    """By probe."""
    teacher_frames: int
    d_pos: Tensor
    d_ref: Tensor
    loss: Tensor
    gap: Tensor
    """The teacher-student JSD, whatever the objective (App. F's monitor). NaN without a teacher."""


def distill(method: Method, turn: Turn, beta: float) -> Lesson:
    model, sparse, dense = turn.model, method.student_view(turn), method.teacher_views(turn)

    teachers = [model.prefill(view, Role.TEACHER) for view in dense]
    reference = model.prefill(sparse, Role.REFERENCE)
    student = model.prefill(sparse, Role.STUDENT, dropout_seed=turn.seed)
    answers = {probe: method.answer(turn, probe, student, teachers) for probe in method.probes(turn)}

    def score(reading: Reading) -> Tensor:
        return torch.cat([model.score(reading, probe, answer) for probe, answer in answers.items()])

    p_teacher = mixture([score(teacher) for teacher in teachers])
    p_reference, p_student = score(reference), score(student)

    d_pos = method.objective(p_teacher, p_student, [token for answer in answers.values() for token in answer])
    d_ref = jsd(p_reference, p_student)
    loss = d_pos + beta * d_ref

    frames = sum(len(view.indices) for view in dense)
    return Lesson(answers, frames, d_pos, d_ref, loss, _monitor(method, p_teacher, p_student, d_pos))


def _monitor(method: Method, p_teacher: Tensor, p_student: Tensor, d_pos: Tensor) -> Tensor:
    if method.objective is OBJECTIVES["jsd"]:
        return d_pos
    return jsd(p_teacher, p_student.detach()) if p_teacher.numel() else p_student.new_full((), float("nan")).float()

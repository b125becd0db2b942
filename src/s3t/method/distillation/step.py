"""Algorithm 1, up to the loss. The trainer takes the optimizer's step, and `method.anchor` updates β."""

from torch import Tensor

from s3t.backbones.base import Request, Role
from s3t.method.base import Outcome, Plan
from s3t.method.distillation.parts import Algorithm
from s3t.method.distillation.settings import Turn
from s3t.method.divergences import OBJECTIVES, jsd, mixture


def distill(parts: Algorithm, turn: Turn, plan: Plan, beta: float) -> Outcome:
    """The student's own answer, scored by the teacher on the dense view and by the base on the sparse one."""
    model = turn.model
    probe = plan.question

    teachers = model.prefill_many(plan.teachers, Role.TEACHER)
    reference = model.prefill(plan.student, Role.REFERENCE)
    student = model.prefill(plan.student, Role.STUDENT, dropout_seed=turn.seed)
    answer = parts.answer(turn, probe, student, teachers)

    p_teacher = mixture(model.score_many([Request(teacher, probe, answer) for teacher in teachers]))
    p_student = model.score(student, probe, answer)
    p_reference = model.score(reference, probe, answer)

    d_pos = parts.objective(p_teacher, p_student, answer)
    d_ref = jsd(p_reference, p_student)
    loss = d_pos + beta * d_ref

    measures = {"d_pos": d_pos, "d_ref": d_ref, "jsd": _monitor(parts, p_teacher, p_student, d_pos)}
    facts = {"teacher_frames": sum(len(view.indices) for view in plan.teachers)}
    return Outcome(loss, turn.clip, answer, measures, facts, question=probe)


def _monitor(parts: Algorithm, p_teacher: Tensor, p_student: Tensor, d_pos: Tensor) -> Tensor:
    """The teacher-student JSD, whatever the objective (App. F). NaN without a teacher."""
    if parts.objective is OBJECTIVES["jsd"]:
        return d_pos
    return jsd(p_teacher, p_student.detach()) if p_teacher.numel() else p_student.new_full((), float("nan")).float()

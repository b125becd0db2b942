"""What the teacher is shown (Sec. 4.3, App. G). Several views are averaged; none means that there is no teacher."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from s3t.backbones.base import Role
from s3t.method.distillation.detector import boundaries, change_scores
from s3t.method.distillation.probes import full_state
from s3t.method.distillation.settings import Turn
from s3t.method.distillation.students import uniform
from s3t.method.divergences import jsd
from s3t.video import View, uniform_grid, uniform_view

TeacherView = Callable[[Turn], View | Sequence[View]]

EVENT_REACH = 8
EVENT_DENSITY = 4


def stretch(turn: Turn) -> View:
    """The paper's dense view: a uniform grid of `teacher_frames`."""
    return uniform_view(turn.clip, turn.settings.teacher_frames)


def nested(turn: Turn) -> View:
    """The student's frames, and then the middle of the widest gap until the budget is spent."""
    indices = list(uniform(turn).indices)
    if len(indices) == 1 < turn.clip.num_frames:
        indices.append(turn.clip.num_frames - 1)
    while len(indices) < min(turn.settings.teacher_frames, turn.clip.num_frames):
        start, end = max(pairwise(indices), key=lambda gap: gap[1] - gap[0])
        indices = sorted([*indices, (start + end) // 2])
    return View.of(turn.clip, indices, recurs=True)


def shifted(turn: Turn) -> View:
    """As many frames as the student's, half a step later."""
    count = min(turn.settings.student_frames, turn.clip.num_frames)
    return View.of(
        turn.clip, (round((i + 0.5) * (turn.clip.num_frames - 1) / count) for i in range(count)), recurs=True
    )


def zoom(turn: Turn) -> View:
    """The student's budget, spent on 17 frames around one detected change."""
    total = turn.clip.num_frames
    span = min(2 * EVENT_REACH + 1, total)
    centre = turn.random("zoom").choice(turn.notes[turn.clip.name] or [total // 2])
    start = min(max(0, centre - EVENT_REACH), total - span)
    return View.of(turn.clip, (start + offset for offset in uniform_grid(span, turn.settings.student_frames)))


def event_aware(turn: Turn) -> View:
    """The whole clip, four times as densely near detected changes."""
    total = turn.clip.num_frames
    count = min(turn.settings.teacher_frames, total)
    density = np.ones(total - 1)
    for frame in turn.notes[turn.clip.name]:
        density[max(0, frame - EVENT_REACH) : frame + EVENT_REACH] = EVENT_DENSITY
    mass = np.r_[0, density.cumsum()]
    wanted = np.interp(np.linspace(0, mass[-1], count), mass, np.arange(total)).round()

    # Frames that collide move to their neighbours: less its rank, a strictly rising sequence never falls.
    rank = np.arange(count)
    offsets = np.maximum.accumulate(wanted - rank)
    return View.of(turn.clip, np.minimum(offsets, total - count) + rank, recurs=True)


def multi_scale(turn: Turn) -> list[View]:
    """One uniform view for each of `teacher_scales`."""
    return [uniform_view(turn.clip, count) for count in turn.settings.teacher_scales]


def router(turn: Turn) -> View:
    """Equal shares of the pool for each budget: the less the base's two views disagree, the more frames."""
    budgets = sorted(turn.settings.teacher_scales)
    rank = sum(gap > turn.notes[turn.clip.name] for gap in turn.notes.values())
    return uniform_view(turn.clip, budgets[rank * len(budgets) // len(turn.notes)])


def budget_controlled(turn: Turn) -> View:
    """A uniform view whose size has followed `d_pos` so far. See `settings.Budget`."""
    budget = turn.settings.budget
    frames = turn.settings.teacher_frames
    for end in range(budget.window, len(turn.history) + 1, budget.window):
        if gaps := [line["d_pos"] for line in turn.history[end - budget.window : end] if line["d_pos"] is not None]:
            if fmean(gaps) < budget.low:
                frames += budget.stride
            if fmean(gaps) > budget.high:
                frames -= budget.stride
            frames = min(max(frames, budget.min_frames), budget.max_frames)
    return uniform_view(turn.clip, frames)


def detected_changes(turn: Turn) -> list[int]:
    """The frames at which the base finds the scene changed."""
    return boundaries(change_scores(turn.model, turn.clip, turn.settings))


def base_gap(turn: Turn) -> float:
    """The JSD between the base's dense and sparse views, on its sparse answer."""
    model = turn.model
    probe = full_state(turn)
    sparse = model.prefill(uniform(turn), Role.REFERENCE)
    dense = model.prefill(replace(stretch(turn), recurs=False), Role.REFERENCE)
    answer = model.decode(sparse, probe, turn.settings.max_answer_tokens)
    return jsd(model.score(dense, probe, answer), model.score(sparse, probe, answer)).item()


TEACHER_VIEWS: dict[str, TeacherView] = {
    "stretch": stretch,
    "identical": uniform,
    "nested": nested,
    "shifted": shifted,
    "zoom": zoom,
    "event-aware": event_aware,
    "multi-scale": multi_scale,
    "router": router,
    "budget": budget_controlled,
    "none": lambda _: [],
}
PREPARATIONS: dict[str, Callable[[Turn], Any]] = {
    "zoom": detected_changes,
    "event-aware": detected_changes,
    "router": base_gap,
}

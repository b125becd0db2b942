"""What the student and the teacher are shown.

The student gets the uniform view, or a pretext's (App. J). Pretext views carry even times, since real ones would give
the answer away. The teacher gets one view, or several that are averaged, or none at all (Sec. 4.3, App. G).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from s3t.backbones.base import Role
from s3t.method.distillation.probes import boundaries, change_scores, full_state
from s3t.method.distillation.settings import Turn
from s3t.method.divergences import jsd
from s3t.video import View, uniform_grid, uniform_view

SEGMENTS = 4
PACES = {1: "normal", 2: "2x", 4: "4x"}
MASKED_FRAMES = 9
EVENT_REACH = 8
EVENT_DENSITY = 4

TeacherView = Callable[[Turn], View | Sequence[View]]


def uniform(turn: Turn) -> View:
    """The paper's sparse view."""
    return uniform_view(turn.clip, turn.settings.student_frames)


def frame_order(turn: Turn) -> View:
    """The uniform view in four shuffled parts. The label is their true order."""
    segments = np.array_split(uniform(turn).indices, SEGMENTS)
    order = turn.random("order").sample(range(SEGMENTS), SEGMENTS)
    shown = np.concatenate([segments[position] for position in order])
    return View.of(turn.clip, shown).evenly_timed(" ".join(str(position + 1) for position in order))


def arrow_of_time(turn: Turn) -> View:
    """The uniform view, backwards half of the time."""
    backward = turn.random("arrow").random() < 0.5
    shown = uniform(turn).indices[:: -1 if backward else 1]
    return View.of(turn.clip, shown, recurs=True).evenly_timed("backward" if backward else "forward")


def pace(turn: Turn) -> View:
    """A run of every frame, every second or every fourth, from a random start."""
    total = turn.clip.num_frames
    rng = turn.random("pace")
    gaps = min(turn.settings.student_frames, total) - 1
    stride = rng.choice([stride for stride in PACES if gaps * stride < total])
    start = rng.randrange(total - gaps * stride)
    return View.of(turn.clip, range(start, start + gaps * stride + 1, stride)).evenly_timed(PACES[stride])


def masked(turn: Turn) -> View:
    """Uniform over what is left once nine frames in a row are taken out."""
    total = turn.clip.num_frames
    hidden = min(MASKED_FRAMES, max(0, total - 2))  # the first and last frames stay
    start = turn.random("mask").randint(1, max(1, total - 1 - hidden))
    rest = [*range(start), *range(start + hidden, total)]
    shown = [rest[position] for position in uniform_grid(len(rest), turn.settings.student_frames)]
    return View.of(turn.clip, shown).evenly_timed()


STUDENT_VIEWS: dict[str, Callable[[Turn], View]] = {
    "uniform": uniform,
    "frame-order": frame_order,
    "arrow-of-time": arrow_of_time,
    "pace": pace,
    "masked": masked,
}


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
    indices = [round((step + 0.5) * (turn.clip.num_frames - 1) / count) for step in range(count)]
    if len(set(indices)) < count:  # with a step of exactly one frame, pairs of halves round to the same even number
        indices = list(range(1, count + 1))
    return View.of(turn.clip, indices, recurs=True)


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

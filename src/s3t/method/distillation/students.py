"""What the student is shown: the uniform view, or a pretext's (App. J).

Pretext views carry even times, since real ones would give the answer away.
"""

from collections.abc import Callable

import numpy as np

from s3t.method.distillation.settings import Turn
from s3t.video import View, uniform_grid, uniform_view

SEGMENTS = 4
PACES = {1: "normal", 2: "2x", 4: "4x"}
MASKED_FRAMES = 9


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

"""Views that take something away from a video, to show what a score depends on. `--control` names one."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from s3t.video import Clip, View, uniform_grid, uniform_view


def _blind(_clip: Clip, _frames: int) -> None:
    return None


def _last_frame(clip: Clip, _frames: int) -> View:
    return View.of(clip, [clip.num_frames - 1], recurs=True)


def _ends(clip: Clip, frames: int) -> View:
    """The first frame for half of the view and the last for the rest, at the usual times."""
    view = uniform_view(clip, frames)
    first_half = len(view.indices) // 2
    second_half = len(view.indices) - first_half
    return replace(view, indices=(0,) * first_half + (clip.num_frames - 1,) * second_half)


def _shuffled(clip: Clip, frames: int) -> View:
    indices = uniform_grid(clip.num_frames, frames)
    Random(clip.name).shuffle(indices)
    return View.of(clip, indices, recurs=True).evenly_timed()


CONTROLS: dict[str, Callable[[Clip, int], View | None]] = {
    "blind": _blind,
    "last-frame": _last_frame,
    "ends": _ends,
    "shuffled": _shuffled,
}

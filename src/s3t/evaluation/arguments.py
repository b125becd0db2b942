"""An evaluation's controls, and the checks on its arguments. They need no torch, so the command makes them early."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from s3t.messages import S3TError, choose
from s3t.video import Clip, View, uniform_grid, uniform_view

MakeView = Callable[[Clip, int], View | None]
"""It shows a clip in at most so many frames."""
PRESENTATION_SETTINGS = ("max_pixels", "frame_route", "system_prompt", "frame_rate")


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


CONTROLS: dict[str, MakeView] = {
    "blind": lambda _clip, _frames: None,
    "last-frame": lambda clip, _frames: View.of(clip, [clip.num_frames - 1], recurs=True),
    "ends": _ends,
    "shuffled": _shuffled,
}


def check_answer_source(*, has_model: bool, has_responses: bool, control: str | None) -> None:
    """Answers come either from a model, which an adapter may name, or from a file of responses."""
    if has_responses and (has_model or control):
        raise S3TError("--responses scores replies made elsewhere, so it takes no --model, --adapter or --control.")
    if not has_responses and not has_model:
        raise S3TError("Pass --model to answer the questions, or --responses to score replies made elsewhere.")
    if control:
        choose("control", control, CONTROLS)


def check_counts(*, frames: int | None = None, max_new_tokens: int | None = None, limit: int | None = None) -> None:
    if max_new_tokens is not None and max_new_tokens < 1:
        raise S3TError("--max-new-tokens must be at least 1.")
    if limit is not None and limit < 1:
        raise S3TError("--limit must be at least 1.")
    if frames is not None:
        uniform_grid(1, frames)  # which refuses a number of frames that no view can have

"""A view: the frames of a clip that a model is shown, and the times it is told."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from s3t.messages import S3TError
from s3t.video.clip import Clip, Frames

MAX_FRAMES = 1024
NOMINAL_FPS = 30
MAX_SIDE = 2048  # no supported model takes more, and 64 frames of 4K would fill 1.6 GB


def check_frame_count(count: int) -> None:
    if not 1 <= count <= MAX_FRAMES:
        raise S3TError(f"A view takes 1 to {MAX_FRAMES} frames, not {count}.")


def uniform_grid(num_frames: int, count: int) -> list[int]:
    """The paper's `round(linspace(0, T-1, k))`, or every frame of a clip that has fewer than `count`."""
    check_frame_count(count)
    return [round(position) for position in np.linspace(0, num_frames - 1, min(count, num_frames)).tolist()]


@dataclass(frozen=True)
class View:
    """Some of a clip's frames, in any order and with any repeats. `View.of` gives them their real times."""

    clip: Clip
    indices: tuple[int, ...]
    times: tuple[float, ...]
    duration: float
    clock_indices: tuple[int, ...]
    """The frame numbers that go with `times`, for models that embed them."""
    label: str | None = None
    """The answer that follows from how the view was built, as in a pretext task."""
    recurs: bool = True
    """False for a view that is shown once, so that the cache keeps only its frames' features."""
    is_image: bool = False
    """Whether its one frame goes into the model's prompt for an image, and not into that for a video."""

    @classmethod
    def of(cls, clip: Clip, indices: Iterable[int], *, recurs: bool = False) -> Self:
        """These frames at their real times. Say that it `recurs` if the clip gets this same view again and again."""
        chosen = tuple(int(index) for index in indices)
        if not 1 <= len(chosen) <= MAX_FRAMES or not all(0 <= index < clip.num_frames for index in chosen):
            raise S3TError(f"A view of {clip.name} needs 1 to {MAX_FRAMES} indices from 0 to {clip.num_frames - 1}.")
        times = tuple(clip.timestamps[index] for index in chosen)
        return cls(clip, chosen, times, clip.duration, clock_indices=chosen, recurs=recurs)

    @classmethod
    def image(cls, clip: Clip, index: int) -> Self:
        """One frame as a still picture, which has no time."""
        frame = cls.of(clip, [index])
        return replace(frame, times=(0.0,), duration=1.0, clock_indices=(0,), is_image=True)

    def evenly_timed(self, label: str | None = None) -> Self:
        """The same frames at even times, which say nothing about where they came from."""
        last = self.clip.num_frames - 1
        shares = np.linspace(0, 1, len(self.indices)).tolist()
        times = tuple(share * self.clip.timestamps[last] for share in shares)
        return replace(self, times=times, clock_indices=tuple(round(share * last) for share in shares), label=label)

    def at_times(self, times: Sequence[float]) -> Self:
        """The same frames, as if they were shown at these times in a clip that ends with the last of them."""
        clock_indices = tuple(round(time * NOMINAL_FPS) for time in times)
        return replace(self, times=tuple(times), duration=times[-1] + 1 / NOMINAL_FPS, clock_indices=clock_indices)

    def frames(self) -> Frames:
        """Decode the view's frames: uint8 RGB, frames × height × width × 3."""
        return self.clip.frames(self.indices, MAX_SIDE)


def uniform_view(clip: Clip, count: int) -> View:
    """`count` frames from the first to the last, at their real times."""
    return View.of(clip, uniform_grid(clip.num_frames, count), recurs=True)

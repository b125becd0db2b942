"""Choosing the samples, which are the frames of a recording that get a value."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from s3t.video import Clip, UnusableClip
from s3t.video.clip import CLOCK_TOLERANCE

DEFAULT_INTERVALS = {0.1: 15 * 60, 0.2: 30 * 60, 0.5: 75 * 60, 1.0: math.inf}
"""The seconds between samples, each with the longest span that gets it. That bounds the work for each answer."""
NEAR_SECONDS = 0.5  # people disagree by about this much on when a door has opened


@dataclass(frozen=True)
class Samples:
    """Distinct frames in order, for the span from `start` to `end`. Times are seconds on the recording's clock.

    The frames of examples are samples too, so a few may lie outside the span.
    """

    times: list[float]
    frames: list[int]
    begins: list[float]
    """When each sample's value begins, if the sample before it has another."""
    start: float
    end: float
    every: float
    gaps: tuple[tuple[float, float], ...] = ()
    """The stretches in which nothing was recorded."""

    @property
    def inside(self) -> slice:
        """The samples that lie in the span."""
        first, stop = np.searchsorted(self.times, [self.start - CLOCK_TOLERANCE, self.end])
        return slice(int(first), int(stop))


def frame_at(clip: Clip, time: float) -> int:
    """The frame that a player shows at this time."""
    return max(0, bisect_right(clip.timestamps, time + CLOCK_TOLERANCE) - 1)


def seconds_to_nearest(times: NDArray[np.floating], marks: NDArray[np.floating]) -> NDArray[np.floating]:
    """How far each time is from the nearest of the ascending `marks`. With none, that is infinite."""
    padded = np.concatenate([[-np.inf], marks, [np.inf]])
    following = np.searchsorted(padded, times)
    return np.asarray(np.minimum(times - padded[following - 1], padded[following] - times))


def choose_samples(clip: Clip, every: float | None = None, start: float = 0, end: float = math.inf) -> Samples:
    """Sample at multiples of `every`, so that another span of the same clip has the same samples.

    A frame that a player shows at several of those times is one sample.
    """
    if start >= clip.duration:
        raise UnusableClip(clip.path, f"it lasts {clip.duration:g} s, so --start {start:g} is past its end.")
    end = min(end, clip.duration)
    if every is None:
        recorded = end - start - sum(max(0, min(last, end) - max(first, start)) for first, last in clip.gaps)
        every = next(interval for interval, longest in DEFAULT_INTERVALS.items() if recorded <= longest)

    edges = np.append(clip.timestamps, clip.duration).clip(start, end)  # frame i is shown from edge i to edge i + 1
    ticks = np.ceil((edges - CLOCK_TOLERANCE) / every).clip(0)  # the first multiple at or after each edge
    frames = np.flatnonzero(ticks[1:] > ticks[:-1])
    # A time lies in a gap if an odd number of the gaps' starts and ends come before it.
    frames = frames[np.searchsorted(np.ravel(clip.gaps), ticks[frames] * every + CLOCK_TOLERANCE) % 2 == 0]
    time_of = dict(zip(frames.tolist(), (ticks[frames] * every).round(6).tolist(), strict=True))
    if len(frames) > 1:  # a slow camera has no frames as close as `every`
        every = max(every, round(float(np.diff(edges[frames]).min()), 2))
    return _samples(clip, time_of or {frame_at(clip, start): start}, start, end, every)


def with_frames(samples: Samples, clip: Clip, time_of: Mapping[int, float]) -> Samples:
    """Add frames to the samples. `time_of` gives each frame a time at which it is shown."""
    merged = {**time_of, **dict(zip(samples.frames, samples.times, strict=True))}
    return _samples(clip, merged, samples.start, samples.end, samples.every)


def _samples(clip: Clip, time_of: Mapping[int, float], start: float, end: float, every: float) -> Samples:
    frames = sorted(time_of)
    halfway = [frames[0], *((before + after) // 2 + 1 for before, after in pairwise(frames))]
    begins = [math.floor(1000 * clip.timestamps[frame] + 1e-6) / 1000 for frame in halfway]
    times = [time_of[frame] for frame in frames]
    for _, gap_end in clip.gaps:  # a change during a gap is first seen at its end
        if (following := bisect_left(times, gap_end - CLOCK_TOLERANCE)) < len(times):
            begins[following] = gap_end
    return Samples(times, frames, begins, start, end, every, tuple(clip.gaps))

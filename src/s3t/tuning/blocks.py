"""Cutting a few long recordings into blocks of time, which can be held out as separate videos would be."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from s3t.benchmarks import Question
from s3t.benchmarks.videos import Videos
from s3t.video import Clip, UnusableClip
from s3t.video.clip import CLOCK_TOLERANCE

Stretch = tuple[float, float]
"""A start and an end in a recording, in seconds."""

MIN_GAP = 1.0  # in seconds
LONGEST_SHARE = 0.25  # of a recording. A longer window would tie most of its blocks together.


@dataclass(frozen=True)
class Block:
    """What goes to one side of the split as a whole, and is resampled as a whole: a recording, or a stretch of one."""

    recording: str
    """The name that the recording shares with its copies."""
    videos: Videos
    stretch: Stretch | None = None

    @property
    def names(self) -> list[str]:
        """The block's videos as the question file names them, with its times if it has any."""
        times = f"@{self.stretch[0]:g}-{self.stretch[1]:g}" if self.stretch else ""
        return sorted({question.video + times for _, questions in self.videos for question in questions})


def _asked_stretch(window: tuple[Clip, list[Question]]) -> Stretch:
    """A window's times as the sheet gives them, before they are moved to the nearest frames."""
    clip, asked = window
    start, end = asked[0].span or (0.0, math.inf)
    return start, min(end, clip.recording.duration)


def short_windows(videos: Videos) -> Videos:
    """The clips that are a small part of their recording."""
    return [(clip, asked) for clip, asked in videos if clip.duration <= LONGEST_SHARE * clip.recording.duration]


def usual_window(videos: Videos) -> float:
    """The median length of the short windows that questions are about, in seconds."""
    return round(median(end - start for start, end in map(_asked_stretch, short_windows(videos))), 6)


def cut_into_blocks(whole: Block, windows_in_a_block: int, gap: float) -> list[Block]:
    """Group a recording's windows in order of time, leaving out those that begin within `gap` seconds after a block.

    A recording without several short windows stays whole.
    """
    windows = sorted(short_windows(whole.videos), key=_asked_stretch)
    if len(windows) < 2:
        return [whole]
    groups: list[Videos] = [[]]
    block_end = 0.0
    for window in windows:
        start, end = _asked_stretch(window)
        is_full = len(groups[-1]) >= windows_in_a_block
        is_past_the_gap = start >= block_end + gap - CLOCK_TOLERANCE
        is_inside = end <= block_end + CLOCK_TOLERANCE  # then it costs no time, so a full block takes it too
        if is_full and is_past_the_gap:
            groups.append([window])
        elif not is_full or is_inside:
            groups[-1].append(window)
        else:
            continue
        block_end = max(block_end, end)
    return [Block(whole.recording, group, _extent(group)) for group in groups]


def _extent(videos: Videos) -> Stretch:
    starts, ends = zip(*map(_asked_stretch, videos), strict=True)
    return min(starts), max(ends)


def windows_outside(clip: Clip, held_out: Sequence[Stretch], gap: float, seconds: float) -> Iterator[Clip]:
    """The parts of a clip that are at least `gap` from every held-out stretch, in windows of so many seconds.

    A clip that is a window already, and is far enough from them, stays as it is.
    """
    where = clip.whereabouts()
    start = where.get("start", 0.0)
    end = where.get("end", clip.duration)
    forbidden = sorted((first - gap, last + gap) for first, last in held_out)
    overlapping = [
        (first, last) for first, last in forbidden if first + CLOCK_TOLERANCE < end and start < last - CLOCK_TOLERANCE
    ]
    if not overlapping and clip is not clip.recording:
        yield clip
        return
    # Fill the time before each forbidden stretch with windows, and then jump over it. The clip's end is the last stop.
    for first, last in [*overlapping, (end, end)]:
        while start + seconds <= min(first, end) + CLOCK_TOLERANCE:
            with suppress(UnusableClip):  # a pause in the recording has no frames
                yield clip.recording.between(round(start, 6), round(start + seconds, 6))
            start += seconds
        start = max(start, last)

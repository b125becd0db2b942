"""Recognising copies of a recording by their pictures, whatever their container, codec, size or frame rate.

Recordings from one fixed camera are alike almost everywhere, so no average over a picture can tell them apart. Two
are copies only if their most different patch is within what compression explains, and they change in step.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from s3t.progress import with_progress
from s3t.video.clip import Clip, Frames

Pictures = NDArray[np.float32]

SIDE = 64  # of the thumbnails that are compared
PIXELS_IN_A_PATCH = 4  # along each side of the smaller video, so that single pixels' noise is averaged away
QUICK_SAMPLES = 6  # frames, which rule out most pairs
THOROUGH_SAMPLES = 120  # frames, which tell apart recordings in which little happens
MAX_NEIGHBOURS = 64
DURATION_TOLERANCE = 0.25  # in seconds, on top of two frames

# A patch may differ by this many of 255 levels, plus shares of the contrast around it and of its saturation: codecs
# and scalers err most at edges, and a change of colour matrix shifts strong colours.
NOISE = 12
SHARE_OF_CONTRAST = 0.4
SHARE_OF_SATURATION = 0.16
ARTEFACT = 45  # the levels by which heavy compression goes beyond that, in a few frames
VISIBLE_CHANGE = 12  # levels, from a patch's usual value
MIN_CORRELATION = 0.4


def find_copies(wanted: Iterable[Clip], others: Iterable[Clip] = ()) -> dict[str, str]:
    """Map the hash of each clip's recording to a name that its copies share.

    The name is the lowest hash among the `wanted` copies. `others` are compared with the `wanted` alone.
    """
    originals = _recordings(wanted)
    rest = {key: clip for key, clip in _recordings(others).items() if key not in originals}
    cached_thumbnails = lru_cache(4 * (len(originals) + 1))(_thumbnails)  # a clip may be asked for at several reaches
    distinct: list[Clip] = []
    names = {}
    for key, clip in with_progress((originals | rest).items(), "Looking for copies", len(originals) + len(rest)):
        match = next((known for known in distinct if _are_copies(clip, known, cached_thumbnails)), None)
        names[key] = match.digest if match else key
        if match is None and key in originals:
            distinct.append(clip)
    return names


def _recordings(clips: Iterable[Clip]) -> dict[str, Clip]:
    by_hash = {clip.source_digest: clip.recording for clip in clips}
    return dict(sorted(by_hash.items()))


def _are_copies(one: Clip, other: Clip, cached_thumbnails: Callable[..., list[Frames]]) -> bool:
    """Compare a few frames first, and then many. Every pair needs the few, so they come from `cached_thumbnails`."""
    period = max(one.duration / one.num_frames, other.duration / other.num_frames)
    if abs(one.duration - other.duration) > DURATION_TOLERANCE + 2 * period:
        return False
    # A change of frame rate shifts pictures by up to two frames. The rounding lets clips share their thumbnails.
    reach = None if one.num_frames == other.num_frames else round(2 * period + 0.005, 2)
    smallest_side = min(one.width, one.height, other.width, other.height)
    patches = min(SIDE, max(4, smallest_side // PIXELS_IN_A_PATCH))

    quick = [cached_thumbnails(clip, QUICK_SAMPLES, reach) for clip in (one, other)]
    if not _agree(quick[0], quick[1], patches):
        return False
    samples = min(THOROUGH_SAMPLES, one.num_frames, other.num_frames)
    return _agree(_thumbnails(one, samples, reach), _thumbnails(other, samples, reach), patches)


def _thumbnails(clip: Clip, samples: int, reach: float | None) -> list[Frames]:
    """For each of `samples` evenly spaced moments, the frames near it: frames × SIDE × SIDE × 3."""
    groups = [_frames_near(clip, (sample + 0.5) / samples, reach) for sample in range(samples)]
    indices = sorted({index for group in groups for index in group})
    pictures = dict(zip(indices, clip.read(indices, SIDE, SIDE), strict=True))
    return [np.stack([pictures[index] for index in group]) for group in groups]


def _frames_near(clip: Clip, share: float, reach: float | None) -> Sequence[int]:
    """The frames within `reach` seconds of this share of the clip, or else the one frame there."""
    if reach is None:
        return [int(share * clip.num_frames)]
    time = share * clip.duration
    stop = bisect_right(clip.timestamps, time + reach)
    first = min(bisect_left(clip.timestamps, time - reach), stop - 1)  # a frame outlasts a pause
    return range(first, stop, math.ceil((stop - first) / MAX_NEIGHBOURS))


def _agree(one: Sequence[Frames], other: Sequence[Frames], patches: int) -> bool:
    """Whether the thumbnails of two clips show the same."""
    sparser, denser = sorted((one, other), key=lambda groups: sum(map(len, groups)))
    pictures = []
    matches = []  # for each picture of the one clip, the most similar of the other's at that moment
    excesses = []
    for own, theirs in zip(sparser, denser, strict=True):
        picture = _in_patches(own[len(own) // 2], patches)
        candidates = [_in_patches(frame, patches) for frame in theirs]
        match = min(candidates, key=lambda candidate: np.square(candidate - picture).sum())
        excesses.append(_excess(picture, match))
        if excesses[-1] > ARTEFACT:
            return False
        pictures.append(picture)
        matches.append(match)
    return bool(np.median(excesses) <= 0) and _change_in_step(np.stack(pictures), np.stack(matches))


def _in_patches(frame: Frames, patches: int) -> Pictures:
    return np.asarray(cv2.resize(frame, (patches, patches), interpolation=cv2.INTER_AREA), np.float32)


def _excess(one: Pictures, other: Pictures) -> float:
    """By how many levels the most different patch goes beyond what compression explains."""
    contrast = np.minimum(_contrast(one), _contrast(other))
    saturation = np.minimum(np.ptp(one, axis=2), np.ptp(other, axis=2))
    allowed = NOISE + SHARE_OF_CONTRAST * contrast + SHARE_OF_SATURATION * saturation
    return float((np.abs(one - other).max(axis=2) - allowed).max())


def _contrast(picture: Pictures) -> Pictures:
    """For each patch, the range of levels among its eight neighbours and itself."""
    ranges = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.asarray(ranges.max(axis=2), np.float32)


def _change_in_step(one: Pictures, other: Pictures) -> bool:
    """False if something changes in both series of pictures, however faintly, and it isn't the same."""
    change_in_one = one - np.median(one, axis=0)  # samples × patches × patches × 3
    change_in_other = other - np.median(other, axis=0)
    visible_in_one = np.abs(change_in_one) > VISIBLE_CHANGE
    visible_in_other = np.abs(change_in_other) > VISIBLE_CHANGE
    if not (visible_in_one.any() and visible_in_other.any()):
        return True
    visible = visible_in_one | visible_in_other
    first = change_in_one[visible]
    second = change_in_other[visible]
    return bool(first @ second >= MIN_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second))

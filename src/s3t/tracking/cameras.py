"""Telling whether frames come from one camera, so that answers carry over to its other videos and to no others."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from s3t.tracking.constants import CHANGED_LEVELS, NOISE_LEVELS
from s3t.tracking.features import Features, describe, thumbnail_of_jpeg
from s3t.tracking.footage import Footage, look_like
from s3t.tracking.gaussian_process import Floats, Indices, Mask, Similarity
from s3t.video import Frames

SIDE = 48
MARGIN = SIDE // 8  # rows at the top and at the bottom, where different cameras burn in the same clock
LAYOUT = np.dtype([("corners", np.int8, (SIDE - 2 * MARGIN) * SIDE), ("brightness", np.uint8), ("chroma", np.uint8)])
"""What a whole frame says about the camera that took it."""

# The correlation of two frames' corners. Between different cameras among 80 videos it reached 0.28, and a turn by 4%
# of the view leaves under 0.1. A car park over two months usually has 0.35, and hardly ever under 0.16.
SAME_CAMERA = 0.4
SAME_VIEW = 0.16
SAME_LIGHT = 2.5  # as a ratio of brightness or of colourfulness. Clouds change them by less, and night by more.
OTHER_LIGHTS = (3 / 4, 4 / 3)  # a carried answer also counts at these brightnesses, since daylight varies
LAYOUTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Answered:
    """A frame of another video whose value the user has given."""

    video: str
    value: int
    features: bytes
    layout: bytes
    jpeg: bytes


@dataclass(frozen=True)
class Carried:
    """The answers that carry over to one recording."""

    count: int
    features: Features
    """The features of the answered frames, followed by those of the same frames made darker and brighter."""
    labels: Indices
    similarity: Similarity
    """The kernels over the recording's samples, followed by these frames."""
    matches: Floats
    """How well each of the recording's samples matches one of these frames, in view and in light."""


def layout_of(frame: Frames) -> bytes:
    """Describe a frame by its corners, which survive a change of light and move whichever way the camera turns."""
    small = cv2.resize(frame, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    red, green, blue = cv2.split(small)
    brightness = (red + green + blue) / 3
    corners = cv2.Sobel(np.log(brightness + NOISE_LEVELS), -1, 1, 1)[MARGIN:-MARGIN]
    record = np.zeros((), LAYOUT)
    record["corners"] = 127 * np.tanh(15 * corners.ravel())  # so that a strong corner counts as one of many
    record["brightness"] = brightness.mean()
    record["chroma"] = (np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)).mean()
    return record.tobytes()


def carry_over(
    footage: Footage, visible: Mask, layouts: Iterable[bytes], answered: Sequence[Answered]
) -> Carried | None:
    """Take the answers of each video in which an answered frame matches a visible sample, if there is any."""
    if not answered or not visible.any():
        return None
    by_video = defaultdict(list)
    for each in answered:
        by_video[each.video].append(each.layout)
    # In the mean of a video's frames, what comes and goes fades, and the scene's own corners stay.
    references = [(video, layout) for video, own in by_video.items() for layout in (*own, _mean(own))]
    correlations, is_in_same_light = _compare(layouts, [layout for _, layout in references])
    best = correlations[visible].max(axis=0)
    videos = {video for (video, _), correlation in zip(references, best, strict=True) if correlation >= SAME_CAMERA}
    is_kept = np.array([video in videos for video, _ in references])
    if not is_kept.any():
        return None
    kept = [each for each in answered if each.video in videos]
    thumbnails = [thumbnail_of_jpeg(each.jpeg) for each in kept]
    relit = [describe((light * each).clip(0, 255).astype(np.uint8)) for light in OTHER_LIGHTS for each in thumbnails]
    features = np.frombuffer(b"".join([*(each.features for each in kept), *relit]), footage.features.dtype)
    labels = np.resize([each.value for each in kept], len(features))
    similarity = Similarity(footage.features, footage.samples, others=features)
    matches = (correlations * is_in_same_light)[:, is_kept].max(axis=1)
    return Carried(len(kept), features, labels, similarity, matches)


def familiar(
    footage: Footage, carried: Carried, answered: Indices, layouts: Iterable[bytes], own: Sequence[bytes]
) -> Mask:
    """Whether each sample shows a scene for which something has been answered, here or in another video.

    `layouts` are those of all samples, and `own` those of the `answered` ones.
    """
    matches = carried.matches
    if len(answered):
        correlations, is_in_same_light = _compare(layouts, own)
        matches = np.maximum(matches, (correlations * is_in_same_light).max(axis=1))
    is_familiar = np.asarray(matches >= SAME_VIEW)
    # A dark or plain view has no corners to match.
    for features in (*carried.features, *footage.features[answered]):
        is_familiar[~is_familiar] = look_like(footage.features[~is_familiar], features, NOISE_LEVELS / 2)
    return is_familiar


def _compare(layouts: Iterable[bytes], others: Sequence[bytes]) -> tuple[Floats, Mask]:
    """For layouts × others: the correlation of their corners, and whether their light is about the same."""
    their_corners, their_light = _unpacked(others)
    correlations = []
    ratios = []
    layouts = iter(layouts)
    while chunk := list(islice(layouts, LAYOUTS_AT_ONCE)):
        corners, light = _unpacked(chunk)
        correlations.append(corners @ their_corners.T)
        ratios.append(np.abs(light[:, None] - their_light).max(axis=-1) < np.log(SAME_LIGHT))
    return np.concatenate(correlations), np.concatenate(ratios)


def _mean(layouts: Sequence[bytes]) -> bytes:
    records = np.frombuffer(b"".join(layouts), LAYOUT)
    mean = np.zeros((), LAYOUT)
    for name in ("corners", "brightness", "chroma"):
        mean[name] = records[name].mean(axis=0)
    return mean.tobytes()


def _unpacked(layouts: Sequence[bytes]) -> tuple[Floats, Floats]:
    """Return the corners at unit length, and the logs of the brightness and of the relative colourfulness."""
    records = np.frombuffer(b"".join(layouts), LAYOUT)
    corners = records["corners"].astype(np.float32)
    corners /= np.linalg.norm(corners, axis=1, keepdims=True) + 1
    brightness = records["brightness"] + np.float32(1)
    return corners, np.log(np.stack([brightness, records["chroma"] / brightness + 1 / CHANGED_LEVELS], axis=1))

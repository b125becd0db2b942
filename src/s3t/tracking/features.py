"""Cheap features of a frame, which need no model."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from s3t.tracking.constants import NOISE_LEVELS
from s3t.video import Frames

SIDE = 64  # of the thumbnail that the features come from
GRID = 4  # the picture is described in GRID × GRID regions
HUES = 4  # levels of each of red, green and blue in a histogram
OVERLAY_ROWS = SIDE // 8  # at the top and at the bottom, where cameras burn in a clock or a name

FEATURES = np.dtype(
    [
        ("edges", np.uint8, (2 * GRID, 2 * GRID, 4)),  # the strength of edges in four directions
        ("palette", np.uint8, (GRID, GRID, HUES**3)),  # the square root of each region's colour histogram
        ("colours", np.uint8, (4 * GRID, 4 * GRID, 3)),
        ("brightest", np.uint8),  # outside the overlay rows
    ]
)
Features = NDArray[Any]
"""One record of `FEATURES` for each sample."""

# Each of the 256 levels is shared between its two nearest bins, so that a slight change of light is a slight change.
_BIN_SHARES = np.maximum(0, 1 - np.abs(np.linspace(0, HUES - 1, 256)[:, None] - np.arange(HUES))).astype(np.float32)


def thumbnail_of(picture: Frames) -> Frames:
    """Shrink a picture to SIDE × SIDE × 3. Averaging takes out most of a sensor's noise."""
    return _resized(np.ascontiguousarray(picture), SIDE)


def thumbnail_of_jpeg(jpeg: bytes) -> Frames:
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    return thumbnail_of(np.asarray(picture, np.uint8)[..., ::-1])


def look_the_same(thumbnail: Frames, other: Frames) -> bool:
    """Whether two thumbnails differ by noise alone."""
    return bool(cv2.absdiff(thumbnail, other).max() <= NOISE_LEVELS)


def describe(thumbnail: Frames) -> bytes:
    """A thumbnail's record of `FEATURES`."""
    record = np.zeros((), FEATURES)
    record["edges"] = as_levels(_edges(thumbnail))
    record["palette"] = as_levels(_histograms(thumbnail))
    record["colours"] = _resized(thumbnail, 4 * GRID)
    record["brightest"] = thumbnail[OVERLAY_ROWS:-OVERLAY_ROWS].max()
    return record.tobytes()


def as_levels(shares: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Square roots of shares, as bytes. The root gives a small object or a faint edge weight beside a large one."""
    return np.asarray((255 * np.sqrt(shares.clip(0, 1))).round(), np.uint8)


def _edges(thumbnail: Frames) -> NDArray[np.floating]:
    """A histogram of oriented gradients. Those of the log of the brightness survive a change of light."""
    brightness = np.log(thumbnail @ np.full(3, 1 / 3, np.float32) + NOISE_LEVELS)
    down, across = np.gradient(brightness)
    strengths = np.abs([across, down, (across + down) / 2**0.5, (across - down) / 2**0.5])  # 4 × SIDE × SIDE
    dominant = np.maximum(strengths - 0.6 * strengths.mean(axis=0), 0)
    return _resized(cv2.merge(list(dominant)), 2 * GRID)


def _histograms(thumbnail: Frames) -> NDArray[np.floating]:
    side = SIDE // GRID
    regions = thumbnail.reshape(GRID, side, GRID, side, 3).transpose(4, 0, 2, 1, 3).reshape(3, GRID * GRID, side * side)
    red, green, blue = _BIN_SHARES.take(regions, axis=0)  # each is regions × pixels × HUES
    red_green = np.repeat(red, HUES, axis=-1) * np.tile(green, HUES)
    counts = red_green.transpose(0, 2, 1) @ blue  # regions × HUES² × HUES
    return np.asarray(counts.reshape(GRID, GRID, -1) / side**2)


def _resized(image: NDArray[Any], side: int) -> NDArray[Any]:
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)

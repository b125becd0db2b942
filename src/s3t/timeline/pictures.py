"""What a frame's pixels say without a model: whether it has changed, and whether it shows the scene at all."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from s3t.video import Frames

Thumbnail = NDArray[np.float32]
"""Height × width × 3, from 0 to 255."""

THUMBNAIL_SIDE = 160  # a pixel of it is a fifth of a vision encoder's patch, so no model sees what it misses
GRID = (16, 12)  # the columns and rows of cells whose colours are kept for every frame

# Two pictures are the same if they differ by no more than these, in levels of 255.
CELL_TOLERANCE = 3
PIXEL_TOLERANCE = (8, 24)  # the least and the most. Between them it follows the noise.
NOISE_DEVIATIONS = 10  # a codec leaves stray pixels: the worst one of a still picture is often 7 deviations off
MEDIAN_TO_DEVIATION = 1.48  # for a normal distribution's absolute values

EDGE_CONTRAST = 0.1  # of the picture's mean
EDGE_LEVELS = 6


@dataclass(frozen=True, slots=True)
class Picture:
    """What is kept of a frame's pixels."""

    same_as: int
    """An earlier frame that looks the same, whose reading stands for this one too. Or else this frame."""
    brightest: int
    detail: float
    """The share of the picture that lies on an edge."""
    colours: bytes
    """RGB for each cell of `GRID`."""


def thumbnail_of(frame: Frames) -> Thumbnail:
    """Averaging takes out most of a sensor's noise."""
    height, width, _ = frame.shape
    scale = min(1.0, THUMBNAIL_SIDE / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return cv2.resize(np.ascontiguousarray(frame), size, interpolation=cv2.INTER_AREA).astype(np.float32)


def look_the_same(one: Thumbnail, other: Thumbnail) -> bool:
    """Whether they differ by noise alone. Cells show a faint, wide change, and pixels a small, strong one."""
    difference = one - other
    if np.abs(_cells(difference)).max() > CELL_TOLERANCE:
        return False
    distance = np.abs(difference)
    noise = MEDIAN_TO_DEVIATION * np.median(distance[::3, ::3])
    return bool(distance.max() <= np.clip(NOISE_DEVIATIONS * noise, *PIXEL_TOLERANCE))


def describe(thumbnail: Thumbnail, same_as: int) -> Picture:
    """The facts from which `visibility.py` tells a dark or covered view."""
    smooth = cv2.blur(thumbnail, (3, 3))
    local_range = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(axis=2)
    is_edge = local_range > max(EDGE_LEVELS, EDGE_CONTRAST * float(smooth.mean()))
    colours = _cells(thumbnail).round().astype(np.uint8)
    return Picture(same_as, round(float(smooth.max())), round(float(is_edge.mean()), 4), colours.tobytes())


def _cells(image: Thumbnail) -> Thumbnail:
    return np.asarray(cv2.resize(image, GRID, interpolation=cv2.INTER_AREA), np.float32)

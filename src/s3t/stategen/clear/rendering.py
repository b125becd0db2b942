"""From a clear scene to pixels. The light drifts and the sensor is noisy, so no two frames are the same."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from s3t.stategen.clear.scene import ClearScene
from s3t.video.clip import Frames

COLOURS = {"red": (220, 35, 35), "green": (40, 185, 60), "blue": (40, 75, 230), "yellow": (235, 205, 40)}
BALL_PLACES = [(0.2, 0.3), (0.5, 0.3), (0.8, 0.3), (0.2, 0.72), (0.5, 0.72), (0.8, 0.72)]

Painter = Callable[[Frames, str], None]
"""Draws the subject with this value onto a picture."""


def render_clear(scene: ClearScene) -> Iterator[Frames]:
    """Yield every frame in turn, in RGB."""
    settings = scene.settings
    rng = np.random.default_rng(scene.seed)
    room = _room(rng, settings.size)
    paint = _lamp(rng, settings.size) if settings.look == "lamp" else _balls(rng, settings.size)
    noise = rng.uniform(1, 4)  # in levels of 255
    light_depth = rng.uniform(0.02, 0.1)
    light_period = rng.uniform(15, 60)  # in seconds
    light_phase = rng.uniform(0, 2 * np.pi)
    for frame in range(settings.frames):
        picture = room.copy()
        paint(picture, scene.value_at(frame))
        light = 1 + light_depth * np.sin(2 * np.pi * frame / settings.fps / light_period + light_phase)
        grain = noise * rng.standard_normal(picture.shape, np.float32)
        yield (picture * light + grain).clip(0, 255).astype(np.uint8)


def _room(rng: np.random.Generator, size: int) -> Frames:
    """A wall and a darker floor, with faint blotches."""
    wall = rng.uniform(140, 205) + rng.uniform(-12, 12, 3)
    picture = np.tile(wall, (size, size, 1))
    picture[int(size * rng.uniform(0.55, 0.85)) :] *= rng.uniform(0.7, 1)
    blotches = cv2.resize(rng.normal(0, rng.uniform(0, 6), (9, 9)), (size, size), interpolation=cv2.INTER_CUBIC)
    return np.asarray((picture + blotches[..., None]).clip(0, 255).astype(np.uint8))


def _lamp(rng: np.random.Generator, size: int) -> Painter:
    """A table lamp, whose shade has the colour."""
    centre = np.array([rng.uniform(0.3, 0.7), rng.uniform(0.35, 0.45)]) * size
    scale = rng.uniform(0.17, 0.25) * size
    metal = (int(rng.integers(30, 80)),) * 3

    def polygon(*corners: tuple[float, float]) -> np.ndarray:
        return np.asarray((centre + scale * np.array(corners)).round().astype(np.int32))

    pole = polygon((-0.07, 0), (0.07, 0), (0.07, 1.8), (-0.07, 1.8))
    foot = polygon((-0.35, 1.7), (0.35, 1.7), (0.55, 1.9), (-0.55, 1.9))
    shade = polygon((-0.5, -0.8), (0.5, -0.8), (1, 0.5), (-1, 0.5))

    def paint(picture: Frames, colour: str) -> None:
        for part, fill in ((pole, metal), (foot, metal), (shade, COLOURS[colour])):
            cv2.fillConvexPoly(picture, part, fill, cv2.LINE_AA)

    return paint


def _balls(rng: np.random.Generator, size: int) -> Painter:
    """Balls of one colour, which come and go at fixed places."""
    colour = list(COLOURS.values())[rng.integers(len(COLOURS))]
    radius = round(rng.uniform(0.1, 0.12) * size)
    places = (rng.permutation(BALL_PLACES) + rng.uniform(-0.025, 0.025, (len(BALL_PLACES), 2))) * size

    def paint(picture: Frames, count: str) -> None:
        for x, y in places[: int(count)]:
            cv2.circle(picture, (round(x), round(y)), radius, colour, -1, cv2.LINE_AA)

    return paint

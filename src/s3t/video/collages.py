"""Pictures of random overlapping shapes, for when a model should be shown something unlike the user's footage.

This is the "dead leaves" model of images (Lee, Mumford and Huang, 2001). With many shapes, it has about the edges and
contrasts of a photograph. With few, it looks like a drawing.
"""

from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from s3t.storage.hashes import digest
from s3t.video.clip import Clip, DerivedClip, Frames

MOST_SHAPES = 200
SMALLEST_RADIUS = 0.03  # of the picture's shorter side
LARGEST_RADIUS = 0.35
BLURRED_SHARE = 0.25


class Collages(DerivedClip):
    """`count` unrelated pictures of another clip's size, a second apart. They are the same every time."""

    def __init__(self, like: Clip, count: int) -> None:
        super().__init__(like)
        self.name = "collages"
        self.timestamps = [float(second) for second in range(count)]
        self.duration = float(count)

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return (_draw_collage(width, height, Random(index)) for index in indices)

    def _hash(self) -> str:
        return digest("collages", self.width, self.height)


def _draw_collage(width: int, height: int, rng: Random) -> Frames:
    picture = Image.new("RGB", (width, height), _random_color(rng, saturation=rng.random() ** 2))
    draw = ImageDraw.Draw(picture)
    side = min(width, height)

    saturation = rng.uniform(0.3, 1)
    palette = [_random_color(rng, saturation) for _ in range(rng.randint(2, 8))]
    shape_count = round(MOST_SHAPES ** rng.random())
    largest = _log_uniform(2 * SMALLEST_RADIUS, LARGEST_RADIUS, rng)
    for _ in range(shape_count):
        x = rng.uniform(0, width)
        y = rng.uniform(0, height)
        radius = max(1, side * _log_uniform(SMALLEST_RADIUS, largest, rng))
        color = rng.choice(palette)
        corners = rng.choice([0, 0, 3, 4, 4, 6])
        if corners:
            draw.regular_polygon((x, y, radius), corners, rotation=rng.randrange(360), fill=color)
        else:
            half_height = radius * rng.choice([1, rng.uniform(0.2, 1)])
            draw.ellipse((x - radius, y - half_height, x + radius, y + half_height), fill=color)

    if rng.random() < BLURRED_SHARE:
        picture = picture.filter(ImageFilter.GaussianBlur(side / 100))
    return np.asarray(picture)


def _random_color(rng: Random, saturation: float) -> str:
    return f"hsv({rng.randrange(360)}, {saturation:.0%}, {rng.uniform(0.1, 1):.0%})"


def _log_uniform(low: float, high: float, rng: Random) -> float:
    return float(low * (high / low) ** rng.random())

"""From a scene program to pixels and H.264."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple, cast

import av
import cv2
import numpy as np

from s3t.stategen.clear import ClearScene
from s3t.stategen.scene import COMMENT, PALETTE, RADIUS, Dimming, Event, Occluder, Point, Scene
from s3t.storage.files import staged
from s3t.video.clip import Frames

CANVAS = 1.3  # the background is larger than the frame, so that the camera never finds its edge
SIZES = (0.5, 1.1)  # times RADIUS. Any larger, and neighbours could touch.
SUBPIXEL_BITS = 4
OUTLINE = (15, 15, 18)
SQUARE = 0.9 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
DISC = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 32, endpoint=False)])
BT601 = 6  # FFmpeg's code for the colour matrix that OpenCV converts with

CLEAR_COLOURS = {"red": (220, 35, 35), "green": (40, 185, 60), "blue": (40, 75, 230), "yellow": (235, 205, 40)}
BALL_PLACES = [(0.2, 0.3), (0.5, 0.3), (0.8, 0.3), (0.2, 0.72), (0.5, 0.72), (0.8, 0.72)]

Painter = Callable[[Frames, str], None]
"""Draws the subject with this value onto a picture."""


class Sprite(NamedTuple):
    """An entity as drawn in one frame. `scale` is its size, which is less while it appears or disappears."""

    place: Point
    rgb: tuple[float, ...]
    scale: float = 1.0


def write_clip(scene: Scene | ClearScene, path: Path) -> None:
    """Render a scene to H.264, with the same bytes whatever the number of cores."""
    settings = scene.settings
    pictures = render(scene) if isinstance(scene, Scene) else render_clear(scene)
    with staged(path) as draft, av.open(str(draft.absolute()), "w", format="mp4") as container:
        container.metadata["comment"] = COMMENT
        options = {"preset": "ultrafast", "crf": "20", "g": "24"}
        stream = container.add_stream("libx264", settings.fps, options)
        stream.width = stream.height = settings.size
        stream.pix_fmt = "yuv420p"
        stream.codec_context.colorspace = BT601
        stream.codec_context.thread_count = 1  # x264's output depends on its number of threads
        for picture in pictures:
            planes = cast(Frames, cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode(None))


# Scenes of the paper


def render(scene: Scene) -> Iterator[Frames]:
    """Yield every frame in turn, in RGB."""
    size = scene.settings.size
    background = _background(scene)
    background_to_places = np.array([[1 / size, 0, -CANVAS / 2], [0, 1 / size, -CANVAS / 2], [0, 0, 1]])
    shape = DISC if scene.shape == "disc" else SQUARE
    for frame in range(scene.settings.frames):
        projection = scene.projection(frame)
        picture = cast(Frames, cv2.warpAffine(background, projection @ background_to_places, (size, size)))
        for sprite in sprites(scene, frame):
            _draw_sprite(picture, sprite, shape, projection)
        for bar in scene.occluders:
            _draw_occluder(picture, bar, progress=frame / scene.last_frame)
        if scene.dimming:
            _dim(picture, scene.dimming, frame)
        yield picture


def sprites(scene: Scene, frame: int) -> list[Sprite]:
    """What is drawn in this frame, with any event partway."""
    event = next((event for event in scene.events if event.start < frame < event.end), None)
    resting = event.untouched(scene.state(frame)) if event else scene.state(frame)
    drawn = {entity.id: Sprite(entity.place, PALETTE[entity.colour]) for entity in resting}
    if event:
        drawn |= _in_transition(event, frame)
    return [sprite._replace(scale=sprite.scale * _size_of(scene, id_)) for id_, sprite in drawn.items()]


def _size_of(scene: Scene, entity_id: int) -> float:
    """An entity's size as a multiple of `RADIUS`. It keeps that through every event."""
    return Random(f"{scene.seed} size {entity_id}").uniform(*SIZES) if scene.settings.look == "sizes" else 1.0


def _in_transition(event: Event, frame: int) -> dict[int, Sprite]:
    """The sprites of the entities that an event touches. It eases in and out, by a cosine."""
    share = (1 - math.cos(math.pi * (frame - event.start) / (event.end - event.start))) / 2
    if event.kind in ("add", "remove"):
        (entity,) = event.after or event.before
        return {entity.id: Sprite(entity.place, PALETTE[entity.colour], share if event.after else 1 - share)}
    moving = {}
    for old, new in zip(event.before, event.after, strict=True):
        x, y = old.place
        dx = new.place[0] - x
        dy = new.place[1] - y
        # Swapping entities pass each other on opposite sides.
        bow = 1.2 * RADIUS * math.sin(math.pi * share) / math.hypot(dx, dy) if event.kind == "swap" else 0
        place = (x + share * dx - bow * dy, y + share * dy + bow * dx)
        rgb = tuple(a + share * (b - a) for a, b in zip(PALETTE[old.colour], PALETTE[new.colour], strict=True))
        moving[old.id] = Sprite(place, rgb)
    return moving


def _background(scene: Scene) -> Frames:
    side = round(scene.settings.size * CANVAS)
    rng = np.random.default_rng(scene.seed)
    grain = rng.normal(0, 5 if scene.texture == "noise" else 1.5, (side // 3, side // 3)).astype(np.float32)
    shade = cv2.resize(grain, (side, side))
    if scene.texture == "grid":
        pitch = scene.settings.size // 16
        shade[::pitch] = shade[:, ::pitch] = 14
    picture = shade[..., None] + np.array(scene.background)
    if scene.settings.look == "texture":
        picture += _blotches(rng, side)
    return cast(Frames, np.clip(picture, 0, 255).astype(np.uint8))


def _blotches(rng: np.random.Generator, side: int) -> np.ndarray:
    """Light and dark patches, faintly tinted. The smallest are finer than an entity, and none is as vivid."""
    layers = (rng.uniform(-20, 30, (cells, cells, 1)) + rng.uniform(-6, 6, (cells, cells, 3)) for cells in (5, 14, 40))
    return np.asarray(sum(cv2.resize(layer, (side, side), interpolation=cv2.INTER_CUBIC) for layer in layers))


def _draw_sprite(picture: Frames, sprite: Sprite, shape: np.ndarray, projection: np.ndarray) -> None:
    for radius, colour in ((RADIUS, OUTLINE), (0.9 * RADIUS, sprite.rgb)):
        places = sprite.place + shape * radius * sprite.scale  # corners × 2
        pixels = places @ projection[:, :2].T + projection[:, 2]
        fixed_point = np.round(pixels * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(picture, fixed_point, colour, cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_occluder(picture: Frames, bar: Occluder, progress: float) -> None:
    size = len(picture)
    near, far = (min(size, max(0, round(edge * size))) for edge in bar.edges(progress))
    covered = picture[:, near:far] if bar.vertical else picture[near:far]
    if covered.size:
        # Alpha blending, as a 3 × 4 affine map of each pixel's colour
        blend = np.c_[np.eye(3) * (1 - bar.opacity), np.array(bar.colour) * bar.opacity]
        covered[:] = cv2.transform(covered, blend)


def _dim(picture: Frames, dimming: Dimming, frame: int) -> None:
    distance = abs(frame - dimming.centre)
    if distance < dimming.half_length:
        brightness = 1 - dimming.depth * (1 - distance / dimming.half_length)
        cv2.convertScaleAbs(picture, picture, brightness)


# Clear scenes


def render_clear(scene: ClearScene) -> Iterator[Frames]:
    """Yield every frame in turn, in RGB. The light drifts and the sensor is noisy, so no two frames are the same."""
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
        for part, fill in ((pole, metal), (foot, metal), (shade, CLEAR_COLOURS[colour])):
            cv2.fillConvexPoly(picture, part, fill, cv2.LINE_AA)

    return paint


def _balls(rng: np.random.Generator, size: int) -> Painter:
    """Balls of one colour, which come and go at fixed places."""
    colour = list(CLEAR_COLOURS.values())[rng.integers(len(CLEAR_COLOURS))]
    radius = round(rng.uniform(0.1, 0.12) * size)
    places = (rng.permutation(BALL_PLACES) + rng.uniform(-0.025, 0.025, (len(BALL_PLACES), 2))) * size

    def paint(picture: Frames, count: str) -> None:
        for x, y in places[: int(count)]:
            cv2.circle(picture, (round(x), round(y)), radius, colour, -1, cv2.LINE_AA)

    return paint

"""From a scene program to pixels and H.264."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np

from s3t.stategen.clear.rendering import render_clear
from s3t.stategen.clear.scene import ClearScene
from s3t.stategen.scene import COMMENT, RADIUS, Dimming, Occluder, Scene, Sprite
from s3t.storage.files import staged
from s3t.video.clip import Frames

CANVAS = 1.3  # the background is larger than the frame, so that the camera never finds its edge
SUBPIXEL_BITS = 4
OUTLINE = (15, 15, 18)
SQUARE = 0.9 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
DISC = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 32, endpoint=False)])
BT601 = 6  # FFmpeg's code for the colour matrix that OpenCV converts with


def render(scene: Scene) -> Iterator[Frames]:
    """Yield every frame in turn, in RGB."""
    size = scene.settings.size
    background = _background(scene)
    background_to_places = np.array([[1 / size, 0, -CANVAS / 2], [0, 1 / size, -CANVAS / 2], [0, 0, 1]])
    shape = DISC if scene.shape == "disc" else SQUARE
    for frame in range(scene.settings.frames):
        projection = scene.projection(frame)
        picture = cast(Frames, cv2.warpAffine(background, projection @ background_to_places, (size, size)))
        for sprite in scene.sprites(frame):
            _draw_sprite(picture, sprite, shape, projection)
        for bar in scene.occluders:
            _draw_occluder(picture, bar, progress=frame / scene.last_frame)
        if scene.dimming:
            _dim(picture, scene.dimming, frame)
        yield picture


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

"""Videos of a lamp that follows a story."""

import numpy as np
from scenes import COLOURS, write_video

FPS = 8


def lamp_frames(story, side=64, lamp=16, noise=2):
    """`story` has colours, or `dark` or `covered`, each with its seconds. The lamp is in the top left corner."""
    random = np.random.default_rng(0)
    room = np.kron(random.uniform(70, 170, (8, 8, 1)), np.ones((side // 8, side // 8, 3)))
    frames = []
    for colour, seconds in story:
        picture = {"dark": room * 0.05, "covered": np.full_like(room, 215)}.get(colour, room.copy())
        if colour not in ("dark", "covered"):
            picture[:lamp, :lamp] = COLOURS.get(colour, colour)
        frames += [picture + random.normal(0, noise, room.shape) for _ in range(round(seconds * FPS))]
    return [frame.clip(0, 255).astype(np.uint8) for frame in frames]


def film(path, story, **options):
    return write_video(path, lamp_frames(story, **options), FPS, crf="12")

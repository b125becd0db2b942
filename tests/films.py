"""Videos of a lamp that follows a story."""

import numpy as np
from scenes import COLOURS, write_video

FPS = 8


def lamp_frames(story, side=64, lamp=16, noise=2, room=0):
    """`story` has colours, or `dark` or `covered`, each with its seconds. The lamp is in the top left corner."""
    random = np.random.default_rng(room)
    room = np.kron(random.uniform(70, 170, (8, 8, 1)), np.ones((side // 8, side // 8, 3)))
    frames = []
    for colour, seconds in story:
        picture = {"dark": room * 0.05, "covered": np.full_like(room, 215)}.get(colour, room.copy())
        if colour not in ("dark", "covered"):
            picture[:lamp, :lamp] = COLOURS.get(colour, colour)
        frames += [picture + random.normal(0, noise, room.shape) for _ in range(round(seconds * FPS))]
    return [frame.clip(0, 255).astype(np.uint8) for frame in frames]


def read_the_lamp(monkeypatch):
    """The values get the odds of the corner's red, blue and green. Returns the list of frames that are asked about."""
    asked = []

    def probabilities_many(self, choices):
        answers = []
        for choice in choices:
            asked.append(choice.reading.view.indices[0])
            odds = np.exp(choice.reading.view.frames()[0, 1, 1, [0, 2, 1]][: len(choice.options)] / 40)
            answers.append(dict(zip(choice.options, 0.9 * odds / odds.sum(), strict=True)))
        return answers

    monkeypatch.setattr("s3t.backbones.base.Backbone.probabilities_many", probabilities_many)
    return asked


def film(path, story, **options):
    return write_video(path, lamp_frames(story, **options), FPS, crf="12")

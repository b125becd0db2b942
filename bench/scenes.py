"""Made recordings from a fixed camera, each with a log of its one state.

They have what misleads a reader of single frames: drifting light, sensor noise, and bars that pass in front.
"""

from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH = 384
HEIGHT = 288
FPS = 5
COLOURS = {"red": (215, 35, 35), "green": (40, 175, 60), "blue": (40, 70, 220), "yellow": (235, 210, 40)}
STATES = {
    "colour": {"question": "What color is the circle?", "options": list(COLOURS)},
    "count": {"question": "How many circles are in the image?"},
    "presence": {"question": "Is there a red circle in the image?"},
}
VALUES = {"colour": list(COLOURS), "count": ["1", "2", "3", "4"], "presence": ["no", "yes"]}
PLACES = [(0.2, 0.3), (0.5, 0.3), (0.8, 0.3), (0.2, 0.72), (0.5, 0.72), (0.8, 0.72)]


@dataclass
class Scene:
    path: Path
    kind: str
    log: list[tuple[float, str]]
    """The time at which each value begins."""


def write_scene(folder, kind, seed, seconds=30, *, changes=True, bars=True):
    random = np.random.default_rng([seed, list(STATES).index(kind)])
    log = draw_log(random, VALUES[kind], seconds if changes else 0)
    scene = Scene(Path(folder) / f"{kind}-{seed}.mp4", kind, log)
    if not scene.path.exists():
        write_video(scene.path, frames(random, kind, log, seconds, bars))
    return scene


def write_mostly_still(folder, seconds, scale=1.0, fps=FPS):
    """In each 20 seconds, a circle rolls aside for two and takes another colour. There is noise throughout."""
    path = Path(folder) / f"still-{seconds}-{scale}.mp4"
    random = np.random.default_rng(0)
    background = cv2.resize(draw_background(random), None, fx=scale, fy=scale)
    height, width, _ = background.shape

    def pictures():
        for time in np.arange(seconds * fps) / fps:
            turn, since = divmod(time + 10, 20)
            rolled = min(since / 2, 1)
            x = width * (0.3 + 0.4 * (rolled if turn % 2 else 1 - rolled))
            colour = list(COLOURS.values())[int(turn) % len(COLOURS)]
            picture = cv2.circle(background.copy(), (int(x), height // 2), height // 6, colour, -1, cv2.LINE_AA)
            yield (picture + random.normal(0, 3, picture.shape)).clip(0, 255).astype(np.uint8)

    if not path.exists():
        write_video(path, pictures(), fps)
    return path


def write_shuffled(folder, video, seconds):
    """Random stretches of a real recording, one after another, under drifting light and with fresh noise."""
    path = Path(folder) / f"shuffled-{Path(video).stem}-{seconds}.mp4"
    if path.exists():
        return path
    with av.open(str(video)) as container:
        fps = round(container.streams.video[0].guessed_rate)
        source = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    random = np.random.default_rng(0)
    noise = random.integers(0, 5, (7, *source[0].shape), np.uint8)

    def pictures():
        for number in range(seconds * fps):
            if number % (30 * fps) == 0:
                first = random.integers(len(source))
            light = 0.9 + 0.1 * np.sin(number / fps / 200)
            picture = source[(first + number % (30 * fps)) % len(source)]
            yield cv2.addWeighted(picture, light, noise[number % len(noise)], 1, 0)

    write_video(path, pictures(), fps)
    return path


def draw_log(random, values, seconds):
    log = [(0.0, str(random.choice(values)))]
    while (time := round(log[-1][0] + random.uniform(3.5, 8), 1)) < seconds - 3.5:
        log.append((time, str(random.choice([value for value in values if value != log[-1][1]]))))
    return log


def frames(random, kind, log, seconds, has_bars):
    background = draw_background(random)
    own_colour = COLOURS["red" if kind == "presence" else random.choice(list(COLOURS))]
    radius = int(random.uniform(38, 46) if kind == "count" else random.uniform(35, 55))
    places = (random.permutation(PLACES) + random.uniform(-0.03, 0.03, (len(PLACES), 2))) * (WIDTH, HEIGHT)
    sway = random.choice([0, 6])  # in pixels
    noise = random.uniform(2, 6)
    light_depth, light_period, light_phase = random.uniform([0.1, 15, 0], [0.25, 60, 2 * np.pi])
    bars = [draw_bar(random, start) for start in range(0, seconds - 5, 14)] if has_bars else []

    for time in np.arange(seconds * FPS) / FPS:
        value = next(value for start, value in reversed(log) if start <= time + 1e-6)
        count = int(value) if kind == "count" else int(value != "no")
        picture = background.copy()
        for index, (x, y) in enumerate(places[:count]):
            centre = (int(x + sway * np.sin(time + index)), int(y))
            cv2.circle(picture, centre, radius, COLOURS.get(value, own_colour), -1, cv2.LINE_AA)
        for start, duration, width, grey in bars:
            left = int((time - start) / duration * (WIDTH + width) - width)
            picture[:, max(left, 0) : max(left + width, 0)] = grey
        light = 1 + light_depth * np.sin(2 * np.pi * time / light_period + light_phase)
        yield (picture * light + random.normal(0, noise, picture.shape)).clip(0, 255).astype(np.uint8)


def draw_background(random):
    """A wall and a floor, with faint blotches."""
    wall = random.uniform(140, 205) + random.uniform(-12, 12, 3)
    picture = np.tile(wall, (HEIGHT, WIDTH, 1))
    picture[int(HEIGHT * random.uniform(0.45, 0.9)) :] *= random.uniform(0.7, 1)
    blotches = cv2.resize(
        random.normal(0, random.uniform(0, 6), (9, 12)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC
    )
    return (picture + blotches[..., None]).clip(0, 255).astype(np.uint8)


def draw_bar(random, earliest):
    """When it enters, the seconds that it takes to cross, its width and its grey."""
    return (
        earliest + random.uniform(2, 9),
        random.uniform(1.5, 4),
        int(WIDTH * random.uniform(0.15, 0.4)),
        random.integers(30, 110),
    )


def write_video(path, pictures, fps=FPS):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    with av.open(str(draft), "w") as container:
        stream = container.add_stream("libx264", rate=fps, options={"crf": "20", "preset": "veryfast", "threads": "1"})
        for index, picture in enumerate(pictures):
            if index == 0:
                stream.height, stream.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    draft.rename(path)

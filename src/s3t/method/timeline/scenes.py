"""What the student is shown: real windows, and splices of one scene's frames in a new order."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from random import Random

from s3t.timeline.states import State
from s3t.timeline.teacher import Labels, Sample
from s3t.video import Clip, View, uniform_grid
from s3t.video.edits import spliced

SECONDS_APART = (0.6, 6.0)  # the range of a splice's mean time between frames


@dataclass
class Scene:
    """The samples that can teach one state in one recording."""

    recording: Clip
    windows: dict[str, list[Sample]] = field(default_factory=dict)
    """By the name of their clip, in order of time."""
    frames: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """By their value."""

    @property
    def changes(self) -> int:
        """Within its windows."""
        return sum(one.value != other.value for own in self.windows.values() for one, other in pairwise(own))


@dataclass(frozen=True)
class Shots:
    """Frames of one recording, with the value that each shows and the time that the model is told."""

    recording: Clip
    frames: Sequence[int]
    values: tuple[str, ...]
    times: Sequence[float]

    def view(self) -> View:
        """It lasts as a clip does whose first and last frames these are."""
        frame_rate = self.recording.num_frames / self.recording.duration
        timing = View(
            self.recording,
            indices=tuple(self.frames),
            times=tuple(self.times),
            duration=self.times[-1] + 1 / frame_rate,
            clock_indices=tuple(round(time * frame_rate) for time in self.times),
        )
        return spliced([(self.recording, frame) for frame in self.frames], like=timing)


def find_scenes(clips: Sequence[Clip], labels: Labels, state: State) -> dict[str, Scene]:
    """Each clip's scene, by the clip's name. A clip with fewer than two sure samples has none."""
    by_recording: dict[str, Scene] = {}
    by_clip = {}
    for clip in clips:
        sure = [sample for sample in labels[state][clip.name] if sample.is_sure]
        if len(sure) < 2:
            continue
        scene = by_clip[clip.name] = by_recording.setdefault(clip.recording.digest, Scene(clip.recording))
        scene.windows[clip.name] = sure
        for sample in sure:
            scene.frames[str(sample.value)].append(sample.frame)
    return by_clip


def real_window(scene: Scene, clip_name: str, length: int, rng: Random) -> Shots:
    """Evenly spaced samples from most of a clip, at their real times."""
    samples = scene.windows[clip_name]
    spare = max(0, len(samples) - length)
    samples = samples[rng.randint(0, spare // 3) : len(samples) - rng.randint(0, spare // 3)]
    chosen = [samples[index] for index in uniform_grid(len(samples), length)]
    times = [round(sample.time - chosen[0].time, 3) for sample in chosen]
    return Shots(scene.recording, [each.frame for each in chosen], tuple(str(each.value) for each in chosen), times)


def random_walk(possible: Sequence[str], length: int, rng: Random) -> tuple[str, ...]:
    """So many values, with any number of changes."""
    most_changes = rng.choice([length // 2, length - 1]) if len(possible) > 1 else 0
    change_points = rng.sample(range(1, length), rng.randint(0, most_changes))
    values = [rng.choice(possible)]
    for index in range(1, length):
        others = [value for value in possible if value != values[-1]]
        values.append(rng.choice(others) if index in change_points else values[-1])
    return tuple(values)


def splice(scene: Scene, length: int, rng: Random) -> Shots:
    """The scene's frames in a random order. The times are random too, or the student would learn to count on them."""
    values = random_walk(list(scene.frames), length, rng)
    frames = [rng.choice(scene.frames[value]) for value in values]

    mean_gap = math.exp(rng.uniform(*map(math.log, SECONDS_APART)))
    unevenness = rng.choice([0, 0.6])
    gaps = [mean_gap * rng.uniform(1 - unevenness, 1 + unevenness) for _ in range(length - 1)]
    times = [round(time, 3) for time in accumulate(gaps, initial=0.0)]
    return Shots(scene.recording, frames, values, times)

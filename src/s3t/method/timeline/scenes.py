"""What the student is shown: real windows, and splices of one scene's frames in a new order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from random import Random

from s3t.timeline.teacher import Labels, Sample
from s3t.tracking.states import State
from s3t.video import Clip, View, uniform_grid
from s3t.video.edits import spliced

MOST_SECONDS_APART = 5.0  # a splice's mean time between frames
SHARE_WITH_GAPS = 0.7
GAPS_PER_VIEW = 2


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
        """The number of changes within its windows."""
        return sum(one.value != other.value for own in self.windows.values() for one, other in pairwise(own))

    def least_seconds_apart(self, most_frames: int) -> float:
        """One second, unless its clips are too short for that.

        Some prompts name frames by whole seconds. If names often repeat, the student learns to find a row's frame by
        its distance instead of its name, and that fails at lengths which it has not seen.
        """
        shortest = min(own[-1].time - own[0].time for own in self.windows.values())
        return min(1.0, shortest / (most_frames - 1))


@dataclass(frozen=True)
class Shots:
    """Frames of one recording, with the value that each shows and the time that the model is told."""

    recording: Clip
    frames: Sequence[int]
    values: tuple[str, ...]
    times: Sequence[float]
    position_gaps: tuple[int, ...] = ()

    def view(self) -> View:
        """It lasts as a clip does whose first and last frames these are."""
        frame_rate = self.recording.num_frames / self.recording.duration
        timing = View(
            self.recording,
            indices=tuple(self.frames),
            times=tuple(self.times),
            duration=self.times[-1] + 1 / frame_rate,
            clock_indices=tuple(round(time * frame_rate) for time in self.times),
            position_gaps=self.position_gaps,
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


def real_window(scene: Scene, clip_name: str, length: int, least_apart: float, rng: Random) -> Shots:
    """Evenly spaced samples from most of a clip, at their real times."""
    samples = scene.windows[clip_name]
    spare = max(0, len(samples) - length)
    samples = samples[rng.randint(0, spare // 3) : len(samples) - rng.randint(0, spare // 3)]
    frames_that_fit = 1 + int((samples[-1].time - samples[0].time) / least_apart + 1e-6)
    length = min(length, max(2, frames_that_fit))
    chosen = [samples[index] for index in uniform_grid(len(samples), length)]
    times = [round(sample.time - chosen[0].time, 3) for sample in chosen]
    return Shots(scene.recording, [each.frame for each in chosen], tuple(str(each.value) for each in chosen), times)


def random_walk(possible: Sequence[str], length: int, rng: Random) -> tuple[str, ...]:
    """Draw `length` values, with any number of changes."""
    most_changes = rng.choice([length // 2, length - 1]) if len(possible) > 1 else 0
    change_points = rng.sample(range(1, length), rng.randint(0, most_changes))
    values = [rng.choice(possible)]
    for index in range(1, length):
        others = [value for value in possible if value != values[-1]]
        values.append(rng.choice(others) if index in change_points else values[-1])
    return tuple(values)


def splice(scene: Scene, length: int, least_apart: float, rng: Random) -> Shots:
    """The scene's frames in a random order. The times are random too, or the student would learn to count on them."""
    values = random_walk(list(scene.frames), length, rng)
    frames = [rng.choice(scene.frames[value]) for value in values]

    mean_apart = least_apart * (MOST_SECONDS_APART / least_apart) ** rng.random()
    unevenness = rng.choice([0, 0.6])
    intervals = [max(least_apart, mean_apart * rng.uniform(1 - unevenness, 1 + unevenness)) for _ in range(length - 1)]
    times = [round(time, 3) for time in accumulate(intervals, initial=0.0)]
    return Shots(scene.recording, frames, values, times)


def with_position_gaps(shots: Shots, longest: int, rng: Random) -> Shots:
    """Usually with its frames as far from the question as in a video of up to `longest` frames.

    So the student learns to look that far back, at the cost of a short view.
    """
    length = len(shots.frames)
    if rng.random() > SHARE_WITH_GAPS:
        return shots
    places = rng.choices(range(length), k=GAPS_PER_VIEW)
    skipped = Counter(rng.choices(places, k=rng.randint(0, max(0, longest - length))))
    return replace(shots, position_gaps=tuple(skipped[place] for place in range(length)))

"""What the student is shown: real windows, and splices of one scene's frames in a new order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from s3t.method.timeline.answering import a_second_apart
from s3t.method.timeline.timelines import Sample
from s3t.video import Clip, View, uniform_grid
from s3t.video.edits import Shot, spliced

MOST_SECONDS_APART = 5.0  # between the frames of a real window


@dataclass(frozen=True)
class Shots:
    """Some frames, with the value that each shows."""

    frames: Sequence[Shot]
    values: tuple[str, ...]
    times: Sequence[float] | None = None
    """The real times, for a real window."""

    def view(self) -> View:
        first_clip, _ = self.frames[0]
        untimed = View.of(first_clip, [0] * len(self.frames))
        return spliced(self.frames, like=untimed.at_times(self.times) if self.times else a_second_apart(untimed))


class Scene:
    """The frames that can teach one state in one timeline."""

    def __init__(self, samples: Mapping[str, Sequence[Sample]], recordings: Mapping[str, Clip]) -> None:
        """Both go by the names of the clips. The `recordings` show the state's zone."""
        self.samples = samples
        self.recordings = recordings
        self.frames: dict[str, list[Shot]] = defaultdict(list)  # by their value
        for name, own in samples.items():
            for sample in own:
                self.frames[str(sample.value)].append((recordings[name], sample.frame))

    def splice(self, length: int, rng: Random) -> Shots:
        """The scene's frames in a random order."""
        values = tuple(rng.choices(list(self.frames), k=length))  # so that no row can be told from the one before
        return Shots([rng.choice(self.frames[value]) for value in values], values)

    def real_window(self, clip_name: str, length: int, rng: Random) -> Shots:
        """Evenly spaced samples at their real times, as a tool other than s3t would show them to the adapter."""
        samples = self.samples[clip_name]
        seconds = (length - 1) * rng.uniform(1, MOST_SECONDS_APART)
        start = rng.uniform(samples[0].time, max(samples[0].time, samples[-1].time - seconds))
        inside = [sample for sample in samples if sample.time >= start]
        inside = [sample for sample in inside if sample.time <= inside[0].time + seconds]
        chosen = [inside[index] for index in uniform_grid(len(inside), length)]
        frames = [(self.recordings[clip_name], sample.frame) for sample in chosen]
        times = [round(sample.time - chosen[0].time, 3) for sample in chosen]
        return Shots(frames, tuple(str(sample.value) for sample in chosen), times)

"""Labelling footage with the base model's own readings of single frames, as `track` does.

Clips are read one at a time, into plain JSON that a run can store. All the windows of one recording are then labelled
together, since correcting a model's bias takes more readings than a short window has.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from s3t.storage.files import Json
from s3t.timeline.journals import picture_from_json, picture_to_json
from s3t.timeline.labelling import label_samples, scores_of
from s3t.timeline.reader import Reader
from s3t.timeline.recording import Recording, choose_samples, frame_at
from s3t.timeline.states import Example, State
from s3t.timeline.visibility import judge_visibility
from s3t.video import Clip

Examples = Mapping[State, Mapping[str, Sequence[Example]]]
"""For each state, its examples by the name of their clip. Their times are in the whole recording."""


@dataclass(frozen=True)
class Sample:
    """One moment of a recording, with one state's value."""

    time: float
    frame: int
    """The frame that was read for it, which looks the same as the one at `time`."""
    value: str | None
    """After smoothing. None where the view is dark, blocked or doubtful."""
    is_sure: bool
    """Whether the frame shows that value by itself, so that it can teach."""


Labels = dict[State, dict[str, list[Sample]]]
"""For each state, the samples of each clip, by the clip's name."""


def span_of(clip: Clip) -> tuple[float, float]:
    """The clip's start and end in its recording, in seconds."""
    where = clip.whereabouts()
    return where.get("start", 0.0), where.get("end", clip.duration)


def sample_interval(clip: Clip, frames: int) -> float:
    """A second, or a half, a quarter and so on: the longest that reads twice as many frames as the student sees."""
    wanted = 1.05 * clip.duration / (2 * frames)  # a clip of 7.96 s counts as one of 8
    return float(min(1, 2 ** math.floor(math.log2(wanted))))


def read_clip(reader: Reader, clip: Clip, states: Sequence[State], every: float, examples: Examples) -> Json:
    """Every state's reading of a frame `every` so many seconds, and of the clip's examples."""
    # Frames go by their numbers in the whole recording, so that the cache has each once, whatever window it is in.
    recording = Recording(clip.recording, states, reader, folder=None)
    samples = choose_samples(clip.recording, every, *span_of(clip))
    lines = [
        {
            "time": time,
            "picture": picture_to_json(recording.picture(frame)),
            "readings": [recording.probabilities(state, frame).tolist() for state in states],
        }
        for time, frame in zip(samples.times, recording.read_samples(samples.frames), strict=True)
    ]
    known = []
    for index, state in enumerate(states):
        for example in examples.get(state, {}).get(clip.name, ()):
            frame = frame_at(clip.recording, example.time)
            recording.read_frames(state, [frame])
            reading = recording.probabilities(state, frame).tolist()
            known.append({"state": index, "reading": reading, "value": state.values.index(example.value)})
    return {"every": samples.every, "samples": lines, "examples": known}


def label_clips(clips: Sequence[Clip], readings: Mapping[str, Json], states: Sequence[State]) -> Labels:
    """`readings` has what `read_clip` returned, by the clip's name."""
    together: dict[tuple[str, float], list[Clip]] = defaultdict(list)
    for clip in clips:
        together[clip.recording.digest, readings[clip.name]["every"]].append(clip)

    labels: Labels = {state: {} for state in states}
    for (_, every), windows in together.items():
        own = [readings[clip.name] for clip in windows]
        for index, state in enumerate(states):
            by_time = _label_recording(own, state, index, every)
            for clip, reading in zip(windows, own, strict=True):
                labels[state][clip.name] = [by_time[line["time"]] for line in reading["samples"]]
    return labels


def _label_recording(windows: Sequence[Json], state: State, state_index: int, every: float) -> dict[float, Sample]:
    lines = dict(sorted({line["time"]: line for window in windows for line in window["samples"]}.items()))
    pictures = [picture_from_json(line["picture"]) for line in lines.values()]
    readings = np.array([line["readings"][state_index] for line in lines.values()], np.float32)  # samples × values
    examples = [
        (scores_of(np.array(example["reading"], np.float32)), example["value"])
        for window in windows
        for example in window["examples"]
        if example["state"] == state_index
    ]
    visibility = judge_visibility(pictures, every)
    labelling = label_samples(state, readings, pictures, visibility, every=every, examples=examples)

    # Smoothing also labels a flicker or a covered frame, by its neighbours. In a splice those are gone.
    agrees = labelling.probabilities.argmax(axis=1) == labelling.labels
    is_sure = agrees & ~visibility.is_dark & ~visibility.is_covered
    return {
        time: Sample(time, picture.same_as, state.values[label] if label >= 0 else None, bool(sure))
        for time, picture, label, sure in zip(lines, pictures, labelling.labels, is_sure, strict=True)
    }

"""Labelling footage with the base model's own readings of single frames, as `track` does.

Clips are read one at a time, into plain JSON that a run can store. All the windows of one recording are then labelled
together, since correcting a model's bias takes more readings than a short window has.
"""

import math
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from s3t.errors import S3TError
from s3t.storage.files import Json
from s3t.tracking.examples import Examples as ExamplesByFrame
from s3t.tracking.examples import assign_examples
from s3t.tracking.features import FEATURES, SIDE, describe, look_the_same, thumbnail_of
from s3t.tracking.footage import Footage
from s3t.tracking.journals import rounded
from s3t.tracking.pictures import PICTURE_SIDE
from s3t.tracking.reader import Reader
from s3t.tracking.sampling import Samples, choose_samples
from s3t.tracking.states import State
from s3t.tracking.student import label_samples
from s3t.tracking.teacher import form_opinion, is_unlisted
from s3t.tracking.zones import WHOLE_FRAME
from s3t.video import Clip, Frames

STORED_SIZE = (16, 12)  # the width and height of the picture that is kept of each sample

Examples = Mapping[State, Mapping[str, ExamplesByFrame]]
"""For each state, its examples by the name of the clip with which they are read."""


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


def examples_by_clip(states: Sequence[State], clips: Sequence[Clip]) -> Examples:
    """An example names a recording and a time in it. It is read with the first of `clips` from that recording."""
    if zoned := [state.name for state in states if state.zone != WHOLE_FRAME]:
        raise S3TError(f"Training shows whole frames, so '{zoned[0]}' can't have `crop` or `ignore`. Crop the footage.")
    found: dict[State, dict[str, ExamplesByFrame]] = {state: {} for state in states}
    for state in (state for state in states if state.examples):
        first_clips = {clip.recording.digest: clip.name for clip in reversed(clips)}
        found[state] = {first_clips[digest]: own for digest, own in assign_examples(state, clips).items() if own}
    return found


def read_clip(reader: Reader, clip: Clip, states: Sequence[State], every: float, examples: Examples) -> Json:
    """Every state's reading of a frame `every` so many seconds, and of the clip's examples.

    A frame that looks like the last one that was read gets that one's reading. Comparing with that frame, and not with
    the one just before, lets a slow change add up until it shows.
    """
    # Frames go by their numbers in the whole recording, so that the cache has each once, whatever window it is in.
    recording = clip.recording
    samples = choose_samples(recording, every, *span_of(clip))
    own_examples = [examples.get(state, {}).get(clip.name, {}) for state in states]
    frames = sorted(set(samples.frames).union(*own_examples))

    pictures: dict[int, Json] = {}
    source: tuple[int, Frames] | None = None
    for frame, picture in zip(frames, recording.read(frames, *recording.size_within(PICTURE_SIDE)), strict=True):
        thumbnail = thumbnail_of(picture)
        if source is None or not look_the_same(thumbnail, source[1]):
            source = frame, thumbnail
        colours = cv2.resize(thumbnail, STORED_SIZE, interpolation=cv2.INTER_AREA)
        pictures[frame] = {"same_as": source[0], "colours": b64encode(colours.tobytes()).decode()}
    readings = dict(reader.read(recording, {picture["same_as"]: states for picture in pictures.values()}))

    def line(frame: int, time: float) -> Json:
        by_state = readings[pictures[frame]["same_as"]]
        return {"time": time, "picture": pictures[frame], "readings": [rounded(by_state[state]) for state in states]}

    known = [
        {"state": index, "value": states[index].values.index(example.value), "sample": line(frame, example.time)}
        for index, own in enumerate(own_examples)
        for frame, example in own.items()
    ]
    return {"every": samples.every, "samples": list(map(line, samples.frames, samples.times)), "examples": known}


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
    by_time = {line["time"]: line for window in windows for line in window["samples"]}
    values = {}
    for example in (each for window in windows for each in window["examples"] if each["state"] == state_index):
        line = example.get("sample") or _read_most_alike(list(by_time.values()), state_index, example["reading"])
        by_time.setdefault(line["time"], line)
        values[line["time"]] = state.values[example["value"]]
    times = sorted(by_time)
    lines = [by_time[time] for time in times]

    # From here on, a sample's number stands for its frame.
    thumbnails = [_thumbnail(line["picture"]) for line in lines]
    features = np.frombuffer(b"".join(map(describe, thumbnails)), FEATURES)
    samples = Samples(times, list(range(len(times))), times, times[0], times[-1] + every, every)
    footage = Footage(samples, features, lambda numbers: (thumbnails[number] for number in numbers))
    readings = {number: line["readings"][state_index] for number, line in enumerate(lines)}
    opinion = form_opinion(footage, state, readings, as_they_are=True)
    labelling = label_samples(footage, state, opinion, {times.index(time): value for time, value in values.items()})

    # Smoothing also labels a flicker, by its neighbours. In a splice those are gone.
    own_labels = dict(zip(opinion.read.tolist(), opinion.labels.tolist(), strict=True))
    labelled = {}
    for number, (line, guess) in enumerate(zip(lines, labelling.guesses.tolist(), strict=True)):
        is_seen = labelling.reasons[number] in ("", "unsettled") and not is_unlisted(readings[number])
        is_sure = is_seen and (bool(values) or own_labels.get(number) == guess)
        value = state.values[guess] if is_seen else None
        labelled[line["time"]] = Sample(line["time"], line["picture"]["same_as"], value, is_sure)
    return labelled


def _read_most_alike(lines: Sequence[Json], state_index: int, reading: list[float]) -> Json:
    """Earlier runs stored an example's reading without its frame. The sample that reads most like it stands in."""
    return min(lines, key=lambda line: float(np.abs(np.subtract(line["readings"][state_index], reading)).sum()))


def _thumbnail(picture: Json) -> Frames:
    width, height = STORED_SIZE
    colours = np.frombuffer(b64decode(picture["colours"]), np.uint8).reshape(height, width, 3)
    return np.asarray(cv2.resize(colours, (SIDE, SIDE)), np.uint8)

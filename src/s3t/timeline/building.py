"""From a recording whose samples have been read to each state's timeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from s3t.timeline.bias import KnownFrame
from s3t.timeline.labelling import Labelling, Unknown, label_samples, scores_of
from s3t.timeline.recording import Recording, Samples, frame_at
from s3t.timeline.refining import Bracket, narrow
from s3t.timeline.segments import Segment, Timeline, summarise
from s3t.timeline.smoothing import Run, runs_of
from s3t.timeline.states import UNKNOWN, Example, State
from s3t.timeline.visibility import judge_visibility
from s3t.video import Clip

SUITABLE_MASS = 0.3


@dataclass(frozen=True)
class Tracked:
    """A timeline with what it was made from."""

    timeline: Timeline
    state: State
    clip: Clip
    samples: Samples
    readings: NDArray[np.float32]
    """Samples × values, as the model gave them."""
    labelling: Labelling
    was_read: list[bool]
    """False for a sample that took the reading of an earlier one that looks the same."""


def build_timeline(
    recording: Recording, samples: Samples, state: State, examples: Sequence[Example] = (), smoothing: float = 1
) -> Tracked:
    """It reads the examples' frames too, and some between the samples."""
    pictures = [recording.picture(frame) for frame in samples.frames]
    readings = np.stack([recording.probabilities(state, frame) for frame in samples.frames])
    labelling = label_samples(
        state,
        readings,
        pictures,
        judge_visibility(pictures, samples.every),
        every=samples.every,
        smoothing=smoothing,
        examples=_read_examples(recording, state, examples),
    )
    runs = runs_of(np.maximum(labelling.labels, -1))  # every kind of unknown is one value
    edges = [samples.start, *_times_between(runs, recording, samples, state, labelling), samples.end]
    segments = [
        _segment(run, round(start, 3), round(end, 3), state, labelling)
        for run, (start, end) in zip(runs, pairwise(edges), strict=True)
    ]
    mass = round(float(np.median(readings.sum(axis=1))), 3)
    notes = [*labelling.correction.notes, *_warnings(segments, examples, mass)]
    timeline = summarise(recording.clip.name, state, segments, every=samples.every, mass=mass, notes=notes)
    was_read = [recording.source(frame) == frame for frame in samples.frames]
    return Tracked(timeline, state, recording.clip, samples, readings, labelling, was_read)


def _read_examples(recording: Recording, state: State, examples: Sequence[Example]) -> list[KnownFrame]:
    frames = [frame_at(recording.clip, example.time) for example in examples]
    recording.read_frames(state, frames)
    return [
        (scores_of(recording.probabilities(state, frame)), state.values.index(example.value))
        for frame, example in zip(frames, examples, strict=True)
    ]


def _times_between(
    runs: Sequence[Run], recording: Recording, samples: Samples, state: State, labelling: Labelling
) -> list[float]:
    """When each run gives way to the next. An unknown stretch reaches halfway to the samples beside it."""
    brackets = {
        after.start: Bracket(samples.frames[after.start - 1], samples.frames[after.start], before.value, after.value)
        for before, after in pairwise(runs)
        if before.value >= 0 and after.value >= 0
    }
    narrow(list(brackets.values()), recording, state, labelling.correction)
    times = []
    for run in runs[1:]:
        last_before, first_after = samples.times[run.start - 1 : run.start + 1]
        halfway = (last_before + first_after) / 2
        times.append(brackets[run.start].time(recording.clip) if run.start in brackets else halfway)
    return times


def _segment(run: Run, start: float, end: float, state: State, labelling: Labelling) -> Segment:
    if run.value < 0:
        commonest = -np.bincount(-labelling.labels[run.samples]).argmax()
        return Segment(start, end, UNKNOWN, 0.0, Unknown(int(commonest)).name.lower())
    confidence = labelling.probabilities[run.samples, run.value].mean()
    return Segment(start, end, state.values[run.value], round(float(confidence), 3))


def _warnings(segments: Sequence[Segment], examples: Sequence[Example], mass: float) -> list[str]:
    warnings = []
    if mass < SUITABLE_MASS:
        warnings.append(
            f"The question suits this model badly: the values hold only {mass:.0%} of its probability, so it would"
            " rather say something else. Reword the question, or use the words that `s3t ask` answers it with."
        )
    if all(segment.reason == "doubtful" for segment in segments):
        warnings.append("The model can't decide between the values. Give an --example, or reword the question.")
    for example in examples:
        found = next((each.value for each in segments if each.start <= example.time < each.end), example.value)
        if found != example.value:
            warnings.append(
                f"The example at {example.time:g} s is '{example.value}', but the timeline has '{found}' there. The"
                " model may not see the difference: reword the question, or try --crop."
            )
    return warnings

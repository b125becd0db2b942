"""The frames that teach, with their values. A run stores them once, so that it resumes on the very same labels."""

import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from s3t.messages import NothingToTeach, S3TError, counted, listing, log
from s3t.method.timeline.timelines import Labelled, Sample, Timelines
from s3t.storage.files import write_text
from s3t.storage.text import read_json
from s3t.tracking.sampling import seconds_to_nearest
from s3t.tracking.states import State
from s3t.video import Clip

LABELS = "labels.json"
MAX_BYTES = 2**30


class TeachingFrames(BaseModel):
    """One timeline's share of the labels."""

    state: str
    samples: dict[str, list[Sample]]
    """Each clip's samples by its name, in order of time."""

    @property
    def values(self) -> set[str | None]:
        return {sample.value for own in self.samples.values() for sample in own}


class RunLabels(BaseModel):
    """A run's `labels.json`."""

    format_version: int = 1
    source: str
    """A hash of the readings and the answers that they were made from."""
    has_answers: bool
    clips: int
    timelines: list[TeachingFrames]

    @classmethod
    def read(cls, run: Path) -> "RunLabels":
        try:
            return cls.model_validate(read_json(run / LABELS, MAX_BYTES))
        except ValidationError:
            raise S3TError(f"{run / LABELS} is damaged. Delete it, and the same command writes it again.") from None

    def write(self, run: Path) -> None:
        write_text(run / LABELS, self.model_dump_json())


def make_labels(timelines: Timelines, clips: Sequence[Clip], student_frames: int) -> RunLabels:
    """Label the clips, say what was found, and refuse a state that has no change to learn from."""
    by_name = {clip.name: clip for clip in clips}
    labelled = timelines.for_training(clips)
    teaching = []
    for state in timelines.states:
        own = [each for each in labelled if each.state == state]
        found = [_teaching_frames(each, by_name, student_frames) for each in own if each.is_settled]
        if not any(len(each.values) > 1 for each in found):
            raise _nothing_to_teach(timelines, state, own)
        values = [value for value in state.values if any(value in each.values for each in found)]
        changes = counted(sum(each.changes for each in own), "change")
        log.info("The training footage has %s of '%s', with the values %s.", changes, state.name, ", ".join(values))
        teaching += [each for each in found if each.samples]
    if unsettled := [f"{each.video}: {each.state.name}" for each in labelled if not each.is_settled]:
        log.warning(
            "%d of %d timelines are not settled, so they teach nothing. `%s` settles them.%s",
            *(len(unsettled), len(labelled), timelines.review_command, listing(unsettled, 5)),
        )
    if advice := _where_to_answer(labelled):
        log.warning(
            "The footage that is trained on has too few answers of its own, so only its surest frames teach. For"
            " more, answer at these times with `%s`, and train into a new folder.%s",
            *(timelines.review_command, advice),
        )
    source = timelines.digest(clips)
    return RunLabels(source=source, has_answers=timelines.has_answers(), clips=len(clips), timelines=teaching)


def _nothing_to_teach(timelines: Timelines, state: State, labelled: Sequence[Labelled]) -> NothingToTeach:
    problem = f"There is nothing to teach about '{state.name}'"
    if not all(each.is_settled for each in labelled):
        return timelines.unsettled(problem, labelled)
    return NothingToTeach(
        f"{problem}: no change of it is sure within the footage that is trained on. Use footage in which it changes."
        f" If it does change there, answer for a few of those frames with `{timelines.review_command}`."
        + _where_to_answer(labelled)
    )


def _where_to_answer(labelled: Sequence[Labelled]) -> str:
    """A line for each timeline that is settled as a whole, but not by the footage that is trained on."""
    lines = [
        f"{each.video}, {each.state.name}: {', '.join(f'{time:g}' for time in each.review[:6])} s"
        for each in labelled
        if each.is_settled and each.review
    ]
    return listing(lines, 5)


def _teaching_frames(labelled: Labelled, clips: dict[str, Clip], student_frames: int) -> TeachingFrames:
    samples = {}
    for name, own in labelled.samples.items():
        interval = min(1.0, clips[name].duration / student_frames)
        if kept := _thinned([sample for sample in own if sample.is_sure], interval):
            samples[name] = kept
    return TeachingFrames(state=labelled.state.name, samples=samples)


def _thinned(samples: Sequence[Sample], interval: float) -> list[Sample]:
    """Every frame must be encoded, and those that the model has read are already. Others only fill the gaps."""
    kept: list[Sample] = []
    for _, group in groupby(samples, lambda sample: sample.value):
        stretch = list(group)
        own = [sample for sample in stretch if sample.is_read] or [stretch[len(stretch) // 2]]
        gaps = seconds_to_nearest(np.array([each.time for each in stretch]), np.array([each.time for each in own]))
        last_time = -math.inf
        for sample, gap in zip(stretch, gaps, strict=True):
            if min(gap, sample.time - last_time) >= interval:
                own.append(sample)
                last_time = sample.time
        kept += sorted(own, key=lambda sample: sample.time)
    return kept

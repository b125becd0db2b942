"""What a step teaches: one view of one state, questions about the states, and a summary to draw a conclusion from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Self

from pydantic import Field, model_validator

from s3t.method.anchor import AnchoredSettings
from s3t.method.base import Plan
from s3t.method.settings import FilePath
from s3t.method.timeline.answering import a_second_apart
from s3t.method.timeline.questions.drawing import TimelineQuestion, draw_question, random_walk
from s3t.method.timeline.questions.kinds import KINDS, Goal, Series
from s3t.method.timeline.questions.phrases import Phrases
from s3t.method.timeline.timelines import Sample
from s3t.schema import Schema
from s3t.video import MAX_FRAMES, Clip, View, uniform_grid
from s3t.video.edits import Shot, spliced

SHORTEST = 2  # frames in a view
MOST_SECONDS_APART = 5.0  # between the frames of a real window
STILL_SHARE = 0.3  # of its turns that a timeline with one value takes. It has less to teach than the others.
LONGEST_DRILL = 12


class LessonSettings(Schema):
    """How the teacher reads, and what a step teaches."""

    every: float | None = Field(default=None, ge=0.001)
    """With `states`, the seconds between the samples of the timelines, as in `track`."""
    questions: int = Field(default=12, ge=1, le=64)
    """Questions about the states that are only restated, beside the one that is traced on the step's view."""
    drills: int = Field(default=1, ge=1, le=64)
    """Summaries without a video, on whose conclusions the cross-entropy is taken too."""
    other_questions: int = Field(default=5, ge=1, le=64)
    """Questions about anything else, on which the student learns to open no trace."""
    real_share: float = Field(default=0.1, ge=0, le=1)
    """The share of the views that are real windows. The rest are splices."""
    growth_steps: int = Field(default=20, ge=0)
    """Views start short, and reach `student_frames` after so many steps."""


class TimelineSettings(AnchoredSettings):
    states: FilePath | None = None
    timelines: FilePath | None = None
    """A folder that `track` wrote."""
    student_frames: int = Field(default=4, ge=2, le=MAX_FRAMES)
    """The most frames in a view, and so in a window where the adapter is used."""
    max_answer_tokens: int = Field(default=4, ge=1, le=4096)
    """The length of the base's replies on which the anchor is measured."""
    timeline: LessonSettings = LessonSettings()

    @model_validator(mode="after")
    def _has_one_source_of_labels(self) -> Self:
        if self.states is None and self.timelines is None:
            raise ValueError("'timelines' or 'states' is required: a folder that `s3t track` wrote, or a states file")
        if self.timelines and (self.states or self.timeline.every):
            raise ValueError("the folder in 'timelines' has its own states and samples. Leave out 'states' and 'every'")
        return self


class FrameBank:
    """The frames of one timeline that can teach its state. Views are drawn with the value of each of their frames."""

    def __init__(self, samples: Mapping[str, Sequence[Sample]], recordings: Mapping[str, Clip]) -> None:
        """Both mappings go by the names of the clips. The `recordings` show the state's zone."""
        self.samples = samples
        self.recordings = recordings
        self.by_value: dict[str, list[Shot]] = defaultdict(list)
        for name, own in samples.items():
            for sample in own:
                self.by_value[str(sample.value)].append((recordings[name], sample.frame))

    def splice(self, length: int, rng: Random) -> tuple[View, tuple[str, ...]]:
        """Frames in a random order, so that no row can be told from the one before."""
        values = tuple(rng.choices(list(self.by_value), k=length))
        shots = [rng.choice(self.by_value[value]) for value in values]
        return spliced(shots, like=a_second_apart(_blank_view(shots))), values

    def real_window(self, clip_name: str, length: int, rng: Random) -> tuple[View, tuple[str, ...]]:
        """Evenly spaced samples at their real times, as a tool other than s3t would show them to the adapter."""
        samples = self.samples[clip_name]
        seconds = (length - 1) * rng.uniform(1, MOST_SECONDS_APART)
        start = rng.uniform(samples[0].time, max(samples[0].time, samples[-1].time - seconds))
        inside = [sample for sample in samples if sample.time >= start]
        inside = [sample for sample in inside if sample.time <= inside[0].time + seconds]
        chosen = [inside[index] for index in uniform_grid(len(inside), length)]
        shots = [(self.recordings[clip_name], sample.frame) for sample in chosen]
        times = [round(sample.time - chosen[0].time, 3) for sample in chosen]
        return spliced(shots, like=_blank_view(shots).at_times(times)), tuple(str(sample.value) for sample in chosen)


def _blank_view(shots: Sequence[Shot]) -> View:
    first_clip, _ = shots[0]
    return View.of(first_clip, [0] * len(shots))


@dataclass(frozen=True, kw_only=True)
class Lesson(Plan):
    """A plan whose answer follows from the `series` of values that its view shows."""

    course: "Course"
    goal: Goal
    series: Series


class Course:
    """All that can be taught about one state."""

    def __init__(self, phrases: Phrases, banks: Sequence[FrameBank], settings: TimelineSettings) -> None:
        self.phrases = phrases
        self.state = phrases.state
        self.banks = {name: bank for bank in banks for name in bank.samples}  # by the names of their clips
        self.settings = settings
        found = {value for bank in banks for value in bank.by_value}
        self.values = tuple(value for value in self.state.values if value in found)
        self.changing_clips = [name for name, bank in self.banks.items() if len(bank.by_value) > 1]

    def lesson(self, clip_name: str, step: int, rng: Random) -> Lesson:
        """A lesson on this clip's timeline, or on another if it has too little to teach."""
        is_still = clip_name in self.banks and len(self.banks[clip_name].by_value) == 1
        if clip_name not in self.banks or (is_still and rng.random() > STILL_SHARE):
            clip_name = rng.choice(self.changing_clips)
        bank = self.banks[clip_name]

        # Short views are quicker to learn from. In use, a window has over half of the frames, and usually all.
        grown = min(1, step / max(1, self.settings.timeline.growth_steps))
        longest = max(SHORTEST, round(self.settings.student_frames * (0.25 + 0.75 * grown)))
        length = rng.choice([longest, longest, rng.randint(max(SHORTEST, longest // 2), longest)])
        is_real = rng.random() < self.settings.timeline.real_share
        view, values = bank.real_window(clip_name, length, rng) if is_real else bank.splice(length, rng)
        series = Series(values, self.values)
        question = self._question(series, rng)
        return Lesson(view, question.prompt(rng), course=self, goal=question.goal, series=series)

    def question(self, rng: Random) -> TimelineQuestion:
        """A question to restate. It may name any of the state's values, whether or not the footage has them."""
        possible = rng.choice([self.values, self.values, self.state.values])
        return self._question(random_walk(possible, rng.randint(SHORTEST, 6), rng), rng)

    def drill(self, rng: Random) -> tuple[Goal, Series]:
        """A goal and a series whose conclusion follows from the summary alone, without the rows."""
        series = random_walk(self.values, min(self.settings.student_frames, LONGEST_DRILL), rng)
        while (goal := self._question(series, rng).goal).kind.needs_rows:
            continue
        return goal, series

    def _question(self, series: Series, rng: Random) -> TimelineQuestion:
        while True:  # the number of changes can always be asked for
            (kind,) = rng.choices(KINDS, [kind.weight for kind in KINDS])
            if question := draw_question(kind, series, self.phrases, rng):
                return question

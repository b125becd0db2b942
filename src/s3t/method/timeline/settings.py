"""The settings of the method `timeline`."""

from typing import Self

from pydantic import Field, model_validator

from s3t.method.anchor import AnchoredSettings
from s3t.method.settings import FilePath
from s3t.schema import Schema
from s3t.video import MAX_FRAMES


class LessonSettings(Schema):
    """How the teacher reads, and what a step teaches."""

    every: float | None = Field(default=None, ge=0.001)
    """With `states`, the seconds between the samples of the timelines, as in `track`."""
    questions: int = Field(default=12, ge=1, le=64)
    """Questions about the states that are only restated, beside the one that is traced on the step's view."""
    drills: int = Field(default=1, ge=1, le=64)
    """Conclusions that are drawn from a written order of values, with no video."""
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

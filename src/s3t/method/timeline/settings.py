"""The settings of the method `timeline`."""

from pydantic import Field

from s3t.method.anchor import AnchoredSettings
from s3t.method.settings import FilePath
from s3t.schema import Schema
from s3t.video import MAX_FRAMES


class LessonSettings(Schema):
    """How the teacher reads, and what a step teaches."""

    every: float | None = Field(default=None, ge=0.001)
    """The seconds between the frames that the teacher reads. By default, at most 1 and half the student's."""
    questions: int = Field(default=4, ge=1, le=64)
    """About the states, on each view. The first is answered in full, and the others only restated."""
    drills: int = Field(default=6, ge=1, le=64)
    """Conclusions that are drawn from a written order of values, with no video."""
    other_questions: int = Field(default=8, ge=1, le=64)
    """About anything else, on which the student is held to the base at every second step."""
    hidden_anchor: float = Field(default=2, ge=0)
    """The weight of `d_hidden`, the relative change of the last hidden states over those questions."""
    layer_anchor: float = Field(default=60, ge=0)
    """The weight of `d_layers`, the relative change of each adapted layer's output on ordinary inputs."""
    settling_share: float = Field(default=0.1, ge=0, le=1)
    """Of the steps, at the end. Each of them is anchored, on a full-length view, and adds closed questions."""
    closed_questions: int = Field(default=16, ge=1, le=64)
    """In a settling step. Each asks for a letter or a number."""
    tie_anchor: float = Field(default=1, ge=0)
    """The weight of `d_ties`, the drift between answers that the base finds about as likely."""
    real_share: float = Field(default=0.2, ge=0, le=1)
    """Of the views. The rest are splices."""
    growth_steps: int = Field(default=100, ge=0)
    """Views start short, and reach `student_frames` after so many steps."""


class TimelineSettings(AnchoredSettings):
    states: FilePath
    student_frames: int = Field(default=8, ge=2, le=MAX_FRAMES)
    """The most in a view. It is also the adapter's default where it is used."""
    max_answer_tokens: int = Field(default=32, ge=1, le=4096)
    """Of the base's replies to other questions."""
    timeline: LessonSettings = LessonSettings()

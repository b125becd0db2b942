"""Self-distillation's settings. The defaults are the paper's."""

from typing import Self

from pydantic import Field, model_validator

from s3t.method import base
from s3t.method.anchor import AnchoredSettings
from s3t.method.settings import FrameCount, Text
from s3t.schema import Schema
from s3t.video import MAX_FRAMES


class Budget(Schema):
    """Every `window` steps, the teacher gains `stride` frames if the mean d_pos is low, and loses them if high."""

    low: float = Field(default=0.004, ge=0)
    high: float = Field(default=0.007, le=1)
    window: int = Field(default=20, ge=1)
    stride: int = Field(default=4, ge=1)
    min_frames: FrameCount = 16
    max_frames: FrameCount = 48

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low > self.high or self.min_frames > self.max_frames:
            raise ValueError("low must not be above high, nor min_frames above max_frames")
        return self


class Detector(Schema):
    """Where the event detector (App. G) looks for changes."""

    frames: int = Field(default=40, ge=2, le=MAX_FRAMES)
    """The uniform grid that windows are cut from."""
    window: int = Field(default=2, ge=1, le=32)
    """Grid frames on each side of a candidate time."""

    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        if self.frames < 2 * self.window:
            raise ValueError("frames must be at least twice window")
        return self


class DistillationSettings(AnchoredSettings):
    """The five parts go by their names in `parts.BUILT_IN`."""

    teacher_frames: FrameCount = 24

    student_view: str = "uniform"
    teacher_view: str = "stretch"
    probe_schedule: str = "full-state"
    answer: str = "student"
    objective: str = "jsd"

    probe: Text | None = None
    """A question that replaces the full-state probe."""
    change_probes: tuple[Text, ...] = ()
    """Questions that replace the six about changes."""
    teacher_scales: tuple[FrameCount, ...] = Field(default=(16, 32, 48), min_length=1)
    """The budgets that the multi-scale teacher averages, or that the router picks from."""

    budget: Budget = Budget()
    detector: Detector = Detector()

    @model_validator(mode="after")
    def _views_are_possible(self) -> Self:
        if self.student_view == "frame-order" and self.student_frames < 4:
            raise ValueError("frame-order needs student_frames of at least 4")
        if self.teacher_view in ("stretch", "nested", "event-aware") and self.teacher_frames < self.student_frames:
            raise ValueError(
                f"teacher_frames ({self.teacher_frames}) is below student_frames ({self.student_frames}), so the"
                " teacher would see less than the student. Raise it"
            )
        return self


Turn = base.Turn[DistillationSettings]

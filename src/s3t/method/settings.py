"""The method's settings. The defaults are the paper's."""

import math
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from s3t.schema import Schema
from s3t.video import MAX_FRAMES

FrameCount = Annotated[int, Field(ge=1, le=MAX_FRAMES)]
Text = Annotated[str, Field(pattern=r"\S", max_length=10_000)]
LedgerQuestion = Literal[
    "count_direction", "net_change", "added_count", "removed_count", "count_order",
    "commonest_event", "absent_event", "first_event",
]  # fmt: skip


class Anchor(Schema):
    beta: float = Field(default=0.05, ge=0)
    """At the first step."""
    kappa: float = Field(default=0.06, gt=0, le=1)
    eta: float = Field(default=0.05, ge=0, le=10)
    """0 holds β fixed."""
    c: float = Field(default=3, gt=0, le=50)
    beta_min: float = Field(default=1e-3, ge=0)
    beta_max: float = Field(default=5, ge=0)

    @model_validator(mode="after")
    def _starts_in_bounds(self) -> Self:
        if self.eta and not self.beta_min <= self.beta <= self.beta_max:
            raise ValueError("beta must lie from beta_min to beta_max, unless eta is 0, which holds it fixed")
        return self

    def next_beta(self, beta: float, d_ref: float) -> float:
        """Eq. 5."""
        if not self.eta:
            return beta
        delta = (d_ref - self.kappa) / self.kappa
        return min(max(beta * math.exp(self.eta * min(max(delta, -self.c), self.c)), self.beta_min), self.beta_max)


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
    frames: int = Field(default=40, ge=2, le=MAX_FRAMES)
    """The uniform grid that windows are cut from."""
    window: int = Field(default=2, ge=1, le=32)
    """Grid frames on each side of a candidate time."""

    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        if self.frames < 2 * self.window:
            raise ValueError("frames must be at least twice window")
        return self


class LedgerSettings(Schema):
    frames: int = Field(default=4, ge=2, le=MAX_FRAMES)
    """The uniform grid that stands for each clip."""
    smoothing: float = Field(default=5, gt=0)
    """The ridge penalty. Near 0 the readings stay as they are."""
    steadiness: float = Field(default=5, ge=0)
    """How much a change in the count under a slight zoom weighs, against an error in fitting the readings."""
    gain: float = Field(default=1.7, gt=0, le=10)
    """On changes in the count, which a model understates."""
    tally: float = Field(default=0.3, ge=0, le=2)
    """The shift for one standard deviation of the count, as a share of a patch's length. At 0 vision stays frozen."""
    questions: tuple[LedgerQuestion, ...] = Field(default=get_args(LedgerQuestion), min_length=1)
    exercises: int = Field(default=10, ge=1, le=1000)
    """Taught questions that are recorded with each view."""
    anchors: int = Field(default=4, ge=1, le=1000)
    """Anchor questions that are recorded with each view."""
    questions_per_step: int = Field(default=16, ge=1, le=1000)
    reading_weight: float = Field(default=1, ge=0)
    damping: float = Field(default=0.01, gt=0)
    true_counts: bool = False
    """Supervised: take the entries from StateGen's logs."""


class MethodSettings(Schema):
    method: Literal["paper", "ledger"] = "paper"
    student_frames: FrameCount = 12
    teacher_frames: FrameCount = 24
    max_answer_tokens: int = Field(default=48, ge=1, le=4096)

    student_view: str = "uniform"
    teacher_view: str = "stretch"
    probe_schedule: str = "full-state"
    answer: str = "student"
    objective: str = "jsd"

    probe: Text | None = None
    """Replaces the full-state probe."""
    change_probes: tuple[Text, ...] = ()
    """Replace the six change questions."""
    subject: Text | None = None
    """Rewords the paper's probes, which are about coloured balls."""
    teacher_scales: tuple[FrameCount, ...] = Field(default=(16, 32, 48), min_length=1)
    """The budgets that the multi-scale teacher averages, or that the router picks from."""

    anchor: Anchor = Anchor()
    budget: Budget = Budget()
    detector: Detector = Detector()
    ledger: LedgerSettings = LedgerSettings()

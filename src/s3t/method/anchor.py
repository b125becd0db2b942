"""The anchor (Eq. 5): a weight β on the drift from the base, which rises and falls to hold that drift at κ."""

import math
from collections.abc import Mapping, Sequence
from typing import Self, TypeVar

from pydantic import Field, model_validator

from s3t.method.base import WINDOW, Method, Parts
from s3t.method.settings import MethodSettings
from s3t.schema import Schema
from s3t.storage.files import Json


class Anchor(Schema):
    """The constants of β's controller, named by the paper's symbols."""

    beta: float = Field(default=0.05, ge=0)
    """The weight at the first step."""
    kappa: float = Field(default=0.06, gt=0, le=1)
    eta: float = Field(default=0.05, ge=0, le=10)
    """The rate at which β moves. 0 holds it fixed."""
    c: float = Field(default=3, gt=0, le=50)
    beta_min: float = Field(default=1e-3, ge=0)
    beta_max: float = Field(default=5, ge=0)

    @model_validator(mode="after")
    def _starts_in_bounds(self) -> Self:
        if self.eta and not self.beta_min <= self.beta <= self.beta_max:
            raise ValueError("beta must lie from beta_min to beta_max, unless eta is 0, which holds it fixed")
        return self

    def next_beta(self, beta: float, d_ref: float) -> float:
        if not self.eta:
            return beta
        delta = (d_ref - self.kappa) / self.kappa
        return min(max(beta * math.exp(self.eta * min(max(delta, -self.c), self.c)), self.beta_min), self.beta_max)


class AnchoredSettings(MethodSettings):
    anchor: Anchor = Anchor()


A = TypeVar("A", bound=AnchoredSettings)


class AnchoredMethod(Method[A]):
    """A method whose loss has `self.beta` times a measure named `d_ref`."""

    def __init__(self, settings: A, parts: Parts | None = None) -> None:
        super().__init__(settings, parts)
        self.state["beta"] = settings.anchor.beta

    @property
    def beta(self) -> float:
        return float(self.state["beta"])

    def after_step(self, means: Mapping[str, float], *, was_taken: bool) -> Json:
        """β follows the mean `d_ref` over the step's clips. The metrics get the β that the step used."""
        used = self.beta
        if was_taken:
            self.state["beta"] = self.settings.anchor.next_beta(used, means["d_ref"])
        return {"beta": used}

    def symptoms(self, history: Sequence[Json]) -> list[str]:
        """β at its lower bound is normal, and at its upper bound is not."""
        anchor = self.settings.anchor
        recent = history[-WINDOW:]
        if anchor.eta and len(recent) == WINDOW and all(line["beta"] >= anchor.beta_max for line in recent):
            return ["β is saturated: the anchor can't hold d_ref at κ. Lower optimizer.lr or raise anchor.beta_max."]
        return []

"""The settings of a training run. The defaults are the paper's."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BeforeValidator, Field, model_validator

from s3t.method.base import Method, Parts
from s3t.method.recipes import load_recipe
from s3t.method.registry import is_supervised, method_of, without_other_methods
from s3t.method.settings import FrameCount, MethodSettings
from s3t.schema import Schema
from s3t.settings import ModelSettings
from s3t.storage.files import Json, StrPath
from s3t.video import PoolSettings
from s3t.video.finding import exists

Trackers = Annotated[
    tuple[Literal["tensorboard", "wandb", "mlflow"], ...],
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
]

# A resumed run may change these. The model and the clips are held to their hashes instead of their names.
FREE_ON_RESUME = {
    *("steps", "recipe", "skip_bad", "columns", "trackers", "examples"),
    *("checkpoint_every", "keep_last", "keep_every"),
    *("eval_every", "eval_data", "eval_benchmark", "eval_frames"),
    *("model", "revision", "clips", "dtype", "trust_remote_code"),
    *("device", "device_map", "gradient_checkpointing", "cache", "fast_path", "int16", "frame_rate"),
}


class OptimizerSettings(Schema):
    """AdamW's settings. The learning rate is constant unless it warms up or decays."""

    lr: float = Field(default=1.5e-5, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    grad_clip: float = Field(default=1.0, gt=0)
    half_life: int | None = Field(default=None, ge=1)
    """The rate halves every this many steps. It doesn't depend on the run's length, so a run can be extended."""
    linear_decay: bool = False
    """Whether the rate falls linearly toward 0 at the run's last step."""
    warmup: int = Field(default=0, ge=0)
    """The number of steps in which the rate rises linearly to `lr`."""
    hold: int = Field(default=0, ge=0)
    """The number of steps after the warm-up before the rate starts to fall."""

    @model_validator(mode="after")
    def _has_one_decay(self) -> Self:
        if self.linear_decay and self.half_life:
            raise ValueError("half_life and linear_decay are two schedules for the learning rate. Set only one")
        return self

    def lr_at(self, steps_taken: int, total_steps: int) -> float:
        """The rate for the next step of a run."""
        if steps_taken < self.warmup:
            return self.lr * (steps_taken + 1) / self.warmup
        decay_start = self.warmup + self.hold
        if steps_taken <= decay_start:
            return self.lr
        if self.linear_decay:
            return self.lr * max(0, total_steps - steps_taken) / max(1, total_steps - decay_start)
        if self.half_life:
            return self.lr * math.pow(0.5, (steps_taken - decay_start) / self.half_life)
        return self.lr


class TrainSettings(MethodSettings, PoolSettings, ModelSettings):
    """The run's own keys. `build` and `resolve` return a subclass that has the chosen method's as well."""

    clips: str | None = None
    recipe: str = "paper"
    steps: int = Field(default=3000, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**63)
    optimizer: OptimizerSettings = OptimizerSettings()

    checkpoint_every: int = Field(default=50, ge=1)
    keep_last: int = Field(default=2, ge=2)
    keep_every: int | None = Field(default=None, ge=1)
    eval_every: int | None = Field(default=None, ge=1)
    eval_data: str | None = None
    eval_benchmark: str = "stategen"
    eval_frames: FrameCount | None = None
    """Without it, held-out questions get `student_frames`."""
    examples: int = Field(default=2, ge=0)
    """The number of clips whose views and answers are kept for the report."""
    trackers: Trackers = ()

    @model_validator(mode="after")
    def _check_held_out(self) -> Self:
        if bool(self.eval_every) != bool(self.eval_data):
            raise ValueError("eval_every and eval_data go together. Set both, with held-out questions, or neither")
        return self

    @classmethod
    def resolve(cls, recipe: StrPath, overrides: Mapping[str, Any] | None, **given: object) -> Self:
        """Layer the recipe, then the overrides, then the arguments that aren't None."""
        loaded = load_recipe(recipe)
        arguments = {key: str(value) for key, value in given.items() if value is not None}
        return cls.build({"recipe": loaded.name}, loaded.settings, overrides or {}, arguments)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate with the chosen method's settings mixed in. Other methods' keys are dropped."""
        method = method_of(values)
        joined = _joined(method.Settings)
        return cast(Self, super(TrainSettings, joined).checked(without_other_methods(values, method)))

    def new_method(self, parts: Parts | None = None) -> Method[Any]:
        """The method that these settings name, with any `parts` of the user's own."""
        return method_of({"method": self.method})(self, parts)

    @property
    def supervised(self) -> bool:
        """Whether the run reads labels: its method says so, or is given a question file."""
        values = self.model_dump()
        questions = values.get("questions")
        has_question_file = isinstance(questions, str | Path) and exists(questions)
        return is_supervised(values) or has_question_file

    def of_model(self) -> ModelSettings:
        """The model's settings alone, for evaluating it as it was trained."""
        return ModelSettings.among(self.model_dump(exclude_unset=True))

    def shareable(self) -> Json:
        """All settings but `trust_remote_code`, which is for whoever runs the command to decide."""
        return self.model_dump(mode="json", exclude={"trust_remote_code"})

    def pinned(self) -> Json:
        """The settings that a resumed run may not change."""
        method = method_of({"method": self.method})
        return self.model_dump(mode="json", exclude={*FREE_ON_RESUME, *method.movable})

    def keeps(self, step: int) -> bool:
        """Whether this step's checkpoint stays when later ones come."""
        return any(every and step % every == 0 for every in (self.keep_every, self.eval_every))


@cache
def _joined(method_settings: type[MethodSettings]) -> type[TrainSettings]:
    """A subclass of `TrainSettings` that has one method's settings too."""
    bases = (TrainSettings,) if method_settings is MethodSettings else (method_settings, TrainSettings)
    return type(TrainSettings.__name__, bases, {"__module__": __name__})

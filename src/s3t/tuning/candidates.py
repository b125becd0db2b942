"""The runs that `tune` trains, and the adapters that it then chooses among."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from s3t.adapters.loading import USUAL_FRAMES, default_frames
from s3t.adapters.soups import FROZEN_STRENGTH, VISION_STRENGTH, soup
from s3t.messages import S3TError
from s3t.method.recipes import load_recipe
from s3t.method.registry import method_of, takes_questions
from s3t.schema import merge
from s3t.storage.files import Json, StrPath
from s3t.storage.hashes import slug
from s3t.training.preflight import check_launch
from s3t.training.settings import TrainSettings

CHECKPOINTS_PER_RUN = 3
CLIPS = "training-clips.jsonl"
LABELLED_CLIPS = "labelled-clips.jsonl"
LABELLED_QUESTIONS = "labelled-questions.jsonl"


@dataclass(frozen=True)
class RecipeRun:
    """One recipe's training."""

    folder: Path
    recipe: StrPath
    overrides: Json

    @cached_property
    def settings(self) -> TrainSettings:
        return TrainSettings.resolve(self.recipe, self.overrides)

    def with_overrides(self, **more: object) -> Self:
        return replace(self, overrides=self.overrides | more)

    @property
    def needs_labels(self) -> bool:
        """Whether the recipe learns from the question file."""
        return "questions" in self.overrides

    def with_timelines(self, folder: Path) -> Self:
        """A run that would track the states by itself takes these timelines instead."""
        if "states" not in self.overrides:
            return self
        overrides = merge(self.overrides, {"states": None, "timelines": str(folder), "timeline": {"every": None}})
        return replace(self, overrides=overrides)

    @cached_property
    def usual_frames(self) -> int | None:
        """The number of frames that the run's adapters work best at, if they have one."""
        return default_frames(self.settings.new_method().requirements())

    @property
    def checkpoints(self) -> dict[str, str]:
        """`RUN@STEP` for each checkpoint that the run keeps, by its name as a candidate."""
        settings = self.settings
        steps = [step for step in range(1, settings.steps) if settings.keeps(step)] + [settings.steps]
        return {f"{settings.recipe} at step {step}": f"{self.folder}@{step}" for step in steps}


@dataclass(frozen=True)
class PlannedSoup:
    """A candidate that is mixed from others."""

    folder: Path
    ingredients: list[str]
    strength: float

    def make(self) -> None:
        soup(self.ingredients, self.folder, strength=self.strength)


def plan_runs(
    recipes: Sequence[StrPath], out: Path, settings: Mapping[str, Any], frames: int | None
) -> tuple[list[RecipeRun], int]:
    """The runs, and the number of frames that was asked for, or else that they are trained on."""
    runs = [_plan_run(recipe, out, settings, frames) for recipe in recipes]
    if not runs or len({run.folder for run in runs}) < len(runs):
        raise S3TError("--recipes needs one or more recipes with different names, as in paper,paper-alternating.")
    if frames is not None:
        return runs, frames
    usual = {run.usual_frames for run in runs if run.usual_frames}
    if len(usual) > 1:
        raise S3TError(
            f"These recipes train on different numbers of frames ({sorted(usual)}). Choose one with --frames."
        )
    return runs, usual.pop() if usual else USUAL_FRAMES


def _plan_run(source: StrPath, out: Path, settings: Mapping[str, Any], frames: int | None) -> RecipeRun:
    recipe = load_recipe(source)
    overrides = merge(settings, {"window": None})  # the lists of clips hold the windows already
    overrides.pop("questions", None)  # a recipe may read only the training split's
    with_recipe = merge(recipe.settings, overrides)
    for key in {"states", "timelines"}.difference(method_of(with_recipe).Settings.model_fields):
        overrides.pop(key, None)  # they judge it all the same
    if takes_questions(with_recipe):
        overrides["questions"] = str(out / LABELLED_QUESTIONS)
        overrides["clips"] = str(out / LABELLED_CLIPS)
    else:
        overrides["clips"] = str(out / CLIPS)

    run = RecipeRun(out / "runs" / slug(recipe.name), source, overrides)
    # With a linear decay, the run is made to be good at its end alone, so earlier checkpoints are no candidates.
    if not run.settings.optimizer.linear_decay and not run.settings.keep_every:
        run = run.with_overrides(keep_every=math.ceil(run.settings.steps / CHECKPOINTS_PER_RUN))
    if frames is not None and frames < (run.usual_frames or 0) and "student_frames" not in overrides:
        run = run.with_overrides(student_frames=frames)
    check_launch(run.settings)
    return run


def plan_soups(runs: Sequence[RecipeRun], out: Path) -> dict[str, PlannedSoup]:
    """Soups of the runs' last adapters, or of a lone run's checkpoints: the mean, and the paper's stronger one."""
    mixable = [run for run in runs if not run.usual_frames]
    if len(mixable) == 1:
        name = f"{mixable[0].settings.recipe}'s checkpoints"
        ingredients = list(mixable[0].checkpoints.values())
    else:
        name = " and ".join(run.settings.recipe for run in mixable)
        ingredients = [f"{run.folder}@{run.settings.steps}" for run in mixable]
    if len(ingredients) < 2:
        return {}
    stronger = VISION_STRENGTH if any(run.settings.lora.vision for run in mixable) else FROZEN_STRENGTH
    return {
        f"soup of {name} at strength {strength:g}": PlannedSoup(out / "soups" / f"{strength:g}", ingredients, strength)
        for strength in (1.0, stronger)
    }

"""The runs that `tune` trains, and the adapters that it then chooses among."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s3t.adapters.needs import USUAL_FRAMES, default_frames
from s3t.adapters.soups import FROZEN_STRENGTH, VISION_STRENGTH, soup
from s3t.errors import S3TError
from s3t.method.recipes import load_recipe
from s3t.method.registry import method_of, takes_questions
from s3t.schema import merge
from s3t.storage.files import Json, StrPath, slug
from s3t.training.preflight import check_launch
from s3t.training.settings import TrainSettings

CHECKPOINTS = 3
CLIPS = "training-clips.jsonl"
LABELLED_CLIPS = "labelled-clips.jsonl"
LABELLED_QUESTIONS = "labelled-questions.jsonl"


@dataclass(frozen=True)
class Run:
    """One recipe's training."""

    folder: Path
    recipe: StrPath
    overrides: Json

    @property
    def settings(self) -> TrainSettings:
        """The recipe with the overrides."""
        return TrainSettings.resolve(self.recipe, self.overrides)

    @property
    def needs_labels(self) -> bool:
        """Whether it learns from the question file."""
        return "questions" in self.overrides

    @property
    def usual_frames(self) -> int | None:
        """The number of frames that its adapters work best at, if they have one."""
        return default_frames(self.settings.new_method().requirements())

    @property
    def checkpoints(self) -> dict[str, str]:
        """Those that it keeps, by their names as candidates."""
        settings = self.settings
        steps = [step for step in range(1, settings.steps) if settings.keeps(step)] + [settings.steps]
        return {f"{settings.recipe} at step {step}": f"{self.folder}@{step}" for step in steps}


@dataclass(frozen=True)
class Soup:
    """A candidate that is mixed from others."""

    folder: Path
    ingredients: list[str]
    strength: float

    def make(self) -> None:
        """Write its folder."""
        soup(self.ingredients, self.folder, strength=self.strength)


def plan_runs(
    recipes: Sequence[StrPath], out: Path, settings: Mapping[str, Any], frames: int | None
) -> tuple[list[Run], int]:
    """The runs, and the number of frames that every candidate and the base are shown."""
    runs = []
    for source in recipes:
        recipe, overrides = load_recipe(source), merge(settings, {"window": None})  # the lists hold the windows
        overrides.pop("questions", None)
        if "states" not in method_of(merge(recipe.settings, overrides)).Settings.model_fields:
            overrides.pop("states", None)  # they judge it all the same
        if takes_questions(merge(recipe.settings, overrides)):
            overrides["questions"] = str(out / LABELLED_QUESTIONS)
        overrides["clips"] = str(out / (LABELLED_CLIPS if "questions" in overrides else CLIPS))
        run = Run(out / "runs" / slug(recipe.name), source, overrides)
        if not run.settings.optimizer.linear_decay:  # or else the run is made to be good at its end alone
            overrides["keep_every"] = run.settings.keep_every or -(-run.settings.steps // CHECKPOINTS)
        if frames is not None and run.usual_frames:
            overrides.setdefault("student_frames", frames)
        check_launch(run.settings)
        runs.append(run)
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


def plan_soups(runs: Sequence[Run], out: Path) -> dict[str, Soup]:
    """Of the runs' last adapters, or of a lone run's checkpoints: their plain mean, and the paper's stronger one."""
    mixable = [run for run in runs if not run.usual_frames]
    if len(mixable) == 1:
        ingredients, name = list(mixable[0].checkpoints.values()), f"{mixable[0].settings.recipe}'s checkpoints"
    else:
        ingredients = [f"{run.folder}@{run.settings.steps}" for run in mixable]
        name = " and ".join(run.settings.recipe for run in mixable)
    stronger = VISION_STRENGTH if any(run.settings.lora.vision for run in mixable) else FROZEN_STRENGTH
    return {
        f"soup of {name} at strength {strength:g}": Soup(out / "soups" / f"{strength:g}", ingredients, strength)
        for strength in (1.0, stronger)
        if len(ingredients) > 1
    }

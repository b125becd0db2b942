"""What a study's YAML file says, and the scales that it can run at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import Field, model_validator

from s3t.messages import S3TError
from s3t.method.recipes import SHIPPED as RECIPES
from s3t.method.recipes import announce_trust, find_yaml
from s3t.method.settings import FrameCount
from s3t.schema import Schema, read_yaml
from s3t.storage.files import StrPath
from s3t.storage.hashes import slug

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("shipped/*.yaml"))}
BASE = "Base"
T = TypeVar("T")

Figures = float | dict[str, float] | None
"""The paper's scores: one for the first evaluation, or several by the name of an evaluation or a model."""


@dataclass(frozen=True)
class Scale:
    """How much of a study is run. None leaves a number as the study has it."""

    train_clips: int
    test_clips: int
    steps: int | None = None
    seeds: int | None = None
    videos: int | None = None
    """The most videos in an evaluation at over 24 frames, or on a real benchmark."""


SCALES = {
    "smoke": Scale(train_clips=2, test_clips=2, steps=2, seeds=2, videos=2),
    "small": Scale(train_clips=50, test_clips=100, steps=500, seeds=2, videos=40),
    "paper": Scale(train_clips=300, test_clips=100),
}


class StudyRow(Schema):
    """A recipe to train with each seed, or a soup of earlier rows."""

    name: str
    recipe: str = "paper"
    set: dict[str, Any] = Field(default_factory=dict)
    footage: bool = False
    """Train on the user's real footage instead of the study's clips."""
    seeds: tuple[int, ...] = ()
    soup: tuple[str, ...] = ()
    across_seeds: bool = False
    """Make one soup of all the seeds, instead of one for each seed."""
    strength: float | None = Field(default=None, ge=0)
    naive: bool = False
    shown: bool = True
    evaluations: tuple[str, ...] = ()
    """The names of the evaluations that score this row. By default, all do."""
    paper: Figures = None
    paper_axes: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """The paper's score on each of the study's `axes`, by the name of a model."""


class EvaluationSpec(Schema):
    """An evaluation that the rows are scored on."""

    name: str
    benchmark: str = "vstat"
    frames: FrameCount = 64
    control: str | None = None
    tasks: tuple[str, ...] = ()
    preset: str = "default"
    """StateGen's preset for generated clips, such as another look."""
    is_stand_in: bool = False
    """The study sets it, where generated clips take a benchmark's place."""
    where: tuple[str, str] | None = None
    """Keep one group of questions, as in `[cumulative, "true"]`."""
    against: str | None = None
    """Compare each row with itself on the evaluation of this name, such as a control, instead of with the base."""

    @property
    def folder(self) -> str:
        """The name of the records' folder. Evaluations that differ only in how records are used share it."""
        parts = ["eval", self.benchmark]
        if self.preset != "default":
            parts.append(self.preset)
        parts += [slug(task) for task in self.tasks]
        parts.append(str(self.frames))
        if self.control:
            parts.append(self.control)
        return "-".join(parts)


class StudySpec(Schema):
    """A study's file: every row is scored on every evaluation, unless it names some."""

    title: str = "Study"
    models: tuple[str, ...] = ()
    seeds: tuple[int, ...] = Field(default=(0,), min_length=1)
    rows: tuple[StudyRow, ...] = Field(min_length=1)
    evaluations: tuple[EvaluationSpec, ...] = Field(min_length=1)
    axes: tuple[str, ...] = ()
    """The axes of VSTAT, such as count, that get a column in the table."""
    train_clips: int | None = Field(default=None, ge=1)
    test_clips: int | None = Field(default=None, ge=1)
    """This and `train_clips` cap how many clips are generated, whatever the scale."""
    training_columns: bool = False
    baseline_columns: bool = False
    budget_map: bool = False
    paper_base: Figures = None
    paper_base_axes: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        earlier: set[str] = set()
        for row in self.rows:
            if row.name == BASE or row.name in earlier:
                raise ValueError(f"the row name '{row.name}' is taken")
            for name in row.soup:
                if name not in earlier:
                    raise ValueError(f"the soup '{row.name}' names '{name}', which is not a row above it")
            earlier.add(row.name)
        return self

    @model_validator(mode="after")
    def _check_evaluations(self) -> Self:
        if len({spec.name for spec in self.evaluations}) < len(self.evaluations):
            raise ValueError("two evaluations have the same name")
        for row in (StudyRow(name=BASE), *self.rows):
            specs = self.evaluations_of(row)
            names = {spec.name for spec in specs}
            for name in row.evaluations:
                if row.shown and name not in names:
                    raise ValueError(f"the row '{row.name}' names '{name}', which is not an evaluation here")
            for spec in specs:
                if spec.against and spec.against not in names:
                    raise ValueError(f"'{spec.name}' is against '{spec.against}', which '{row.name}' is not scored on")
        return self

    def evaluations_of(self, row: StudyRow) -> list[EvaluationSpec]:
        """The evaluations that score a row. A row that is only a soup's ingredient has none."""
        if not row.shown:
            return []
        return [spec for spec in self.evaluations if not row.evaluations or spec.name in row.evaluations]

    def figure(self, figures: Figures, model: str, spec: EvaluationSpec) -> float | None:
        """Look up the paper's score. A figure that names no evaluation belongs to the study's first."""
        if isinstance(figures, dict) and spec.name in figures:
            return figures[spec.name]
        if spec != self.evaluations[0]:
            return None
        return of_model(figures, model) if isinstance(figures, dict) else figures

    def choose_models(self, given: Sequence[str] | str) -> list[str]:
        """The models that the user named, or else the file's own."""
        if isinstance(given, str):
            return [given]
        if not given and not self.models:
            raise S3TError("Name the model to study with --model.")
        return list(given or self.models)


def of_model(by_model: Mapping[str, T], model: str) -> T | None:
    """Find a model's entry. A local folder matches a hub id whose last part is the folder's name."""
    return next((entry for name, entry in by_model.items() if Path(name).name == Path(model).name), None)


def load_plan(source: StrPath) -> StudySpec:
    """Read a shipped study by its name, or a file. Its recipes may lie beside it."""
    path = find_yaml("study", source, SHIPPED)
    plan = StudySpec.checked(read_yaml(path))
    rows = []
    for row in plan.rows:
        announce_trust(row.set, f"{path}, in the row '{row.name}',")
        recipe = find_yaml("recipe", row.recipe, RECIPES, path.parent)
        rows.append(row.model_copy(update={"recipe": str(recipe)}))
    return plan.model_copy(update={"rows": tuple(rows)})

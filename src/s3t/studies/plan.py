"""What a study's YAML file says, and the scales that it can run at."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from s3t.method.recipes import SHIPPED as RECIPES
from s3t.method.recipes import announce_trust, find_yaml
from s3t.method.settings import FrameCount
from s3t.schema import Schema, read_yaml
from s3t.storage.files import StrPath, slug

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("shipped/*.yaml"))}
BASE = "Base"

Figures = float | dict[str, float] | None
"""The paper's: one for the first evaluation, or several by the name of an evaluation or a model."""


@dataclass(frozen=True)
class Scale:
    """How much of a study is run. None leaves a number as the study has it."""

    train_clips: int
    test_clips: int
    steps: int | None = None
    seeds: int | None = None
    videos: int | None = None
    """For an evaluation at over 24 frames, or on a real benchmark."""


SCALES = {"smoke": Scale(2, 2, 2, 2, 2), "small": Scale(50, 100, 500, 2, 40), "paper": Scale(300, 100)}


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
    """One soup of all the seeds, instead of one for each."""
    strength: float | None = Field(default=None, ge=0)
    naive: bool = False
    shown: bool = True
    evaluations: tuple[str, ...] = ()
    """Only those of these names."""
    paper: Figures = None


class Test(Schema):
    """An evaluation that the rows are scored on."""

    name: str
    benchmark: str = "vstat"
    frames: FrameCount = 64
    control: str | None = None
    tasks: tuple[str, ...] = ()
    preset: str = "default"
    """Of generated clips, such as another look."""
    is_stand_in: bool = False
    """The study sets it, where generated clips take a benchmark's place."""
    where: tuple[str, str] | None = None
    """Keep one group of questions, as in `[cumulative, "true"]`."""
    against: str | None = None
    """Compare each row with itself on the evaluation of this name, such as a control, instead of with the base."""

    @property
    def folder(self) -> str:
        """Evaluations that differ only in how their records are used share it."""
        preset = self.preset * (self.preset != "default")
        parts = ["eval", self.benchmark, preset, *map(slug, self.tasks), str(self.frames), self.control]
        return "-".join(filter(None, parts))


class StudySpec(Schema):
    """A study's file: every row is scored on every evaluation, unless it names some."""

    title: str = "Study"
    models: tuple[str, ...] = ()
    seeds: tuple[int, ...] = Field(default=(0,), min_length=1)
    rows: tuple[StudyRow, ...] = Field(min_length=1)
    evaluations: tuple[Test, ...] = Field(min_length=1)
    axes: tuple[str, ...] = ()
    """Columns for VSTAT's axes, such as count."""
    train_clips: int | None = Field(default=None, ge=1)
    test_clips: int | None = Field(default=None, ge=1)
    """Each is the most that is generated, whatever the scale."""
    training_columns: bool = False
    baseline_columns: bool = False
    budget_map: bool = False
    paper_base: Figures = None
    notes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _rows_connect(self) -> Self:
        earlier = {BASE}
        for row in self.rows:
            if row.name in earlier:
                raise ValueError(f"the row name '{row.name}' is taken")
            if unknown := [name for name in row.soup if name not in earlier - {BASE}]:
                raise ValueError(f"the soup '{row.name}' names '{unknown[0]}', which is not a row above it")
            earlier.add(row.name)
        return self

    @model_validator(mode="after")
    def _evaluations_connect(self) -> Self:
        if len({test.name for test in self.evaluations}) < len(self.evaluations):
            raise ValueError("two evaluations have one name")
        for row in (StudyRow(name=BASE), *self.rows):
            names = {test.name for test in self.tests_of(row)}
            if row.shown and (unknown := [name for name in row.evaluations if name not in names]):
                raise ValueError(f"the row '{row.name}' names '{unknown[0]}', which is not an evaluation here")
            for test in self.tests_of(row):
                if test.against and test.against not in names:
                    raise ValueError(f"'{test.name}' is against '{test.against}', which '{row.name}' is not scored on")
        return self

    def tests_of(self, row: StudyRow) -> list[Test]:
        """None for a row that is only a soup's ingredient."""
        return [test for test in self.evaluations if row.shown and test.name in (row.evaluations or [test.name])]


def load_plan(source: StrPath) -> StudySpec:
    """A shipped study by its name, or a file. Recipes are looked for beside it too."""
    path = find_yaml("study", source, SHIPPED)
    plan = StudySpec.checked(read_yaml(path))
    for row in plan.rows:
        announce_trust(row.set, f"{path}, in the row '{row.name}',")
    rows = [
        row.model_copy(update={"recipe": str(find_yaml("recipe", row.recipe, RECIPES, path.parent))})
        for row in plan.rows
    ]
    return plan.model_copy(update={"rows": tuple(rows)})

"""A study's file together with the command's options, and the settings that follow for each row."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from s3t.benchmarks import BENCHMARKS, find_benchmark
from s3t.evaluation.arguments import CONTROLS
from s3t.messages import choose
from s3t.method.recipes import load_recipe
from s3t.method.registry import BUILT_IN, METHODS, takes_questions
from s3t.schema import Schema, merge
from s3t.settings import ModelSettings
from s3t.stategen.pool import PRESETS
from s3t.storage.files import Json, StrPath
from s3t.studies.plan import SCALES, EvaluationSpec, StudyRow, StudySpec, load_plan
from s3t.training.preflight import check_launch
from s3t.training.settings import TrainSettings

FOOTAGE = "footage"  # the name under which `--data` takes real training clips
TRAIN_CLIPS = "train-clips"
CHEAP_FRAMES = 24  # up to so many frames, every scale scores all of StateGen's held-out clips


class Study(Schema):
    """A plan with the command's options. It is plain JSON, so that a Slurm job can write the table from it."""

    plan: StudySpec
    folder: str
    models: tuple[str, ...]
    scale: str
    clips: str | None
    data: dict[str, str]
    settings: dict[str, Any]
    skip_missing: bool

    @classmethod
    def from_arguments(
        cls, source: StrPath, out: StrPath, *, models: Sequence[str] | str, seeds: Sequence[int], **options: Any
    ) -> Self:
        """Load a plan and check it. The `options` are the other keyword arguments of `s3t.dry_run_study`."""
        plan = load_plan(source)
        if seeds:
            plan = plan.model_copy(update={"seeds": tuple(seeds)})
        options["data"] = dict(options["data"] or {})
        options["settings"] = options["settings"] or {}
        plan = fit_to_data(plan, options["scale"], options["data"])
        options |= {"folder": out, "models": plan.choose_models(models)}

        as_stored = json.loads(json.dumps(options, default=str))  # paths become text, as a worker will see them
        study = cls.checked(as_stored | {"plan": plan})
        study._check_every_row()
        return study

    def _check_every_row(self) -> None:
        """Find a mistake in the last row before the first has trained for hours."""
        for spec in self.plan.evaluations:
            find_benchmark(spec.benchmark)
            if spec.control:
                choose("control", spec.control, CONTROLS)
            choose("preset", spec.preset, PRESETS)
        for row in self.trained_rows:
            settings = self.train_settings(row)
            settings.new_method()  # which checks the method's own settings
            check_launch(settings)

    @property
    def trained_rows(self) -> list[StudyRow]:
        return [row for row in self.plan.rows if not row.soup]

    @property
    def train_clips(self) -> int:
        """The number of training clips to generate."""
        most = SCALES[self.scale].train_clips
        return min(most, self.plan.train_clips or most)

    @property
    def test_clips(self) -> int:
        """The number of held-out clips to generate, for each preset."""
        most = SCALES[self.scale].test_clips
        return min(most, self.plan.test_clips or most)

    @property
    def skips_missing(self) -> bool:
        """Whether evaluations go on without missing videos. The setting `skip_bad` implies it."""
        return self.skip_missing or self.settings.get("skip_bad") in (True, "true")

    def model_settings(self, model: str) -> ModelSettings:
        """The settings with which every evaluation loads this model."""
        return ModelSettings.among(self.settings, {"model": model})

    @property
    def all_model_settings(self) -> list[ModelSettings]:
        """The settings of the evaluations and of each row, any of which may name a device."""
        return [self.model_settings(self.models[0]), *map(self.train_settings, self.trained_rows)]

    @property
    def wants_gpu(self) -> bool:
        return any(settings.device != "cpu" for settings in self.all_model_settings)

    @property
    def own_methods(self) -> dict[str, type]:
        """The methods that the rows use and that aren't built in, by name."""
        names = {self.train_settings(row).method for row in self.trained_rows}
        return {name: METHODS[name] for name in sorted(names - BUILT_IN)}

    def own_clips(self, row: StudyRow) -> str | None:
        """The user's clips for a row, or None if it trains on generated ones."""
        return self.data[FOOTAGE] if row.footage else self.clips

    def overrides(self, row: StudyRow) -> Json:
        """The settings that go over a row's recipe: the row's, then the scale's, then the command's."""
        values = {"examples": 1, **row.set}
        if steps := SCALES[self.scale].steps:
            values["steps"] = steps
        values |= self.settings

        # A recipe that needs labels gets those that lie with its clips.
        with_recipe = merge(load_recipe(row.recipe).settings, values)
        if takes_questions(with_recipe) and "questions" not in with_recipe:
            clips = self.own_clips(row) or Path(self.folder, TRAIN_CLIPS)
            values["questions"] = str(Path(clips, "questions.json"))
        return values

    def train_settings(self, row: StudyRow) -> TrainSettings:
        """A row's settings on the first model, without a seed or clips. Other models differ in the name alone."""
        return TrainSettings.resolve(row.recipe, self.overrides(row), model=self.models[0])

    def is_generated(self, spec: EvaluationSpec) -> bool:
        """Whether the study generates this evaluation's clips itself."""
        return spec.benchmark == "stategen" and ("stategen" not in self.data or spec.preset != "default")

    def video_limit(self, spec: EvaluationSpec) -> int | None:
        """The most videos that an evaluation scores at this scale, or None for all."""
        if spec.benchmark == "stategen" and spec.frames <= CHEAP_FRAMES:
            return None
        # A sample might miss the one group of questions that a line of the table is about.
        if any(other.where and other.folder == spec.folder for other in self.plan.evaluations):
            return None
        return SCALES[self.scale].videos


def fit_to_data(plan: StudySpec, scale: str, data: Mapping[str, StrPath]) -> StudySpec:
    """Change a plan so that it can run with this data, and add notes on what changed."""
    choose("scale", scale, SCALES)
    for name in data:
        choose("data name", name, {**BENCHMARKS, FOOTAGE: None})
    notes = [*plan.notes, f"Scale: {scale}."]

    evaluations = []
    for spec in plan.evaluations:
        if scale != "paper" and spec.benchmark not in data and find_benchmark(spec.benchmark).hub_id:
            notes.append(f"Held-out StateGen clips stand in for {spec.benchmark}.")
            spec = spec.model_copy(update={"benchmark": "stategen", "tasks": (), "where": None, "is_stand_in": True})
        evaluations.append(spec)

    rows = []
    left_out: set[str] = set()
    for row in plan.rows:
        lacks_footage = row.footage and FOOTAGE not in data
        if lacks_footage or left_out.intersection(row.soup):
            left_out.add(row.name)
            notes.append(f"'{row.name}' is left out: it needs real clips, from --data footage=FOLDER.")
        else:
            rows.append(row)

    distinct_notes = tuple(dict.fromkeys(notes))
    return plan.model_copy(update={"rows": tuple(rows), "evaluations": tuple(evaluations), "notes": distinct_notes})

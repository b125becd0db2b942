"""A study as a graph of pieces, and the lines of its table. Both follow from its options, without any work."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from s3t.benchmarks import BENCHMARKS, find_benchmark
from s3t.benchmarks.custom import FIRST_LIMIT
from s3t.errors import S3TError, choose
from s3t.evaluation.answering import CONTROLS
from s3t.method.recipes import load_recipe
from s3t.method.registry import takes_questions
from s3t.schema import Schema, merge
from s3t.settings import ModelSettings
from s3t.stategen.pool import FIRST_TEST_SEED, PRESETS
from s3t.storage.files import Json, StrPath, digest, slug
from s3t.studies.pieces import Piece
from s3t.studies.plan import BASE, SCALES, StudyRow, StudySpec, Test, load_plan
from s3t.training.preflight import check_launch
from s3t.training.settings import TrainSettings

FOOTAGE, TRAIN_CLIPS = "footage", "train-clips"


@dataclass(frozen=True)
class Line:
    """One line of the table: a row's seeds on one evaluation, as the pieces that they come from."""

    model: str
    row: StudyRow
    test: Test
    evaluations: list[Piece]
    against: list[Piece]
    """What Δ is against. There is none for the base."""
    runs: list[Piece]


class Study(Schema):
    """A plan with the command's options. It is plain JSON, so that a job can write the table."""

    plan: StudySpec
    folder: str
    models: tuple[str, ...]
    scale: str
    clips: str | None
    data: dict[str, str]
    settings: dict[str, Any]
    skip_missing: bool

    @classmethod
    def of(cls, source: StrPath, out: StrPath, options: Json) -> Self:
        """From `study`'s arguments. A mistake in the last row is found before the first has trained for hours."""
        plan, models, data = load_plan(source), options.pop("models"), dict(options.pop("data") or {})
        choose("scale", options["scale"], SCALES)
        if not (models := [models] if isinstance(models, str) else models or plan.models):
            raise S3TError("Name the model to study with --model.")
        for name in data:
            choose("data name", name, {**BENCHMARKS, FOOTAGE: None})
        plan = fitted(
            plan.model_copy(update={"seeds": tuple(options.pop("seeds")) or plan.seeds}), options["scale"], data
        )
        values = options | {"folder": out, "models": list(models), "data": data, "settings": options["settings"] or {}}
        study = cls.checked(json.loads(json.dumps(values, default=str)) | {"plan": plan})
        for test in plan.evaluations:
            find_benchmark(test.benchmark)
            choose("control", test.control or "blind", CONTROLS)
            choose("preset", test.preset, PRESETS)
        for row in plan.rows:
            if not row.soup:
                (settings := study.settings_of(row, study.models[0])).new_method()
                check_launch(settings)
        return study

    @property
    def train_clips(self) -> int:
        """How many are generated."""
        return min(most := SCALES[self.scale].train_clips, self.plan.train_clips or most)

    @property
    def test_clips(self) -> int:
        """How many are generated, for each preset."""
        return min(most := SCALES[self.scale].test_clips, self.plan.test_clips or most)

    @property
    def skips_missing(self) -> bool:
        """`skip_bad` has always implied it."""
        return self.skip_missing or self.settings.get("skip_bad") in (True, "true")

    def model_settings(self, model: str) -> ModelSettings:
        """For every evaluation of this model."""
        shared = {key: value for key, value in self.settings.items() if key in ModelSettings.model_fields}
        return ModelSettings.build(shared, {"model": model})

    def own_clips(self, row: StudyRow) -> str | None:
        """The user's, or None if the row trains on generated ones."""
        return self.data[FOOTAGE] if row.footage else self.clips

    def overrides(self, row: StudyRow) -> Json:
        """Over the row's recipe. A recipe that needs labels gets those of the generated clips."""
        steps = SCALES[self.scale].steps
        values = {"examples": 1, **row.set, **({"steps": steps} if steps else {}), **self.settings}
        whole = merge(load_recipe(row.recipe).settings, values)
        if takes_questions(whole) and "questions" not in whole:
            values["questions"] = str(Path(self.own_clips(row) or Path(self.folder, TRAIN_CLIPS), "questions.json"))
        return values

    def settings_of(self, row: StudyRow, model: str) -> TrainSettings:
        """Apart from the seed and the clips."""
        return TrainSettings.resolve(row.recipe, self.overrides(row), model=model)

    def is_generated(self, test: Test) -> bool:
        """Whether the study makes this evaluation's clips itself."""
        return test.benchmark == "stategen" and ("stategen" not in self.data or test.preset != "default")

    def limit(self, test: Test) -> int | None:
        """Of videos. An evaluation that a line takes one group from keeps them all."""
        is_split = any(other.where and other.folder == test.folder for other in self.plan.evaluations)
        return (
            SCALES[self.scale].videos if (test.frames > 24 or test.benchmark != "stategen") and not is_split else None
        )


def fitted(plan: StudySpec, scale: str, data: Mapping[str, StrPath]) -> StudySpec:
    """The plan as it can run with this data, with notes on what changed."""
    notes, tests = [*plan.notes, f"Scale: {scale}."], []
    for test in plan.evaluations:
        if scale != "paper" and test.benchmark not in data and find_benchmark(test.benchmark).hub_id:
            notes.append(f"Held-out StateGen clips stand in for {test.benchmark}.")
            test = test.model_copy(update={"benchmark": "stategen", "tasks": (), "where": None, "is_stand_in": True})
        tests.append(test)
    left_out: set[str] = set()
    for row in plan.rows:
        if (row.footage and FOOTAGE not in data) or left_out.intersection(row.soup):
            left_out.add(row.name)
            notes.append(f"'{row.name}' is left out: it needs real clips, from --data footage=FOLDER.")
    rows = tuple(row for row in plan.rows if row.name not in left_out)
    return plan.model_copy(update={"rows": rows, "evaluations": tuple(tests), "notes": tuple(dict.fromkeys(notes))})


class Inputs(Schema):
    """The state of the user's files when the study was started. A finished piece is checked again if they change."""

    models: dict[str, str] = Field(default_factory=dict)
    training: dict[str, str] = Field(default_factory=dict)
    """By a row's name: its clips, and any question file."""
    evaluations: dict[str, str] = Field(default_factory=dict)
    """By an evaluation's folder: its questions and videos, including those that are missing."""
    predates_completion: bool = False
    """Whether an earlier release began to score a sheet here. The other rows must then be scored as it did."""


class Graph:
    """Work that several lines share is one piece. Each piece comes after those that it needs."""

    def __init__(self, study: Study, inputs: Inputs | None = None, own_methods: Json | None = None) -> None:
        self.study = study
        self.own_methods = own_methods or {}
        self.inputs = inputs or Inputs()
        self.pieces: dict[str, Piece] = {}
        self.rows: dict[str, StudyRow] = {}
        """Of the runs, by their names."""
        self.tests: dict[str, Test] = {}
        """Of the evaluations, by their names."""
        self.lines = [line for model in study.models for line in self._lines(model)]

    def _add(self, kind: str, name: Path, arguments: Json, needs: list[Piece], also: object = None) -> Piece:
        arguments = arguments | {"out": str(self.study.folder / name)}
        # A recipe counts by its settings, since its path depends on where s3t is installed.
        inputs = digest(arguments | {"recipe": None}, [each.inputs for each in needs], also)[:16]
        needed_names = tuple(each.name for each in needs)
        piece = Piece(self.study.folder, name.as_posix(), kind, arguments, needed_names, inputs, self.own_methods)
        return self.pieces.setdefault(piece.name, piece)

    def _lines(self, model: str) -> Iterator[Line]:
        plan, home = self.study.plan, Path(slug(model) if len(self.study.models) > 1 else "")
        base = {test.name: [self._evaluation(model, test, home / slug(BASE), None)] for test in plan.evaluations}
        for test in plan.evaluations:
            yield Line(
                model,
                StudyRow(name=BASE, paper=plan.paper_base),
                test,
                base[test.name],
                base.get(test.against or "", []),
                [],
            )
        made: dict[str, dict[str, Piece]] = {}
        for row in plan.rows:
            folder = home / slug(row.name)
            made[row.name] = self._soups(row, folder, made) if row.soup else self._runs(row, folder, model)
            adapters = list(made[row.name].values())
            scores = {
                test.name: [self._evaluation(model, test, Path(each.name).parent, each) for each in adapters]
                for test in plan.tests_of(row)
            }
            for test in plan.tests_of(row):
                against = scores[test.against] if test.against else base[test.name]
                yield Line(model, row, test, scores[test.name], against, [] if row.soup else adapters)

    def _clips(self, name: str, first: int, count: int, preset: str = "default") -> Piece:
        return self._add("clips", Path(name), {"seeds": f"{first}-{first + count - 1}", "preset": preset}, [])

    def _runs(self, row: StudyRow, folder: Path, model: str) -> dict[str, Piece]:
        study, runs = self.study, {}
        needs = [] if study.own_clips(row) else [self._clips(TRAIN_CLIPS, 0, study.train_clips)]
        arguments = {"model": model, "clips": study.own_clips(row) or str(needs[0].folder), "recipe": row.recipe}
        also = [load_recipe(row.recipe).settings, self.inputs.models.get(model), self.inputs.training.get(row.name)]
        for seed in (row.seeds or study.plan.seeds)[: SCALES[study.scale].seeds]:
            own = arguments | {"seed": seed, "settings": study.overrides(row)}
            run = self._add("run", folder / f"seed-{seed}" / "run", own, needs, also)
            runs[f"seed-{seed}"], self.rows[run.name] = run, row
        return runs

    def _soups(self, row: StudyRow, folder: Path, made: Mapping[str, Mapping[str, Piece]]) -> dict[str, Piece]:
        ingredients = [made[name] for name in row.soup]
        shared = [seed for seed in ingredients[0] if all(seed in each for each in ingredients)]
        pots = {seed: [each[seed] for each in ingredients] for seed in shared}
        if row.across_seeds:
            pots = {"all-seeds": [piece for each in ingredients for piece in each.values()]}
        if not pots:
            raise S3TError(f"The rows in the soup '{row.name}' share no seed. Give them one, or set across_seeds.")
        how = {"strength": row.strength, "naive": row.naive}
        return {
            name: self._add("soup", folder / name / "soup", how | {"adapters": [str(each.folder) for each in pot]}, pot)
            for name, pot in pots.items()
        }

    def _evaluation(self, model: str, test: Test, folder: Path, adapter: Piece | None) -> Piece:
        study, needs = self.study, [adapter] if adapter else []
        if study.is_generated(test):
            name = "test-clips" + f"-{test.preset}" * (test.preset != "default")
            needs.append(self._clips(name, FIRST_TEST_SEED, study.test_clips, test.preset))
        arguments = {
            "benchmark": test.benchmark,
            "data": str(needs[-1].folder) if study.is_generated(test) else study.data.get(test.benchmark),
            "model": study.model_settings(model).model_dump(exclude_unset=True),
            "adapter": adapter and str(adapter.folder),
            "frames": test.frames,
            "control": test.control,
            "tasks": list(test.tasks),
            "limit": study.limit(test),
            "skip_missing": study.skips_missing,
        }
        if self.inputs.predates_completion and test.benchmark == "custom":
            arguments |= {"max_new_tokens": FIRST_LIMIT, "complete_answers": False}
        also = [self.inputs.models.get(model), self.inputs.evaluations.get(test.folder)]
        piece = self._add("evaluation", folder / test.folder, arguments, needs, also)
        self.tests[piece.name] = test
        return piece

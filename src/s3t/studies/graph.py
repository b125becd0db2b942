"""A study as a graph of jobs, and the lines of its table. Both follow from its options, without any work."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ConfigDict, Field

from s3t.messages import S3TError
from s3t.method.recipes import load_recipe
from s3t.schema import Schema
from s3t.stategen.pool import FIRST_TEST_SEED
from s3t.storage.files import Json
from s3t.storage.hashes import digest, slug
from s3t.studies.jobs import StudyJob
from s3t.studies.options import TRAIN_CLIPS, Study
from s3t.studies.plan import BASE, SCALES, EvaluationSpec, StudyRow

JobsBySeed = dict[str, StudyJob]
"""The jobs that make a row's adapters, by the name of each one's folder, such as `seed-0`."""


@dataclass(frozen=True)
class TableLine:
    """One line of the table: a row's seeds on one evaluation, as the jobs that they come from."""

    model: str
    row: StudyRow
    spec: EvaluationSpec
    evaluations: list[StudyJob]
    against: list[StudyJob]
    """The evaluations that Δ is measured against. The base has none, unless the spec names another evaluation."""
    runs: list[StudyJob]


class Fingerprints(Schema):
    """Hashes of the user's files when the study was started. A finished job is checked again if they change."""

    model_config = ConfigDict(extra="ignore")  # a queued Slurm job may hold those of another release

    models: dict[str, str] = Field(default_factory=dict)
    training: dict[str, str] = Field(default_factory=dict)
    """A hash of each row's clips and question file, by the row's name."""
    evaluations: dict[str, str] = Field(default_factory=dict)
    """A hash of each evaluation's questions and videos, including missing ones, by the name of its folder."""


class JobGraph:
    """All of a study's jobs by name, each after those that it needs. Work that several lines share is one job."""

    def __init__(self, study: Study, fingerprints: Fingerprints | None = None, own_methods: Json | None = None) -> None:
        self.study = study
        self.fingerprints = fingerprints or Fingerprints()
        self.own_methods = own_methods or {}
        self.jobs: dict[str, StudyJob] = {}
        self.row_of_run: dict[str, StudyRow] = {}
        self.spec_of_evaluation: dict[str, EvaluationSpec] = {}
        self.lines = [line for model in study.models for line in self._add_model(model)]

    def _add_model(self, model: str) -> Iterator[TableLine]:
        plan = self.study.plan
        model_folder = Path(slug(model)) if len(self.study.models) > 1 else Path()

        base_row = StudyRow(name=BASE, paper=plan.paper_base, paper_axes=plan.paper_base_axes)
        base_folder = model_folder / slug(BASE)
        base = {spec.name: [self._add_evaluation(model, spec, base_folder, None)] for spec in plan.evaluations}
        for spec in plan.evaluations:
            if not spec.is_stand_in and not spec.where and (score := plan.figure(plan.paper_base, model, spec)):
                (job,) = base[spec.name]
                self.jobs[job.name] = replace(job, papers_score=score)
            against = base[spec.against] if spec.against else []
            yield TableLine(model, base_row, spec, base[spec.name], against, runs=[])

        adapters_by_row: dict[str, JobsBySeed] = {}
        for row in plan.rows:
            folder = model_folder / slug(row.name)
            if row.soup:
                adapters = self._add_soups(row, folder, adapters_by_row)
                runs = []
            else:
                adapters = self._add_runs(row, folder, model)
                runs = list(adapters.values())
            adapters_by_row[row.name] = adapters

            evaluations = {
                spec.name: [self._add_evaluation(model, spec, folder / seed, job) for seed, job in adapters.items()]
                for spec in plan.evaluations_of(row)
            }
            for spec in plan.evaluations_of(row):
                against = evaluations[spec.against] if spec.against else base[spec.name]
                yield TableLine(model, row, spec, evaluations[spec.name], against, runs)

    def _add_runs(self, row: StudyRow, folder: Path, model: str) -> JobsBySeed:
        study = self.study
        needs = []
        clips = study.own_clips(row)
        if not clips:
            generation = self._add_clips(TRAIN_CLIPS, first_seed=0, count=study.train_clips)
            needs.append(generation)
            clips = str(generation.folder)

        arguments = {"model": model, "clips": clips, "recipe": row.recipe, "settings": study.overrides(row)}
        other_inputs = [
            load_recipe(row.recipe).settings,
            self.fingerprints.models.get(model),
            self.fingerprints.training.get(row.name),
        ]
        seeds = row.seeds or study.plan.seeds
        runs = {}
        for seed in seeds[: SCALES[study.scale].seeds]:
            name = f"seed-{seed}"
            runs[name] = self._add("run", folder / name / "run", arguments | {"seed": seed}, needs, other_inputs)
            self.row_of_run[runs[name].name] = row
        return runs

    def _add_soups(self, row: StudyRow, folder: Path, adapters_by_row: Mapping[str, JobsBySeed]) -> JobsBySeed:
        rows = [adapters_by_row[name] for name in row.soup]
        if row.across_seeds:
            ingredients_by_soup = {"all-seeds": [job for by_seed in rows for job in by_seed.values()]}
        else:
            shared_seeds = [seed for seed in rows[0] if all(seed in by_seed for by_seed in rows)]
            ingredients_by_soup = {seed: [by_seed[seed] for by_seed in rows] for seed in shared_seeds}
        if not ingredients_by_soup:
            raise S3TError(f"The rows in the soup '{row.name}' share no seed. Give them one, or set across_seeds.")

        soups = {}
        for name, ingredients in ingredients_by_soup.items():
            adapters = [str(job.folder) for job in ingredients]
            arguments = {"strength": row.strength, "naive": row.naive, "adapters": adapters}
            soups[name] = self._add("soup", folder / name / "soup", arguments, ingredients)
        return soups

    def _add_evaluation(self, model: str, spec: EvaluationSpec, folder: Path, adapter: StudyJob | None) -> StudyJob:
        study = self.study
        needs = [adapter] if adapter else []
        data = study.data.get(spec.benchmark)
        if study.is_generated(spec):
            name = "test-clips" if spec.preset == "default" else f"test-clips-{spec.preset}"
            generation = self._add_clips(name, FIRST_TEST_SEED, study.test_clips, spec.preset)
            needs.append(generation)
            data = str(generation.folder)

        arguments = {
            "benchmark": spec.benchmark,
            "data": data,
            "model": study.model_settings(model).model_dump(exclude_unset=True),
            "adapter": str(adapter.folder) if adapter else None,
            "frames": spec.frames,
            "control": spec.control,
            "tasks": list(spec.tasks),
            "limit": study.video_limit(spec),
            "skip_missing": study.skips_missing,
        }
        other_inputs = [self.fingerprints.models.get(model), self.fingerprints.evaluations.get(spec.folder)]
        job = self._add("evaluation", folder / spec.folder, arguments, needs, other_inputs)
        self.spec_of_evaluation[job.name] = spec
        return job

    def _add_clips(self, name: str, first_seed: int, count: int, preset: str = "default") -> StudyJob:
        seeds = f"{first_seed}-{first_seed + count - 1}"
        return self._add("clips", Path(name), {"seeds": seeds, "preset": preset}, needs=[])

    def _add(
        self, kind: str, name: Path, arguments: Json, needs: list[StudyJob], other_inputs: object = None
    ) -> StudyJob:
        """Add a job, or return the one that has this name already. `other_inputs` only go into its fingerprint."""
        arguments = arguments | {"out": str(self.study.folder / name)}
        # A recipe counts by its settings, since its path depends on where s3t is installed.
        fingerprint = digest(arguments | {"recipe": None}, [job.inputs for job in needs], other_inputs)[:16]
        job = StudyJob(
            study=self.study.folder,
            name=name.as_posix(),
            kind=kind,
            arguments=arguments,
            needs=tuple(needed.name for needed in needs),
            inputs=fingerprint,
            own_methods=self.own_methods,
        )
        return self.jobs.setdefault(job.name, job)

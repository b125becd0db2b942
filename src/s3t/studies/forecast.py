"""`s3t study --dry-run`: the jobs, which are done, what is missing, and what the rest will cost."""

import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from s3t.backbones.gpus import Card
from s3t.backbones.hardware import choose_device
from s3t.benchmarks import find_benchmark
from s3t.messages import S3TError
from s3t.settings import ModelSettings
from s3t.stategen.pool import generate
from s3t.storage.cache import cap_bytes
from s3t.storage.files import Json
from s3t.storage.text import read_journal
from s3t.studies.graph import JobGraph
from s3t.studies.inputs import StudyInputs, check_evaluations, collect_errors, find_inputs
from s3t.studies.jobs import StudyJob
from s3t.studies.options import Study
from s3t.studies.plan import EvaluationSpec
from s3t.training.checkpoints import METRICS
from s3t.training.estimate import Cost, Sizer, evaluation_cost, hours, run_cost
from s3t.training.settings import TrainSettings
from s3t.video import Clip, load_pool, open_clip

QUESTIONS_PER_GENERATED_CLIP = 13


@dataclass(frozen=True)
class StudyForecast:
    """A study's size and cost. Memory, disk and hours are estimates, which leave out a missing model."""

    runs: int
    evaluations: int
    soups: int
    done: dict[str, int]
    pieces: list[Json]
    """The jobs, each with its `name`, `kind`, `needs`, `memory_gb`, whether it is `done`, and its `hours` left."""
    device: str
    memory_gb: float
    """The most memory that any job needs on one device."""
    disk_gb: float
    cache_gb: float
    hours: float
    """The time that one device would take for the unfinished jobs."""
    longest_chain_hours: float
    """The critical path, which no number of workers can shorten."""
    basis: str
    to_fetch: list[str]
    missing: list[str]


def forecast(study: Study, card: Card | None) -> StudyForecast:
    """Estimate a study's cost, without writing to its folder. The jobs run here, unless they get a cluster's `card`."""
    inputs = find_inputs(study)
    with collect_errors(inputs.missing):
        check_evaluations(study, inputs)
    graph = JobGraph(study)
    device = torch.device("cuda") if card else choose_device(study.model_settings(study.models[0]))

    basis = "There is no estimate without a model."
    rows: list[Json] = []
    cost_by_cache_key: defaultdict[str, Cost] = defaultdict(Cost)
    earliest_finish: dict[str, float] = {}  # in hours from now, with any number of workers
    with tempfile.TemporaryDirectory() as scratch:
        estimator = _JobEstimator(graph, inputs, generate(scratch, [0]), device, card)
        for job in graph.jobs.values():
            fraction_left = _fraction_left(job, graph)
            cost = Cost()
            hours_left = 0.0
            if job.uses_model:
                with collect_errors(inputs.missing):
                    cost, sizer, cache_key = estimator.estimate(job)
                    hours_left, basis = hours(fraction_left * cost.flops, sizer)
                    cost_by_cache_key[cache_key] += cost
                    if fraction_left:
                        sizer.check_fits(cost.memory_gb, job.name)
            earliest_start = max((earliest_finish[name] for name in job.needs), default=0)
            earliest_finish[job.name] = earliest_start + hours_left
            rows.append(
                {
                    "name": job.name,
                    "kind": job.kind,
                    "needs": list(job.needs),
                    "done": not fraction_left,
                    "hours": hours_left,
                    "memory_gb": cost.memory_gb,
                }
            )

    total = Counter(row["kind"] for row in rows)
    done = Counter(row["kind"] for row in rows if row["done"])
    return StudyForecast(
        runs=total["run"],
        evaluations=total["evaluation"],
        soups=total["soup"],
        done={"runs": done["run"], "evaluations": done["evaluation"], "soups": done["soup"]},
        pieces=rows,
        device=device.type,
        memory_gb=max(row["memory_gb"] for row in rows),
        disk_gb=sum(cost.disk_gb for cost in cost_by_cache_key.values()),
        cache_gb=min(cap_bytes() / 1e9, sum(cost.cache_gb for cost in cost_by_cache_key.values())),
        hours=sum(row["hours"] for row in rows),
        longest_chain_hours=max(earliest_finish.values()),
        basis=basis,
        to_fetch=inputs.to_fetch,
        missing=inputs.missing,
    )


def _fraction_left(job: StudyJob, graph: JobGraph) -> float:
    if job.kind == "run":
        steps = graph.study.train_settings(graph.row_of_run[job.name]).steps
        steps_taken = len(read_journal(job.folder / METRICS))
        return max(0, 1 - steps_taken / steps)
    return 0 if job.has_result else 1


class _Estimate(NamedTuple):
    cost: Cost
    sizer: Sizer
    cache_key: str
    """Jobs with the same key show one model the same clips, and so share their entries in the feature cache."""


class _JobEstimator:
    """Estimates runs and evaluations in order. A generated clip stands in for videos that aren't here yet."""

    def __init__(
        self, graph: JobGraph, inputs: StudyInputs, generated: Path, device: torch.device, card: Card | None
    ) -> None:
        self.graph = graph
        self.study = graph.study
        self.inputs = inputs
        self.generated = generated
        self.stand_in_pool = load_pool(generated)
        self.sizer = cache(lambda settings: Sizer(settings, device, card))
        self.example_clip = cache(self._example_clip)
        self.encoded: set[str] = set()  # the cache keys whose frames an earlier evaluation will have encoded

    def estimate(self, job: StudyJob) -> _Estimate:
        return self._estimate_run(job) if job.kind == "run" else self._estimate_evaluation(job)

    def _estimate_run(self, job: StudyJob) -> _Estimate:
        row = self.graph.row_of_run[job.name]
        model = job.arguments["model"]
        own_pool = self.inputs.pools.get(job.arguments["clips"])
        overrides = self.study.overrides(row)
        if not own_pool and "questions" in overrides:
            overrides["questions"] = str(self.generated)

        settings = TrainSettings.resolve(row.recipe, overrides, model=model)
        method = settings.new_method()
        sizer = self.sizer(settings.of_model())
        pool = method.choose_clips(own_pool or self.stand_in_pool)
        clip_count = len(pool) if own_pool else self.study.train_clips
        cost = run_cost(sizer.run(settings, method, pool, clip_count))
        return _Estimate(cost, sizer, f"{model} {job.arguments['clips']}")

    def _estimate_evaluation(self, job: StudyJob) -> _Estimate:
        spec = self.graph.spec_of_evaluation[job.name]
        settings = ModelSettings.build(job.arguments["model"])
        sizer = self.sizer(settings)
        videos, questions = self._count_videos_and_questions(spec)
        frames = 1 if spec.control in ("blind", "last-frame") else spec.frames

        cache_key = f"{settings.model} {spec.folder}"
        clip = self.example_clip(spec.folder)
        cost = evaluation_cost(sizer, clip, frames, videos, questions, is_cached=cache_key in self.encoded)
        if cost.cache_gb < cap_bytes() / 1e9:
            self.encoded.add(cache_key)
        return _Estimate(cost, sizer, cache_key)

    def _count_videos_and_questions(self, spec: EvaluationSpec) -> tuple[int, int]:
        if questions := self.inputs.questions.get(spec.folder):
            windows = {(question.video, question.span) for question in questions}
            return len(windows), len(questions)
        limit = self.study.video_limit(spec)
        if self.study.is_generated(spec):
            videos = min(self.study.test_clips, limit or self.study.test_clips)
            return videos, QUESTIONS_PER_GENERATED_CLIP * videos
        # The question file is missing too, so suppose that each question has a video of its own.
        count = limit or find_benchmark(spec.benchmark).published_size(spec.tasks) or 1
        return count, count

    def _example_clip(self, folder: str) -> Clip:
        for question in self.inputs.questions.get(folder, []):
            with suppress(S3TError):
                return open_clip(question.path, question.fps)
        return self.stand_in_pool[0]

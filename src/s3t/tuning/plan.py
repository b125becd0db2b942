"""All that `tune` settles before it writes anything: the runs, the split, and how the questions are put."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from s3t.adapters.loading import USUAL_FRAMES, default_frames
from s3t.adapters.soups import FROZEN_STRENGTH, VISION_STRENGTH
from s3t.benchmarks import Benchmark, benchmark_of_file
from s3t.benchmarks.custom import Custom
from s3t.benchmarks.videos import Videos, open_videos
from s3t.engine.loading import Setup
from s3t.evaluation.arguments import check_counts
from s3t.messages import S3TError, listing, log
from s3t.method.recipes import load_recipe
from s3t.method.registry import method_of, takes_questions
from s3t.method.timeline.answering import frames_by_length
from s3t.method.timeline.timelines import Timelines
from s3t.questions.file import QuestionFileOptions
from s3t.questions.question import ROOM_TO_FINISH
from s3t.schema import merge
from s3t.settings import ModelSettings
from s3t.storage.files import Json, StrPath
from s3t.storage.hashes import digest, slug
from s3t.tables.roles import Columns
from s3t.tracking.states import read_states
from s3t.training.preflight import check_launch, check_lengths
from s3t.training.settings import TrainSettings
from s3t.training.starting import earlier_adapter
from s3t.tuning.folder import CLIPS, LABELLED_CLIPS, LABELLED_QUESTIONS, check_folder, check_split_is_sound
from s3t.tuning.judging import TrackedStates, split_footage
from s3t.tuning.split import Split, Splits, make_splits
from s3t.video import Clip, PoolSettings, load_pool
from s3t.video.copies import find_copies
from s3t.video.footage import TrainedFootage
from s3t.video.pool import cut_into_windows

RECIPES = ("paper", "paper-alternating")
RECIPES_WITH_STATES = ("timeline",)
SHORTEST_WINDOW = 8  # seconds. Few shorter ones have two changes, and without those the ends tell all.
CHECKPOINTS_PER_RUN = 3


@dataclass(frozen=True)
class RecipeRun:
    """The training run of one recipe."""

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


class PlannedSoup(NamedTuple):
    """A candidate that is mixed from others."""

    folder: Path
    ingredients: list[str]
    strength: float


@dataclass(frozen=True, kw_only=True)
class TuneRequest:
    """The arguments of `tune` and `dry_run_tune`, as the caller gave them."""

    model: StrPath
    clips: StrPath | None
    questions: StrPath | None
    out: StrPath | None
    states: StrPath | None
    timelines: StrPath | None
    recipes: Sequence[StrPath] | str | None
    steps: int | None
    frames: int | None
    settings: Mapping[str, Any] | None
    max_new_tokens: int | None
    columns: Columns | None
    videos: StrPath | None

    @property
    def folder(self) -> Path:
        if self.out is None:
            raise S3TError("Name the folder for the work with `out`.")
        return Path(self.out)

    @property
    def run_settings(self) -> Json:
        """The settings that override those of every recipe."""
        paths = {"model": self.model, "states": self.states, "timelines": self.timelines}
        named: Json = {key: str(path) for key, path in paths.items() if path is not None}
        if self.steps is not None:
            named["steps"] = self.steps
        return merge(self.settings or {}, named)

    @property
    def pool_settings(self) -> PoolSettings:
        return PoolSettings.among(self.run_settings)

    def pool(self) -> list[Clip]:
        if self.clips is None:
            raise S3TError("Name the footage with --clips, or a folder that `s3t track` wrote with --timelines.")
        if not self.questions:
            return load_pool(self.clips, self.pool_settings.model_copy(update={"columns": self.columns or {}}))
        # --column and --videos describe the question file, which may be the list of clips too.
        is_question_file = Path(self.clips).resolve() == Path(self.questions).resolve()
        if is_question_file and (self.columns or self.videos):
            _, videos = self.question_file
            return [window for clip, _ in videos for window in cut_into_windows(clip, self.pool_settings.window)]
        return load_pool(self.clips, self.pool_settings)

    @cached_property
    def question_file(self) -> tuple[Benchmark, Videos]:
        """How the question file is read and scored, and its videos with their questions."""
        assert self.questions is not None
        skip_bad = self.pool_settings.skip_bad
        options = QuestionFileOptions(self.columns, self.videos, skips_broken_rows=skip_bad)
        benchmark = benchmark_of_file(Path(self.questions)).with_options(options)
        return benchmark, open_videos(benchmark.questions(self.questions), skip_missing=skip_bad)


@dataclass(frozen=True)
class TunePlan:
    """One experiment, checked against its folder."""

    folder: Path
    runs: list[RecipeRun]
    soups: dict[str, PlannedSoup]
    frames: int
    max_new_tokens: int
    benchmark: Benchmark
    splits: Splits
    tracked: TrackedStates | None
    by_timelines: bool
    """Whether timelines judge, for want of a question file. The splits' questions are blank until those are read."""

    @property
    def base(self) -> ModelSettings:
        return self.runs[0].settings.of_model()

    @property
    def needs_labels(self) -> bool:
        return any(run.needs_labels for run in self.runs)

    @property
    def candidates(self) -> dict[str, str]:
        """Where each candidate's adapter will be, by its name."""
        checkpoints = {name: source for run in self.runs for name, source in run.checkpoints.items()}
        return checkpoints | {name: str(soup.folder) for name, soup in self.soups.items()}

    @property
    def pinned(self) -> Json:
        """The settings that the folder is held to. A second experiment would be a second look at the test videos."""
        pinned: Json = {"candidates": list(self.candidates)}
        pinned |= {"frames": self.frames, "max_new_tokens": self.max_new_tokens}
        if self.tracked:
            pinned["states"] = self.tracked.digest
        if self.by_timelines:
            pinned["judge"] = self.base.model
        pinned["training_clips"] = digest([clip.digest for clip in self.splits.clips])[:16]
        if self.needs_labels:
            pinned["training_questions"] = _fingerprint(self.splits.labelled)
        pinned["validation_questions"] = _fingerprint(self.splits.validation)
        pinned["test_questions"] = _fingerprint(self.splits.test)
        return pinned


def _fingerprint(split: Split) -> str:
    rows = [(clip.digest, question.prompt, question.answer) for clip, asked in split.videos for question in asked]
    return digest(rows)[:16]


def plan_tune(request: TuneRequest) -> TunePlan:
    """Read and check every input, and split the footage. Nothing is written."""
    folder = request.folder
    check_split_is_sound(folder)
    runs = _plan_runs(request)
    frames = _trained_frames(runs) if request.frames is None else request.frames
    check_counts(frames=frames, max_new_tokens=request.max_new_tokens)
    tracked = _tracked_states(request)

    by_timelines = request.questions is None
    benchmark = Custom() if by_timelines else request.question_file[0]
    if by_timelines:
        splits = _split_footage(request, runs, tracked, frames)
    else:
        splits = _split_questions(request, runs, tracked)
    trains_on_the_pool = not all(run.needs_labels for run in runs)
    if trains_on_the_pool and not all(run.settings.new_method().takes_long_clips for run in runs):
        check_lengths(splits.clips, request.pool_settings)
    if request.frames is None and all(run.usual_frames for run in runs):
        frames = frames_by_length(max(clip.duration for clip in splits.held_out_clips), frames)
    _check_is_unseen(runs, splits)

    max_new_tokens = request.max_new_tokens or ROOM_TO_FINISH
    soups = _plan_soups(runs, folder)
    plan = TunePlan(folder, runs, soups, frames, max_new_tokens, benchmark, splits, tracked, by_timelines)
    check_folder(folder, plan.pinned)
    return plan


def _plan_runs(request: TuneRequest) -> list[RecipeRun]:
    settings = request.run_settings
    recipes = request.recipes.split(",") if isinstance(request.recipes, str) else request.recipes
    if recipes is None:
        recipes = RECIPES_WITH_STATES if settings.keys() & {"states", "timelines"} else RECIPES
    runs = [_plan_run(recipe, request.folder, settings, request.frames) for recipe in recipes]
    if not runs or len({run.folder for run in runs}) < len(runs):
        raise S3TError("--recipes needs one or more recipes with different names, as in paper,paper-alternating.")
    return runs


def _trained_frames(runs: Sequence[RecipeRun]) -> int:
    usual = sorted({run.usual_frames for run in runs if run.usual_frames})
    if len(usual) > 1:
        raise S3TError(f"These recipes train on different numbers of frames ({usual}). Choose one with --frames.")
    return usual[0] if usual else USUAL_FRAMES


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


def _plan_soups(runs: Sequence[RecipeRun], out: Path) -> dict[str, PlannedSoup]:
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


def _tracked_states(request: TuneRequest) -> TrackedStates | None:
    settings = request.run_settings
    if "states" in settings and "timelines" in settings:
        raise S3TError("The folder in --timelines has its own states. Leave out --states.")
    if "states" in settings:
        return TrackedStates(read_states(Path(settings["states"])), request.pool())
    if "timelines" not in settings:
        return None
    given = Timelines(Path(settings["timelines"]))
    pool = None if request.clips is None else request.pool()
    return TrackedStates(given.states, given.clips(pool, request.pool_settings.window), given)


def _split_footage(request: TuneRequest, runs: list[RecipeRun], tracked: TrackedStates | None, frames: int) -> Splits:
    if tracked is None:
        request.pool()  # a mistake in the clips is the first to be named
        raise S3TError(
            "Give --timelines DIR or --states FILE to teach and judge states, or --questions FILE to judge by your"
            " answers."
        )
    if request.videos or any(run.needs_labels for run in runs):
        raise S3TError("--videos or a supervised recipe needs a question file. Add --questions FILE.")
    is_chosen = request.frames is not None or "student_frames" in request.run_settings
    seconds = frames if is_chosen else max(frames, SHORTEST_WINDOW)  # a frame for each second
    return split_footage(tracked, runs[0].settings.seed, seconds, request.pool_settings.window)


def _split_questions(request: TuneRequest, runs: list[RecipeRun], tracked: TrackedStates | None) -> Splits:
    _, videos = request.question_file
    pool = list(tracked.pool) if tracked else request.pool()
    splits = make_splits(
        pool,
        videos,
        runs[0].settings.seed,
        needs_labels=any(run.needs_labels for run in runs),
        copies=find_copies([clip for clip, _ in videos], pool),
        window=request.pool_settings.window,
    )
    if not splits.clips and not all(run.needs_labels for run in runs):
        source = request.clips or request.timelines
        raise S3TError(f"Every clip of {source} is needed for choosing and testing. Add clips to train on.")
    return splits


def _check_is_unseen(runs: Sequence[RecipeRun], splits: Splits) -> None:
    """Refuse runs whose model, or whose starting adapter, was trained on any part of a held-out recording."""
    held_out = {clip.source_digest: clip.recording for clip in splits.held_out_copies}
    origins = {}
    for run in runs:
        origins[f"The model {run.settings.model}"] = Setup.of(run.settings.of_model(), None).merged_origin
        if earlier := earlier_adapter(run.settings.lora):
            origins[f"The adapter {run.settings.lora.start_from} in lora.start_from"] = earlier.origin
    for name, origin in origins.items():
        seen = TrainedFootage.in_origins(origin)
        if leaked := sorted(clip.name for clip in held_out.values() if seen.shares_a_recording_with(clip)):
            raise S3TError(
                f"{name} was trained on videos that would choose or test the result, or on copies of them. Start from"
                f" one that wasn't, or judge on other videos.{listing(leaked)}"
            )
        if origin and not (seen.streams and seen.streams.keys() >= seen.whole | seen.windows.keys()):
            log.warning("%s says too little about its training to rule out that it saw the held-out videos.", name)

"""All that `tune` settles before it writes anything: the runs, the split, and how the questions are put."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from s3t.benchmarks import Benchmark, benchmark_of_file
from s3t.benchmarks.custom import Custom
from s3t.benchmarks.videos import Videos, open_videos
from s3t.engine.loading import Setup
from s3t.evaluation.arguments import check_counts
from s3t.messages import S3TError, listing, log
from s3t.method.timeline.answering import frames_by_length
from s3t.method.timeline.timelines import Timelines
from s3t.questions.file import SheetOptions
from s3t.questions.question import ROOM_TO_FINISH
from s3t.schema import merge
from s3t.settings import ModelSettings
from s3t.storage.files import Json, StrPath
from s3t.tables.roles import Columns
from s3t.tracking.states import read_states
from s3t.training.preflight import check_lengths
from s3t.training.starting import earlier_adapter
from s3t.tuning.candidates import PlannedSoup, RecipeRun, plan_runs, plan_soups
from s3t.tuning.folder import check_folder, check_split_is_sound, experiment
from s3t.tuning.split import Splits, make_splits
from s3t.tuning.tracked import TrackedStates
from s3t.tuning.unlabelled import split_footage
from s3t.video import Clip, PoolSettings, load_pool
from s3t.video.copies import find_copies
from s3t.video.footage import TrainedFootage
from s3t.video.pool import cut_into_windows

RECIPES = ("paper", "paper-alternating")
RECIPES_WITH_STATES = ("timeline",)
SHORTEST_WINDOW = 8  # seconds. Few shorter ones have two changes, and without those the ends tell all.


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
        """The settings that go over every recipe."""
        named: Json = {"model": str(self.model)}
        if self.steps is not None:
            named["steps"] = self.steps
        if self.states is not None:
            named["states"] = str(self.states)
        if self.timelines is not None:
            named["timelines"] = str(self.timelines)
        return merge(self.settings or {}, named)

    @property
    def pool_settings(self) -> PoolSettings:
        settings = self.run_settings
        return PoolSettings.build({key: settings[key] for key in PoolSettings.model_fields if key in settings})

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
        options = SheetOptions(self.columns, self.videos, skips_broken_rows=skip_bad)
        benchmark = benchmark_of_file(Path(self.questions)).with_options(options)
        return benchmark, open_videos(benchmark.questions(self.questions), skip_missing=skip_bad)

    @property
    def recipe_list(self) -> Sequence[StrPath]:
        if self.recipes is None:
            return RECIPES_WITH_STATES if self.run_settings.keys() & {"states", "timelines"} else RECIPES
        return self.recipes.split(",") if isinstance(self.recipes, str) else self.recipes


@dataclass(frozen=True)
class Judge:
    """The held-out questions that decide the verdict, and how they are put."""

    benchmark: Benchmark
    splits: Splits
    max_new_tokens: int
    by_timelines: bool = False
    """Whether timelines judge, for want of a question file. The splits' questions are blank until those are read."""


@dataclass(frozen=True)
class TunePlan:
    """One experiment, checked against its folder."""

    folder: Path
    runs: list[RecipeRun]
    soups: dict[str, PlannedSoup]
    frames: int
    judge: Judge
    tracked: TrackedStates | None

    @property
    def base(self) -> ModelSettings:
        return self.runs[0].settings.of_model()

    @property
    def needs_labels(self) -> bool:
        """Whether any recipe learns from the question file."""
        return any(run.needs_labels for run in self.runs)

    @property
    def candidates(self) -> dict[str, str]:
        """Where each candidate's adapter will be, by its name."""
        checkpoints = {name: source for run in self.runs for name, source in run.checkpoints.items()}
        return checkpoints | {name: str(soup.folder) for name, soup in self.soups.items()}

    @property
    def pinned(self) -> Json:
        """The settings that the folder is held to."""
        asking: Json = {"frames": self.frames, "max_new_tokens": self.judge.max_new_tokens}
        if self.tracked:
            asking["states"] = self.tracked.digest
        if self.judge.by_timelines:
            asking["judge"] = self.base.model
        return experiment(self.judge.splits, list(self.candidates), asking, needs_labels=self.needs_labels)


def plan_tune(request: TuneRequest) -> TunePlan:
    """Read and check every input, and split the footage. Nothing is written."""
    folder = request.folder
    check_split_is_sound(folder)
    settings = request.run_settings
    runs, frames = plan_runs(request.recipe_list, folder, settings, request.frames)
    check_counts(frames=frames, max_new_tokens=request.max_new_tokens)
    tracked = _tracked_states(request)

    if request.questions is None:
        judge = _judge_by_timelines(request, runs, tracked, frames)
    else:
        judge = _judge_by_sheet(request, runs, tracked)
    if request.frames is None and all(run.usual_frames for run in runs):
        frames = frames_by_length(max(clip.duration for clip in judge.splits.held_out_clips), frames)
    _check_is_unseen(runs, judge.splits)

    plan = TunePlan(folder, runs, plan_soups(runs, folder), frames, judge, tracked)
    check_folder(folder, plan.pinned)
    return plan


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


def _judge_by_timelines(
    request: TuneRequest, runs: list[RecipeRun], tracked: TrackedStates | None, frames: int
) -> Judge:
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
    splits = split_footage(tracked, runs[0].settings.seed, seconds, request.pool_settings.window)
    _check_lengths(splits, runs, request.pool_settings)
    return Judge(Custom(), splits, request.max_new_tokens or ROOM_TO_FINISH, by_timelines=True)


def _check_lengths(splits: Splits, runs: Sequence[RecipeRun], settings: PoolSettings) -> None:
    if not all(run.settings.new_method().takes_long_clips for run in runs):
        check_lengths(splits.clips, settings)


def _judge_by_sheet(request: TuneRequest, runs: list[RecipeRun], tracked: TrackedStates | None) -> Judge:
    pool_settings = request.pool_settings
    benchmark, videos = request.question_file
    pool = list(tracked.pool) if tracked else request.pool()

    splits = make_splits(
        pool,
        videos,
        runs[0].settings.seed,
        needs_labels=any(run.needs_labels for run in runs),
        copies=find_copies([clip for clip, _ in videos], pool),
        window=pool_settings.window,
    )
    if not all(run.needs_labels for run in runs):
        if not splits.clips:
            source = request.clips or request.timelines
            raise S3TError(f"Every clip of {source} is needed for choosing and testing. Add clips to train on.")
        _check_lengths(splits, runs, pool_settings)
    return Judge(benchmark, splits, request.max_new_tokens or ROOM_TO_FINISH)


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

"""All that `tune` settles before it writes anything: the runs, the split, and how the questions are put."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from s3t.benchmarks import Benchmark, benchmark_of_file
from s3t.benchmarks.custom import FIRST_LIMIT, Custom
from s3t.benchmarks.videos import Videos, open_videos
from s3t.errors import S3TError, listing
from s3t.questions.question import ROOM_TO_FINISH
from s3t.questions.sheet import SheetOptions
from s3t.storage.files import Json, StrPath
from s3t.timeline.states import State, read_states, states_digest
from s3t.training.preflight import check_lengths
from s3t.training.starting import earlier_adapter
from s3t.tuning.candidates import Run, Soup, plan_runs, plan_soups
from s3t.tuning.folder import check_folder, experiment, predates_copies
from s3t.tuning.judging import split_footage
from s3t.tuning.split import Split, leaked_copies, split
from s3t.video import Clip, PoolSettings, load_pool, uniform_grid
from s3t.video.copies import find_copies
from s3t.video.pool import cut_into_windows


@dataclass(frozen=True)
class TunePlan:
    """One experiment, checked against its folder."""

    benchmark: Benchmark
    runs: list[Run]
    soups: dict[str, Soup]
    shares: Split
    frames: int
    max_new_tokens: int
    completes_answers: bool
    caveats: list[str]
    """What the verdict must say about a folder that an earlier release began."""
    judging_states: Sequence[State] = ()
    """If there is no sheet, the states whose timelines judge. The split's questions are blank until those are read."""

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
        """The settings that its folder is held to."""
        answering: Json = {"frames": self.frames} | (
            {"max_new_tokens": self.max_new_tokens} if self.completes_answers else {}
        )
        if self.judging_states:
            answering |= {"states": states_digest(self.judging_states), "judge": self.runs[0].settings.model}
        return experiment(self.shares, list(self.candidates), answering, needs_labels=self.needs_labels)


def plan_tune(
    clips: StrPath,
    questions: Path | None,
    folder: Path,
    *,
    recipes: Sequence[StrPath],
    settings: Mapping[str, Any],
    frames: int | None,
    max_new_tokens: int | None,
    sheet: SheetOptions,
) -> TunePlan:
    """Read and check every input, and split the footage. Nothing is written."""
    runs, frames = plan_runs(recipes, folder, settings, frames)
    uniform_grid(1, frames)
    if max_new_tokens is not None and max_new_tokens < 1:
        raise S3TError("--max-new-tokens must be at least 1.")
    pool_settings = PoolSettings.build({key: settings[key] for key in PoolSettings.model_fields if key in settings})
    states = read_states(Path(settings["states"])) if "states" in settings else []
    if questions is None:
        shares = _split_without_a_sheet(load_pool(clips, pool_settings), states, runs, frames, pool_settings, sheet)
        limit = max_new_tokens or ROOM_TO_FINISH
        plan = TunePlan(Custom(), runs, plan_soups(runs, folder), shares, frames, limit, True, [], states)
        check_folder(folder, plan.pinned)
        return plan

    benchmark = benchmark_of_file(questions).with_options(replace(sheet, skips_broken_rows=pool_settings.skip_bad))
    videos = open_videos(benchmark.questions(questions), skip_missing=pool_settings.skip_bad)
    # A list of clips has no --column or --videos.
    is_sheet = bool(sheet.columns or sheet.videos) and Path(clips).resolve() == questions.resolve()
    pool = _pool_of(videos, pool_settings) if is_sheet else load_pool(clips, pool_settings)

    is_older = predates_copies(folder)
    copies = find_copies([clip for clip, _ in videos], pool)
    shares = split(
        pool,
        videos,
        runs[0].settings.seed,
        needs_labels=any(run.needs_labels for run in runs),
        copies=None if is_older else copies,
        window=pool_settings.window,
    )
    if not all(run.needs_labels for run in runs):
        if not shares.clips:
            raise S3TError(f"Every clip of {clips} is needed for choosing and testing. Add clips to train on.")
        if not is_older:
            check_lengths(shares.clips, pool_settings)

    for run in runs:
        _check_start_is_unseen(run, shares)

    limit = max_new_tokens or ROOM_TO_FINISH
    caveats = []
    if is_older:
        limit = FIRST_LIMIT if isinstance(benchmark, Custom) else benchmark.max_new_tokens
        if max_new_tokens not in (None, limit):
            raise S3TError(f"{folder} was begun with a limit of {limit} new tokens. Keep that, or use another folder.")
        caveats = _caveats(limit, leaked_copies(shares, copies))
    plan = TunePlan(benchmark, runs, plan_soups(runs, folder), shares, frames, limit, not is_older, caveats)
    check_folder(folder, plan.pinned)
    return plan


def _split_without_a_sheet(
    pool: list[Clip], states: list[State], runs: list[Run], frames: int, settings: PoolSettings, sheet: SheetOptions
) -> Split:
    if not states:
        raise S3TError("Give --states FILE to teach and judge states, or --questions FILE to judge by your answers.")
    if sheet.columns or sheet.videos or any(run.needs_labels for run in runs):
        raise S3TError("--column, --videos or a supervised recipe needs a sheet. Add --questions FILE.")
    shares = split_footage(pool, states, runs[0].settings.seed, frames, settings.window)
    check_lengths([*shares.clips, *(clip for clip, _ in shares.test.videos)], settings)
    for run in runs:
        _check_start_is_unseen(run, shares)
    return shares


def _check_start_is_unseen(run: Run, shares: Split) -> None:
    """A run that starts from an adapter has seen what that one has."""
    earlier = earlier_adapter(run.settings.lora)
    seen = set(earlier.origin.get("clips", [])) if earlier else set()
    held_out = [clip for share in (shares.validation, shares.test) for clip, _ in share.videos]
    if leaked := sorted({clip.name for clip in held_out if clip.source_digest in seen}):
        raise S3TError(
            "The adapter in lora.start_from was trained on videos that would choose or test the result. Ask the"
            f" questions about other videos, or leave it out.{listing(leaked)}"
        )


def _pool_of(videos: Videos, settings: PoolSettings) -> list[Clip]:
    return [window for clip, _ in videos for window in cut_into_windows(clip, settings.window)]


def _caveats(limit: int, leaks: int) -> list[str]:
    caveats = [f"An earlier release began this folder, so replies were cut off at {limit} tokens, and not completed."]
    if leaks:
        caveats.append(
            f"Its split is not held out: {leaks} of the test videos have a copy among those for training or"
            " validation. Run `s3t tune` into a new folder before you act on this verdict."
        )
    return caveats

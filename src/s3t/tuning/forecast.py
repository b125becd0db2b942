"""What `tune` says before it trains: the split, the cost, and the gain that it could detect."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from s3t.backbones.hardware import choose_device
from s3t.backbones.loading import check_loadable
from s3t.evaluation.bootstrap import SPOILED, detectable_gain
from s3t.messages import counted
from s3t.questions.file import write_prepared
from s3t.training.estimate import Cost, Sizer, duration, evaluation_cost, hours, run_cost, typical
from s3t.tuning.folder import LABELLED_QUESTIONS
from s3t.tuning.plan import RecipeRun, TunePlan
from s3t.tuning.split import Split, Splits


@dataclass(frozen=True)
class TuneForecast:
    """The split that `tune` would make, and estimates of its whole cost."""

    lines: list[str]
    """The whole forecast in a few sentences."""
    hours: float
    memory_gb: float
    disk_gb: float
    training_videos: list[str]
    validation_videos: list[str]
    test_videos: list[str]


def forecast(plan: TunePlan, *, must_fit: bool = False) -> TuneForecast:
    """Estimate a plan's cost, without downloading any weights. If it `must_fit`, too small a card is an error."""
    splits = plan.splits
    sizer = Sizer(plan.base, choose_device(plan.base))
    check_loadable(sizer.family)

    lines = plan.tracked.findings() if plan.tracked else []
    if splits.gap is not None:
        left_out = "" if plan.by_timelines else f" That leaves out {splits.left_out} questions."
        lines.append(
            f"There are too few recordings ({len(splits.recordings)}) to hold out whole ones, so they are split into"
            f" {splits.block_count} blocks of time, at least {splits.gap:g} s apart.{left_out} The verdict will be"
            " about these recordings alone."
        )
    if plan.by_timelines:
        lines.append("Judge by the settled timelines of the held-out windows, whose questions are model-labelled.")
    cost = Cost()
    for run in plan.runs:
        training_cost, line = _training(run, splits, sizer)
        cost += training_cost
        lines.append(line)
    cost += _evaluations_cost(plan, sizer)

    if must_fit:
        sizer.check_fits(cost.memory_gb, "This")
    total_hours, basis = hours(cost.flops, sizer)
    disk_gb = cost.disk_gb + cost.cache_gb
    candidates = len(plan.candidates)
    choose = f"Choose among {candidates} candidates" if candidates > 1 else "Score the one candidate"
    lines += [
        f"{choose} on {_size(splits.validation, splits)}, at {plan.frames} frames.",
        f"Test the choice, once, on {_size(splits.test, splits)}: against the base, against baselines without the"
        " video, and against itself on the two end frames.",
        f"Estimated cost: {duration(total_hours)}, {cost.memory_gb:.1f} GB of memory, {disk_gb:.1f} GB of disk.",
        basis,
        _detectable(splits),
    ]
    return TuneForecast(
        lines=lines,
        hours=total_hours,
        memory_gb=cost.memory_gb,
        disk_gb=disk_gb,
        training_videos=splits.labelled.names,
        validation_videos=splits.validation.names,
        test_videos=splits.test.names,
    )


def _evaluations_cost(plan: TunePlan, sizer: Sizer) -> Cost:
    splits = plan.splits
    clip = typical(splits.test.clips)

    def cost_on(split: Split, frames: int = plan.frames, *, is_cached: bool = True) -> Cost:
        return evaluation_cost(sizer, clip, frames, len(split.videos), len(split.questions), is_cached=is_cached)

    costs = [
        cost_on(splits.validation, is_cached=False),  # the base comes first, and encodes the frames
        *(cost_on(splits.validation) for _ in plan.candidates),
        cost_on(splits.test, is_cached=False),  # the base
        cost_on(splits.test),  # the choice
        cost_on(splits.test),  # the choice on the two end frames
        cost_on(splits.test, frames=1),  # the choice without video
    ]
    return sum(costs, Cost())


def _training(run: RecipeRun, splits: Splits, sizer: Sizer) -> tuple[Cost, str]:
    with TemporaryDirectory() as scratch:
        pool = splits.clips
        if run.needs_labels:  # the method reads its questions, and the tune's folder must not be written yet
            questions = Path(scratch, LABELLED_QUESTIONS)
            write_prepared(questions, splits.labelled.asked)
            run = run.with_overrides(questions=str(questions))
            pool = splits.labelled.clips
        settings = run.settings
        method = settings.new_method()
        clips = pool if "states" in run.overrides else method.choose_clips(pool)  # an example may be held out
        cost = run_cost(sizer.run(settings, method, clips, len(clips)))
        labels = "with labels" if settings.supervised else "without labels"
    footage = f"{counted(len(clips), 'clip')} with {sum(clip.duration for clip in clips):.0f} s of footage"
    return cost, f"Train {settings.recipe}: {counted(settings.steps, 'step')} {labels}, on {footage}."


def _size(split: Split, splits: Splits) -> str:
    one = "1 video" if splits.gap is None else "1 block of time"
    size = one if len(split.blocks) == 1 else f"{len(split.blocks)} {splits.unit}"
    are_still_to_be_written = not any(question.text for question in split.questions)
    at_most = "up to " if are_still_to_be_written else ""
    return f"{size} with {at_most}{len(split.questions)} questions"


def _detectable(splits: Splits) -> str:
    least = detectable_gain(len(splits.test.questions))  # if every question is independent
    most = detectable_gain(len(splits.test.blocks))  # if all of a block's questions agree
    if least is None:
        return f"So few test {splits.unit} can detect only an adapter that mends nearly every answer. Add more."
    line = (
        f"The test would detect a gain of {least} points about 80% of the time, if the adapter also spoils {SPOILED}%"
        " of the answers. If the base is no better than a no-video baseline, it takes at least half as much again."
    )
    if most == least:
        return line
    together = f"{most} points" if most else "mending nearly every answer"
    return f"{line} If neighbouring questions rise and fall together, it takes {together}."

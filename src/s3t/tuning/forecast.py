"""What `tune` says before it trains: the split, the cost, and the gain that it could detect."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from s3t.backbones.hardware import choose_device
from s3t.backbones.loading import check_loadable
from s3t.evaluation.bootstrap import SPOILED, detectable_gain
from s3t.training.costs import Cost, duration, evaluation_cost, hours, run_cost, typical
from s3t.training.estimate import Sizer
from s3t.tuning.candidates import LABELLED_QUESTIONS, Run
from s3t.tuning.folder import write_training_questions
from s3t.tuning.plan import TunePlan
from s3t.tuning.split import Share, Split


@dataclass(frozen=True)
class TuneForecast:
    """The split, and estimates of the whole cost."""

    lines: list[str]
    """All of it in a few sentences."""
    hours: float
    memory_gb: float
    disk_gb: float
    training_videos: list[str]
    validation_videos: list[str]
    test_videos: list[str]


def forecast(plan: TunePlan) -> TuneForecast:
    """No weights are downloaded."""
    shares, candidates = plan.shares, len(plan.candidates)
    model = plan.runs[0].settings.of_model()
    sizer = Sizer(model, choose_device(model))
    check_loadable(sizer.family)
    cost = Cost()
    lines = [] if shares.gap is None else [_about_blocks(shares, shares.gap, has_sheet=not plan.judging_states)]
    if plan.judging_states:
        lines.append("Judge by the base model's own timelines of the held-out windows, which are model-labelled.")
    for run in plan.runs:
        own_cost, line = _training(run, shares, sizer)
        cost += own_cost
        lines.append(line)

    like = typical([clip for clip, _ in shares.test.videos])
    # The base comes first and encodes the frames. The test has the choice, its two ends, and its blind answers.
    evaluations = [(shares.validation, plan.frames, number > 0) for number in range(candidates + 1)]
    evaluations += [(shares.test, plan.frames, number > 0) for number in range(3)] + [(shares.test, 1, True)]
    for share, frames, is_cached in evaluations:
        cost += evaluation_cost(sizer, like, frames, len(share.videos), len(share.questions), is_cached=is_cached)
    time, basis = hours(cost.flops, sizer)
    disk_gb = cost.disk_gb + cost.cache_gb
    choose = f"Choose among {candidates} candidates" if candidates > 1 else "Score the one candidate"
    lines += [
        f"{choose} on {_size(shares.validation, shares)}, at {plan.frames} frames.",
        f"Test the choice, once, on {_size(shares.test, shares)}: against the base, against guesses without the"
        " video, and against itself on the two end frames.",
        f"Estimated cost: {duration(time)}, {cost.memory_gb:.1f} GB of memory, {disk_gb:.1f} GB of disk.",
        basis,
        _detectable(shares),
    ]
    names = [share.names for share in (shares.labelled, shares.validation, shares.test)]
    return TuneForecast(lines, time, cost.memory_gb, disk_gb, *names)


def _training(run: Run, shares: Split, sizer: Sizer) -> tuple[Cost, str]:
    with TemporaryDirectory() as scratch:
        pool = shares.clips
        if run.needs_labels:  # the method reads its questions, and the tune's folder must not be written yet
            write_training_questions(questions := Path(scratch, LABELLED_QUESTIONS), shares)
            run = replace(run, overrides=run.overrides | {"questions": str(questions)})
            pool = [clip for clip, _ in shares.labelled.videos]
        settings = run.settings
        method = settings.new_method()
        clips = method.choose_clips(pool)
        cost = run_cost(sizer.run(settings, method, clips, len(clips)))
        labels = "with labels" if settings.supervised else "without labels"
    return cost, f"Train {settings.recipe}: {settings.steps} steps on {len(clips)} clips, {labels}."


def _about_blocks(shares: Split, gap: float, *, has_sheet: bool) -> str:
    blocks = sum(len(share.blocks) for share in (shares.labelled, shares.validation, shares.test))
    left_out = f" That leaves out {shares.left_out} questions." if has_sheet else ""
    return (
        f"There are too few recordings ({len(shares.recordings)}) to hold out whole ones, so they are split into"
        f" {blocks} blocks of time, at least {gap:g} s apart.{left_out} The verdict"
        " will be about these recordings alone."
    )


def _size(share: Share, shares: Split) -> str:
    return f"{shares.count(share)} with {len(share.questions)} questions"


def _detectable(shares: Split) -> str:
    least = detectable_gain(len(shares.test.questions))
    most = detectable_gain(len(shares.test.blocks))
    if least is None:
        return f"So few test {shares.unit} can detect only an adapter that mends nearly every answer. Add more."
    line = (
        f"The test would detect a gain of {least} points about 80% of the time, if the adapter also spoils {SPOILED}%"
        " of the answers. If the base is no better than a guess, it takes at least half as much again."
    )
    if most == least:
        return line
    together = f"{most} points" if most else "mending nearly every answer"
    return f"{line} If neighbouring questions rise and fall together, it takes {together}."

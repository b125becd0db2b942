"""What `tune` says before it trains: the split, the cost, and the gain that it could detect."""

from collections.abc import Sequence

from s3t.backbones.hardware import choose_device
from s3t.evaluation.bootstrap import SPOILED, detectable_gain
from s3t.studies.costs import Cost, duration, evaluation_cost, hours, run_cost, typical
from s3t.studies.tuning.candidates import Run
from s3t.studies.tuning.split import Share, Split
from s3t.training.estimate import Sizer


def forecast(runs: Sequence[Run], split: Split, candidates: int, frames: int) -> list[str]:
    """A few sentences. No weights are downloaded."""
    model = runs[0].settings.of_model()
    sizer, cost, lines = Sizer(model, choose_device(model)), Cost(), []
    for run in runs:
        settings, method = run.settings, run.settings.new_method()
        clips = method.choose_clips([clip for clip, _ in split.labelled.videos] if run.needs_labels else split.clips)
        cost += run_cost(sizer.run(settings, method, clips, len(clips)))
        labels = "with labels" if settings.supervised else "without labels"
        lines.append(f"Train {settings.recipe}: {settings.steps} steps on {len(clips)} clips, {labels}.")
    like = typical([clip for clip, _ in split.test.videos])
    for share, evaluations in ((split.validation, candidates + 1), (split.test, 2)):
        for number in range(evaluations):
            cost += evaluation_cost(sizer, like, frames, len(share.videos), len(share.questions), is_cached=number > 0)
    time, basis = hours(cost.flops, sizer)
    return [
        *lines,
        f"Choose among {candidates} candidates on {_size(split.validation)}, at {frames} frames.",
        f"Test the choice against the base, once, on {_size(split.test)}.",
        f"Estimated cost: {duration(time)}, {cost.memory_gb:.1f} GB of memory,"
        f" {cost.disk_gb + cost.cache_gb:.1f} GB of disk.",
        basis,
        _detectable(split.test),
    ]


def _size(share: Share) -> str:
    return f"{len(share.recordings)} videos with {len(share.questions)} questions"


def _detectable(test: Share) -> str:
    least, most = detectable_gain(len(test.questions)), detectable_gain(len(test.recordings))
    if least is None:
        return "So few test videos can detect only an adapter that mends nearly every answer. Add more."
    together = f"{most} points" if most else "mending nearly every answer"
    return (
        f"The test would detect a gain of {least} points about 80% of the time,"
        f" if the adapter also spoils {SPOILED}% of the answers."
        + f" If a video's questions rise and fall together, it takes {together}."
        * (most != least)
    )

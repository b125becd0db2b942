"""The verdict as it is stored and said."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from s3t.evaluation.records import Evaluation
from s3t.method.timeline.timelines import Timelines
from s3t.storage.files import Json
from s3t.tuning.decision import Baseline, Decision, Reason, best_candidate, decide
from s3t.tuning.formats import StoredVerdict
from s3t.tuning.routing import Routing
from s3t.tuning.split import Splits

JUDGED_BY_ANSWERS = "the answers in the question file"
JUDGED_BY_TIMELINES = "the base model's own timelines, which are model-labelled"
JUDGED_BY_REVIEWED_TIMELINES = "timelines that are model-labelled between the frames that you answered for"
ABOUT_TIMELINES = (
    "The right answers are model-labelled: they follow from the timelines, as the training does. Where a timeline is"
    " wrong, the test can't tell. Check them with `s3t review`, or add --questions."
)


@dataclass(frozen=True)
class Verdict:
    """What `verdict.json` holds. Scores are in points, and `delta` is the choice minus the base on the test videos."""

    recommended: Literal["adapter", "base"]
    sentence: str
    notes: list[str]
    choice: str
    delta: float
    ci_low: float
    ci_high: float
    base_score: float
    adapter_score: float
    no_video_baseline: float
    n: int
    frames: int
    candidates: list[Json]
    base_on_validation: float
    training_videos: list[str]
    """The videos of the question file that are for neither validation nor the test."""
    validation_videos: list[str]
    test_videos: list[str]
    adapter: Path | None
    report: Path
    reason: Reason
    judged_by: str
    """Where the right answers came from."""
    split_by: Literal["recording", "time"]
    best_guess: Json
    """This and the next two have a `name`, a `score`, and the adapter's lead as `delta`, `ci_low` and `ci_high`."""
    best_mix: Json
    two_ends: Json
    routing: Json | None = None
    """For a timeline adapter: `own_rate` of `own_n` questions got a trace, and `other_rate` of `other_n` none."""

    def to_json(self) -> Json:
        """The fields without the two paths, so that the folder can move."""
        fields = {key: value for key, value in asdict(self).items() if key not in ("adapter", "report")}
        return {"format_version": StoredVerdict.version} | fields


@dataclass(frozen=True)
class Results:
    """The scores on the validation videos, and the evaluations on the test videos."""

    candidates: Mapping[str, float]
    base_on_validation: float
    base: Evaluation
    adapter: Evaluation
    blind: Evaluation
    """The adapter's evaluation without any video."""
    ends: Evaluation
    """The adapter's evaluation on the first and last frames alone."""
    routing: Routing | None = None


def verdict_of(results: Results, splits: Splits, frames: int, out: Path, judge: Timelines | None) -> Verdict:
    """Apply the rule, and put its outcome into words. The answers came from the `judge`, or from a question file."""
    records = results.adapter.records
    elsewhere = [
        {"prompt": question.prompt, "answer": question.answer, "numeric": question.numeric}
        for question in [*splits.labelled.questions, *splits.validation.questions]
    ]
    decision = decide(records, results.base.records, results.blind.records, elsewhere)
    ends_scores = [record["score"] for record in results.ends.records]
    ends = Baseline.of("the adapter on the two end frames alone", ends_scores, records)
    score = results.adapter.summary["score"]
    routing = results.routing
    is_misrouted = routing is not None and not routing.is_reliable
    reason: Reason = "misrouted" if is_misrouted and decision.reason == "gain" else decision.reason
    is_recommended = reason == "gain"
    notes = _notes(decision, ends, splits)
    if routing:
        notes.append(routing.sentence)
    judged_by = JUDGED_BY_ANSWERS
    if judge:
        judged_by = JUDGED_BY_REVIEWED_TIMELINES if judge.has_answers() else JUDGED_BY_TIMELINES
        notes.append(ABOUT_TIMELINES)
    return Verdict(
        recommended="adapter" if is_recommended else "base",
        reason=reason,
        judged_by=judged_by,
        sentence=_sentence(decision, reason, score, splits),
        notes=notes,
        choice=best_candidate(results.candidates),
        delta=decision.base.lead.delta,
        ci_low=decision.base.lead.ci_low,
        ci_high=decision.base.lead.ci_high,
        base_score=decision.base.score,
        adapter_score=score,
        no_video_baseline=results.adapter.summary["no_video_baseline"],
        best_guess=decision.no_video.to_json(),
        best_mix=decision.mix.to_json(),
        two_ends=ends.to_json(),
        routing=routing.rates if routing else None,
        n=len(records),
        frames=frames,
        candidates=[{"name": name, "score": each} for name, each in results.candidates.items()],
        base_on_validation=results.base_on_validation,
        split_by="recording" if splits.gap is None else "time",
        training_videos=splits.labelled.names,
        validation_videos=splits.validation.names,
        test_videos=splits.test.names,
        adapter=out / "adapter" if is_recommended else None,
        report=out / "report.html",
    )


def _lead(baseline: Baseline) -> str:
    return (
        f"{baseline.lead.delta:+.1f} points, 95% interval {baseline.lead.ci_low:+.1f} to {baseline.lead.ci_high:+.1f}"
    )


def _sentence(decision: Decision, reason: Reason, score: float, splits: Splits) -> str:
    base = decision.base
    figures = (
        f"{score:.1f} against the base model's {base.score:.1f} on {base.lead.clusters} test {splits.unit}"
        f" ({_lead(base)})"
    )
    if reason == "gain":
        return f"Use the adapter: it scored {figures}, and beat the best no-video baseline."
    why = {
        "worse_than_base": "which is worse",
        "no_gain_over_base": "which doesn't show that it helps",
        "no_gain_over_guess": "but it isn't shown to beat a baseline that needs no video",
        "no_gain_over_mix": "but a no-video baseline could gain as much where the base model is weak",
        "misrouted": "but it can't be relied on to tell its own questions from others",
    }
    return f"Keep the base model: the best adapter scored {figures}, {why[reason]}."


def _notes(decision: Decision, ends: Baseline, splits: Splits) -> list[str]:
    best = decision.no_video
    mix = decision.mix
    notes = [f"The best no-video baseline, {best.name}, scores {best.score:.1f} (the adapter: {_lead(best)})."]
    if decision.reason == "no_gain_over_mix":
        notes.append(f"Taking {mix.name} scores {mix.score:.1f} (the adapter: {_lead(mix)}).")
    if decision.reason == "no_gain_over_base" and (detectable := decision.base.lead.detectable):
        notes.append(f"A gain of under {detectable:.0f} points could be missed with so few {splits.unit}.")
    notes.append(_about_the_middle(ends))
    if splits.gap is not None:
        count = len(splits.recordings)
        these = "this recording" if count == 1 else f"these recordings ({count})"
        notes.append(
            f"The verdict is about {these}: the test is on other stretches of time in the same footage, at least"
            f" {splits.gap:g} s from any that was trained on. It doesn't show how the adapter does on other footage."
        )
    return notes


def _about_the_middle(ends: Baseline) -> str:
    figures = f"on the two end frames alone, the adapter scores {ends.score:.1f} (with all frames: {_lead(ends)})"
    if ends.is_beaten:
        return f"The middle of the video helps: {figures}."
    if ends.lead.delta > 0:
        return f"The middle of the video may help, but this test can't tell that from luck: {figures}."
    return f"The middle of the video adds nothing that this test can show: {figures}."

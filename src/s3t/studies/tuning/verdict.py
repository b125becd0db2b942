"""The decision. One candidate is chosen on the validation videos, and only that one meets the test videos.

So there is one test, on videos that had no say in the choice, and its error rate doesn't grow with the candidates.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from s3t.evaluation.bootstrap import Difference
from s3t.evaluation.comparison import Comparison
from s3t.storage.files import Json
from s3t.studies.tuning.split import Split

FORMAT_VERSION = 1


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
    """Those of the question file that are in neither of the next two."""
    validation_videos: list[str]
    test_videos: list[str]
    adapter: Path | None
    report: Path

    def to_json(self) -> Json:
        """Without the two paths, so that the folder can move."""
        fields = {key: value for key, value in asdict(self).items() if key not in ("adapter", "report")}
        return {"format_version": FORMAT_VERSION} | fields


def choose(validation_scores: Mapping[str, float]) -> str:
    """The best candidate, or the first of those that tie."""
    return max(validation_scores, key=validation_scores.__getitem__)


def is_recommended(on_test: Difference) -> bool:
    """Only if the whole 95% interval is above 0."""
    return on_test.verdict == "gain"


def decide(test: Comparison, scores: Mapping[str, float], base: float, split: Split, frames: int, out: Path) -> Verdict:
    """From the choice against the base on the test videos, and each one's score on the validation videos."""
    recommended = is_recommended(test)
    return Verdict(
        recommended="adapter" if recommended else "base",
        sentence=_sentence(test),
        notes=_notes(test),
        choice=choose(scores),
        delta=test.delta,
        ci_low=test.ci_low,
        ci_high=test.ci_high,
        base_score=test.score_a,
        adapter_score=test.score_b,
        no_video_baseline=test.no_video_baseline,
        n=test.n,
        frames=frames,
        candidates=[{"name": name, "score": score} for name, score in scores.items()],
        base_on_validation=base,
        training_videos=split.labelled.names,
        validation_videos=split.validation.names,
        test_videos=split.test.names,
        adapter=out / "adapter" if recommended else None,
        report=out / "report.html",
    )


def _sentence(test: Comparison) -> str:
    figures = (
        f"{test.score_b:.1f} against the base model's {test.score_a:.1f} on {test.clusters} test videos"
        f" ({test.delta:+.1f} points, 95% interval {test.ci_low:+.1f} to {test.ci_high:+.1f})"
    )
    if is_recommended(test):
        return f"Use the adapter: it scored {figures}."
    why = "which is worse" if test.verdict == "loss" else "which doesn't show that it helps"
    return f"Keep the base model: the best adapter scored {figures}, {why}."


def _notes(test: Comparison) -> list[str]:
    notes = []
    if test.verdict == "undetectable" and test.detectable:
        notes.append(f"A gain of under {test.detectable:.0f} points could be missed with this many videos.")
    if is_recommended(test) and test.over_baseline.verdict != "gain":
        notes.append(
            f"It is not shown to beat always giving the commonest answer, which scores {test.no_video_baseline:.1f}"
            " without the video. The gain may come from learning the answers' form."
        )
    return notes

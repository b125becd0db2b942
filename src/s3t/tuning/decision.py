"""The rule. One candidate is chosen on the validation videos, and only that one meets the test videos.

So there is one test, on videos that had no say in the choice, and its error rate doesn't grow with the candidates.
The adapter must beat every baseline, so more baselines can only make a wrong recommendation rarer.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Self

from s3t.evaluation.bootstrap import MIN_CLUSTERS, RESAMPLES, Difference, paired_difference
from s3t.evaluation.records import best_constant, cluster_of, constant_credit, grouped, with_baseline
from s3t.storage.files import Json

Reason = Literal["gain", "worse_than_base", "no_gain_over_base", "no_gain_over_guess", "no_gain_over_mix", "misrouted"]
Scores = Sequence[float]
"""A score from 0 to 1 for each test question, in order."""


def best_candidate(validation_scores: Mapping[str, float]) -> str:
    """The best candidate, or the first of those that tie."""
    return max(validation_scores, key=validation_scores.__getitem__)


@dataclass(frozen=True)
class Baseline:
    """Something that the adapter is compared with on the test questions."""

    name: str
    score: float
    lead: Difference
    """The adapter's score minus this one's."""

    @classmethod
    def of(cls, name: str, scores: Scores, adapter: Sequence[Json], resamples: int = RESAMPLES) -> Self:
        differences = [record["score"] - score for record, score in zip(adapter, scores, strict=True)]
        clusters = [cluster_of(record) for record in adapter]
        return cls(name, 100 * fmean(scores), paired_difference(differences, clusters, resamples=resamples))

    @property
    def is_beaten(self) -> bool:
        """Whether the whole 95% interval of the adapter's lead is above 0."""
        return self.lead.verdict == "gain"

    def to_json(self) -> Json:
        lead = {"delta": self.lead.delta, "ci_low": self.lead.ci_low, "ci_high": self.lead.ci_high}
        return {"name": self.name, "score": self.score, **lead}


@dataclass(frozen=True)
class Decision:
    """The three baselines that a recommended adapter has beaten."""

    base: Baseline
    no_video: Baseline
    mix: Baseline

    @property
    def reason(self) -> Reason:
        """The first condition that fails, or `gain` if none does."""
        if not self.base.is_beaten:
            return "worse_than_base" if self.base.lead.verdict == "loss" else "no_gain_over_base"
        if not self.no_video.is_beaten:
            return "no_gain_over_guess"
        return "gain" if self.mix.is_beaten else "no_gain_over_mix"


def decide(
    adapter: Sequence[Json],
    base: Sequence[Json],
    blind: Sequence[Json],
    elsewhere: Sequence[Json],
    resamples: int = RESAMPLES,
) -> Decision:
    """Judge by the test's records: the adapter's, the base's, and the adapter's without the videos.

    `elsewhere` has the `prompt`, `answer` and `numeric` of the questions outside the test.
    """
    records = with_baseline(adapter)
    without_video = {
        "always giving the commonest answer": [record["baseline"] for record in records],
        "giving each question its commonest answer": _by_wording(records, elsewhere),
        "the adapter's answers without any video": [record["score"] for record in blind],
        "the adapter's answers about other videos": _from_other_videos(records),
    }
    best = max(without_video, key=lambda name: sum(without_video[name]))
    base_scores = [record["score"] for record in base]
    mixed = _best_mix(adapter, [base_scores, without_video[best]])
    return Decision(
        base=Baseline.of("the base model", base_scores, adapter, resamples),
        no_video=Baseline.of(best, without_video[best], adapter, resamples),
        mix=Baseline.of("the better of that and the base model for each kind of question", mixed, adapter, resamples),
    )


def _by_wording(records: Sequence[Json], elsewhere: Sequence[Json]) -> Scores:
    """The credit of each wording's commonest answer outside the test.

    Fitted on the test itself, a question that is asked once would always be right.
    """
    by_prompt = grouped(elsewhere, lambda question: question["prompt"])
    commonest = {prompt: best_constant(questions) for prompt, questions in by_prompt.items()}
    return [_credit(commonest.get(record["prompt"]) or record["constant"], record) for record in records]


def _from_other_videos(records: Sequence[Json]) -> Scores:
    """The mean credit of what the adapter said to the same question about the other test videos."""
    by_prompt: defaultdict[str, Counter[str]] = defaultdict(Counter)
    by_prompt_and_video: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for record in records:
        prediction = record["prediction"] or ""
        by_prompt[record["prompt"]][prediction] += 1
        by_prompt_and_video[record["prompt"], cluster_of(record)][prediction] += 1

    scores = []
    for record in records:
        on_other_videos = by_prompt[record["prompt"]] - by_prompt_and_video[record["prompt"], cluster_of(record)]
        if on_other_videos:
            credit = sum(count * _credit(answer, record) for answer, count in on_other_videos.items())
            scores.append(credit / on_other_videos.total())
        else:
            scores.append(record["baseline"])
    return scores


def _credit(answer: str, record: Json) -> float:
    return constant_credit(answer, record["answer"], record["numeric"])


def _best_mix(records: Sequence[Json], baselines: Sequence[Scores]) -> Scores:
    """For each kind of question, the scores of whichever baseline does best on that kind.

    An adapter that keeps the base's answers where those are good, and ignores the video elsewhere, beats both of
    them, and doesn't beat this. A kind is a wording that enough videos share, or else the rest of a task.
    Choosing on the test itself flatters the mix, which errs on the side of keeping the base.
    """
    video_counts = {
        prompt: len({cluster_of(record) for record in own})
        for prompt, own in grouped(records, lambda record: record["prompt"]).items()
    }
    kinds: dict[tuple[str, str | None], list[int]] = {}
    for index, record in enumerate(records):
        wording = record["prompt"] if video_counts[record["prompt"]] >= MIN_CLUSTERS else None
        kinds.setdefault((record["task"], wording), []).append(index)
    mixed = [0.0] * len(records)
    for indices in kinds.values():
        best = max(baselines, key=lambda scores: sum(scores[index] for index in indices))
        for index in indices:
            mixed[index] = best[index]
    return mixed

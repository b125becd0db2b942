"""The rule. One candidate is chosen on the validation videos, and only that one meets the test videos.

So there is one test, on videos that had no say in the choice, and its error rate doesn't grow with the candidates.
The adapter must beat every rival, so more rivals can only make a wrong recommendation rarer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Self

from s3t.evaluation.bootstrap import RESAMPLES, Difference, paired_difference
from s3t.evaluation.records import cluster_of
from s3t.storage.files import Json
from s3t.tuning.guesses import Scores, best_mix, guesses

Reason = Literal["gain", "worse_than_base", "no_gain_over_base", "no_gain_over_guess", "no_gain_over_mix", "misrouted"]


def choose(validation_scores: Mapping[str, float]) -> str:
    """The best candidate, or the first of those that tie."""
    return max(validation_scores, key=validation_scores.__getitem__)


@dataclass(frozen=True)
class Rival:
    """Something that the adapter is compared with on the test questions."""

    name: str
    score: float
    lead: Difference
    """The adapter's score minus this one's."""

    @classmethod
    def of(cls, name: str, scores: Scores, adapter: Sequence[Json], resamples: int = RESAMPLES) -> Self:
        """Compare these scores with those in the adapter's records."""
        differences = [record["score"] - score for record, score in zip(adapter, scores, strict=True)]
        clusters = [cluster_of(record) for record in adapter]
        return cls(name, 100 * fmean(scores), paired_difference(differences, clusters, resamples=resamples))

    @property
    def is_beaten(self) -> bool:
        """Whether the whole 95% interval of the adapter's lead is above 0."""
        return self.lead.verdict == "gain"

    def to_json(self) -> Json:
        """The rival's name and score, and the adapter's lead with its interval."""
        lead = {"delta": self.lead.delta, "ci_low": self.lead.ci_low, "ci_high": self.lead.ci_high}
        return {"name": self.name, "score": self.score, **lead}


@dataclass(frozen=True)
class Decision:
    """The three rivals that a recommended adapter has beaten."""

    base: Rival
    guess: Rival
    mix: Rival

    @property
    def reason(self) -> Reason:
        """The first condition that fails, or `gain` if none does."""
        if not self.base.is_beaten:
            return "worse_than_base" if self.base.lead.verdict == "loss" else "no_gain_over_base"
        if not self.guess.is_beaten:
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

    `elsewhere` has the questions outside the test, with their answers.
    """
    base_scores = [record["score"] for record in base]
    scores_by_guess = guesses(adapter, blind, elsewhere)
    best_guess = max(scores_by_guess, key=lambda name: sum(scores_by_guess[name]))
    guess_scores = scores_by_guess[best_guess]
    mixed = best_mix(adapter, [base_scores, guess_scores])
    return Decision(
        base=Rival.of("the base model", base_scores, adapter, resamples),
        guess=Rival.of(best_guess, guess_scores, adapter, resamples),
        mix=Rival.of("the base model or a guess, whichever suits each kind of question", mixed, adapter, resamples),
    )

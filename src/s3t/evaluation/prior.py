"""Whether a gain is only a drift toward each task's common answer, which needs no video (App. C)."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from statistics import fmean

from s3t.evaluation.bootstrap import Difference
from s3t.evaluation.pairs import Pair, mean_gain, mean_of
from s3t.evaluation.records import grouped
from s3t.storage.files import Json


@dataclass(frozen=True)
class PriorSplit:
    """The gain where the right answer is the prior, and where it isn't. The prior is a task's most frequent answer."""

    matches: Difference | None
    differs: Difference | None
    share_a: float
    share_b: float
    """Of each side's answers, the percentage that are the prior."""
    beyond: Difference
    """The difference once moves onto a task's common answer earn nothing."""
    drift: bool


def split_by_prior(pairs: Sequence[Pair]) -> PriorSplit:
    prior: dict[str, str] = {}
    a_beats_baseline: dict[str, bool] = {}
    for task, of_task in grouped(pairs, lambda pair: pair.task).items():
        counts = Counter(pair.question["answer"] for pair in of_task)
        prior[task] = max(sorted(counts), key=counts.__getitem__)  # the first in order, on a tie
        a_beats_baseline[task] = fmean(pair.score_a - pair.baseline for pair in of_task) > 0

    def move_to_common(pair: Pair) -> float:
        # Under partial credit, the best constant is worth drifting to as well.
        common = {prior[pair.task], pair.question["constant"]}
        return _fraction_saying(common, pair.b) - _fraction_saying(common, pair.a)

    def gain_without_moves(pair: Pair) -> float:
        return min(0.0, pair.gain) if move_to_common(pair) > 0 else pair.gain

    def gain_over_best_rival(pair: Pair) -> float:
        # Taking A's answers on some tasks and the constant on the others gains nothing by this measure.
        rival = pair.score_a if a_beats_baseline[pair.task] else pair.baseline
        return pair.score_b - rival

    beyond = mean_of(pairs, gain_without_moves)
    has_drifted = (
        mean_of(pairs, move_to_common).verdict == "gain"
        and beyond.verdict != "gain"
        and mean_of(pairs, gain_over_best_rival).verdict != "gain"
    )
    matching = [pair for pair in pairs if pair.question["answer"] == prior[pair.task]]
    differing = [pair for pair in pairs if pair.question["answer"] != prior[pair.task]]
    return PriorSplit(
        matches=mean_gain(matching) if matching else None,
        differs=mean_gain(differing) if differing else None,
        share_a=100 * fmean(_fraction_saying({prior[pair.task]}, pair.a) for pair in pairs),
        share_b=100 * fmean(_fraction_saying({prior[pair.task]}, pair.b) for pair in pairs),
        beyond=beyond,
        drift=has_drifted,
    )


def _fraction_saying(answers: Container[str], seeds: Sequence[Json]) -> float:
    return fmean(record["prediction"] in answers for record in seeds)

"""`s3t compare`: is B better than A, on the same questions?"""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean, stdev

from s3t.evaluation.bootstrap import ALPHA, MIN_CLUSTERS, Difference, holm
from s3t.evaluation.mismatches import mismatch_notes
from s3t.evaluation.pairs import Pair, mean_gain, mean_of, pair_up, seed_scores
from s3t.evaluation.prior import PriorSplit, split_by_prior
from s3t.evaluation.records import (
    AXES,
    Evaluation,
    by_group,
    count_errors,
)
from s3t.messages import S3TError
from s3t.storage.files import Json, StrPath

Side = StrPath | Evaluation | Sequence[StrPath | Evaluation]
VERDICT_WORDS = {"gain": "A gain", "loss": "A loss", "undetectable": "No detectable difference"}


@dataclass(frozen=True)
class Axis(Difference):
    """The difference on one group of questions."""

    group: str
    value: str
    score_a: float
    score_b: float
    no_video_baseline: float
    p_holm: float

    @property
    def verdict(self) -> str:
        """The verdict after Holm's correction."""
        return super().verdict if self.p_holm < ALPHA else "undetectable"


@dataclass(frozen=True)
class Comparison(Difference):
    """B minus A overall, with its breakdowns and the notes that a reader needs."""

    score_a: float
    score_b: float
    no_video_baseline: float
    over_baseline: Difference
    """B minus the no-video baseline."""
    unparsed_a: float
    unparsed_b: float
    seed_scores_a: list[float]
    seed_scores_b: list[float]
    clustered_by: str
    axes: list[Axis]
    prior: PriorSplit
    notes: list[str]
    counts_a: Json
    counts_b: Json
    """Each side's `mean_absolute_error` and `bias`, over its `counts_read`."""

    @property
    def sentence(self) -> str:
        """The verdict with both scores and the interval."""
        lead = "Too few videos to tell" if self.clusters < MIN_CLUSTERS else VERDICT_WORDS[self.verdict]
        return f"{lead}: {self.score_a:.2f} → {self.score_b:.2f}, {self}."

    def to_json(self) -> Json:
        """The fields, with the verdicts and the sentence."""
        axes = [asdict(axis) | {"verdict": axis.verdict} for axis in self.axes]
        return asdict(self) | {"verdict": self.verdict, "sentence": self.sentence, "axes": axes}


def compare(a: Side, b: Side, *, by_item: bool = False, where: tuple[str, str] | None = None) -> Comparison:
    """Measure B minus A. A side may be several seeds. Videos are resampled whole unless `by_item`, as in the paper.

    `where` keeps one group of questions, such as `("cumulative", "true")`.
    """
    side_a = _load(a)
    side_b = _load(b)
    pairs = pair_up(side_a, side_b, where, by_item=by_item)
    seeds_a, seeds_b = seed_scores(pairs)
    if by_item:
        clustered_by = "item"
    elif any("block" in pair.question for pair in pairs):
        clustered_by = "block"
    else:
        clustered_by = "video"

    comparison = Comparison(
        **vars(mean_gain(pairs)),
        **_scores(pairs),
        over_baseline=mean_of(pairs, lambda pair: pair.score_b - pair.baseline),
        unparsed_a=sum(_fraction_unparsed(pair.a) for pair in pairs),
        unparsed_b=sum(_fraction_unparsed(pair.b) for pair in pairs),
        seed_scores_a=[100 * score for score in seeds_a],
        seed_scores_b=[100 * score for score in seeds_b],
        counts_a=count_errors([record for pair in pairs for record in pair.a]),
        counts_b=count_errors([record for pair in pairs for record in pair.b]),
        clustered_by=clustered_by,
        axes=_axes(pairs),
        prior=split_by_prior(pairs),
        notes=[],
    )
    mismatches = mismatch_notes([*side_a, *side_b], len(pairs), is_one_group=where is not None)
    return replace(comparison, notes=_statistical_notes(comparison) + mismatches)


def _load(side: Side) -> list[Evaluation]:
    items = [side] if isinstance(side, str | os.PathLike | Evaluation) else side
    if not items:
        raise S3TError("Each side of a comparison needs at least one evaluation.")
    return [item if isinstance(item, Evaluation) else Evaluation.load(item) for item in items]


def _fraction_unparsed(seeds: Sequence[Json]) -> float:
    return fmean(record["prediction"] is None for record in seeds)


def _scores(pairs: Sequence[Pair]) -> Json:
    seeds_a, seeds_b = seed_scores(pairs)
    return {
        "score_a": 100 * fmean(seeds_a),
        "score_b": 100 * fmean(seeds_b),
        "no_video_baseline": 100 * fmean(pair.baseline for pair in pairs),
    }


def _axes(pairs: list[Pair]) -> list[Axis]:
    """VSTAT's seven axes are one family for Holm's correction, as in the paper; all other groups are another."""
    by_index = {pair.question["index"]: pair for pair in pairs}
    vstat_axes = {}
    other_groups = {}
    for group, by_value in by_group([pair.question for pair in pairs]).items():
        for value, questions in by_value.items():
            members = [by_index[question["index"]] for question in questions]
            if group in AXES:
                vstat_axes[group, value] = members
            elif len(members) < len(pairs):  # a group of all the questions would repeat the overall result
                other_groups[group, value] = members
    return _test_together(vstat_axes) + _test_together(other_groups)


def _test_together(family: dict[tuple[str, str], list[Pair]]) -> list[Axis]:
    gains = [mean_gain(members) for members in family.values()]
    adjusted = holm([gain.p for gain in gains])
    return [
        Axis(**vars(gain), **_scores(family[group, value]), group=group, value=value, p_holm=p_holm)
        for (group, value), gain, p_holm in zip(family, gains, adjusted, strict=True)
    ]


def _statistical_notes(result: Comparison) -> list[str]:
    notes = []
    if result.clusters < MIN_CLUSTERS:
        notes.append(f"{result.clusters} videos are too few to show anything: a verdict needs {MIN_CLUSTERS}.")
    elif result.detectable:
        notes.append(
            f"The smallest difference that this n would detect 80% of the time is {result.detectable:.1f} points."
        )
    if result.prior.drift:
        notes.append("B drifted toward each task's common answer, which needs no video, and shows no gain beyond that.")
    if result.score_b <= result.no_video_baseline:
        notes.append(f"B does not beat the no-video baseline of {result.no_video_baseline:.2f}.")
    for side, seeds in (("A", result.seed_scores_a), ("B", result.seed_scores_b)):
        if len(seeds) > 1:
            notes.append(f"{side} is the mean of {len(seeds)} seeds, with a spread of {stdev(seeds):.2f}.")
    return notes

"""`s3t compare`: is B better than A, on the same questions?"""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean, stdev

from s3t.benchmarks import BENCHMARKS
from s3t.evaluation.arguments import PRESENTATION_SETTINGS
from s3t.evaluation.bootstrap import ALPHA, MIN_CLUSTERS, Difference, holm, paired_difference
from s3t.evaluation.records import (
    AXES,
    Evaluation,
    by_group,
    cluster_of,
    count_errors,
    coverage,
    grouped,
    with_baseline,
)
from s3t.messages import S3TError
from s3t.storage.files import Json, StrPath

Side = StrPath | Evaluation | Sequence[StrPath | Evaluation]
VERDICT_WORDS = {"gain": "A gain", "loss": "A loss", "undetectable": "No detectable difference"}
COMPARED_SETTINGS = ("frames", "control", "max_new_tokens", "dtype", "quantize", *PRESENTATION_SETTINGS)


class Pair:
    """One question, with each side's records of it: one for each seed. Scores are from 0 to 1."""

    def __init__(self, question: Json, a: list[Json], b: list[Json], *, by_item: bool) -> None:
        """`question` is a record whose `baseline` and `constant` are fitted on the compared questions."""
        self.question = question
        self.task: str = question["task"]
        self.baseline: float = question["baseline"]
        self.cluster = question["index"] if by_item else cluster_of(question)  # what it is resampled with
        self.a = a
        self.b = b
        self.score_a = fmean(record["score"] for record in a)
        self.score_b = fmean(record["score"] for record in b)
        self.gain = self.score_b - self.score_a


def pair_up(
    side_a: Sequence[Evaluation], side_b: Sequence[Evaluation], where: tuple[str, str] | None, *, by_item: bool
) -> list[Pair]:
    """The questions that all the evaluations share, narrowed to the group `where` if it is given."""
    evaluations = [*side_a, *side_b]
    tables = [{record["index"]: record for record in evaluation.records} for evaluation in evaluations]
    benchmark = BENCHMARKS.get(evaluations[0].summary["benchmark"])
    questions = []
    for index, first in tables[0].items():
        if not all(index in table for table in tables):
            continue
        for evaluation, table in zip(evaluations, tables, strict=True):
            if _what_was_asked(table[index]) != _what_was_asked(first):
                raise S3TError(
                    f"{evaluations[0].folder} and {evaluation.folder} answered different questions (at index {index})."
                    " Evaluate both on the same data."
                )
        groups = dict(first["groups"])
        if benchmark:
            groups |= benchmark.task_groups(first["task"])
        if where is None or groups.get(where[0]) == where[1]:
            questions.append(first | {"groups": groups})
    if not questions:
        condition = f" with {where[0]} = {where[1]}" if where else ""
        raise S3TError(f"These evaluations share no question{condition}.")

    pairs = []
    for question in with_baseline(questions):
        records = [table[question["index"]] for table in tables]
        pairs.append(Pair(question, records[: len(side_a)], records[len(side_a) :], by_item=by_item))
    return pairs


def _what_was_asked(record: Json) -> tuple[object, ...]:
    return record["prompt"], record["answer"], record["video"], record["clip"]["span"]


def seed_scores(pairs: Sequence[Pair]) -> tuple[list[float], list[float]]:
    """The mean score of each of A's seeds, and of each of B's."""
    of_a = [fmean(pair.a[seed]["score"] for pair in pairs) for seed in range(len(pairs[0].a))]
    of_b = [fmean(pair.b[seed]["score"] for pair in pairs) for seed in range(len(pairs[0].b))]
    return of_a, of_b


def mean_gain(pairs: Sequence[Pair]) -> Difference:
    """B minus A, with an interval that covers both the choice of videos and the spread of the seeds."""
    return paired_difference([pair.gain for pair in pairs], [pair.cluster for pair in pairs], seed_scores(pairs))


def mean_of(pairs: Sequence[Pair], difference: Callable[[Pair], float]) -> Difference:
    """The mean of any other difference, with an interval that covers the choice of videos."""
    return paired_difference([difference(pair) for pair in pairs], [pair.cluster for pair in pairs])


@dataclass(frozen=True)
class PriorSplit:
    """The gain where the right answer is the prior, and where it isn't. The prior is a task's most frequent answer."""

    matches: Difference | None
    differs: Difference | None
    share_a: float
    share_b: float
    """The percentage of each side's answers that are the prior."""
    beyond: Difference
    """The difference once moves onto a task's common answer earn nothing."""
    drift: bool


def split_by_prior(pairs: Sequence[Pair]) -> PriorSplit:
    """Find out whether a gain is only a drift toward each task's common answer, which needs no video (App. C)."""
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

    def gain_over_a_or_baseline(pair: Pair) -> float:
        # Taking A's answers on some tasks and the constant on the others gains nothing by this measure.
        return pair.gain if a_beats_baseline[pair.task] else pair.score_b - pair.baseline

    beyond = mean_of(pairs, gain_without_moves)
    has_drifted = (
        mean_of(pairs, move_to_common).verdict == "gain"
        and beyond.verdict != "gain"
        and mean_of(pairs, gain_over_a_or_baseline).verdict != "gain"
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
        lead = "Too few videos to tell" if self.clusters < MIN_CLUSTERS else VERDICT_WORDS[self.verdict]
        return f"{lead}: {self.score_a:.2f} → {self.score_b:.2f}, {self}."

    def to_json(self) -> Json:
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
    mismatches = _mismatch_notes([*side_a, *side_b], len(pairs), is_one_group=where is not None)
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


def _mismatch_notes(evaluations: Sequence[Evaluation], shared_questions: int, *, is_one_group: bool) -> list[str]:
    """Notes on all that differs between the evaluations, and could explain a difference by itself."""
    return [
        *_model_notes(evaluations),
        *_video_notes(evaluations),
        *dict.fromkeys(note for each in evaluations for note in each.summary.get("departures", [])),
        *_coverage_notes(evaluations, shared_questions, is_one_group),
        *_setting_notes(evaluations),
    ]


def _model_notes(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    if len({each.base for each in evaluations}) > 1:
        names = dict.fromkeys(str(each.summary["model"]) for each in evaluations)
        detail = ", with other weights under that name" if len(names) == 1 else ""
        yield f"The evaluations differ in model: {' and '.join(names)}{detail}."
    elif len({each.summary.get("files") for each in evaluations}) > 1:
        yield "The evaluations differ in the model's config, tokenizer or processor files."


def _video_notes(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    first, *others = evaluations
    changed = {
        name
        for other in others
        for name, video_hash in other.video_hashes.items()
        if name in first.video_hashes and first.video_hashes[name] != video_hash
    }
    if changed:
        yield f"The evaluations saw different videos under {len(changed)} names, such as {min(changed)}."

    first_sizes = {record["index"]: record.get("pixels") for record in first.records}
    for other in others:
        for record in other.records:
            first_size = first_sizes.get(record["index"])
            size = record.get("pixels")
            if first_size and size and first_size != size:
                example = f"{first_size[0]}×{first_size[1]} and {size[0]}×{size[1]}"
                yield f"The evaluations saw frames of different sizes, such as {example}."
                return


def _coverage_notes(evaluations: Sequence[Evaluation], shared_questions: int, is_one_group: bool) -> Iterator[str]:
    asked = max(each.summary["n"] + each.summary["skipped"] for each in evaluations)
    if not is_one_group and shared_questions < asked:
        yield f"Only {shared_questions} of {asked} questions were answered on both sides."
        return
    for evaluation in evaluations:
        if part := coverage(evaluation.summary):
            yield f"This is not the whole benchmark ({part})."
            return


def _setting_notes(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    summaries = [evaluation.summary for evaluation in evaluations]
    for key in COMPARED_SETTINGS:
        values = dict.fromkeys(str(summary.get(key)) for summary in summaries)
        if len(values) > 1:
            yield f"The evaluations differ in {key}: {' and '.join(values)}."
    versions = sorted({summary.get("extraction", 1) for summary in summaries})
    if len(versions) > 1:
        yield (
            f"The replies were read by different versions of the extraction ({' and '.join(map(str, versions))}), which"
            " can make a difference by itself. Score the older again with `s3t eval --responses ITS/records.jsonl`."
        )
    if any(summary.get("clips_trained_on") for summary in summaries):
        yield "An adapter was trained on some of these clips, so the scores are not held out."
    if any(summary.get("supervised") for summary in summaries):
        yield "An adapter here is supervised: it was trained on labels."

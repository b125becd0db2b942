"""`s3t compare`: is B better than A, on the same questions?"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from statistics import fmean, stdev

from s3t.benchmarks import BENCHMARKS
from s3t.errors import S3TError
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
from s3t.storage.files import Json, StrPath

Side = StrPath | Evaluation | Sequence[StrPath | Evaluation]
COMPARED_SETTINGS = ("frames", "control", "max_new_tokens", "dtype", "quantize", "max_pixels", "frame_route")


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
        """After Holm's correction."""
        return super().verdict if self.p_holm < ALPHA else "undetectable"


@dataclass(frozen=True)
class PriorSplit:
    """App. C. The prior is each task's most frequent right answer."""

    matches: Difference | None
    differs: Difference | None
    share_a: float
    share_b: float
    """Of each side's answers, the percentage that are the prior."""
    beyond: Difference
    """The difference once moves onto a task's common answer earn nothing."""
    drift: bool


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
        lead = {"gain": "A gain", "loss": "A loss", "undetectable": "No detectable difference"}[self.verdict]
        lead = "Too few videos to tell" if self.clusters < MIN_CLUSTERS else lead
        return f"{lead}: {self.score_a:.2f} → {self.score_b:.2f}, {self}."

    def to_json(self) -> Json:
        """The fields, with the verdicts and the sentence."""
        axes = [asdict(axis) | {"verdict": axis.verdict} for axis in self.axes]
        return asdict(self) | {"verdict": self.verdict, "sentence": self.sentence, "axes": axes}


def compare(a: Side, b: Side, *, by_item: bool = False, where: tuple[str, str] | None = None) -> Comparison:
    """B minus A. A side may be several seeds. Videos are resampled whole unless `by_item`, as in the paper.

    `where` keeps one group of questions, such as `("cumulative", "true")`.
    """
    side_a, side_b = _load(a), _load(b)
    pairs = _pair(side_a, side_b, where)

    def difference(rows: Sequence[Json], of: Callable[[Json], float] = _gain) -> Difference:
        seeds = [_seed_scores(rows, side) for side in "ab"] if of is _gain else []
        clusters = [row["index"] if by_item else cluster_of(row) for row in rows]
        return paired_difference([of(row) for row in rows], clusters, seeds)

    overall, prior = difference(pairs), _prior_split(pairs, difference)
    scores = _scores(pairs)
    return Comparison(
        **vars(overall),
        **scores,
        over_baseline=difference(pairs, lambda row: _mean(row["b"]) - row["baseline"]),
        unparsed_a=_unparsed(pairs, "a"),
        unparsed_b=_unparsed(pairs, "b"),
        seed_scores_a=[100 * score for score in _seed_scores(pairs, "a")],
        seed_scores_b=[100 * score for score in _seed_scores(pairs, "b")],
        counts_a=count_errors([record for row in pairs for record in row["a"]]),
        counts_b=count_errors([record for row in pairs for record in row["b"]]),
        clustered_by="item" if by_item else "block" if any("block" in row for row in pairs) else "video",
        axes=_axes(pairs, difference),
        prior=prior,
        notes=_statistical_notes(overall, prior, scores, pairs) + _setting_notes(side_a, side_b, len(pairs), where),
    )


def _load(side: Side) -> list[Evaluation]:
    items = [side] if isinstance(side, str | os.PathLike | Evaluation) else side
    if not items:
        raise S3TError("Each side of a comparison needs at least one evaluation.")
    return [item if isinstance(item, Evaluation) else Evaluation.load(item) for item in items]


def _pair(side_a: list[Evaluation], side_b: list[Evaluation], where: tuple[str, str] | None) -> list[Json]:
    """The questions that all evaluations share, each with its records under "a" and "b"."""
    everyone = [*side_a, *side_b]
    tables = [{record["index"]: record for record in evaluation.records} for evaluation in everyone]
    benchmark, pairs = BENCHMARKS.get(everyone[0].summary["benchmark"]), []
    for index, first in tables[0].items():
        if not all(index in table for table in tables):
            continue
        records = [table[index] for table in tables]
        for evaluation, record in zip(everyone, records, strict=True):
            if _asked(record) != _asked(first):
                raise S3TError(
                    f"{everyone[0].folder} and {evaluation.folder} answered different questions (at index {index})."
                    " Evaluate both on the same data."
                )
        groups = first["groups"] | (benchmark.task_groups(first["task"]) if benchmark else {})
        if where is None or groups.get(where[0]) == where[1]:
            pairs.append(first | {"groups": groups, "a": records[: len(side_a)], "b": records[len(side_a) :]})
    if not pairs:
        raise S3TError(f"These evaluations share no question{f' with {where[0]} = {where[1]}' if where else ''}.")
    return with_baseline(pairs)


def _asked(record: Json) -> tuple[object, ...]:
    return record["prompt"], record["answer"], record["video"], record["clip"]["span"]


def _mean(records: Sequence[Json]) -> float:
    return fmean(record["score"] for record in records)


def _gain(row: Json) -> float:
    return _mean(row["b"]) - _mean(row["a"])


def _unparsed(rows: Sequence[Json], side: str) -> float:
    return sum(fmean(record["prediction"] is None for record in row[side]) for row in rows)


def _seed_scores(rows: Sequence[Json], side: str) -> list[float]:
    return [_mean(seed) for seed in zip(*(row[side] for row in rows), strict=True)]


def _scores(rows: Sequence[Json]) -> Json:
    sides = {f"score_{side}": 100 * fmean(_seed_scores(rows, side)) for side in "ab"}
    return sides | {"no_video_baseline": 100 * fmean(row["baseline"] for row in rows)}


def _axes(pairs: list[Json], difference: Callable[..., Difference]) -> list[Axis]:
    """VSTAT's seven axes are one family for Holm's correction, as in the paper; all other groups are another."""
    groups = [(name, value, rows) for name, values in by_group(pairs).items() for value, rows in values.items()]
    axes = []
    for is_vstat in (True, False):
        family = [
            group for group in groups if (group[0] in AXES) == is_vstat and (is_vstat or len(group[2]) < len(pairs))
        ]
        results = [difference(rows) for _, _, rows in family]
        for (name, value, rows), result, p in zip(family, results, holm([each.p for each in results]), strict=True):
            axes.append(Axis(**vars(result), **_scores(rows), group=name, value=value, p_holm=p))
    return axes


def _prior_split(pairs: list[Json], difference: Callable[..., Difference]) -> PriorSplit:
    counts = {
        task: Counter(row["answer"] for row in rows) for task, rows in grouped(pairs, lambda row: row["task"]).items()
    }
    priors = {task: max(sorted(answers), key=answers.__getitem__) for task, answers in counts.items()}
    # Under partial credit, the best constant is worth drifting to as well.
    common = {row["task"]: {priors[row["task"]], row["constant"]} for row in pairs}

    def share(row: Json, side: str, answers: set[str]) -> float:
        return fmean(record["prediction"] in answers for record in row[side])

    def moved(row: Json) -> float:
        return share(row, "b", common[row["task"]]) - share(row, "a", common[row["task"]])

    split = grouped(pairs, lambda row: "matches" if row["answer"] == priors[row["task"]] else "differs")
    beyond = difference(pairs, lambda row: min(0.0, _gain(row)) if moved(row) > 0 else _gain(row))
    gains = (beyond, difference(pairs, _gain_over_both(pairs)))
    return PriorSplit(
        matches=difference(split["matches"]) if "matches" in split else None,
        differs=difference(split["differs"]) if "differs" in split else None,
        share_a=100 * fmean(share(row, "a", {priors[row["task"]]}) for row in pairs),
        share_b=100 * fmean(share(row, "b", {priors[row["task"]]}) for row in pairs),
        beyond=beyond,
        drift=difference(pairs, moved).verdict == "gain" and all(each.verdict != "gain" for each in gains),
    )


def _gain_over_both(pairs: list[Json]) -> Callable[[Json], float]:
    """B minus the better, for each task, of A and the no-video baseline. Answering with a mix of them gains nothing."""
    tasks = grouped(pairs, lambda row: row["task"])
    a_wins = {task: fmean(_mean(row["a"]) - row["baseline"] for row in rows) > 0 for task, rows in tasks.items()}
    return lambda row: _mean(row["b"]) - (_mean(row["a"]) if a_wins[row["task"]] else row["baseline"])


def _statistical_notes(overall: Difference, prior: PriorSplit, scores: Json, pairs: list[Json]) -> list[str]:
    notes = []
    if overall.clusters < MIN_CLUSTERS:
        notes.append(f"{overall.clusters} videos are too few to show anything: a verdict needs {MIN_CLUSTERS}.")
    elif overall.detectable:
        notes.append(
            f"The smallest difference that this n would detect 80% of the time is {overall.detectable:.1f} points."
        )
    if prior.drift:
        notes.append("B drifted toward each task's common answer, which needs no video, and shows no gain beyond that.")
    if scores["score_b"] <= scores["no_video_baseline"]:
        notes.append(f"B does not beat the no-video baseline of {scores['no_video_baseline']:.2f}.")
    for side in "ab":
        if len(seeds := _seed_scores(pairs, side)) > 1:
            notes.append(
                f"{side.upper()} is the mean of {len(seeds)} seeds, with a spread of {100 * stdev(seeds):.2f}."
            )
    return notes


def _input_notes(evaluations: list[Evaluation]) -> list[str]:
    """Where the model, or what it saw, differed in a way that no setting shows."""
    notes, first = [], evaluations[0]
    if len({each.base for each in evaluations}) > 1:
        names = dict.fromkeys(str(each.summary["model"]) for each in evaluations)
        other = ", with other weights under that name" * (len(names) == 1)
        notes.append(f"The evaluations differ in model: {' and '.join(names)}{other}.")
    elif len({each.summary.get("files") for each in evaluations}) > 1:
        notes.append("The evaluations differ in the model's config, tokenizer or processor files.")
    hashes = (item for each in evaluations for item in each.video_hashes.items())
    if changed := sorted({name for name, seen in hashes if first.video_hashes.get(name, seen) != seen}):
        notes.append(f"The evaluations saw different videos under {len(changed)} names, such as {changed[0]}.")
    sizes = {record["index"]: record.get("pixels") for record in first.records}
    pairs = ((sizes.get(record["index"]), record.get("pixels")) for each in evaluations for record in each.records)
    if resized := next(((one, other) for one, other in pairs if one and other and one != other), None):
        notes.append("The evaluations saw frames of different sizes, such as {}×{} and {}×{}.".format(*chain(*resized)))
    return notes + list(dict.fromkeys(note for each in evaluations for note in each.summary.get("departures", [])))


def _setting_notes(side_a: list[Evaluation], side_b: list[Evaluation], n: int, where: object) -> list[str]:
    everyone = [*side_a, *side_b]
    summaries, notes = [evaluation.summary for evaluation in everyone], _input_notes(everyone)
    if not where and n < (full := max(summary["n"] + summary["skipped"] for summary in summaries)):
        notes.append(f"Only {n} of {full} questions were answered on both sides.")
    elif part := next(filter(None, map(coverage, summaries)), None):
        notes.append(f"This is not the whole benchmark ({part}).")
    for key in COMPARED_SETTINGS:
        if len(values := dict.fromkeys(str(summary.get(key)) for summary in summaries)) > 1:
            notes.append(f"The evaluations differ in {key}: {' and '.join(values)}.")
    if len(versions := sorted({summary.get("extraction", 1) for summary in summaries})) > 1:
        notes.append(
            f"The replies were read by different versions of the extraction ({' and '.join(map(str, versions))}), which"
            " can make a difference by itself. Score the older again with `s3t eval --responses ITS/records.jsonl`."
        )
    if any(summary.get("clips_trained_on") for summary in summaries):
        notes.append("An adapter was trained on some of these clips, so the scores are not held out.")
    if any(summary.get("supervised") for summary in summaries):
        notes.append("An adapter here is supervised: it was trained on labels.")
    return notes

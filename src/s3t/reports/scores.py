"""The part of a report about evaluations of one set of questions."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from s3t.evaluation.bootstrap import Difference
from s3t.evaluation.comparison import Comparison, compare
from s3t.evaluation.mismatches import COMPARED_SETTINGS
from s3t.evaluation.records import AXES, Evaluation, count_errors, coverage
from s3t.messages import S3TError
from s3t.reports.plots import Interval, as_uri, intervals, radar, scores_against
from s3t.reports.tables import ResultTable
from s3t.storage.files import Json
from s3t.storage.folders import kind_of
from s3t.video import Clip, open_clip, uniform_view
from s3t.video.filmstrip import data_uri, strip

# Limits that keep the page small enough to open and to read
MAX_FLIPS = 2000
MAX_STRIPS = 100
MAX_RADAR_LINES = 6
MAX_DETAILED = 8
COUNT_COLUMNS = {"Count MAE": "mean_absolute_error", "Count bias": "bias"}


@dataclass
class Contrast:
    """One comparison, with the questions whose score it changed."""

    title: str
    result: Comparison
    plot: str | None = None
    flips: list[Json] = field(default_factory=list)
    flipped: int = 0


@dataclass
class ScoreSection:
    """All that the page shows about one set of questions."""

    leaderboard: ResultTable
    plots: list[tuple[str, str]]
    contrasts: list[Contrast]


class Strips:
    """Each video's frames are stored in the page once, however many questions show them."""

    def __init__(self) -> None:
        self.numbers: dict[str, int | None] = {}
        self.pictures: list[tuple[str, int, int]] = []

    def number(self, record: Json, evaluation: Evaluation) -> int | None:
        """The index of a record's video in `pictures`. None unless its path holds the file that was evaluated."""
        key = str(record["clip"])
        if key not in self.numbers and len(self.pictures) < MAX_STRIPS:
            self.numbers[key] = None
            with suppress(S3TError, OSError):  # the videos may be elsewhere by now
                if clip := _evaluated_clip(record, evaluation):
                    picture = strip(uniform_view(clip, 8), 110)
                    self.numbers[key] = len(self.pictures)
                    self.pictures.append((data_uri(picture), *picture.size))
        return self.numbers.get(key)


def _evaluated_clip(record: Json, evaluation: Evaluation) -> Clip | None:
    where = record["clip"]
    whole = open_clip(where["path"], where["fps"], record["video"])
    clip = whole.between(where["span"][0], where["span"][1] or math.inf) if where["span"] else whole
    if "digest" in where:
        return clip if whole.digest[:16] == where["digest"] else None
    return clip if clip.digest[:16] == evaluation.video_hashes.get(clip.name) else None  # as the first release noted it


def score_section(evaluations: Mapping[str, Evaluation], strips: Strips) -> ScoreSection:
    """Build the section from evaluations by name, all of which answered the same questions."""
    first = next(iter(evaluations.values())).summary
    axes = [(group, value) for group in AXES for value in first["groups"].get(group, {})]
    axes = axes or [("task", value) for value in first["groups"]["task"]]
    plots = []
    complete = {name: each for name, each in evaluations.items() if None not in _on_axes(each.summary, axes)}
    if len(axes) >= 3:
        series = {name: _on_axes(each.summary, axes) for name, each in list(complete.items())[:MAX_RADAR_LINES]}
        baseline = _on_axes(first, axes, "no_video_baseline")
        plots.append(("Scores on each axis", as_uri(radar([value for _, value in axes], series, baseline))))
    if by_frames := _by_frames(evaluations):
        plots.append(("Score against frames", as_uri(scores_against("frames", by_frames, first["no_video_baseline"]))))

    pairs = _pairs({name: each for name, each in evaluations.items() if not _is_tunes_control(each)})
    contrasts = [Contrast(f"{b} against {a}", compare(evaluations[a], evaluations[b])) for a, b in pairs]
    for contrast, (a, b) in zip(contrasts[:MAX_DETAILED], pairs, strict=False):
        _add_detail(contrast, evaluations[a], evaluations[b], strips)
    if len(contrasts) > 1:
        rows = [_interval(b, contrast.result) for contrast, (_, b) in zip(contrasts, pairs, strict=True)]
        plots.append(("Each difference", as_uri(intervals(rows))))
    return ScoreSection(_leaderboard(evaluations, axes), plots, contrasts)


def _is_tunes_control(evaluation: Evaluation) -> bool:
    """The verdict's own table compares these with the adapter."""
    return bool(evaluation.summary["control"]) and kind_of(evaluation.folder.absolute().parent.parent) == "tune"


def _on_axes(summary: Json, axes: list[tuple[str, str]], key: str = "score") -> list[float]:
    return [summary["groups"].get(group, {}).get(value, {}).get(key) for group, value in axes]


def _leaderboard(evaluations: Mapping[str, Evaluation], axes: list[tuple[str, str]]) -> ResultTable:
    first = next(iter(evaluations.values())).summary
    counts = {name: count_errors(each.records) for name, each in evaluations.items()}
    count_columns = COUNT_COLUMNS if any(each["counts_read"] for each in counts.values()) else {}
    header = ["Evaluation", "Score", "n", "Unparsed", "Frames", *(value for _, value in axes), *count_columns]
    table = ResultTable(f"{first['benchmark']} ({first['protocol']})", header)
    for name, each in sorted(evaluations.items(), key=lambda item: -item[1].summary["score"]):
        summary = each.summary
        marks = {"supervised": summary.get("supervised"), "trained on these clips": summary.get("clips_trained_on")}
        label = name + "".join(f" ({mark})" for mark, applies in marks.items() if applies)
        n = coverage(summary) or summary["n"]
        frames = " ".join(str(part) for part in (summary["frames"], summary["control"]) if part)
        errors = [counts[name][key] for key in count_columns.values()]
        table.rows.append([label, summary["score"], n, summary["unparsed"], frames, *_on_axes(summary, axes), *errors])
    baseline = _on_axes(first, axes, "no_video_baseline")
    blanks = [None] * len(count_columns)
    table.rows.append(["No-video baseline", first["no_video_baseline"], first["n"], None, None, *baseline, *blanks])
    return table


class _Subject(NamedTuple):
    """What an evaluation scored."""

    base: str | None
    adapter: str | None
    control: str | None


def _subject(evaluation: Evaluation) -> _Subject:
    return _Subject(evaluation.base, evaluation.summary["adapter_hash"], evaluation.summary["control"])


def _by_frames(evaluations: Mapping[str, Evaluation]) -> dict[str, dict[int, float]]:
    """The scores by number of frames, for each subject that was evaluated at several."""
    names: dict[object, str] = {}
    series: dict[str, dict[int, float]] = {}
    for name, each in evaluations.items():
        if each.summary["frames"]:
            label = names.setdefault(_subject(each), name.partition("/eval-")[0])
            series.setdefault(label, {})[each.summary["frames"]] = each.summary["score"]
    return {name: points for name, points in series.items() if len(points) > 1}


def _pairs(evaluations: Mapping[str, Evaluation]) -> list[tuple[str, str]]:
    """Each adapter with its base, and each control with what it controls, by the weights' hash and at equal frames.

    One that has no such partner gets the nearest. If nothing is left, the plainest evaluation is set against the rest.
    """
    subjects = {name: _subject(evaluation) for name, evaluation in evaluations.items()}
    pairs = []
    for name, subject in subjects.items():
        if subject.control:
            wanted = subject._replace(control=None)
        elif subject.adapter:
            wanted = subject._replace(adapter=None)
        else:
            continue
        partners = [other for other in subjects if subjects[other] == wanted]
        if partners:
            nearest = min(partners, key=lambda other: _distance(evaluations[other], evaluations[name]))
            pairs.append((nearest, name))
    if pairs:
        return pairs
    plainest, *rest = sorted(subjects, key=lambda name: (bool(subjects[name].adapter), bool(subjects[name].control)))
    return [(plainest, name) for name in rest]


def _distance(one: Evaluation, other: Evaluation) -> list[bool]:
    return [one.summary.get(key) != other.summary.get(key) for key in COMPARED_SETTINGS]


def _interval(name: str, result: Difference) -> Interval:
    return Interval(name, result.delta, result.ci_low, result.ci_high, result.verdict != "undetectable")


def _add_detail(contrast: Contrast, a: Evaluation, b: Evaluation, strips: Strips) -> None:
    result = contrast.result
    rows = [_interval(f"{axis.group}: {axis.value} ({axis.n})", axis) for axis in result.axes]
    contrast.plot = as_uri(intervals([_interval(f"all ({result.n})", result), *rows]))
    before = {record["index"]: record for record in a.records}
    shared = [record for record in b.records if record["index"] in before]
    flipped = [record for record in shared if record["score"] != before[record["index"]]["score"]]
    contrast.flipped = len(flipped)
    contrast.flips = [
        {"before": before[each["index"]], "after": each, "strip": strips.number(each, b)}
        for each in flipped[:MAX_FLIPS]
    ]

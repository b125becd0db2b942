"""`s3t report`: one self-contained HTML page about runs, evaluations, verdicts and studies."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from s3t.adapters.origin import AdapterOrigin
from s3t.adapters.paths import ORIGIN
from s3t.evaluation.bootstrap import Difference
from s3t.evaluation.comparison import COMPARED_SETTINGS, Comparison, compare
from s3t.evaluation.records import AXES, SUMMARY, Evaluation, count_errors, coverage
from s3t.messages import S3TError
from s3t.method.recipes import read_config
from s3t.reports.plots import Interval, as_uri, curve, held_out_plot, intervals, overlaid, radar, scores_against
from s3t.reports.tables import ResultTable, shown
from s3t.storage.files import Json, StrPath, write_text
from s3t.storage.folders import MARKER, kind_of
from s3t.storage.hashes import digest
from s3t.studies.formats import StudyTable
from s3t.training.formats import Examples, HeldOutScore, Metrics
from s3t.tuning.formats import StoredVerdict
from s3t.video import Clip, open_clip, uniform_view
from s3t.video.filmstrip import data_uri, strip

VERDICT = "verdict.json"
FILE_TO_SHOW = {"run": "config.yaml", "evaluation": SUMMARY, "tune": VERDICT, "study": "table.json"}

CURVES = {
    "loss": "loss",
    "trace_loss": "trace_loss: on the traces and answers",
    "d_pos": "d_pos: student against teacher",
    "d_ref": "d_ref: student against base",
    "beta": "β: the anchor's weight",
    "grad_norm": "gradient norm",
}
SIGNATURE = b'<meta name="generator" content="s3t">'
SHOWN_SETTINGS = ("model", "recipe", "student_frames", "teacher_frames", "seed")
COUNT_COLUMNS = {"Count MAE": "mean_absolute_error", "Count bias": "bias"}
# Limits that keep the page small enough to open and to read
MAX_FLIPS = 2000
MAX_STRIPS = 100
MAX_RADAR_LINES = 6
MAX_DETAILED = 8


def report(sources: StrPath | Sequence[StrPath], out: StrPath | None = None) -> Path:
    """Show every run and evaluation in or below these folders. The page goes in the first, or to `out`."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    roots = [Path(source) for source in sources]
    found = _find_results(roots)
    page = Path(out) if out else roots[0]
    if page.is_dir() or not page.suffix:
        page /= "report.html"
    if page.exists() and SIGNATURE not in page.read_bytes()[:1024]:
        raise S3TError(f"{page} exists and is not an s3t report. Name another file with --out.")

    top = Path(os.path.commonpath([folder.parent for folder in found]))
    studies = []
    verdicts = []
    runs = []
    evaluations_by_questions: defaultdict[str, dict[str, Evaluation]] = defaultdict(dict)
    for folder, kind in found.items():
        name = folder.relative_to(top).as_posix()
        if kind == "study":
            studies.append(_study_section(name, folder))
        elif kind == "tune":
            verdicts.append(StoredVerdict.read(folder / VERDICT) | {"name": name})
        elif kind == "run":
            runs.append(_run_section(name, folder, page))
        else:
            evaluation = Evaluation.load(folder)
            evaluations_by_questions[evaluation.summary["questions"]][name] = evaluation
    strips = _Strips()
    sections = [_score_section(evaluations, strips) for evaluations in evaluations_by_questions.values()]

    templates = Environment(loader=PackageLoader("s3t.reports", "."), autoescape=True, undefined=StrictUndefined)
    html = templates.get_template("page.html").render(
        studies=studies, verdicts=verdicts, runs=runs, sections=sections, strips=strips.pictures, shown=shown
    )
    write_text(page, html)
    return page


def _find_results(roots: Sequence[Path]) -> dict[Path, str]:
    """Each folder that a report can show, with its kind."""
    found = {}
    for root in roots:
        if not root.is_dir():
            raise S3TError(f"{root} is not a folder. Name a run, an evaluation or a folder that holds them.")
        for folder in sorted(path.parent for path in root.rglob(MARKER)):
            kind = kind_of(folder)
            # Intervals on the videos that a choice was made on would flatter it. The verdict lists those scores.
            was_for_choosing = folder.parent.name == "validation" and kind_of(folder.parent.parent) == "tune"
            if kind in FILE_TO_SHOW and (folder / FILE_TO_SHOW[kind]).exists() and not was_for_choosing:
                found[folder.resolve()] = kind
    if not found:
        raise S3TError("There is nothing to report. Name a run, an evaluation or a folder that holds them.")
    return found


def _study_section(name: str, folder: Path) -> Json:
    table = StudyTable.read(folder / "table.json")
    rows: list[Json] = []
    histories = {}  # of each row's first seed, by the row's folder
    for cells, runs in zip(table["rows"], table["runs"], strict=False):
        rows.append(dict(zip(table["header"], cells, strict=False)) | {"runs": [folder / run for run in runs]})
        if runs:
            row_folder = runs[0].rsplit("/", 2)[0]  # without `/seed-N/run`
            if row_folder not in histories:
                histories[row_folder] = Metrics.read_journal(folder / runs[0] / "metrics.jsonl")

    differences: defaultdict[str, list[Interval]] = defaultdict(list)
    for row in rows:
        if row.get("Δ") is not None:
            label = f"{row['Row']} {row['Model']}" if row.get("Model") else row["Row"]
            is_significant = row["Verdict"].startswith(("gain", "loss"))
            differences[row["Evaluation"]].append(Interval(label, row["Δ"], row["Low"], row["High"], is_significant))
    plots = [(title, as_uri(intervals(of_evaluation, title))) for title, of_evaluation in differences.items()]
    curves = [
        (title, as_uri(overlaid(histories, key, title)))
        for key, title in CURVES.items()
        if any(_logs(history, key) for history in histories.values())
    ]
    return table | {"name": name, "rows": rows, "plots": plots, "curves": curves}


def _logs(history: Sequence[Json], key: str) -> bool:
    """Whether a run's method logs this metric."""
    return bool(history) and key in history[0]


def _is_supervised(run: Path, config: Json) -> bool:
    """Ask the run's adapter, or its method if it has saved none yet. The methods take seconds to import."""
    origin = run / "adapter" / ORIGIN
    if origin.exists():
        return bool(AdapterOrigin.read(origin).get("supervised"))
    from s3t.method.registry import is_supervised

    return is_supervised(config)


def _run_section(name: str, folder: Path, page: Path) -> Json:
    config = read_config(folder)
    history = Metrics.read_journal(folder / "metrics.jsonl")
    plots = [(title, as_uri(curve(history, key, title))) for key, title in CURVES.items() if _logs(history, key)]
    if any(line.get("jsd") not in (None, line.get("d_pos")) for line in history):  # the objective isn't the JSD
        plots.append(("JSD monitor", as_uri(curve(history, "jsd", "JSD monitor"))))
    if held_out := HeldOutScore.read_journal(folder / "held_out.jsonl"):
        plots.append(("Held-out score", as_uri(held_out_plot(held_out))))

    examples = folder / "examples.json"
    facts = {key: config[key] for key in SHOWN_SETTINGS if key in config}
    facts["steps"] = f"{len(history)} of {config['steps']}"
    return {
        "name": name,
        "folder": folder,
        "anchor": f"run-{digest(name)[:8]}",
        "link": quote(Path(os.path.relpath(folder, page.parent.resolve())).as_posix()),
        "supervised": _is_supervised(folder, config),
        "facts": facts,
        "plots": plots,
        "examples": Examples.read(examples)["examples"] if examples.exists() else [],
        "last": history[-8:],
        "columns": [key for key in ("loss", "trace_loss", "d_pos", "d_ref") if _logs(history, key)],
    }


class _Strips:
    """The filmstrips in a page. Each video's is stored once, however many questions show it."""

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


def _score_section(evaluations: Mapping[str, Evaluation], strips: _Strips) -> Json:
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
    contrasts: list[Json] = []
    differences = []
    for a, b in pairs:
        result = compare(evaluations[a], evaluations[b])
        detail = _detail(result, evaluations[a], evaluations[b], strips) if len(contrasts) < MAX_DETAILED else {}
        contrasts.append({"title": f"{b} against {a}", "result": result} | detail)
        differences.append(_interval(b, result))
    if len(differences) > 1:
        plots.append(("Each difference", as_uri(intervals(differences))))
    return {"leaderboard": _leaderboard(evaluations, axes), "plots": plots, "contrasts": contrasts}


def _is_tunes_control(evaluation: Evaluation) -> bool:
    """Whether `tune` ran this control. The verdict's own table compares such a one with the adapter."""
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
    label = "No-video baseline (each task's best constant answer)"
    table.rows.append([label, first["no_video_baseline"], first["n"], None, None, *baseline, *blanks])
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
    """Pair each adapter with its base model, and each control with the evaluation that it is a control for.

    Of several partners, the one with the closest settings wins. Without any pair, the plainest is set against the rest.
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


def _detail(result: Comparison, a: Evaluation, b: Evaluation, strips: _Strips) -> Json:
    """A comparison's plot, and the questions whose score changed."""
    rows = [_interval(f"{axis.group}: {axis.value} ({axis.n})", axis) for axis in result.axes]
    plot = as_uri(intervals([_interval(f"all ({result.n})", result), *rows]))
    before = {record["index"]: record for record in a.records}
    shared = [record for record in b.records if record["index"] in before]
    flipped = [record for record in shared if record["score"] != before[record["index"]]["score"]]
    flips = [
        {"before": before[each["index"]], "after": each, "strip": strips.number(each, b)}
        for each in flipped[:MAX_FLIPS]
    ]
    return {"plot": plot, "flips": flips, "flipped": len(flipped)}

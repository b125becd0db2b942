"""Building a study's table from its evaluations' records, and marking rows that were scored on their training data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path
from statistics import fmean, stdev

from s3t.benchmarks import benchmark_of_file
from s3t.evaluation.comparison import Comparison, compare
from s3t.evaluation.records import AXES, Evaluation, coverage, is_part
from s3t.messages import S3TError, log
from s3t.method.recipes import read_config
from s3t.method.registry import BUILT_IN
from s3t.reports.page import report
from s3t.reports.plots import budget_map, save_png
from s3t.reports.tables import Cell, ResultTable
from s3t.storage.files import Json, write_json
from s3t.storage.folders import lock_folder
from s3t.studies.formats import StudyTable
from s3t.studies.graph import Fingerprints, JobGraph, TableLine
from s3t.studies.jobs import StudyJob, unfinished
from s3t.studies.options import Study
from s3t.studies.plan import StudySpec, of_model
from s3t.training.formats import Metrics
from s3t.video.finding import exists
from s3t.video.streams import stream_digest

PAPER_COLUMN = "Paper's figure"
COLUMNS_NOTE = (
    "Score is the mean over seeds, and Spread their standard deviation."
    " Δ is against the base, unless the evaluation names another, with a paired 95% interval that resamples videos."
)
PAPER_NOTE = (
    "Paper's figure is the paper's, not measured here: the real benchmark at full scale,"
    " with its own settings, on LLaVA-OneVision-2-8B unless the study has figures for each model."
)
PART_NOTE = (
    "A score on part of a benchmark can't be set beside the paper's figure for the whole, so that is left out there."
)
NOT_HELD_OUT = "not held out"
LEAK_NOTE = (
    f"A row that is {NOT_HELD_OUT} trained on videos or answers that it is scored on, so its Δ shows nothing about new"
    " videos. Score it on others."
)
COUNTS_NOTE = "Count MAE and bias are the mean absolute and the mean signed error of the numbers that could be read."
QUESTION_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
TRAINING_METRICS = ("d_pos", "jsd", "grad_norm")


@dataclass(frozen=True)
class _ScoredLine:
    line: TableLine
    summary: Json
    """The summary of the first seed's evaluation."""
    comparison: Comparison
    is_held_out: bool


def write_stored_study(study: Json, inputs: Json) -> None:
    """Write the table as a study's last Slurm job. The parameters' names are keys of that job's stored spec."""
    graph = JobGraph(Study.checked(study), Fingerprints.checked(inputs))
    with lock_folder(Path(graph.study.folder), "study", wait=True):
        write_study(graph)


def write_study(graph: JobGraph) -> ResultTable:
    """Write the table in four formats, any map of frame budgets, and the page. Unfinished lines are named in a note.

    The last table stays as it is while any job that had finished must be checked again, or has been refused.
    """
    folder = Path(graph.study.folder)
    todo = unfinished(graph.jobs.values())
    if (folder / "table.json").exists() and any(job.has_result for job in todo):
        log.warning("The table in %s is left as it was, since not all of its results could be confirmed.", folder)
        stored = StudyTable.read(folder / "table.json")
        return ResultTable(stored["title"], stored["header"], stored["rows"], stored["notes"])

    scored, unscored = _score_lines(graph, {job.name for job in todo})
    table = _make_table(graph.study, scored, unscored)
    table.save(folder / "table")
    runs = [[job.name for job in each.line.runs] for each in scored]
    write_json(folder / "table.json", {"format_version": StudyTable.version, **asdict(table), "runs": runs})
    if graph.study.plan.budget_map and (gains := _gains_by_budget(scored)):
        save_png(budget_map(gains), folder / "budget-map.png")
    report(folder)
    return table


def _score_lines(graph: JobGraph, unfinished_jobs: set[str]) -> tuple[list[_ScoredLine], list[str]]:
    """Return the lines that have a score, and the names of the others with the reason why they have none."""
    load = cache(Evaluation.load)  # every line needs the base's records
    scored = []
    unscored = []
    for line in graph.lines:
        title = f"{line.row.name} on {line.spec.name}"
        if any(job.name in unfinished_jobs for job in (*line.evaluations, *line.against)):
            unscored.append(f"{title} (not finished)")
            continue
        seeds = [load(job.folder) for job in line.evaluations]
        summary = seeds[0].summary
        if line.spec.where and summary["skipped"]:
            group, value = line.spec.where
            if value not in summary["groups"].get(group, {}):
                unscored.append(f"{title} (all of its videos are missing)")
                continue
        against = [load(job.folder) for job in line.against]
        comparison = compare(against or seeds, seeds, where=line.spec.where)  # the base is compared with itself
        held_out = all(_is_held_out(graph, job, load(job.folder)) for job in line.evaluations)
        scored.append(_ScoredLine(line, summary, comparison, held_out))
    return scored, unscored


def _make_table(study: Study, scored: Sequence[_ScoredLine], unscored: Sequence[str]) -> ResultTable:
    rows = [_cells(study, each) for each in scored]
    columns = rows[0] if rows else {}
    header = [name for name in columns if any(row[name] is not None for row in rows)]

    notes = [f"Models: {', '.join(study.models)}.", *_overrides_note(study), *study.plan.notes, COLUMNS_NOTE]
    protocols = dict.fromkeys(each.summary["protocol"] for each in scored if each.summary["benchmark"] == "vstat")
    notes += [f"Protocol: {protocol}." for protocol in protocols]
    if PAPER_COLUMN in header:
        notes.append(PAPER_NOTE)
    if any(_is_part_of_benchmark(each.summary) for each in scored):
        notes.append(PART_NOTE)
    if not all(each.is_held_out for each in scored):
        notes.append(LEAK_NOTE)
    if "Count MAE" in header:
        notes.append(COUNTS_NOTE)
    if unscored:
        notes.append(f"Without a score: {'; '.join(unscored)}.")
    return ResultTable(study.plan.title, header, [[row[name] for name in header] for row in rows], notes)


def _is_part_of_benchmark(summary: Json) -> bool:
    """Generated clips are as many as a scale asks for, and the notes say where they stand in for a benchmark."""
    return is_part(summary) and summary["benchmark"] != "stategen"


def _gains_by_budget(scored: Sequence[_ScoredLine]) -> dict[tuple[int, int], float]:
    """Δ by student and teacher frames, for the first model on the first evaluation."""
    gains = {}
    for each in scored:
        line = each.line
        first = scored[0].line
        if line.runs and line.model == first.model and line.spec == first.spec:
            config = read_config(line.runs[0].folder)
            gains[config["student_frames"], config.get("teacher_frames", 0)] = each.comparison.delta
    return gains


def _cells(study: Study, scored: _ScoredLine) -> dict[str, Cell]:
    """One line's cells by column. A column that is None in every line is left out of the table."""
    line = scored.line
    comparison = scored.comparison
    seed_scores = comparison.seed_scores_b
    cells: dict[str, Cell] = {
        "Model": line.model if len(study.models) > 1 else None,
        "Row": _row_label(scored),
        "Evaluation": line.spec.name,
        "Data": _data_label(scored),
        "n": comparison.n,
        "Seeds": len(seed_scores) if line.against else None,
        "Score": comparison.score_b,
        "Spread": stdev(seed_scores) if len(seed_scores) > 1 else None,
        "Δ": comparison.delta if line.against else None,
        "Low": comparison.ci_low if line.against else None,
        "High": comparison.ci_high if line.against else None,
        "Verdict": _verdict(scored),
        **_axis_cells(study.plan, scored),
        "Unparsed": round(comparison.unparsed_b),
        "Count MAE": comparison.counts_b["mean_absolute_error"],
        "Count bias": comparison.counts_b["bias"],
        "No-video baseline": comparison.no_video_baseline,
    }
    if study.plan.baseline_columns:
        margin = comparison.over_baseline
        cells |= {"Over baseline": margin.delta, "Its low": margin.ci_low, "Its high": margin.ci_high}
    if study.plan.training_columns:
        cells |= _training_cells([run.folder for run in line.runs])
    cells[PAPER_COLUMN] = _papers_figure(study.plan, scored)
    return cells


def _row_label(scored: _ScoredLine) -> str:
    name = scored.line.row.name
    if scored.summary.get("supervised") and name != "supervised":
        return f"{name} (supervised)"
    return name


def _data_label(scored: _ScoredLine) -> str:
    label = scored.line.spec.benchmark
    if scored.line.spec.is_stand_in:
        label += " as a stand-in"
    if part := coverage(scored.summary):
        label += f" ({part})"
    return label


def _verdict(scored: _ScoredLine) -> str | None:
    if not scored.is_held_out:
        return NOT_HELD_OUT
    if not scored.line.against:
        return None
    if scored.comparison.prior.drift:
        return f"{scored.comparison.verdict} (drift to the common answer)"
    return scored.comparison.verdict


def _papers_figure(plan: StudySpec, scored: _ScoredLine) -> float | None:
    line = scored.line
    return None if _is_part_of_benchmark(scored.summary) else plan.figure(line.row.paper, line.model, line.spec)


def _axis_cells(plan: StudySpec, scored: _ScoredLine) -> dict[str, Cell]:
    """Our score on each axis, with the paper's beside it."""
    ours = {axis.value: axis.score_b for axis in scored.comparison.axes if axis.group in AXES}
    theirs = of_model(scored.line.row.paper_axes, scored.line.model) if _papers_figure(plan, scored) else None
    cells: dict[str, Cell] = {}
    for axis, figure in zip_longest(plan.axes, (theirs or ())[: len(plan.axes)]):
        cells |= {axis.capitalize(): ours.get(axis), f"Paper's {axis}": figure}
    return cells


def _overrides_note(study: Study) -> list[str]:
    overrides = [f"--set {key}={value}" for key, value in _dotted(study.settings)]
    if study.clips:
        overrides.append(f"--clips {Path(study.clips).name}")
    return [f"Changed from the study as it is written: {', '.join(overrides)}."] if overrides else []


def _dotted(settings: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _training_cells(runs: Sequence[Path]) -> dict[str, Cell]:
    """Each metric's mean and maximum over a run's steps, averaged over the seeds."""
    histories = [Metrics.read_journal(run / "metrics.jsonl") for run in runs]
    cells: dict[str, Cell] = {}
    for key in TRAINING_METRICS:
        curves = [[line[key] for line in history if line.get(key) is not None] for history in histories]
        curves = [curve for curve in curves if curve]
        cells[f"{key} mean"] = fmean(map(fmean, curves)) if curves else None
        cells[f"{key} max"] = fmean(map(max, curves)) if curves else None
    return cells


def _is_held_out(graph: JobGraph, job: StudyJob, evaluation: Evaluation) -> bool:
    """Whether the adapter neither trained on any of the evaluation's videos nor could read any of its answers."""
    if evaluation.summary.get("clips_trained_on"):
        return False
    if not evaluation.summary.get("supervised"):
        return True
    labelled = {_identity(video) for run in _runs_behind(graph, job) for video in _labelled_videos(run)}
    scored = {Path(record["clip"]["path"]) for record in evaluation.records}
    return not labelled or labelled.isdisjoint(map(_identity, scored))


def _identity(video: Path) -> str | Path:
    """A hash that a video shares with its remuxed copies. A folder of frames or a missing file has only its path."""
    with suppress(S3TError):
        return stream_digest(video)
    return video.resolve()


def _runs_behind(graph: JobGraph, job: StudyJob) -> Iterator[StudyJob]:
    """The run that made a job's adapter, or the runs that went into its soup."""
    for name in job.needs:
        needed = graph.jobs[name]
        if needed.kind == "run":
            yield needed
        else:
            yield from _runs_behind(graph, needed)


def _labelled_videos(run: StudyJob) -> set[Path]:
    """The videos of every question file in the settings of a user's own method, which may have read all of it.

    The built-in methods use the labels of their training clips alone.
    """
    config = read_config(run.folder)
    videos: set[Path] = set()
    if config["method"] in BUILT_IN:
        return videos
    for key, value in config.items():
        if key in ("clips", "eval_data") or not isinstance(value, str) or not exists(value):
            continue
        if key == "questions" or Path(value).suffix.lower() in QUESTION_SUFFIXES:
            with suppress(S3TError):  # it is some other kind of table
                questions = benchmark_of_file(Path(value)).questions(value)
                videos.update(question.path for question in questions)
    return videos

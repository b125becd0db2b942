"""A study's table, from its evaluations' records."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

from s3t import log
from s3t.evaluation.bootstrap import Difference
from s3t.evaluation.comparison import Comparison, compare
from s3t.evaluation.records import AXES, Evaluation, coverage, is_part
from s3t.method.recipes import read_config
from s3t.reports.page import report
from s3t.reports.plots import budget_map, save_png
from s3t.reports.tables import Cell, Table
from s3t.storage.files import Json, write_json
from s3t.storage.folders import lock_folder
from s3t.storage.formats import Metrics, StudyTable
from s3t.studies.layout import Graph, Inputs, Line, Study
from s3t.studies.leaks import is_held_out
from s3t.studies.pieces import unfinished
from s3t.studies.plan import StudySpec

FORMAT_VERSION = 1
PAPERS = "Paper's figure"
NOTES = (
    "Score is the mean over seeds, and Spread their standard deviation."
    " Δ is against the base, unless the evaluation names another, with a paired 95% interval that resamples videos."
)
PAPERS_NOTE = (
    "Paper's figure is the paper's, not measured here: the real benchmark at full scale,"
    " on LLaVA-OneVision-2-8B unless the row names another model."
)
TRAINING = ("d_pos", "jsd", "grad_norm")


PART_NOTE = (
    "A score on part of a benchmark can't be set beside the paper's figure for the whole, so that is left out there."
)
NOT_HELD_OUT = "not held out"
LEAK_NOTE = (
    f"A row that is {NOT_HELD_OUT} trained on videos or answers that it is scored on, so its Δ shows nothing about new"
    " videos. Score it on others."
)
COUNTS_NOTE = "Count MAE and bias are the mean absolute and the mean signed error of the numbers that could be read."


def write_stored_study(study: Json, inputs: Json) -> None:
    """A study's last job."""
    graph = Graph(Study.checked(study), Inputs.checked(inputs))
    with lock_folder(Path(graph.study.folder), "study", wait=True):
        write_study(graph)


def write_study(graph: Graph) -> Table:
    """The table in four formats, any map of frame budgets, and the page. Lines that aren't finished are named.

    While any results that were finished once are refused, or wait to be checked, the last table stays as it is.
    """
    plan, folder = graph.study.plan, Path(graph.study.folder)
    waiting = unfinished(graph.pieces.values())
    if (folder / "table.json").exists() and any(piece.has_result for piece in waiting):
        log.warning("The table in %s is left as it was, since not all of its results could be confirmed.", folder)
        stored = StudyTable.read(folder / "table.json")
        return Table(stored["title"], stored["header"], stored["rows"], stored["notes"])
    load = cache(Evaluation.load)
    todo = {piece.name for piece in waiting}
    scored, rows, unscored = [], [], []
    for line in graph.lines:
        if any(piece.name in todo for piece in (*line.evaluations, *line.against)):
            unscored.append(f"{line.row.name} on {line.test.name} (not finished)")
            continue
        seeds, against = ([load(piece.folder) for piece in side] for side in (line.evaluations, line.against))
        if line.test.where and seeds[0].summary["skipped"] and not _has_group(seeds[0], *line.test.where):
            unscored.append(f"{line.row.name} on {line.test.name} (all of its videos are missing)")
            continue
        scored.append((line, comparison := compare(against or seeds, seeds, where=line.test.where)))
        rows.append(_cells(plan, line, seeds[0].summary, comparison))
        if not all(is_held_out(graph, piece, load(piece.folder)) for piece in line.evaluations):
            rows[-1]["Verdict"] = NOT_HELD_OUT
    header = [name for name in next(iter(rows), {}) if any(row[name] is not None for row in rows)]
    header = [name for name in header if name != "Model" or len(graph.study.models) > 1]
    notes = [f"Models: {', '.join(graph.study.models)}.", *plan.notes, NOTES, *[PAPERS_NOTE] * (PAPERS in header)]
    notes += [PART_NOTE] * any(_is_part_of_benchmark(load(line.evaluations[0].folder).summary) for line, _ in scored)
    notes += [LEAK_NOTE] * any(row["Verdict"] == NOT_HELD_OUT for row in rows)
    notes += [COUNTS_NOTE] * ("Count MAE" in header)
    notes += [f"Without a score: {'; '.join(unscored)}."] * bool(unscored)
    table = Table(plan.title, header, [[row[name] for name in header] for row in rows], notes)
    table.save(folder / "table")
    runs = [[piece.name for piece in line.runs] for line, _ in scored]
    write_json(folder / "table.json", {"format_version": FORMAT_VERSION, **asdict(table), "runs": runs})
    if plan.budget_map and (gains := _gains_by_budget(scored)):
        save_png(budget_map(gains), folder / "budget-map.png")
    report(folder)
    return table


def _is_part_of_benchmark(summary: Json) -> bool:
    """Generated clips are as many as a scale asks for, and the notes say where they stand in for a benchmark."""
    return is_part(summary) and summary["benchmark"] != "stategen"


def _has_group(evaluation: Evaluation, group: str, value: str) -> bool:
    return value in evaluation.summary["groups"].get(group, {})


def _gains_by_budget(scored: Sequence[tuple[Line, Comparison]]) -> dict[tuple[int, int], float]:
    gains = {}
    for line, comparison in scored:
        if line.runs and (line.model, line.test) == (scored[0][0].model, scored[0][0].test):
            config = read_config(line.runs[0].folder)
            gains[config["student_frames"], config.get("teacher_frames", 0)] = comparison.delta
    return gains


def _cells(plan: StudySpec, line: Line, summary: Json, comparison: Comparison) -> dict[str, Cell]:
    test, scores = line.test, comparison.seed_scores_b
    axes = {axis.value: axis.score_b for axis in comparison.axes if axis.group in AXES}
    against_base: dict[str, Cell] = {
        "Δ": comparison.delta,
        "Low": comparison.ci_low,
        "High": comparison.ci_high,
        "Verdict": comparison.verdict + " (drift to the common answer)" * comparison.prior.drift,
    }
    figures = line.row.paper if isinstance(line.row.paper, dict) else {plan.evaluations[0].name: line.row.paper}
    by_model = figures.get(line.model) if test == plan.evaluations[0] else None
    return {
        "Model": line.model,
        "Row": line.row.name + " (supervised)" * bool(summary.get("supervised") and line.row.name != "supervised"),
        "Evaluation": test.name,
        "Data": test.benchmark
        + " as a stand-in" * test.is_stand_in
        + (f" ({part})" if (part := coverage(summary)) else ""),
        "n": comparison.n,
        "Seeds": len(scores) if line.against else None,
        "Score": comparison.score_b,
        "Spread": stdev(scores) if len(scores) > 1 else None,
        **(against_base if line.against else dict.fromkeys(against_base)),
        **{axis.capitalize(): axes.get(axis) for axis in plan.axes},
        "Unparsed": round(comparison.unparsed_b),
        "Count MAE": comparison.counts_b["mean_absolute_error"],
        "Count bias": comparison.counts_b["bias"],
        "No-video baseline": comparison.no_video_baseline,
        **(_baseline_cells(comparison.over_baseline) if plan.baseline_columns else {}),
        **(_training_cells([run.folder for run in line.runs]) if plan.training_columns else {}),
        PAPERS: None if _is_part_of_benchmark(summary) else figures.get(test.name, by_model),
    }


def _baseline_cells(margin: Difference) -> dict[str, Cell]:
    return {"Over baseline": margin.delta, "Its low": margin.ci_low, "Its high": margin.ci_high}


def _training_cells(runs: Sequence[Path]) -> dict[str, Cell]:
    histories = [Metrics.read_journal(run / "metrics.jsonl") for run in runs]
    cells: dict[str, Cell] = {}
    for key in TRAINING:
        series = [
            values for history in histories if (values := [line[key] for line in history if line.get(key) is not None])
        ]
        for name, summarise in (("mean", fmean), ("max", max)):
            cells[f"{key} {name}"] = fmean(summarise(values) for values in series) if series else None
    return cells

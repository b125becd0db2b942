"""`s3t report`: one self-contained HTML page."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from s3t.adapters.adapter import ORIGIN
from s3t.adapters.origin import AdapterOrigin
from s3t.evaluation.records import Evaluation
from s3t.messages import S3TError
from s3t.method.recipes import read_config
from s3t.method.registry import is_supervised
from s3t.reports.finding import VERDICT, find_results
from s3t.reports.plots import Interval, as_uri, curve, held_out_plot, intervals, overlaid
from s3t.reports.scores import Strips, score_section
from s3t.reports.tables import shown
from s3t.storage.files import Json, StrPath, write_text
from s3t.storage.hashes import digest
from s3t.studies.formats import StudyTable
from s3t.training.formats import Examples, HeldOutScore, Metrics
from s3t.tuning.formats import StoredVerdict

CURVES = {
    "loss": "loss",
    "trace_loss": "trace_loss: on the rows and answers",
    "d_pos": "d_pos: student against teacher",
    "d_ref": "d_ref: student against base",
    "beta": "β: the anchor's weight",
    "grad_norm": "gradient norm",
}
SIGNATURE = b'<meta name="generator" content="s3t">'
SHOWN_SETTINGS = ("model", "recipe", "student_frames", "teacher_frames", "seed")


def report(sources: StrPath | Sequence[StrPath], out: StrPath | None = None) -> Path:
    """Show every run and evaluation in or below these folders. The page goes in the first, or to `out`."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    roots = [Path(source) for source in sources]
    found = find_results(roots)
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
    strips = Strips()
    sections = [score_section(evaluations, strips) for evaluations in evaluations_by_questions.values()]

    templates = Environment(loader=PackageLoader("s3t.reports", "."), autoescape=True, undefined=StrictUndefined)
    html = templates.get_template("page.html").render(
        studies=studies, verdicts=verdicts, runs=runs, sections=sections, strips=strips.pictures, shown=shown
    )
    write_text(page, html)
    return page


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


def _run_section(name: str, folder: Path, page: Path) -> Json:
    config = read_config(folder)
    history = Metrics.read_journal(folder / "metrics.jsonl")
    plots = [(title, as_uri(curve(history, key, title))) for key, title in CURVES.items() if _logs(history, key)]
    if any(line.get("jsd") not in (None, line.get("d_pos")) for line in history):  # the objective isn't the JSD
        plots.append(("JSD monitor", as_uri(curve(history, "jsd", "JSD monitor"))))
    if held_out := HeldOutScore.read_journal(folder / "held_out.jsonl"):
        plots.append(("Held-out score", as_uri(held_out_plot(held_out))))

    examples = folder / "examples.json"
    origin = folder / "adapter" / ORIGIN
    facts = {key: config[key] for key in SHOWN_SETTINGS if key in config}
    facts["steps"] = f"{len(history)} of {config['steps']}"
    return {
        "name": name,
        "folder": folder,
        "anchor": f"run-{digest(name)[:8]}",
        "link": quote(Path(os.path.relpath(folder, page.parent.resolve())).as_posix()),
        "supervised": is_supervised(config) or (origin.exists() and AdapterOrigin.read(origin).get("supervised")),
        "facts": facts,
        "plots": plots,
        "examples": Examples.read(examples)["examples"] if examples.exists() else [],
        "last": history[-8:],
        "columns": [key for key in ("loss", "trace_loss", "d_pos", "d_ref") if _logs(history, key)],
    }

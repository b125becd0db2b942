"""`s3t report`: one self-contained HTML page."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from s3t.adapters.adapter import ORIGIN
from s3t.errors import S3TError
from s3t.evaluation.records import SUMMARY, Evaluation
from s3t.method.recipes import read_config
from s3t.method.registry import is_supervised
from s3t.reports.plots import as_uri, curve, held_out_plot, intervals, overlaid
from s3t.reports.scores import Strips, score_section
from s3t.reports.tables import shown
from s3t.storage.files import Json, StrPath, digest, write_text
from s3t.storage.folders import MARKER, kind_of
from s3t.storage.formats import AdapterOrigin, Examples, HeldOutScore, Metrics, StoredVerdict, StudyTable

CURVES = {
    "loss": "loss",
    "trace_loss": "trace_loss: on the rows and answers",
    "d_pos": "d_pos: student against teacher",
    "d_ref": "d_ref: student against base",
    "beta": "β: the anchor's weight",
    "grad_norm": "gradient norm",
}
VERDICT = "verdict.json"
FINISHED_BY = {"run": "config.yaml", "evaluation": SUMMARY, "tune": VERDICT, "study": "table.json"}
SIGNATURE = b'<meta name="generator" content="s3t">'
SHOWN_SETTINGS = ("model", "recipe", "student_frames", "teacher_frames", "seed")


def report(sources: StrPath | Sequence[StrPath], out: StrPath | None = None) -> Path:
    """Show every run and evaluation in or below these folders. The page goes in the first, or to `out`."""
    roots = [Path(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    found = {folder.resolve(): kind for root in roots for folder, kind in _results(root)}
    if not found:
        raise S3TError("There is nothing to report. Name a run, an evaluation or a folder that holds them.")
    page = Path(out) if out else roots[0]
    page = page / "report.html" if page.is_dir() or not page.suffix else page
    if page.exists() and SIGNATURE not in page.read_bytes()[:1024]:
        raise S3TError(f"{page} exists and is not an s3t report. Name another file with --out.")

    top = Path(os.path.commonpath([folder.parent for folder in found]))
    studies, verdicts, runs, question_sets = [], [], [], defaultdict[str, dict[str, Evaluation]](dict)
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
            question_sets[evaluation.summary["questions"]][name] = evaluation
    strips = Strips()
    sections = [score_section(evaluations, strips) for evaluations in question_sets.values()]
    templates = Environment(loader=PackageLoader("s3t.reports", "."), autoescape=True, undefined=StrictUndefined)
    template = templates.get_template("page.html")
    write_text(
        page,
        template.render(
            studies=studies, verdicts=verdicts, runs=runs, sections=sections, strips=strips.pictures, shown=shown
        ),
    )
    return page


def _results(root: Path) -> Iterator[tuple[Path, str]]:
    if not root.is_dir():
        raise S3TError(f"{root} is not a folder. Name a run, an evaluation or a folder that holds them.")
    for folder in sorted(path.parent for path in root.rglob(MARKER)):
        kind = kind_of(folder)
        # Intervals on the videos that a choice was made on would flatter it. The verdict lists those scores.
        was_for_choosing = folder.parent.name == "validation" and kind_of(folder.parent.parent) == "tune"
        if kind in FINISHED_BY and (folder / FINISHED_BY[kind]).exists() and not was_for_choosing:
            yield folder, kind


def _study_section(name: str, folder: Path) -> Json:
    table = StudyTable.read(folder / "table.json")
    rows: list[Json] = [
        dict(zip(table["header"], row, strict=False)) | {"runs": [folder / run for run in runs]}
        for row, runs in zip(table["rows"], table["runs"], strict=False)
    ]
    differences: dict[str, list[tuple[str, float, float, float, bool]]] = defaultdict(list)
    for row in rows:
        if row.get("Δ") is not None:
            label, is_clear = (
                " ".join(filter(None, [row["Row"], row.get("Model")])),
                row["Verdict"][:4] in ("gain", "loss"),
            )
            differences[row["Evaluation"]].append((label, row["Δ"], row["Low"], row["High"], is_clear))
    plots = [(title, as_uri(intervals(own, title))) for title, own in differences.items()]
    histories = {run: Metrics.read_journal(folder / run / "metrics.jsonl") for own in table["runs"] for run in own[:1]}
    curves = [
        (title, as_uri(overlaid({run.rsplit("/", 2)[0]: own for run, own in histories.items()}, key, title)))
        for key, title in CURVES.items()
        if any(own and key in own[0] for own in histories.values())
    ]
    return table | {"name": name, "rows": rows, "plots": plots, "curves": curves}


def _run_section(name: str, folder: Path, page: Path) -> Json:
    config, history = read_config(folder), Metrics.read_journal(folder / "metrics.jsonl")
    plots = [
        (title, as_uri(curve(history, key, title))) for key, title in CURVES.items() if history and key in history[0]
    ]
    if any(line.get("jsd") not in (None, line.get("d_pos")) for line in history):
        plots.append(("JSD monitor", as_uri(curve(history, "jsd", "JSD monitor"))))
    if held_out := HeldOutScore.read_journal(folder / "held_out.jsonl"):
        plots.append(("Held-out score", as_uri(held_out_plot(held_out))))
    examples, origin = folder / "examples.json", folder / "adapter" / ORIGIN
    return {
        "name": name,
        "folder": folder,
        "anchor": f"run-{digest(name)[:8]}",
        "link": quote(Path(os.path.relpath(folder, page.parent.resolve())).as_posix()),
        "supervised": is_supervised(config) or (origin.exists() and AdapterOrigin.read(origin).get("supervised")),
        "facts": {key: config[key] for key in SHOWN_SETTINGS if key in config}
        | {"steps": f"{len(history)} of {config['steps']}"},
        "plots": plots,
        "examples": Examples.read(examples)["examples"] if examples.exists() else [],
        "last": history[-8:],
        "columns": [key for key in ("loss", "trace_loss", "d_pos", "d_ref") if history and key in history[0]],
    }

"""Folders of version 1, which kept only the four output files of their latest run."""

import re
from pathlib import Path
from typing import Any

from s3t.storage.files import Json, write_json, write_text
from s3t.storage.formats import Stored
from s3t.storage.text import read_text
from s3t.tables.writing import inert, write_csv
from s3t.tracking.outputs import FORMAT_VERSION, Parts, read_rows
from s3t.tracking.states import UNKNOWN

MAX_REPORT_BYTES = 2**32


class StoredTimeline(Stored):
    video: str
    state: str


class StoredSummary(Stored):
    """`summary.json`."""

    version = FORMAT_VERSION
    timelines: list[StoredTimeline]
    failed: dict[str, Any]


def split_version_1(folder: Path, parts: Parts) -> Json:
    """Cut the four files into each timeline's parts, and return what the index says of them.

    Nothing checked those timelines, so they count as unsettled. They have no evidence, so they can't be reviewed.
    """
    summary = StoredSummary.read(folder / "summary.json")
    settings = {key: value for key, value in summary.items() if key not in ("format_version", "timelines", "failed")}
    report = read_text(folder / "report.html", MAX_REPORT_BYTES) if (folder / "report.html").exists() else ""
    sections = re.findall(r'<section id="\w+">\s*<h2>.*?</p>(.*?)</section>', report, re.DOTALL)
    tables = {name: _rows_by_timeline(folder / name) for name in ("segments.csv", "readings.csv")}

    entries = []
    for number, timeline in enumerate(summary["timelines"]):
        entry = {"id": f"old{number}", "video": timeline["video"], "state": timeline["state"], "source": None}
        own = parts(entry["id"])
        for name, table in tables.items():
            rows = table.get((inert(timeline["video"]), inert(timeline["state"])), [])
            if name == "segments.csv":
                rows = [{"guess": "" if row["value"] == UNKNOWN else row["value"]} | row for row in rows]
            write_csv(own / name, [*(row.keys() for row in rows[:1]), *(row.values() for row in rows)])
        write_text(own / "section.html", sections[number] if number < len(sections) else "")
        added = {"settled": False, "review": [], "answers": 0, "sentence": "", "settings": settings}
        write_json(own / "summary.json", added | timeline)
        entries.append(entry)
    return {"settings": settings, "failed": summary["failed"], "entries": entries}


def _rows_by_timeline(path: Path) -> dict[tuple[object, object], list[dict[str, str]]]:
    rows: dict[tuple[object, object], list[dict[str, str]]] = {}
    for row in read_rows(path) if path.exists() else ():
        rows.setdefault((row["video"], row["state"]), []).append(row)
    return rows

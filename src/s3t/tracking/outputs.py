"""The output files of `track`: two tables, the summary, the report and the subtitles.

Each timeline's part of them is written on its own and then joined, so an answer redoes only the parts that it changes.
"""

import csv
import html
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from s3t.storage.files import Json, remove, staged, write_json, write_text
from s3t.storage.formats import Stored
from s3t.storage.hashes import digest
from s3t.storage.text import read_json, read_text
from s3t.tables.cells import Cell, inert, write_csv
from s3t.tracking.building import Tracked
from s3t.tracking.pictures import Pictures
from s3t.tracking.report import write_report, write_section
from s3t.tracking.states import UNKNOWN
from s3t.video.clocks import time_of_day

SEGMENT_COLUMNS = ["video", "state", "start", "end", "value", "confidence", "guess"]
READING_COLUMNS = ["video", "state", "time", "frame", "read", "value", "mass"]
MAX_NAME_BYTES = 200
MAX_REPORT_BYTES = 2**32


def parts_of(out: Path, timeline_id: str) -> Path:
    return out / "timelines" / timeline_id


def write_parts(parts: Path, tracked: Tracked, pictures: Pictures) -> None:
    """Write one timeline's part of each output file."""
    write_csv(parts / "segments.csv", (map(inert, row) for row in _segment_rows(tracked)))
    write_csv(parts / "readings.csv", (map(inert, row) for row in _reading_rows(tracked)))
    write_section(parts / "section.html", tracked, pictures)
    summary = asdict(tracked.timeline)
    del summary["segments"]
    summary["events"] = summary["changes"]  # in the file, `changes` is only their number
    summary["changes"] = len(summary["events"])
    if began := summary["began"]:
        summary["events"] = [event | {"time_of_day": time_of_day(began, event["time"])} for event in summary["events"]]
    summary["clock"] = tracked.evidence.clock and tracked.evidence.clock.source
    summary |= {"sentence": tracked.timeline.sentence, "settings": tracked.evidence.settings}
    write_json(parts / "summary.json", summary)


def join_parts(out: Path, index: Json) -> None:
    """Write the output files for all the timelines in the index."""
    entries = index["entries"]
    videos = [(entry["video"], parts_of(out, entry["id"])) for entry in entries]
    for name, columns in (("segments.csv", SEGMENT_COLUMNS), ("readings.csv", READING_COLUMNS)):
        write_csv(out / name, _joined_rows([(video, parts / name) for video, parts in videos], columns))
    timelines = [read_json(parts / "summary.json") | {"video": video} for video, parts in videos]
    sections = [parts / "section.html" for _, parts in videos]
    write_report(out / "report.html", timelines, sections, index["failed"])
    _write_subtitles(out / "subtitles", _cues_by_file(out, entries))
    summary = {**index["settings"], "timelines": timelines, "failed": index["failed"]}
    write_json(out / "summary.json", {"format_version": StoredSummary.version, **summary})


def _read_rows(path: Path) -> Iterator[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file)


def _joined_rows(tables: list[tuple[str, Path]], columns: list[str]) -> Iterator[list[Cell]]:
    """Join the videos' tables under the union of their columns. A column that a table lacks stays empty."""
    header = list(dict.fromkeys([*columns, *(column for _, path in tables for column in next(_read_rows(path), {}))]))
    header.sort(key=lambda column: column == "guess")  # which stays the last
    yield [*header]
    for video, path in tables:
        name = inert(video)
        for row in _read_rows(path):
            yield [name, *map(row.get, header[1:])]


def _segment_rows(tracked: Tracked) -> Iterator[list[Cell]]:
    timeline = tracked.timeline
    yield [*SEGMENT_COLUMNS, *(["start_time", "end_time"] if timeline.began else [])]
    for each in timeline.segments:
        row: list[Cell] = [
            timeline.video,
            timeline.state,
            each.start,
            each.end,
            each.value,
            each.confidence,
            each.guess,
        ]
        times_of_day = [time_of_day(timeline.began, time) for time in (each.start, each.end) if timeline.began]
        yield [*row, *times_of_day]


def _reading_rows(tracked: Tracked) -> Iterator[list[Cell]]:
    """Yield a row for each sample, with the model's probabilities if it read that frame, and else the student's."""
    evidence = tracked.evidence
    samples = evidence.samples
    yield [*READING_COLUMNS, *(f"p({value})" for value in evidence.state.values)]
    for index in range(len(samples.frames))[samples.inside]:
        reading = evidence.readings.get(samples.frames[index])
        if reading is None:
            mass = tracked.timeline.mass
            shares = tracked.labelling.probabilities[index].tolist()
        else:
            mass = sum(reading)
            shares = [each / max(mass, 1e-30) for each in reading]
        where: list[Cell] = [evidence.video, evidence.state.name, samples.times[index], samples.frames[index]]
        value = UNKNOWN if tracked.labelling.reasons[index] else tracked.guess_at(index)
        yield [*where, int(reading is not None), value, mass, *shares]


class _Cue(NamedTuple):
    start: float
    end: float
    text: str


def _cues_by_file(out: Path, entries: list[Json]) -> dict[str, list[_Cue]]:
    """The subtitles of each video, and of each file of a joined one, on that file's own clock."""
    cues: dict[str, list[_Cue]] = defaultdict(list)
    for entry in entries:
        parts = parts_of(out, entry["id"])
        own = [_cue_of(entry["state"], row) for row in _read_rows(parts / "segments.csv")]
        cues[entry["video"]] += own
        for name, start, length in read_json(parts / "files.json") if entry.get("joined") else ():
            end = start + length
            first = bisect_right(own, start, key=attrgetter("end"))
            stop = bisect_left(own, end, key=attrgetter("start"))
            cut = [_Cue(max(cue.start, start) - start, min(cue.end, end) - start, cue.text) for cue in own[first:stop]]
            cues[f"{entry['video']}/{name}"] += cut
    return cues


def _cue_of(state: str, row: Mapping[str, str]) -> _Cue:
    value, guess = (row[key].removeprefix("'") for key in ("value", "guess"))
    if value == UNKNOWN and guess and float(row["confidence"]) > 0:
        value += f" (guess: {guess})"
    text = html.escape(" ".join(f"{state}: {value}".split()), quote=False)
    return _Cue(float(row["start"]), float(row["end"]), text)


def _write_subtitles(folder: Path, videos: Mapping[str, list[_Cue]]) -> None:
    """Write a WebVTT file named after each video, unless it is up to date, and delete all others."""
    stems = {video: _stem(video) for video in videos}
    counts = Counter(stem.casefold() for stem in stems.values())
    written = set()
    for video, cues in videos.items():
        stem = stems[video] if counts[stems[video].casefold()] == 1 else f"{stems[video]}.{digest(video)[:6]}"
        path = folder / f"{stem}.vtt"
        in_order = sorted(cues, key=attrgetter("start"))
        blocks = [f"{_timestamp(cue.start)} --> {_timestamp(cue.end)}\n{cue.text}" for cue in in_order]
        data = "\n\n".join(["WEBVTT", *blocks]).encode(errors="backslashreplace") + b"\n"
        if not path.exists() or path.read_bytes() != data:
            with staged(path, durable=False) as draft:
                draft.write_bytes(data)
        written.add(path)
    for path in set(folder.glob("*.vtt")) - written:
        remove(path)


def _stem(video: str) -> str:
    plain = re.sub(r'[\x00-\x1f/\\:*?"<>|]+', "_", re.sub(r"\.[A-Za-z]\w{1,3}$", "", video)).lstrip("._")
    return plain.encode(errors="replace")[-MAX_NAME_BYTES:].decode(errors="ignore") or "video"


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"


class StoredTimeline(Stored):
    video: str
    state: str


class StoredSummary(Stored):
    """`summary.json`."""

    version = 2
    timelines: list[StoredTimeline]
    failed: dict[str, Any]


def split_version_1(folder: Path) -> Json:
    """Cut the output files of version 1, which stored nothing else, into parts. Return the index for those parts.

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
        own = parts_of(folder, entry["id"])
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
    for row in _read_rows(path) if path.exists() else ():
        rows.setdefault((row["video"], row["state"]), []).append(row)
    return rows

"""The output files. Each timeline's share of them is written once, so that one answer redoes one timeline."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from s3t.storage.files import Json, write_json
from s3t.storage.text import read_json
from s3t.tables.writing import Cell, inert, write_csv
from s3t.tracking.building import Tracked
from s3t.tracking.pictures import Pictures
from s3t.tracking.report import write_report, write_section
from s3t.tracking.subtitles import Subtitled, cue_of, write_subtitles
from s3t.video.clocks import time_of_day

FORMAT_VERSION = 2
SEGMENT_COLUMNS = ["video", "state", "start", "end", "value", "confidence", "guess"]
READING_COLUMNS = ["video", "state", "time", "frame", "read", "value", "mass"]

Parts = Callable[[str], Path]
"""It gives the folder of a timeline's parts, by the timeline's id."""


def write_parts(parts: Path, tracked: Tracked, pictures: Pictures) -> None:
    """Write one timeline's share of each output file."""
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
    write_json(
        parts / "summary.json", summary | {"sentence": tracked.timeline.sentence, "settings": tracked.evidence.settings}
    )


def join_parts(out: Path, index: Json, parts: Parts) -> None:
    """Write the output files for all the timelines in the index."""
    entries = index["entries"]
    for name, columns in (("segments.csv", SEGMENT_COLUMNS), ("readings.csv", READING_COLUMNS)):
        write_csv(out / name, _joined_rows([(each["video"], parts(each["id"]) / name) for each in entries], columns))
    timelines = [read_json(parts(each["id"]) / "summary.json") | {"video": each["video"]} for each in entries]
    sections = [parts(each["id"]) / "section.html" for each in entries]
    write_report(out / "report.html", timelines, sections, index["failed"])
    write_subtitles(out / "subtitles", _subtitled(entries, parts))
    summary = {"format_version": FORMAT_VERSION, **index["settings"], "timelines": timelines, "failed": index["failed"]}
    write_json(out / "summary.json", summary)


def _subtitled(entries: list[Json], parts: Parts) -> dict[str, Subtitled]:
    """Each video, and each file of a joined one, with the cues of all its states."""
    cues = defaultdict(list)
    files = {}
    for entry in entries:
        cues[entry["video"]].append(
            [cue_of(entry["state"], row) for row in read_rows(parts(entry["id"]) / "segments.csv")]
        )
        if entry.get("joined") and entry["video"] not in files:
            files[entry["video"]] = read_json(parts(entry["id"]) / "files.json")
    subtitled = {video: Subtitled(states) for video, states in cues.items()}
    for video, own in files.items():
        subtitled |= {f"{video}/{name}": Subtitled(cues[video], start, start + length) for name, start, length in own}
    return subtitled


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    """The rows of a CSV file that `track` wrote."""
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file)


def _joined_rows(tables: list[tuple[str, Path]], columns: list[str]) -> Iterator[list[Cell]]:
    """Tables with their videos' names, under all their columns. Those that a table lacks stay empty."""
    header = list(dict.fromkeys([*columns, *(column for _, path in tables for column in next(read_rows(path), {}))]))
    header.sort(key=lambda column: column == "guess")  # which stays the last
    yield [*header]
    for video, path in tables:
        name = inert(video)
        for row in read_rows(path):
            yield [name, *map(row.get, header[1:])]


def _segment_rows(tracked: Tracked) -> Iterator[list[Cell]]:
    timeline = tracked.timeline
    yield [*SEGMENT_COLUMNS, *(["start_time", "end_time"] if timeline.began else [])]
    for each in timeline.segments:
        times_of_day = [time_of_day(timeline.began, time) for time in (each.start, each.end) if timeline.began]
        yield [
            timeline.video,
            timeline.state,
            each.start,
            each.end,
            each.value,
            each.confidence,
            each.guess,
            *times_of_day,
        ]


def _reading_rows(tracked: Tracked) -> Iterator[list[Cell]]:
    """A sample that the model read has its probabilities. Any other has the student's."""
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
        yield [*where, int(reading is not None), tracked.value_at(index), mass, *shares]

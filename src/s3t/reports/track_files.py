"""What `s3t track` writes for programs and spreadsheets: `segments.csv`, `readings.csv` and `summary.json`."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from s3t.reports.tables import Cell, inert
from s3t.storage.files import Json, staged, write_json
from s3t.timeline.building import Tracked
from s3t.timeline.states import UNKNOWN

FORMAT_VERSION = 1


def write_track_files(out: Path, tracked: Sequence[Tracked], failed: Mapping[str, str], settings: Json) -> None:
    """Write all three files. `failed` has the cause for each video that couldn't be used."""
    _write_csv(out / "segments.csv", _segment_rows(tracked))
    _write_csv(out / "readings.csv", _reading_rows(tracked))
    timelines = []
    for each in tracked:
        timeline = asdict(each.timeline)
        del timeline["segments"]
        timeline["events"] = timeline["changes"]  # in the file, `changes` is only their number
        timeline["changes"] = len(timeline["events"])
        timelines.append(timeline)
    summary = {"format_version": FORMAT_VERSION, **settings, "timelines": timelines, "failed": dict(failed)}
    write_json(out / "summary.json", summary)


def _segment_rows(tracked: Sequence[Tracked]) -> Iterator[list[Cell]]:
    yield ["video", "state", "start", "end", "value", "confidence"]
    for timeline in (each.timeline for each in tracked):
        for segment in timeline.segments:
            yield [timeline.video, timeline.state, segment.start, segment.end, segment.value, segment.confidence]


def _reading_rows(tracked: Sequence[Tracked]) -> Iterator[list[Cell]]:
    """A column for each value of any state. Those of other states stay empty."""
    all_values = list(dict.fromkeys(value for each in tracked for value in each.state.values))
    yield ["video", "state", "time", "frame", "read", "value", "mass", *(f"p({value})" for value in all_values)]
    for each in tracked:
        for index, reading in enumerate(each.readings):
            mass = float(reading.sum())
            shares = dict(zip(each.state.values, (reading / max(mass, 1e-30)).tolist(), strict=True))
            label = each.labelling.labels[index]
            yield [
                each.timeline.video,
                each.timeline.state,
                each.samples.times[index],
                each.samples.frames[index],
                int(each.was_read[index]),
                each.state.values[label] if label >= 0 else UNKNOWN,
                mass,
                *(shares.get(value) for value in all_values),
            ]


def _write_csv(path: Path, rows: Iterable[list[Cell]]) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(inert, row) for row in rows)

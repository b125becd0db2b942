"""`s3t track`'s page: each timeline, the probabilities under it, and the frames around each event."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from s3t.storage.files import Json, staged
from s3t.tables.times import clock_time
from s3t.timeline.building import Tracked
from s3t.timeline.segments import Change, Segment
from s3t.timeline.states import UNKNOWN
from s3t.video import UnusableClip
from s3t.video.sheet import data_uri

PICTURE_SIDE = 320
FEW_EVENTS = 100  # up to so many, each change has two frames on either side
PICTURED_EVENTS = 1000  # of a timeline. Later ones are listed without frames, so that the page still opens.
PLOT_COLUMNS = 1000
RARE = 0.1  # a value that never reaches this probability gets no colour of its own
TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400)
MOST_TICKS = 8

# Okabe and Ito's colours, which stay apart for colour-blind readers. A value that names a colour gets that one.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1", "#b8a800", "#7f5539")
NAMED_COLOURS = {
    "red": "#d13030",
    "green": "#2a9d4a",
    "blue": "#2f6fd6",
    "yellow": "#d9b800",
    "orange": "#ee8419",
    "purple": "#8a4fbf",
    "pink": "#e377b2",
    "brown": "#8c5a32",
    "black": "#222222",
    "grey": "#808080",
}


@dataclass(frozen=True)
class Still:
    """One sample, with the likeliest values that the model gave it."""

    time: float
    label: str
    uri: str | None
    likeliest: list[tuple[str, float]]


def write_track_page(path: Path, tracked: Sequence[Tracked], failed: Mapping[str, str], settings: Json) -> None:
    """The page is written as it is made, so only one event's frames are in memory at a time."""
    templates = Environment(loader=PackageLoader("s3t.reports", "."), autoescape=True, undefined=StrictUndefined)
    templates.filters["clock"] = clock_time
    sections = [_section(each) for each in tracked]
    parts = templates.get_template("track.html").generate(sections=sections, failed=failed, settings=settings)
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(parts)


def _section(tracked: Tracked) -> Json:
    timeline = tracked.timeline
    samples = tracked.samples
    length = samples.end - samples.start

    def percent(time: float) -> float:
        return round(100 * (time - samples.start) / length, 4)

    colours = _colours(tracked)
    tick = next((each for each in TICK_SECONDS if length / each <= MOST_TICKS), length)
    tick_times = np.arange(np.ceil(samples.start / tick), samples.end / tick) * tick
    events = _events(tracked)
    return {
        "timeline": timeline,
        "colours": colours,
        "percent": percent,
        "ticks": [time for time in tick_times.tolist() if percent(time) < 96],
        "bands": _probability_bands(tracked, colours),
        "is_corrected": bool(tracked.labelling.correction.offsets.any()),
        "samples": len(samples.times),
        "samples_read": sum(tracked.was_read),
        "events": _with_stills(tracked, events),
        "is_cut_short": len(events) > PICTURED_EVENTS,
        "overview": [] if events else _stills(tracked, [0, len(samples.times) // 2, len(samples.times) - 1]),
    }


def _colours(tracked: Tracked) -> dict[str, str]:
    peaks = tracked.labelling.probabilities.max(axis=0)
    shown = [
        value
        for value, peak in zip(tracked.state.values, peaks, strict=True)
        if peak >= RARE or value in tracked.timeline.values
    ]
    if all(value.casefold() in NAMED_COLOURS for value in shown):
        return {value: NAMED_COLOURS[value.casefold()] for value in shown}
    return {value: PALETTE[index % len(PALETTE)] for index, value in enumerate(shown)}


def _probability_bands(tracked: Tracked, colours: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each value with its outline in a stacked plot of 100 × 100, as the points of an SVG polygon."""
    samples = tracked.samples
    chunks = np.array_split(np.arange(len(samples.times)), min(len(samples.times), PLOT_COLUMNS))
    means = np.stack([tracked.labelling.probabilities[chunk].mean(axis=0) for chunk in chunks])  # columns × values
    # A column reaches halfway to the next one's first sample.
    inner_edges = [(samples.times[left[-1]] + samples.times[right[0]]) / 2 for left, right in pairwise(chunks)]
    edges = 100 * (np.array([samples.start, *inner_edges, samples.end]) - samples.start) / (samples.end - samples.start)
    xs = np.repeat(edges, 2)[1:-1]  # each column's left and right edge

    bands = []
    bottom = np.full(len(xs), 100.0)  # SVG's y grows downward
    for value in colours:
        top = bottom - 100 * np.repeat(means[:, tracked.state.values.index(value)], 2)
        outline = [*zip(xs, top, strict=True), *zip(xs[::-1], bottom[::-1], strict=True)]
        bands.append((value, " ".join(f"{x:.2f},{y:.1f}" for x, y in outline)))
        bottom = top
    return bands


def _events(tracked: Tracked) -> list[Change | Segment]:
    """The changes and the unknown stretches, in order."""
    unknown = [segment for segment in tracked.timeline.segments if segment.value == UNKNOWN]
    events: list[Change | Segment] = [*tracked.timeline.changes, *unknown]
    return sorted(events, key=lambda event: event.time if isinstance(event, Change) else event.start)


def _with_stills(tracked: Tracked, events: Sequence[Change | Segment]) -> Iterator[Json]:
    times = tracked.samples.times
    each_side = 2 if len(events) <= FEW_EVENTS else 1
    for number, event in enumerate(events):
        if isinstance(event, Change):
            # The last samples with the old value, and the first with the new. The events' times are rounded.
            stop_before = bisect_left(times, event.earliest - 1e-3)
            first_after = bisect_left(times, event.time - 1e-3)
            indices = [*range(stop_before - each_side, stop_before), *range(first_after, first_after + each_side)]
        else:
            # The samples on either side of both ends of an unknown stretch, or only one from its middle.
            first = bisect_left(times, event.start)
            stop = bisect_left(times, event.end)
            indices = [first - 1, first, stop - 1, stop] if each_side == 2 else [(first + stop) // 2]
        stills = _stills(tracked, indices) if number < PICTURED_EVENTS else []
        yield {"is_change": isinstance(event, Change), "event": event, "stills": stills}


def _stills(tracked: Tracked, sample_indices: Sequence[int]) -> list[Still]:
    samples = tracked.samples
    values = tracked.state.values
    indices = [index for index in dict.fromkeys(sample_indices) if 0 <= index < len(samples.times)]
    uris: list[str | None]
    try:
        frames = tracked.clip.frames([samples.frames[index] for index in indices], PICTURE_SIDE)
        uris = [data_uri(Image.fromarray(frame)) for frame in frames]
    except UnusableClip:  # it has been moved since it was read, which must not cost the other videos their page
        uris = [None] * len(indices)

    stills = []
    for index, uri in zip(indices, uris, strict=True):
        probabilities = tracked.labelling.probabilities[index]
        likeliest = [(values[value], float(probabilities[value])) for value in np.argsort(-probabilities)[:2]]
        label = tracked.labelling.labels[index]
        stills.append(Still(samples.times[index], values[label] if label >= 0 else UNKNOWN, uri, likeliest))
    return stills

"""`report.html`: each timeline with its filmstrip, its probabilities, and the frames around each event."""

from base64 import b64encode
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from s3t.storage.files import Json, staged
from s3t.tables.cells import clock_time
from s3t.tracking.building import Tracked
from s3t.tracking.pictures import Pictures
from s3t.tracking.segments import Change, Segment
from s3t.video.clocks import time_of_day

FILMSTRIP_FRAMES = 48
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


TEMPLATES = Environment(loader=PackageLoader("s3t.tracking", "pages"), autoescape=True, undefined=StrictUndefined)
TEMPLATES.filters["clock"] = clock_time
TEMPLATES.globals["time_of_day"] = time_of_day


def write_report(path: Path, timelines: Sequence[Json], sections: Sequence[Path], failed: Mapping[str, str]) -> None:
    """Join the sections into one page, with only one of them in memory at a time."""
    bodies = (section.read_text(encoding="utf-8") for section in sections)
    _render("report.html", path, timelines=timelines, bodies=bodies, failed=failed)


def write_section(path: Path, tracked: Tracked, pictures: Pictures) -> None:
    """Write one timeline's part of the page."""
    samples = tracked.evidence.samples
    length = samples.end - samples.start

    def percent(time: float) -> float:
        return round(100 * (time - samples.start) / length, 4)

    colours = colours_of(tracked)
    tick = next((each for each in TICK_SECONDS if length / each <= MOST_TICKS), length)
    tick_times = np.arange(np.ceil(samples.start / tick), samples.end / tick) * tick
    inside = range(len(samples.times))[samples.inside]
    spread_out = np.linspace(inside[0], inside[-1], FILMSTRIP_FRAMES).round().astype(int).tolist()
    events = _events(tracked)
    _render(
        "section.html",
        path,
        id=f"t{tracked.evidence.id}",
        timeline=tracked.timeline,
        settings=tracked.evidence.settings,
        colours=colours,
        percent=percent,
        ticks=[time for time in tick_times.tolist() if percent(time) < 96],
        bands=_probability_bands(tracked, colours),
        samples=len(inside),
        samples_read=len(tracked.evidence.readings),
        filmstrip=_stills(tracked, pictures, spread_out),
        events=_with_stills(tracked, pictures, events),
        is_cut_short=len(events) > PICTURED_EVENTS,
    )


def _render(template: str, path: Path, **values: object) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(TEMPLATES.get_template(template).generate(**values))


def colours_of(tracked: Tracked) -> dict[str, str]:
    """A colour for each value that may occur. It depends on the value's index alone, so no answer changes it."""
    values = tracked.evidence.state.values
    named = [NAMED_COLOURS.get(value.casefold()) for value in values]
    peaks = tracked.labelling.probabilities.max(axis=0)
    guessed = {segment.guess for segment in tracked.timeline.segments}
    return {
        value: (all(named) and named[index]) or PALETTE[index % len(PALETTE)]
        for index, value in enumerate(values)
        if peaks[index] >= RARE or value in guessed or len(values) <= len(PALETTE)
    }


def _probability_bands(tracked: Tracked, colours: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each value with its outline in a stacked plot of 100 × 100, as the points of an SVG polygon."""
    samples = tracked.evidence.samples
    inside = np.arange(len(samples.times))[samples.inside]
    chunks = np.array_split(inside, min(len(inside), PLOT_COLUMNS))
    means = np.stack([tracked.labelling.probabilities[chunk].mean(axis=0) for chunk in chunks])  # columns × values
    inner_edges = [samples.begins[chunk[0]] for chunk in chunks[1:]]
    edges = 100 * (np.array([samples.start, *inner_edges, samples.end]) - samples.start) / (samples.end - samples.start)
    xs = np.repeat(edges, 2)[1:-1]  # each column's left and right edge

    bands = []
    bottom = np.full(len(xs), 100.0)  # SVG's y grows downward
    for value in colours:
        top = bottom - 100 * np.repeat(means[:, tracked.evidence.state.values.index(value)], 2)
        outline = [*zip(xs, top, strict=True), *zip(xs[::-1], bottom[::-1], strict=True)]
        bands.append((value, " ".join(f"{x:.2f},{y:.1f}" for x, y in outline)))
        bottom = top
    return bands


def _events(tracked: Tracked) -> list[Change | Segment]:
    """The changes and the stretches in which the state can't be seen, in order."""
    timeline = tracked.timeline
    hidden = [segment for segment in timeline.segments if segment.reason not in (None, "unsettled")]
    events: list[Change | Segment] = [*(timeline.changes if timeline.settled else timeline.guessed_changes), *hidden]
    return sorted(events, key=lambda event: event.time if isinstance(event, Change) else event.start)


def _with_stills(tracked: Tracked, pictures: Pictures, events: Sequence[Change | Segment]) -> Iterator[Json]:
    samples = tracked.evidence.samples
    is_few = len(events) <= FEW_EVENTS
    further = max(1, round(1 / samples.every))  # the samples in a second
    for number, event in enumerate(events):
        if isinstance(event, Change):
            last_before = bisect_left(samples.begins, event.earliest) - 1
            first_after = bisect_left(samples.begins, event.time)
            indices = [last_before, first_after]
            if is_few:
                indices = [last_before - further, *indices, first_after + further]
        else:
            # The samples on either side of both ends of an unknown stretch, or only one from its middle.
            first = bisect_left(samples.begins, event.start)
            stop = bisect_left(samples.begins, event.end)
            indices = [first - 1, first, stop - 1, stop] if is_few else [(first + stop) // 2]
        stills = _stills(tracked, pictures, indices) if number < PICTURED_EVENTS else []
        yield {"is_change": isinstance(event, Change), "event": event, "stills": stills}


def _stills(tracked: Tracked, pictures: Pictures, sample_indices: Sequence[int]) -> list[Json]:
    """The pictures of those samples that lie in the span, each with the student's guess and its probability."""
    samples = tracked.evidence.samples
    labelling = tracked.labelling
    inside = range(len(samples.times))[samples.inside]
    indices = [index for index in dict.fromkeys(sample_indices) if index in inside]
    stills = []
    for index, jpeg in zip(indices, pictures.jpegs([samples.frames[index] for index in indices]), strict=True):
        stills.append(
            {
                "time": samples.times[index],
                "guess": tracked.guess_at(index),
                "probability": float(labelling.probabilities[index, labelling.guesses[index]]),
                "is_hidden": labelling.reasons[index] not in ("", "unsettled"),
                "uri": f"data:image/jpeg;base64,{b64encode(jpeg).decode()}",
            }
        )
    return stills

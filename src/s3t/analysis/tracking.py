"""`s3t track`: the timeline of a state, from raw footage and a question about one frame."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from s3t import log, progress
from s3t.adapters.locating import load_adapter
from s3t.analysis.track_inputs import Examples, States, TrackSettings, check_any_usable, choose_states, open_videos
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch
from s3t.evaluation.loading import Setup
from s3t.reports.track_files import write_track_files
from s3t.reports.track_page import write_track_page
from s3t.settings import Model
from s3t.storage.files import StrPath
from s3t.storage.folders import check_output_folder, lock_folder
from s3t.timeline.building import Tracked, build_timeline
from s3t.timeline.examples import assign_examples
from s3t.timeline.reader import LazyReader
from s3t.timeline.recording import Recording, Samples, choose_samples
from s3t.timeline.segments import Timeline
from s3t.video import Clip, UnusableClip

FOLDER_KIND = "timeline"
FORECAST_AFTER_SECONDS = 10


@dataclass(frozen=True)
class Tracking:
    """What `track` found."""

    timelines: list[Timeline]
    """One for each video and state, in the order given."""
    failed: dict[str, str]
    """Each video that couldn't be used, with the cause."""
    report: Path
    frames_read: int
    """The number of frames that the model read in this call."""


@memory_advice()
def track(
    videos: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    model: Model | None = None,
    state: str | None = None,
    options: Sequence[str] | str | None = None,
    examples: Examples = (),
    states: States | None = None,
    adapter: StrPath | None = None,
    every: float | str = 1,
    start: float | str = 0,
    end: float | str | None = None,
    crop: Sequence[int] | str | None = None,
    smoothing: float = 1,
    read_all: bool = False,
    fps: float | None = None,
) -> Tracking:
    """Read a state in a frame `every` so many seconds, and write its timeline to the folder `out`.

    Give either one `state`, which is a question with any `options` and `examples`, or `states`. The readings stay in
    `out`, so another call resumes them or reuses them. A video that can't be used doesn't stop the others.
    """
    settings = TrackSettings.checked(
        {
            "every": every,
            "start": start,
            "end": end,
            "crop": crop,
            "smoothing": smoothing,
            "read_all": read_all,
            "fps": fps,
        }
    )
    chosen = choose_states(state, options, examples, states)
    out = Path(out)
    check_output_folder(out, FOLDER_KIND)
    clips, failed = open_videos([videos] if isinstance(videos, str | os.PathLike) else videos, settings)
    check_any_usable(clips, failed)
    examples_by_state = {each: assign_examples(each, clips, failed) for each in chosen}
    planned = _plan(clips, settings, failed)
    check_any_usable(planned, failed)
    setup = Setup.of(model, None if adapter is None else load_adapter(adapter))
    reader = LazyReader(fetch(setup.settings), setup.adapter)

    with lock_folder(out, FOLDER_KIND):
        forecast = _TimeForecast(reader, sum(len(samples.frames) for _, samples in planned))
        tracked: list[Tracked] = []
        for clip, samples in planned:
            try:
                recording = Recording(clip, chosen, reader, out / "frames", reads_all=settings.read_all)
                _read(recording, samples, forecast)
                tracked += [
                    build_timeline(recording, samples, each, examples_by_state[each][clip.name], settings.smoothing)
                    for each in chosen
                ]
            except UnusableClip as error:
                failed[clip.name] = error.cause
        check_any_usable(tracked, failed)

        adapter_name = None if adapter is None else os.fspath(adapter)
        facts = {"model": setup.settings.model, "adapter": adapter_name, **settings.model_dump()}
        write_track_files(out, tracked, failed, facts)
        write_track_page(out / "report.html", tracked, failed, facts)
    return Tracking([each.timeline for each in tracked], failed, out / "report.html", reader.frames_read)


class _TimeForecast:
    """Says once how long the rest will take, as soon as the model has worked long enough to tell."""

    def __init__(self, reader: LazyReader, samples: int) -> None:
        self._reader = reader
        self._left = samples
        self._timed = 0
        self._started: float | None = None
        self._has_spoken = False

    def count_sample(self) -> None:
        self._left -= 1
        if self._has_spoken or not self._reader.frames_read:
            return
        if self._started is None:  # loading and compiling are over
            self._started = time.monotonic()
            return
        self._timed += 1
        elapsed = time.monotonic() - self._started
        if elapsed >= FORECAST_AFTER_SECONDS:
            self._has_spoken = True
            left = timedelta(seconds=round(elapsed / self._timed * self._left))
            log.info("Forecast: %s for the other %d samples, if they move as much as these.", left, self._left)


def _plan(clips: Sequence[Clip], settings: TrackSettings, failed: dict[str, str]) -> list[tuple[Clip, Samples]]:
    """Each clip with its samples. One that has none is added to `failed`."""
    planned = []
    for clip in clips:
        try:
            planned.append((clip, choose_samples(clip, settings.every, settings.start, settings.stop)))
        except UnusableClip as error:
            failed[clip.name] = error.cause
    return planned


def _read(recording: Recording, samples: Samples, forecast: _TimeForecast) -> None:
    """The bar starts after the samples that an earlier run has read, so that its time is right."""
    total = len(samples.frames)
    done = next((index for index, frame in enumerate(samples.frames) if not recording.is_read(frame)), total)
    frames: Iterator[int] = recording.read_samples(samples.frames)
    for _ in range(done):
        next(frames)
        forecast.count_sample()
    for _ in progress.track(frames, f"Reading {recording.clip.name}", total, done):
        forecast.count_sample()

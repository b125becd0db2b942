"""Checking the settings, states, examples and videos that `s3t track` is given, before any model loads."""

import math
import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from s3t.messages import S3TError, listing, suggestion
from s3t.schema import Schema
from s3t.storage.files import StrPath
from s3t.storage.hashes import digest
from s3t.tables.cells import seconds
from s3t.tracking.sampling import Samples, choose_samples, frame_at
from s3t.tracking.states import Example, State, make_state, make_states, read_states
from s3t.tracking.zones import WrittenBox, WrittenBoxes, Zone
from s3t.video import Clip, PoolSettings, UnusableClip
from s3t.video.clip import CLOCK_TOLERANCE, READER_VERSION
from s3t.video.joining import Joined, KnownFiles, Piece, join
from s3t.video.listfile import Entry
from s3t.video.pool import list_entries, scan

WrittenStates = StrPath | Sequence[Mapping[str, Any] | str]
"""The path of a states file, or the list that such a file would hold."""
WrittenExamples = Mapping[float | str, object] | Sequence[str]
"""A mapping from times to values, or a list of `TIME=VALUE`."""


class TrackSettings(Schema):
    """Which samples `track` reads, and how it smooths them. Times are in seconds, or [H:]MM:SS."""

    every: Annotated[float, BeforeValidator(seconds), Field(ge=0.001)] | None = None
    start: Annotated[float, BeforeValidator(seconds)] = 0
    end: Annotated[float, BeforeValidator(seconds)] | None = None
    crop: WrittenBox | None = None
    ignore: WrittenBoxes = ()
    smoothing: float = Field(default=1, ge=0, le=1000)
    read_all: bool = False
    fps: float | None = Field(default=None, gt=0, le=10_000)
    join: bool = False
    columns: dict[str, str | list[str]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_span(self) -> "TrackSettings":
        if self.start >= self.stop:
            raise ValueError(f"The start ({self.start:g}) must come before the end ({self.stop:g})")
        return self

    @property
    def stop(self) -> float:
        return math.inf if self.end is None else self.end


def choose_states(
    question: str | None, options: Sequence[str] | str | None, examples: WrittenExamples, states: WrittenStates | None
) -> list[State]:
    """Make the one state that `question` describes, or all those of `states`."""
    if (question is None) == (states is None):
        raise S3TError(
            'Say what to track, with either --state "Is the door open?" or --states FILE. A --model reads it, or you'
            " answer for a few frames in `s3t review`."
        )
    if states is None:
        return [make_state({"question": question, "options": options, "examples": examples})]
    if options or examples:
        raise S3TError("With --states, each state's options and examples go in that file.")
    if isinstance(states, str | os.PathLike):
        return read_states(Path(states))
    return make_states(states, "states")


def open_videos(sources: Sequence[StrPath], settings: TrackSettings) -> tuple[list[Clip], dict[str, str]]:
    """Open videos, folders and list files. Return the clips, with distinct names, and why any others failed."""
    clips: dict[tuple[Path, str], Clip] = {}
    failed: dict[str, str] = {}
    for source in map(Path, sources):
        try:
            pool = scan(source, PoolSettings(fps=settings.fps, columns=settings.columns))
        except S3TError as error:
            failed[str(source)] = str(error)
            continue
        failed |= {str(source / name if source.is_dir() else name): cause for name, cause in pool.unusable}
        for clip in pool.clips:
            if clip.name == ".":  # the source itself is a folder of frames
                clip.name = source.resolve().name
            clips.setdefault((clip.path.resolve(), str(clip.whereabouts())), clip)

    name_counts = Counter(clip.name for clip in clips.values())
    for clip in clips.values():
        if name_counts[clip.name] > 1:
            clip.name = clip.path.as_posix() + clip.name.rpartition(clip.path.name)[2]  # with its window, if any
    return list(clips.values()), failed


def spanning(windows: Sequence[Clip]) -> Clip:
    """The part of a recording from the first of its windows to the last."""
    recording = windows[0].recording
    start = min(window.span[0] for window in windows)
    end = max(window.span[1] for window in windows)
    return recording if start == 0 and end >= recording.duration - CLOCK_TOLERANCE else recording.between(start, end)


def join_videos(
    sources: Sequence[StrPath], settings: TrackSettings, known: KnownFiles
) -> tuple[list[Clip], dict[str, str]]:
    """Join videos, folders and list files into one recording for each camera. Also return why any file failed."""
    entries: dict[Path, Entry] = {}
    broken: dict[str, str] = {}
    for source in map(Path, sources):
        listed, broken_rows = list_entries(source, PoolSettings(fps=settings.fps, columns=settings.columns))
        broken |= broken_rows
        for entry in listed:
            if entry.span:
                raise S3TError(f"--join takes whole files, but {source} names a part of {entry.name}.")
            name = entry.name if len(sources) == 1 or not source.is_dir() else f"{source.name}/{entry.name}"
            entries.setdefault(entry.path.resolve(), replace(entry, name=name, fps=entry.fps or settings.fps))
    if not entries:
        return [], {}
    name = Path(os.path.commonpath([Path(source).resolve() for source in sources])).name or "joined"
    recordings, failed = join(name, list(entries.values()), known)
    return list(recordings), broken | failed


@dataclass(frozen=True)
class Video:
    """One recording to track, or one window of it that a list file names."""

    name: str
    recording: Clip
    window: tuple[float, float] | None
    pieces: list[Piece]
    samples: Samples

    def folder_name(self, zone: Zone) -> str:
        """A zone's folder under `frames/`. All joined files share one, so that a recording can grow."""
        source = ("joined", zone) if isinstance(self.recording, Joined) else zone.of(self.recording).digest
        return digest(source, READER_VERSION)[:16]


def plan_videos(
    clips: Sequence[Clip], zones: Sequence[Zone], settings: TrackSettings, failed: dict[str, str]
) -> list[Video]:
    """Choose each clip's samples. A clip that has none, or that a zone doesn't fit, is added to `failed`."""
    videos = []
    for clip in clips:
        try:
            for zone in zones:
                zone.of(clip)
            videos.append(_plan(clip, settings))
        except UnusableClip as error:
            failed[clip.name] = error.cause
    return videos


def _plan(clip: Clip, settings: TrackSettings) -> Video:
    recording = clip.recording
    window = None if clip is recording else clip.span
    start, end = settings.start, settings.stop
    if window:
        start, end = max(start, window[0]), min(end, window[1])
        if start >= end:
            raise UnusableClip(clip.path, "its window lies outside --start and --end, which are the recording's times.")
    pieces = recording.pieces if isinstance(recording, Joined) else [Piece.whole(recording)]
    return Video(clip.name, recording, window, pieces, choose_samples(recording, settings.every, start, end))


def check_any_usable(usable: Sequence[object], failed: Mapping[str, str]) -> None:
    """Raise if nothing is left to work on, with the cause for each video."""
    if not usable:
        causes = [f"{name}: {cause}" for name, cause in failed.items()]
        raise S3TError(f"No video can be used.{listing(causes)}" if causes else "Name at least one video.")


ExamplesByFrame = dict[int, Example]


def assign_examples(
    state: State, clips: Sequence[Clip], failed: Collection[str] = (), earlier: Collection[str] = ()
) -> dict[str, ExamplesByFrame]:
    """Group a state's examples by their recording's hash, leaving out those of `failed` or `earlier` videos.

    An example's time is on the clock of the whole recording, also where a clip is only a window of it.
    """
    assigned: dict[str, ExamplesByFrame] = {clip.recording.digest: {} for clip in clips}
    for example in state.examples:
        if example.video is None and len(assigned) + (0 if isinstance(clips[0], Joined) else len(failed)) > 1:
            raise S3TError(
                "With several videos, examples go in a states file and name their video, as in"
                " 'examples: [{video: a.mp4, time: 12, value: yes}]'."
            )
        meant = {
            clip.recording.digest: (clip.recording, start) for clip in clips for start in _starts(clip, example.video)
        }
        if not meant and any(Path(name).name == Path(example.video or name).name for name in (*failed, *earlier)):
            continue
        if len(meant) != 1:
            how_many = "more than one" if meant else "none"
            hint = suggestion(str(example.video), [clip.name for clip in clips])
            raise S3TError(f"The video '{example.video}' of an example is {how_many} of those given. {hint}")
        ((recording, start),) = meant.values()
        example = replace(example, time=start + example.time)
        if example.time > recording.duration:
            raise S3TError(
                f"{recording.name} lasts {recording.duration:g} s, so it has no example at {example.time:g} s."
            )
        other = assigned[recording.digest].setdefault(frame_at(recording, example.time), example)
        if other.value != example.value:
            raise S3TError(
                f"The examples {other.time:g}={other.value} and {example.time:g}={example.value} contradict each"
                f" other: they are the same frame of {recording.name}. Remove one."
            )
    return assigned


def states_digest(states: Sequence[State], clips: Sequence[Clip]) -> str:
    """Hash all that the states say about these clips. The paths of the states file and the videos don't count."""
    parts = []
    for state in states:
        by_recording = assign_examples(state, clips).items()
        examples = sorted((video, frame, each.value) for video, own in by_recording for frame, each in own.items())
        parts.append((state.name, state.prompts, state.values, state.zone.crop, state.zone.ignore, examples))
    return digest(parts)[:16]


def _starts(clip: Clip, name: str | None) -> list[float]:
    """When the video of this name starts in the clip's recording. The list is empty if it is no part of that."""
    if name is None or _is_called(name, clip.path, clip.name, clip.recording.name):
        return [0]
    pieces = clip.pieces if isinstance(clip, Joined) else []
    starts = [piece.start for piece in pieces if _is_called(name, Path(piece.path), piece.name)]
    if len(starts) > 1:
        raise S3TError(f"The video '{name}' of an example is more than one of those given. Write its path.")
    return starts


def _is_called(name: str, path: Path, *names: str) -> bool:
    name = unicodedata.normalize("NFC", name.replace("\\", "/"))
    return any(name in (own, Path(own).name) for own in names) or Path(name).resolve() == path.resolve()

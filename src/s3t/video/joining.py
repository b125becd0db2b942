"""A camera's many short files as one recording, on one clock."""

import re
from base64 import b64decode, b64encode
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

from s3t.messages import S3TError
from s3t.progress import with_progress
from s3t.storage.files import Json, write_lines
from s3t.storage.formats import Positive, Stored
from s3t.storage.hashes import digest, stamp
from s3t.video.clip import CHANGED, CLOCK_TOLERANCE, READER_VERSION, Clip, Frames, UnusableClip
from s3t.video.clocks import times_in
from s3t.video.listfile import Entry
from s3t.video.pool import open_checked, open_clip

SHORTEST_GAP = 1.0  # seconds. Names round their times by as much.
KEPT_FRAMES = 200_000  # in the new files whose packet lists stay in memory between checking and sampling


class _StoredFacts(Stored):
    version = 1
    key: str
    digest: str
    timestamps: str
    duration: float
    size: list[Positive]
    created: str | None


class KnownFiles:
    """Each file's hash, times and size, so that an unchanged file isn't opened again. A damaged store is ignored."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._facts: dict[str, Json] = {}
        self._has_grown = False
        self._new_frames = 0
        self.opened: dict[Path, Clip] = {}
        with suppress(S3TError):
            self._facts = {line["key"]: line for line in _StoredFacts.read_journal(path)}

    def facts(self, entry: Entry) -> Json:
        key = digest(READER_VERSION, entry.path.resolve(), stamp(entry.path), entry.fps)[:32]
        if key not in self._facts:
            clip = open_checked(entry)
            self._has_grown = True
            self._new_frames += clip.num_frames
            if self._new_frames <= KEPT_FRAMES:
                self.opened[entry.path] = clip
            self._facts[key] = {
                "format_version": _StoredFacts.version,
                "key": key,
                "digest": clip.digest,
                "timestamps": b64encode(np.array(clip.timestamps, "<f8").tobytes()).decode(),
                "duration": float(clip.duration),
                "size": [clip.width, clip.height],
                "created": clip.created,
            }
        return self._facts[key]

    def save(self) -> None:
        if self._has_grown:
            write_lines(self.path, list(self._facts.values()))


@dataclass(frozen=True)
class Piece:
    """One file of a recording."""

    name: str
    path: str
    fps: float | None
    digest: str
    start: float
    """The second at which the file begins, on the recording's clock."""
    duration: float
    frames: tuple[int, int]
    """The first of the recording's frames that come from it, and the one after the last."""
    shift: int
    """A frame's number in the recording minus its number in the file."""

    @classmethod
    def whole(cls, clip: Clip) -> "Piece":
        """The one piece of a recording that is a single file."""
        fps = clip.whereabouts().get("fps")
        return cls(clip.name, str(clip.path.absolute()), fps, clip.digest, 0, clip.duration, (0, clip.num_frames), 0)

    def open(self) -> Clip:
        clip = open_clip(self.path, self.fps)
        if clip.digest != self.digest:
            raise UnusableClip(self.path, CHANGED)
        return clip


def piece_of(pieces: Sequence[Piece], frame: int) -> Piece:
    """The piece that a frame of the recording comes from."""
    return pieces[bisect_right(pieces, frame, key=lambda piece: piece.frames[0]) - 1]


@dataclass
class _File:
    entry: Entry
    facts: Json | None
    """What `KnownFiles` has about the file, or None if it is damaged."""
    clip: Clip | None = None
    time: datetime | None = None
    camera: str = ""


@dataclass
class Clock:
    """How a joined recording's files were put in order."""

    source: str
    """`names`, `metadata`, or `order` if the files don't say when they began."""
    began: str | None = None
    """The date and time of second 0, in ISO 8601."""
    notes: list[str] = field(default_factory=list)


class Joined(Clip):
    """A clip of many files. Where two overlap, the earlier one is shown. Only one is open at a time."""

    def __init__(self, name: str, files: Sequence[_File], starts: Sequence[float], end: float, clock: Clock) -> None:
        self.name = name
        self.path = Path(name)
        self.clock = clock
        self.pieces: list[Piece] = []
        self._opened = {str(file.entry.path.absolute()): file.clip for file in files}
        gaps = []
        timestamps: list[NDArray[np.float64]] = []
        count = 0
        covered = 0.0
        for file, start in zip(files, starts, strict=True):
            if file.facts is None:
                continue
            self.width, self.height = file.facts["size"]
            times = start + np.frombuffer(b64decode(file.facts["timestamps"]), "<f8")
            overlapped = int(np.searchsorted(times, covered - CLOCK_TOLERANCE))
            if overlapped == len(times):
                continue
            if start - covered > SHORTEST_GAP:
                gaps.append((round(covered, 3), round(start, 3)))
            frames = count, count + len(times) - overlapped
            where = file.entry.name, str(file.entry.path.absolute()), file.entry.fps
            self.pieces.append(
                Piece(*where, file.facts["digest"], start, file.facts["duration"], frames, count - overlapped)
            )
            timestamps.append(times[overlapped:])
            count = frames[1]
            covered = start + file.facts["duration"]
        if end - covered > SHORTEST_GAP:
            gaps.append((round(covered, 3), round(end, 3)))
            covered = end
        self.timestamps = memoryview(np.concatenate(timestamps))  # type: ignore[arg-type]
        self.duration = covered
        self.gaps = gaps

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        for piece, own in groupby(indices, key=lambda index: piece_of(self.pieces, index)):
            clip = self._opened.pop(piece.path, None) or piece.open()
            yield from clip.read([index - piece.shift for index in own], width, height)

    def _hash(self) -> str:
        return digest("joined", [(piece.digest, piece.start) for piece in self.pieces])


def join(name: str, entries: Sequence[Entry], known: KnownFiles) -> tuple[list[Joined], dict[str, str]]:
    """A recording for each camera among the files, and why any file can't be used."""
    files = []
    failed = {}
    for entry in with_progress(entries, "Checking clips", len(entries)):
        try:
            files.append(_File(entry, known.facts(entry), known.opened.pop(entry.path, None)))
        except UnusableClip as error:
            files.append(_File(entry, None))
            failed[entry.name] = f"{error.cause} It is a gap in the recording."
    if len(failed) == len(files):
        return [], failed
    clock = _read_clocks(files)
    cameras = [own for own in _by_camera(files) if any(file.facts for file in own)]
    names = [name] if len(cameras) == 1 else [f"{name} (from {own[0].entry.name})" for own in cameras]
    return [_on_one_clock(each, own, clock) for each, own in zip(names, cameras, strict=True)], failed


def _read_clocks(files: Sequence[_File]) -> Clock:
    """Give each file its time and its camera. Names come first, since tools that cut or copy files rewrite metadata."""
    paths = [file.entry.path.absolute().as_posix() for file in files]
    if named := times_in(paths):
        for file, time, rest in zip(files, named.times, named.rests, strict=True):
            file.time = time
            file.camera = re.sub(r"\d{3,}|(?<![A-Za-z])\d+(?=.*/)(?=[-_.]\d|/)", "", rest)  # but cam1 isn't cam2
        notes = ["The day and the month in the names could be the other way round."] if named.is_ambiguous else []
        return Clock("names", notes=notes)

    for file, path in zip(files, paths, strict=True):
        file.camera = re.sub(r"\d+(?=\D*$)", "", path.rpartition(".")[0] or path)
    readable = [file for file in files if file.facts]
    with suppress(TypeError, ValueError):
        times = [datetime.fromisoformat(file.facts["created"]) for file in readable if file.facts]
        if len({(time, file.camera) for time, file in zip(times, readable, strict=True)}) == len(readable):
            min(times)  # which fails if only some have a time zone
            for file, time in zip(readable, times, strict=True):
                file.time = time
            return Clock("metadata")
    return Clock("order")


def _by_camera(files: Sequence[_File]) -> list[list[_File]]:
    """Files with unlike names are still one camera's, unless they cover the same time or differ in size."""
    groups = defaultdict(list)
    usual_sizes = {file.camera: file.facts["size"] for file in files if file.facts}
    for file in files:
        size = file.facts["size"] if file.facts else usual_sizes.get(file.camera, next(iter(usual_sizes.values())))
        groups[tuple(size), file.camera].append(file)

    cameras = []
    for size in dict.fromkeys(size for size, _ in groups):
        own = [group for (each, _), group in groups.items() if each == size]
        cameras += own if _coincide(own) else [[file for group in own for file in group]]
    return cameras


def _coincide(groups: Sequence[Sequence[_File]]) -> bool:
    """Whether two groups have files that overlap by half, or files with the same number where there are no times."""
    numbered = [(file, number) for number, group in enumerate(groups) for file in group if file.facts]
    timed = sorted((file.time, number, file.facts["duration"]) for file, number in numbered if file.time and file.facts)
    if timed:
        pairs = pairwise(timed)
        return any(
            one != other and (then - time).total_seconds() < length / 2
            for (time, one, length), (then, other, _) in pairs
        )
    places = {(last, number) for file, number in numbered for last in re.findall(r"\d+", file.entry.path.stem)[-1:]}
    return len({last for last, _ in places}) < len(places)


def _on_one_clock(name: str, files: Sequence[_File], clock: Clock) -> Joined:
    """Join one camera's files. A damaged file leaves a gap of the median length."""
    usual_length = median(file.facts["duration"] for file in files if file.facts)
    if clock.source == "order":
        lengths = [file.facts["duration"] if file.facts else usual_length for file in files]
        *starts, end = accumulate(lengths, initial=0.0)
        return Joined(name, files, starts, end, clock)
    timed = sorted(((file.time, file) for file in files if file.time), key=lambda pair: pair[0])
    began = timed[0][0]
    starts = [(time - began).total_seconds() for time, _ in timed]
    end = starts[-1] + (0 if timed[-1][1].facts else usual_length)
    return Joined(name, [file for _, file in timed], starts, end, Clock(clock.source, began.isoformat(), clock.notes))

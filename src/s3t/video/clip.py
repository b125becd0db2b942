"""`Clip`, the interface of every source of frames, and the bases of clips from files and from other clips."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from s3t.messages import S3TError, log
from s3t.storage.hashes import digest, stamp

Frames = NDArray[np.uint8]

READER_VERSION = 2  # in the keys of all that is cached about clips. Raise it when any file's frames change.
MAX_PIXELS = 8192 * 8192
CLOCK_TOLERANCE = 1e-3  # Matroska keeps times in milliseconds
CHANGED = "it was changed after it was opened. Put the old one back, or run the command again."


class UnusableClip(S3TError):
    """A clip that can't be read. `cause` is the message without the path."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path
        self.cause = cause


class Clip(ABC):
    """Frames as a player shows them. No file stays open between calls."""

    path: Path
    name: str
    timestamps: Sequence[float]
    """Seconds from the first shown frame."""
    duration: float
    """Seconds to the end of the last frame."""
    width: int
    height: int
    comment: str = ""
    created: str | None = None
    """When its file says that the recording began, in ISO 8601."""
    gaps: Sequence[tuple[float, float]] = ()
    """The stretches in which nothing was recorded, in seconds."""
    first_frame: int = 0
    """The number of this clip's first frame in the whole recording."""

    @cached_property
    def num_frames(self) -> int:
        """How many frames a player shows, whatever the header says."""
        return len(self.timestamps)

    @cached_property
    def digest(self) -> str:
        """A hash of the content, whatever the name."""
        return self._hash()

    @cached_property
    def source_digest(self) -> str:
        """The hash of the whole recording."""
        return self.recording.digest

    @cached_property
    def stream_digest(self) -> str:
        """A hash of the whole recording's coded pictures, which a remuxed copy shares."""
        return self.digest if self.recording is self else self.recording.stream_digest

    @property
    def recording(self) -> "Clip":
        """The whole recording, if this clip is a part of one, and otherwise the clip itself."""
        return self

    def frames(self, indices: Iterable[int], max_side: int | None = None) -> Frames:
        """Decode these frames, in any order, shrunk to fit `max_side`: uint8 RGB, frames × height × width × 3."""
        wanted = np.array([int(index) for index in indices], dtype=np.int64)
        for index in wanted:
            if not 0 <= index < self.num_frames:
                raise S3TError(f"{self.path} has frames 0 to {self.num_frames - 1}, so there is no frame {index}.")
        width, height = self.size_within(max_side)
        pictures = np.empty((len(wanted), height, width, 3), np.uint8)
        distinct = sorted(set(wanted.tolist()))
        for index, picture in zip(distinct, self.read(distinct, width, height), strict=True):
            pictures[wanted == index] = picture
        return pictures

    def origin(self, index: int) -> tuple["Clip", int]:
        """The clip that this frame was taken from, and its index there."""
        return self, index

    def whereabouts(self) -> dict[str, float]:
        """The `start`, `end` and `fps` that a list file needs, besides `path`, to name this clip."""
        return {}

    @property
    def span(self) -> tuple[float, float]:
        """The clip's start and end in its recording, in seconds."""
        where = self.whereabouts()
        return where.get("start", 0.0), where.get("end", self.duration)

    def size_within(self, max_side: int | None) -> tuple[int, int]:
        """Width and height, shrunk in proportion if a side is longer than `max_side`."""
        scale = min(1.0, max_side / max(self.width, self.height)) if max_side else 1.0
        return max(1, round(self.width * scale)), max(1, round(self.height * scale))

    def between(self, start: float, end: float) -> "Clip":
        """The frames from `start` up to `end`, in seconds, without rewriting the file."""
        return Span(self, start, end)

    @abstractmethod
    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """Yield one picture (height × width × 3) for each of the strictly rising `indices`."""

    @abstractmethod
    def _hash(self) -> str: ...


class StoredClip(Clip):
    """A clip that is read from `path` at every call, and so must notice if something else has come to lie there."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self._stamp = stamp(path)
        self._has_warned = False

    def warn_of_damage(self, what: str) -> None:
        """Log a warning, unless this clip has had one."""
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: %s. The model gets what a player would show, such as the frame before.", self.path, what)

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """Yield the pictures, and check the file for changes before the first and before the last."""
        self._check_unchanged()
        for count, picture in enumerate(self._read(indices, width, height), 1):
            if count == len(indices):
                self._check_unchanged()
            yield picture

    def _hash(self) -> str:
        self._check_unchanged()
        found = self._content_hash()
        self._check_unchanged()
        return found

    def _check_unchanged(self) -> None:
        now = stamp(self.path)
        if now == self._stamp:
            return
        if not self.path.exists():
            raise UnusableClip(self.path, "it was removed after it was opened. Put it back.")
        # A file that was only touched or copied back is known by its hash, if that was taken in time.
        was_hashed = "digest" in vars(self)
        if not was_hashed or self._content_hash() != self.digest:
            raise UnusableClip(self.path, CHANGED)
        self._stamp = now

    @abstractmethod
    def _read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]: ...

    @abstractmethod
    def _content_hash(self) -> str: ...


class DerivedClip(Clip):
    """A clip that is made from another. It starts with the source's name, times and size."""

    def __init__(self, source: Clip) -> None:
        self.source = source
        self.path = source.path
        self.name = source.name
        self.timestamps = source.timestamps
        self.duration = source.duration
        self.width = source.width
        self.height = source.height


class Span(DerivedClip):
    """A stretch of another clip, with its times counted from its own first frame."""

    def __init__(self, source: Clip, start: float, end: float) -> None:
        super().__init__(source)
        self.first = bisect_left(source.timestamps, start - CLOCK_TOLERANCE)
        self.stop = bisect_left(source.timestamps, end - CLOCK_TOLERANCE)
        if self.first >= self.stop:
            cause = f"it has no frame from {start:g} to {end:g} s, and lasts {source.duration:g} s."
            raise UnusableClip(source.path, cause)
        first_time = source.timestamps[self.first]
        stop_time = source.timestamps[self.stop] if self.stop < source.num_frames else source.duration
        self.timestamps = [round(time - first_time, 9) for time in source.timestamps[self.first : self.stop]]
        self.duration = round(stop_time - first_time, 9)
        self.name = f"{source.name}@{start:g}-{end:g}"
        self.comment = source.comment
        self.first_frame = source.first_frame + self.first

    @property
    def recording(self) -> Clip:
        return self.source.recording

    def origin(self, index: int) -> tuple[Clip, int]:
        return self.source.origin(self.first + index)

    def whereabouts(self) -> dict[str, float]:
        outer = self.source.whereabouts()  # the source may be a span itself
        start = self.source.timestamps[self.first] + outer.get("start", 0)
        return outer | {"start": round(start, 6), "end": round(start + self.duration, 6)}

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return self.source.read([self.first + index for index in indices], width, height)

    def _hash(self) -> str:
        return digest(self.source.digest, self.first, self.stop)


def check_resolution(path: Path, width: int, height: int) -> None:
    """Refuse a picture that is too large to decode safely."""
    if width * height > MAX_PIXELS:
        raise UnusableClip(path, f"{width}×{height} is over the limit of 8192×8192 pixels. Scale it down.")

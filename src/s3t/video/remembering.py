"""What a run has already found out about its clips, so that an unchanged file needs no second look."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from s3t.messages import S3TError
from s3t.storage.files import Json, write_text
from s3t.storage.formats import Positive, Stored
from s3t.storage.text import read_json
from s3t.video.clip import CHANGED, Clip, Frames, UnusableClip


class _Facts(Stored):
    name: str
    digest: str
    source_digest: str
    stream_digest: str
    first_frame: int
    num_frames: Positive
    duration: float
    width: Positive
    height: Positive
    comment: str


class _Index(Stored):
    version = 1
    entries: dict[str, list[_Facts]]


class ClipIndex:
    """Facts about clips, under keys that change with their files. An index that can't be read counts as empty."""

    def __init__(self, path: Path | None = None) -> None:
        self._known: dict[str, list[Json]] = {}
        self._seen: dict[str, Sequence[Clip]] = {}
        if path:
            with suppress(S3TError):
                self._known = _Index.check(read_json(path, max_bytes=2**33), path)["entries"]

    def clips(self, key: str, path: Path, open_clips: Callable[[], Sequence[Clip]]) -> Sequence[Clip]:
        """The clips that `open_clips` gives. For a known key, it isn't called until a frame or a time is needed."""
        open_clips = cache(open_clips)
        known = [_Remembered(path, facts, window, open_clips) for window, facts in enumerate(self._known.get(key, []))]
        self._seen[key] = known or open_clips()
        return self._seen[key]

    def save(self, path: Path) -> None:
        """Write the keys that were asked for, unless they are just those that were known."""
        if self._seen.keys() != self._known.keys():
            entries = {
                key: [{name: getattr(clip, name) for name in _Facts.model_fields} for clip in clips]
                for key, clips in self._seen.items()
            }
            write_text(path, json.dumps({"format_version": _Index.version, "entries": entries}))


class _Remembered(Clip):
    """A clip that answers from the index while it can, and opens its file for anything else."""

    def __init__(self, path: Path, facts: Json, window: int, open_clips: Callable[[], Sequence[Clip]]) -> None:
        self.path = path
        for name in _Facts.model_fields:  # for `Clip`'s cached properties, this fills the cache
            setattr(self, name, facts[name])
        self._window = window  # which of the clips that `open_clips` gives
        self._open_clips = open_clips

    @cached_property
    def timestamps(self) -> Sequence[float]:  # type: ignore[override]
        return self._opened().timestamps

    @property
    def recording(self) -> Clip:
        return self._opened().recording

    def whereabouts(self) -> dict[str, float]:
        return self._opened().whereabouts()

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return self._opened().read(indices, width, height)

    def _hash(self) -> str:
        return self.digest

    def _opened(self) -> Clip:
        clips = self._open_clips()
        if self._window >= len(clips) or clips[self._window].digest != self.digest:
            raise UnusableClip(self.path, CHANGED)
        return clips[self._window]

"""What a run has already found out about its clips, so that an unchanged file needs no second look."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from s3t.errors import S3TError
from s3t.storage.files import Json, read_json, write_text
from s3t.storage.formats import Positive, Stored
from s3t.video.clip import CHANGED, Clip, Frames, UnusableClip

FORMAT_VERSION = 1
FACTS = ("name", "digest", "source_digest", "num_frames", "duration", "width", "height", "comment")


class _Facts(Stored):
    name: str
    digest: str
    source_digest: str
    num_frames: Positive
    duration: float
    width: Positive
    height: Positive
    comment: str


class _Index(Stored):
    version = FORMAT_VERSION
    entries: dict[str, list[_Facts]]


class ClipIndex:
    """Clips by a key that covers their file's stamp. It is only a shortcut, so a damaged one counts as empty."""

    def __init__(self, path: Path | None = None) -> None:
        self._known: dict[str, list[Json]] = {}
        self._seen: dict[str, Sequence[Clip]] = {}
        with suppress(S3TError):
            self._known = _Index.check(read_json(path, max_bytes=2**33), path)["entries"] if path else {}

    def clips(self, key: str, path: Path, look: Callable[[], Sequence[Clip]]) -> Sequence[Clip]:
        """What `look` opens and checks. If the key is known, it isn't called until a frame or a time is needed."""
        look = cache(look)
        known = [_Remembered(path, facts, place, look) for place, facts in enumerate(self._known.get(key, []))]
        self._seen[key] = known or look()
        return self._seen[key]

    def save(self, path: Path) -> None:
        """Only the keys that were asked for, and only if any is new."""
        if self._seen.keys() != self._known.keys():
            entries = {
                key: [{name: getattr(clip, name) for name in FACTS} for clip in clips]
                for key, clips in self._seen.items()
            }
            write_text(path, json.dumps({"format_version": FORMAT_VERSION, "entries": entries}))


class _Remembered(Clip):
    def __init__(self, path: Path, facts: Json, place: int, look: Callable[[], Sequence[Clip]]) -> None:
        self.path, self.name, self.duration, self.comment = path, facts["name"], facts["duration"], facts["comment"]
        self.width, self.height = facts["width"], facts["height"]
        self._facts, self._place, self._look = facts, place, look

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._opened(), name)

    @property
    def num_frames(self) -> int:
        return int(self._facts["num_frames"])

    @property
    def source_digest(self) -> str:
        return str(self._facts["source_digest"])

    @property
    def recording(self) -> Clip:
        return self._opened().recording

    def whereabouts(self) -> dict[str, float]:
        return self._opened().whereabouts()

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return self._opened().read(indices, width, height)

    def _hash(self) -> str:
        return str(self._facts["digest"])

    def _opened(self) -> Clip:
        found = self._look()[self._place : self._place + 1]
        if not found or found[0].digest != self.digest:
            raise UnusableClip(self.path, CHANGED)
        return found[0]

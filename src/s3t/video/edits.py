"""Clips made from other clips, without writing a file."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from s3t.storage.hashes import digest
from s3t.video.clip import Clip, DerivedClip, Frames, UnusableClip
from s3t.video.view import MAX_SIDE, View

Shot = tuple[Clip, int]
"""One frame of one clip."""


class Splice(DerivedClip):
    """Frames of clips of one size, in any order, at the times of a view."""

    def __init__(self, shots: Sequence[Shot], like: View) -> None:
        super().__init__(like.clip)
        self.shots = shots
        self.timestamps = like.times
        self.duration = like.duration

    def origin(self, index: int) -> Shot:
        """Name the frame's own clip, so that the cache shares its features among all splices."""
        return self.shots[index]

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        for clip, index in map(self.origin, indices):
            yield from clip.read([index], width, height)

    def _hash(self) -> str:
        return digest([(clip.digest, index) for clip, index in self.shots])


class Blank(DerivedClip):
    """Black frames of another clip's size, for which no file is opened."""

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return (np.zeros((height, width, 3), np.uint8) for _ in indices)

    def _hash(self) -> str:
        return digest("blank", self.width, self.height)


class Crop(DerivedClip):
    """A rectangle of each frame, in the displayed picture's pixels. It is cut before any shrinking."""

    def __init__(self, source: Clip, left: int, top: int, width: int, height: int) -> None:
        if left + width > source.width or top + height > source.height:
            cause = f"the crop {left},{top},{width},{height} reaches outside its {source.width}×{source.height} pixels."
            raise UnusableClip(source.path, f"{cause} --crop takes X,Y,W,H from the top left.")
        super().__init__(source)
        self.width = width
        self.height = height
        self.box = (left, top, left + width, top + height)

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        for picture in self.source.read(indices, self.source.width, self.source.height):
            yield np.asarray(Image.fromarray(picture).crop(self.box).resize((width, height)))

    def _hash(self) -> str:
        return digest(self.source.digest, "crop", self.box)


class Buffered(DerivedClip):
    """A clip that decodes all of `indices` in one sweep when the first is needed. Other reads go to the source."""

    def __init__(self, source: Clip, indices: Iterable[int]) -> None:
        super().__init__(source)
        self._indices = sorted(set(indices))
        self._size = source.size_within(MAX_SIDE)
        self._pictures: dict[int, Frames] = {}
        self._lock = threading.Lock()

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        if (width, height) != self._size or not set(indices).issubset(self._indices):
            return self.source.read(indices, width, height)
        with self._lock:
            if not self._pictures:
                self._pictures = dict(zip(self._indices, self.source.read(self._indices, *self._size), strict=True))
        return (self._pictures[index] for index in indices)

    def _hash(self) -> str:
        return self.source.digest


def spliced(shots: Sequence[Shot], like: View) -> View:
    """A view of these frames at the times of `like`, so that the times say nothing about the splice."""
    return replace(like, clip=Splice(shots, like), indices=tuple(range(len(shots))), recurs=False)


def blanked(view: View) -> View:
    """One black frame at each of this view's times."""
    return replace(view, clip=Blank(view.clip), indices=(0,) * len(view.indices))

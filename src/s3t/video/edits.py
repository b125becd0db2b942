"""Clips made from other clips, without writing a file."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from s3t.storage.files import digest
from s3t.video.clip import Clip, Frames, UnusableClip
from s3t.video.view import MAX_SIDE, View

Shot = tuple[Clip, int]
"""One frame of one clip."""


class Splice(Clip):
    """Frames of clips of one size, in any order."""

    def __init__(self, shots: Sequence[Shot], like: View) -> None:
        self.shots, self.timestamps, self.duration = shots, like.times, like.duration
        self.path, self.name = like.clip.path, like.clip.name
        self.width, self.height = like.clip.width, like.clip.height

    def origin(self, index: int) -> Shot:
        """So that the cache finds a frame under the clip that it came from."""
        return self.shots[index]

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """Each from its own clip."""
        for clip, index in map(self.origin, indices):
            yield from clip.read([index], width, height)

    def _hash(self) -> str:
        return digest([(clip.digest, index) for clip, index in self.shots])


class Blank(Clip):
    """Black frames of another clip's size."""

    def __init__(self, like: Clip) -> None:
        self.path, self.name = like.path, like.name
        self.timestamps, self.duration = like.timestamps, like.duration
        self.width, self.height = like.width, like.height

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """No file is opened."""
        return (np.zeros((height, width, 3), np.uint8) for _ in indices)

    def _hash(self) -> str:
        return digest("blank", self.width, self.height)


class Crop(Clip):
    """A rectangle of each frame, in the displayed picture's pixels. It is cut before any shrinking."""

    def __init__(self, source: Clip, left: int, top: int, width: int, height: int) -> None:
        if left + width > source.width or top + height > source.height:
            cause = f"the crop {left},{top},{width},{height} reaches outside its {source.width}×{source.height} pixels."
            raise UnusableClip(source.path, f"{cause} --crop takes X,Y,W,H from the top left.")
        self.source = source
        self.path, self.name = source.path, source.name
        self.timestamps, self.duration = source.timestamps, source.duration
        self.width, self.height = width, height
        self.box = (left, top, left + width, top + height)

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """From whole frames at their full size."""
        for picture in self.source.read(indices, self.source.width, self.source.height):
            yield np.asarray(Image.fromarray(picture).crop(self.box).resize((width, height)))

    def _hash(self) -> str:
        return digest(self.source.digest, "crop", self.box)


class Buffered(Clip):
    """The same clip. When one of some frames is first needed, they are all decoded in one sweep, and kept."""

    def __init__(self, source: Clip, indices: Iterable[int]) -> None:
        self.source = source
        self.path, self.name = source.path, source.name
        self.timestamps, self.duration = source.timestamps, source.duration
        self.width, self.height = source.width, source.height
        self._indices = sorted(set(indices))
        self._size = source.size_within(MAX_SIDE)
        self._pictures: dict[int, Frames] = {}
        self._decoding = threading.Lock()

    def picture(self, index: int) -> Frames:
        """Height × width × 3, at the size that a view has."""
        return next(self.read([index], *self._size))

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """Other frames and sizes come from the source."""
        if (width, height) != self._size or not set(indices).issubset(self._indices):
            return self.source.read(indices, width, height)
        with self._decoding:
            if not self._pictures:
                self._pictures = dict(zip(self._indices, self.source.read(self._indices, *self._size), strict=True))
        return (self._pictures[index] for index in indices)

    def _hash(self) -> str:
        return self.source.digest


def spliced(shots: Sequence[Shot], like: View) -> View:
    """These frames at the times of `like`, which has as many, so that times say nothing about the splice."""
    return replace(like, clip=Splice(shots, like), indices=tuple(range(len(shots))), recurs=False)


def blanked(view: View) -> View:
    """One black frame at each of this view's times."""
    return replace(view, clip=Blank(view.clip), indices=(0,) * len(view.indices))

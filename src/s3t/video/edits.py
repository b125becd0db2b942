"""Clips made from other clips, without writing a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from s3t.files import digest
from s3t.video.clip import Clip, Frames
from s3t.video.view import MAX_SIDE, View

Shot = tuple[Clip, int]
"""One frame of one clip."""


class Tile(Clip):
    """One cell of a `side` × `side` grid over the picture, counted along the rows."""

    def __init__(self, source: Clip, side: int, cell: int) -> None:
        self.source, self.side, self.cell = source, side, cell
        self.path, self.name, self.comment = source.path, source.name, source.comment
        self.timestamps, self.duration = source.timestamps, source.duration
        self.width, self.height = (max(1, length // side) for length in source.size_within(MAX_SIDE * side))

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        row, column = divmod(self.cell, self.side)
        for picture in self.source.read(indices, width * self.side, height * self.side):
            yield picture[row * height : (row + 1) * height, column * width : (column + 1) * width]

    def _hash(self) -> str:
        return digest(self.source.digest, "tile", self.side, self.cell)


class Splice(Clip):
    """Frames of clips of one size, in any order."""

    def __init__(self, shots: Sequence[Shot], like: View) -> None:
        self.shots, self.timestamps, self.duration = shots, like.times, like.duration
        self.path, self.name = like.clip.path, like.clip.name
        self.width, self.height = like.clip.width, like.clip.height

    def origin(self, index: int) -> Shot:
        return self.shots[index]

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        for clip, index in map(self.origin, indices):
            yield from clip.read([index], width, height)

    def _hash(self) -> str:
        return digest([(clip.digest, index) for clip, index in self.shots])


def spliced(shots: Sequence[Shot], like: View) -> View:
    """These frames at the times of `like`, which has as many, so that times say nothing about the splice."""
    return replace(like, clip=Splice(shots, like), indices=tuple(range(len(shots))), recurs=False)

"""Clips made from other clips, without writing a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from s3t.files import digest
from s3t.video.clip import Clip, Frames
from s3t.video.view import View

Shot = tuple[Clip, int]
"""One frame of one clip."""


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

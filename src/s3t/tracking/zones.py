"""The part of the picture in which a state is tracked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BeforeValidator

from s3t.storage.hashes import digest
from s3t.video import Clip, Frames, UnusableClip
from s3t.video.clip import DerivedClip
from s3t.video.edits import Crop


def _box(written: Any) -> Any:
    parts = written if isinstance(written, list | tuple) else str(written).strip("[]() ").split(",")
    parts = [str(part).strip() for part in parts]
    if len(parts) != 4 or not all(part.isascii() and part.isdigit() for part in parts):
        raise ValueError(f"it takes X,Y,W,H in whole pixels from the top left, as in 100,50,320,240, not {written!r}")
    if min(int(part) for part in parts[2:]) < 2:
        raise ValueError("its width and height must be at least 2 pixels")
    return parts


def _boxes(written: Any) -> Any:
    """One box may stand for a list of one."""
    is_one = isinstance(written, list | tuple) and len(written) > 0 and str(written[0]).strip().isdigit()
    return [written] if is_one or isinstance(written, str) else written


Box = tuple[int, int, int, int]
"""Left, top, width and height, in pixels of the whole frame."""
WrittenBox = Annotated[Box, BeforeValidator(_box)]
WrittenBoxes = Annotated[tuple[WrittenBox, ...], BeforeValidator(_boxes)]


@dataclass(frozen=True)
class Zone:
    """A `crop` of the frame, or all of it, in which the regions to `ignore` are black."""

    crop: Box | None = None
    ignore: tuple[Box, ...] = ()

    def within(self, shared: "Zone") -> "Zone":
        """Combine a state's own zone with the one that the flags give to all states."""
        return Zone(self.crop or shared.crop, (*shared.ignore, *self.ignore))

    def scaled(self, factor: float) -> "Zone":
        """The same zone of a picture that is so many times as wide and as high."""

        def scale(box: Box) -> Box:
            left, top, width, height = (int(side * factor) for side in box)
            return left, top, max(width, 2), max(height, 2)

        return Zone(self.crop and scale(self.crop), tuple(map(scale, self.ignore)))

    def of(self, clip: Clip) -> Clip:
        """The clip as the model sees it."""
        for left, top, _, _ in self.ignore:
            if left >= clip.width or top >= clip.height:
                cause = f"the region to ignore at {left},{top} lies outside its {clip.width}×{clip.height} pixels."
                raise UnusableClip(clip.path, f"{cause} --ignore takes X,Y,W,H from the top left.")
        masked = _Masked(clip, self.ignore) if self.ignore else clip
        return Crop(masked, *self.crop) if self.crop else masked

    def cut(self, frame: Frames, max_side: int) -> Frames:
        """This zone of a frame at its full size, shrunk to fit `max_side`."""
        left, top, width, height = self.crop or (0, 0, frame.shape[1], frame.shape[0])
        picture = frame[top : top + height, left : left + width]
        boxes = [(x - left, y - top, w, h) for x, y, w, h in self.ignore]
        return shrunk(_blacked_out(picture, boxes), max_side)


WHOLE_FRAME = Zone()


def shrunk(picture: Frames, max_side: int) -> Frames:
    """The picture, shrunk in proportion if a side is longer than `max_side`."""
    height, width, _ = picture.shape
    scale = max_side / max(height, width)
    if scale >= 1:
        return np.ascontiguousarray(picture)
    size = math.ceil(width * scale), math.ceil(height * scale)
    return np.asarray(cv2.resize(np.ascontiguousarray(picture), size, interpolation=cv2.INTER_AREA), np.uint8)


def _blacked_out(picture: Frames, boxes: Sequence[Box]) -> Frames:
    if boxes:
        picture = picture.copy()
    for left, top, width, height in boxes:
        picture[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = 0
    return picture


class _Masked(DerivedClip):
    def __init__(self, source: Clip, boxes: Sequence[Box]) -> None:
        super().__init__(source)
        self.boxes = boxes

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        for picture in self.source.read(indices, self.width, self.height):
            masked = _blacked_out(picture, self.boxes)
            yield np.asarray(cv2.resize(masked, (width, height), interpolation=cv2.INTER_AREA), np.uint8)

    def _hash(self) -> str:
        return digest(self.source.digest, "ignore", self.boxes)

"""What is known of a recording's frames, in files that grow a line at a time and outlast a kill.

A journal without a path is kept in memory alone.
"""

import json
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from s3t.errors import S3TError
from s3t.storage.files import Json
from s3t.storage.formats import FramePicture, FrameReading, Stored
from s3t.storage.text import parse_json
from s3t.timeline.pictures import GRID, Picture

Probabilities = NDArray[np.float32]
"""One for each of a state's values. They add up to the share of the model's probability that the values hold."""

DIGITS = 5


class PictureJournal:
    """`by_frame` has each frame that has been looked at."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.by_frame: dict[int, Picture] = {}
        for line in _finished_lines(path, FramePicture):
            picture = self.by_frame[line["frame"]] = picture_from_json(line)
            _check_length(path, len(picture.colours), 3 * GRID[0] * GRID[1])

    def add(self, pictures: Mapping[int, Picture]) -> None:
        _append(self.path, [{"frame": frame, **picture_to_json(picture)} for frame, picture in pictures.items()])
        self.by_frame.update(pictures)


class ReadingJournal:
    """`by_frame` has each frame in which a model has read one state."""

    def __init__(self, path: Path | None, values: int) -> None:
        self.path = path
        self.by_frame: dict[int, Probabilities] = {}
        for line in _finished_lines(path, FrameReading):
            _check_length(path, len(line["probabilities"]), values)
            self.by_frame[line["frame"]] = np.array(line["probabilities"], np.float32)

    def add(self, readings: Mapping[int, list[float]]) -> None:
        """They are rounded here, so that a resumed run works with the same numbers."""
        rounded = {frame: [float(f"{each:.{DIGITS}g}") for each in reading] for frame, reading in readings.items()}
        _append(self.path, [{"frame": frame, "probabilities": reading} for frame, reading in rounded.items()])
        self.by_frame.update({frame: np.array(reading, np.float32) for frame, reading in rounded.items()})


def picture_to_json(picture: Picture) -> Json:
    return asdict(picture) | {"colours": b64encode(picture.colours).decode()}


def picture_from_json(line: Json) -> Picture:
    """The picture that `picture_to_json` was given."""
    return Picture(line["same_as"], line["brightest"], line["detail"], b64decode(line["colours"]))


def _finished_lines(path: Path | None, schema: type[Stored]) -> Iterator[Json]:
    """One at a time, since a day of footage has 86,400. Half a line that a kill left at the end is cut off."""
    if path is None or not path.exists():
        return
    finished_bytes = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n"):
                source = f"{path}, line {number}"
                yield schema.check(parse_json(line.decode(errors="replace"), source), source)
                finished_bytes += len(line)
    if finished_bytes < path.stat().st_size:
        os.truncate(path, finished_bytes)


def _append(path: Path | None, lines: list[Json]) -> None:
    if path and lines:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(line) + "\n" for line in lines))


def _check_length(path: Path | None, found: int, expected: int) -> None:
    if found != expected:
        raise S3TError(f"{path} is damaged: a line has {found} numbers, and not {expected}. {FrameReading.remedy}")

"""A small picture and the features of each sampled frame, kept so that no video is decoded twice.

The pages show these pictures, so they work after the video has moved.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from s3t import progress
from s3t.errors import S3TError
from s3t.tracking.features import FEATURES, Features, describe, thumbnail_of
from s3t.video import Clip, Frames

PICTURE_SIDE = 256
FRAMES_PER_COMMIT = 256  # the most that a kill loses


def as_jpeg(picture: Frames) -> bytes:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])
    return encoded.tobytes()


class Pictures:
    """One video's pictures and features, by frame, in a SQLite file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, clip: Clip, frames: Sequence[int]) -> None:
        """Decode those of these rising frames that aren't stored yet, in one sweep."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._opened() as database:
            database.execute("CREATE TABLE IF NOT EXISTS frames (frame INTEGER PRIMARY KEY, features BLOB, jpeg BLOB)")
            stored = {frame for (frame,) in database.execute("SELECT frame FROM frames")}
            missing = [frame for frame in frames if frame not in stored]
            if not missing:
                return
            decoded = zip(missing, clip.read(missing, *clip.size_within(PICTURE_SIDE)), strict=True)
            shown = progress.track(decoded, f"Sampling {clip.name}", len(frames), len(frames) - len(missing))
            rows = ((frame, describe(thumbnail_of(picture)), as_jpeg(picture)) for frame, picture in shown)
            while batch := list(islice(rows, FRAMES_PER_COMMIT)):
                database.executemany("INSERT INTO frames VALUES (?, ?, ?)", batch)
                database.commit()

    def features(self, frames: Sequence[int]) -> Features:
        return np.frombuffer(b"".join(self._column("features", frames)), FEATURES)

    def jpegs(self, frames: Sequence[int]) -> Iterator[bytes]:
        return self._column("jpeg", frames)

    def thumbnails(self, frames: Sequence[int]) -> Iterator[Frames]:
        for jpeg in self.jpegs(frames):
            picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
            yield thumbnail_of(np.asarray(picture, np.uint8)[..., ::-1])

    def _column(self, name: str, frames: Sequence[int]) -> Iterator[bytes]:
        with self._opened() as database:
            for frame in frames:
                row = database.execute(f"SELECT {name} FROM frames WHERE frame = ?", [frame]).fetchone()
                if row is None:
                    raise sqlite3.DatabaseError(f"it lacks frame {frame}")
                yield row[0]

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """The folder's own lock keeps writers apart. SQLite's locks fail on some network disks, so they are off."""
        try:
            with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?nolock=1", uri=True)) as database:
                yield database
        except sqlite3.DatabaseError as error:
            raise S3TError(
                f"{self.path} can't be used ({error}). Check the free disk space, or delete the file and run"
                " `s3t track` again."
            ) from None

"""A small picture and the features of each sampled frame, kept so that no video is decoded twice.

The pages show these pictures, and answers carry over by them, so both work after the video is gone.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from s3t.messages import S3TError
from s3t.progress import with_progress
from s3t.storage.locking import check_lease
from s3t.tracking.cameras import layout_of
from s3t.tracking.features import FEATURES, Features, describe, thumbnail_of, thumbnail_of_jpeg
from s3t.tracking.zones import WHOLE_FRAME, Zone, shrunk
from s3t.video import Clip, Frames
from s3t.video.joining import Piece, piece_of

PICTURE_SIDE = 256
FRAMES_PER_COMMIT = 256  # the most that a kill loses

Key = tuple[str, int]
"""A file's hash, and a frame's number in that file. It stays the same whatever files are joined with it."""


def key_of(pieces: Sequence[Piece], frame: int) -> Key:
    piece = piece_of(pieces, frame)
    return piece.digest, frame - piece.shift


def as_jpeg(picture: Frames) -> bytes:
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])
    return encoded.tobytes()


class Pictures:
    """One zone's pictures and features in a SQLite file, by the frames of a recording with these `pieces`."""

    def __init__(self, path: Path, pieces: Sequence[Piece] = ()) -> None:
        self.path = path
        self.pieces = pieces

    def features(self, frames: Sequence[int]) -> Features:
        return np.fromiter(self._of("features", frames), f"V{FEATURES.itemsize}", len(frames)).view(FEATURES)

    def jpegs(self, frames: Sequence[int]) -> Iterator[bytes]:
        return self._of("jpeg", frames)

    def layouts(self, frames: Sequence[int]) -> Iterator[bytes]:
        return self._of("layout", frames)

    def thumbnails(self, frames: Sequence[int]) -> Iterator[Frames]:
        return map(thumbnail_of_jpeg, self.jpegs(frames))

    def column(self, name: str, keys: Iterable[Key]) -> Iterator[bytes]:
        """Yield the `features`, `layout` or `jpeg` of these frames, which may come from any files."""
        with self.opened() as database:
            for key in keys:
                row = database.execute(f"SELECT {name} FROM frames WHERE file = ? AND frame = ?", key).fetchone()
                if row is None:
                    raise sqlite3.DatabaseError("it lacks a frame")
                yield row[0]

    def _of(self, name: str, frames: Sequence[int]) -> Iterator[bytes]:
        return self.column(name, (key_of(self.pieces, frame) for frame in frames))

    @contextmanager
    def opened(self) -> Iterator[sqlite3.Connection]:
        """Connect without SQLite's locks, which fail on some network disks. The folder's lock keeps writers apart."""
        try:
            with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?nolock=1", uri=True)) as database:
                yield database
        except sqlite3.DatabaseError as error:
            raise S3TError(
                f"{self.path} can't be used ({error}). Check the free disk space, or delete the file and run"
                " `s3t track` again."
            ) from None


def store_pictures(clip: Clip, frames: Sequence[int], zones: Mapping[Zone, Pictures]) -> None:
    """Store each zone's picture of these ascending frames. The missing ones are decoded once for all zones."""
    pieces = next(iter(zones.values())).pieces
    with ExitStack() as stack:
        databases = {}
        missing: set[int] = set()
        for zone, pictures in zones.items():
            check_lease(pictures.path)
            pictures.path.parent.mkdir(parents=True, exist_ok=True)
            database = databases[zone] = stack.enter_context(pictures.opened())
            database.execute(
                "CREATE TABLE IF NOT EXISTS frames (file, frame, features, layout, jpeg, UNIQUE (file, frame))"
            )
            lookup = "SELECT 1 FROM frames WHERE file = ? AND frame = ?"
            missing.update(frame for frame in frames if not database.execute(lookup, key_of(pieces, frame)).fetchone())

        # Zones are given in the frame's own pixels. Without any, the decoder can shrink it at once.
        size = clip.size_within(PICTURE_SIDE if set(zones) == {WHOLE_FRAME} else None)
        decoded = zip(sorted(missing), clip.read(sorted(missing), *size) if missing else (), strict=True)
        done = len(frames) - len(missing)
        for count, (frame, whole) in enumerate(with_progress(decoded, f"Sampling {clip.name}", len(frames), done), 1):
            layout = layout_of(shrunk(whole, PICTURE_SIDE))
            for zone, database in databases.items():
                picture = zone.cut(whole, PICTURE_SIDE)
                row = *key_of(pieces, frame), describe(thumbnail_of(picture)), layout, as_jpeg(picture)
                check_lease(zones[zone].path)
                database.execute("INSERT OR IGNORE INTO frames VALUES (?, ?, ?, ?, ?)", row)
                if count % FRAMES_PER_COMMIT == 0 or count == len(missing):
                    database.commit()

"""Having the teacher read one recording, with each reading stored as it comes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from s3t.progress import with_progress
from s3t.tracking.evidence import Evidence, by_frame
from s3t.tracking.footage import Footage
from s3t.tracking.inputs import Video
from s3t.tracking.journals import ReadingJournal
from s3t.tracking.pictures import Pictures, key_of
from s3t.tracking.reading import FrameReadings, read_until_confirmed
from s3t.tracking.states import State
from s3t.tracking.teacher import Readings
from s3t.video import Clip
from s3t.video.joining import piece_of


class Teacher(Protocol):
    """A model on this machine, or behind a server."""

    name: str
    frames_read: int

    def key(self, state: State) -> str:
        """A hash of all that a reading of this state depends on, besides the frame."""

    def read(self, clip: Clip, wanted: Mapping[int, Sequence[State]]) -> Iterator[FrameReadings]:
        """The wanted states of each frame."""


class Teaching:
    """The readings of some states that share a zone of a video."""

    def __init__(self, teacher: Teacher, video: Video, states: Sequence[State], pictures: Pictures) -> None:
        self._teacher = teacher
        self._video = video
        self._states = states
        self._pictures = pictures
        paths: dict[State, Path] = {each: pictures.path.with_name(f"{teacher.key(each)[:16]}.jsonl") for each in states}
        journals = {
            path: ReadingJournal(path, len(each.values), video.pieces[0].digest) for each, path in paths.items()
        }
        self._journals = {state: journals[path] for state, path in paths.items()}  # states may differ in name alone

    def of_every_sample(self) -> dict[State, tuple[Readings, bool]]:
        """Each state's reading of each sample, which leaves the student nothing to confirm."""
        frames = self._video.samples.frames
        self._read(self._states, frames)
        return {state: (self._read([state], frames), True) for state in self._states}

    def of_chosen_samples(self, earlier: Mapping[State, Evidence]) -> dict[State, tuple[Readings, bool]]:
        """Each state's readings, and whether they confirm the student.

        Where a joined recording has grown since an `earlier` run, only its new files are read.
        """
        samples = self._video.samples
        footage = Footage(samples, self._pictures.features(samples.frames), self._pictures.thumbnails)
        return {state: self._of_state(footage, state, earlier.get(state)) for state in self._states}

    def _of_state(self, footage: Footage, state: State, earlier: Evidence | None) -> tuple[Readings, bool]:
        read = partial(self._read, [state])
        if earlier is None:
            return read_until_confirmed(footage, state, read)
        pieces = self._video.pieces
        by_key = {key_of(earlier.pieces, frame): reading for frame, reading in earlier.readings.items()}
        known = {frame: reading for frame, reading in by_frame(pieces, by_key).items() if frame in footage.index_of}
        old_files = {piece.digest for piece in earlier.pieces}
        is_new = np.array([piece_of(pieces, frame).digest not in old_files for frame in footage.samples.frames])
        if not is_new.any():
            return known, earlier.is_confirmed
        return read_until_confirmed(footage, state, read, known, is_new)

    def _read(self, states: Sequence[State], frames: list[int]) -> Readings:
        """Read what the journals lack, and return the first state's readings."""
        keys = {frame: key_of(self._video.pieces, frame) for frame in frames}
        missing = {
            frame: [each for each in states if key not in self._journals[each].by_key] for frame, key in keys.items()
        }
        if wanted := {frame: own for frame, own in missing.items() if own}:
            readings = self._teacher.read(states[0].zone.of(self._video.recording), wanted)
            for frame, by_state in with_progress(readings, f"Reading {self._video.name}", len(wanted)):
                for state, reading in by_state.items():
                    self._journals[state].add(keys[frame], reading)
        return {frame: self._journals[states[0]].by_key[key] for frame, key in keys.items()}

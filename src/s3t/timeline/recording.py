"""Going through one recording: which frames are sampled, which of those must be read, and keeping the readings."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from s3t.storage.hashes import digest
from s3t.timeline.journals import PictureJournal, Probabilities, ReadingJournal
from s3t.timeline.pictures import Picture, Thumbnail, describe, look_the_same, thumbnail_of
from s3t.timeline.reader import Reader
from s3t.timeline.states import State
from s3t.video import Clip, UnusableClip
from s3t.video.clip import CLOCK_TOLERANCE, READER_VERSION
from s3t.video.edits import Buffered

SAMPLES_PER_CHUNK = 16  # two chunks of decoded frames are in memory at a time


@dataclass(frozen=True)
class Samples:
    """The moments at which a recording is read, from `start` to `end`. All are in seconds."""

    times: list[float]
    frames: list[int]
    start: float
    end: float
    every: float


def frame_at(clip: Clip, time: float) -> int:
    """The frame that a player shows at this time."""
    return max(0, bisect_right(clip.timestamps, time + CLOCK_TOLERANCE) - 1)


def choose_samples(clip: Clip, every: float, start: float = 0, end: float = math.inf) -> Samples:
    """Multiples of `every`, so that another span of the same clip has the same samples."""
    if start >= clip.duration:
        raise UnusableClip(clip.path, f"it lasts {clip.duration:g} s, so --start {start:g} is past its end.")
    end = min(end, clip.duration)
    # Sampling faster than the frame rate would make one frame count as two.
    frame_periods = np.diff(clip.timestamps[:1000])
    if len(frame_periods):
        every = max(every, round(float(np.median(frame_periods)), 6))
    first = math.ceil((start - CLOCK_TOLERANCE) / every)
    stop = math.ceil((end - CLOCK_TOLERANCE) / every)
    times = [round(number * every, 6) for number in range(first, stop)] or [start]
    return Samples(times, [frame_at(clip, time) for time in times], start, end, every)


class Recording:
    """A clip with its readings, which are kept in `folder` if there is one. No frame is read twice for one state.

    Unless it `reads_all`, a frame that looks like the last one that was read gets that one's reading. Comparing with
    that frame, and not with the one just before, lets a slow change add up until it shows.
    """

    def __init__(
        self, clip: Clip, states: Sequence[State], reader: Reader, folder: Path | None, *, reads_all: bool = False
    ) -> None:
        self.clip = clip
        self.states = states
        self._reader = reader
        self._reads_all = reads_all
        self._latest_source: tuple[int, Thumbnail] | None = None
        folder = folder and folder / digest(clip.digest, READER_VERSION)[:16]
        self._pictures = PictureJournal(folder and folder / "pictures.jsonl")
        keys = {state: reader.key(state)[:16] for state in states}  # states that differ only in name share a journal
        journals = {
            key: ReadingJournal(folder and folder / f"{key}.jsonl", len(state.values)) for state, key in keys.items()
        }
        self._readings = {state: journals[key] for state, key in keys.items()}

    def picture(self, frame: int) -> Picture:
        return self._pictures.by_frame[frame]

    def source(self, frame: int) -> int:
        """The frame whose reading stands for this one."""
        return frame if self._reads_all else self.picture(frame).same_as

    def probabilities(self, state: State, frame: int) -> Probabilities:
        return self._readings[state].by_frame[self.source(frame)]

    def is_read(self, frame: int) -> bool:
        """Whether every state's reading of it is known."""
        return frame in self._pictures.by_frame and not self._unread([frame], self.states)

    def read_samples(self, frames: Sequence[int]) -> Iterator[int]:
        """Read every state in these rising frames, and yield each frame once it is done.

        A background thread decodes the next chunk of frames while the model reads this one.
        """
        chunks = [frames[start : start + SAMPLES_PER_CHUNK] for start in range(0, len(frames), SAMPLES_PER_CHUNK)]
        with ThreadPoolExecutor(1, "s3t-decode") as background:
            upcoming = background.submit(self._look_in_turn, chunks[0], None)
            for index, chunk in enumerate(chunks):
                buffered = upcoming.result()
                if index + 1 < len(chunks):
                    upcoming = background.submit(self._look_in_turn, chunks[index + 1], chunk[-1])
                waiting = list(chunk)
                for _ in self._read(buffered, chunk, self.states):
                    while waiting and self.is_read(waiting[0]):
                        yield waiting.pop(0)
                yield from waiting

    def look_at(self, frames: Sequence[int]) -> Clip:
        """Describe frames from anywhere, each as itself. Returns the clip, with those that were decoded at hand."""
        new = [frame for frame in frames if frame not in self._pictures.by_frame]
        buffered = Buffered(self.clip, new)
        self._pictures.add({frame: describe(thumbnail_of(buffered.picture(frame)), frame) for frame in new})
        return buffered

    def read_frames(self, state: State, frames: Sequence[int], decoded: Clip | None = None) -> None:
        """Read one state in a few frames from anywhere. `decoded` is what `look_at` returned for them."""
        for _ in self._read(decoded or self.look_at(frames), frames, [state]):
            pass

    def _look_in_turn(self, frames: Sequence[int], previous: int | None) -> Clip:
        """Describe those of these rising samples that are new, each beside the last one that looked different.

        Returns the clip, with the frames that must be read at hand.
        """
        known = self._pictures.by_frame
        if all(frame in known for frame in frames):
            return Buffered(self.clip, self._unread(frames, self.states))
        buffered = Buffered(self.clip, frames)

        def thumbnail(frame: int) -> Thumbnail:
            if self._latest_source is not None and self._latest_source[0] == frame:
                return self._latest_source[1]
            return thumbnail_of(buffered.picture(frame))

        new: dict[int, Picture] = {}
        source = None if previous is None else known[previous].same_as
        for frame in dict.fromkeys(frames):
            if frame in known:
                source = known[frame].same_as
                continue
            own = thumbnail(frame)
            if source is None or not look_the_same(own, theirs := thumbnail(source)):
                source = frame
                theirs = own
            self._latest_source = source, theirs
            new[frame] = describe(own, same_as=source)
        self._pictures.add(new)
        return buffered

    def _unread(self, frames: Sequence[int], states: Sequence[State]) -> dict[int, list[State]]:
        """The frames that the model must read for these, each with the states that it lacks."""
        unread = {}
        for source in map(self.source, frames):
            if missing := [state for state in states if source not in self._readings[state].by_frame]:
                unread[source] = missing
        return unread

    def _read(self, clip: Clip, frames: Sequence[int], states: Sequence[State]) -> Iterator[None]:
        """Yields after each batch, once its readings are on disk."""
        for batch in self._reader.read(clip, self._unread(frames, states)):
            for state, by_frame in batch.items():
                self._readings[state].add(by_frame)
            yield

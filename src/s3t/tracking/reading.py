"""Choosing the frames that the model reads, and storing each reading as it arrives.

The model reads in rounds. Each round's frames are first predicted from the earlier ones, which checks the student
against readings that it wasn't fitted to. The choice depends on the readings alone, so a resumed run repeats it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Protocol

import numpy as np

from s3t.progress import with_progress
from s3t.tracking.constants import CHANGE_COST, SETTLED_DOUBT, SURPRISE_RATE
from s3t.tracking.evidence import Evidence, ReadingJournal, by_frame
from s3t.tracking.footage import Footage
from s3t.tracking.gaussian_process import Indices, Mask, doubts_of
from s3t.tracking.inputs import Video
from s3t.tracking.pictures import key_of
from s3t.tracking.sampling import NEAR_SECONDS, Samples, seconds_to_nearest
from s3t.tracking.segments import Stretch, smooth, stretches_of, stretches_where
from s3t.tracking.states import State
from s3t.tracking.teacher import Opinion, ProbabilitiesByFrame, form_opinion, occluded
from s3t.video import Clip
from s3t.video.joining import piece_of

FrameReadings = tuple[int, dict[State, list[float]]]
"""A frame, with the probability of each value of each state."""
ReadFrames = Callable[[list[int]], ProbabilitiesByFrame]

ROUND = 8  # frames, which a GPU reads as one batch
READINGS_FOR_A_GUESS = 4 * ROUND


class Reader(Protocol):
    """A model that reads single frames, on this machine (`local_model.py`) or behind a server (`endpoint.py`)."""

    name: str
    frames_read: int

    def key(self, state: State) -> str:
        """Hash all that a reading of this state depends on, besides the frame."""

    def read(self, clip: Clip, wanted: Mapping[int, Sequence[State]]) -> Iterator[FrameReadings]:
        """Read the wanted states of each frame."""


class CachedReader:
    """Reads some states that share a zone of a video, and keeps a journal of each one's readings in `folder`."""

    def __init__(self, reader: Reader, video: Video, states: Sequence[State], folder: Path) -> None:
        self._reader = reader
        self._video = video
        open_journal = cache(ReadingJournal)  # states that differ in name alone share one
        self._journals = {
            state: open_journal(folder / f"{reader.key(state)[:16]}.jsonl", len(state.values), video.pieces[0].digest)
            for state in states
        }

    def read_missing(self, states: Sequence[State], frames: Sequence[int]) -> None:
        """Have the model read what the journals lack. Each frame is encoded once for all of these states."""
        keys = {frame: key_of(self._video.pieces, frame) for frame in frames}
        missing = {
            frame: [each for each in states if key not in self._journals[each].by_key] for frame, key in keys.items()
        }
        if wanted := {frame: own for frame, own in missing.items() if own}:
            readings = self._reader.read(states[0].zone.of(self._video.recording), wanted)
            for frame, by_state in with_progress(readings, f"Reading {self._video.name}", len(wanted)):
                for state, reading in by_state.items():
                    self._journals[state].add(keys[frame], reading)

    def read(self, state: State, frames: Sequence[int]) -> ProbabilitiesByFrame:
        self.read_missing([state], frames)
        return {frame: self._journals[state].by_key[key_of(self._video.pieces, frame)] for frame in frames}

    def read_chosen(
        self, footage: Footage, state: State, earlier: Evidence | None
    ) -> tuple[ProbabilitiesByFrame, bool]:
        """Call `read_until_confirmed`, only on the new files if a joined recording has grown since an `earlier` run."""
        read = partial(self.read, state)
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


def most_readings(samples: Samples) -> int:
    """The most frames that the model reads for one state."""
    return min(len(samples.frames), max(4 * READINGS_FOR_A_GUESS, round(len(samples.frames) * samples.every)))


def read_until_confirmed(
    footage: Footage,
    state: State,
    read: ReadFrames,
    known: ProbabilitiesByFrame | None = None,
    eligible: Mask | None = None,
) -> tuple[ProbabilitiesByFrame, bool]:
    """Read `eligible` samples in rounds. Return all readings, and whether the student predicted the later ones.

    A model that isn't clear stops after a few rounds, since more readings wouldn't help. One that the student can't
    follow goes on until it has read a frame for each second. Only a clear model that has found changes may stop early.
    """
    visible = footage.visible(state)
    unread = visible.copy() if eligible is None else visible & eligible
    most = most_readings(footage.samples)
    readings = dict(known or {})
    surprises: list[bool] = []  # for each new reading
    opinion = form_opinion(footage, state, readings)
    while unread.any():
        values = smooth(opinion.scores, visible, CHANGE_COST)
        count = min(max(ROUND, len(surprises) // 4), most - len(surprises))
        chosen = _next_round(footage, opinion, values, unread, count)
        readings |= read([footage.samples.frames[index] for index in chosen])
        unread[chosen] = False
        opinion = form_opinion(footage, state, readings)

        new = np.isin(opinion.read, chosen)
        is_surprise = _contradicts(footage, values, opinion.read[new], opinion.labels[new])
        is_surprise &= ~occluded(footage, state, opinion.scores, visible)[opinion.read[new]]
        surprises += is_surprise.tolist()
        is_confirmed = len(surprises) > ROUND and fmean(surprises[len(surprises) // 2 :]) <= SURPRISE_RATE
        finds_a_change = len(set(opinion.labels.tolist())) > 1
        if opinion.is_clear and not finds_a_change and footage.is_still(visible):
            return readings, True
        if _loose_changes(footage, opinion, unread) and len(surprises) < most:
            continue
        if len(surprises) >= READINGS_FOR_A_GUESS:
            if is_confirmed or not opinion.is_clear or len(surprises) >= most:
                return readings, is_confirmed or not unread.any()
        elif opinion.is_clear and is_confirmed and finds_a_change:
            vague = _doubtful_stretches(footage, opinion, unread)
            if not vague or _seconds(footage, vague[0]) <= 2 * NEAR_SECONDS:
                return readings, True
    return readings, True


def _next_round(footage: Footage, opinion: Opinion, values: Indices, unread: Mask, count: int) -> list[int]:
    """Choose a round's samples. Half check where the timeline is weakest, and the rest cover gaps and new looks."""
    chosen = []
    if len(opinion.read):
        doubts = doubts_of(opinion.scores, opinion.regression.variances)
        weak = [stretch for stretch in stretches_of(values) if unread[stretch.samples].all()]
        weak.sort(key=lambda stretch: -doubts[stretch.samples].mean())
        checks = [stretch.middle for stretch in weak]
        if opinion.is_clear:
            vague = [stretch.middle for stretch in _doubtful_stretches(footage, opinion, unread)]
            in_turns = [index for pair in zip_longest(vague, checks) for index in pair if index is not None]
            loose = _loose_changes(footage, opinion, unread)
            checks = [*_beside_contradictions(footage, opinion, values, unread), *loose, *in_turns]
        else:
            checks = [*_beside_lone_reading(opinion, unread), *checks]
        chosen = list(dict.fromkeys(checks))[: count // 2]

        for _ in range(count // 4):
            gaps = unread * seconds_to_nearest(footage.times, np.sort(footage.times[[*opinion.read, *chosen]]))
            if gaps.max() > 0:
                chosen.append(int(gaps.argmax()))
        strangest = int((unread * opinion.regression.variances).argmax())  # which may be a rare event
        chosen = list(dict.fromkeys([*chosen, strangest]))[:count]

    # Frames in which something passes are all unlike each other, and would crowd out those in which it has settled.
    weights = np.where(footage.is_passing, 0.25, 1)
    chosen += opinion.regression.most_useful(weights, unread, count - len(chosen), np.array(chosen, np.intp))
    return sorted(chosen)


def _loose_changes(footage: Footage, opinion: Opinion, unread: Mask) -> list[int]:
    """Bisect the gaps around changes, if time explains clear readings better than any feature does."""
    if not opinion.is_clear or opinion.log_weights.argmax() != len(opinion.log_weights) - 1:
        return []
    is_loose = (np.diff(opinion.labels) != 0) & (np.diff(footage.times[opinion.read]) > NEAR_SECONDS)
    middles = (opinion.read[:-1] + opinion.read[1:])[is_loose] // 2
    return [int(index) for index in middles if unread[index]]


def _doubtful_stretches(footage: Footage, opinion: Opinion, unread: Mask) -> list[Stretch]:
    """The unread stretches that may well have another value, with the longest first."""
    is_doubtful = unread & (doubts_of(opinion.scores, opinion.regression.variances) > 2 * SETTLED_DOUBT)
    return sorted(stretches_where(is_doubtful), key=lambda stretch: -_seconds(footage, stretch))


def _seconds(footage: Footage, stretch: Stretch) -> float:
    return float(footage.times[stretch.stop - 1] - footage.times[stretch.start])


def _beside_contradictions(footage: Footage, opinion: Opinion, values: Indices, unread: Mask) -> list[int]:
    """Samples next to each clear reading that the timeline leaves out. They tell a short event from a misreading."""
    left_out = opinion.read[_contradicts(footage, values, opinion.read, opinion.labels)]
    return _unread_neighbours(left_out, unread)


def _beside_lone_reading(opinion: Opinion, unread: Mask) -> list[int]:
    """Samples next to a reading that is far from all others. If they read alike, the model sees a rare event."""
    probabilities = np.exp(opinion.log_probs)
    distances = np.linalg.norm(probabilities - np.median(probabilities, axis=0), axis=1)
    return _unread_neighbours(opinion.read[distances > 2 * np.sort(distances)[-2:][0]], unread)


def _unread_neighbours(samples: Indices, unread: Mask) -> list[int]:
    neighbours = np.concatenate([samples + 1, samples - 1]).clip(0, len(unread) - 1)
    return [int(index) for index in neighbours if unread[index]]


def _contradicts(footage: Footage, values: Indices, read: Indices, labels: Indices) -> Mask:
    """Whether each reading has a value that the timeline has nowhere near it."""
    firsts = np.searchsorted(footage.times, footage.times[read] - NEAR_SECONDS)
    stops = np.searchsorted(footage.times, footage.times[read] + NEAR_SECONDS, side="right")
    near = [values[first:stop] for first, stop in zip(firsts, stops, strict=True)]
    return np.array([label not in own for label, own in zip(labels, near, strict=True)], bool)

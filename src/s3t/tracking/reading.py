"""Choosing the frames that the model reads.

It reads in rounds. Each round's frames are first predicted from the earlier ones, which checks the student against
readings that it wasn't fitted to. The choice depends on the readings alone, so a resumed run makes the same one.
"""

from collections.abc import Callable
from itertools import zip_longest
from statistics import fmean

import numpy as np

from s3t.tracking.constants import CHANGE_COST, SETTLED_DOUBT, SURPRISE_RATE
from s3t.tracking.footage import Footage
from s3t.tracking.regression import doubts_of
from s3t.tracking.sampling import NEAR_SECONDS, Samples, seconds_to_nearest
from s3t.tracking.similarity import Indices
from s3t.tracking.smoothing import Run, runs_of, smooth
from s3t.tracking.states import State
from s3t.tracking.teacher import Opinion, Readings, form_opinion, occluded
from s3t.tracking.visibility import Mask

Read = Callable[[list[int]], Readings]
"""It gives the model's readings of some rising frames."""
FrameReadings = tuple[int, dict[State, list[float]]]
"""A frame, with the probability of each value of each state."""

ROUND = 8  # frames, which a GPU reads as one batch
READINGS_FOR_A_GUESS = 4 * ROUND


def most_readings(samples: Samples) -> int:
    """The most frames that the model reads for one state."""
    return min(len(samples.frames), max(4 * READINGS_FOR_A_GUESS, round(len(samples.frames) * samples.every)))


def read_until_confirmed(
    footage: Footage, state: State, read: Read, known: Readings | None = None, eligible: Mask | None = None
) -> tuple[Readings, bool]:
    """The readings, and whether the student predicted the later ones. New ones are of `eligible` samples.

    A model that isn't clear stops after a few rounds, since more readings wouldn't help. One that the student can't
    follow goes on until it has read a frame for each second. Only a clear model that has found changes may stop early.
    """
    visible = footage.hidden_reasons(state) == ""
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
            vague = _doubtful_runs(footage, opinion, unread)
            if not vague or _seconds(footage, vague[0]) <= 2 * NEAR_SECONDS:
                return readings, True
    return readings, True


def _next_round(footage: Footage, opinion: Opinion, values: Indices, unread: Mask, count: int) -> list[int]:
    """Half of a round checks the timeline where it is weakest. The rest covers long gaps of time, and new looks."""
    chosen = []
    if len(opinion.read):
        doubts = doubts_of(opinion.scores, opinion.regression.variances)
        weak = [run for run in runs_of(values) if unread[run.samples].all()]
        weak.sort(key=lambda run: -doubts[run.samples].mean())
        checks = [run.middle for run in weak]
        if opinion.is_clear:
            vague = [run.middle for run in _doubtful_runs(footage, opinion, unread)]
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
    """Where time explains clear readings better than any feature does, only halving the gap can place a change."""
    if not opinion.is_clear or opinion.log_weights.argmax() != len(opinion.log_weights) - 1:
        return []
    is_loose = (np.diff(opinion.labels) != 0) & (np.diff(footage.times[opinion.read]) > NEAR_SECONDS)
    middles = (opinion.read[:-1] + opinion.read[1:])[is_loose] // 2
    return [int(index) for index in middles if unread[index]]


def _doubtful_runs(footage: Footage, opinion: Opinion, unread: Mask) -> list[Run]:
    """The unread stretches that may well have another value, with the longest first."""
    is_doubtful = unread & (doubts_of(opinion.scores, opinion.regression.variances) > 2 * SETTLED_DOUBT)
    return sorted((run for run in runs_of(is_doubtful) if run.value), key=lambda run: -_seconds(footage, run))


def _seconds(footage: Footage, run: Run) -> float:
    return float(footage.times[run.stop - 1] - footage.times[run.start])


def _beside_contradictions(footage: Footage, opinion: Opinion, values: Indices, unread: Mask) -> list[int]:
    """Samples next to each clear reading that the timeline leaves out. They tell a short event from a misreading."""
    left_out = opinion.read[_contradicts(footage, values, opinion.read, opinion.labels)]
    return _unread_neighbours(left_out, unread)


def _beside_lone_reading(opinion: Opinion, unread: Mask) -> list[int]:
    """Samples next to a reading that is far from all others. If they read alike, the model sees a rare event."""
    probabilities = np.exp(opinion.log_odds)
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

"""From each sample's scores to runs of one value, so that a flicker is no event."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]
"""Samples × values: log-probabilities, up to a constant for each sample."""

CHANGE_COST = 0.45  # a sample counts for at most 1, so two fairly clear ones pay for a change and the way back
CLEAR_LEAD = 1.0  # in nats


@dataclass(frozen=True)
class Run:
    """The samples from `start` up to `stop`, which have one value."""

    start: int
    stop: int
    value: int

    @property
    def samples(self) -> slice:
        return slice(self.start, self.stop)


def runs_of(values: NDArray[np.int64] | NDArray[np.bool_]) -> list[Run]:
    """The longest stretches of equal entries."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [Run(start, stop, int(values[start])) for start, stop in pairwise(edges) if start < stop]


def smooth(scores: Scores, every: float, smoothing: float) -> NDArray[np.int64]:
    """The cheapest sequence of values in which each lasts at least two samples (Viterbi's algorithm)."""
    if smoothing == 0:
        return np.asarray(scores.argmax(axis=1))
    costs = _costs(scores, every)
    if len(costs) < 4:
        return np.full(len(costs), costs.sum(axis=0).argmin())
    change_cost = smoothing * CHANGE_COST

    # For each value, the cheapest path on which it has lasted two samples or more, and that on which it has just begun.
    settled = np.full(costs.shape[1], np.inf)
    begun = costs[0]
    had_just_begun = np.zeros(costs.shape, bool)
    value_before = np.zeros(len(costs), np.int64)
    for sample in range(1, len(costs)):
        had_just_begun[sample] = begun < settled
        value_before[sample] = settled.argmin()
        after_a_change = settled.min() + change_cost
        settled = np.minimum(settled, begun) + costs[sample]
        begun = after_a_change + costs[sample]

    values = np.zeros(len(costs), np.int64)
    sample = len(costs) - 1
    value = settled.argmin()
    while sample > 0:
        values[sample - 1 : sample + 1] = value
        if had_just_begun[sample, value]:
            value = value_before[sample - 1]
            sample -= 2
        else:
            sample -= 1
    return values


def _costs(scores: Scores, every: float) -> Scores:
    """What it costs to give a sample each value: from 0 for its best, to 1 for one that is clearly wrong.

    Samples under a second apart repeat each other's mistakes, so their weak evidence counts by the second. Strong
    evidence counts in full at any rate.
    """
    shortfall = (scores.max(axis=1, keepdims=True) - scores) / CLEAR_LEAD
    weak = np.clip(shortfall, 0, 1)
    strong = np.clip(shortfall - 1, 0, 1)
    weight = min(every, 1)
    return np.asarray(weight * weak + (1 - weight) * strong)

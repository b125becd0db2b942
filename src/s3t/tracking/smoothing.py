"""From each sample's scores to runs of one value, so that a flicker is no event."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from s3t.tracking.similarity import Floats, Indices


@dataclass(frozen=True)
class Run:
    """The samples from `start` up to `stop`, which have one value."""

    start: int
    stop: int
    value: int

    @property
    def samples(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def middle(self) -> int:
        return (self.start + self.stop - 1) // 2


def runs_of(values: NDArray[Any]) -> list[Run]:
    """The longest stretches of equal entries."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [Run(start, stop, int(values[start])) for start, stop in pairwise(edges) if start < stop]


def smooth(scores: Floats, visible: NDArray[np.bool_], change_cost: float) -> Indices:
    """The values with the highest total of samples × values, less the cost of their changes (Viterbi's algorithm).

    The visible samples are one sequence, so a gap is no change. A hidden sample keeps the value before it.
    """
    if not visible.any():
        return np.full(len(scores), scores.sum(axis=0).argmax())
    contenders = np.unique(scores[visible].argmax(axis=1))
    totals = [0.0] * len(contenders)  # of the best path that ends in each value
    steps = []
    for row in scores[visible][:, contenders].tolist():
        best = max(totals)
        after_a_change = best - change_cost
        steps.append((totals.index(best), [total >= after_a_change for total in totals]))
        totals = [max(total, after_a_change) + score for total, score in zip(totals, row, strict=True)]

    value = totals.index(max(totals))
    backwards = []
    for best_before, is_kept in reversed(steps):
        backwards.append(value)
        if not is_kept[value]:
            value = best_before
    latest_visible = np.maximum(np.cumsum(visible) - 1, 0)
    return np.asarray(contenders[backwards[::-1]][latest_visible])

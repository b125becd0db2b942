"""Whether some numbers fall into two clear groups."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

# The gap between the means, over the sum of the deviations. The best cut of a steady drift reaches 1.7, and that
# of a sine wave 2.1.
CLEAR_SEPARATION = 2.4
LEAST_DEVIATION = 0.1  # in nats. Without it, two frames that are each repeated would be infinitely far apart.
SMALLEST_GROUP = 2


@dataclass(frozen=True)
class Groups:
    """The means of the lower and the upper group."""

    low: float
    high: float

    @property
    def gap(self) -> float:
        """How far apart the means are."""
        return self.high - self.low

    @property
    def middle(self) -> float:
        """The threshold that tells the groups apart."""
        return (self.low + self.high) / 2


def two_groups(series: Numbers, least_gap: float = 0, least_separation: float = CLEAR_SEPARATION) -> Groups | None:
    """The best separated two in a series over time, however unequal in size. None if there is no clear pair."""
    if len(series) < 2 * SMALLEST_GROUP:
        return None
    ordered = np.sort(series)
    # Entry k is for the cut that puts k + 1 numbers in the lower group.
    low_means, low_deviations = (each[:-1] for each in _running_statistics(ordered))
    high_means, high_deviations = (each[::-1][1:] for each in _running_statistics(ordered[::-1]))
    gaps = high_means - low_means
    separations = gaps / (low_deviations + high_deviations + LEAST_DEVIATION)
    smaller_sizes = np.minimum(np.arange(1, len(series)), np.arange(len(series) - 1, 0, -1))
    is_clear = (separations >= least_separation) & (gaps >= least_gap) & (smaller_sizes >= SMALLEST_GROUP)
    if not is_clear.any():
        return None

    # Of the clear cuts, the one that explains the most variance. That passes over a handful of outliers.
    explained = smaller_sizes * (len(series) - smaller_sizes) * gaps**2
    cut = int(np.argmax(np.where(is_clear, explained, -1)))
    groups = Groups(float(low_means[cut]), float(high_means[cut]))
    return groups if _lasts(series > groups.middle) else None


def _running_statistics(numbers: Numbers) -> tuple[Numbers, Numbers]:
    """The mean and the standard deviation of each beginning of `numbers`."""
    counts = np.arange(1, len(numbers) + 1)
    means = np.cumsum(numbers) / counts
    variances = np.cumsum(numbers**2) / counts - means**2
    return means, np.sqrt(np.maximum(variances, 0))


def _lasts(is_high: NDArray[np.bool_]) -> bool:
    """Whether most of the smaller group has a neighbour in it. If not, it is flicker."""
    is_rare = is_high if is_high.mean() < 0.5 else ~is_high
    padded = np.pad(is_rare, 1)
    has_neighbour = padded[:-2] | padded[2:]
    return bool((is_rare & has_neighbour).sum() * 2 > is_rare.sum())

"""How alike two samples are.

Nobody says where in the picture a state shows, so there are many kernels: for the whole picture, for windows of a half
and a quarter of its size, for its edges alone, for where it is unusual, and for time alone. The labels decide their
weights, by marginal likelihood.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from s3t.tracking.features import GRID, Features, as_levels
from s3t.tracking.sampling import Samples

Indices = NDArray[np.intp]
Floats = NDArray[np.floating]

WINDOW_SIDES = (GRID, GRID // 2, GRID // 4)  # in regions of the grid
MINOR = 1 / 20  # the share of time in every kernel, and of the recording over which time fades
NEGLIGIBLE_WEIGHT = 1e-3
POPULATION = 2000  # the samples from which means and scales are taken
FAR = 30  # an exponent at which a kernel is as good as 0


class _View:
    """One description of every sample. Its kernel is exp(−d² / mean d²)."""

    def __init__(self, levels: NDArray[np.uint8], population: Indices) -> None:
        self._levels = levels.reshape(len(levels), -1)  # samples × dimensions
        spread_out = self._levels[population].astype(np.float32)
        self._mean = spread_out.mean(axis=0)
        # The floor of a level's square keeps a still picture's noise from being blown up to a difference.
        self._scale = np.float32(np.sqrt(2 * spread_out.var(axis=0).sum() + self._levels.shape[1]))

    def kernel(self, rows: Indices, columns: Indices) -> Floats:
        left, right = ((self._levels[indices] - self._mean) / self._scale for indices in (rows, columns))
        exponent = left @ (2 * right.T)
        exponent -= np.einsum("ij,ij->i", left, left)[:, None]
        exponent -= np.einsum("ij,ij->i", right, right)
        return np.asarray(np.exp(exponent.clip(-FAR, 0)))


class Similarity:
    """The kernels over one recording's samples. Each is 1 between a sample and itself."""

    def __init__(self, features: Features, samples: Samples, others: Features | None = None) -> None:
        """`others` are frames of other videos. They follow the samples, and are near nothing in time."""
        times = np.array(samples.times) / (MINOR * max(samples.times[-1] - samples.times[0], 1))
        population = np.arange(0, len(features), 1 + len(features) // POPULATION)
        if others is not None:
            # They count for half of what sets the scale, or a still video would be unlike all of them.
            theirs = len(features) + np.arange(len(others))
            population = np.concatenate([population, np.resize(theirs, max(len(population), len(theirs)))])
            times = np.concatenate([times, times[-1] + FAR * (1 + np.arange(len(others)))])
            features = np.concatenate([features, others])
        self._times = times.astype(np.float32)

        self._views: list[list[_View]] = []
        priors = []
        for side in WINDOW_SIDES:
            corners = range(GRID - side + 1)
            windows = (_window(features, top, left, side) for top in corners for left in corners)
            self._views += [[_View(levels, population) for levels in window] for window in windows]
            priors += [1 / len(corners) ** 2] * len(corners) ** 2
        whole_edges = self._views[0][0]
        self._views += [[whole_edges], [_View(_whereabouts(features, population), population)], []]  # the last is time
        self.log_priors = np.log([*priors, 0.25, 0.25, 0.25])

    def each(self, rows: Indices) -> Floats:
        """Every kernel among these samples: kernels × rows × rows."""
        in_time = self._in_time(rows, rows)
        in_looks = [self._kernel(views, rows, rows, in_time) for views in self._views]
        return (1 - MINOR) * np.stack(in_looks) + MINOR * in_time

    def mixed(self, weights: Floats, rows: Indices, columns: Indices) -> Floats:
        """The weighted mean of the kernels: rows × columns."""
        weights = np.where(weights >= NEGLIGIBLE_WEIGHT, weights, 0)
        in_time = self._in_time(rows, columns)
        mixture = MINOR * in_time
        for views, weight in zip(self._views, ((1 - MINOR) * weights / weights.sum()).tolist(), strict=True):
            if weight:
                mixture += weight * self._kernel(views, rows, columns, in_time)
        return mixture

    def _in_time(self, rows: Indices, columns: Indices) -> Floats:
        return np.asarray(np.exp(-np.abs(self._times[rows, None] - self._times[columns]).clip(0, FAR)))

    @staticmethod
    def _kernel(views: Sequence[_View], rows: Indices, columns: Indices, in_time: Floats) -> Floats:
        if not views:
            return in_time
        return np.asarray(sum(view.kernel(rows, columns) for view in views) / len(views))


def _window(features: Features, top: int, left: int, side: int) -> list[NDArray[np.uint8]]:
    """A square of regions, by the edges in each place of it, and by its colours wherever in it they are."""
    edges = features["edges"][:, 2 * top : 2 * (top + side), 2 * left : 2 * (left + side)]
    histogram = np.zeros((len(features), features["palette"].shape[-1]), np.float32)
    for row in range(top, top + side):
        for column in range(left, left + side):
            histogram += np.square(features["palette"][:, row, column] / np.float32(255))
    return [edges, as_levels(histogram / side**2)]


def _whereabouts(features: Features, population: Indices) -> NDArray[np.uint8]:
    """Where each picture differs most from the usual one, as the cumulative shares of that down and across it.

    It follows a small subject that is somewhere else each time, such as an animal in an arena.
    """
    colours = features["colours"]  # samples × rows × columns × 3
    usual = np.median(colours[population], axis=0).astype(np.float32)
    unusual = np.square(sum(np.square(colours[..., channel] - usual[..., channel]) for channel in range(3)))
    unusual /= unusual.sum(axis=(1, 2), keepdims=True) + 1
    cumulative = np.concatenate([unusual.sum(axis=axis).cumsum(axis=1) for axis in (1, 2)], axis=1)
    return np.asarray((255 * cumulative).round(), np.uint8)

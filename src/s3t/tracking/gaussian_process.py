"""Gaussian-process regression from a few labelled samples to all the others, and the choice of samples to label next.

The user doesn't say where in the picture a state shows, so there are many kernels: for the whole picture, for windows
of a half and a quarter of its size, for its edges alone, for where it is unusual, and for time alone. The labels decide
the kernels' weights, by marginal likelihood.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from s3t.tracking.features import GRID, Features, as_levels
from s3t.tracking.sampling import Samples

Indices = NDArray[np.intp]
Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]
Kernel = Callable[[Indices, Indices], Floats]
"""The covariance between two sets of samples: rows × columns."""

WINDOW_SIDES = (GRID, GRID // 2, GRID // 4)  # in regions of the grid
MINOR = 1 / 20  # the share of time in every kernel, and of the recording over which time fades
NEGLIGIBLE_WEIGHT = 1e-3
POPULATION = 2000  # the samples from which means and scales are taken
FAR = 30  # an exponent at which a kernel is as good as 0
STRETCHES = 200  # a recording is cut into so many, and two samples of each are candidates for labelling
SAMPLES_AT_ONCE = 4096


class _Descriptor:
    """One description of every sample. Its kernel is exp(−d² / mean d²)."""

    def __init__(self, levels: NDArray[np.uint8], population: Indices) -> None:
        self._levels = levels.reshape(len(levels), -1)  # samples × dimensions
        spread_out = self._levels[population].astype(np.float32)
        self._mean = spread_out.mean(axis=0)
        # Adding 1 for each dimension keeps a still picture's noise from being scaled up into a difference.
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
        """`others` are frames of other videos. They follow the samples, and are far from everything in time."""
        times = np.array(samples.times) / (MINOR * max(samples.times[-1] - samples.times[0], 1))
        population = np.arange(0, len(features), 1 + len(features) // POPULATION)
        if others is not None:
            # They make up half of the population, since a still video's own scale would put all of them far away.
            theirs = len(features) + np.arange(len(others))
            population = np.concatenate([population, np.resize(theirs, max(len(population), len(theirs)))])
            times = np.concatenate([times, times[-1] + FAR * (1 + np.arange(len(others)))])
            features = np.concatenate([features, others])
        self._times = times.astype(np.float32)

        self._descriptors: list[list[_Descriptor]] = []
        priors = []
        for side in WINDOW_SIDES:
            corners = range(GRID - side + 1)
            windows = (_window(features, top, left, side) for top in corners for left in corners)
            self._descriptors += [[_Descriptor(levels, population) for levels in window] for window in windows]
            priors += [1 / len(corners) ** 2] * len(corners) ** 2
        whole_edges = self._descriptors[0][0]
        self._descriptors += [
            [whole_edges],
            [_Descriptor(_unusual_places(features, population), population)],
            [],
        ]  # [] is time
        self.log_priors = np.log([*priors, 0.25, 0.25, 0.25])

    def each(self, rows: Indices) -> Floats:
        """Every kernel among these samples: kernels × rows × rows."""
        in_time = self._in_time(rows, rows)
        in_looks = [_mean_kernel(group, rows, rows, in_time) for group in self._descriptors]
        return (1 - MINOR) * np.stack(in_looks) + MINOR * in_time

    def mixed(self, weights: Floats, rows: Indices, columns: Indices) -> Floats:
        """The weighted mean of the kernels: rows × columns."""
        weights = np.where(weights >= NEGLIGIBLE_WEIGHT, weights, 0)
        in_time = self._in_time(rows, columns)
        mixture = MINOR * in_time
        for group, weight in zip(self._descriptors, ((1 - MINOR) * weights / weights.sum()).tolist(), strict=True):
            if weight:
                mixture += weight * _mean_kernel(group, rows, columns, in_time)
        return mixture

    def _in_time(self, rows: Indices, columns: Indices) -> Floats:
        return np.asarray(np.exp(-np.abs(self._times[rows, None] - self._times[columns]).clip(0, FAR)))


def _mean_kernel(group: Sequence[_Descriptor], rows: Indices, columns: Indices, in_time: Floats) -> Floats:
    return np.asarray(sum(each.kernel(rows, columns) for each in group) / len(group)) if group else in_time


def _window(features: Features, top: int, left: int, side: int) -> list[NDArray[np.uint8]]:
    """Describe a square of the grid twice: by its edges in each place, and by one histogram of its colours."""
    edges = features["edges"][:, 2 * top : 2 * (top + side), 2 * left : 2 * (left + side)]
    histogram = np.zeros((len(features), features["palette"].shape[-1]), np.float32)
    for row in range(top, top + side):
        for column in range(left, left + side):
            histogram += np.square(features["palette"][:, row, column] / np.float32(255))
    return [edges, as_levels(histogram / side**2)]


def _unusual_places(features: Features, population: Indices) -> NDArray[np.uint8]:
    """Where each picture differs most from the usual one, as cumulative shares over columns and over rows.

    It follows a small subject that is somewhere else each time, such as an animal in an arena.
    """
    colours = features["colours"]  # samples × rows × columns × 3
    usual = np.median(colours[population], axis=0).astype(np.float32)
    unusual = np.square(sum(np.square(colours[..., channel] - usual[..., channel]) for channel in range(3)))
    unusual /= unusual.sum(axis=(1, 2), keepdims=True) + 1
    cumulative = np.concatenate([unusual.sum(axis=axis).cumsum(axis=1) for axis in (1, 2)], axis=1)
    return np.asarray((255 * cumulative).round(), np.uint8)


def log_likelihoods(kernels: Floats, targets: Floats, noise: float) -> Floats:
    """How well each of kernels × labels × labels explains the targets (labels × outputs), at its best amplitude."""
    covariances = kernels + noise * np.eye(len(targets))
    misfits = (np.linalg.solve(covariances, targets[None]) * targets).sum(axis=(1, 2))
    return np.asarray(-(np.linalg.slogdet(covariances).logabsdet + len(targets) * np.log(misfits + 1e-9)) / 2)


class Regression:
    """The posterior given `targets` (labels × outputs) at the `labelled` samples. Its prior mean is 0."""

    def __init__(self, kernel: Kernel, variances: Floats, labelled: Indices, targets: Floats, noise: float) -> None:
        self._kernel = kernel
        self._labelled = labelled
        self._noise = noise
        self._precision = np.linalg.inv(kernel(labelled, labelled) + noise * np.eye(len(labelled)))
        self.means = np.zeros((len(variances), targets.shape[1]))
        """Samples × outputs."""
        self.variances = variances.astype(np.float64)
        """One for each sample, which all outputs share."""
        if len(labelled):
            for rows in np.array_split(np.arange(len(variances)), 1 + len(variances) // SAMPLES_AT_ONCE):
                covariances = kernel(rows, labelled)
                gains = covariances @ self._precision
                self.means[rows] = gains @ targets
                self.variances[rows] -= (gains * covariances).sum(axis=1)
        self.variances = self.variances.clip(1e-6)

    def most_useful(self, doubts: Floats, eligible: Mask, count: int, given: Indices) -> list[int]:
        """The `eligible` samples whose labels would remove the most variance, weighted by each sample's `doubts`.

        They are chosen greedily, each as if those before it and the `given` ones were labelled.
        """
        stretches = np.array_split(np.flatnonzero(eligible), STRETCHES)
        need = doubts * self.variances[: len(doubts)]
        pairs = [(each[len(each) // 2], each[need[each].argmax()]) for each in stretches if len(each)]
        candidates = np.setdiff1d(np.array(pairs, np.intp), given)
        pool = np.concatenate([given, candidates])
        to_labelled = self._kernel(pool, self._labelled)
        covariance = self._kernel(pool, pool) - to_labelled @ self._precision @ to_labelled.T

        is_open = np.ones(len(pool), bool)
        chosen = []
        for turn in range(len(given) + min(count, len(candidates))):
            variances = covariance.diagonal().clip(0) + self._noise
            removed = np.square(covariance) @ doubts[pool] / variances
            best = turn if turn < len(given) else int(np.where(is_open, removed, -1).argmax())
            covariance = covariance - np.outer(covariance[best], covariance[best]) / variances[best]
            is_open[best] = False
            chosen.append(int(pool[best]))
        return chosen[len(given) :]


def doubts_of(scores: Floats, variances: Floats) -> Floats:
    """For each of samples × values, the probability that its second-best value is truly ahead of its best."""
    ranked = np.sort(scores, axis=1)
    return np.asarray(ndtr((ranked[:, -2] - ranked[:, -1]) / np.sqrt(variances)))

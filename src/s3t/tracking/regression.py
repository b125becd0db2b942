"""Gaussian-process regression from a few labelled samples to all, and the choice of the next ones to label."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from s3t.tracking.similarity import Floats, Indices

Kernel = Callable[[Indices, Indices], Floats]
"""The covariance between two sets of samples: rows × columns."""

STRETCHES = 200  # a recording is cut into so many, and two samples of each are candidates for labelling
SAMPLES_AT_ONCE = 4096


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

    def most_useful(self, doubts: Floats, eligible: NDArray[np.bool_], count: int, given: Indices) -> list[int]:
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

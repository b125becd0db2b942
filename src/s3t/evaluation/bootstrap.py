"""Intervals for a mean of paired differences."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLES = 10_000
ALPHA, POWER = 0.05, 0.8
SPOILED = 10
MIN_CLUSTERS = 6  # with fewer, even a clean sweep happens by chance more than once in twenty


@dataclass(frozen=True)
class Difference:
    """In points."""

    delta: float
    ci_low: float
    ci_high: float
    p: float
    n: int
    clusters: int
    detectable: float | None
    """The smallest true difference that would be found 80% of the time. None if the data can't tell."""

    def __str__(self) -> str:
        return f"{self.delta:+.2f} points (95% interval {self.ci_low:+.2f} to {self.ci_high:+.2f}, n = {self.n})"

    @property
    def verdict(self) -> str:
        """`gain`, `loss` or `undetectable`, at the 5% level."""
        return "undetectable" if self.p >= ALPHA else "gain" if self.delta > 0 else "loss"


def paired_difference(
    differences: Sequence[float],
    clusters: Sequence[Hashable],
    seed_means: Sequence[Sequence[float]] = (),
    resamples: int = RESAMPLES,
) -> Difference:
    """Resample whole clusters. Each side with several seeds adds the variance of its `seed_means`.

    The interval is the bootstrap's standard error times Student's t. Percentiles would be too narrow with tens
    of videos, and agree with this for hundreds. It is widened to the score interval where that reaches further.
    """
    numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(clusters))}
    membership, points = [numbers[cluster] for cluster in clusters], 100 * np.asarray(differences, float)
    sums, sizes = np.bincount(membership, points), np.bincount(membership)
    count, n, delta = len(sums), len(differences), float(sums.sum() / sizes.sum())
    if count < 2:
        return Difference(delta, -100.0, 100.0, 1.0, n, count, None)

    rng, batch = np.random.default_rng(0), max(1, 2_000_000 // count)
    picks = (rng.integers(count, size=(min(batch, resamples - done), count)) for done in range(0, resamples, batch))
    means = np.concatenate([sums[pick].sum(1) / sizes[pick].sum(1) for pick in picks])
    effective = max(2.0, float(sizes.sum() ** 2 / (sizes**2).sum()))  # a few large videos count for less
    sources = [(float(means.var()) * effective / (effective - 1), effective - 1)]
    sources += [
        (float(np.var(side, ddof=1)) * 100**2 / len(side), len(side) - 1) for side in seed_means if len(side) > 1
    ]
    error = max(1e-9, math.sqrt(sum(variance for variance, _ in sources)))
    freedom = error**4 / max(1e-300, sum(variance**2 / each for variance, each in sources))  # Welch-Satterthwaite
    t = stats.t(min(freedom, 1e6))
    margin = float(t.ppf(1 - ALPHA / 2)) * error

    score = _ScoreTest(delta, float(points.var()), error, effective, n)
    below, above = (max(margin, score.reach(side)) for side in (-1, 1))
    p = max(float(2 * t.sf(abs(delta) / error)), score.p()) if count >= MIN_CLUSTERS else 1.0
    detectable = below + float(t.ppf(POWER)) * error if error > 1e-6 else None
    return Difference(delta, max(-100.0, delta - below), min(100.0, delta + above), p, n, count, detectable)


class _ScoreTest:
    """Wilson's idea: judge a true difference by the variance that it would bring, not by the variance that was seen.

    The difference could lie further out because some questions swing by the whole 100 points, and the sample happens
    to lack them. That keeps ties and clean sweeps from looking certain. The sample counts as the number of independent
    questions that would give its standard error.
    """

    def __init__(self, delta: float, variance: float, error: float, videos: float, questions: int) -> None:
        self.delta, self.variance = delta, variance
        self.size = min(questions, max(videos, variance / error**2))
        self.step = 100 / self.size
        """The continuity correction: half of the most that one question can move the mean."""

    def reach(self, side: int) -> float:
        """How far the interval goes below (-1) or above (1) the estimate."""
        room, k = 100 - side * self.delta - self.step, float(stats.norm.isf(ALPHA / 2)) ** 2 / self.size
        if room < 1e-9:
            return self.step
        half = k * (room - self.variance / room) / 2
        return self.step + (half + math.sqrt(half**2 + (1 + k) * k * self.variance)) / (1 + k)

    def p(self) -> float:
        """For a true difference of 0. It is 5% where the interval ends there."""
        if (distance := abs(self.delta) - self.step) <= 0:
            return 1.0
        share = distance / (room := 100 + distance)
        variance = (1 - share) * (self.variance + share * room**2)
        return float(2 * stats.norm.sf(distance / math.sqrt(variance / self.size)))


def detectable_gain(independent: int) -> int | None:
    """In points, before there are any data: the gain that so many independent questions would show 80% of the time.

    It supposes that an adapter also spoils a tenth of the answers. None if no gain would do.
    """
    for gain in range(1, 100 - 2 * SPOILED + 1) if independent >= MIN_CLUSTERS else ():
        variance = 100 * (gain + 2 * SPOILED) - gain**2
        error = math.sqrt(variance / (independent - 1))
        margin = float(stats.t.ppf(1 - ALPHA / 2, independent - 1)) * error
        reach = max(margin, _ScoreTest(gain, variance, error, independent, independent).reach(-1))
        if gain >= reach + float(stats.norm.ppf(POWER)) * error:
            return gain
    return None


def holm(p_values: Sequence[float]) -> list[float]:
    """p-values adjusted for being tested together (Holm, 1979)."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]

"""The 95% interval and the p-value of a mean of paired differences, in points from -100 to 100."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLES = 10_000
ALPHA = 0.05
Z = float(stats.norm.isf(ALPHA / 2))
POWER = 0.8
SPOILED = 10  # the percentage of answers that a forecast expects an adapter to make worse
DRAWS_AT_ONCE = 2_000_000  # bounds the bootstrap's memory
MIN_CLUSTERS = 6  # with fewer, even a clean sweep happens by chance more than once in twenty


@dataclass(frozen=True)
class Difference:
    """A mean difference with its interval, in points."""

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
        if self.p >= ALPHA:
            return "undetectable"
        return "gain" if self.delta > 0 else "loss"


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
    points = 100 * np.asarray(differences, float)  # [questions]
    cluster_index = {cluster: index for index, cluster in enumerate(dict.fromkeys(clusters))}
    membership = [cluster_index[cluster] for cluster in clusters]
    sums = np.bincount(membership, points)  # [clusters]
    sizes = np.bincount(membership)  # [clusters]
    n = len(differences)
    cluster_count = len(sums)
    delta = float(sums.sum() / sizes.sum())
    if cluster_count < 2:
        return Difference(delta, -100.0, 100.0, p=1.0, n=n, clusters=cluster_count, detectable=None)

    # Kish's effective sample size: a few large videos among small ones count for less than their number.
    effective_clusters = max(2.0, float(sizes.sum() ** 2 / (sizes**2).sum()))
    video_variance = _bootstrap_variance(sums, sizes, resamples) * effective_clusters / (effective_clusters - 1)

    # Each source of noise has a variance and its degrees of freedom.
    sources = [(video_variance, effective_clusters - 1)]
    for means in seed_means:
        if len(means) > 1:
            sources.append((float(np.var(means, ddof=1)) * 100**2 / len(means), len(means) - 1))
    standard_error = max(1e-9, math.sqrt(sum(variance for variance, _ in sources)))
    # Welch-Satterthwaite, for the degrees of freedom of a sum of variances
    freedom = standard_error**4 / max(1e-300, sum(variance**2 / degrees for variance, degrees in sources))
    freedom = min(freedom, 1e6)
    t_margin = float(stats.t.ppf(1 - ALPHA / 2, freedom)) * standard_error

    score_test = _ScoreTest(delta, float(points.var()), standard_error, effective_clusters, n)
    margin_below = max(t_margin, score_test.margin(-1))
    margin_above = max(t_margin, score_test.margin(1))
    p = 1.0
    if cluster_count >= MIN_CLUSTERS:
        p = max(float(2 * stats.t.sf(abs(delta) / standard_error, freedom)), score_test.p())
    detectable = None
    if standard_error > 1e-6:
        detectable = margin_below + float(stats.t.ppf(POWER, freedom)) * standard_error
    return Difference(
        delta=delta,
        ci_low=max(-100.0, delta - margin_below),
        ci_high=min(100.0, delta + margin_above),
        p=p,
        n=n,
        clusters=cluster_count,
        detectable=detectable,
    )


def _bootstrap_variance(sums: np.ndarray, sizes: np.ndarray, resamples: int) -> float:
    """The variance of the mean when whole clusters are drawn with replacement. The seed is fixed."""
    rng = np.random.default_rng(0)
    cluster_count = len(sums)
    batch_size = max(1, DRAWS_AT_ONCE // cluster_count)
    means = []
    for start in range(0, resamples, batch_size):
        drawn = rng.integers(cluster_count, size=(min(batch_size, resamples - start), cluster_count))
        means.append(sums[drawn].sum(1) / sizes[drawn].sum(1))  # [batch, clusters] -> [batch]
    return float(np.concatenate(means).var())


class _ScoreTest:
    """Wilson's idea: judge a true difference by the variance that it would bring, not by the variance that was seen.

    The difference could lie further out because some questions swing by the whole 100 points, and the sample happens
    to lack them. That keeps ties and clean sweeps from looking certain. The sample counts as the number of independent
    questions that would give its standard error.
    """

    def __init__(self, delta: float, variance: float, standard_error: float, videos: float, questions: int) -> None:
        self.delta = delta
        self.variance = variance  # of one question's difference
        self.size = min(questions, max(videos, variance / standard_error**2))
        self.continuity = 100 / self.size  # the correction: half of the most that one question can move the mean

    def margin(self, side: int) -> float:
        """How far the interval goes below (-1) or above (1) the estimate."""
        headroom = 100 - side * self.delta - self.continuity  # up to the largest difference that there can be
        if headroom < 1e-9:
            return self.continuity
        # Unseen extreme questions that move the mean by m give it the variance (1 - m / headroom) * (variance + m *
        # headroom). The margin is the m that lies z standard errors away under that variance: a quadratic's root.
        k = Z**2 / self.size
        half_slope = k * (headroom - self.variance / headroom) / 2
        return self.continuity + (half_slope + math.sqrt(half_slope**2 + (1 + k) * k * self.variance)) / (1 + k)

    def p(self) -> float:
        """The p-value of a true difference of 0. It is 5% where the interval ends at 0."""
        distance = abs(self.delta) - self.continuity
        if distance <= 0:
            return 1.0
        headroom = 100 + distance
        extreme_fraction = distance / headroom
        variance = (1 - extreme_fraction) * (self.variance + extreme_fraction * headroom**2)
        return float(2 * stats.norm.sf(distance / math.sqrt(variance / self.size)))


def detectable_gain(independent: int) -> int | None:
    """In points, before there are any data: the gain that so many independent questions would show 80% of the time.

    It supposes that an adapter also spoils a tenth of the answers. None if no gain would do.
    """
    if independent < MIN_CLUSTERS:
        return None
    for gain in range(1, 100 - 2 * SPOILED + 1):
        changed = gain + 2 * SPOILED  # the percentage of answers that are mended or spoiled, each by 100 points
        variance = 100 * changed - gain**2
        standard_error = math.sqrt(variance / (independent - 1))
        t_margin = float(stats.t.ppf(1 - ALPHA / 2, independent - 1)) * standard_error
        score_margin = _ScoreTest(gain, variance, standard_error, independent, independent).margin(-1)
        if gain >= max(t_margin, score_margin) + float(stats.norm.ppf(POWER)) * standard_error:
            return gain
    return None


def holm(p_values: Sequence[float]) -> list[float]:
    """p-values adjusted for being tested together (Holm, 1979)."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    tests_left = np.arange(len(order), 0, -1)  # the smallest p-value is multiplied by them all, and the largest by 1
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * tests_left)
    return [min(1.0, float(p)) for p in adjusted]

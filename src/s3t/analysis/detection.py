"""How well scores tell event times from ordinary ones."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from s3t.storage.files import Json

SHUFFLES = 200

Scores = NDArray[np.float64]
Labels = NDArray[np.bool_]


def auroc(scores: Scores, labels: Labels, groups: NDArray[np.int64] | None = None) -> float | None:
    """The chance that an event outranks a non-event, of its own group if there are `groups`."""
    if groups is None:
        groups = np.zeros(len(scores), np.int64)
    wins = 0.0
    pairs = 0
    for group in np.unique(groups):
        ranks = rankdata(scores[groups == group])
        is_event = labels[groups == group]
        events = int(is_event.sum())
        wins += ranks[is_event].sum() - events * (events + 1) / 2  # the Mann-Whitney U
        pairs += events * (len(is_event) - events)
    return float(wins / pairs) if pairs else None


def best_f1(scores: Scores, labels: Labels) -> float:
    """F1 at the best threshold, which flatters every detector alike. The random detector shows by how much."""
    order = np.argsort(-scores, kind="stable")
    true_positives = labels[order].cumsum()  # with the threshold after each candidate
    predicted = np.arange(1, len(order) + 1)
    f1 = 2 * true_positives / (predicted + labels.sum())
    is_threshold = np.append(np.diff(scores[order]) != 0, True)  # none can fall between equal scores
    return float(f1[is_threshold].max())


def rate(scores: Scores, labels: Labels, times: NDArray[np.int64]) -> Json:
    """AUROC and F1, with the controls that show what chance and the time alone would get."""
    rng = np.random.default_rng(0)
    shuffled = np.array([auroc(scores, rng.permutation(labels)) for _ in range(SHUFFLES)], float)
    return {
        "auroc": auroc(scores, labels),
        "f1": best_f1(scores, labels),
        "time_matched_auroc": auroc(scores, labels, times),
        "shuffled_auroc": float(shuffled.mean()),
        "shuffled_spread": float(shuffled.std()),
    }

"""The teacher: what the model's readings of a few frames imply for every sample, and whether to believe them.

A small model may say "no" to every frame, and yet less firmly to those with a person in them. Splitting its readings in
two finds the person, but would also find events where there are none. So the split is only a guess, unless the
readings fall into groups that lie clearly apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import softmax

from s3t.tracking.constants import (
    CHANGE_COST,
    CLEAR_GAP,
    CLEAR_SEPARATION,
    PLAUSIBLE,
    READING_NOISE,
    SURE_LEAD,
    WIDE_GAP,
)
from s3t.tracking.footage import Footage
from s3t.tracking.gaussian_process import Floats, Indices, Mask, Regression, log_likelihoods
from s3t.tracking.segments import smooth, stretches_of
from s3t.tracking.states import Kind, State

ProbabilitiesByFrame = Mapping[int, list[float]]
"""Each frame's reading: the model's probability of each value. The remainder belongs to all other replies."""

MOST_FITTED = 256  # readings. The fit's time grows with their cube, so any others only correct it.


@dataclass(frozen=True)
class Opinion:
    """The teacher's scores for every sample. They have one more value than the state, for any other reply."""

    scores: Floats
    """Samples × values: about 1 for a sample's value, and about 0 for the others."""
    is_clear: bool
    """Whether the model tells the values apart, or is sure of a single one."""
    read: Indices
    """The visible samples that the model has read, in order."""
    labels: Indices
    """The value of each of those readings."""
    log_probs: Floats
    """The model's log-probabilities: readings × values."""
    log_weights: Floats
    """How well each kernel explains the readings, with its prior."""
    regression: Regression


def form_opinion(
    footage: Footage, state: State, readings: ProbabilitiesByFrame, *, is_believed: bool = False
) -> Opinion:
    """Fit the readings. A model `is_believed` if it is known to be clear, however few its readings here are."""
    visible = footage.visible(state)
    frames = sorted(frame for frame in readings if visible[footage.index_of[frame]])
    read = np.array([footage.index_of[frame] for frame in frames], np.intp)
    log_probs = _log_probabilities(np.reshape([readings[frame] for frame in frames], (-1, len(state.values))))

    labels, is_clear = _label(log_probs, ~footage.is_passing[read], state)
    if not is_clear and len(set(labels.tolist())) == 1 and labels[0] < len(state.values):
        is_clear = footage.is_still(visible)  # then there is no change that the model could have missed
    if not is_clear and is_believed and len(read):
        labels, is_clear = _believed_labels(log_probs), True
    if not is_clear:
        labels = log_probs[:, :-1].argmax(axis=1)

    scores: Floats
    if len(state.values) == 2 and len(read) and not is_clear and not _rules_out_one(log_probs):
        leads, log_weights, regression = _regress(footage, read, log_probs[:, :1] - log_probs[:, 1:2])
        low, high = _two_means(leads[visible, 0])
        # Without a gap there is no telling where to cut, and the mean finds the most changes.
        threshold = (low + high) / 2 if high - low >= CLEAR_GAP else leads[visible, 0].mean()
        first = 0.5 + (leads[:, 0] - threshold) / max(high - low, 1e-6)
        scores = np.stack([first, 1 - first, np.zeros_like(first)], axis=1)
    else:
        targets = np.eye(len(state.values) + 1)[labels]
        scores, log_weights, regression = _regress(footage, read, targets)
        if len(read) and is_clear:
            scores += _lasting_residuals(footage, read, targets - scores[read])
    return Opinion(scores, is_clear, read, labels, log_probs, log_weights, regression)


def occluded(footage: Footage, state: State, scores: Floats, visible: Mask) -> Mask:
    """Find the samples whose value is due only to something that passes in front of the subject.

    Those are the stretches in which something passes throughout, and less of the subject is seen than around them.
    Where more of it is seen, the thing that passes is the subject, as a car may be.
    """
    hidden = np.zeros(len(footage), bool)
    if not state.is_about_presence:
        return hidden
    amounts = [*state.amounts, 0]
    stretches = stretches_of(smooth(scores, visible, CHANGE_COST))
    at_rest = [stretch for stretch in stretches if not footage.is_passing[stretch.samples].all()]
    starts = [stretch.start for stretch in at_rest]
    for stretch in stretches:
        if footage.is_passing[stretch.samples].all():
            following = int(np.searchsorted(starts, stretch.start))
            around = [amounts[each.value] for each in at_rest[max(0, following - 1) : following + 1]]
            hidden[stretch.samples] = amounts[stretch.value] < max(around, default=0)
    return hidden


def is_unlisted(reading: list[float]) -> bool:
    """Whether the model would rather say something that is none of the values."""
    return bool(_log_probabilities(np.array([reading])).argmax() == len(reading))


def _log_probabilities(probabilities: Floats) -> Floats:
    """Readings × values, with a last column for other replies. Those are several, so they count for a third."""
    others = (1 - probabilities.sum(axis=1, keepdims=True)) / 3
    return np.asarray(np.log(np.concatenate([probabilities, others], axis=1).clip(1e-30)))


def _label(log_probs: Floats, at_rest: Mask, state: State) -> tuple[Indices, bool]:
    """Give each reading a value, and say whether the model tells those values clearly apart."""
    likeliest = log_probs.argmax(axis=1)
    is_listed = likeliest < len(state.values)
    # What passes may be the subject, which makes one group. Or it may be in its way, which blurs both.
    for judged in (np.ones_like(at_rest), at_rest):
        labellings = [likeliest]
        if len(state.values) == 2 and (judged & is_listed).any():
            leads = log_probs[:, 0] - log_probs[:, 1]
            threshold = sum(_two_means(leads[judged & is_listed])) / 2
            labellings.insert(0, np.where(is_listed, leads < threshold, likeliest))
        for labels in labellings:
            if _tells_apart(log_probs[judged], labels[judged], state):
                return labels, True
    return likeliest, _is_sure_of_one(log_probs[at_rest], state)


def _believed_labels(log_probs: Floats) -> Indices:
    """The likeliest values. Readings of two values are split at their gap instead, if they have one."""
    leads = log_probs[:, 0] - log_probs[:, 1]
    low, high = _two_means(leads)
    may_be_both = min(high, -low) >= np.log(PLAUSIBLE / (1 - PLAUSIBLE))
    if log_probs.shape[1] == 3 and high - low >= CLEAR_GAP and may_be_both:
        return np.asarray(leads < (low + high) / 2, np.intp)
    return np.asarray(log_probs.argmax(axis=1))


def _tells_apart(log_probs: Floats, labels: Indices, state: State) -> bool:
    """Whether two or more values are read more than once, and the readings of any two lie clearly apart.

    Replies that are none of the values count as one only beside a single value, and only if they are the fewer.
    """
    counts = np.bincount(labels, minlength=len(state.values) + 1)
    listed = np.flatnonzero(counts[:-1] > 1).tolist()
    values = [*listed, len(state.values)] if len(listed) == 1 and counts[-1] > 1 else listed
    if len(values) < 2 or counts[-1] > len(labels) / 2 or not _is_decided(log_probs[:, :-1], labels, listed, state):
        return False
    recurs = len(stretches_of(labels[np.isin(labels, values)])) > 3
    for one, other in combinations(values, 2):
        leads = log_probs[:, one] - log_probs[:, other]
        if not _lie_apart(leads[labels == one], leads[labels == other], recurs=recurs):
            return False
    return True


def _is_decided(log_probs: Floats, labels: Indices, values: list[int], state: State) -> bool:
    """Whether the best value leads well. With three or more values, a model that hesitates may be overlooking one."""
    if len(state.values) == 2:
        return True
    leads = [np.median(_leads(log_probs[labels == value])) for value in values]
    if state.kind is Kind.COUNT:  # its probability always spreads to the neighbouring numbers, and most of all from 1
        return bool(max(leads) >= SURE_LEAD / 2)
    return bool(min(leads) >= WIDE_GAP)


def _leads(log_probs: Floats) -> Floats:
    """How far each reading's best value is ahead of its second."""
    ranked = np.sort(log_probs, axis=1)
    return np.asarray(ranked[:, -1] - ranked[:, -2])


def _lie_apart(high: Floats, low: Floats, *, recurs: bool) -> bool:
    """Whether two groups are distinct. Both hold A's lead over B: `high` in readings of A, and `low` in those of B."""
    gap = high.mean() - low.mean()
    spread = high.std() + low.std()
    is_supported = gap * min(len(high), len(low)) > 2 * WIDE_GAP  # a few faint readings may be the tail of the rest
    if gap < CLEAR_GAP or not is_supported or min(high.mean(), -low.mean()) < np.log(PLAUSIBLE / (1 - PLAUSIBLE)):
        return False
    if recurs:
        return bool(gap >= CLEAR_SEPARATION * spread * (2 / 3 if gap >= WIDE_GAP else 1))
    # What happens once may be anything, such as a fade. The state may then be what varies within a group.
    are_tight = all(each.std() <= max(CLEAR_GAP / 2, abs(each.mean()) / CLEAR_SEPARATION) for each in (high, low))
    return bool(are_tight and gap >= CLEAR_SEPARATION * spread)


def _is_sure_of_one(log_probs: Floats, state: State) -> bool:
    """Whether all readings agree, and most by a wide lead. A model that can't see a state says "no" firmly too."""
    values = set(log_probs.argmax(axis=1).tolist())
    if len(values) != 1 or values == {len(state.values)}:
        return False
    return bool(np.quantile(_leads(log_probs[:, :-1]), 1 / 4) >= SURE_LEAD * (2 if state.kind is Kind.YES_OR_NO else 1))


def _rules_out_one(log_probs: Floats) -> bool:
    """Whether the model reacts to something, but only by growing sure of the value that it prefers anyway."""
    low, high = _two_means(log_probs[:, 0] - log_probs[:, 1])
    nearer, further = sorted([abs(low), abs(high)])
    return low * high > 0 and further > SURE_LEAD and further - nearer > CLEAR_GAP


def _two_means(numbers: Floats) -> tuple[float, float]:
    """The means of the lower and the upper group, at the cut that explains the most variance (Otsu's method)."""
    if len(numbers) == 1:
        return float(numbers[0]), float(numbers[0])
    sums = np.cumsum(np.sort(numbers))
    sizes = np.arange(1, len(numbers))
    lows = sums[:-1] / sizes
    highs = (sums[-1] - sums[:-1]) / sizes[::-1]
    cut = (sizes * sizes[::-1] * (highs - lows) ** 2).argmax()
    return float(lows[cut]), float(highs[cut])


def _regress(footage: Footage, read: Indices, targets: Floats) -> tuple[Floats, Floats, Regression]:
    """Return the fit at every sample, the kernels' log-weights, and the regression behind them."""
    fitted = np.linspace(0, len(read) - 1, min(len(read), MOST_FITTED)).round().astype(np.intp)
    mean = targets[fitted].sum(axis=0) / max(len(fitted), 1)
    centred = targets[fitted] - mean
    log_weights = footage.similarity.log_priors
    if np.abs(centred).sum() > 1e-6:
        log_weights = log_weights + log_likelihoods(footage.similarity.each(read[fitted]), centred, READING_NOISE)
    kernel = partial(footage.similarity.mixed, softmax(log_weights))
    regression = Regression(kernel, np.ones(len(footage)), read[fitted], centred, READING_NOISE)
    return mean + regression.means, log_weights, regression


def _lasting_residuals(footage: Footage, read: Indices, residuals: Floats) -> Floats:
    """Interpolate over time what the features fail to explain in two consecutive readings. A lone miss is noise."""
    lasting = median_filter(residuals, size=(3, 1), mode="constant")
    return np.stack([np.interp(footage.times, footage.times[read], column) for column in lasting.T], axis=1)

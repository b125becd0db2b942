"""From a recording's readings and pictures to a value for each sample, or a reason why it has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from s3t.timeline.bias import Correction, KnownFrame, find_correction
from s3t.timeline.pictures import Picture
from s3t.timeline.smoothing import Run, Scores, runs_of, smooth
from s3t.timeline.states import Kind, State
from s3t.timeline.visibility import (
    CHANGED_LEVELS,
    Mask,
    Visibility,
    cells_of,
    differences,
    differs_in_place,
    resembles_any,
)

Labels = NDArray[np.int64]
"""For each sample, the index of a value, or an `Unknown`."""

# How far the odds between two values must swing for a change between them, in nats.
SWING_IF_THE_PICTURE_CHANGED = 0.5
SWING_IF_IT_DID_NOT = 2.0  # drifting light and noise move them too
SWING_WHILE_PASSING = 1.0
UNDISTURBED_SHARE = 1 / 3  # of a run's samples, in which nothing may be hiding the subject
SECONDS_TO_PASS_A_SPOT = 2
FRAMES_COMPARED = 15

DOUBTFUL_LEAD = 0.25  # of the best value over the next
CLEAR = 1.25
LOW_MASS = 0.1  # where the values hold so little of the model's probability, it wanted to say something else
LOW_MASS_SHARE = 0.25  # of the recording's usual mass


class Unknown(IntEnum):
    """Why a sample has no value."""

    DARK = -1
    BLOCKED = -2
    DOUBTFUL = -3


@dataclass(frozen=True)
class Labelling:
    """The labels of one state's samples in one recording."""

    labels: Labels
    probabilities: NDArray[np.float64]
    """Samples × values, after the correction. Each row adds up to 1."""
    correction: Correction


def scores_of(probabilities: NDArray[np.float32]) -> Scores:
    return np.log(np.maximum(probabilities, 1e-30), dtype=np.float64)


def label_samples(
    state: State,
    readings: NDArray[np.float32],
    pictures: Sequence[Picture],
    visibility: Visibility,
    *,
    every: float,
    smoothing: float = 1,
    examples: Sequence[KnownFrame] = (),
) -> Labelling:
    """`readings` are samples × values. A `smoothing` of 0 leaves each visible sample its own best value."""
    labels = np.zeros(len(readings), np.int64)
    mass = readings.sum(axis=1)
    labels[mass < min(LOW_MASS, LOW_MASS_SHARE * np.median(mass))] = Unknown.DOUBTFUL
    labels[visibility.is_covered] = Unknown.BLOCKED
    labels[visibility.is_dark] = Unknown.DARK

    # The samples that show the scene are labelled as one sequence, so a gap is no change.
    visible = np.flatnonzero(labels >= 0)
    correction = find_correction(state, scores_of(readings[visible]), visibility.is_passing[visible], examples)
    scores = correction.apply(scores_of(readings))
    if len(visible):
        seen_scores = scores[visible]
        values = smooth(seen_scores, every, smoothing)
        if smoothing:
            seen_pictures = [pictures[index] for index in visible.tolist()]
            values = _without_weak_changes(values, seen_scores, seen_pictures)
            may_be_hidden = _may_be_hidden(state, visibility)[visible]
            values = _without_occlusions(values, seen_scores, seen_pictures, may_be_hidden, state, every)
            values = _without_doubts(values, seen_scores, seen_pictures)
        labels[visible] = values
    return Labelling(_without_lone_unknowns(labels) if smoothing else labels, softmax(scores, axis=1), correction)


def _swing(scores: Scores, before: Run, after: Run) -> float:
    """How much the odds between the two runs' values differ, from the one run to the other."""
    leads = [scores[run.samples, after.value] - scores[run.samples, before.value] for run in (before, after)]
    return float(leads[1].mean() - leads[0].mean())


def _without_weak_changes(values: Labels, scores: Scores, pictures: Sequence[Picture]) -> Labels:
    """Readings that hover about a threshold cross it now and then. Such runs become one."""
    kept: list[Run] = []
    for run in runs_of(values):
        while kept and not _is_a_change(scores, pictures, kept[-1], run):
            start = kept.pop().start
            run = Run(start, run.stop, int(scores[start : run.stop].sum(axis=0).argmax()))
        kept.append(run)
    return np.concatenate([np.full(run.stop - run.start, run.value) for run in kept])


def _is_a_change(scores: Scores, pictures: Sequence[Picture], before: Run, after: Run) -> bool:
    swing = _swing(scores, before, after)
    if not SWING_IF_THE_PICTURE_CHANGED <= swing < SWING_IF_IT_DID_NOT:
        return swing >= SWING_IF_IT_DID_NOT
    return _look_different(pictures, np.arange(before.start, before.stop), np.arange(after.start, after.stop))


def _look_different(pictures: Sequence[Picture], some: NDArray[np.int64], others: NDArray[np.int64]) -> bool:
    """Whether two sets of samples differ by more than their light, anywhere in the picture."""
    typical = [np.median(cells_of(_spread_over(pictures, indices)), axis=0) for indices in (some, others)]
    return bool(differences(*typical).max() > CHANGED_LEVELS / 2)


def _spread_over(pictures: Sequence[Picture], indices: NDArray[np.int64]) -> list[Picture]:
    """A few of these pictures, from the first to the last."""
    places = np.linspace(0, len(indices) - 1, min(len(indices), FRAMES_COMPARED)).round().astype(int)
    return [pictures[index] for index in indices[places]]


def _may_be_hidden(state: State, visibility: Visibility) -> Mask:
    """With a question such as "Is the door shut?", what is new in the picture may well be the answer."""
    if state.kind is Kind.YES_OR_NO and not state.is_about_presence:
        return visibility.is_passing
    return visibility.is_passing | visibility.has_intruder


def _without_occlusions(
    values: Labels, scores: Scores, pictures: Sequence[Picture], may_be_hidden: Mask, state: State, every: float
) -> Labels:
    """A value that is seen only while something else is in the view is that thing's doing, and so is unknown."""
    runs = runs_of(values)
    is_undisturbed = [(~may_be_hidden[run.samples]).mean() > UNDISTURBED_SHARE for run in runs]
    undisturbed = np.flatnonzero(is_undisturbed)
    seen_in_the_clear = {value: np.flatnonzero((values == value) & ~may_be_hidden) for value in set(values.tolist())}
    labels = values.copy()
    for index, run in enumerate(runs):
        if is_undisturbed[index]:
            continue
        following = int(np.searchsorted(undisturbed, index))
        neighbours = [runs[each] for each in undisturbed[max(0, following - 1) : following + 1]]
        own_pictures = _spread_over(pictures, np.arange(run.start, run.stop))
        has_lasted = (run.stop - run.start - 1) * every >= SECONDS_TO_PASS_A_SPOT
        is_real = all(
            _shows_the_subject(state, scores, run, each)
            or (has_lasted and differs_in_place(own_pictures, _spread_over(pictures, np.arange(each.start, each.stop))))
            for each in neighbours
            if each.value != run.value
        )
        # The short gap between two visitors is all movement too, but it looks as the empty scene does at rest.
        if not is_real and not resembles_any(own_pictures, _spread_over(pictures, seen_in_the_clear[run.value])):
            labels[run.samples] = Unknown.BLOCKED
    return labels


def _shows_the_subject(state: State, scores: Scores, run: Run, neighbour: Run) -> bool:
    """Whether what is in the view is the subject itself, as a passing car is.

    Hiding it gives a lower count, a "no", or a guess among the options.
    """
    amount = state.amounts[run.value]
    neighbours_amount = state.amounts[neighbour.value]
    if amount != neighbours_amount:
        return amount > neighbours_amount and _swing(scores, neighbour, run) >= SWING_WHILE_PASSING
    lead, neighbours_lead = (np.median(_leads(scores[each.samples])) for each in (run, neighbour))
    return bool(lead >= min(CLEAR, neighbours_lead / 2))


def _leads(scores: Scores) -> NDArray[np.float64]:
    """How far each sample's best value leads the next best."""
    ranked = np.sort(scores, axis=1)
    return np.asarray(ranked[:, -1] - ranked[:, -2])


def _without_doubts(labels: Labels, scores: Scores, pictures: Sequence[Picture]) -> Labels:
    """Near ties are doubtful if they are all that there is, or look unlike the samples on which the model is clear."""
    leads = _leads(scores)
    if len(set(labels.tolist())) == 1 and np.median(leads) < DOUBTFUL_LEAD / 2:
        return np.full_like(labels, Unknown.DOUBTFUL)

    labels = labels.copy()
    for value in np.unique(labels[labels >= 0]):
        clear = np.flatnonzero((labels == value) & (leads >= CLEAR))
        near_ties = [run for run in runs_of((labels == value) & (leads < DOUBTFUL_LEAD)) if run.value]
        for run in near_ties if len(clear) >= 2 else ():
            if _look_different(pictures, np.arange(run.start, run.stop), clear):
                labels[run.samples] = Unknown.DOUBTFUL
    return labels


def _without_lone_unknowns(labels: Labels) -> Labels:
    """One unknown sample is a flicker too. It goes to the run before it, or at the very start to the one after."""
    labels = labels.copy()
    for run in runs_of(labels < 0):
        if run.value and run.stop - run.start == 1 and len(labels) > 1:
            labels[run.start] = labels[run.start - 1 if run.start else run.stop]
    return labels

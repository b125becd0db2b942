"""Correcting a model's lean toward one value, from the recording itself or from a user's examples.

A small model may say "no" to every frame, and yet less firmly to those with a person in them. Subtracting the
recording's mean would mend that, but would also invent events where nothing changes. So the readings move only
where they fall into two clear groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from s3t.timeline.groups import CLEAR_SEPARATION, Groups, two_groups
from s3t.timeline.smoothing import CLEAR_LEAD, Scores
from s3t.timeline.states import Kind, State

# All are in nats. Things that have nothing to do with a question move a small model's odds by up to about 1.
LEAST_GAP = 0.6
GAP_FOR_ZERO = 1.3
NEAR_TIE = 0.25
SURE = 2.5
CLEAR_GAP = 3.0  # two groups are stretched this far apart, so that smoothing takes both seriously
EXAMPLE_LEAD = 0.6  # how clearly a lone example is made to read as its value
MOST_STRETCH = 6
EXAMPLE_ROUNDS = 3

KnownFrame = tuple[NDArray[np.float64], int]
"""An example's scores, and the index of its value."""


@dataclass
class Correction:
    """What is added to each value's score, and what the sum is then multiplied by."""

    offsets: NDArray[np.float64]
    stretch: float = 1.0
    notes: list[str] = field(default_factory=list)

    def apply(self, scores: Scores) -> Scores:
        return (scores + self.offsets) * self.stretch


def find_correction(
    state: State, scores: Scores, is_passing: NDArray[np.bool_], examples: Sequence[KnownFrame]
) -> Correction:
    """`scores` are those of the samples that show the scene. The examples have the last word."""
    correction = Correction(np.zeros(len(state.values)))
    # What passes may be the subject, which makes one group. Or it may be something else, which blurs both.
    for some_scores in (scores, scores[~is_passing]):
        if len(state.values) == 2:
            _correct_two_values(correction, state, some_scores)
        elif state.kind is Kind.COUNT and state.values[:2] == ("0", "1"):
            _correct_zero(correction, some_scores)
        if correction.offsets.any():
            break
    before = correction.offsets.copy()
    for _ in range(EXAMPLE_ROUNDS):  # moving one value can unsettle an example of another
        for example in examples:
            _follow_example(correction, scores, example, examples)
    if not np.allclose(before, correction.offsets):
        correction.notes = ["The readings were corrected to agree with the examples."]
    return correction


def _correct_two_values(correction: Correction, state: State, scores: Scores) -> None:
    groups = two_groups(scores[:, 0] - scores[:, 1], LEAST_GAP)
    if groups is None:
        return
    nearer, further = sorted(map(abs, (groups.low, groups.high)))
    is_unbiased = groups.low <= -CLEAR_LEAD and groups.high >= CLEAR_LEAD
    is_in_doubt = nearer < NEAR_TIE and further >= SURE  # a model that can be sure, and in one group isn't
    if is_unbiased or is_in_doubt:
        return
    # The further both groups lie from even odds, the wider a gap it takes to overrule the model.
    distance_from_even = max(groups.low, -groups.high, 0)
    if distance_from_even >= NEAR_TIE and groups.gap < distance_from_even + LEAST_GAP:
        return
    _separate(correction, 0, 1, groups)
    if distance_from_even > 0:
        favoured = state.values[0 if groups.low > 0 else 1]
        correction.notes.append(
            f"The model leans to '{favoured}' throughout, but its readings fall into two clear groups. They were taken"
            " for the two values."
        )


def _correct_zero(correction: Correction, scores: Scores) -> None:
    """A small model says 1 of an empty scene, though with far better odds on 0 than where there is one."""
    none_or_one = scores[scores.argmax(axis=1) <= 1]
    groups = two_groups(none_or_one[:, 0] - none_or_one[:, 1], GAP_FOR_ZERO)
    if groups is not None and -groups.gap * 1.5 < groups.high < 0:
        _separate(correction, 0, 1, groups)
        correction.notes.append(
            "The model hardly ever says 0, but its readings of 1 fall into two clear groups. The emptier was taken"
            " for 0."
        )


def _follow_example(correction: Correction, scores: Scores, example: KnownFrame, others: Sequence[KnownFrame]) -> None:
    """Move the threshold between an example's value and its nearest rival, if the example isn't clear of it."""
    own_scores, value = example
    corrected = correction.apply(own_scores)
    rival = next(int(index) for index in np.argsort(-corrected) if index != value)
    if corrected[value] - corrected[rival] >= EXAMPLE_LEAD - 1e-6:
        return

    lead = own_scores[value] - own_scores[rival]
    rivals_leads = [theirs[value] - theirs[rival] for theirs, their_value in others if their_value == rival]
    rivals_lead = max(rivals_leads, default=-np.inf)
    contested = scores[np.isin(correction.apply(scores).argmax(axis=1), (value, rival))]
    # Examples of both values show that both occur, so the groups need not be clear by themselves.
    least_separation = 0 if rivals_leads else CLEAR_SEPARATION
    groups = two_groups(contested[:, value] - contested[:, rival], least_separation=least_separation)
    if groups is not None and rivals_lead < groups.middle < lead:
        _separate(correction, value, rival, groups)
    elif not rivals_leads:
        correction.offsets[value] = correction.offsets[rival] - lead + EXAMPLE_LEAD
    elif rivals_lead < lead:
        _separate(correction, value, rival, Groups(rivals_lead, lead))


def _separate(correction: Correction, value: int, rival: int, groups: Groups) -> None:
    """`groups` are of the value's score less the rival's. Even odds come to lie between them."""
    correction.offsets[value] = correction.offsets[rival] - groups.middle
    if len(correction.offsets) == 2:
        correction.stretch = float(np.clip(CLEAR_GAP / groups.gap, 1, MOST_STRETCH))

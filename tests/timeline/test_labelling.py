"""From readings to values: smoothing, bias, examples and doubt, on made-up readings."""

from itertools import groupby, product

import numpy as np
import pytest
from scipy.special import softmax

from s3t.timeline.groups import two_groups
from s3t.timeline.labelling import Unknown, label_samples, scores_of
from s3t.timeline.pictures import describe
from s3t.timeline.segments import Segment, summarise
from s3t.timeline.smoothing import CHANGE_COST, smooth
from s3t.timeline.states import make_state
from s3t.timeline.visibility import judge_visibility

YES_OR_NO = make_state({"question": "Is there a person?"})
COUNT = make_state({"question": "How many people?", "max_count": 3})
COLOUR = make_state({"question": "What colour?", "options": "red,green,blue"})
SIGNS = {Unknown.DARK: "#", Unknown.BLOCKED: "|", Unknown.DOUBTFUL: "?"}


def picture(mark=0, bar_at=None):
    """A room in which `mark` places a small object, and perhaps a wide bar stands."""
    thumbnail = np.full((48, 64, 3), 150, np.float32)
    thumbnail[8:16, 8 * mark : 8 * mark + 8] = 30
    if bar_at is not None:
        thumbnail[:, bar_at : bar_at + 16] = 90
    return describe(thumbnail, 0)


def labelled(state, scores, pictures, examples=(), mass=1, **options):
    """A letter for each sample."""
    readings = (softmax(scores, axis=1) * np.reshape(mass, (-1, 1))).astype(np.float32)
    known = [(scores_of(readings[index]), state.values.index(value)) for index, value in examples]
    options = {"every": 1} | options
    visibility = judge_visibility(pictures, options["every"])
    labels = label_samples(state, readings, pictures, visibility, examples=known, **options).labels
    return "".join(SIGNS.get(label) or state.values[label][0] for label in labels)


def odds(pattern, noise=0.0, seed=0, **levels):
    """Scores for yes and no, with each letter's log-odds of yes."""
    values = np.array([levels[letter] for letter in pattern]) + np.random.default_rng(seed).normal(
        0, noise, len(pattern)
    )
    return np.stack([values, np.zeros(len(pattern))], axis=1)


def pictures_of(pattern):
    return [picture(sorted(set(pattern)).index(letter)) for letter in pattern]


def yes_or_no(pattern, noise=0.0, examples=(), every=1, **levels):
    return labelled(YES_OR_NO, odds(pattern, noise, **levels), pictures_of(pattern), examples, every=every)


@pytest.mark.parametrize("every", [0.1, 0.5, 1, 5])
@pytest.mark.parametrize(
    ("read", "expected"),
    [("nnnnynnnn", "nnnnnnnnn"), ("nnnnyynnn", "nnnnyynnn"), ("ynnnnnnny", "nnnnnnnnn"), ("yynnnnnyy", "yynnnnnyy")],
)
def test_a_flicker_is_no_event_and_two_samples_are_one_at_any_rate(read, expected, every):
    assert yes_or_no(read, y=9, n=-9, every=every) == expected
    assert yes_or_no(read, y=2, n=-2, every=every) == expected


@pytest.mark.parametrize("per_second", [1, 2, 4, 10])
def test_a_second_of_weak_misreading_is_no_event_at_any_rate(per_second):
    scores = np.repeat([[2, 0, 0]] * 5 + [[0, 0.6, 0]] + [[2, 0, 0]] * 5, per_second, axis=0)
    pattern = "".join(letter * per_second for letter in "aaaaabaaaaa")
    assert set(labelled(COLOUR, scores, pictures_of(pattern), every=1 / per_second)) == {"r"}


@pytest.mark.parametrize("seed", range(10))
def test_smoothing_finds_the_cheapest_sequence(seed):
    scores = np.random.default_rng(seed).normal(0, 0.8, (7, 3))
    costs = np.minimum(scores.max(axis=1, keepdims=True) - scores, 1)

    def cost(values):
        lengths = [len(list(run)) for _, run in groupby(values)]
        return costs[range(7), values].sum() + CHANGE_COST * (len(lengths) - 1) if min(lengths) >= 2 else np.inf

    assert cost(smooth(scores, 1, 1).tolist()) == pytest.approx(min(map(cost, product(range(3), repeat=7))))


def test_more_smoothing_drops_short_events_and_none_keeps_flicker():
    pattern = "nnnnynnnyynnnn"
    scores, pictures = odds(pattern, y=3, n=-3), pictures_of(pattern)
    assert labelled(YES_OR_NO, scores, pictures, smoothing=0) == pattern
    assert labelled(YES_OR_NO, scores, pictures, smoothing=3) == "n" * len(pattern)


@pytest.mark.parametrize(
    "pattern", ["n" * 20 + "y" * 20, "n" * 45 + "y" * 10 + "n" * 45, "y" * 90 + "n" * 10, "n" * 2000 + "y" * 6]
)
@pytest.mark.parametrize(("no", "yes"), [(-2.3, -0.6), (0.5, 2.4), (-5, -2)])
def test_a_bias_is_corrected_however_unequal_the_groups(pattern, no, yes):
    assert yes_or_no(pattern, 0.15, n=no, y=yes) == pattern


@pytest.mark.parametrize("level", [-3, -0.6, 0, 0.1, 1])
@pytest.mark.parametrize("seed", range(5))
def test_noise_and_drift_give_one_segment(level, seed):
    scores = odds("a" * 200, 0.2, seed, a=level)
    scores[:, 0] += 0.6 * np.sin(np.arange(200) / (5 + 10 * seed))
    assert len(set(labelled(YES_OR_NO, scores, [picture()] * 200))) == 1


def test_something_else_that_moves_the_odds_is_no_event():
    assert set(yes_or_no("a" * 20 + "b" * 20, 0.1, a=-0.9, b=-2.1)) == {"n"}
    assert set(yes_or_no("a" * 20 + "b" * 20, 0.1, a=8, b=12)) == {"y"}


def test_groups_are_not_found_in_flicker_or_in_a_drift():
    assert two_groups(np.tile([0.0, 0, 0, 3], 20)) is None
    assert two_groups(3 * np.sin(np.arange(300) / 10)) is None
    assert two_groups(np.random.default_rng(0).normal(0, 0.3, 30_000), 0.6) is None
    assert two_groups(np.repeat([0.0, 3], [20, 4])).middle == pytest.approx(1.5)


def test_a_model_that_never_says_zero_is_corrected():
    rows = {"0": [-0.7, 0, -0.5, -1], "1": [-3, 0, -0.6, -2], "2": [-5, -2, 0, -2]}
    for pattern in ("0000111122220000", "1111111122221111"):
        assert labelled(COUNT, np.array([rows[each] for each in pattern]), pictures_of(pattern)) == pattern


def test_examples_settle_what_the_recording_leaves_open():
    pattern, levels = "n" * 10 + "y" * 10 + "n" * 10, {"n": -4, "y": -3}
    assert set(yes_or_no(pattern, 0.08, **levels)) == {"n"}
    assert yes_or_no(pattern, 0.08, [(12, "yes")], **levels) == pattern
    assert yes_or_no(pattern, 0.08, [(2, "no"), (12, "yes")], **levels) == pattern
    # One that overrules the groups, and one in a recording where nothing changes
    assert set(yes_or_no(pattern, 0.08, [(12, "no")], n=-2.3, y=-0.6)) == {"n"}
    assert set(yes_or_no("a" * 30, 0.15, [(3, "yes")], a=-2)) == {"y"}


def test_examples_of_both_values_part_groups_that_are_not_clear():
    pattern, truth = "mnnnonnn" + "zyyxxxyyy" + "nonnmnno", "n" * 8 + "y" * 9 + "n" * 8
    scores = odds(pattern, m=-2.7, n=-3, o=-3.3, x=-2.35, y=-1.9, z=-1.2)  # x is below halfway between the examples
    assert labelled(YES_OR_NO, scores, pictures_of(truth), [(0, "no"), (8, "yes")]) == truth


def test_examples_mend_counts_that_are_one_too_high():
    rows = {"0": [-3, 0, -1, -3], "1": [-6, -1, 0, -2], "2": [-9, -5, 0, -1]}
    pattern = "0000111122220000"
    scores = np.array([rows[each] for each in pattern])
    assert labelled(COUNT, scores, pictures_of(pattern), [(0, "0"), (5, "1")]) == pattern


def test_near_ties_and_other_answers_are_doubtful():
    assert yes_or_no("yyyytttyyyy", y=3, t=0.05) == "yyyy???yyyy"
    assert yes_or_no("tttttt", t=0.02) == "??????"
    mass = [0.9] * 4 + [0.02] * 3 + [0.9] * 4
    assert labelled(YES_OR_NO, odds("yyyynnnyyyy", y=3, n=-3), [picture()] * 11, mass=mass) == "yyyy???yyyy"


def test_what_passes_hides_the_subject_unless_it_is_the_subject():
    pictures = [picture()] * 6 + [picture(bar_at=left) for left in (0, 20, 40)] + [picture()] * 6
    for read, expected in (("y" * 6 + "nnn" + "y" * 6, "|||"), ("n" * 6 + "yyy" + "n" * 6, "yyy")):
        assert labelled(YES_OR_NO, odds(read, y=2, n=-2), pictures)[6:9] == expected


def test_a_real_change_shows_behind_what_passes():
    scores = np.eye(len(COUNT.values))[[3] * 6 + [2] * 3 + [3] * 6] * 4
    for mark, expected in ((0, "|||"), (7, "222")):
        pictures = [picture()] * 6 + [picture(mark, bar_at) for bar_at in (8, 24, 40)] + [picture()] * 6
        assert labelled(COUNT, scores, pictures)[6:9] == expected


def test_what_passes_does_not_blur_two_groups():
    pattern = "nnnnnn" + "yyabyyyy" + "nnnnnn"
    pictures = pictures_of(pattern.replace("a", "y").replace("b", "y"))
    pictures[8:10] = [picture(1, bar_at) for bar_at in (16, 40)]
    scores = odds(pattern, n=-0.85, y=-0.15, a=0.6, b=-0.55)
    assert labelled(YES_OR_NO, scores, pictures) == "n" * 6 + "y" * 8 + "n" * 6


def test_what_stands_in_front_for_a_while_hides_the_subject():
    pictures = [picture()] * 8 + [picture(bar_at=20)] * 4 + [picture()] * 8
    read = "y" * 8 + "nnnn" + "y" * 8
    assert labelled(YES_OR_NO, odds(read, y=2, n=-2), pictures)[8:12] == "||||"
    assert labelled(make_state({"question": "Is the door shut?"}), odds(read, y=2, n=-2), pictures) == read
    for lead, expected in ((0.6, "||||"), (3, "gggg")):
        scores = np.array([[3, 0, 0]] * 8 + [[-1, lead, 0]] * 4 + [[3, 0, 0]] * 8)
        assert labelled(COLOUR, scores, pictures)[8:12] == expected


def test_an_unknown_stretch_is_no_change_and_ends_no_visit():
    values = ["3", "unknown", "3", "unknown", "1", "2", "3"]
    segments = [Segment(10 * index, 10 * index + 10, value, 1) for index, value in enumerate(values)]
    timeline = summarise("v", COUNT, segments, every=1, mass=1, notes=[])
    assert [(each.earliest, each.time, each.after) for each in timeline.changes] == [
        (30, 40, "1"),
        (50, 50, "2"),
        (60, 60, "3"),
    ]
    three = timeline.values["3"]
    assert (three.visits, three.seconds, three.first, three.last) == (2, 30, 0, 70)
    assert (timeline.added, timeline.removed, timeline.unknown_seconds) == (2, 2, 20)

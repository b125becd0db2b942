"""The teacher and the student, on drawn thumbnails and made-up readings."""

from itertools import groupby, pairwise, product

import numpy as np
import pytest
from scipy.special import expit

from s3t.tracking.features import FEATURES, describe
from s3t.tracking.footage import Footage
from s3t.tracking.reading import read_until_confirmed
from s3t.tracking.sampling import Samples
from s3t.tracking.segments import Segment, smooth, summarise
from s3t.tracking.states import make_state
from s3t.tracking.student import label_samples
from s3t.tracking.teacher import form_opinion

PERSON = make_state({"question": "Is there a person?"})
ROOM = np.kron(np.random.default_rng(0).uniform(90, 200, (8, 8, 3)), np.ones((8, 8, 1)))


def footage_of(pattern):
    """Each letter is a sample: `a` to `d` place a small object, `|` is a bar on its way, and `g` has no colour."""
    random = np.random.default_rng(0)
    thumbnails = []
    for index, letter in enumerate(pattern):
        picture = ROOM.copy()
        if letter == "|":
            picture[:, 16 * (index % 4) :][:, :16] = 40
        elif letter == "g":
            picture[:] = ROOM.mean(axis=-1, keepdims=True)
        else:
            picture[24:32, 8 * "abcd".index(letter) :][:, :8] = 20
        thumbnails.append((picture + random.normal(0, 0.5, (64, 64, 1))).astype(np.uint8))
    times = [index / 10 for index in range(len(pattern))]
    samples = Samples(times, list(range(len(times))), times, 0, len(times) / 10, 0.1)
    features = np.frombuffer(b"".join(map(describe, thumbnails)), FEATURES)
    return Footage(samples, features, lambda frames: (thumbnails[frame] for frame in frames))


def tracked(pattern, log_odds, answers=None, state=PERSON, noise=0.1, shown=None):
    """The labelling, and its runs as `y`, `n`, or a reason. `log_odds` has those of "yes" for each letter."""
    footage = footage_of(shown or pattern)
    of_yes = expit([log_odds[letter] for letter in pattern] + np.random.default_rng(0).normal(0, noise, len(pattern)))
    readings, is_confirmed = read_until_confirmed(
        footage, state, lambda frames: {frame: [of_yes[frame], 1 - of_yes[frame]] for frame in frames}
    )
    opinion = form_opinion(footage, state, readings)
    labelling = label_samples(footage, state, opinion, answers or {}, is_confirmed=is_confirmed)
    values = [reason or "yn"[guess] for reason, guess in zip(labelling.reasons, labelling.guesses, strict=True)]
    return labelling, [value for value, _ in groupby(values)]


def guessed(labelling):
    return "".join("yn"[guess] for guess, _ in groupby(labelling.guesses))


@pytest.mark.parametrize("seed", range(10))
def test_smoothing_finds_the_best_sequence(seed):
    scores = np.random.default_rng(seed).normal(0, 0.5, (7, 3))
    scores[:3] += np.eye(3) * 2  # so that every value is a contender

    def total(values):
        return scores[range(7), values].sum() - 0.4 * sum(one != other for one, other in pairwise(values))

    best = max(map(total, product(range(3), repeat=7)))
    assert total(smooth(scores, np.ones(7, bool), 0.4).tolist()) == pytest.approx(best)


@pytest.mark.parametrize("pattern", ["a" * 40 + "b" * 40 + "a" * 40, "a" * 3000 + "b" * 5 + "a" * 3000], ids=len)
@pytest.mark.parametrize(("no", "yes"), [(-3, 3), (-1.9, -0.1), (0.1, 2.4)])
def test_clear_groups_settle_a_timeline_despite_a_lean_and_however_rare_one_is(pattern, no, yes):
    labelling, runs = tracked(pattern, {"a": no, "b": yes})
    assert runs == ["n", "y", "n"] and labelling.is_settled and labelling.review == []
    assert (labelling.guesses == 0).sum() == pattern.count("b")


def test_the_model_reads_on_while_the_student_cannot_follow_it():
    pattern = ("a" * 200 + "b" * 50) * 8
    unrelated = "".join(np.random.default_rng(0).choice(list("abcd"), len(pattern)))
    labelling, _ = tracked(pattern, {"a": -3, "b": 3}, shown=unrelated)
    changes = np.flatnonzero(np.diff(labelling.guesses)) + 1
    assert changes == pytest.approx(np.cumsum([200, 50] * 8)[:-1], abs=5) and labelling.is_settled


def test_a_faint_difference_is_only_a_guess_and_less_confident():
    pattern = "a" * 40 + "b" * 40 + "a" * 40
    faint, runs = tracked(pattern, {"a": -0.9, "b": -0.6})
    assert runs == ["unsettled"] and guessed(faint) == "nyn"
    clear, _ = tracked(pattern, {"a": -2, "b": 2})
    assert faint.probabilities.max(axis=1).mean() < 0.7 < 0.85 < clear.probabilities.max(axis=1).mean()


def test_something_that_makes_the_model_surer_of_no_is_no_event():
    labelling, runs = tracked("a" * 40 + "b" * 40 + "a" * 40, {"a": -1.2, "b": -3.3})
    assert runs == ["unsettled"] and guessed(labelling) == "n"


def test_no_change_is_settled_only_if_the_picture_is_still_or_the_model_is_sure():
    moving = "a" * 40 + "b" * 40
    assert tracked(moving, {"a": -2.5, "b": -2.5})[1] == ["unsettled"]
    assert tracked(moving, {"a": -8, "b": -6})[1] == ["n"]
    assert tracked("a" * 80, {"a": 0.5})[1] == ["y"]


def test_answers_reverse_a_model_that_has_it_backwards():
    labelling, runs = tracked("aabbcc" * 5 + "d" * 30, {"a": 2, "b": 2, "c": 2, "d": -2}, {0: "no", 3: "no", 50: "yes"})
    assert runs == ["n", "y"] and not labelling.is_settled


def test_answers_of_one_value_never_bring_an_event():
    _, runs = tracked("a" * 40 + "b" * 40 + "a" * 40, {"a": -0.9, "b": -0.6}, {5: "no"})
    assert "y" not in runs


def test_what_passes_hides_the_subject_unless_it_is_the_subject():
    pattern = "a" * 40 + "|" * 8 + "a" * 40 + "b" * 30
    assert tracked(pattern, {"a": 2, "|": -2, "b": -2})[1] == ["y", "blocked", "y", "n"]
    assert tracked(pattern, {"a": -2, "|": 2, "b": 2})[1] == ["n", "y", "n", "y"]


def test_a_picture_without_colour_hides_a_colour_and_nothing_else():
    pattern, log_odds = "a" * 20 + "g" * 80 + "a" * 20, {"a": 2, "g": -2}
    assert tracked(pattern, log_odds, state=make_state({"question": "Is the lamp red?"}))[1] == ["y", "colourless", "y"]
    assert tracked(pattern, log_odds)[1] == ["y", "n", "y"]


def test_an_unknown_stretch_is_no_change_and_ends_no_visit():
    values = ["3", "unknown", "3", "unknown", "1", "2", "3"]
    segments = [Segment(10 * index, 10 * index + 10, value, 1) for index, value in enumerate(values)]
    facts = {"every": 1, "mass": 1, "notes": [], "settled": True, "review": [], "answers": 0}
    timeline = summarise("v", make_state({"question": "How many people?"}), segments, **facts)
    changes = [(each.earliest, each.time, each.after) for each in timeline.changes]
    assert changes == [(30, 40, "1"), (50, 50, "2"), (60, 60, "3")]
    three = timeline.values["3"]
    assert (three.visits, three.seconds, three.first, three.last) == (2, 30, 0, 70)
    assert (timeline.added, timeline.removed, timeline.unknown_seconds) == (2, 2, 20)


def test_a_model_that_is_torn_among_options_settles_nothing():
    colour = make_state({"question": "Which?", "options": "red,yellow,green"})
    footage = footage_of("a" * 20 + "b" * 20)

    def is_clear(first, second):
        return form_opinion(footage, colour, {frame: first if frame < 20 else second for frame in range(40)}).is_clear

    assert is_clear([0.9, 0.03, 0.03], [0.03, 0.03, 0.9]) and is_clear([0.9, 0.03, 0.03], [0.01, 0.01, 0.01])
    assert not is_clear([0.5, 0.2, 0.1], [0.1, 0.2, 0.5]) and not is_clear([0.5, 0.2, 0.1], [0.05, 0.05, 0.05])


def test_a_model_that_wavers_for_a_while_does_not_settle_no_change():
    state = make_state({"question": "Which?", "options": "board,laptop"})
    assert tracked("a" * 30 + "b" * 50 + "a" * 40, {"a": 3.2, "b": 0.7}, state=state)[1] == ["unsettled"]

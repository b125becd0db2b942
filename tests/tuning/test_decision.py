"""The rule behind a verdict, on made-up records and in simulation."""

import pytest

from bench.verdicts import cases, recommendations
from s3t.tuning.decision import decide

VIDEOS = range(40)


def records(truth, model, wording=lambda question, _video: question):
    """For each video and question, what `model` says where `truth` has the right answer."""
    return [
        {"video": str(video), "prompt": wording(question, video), "task": "number", "numeric": False}
        | {"answer": truth(question, video), "prediction": model(question, video)}
        | {"score": float(truth(question, video) == model(question, video))}
        for video in VIDEOS
        for question in ("cups", "plates")
    ]


def varied(_question, video):
    return str(video % 4)


def set_by_the_question(question, video):
    return "0" if video % 8 == 0 else {"cups": "7", "plates": "2"}[question]


def only_cups_vary(question, video):
    return varied(question, video) if question == "cups" else "7"


def nothing(_question, _video):
    return None


def reason(truth, adapter, base, *, blind=nothing, elsewhere=True, **options):
    sides = [records(truth, model, **options) for model in (adapter, base, blind)]
    return decide(*sides, records(truth, truth) if elsewhere else []).reason


def test_seeing_better_is_a_gain():
    assert reason(varied, varied, nothing) == "gain"
    assert reason(varied, varied, varied) == "no_gain_over_base"
    assert reason(varied, nothing, varied) == "worse_than_base"


@pytest.mark.parametrize("elsewhere", [True, False])
def test_knowing_each_questions_usual_answer_is_a_guess(elsewhere):
    def usual(question, _video):
        return set_by_the_question(question, 1)

    assert reason(set_by_the_question, usual, nothing, elsewhere=elsewhere) == "no_gain_over_guess"


def test_reading_the_answer_off_a_unique_wording_is_a_guess():
    def unique(question, video):
        return f"{question} in scene {video}"

    assert reason(varied, varied, nothing, wording=unique, blind=varied) == "no_gain_over_guess"
    assert reason(varied, varied, nothing, wording=unique) == "gain"


def test_guessing_only_where_the_base_is_weak_is_no_gain():
    def base(question, video):
        return varied(question, video) if question == "cups" else None

    assert reason(only_cups_vary, only_cups_vary, base) == "no_gain_over_mix"


@pytest.mark.parametrize(
    "name",
    [
        "100 candidates, none better",
        "1 that gives each question its commonest answer",
        "1 that only matches the better of the two",
    ],
)
def test_wrong_recommendations_are_rare(name):
    assert recommendations(cases(30)[name], 30, 150)[0] <= 5


def test_real_gains_are_found_and_a_second_look_would_break_the_rule():
    assert recommendations(cases(75)["1 with the announced gain"], 75, 80)[0] >= 70
    assert recommendations(cases(75)["100, none better, if the test videos made the choice"], 75, 60)[0] > 5

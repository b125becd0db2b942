"""The questions that a timeline answers, their traces, and StateGen's clear scenes, which test them."""

import json
import re
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path
from random import Random

import numpy as np
import pytest

import s3t
from s3t.benchmarks import Question
from s3t.evaluation.responses import Response
from s3t.method.timeline.lessons import Course
from s3t.method.timeline.other_questions import closed_question, other_question
from s3t.method.timeline.scenes import Scene
from s3t.method.timeline.settings import TimelineSettings
from s3t.stategen.clear.scene import SUBJECTS, ClearScene, ClearSettings, sample_clear_scene
from s3t.stategen.clear.tasks import CLEAR_TASKS
from s3t.timeline.questions import KINDS
from s3t.timeline.questions.drawing import TimelineQuestion, draw_question
from s3t.timeline.questions.kind import Result, Series
from s3t.timeline.questions.phrases import Phrases, phrases_of
from s3t.timeline.teacher import Sample
from s3t.timeline.traces import split_trace, write_trace
from s3t.tracking.states import make_state, read_states
from s3t.video import open_clip, uniform_grid

BY_NAME = {kind.name: kind for kind in KINDS}
LAMP, BALLS = (make_state(SUBJECTS[look].state) for look in ("lamp", "balls"))
DOOR = make_state({"question": "Is the front door open?"})
COLOURS = Series(("red", "red", "red", "blue", "red", "green"), ("red", "green", "blue", "pink"))
COUNTS = Series(("2", "4", "4", "1", "2", "2"), ("1", "2", "3", "4"))


@pytest.mark.parametrize(
    ("name", "series", "targets", "expected"),
    [
        ("changes", COLOURS, [], ["3"]),
        ("any change", COLOURS, [], ["yes"]),
        ("no change", COLOURS, [], ["no"]),
        ("distinct", COLOURS, [], ["3"]),
        ("visits", COLOURS, ["red"], ["2"]),
        ("arrivals", COLOURS, ["red"], ["1"]),
        ("ever", COLOURS, ["blue"], ["yes"]),
        ("ever", COLOURS, ["pink"], ["no"]),
        ("never", COLOURS, [], ["pink"]),
        ("longest", COLOURS, [], ["red"]),
        ("longest", COUNTS, [], []),
        ("order", COLOURS, [], ["red, blue, red, green"]),
        ("after", COLOURS, ["red"], ["blue"]),
        ("after", COLOURS, ["green"], []),
        ("before", COLOURS, ["green"], ["red"]),
        ("before", COLOURS, ["red"], []),
        ("earlier", COLOURS, ["green", "blue"], ["no"]),
        ("earlier", COLOURS, ["red", "pink"], []),
        ("first", COLOURS, [], ["red"]),
        ("last", COLOURS, [], ["green"]),
        ("added", COUNTS, [], ["3"]),
        ("removed", Series(COUNTS.values[:4], COUNTS.possible), [], ["3"]),
        ("added", Series(COUNTS.values[:4], COUNTS.possible), [], ["2"]),
        ("most", COUNTS, [], ["4"]),
        ("fewest", COUNTS, [], ["1"]),
    ],
)
def test_answers(name, series, targets, expected):
    assert BY_NAME[name].answers(series, *targets) == expected


@pytest.mark.parametrize(
    ("entry", "value", "wording", "expected"),
    [
        (SUBJECTS["lamp"].state, "red", "Do we see {amount_a}?", "Do we see a red lamp?"),
        ({"question": "What is the gate's position?", "options": "up,down"}, "up", "{subject}", "The gate"),
        ({"question": "How many red cups are on the shelf?"}, "2", "{things}", "Red cups"),
        ({"question": "Is the front door open?"}, "no", "{is_a}", "The front door is not open"),
        ({"question": "Is the cat on the sofa?"}, "yes", "{ask_a}?", "Is the cat on the sofa?"),
        ({"question": "Is there a car in the image?"}, "no", "{is_a}", "There is no car"),
        ({"question": "Does it {rain}?"}, "yes", "{is_a}", 'The answer to "Does it {rain}?" is yes'),
        ({"question": "Where?", "name": "cat's place", "options": "a,b"}, "a", "{subject}", "The cat"),
        ({"question": "Is there a car?"}, "yes", "{things}", None),
    ],
)
def test_phrases_follow_from_the_state(entry, value, wording, expected):
    assert Phrases(make_state(entry)).fill(wording, [value], Random(0)) == expected


def drawn(phrases, count, **options):
    rng, possible = Random(0), phrases.state.values[:4]
    for _ in range(count):
        series = Series(tuple(rng.choices(possible, k=5)), possible)
        for kind in KINDS:
            if question := draw_question(kind, series, phrases, rng, **options):
                yield series, question


def test_with_several_states_a_question_names_its_own():
    shape = make_state({"question": "What shape is the lamp?", "options": "round,square"})
    for phrases, mark in zip(phrases_of([LAMP, shape, BALLS]), ("colou?r", "shape", "ball"), strict=True):
        texts = [question.text for _, question in drawn(phrases, 20)]
        own_values = "|".join(phrases.state.values)
        assert len(texts) > 100 and [text for text in texts if not re.search(f"{mark}|{own_values}", text)] == []


@pytest.mark.parametrize("state", [LAMP, BALLS, DOOR], ids=lambda state: state.kind.name)
def test_options_and_claims_agree_with_the_timeline(state):
    forms = Counter()
    for series, question in drawn(Phrases(state), 60):
        right = question.kind.answers(series, *question.targets)
        assert question.found in right and "{" not in question.text
        if question.options:
            assert [option for option in question.options if option in right] == [question.found]
            assert question.options["ABCD".index(question.answer)] == question.found
        if question.claim:
            assert question.claim in question.text and (question.answer == "yes") == (question.claim in right)
        forms["options" if question.options else "claim" if question.claim else "open"] += 1
        reply = write_trace(state, question, series, list("vwxyz"))
        assert split_trace(reply)[1] == (question.found if question.options else question.answer)
        assert tuple(re.findall(r"^[v-z]: (\w+) \(", reply, re.MULTILINE)) == series.values
    assert forms.keys() == {"options", "open", "claim"}


def test_a_trace_has_a_row_for_each_frame():
    series = Series(COLOURS.values[:4], COLOURS.possible)
    question = TimelineQuestion(BY_NAME["visits"], ("blue",), "How often is it blue?", "1", "1", Result.NUMBER)
    trace = (
        "Timeline: the color of the lamp\nGoal: the periods of blue\n"
        "00:00: red (#0 red)\n00:02: red (same)\n00:04: red (same)\n00:06: blue (#1 blue)\n"
        "Changes: 1\nOrder: #0 red, #1 blue\nSo, the periods of blue: red vs blue no 0, blue vs blue yes 1"
    )
    reply = write_trace(LAMP, question, series, ["00:00", "00:02", "00:04", "00:06"])
    assert (reply, split_trace(reply)) == (f"{trace}\nAnswer: 1", (trace, "1"))
    assert split_trace(trace) == (trace, "")
    assert split_trace("Timeline: it is short.\nAnswer: 2") == (None, "Timeline: it is short.\nAnswer: 2")


def test_neither_a_guess_nor_the_two_ends_score_on_the_lessons():
    samples = [Sample(time, time, value, True) for time, value in enumerate(["red"] * 14 + ["green", "blue"])]
    frames = {value: [each.frame for each in own] for value, own in groupby(samples, lambda each: each.value)}
    course = Course(Phrases(LAMP), {"a": Scene(None, {"a": samples}, frames)}, TimelineSettings(states="any"))
    rng, answers, ends_are_right = Random(1), defaultdict(Counter), []
    for lesson in (course.lesson("a", 1000, rng) for _ in range(100)):
        for each, series in [*((each, lesson.series) for each in lesson.questions), *lesson.drills]:
            answers[each.kind.name][each.found] += 1
            ends_are_right.append(each.found in each.kind.answers(series.ends(), *each.targets))
    shares = {name: max(counts.values()) / counts.total() for name, counts in answers.items()}
    assert shares["changes"] < 0.3 and max(shares.values()) < 0.7
    assert np.mean(ends_are_right) < 0.55


def test_other_questions_are_never_about_the_states():
    car = make_state({"question": "What color is the car?", "options": "red,blue"})
    background = make_state({"question": "What color is the background?", "options": "red,blue"})
    rng = Random(0)
    prompts = [other_question([car, background], rng).casefold() for _ in range(1000)]
    about_them = r"colou?r (of|is) the (car|background)\b|(car|background)('s)? colou?r|the car (change|is red)"
    assert len(set(prompts)) > 500 and [prompt for prompt in prompts if re.search(about_them, prompt)] == []


def test_closed_questions_ask_for_numbers_and_for_choices():
    lamp = make_state(SUBJECTS["lamp"].state)
    rng = Random(0)
    prompts = [closed_question([lamp], rng) for _ in range(300)]
    for_a_number = [prompt for prompt in prompts if re.search("how many|count the|the number of", prompt.casefold())]
    assert 0.2 < len(for_a_number) / len(prompts) < 0.4


@pytest.mark.parametrize("look", SUBJECTS)
def test_test_wordings_are_never_trained_on(look):
    phrases = Phrases(make_state(SUBJECTS[look].state))
    trained = {question.text for _, question in drawn(phrases, 400)}
    scenes = [sample_clear_scene(seed, ClearSettings(look=look)) for seed in range(30)]
    tasks = CLEAR_TASKS.values()
    tested = {draft.text for scene in scenes for task in tasks for draft in task.drafts(scene, Random(scene.seed))}
    judged = {question.text for _, question in drawn(phrases, 30, held_out=True)}
    assert len(tested) > 30 < len(judged) and not trained & (tested | judged)


@pytest.mark.parametrize("look", SUBJECTS)
def test_stategens_answers_are_those_that_eight_frames_give(look):
    """The two are written apart, so each checks the other."""
    checked = Counter()
    for seed in range(60):
        scene = sample_clear_scene(seed, ClearSettings(look=look))
        series = Series(tuple(map(scene.value_at, uniform_grid(48, 8))), scene.subject.values)
        for name, task in CLEAR_TASKS.items():
            for draft in task.drafts(scene, Random(seed)):
                targets = re.findall(r"\b(?:red|green|blue|\d)\b", draft.text)
                if right := BY_NAME[name].answers(series, *targets):
                    assert str(draft.answer).lower() in right and not set(draft.wrong) & set(right), draft
                    checked[name] += 1
                else:
                    assert name == "longest"  # whose lead may be too small in eight frames
    assert len(checked) == (12 if look == "balls" else 10)


def test_clear_scenes_have_as_many_changes_as_were_asked_for(tmp_path):
    settings = ClearSettings(look="lamp", min_events=2, max_events=3)
    assert {len(sample_clear_scene(seed, settings).stretches) - 1 for seed in range(20)} == {2, 3}
    with pytest.raises(s3t.S3TError, match="min_events is over the 1 that"):
        s3t.generate(tmp_path, range(1), preset="lamp", settings={"frames": 16, "min_events": 2})


def test_a_clear_clip_shows_its_log(cli, tmp_path):
    cli("generate", tmp_path, "--preset", "lamp", "--seeds", "0-1", "--set", "size=64")
    scene = ClearScene.checked(json.loads((tmp_path / "logs/000000.json").read_text()))
    frames = open_clip(tmp_path / "clips/000000.mp4").frames(range(48)).astype(int)
    vividness = (frames - frames.mean(-1, keepdims=True)).max((1, 2))  # frames × RGB
    assert len(scene.order) > 2
    assert [("red", "green", "blue")[each] for each in vividness.argmax(1)] == list(map(scene.value_at, range(48)))
    assert read_states(tmp_path / "states.yaml") == [LAMP]
    with pytest.raises(s3t.S3TError, match="look: was lamp, now plain"):
        s3t.generate(tmp_path, "0")


@pytest.mark.parametrize(
    ("answer", "choices", "letter"),
    [
        ("red", ["Blue", "Red"], "B"),
        ("2", ["once", "twice", "three times"], "B"),
        ("3", ["1 time", "3 times", "13 times"], "B"),
        ("red, blue", ["red, blue, red", "red then blue", "blue, red"], "B"),
        ("red", ["It is red.", "It is blue."], "A"),
        ("red, blue", ["red, blue, red", "blue, red"], ""),
        ("red", ["red, blue", "blue"], ""),
        ("red", ["It is not red.", "green"], ""),
        ("4", ["1", "2"], ""),
    ],
)
def test_a_traces_answer_is_turned_into_its_options_letter(answer, choices, letter):
    question = Question("v", Path("v"), "", "", "A", "task", tuple(choices))
    assert Response(f"Timeline: it\nGoal: any\nAnswer: {answer}").answer_to(question) == letter


def test_states_that_differ_only_in_name_can_each_be_asked_about():
    states = [make_state({"question": "Is it on?", "name": name}) for name in ("lamp", "lamp 2")]
    for phrases in phrases_of(states):
        texts = [question.text for _, question in drawn(phrases, 5)]
        assert texts and all(phrases.state.name in text for text in texts)

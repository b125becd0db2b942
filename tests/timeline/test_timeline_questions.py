"""The questions that a timeline answers, their traces, and StateGen's clear scenes, which test them."""

import json
import re
from collections import Counter
from random import Random

import pytest

import s3t
from s3t.method.registry import split_reply
from s3t.method.timeline.questions.drawing import draw_question
from s3t.method.timeline.questions.kinds import KINDS, Goal, Series
from s3t.method.timeline.questions.others import other_question
from s3t.method.timeline.questions.phrases import Phrases, phrases_of
from s3t.method.timeline.traces import read_goal, write_goal, write_trace
from s3t.stategen.clear import CLEAR_TASKS, SUBJECTS, ClearScene, ClearSettings, sample_clear_scene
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
        ("longest", COUNTS, [], ["2"]),
        ("order", COLOURS, [], ["red, blue, red, green"]),
        ("after", COLOURS, ["red"], ["blue"]),
        ("after", COLOURS, ["green"], []),
        ("before", COLOURS, ["green"], ["red"]),
        ("before", COLOURS, ["red"], []),
        ("earlier", COLOURS, ["green", "blue"], ["no"]),
        ("earlier", COLOURS, ["red", "pink"], ["yes"]),
        ("earlier", COLOURS, ["pink", "red"], ["no"]),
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
        ({"question": "What is the gate's position?", "options": "up,down"}, "up", "{subject}: {a}", "The gate: up"),
        ({"question": "How many red cups are on the shelf?"}, "2", "{things}", "Red cups on the shelf"),
        ({"question": "Is the door open?"}, "no", "{is_a}", "The door is not open"),
        ({"question": "Is the cat on the sofa?"}, "yes", "{ask_a}?", "Is the cat on the sofa?"),
        ({"question": "Is there a car in the image?"}, "no", "{is_a}", "There is no car"),
        ({"question": "Does it {rain}?"}, "yes", "{is_a}", 'The answer to "Does it {rain}?" is yes'),
        ({"question": "Where?", "name": "cat's place", "options": "a,b"}, "a", "{subject}: {a}", None),
        (SUBJECTS["lamp"].state, "red", "Does {subject} change?", None),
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
        assert len(texts) > 100 and [text for text in texts if not re.search(f"(?i){mark}|{own_values}", text)] == []


@pytest.mark.parametrize("name", [None, "my state"])
@pytest.mark.parametrize(
    ("entry", "kept"),
    [
        ({"question": "How many people are wearing helmets?"}, "people (are )?wearing helmets"),
        ({"question": "How many cups are empty?"}, "cups are empty"),
        ({"question": "How many fingers does he hold up?"}, "fingers does he hold up"),
        ({"question": "How many cars are there in the left lane?"}, "cars (are there )?in the left lane"),
        ({"question": "Is the box full of toys?"}, "is the box full of toys"),
        ({"question": "Is the man in the red hat asleep?"}, "is the man in the red hat asleep"),
        ({"question": "Is the cat in the picture?"}, "is the cat in the picture"),
        ({"question": "Is there only one car?"}, "is there only one car"),
        ({"question": "Is there a man with a hat and a dog?"}, "is there a man with a hat and a dog"),
        ({"question": "What color is the man wearing?", "options": "red,blue"}, "what color is the man wearing"),
        ({"question": "Which way is the man's head turned?", "options": "left,right"}, "way is the man's head turned"),
        ({"question": "What is the man on top of the roof doing?", "options": "a,b"}, "man on top of the roof doing"),
        ({"question": "What colour is the LED on the left?", "options": "red,blue"}, "the LED on the left"),
    ],
)
def test_no_question_drops_or_alters_the_users_words(entry, kept, name):
    phrases = Phrases(make_state(entry | ({"name": name} if name else {})))
    texts = [question.text for held_out in (False, True) for _, question in drawn(phrases, 12, held_out=held_out)]
    assert len(texts) > 50 and [text for text in texts if not re.search(f"(?i){kept}|my state", text)] == []


@pytest.mark.parametrize("state", [LAMP, BALLS, DOOR], ids=lambda state: state.kind.name)
def test_options_and_claims_agree_with_the_timeline(state):
    forms = Counter()
    for series, question in drawn(Phrases(state), 60):
        goal = question.goal
        right = goal.kind.answers(series, *goal.targets)
        assert question.found in right and not re.search(r"[{}\[\]|]", question.text)
        if goal.options:
            assert [option for option in goal.options if option in right] == [question.found]
            assert goal.options["ABCD".index(question.answer)] == question.found
        if goal.claim:
            assert goal.claim in question.text and (question.answer == "yes") == (goal.claim in right)
        forms["options" if goal.options else "claim" if goal.claim else "open"] += 1

        # As in use, the answer is worked out from the goal as it is read back.
        reply = write_trace(state.name, read_goal(write_goal(goal)), series, list("vwxyz"))
        assert split_reply(reply)[1] == (question.found if goal.options else question.answer)
        assert tuple(re.findall(r"^[v-z]: (\w+) \(", reply, re.MULTILINE)) == series.values
    assert forms.keys() == {"options", "open", "claim"}


def test_a_trace_has_a_row_for_each_frame():
    series = Series(COLOURS.values[:4], COLOURS.possible)
    names = ["00:00", "00:02", "00:04", "00:06"]
    trace = (
        "Timeline: the color of the lamp\nGoal: the periods of blue\n"
        "00:00: red (#0 red)\n00:02: red (same)\n00:04: red (same)\n00:06: blue (#1 blue)\n"
        "Changes: 1\nOrder: #0 red, #1 blue\nSo, the periods of blue: red vs blue no 0, blue vs blue yes 1"
    )
    reply = write_trace(LAMP.name, Goal(BY_NAME["visits"], ("blue",)), series, names)
    assert (reply, split_reply(reply)) == (f"{trace}\nAnswer: 1", (trace, "1"))
    assert split_reply(trace) == (trace, "")
    assert split_reply("Timeline: it is short.\nAnswer: 2") == (None, "Timeline: it is short.\nAnswer: 2")
    assert write_trace(LAMP.name, Goal(BY_NAME["after"], ("blue",)), series, names).endswith("Answer: unknown")


def test_other_questions_are_never_about_the_states():
    car = make_state({"question": "What color is the car?", "options": "red,blue"})
    background = make_state({"question": "What color is the background?", "options": "red,blue"})
    rng = Random(0)
    prompts = [other_question([car, background], rng).casefold() for _ in range(1000)]
    about_them = r"colou?r (of|is) the (car|background)\b|(car|background)('s)? colou?r|the car is red"
    assert len(set(prompts)) > 500 and [prompt for prompt in prompts if re.search(about_them, prompt)] == []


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
                if BY_NAME[name].is_fair(series, *targets):
                    right = BY_NAME[name].answers(series, *targets)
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
        ("2", ["Fewer than 2", "2 or more"], "B"),
        ("2", ["Fewer than 2", "More than 2"], ""),
        ("2", ["< 2", "2", "> 2"], "B"),
        ("2", ["At most two", "At least three"], "A"),
        ("2", ["No more than 2", "Over 2"], "A"),
        ("3", ["0-1", "2-4", "5+"], "B"),
        ("7", ["0–1 times", "2 to 4 times", "5+ times"], "C"),
        ("3", ["Between one and two", "Between three and five"], "B"),
        ("3", ["More than 1 but fewer than 3", "Three times or more"], "B"),
        ("2", ["Once or twice", "Never"], "A"),
        ("0", ["Once", "Never", "Twice"], "B"),
        ("0", ["It doesn't change", "It changes once"], "A"),
        ("0", ["Not once", "Once"], "A"),
        ("1", ["None of the above", "Twice", "No changes"], "A"),
        ("0", ["None of the above", "None"], "B"),
        ("3", ["Not 3", "3, 4"], ""),
        ("yes", ["No, it isn't", "Yes, it is"], "B"),
        ("no", ["True", "False"], "B"),
        ("no", ["Yes, at least once", "Never"], "B"),
        ("no", ["Not sure", "No, it is not"], "B"),
        ("dark red", ["A dark red one", "blue"], "A"),
        ("red", ["dark red", "red"], "B"),
        ("1, 2", ["2 → 1", "1 → 2"], "B"),
        ("red, blue", ["First red, followed by blue", "blue -> red"], "A"),
        ("0 and 3 and 5", ["2", "3", "4"], "B"),
        ("unknown", ["red", "blue"], ""),
    ],
)
def test_a_traces_answer_is_turned_into_its_options_letter(answer, choices, letter):
    assert split_reply(f"Timeline: it\nGoal: any\nAnswer: {answer}", choices)[1] == letter


def test_states_that_differ_only_in_name_can_each_be_asked_about():
    states = [make_state({"question": "Is it on?", "name": name}) for name in ("lamp", "lamp 2")]
    for phrases in phrases_of(states):
        texts = [question.text for _, question in drawn(phrases, 5)]
        assert texts and all(phrases.state.name in text for text in texts)

"""States as people write them, and the model's readings of them."""

import json

import numpy as np
import pytest
from films import film

import s3t
from s3t.tracking.local_model import LocalReader, combine_wordings
from s3t.tracking.states import Kind, make_state, read_states
from s3t.tracking.teacher import is_unlisted
from s3t.video import open_clip


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="states.yaml", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return read_states(tmp_path / name)

    return from_text


def test_a_states_file_keeps_its_words(read):
    states = read(
        "- {question: 'Is it lit?', options: [on, off]}\n"
        "- {name: lamps, question: 'How many lamps?', options: [2, 0, 1]}\n"
        "- {question: 'Is it?', options: [Yes, No]}\n"
        "- {question: 'Which?', options: [null, one]}\n",
        encoding="utf-16",
    )
    assert [(state.kind, state.values) for state in states] == [
        (Kind.OPTIONS, ("on", "off")),
        (Kind.COUNT, ("0", "1", "2")),
        (Kind.YES_OR_NO, ("Yes", "No")),
        (Kind.OPTIONS, ("null", "one")),
    ]
    with pytest.raises(s3t.S3TError, match=r"state 1: Unknown setting 'option'\. Did you mean 'options'"):
        read("- question: Is it?\n  option: [a, b]\n")


@pytest.mark.parametrize(
    "line", ["- question: Is there a car in bay #1?", "- Is bay # 2 free?", "- question: Is it?\n  name: #1 bay"]
)
def test_text_that_yaml_would_cut_at_a_hash_is_refused(read, line):
    with pytest.raises(s3t.S3TError, match="is read as a comment"):
        read(line)


def test_comments_and_quoted_hashes_are_read(read):
    (state,) = read("# bays\n- question: 'How many cars are in bay #1?' #east\n  name: cars # all\n  max_count: 2 #x\n")
    assert (state.question, state.name, len(state.values)) == ("How many cars are in bay #1?", "cars", 3)


@pytest.mark.parametrize("indent", [None, "\t"])
def test_json_is_read_as_programs_write_it(read, indent):
    written = {"name": "door 🚪", "question": "Is it open?", "options": None, "max_count": None}
    written["examples"] = [{"time": 1.5, "value": True, "video": None}]
    (state,) = read(json.dumps([written], indent=indent), "states.json")
    assert state == make_state({"name": "door 🚪", "question": "Is it open?", "examples": {1.5: "yes"}})


@pytest.mark.parametrize(
    "options",
    [
        "red, green or blue",
        "red, green, or blue",
        "[red, green, blue]",
        "['red', 'green', 'blue']",
        "red or green or blue",
    ],
)
def test_options_are_read_as_meant(options):
    assert make_state({"question": "Which?", "options": options}).values == ("red", "green", "blue")


def test_an_option_may_have_or_and_and_in_it():
    assert make_state({"question": "Which?", "options": "none, one, two or more"}).values[-1] == "two or more"
    assert make_state({"question": "Which?", "options": "sepia,black and white"}).values[-1] == "black and white"
    with pytest.raises(s3t.S3TError, match="may be one option or two"):
        make_state({"question": "Which?", "options": "red, green and blue"})


@pytest.mark.parametrize(
    "question",
    ["How many push-ups does he do?", "Count the squats", "How many cars pass?", "How many people walk past the door?"],
)
def test_a_count_of_events_is_no_state(question):
    with pytest.raises(s3t.S3TError, match="Ask for the state"):
        make_state({"question": question})


@pytest.mark.parametrize(
    "question",
    ["How many people are doing push-ups?", "How many cars do you see?", "How many people are at the exit?"],
)
def test_a_count_of_things_is_a_state(question):
    assert make_state({"question": question}).kind is Kind.COUNT


def test_pasted_spaces_are_spaces():
    assert make_state({"question": "How\xa0many cups?\xa0"}) == make_state({"question": "How many cups?"})


def test_a_wording_that_the_model_ignores_has_little_say():
    assert combine_wordings([[0.6, 0.2], [0.2, 0.6]], Kind.YES_OR_NO) == pytest.approx([0.4, 0.4])
    assert combine_wordings([[0.6, 0.2], [1e-6, 1e-3]], Kind.YES_OR_NO)[0] > 0.55


def test_a_forced_choice_does_not_hide_that_the_model_sees_none_of_the_options():
    assert is_unlisted(combine_wordings([[0.02, 0.01], [0.3, 0.7]], Kind.OPTIONS))
    assert not is_unlisted(combine_wordings([[0.02, 0.9], [0.3, 0.7]], Kind.OPTIONS))


@pytest.mark.parametrize(
    ("number", "max_count", "expected"), [(25, 50, 25), (2, 50, 2), (25, 20, None), (125, 50, None)]
)
def test_a_count_is_not_taken_for_its_first_digit(number, max_count, expected, backbone, monkeypatch, tmp_path):
    space, *digits = backbone.tokenizer.encode(f" {number}")
    said = [space, *digits, backbone.end_tokens[0]]

    def score_each(requests):
        """A model that gives the first digit a probability of 0.35, and is sure of what follows it."""
        logits = []
        for request in requests:
            chances = backbone.model.lm_head.weight.new_full((len(request.answer), len(backbone.tokenizer)), 1e-9)
            for place, token in enumerate(said[: len(chances)]):
                chances[place, token] = 1
            if len(chances) > 1:
                chances[1, [backbone.tokenizer.encode(str(digit))[0] for digit in range(3, 10)]] = 0.265
            logits.append(chances.log())
        return enumerate(logits)

    monkeypatch.setattr(backbone, "score_each", score_each)
    state = make_state({"question": "How many?", "max_count": max_count})
    reader = LocalReader(backbone.family.settings)
    reader.model = backbone
    ((_, by_state),) = reader.read(open_clip(film(tmp_path / "a.mp4", [("red", 1)])), {0: [state]})
    assert (None if is_unlisted(by_state[state]) else np.argmax(by_state[state])) == expected

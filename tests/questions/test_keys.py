"""Keys that are times, and the form in which a key is trained on."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import s3t
from s3t.benchmarks import find_benchmark
from s3t.questions.file import read_prepared, write_prepared
from s3t.questions.replies import stated_number
from s3t.questions.replies.counts import TimeReader
from s3t.questions.text import number

SECOND = "At what second does the lamp turn green?"
WHEN = "When does the lamp turn green?"
HOW_LONG = "How long is the lamp green?"
MINUTES = "How many minutes is the lamp green?"


def write(folder, rows):
    (folder / "lamp.mp4").touch()
    (folder / "q.json").write_text(json.dumps([{"video": "lamp.mp4"} | row for row in rows]))
    return folder / "q.json"


def ask(folder, text, key, **more):
    (question,) = find_benchmark("custom").questions(write(folder, [{"question": text, "answer": key} | more]))
    return question


def test_times_are_scored_under_the_prompts_and_keys_that_stored_evaluations_have(tmp_path):
    cases = [
        (SECOND, "10", "At 10 seconds."),
        ("At what time does the lamp turn blue?", "00:20", "The lamp turns blue at 00:20."),
        (HOW_LONG, "10 seconds", "It is green for 10 seconds."),
    ]
    file = write(tmp_path, [{"question": text, "answer": key} for text, key, _ in cases])
    replies = [json.dumps({"index": index, "response": case[2]}) for index, case in enumerate(cases)]
    (tmp_path / "r.jsonl").write_text("\n".join(replies))
    records = s3t.evaluate("custom", file, tmp_path / "out", responses=tmp_path / "r.jsonl").records
    assert [(each["score"], each["answer"], each["prompt"].split("\n")[1]) for each in records] == [
        (1, "10", "Answer with a single number only."),
        (1, "00 20", "Answer with a word or a short phrase only."),
        (1, "10 seconds", "Answer with a word or a short phrase only."),
    ]


@pytest.mark.parametrize("text", [SECOND, WHEN, HOW_LONG, "How many seconds pass?", "What is the duration (seconds)?"])
@pytest.mark.parametrize("key", ["65", "1:05", "00:01:05", "65s", "65 seconds", "At 1:05.", "1 minute 5 seconds"])
def test_a_time_is_right_in_any_spelling_and_no_other_time_is(tmp_path, text, key):
    question = ask(tmp_path, text, key)
    right = ["65", "65.0", "01:05", "0:01:05.0", "65 s", "65sec", "1m5s", "1 min, 5 s", "1:05 minutes", "65000 ms"]
    right += ["At 65 seconds.", "At second 65.", "In the 65th second.", "At the 65-second mark.", "**1:05**", "t=65s"]
    right += ["a minute and five seconds", "sixty-five seconds", "1分5秒", "在第65秒。", "It takes about 65 seconds."]
    right += ["<think>0:30?</think><answer>1:05</answer>", "At 1:05, not at 0:30.", "0:30. Wait, it is 1:05."]
    wrong = ["64", "1:06", "65:00", "1.05", "65 minutes", "At 65 ms.", "5 seconds", "1 minute", "Not at 1:05."]
    wrong += ["60-65 seconds", "65 to 70 seconds", "65 or 70 s", "At 1:05 or 1:10.", "Between 30 s and 35 s."]
    wrong += ["More than 65 seconds.", "Before 1:05.", "65 seconds or more", "I can't tell.", "2,65 seconds", ""]
    assert [reply for reply in right if question.read_reply(reply) != question.answer] == []
    assert [reply for reply in wrong if question.read_reply(reply) == question.answer] == []


@pytest.mark.parametrize(
    ("text", "key", "reply", "reading"),
    [
        (MINUTES, "1.5", "90 seconds", "1.5"),
        (MINUTES, "1.5", "For a minute and a half.", "1.5"),
        (MINUTES, "1.5", "1.5 seconds", "0.025"),
        (MINUTES, "2", "half an hour", "30"),
        ("How long is it green, in minutes?", "2:00", "2", "2 00"),
        ("When does it flash, in milliseconds?", "1500", "At 1.5 s.", "1500"),
        (SECOND, "0", "At 0:00.", "0"),
        (WHEN, "1.5s", "At 0:01.5", "1 5s"),
        (WHEN, "00:20", "At 00:25.", "25"),
        (WHEN, "00:20", "00 20", "00 20"),
        (HOW_LONG, "10 seconds", "10 frames", "10 frames"),
        (WHEN, "5", "It turns green at 5 s and stays so for 10 s.", "5"),
        (HOW_LONG, "10", "It turns green at 5 s and stays so for 10 s.", "10"),
        (HOW_LONG, "10", "It is green from 0:05 to 0:15, so for 10 seconds.", "10"),
        (HOW_LONG, "10", "It is green from 0:10 to 0:20.", None),
        (WHEN, "10", "The lamp turns green at 10 s. The lamp turns blue at 20 s.", "10"),
        (WHEN, "10", "The 2 lamps turn green at 10 seconds.", "10"),
        (WHEN, "10", "At 0 seconds, the lamp is red. At 10 seconds, the lamp turns green.", "10"),
        (WHEN, "10", "0:00: red\n0:10: green", None),
        ("How long after 0:05 does it open?", "3", "It opens 3 seconds after 0:05.", "3"),
        (WHEN, "10", "In this 30-second video, it turns green at 10 seconds.", "10"),
        ("灯在第几秒变绿？", "10", "在第10秒。", "10"),
        ("Each time the bell rings, what number is shown?", "7", "At 5 seconds it shows 7.", "7"),
        ("How long is the rope?", "5", "It is 5 m long.", "5"),
        ("How long is it green, in frames?", "30", "30 frames (1 second)", "30"),
        ("When does the lamp turn green?", "at the end", "At the end.", "at the end"),
    ],
)
def test_a_time_is_read_in_the_questions_unit(tmp_path, text, key, reply, reading):
    assert ask(tmp_path, text, key).read_reply(reply) == reading


@pytest.mark.parametrize(
    "text",
    [
        "How many times does it blink?",
        "How many times does it blink in the first 20 seconds?",
        "When is it lit, and how many times?",
        "How many blinks are there per second?",
        "What is the number of blinks?",
    ],
)
def test_a_time_is_no_count(text):
    replies = ["At 10 seconds.", "It blinks for 10 seconds.", "10 s", "0:10", "It blinks 3 times, for 10 seconds."]
    assert [stated_number(reply, text) for reply in replies] == [None, None, None, None, "3"]


PIECES = [*"015:.,-/ sm秒分", " minute", " hours", "a", "half", " and ", "at ", "second ", "th", "9" * 40, "twice"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from([WHEN, MINUTES]))
def test_any_reply_is_a_number_or_unread(reply, text):
    assert (value := TimeReader(text).read(reply)) is None or float(value) == float(number(value) or value)


@pytest.mark.parametrize("piece", ["at 1 minute and ", "1", "1.", "0:", "about "])
def test_a_reply_that_loops_is_read_quickly(piece):
    start = time.process_time()
    TimeReader(WHEN).read(piece * 5000)
    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    ("text", "key", "target"),
    [
        (WHEN, "[00:10, 00:20]", "[00:10, 00:20]"),
        (WHEN, "00:20", "00:20"),
        ("Describe it.", '{"door": "open", "cups": [1, 2]}', '{"door": "open", "cups": [1, 2]}'),
        ("Describe it.", "The door opens at 0:07.\nAnna's dog stays.", "The door opens at 0:07.\nAnna's dog stays."),
        ("Who enters?", "<think>A hat.</think><answer>Dr. Lee</answer>", "Dr. Lee"),
        ("What is the code?", "007", "007"),
        ("How many cakes are left?", "1/3", "1/3"),
        ("How many boxes?", "<answer>4</answer>", "4"),
        ("How many boxes?", "4 boxes", "4"),
        ("Is it open?", "Yes", "Yes"),
        ("Is it open?", "TRUE", "yes"),
        ("Is it open?", "0", "no"),
        ("Is it open?", "No, it stays shut.", "no"),
    ],
)
def test_a_key_is_trained_on_as_written_unless_the_prompt_asks_for_less(tmp_path, text, key, target):
    question = ask(tmp_path, text, key)
    write_prepared(tmp_path / "prepared.jsonl", [question])
    (stored,) = read_prepared(tmp_path / "prepared.jsonl")
    assert (question.target, stored.target) == (target, target)
    assert stored.read_reply(target) == question.answer


def test_an_option_is_trained_on_as_its_letter(tmp_path):
    assert ask(tmp_path, WHEN, "0:20", choices=["0:10", "0:20"]).target == "B"

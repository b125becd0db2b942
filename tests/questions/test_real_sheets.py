"""Question sheets and replies as people and models really write them."""

import json
import time
from itertools import product

import pytest
from conftest import DATA
from hypothesis import given
from hypothesis import strategies as st

import s3t
from s3t.benchmarks import find_benchmark
from s3t.questions.replies import stated_number
from s3t.questions.replies.phrases import OptionReader, PhraseReader, YesOrNoReader
from s3t.questions.text import number

CASES = DATA / "cases"
PIECES = [
    *" -/.,1",
    " and ",
    "a ",
    "0",
    "one",
    "half",
    " hundred",
    " point ",
    "twenty",
    " thirds",
    "十",
    "万",
    "零",
    "负",
    "٣",
    "A",
    "no",
]
read = find_benchmark("custom").questions


def right_option(question):
    assert question.prompt.endswith("Answer with the option's letter only.")
    return question.choices["ABCDE".index(question.answer)]


def sheet(tmp_path, *rows):
    (tmp_path / "q.json").write_text(json.dumps([{"video": "a.mp4", "question": "Which?"} | row for row in rows]))
    return tmp_path / "q.json"


@pytest.mark.parametrize(
    ("name", "options", "right"),
    [
        ("q_option_columns.csv", "red blue green pink", "blue"),
        ("q_candidates.json", "red blue", "blue"),
        ("q_empty_option.json", "red blue green", "blue"),
        ("q_keyed_options.json", "red blue", "red"),
        ("q_inline_options.json", "red blue", "blue"),
        ("q_index_answer.json", "red blue green", "red"),
        ("q_numpy_options.csv", "red blue green", "blue"),
    ],
)
def test_options_are_found_in_the_cases(name, options, right):
    (question,) = read(CASES / name)
    assert (question.choices, right_option(question), question.groups) == (tuple(options.split()), right, {})
    assert question.prompt.startswith("Which?\n(A) red\n(B) blue\n")


@pytest.mark.parametrize(
    "row",
    [
        {"a0": "red", "a1": "blue", "a2": "green", "answer": 1},
        {"option1": "red", "option2": "blue", "option3": "green", "answer": 2},
        {"Choice A": "red", "Choice B": "", "Choice C": "blue", "answer": "C"},
        {"choices": ["B. blue", "A. red"], "answer": "B"},
        {"choices": "{'b': 'blue', 'a': 'red'}", "answer": "b"},
        {"choices": "red||blue", "answer": "C"},
        {"choices": "A) red, B) blue", "answer": "Option B"},
        {"choices": "[red, blue]", "answer": "blue"},
        {"choices": ["red", "blue"], "answer": 2},
        {"question": "Which: (a) red or (b) blue", "answer": "b"},
        {"question": "Which?\nOptions:\nA: red\nB: blue\nBe brief.", "answer": "B. blue"},
    ],
)
def test_options_in_other_forms(tmp_path, row):
    (question,) = read(sheet(tmp_path, row))
    assert (question.choices[0], right_option(question)) == ("red", "blue")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"choices": ["red", "blue", "green"], "answer": 1}], "row 1: .* from 0 or from 1. Write each answer as"),
        (
            [{"choices": ["red", "blue"], "answer": key} for key in (0, "red")]
            + [{"choices": ["1", "3"], "answer": 1}],
            "row 3: .*text or its number",
        ),
        ([{"choices": ["red", "", "blue"], "answer": "B"}], "neither one of the choices"),
        ([{"picks": ["red", "blue"], "answer": "B"}], "'picks' may hold options"),
        ([{"distractors": "red", "answer": "blue"}], "'distractors' may hold options"),
        ([{"question": "Which?\nA. blue\nB. red", "choices": ["red", "blue"], "answer": "B"}], "in another order"),
    ],
)
def test_what_could_mean_two_things_is_refused(tmp_path, rows, words):
    with pytest.raises(s3t.S3TError, match=words):
        read(sheet(tmp_path, *rows))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("quote.csv", "row 2: .*Close the quote"),
        ("de.csv", "row 2: '1.200' .* 1200"),
        ("surrogate.json", "row 1: .*half"),
    ],
)
def test_the_refusals_among_the_cases(name, words):
    with pytest.raises(s3t.S3TError, match=words):
        read(CASES / name)


def test_labels_in_a_question_need_not_be_options(tmp_path):
    (question,) = read(sheet(tmp_path, {"question": "How many go from (A) the table to (B) the sink?", "answer": 2}))
    assert (question.choices, question.answer) == ((), "2")


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_reply_crashes_a_reader(reply):
    assert (value := stated_number(reply)) is None or number(value) == value
    assert (OptionReader("", ["1/2", "(", "not a"]).read(reply), YesOrNoReader().read(reply)) in product(
        [*"ABC", None], ("yes", "no", None)
    )


def test_a_quote_that_a_later_row_closes_is_refused_too(tmp_path):
    (tmp_path / "q.csv").write_text('video,question,answer,notes\n1.mp4,Why?,3,"blurry\n2.mp4,Why?,4,about 5"\n')
    with pytest.raises(s3t.S3TError, match="row 2: a quote opens here"):
        read(tmp_path / "q.csv")


def test_another_encoding_is_read_and_named(caplog, tmp_path):
    assert (read(CASES / "cp1251.csv")[0].text, "Windows-1251" in caplog.text) == ("Сколько чашек?", True)
    read(CASES / "mixed.csv")
    assert "mixed.csv is not UTF-8, and is read as" in caplog.text
    (tmp_path / "q.csv").write_text("video,question,answer\na.mp4,±×→⊂ 😀😀 β,3", encoding="utf-8")
    assert read(tmp_path / "q.csv")[0].text == "±×→⊂ 😀😀 β"


@pytest.mark.parametrize(
    ("questions", "replies", "right"),
    [
        ("replies_questions.json", "replies.jsonl", "3 3 3 3 3 3 0.5 B B B B B - B yes cup cup"),
        ("extract.csv", "extract.jsonl", "3 120 2000 3 - - none - - 3 red A"),
    ],
)
def test_the_replies_among_the_cases(tmp_path, questions, replies, right):
    records = s3t.evaluate("custom", CASES / questions, tmp_path, responses=CASES / replies).records
    assert [each["prediction"] or "-" for each in records] == right.split()


NUMBERS = {
    "3": [
        "有三个杯子。",
        "答案：3",
        "It is 2. Wait, it is 3.",
        "Not 4, but 3.",
        "2 + 1 = 3",
        "I count 2, actually 3.",
        "3 out of 5",
        "2. No, 3.",
        "3 of 5",
        "第十二秒有三个",
        "Once the lid is off I see 3",
    ],
    "2.5": ["two and a half", "2½", r"\boxed{\frac{5}{2}}", "two point five", "2 1/2"],
    "1205": ["one thousand two hundred and five", "一千二百零五"],
    "24": ["two dozen", "二十四个", "1. I look.\n2. I count twenty-four."],
    "0": ["There are no cups.", "none"],
    None: [
        "3 or 4",
        "3-4",
        "It is not 3.",
        "more than 3",
        "3. Wait, that is wrong.",
        "2 red and 3 blue",
        "<think>3",
        "3, 4 or 5",
        "half of the 6 cups",
        "3 people wait near 2 doors",
        "A total of 5 cups stood there for a while, and 2 fell",
    ],
}
LETTERS = {
    "B": [
        "It's not A, it's B.",
        "我选B。",
        "A is wrong, so B.",
        "The blue one, not the red one.",
        "<|begin_of_box|>B<|end_of_box|>",
    ],
    "C": ["not moving", "It is not moving.", "The answer is (C), because A is red."],
    None: [
        "Not B.",
        "A, B",
        "It isn't red.",
        "I can't tell whether the answer is A.",
        "A. red?\nB. blue?",
        "Red or blue",
    ],
}
YES_OR_NO = {
    "yes": ["是的。", "Yes it does", "No. Wait, yes.", "There is no doubt, so yes."],
    "no": ["不是", "That is not true.", "No, it stays shut."],
    None: ["No cup falls.", "Yes and no.", "yes or no"],
}
PHRASES = {
    "red": ["Final answer: **Red**.", "It's red"],
    "blue": ["The ball is blue."],
    None: ["It is not red.", "A red one"],
}


@pytest.mark.parametrize(
    ("reader", "replies"),
    [
        (stated_number, NUMBERS),
        (OptionReader("", ["red", "blue", "not moving"]).read, LETTERS),
        (YesOrNoReader().read, YES_OR_NO),
        (PhraseReader("red").read, PHRASES),
    ],
    ids=["number", "letter", "yes or no", "phrase"],
)
def test_replies_give_what_a_person_would_read_or_nothing(reader, replies):
    expected = {reply: answer for answer, own in replies.items() for reply in own}
    assert {reply: reader(reply) for reply in expected} == expected
    started = time.process_time()
    for loop in ("1", "one hundred ", "<answer>", r"\boxed{", "is not ", " ", "A. ", "\n", "= 1 ", "十"):
        reader(f"x {loop * 20_000} y")
    assert time.process_time() - started < 5


def test_a_published_scorer_stays_and_the_summary_counts_the_difference(cli, tmp_path):
    flags = ["--data", CASES / "mvbench", "--responses", CASES / "mvbench/replies.jsonl", "--out", tmp_path]
    assert "1 of the replies would score differently" in cli("eval", "--benchmark", "mvbench", *flags).out
    assert json.loads((tmp_path / "records.jsonl").read_text())["prediction"] == "A"


def test_compare_notices_two_versions_of_the_extraction(tmp_path):
    for name in ("old", "new"):
        summary = s3t.evaluate(
            "custom", CASES / "extract.csv", tmp_path / name, responses=CASES / "extract.jsonl"
        ).summary
    assert "extraction" not in " ".join(s3t.compare(tmp_path / "old", tmp_path / "new").notes)
    del summary["extraction"]
    (tmp_path / "old/summary.json").write_text(json.dumps(summary))
    assert "versions of the extraction (1 and 5)" in " ".join(s3t.compare(tmp_path / "old", tmp_path / "new").notes)

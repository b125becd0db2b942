import csv
import json

import pytest
from benchmark_stand_ins import (
    HEADER,
    ROWS,
    STAND_INS,
    TEMPCOMPASS,
    put,
    table,
)
from conftest import DATA, lines

import s3t
from s3t.analysis.probing import reported_count
from s3t.benchmarks import find_benchmark
from s3t.benchmarks.vstat import without_reasoning

OFFICIAL = lines(DATA / "vstat_scores.jsonl")


def read(name, root, **options):
    STAND_INS[name](root)
    return find_benchmark(name).questions(root, **options)


def predictions(name, question, replies):
    return {reply: find_benchmark(name).extract(question, reply) for reply in replies}


def test_vstat_equals_the_official_scorer_on_every_row(cli, tmp_path):
    put(tmp_path / "qa.json", {"all": [each["row"] for each in OFFICIAL]})
    replies = [json.dumps({"index": index, "response": each["response"]}) for index, each in enumerate(OFFICIAL)]
    (tmp_path / "replies.jsonl").write_text("\n".join(reversed(replies)))
    files = ["--data", tmp_path / "qa.json", "--responses", tmp_path / "replies.jsonl", "--out", tmp_path / "out"]
    cli("eval", "--benchmark", "vstat", *files)
    for record, expected in zip(lines(tmp_path / "out/records.jsonl"), OFFICIAL, strict=True):
        assert (record["prompt"], record["score"]) == (expected["prompt"], pytest.approx(expected["score"])), expected[
            "id"
        ]


def test_vstat_axes_sources_and_subset(tmp_path):
    lego, soccer, dice = read("vstat", tmp_path)
    assert lego.groups == {"structure": "dictionary", "source": "youtube", "subset": "youtube cumulative-state"}
    assert ("subset" in soccer.groups, dice.groups["source"]) == (False, "synthetic")
    chosen = find_benchmark("vstat").questions(tmp_path, subset_tasks=["soccer", "dice"])
    assert ["subset" in question.groups for question in chosen] == [False, True, False]
    assert find_benchmark("vstat").extract(lego, "<think>7</think>3<analysis>9</analysis>") == "3"


def test_mvbench(tmp_path):
    count, sequence, episode = read("mvbench", tmp_path)
    assert count.prompt == "Question:How many?\nOption:\n(A) 3\n(B) 2\n(C) 4\nOnly give the best option.\n"
    assert (count.answer, count.span, sequence.span, episode.fps) == ("B", None, (1, 2), 3)
    expected = {"B. 2": "B", "(b) or c": "B", "2": None, "Based on it": None, "It is a dog, so C": "A"}
    assert predictions("mvbench", count, expected) == expected
    (tmp_path / "video/star/Charades_v1_480").rename(tmp_path / "video/star/Charades_segment")
    (cut,) = find_benchmark("mvbench").questions(tmp_path, tasks=["action_sequence"])
    assert (cut.span, cut.path.exists(), cut.index) == (None, True, 1)


def test_tempcompass(tmp_path):
    questions = choice, yes_no, caption = read("tempcompass", tmp_path / "hub")
    assert (choice.prompt[-39:], yes_no.prompt) == (
        "t\nPlease directly give the best option:",
        "Does it move?\nPlease answer yes or no:",
    )
    assert [question.answer for question in questions] == ["B", "no", "B"]
    for question, expected in (
        (choice, {"B. a cat": "B", "B": "B", "A) x": "A", "(B)": None, "b": None, "Because": None}),
        (yes_no, {"Not sure": "no", " Yes.": "yes", "I think yes": None}),
        (
            caption,
            {
                "Caption B: It sits.": "B",
                "It runs.": "A",
                "(1) It sits.": "B",
                "Caption A.": "A",
                "B": "B",
                "B. x": None,
            },
        ),
    ):
        assert predictions("tempcompass", question, expected) == expected
    for task, row in TEMPCOMPASS.items():
        put(tmp_path / f"github/questions/{task}.json", {"1_reverse": {"action": [row]}})
    from_json = find_benchmark("tempcompass").questions(tmp_path / "github")
    assert [(each.prompt, each.answer, each.groups) for each in from_json] == [
        (q.prompt, q.answer, q.groups) for q in questions
    ]


def test_mmvu(tmp_path):
    (question,) = read("mmvu", tmp_path)
    assert (question.index, question.video) == (1, "videos/Art/0.mp4")
    assert question.prompt.startswith(
        "\nQuestion: Which?\nA: oil\nB: ink\nC: chalk\nD: clay\nE: wax\n\nDo not generate"
    )


def test_vetbench(tmp_path):
    expected = {"Answer: middle (A)": "B", r"$\boxed{<C>}$": "C", r"\boxed{\text{a}}": "A", r"\boxed{A. Left}": "A"}
    expected |= {"I choose C, not (A)": "C", "(b)": "B", "c.": "C", "Answer: B": None, "B. Middle": None}
    assert predictions("vetbench", read("vetbench", tmp_path)[0], expected) == expected


def test_a_bad_row_is_named(tmp_path):
    put(tmp_path / "qa.json", {"dice": [{"video_path": "a.mp4", "question": "?", "answer": 1}, {"question": "?"}]})
    with pytest.raises(s3t.S3TError, match="task dice, row 2: the field 'video_path' is missing"):
        find_benchmark("vstat").questions(tmp_path / "qa.json")


OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAVED_AS = {
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.tsv": table(delimiter="\t").encode("utf-16"),
    "windows.csv": table(delimiter=";").encode("cp1252"),
    "mac.csv": table(lineterminator="\r").encode(),
    "header.csv": table([" Video ", "QUESTION", "Answer ", "Choices", "Room"], quoting=csv.QUOTE_ALL).encode(),
    "title.csv": f"My questions;;\n\nsep=;\n{table(delimiter=';')}".encode(),
    "gaps.csv": table([*HEADER, ""], [[], ROWS[0], [""] * 6, [*ROWS[1], ""], []]).encode(),
    "spelling.csv": table(
        rows=[["clips\\é.mp4", ROWS[0][1], "3,0", "", "café"], [*ROWS[1][:2], "b", "['blue', 'red']", "hall"]]
    ).encode(),
    "list.json": json.dumps(
        [OBJECTS[0] | {"answer": 3.0, "choices": None}, OBJECTS[1] | {"choices": ["blue", "red"]}]
    ).encode(),
    "wrapped.json": json.dumps({"questions": OBJECTS}, indent=2).encode("utf-16"),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, OBJECTS)).encode("utf-8-sig"),
}


def custom(folder, name, data):
    (folder / name).write_bytes(data)
    return find_benchmark("custom").questions(folder / name)


@pytest.mark.parametrize("name", SAVED_AS)
def test_own_questions_as_people_save_them(tmp_path, name):
    clean = custom(tmp_path, "clean.csv", table().encode())
    assert [(question.answer, question.groups) for question in clean] == [
        ("3", {"room": "café"}),
        ("B", {"room": "hall"}),
    ]
    assert custom(tmp_path, name, SAVED_AS[name]) == clean


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("video,question\na.mp4,Why?", "no column for the answer. It has 'video', 'question'"),
        ("title\nvideo,question,answer\na.mp4,Why?,1\n\nb.mp4,Why?,", "row 5: 'answer' is empty"),
        ("video,question,answer\na.mp4,Red, or blue?,red", "row 2: it has more cells"),
        ("video,question,answer,choices\na.mp4,Why?,green,red|blue", "row 2: the answer 'green' is neither"),
        ("video,question,answer,choices\na.mp4,Why?,A,B|A", "could mean option A or B"),
        ('video,question,answer\na.mp4,Why?,"1,234"', "decimal comma"),
        ('{"video": "a.mp4"}\n{"video', "line 2 is not valid JSON"),
        ("[{" + '"a": [{' * 5000, "nested more than 32"),
    ],
)
def test_own_questions_are_refused_with_row_and_cause(tmp_path, text, words):
    with pytest.raises(s3t.S3TError, match=words):
        custom(tmp_path, "questions.csv", text.encode())


def test_own_questions_get_sensible_extraction(tmp_path):
    count, colour, yes_no, text = custom(
        tmp_path, "q.csv", table(rows=[*ROWS, ["a", "?", "Yes"], ["a", "?", "The Cup"]]).encode()
    )
    for question, expected in (
        (
            count,
            dict.fromkeys(
                ["three", "3.0", "**3**", "There are Three cups.", "From 5, the answer is 3, not 4", "3. I saw 2 go"],
                "3",
            ),
        ),
        (
            count,
            {"twenty-one": "21", "−2": "-2", "1,000": "1000", "2.50": "2.5", "3-4": None, "someone": None, "30": "30"},
        ),
        (
            colour,
            dict.fromkeys(
                ["**B**", "b", "(B) red", "Red.", "The answer is B.", "B, because a cup moved", "A red one"], "B"
            ),
        ),
        (colour, {"Based on the video": None, "A or B": None, "A. blue": "A", "": None}),
        (yes_no, {"Yes, it does.": "yes", "No.": "no", "Not sure": None}),
        (text, {"cup": "cup", "It is a cup.": "cup"}),
    ):
        assert predictions("custom", question, expected) == expected
    assert (yes_no.answer, text.answer) == ("yes", "cup")


def test_counts_in_free_replies():
    replies = {
        "There are 9 balls: 7 red, 2 blue.": 9,
        "3 red balls, two pink balls.": 5,
        "red, blue, red": 3,
        "Total: 12": 12,
        "10, 10, 10, 10": 10,
        "7 red, 2 blue, 7 red, 2 blue": 9,
        "": 0,
    }
    assert {reply: reported_count(reply) for reply in replies} == replies


def test_unclosed_reasoning_is_kept():
    assert [without_reasoning(text) for text in ("a</think> b", "<think>a")] == ["b", "<think>a"]

"""Question files and replies in the layouts of public data sets and harnesses, and finding their videos."""

import datetime
import json
import shutil
import time
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from conftest import DATA
from pyarrow import parquet

import s3t
from s3t.benchmarks.videos import open_videos
from s3t.questions.file import QuestionFileOptions, read_questions
from s3t.questions.replies import stated_number
from s3t.questions.replies.phrases import OptionReader, YesOrNoReader
from s3t.tables import reading
from s3t.video import load_pool

CASES = DATA / "cases-2"


def read(path, **options):
    return read_questions(path, QuestionFileOptions(**options))[0]


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, value)) if path.suffix == ".jsonl" else json.dumps(value))
    return path


def score(sheet, replies, folder, **options):
    file = write(folder / "replies.jsonl", [{"index": index, "response": each} for index, each in enumerate(replies)])
    return s3t.evaluate("custom", sheet, folder / "out", responses=file, **options)


@pytest.mark.parametrize(
    ("name", "readings"),
    [
        ("reply_picks_doubt_option", "C B"),
        ("reply_answers_then_hedges", "no B"),
        ("reply_states_option_then_names_others", "B A"),
        ("reply_read_as_ruled_out_option", "A"),
        ("reply_count_repeats_questions_number", "3 5 2"),
        ("reply_ends_with_its_choice", "B C"),
    ],
)
def test_the_replies_among_the_cases(name, readings, tmp_path):
    found = s3t.evaluate("custom", CASES / f"{name}.json", tmp_path, responses=CASES / f"{name}_replies.jsonl")
    assert [record["prediction"] for record in found.records] == readings.split()


@pytest.mark.parametrize(
    ("name", "replies", "scores"),
    [
        ("labelled_options.json", ["Caption B", "Caption A"], [1, 0]),
        ("tagged_answers.json", ["4"], [1]),
        ("index_with_number_words.csv", ["A", "C", "B"], [1, 1, 1]),
        ("repeated_option.json", ["Tea", "Yard"], [1, 1]),
        ("repeated_option.json", ["A", "C"], [0, 1]),
        ("empty_choices.json", ["hand saw", "B"], [1, 1]),
        ("list_of_notes.json", ["She waves."], [1]),
        ("video_column.csv", ["2"], [1]),
        ("nested_questions.json", ["2", "B", "yes"], [1, 1, 1]),
        ("keyed_rows.json", ["2", "no"], [1, 1]),
        ("conversations.jsonl", ["3"], [1]),
        ("workbook.xlsx", ["2", "yes"], [1, 1]),
        ("table.parquet", ["B"], [1]),
    ],
)
def test_the_sheets_among_the_cases(name, replies, scores, tmp_path):
    records = score(CASES / name, replies, tmp_path).records
    assert [record["score"] for record in records] == scores
    assert not any("<" in record["prompt"] for record in records)


def test_the_window_and_the_harness_among_the_cases(tmp_path):
    assert read(CASES / "window_columns.json")[0].span == (1, 2.5)
    found = s3t.evaluate(
        "custom", CASES / "harness_questions.json", tmp_path, responses=CASES / "harness_samples.jsonl"
    )
    assert [record["prediction"] for record in found.records] == ["2", "no"]


ROW = {"question": "Which?", "options": ["red", "blue"], "answer": "blue"}
ASKED = "<video>\nWhich?\nA. red\nB. blue"


@pytest.mark.parametrize(
    "document",
    [
        {"a1": {"colour": [ROW]}},
        {"version": 2, "start": "2024-01-01", "data": [{"video_id": "a1", "qa": [ROW]}]},
        {"video": "a1", "questions": [ROW]},
        [{"vid_name": "a1", "q": "Which?", "a0": "red", "a1": "blue", "answer_idx": 1}],
        [{"path": "a1", "problem": "Which?", "options": ["A. red", "B. blue"], "solution": "<answer>B</answer>"}],
        [{"video": "a1", "question": "Which?\nOption 1: red\nOption 2: blue", "answer": "Option 2: blue"}],
        [ROW | {"video": "a1", "options": [{"choice_id": 0, "choice": "red"}, {"choice_id": 1, "choice": "blue"}]}],
        [{"video": "a1", "conversations": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": "Answer: B"}]}],
        [{"videos": ["a1"], "query": ASKED, "response": "<think>Not A.</think>B"}],
        [{"videos": ["a1"], "instruction": ASKED, "output": "The answer is B."}],
        [
            {
                "messages": [
                    {"role": "user", "content": [{"type": "video", "video": "a1"}, {"type": "text", "text": ASKED}]},
                    {"role": "assistant", "content": [{"type": "text", "text": "B. blue"}]},
                ]
            }
        ],
    ],
)
def test_other_layouts_give_the_same_question(document, tmp_path):
    (question,) = read(write(tmp_path / "q.json", document))
    assert (question.video, question.text, question.answer) == ("a1", "Which?\n(A) red\n(B) blue", "B")


def numeric_rows(pairs):
    return [{"video": "a", "question": "How many?", "options": list(options), "answer": key} for options, key in pairs]


def test_the_file_decides_between_an_options_text_and_its_number(tmp_path):
    def letters(*pairs, name="answer"):
        rows = [{name if key == "answer" else key: cell for key, cell in row.items()} for row in numeric_rows(pairs)]
        return "".join(question.answer for question in read(write(tmp_path / "q.json", rows)))

    assert letters(("213", "1"), ("314", "4")) == "BC"
    assert letters(("213", 1), ("314", 0)) == "BA"
    assert letters(("213", 1), ("314", 3), ("564", 2)) == "ACB"
    either = [("201", 1), ("120", 0)] * 10
    with pytest.raises(s3t.S3TError, match="text or its number"):
        letters(*either)
    assert letters(*either, name="answer_index") == "BA" * 10


def test_broken_rows_are_listed_together_and_can_be_left_out(tmp_path):
    sheet = tmp_path / "q.csv"
    sheet.write_text(
        "video,question,answer,choices\na,Why?,,\nb,How many?,2,\nc,Which?,pink,red|blue\nd,Red, blue?,x,y"
    )
    with pytest.raises(s3t.S3TError, match=r"(?s)3 of the 4 rows.*--skip-missing.*row 2: .*row 4: .*row 5: "):
        score(sheet, "1234", tmp_path)
    found = score(sheet, "1234", tmp_path, skip_missing=True)
    assert [(record["index"], record["score"]) for record in found.records] == [(1, 1)]
    assert found.summary["left_out"] == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.csv", "Index;Prediction\n1;no\n0;2"),
        ("r.json", '{"q8": {"response": "no"}, "q7": {"response": "2"}}'),
        ("r.jsonl", '{"doc_id": 0, "resps": [["2"]]}\n{"doc_id": 1, "resps": [["no"]]}'),
        ("r.json", '[{"doc_id": 1, "doc": {"id": "q7"}, "pred": 2}, {"doc_id": 0, "doc": {"id": "q8"}, "pred": "no"}]'),
    ],
)
def test_replies_come_in_any_table(name, text, tmp_path):
    (tmp_path / "q.csv").write_text("id,video,question,answer\nq7,a,How many?,2\nq8,a,Is it lit?,no")
    (tmp_path / name).write_text(text)
    found = s3t.evaluate("custom", tmp_path / "q.csv", tmp_path / "out", responses=tmp_path / name)
    assert [record["prediction"] for record in found.records] == ["2", "no"]


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for line in (["My questions"], [], ["Video", "Question", "Answer", "Start", "End"]):
        book.active.append(line)
    book.active.append([70412, "How many?", 2.0, datetime.time(1, 5), datetime.time(0, 1, 10)])
    book.active["D4"].number_format = "h:mm"
    book.save(tmp_path / "q.xlsx")
    (question,) = read(tmp_path / "q.xlsx")
    assert (question.video, question.answer, question.span) == ("70412", "2", (65, 70))
    (tmp_path / "bad.xlsx").write_text("video,question,answer")
    with pytest.raises(s3t.S3TError, match="can't be read as a workbook"):
        read(tmp_path / "bad.xlsx")


def test_a_table_past_the_limits_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 2**20)
    monkeypatch.setattr(reading, "MAX_ROWS", 5000)
    with zipfile.ZipFile(tmp_path / "q.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2**21)
    parquet.write_table(pa.table({"question": ["x" * 1000] * 4000}), tmp_path / "q.parquet")
    (tmp_path / "q.csv").write_text("video,question,answer\n" + "a,b,c\n" * 5001)
    for name in ("q.xlsx", "q.parquet", "q.csv"):
        with pytest.raises(s3t.S3TError, match="too large: the limit"):
            read(tmp_path / name)


def test_reading_takes_linear_time(tmp_path):
    def seconds(count):
        rows = (f"{row},Which of {row}?,{row % 2},red {row},blue" for row in range(count))
        (tmp_path / "q.csv").write_text("\n".join(["video,question,answer,a0,a1", *rows]))
        started = time.process_time()
        assert len(read(tmp_path / "q.csv")) == count
        return time.process_time() - started

    assert seconds(10_000) < 25 * seconds(1000)


@pytest.mark.parametrize(
    ("sheet", "videos"),
    [
        ("ids/questions.csv", ["ids/70412.mp4", "ids/70413.mp4"]),
        ("sub/questions.json", ["sub/videos/count_1.mp4"]),
        ("ending/questions.json", ["ending/v_ab1.mkv"]),
        ("studio/export.csv", ["studio/bench.mp4"]),
    ],
)
def test_the_videos_among_the_cases_are_found(sheet, videos):
    assert [clip.path for clip, _ in open_videos(read(CASES / sheet))] == [CASES / each for each in videos]


def test_a_list_of_pictures_is_the_clip_in_its_order(tmp_path):
    ((clip, _),) = open_videos(read(CASES / "frame_list.json"))
    whole = s3t.video.open_clip(CASES / "stills", fps=2)
    assert (clip.frames(range(4)) == whole.frames(range(4))).all() and clip.duration == 2
    backwards = [{"video": [str(CASES / f"stills/f{index}.jpg") for index in (3, 0, 3)], "fps": 2}]
    (clip,) = load_pool(write(tmp_path / "list.json", backwards))
    assert (clip.frames(range(3)) == whole.frames([3, 0, 3])).all()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["file://FOLDER/cam%201/a.mp4"], "cam 1/a.mp4"),
        (["D:\\old\\cam 2\\a.avi"], "cam 2/a.mp4"),
        (["https://example.org/set/resolve/main/b.mp4?download=1"], "b.mp4"),
        (["/data/local-files/?d=cam%202/a.mp4"], "cam 2/a.mp4"),
        (["c.1"], "deep/er/v_c.1.webm"),
        (["cam 3/a.mp4"], "cam 3/a.mp4"),
        (["a"], r"could be .*cam 1/a.mp4 or .*cam 2/a.mp4"),
        (["day1/b.mp4", "day2/b.mp4"], "would both be"),
        (["day1/b.mp4", "b.mp4"], "would both be"),
    ],
)
def test_a_search_finds_one_video_or_names_the_rivals(names, expected, tmp_path):
    folder = tmp_path / "videos"
    for name in ("cam 1/a.mp4", "cam 2/a.mp4", "b.mp4", "b.txt", "deep/er/v_c.1.webm"):
        write(folder / name, "")
    sheet = write(tmp_path / "sheets/q.json", [ROW | {"video": each.replace("FOLDER", str(folder))} for each in names])
    if " be" in expected:
        with pytest.raises(s3t.S3TError, match=expected):
            read(sheet, videos=folder)
        assert len(read(sheet, videos=folder, needs_videos=False)) == len(names)
    else:
        assert read(sheet, videos=folder)[0].path == folder / expected


def test_commands_take_the_videos_folder(cli, model, tmp_path):
    sheet = shutil.copy(CASES / "ids/questions.csv", tmp_path)
    quick = ["--model", model, "--frames", 2, "--max-new-tokens", 1]
    commands = [
        ["eval", "--benchmark", "custom", "--data", sheet, *quick, "--out", tmp_path / "scores"],
        ["predict", "--questions", sheet, *quick, "--out", tmp_path / "replies.jsonl"],
    ]
    for command in commands:
        assert "--videos" in cli(*command, status=2).err
        assert "Found 2 videos by searching" in cli(*command, "--videos", CASES / "ids").err
    tune = ["tune", "--questions", sheet, "--clips", sheet, *quick, "--out", tmp_path / "tuned"]
    assert "a verdict needs" in cli(*tune, "--videos", CASES / "ids", status=2).err


OPTIONS = ["panning from left to right", "zooming in", "drawing sword from sheath"]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("[THINK]The answer is A, I guess.[/THINK]B", "B"),
        ("[THINK]The answer is A", None),
        ("The best caption for the video is:\n\n**Caption C: he draws it.** Caption A is about the camera.", "C"),
        ("He is drawing his sword from its sheath. Zooming in would enlarge him.", "C"),
        ("The second option fits.", "B"),
        ("Option 3", "C"),
        ("3", None),
        ("I'm sorry, I can't help with zooming.", None),
        ("It is zooming out.", None),
        ("To decide whether it is zooming in, we look at", None),
        ("A. panning: no\nB. zooming: no\nC. drawing: yes\n\nAnswer: C</s>", "C"),
        ("It might be zooming in.\n\nAnswer: None of the above", None),
        ("The answer is (B).\n\nQuestion: And then?\nThe answer is (A).", "B"),
    ],
)
def test_an_option_is_read_where_a_person_would_look(reply, letter):
    assert OptionReader("", OPTIONS).read(reply) == letter


@pytest.mark.parametrize(
    ("reply", "count"),
    [
        ("Two trays have more than 4 cups: the left one and tray 3.", "2"),
        ("I see 6 trays. Tray 1 has 5 cups. There are 2 trays with more than 4 cups. Need 1 more thing?", "2"),
        ("First I see 6 trays, and 2 hold little.\n\nTherefore, the number of trays is 4.", "4"),
        ("There are 9 trays, and 3 of them have more than 4 cups.", "3"),
        ("There are 6 trays. The video does not provide the cups.", None),
        ("Some trays have more than 4 cups.", None),
    ],
)
def test_a_count_is_told_from_the_questions_own_numbers(reply, count):
    assert stated_number(reply, "How many trays have more than 4 cups?") == count


def test_a_restated_question_is_a_yes_or_a_no():
    replies = ["The left fan is faster than the right.", "The left fan isn't faster than the right one."]
    replies += ["The right fan is faster than the left.", "The left fan may be faster than the right."]
    reader = YesOrNoReader("Is the left fan faster than the right?")
    assert [reader.read(each) for each in replies] == ["yes", "no", None, None]

"""Which column of a sheet is taken for what, and how its keys are read."""

import json

import pytest
from conftest import lines

import s3t
from s3t.benchmarks import benchmark_of_file, find_benchmark
from s3t.questions.file import QuestionFileOptions, write_prepared
from s3t.video.listfile import read_list


def sheet(tmp_path, names, cells):
    (tmp_path / "q.csv").write_text(f"video,question,answer,{names}\na.mp4,How many?,1,{cells}")
    return tmp_path / "q.csv"


def read(path, **columns):
    return find_benchmark("custom").with_options(QuestionFileOptions(columns)).questions(path)


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("1.5", "0:01:02.25", (1.5, 62.25)),
        ('"0,5"', "12 s", (0.5, 12)),
        ("", "3", (0, 3)),
        ("", "", None),
        ("5", "2", "row 2: the start .5. must come before"),
        ("00:00:01:12", "9", "row 2: '00:00:01:12' is not a time"),
        ("-1", "1:75", "is not a time"),
    ],
)
def test_times_in_a_window(tmp_path, start, end, expected):
    path = sheet(tmp_path, "start,end", f"{start},{end}")
    if isinstance(expected, str):
        with pytest.raises(s3t.S3TError, match=expected):
            read(path)
    else:
        (question,) = read(path)
        assert (question.span, question.groups) == (expected, {})


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("offset,length_s", "1,1.5"),
        ("Time in,Time out", "0:01,0:02.5"),
        ("onset_sec,end_sec", "1,2.5"),
        ("video_start,video_end", "1,2.5"),
        ("onset,offset", "1,2.5"),
        ("start,duration", "1,1.5"),
        ("clipBegin,clipStop", "1,2.5"),
        ("From,To", "0:01,0:02.5"),
        ("t_start,t_end", "1,2.5"),
        ("Start (ms),End (ms)", "1000,2500"),
        ("in_point,out_point", "1,2.5"),
    ],
)
def test_windows_under_other_names(tmp_path, names, cells):
    path = sheet(tmp_path, names, cells)
    (question,) = read(path)
    assert (question.span, question.groups) == ((1, 2.5), {})
    (tmp_path / "a.mp4").touch()
    assert read_list(path)[0][0].span == (1, 2.5)


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("start_frame,end_frame", "25,50"),
        ("event_start,event_end", "1,2.5"),
        ("in,out", "1,2"),
        ("t0,t1", "1,2"),
        ("Anfang,Ende", "0:01,0:02"),
        ("offset", "1"),
        ("video_end", "2"),
        ("timestamp", "0:12"),
        ("segment", "1.0-2.5"),
        ("timestamps", '"[1, 2.5]"'),
        ("video_start,clip_start,clip_end", "0,1,2"),
    ],
)
def test_a_likely_window_is_refused_by_name_until_it_has_a_role(tmp_path, names, cells):
    path = sheet(tmp_path, names, cells)
    with pytest.raises(s3t.S3TError, match=f"'{names.split(',')[0]}'.*--column group={names.split(',')[0]}"):
        read(path)
    (question,) = read(path, group=names.split(","))
    assert (question.span, list(question.groups)) == (None, names.lower().split(","))


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("duration", "12.5"),
        ("duration,length", "1:05,3"),
        ("video_id,segment_id", "12-34,1-2"),
        ("people_in,people_out", "1,2"),
        ("from,to", "sink,table"),
        ("segment,time", "3,morning"),
        ("cups_at_start,lead_time", "3,12.5"),
        ("start_date,stop", "01.02.2024,Main Street"),
    ],
)
def test_other_columns_stay_groups(tmp_path, names, cells):
    (question,) = read(sheet(tmp_path, names, cells))
    assert (question.span, question.groups) == (None, dict(zip(names.split(","), cells.split(","), strict=True)))


def test_roles_can_be_given(tmp_path):
    assert read(sheet(tmp_path, "a1,b1", "1,2.5"), start="a1", end="B1")[0].span == (1, 2.5)
    assert read(sheet(tmp_path, "wann,wie lang", "1,1.5"), start="wann", duration="wie lang")[0].span == (1, 2.5)
    assert read(sheet(tmp_path, "segment", "0:01 - 0:02.5"), window="segment")[0].span == (1, 2.5)
    (tmp_path / "q.json").write_text(json.dumps([{"video": "a.mp4", "question": "Why?", "answer": 1, "ts": [1, 2.5]}]))
    assert read(tmp_path / "q.json", window="ts")[0].span == (1, 2.5)
    roles = {"answer": "gold", "choices": ["left", "right"], "group": "start"}
    (question,) = read(sheet(tmp_path, "gold,left,right,start", "blue,red,blue,x"), **roles)
    assert (question.choices, question.answer, question.groups) == (("red", "blue"), "B", {"start": "x"})


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"start": "frist"}, "'frist'.*Did you mean 'first'"),
        ({"begin": "first"}, "Unknown column role 'begin'"),
        ({"start": "first", "end": "first"}, "two roles"),
        ({"start": ["first", "last_frame"]}, "Name one"),
        ({"start": "first", "end": "last_frame"}, "row 2: 'last_frame' counts frames"),
    ],
)
def test_mistakes_in_roles(tmp_path, columns, words):
    with pytest.raises(s3t.S3TError, match=words):
        read(sheet(tmp_path, "first,last_frame", "1,50"), **columns)


def test_the_commands_take_roles_and_say_what_they_took(cli, model, clips, tmp_path):
    (tmp_path / "q.csv").write_text(f"id,film,ask,gold,answer,room,a,b\n9,{clips[0].path},Which?,red,7,hall,red,blue")
    roles = ["--column", "video=film", "--column", "question=ask", "--column", "answer=gold"]
    replies = tmp_path / "replies.jsonl"
    quick = ["--model", model, "--frames", 2, "--max-new-tokens", 1]
    commands = [
        ["predict", "--questions", tmp_path / "q.csv", *quick, "--out", replies],
        [
            "eval",
            "--benchmark",
            "custom",
            "--data",
            tmp_path / "q.csv",
            "--responses",
            replies,
            "--out",
            tmp_path / "e",
        ],
    ]
    said = "video = 'film'; question = 'ask'; answer = 'gold'; group = 'room'; choices = 'a', 'b'."
    for command in commands:
        assert "--column video=NAME" in cli(*command, status=2).err
        assert f"{said} Unused: 'id', 'answer'." in cli(*command, *roles).err
    assert lines(tmp_path / "e/records.jsonl")[0]["answer"] == "A"
    tune = ["tune", "--questions", tmp_path / "q.csv", "--clips", tmp_path / "q.csv", *quick, "--out", tmp_path / "t"]
    assert all(words in cli(*tune, *roles, status=2).err for words in (said, "a verdict needs"))
    assert "ROLE=NAME" in cli(*commands[0], "--column", "film", status=2).err
    fixed = ["eval", "--benchmark", "vstat", "--responses", replies, "--out", tmp_path / "v", *roles]
    assert "fixed layout" in cli(*fixed, status=2).err


@pytest.mark.parametrize(
    ("question", "key", "right", "wrong"),
    [
        ("Is the door open?", "T", "Yes", "No"),
        ("Is the door open?", "n", "No, it is shut.", "Yes"),
        ("The door opens.", "F", "F", "True"),
        ("True or false: the man who enters leaves?", "T", "True", "no"),
        ("Does the cup fall?", "1", "Yes", "0"),
        ("Does the cup fall?", "No, it stays put.", "No", "Yes"),
        ("How many boxes are moved?", "4 boxes", "4", "5 boxes"),
        ("How often does it blink?", "three times", "3", "2"),
        ("How many cups are left?", "no cups", "0", "1"),
        ("Count the boxes.", "4 boxes", "four", "3"),
        ("Which letter is shown?", "T", "T", "Yes"),
        ("Can you count the cups?", "1", "one", "Yes"),
        ("What is on the table?", "2 cups", "2 cups", "2 plates"),
        ("How many red and how many blue?", "2 red and 3 blue", "2 red and 3 blue", "2"),
    ],
)
def test_a_key_is_read_as_a_reply_would_be(tmp_path, question, key, right, wrong):
    rows = [{"video": f"{name}.mp4", "question": question, "answer": key} for name in "ab"]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    replies = [json.dumps({"index": index, "response": reply}) for index, reply in enumerate((right, wrong))]
    (tmp_path / "r.jsonl").write_text("\n".join(replies))
    records = s3t.evaluate("custom", tmp_path / "q.json", tmp_path / "out", responses=tmp_path / "r.jsonl").records
    assert [record["score"] for record in records] == [1, 0]


def test_prepared_questions_come_back_exactly(generated, tmp_path):
    own = read(sheet(tmp_path, "start,choices,fps,room", "2,1|2,5,hall"))
    questions = [*own, *find_benchmark("stategen").questions(generated)]
    write_prepared(path := tmp_path / "elsewhere/prepared.jsonl", questions)
    assert benchmark_of_file(path).questions(path) == questions

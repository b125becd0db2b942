"""Every field of a table is used, reported or refused, whatever its layout and format."""

import csv
import datetime
import json
import logging
import re
import shlex
import zipfile
from copy import deepcopy
from itertools import groupby
from random import Random

import openpyxl
import pyarrow as pa
import pytest
from films import film
from pyarrow import parquet

import s3t
from s3t.cli.common import columns_from
from s3t.questions.file import QuestionFileOptions, read_questions
from s3t.video.listfile import read_list

WORDS = ["red", "blue", "green", "café", "up, down", 'the "big" one', "left; right"]
SEEDS = range(8)


def read(path, **columns):
    return read_questions(path, QuestionFileOptions(columns))[0]


def meaning(questions):
    return [(each.video, each.span, each.prompt, each.answer, each.task) for each in questions]


def draw_rows(seed):
    """Questions that share their video, window and task in runs, so that they can be nested."""
    random = Random(seed)
    rows = []
    for clip in range(random.randint(2, 4)):
        start = random.randrange(400) / 2
        shared = {"video": f"{clip}.mp4", "start": start, "end": start + random.randint(1, 99), "task": f"t{clip % 2}"}
        for _ in range(random.randint(1, 3)):
            choices = random.sample(WORDS, 3)
            rows.append(
                shared | {"question": f"Which is {len(rows)}?", "choices": choices, "answer": choices[clip % 3]}
            )
    return rows


def without(row, *names):
    return {name: cell for name, cell in row.items() if name not in names}


def under_their_clip(rows):
    shared = ("video", "start", "end", "task")
    runs = groupby(rows, lambda row: {name: row[name] for name in shared})
    return [clip | {"questions": [without(row, *shared) for row in own]} for clip, own in runs]


def with_follow_ups(rows):
    return [
        without(clip, "questions") | clip["questions"][0] | {"followups": clip["questions"][1:]}
        for clip in under_their_clip(rows)
    ]


def as_conversations(rows):
    """One for each task, with another video in most turns."""
    conversations = []
    for task, own in groupby(rows, lambda row: row["task"]):
        turns, shown = [], None
        for row in own:
            video = {"type": "video", "video": row["video"], "video_start": row["start"], "video_end": row["end"]}
            options = "".join(f"\n{letter}. {text}" for letter, text in zip("ABC", row["choices"], strict=True))
            content = [*([video] if video != shown else []), {"type": "text", "text": row["question"] + options}]
            turns += [{"role": "user", "content": content}, {"role": "assistant", "content": row["answer"]}]
            shown = video
        conversations.append({"task": task, "messages": turns})
    return conversations


def each_row(change, *replaced):
    return lambda rows: [without(row, *replaced) | change(row) for row in rows]


def labelled_backwards(row):
    options = [{"label": letter, "text": text} for letter, text in zip("ABC", row["choices"], strict=True)]
    return {"options": options[::-1], "answer": "ABC"[row["choices"].index(row["answer"])]}


def in_minutes_and_seconds(row):
    parts = {edge: divmod(row[edge], 60) for edge in ("start", "end")}
    return {f"{edge}_{unit}": part for edge in parts for unit, part in zip(("min", "sec"), parts[edge], strict=True)}


FLAT = {
    "flat": list,
    "a column for each option": each_row(lambda row: dict(zip("ABC", row["choices"], strict=True)), "choices"),
    "minutes and seconds": each_row(in_minutes_and_seconds, "start", "end"),
    "two units": each_row(lambda row: {"start_ms": 1000 * row["start"], "end_ms": 1000 * row["end"]}),
    "alpaca": each_row(lambda row: {"instruction": row["question"], "input": ""}, "question"),
}
NESTED = {
    "under their clip": under_their_clip,
    "follow-ups": with_follow_ups,
    "conversations": as_conversations,
    "labelled options": each_row(labelled_backwards, "choices"),
    "keyed options": each_row(lambda row: {"choices": dict(zip("CBA", row["choices"][::-1], strict=True))}),
    "window in an object": each_row(
        lambda row: {"segment": {"start": row["start"], "end": row["end"]}}, "start", "end"
    ),
    "video in an object": each_row(
        lambda row: {"video": {"path": row["video"], "start": row["start"], "end": row["end"]}}, "start", "end"
    ),
}
JSON_FORMATS = ("json", "jsonl", "keyed.json", "wrapped.json")
FILES = [(layout, ending) for layout in FLAT for ending in ("csv", "tsv", "xlsx")]
FILES += [(layout, ending) for layout in FLAT | NESTED for ending in JSON_FORMATS]
FILES += [(layout, "parquet") for layout in FLAT | NESTED if layout != "conversations"]  # whose turns differ in type


def write(folder, ending, objects):
    path = folder / f"q.{ending}"
    names = list(dict.fromkeys(name for each in objects for name in each))
    cells = [[each.get(name) for name in names] for each in objects]
    lines = [names, *([json.dumps(cell) if isinstance(cell, list) else cell for cell in line] for line in cells)]
    if ending == "xlsx":
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.save(path)
    elif ending == "parquet":
        parquet.write_table(pa.table({name: [each.get(name) for each in objects] for name in names}), path)
    elif ending in ("csv", "tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="," if ending == "csv" else "\t").writerows(lines)
    elif ending == "jsonl":
        path.write_text("\n".join(map(json.dumps, objects)))
    else:
        forms = {"keyed.json": {f"k{number}": each for number, each in enumerate(objects)}}
        forms |= {"json": objects, "wrapped.json": {"version": "1.0", "data": objects}}
        path.write_text(json.dumps(forms[ending], indent=1))
    return path


@pytest.mark.parametrize(("layout", "ending"), FILES)
def test_each_layout_and_format_gives_the_same_questions_and_clips(layout, ending, tmp_path):
    for seed in SEEDS:
        rows = draw_rows(seed)
        path = write(tmp_path, ending, (FLAT | NESTED)[layout](rows))
        found = [
            (each.video, each.span, each.text.split("\n")[0], list(each.choices), each.answer, each.task)
            for each in read(path)
        ]
        assert found == [
            (
                *(row["video"], (row["start"], row["end"]), row["question"], row["choices"]),
                *("ABC"[row["choices"].index(row["answer"])], row["task"]),
            )
            for row in rows
        ]
        (tmp_path / "0.mp4").touch()
        clips = [(entry.name, entry.span) for entry in read_list(path)[0]]
        assert clips == list(dict.fromkeys((video, span) for video, span, *_ in found))


def objects_in(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects_in(child)


HARMLESS = {"annotator": "kim", "difficulty": 3, "source_notes": "It is a little dark."}
HARMFUL = {"second_clip": "other.mp4", "context": "The coin starts on the left.", "next_ask": "What happens next?"}


@pytest.mark.parametrize(("layout", "ending"), FILES)
def test_a_field_that_is_added_anywhere_is_used_reported_or_refused(layout, ending, tmp_path, caplog):
    caplog.set_level(logging.INFO, "s3t")
    for seed in SEEDS:
        random = Random(seed)
        clean = (FLAT | NESTED)[layout](draw_rows(seed))
        before = meaning(read(write(tmp_path, ending, clean)))
        for name, value in random.sample(sorted((HARMLESS | HARMFUL).items()), 3):
            objects = deepcopy(clean)
            random.choice(list(objects_in(objects)))[name] = value
            caplog.clear()
            try:
                after, said = meaning(read(write(tmp_path, ending, objects))), caplog.text
            except s3t.S3TError as error:
                after, said = None, str(error)
            is_used = after and any(str(value) in prompt for _, _, prompt, _, _ in after)
            assert name in said
            assert is_used or after == (before if name in HARMLESS else None)


ROW = {"video": "a.mp4", "question": "How many?", "answer": 2}


@pytest.mark.parametrize(
    ("more", "role", "changed"),
    [
        ({"videos/top/from_timestamp": 1, "videos/top/to_timestamp": 2.5}, "start", {"span": (1, 2.5)}),
        ({"meta": {"evidence": {"start": 1, "end": 2.5}}}, "start", {"span": (1, 2.5)}),
        ({"time reference": "0:01-0:02.5"}, "window", {"span": (1, 2.5)}),
        ({"question_time": 1}, "start", {"span": (1, float("inf"))}),
        ({"other view": "b.mp4"}, "video", {"video": "b.mp4"}),
        ({"hint": "Only the red ones."}, "question", {"text": "How many?\nOnly the red ones."}),
        ({"system": "Count the cups."}, "question", {"text": "How many?\nCount the cups."}),
        ({"picks": [3, "2"]}, "choices", {"answer": "B"}),
    ],
)
def test_a_refusal_gives_the_flags_that_settle_it_either_way(more, role, changed, tmp_path):
    path = write(tmp_path, "json", [ROW | more])
    with pytest.raises(s3t.S3TError, match=f"--column '?{role}=") as refusal:
        read(path)

    def read_with(pattern):
        words = shlex.split(" ".join(re.findall(pattern, str(refusal.value), re.MULTILINE)))
        return read(path, **columns_from(words[1::2]))

    (question,) = read_with(r"If so, pass (.*)\. If not")
    assert {name: getattr(question, name) for name in changed} == changed
    assert meaning(read_with(r"If not, pass (.*)\.$")) == meaning(read(write(tmp_path, "jsonl", [ROW])))


@pytest.mark.parametrize(
    "more",
    [
        {"source": "raw/a.mov", "thumbnail": "a_small.jpg", "video_id": "a"},
        {"system": "You are a helpful assistant.", "context": "kitchen", "original_question": "How many?"},
        {"question_type": "counting things", "explanation": "Two are red.", "notes": "blurry?"},
        {"meta": {"duration": 12.5, "fps": 30, "num_frames": 375, "created_at": "2024-01-01 10:00"}},
    ],
)
def test_fields_that_cant_change_a_result_are_not_refused(more, tmp_path):
    assert meaning(read(write(tmp_path, "json", [ROW | more]))) == meaning(read(write(tmp_path, "jsonl", [ROW])))


def test_a_time_counts_wherever_a_row_has_no_window(tmp_path):
    rows = [ROW | {"start": 1, "end": 2, "timestamp": 1.5}, ROW]
    assert read(write(tmp_path, "json", rows))[0].span == (1, 2)
    for more in ({"segment": {"start": 3, "end": 4}}, {"timestamp": 3}):
        with pytest.raises(s3t.S3TError, match="may hold a time"):
            read(write(tmp_path, "json", [rows[0], ROW | more]))


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"Begin Time - ss.msec": 2.5, "End Time - ss.msec": 8.25}, (2.5, 8.25)),
        ({"Begin Time - hh:mm:ss.ms": "00:00:02.500", "Begin Time - msec": 2500, "End Time - msec": 8250}, (2.5, 8.25)),
        ({"start_hour": 1, "start_min": 0, "start_sec": 5, "end_hour": 1, "end_min": 1, "end_sec": 0}, (3605, 3660)),
        ({"start_min": 1, "start_sec": 75, "end_sec": 200}, "'start_min' and 'start_sec' disagree"),
        ({"start_m": 1, "start_s": 5, "end_m": 2, "end_s": 10}, "'start_m' may hold a time"),
        ({"start (mm.ss)": 1.3, "end (mm.ss)": 2.1}, "several units"),
    ],
)
def test_times_in_several_units(times, expected, tmp_path):
    path = write(tmp_path, "csv", [ROW | times])
    if isinstance(expected, str):
        with pytest.raises(s3t.S3TError, match=expected):
            read(path)
    else:
        assert read(path)[0].span == expected


def test_alpacas_input_is_asked_and_its_history_is_refused(tmp_path):
    row = {"videos": ["a.mp4"], "instruction": "<video>Answer briefly.", "input": "How many?", "output": "2"}
    assert read(write(tmp_path, "json", [row]))[0].text == "Answer briefly.\nHow many?"
    assert read(write(tmp_path, "json", [dict(reversed(row.items()))]))[0].text == "Answer briefly.\nHow many?"
    with pytest.raises(s3t.S3TError, match="'history' may hold more of the question"):
        read(write(tmp_path, "json", [row | {"history": [["Is it lit?", "yes"]]}]))


def test_a_follow_up_takes_neither_the_answer_nor_the_options(tmp_path):
    first = ROW | {"choices": [1, 2], "followups": [{"question": "Why?"}]}
    path = write(tmp_path, "json", [first])
    assert [each.choices for each in read_questions(path, QuestionFileOptions(needs_answers=False))[0]] == [
        ("1", "2"),
        (),
    ]
    with pytest.raises(s3t.S3TError, match="row 2: 'answer' is empty"):
        read(path)


def test_a_column_without_a_header_is_accounted_for(tmp_path):
    (tmp_path / "q.csv").write_text(",video,question,answer,\n0,a.mp4,How many?,2,b.mp4")
    with pytest.raises(s3t.S3TError, match="'column 5' may hold another video"):
        read(tmp_path / "q.csv")


def test_labelled_options_inside_a_cell(tmp_path):
    options = [{"label": "B", "text": "blue"}, {"label": "A", "text": "red"}]
    (question,) = read(write(tmp_path, "csv", [ROW | {"options": options, "answer": "B"}]))
    assert (question.choices, question.answer) == (("red", "blue"), "B")


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    book.active.append(["video", "question", "answer", "Begin", "Stop"])
    book.active.append(["a.mp4", "How many?", 2, datetime.time(0, 1, 10), datetime.timedelta(seconds=80)])
    book.active.append([None, "And then?", 3])
    for cells in ("A2:A3", "D2:D3", "E2:E3"):
        book.active.merge_cells(cells)
    book.active["D2"].number_format = "HH:MM:SS"
    return book


def test_merged_cells_and_clock_times_in_a_workbook(book, tmp_path):
    book.save(tmp_path / "q.xlsx")
    assert [(each.video, each.span) for each in read(tmp_path / "q.xlsx")] == [("a.mp4", (70, 80))] * 2


@pytest.mark.parametrize("saved", [b"", b"0"])
def test_a_formula_without_a_value_breaks_the_rows_that_need_it(book, saved, tmp_path):
    def save():
        book.save(tmp_path / "draft.xlsx")
        with zipfile.ZipFile(tmp_path / "draft.xlsx") as draft, zipfile.ZipFile(tmp_path / "q.xlsx", "w") as final:
            for name in draft.namelist():
                final.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>" + saved + b"</v>", draft.read(name)))
        return tmp_path / "q.xlsx"

    book.active["F1"], book.active["F2"] = "preview", "=HYPERLINK(A2)"
    assert len(read(save())) == 2
    book.active["D2"] = "=E2-5"
    with pytest.raises(s3t.S3TError, match="row 2: 'Begin' has a formula without a value"):
        read(save())


EVENTS = """Observation id\tMedia file\tFPS\tTime offset (s)\tBehavior\tStart (s)\tStop (s)\tDuration (s)
o1\ta.mp4\t4.0\t0\tgroom\t0.500\t2.250\t1.750
o1\ta.mp4\t4.0\t0\tjump\t2.500\t2.500\tNA
"""
SCENES = """film,Scene Number,Start Frame,Start Timecode,Start Time (seconds),End Frame,End Timecode,End Time (seconds)
a.mp4,1,1,00:00:00.000,0.000,8,00:00:02.000,2.000
a.mp4,2,9,00:00:02.000,2.000,16,00:00:04.000,4.000
"""


def test_check_and_track_read_other_tools_tables_and_name_a_broken_row(cli, tmp_path):
    film(tmp_path / "a.mp4", [("red", 4)])
    track = ["--state", "Is it lit?", "--out", tmp_path / "timelines"]
    (tmp_path / "events.tsv").write_text(EVENTS)
    assert "1 usable, 1 unusable" in cli("check", tmp_path / "events.tsv", status=2).out
    printed = cli("track", tmp_path / "events.tsv", *track, status=2)
    assert "row 3: the start (2.5) must come before" in printed.err and "Is it lit?" in printed.out

    (tmp_path / "scenes.csv").write_text(SCENES)
    assert "--column video=NAME" in cli("check", tmp_path / "scenes.csv", status=2).err
    assert [clip.duration for clip in s3t.check(tmp_path / "scenes.csv", columns={"video": "film"}).clips] == [2, 2]
    assert cli("track", tmp_path / "scenes.csv", "--column", "video=film", *track).out.count("Is it lit?") == 2


def test_a_list_of_clips_is_refused_for_a_time_that_it_would_pass_over(cli, tmp_path):
    film(tmp_path / "a.mp4", [("red", 4)])
    path = write(tmp_path, "csv", [{"video": "a.mp4", "t0": 1, "t1": 2, "caption": "What a day?"}])
    assert "--column start=t0" in cli("check", path, status=2).err
    assert "Unused: 'caption'" in cli("check", path, "--column", "start=t0", "--column", "end=t1").err

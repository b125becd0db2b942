"""Replies that run on or can't be read, and replies that are stored and scored later."""

import json
import shutil

import pytest
from conftest import lines

import s3t
from s3t.benchmarks import find_benchmark
from s3t.engine.packed import PackedEngine
from s3t.evaluation.answering import answer
from s3t.evaluation.replying import Replier
from s3t.video import uniform_view

ROWS = ["How many cups?,7,", "Is it red?,no,", "Which one?,blue,red|blue|green", "What is it?,cup,"]


def write_sheet(path, video, rows=ROWS):
    path.write_text("\n".join(["video,question,answer,choices", *(f"{video},{row}" for row in rows)]))
    return path


@pytest.fixture
def sheet(clips, tmp_path):
    shutil.copy(clips[0].path, tmp_path / "a.mp4")
    return write_sheet(tmp_path / "q.csv", "a.mp4")


@pytest.fixture
def script(monkeypatch):
    """Makes the model give a set reply, and a set continuation after "Answer:". Returns the forced starts."""

    def install(reply, continuation=" 7"):
        def decode_many(model, requests, max_tokens, **_):
            starts.extend(request.start for request in requests if request.start)
            return [model.tokens(continuation if request.start else reply)[:max_tokens] for request in requests]

        starts = []
        monkeypatch.setattr(PackedEngine, "decode_many", decode_many)
        return starts

    return install


def test_a_reply_with_a_long_preamble_gets_room_to_finish(script, model, sheet, tmp_path):
    script("Let me look closely. " * 8 + "The answer is 7.")
    write_sheet(sheet, "a.mp4", ROWS[:1])
    (record,) = s3t.evaluate("custom", sheet, tmp_path / "out", model=model, frames=2).records
    assert (record["score"], record["read_by"], record["cut_off"]) == (1, "rules", False)
    assert s3t.ask(tmp_path / "a.mp4", "How many?", model=model, frames=2)[0].base.endswith("The answer is 7.")


@pytest.mark.parametrize(
    ("reply", "limit", "start"),
    [
        ("I see 3 at first, and then more come", 14, "I see 3 at fi\nAnswer:"),
        ("It is 3 or 4.", 50, "It is 3 or 4.\nAnswer:"),
        ("<think>Hm, 3", 50, "<think>Hm, 3\n</think>\nAnswer:"),
    ],
)
def test_the_model_completes_a_count_that_is_cut_off_or_unread(script, model, sheet, tmp_path, reply, limit, start):
    starts = script(reply)
    write_sheet(sheet, "a.mp4", ROWS[:1])
    found = s3t.evaluate("custom", sheet, tmp_path / "out", model=model, frames=2, max_new_tokens=limit)
    (record,) = found.records
    assert (record["prediction"], record["score"], record["read_by"]) == ("7", 1, "model")
    assert starts == [start]
    assert (found.summary["completed"], found.summary["cut_off"]) == (1, limit == 14)


def test_a_completion_is_the_models_likeliest_valid_answer(backbone, clips, sheet):
    benchmark = find_benchmark("custom")
    count, truth, option, phrase = answer(Replier(backbone), benchmark, [(clips[0], benchmark.questions(sheet))], 2, 3)
    reading = backbone.prefill(uniform_view(clips[0], 2))
    valid = [{"yes": ["Yes", "yes"], "no": ["No", "no"]}, {letter: [letter, f"({letter}"] for letter in "ABC"}]
    for record, options in zip((truth, option), valid, strict=True):
        found = backbone.probabilities(reading, record["prompt"], options, f"{record['response']}\nAnswer:")
        assert (record["prediction"], record["read_by"]) == (max(found, key=found.get), "model")
    digits = {
        digit: backbone.log_probabilities(reading, count["prompt"], digit, f"{count['response']}\nAnswer: ")
        for digit in "0123456789"
    }
    assert (count["prediction"][0], count["read_by"]) == (max(digits, key=digits.get), "model")
    assert (phrase["cut_off"], phrase["completion"]) == (True, None)


def test_a_reply_that_fills_the_context_is_completed_too(backbone, clips, sheet):
    benchmark = find_benchmark("custom")
    backbone.context = backbone.prefill(uniform_view(clips[0], 2)).tokens + 160
    (record,) = answer(Replier(backbone), benchmark, [(clips[0], benchmark.questions(sheet)[1:2])], 2, 512)
    assert (record["cut_off"], record["read_by"]) == (True, "model")


def test_a_published_protocol_is_never_completed(script, model, held_out, tmp_path):
    starts = script("Let me look closely at the video, and count them all: 7")
    found = s3t.evaluate("stategen", held_out, tmp_path, model=model, frames=2, limit=1)
    assert (starts, found.summary["max_new_tokens"], found.summary["completed"]) == ([], 16, 0)


def write_replies(path, replies):
    path.write_text("\n".join(json.dumps(reply) for reply in replies))
    return path


def test_counts_have_their_error_and_bias(cli, tmp_path):
    sheet = write_sheet(tmp_path / "q.csv", "a.mp4", [f"How many {name}?,4," for name in "abcd"] + ROWS[1:2])
    said = ["7", "3", "4", "No idea", "no"]
    replies = write_replies(tmp_path / "r.jsonl", [{"index": i, "response": each} for i, each in enumerate(said)])
    printed = cli("eval", "--benchmark", "custom", "--data", sheet, "--responses", replies, "--out", tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [summary[key] for key in ("counts_read", "mean_absolute_error", "bias")] == pytest.approx([3, 4 / 3, 2 / 3])
    assert summary["groups"]["task"]["yes or no"]["bias"] is None
    compared = cli("compare", tmp_path / "out", tmp_path / "out").out
    assert all("1.33" in text for text in (printed.out, compared, s3t.report(tmp_path / "out").read_text()))


@pytest.fixture
def predict(model, sheet, tmp_path):
    def start(questions=sheet, **options):
        options = {"model": model, "frames": 2, "max_new_tokens": 2} | options
        return s3t.predict(questions, tmp_path / "replies.jsonl", **options)

    return start


def test_predict_keeps_replies_that_it_would_not_give_again(predict, run, clips, sheet, tmp_path):
    first = predict()
    before = (tmp_path / "replies.jsonl").read_bytes()
    (tmp_path / "day2").mkdir()
    shutil.copy(clips[1].path, tmp_path / "day2/a.mp4")
    other_sheets = [write_sheet(tmp_path / "new.csv", "a.mp4", ["Why?,1,"]), shutil.copy(sheet, tmp_path / "day2")]
    for other in other_sheets:
        with pytest.raises(s3t.S3TError, match="replies to another question file"):
            predict(other)
    with pytest.raises(s3t.S3TError, match="another model, adapter"):
        predict(adapter=run)
    assert (tmp_path / "replies.jsonl").read_bytes() == before
    assert not (tmp_path / "replies.jsonl.unfinished").exists()
    assert predict(write_sheet(sheet, "a.mp4", [*ROWS, "Why?,1,"]))[:4] == first


def test_replies_follow_their_questions_when_a_sheet_is_sorted(predict, model, sheet, tmp_path):
    predict()
    direct = s3t.evaluate("custom", sheet, tmp_path / "direct", model=model, frames=2, max_new_tokens=2)
    write_sheet(sheet, "a.mp4", ROWS[::-1])
    kept = ("question", "response", "prediction", "score", "read_by")
    for name, file in (("predicted", tmp_path / "replies.jsonl"), ("recorded", direct.folder / "records.jsonl")):
        records = s3t.evaluate("custom", sheet, tmp_path / name, responses=file).records
        assert [[each[key] for key in kept] for each in records[::-1]] == [
            [each[key] for key in kept] for each in direct.records
        ]
    write_sheet(sheet, "b.mp4")
    with pytest.raises(s3t.S3TError, match=r"(?s)no reply to 4 questions.*4 replies whose video"):
        s3t.evaluate("custom", sheet, tmp_path / "other", responses=tmp_path / "replies.jsonl")


def test_replies_from_elsewhere_are_paired_by_what_they_name(tmp_path):
    sheet = tmp_path / "q.csv"
    sheet.write_text("video,question,answer\na.mp4,How many?,1\nb.mp4,How many?,2\nb.mp4,How often?,3")

    def scores(name, *replies):
        file = write_replies(tmp_path / f"{name}.jsonl", replies)
        s3t.evaluate("custom", sheet, tmp_path / name, responses=file, skip_missing=True)
        return [record["score"] for record in lines(tmp_path / name / "records.jsonl")]

    assert scores("named", {"video": "b.mp4", "question": "How often?", "response": "3"}) == [1]
    assert scores("moved", {"index": 2, "video": "a.mp4", "response": "1"}) == [1]
    assert scores("own-paths", {"index": 1, "video": "/data/b.mp4", "response": "2"}) == [1]
    with pytest.raises(s3t.S3TError, match="reordered"):
        scores("unclear", {"index": 0, "video": "b.mp4", "response": "2"})

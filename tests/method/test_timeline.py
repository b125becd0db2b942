"""The recipe `timeline`, traces in replies, and `tune --states`. A stand-in reads the lamp in the model's place."""

import json
import re
import shutil
from random import Random

import numpy as np
import pytest
import torch
from conftest import DATA, lines, metrics, weights
from films import film
from spies import count_calls

import s3t
from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone, Role
from s3t.engine.packed import PackedEngine
from s3t.engine.vision import Vision
from s3t.method.timeline.method import TimelineMethod, _is_exact
from s3t.method.timeline.scenes import Scene, real_window, splice
from s3t.timeline.teacher import Sample
from s3t.tuning import demonstration
from s3t.video import load_pool
from s3t.video.edits import Splice

STATES = "- name: the color of the lamp\n  question: What color is the lamp?\n  options: [red, blue, green]\n"
SMALL = {"dtype": "float32", "student_frames": 4, "max_answer_tokens": 3, "examples": 0, "lora.rank": 4}
SMALL |= {"timeline.questions": 2, "timeline.drills": 1, "timeline.other_questions": 1, "timeline.growth_steps": 0}
SMALL |= {"timeline.closed_questions": 2}
STORIES = [
    [("red", 2), ("blue", 2)],
    [("green", 1), ("covered", 1), ("green", 1), ("red", 1)],
    [("blue", 4)],
]


def read_the_corner(model, choices):
    answers = []
    for choice in choices:
        odds = np.exp(choice.reading.view.frames()[0, 1, 1, [0, 2, 1]] / 40) if choice.reading.view else np.ones(3)
        odds = np.resize(odds, len(choice.options))
        answers.append(dict(zip(choice.options, 0.9 * odds / odds.sum(), strict=True)))
    return answers


@pytest.fixture(autouse=True)
def seeing(monkeypatch):
    monkeypatch.setattr(Backbone, "probabilities_many", read_the_corner)


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamps")
    (folder / "states.yaml").write_text(STATES)
    for number, story in enumerate(STORIES):
        film(folder / f"clips/{number}.mp4", story)
    return folder


@pytest.fixture
def teach(model, footage, tmp_path):
    def start(out="run", steps=3, more=None, clips=footage / "clips", base=model):
        settings = SMALL | {"states": footage / "states.yaml"} | (more or {})
        return s3t.train(base, clips, tmp_path / out, recipe="timeline", steps=steps, settings=settings)

    return start


def test_every_row_is_what_its_frame_shows(teach, monkeypatch, caplog, cold_cache):
    plans, loss = [], TimelineMethod.loss
    monkeypatch.setattr(TimelineMethod, "loss", lambda *given: (plans.append(given[2]), loss(*given))[1])
    encodings = count_calls(monkeypatch, Vision, "encode")
    decodings = count_calls(monkeypatch, Splice, "read")
    with caplog.at_level("INFO", "s3t"):
        run = teach(steps=20, more={"timeline.real_share": 0.4, "optimizer.lr": 0.01, "optimizer.warmup": 0})
    assert "2 changes and 3 values (red, blue, green) in 3 clips. 2 of 24 frames are doubtful" in caplog.text

    assert {clip.name for splice, *_ in decodings for clip, _ in splice.shots} == {"collages"}
    collages = {frame for splice, *_ in decodings for _, frame in splice.shots}

    history = metrics(run)
    for plan, line in zip(plans, history, strict=True):
        corners = plan.student.frames()[:, 1, 1]
        assert corners.min(1).max() < 100, "a covered frame was shown"
        shown = [("red", "green", "blue")[channel] for channel in corners.argmax(1)]
        rows = [(f"00:{int(time):02d}", value) for time, value in zip(plan.student.times, shown, strict=True)]
        assert re.findall(r"^(\d\d:\d\d): (\w+)", line["answer"], re.MULTILINE) == rows
        drift = line["beta"] * (line["d_ref"] or 0) + 2 * (line["d_hidden"] or 0) + 60 * line["d_layers"]
        assert line["loss"] == pytest.approx(line["trace_loss"] + drift + (line["d_ties"] or 0))
    assert [plan.anchor_view is not None for plan in plans] == [True, False] * 9 + [True, True]
    assert len(plans[18].anchor_view.times) == SMALL["student_frames"] and plans[19].anchor_view == plans[19].student
    assert len({plan.student.times for plan in plans}) > 10 and len({line["frames"] for line in history}) > 1
    gaps = [sum(plan.student.position_gaps) + len(plan.student.times) for plan in plans]
    assert 2 * SMALL["student_frames"] <= max(gaps) <= 3 * SMALL["student_frames"]
    assert all(history[0][key] < 1e-6 < history[-2][key] for key in ("d_ref", "d_hidden", "d_layers"))
    assert [line["step"] for line in history if line["d_ties"]] == [19, 20]
    assert history[-1]["trace_loss"] < 0.8 * history[0]["trace_loss"]
    notes = {line["clip"]: line["note"] for line in lines(run / "prepared.jsonl")}
    read = {(clip, sample["picture"]["same_as"]) for clip, note in notes.items() for sample in note["samples"]}
    assert len(encodings) == len(read) + len(collages) + 2  # two more check that the model sees


def test_frames_are_named_by_different_seconds_where_the_clips_are_long_enough():
    samples = [Sample(frame / 2, frame, "red" if frame < 9 else "blue", is_sure=True) for frame in range(17)]
    scene = Scene(None, windows={"clip": samples}, frames={"red": [0, 1], "blue": [9, 10]})
    assert [scene.least_seconds_apart(frames) for frames in (6, 17)] == [1, 0.5]
    rng = Random(0)
    for _ in range(100):
        for shots in (splice(scene, 6, 1, rng), real_window(scene, "clip", 6, 1, rng)):
            assert len({int(time) for time in shots.times}) == len(shots.times)


def test_a_reply_is_exact_only_if_every_token_is_the_likeliest():
    logits = torch.eye(4)[[2, 0, 3]]
    assert [_is_exact(logits, answer).item() for answer in ([2, 0, 3], [2, 1, 3])] == [1, 0]


def test_the_teacher_is_the_base_and_a_resumed_run_reads_nothing_again(teach, footage, tmp_path, monkeypatch):
    constant = {"optimizer.linear_decay": False}
    asked = count_calls(monkeypatch, Backbone, "probabilities_many")
    whole = teach("whole", 4, constant)
    roles = {choice.reading.role for call in asked for choice in call[1]}
    teach("parts", 2, constant)
    asked.clear()
    moved = shutil.copy(footage / "states.yaml", tmp_path / "moved.yaml")
    resumed = teach("parts", 4, constant | {"states": moved})
    assert (roles, asked) == ({Role.REFERENCE}, [])
    assert (metrics(resumed), weights(resumed)) == (metrics(whole), weights(whole))

    moved.write_text(STATES.replace("green", "lime"))
    with pytest.raises(s3t.S3TError, match="states_hash: was"):
        teach("parts", 5, constant | {"states": moved})


def test_the_reports_example_is_a_whole_clip_while_lessons_are_still_short(teach):
    run = teach(steps=1, more={"examples": 1, "timeline.growth_steps": 100})
    assert metrics(run)[0]["frames"] == 2
    [example] = json.loads((run / "examples.json").read_text())["examples"]
    assert [view["frames"] for view in example["views"]] == [4]
    assert re.fullmatch(r"How many times does the .*colou?r.* change\?", example["probe"])


def test_footage_without_a_change_is_refused(teach, tmp_path):
    for colour in ("red", "blue"):
        film(tmp_path / f"still/{colour}.mp4", [(colour, 3)])
    with pytest.raises(s3t.S3TError, match=r"(?s)nothing to teach.*lamp: 0 changes and 2 values"):
        teach(clips=tmp_path / "still")
    assert not (tmp_path / "run/adapter").exists()


def test_examples_are_labels(teach, tmp_path):
    (tmp_path / "own.yaml").write_text(STATES + "  examples: [{video: 0.mp4, time: 3, value: blue}]\n")
    run = teach(steps=1, more={"states": tmp_path / "own.yaml", "window": 2})
    assert json.loads((run / "adapter/s3t_adapter.json").read_text())["supervised"]
    assert sum(len(line["note"]["examples"]) for line in lines(run / "prepared.jsonl")) == 1


def test_a_stored_ledger_run_can_start_one(teach):
    released = DATA.parent / "released/v1"
    earlier = Adapter.load(released / "interrupted-ledger/adapter")
    more = {"lora.start_from": released / "interrupted-ledger", "optimizer.lr": 1e-7}
    later = Adapter.load(teach(steps=1, more=more, base=released / "model") / "adapter")
    for name, factors in earlier.factors.items():
        assert factors.b.any() and torch.allclose(later.factors[name].delta(), factors.delta(), atol=1e-4)
    assert "frames" not in later.origin and later.origin["usual_frames"] == 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "'states' is required"),
        (["--set", "states=absent.yaml"], "absent.yaml is missing"),
        (["--set", "states=STATES", "--set", "student_frames=1"], "student_frames"),
        (["--set", "states=STATES", "--set", "objective=forward-kl"], "Leave out 'objective'"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(flags, cause, cli, model, footage, tmp_path):
    flags = [flag.replace("STATES", str(footage / "states.yaml")) for flag in flags]
    command = ["train", "--recipe", "timeline", "--model", model, "--clips", footage / "clips", *flags]
    assert cause in cli(*command, "--out", tmp_path / "run", status=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("family", "row"), [("qwen3_vl", "Frame 1:"), ("llava_onevision2", "0.0 seconds:")])
def test_other_families_name_frames_as_their_prompts_do(family, row, teach, checkpoint):
    (line,) = metrics(teach(steps=1, base=checkpoint(family)))
    assert f"\n{row} " in line["answer"] and line["grad_norm"] > 0


@pytest.mark.gpu
@pytest.mark.one_card
def test_a_card_trains_as_the_cpu_does(teach):
    on_card, on_cpu = (metrics(teach(device, 3, {"device": device})) for device in ("cuda", "cpu"))
    assert [line["trace_loss"] for line in on_card] == pytest.approx([line["trace_loss"] for line in on_cpu], rel=1e-3)


def script_replies(monkeypatch, reply_to):
    """The model says `reply_to(request)`, as far as its limit allows."""

    def decode_many(model, requests, max_tokens, **_):
        return [model.tokens(reply_to(request))[:max_tokens] for request in requests]

    monkeypatch.setattr(PackedEngine, "decode_many", decode_many)


TRACE = "Timeline: the color of the lamp\nGoal: the number of changes" + "\n00:07: red (12)" * 4


def test_commands_give_a_trace_room_and_report_it_beside_the_answer(teach, cli, footage, tmp_path, monkeypatch):
    run, video = teach(steps=1), footage / "clips/0.mp4"
    script_replies(monkeypatch, lambda request: f"{TRACE}\nAnswer: 1" if "lamp" in request.question else "7, " * 99)
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(f"video,question,answer\n{video},How often does the lamp change?,1\n{video},What is it?,a room\n")

    (reply,) = s3t.ask(video, "And the lamp?", adapter=run, max_new_tokens=16)
    assert (reply.trace, reply.answer) == (TRACE, "1")
    assert cli("ask", video, "And the lamp?", "--adapter", run).out == f"{TRACE}\nAnswer: 1\n"
    traced, other = s3t.evaluate("custom", sheet, tmp_path / "eval", adapter=run, max_new_tokens=16).records
    assert [traced[key] for key in ("trace", "score", "read_by", "cut_off", "frames")] == [TRACE, 1, "rules", False, 4]
    assert "trace" not in other and other["cut_off"] and len(other["response"]) <= 16
    for _ in range(2):  # the file is known for its own, and replaced
        predicted = s3t.predict(sheet, tmp_path / "replies.jsonl", adapter=run, max_new_tokens=16)
    assert (predicted[0]["trace"], predicted[0]["prediction"]) == (TRACE, "1")

    card = (s3t.export(run, tmp_path / "export").folder / "README.md").read_text()
    assert "the color of the lamp, it writes a trace" in card and "Show the model 4 frames" in card


def test_a_trace_that_never_ends_is_stopped_and_its_rows_are_no_answer(model, held_out, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: TRACE + "\n00:07: red (12)" * 300)
    records = s3t.evaluate("stategen", held_out, tmp_path, model=model, frames=2, tasks=["net_change"]).records
    assert records and all(each["cut_off"] and each["prediction"] is None for each in records)
    assert all(14 < len(each["trace"].splitlines()) < 40 for each in records)


def film_eight(folder):
    colours = ["red", "blue", "green"]
    for number in range(8):
        story = [(colours[(number + turn) % 3], 1) for turn in range(2 + number % 2)]
        film(folder / f"{number}.mp4", story, lamp=12 + 6 * number)
    return folder


def test_tune_judges_by_timelines_without_a_sheet(cli, model, footage, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: "2")
    clips, out = film_eight(tmp_path / "clips"), tmp_path / "tuned"
    flags = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
    command = ["tune", "--model", model, "--clips", clips, "--states", footage / "states.yaml", "--out", out, *flags]
    assert "Train timeline: 500 steps on 1 clips, without labels" in cli(*command, "--dry-run").out
    assert not out.exists()
    assert "model-labelled" in cli(*command, "--steps", 2).out

    verdict = json.loads((out / "verdict.json").read_text())
    assert (verdict["recommended"], verdict["frames"], verdict["choice"]) == ("base", 4, "timeline at step 2")
    assert "model-labelled" in verdict["judged_by"] and "model-labelled" in (out / "report.html").read_text()
    trained_on = {clip.path.name for clip in load_pool(out / "training-clips.jsonl")}
    assert len(verdict["test_videos"]) == 6
    assert not trained_on & {*verdict["test_videos"], *verdict["validation_videos"]}
    records = lines(out / "test/base/records.jsonl")
    changes = {each["video"]: each["answer"] for each in records if each["task"] == "changes"}
    assert len(changes) > 2 and changes == {name: str(1 + int(name[0]) % 2) for name in changes}
    assert sum(each["task"] == "any change" for each in records) == 1, "its answer is always yes"
    assert verdict["no_video_baseline"] < 65

    asked = count_calls(monkeypatch, Backbone, "probabilities_many")
    cli(*command, "--steps", 2)
    assert asked == [] and json.loads((out / "verdict.json").read_text()) == verdict


@pytest.mark.slow
def test_tune_holds_out_blocks_of_one_long_recording(model, footage, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: "2")
    video = film(tmp_path / "long.mp4", [("red", 1.5), ("blue", 1.5), ("green", 1)] * 12)
    options = {"states": footage / "states.yaml", "settings": SMALL | {"student_frames": 2}, "steps": 1}
    verdict = s3t.tune(model, video, out=tmp_path / "tuned", **options)
    tested = [record["clip"]["span"] for record in lines(tmp_path / "tuned/test/choice/records.jsonl")]
    trained = [clip.whereabouts() for clip in load_pool(tmp_path / "tuned/training-clips.jsonl")]
    assert verdict.split_by == "time" and trained and len(set(map(tuple, tested))) >= 6
    assert all(start >= own["end"] + 2 or end <= own["start"] - 2 for start, end in tested for own in trained)


def test_with_a_sheet_too_its_answers_judge(model, footage, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: "2")
    clips = film_eight(tmp_path / "clips")
    (clips / "sheet.csv").write_text("video,question,answer\n" + "".join(f"{n}.mp4,How many?,2\n" for n in range(8)))
    options = {"states": footage / "states.yaml", "settings": SMALL, "steps": 1}
    verdict = s3t.tune(model, clips, clips / "sheet.csv", tmp_path / "tuned", **options)
    assert (verdict.judged_by, verdict.choice) == ("the answers in the question file", "timeline at step 1")
    assert verdict.n == 6


def test_tune_says_what_it_lacks(cli, model, footage, tmp_path):
    command = ["tune", "--model", model, "--clips", footage / "clips", "--out", tmp_path / "tuned"]
    states = ["--states", footage / "states.yaml"]
    assert "Give --states FILE" in cli(*command, status=2).err
    assert "too little footage" in cli(*command, *states, status=2).err
    assert "needs a sheet" in cli(*command, *states, "--recipes", "supervised", status=2).err
    assert not (tmp_path / "tuned").exists()


@pytest.mark.slow
def test_the_demo_shows_timelines_and_ends_in_a_verdict(cli, model, tmp_path, monkeypatch):
    def read_the_lamp(_, choices):
        pictures = [choice.reading.view.frames()[0].astype(int) for choice in choices]
        odds = [np.exp((each - each.mean(-1, keepdims=True)).max((0, 1)) / 20) for each in pictures]
        return [dict(zip(("red", "green", "blue"), each / each.sum(), strict=True)) for each in odds]

    monkeypatch.setattr(Backbone, "probabilities_many", read_the_lamp)
    monkeypatch.setattr("s3t.evaluation.answering.complete_answers", lambda _, asked: ["no"] * len(asked))
    monkeypatch.setattr(demonstration, "LAMP_CLIPS", 8)
    monkeypatch.setitem(demonstration.LAMP_SCENES, "size", 64)
    script_replies(monkeypatch, lambda _: "2")
    printed = cli("demo", "--model", model, "--steps", 1, "--out", tmp_path)
    assert re.search(r"000000.mp4: \d changes?: (red|green|blue) → ", printed.err)
    assert "Keep the base model" in printed.out and "two end frames" in printed.out
    assert "two end frames" in (tmp_path / "report.html").read_text() and (tmp_path / "timelines/report.html").exists()

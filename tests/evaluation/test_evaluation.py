import json
import shutil
from functools import partial

import numpy as np
import pytest
from conftest import DATA, lines
from PIL import Image
from spies import count_calls
from transformers import AutoModelForImageTextToText, AutoProcessor

import s3t
from bench.literal import generate, stock_inputs
from s3t.adapters.adapter import Adapter
from s3t.analysis.events import auroc, best_f1, cut_scores
from s3t.backbones.family import Family
from s3t.benchmarks.custom import Custom
from s3t.evaluation import run as evaluation_run
from s3t.evaluation.arguments import CONTROLS
from s3t.method.distillation.parts import loops
from s3t.video import open_clip, uniform_grid

SMALL = ["--set", "student_frames=4", "--set", "teacher_frames=8", "--set", "max_answer_tokens=4"]


@pytest.fixture
def evaluate(model, held_out):
    def start(out, data=held_out, **options):
        base = s3t.ModelSettings(model=str(model), dtype="float32")
        return s3t.evaluate("stategen", data, out, **{"model": base, "frames": 4} | options)

    return start


def test_one_prefill_gives_the_replies_of_asking_each_alone(evaluate, model, held_out, backbone, tmp_path, monkeypatch):
    prefills, embed = [], Family.embed
    monkeypatch.setattr(Family, "embed", lambda *args: prefills.append(args[2].numel() > 1) or embed(*args))
    evaluation = evaluate(tmp_path)
    assert sum(prefills) == 2 + 2  # the check at load that it sees, and one for each video
    stock, inputs = (
        AutoModelForImageTextToText.from_pretrained(model),
        partial(stock_inputs, AutoProcessor.from_pretrained(model)),
    )
    for record in evaluation.records:
        alone = generate(
            stock, inputs(open_clip(held_out / record["video"]), 4, record["prompt"]), 16, backbone.banned_tokens
        )
        assert record["response"] == backbone.text(alone.tolist())
    summary = evaluation.summary
    assert [record["index"] for record in evaluation.records] == list(range(summary["n"]))
    assert (summary["frames"], summary["pixels"], summary["max_new_tokens"]) == (4, [[32, 32]], 16)
    assert summary["unparsed"] == sum(record["prediction"] is None for record in evaluation.records) > 0
    assert summary.keys() >= {"protocol", "revision", "weights", "adapter_hash", "versions", "no_video_baseline"}


def test_evaluation_resumes_question_by_question(evaluate, tmp_path, monkeypatch):
    whole, asked, append = evaluate(tmp_path / "whole", max_new_tokens=3), [], evaluation_run.append_line

    def interrupted_once(*arguments):
        asked.append(1)
        if len(asked) == 6:
            raise KeyboardInterrupt
        return append(*arguments)

    monkeypatch.setattr(evaluation_run, "append_line", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        evaluate(tmp_path / "parts", max_new_tokens=3)
    with (tmp_path / "parts/records.0.jsonl").open("a") as file:
        file.write('{"index": 1')
    for _ in range(2):
        assert evaluate(tmp_path / "parts", max_new_tokens=3).records == whole.records
    assert len(asked) == len(whole.records) + 1


def test_settings_are_never_mixed_in_one_folder(evaluate, run, checkpoint, generated, tmp_path):
    evaluate(tmp_path, max_new_tokens=1)
    changes = {"frames": 5, "control": "shuffled", "adapter": run, "model": checkpoint("smolvlm", 1), "data": generated}
    for key, value in changes.items():
        with pytest.raises(s3t.S3TError, match="other settings"):
            evaluate(tmp_path, max_new_tokens=1, **{key: value})


def test_missing_videos_are_listed_before_the_model_loads(cli, model, held_out, tmp_path):
    data = shutil.copytree(held_out, tmp_path / "data")
    (data / "clips/000101.mp4").unlink()
    command = ["eval", "--benchmark", "stategen", "--data", data, "--frames", 2, "--max-new-tokens", 1]
    assert "clips/000101.mp4: missing" in cli(*command, "--model", "no/model", "--out", tmp_path / "a", status=2).err
    printed = cli(*command, "--model", model, "--out", tmp_path / "a", "--skip-missing").out
    summary = json.loads((tmp_path / "a/summary.json").read_text())
    reduced = f"{summary['n']} of {summary['n'] + summary['skipped']}"
    assert summary["skipped"] > 0
    for text in (printed, cli("compare", tmp_path / "a", tmp_path / "a").out, s3t.report(tmp_path / "a").read_text()):
        assert reduced in text


def test_checkpoints_and_trained_on_clips(evaluate, run, generated, tmp_path, caplog):
    early, late = (evaluate(tmp_path / str(step), adapter=f"{run}@{step}", max_new_tokens=1).summary for step in (2, 4))
    assert "trained on" not in caplog.text
    final = evaluate(tmp_path / "seen", generated, adapter=run, model=None, max_new_tokens=1).summary
    assert early["adapter_hash"] != late["adapter_hash"] == final["adapter_hash"]
    assert "trained on 3 of these 3 clips" in caplog.text
    with pytest.raises(s3t.S3TError, match="it kept: 2, 4"):
        evaluate(tmp_path / "none", adapter=f"{run}@3")


def test_only_windows_that_share_a_frame_with_the_training_count_as_trained_on(train, run, clips, tmp_path):
    video = clips[0].path

    def train_on(name, *windows, steps=1, settings=None):
        listed = tmp_path / f"{name}.txt"
        listed.write_text("".join(f"{video}, {start}, {end}\n" for start, end in windows))
        return train(tmp_path / name, steps, settings, clips=listed)

    def trained_on(adapter):
        out = tmp_path / f"scores-of-{adapter.name}"
        return s3t.evaluate("custom", sheet, out, adapter=adapter, frames=2, max_new_tokens=1).summary[
            "clips_trained_on"
        ]

    sheet = tmp_path / "questions.csv"
    rows = [f"{video},{start},{end},What is it?,cup" for start, end in [(2.5, 3.5), (3, 4), (4, 5), (6, 7)]]
    sheet.write_text("\n".join(["video,start,end,question,answer", *rows]))

    early = train_on("early", (0, 2), (1, 3))
    late = train_on("late", (5, 8))
    train_on("late", (5, 8), steps=2)  # resumed, so its clips come from the run's index

    older = train_on("older", (5, 8))
    index = json.loads((older / ".clips.json").read_text())
    for [facts] in index["entries"].values():
        del facts["first_frame"]  # as the last release wrote it
    (older / ".clips.json").write_text(json.dumps(index))
    train_on("older", (5, 8), steps=2)

    continued = train_on("continued", (5, 8), settings={"lora.start_from": str(early)})
    s3t.soup([early, late], tmp_path / "soup")
    s3t.soup([early, run], tmp_path / "with-whole")
    adapters = [early, late, older, continued, tmp_path / "soup", tmp_path / "with-whole"]
    assert [trained_on(adapter) for adapter in adapters] == [1, 1, 1, 2, 2, 4]


def test_the_adapter_is_loaded_once_and_each_reply_is_read_once(cli, run, clips, tmp_path, monkeypatch):
    (tmp_path / "q.csv").write_text(f"video,question,answer\n{clips[0].path},What is it?,cup")
    loads = []
    load = Adapter.load
    monkeypatch.setattr(Adapter, "load", lambda folder: loads.append(folder) or load(folder))
    readings = count_calls(monkeypatch, Custom, "own_reading")
    flags = ["--adapter", run, "--frames", 2, "--max-new-tokens", 2]
    cli("eval", "--benchmark", "custom", "--data", tmp_path / "q.csv", *flags, "--out", tmp_path / "out")
    assert (len(loads), len(readings)) == (1, 1)


def test_controls(evaluate, clips, held_out, tmp_path):
    clip = clips[0]
    shuffled = CONTROLS["shuffled"](clip, 12)
    assert sorted(shuffled.indices) == uniform_grid(96, 12) != list(shuffled.indices)
    assert np.diff(shuffled.times) == pytest.approx(95 / 12 / 11)
    assert CONTROLS["last-frame"](clip, 12).indices == (95,)
    blind = evaluate(
        tmp_path / "blind", shutil.copy(held_out / "questions.json", tmp_path), control="blind", max_new_tokens=2
    )
    assert {record["frames"] for record in blind.records} == {0}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"index": 0, "response": "1"}', "no reply to"),
        ('{"index": 999, "response": "1"}', "line 1: there is no question 999"),
        ('{"index": 0, "response": "1"}\n{"index": 0, "response": "2"}', "line 2: question 0 was already"),
        ('{"index": 0}', "no column for the response"),
        ('{"index": 0, "response": "1"}\n{"index": 1}', "line 2: it needs a `response`"),
    ],
)
def test_bad_responses_are_refused(held_out, tmp_path, text, words):
    (tmp_path / "replies.jsonl").write_text(text)
    with pytest.raises(s3t.S3TError, match=words):
        s3t.evaluate("stategen", held_out, tmp_path / "out", responses=tmp_path / "replies.jsonl")


def test_ask_on_growing_prefixes(cli, model, run, backbone, clips, tmp_path):
    options = {"model": s3t.ModelSettings(model=str(model), dtype="float32"), "frames": 4, "max_new_tokens": 5}
    replies = s3t.ask(clips[0].path, r"$\cost?$", adapter=run, prefixes=4, plot=tmp_path / "plot.png", **options)
    assert [reply.seconds for reply in replies] == [2, 4, 6, 8]
    half = backbone.prefill(s3t.video.uniform_view(clips[0].between(0, 4), 4))
    assert replies[1].base == backbone.reply(half, r"$\cost?$", 5)
    assert (
        replies[-1].adapter
        == s3t.ask(clips[0].path, r"$\cost?$", adapter=run, **options)[0].adapter
        != replies[-1].base
    )
    assert Image.open(tmp_path / "plot.png").width > 1000
    assert cli("ask", DATA / "videos/one_frame.mp4", "Why?", "--model", model, "--max-new-tokens", 9).out.strip()


def test_diagnose(cli, model, held_out):
    found = json.loads(cli("diagnose", "--model", model, "--clips", held_out / "clips", "--json", *SMALL).out)
    assert found["percent"].keys() == {
        "empty",
        "cut off",
        "looping",
        "correct state tokens",
        "exact count",
        "benchmark score",
    }
    scores = found["percent"]["benchmark score"]
    assert found["headroom"]["delta"] == pytest.approx(scores["dense"] - scores["sparse"])
    assert 0 < found["divergence"] < 1
    printed = cli("diagnose", "--model", model, "--clips", DATA / "videos/av1.mp4", *SMALL).out
    assert ("none of these measures predicts" in printed, "exact count" in printed) == (True, False)
    assert [loops(text) for text in ("red, blue, " * 4, "10, 10, 10, 10", "3 red, 2 red, 1 red, 4 red")] == [
        True,
        True,
        False,
    ]


def test_events_are_rated_beside_their_rivals(cli, model, held_out, tmp_path):
    command = [
        "events",
        "--model",
        model,
        "--clips",
        held_out,
        "--out",
        tmp_path,
        "--set",
        "detector.frames=12",
        *SMALL,
    ]
    cli(*command, "--limit", 1)
    printed = cli(*command).out
    assert all(
        name in printed for name in ("Model before/after JSD", "FFmpeg", "PySceneDetect", "Random", "Time-matched")
    )
    assert len(lines(tmp_path / "events.jsonl")) == len(list(tmp_path.glob("timelines/*.png"))) == 2
    ratings = json.loads((tmp_path / "summary.json").read_text())["detectors"].values()
    assert all(rating["shuffled_auroc"] == pytest.approx(0.5, abs=0.05) for rating in ratings)


def test_cut_detectors_find_a_cut(tmp_path):
    for index in range(6):
        Image.new("RGB", (32, 32), "red" if index < 4 else "white").save(tmp_path / f"{index}.png")
    assert {int(np.argmax(scores)) for scores in cut_scores(open_clip(tmp_path, fps=2)).values()} == {4}


def test_detection_measures():
    scores, labels = np.array([0.9, 0.8, 0.2, 0.1]), np.array([True, False, True, False])
    assert (auroc(scores, labels), auroc(scores, labels, np.array([0, 0, 1, 1])), best_f1(scores, labels)) == (
        0.75,
        1,
        0.8,
    )
    assert (auroc(np.ones(4), labels), best_f1(np.ones(4), labels)) == (0.5, pytest.approx(2 / 3))


def test_the_ends_control_shows_two_frames_at_the_usual_times(clips):
    view, usual = CONTROLS["ends"](clips[0], 6), s3t.video.uniform_view(clips[0], 6)
    assert (view.indices, view.times) == ((0, 0, 0, 95, 95, 95), usual.times)

"""The method protocol: settings that belong to one method, planning ahead, `supervised`, and a user's own."""

import csv
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from statistics import fmean

import pytest
import torch
from conftest import DEVICE, QUICK_FLAGS, metrics, weights
from manual import doc
from twin import Case

import s3t
from s3t.adapters.loading import load_adapter
from s3t.benchmarks import find_benchmark
from s3t.engine.loading import load_engine
from s3t.method.registry import METHODS
from s3t.training.settings import TrainSettings
from s3t.video import View, open_clip, uniform_view


@pytest.fixture
def sheet(generated, tmp_path):
    rows = [[generated / f"clips/00000{n % 2}.mp4", f"Is it number {n}?", ("yes", "no", "3")[n % 3]] for n in range(6)]
    with (tmp_path / "sheet.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["video", "question", "answer"], *rows])
    return tmp_path / "sheet.csv"


def supervised(train, out, questions, steps=3, more=None, **options):
    return train(out, steps, {"questions": str(questions)} | (more or {}), recipe="supervised", **options)


def test_a_method_answers_only_to_its_own_settings(caplog):
    own = {"student_frames": 64, "states": "states.yaml"}
    settings = TrainSettings.resolve("timeline", own, model="m")
    assert (settings.student_frames, "teacher_frames" in settings.model_dump(), caplog.text) == (64, False, "")
    assert TrainSettings.resolve("timeline", own | {"teacher_frames": "64"}, model="m") == settings
    assert "'timeline' doesn't use the setting 'teacher_frames'" in caplog.text
    with pytest.raises(s3t.S3TError, match=r"Unknown method 'timline'. Did you mean 'timeline'"):
        TrainSettings.resolve("paper", {"method": "timline"}, model="m")


def test_the_next_steps_views_are_decoded_while_this_one_runs(train, tmp_path, cold_cache, monkeypatch):
    decoded, frames = threading.Semaphore(0), View.frames
    monkeypatch.setattr(View, "frames", lambda view: (frames(view), decoded.release())[0])
    planned, waited = [], []

    def teacher_view(turn):
        planned.append(turn.step)
        return uniform_view(turn.clip, 8)

    def objective(teacher, student, _):
        if not waited:  # still in the first step, which has two views of its own
            waited.extend(decoded.acquire(timeout=20) for _ in range(4))
        return s3t.jsd(teacher, student)

    train(tmp_path, 3, parts={"teacher_view": teacher_view, "objective": objective})
    assert (waited, planned) == ([True] * 4, [1, 2, 3])


def test_a_plan_that_needs_the_model_or_the_history_waits_for_its_turn(train, tmp_path):
    seen = []

    def probe(turn):
        try:
            seen.append((turn.step, len(turn.history), turn.model.adapter is not None))
        except Exception:
            pytest.fail("a part caught what stops an early plan")
        return "Why?"

    train(tmp_path, 3, parts={"probe_schedule": probe})
    assert seen == [(1, 0, True), (2, 1, True), (3, 2, True)]


class Parrot(s3t.Specialist):
    def route(self, asked):
        return [0 if "parrot" in prompt else None for _, prompt in asked]

    def reply(self, asked):
        return [(f"Squawk {route}. {len(view.indices)}", None) for view, route in asked]

    def frames(self, clip):
        return 3

    @staticmethod
    def split(reply, options):
        return tuple(reply.split(". ")) if reply.startswith("Squawk") else None


def test_a_users_specialist_is_routed_while_its_method_is_registered(train, clips, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(METHODS, "parrot", type("Mine", (METHODS["paper"],), {"specialist": Parrot}))
    asking = {"adapter": train(tmp_path / "run", 1, {"method": "parrot"}), "max_new_tokens": 2}
    (own,) = s3t.ask(clips[0].path, "Is it a parrot?", **asking)
    assert (own.replied_by, own.trace, own.answer) == ("adapter", "Squawk 0", "3")
    assert s3t.ask(clips[0].path, "Why?", frames=2, **asking)[0].replied_by == "base"
    with pytest.raises(s3t.S3TError, match="--specialist"):
        s3t.export(asking["adapter"], tmp_path / "merged")

    monkeypatch.delitem(METHODS, "parrot")
    assert s3t.ask(clips[0].path, "Is it a parrot?", frames=2, **asking)[0].replied_by is None
    assert "'parrot' isn't registered" in caplog.text


def test_supervised_is_the_cross_entropy_of_each_answer_asked_alone(train, model, sheet, tmp_path):
    (line,) = metrics(supervised(train, tmp_path / "run", sheet, 1))
    case, engine = Case("smolvlm", model), load_engine(s3t.ModelSettings(model=str(model)))
    stock, losses = case.stock_model(), []
    for question in (each for each in find_benchmark("custom").questions(sheet) if each.video == line["clip"]):
        inputs, answer = (
            case.stock_inputs()(open_clip(question.path), 4, question.prompt),
            engine.tokens(question.answer),
        )
        ids = torch.cat([inputs["input_ids"], torch.tensor([answer])], 1).to(DEVICE)
        logits = stock(input_ids=ids, pixel_values=inputs["pixel_values"].to(DEVICE)).logits[0, -len(answer) - 1 : -1]
        losses += (-logits.log_softmax(-1)[range(len(answer)), answer]).tolist()
    assert (line["loss"], line["questions"]) == (pytest.approx(fmean(losses), rel=1e-3), 3)


@pytest.mark.slow
def test_supervised_learns_its_answers_and_says_that_it_saw_them(cli, model, sheet, tmp_path):
    flags = ["--set", f"questions={sheet}", *QUICK_FLAGS, "--set", "optimizer.lr=0.003", "--set", "examples=1"]
    printed = cli(
        "train", "--recipe", "supervised", "--model", model, "--steps", 150, *flags, "--out", tmp_path / "run"
    )
    assert "This run is supervised" in printed.err
    summary = s3t.evaluate("custom", sheet, tmp_path / "eval", adapter=tmp_path / "run", frames=4).summary
    assert (summary["score"], summary["supervised"], summary["clips_trained_on"]) == (100, True, 2)
    assert s3t.soup([tmp_path / "run"], tmp_path / "soup").origin["supervised"] is True
    assert "Training: run (supervised: it read labels)" in s3t.report(tmp_path).read_text(encoding="utf-8")
    assert "it is supervised" in (s3t.export(tmp_path / "run", tmp_path / "merged").folder / "README.md").read_text()


def test_supervised_takes_stategens_questions_on_the_clips_that_are_named(train, generated, held_out, tmp_path):
    questions, clip = generated / "questions.json", shutil.copy(generated / "clips/000001.mp4", tmp_path)
    run = supervised(train, tmp_path / "run", questions, 2, {"questions_per_clip": 5}, clips=clip)
    assert {(line["clip"], line["questions"]) for line in metrics(run)} == {("clips/000001.mp4", 5)}
    assert len(load_adapter(run).origin["clips"]) == 1
    with pytest.raises(s3t.S3TError, match=r"No question .* is about any of these clips"):
        supervised(train, tmp_path / "other", questions, clips=held_out)


def test_supervised_resumes_exactly_and_is_held_to_its_answers(train, sheet, tmp_path):
    more = {"questions_per_clip": 2, "device": "cpu"}
    whole = supervised(train, tmp_path / "whole", sheet, 4, more)
    supervised(train, tmp_path / "parts", sheet, 2, more)
    moved = Path(shutil.copy(sheet, tmp_path / "moved.csv"))
    assert weights(supervised(train, tmp_path / "parts", moved, 4, more)) == weights(whole)
    moved.write_text(moved.read_text().replace(",yes", ",no"))
    with pytest.raises(s3t.S3TError, match="questions_and_answers: was"):
        supervised(train, tmp_path / "parts", moved, 6, more)


def test_supervised_trains_on_an_answer_as_written_and_is_held_to_its_spelling(train, generated, tmp_path, caplog):
    def write(answer):
        with (tmp_path / "q.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [["video", "question", "answer"], [generated / "clips/000000.mp4", "When?", answer]]
            )
        return tmp_path / "q.csv"

    run = supervised(train, tmp_path / "run", write("[00:10, 00:20]"), 1, {"max_answer_tokens": 48})
    assert [line["answer"] for line in metrics(run)] == ["[00:10, 00:20]"]
    assert "max_answer_tokens" not in caplog.text
    with pytest.raises(s3t.S3TError, match="questions_and_answers: was"):
        supervised(train, run, write("00 10 00 20"), 2, {"max_answer_tokens": 48})

    supervised(train, tmp_path / "short", write("[00:10, 00:20]"), 1, {"max_answer_tokens": 3})
    assert "Only the first 3 tokens of each answer" in caplog.text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--recipe", "supervised"], "'questions' is required"),
        (["--recipe", "supervised", "--set", "questions=gone.csv"], "gone.csv doesn't exist"),
        (["--recipe", "supervised", "--set", "questions=q.csv", "--set", "probe=Why?"], "Leave out 'probe'"),
        ([], "--clips"),
    ],
)
def test_a_run_without_its_inputs_is_refused(cli, tmp_path, flags, words):
    assert words in cli("train", "--model", "a/b", "--out", tmp_path / "run", *flags, status=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_method_in_the_docs_trains_from_its_own_file(model, generated, tmp_path):
    (example,) = [
        each for each in re.findall(r"```python\n(.*?)```", doc("extending.md"), re.DOTALL) if "register" in each
    ]
    (tmp_path / "mine.py").write_text(example, encoding="utf-8")
    flags = [
        "--model",
        model,
        "--clips",
        generated,
        "--set",
        "method=last-frame",
        "--set",
        "temperature=2",
        *QUICK_FLAGS,
    ]
    words = [sys.executable, tmp_path / "mine.py", "train", *flags, "--steps", 3, "--out", tmp_path / "run"]
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    history = metrics(tmp_path / "run")
    assert [line["step"] for line in history] == [1, 2, 3] and all(line["grad_norm"] > 0 for line in history)
    assert "temperature: 2.0" in (tmp_path / "run/config.yaml").read_text()
    assert "Training: run" in s3t.report(tmp_path / "run").read_text(encoding="utf-8")  # where it isn't registered


def test_a_built_in_method_cannot_be_replaced():
    with pytest.raises(s3t.S3TError, match="built-in"):
        s3t.register_method("paper")

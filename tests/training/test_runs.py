"""Runs are never lost, never mixed up, and never see labels."""

import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import DATA, QUICK_FLAGS, lines, metrics, weights
from safetensors.torch import load_file

import s3t
from s3t.storage.folders import lock_folder
from s3t.training.settings import TrainSettings

ADAPTIVE = {"teacher_view": "budget", "budget.window": 2, "budget.min_frames": 4, "budget.stride": 1}
ADAPTIVE |= {"checkpoint_every": 2, "lora.dropout": 0.1, "probe_schedule": "alternating", "device": "cpu"}
STEPS = 14
# Each step is slowed, so that a signal lands in the middle of the run. KILL_AT dies inside that step's checkpoint.
SCRIPT = """
import os, sys, time
from s3t.cli import main
from s3t.training import checkpoints, trainer
step, save = trainer.Trainer.step, checkpoints.save
trainer.Trainer.step = lambda self: (time.sleep(0.1), step(self))[1]
step_of = lambda moments: next(value for key, value in moments.items() if "/step" in key)
checkpoints.save = lambda moments: os.kill(os.getpid(), 9) if step_of(moments) == KILL_AT else save(moments)
main(sys.argv[1:])
"""


def outcome(run):
    last = max((run / "checkpoints").glob("step-*"))
    return weights(run), metrics(run), (last / "optimizer.safetensors").read_bytes()


@pytest.fixture(scope="module")
def uninterrupted(train, tmp_path_factory):
    run = train(tmp_path_factory.mktemp("whole"), STEPS, ADAPTIVE)
    assert len({line["teacher_frames"] for line in metrics(run)}) > 1
    return outcome(run)


def start(model, generated, out, kill_at=0):
    flags = [word for key, value in ADAPTIVE.items() for word in ("--set", f"{key}={value}")]
    command = ["train", "--model", model, "--clips", generated, "--out", out, "--steps", STEPS, *QUICK_FLAGS, *flags]
    script = SCRIPT.replace("KILL_AT", str(kill_at))
    return subprocess.Popen([sys.executable, "-c", script, *map(str, command)], stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signalled_run_resumes_bit_for_bit(number, model, generated, train, uninterrupted, tmp_path, cold_cache):
    run = tmp_path / "run"
    process = start(model, generated, run)
    while not (run / "metrics.jsonl").exists() or (run / "metrics.jsonl").read_text().count("\n") < 5:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    with pytest.raises(s3t.S3TError, match="Another job"), lock_folder(run, "run"):
        pass
    process.send_signal(number)
    message = process.communicate(timeout=60)[1]
    if number != signal.SIGKILL:
        step = len(metrics(run))
        assert process.returncode == 128 + number
        assert step < STEPS
        assert "Traceback" not in message
        assert (run / f"checkpoints/step-{step:06d}").exists()
    if number == signal.SIGTERM:
        shutil.rmtree(cold_cache)
    assert outcome(train(run, STEPS, ADAPTIVE)) == uninterrupted


@pytest.mark.slow
def test_a_kill_inside_a_checkpoint(model, generated, train, uninterrupted, tmp_path):
    assert start(model, generated, tmp_path, kill_at=6).wait(120) == -signal.SIGKILL
    assert list(tmp_path.glob("checkpoints/.partial-*"))
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "cl')
    assert outcome(train(tmp_path, STEPS, ADAPTIVE)) == uninterrupted
    assert not list(tmp_path.glob("checkpoints/.partial-*"))


@pytest.mark.parametrize("name", ["state.json", "optimizer.safetensors", "adapter_model.safetensors"])
def test_a_damaged_newest_checkpoint_falls_back(name, train, uninterrupted, tmp_path, caplog):
    damaged = train(tmp_path, 6, ADAPTIVE) / "checkpoints/step-000006" / name
    data = bytearray(damaged.read_bytes())
    data[-20] ^= 1
    damaged.write_bytes(data)
    assert outcome(train(tmp_path, STEPS, ADAPTIVE)) == uninterrupted
    assert "step 6 is damaged" in caplog.text


def test_a_full_disk_leaves_the_checkpoint_before(train, uninterrupted, tmp_path, monkeypatch):
    before = weights(train(tmp_path, 4, ADAPTIVE))

    write = Path.write_bytes

    def full(path, data):
        write(path, data[:9] if path.name == "optimizer.safetensors" else data)
        if path.name == "optimizer.safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(s3t.S3TError, match=r"step 6.*No space left.*intact"):
        patch.setattr(Path, "write_bytes", full)
        train(tmp_path, STEPS, ADAPTIVE)
    assert weights(tmp_path) == before
    assert outcome(train(tmp_path, STEPS, ADAPTIVE)) == uninterrupted


def test_a_prepared_teacher_resumes(train, tmp_path):
    whole = train(tmp_path / "whole", 5, recipe="adaptive-router")
    train(tmp_path / "parts", 2, recipe="adaptive-router")
    assert outcome(train(tmp_path / "parts", 5, recipe="adaptive-router")) == outcome(whole)
    assert len(lines(tmp_path / "parts/prepared.jsonl")) == 3


def test_a_non_finite_loss_never_reaches_the_weights(train, tmp_path, caplog):
    calls = []

    def objective(teacher, student, _):
        calls.append(1)
        return s3t.jsd(teacher, student) * (1 if len(calls) <= 2 else torch.nan)

    before = weights(train(tmp_path, 2, parts={"objective": objective}))
    with pytest.raises(s3t.S3TError, match="5 steps in a row"):
        train(tmp_path, 20, {"checkpoint_every": 1}, parts={"objective": objective})
    assert weights(tmp_path) == before
    assert len({line["beta"] for line in metrics(tmp_path)[2:]}) == 1
    assert "Step 3 had a non-finite loss" in caplog.text


def test_other_settings_clips_or_weights_are_refused(train, checkpoint, generated, held_out, tmp_path):
    clips = shutil.copytree(generated / "clips", tmp_path / "clips")
    run = train(tmp_path / "run", 2, clips=clips)
    before = outcome(run), (run / "config.yaml").read_text()
    with pytest.raises(s3t.S3TError, match=r"optimizer\.lr: was 0\.001, now 0\.5"):
        train(run, 4, {"optimizer.lr": 0.5}, clips=clips)
    with pytest.raises(s3t.S3TError, match=r"model\.weights: was"):
        train(run, 4, clips=clips, model=checkpoint("smolvlm", 1))
    with pytest.raises(s3t.S3TError, match="past --steps 1"):
        train(run, 1, clips=clips)
    shutil.copy(held_out / "clips/000100.mp4", clips / "000001.mp4")
    (clips / "000002.mp4").unlink()
    with pytest.raises(s3t.S3TError, match=r"(?s)000001\.mp4: was \w+, now.*000002\.mp4: was \w+, now absent"):
        train(run, 4, clips=clips)
    assert (outcome(run), (run / "config.yaml").read_text()) == before


def test_a_failed_start_does_not_spoil_the_folder(train, tmp_path):
    with pytest.raises(s3t.S3TError, match=r"config\.json"):
        train(tmp_path / "run", model=DATA, seed=1)
    assert len(metrics(train(tmp_path / "run", seed=2))) == 3


def test_training_never_needs_the_logs(train, generated, tmp_path):
    bare = shutil.copytree(generated, tmp_path / "bare", ignore=shutil.ignore_patterns("logs", "*.json"))
    assert (
        weights(train(tmp_path / "a"))
        == weights(train(tmp_path / "b", clips=bare))
        != weights(train(tmp_path / "c", seed=1))
    )
    with pytest.raises(s3t.S3TError, match="no StateGen log"):
        train(tmp_path / "d", clips=bare, recipe="true-state")


def test_each_epoch_shows_every_clip_once(train, tmp_path):
    order = [line["clip"] for line in metrics(train(tmp_path, 12))]
    epochs = [tuple(order[start : start + 3]) for start in range(0, 12, 3)]
    assert all(len(set(epoch)) == 3 for epoch in epochs)
    assert len(set(epochs)) > 1


def test_a_runs_config_is_a_recipe(run, generated, tmp_path):
    assert weights(s3t.train(None, generated, tmp_path, recipe=run / "config.yaml")) == weights(run)


def test_checkpoints_are_pruned_and_hold_no_pickles(train, tmp_path):
    train(tmp_path, 9, {"checkpoint_every": 1, "keep_every": 3})
    assert sorted(path.name[-1] for path in tmp_path.glob("checkpoints/*")) == ["3", "6", "8", "9"]
    assert {path.suffix for path in tmp_path.glob("checkpoints/*/*")} == {".json", ".safetensors"}
    assert {t.dtype for t in load_file(tmp_path / "checkpoints/step-000009/optimizer.safetensors").values()} == {
        torch.float32
    }


def test_bad_clips_stop_the_run_before_the_model_loads(cli, model, tmp_path):
    command = ["train", "--clips", DATA / "videos", "--out", tmp_path / "run", "--steps", 2, *QUICK_FLAGS]
    message = cli(*command, "--model", "no/model", status=2).err
    assert all(words in message for words in ("empty.mp4: the file is empty", "--skip-bad"))
    message = cli(*command, "--model", model, "--skip-bad").err
    assert all(words in message for words in ("Skipping 6", "no_moov.mp4", "one_frame.mp4", '--subject "cups"'))
    reworded = cli("train", "--clips", DATA / "videos/av1.mp4", "--model", model, "--dry-run", "--subject", "cups")
    assert ("Warning" in reworded.err, "Estimated peak memory" in reworded.out) == (False, True)


def test_stategen_footage_gets_no_warning(train, tmp_path, caplog):
    train(tmp_path, 1)
    assert not [record for record in caplog.records if record.name == "s3t" and record.levelname == "WARNING"]


def test_saturation_and_collapse_are_noticed():
    def history(**changes):
        healthy = [
            {"step": i, "loss": 1, "grad_norm": 1, "beta": 0.001, "clip": i, "answer": str(i)} for i in range(20)
        ]
        return " ".join(TrainSettings.build({"model": "m"}).new_method().symptoms([line | changes for line in healthy]))

    assert history() == ""
    assert "saturated" in history(beta=5)
    assert "empty" in history(answer="")
    assert "same one" in history(answer="red")


def test_held_out_scores_are_logged_without_changing_the_run(train, model, held_out, tmp_path):
    watched = train(tmp_path / "a", 4, {"eval_every": 2, "eval_data": str(held_out), "trackers": "tensorboard"})
    assert weights(watched) == weights(train(tmp_path / "b", 4))
    scores = lines(watched / "held_out.jsonl")
    base = s3t.ModelSettings(model=str(model), dtype="float32")
    again = s3t.evaluate("stategen", held_out, tmp_path / "eval", model=base, adapter=f"{watched}@2", frames=4)
    assert ([line["step"] for line in scores], scores[1]["score"]) == ([0, 2, 4], pytest.approx(again.summary["score"]))
    assert (watched / "held_out.png").exists()

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(watched / "trackers/s3t")).Reload()
    assert [event.value for event in events.Scalars("d_pos")] == pytest.approx(
        [line["d_pos"] for line in metrics(watched)]
    )

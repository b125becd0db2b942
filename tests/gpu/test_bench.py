"""`python -m bench` on a card: the counts that the 8B's step must stay under, and the code that takes times."""

import json
import subprocess
import sys

import pytest
import torch
from conftest import SMALL_SCENES

import s3t
from bench import literal_side, s3t_side, timing
from bench.__main__ import show
from bench.job import Job
from bench.shapes import write_settings
from tests.simulated_gpu.card import IS_SIMULATED
from tests.simulated_gpu.launch import REPOSITORY

pytestmark = pytest.mark.gpu
CUDA_CONTEXT_GB = 1


def counted(folder, *options):
    command = [sys.executable, "-m", "bench", "--shape", "8b", "--out", folder / "bench.json", *options]
    finished = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr[-2000:]
    assert "SIMULATED" in finished.stdout and "(s)" not in finished.stdout
    result = json.loads((folder / "bench.json").read_text())
    assert result["path"] == "fast", finished.stderr[-2000:]
    assert result["peak_gb"] + CUDA_CONTEXT_GB <= result["estimated_gb"] <= 1.1 * (result["peak_gb"] + CUDA_CONTEXT_GB)
    return result


@pytest.mark.one_card
@pytest.mark.skipif(not IS_SIMULATED, reason="only a simulated card counts")
def test_the_8bs_step_is_compiled_within_its_budget(tmp_path):
    result = counted(tmp_path)
    held = result["held_draft_step"]
    assert held["launches"] < 4000 and 1000 < held["lora_matrix_calls"] < 1200
    assert (held["dropout_draws"], held["syncs"], held["replays"]) == (0, 2, 0)
    assert held["peak_gb"] <= 34.8
    assert (result["missed_draft_step"]["replays"], result["captures"]) == (47, 2)  # the self-check's, and the run's


@pytest.mark.one_card
@pytest.mark.skipif(not IS_SIMULATED, reason="only a simulated card counts")
def test_the_8b_trains_in_4_bits_on_a_t4(tmp_path):
    settings = ["--set", "quantize=4bit", "--set", "gradient_checkpointing=true"]
    result = counted(tmp_path, "--simulate", "75", "--gb", str(15 - CUDA_CONTEXT_GB), *settings)
    assert result["dtype"] == "float16" and result["estimated_gb"] < 15


@pytest.mark.one_card
def test_the_timed_benchmark_runs_on_a_card(tmp_path, monkeypatch, capsys):
    """A simulated card's times mean nothing. This rehearses the code that a real one will run."""
    monkeypatch.setitem(timing.MATRIX_SIDES, "cuda", 64)
    monkeypatch.setitem(timing.COPIED_FLOATS, "cuda", 2**10)
    monkeypatch.setattr(s3t_side, "VISITS", 2)
    monkeypatch.setattr(literal_side, "STEPS", 2)
    monkeypatch.setattr(literal_side, "MAX_NEW_TOKENS", 2)
    write_settings("tiny", tmp_path / "model")
    clips = s3t.generate(tmp_path / "train", [0], settings=SMALL_SCENES)
    held_out = s3t.generate(tmp_path / "test", range(1000, 1003), settings=SMALL_SCENES)
    job = Job(
        {"model": str(tmp_path / "model"), "clips": str(clips), "max_answer_tokens": 8},
        True,
        held_out,
        tmp_path / "bench.json",
    )
    job.out.write_text('{"s3t": {}, "literal": {}}')

    for side in (s3t_side, literal_side):
        side.measure(job)
    show(json.loads(job.out.read_text()), "tiny")
    printed = capsys.readouterr().out
    assert f"on {torch.cuda.get_device_name()}. Path: fast." in printed and "Peak CUDA memory" in printed

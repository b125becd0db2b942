"""`s3t doctor`, and what is said of a machine's cards."""

import json
import os
import shutil

import pytest
import torch
from conftest import QUICK

import s3t
from s3t.backbones import gpus
from s3t.backbones.hardware import choose_device
from s3t.engine.cuda import self_check

QUICKLY = [f"--set={key}={value}" for key, value in QUICK.items() if key != "dtype"]


def findings(checkup):
    return {check.name: check.finding for check in checkup.checks if not check.ok}


def test_it_needs_no_weights_and_leaves_nothing_behind(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("S3T_CACHE_DIR", str(tmp_path / "cache"))
    shapes = shutil.copytree(model, tmp_path / "shapes", ignore=shutil.ignore_patterns("*.safetensors"))
    report = json.loads(cli("doctor", "--model", shapes, "--json", "--set=device=cpu", *QUICKLY).out)
    names = ["Device", "Memory", "Model cache", "Feature cache", "Disk for the run", "Steps"]
    assert report["ok"] and [check["name"] for check in report["checks"]] == names
    assert report["hours"] == pytest.approx(3000 * report["step_seconds"] / 3600) and report["step_seconds"] > 0
    assert report["machine"]["torch"] == torch.__version__ and list(tmp_path.iterdir()) == [shapes]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llava_onevision2", "qwen3_vl", "qwen3_5", "gemma4", "molmo2", "internvl"])
def test_each_kind_of_block_can_be_rehearsed(family, checkpoint):
    checkup = s3t.doctor(checkpoint(family), recipe="paper-vision", settings=QUICK)
    assert findings(checkup) == {} and checkup.hours


def test_another_method_is_timed_through_the_papers_step(model, tmp_path):
    (tmp_path / "states.yaml").write_text("- Is the door open?")
    checkup = s3t.doctor(model, recipe="timeline", settings={"states": tmp_path / "states.yaml", "dtype": "float32"})
    assert checkup.ok and "300 steps take" in checkup.checks[-1].finding


def test_each_failure_comes_with_its_fix(cli, model, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    printed = cli("doctor", "--model", model, *QUICKLY, status=2)
    assert "Set S3T_CACHE_DIR to a folder on a larger disk" in printed.out and "Feature cache" in printed.err
    assert "Model" in findings(s3t.doctor(model.parent))


def test_a_card_that_torch_cannot_use_is_an_error(model, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A100-SXM4-40GB, 470.57'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("s3t.backbones.hardware.driver_report", gpus.driver_report.__wrapped__)
    with pytest.raises(s3t.S3TError, match=r"A100-SXM4-40GB, with driver 470.57.*update the driver.*device=cpu"):
        s3t.study("table-1", tmp_path / "study", models=str(model), scale="smoke")
    assert "update the driver" in findings(s3t.doctor(model))["Device"]
    assert choose_device(s3t.ModelSettings(model="m", device="cpu")).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device(s3t.ModelSettings(model="m")).type != "cuda"


@pytest.mark.parametrize(
    ("text", "name", "gigabytes"),
    [
        ("gpu:a100_40gb:1", "A100", 43),
        ("gpu:a100:4", "A100", None),
        ("gpu:h100:8 gpu:l4:1", "L4", 26),
        ("a10", "A10", 26),
    ],
)
def test_a_clusters_card_is_known_by_its_name(text, name, gigabytes):
    card = gpus.card_named(text)
    assert (card.name, card.memory_gb and round(card.memory_gb)) == (name, gigabytes)


def test_a_forecast_takes_the_rate_and_the_memory_of_the_named_card(model, monkeypatch):
    def forecast(card):
        return s3t.dry_run_study("table-1", models=str(model), scale="smoke", slurm={"gres": f"gpu:{card}:1"})

    monkeypatch.setenv("PATH", "")  # as away from the cluster
    monkeypatch.setitem(gpus.SPECIFICATIONS, "T4", (65, 0.1))
    on_a100, on_t4 = forecast("a100"), forecast("t4")
    assert on_t4.hours == pytest.approx(on_a100.hours * 312 / 65) and "A100" in on_a100.basis
    assert not on_a100.missing and "the card has 0.1 GB" in on_t4.missing[0]


@pytest.mark.gpu
def test_on_a_card_it_checks_the_compiler_the_memory_and_the_fast_path(cli, model, generated, monkeypatch):
    settings = QUICK | {"dtype": "auto"}
    checkup = s3t.doctor(model, settings=settings)
    assert findings(checkup) == {} and checkup.machine["cards"][0]["name"] == torch.cuda.get_device_name()
    assert {"C compiler", "Memory of card 0", "Fast path", "Steps"} <= {check.name for check in checkup.checks}

    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(self_check, "disagreement", lambda *_: "its gradients are off")
    for module in ("backbones.gpus", "training.estimate"):
        monkeypatch.setattr(f"s3t.{module}.memory_gb", lambda _: 0.5)
    failures = findings(s3t.doctor(model, settings=settings))
    assert failures.keys() == {"C compiler", "Memory of card 0", "Fast path"}
    assert "the card has 0.5 GB" in cli("train", "--model", model, "--clips", generated, "--dry-run", status=2).err

"""The commands on a card, with its defaults, beside the same commands on the CPU."""

import json
import subprocess
import sys

import pytest
import torch
from conftest import QUICK, card_dtype, lines, metrics, weights

import s3t
from s3t.adapters.adapter import Adapter
from s3t.engine.loading import load_engine
from s3t.settings import DEMO_MODEL

pytestmark = pytest.mark.gpu

# With the teacher's answers, a near tie in 16 bits can't make the two runs score different tokens.
ONE_ANSWER = {"answer": lambda turn, *_: turn.model.tokens("3 balls")}
SETUPS = {
    "plain": {},
    "vision": {"lora.vision": True, "gradient_checkpointing": True},
    "4-bit": {"quantize": "4bit", "gradient_checkpointing": True},
}


@pytest.fixture(autouse=True)
def stays_on_the_fast_path(caplog):
    yield
    warnings = [record.getMessage() for record in caplog.get_records("call") if record.levelname == "WARNING"]
    assert [each for each in warnings if "fast path" in each or "graph" in each] == []


@pytest.mark.parametrize("setup", SETUPS)
def test_training_equals_the_cpus_within_rounding(setup, train, tmp_path):
    settings = SETUPS[setup] | {"optimizer.lr": 1e-4}
    on_card = train(tmp_path / "card", 3, settings | {"dtype": "auto"}, parts=ONE_ANSWER)
    on_cpu = train(tmp_path / "cpu", 3, settings | {"device": "cpu"}, parts=ONE_ANSWER)
    assert json.loads((on_card / ".s3t.json").read_text())["settings"]["model"]["dtype"] == card_dtype()
    for found, expected in zip(metrics(on_card), metrics(on_cpu), strict=True):
        assert ("loss_scale" in found) == (card_dtype() == "float16")
        for key in ("loss", "grad_norm"):
            assert found[key] == pytest.approx(expected[key], rel=0.15)
    assert all(factors.b.any() for factors in Adapter.load(on_card / "adapter").factors.values())


def test_a_resumed_run_is_the_uninterrupted_one(train, tmp_path):
    settings = {"dtype": "auto", "max_answer_tokens": 4}
    whole = train(tmp_path / "whole", 4, settings)
    train(tmp_path / "parts", 2, settings)
    resumed = train(tmp_path / "parts", 4, settings)
    if "Simulated" in torch.cuda.get_device_name():
        assert (metrics(resumed), weights(resumed)) == (metrics(whole), weights(whole))
    else:  # a real card's backward pass of attention adds in no fixed order
        assert [line["loss"] for line in metrics(resumed)] == pytest.approx(
            [line["loss"] for line in metrics(whole)], 0.1
        )


def test_eval_and_ask_answer_as_on_the_cpu(cli, model, run, held_out, tmp_path):
    def replies(device, dtype):
        settings = s3t.ModelSettings(model=str(model), device=device, dtype=dtype)
        options = {"model": settings, "adapter": run, "frames": 4, "max_new_tokens": 4, "limit": 1}
        records = s3t.evaluate("stategen", held_out, tmp_path / f"{device}-{dtype}", **options).records
        return [record["response"] for record in records]

    on_cpu = replies("cpu", "float32")
    assert replies("cuda", "float32") == on_cpu
    assert len(replies("cuda", "auto")) == len(on_cpu)

    record = lines(tmp_path / "cuda-auto/records.jsonl")[0]
    options = ["--model", model, "--adapter", run, "--frames", 4, "--max-new-tokens", 4]
    question = held_out / record["video"], record["prompt"]
    assert cli("ask", *question, *options, "--set", "dtype=float32").out.strip() == on_cpu[0]


def test_a_model_on_disk_loads_with_no_network_and_no_variable(checkpoint, tmp_path):
    """transformers would look for kernels on the Hub, and so would a config that names one."""
    script = """
import os, socket, sys
for name in ("HF_HUB_OFFLINE", "USE_HUB_KERNELS"):
    os.environ.pop(name, None)
lookups = []
def no_network(host, *_, **__):
    lookups.append(host)
    raise socket.gaierror("no network")
socket.getaddrinfo = no_network

import s3t
from s3t.engine.loading import load_engine
for quantize in (None, "4bit"):
    model = load_engine(s3t.ModelSettings(model=sys.argv[1], quantize=quantize))
    assert model.device.type == "cuda" and model.decode(model.prefill(None), "Why?", 2)
assert not lookups, lookups
"""
    for source in checkpoint("internvl").iterdir():
        (tmp_path / source.name).write_bytes(source.read_bytes())
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"attn_implementation": "kernels-community/flash-attn2"}))
    finished = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr[-2000:]


def test_a_family_that_cant_take_float16_says_why(checkpoint, caplog):
    model = load_engine(s3t.ModelSettings(model=str(checkpoint("gemma4"))))
    lacks_bf16 = card_dtype() == "float16"
    assert model.facts["dtype"] == ("float32" if lacks_bf16 else "bfloat16")
    assert ("overflows float16" in caplog.text) == lacks_bf16


@pytest.mark.real
def test_the_real_model_trains_as_on_the_cpu_and_is_evaluated(tmp_path):
    clips = s3t.generate(tmp_path / "clips", [1])
    settings = QUICK | {"student_frames": 1, "teacher_frames": 2, "lora.rank": 32, "optimizer.lr": 1.5e-5}
    runs = {
        device: s3t.train(DEMO_MODEL, clips, tmp_path / device, steps=2, settings=settings | {"device": device})
        for device in ("cuda", "cpu")
    }
    for found, expected in zip(metrics(runs["cuda"]), metrics(runs["cpu"]), strict=True):
        assert found["answer"] == expected["answer"]
        assert (found["loss"], found["grad_norm"]) == pytest.approx((expected["loss"], expected["grad_norm"]), rel=0.01)
    options = {"adapter": runs["cuda"], "frames": 1, "tasks": ["net_change"]}
    scored = s3t.evaluate("stategen", clips, tmp_path / "eval", model=DEMO_MODEL, max_new_tokens=4, **options)
    assert scored.summary["dtype"] == card_dtype()
    assert scored.records and all(record["response"].isascii() and record["response"] for record in scored.records)

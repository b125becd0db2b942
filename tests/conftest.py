import functools
import gc
import json
import os
from pathlib import Path

# On a GPU, compiling every tiny model would take hours. `test_fast_path.py` turns the compiler back on.
os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")

import re

import pytest
import tiny
import torch
import typer
from hypothesis import settings

import s3t
from s3t import progress
from s3t.backbones.hardware import choose_device
from s3t.cli import app, main
from s3t.engine.loading import load_engine
from s3t.messages import FLAG, log
from s3t.video import load_pool

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

DATA = Path(__file__).parent / "data"
DEVICE = choose_device(s3t.ModelSettings(model="any"))
SMALL_SCENES = {"size": 64, "frames": 96, "min_events": 3, "max_events": 5}
QUICK = {"dtype": "float32", "student_frames": 4, "teacher_frames": 8, "max_answer_tokens": 6, "examples": 0}
QUICK |= {"lora.rank": 4, "optimizer.lr": 1e-3}
QUICK_FLAGS = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]
# `make test` keeps a family for each kind of engine and of positions, and any new one. These are left to `test-slow`.
SLOW_FAMILIES = ["gemma4", "glm4v", "cambrian_qwen", "molmo2", "llava_onevision", "qwen2_5_vl", *tiny.VARIANTS]


def pytest_itemcollected(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(isinstance(value, str) and value in SLOW_FAMILIES for value in parameters):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Loading a model collects garbage. That is far quicker if it needn't look through the imported modules."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    # The same goes for what earlier tests imported. Frozen cycles are never freed, which would fill a card.
    if DEVICE.type == "cpu":
        gc.collect()
        gc.freeze()
    if item.get_closest_marker("gpu") and DEVICE.type != "cuda":
        pytest.skip("needs a CUDA card: `make test-gpu` simulates one")


def card_dtype():
    """What `dtype=auto` must mean on this card."""
    return "bfloat16" if torch.cuda.get_device_capability() >= (8, 0) else "float16"


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def metrics(run):
    return [{key: value for key, value in line.items() if key != "seconds"} for line in lines(run / "metrics.jsonl")]


def assert_about_equal(found, expected, rel=2e-3):
    """Lines of metrics: their numbers within rounding, and the rest exactly. `found` may have more keys."""
    for line, wanted in zip(found, expected, strict=True):
        numbers = {key: value for key, value in wanted.items() if isinstance(value, float)}
        assert {key: line[key] for key in numbers} == pytest.approx(numbers, rel=rel, abs=1e-6)
        assert {key: line[key] for key in wanted} | numbers == wanted


def randomise(tensor, deviation, generator):
    """Drawn on the CPU, so that a seed means the same on every device."""
    tensor.data.copy_(torch.empty(tensor.shape).normal_(0, deviation, generator=generator))


def weights(run):
    return (run / "adapter/adapter_model.safetensors").read_bytes()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    os.environ |= {"S3T_CACHE_DIR": str(tmp_path_factory.mktemp("cache")), "OMP_NUM_THREADS": "1"}


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("S3T_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    offset = 1000 * int(os.environ.get("S3T_TEST_SEED", "0"))  # other weights, to find tests that depend on luck
    return functools.cache(lambda family, seed=0: tiny.write(family, tmp_path_factory.mktemp(family), offset + seed))


@pytest.fixture(scope="session")
def model(checkpoint):
    return checkpoint("smolvlm")


@pytest.fixture
def backbone(model):
    return load_engine(s3t.ModelSettings(model=str(model), dtype="float32"))


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    return s3t.generate(tmp_path_factory.mktemp("generated"), "0-2", settings=SMALL_SCENES)


@pytest.fixture(scope="session")
def held_out(tmp_path_factory):
    return s3t.generate(tmp_path_factory.mktemp("held-out"), "100-101", settings=SMALL_SCENES)


@pytest.fixture(scope="session")
def clips(generated):
    return load_pool(generated)


@pytest.fixture(scope="session")
def train(model, generated):
    def start(out, steps=3, settings=None, **options):
        source, base = options.pop("clips", generated), options.pop("model", model)
        return s3t.train(base, source, out, steps=steps, settings=QUICK | (settings or {}), **options)

    return start


@pytest.fixture(scope="session")
def run(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), 4, {"examples": 1, "keep_every": 2, "optimizer.lr": 0.01})


def flags_that_dont_exist(message, running):
    """A flag belongs to the running command, or to another that its paragraph quotes, as in `s3t review --port`."""
    commands = typer.main.get_command(app).commands
    if running not in commands or message.startswith("Usage:"):
        return []
    names = {running, *re.findall(r"s3t (\w+)", message)} & commands.keys()
    known = {flag for name in names for parameter in commands[name].params for flag in parameter.opts}
    return [flag for flag in FLAG.findall(message) if flag not in known]


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command, checks its exit status and the flags that its messages name, and returns what it printed."""
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, attribute, getattr(log, attribute))

    def command(*words, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        assert flags_that_dont_exist(printed.err, str(words[0]) if words else "") == []
        return printed

    yield command
    progress.show(False)

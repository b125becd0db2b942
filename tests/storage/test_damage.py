"""A damaged file of any kind gives an error that a user can act on, or does no harm. It never gives a traceback."""

import json
import os
import shutil
from pathlib import Path
from random import Random

import pytest
import torch
import yaml
from conftest import QUICK
from safetensors.torch import load_file, save_file

import s3t
from s3t.schema import read_yaml
from s3t.stategen.scene import read_log

SETTINGS = QUICK | {"examples": 1, "eval_every": 2, "eval_data": "held-out", "teacher_view": "router"}
SETTINGS |= {"teacher_scales": [6, 8], "checkpoint_every": 1, "max_answer_tokens": 2}
EVALUATION = {"frames": 2, "max_new_tokens": 1, "tasks": ["net_change"]}
ODD_VALUES = [None, [], {}, "", "x", -1, 0, 1.5, True, [[]], {"x": None}, [None], float("nan")]


def train(steps=2):
    return s3t.train("model", "clips", "run", steps=steps, settings=SETTINGS)


def evaluate(out="trained"):
    return s3t.evaluate("stategen", "held-out", out, model="model", adapter="run", **EVALUATION)


def events():
    return s3t.find_events("model", "held-out", "events", settings={"detector.frames": 6, "max_answer_tokens": 1})


def soup():
    return s3t.soup(["run"], "soup")


def export():
    return s3t.export("soup", "merged", model="model")


def report():
    return s3t.compare("base", "trained"), s3t.report(["base", "trained"])


def report_run():
    return s3t.report("run")


def ask():
    return s3t.ask("clips/clips/000000.mp4", "Why?", model="model", frames=2, max_new_tokens=1)


READERS = {
    "run/.s3t.json": [train],
    "run/.clips.json": [train],
    "run/.history.jsonl": [train],
    "run/config.yaml": [report_run],
    "run/metrics.jsonl": [report_run, train],
    "run/held_out.jsonl": [report_run, train],
    "run/examples.json": [report_run, train],
    "run/prepared.jsonl": [lambda: train(3)],
    "run/checkpoints/step-000002/state.json": [train],
    "run/adapter/adapter_config.json": [soup],
    "run/adapter/s3t_adapter.json": [soup, evaluate],
    "soup/s3t_adapter.json": [export],
    "trained/.s3t.json": [report, evaluate],
    "trained/summary.json": [report],
    "trained/records.jsonl": [report, evaluate],
    "events/events.jsonl": [events],
    "held-out/questions.json": [lambda: evaluate("new")],
    "clips/logs/000000.json": [lambda: read_log(Path("clips/logs/000000.json"))],
    "model/config.json": [ask],
    "model/tokenizer.json": [ask],
    "model/processor_config.json": [ask],
}


@pytest.fixture(scope="module")
def intact(model, generated, held_out, tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    for name, source in {"model": model, "clips": generated, "held-out": held_out}.items():
        shutil.copytree(source, folder / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        s3t.evaluate("stategen", "held-out", "base", model="model", **EVALUATION)
        train(), evaluate(), events(), soup()
    return folder


@pytest.fixture
def fresh(intact, tmp_path, monkeypatch):
    """Moves into a new copy of every kind of file."""
    monkeypatch.setattr("s3t.reports.plots._png", lambda _: b"")  # drawing would be most of these tests' time
    for module in ("training.loop", "analysis.events"):
        monkeypatch.setattr(f"s3t.{module}.save_png", lambda *_: None)
    return lambda name="copy": monkeypatch.chdir(shutil.copytree(intact, tmp_path / name))


def with_a_fault(value, rng):
    """One value is dropped or replaced, more often near the top."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.08:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.25:
        del value[key]
    else:
        value[key] = with_a_fault(value[key], rng) if rng.random() < 0.7 else rng.choice(ODD_VALUES)
    return value


def damage(path, rng):
    text = path.read_text(encoding="utf-8")
    if rng.random() < 0.1:
        path.write_bytes(rng.choice([b"", text.encode()[: len(text) // 2], rng.randbytes(200)]))
    elif path.suffix == ".yaml":
        path.write_text(yaml.safe_dump(with_a_fault(yaml.safe_load(text), rng)))
    elif path.suffix == ".json":
        path.write_text(json.dumps(with_a_fault(json.loads(text), rng)))
    else:
        rows = [json.loads(line) for line in text.splitlines()]
        place = rng.randrange(len(rows))
        rows[place] = with_a_fault(rows[place], rng)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


SEEDS = range(int(os.environ.get("S3T_TEST_DAMAGE", "8")))


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [SEEDS[:2], pytest.param(SEEDS[2:], marks=pytest.mark.slow)], ids=["first", "rest"])
@pytest.mark.parametrize("name", READERS)
def test_seeded_damage_never_gives_a_traceback(name, seeds, fresh):
    for seed in seeds:
        fresh(str(seed))
        damage(Path(name), Random(f"{name} {seed}"))
        for read in READERS[name]:
            try:
                read()
            except s3t.S3TError as error:
                assert len(str(error)) > 20


@pytest.mark.parametrize(
    ("name", "change", "command", "words"),
    [
        ("run/adapter/adapter_config.json", lambda _: [], "soup run --out new", "adapter_config.json is damaged"),
        (
            "run/adapter/adapter_config.json",
            lambda old: old | {"lora_alpha": None},
            "soup run --out new",
            "'lora_alpha'",
        ),
        ("model/config.json", lambda _: [], "train --model model --clips clips --dry-run", "config.json is damaged"),
        ("model/tokenizer.json", lambda _: {}, "train --model model --clips clips --dry-run", "tokenizer"),
        (
            "trained/summary.json",
            lambda old: {"format_version": 1, "n": old["n"]},
            "compare base trained",
            "is missing",
        ),
        ("run/config.yaml", lambda _: {"format_version": 1, "model": "m"}, "report run", "'recipe' is missing"),
        ("run/.s3t.json", lambda _: [], "report run", ".s3t.json is damaged"),
        (
            "model/config.json",
            lambda old: old | {"text_config": old["text_config"] | {"intermediate_size": 64}},
            "ask clips/clips/000000.mp4 Why? --model model",
            "shapes don't match",
        ),
    ],
)
def test_the_command_names_the_damaged_file(name, change, command, words, fresh, cli):
    fresh()
    Path(name).write_text(json.dumps(change(read_yaml(Path(name)))))
    assert words in cli(*command.split(), status=2).err


@pytest.mark.parametrize(
    ("name", "key", "words"),
    [
        ("run/adapter/adapter_model.safetensors", "lora_B", "NaN or infinite"),
        ("model/model.safetensors", "lm_head", "are NaN"),
    ],
)
def test_nan_weights_are_never_scored(name, key, words, fresh):
    fresh()
    tensors = {each: value.clone() for each, value in load_file(name).items()}
    next(value for each, value in tensors.items() if key in each)[0, 0] = torch.nan
    save_file(tensors, name, {"format": "pt"})
    with pytest.raises(s3t.S3TError, match=words):
        evaluate("new")
    assert not Path("new/summary.json").exists()

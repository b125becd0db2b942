"""Writes what a release is held to: its stored formats, a few loss curves, and its interface.

    python -m tests.released.write /tmp/s3t-release    # with the release installed; then copy the folder here

It uses the released interface alone, so any later release can run it too.
"""

import dataclasses
import inspect
import json
import os
import shutil
import signal
import sys
from importlib import import_module
from pathlib import Path

import typer

import s3t
from s3t.cli import app
from tests import tiny

SCENES = {"size": 64, "frames": 96, "min_events": 3, "max_events": 5}
SETTINGS = {"dtype": "float32", "device": "cpu", "student_frames": 4, "teacher_frames": 8, "max_answer_tokens": 6}
SETTINGS |= {"lora.rank": 2, "optimizer.lr": 1e-3, "examples": 0, "checkpoint_every": 4}
RECIPES = {
    "paper": {},
    "paper-vision": {},
    "frame-order": {},
    "ledger": {"ledger.exercises": 3, "ledger.anchors": 2, "ledger.questions_per_step": 4, "clips_per_step": 2},
}
STEPS, STOPPED_AT = 8, 3
STUDY = """\
title: Released
evaluations: [{name: StateGen, benchmark: stategen, frames: 2, tasks: [net_change]}]
rows: [{name: plain}]
"""
EVALUATION = {"frames": 4, "max_new_tokens": 3, "tasks": ["net_change", "first_event"]}


def train(recipe, out, steps=STEPS, **more):
    return s3t.train("model", "clips", out, recipe=recipe, steps=steps, settings=SETTINGS | RECIPES[recipe] | more)


def study():
    data = {"stategen": "held-out"}
    return s3t.study("study.yaml", "study", models="model", scale="smoke", clips="clips", data=data, settings=SETTINGS)


def evaluate(out, adapter=None):
    model = s3t.ModelSettings(model="model", dtype="float32", device="cpu")
    return s3t.evaluate("stategen", "held-out", out, model=model, adapter=adapter, **EVALUATION)


def interrupt(recipe, out):
    """A real SIGTERM, which lands while a step is being logged."""

    def stop_in_time(event, arguments):
        if event == "open" and str(arguments[0]) == f"{out}/metrics.jsonl" and arguments[1] == "a":
            opened.append(1)
            if len(opened) == STOPPED_AT:
                signal.raise_signal(signal.SIGTERM)

    opened = []
    sys.addaudithook(stop_in_time)
    try:
        train(recipe, out)
    except BaseException as stop:
        print(stop)


def parameters(function):
    def default(value):
        return "required" if value is inspect.Parameter.empty else repr(value)

    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def members(cls):
    """Public attributes, each with its parameters if it is a method."""
    names = {*vars(cls), *getattr(cls, "__annotations__", {}), *getattr(cls, "model_fields", {})}
    names |= {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    found = {name: getattr(cls, name, None) for name in sorted(names) if not name.startswith("_")}
    return {
        name: parameters(each) if inspect.isroutine(each) and callable(each) else None for name, each in found.items()
    }


def interface():
    names = [f"s3t:{name}" for name in [*s3t._HOMES, "S3TError"]]
    names += [f"s3t.video:{name}" for name in s3t.video.__all__]
    names += ["s3t.progress:show", "s3t.progress:console", "s3t.stategen.scene:read_log"]
    names += ["s3t.backbones.base:Role", "s3t.backbones.family:Family", "s3t.backbones.families:FAMILIES"]
    described = {}
    for name in names:
        module, _, attribute = name.partition(":")
        each = getattr(import_module(module), attribute)
        described[name] = {
            "parameters": parameters(each) if inspect.isfunction(each) or dataclasses.is_dataclass(each) else None,
            "members": members(each) if inspect.isclass(each) else {},
        }
    commands = {
        name: {each.opts[0]: [each.required, repr(each.default)] for each in command.params}
        for name, command in typer.main.get_command(app).commands.items()
    }
    return {
        "names": described,
        "commands": commands,
        "recipes": {recipe.name: recipe.settings for recipe in s3t.list_recipes()},
        "studies": list(import_module("s3t.studies.plan").SHIPPED),
        "families": list(import_module("s3t.backbones.families").FAMILIES),
    }


def main(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    os.environ["S3T_CACHE_DIR"] = "cache"
    tiny.write("smolvlm", "model")
    s3t.generate("clips", "0-2", settings=SCENES)
    s3t.generate("held-out", "100-101", settings=SCENES)

    curves = {}
    for recipe in RECIPES:
        metrics = (train(recipe, f"scratch/{recipe}") / "metrics.jsonl").read_text().splitlines()
        curves[recipe] = [{k: v for k, v in json.loads(line).items() if k != "seconds"} for line in metrics]
    Path("curves.json").write_text(json.dumps(curves, indent=1) + "\n")
    Path("interface.json").write_text(json.dumps(interface()) + "\n")

    train("paper", "finished", 4, examples=1)
    for recipe in ("paper", "ledger"):
        interrupt(recipe, f"interrupted-{recipe}")
    s3t.soup(["finished", "interrupted-paper"], "soup")
    evaluate("evaluation", "finished")
    Path("study.yaml").write_text(STUDY)
    study()
    for leftover in ("cache", "scratch"):
        shutil.rmtree(leftover)
    for leftover in [*Path().rglob(".s3t.lock"), Path("study/report.html")]:
        leftover.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""A common mistake in the arguments is answered before torch is imported."""

import json
import subprocess
import sys

import pytest

TRAIN = "train --model m --clips . --out out"
TUNE = "tune --model m --clips . --out out"
EVAL = "eval --benchmark stategen --model m --out out"
MISTAKES = {
    f"{TRAIN} --recipe papr": "Unknown recipe 'papr'. Did you mean 'paper'?",
    f"{TUNE} --recipes paper,timelin": "Did you mean 'timeline'?",
    "eval --benchmark vstt --model m --out out": "Did you mean 'vstat'?",
    "diagnose --model m --clips . --benchmark vstt": "Did you mean 'vstat'?",
    f"{EVAL} --control blnd": "Did you mean 'blind'?",
    "study headlin --model m --out out": "Did you mean 'headline'?",
    # A malformed setting
    f"{TRAIN} --set steps": "--set needs KEY=VALUE",
    f"{TUNE} --set steps": "--set needs KEY=VALUE",
    f"{EVAL} --set dtype": "--set needs KEY=VALUE",
    f"{EVAL} --set dtyp=float32": "Did you mean 'dtype'?",
    "track . --model m --out out --set dtype": "--set needs KEY=VALUE",
    "study headline --model m --out out --set steps": "--set needs KEY=VALUE",
    "demo --set dtype": "--set needs KEY=VALUE",
    # A missing --model or --out
    "train --clips . --out out": "'model' is required",
    "eval --benchmark stategen --out out": "Pass --model",
    "predict --questions . --out out": "--model",
    "ask . Why?": "--model",
    "track . --out out": "--model",
    "study table-2 --out out": "--model",
    "train --model m --clips .": "--out",
    "study headline --model m": "--out",
    "eval --benchmark stategen --model m": "--out",
    # A path that doesn't exist
    "train --model m --clips nowhere --out out": "nowhere doesn't exist",
    "events --model m --clips nowhere --out out": "nowhere doesn't exist",
    f"{TUNE} --questions nowhere.csv": "nowhere.csv doesn't exist",
    f"{TUNE} --states nowhere.yaml": "nowhere.yaml doesn't exist",
    f"{EVAL} --data nowhere": "nowhere doesn't exist",
    "predict --model m --questions nowhere.csv --out out": "nowhere.csv doesn't exist",
    "ask nowhere.mp4 Why? --model m": "nowhere.mp4 doesn't exist",
    "track nowhere.mp4 --model m --state Open? --out out": "nowhere.mp4 doesn't exist",
    "study nowhere.yaml --model m --out out": "nowhere.yaml is missing",
    "study headline --model m --clips nowhere --out out": "nowhere doesn't exist",
    "train --model ./nowhere --clips . --out out": "not found as a folder",
    "ask . Why? --adapter nowhere": "no adapter in nowhere",
    "export nowhere --out out": "no adapter in nowhere",
    "soup nowhere@5 --out out": "no checkpoint at step 5",
    "eval --benchmark stategen --responses nowhere.jsonl --out out": "nowhere.jsonl doesn't exist",
    "demo --recipe papr": "'papr' is not one of",
    "compare nowhere nowhere": "nowhere doesn't exist",
    "report nowhere": "nowhere doesn't exist",
}

# An import of a heavy library ends the command with a status of its own, so one process can try every mistake.
SCRIPT = """
import contextlib, io, json, sys

def refuse_heavy_imports(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] in ("torch", "transformers", "scipy", "matplotlib"):
        sys.exit(f"imported {arguments[0]}")

sys.addaudithook(refuse_heavy_imports)
from s3t.cli import main

outcomes = {}
for command in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as message:
        try:
            main(command.split())
        except SystemExit as stop:
            outcomes[command] = [stop.code, message.getvalue()]
print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    done = subprocess.run([sys.executable, "-c", SCRIPT, *MISTAKES], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(folder.iterdir()) == []
    return json.loads(done.stdout)


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_is_named_without_importing_torch(outcomes, command):
    status, message = outcomes[command]
    assert status == 2
    assert MISTAKES[command] in message

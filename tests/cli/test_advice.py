"""A message names only flags that exist. The fixture `cli` checks that for the running command, in every test."""

import ast
import re
from pathlib import Path

import pytest
import typer
from conftest import flags_that_dont_exist
from films import film

import s3t
from s3t.cli import app
from s3t.messages import FLAG

OF_OTHER_PROGRAMS = ("studies/slurm.py", "studies/worker.py", "backbones/gpus.py")


def test_the_check_can_fail():
    assert flags_that_dont_exist("Pass --skip-bad or --fps, or run s3t review --port 1.", "check") == ["--skip-bad"]


def test_every_flag_in_the_source_belongs_to_some_command():
    commands = typer.main.get_command(app).commands.values()
    known = {flag for command in commands for parameter in command.params for flag in parameter.opts}
    files = [path for path in Path(s3t.__file__).parent.rglob("*.py") if not str(path).endswith(OF_OTHER_PROGRAMS)]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    assert {flag for text in texts for flag in FLAG.findall(text)} - known == {"--version"}


GOOD = "video,question,answer\na.mp4,How many?,1\n"
FAULTS = {
    "a broken row": ("video,question,answer,start\na.mp4,How many?,1,\na.mp4,How many?,1,soon", "is not a time"),
    "a missing video": (GOOD + "b.mp4,How many?,1", "b.mp4"),
    "no video at all": ("video,question,answer\nb.mp4,How many?,1", "b.mp4"),
    "frames without a rate": (GOOD + "frames,How many?,1", "needs its rate"),
    "a column in doubt": ("video,question,answer,t0,t1\na.mp4,How many?,1,0,1", "may hold a time"),
    "no column for the video": ("film,question,answer,start,end\na.mp4,How many?,1,0,1", "no column for the video"),
}
COMMANDS = [
    "check q.csv",
    "track q.csv --state Lit? --options on,off --out out",
    "train --clips q.csv --model M --out out",
    "train --recipe supervised --set questions=q.csv --model M --out out",
    "tune --clips a.mp4 --questions q.csv --model M --out out",
    "eval --benchmark custom --data q.csv --model M --out out",
    "predict --questions q.csv --model M --out out.jsonl",
    "diagnose q.csv --model M",
    "events q.csv --model M --out out",
    "study table-a6 --scale smoke --clips q.csv --model M --out out",
]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_that_reads_a_table_advises_its_own_flags(command, fault, cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    film(tmp_path / "a.mp4", [("red", 1)])
    Path("frames").mkdir()
    table, cause = FAULTS[fault]
    Path("q.csv").write_text(table)
    words = re.sub(r"^(diagnose|events)", r"\1 --clips", command).split()
    printed = cli(*(model if word == "M" else word for word in words), status=2)
    assert cause in printed.err + printed.out
    assert flags_that_dont_exist(printed.out, words[0]) == []

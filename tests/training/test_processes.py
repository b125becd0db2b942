"""Two real CPU processes."""

import subprocess
import sys

import pytest
from conftest import QUICK, lines, metrics, weights
from safetensors.torch import load

import s3t

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--standalone",
    "--local-addr=127.0.0.1",
]
BATCHED = {"device": "cpu", "clips_per_step": 4, "teacher_view": "router", "teacher_scales": [6, 8]}


def launch(*words):
    return subprocess.run([*TORCHRUN, *map(str, words)], capture_output=True, text=True, timeout=200, check=False)


TRAIN_AND_EVALUATE = """
import atexit, weakref, torch
from s3t.cli import main
atexit.register(lambda: print("group alive" if group() else "group gone"))  # registered first, so it runs last
for command in COMMANDS:
    try:
        main(command)
    except SystemExit as stop:
        assert not stop.code
group = weakref.ref(torch.distributed.group.WORLD)
"""


@pytest.fixture(scope="module")
def launched(model, generated, tmp_path_factory):
    """The folder of one job that trains and then evaluates, and what it printed. A launch takes many seconds."""
    folder = tmp_path_factory.mktemp("launched")
    settings = [word for key, value in (QUICK | BATCHED).items() for word in ("--set", f"{key}={value}")]
    train = ["train", "--model", model, "--clips", generated, "--out", folder / "run", "--steps", 3, *settings]
    evaluate = ["eval", "--benchmark", "stategen", "--data", generated, "--model", model, "--out", folder / "scores"]
    evaluate += ["--frames", 4, "--max-new-tokens", 3, "--set", "dtype=float32", "--set", "device=cpu"]
    commands = [list(map(str, command)) for command in (train, evaluate)]
    (folder / "job.py").write_text(TRAIN_AND_EVALUATE.replace("COMMANDS", repr(commands)))
    done = launch(folder / "job.py")
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


@pytest.mark.slow
def test_two_processes_match_one(launched, train, tmp_path):
    folder, _ = launched
    one = train(tmp_path, 3, BATCHED)
    two = folder / "run"
    for alone, shared in zip(metrics(one), metrics(two), strict=True):
        for key in ("batch", "clip", "answer"):
            assert alone.pop(key) == shared.pop(key)
        assert alone == pytest.approx(shared, rel=1e-3)
    for name, tensor in load(weights(one)).items():
        assert (tensor - load(weights(two))[name]).norm() < 1e-3 * tensor.norm()


@pytest.mark.slow
def test_evaluation_shards_lose_and_repeat_nothing(launched, model, generated, tmp_path):
    folder, printed = launched
    assert printed.count("Records:") == 1
    base = s3t.ModelSettings(model=str(model), dtype="float32", device="cpu")
    one = s3t.evaluate("stategen", generated, tmp_path, model=base, frames=4, max_new_tokens=3)
    assert lines(folder / "scores/records.jsonl") == one.records


@pytest.mark.slow
def test_the_process_group_is_gone_before_python_shuts_down(launched):
    """While it lives, its threads can abort a job that has finished."""
    _, printed = launched
    assert printed.count("group gone") == 2


@pytest.mark.slow
def test_the_job_exits_when_one_rank_fails(model, generated, tmp_path):
    settings = QUICK | {"clips_per_step": 2, "device": "cpu"}
    (tmp_path / "job.py").write_text(f"""
import os, s3t
def probe(turn):
    assert (os.environ["RANK"], turn.step) != ("1", 2), "rank 1 broke"
    return "Why?"
s3t.train({str(model)!r}, {str(generated)!r}, {str(tmp_path / "run")!r}, settings={settings},
          parts={{"probe_schedule": probe}})
""")
    done = launch(tmp_path / "job.py")
    assert "Process 0 stops too. Process 1 failed: rank 1 broke" in done.stderr
    assert done.returncode != 0
    assert len(metrics(tmp_path / "run")) == 1


@pytest.mark.slow
def test_a_process_may_work_alone_for_longer_than_a_collective_waits(tmp_path):
    (tmp_path / "job.py").write_text("""
import datetime, time, torch
from s3t.processes import Processes
torch.distributed.init_process_group("gloo")
processes = Processes("cpu")
torch.distributed.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=1))
processes.on_main(lambda: time.sleep(2))
time.sleep(2 * processes.rank)
processes.sum_in_place([total := torch.ones(1)])
print(f"total {total.item()}")
""")
    done = launch(tmp_path / "job.py")
    assert (done.returncode, done.stdout.count("total 2.0")) == (0, 2), done.stderr


def test_an_indivisible_batch_is_refused(train, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(s3t.S3TError, match="clips_per_step=2"):
        train(tmp_path)

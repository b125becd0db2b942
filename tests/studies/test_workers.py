"""A study in several processes, and as Slurm jobs. `scripts/one-node-slurm.sh` starts a Slurm for the last tests."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from types import ModuleType

import psutil
import pytest
import torch
from conftest import QUICK, QUICK_FLAGS, lines
from manual import doc
from pages import skip_drawing

import s3t
from s3t.messages import Interrupted
from s3t.method.registry import METHODS
from s3t.storage.folders import lock_folder
from s3t.studies.jobs import SCRIPT_IN_WORKER, StudyJob, import_methods, locate_methods
from s3t.studies.scheduling import run_in_slots, worker_slots
from s3t.studies.slurm import Slurm

PLAN = """
evaluations:
  - {name: All, benchmark: stategen, frames: 2}
  - {name: Middle, benchmark: stategen, frames: 2, where: [needs_middle, "true"]}
rows:
  - {name: a, set: {steps: 2}, shown: false}
  - {name: b, set: {steps: 1}, shown: false}
  - {name: soup, soup: [a, b]}
"""
needs_slurm = pytest.mark.skipif(not os.environ.get("S3T_TEST_SLURM"), reason="needs a Slurm; set S3T_TEST_SLURM=1")


@pytest.fixture
def study(model, generated, held_out, tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    (tmp_path / "plan.yaml").write_text(PLAN)
    options = {"models": str(model), "clips": generated, "data": {"stategen": held_out}, "settings": QUICK}
    return partial(s3t.study, tmp_path / "plan.yaml", **options)


@pytest.fixture
def start(model, generated, held_out, tmp_path):
    """The command, on a study of one long run."""
    (tmp_path / "long.yaml").write_text("evaluations: [{name: All, benchmark: stategen, frames: 2}]\nrows: [{name: a}]")
    inputs = ["--model", model, "--clips", generated, "--data", f"stategen={held_out}", "--out", tmp_path / "out"]
    command = [sys.executable, "-m", "s3t", "study", tmp_path / "long.yaml", *inputs, *QUICK_FLAGS]
    return lambda *flags: subprocess.Popen([*map(str, command), *flags], stderr=subprocess.PIPE, text=True)


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def steps(tmp_path):
    file = tmp_path / "out/a/seed-0/run/metrics.jsonl"
    return file.read_text().count("\n") if file.exists() else 0


def block(study):
    """Makes one run fail, since its folder holds someone's file."""
    with lock_folder(study, "study"):
        (folder := study / "b/seed-0/run").mkdir(parents=True)
    (folder / "thesis.txt").write_text("mine")
    return folder


@pytest.mark.slow
def test_a_failure_stops_only_its_dependants_and_a_worker_gives_the_same_table(study, tmp_path):
    blocked = block(tmp_path / "two")
    with pytest.raises(
        s3t.S3TError, match=r"(?s)1 of the study's jobs failed, and 2 that.*b/seed-0/run: .*is not empty"
    ):
        study(tmp_path / "two")
    assert "is not empty" in (tmp_path / "two/_jobs/b--seed-0--run.log").read_text()
    assert (tmp_path / "two/a/seed-0/run/adapter").exists()
    assert "soup on All (not finished)" in (tmp_path / "two/table.md").read_text(encoding="utf-8")
    found = s3t.dry_run_study(study.args[0], tmp_path / "two", **study.keywords)
    assert (found.runs, found.evaluations, found.done) == (2, 2, {"runs": 1, "evaluations": 1, "soups": 0})
    shutil.rmtree(blocked)
    table = study(tmp_path / "two")

    shutil.rmtree(tmp_path / "two/soup/seed-0/eval-stategen-2")
    assert study(tmp_path / "two", workers=2) == table
    assert "Answering" in (tmp_path / "two/_jobs/soup--seed-0--eval-stategen-2.log").read_text()
    assert "Answering" not in (tmp_path / "two/_jobs/base--eval-stategen-2.log").read_text()


@pytest.mark.slow
def test_workers_for_every_job_give_the_same_table(study, tmp_path):
    assert study(tmp_path / "two", workers=2) == study(tmp_path / "one")
    assert (tmp_path / "two/table.csv").read_bytes() == (tmp_path / "one/table.csv").read_bytes()


def test_ctrl_c_waits_for_the_running_jobs_and_starts_no_others(tmp_path):
    events = []

    class Handle:
        def __init__(self, job):
            events.append(f"start {job.name}")
            signal.raise_signal(signal.SIGINT)

        def cancel(self):
            events.append("cancel")

        def done(self):
            if events[-1] == "cancel":
                events.append("saving")
                return False
            events.append("ended")
            return True

    jobs = [StudyJob(str(tmp_path), "scores", "evaluation", {}), StudyJob(str(tmp_path), "training", "run", {})]
    with pytest.raises(Interrupted):
        run_in_slots(jobs, [Handle])
    assert events == ["start training", "cancel", "saving", "ended"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command_and_its_step_is_saved(start, tmp_path, number):
    command = start("--workers", "2", "--set", "checkpoint_every=100000")
    wait_for(lambda: steps(tmp_path))
    workers = psutil.Process(command.pid).children(recursive=True)
    command.send_signal(number)
    assert command.wait(60) == (130 if number == signal.SIGINT else -9) and workers
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers), 30 * (number == 9))
    assert json.loads((tmp_path / "out/a/seed-0/run/adapter/s3t_adapter.json").read_text())["step"] == steps(tmp_path)


def test_each_worker_gets_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    slots = worker_slots(8, [s3t.ModelSettings(model="m")])
    assert [slot.keywords["environment"]["CUDA_VISIBLE_DEVICES"] for slot in slots] == ["5", "7"]


def test_time_limits_are_read_as_sbatch_reads_them():
    limits = {"90": 90, "1:30": 2, "4:00:00": 240, "2-12": 3600, "1-0:30": 1470}
    assert {text: Slurm({"time": text}).minutes for text in limits} == limits
    with pytest.raises(s3t.S3TError, match="time limit 'long'"):
        Slurm({"timeout_min": "long"})


def test_srun_gets_the_cores_that_the_job_asked_for(study, tmp_path, monkeypatch):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name, body in {"sbatch": "echo Submitted batch job $$", "squeue": "", "srun": ""}.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    study(tmp_path / "out", slurm={"cpus-per-task": 8}, wait=False)
    scripts = [path.read_text() for path in (tmp_path / "out").rglob("*_submission.sh")]
    assert scripts and all("export SRUN_CPUS_PER_TASK=8\n" in script.partition("\nsrun ")[0] for script in scripts)


def assert_resumed(tmp_path):
    log = tmp_path / "out/_jobs/a--seed-0--run.log"
    wait_for(lambda: log.exists() and "Stopped and saved at step" in log.read_text(), 400)
    saved = steps(tmp_path)
    wait_for(lambda: f"Resuming after step {saved}" in log.read_text() and steps(tmp_path) > saved, 400)
    history = lines(tmp_path / "out/a/seed-0/run/metrics.jsonl")
    assert [line["step"] for line in history] == list(range(1, len(history) + 1))


@pytest.mark.slow
def test_a_local_submitit_job_that_times_out_saves_and_resumes(start, tmp_path):
    command = start("--slurm", "cluster=local", "--slurm", "time=1", "--workers", "2", "--set", "steps=1000000")
    try:
        assert_resumed(tmp_path)
    finally:
        command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130


def queue():
    return subprocess.run(["squeue", "-h", "-o", "%i"], capture_output=True, text=True, check=True).stdout.split()


@needs_slurm
def test_slurm_retries_a_failure_submits_nothing_twice_and_gives_the_same_table(study, tmp_path, caplog):
    blocked = block(tmp_path / "out")
    with pytest.raises(s3t.S3TError, match=r"(?s)b/seed-0/run: .*is not empty.*b--seed-0--run\.log"):
        study(tmp_path / "out", slurm={"time": 10})
    shutil.rmtree(blocked)
    study(tmp_path / "out", slurm={"begin": "now+15"}, wait=False)
    jobs = queue()
    study(tmp_path / "out", slurm={"time": 10}, wait=False)
    assert sorted(queue()) == sorted(jobs) and len(jobs) == 4
    wait_for(lambda: not queue())
    study(tmp_path / "one")
    assert (tmp_path / "out/table.csv").read_bytes() == (tmp_path / "one/table.csv").read_bytes()


@needs_slurm
@pytest.mark.parametrize("cause", ["time limit", "pre-emption"])
def test_a_slurm_job_saves_requeues_and_resumes(start, tmp_path, cause):
    command = start("--slurm", f"time={2 if cause == 'time limit' else 30}", "--set", "steps=1000000")
    try:
        wait_for(lambda: steps(tmp_path))
        if cause == "pre-emption":
            subprocess.run(["srun", "--partition=urgent", "--exclusive", "true"], check=True)
        assert_resumed(tmp_path)
    finally:
        command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130
    wait_for(lambda: not queue())


def documented_script(*, is_guarded):
    examples = re.findall(r"```python\n(.*?)```", doc("extending.md"), re.DOTALL)
    (script,) = [each for each in examples if "register" in each]
    return script if is_guarded else script.replace('__name__ == "__main__"', "True")


def test_a_scripts_own_method_is_found_again_if_the_script_is_guarded(tmp_path, monkeypatch):
    # All that importing a script changes is put back afterwards.
    script = ModuleType("mine")
    monkeypatch.setitem(sys.modules, "mine", script)
    monkeypatch.setitem(sys.modules, SCRIPT_IN_WORKER, None)
    monkeypatch.setitem(METHODS, "last-frame", None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["mine.py", "--version"])

    file = tmp_path / "mine.py"
    file.write_text(documented_script(is_guarded=True))
    script.__file__ = str(file)
    exec(file.read_text(), vars(script))
    location = locate_methods({"last-frame": METHODS["last-frame"]})
    import_methods(location)
    assert METHODS["last-frame"].__module__ == SCRIPT_IN_WORKER

    file.write_text(documented_script(is_guarded=False))
    with pytest.raises(s3t.S3TError, match="if __name__"):
        import_methods(location)


@pytest.mark.slow
@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_scripts_own_method_runs_in_a_worker(model, generated, held_out, tmp_path, is_guarded):
    (tmp_path / "mine.py").write_text(documented_script(is_guarded=is_guarded))
    plan = "evaluations: [{name: All, benchmark: stategen, frames: 2}]\nrows: [{name: a, set: {method: last-frame}}]"
    (tmp_path / "plan.yaml").write_text(plan)
    inputs = ["--model", model, "--clips", generated, "--data", f"stategen={held_out}", "--out", tmp_path / "out"]
    flags = [*inputs, *QUICK_FLAGS, "--set", "steps=2", "--workers", 1]
    command = [sys.executable, tmp_path / "mine.py", "study", tmp_path / "plan.yaml", *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if is_guarded:
        assert (done.returncode, steps(tmp_path)) == (0, 2), done.stderr
    else:
        assert done.returncode == 2 and "if __name__" in done.stderr

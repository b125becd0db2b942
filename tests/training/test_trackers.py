"""W&B and MLflow, offline. Each run has a process of its own, with a home that must stay empty."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from conftest import QUICK, metrics

from s3t.training import trackers


@pytest.fixture(scope="module")
def tracked(model, generated, tmp_path_factory):
    root = tmp_path_factory.mktemp("tracked")
    (root / "home").mkdir()
    settings = QUICK | {"trackers": "wandb,mlflow"}
    call = f"s3t.train({str(model)!r}, {str(generated)!r}, '../a run', steps=n, settings={settings})"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "MLFLOW_", "WANDB_"))}
    environment |= {"HOME": str(root / "home"), "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    environment |= {"MLFLOW_DISABLE_TELEMETRY": "true"}
    subprocess.run(
        [sys.executable, "-c", f"import s3t\nfor n in (2, 4): {call}"], cwd=root / "home", env=environment, check=True
    )
    return root


@pytest.mark.slow
def test_a_resumed_run_continues_each_record_inside_its_folder(tracked, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    run = tracked / "a run"
    assert [path for path in (tracked / "home").rglob("*") if path.is_file() and "matplotlib" not in str(path)] == []
    client = MlflowClient(f"sqlite:///{run}/trackers/mlflow.db")
    (record,) = client.search_runs([client.get_experiment_by_name("s3t").experiment_id])
    points = sorted((each.step, each.value) for each in client.get_metric_history(record.info.run_id, "d_pos"))
    assert (points, record.info.status) == ([(line["step"], line["d_pos"]) for line in metrics(run)], "FINISHED")
    parts = sorted(run.glob("trackers/wandb/offline-run-*/*.wandb"))
    assert {path.name for path in parts} == {f"run-{(run / 'trackers/wandb-id').read_text()}.wandb"}
    logged = b"".join(path.read_bytes() for path in parts)
    assert all(repr(line["grad_norm"]).encode() in logged for line in metrics(run))


@pytest.mark.parametrize("fails_at", ["step 2", "the end", "a restart"])
def test_a_tracker_that_fails_gets_one_warning_and_the_run_goes_on(fails_at, train, tmp_path, monkeypatch, caplog):
    sent = []

    def send(_, step):
        if fails_at == "step 2" and step >= 2:
            raise ConnectionError("the server is down")
        sent.append(step)

    @contextmanager
    def tracker(_folder, _settings, steps_taken):
        if fails_at == "a restart" and steps_taken:
            raise ConnectionError("the server is down")
        yield send
        if fails_at != "a restart":
            raise ConnectionError("the server is down")

    monkeypatch.setitem(trackers.TRACKERS, "mlflow", tracker)
    for steps in (2, 3) if fails_at == "a restart" else (3,):
        run = train(tmp_path, steps, {"trackers": "mlflow"})
    assert (len(metrics(run)), caplog.text.count("the server is down")) == (3, 1)
    assert sent == {"step 2": [1], "the end": [1, 2, 3], "a restart": [1, 2]}[fails_at]

"""The study `table-1`, and the inputs of VSTAT's harness."""

import shutil
from types import SimpleNamespace

import pytest
from benchmark_stand_ins import write_vstat
from conftest import QUICK
from spies import count_calls

import s3t
from s3t.backbones.harness import BY_MODEL_TYPE
from s3t.benchmarks.vstat import Vstat
from s3t.engine.packed import PackedEngine
from s3t.settings import PAPER_MODEL
from s3t.studies.graph import JobGraph
from s3t.studies.options import Study
from s3t.studies.scheduling import run_in_slots


def clip(seconds, fps=30):
    return SimpleNamespace(num_frames=round(seconds * fps), duration=seconds)


@pytest.mark.parametrize(
    ("model_type", "seconds", "most", "expected"),
    [
        ("qwen3_vl", 3.9, 64, [0, 23, 46, 70, 93, 116]),
        ("qwen3_vl", 1, 64, [0, 10, 19, 29]),
        ("qwen3_vl", 5, 4, [0, 50, 99, 149]),
        ("internvl", 1, 4, [3, 10, 17, 25]),
        ("cambrian_qwen", 3.5, 64, [0, 30, 60, 90]),
        ("cambrian_qwen", 10, 4, [0, 99, 199, 299]),
        ("llava_onevision", 1, 4, [0, 9, 19, 29]),
        ("llava_onevision2", 1, 4, [0, 10, 19, 29]),
    ],
)
def test_frames_are_those_that_the_harness_chooses(model_type, seconds, most, expected):
    assert BY_MODEL_TYPE[model_type].frames(clip(seconds), most) == expected


@pytest.fixture
def vstat(tmp_path):
    write_vstat(tmp_path / "vstat")
    return tmp_path / "vstat"


def test_a_family_gets_the_harness_inputs_or_a_label_that_says_what_differs(checkpoint, vstat, tmp_path, monkeypatch):
    shown = count_calls(monkeypatch, PackedEngine, "decode_many")

    def evaluate(name, family, **settings):
        model = s3t.ModelSettings(model=str(checkpoint(family)), dtype="float32", **settings)
        return s3t.evaluate("vstat", vstat, tmp_path / name, model=model, max_new_tokens=1)

    official = evaluate("official", "qwen3_vl")
    assert (official.summary["protocol"], official.summary["max_pixels"]) == ("VSTAT official", 50176)
    assert "You are a helpful assistant." in shown[-1][0].family.render("Why?")
    view = shown[-1][1][0].reading.view
    assert list(view.indices) == BY_MODEL_TYPE["qwen3_vl"].frames(view.clip, 64)

    own = evaluate("own", "qwen3_vl", system_prompt="Be brief.", frame_rate=1)
    assert own.summary["protocol"] == "VSTAT prompts and scorer, with system_prompt=Be brief. and frame_rate=1.0"
    assert "Be brief." in shown[-1][0].family.render("Why?")
    assert own.records[-1]["frames"] == max(1, round(view.clip.duration))
    assert "no wrapper for this model" in evaluate("smol", "smolvlm").summary["protocol"]


@pytest.mark.slow
def test_the_table_has_the_papers_rows_and_figures_and_names_each_override(model, vstat, tmp_path, monkeypatch, caplog):
    named = shutil.copytree(model, tmp_path / PAPER_MODEL)
    monkeypatch.setattr(Vstat, "sizes", {"": 3})
    monkeypatch.setattr(Vstat, "max_new_tokens", 1)
    monkeypatch.setattr("s3t.studies.options.Study.video_limit", lambda *_: None)
    with caplog.at_level("INFO", "s3t"):
        table = s3t.study(
            "table-1", tmp_path / "out", models=str(named), scale="smoke", data={"vstat": vstat}, settings=QUICK
        )
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    assert [row["Paper's figure"] for row in rows] == [34.74, 34.45, 36.48, 37.12, 37.44]
    assert [row["Paper's dictionary"] for row in rows] == [27.4, 27.5, 28.8, 28.4, 27.4]
    assert all(f"--set {key}={value}" in " ".join(table.notes) for key, value in QUICK.items())
    assert 0 < caplog.text.index("the paper's scored 34.74") < caplog.text.index("seed-0/run")
    assert len(list((tmp_path / "out").glob("base/eval-*"))) == 1


def test_workers_score_the_base_first_and_by_that_models_own_figure(tmp_path):
    options = {"scale": "paper", "clips": None, "data": None, "seeds": (), "settings": None, "skip_missing": False}
    graph = JobGraph(Study.from_arguments("table-1", tmp_path, models="Qwen/Qwen3-VL-8B-Instruct", **options))
    started = []
    run_in_slots(list(graph.jobs.values()), [lambda job: started.append(job) or SimpleNamespace(done=lambda: True)])
    assert (started[0].name, started[0].papers_score) == ("base/eval-vstat-64", 34.11)

import csv
import os

import pytest
from benchmark_stand_ins import STAND_INS
from conftest import QUICK
from pages import Page, skip_drawing

import s3t
from s3t.studies.plan import SHIPPED, load_plan
from s3t.training.settings import TrainSettings

PLAN = """
title: Mine
seeds: [0, 1]
training_columns: true
budget_map: true
baseline_columns: true
axes: [count]
paper_base: 34.74
evaluations:
  - {name: VSTAT, frames: 2}
  - {name: Tally, benchmark: stategen, frames: 2, where: [cumulative, "true"]}
rows:
  - {name: "=plain", paper: 36.48}
  - {name: truth, recipe: true-state, seeds: [0]}
  - {name: real, footage: true}
  - {name: soup, soup: ["=plain"], across_seeds: true, strength: 2}
"""


def test_a_study_runs_resumes_and_labels_its_table(model, generated, held_out, tmp_path, monkeypatch):
    (tmp_path / "plan.yaml").write_text(PLAN)
    out = tmp_path / "out"
    options = {
        "models": str(model),
        "scale": "smoke",
        "clips": generated,
        "data": {"stategen": held_out},
        "settings": QUICK,
    }
    table = s3t.study(tmp_path / "plan.yaml", out, **options)
    rows = list(csv.DictReader((out / "table.csv").read_text(encoding="utf-8").splitlines()))
    assert [(row["Row"], row["Seeds"]) for row in rows[::2]] == [
        ("Base", ""),
        ("'=plain", "2"),
        ("truth (supervised)", "1"),
        ("soup", "1"),
    ]
    assert [row["Paper's figure"] for row in rows[:4]] == ["34.74", "", "36.48", ""]
    direct = s3t.compare(out / "base/eval-stategen-2", sorted(out.glob("plain-*/seed-*/eval-stategen-2")))
    assert [float(rows[2][key]) for key in ("Score", "Δ", "Low")] == pytest.approx(
        [direct.score_b, direct.delta, direct.ci_low], abs=1e-5
    )
    assert float(rows[2]["Over baseline"]) == pytest.approx(direct.score_b - direct.no_video_baseline, abs=1e-5)
    assert rows[2]["Spread"] != ""
    assert int(rows[3]["n"]) < int(rows[2]["n"])
    assert all(
        words in " ".join(table.notes) for words in ("stand in for vstat", "'real' is left out", "not measured here")
    )
    assert all((out / name).exists() for name in ("table.md", "table.tex", "report.html", "budget-map.png"))

    page = Page(out / "report.html")
    assert page.headings[0] == "Mine"
    assert "Paper's figure" in page.text
    assert "d_pos: student against teacher" in page.pictures()
    links = [attributes["href"] for tag, attributes in page.tags if tag == "a"]
    anchors = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    assert all(link in anchors or (out / link / "config.yaml").exists() for link in links)
    assert sum(link.endswith("/run/") for link in links) == 3

    skip_drawing(monkeypatch)
    for module in ("training.run", "evaluation.run"):
        monkeypatch.setattr(f"s3t.{module}.load_engine", lambda _: pytest.fail("finished work was done again"))
    assert s3t.study(tmp_path / "plan.yaml", out, **options) == table


@pytest.mark.slow
def test_a_row_can_be_compared_with_its_own_control(model, held_out, tmp_path):
    (tmp_path / "plan.yaml").write_text("""
        train_clips: 1
        evaluations:
          - {name: Blind, benchmark: stategen, frames: 2, control: blind}
          - {name: Seeing, benchmark: stategen, frames: 2, against: Blind}
        rows: [{name: plain}, {name: brief, evaluations: [Blind]}]
    """)
    out, options = tmp_path / "out", {"scale": "smoke", "data": {"stategen": held_out}, "settings": QUICK}
    table = s3t.study(tmp_path / "plan.yaml", out, models=str(model), **options)
    blind, seeing, brief = (dict(zip(table.header, row, strict=True)) for row in table.rows[2:])
    assert seeing["Δ"] == pytest.approx(seeing["Score"] - blind["Score"]) != 0
    assert len(list(out.glob("train-clips/clips/*"))) == 1
    assert (brief["Evaluation"], len(list(out.glob("brief/seed-0/eval-*")))) == ("Blind", 1)


@pytest.mark.parametrize(("chosen", "cause"), [("Sight", "names 'Sight'"), ("Seeing", "against 'Blind'")])
def test_a_row_needs_the_evaluations_that_it_uses(tmp_path, chosen, cause):
    evaluations = "evaluations: [{name: Blind}, {name: Seeing, against: Blind}]"
    (tmp_path / "plan.yaml").write_text(f"{evaluations}\nrows: [{{name: brief, evaluations: [{chosen}]}}]")
    with pytest.raises(s3t.S3TError, match=cause):
        load_plan(tmp_path / "plan.yaml")


def test_a_mistake_in_the_last_row_stops_the_study_at_once(model, tmp_path):
    (tmp_path / "plan.yaml").write_text(PLAN + "  - {name: last, set: {lora.rnk: 1}}")
    with pytest.raises(s3t.S3TError, match=r"lora\.rank"):
        s3t.study(tmp_path / "plan.yaml", tmp_path / "out", models=str(model), scale="smoke")
    assert not (tmp_path / "out").exists()


def test_an_indivisible_batch_stops_the_study_at_once(model, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(s3t.S3TError, match="clips_per_step=2"):
        s3t.study("headline", tmp_path / "out", models=str(model), scale="smoke")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_studies_are_valid(name):
    plan = load_plan(name)
    assert all(TrainSettings.resolve(row.recipe, row.set | {"questions": "q"}, model="m") for row in plan.rows)
    for figures in (plan.paper_base, *(row.paper for row in plan.rows)):
        if isinstance(figures, dict):
            assert set(figures) <= {*load_plan("table-a14").models, *(test.name for test in plan.evaluations)}


@pytest.mark.skipif(not os.environ.get("S3T_TEST_STUDIES"), reason="takes minutes; set S3T_TEST_STUDIES=1")
@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_studies_run_on_stand_in_data(name, model, generated, held_out, tmp_path):
    data = {"stategen": held_out, "footage": generated}
    for benchmark, write in STAND_INS.items():
        write(data.setdefault(benchmark, tmp_path / benchmark))
    with pytest.MonkeyPatch.context() as patch:  # a random model never ends its reply
        for benchmark in STAND_INS:
            patch.setattr(type(s3t.benchmarks.find_benchmark(benchmark)), "max_new_tokens", 4)
        table = s3t.study(name, tmp_path / "out", models=str(model), scale="smoke", clips=generated, data=data)
    plan = load_plan(name)
    assert len(table.rows) == len(plan.evaluations) + sum(len(plan.evaluations_of(row)) for row in plan.rows)

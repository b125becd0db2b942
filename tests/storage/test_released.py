"""What a release wrote still opens and resumes, its loss curves hold, and programs written against it keep working.

`released/v1` was written by `released/write.py`, with the commit 04b8fd8 installed.
"""

import json
import shutil
from pathlib import Path

import av
import pytest
import torch
import torchvision
from conftest import DATA, assert_about_equal, lines, metrics
from released import write
from torch.torch_version import TorchVersion

import s3t
from s3t.backbones.base import Role
from s3t.schema import merge
from s3t.stategen.scene import read_log

RELEASED = DATA.parent / "released/v1"
CURVES, INTERFACE = (json.loads((RELEASED / name).read_text()) for name in ("curves.json", "interface.json"))
# 64 frames were wrong for an adapter that needs another number. Without one, None still means 64.
for _name in ("s3t:evaluate", "s3t:ask"):
    next(each for each in INTERFACE["names"][_name]["parameters"] if each[0] == "frames")[2] = "None"
for _name in ("eval", "ask"):
    INTERFACE["commands"][_name]["--frames"][1] = "None"
# `ask` cut replies off after 128 tokens.
next(each for each in INTERFACE["names"]["s3t:ask"]["parameters"] if each[0] == "max_new_tokens")[2] = "512"
INTERFACE["commands"]["ask"]["--max-new-tokens"][1] = "512"
# The ledger is retired.
del INTERFACE["recipes"]["ledger"], INTERFACE["recipes"]["ledger-true-counts"]
INTERFACE["studies"].remove("ledger")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "v1"))


def assert_follows(run, recipe):
    if TorchVersion(torchvision.__version__) < "0.27":
        pytest.skip("this torchvision has no Lanczos filter, so the model gets other pixels than in the stored curves")
    assert_about_equal(metrics(run), CURVES[recipe])


def edit_pinned(folder, change):
    marker = json.loads(Path(folder, ".s3t.json").read_text())
    change(marker["settings"])
    Path(folder, ".s3t.json").write_text(json.dumps(marker))


@pytest.mark.parametrize("recipe", CURVES)
def test_loss_curves_hold(recipe):
    assert_follows(write.train(recipe, "new"), recipe)


@pytest.mark.parametrize("folder", ["interrupted-paper", "finished"])
def test_runs_resume_on_their_curves(folder):
    kept = {name: lines(path) for name in ("metrics", "prepared") if (path := Path(folder, f"{name}.jsonl")).exists()}
    assert_follows(write.train("paper", folder), "paper")
    for name, before in kept.items():
        assert lines(f"{folder}/{name}.jsonl")[: len(before)] == before


def test_a_runs_config_is_still_a_recipe():
    assert_follows(s3t.train(None, "clips", "again", recipe="interrupted-paper/config.yaml"), "paper")


def test_a_ledger_run_evaluates_and_exports_at_its_own_frames(caplog):
    options = {"tasks": ["net_change", "first_event"], "max_new_tokens": 3}
    adapted = s3t.evaluate("stategen", "held-out", "adapted", model="model", adapter="interrupted-ledger", **options)
    assert adapted.summary["frames"] == 4 and "by their position" not in caplog.text
    s3t.ask(
        "held-out/clips/000100.mp4", "Why?", model="model", adapter="interrupted-ledger", frames=6, max_new_tokens=1
    )
    assert "Use --frames 4, not 6" in caplog.text

    export = s3t.export("interrupted-ledger", "export", model=s3t.ModelSettings(model="model", dtype="float32")).folder
    merged = s3t.evaluate("stategen", "held-out", "merged", model=export, **options)
    assert (merged.summary["frames"], merged.summary["n"]) == (4, 4)
    assert "Show the model 4 frames" in (export / "README.md").read_text()


@pytest.mark.parametrize("recipe", ["ledger", "interrupted-ledger/config.yaml"])
def test_a_ledger_run_says_how_to_go_on(recipe):
    before = {path: path.read_bytes() for path in Path("interrupted-ledger").rglob("*") if path.is_file()}
    with pytest.raises(s3t.S3TError, match=r"retired.*lora\.start_from=RUN"):
        s3t.train("model", "clips", "interrupted-ledger", recipe=recipe)
    assert {path: path.read_bytes() for path in before} == before


def test_a_setting_that_a_run_predates_counts_as_its_default():
    def forget(settings):
        del settings["optimizer"]["half_life"], settings["anchor"]["c"], settings["subject"]
        del settings["model"]["frame_route"]

    edit_pinned("interrupted-paper", forget)
    for key, value in {"optimizer.half_life": 5, "subject": "cups"}.items():
        with pytest.raises(s3t.S3TError, match=f"{key}: was absent, now {value}"):
            write.train("paper", "interrupted-paper", **{key: value})
    assert_follows(write.train("paper", "interrupted-paper"), "paper")


def test_the_soup_is_the_one_that_its_ingredients_give():
    stored, again = s3t.soup(["soup"], "copy", strength=1), s3t.soup(["finished", "interrupted-paper"], "again")
    torch.testing.assert_close(stored.tensors(), again.tensors())
    assert stored.origin["clips"] == again.origin["clips"] != []


def test_logs_describe_the_scenes_that_their_seeds_give():
    new = s3t.generate("new", "0-2", settings=write.SCENES)
    for log in ("000000.json", "000001.json", "000002.json"):
        assert read_log(Path("clips/logs", log)) == read_log(new / "logs" / log)
        assert Path("clips/logs", log).read_bytes() == (new / "logs" / log).read_bytes()
    assert (
        Path("clips/clips/000000.mp4").read_bytes() == (new / "clips/000000.mp4").read_bytes()
        or av.__version__ != "18.1.1"
    )
    assert "000003.mp4" in (s3t.generate("clips", "3", settings=write.SCENES) / "questions.json").read_text()


def test_the_evaluation_opens_and_has_todays_replies():
    stored, again = write.evaluate("evaluation", "finished"), write.evaluate("again", "finished")
    assert stored.records == lines(RELEASED / "evaluation/records.jsonl")
    assert [each["response"] for each in stored.records] == [each["response"] for each in again.records]
    assert s3t.compare("evaluation", "again").n == len(stored.records) == 4
    assert s3t.compare("evaluation", "evaluation", where=("needs_middle", "false")).n > 0


def test_an_evaluation_still_has_64_frames_unless_told():
    assert s3t.evaluate("stategen", "held-out", "new", adapter="soup", model="model", limit=1).summary["frames"] == 64


def test_the_study_opens_with_nothing_left_to_do():
    work = [path for path in Path("study").rglob("*") if path.suffix in (".safetensors", ".jsonl")]
    before = [path.read_bytes() for path in work]
    table = write.study()
    assert [row[table.header.index("Row")] for row in table.rows] == ["Base", "plain"]
    assert [path.read_bytes() for path in work] == before


def test_one_report_shows_them_all():
    page = s3t.report(".").read_text(encoding="utf-8")
    assert all(name in page for name in ("Training: finished", "Training: interrupted-ledger", "evaluation", "study/"))


def assert_takes(now, released, what):
    """Released parameters keep their places, kinds and defaults. New ones come after them, and are optional."""
    by_name = {name: (kind, default) for name, kind, default in now}
    for place, (name, kind, default) in enumerate(released):
        assert by_name[name][0] == kind and default in (by_name[name][1], "required"), (what, name)
        assert kind == "KEYWORD_ONLY" or now[place][0] == name, (what, name)
    assert {name for name, _, default in now if default == "required"} <= {name for name, _, _ in released}, what


def test_released_names_keep_their_arguments():
    now = write.interface()["names"]
    for name, released in INTERFACE["names"].items():
        if released["parameters"] is not None:
            assert_takes(now[name]["parameters"], released["parameters"], name)
        for member, parameters in released["members"].items():
            assert member in now[name]["members"], (name, member)
            if parameters is not None:
                assert_takes(now[name]["members"][member], parameters, (name, member))


def test_released_commands_keep_their_flags():
    now = write.interface()["commands"]
    for command, flags in INTERFACE["commands"].items():
        assert {flag: now[command][flag][1] for flag in flags} == {flag: each[1] for flag, each in flags.items()}
        required = [{flag for flag, each in side.items() if each[0]} for side in (now[command], flags)]
        assert required[0] <= required[1], command


def test_released_recipes_studies_and_families_stay():
    now = write.interface()
    for name, settings in INTERFACE["recipes"].items():
        assert merge(now["recipes"][name], settings) == now["recipes"][name]
    assert all(set(INTERFACE[kind]) <= set(now[kind]) for kind in ("studies", "families"))


def test_a_turn_hands_out_the_released_model():
    def prepare(turn):
        model, view = turn.model, s3t.video.uniform_view(turn.clip, turn.settings.student_frames)
        reading = model.prefill(view=view, role=Role.REFERENCE, dropout_seed=0)
        tokens = model.decode(reading=reading, question="Why?", max_tokens=4, draft=[])
        assert model.score(reading=reading, question="Why?", answer=tokens).argmax(-1).tolist() == tokens
        assert model.reply(reading=reading, question="Why?", max_tokens=4) == model.text(tokens)
        assert (reading.view, reading.role, reading.frame_size) == (view, Role.REFERENCE, (32, 32))
        assert model.score(model.prefill(view, Role.STUDENT), "Why?", model.tokens("No")).requires_grad
        return tokens

    def answer(turn, _probe, student, teachers):
        assert [len(each.view.indices) for each in (student, *teachers)] == [4, 8]
        return turn.notes[turn.clip.name]

    parts = {"prepare": prepare, "answer": answer}
    run = s3t.train("model", "clips", "new", steps=2, settings=write.SETTINGS, parts=parts)
    assert len(lines(run / "prepared.jsonl")) == 3

"""No cache serves the wrong thing, no work is lost, and no verdict is about something else than it says."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import DATA, QUICK, lines, randomise, weights
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pages import skip_drawing
from PIL import Image
from spies import count_calls

import s3t
from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import load_adapter
from s3t.backbones.base import Role
from s3t.backbones.families import FAMILIES
from s3t.engine.loading import load_engine
from s3t.storage.cache import Cache
from s3t.training.settings import TrainSettings
from s3t.video import open_clip, uniform_view
from s3t.video.file import VideoFile

ON_CPU = {"device": "cpu"}
BRIEF = {"frames": 2, "max_new_tokens": 2, "tasks": ["net_change", "first_event"]}


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    skip_drawing(monkeypatch)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module", params=["smolvlm", "qwen3_vl"])
def engines(request, checkpoint):
    """One with the cache, which lasts from example to example, and one without."""
    options = {"model": str(checkpoint(request.param)), "dtype": "float32", "device": "cpu"}
    return [load_engine(s3t.ModelSettings(**options, cache=cache)) for cache in (True, False)]


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.too_slow], max_examples=30)
@given(st.data())
def test_any_adapters_in_any_order_give_the_results_of_no_cache(engines, clips, data):
    linear = {name: each for name, each in engines[0].model.named_modules() if isinstance(each, torch.nn.Linear)}
    outside = [name for name in linear if ".layers." not in name and ".blocks." not in name]
    names = st.lists(st.sampled_from(outside) | st.sampled_from(list(linear)), max_size=3, unique=True)
    for _ in range(3):
        layers, seed = {name: linear[name] for name in data.draw(names)}, data.draw(st.integers(0, 1))
        adapter = Adapter.new(layers, "m", 2, data.draw(st.sampled_from([2, 4])), 0)
        for factors in adapter.factors.values():
            randomise(factors.b, 0.3, torch.Generator().manual_seed(seed))
        view = uniform_view(data.draw(st.sampled_from(clips[:2])), data.draw(st.sampled_from([2, 4])))
        role, answer = data.draw(st.sampled_from(Role)), [data.draw(st.integers(5, 6)), 7]
        for engine in engines:
            engine.use(adapter if layers else None)
        cached, plain = (each.score(each.prefill(view, role), "Why?", answer) for each in engines)
        assert torch.equal(cached, plain)


def test_a_family_of_ones_own_has_its_own_cache_entries(model, clips, cold_cache, monkeypatch):
    class Negative(FAMILIES["smolvlm"]):
        def encode(self, model, pixels):
            return super().encode(model, {key: -value for key, value in pixels.items()})

    def logits():
        engine = load_engine(s3t.ModelSettings(model=str(model)))
        return engine.score(engine.prefill(uniform_view(clips[0], 2)), "Why?", [1])

    usual = logits()
    monkeypatch.setitem(FAMILIES, "smolvlm", Negative)
    assert not torch.equal(logits(), usual)


@pytest.mark.parametrize("is_hashed", [False, True])
def test_a_clip_that_is_replaced_never_gives_the_new_files_frames(clips, tmp_path, is_hashed):
    clip = open_clip(shutil.copy(clips[0].path, tmp_path / "a.mp4"))
    assert not is_hashed or clip.digest == clips[0].digest
    shutil.copy2(clips[1].path, clip.path)
    for use in (clip, clip.between(1, 2)):
        with pytest.raises(s3t.S3TError, match="changed after it was opened"):
            use.frames([0])
    if is_hashed:
        shutil.copy(clips[0].path, clip.path)
        assert (clip.frames([5]) == clips[0].frames([5])).all()
    else:
        with pytest.raises(s3t.S3TError, match="changed after it was opened"):
            assert clip.digest


def test_a_folder_of_frames_that_changes_is_noticed_too(tmp_path):
    for index in range(3):
        Image.new("RGB", (8, 8), "red").save(tmp_path / f"{index}.png")
    clip = open_clip(tmp_path, fps=1)
    assert clip.digest
    Image.new("RGB", (9, 8), "blue").save(tmp_path / "1.png")
    with pytest.raises(s3t.S3TError, match="changed after it was opened"):
        clip.frames([1])


@pytest.mark.parametrize(
    ("recipe", "family"),
    [
        ("pace", "smolvlm"),
        ("masked-infill", "smolvlm"),
        ("zoom", "qwen3_vl"),
        pytest.param("pace", "qwen3_vl", marks=pytest.mark.slow),
        pytest.param("masked-infill", "qwen3_vl", marks=pytest.mark.slow),
        pytest.param("zoom", "smolvlm", marks=pytest.mark.slow),
    ],
)
def test_views_that_are_shown_once_leave_only_their_frames_in_the_cache(
    recipe, family, train, checkpoint, clips, tmp_path, cold_cache, monkeypatch
):
    puts = count_calls(monkeypatch, Cache, "put")
    train(
        tmp_path / "run",
        8,
        ON_CPU | {"detector.frames": 8},
        recipe=recipe,
        clips=clips[0].path,
        model=checkpoint(family),
    )
    whole_views = [each for _, _, each in puts if "0.0" in each or "deepstack.0" in each]
    assert len(whole_views) <= 2  # the features and the prefix of the one uniform view


def test_a_run_without_its_checkpoints_is_never_overwritten(train, tmp_path):
    shutil.rmtree(train(tmp_path) / "checkpoints")
    before = contents(tmp_path)
    with pytest.raises(s3t.S3TError, match="other settings"):
        train(tmp_path, seed=1)
    with pytest.raises(s3t.S3TError, match="checkpoints are gone"):
        train(tmp_path, 5)
    assert contents(train(tmp_path)) == before


def test_a_link_from_the_adapter_to_a_checkpoint_is_not_written_through(train, tmp_path):
    kept = train(tmp_path, 4, {"keep_every": 2}) / "checkpoints/step-000002"
    before = contents(kept)
    shutil.rmtree(tmp_path / "adapter")
    (tmp_path / "adapter").symlink_to(kept)
    assert load_adapter(train(tmp_path, 4, {"keep_every": 2})).origin["step"] == 2
    assert (load_adapter(train(tmp_path, 6, {"keep_every": 2})).origin["step"], contents(kept)) == (6, before)


KILLED_SOUP = """
import os, sys, s3t.adapters.soups
def die(event, _):
    if event in ("os.rename", "os.remove", "os.link") and (left := counter.pop()) == 0:
        os._exit(9)
for moment in range(100):
    out = f"{sys.argv[1]}/{moment}"
    s3t.soup([sys.argv[2]], out, strength=1)
    open(f"{out}/notes.txt", "w").write("mine")
    if (child := os.fork()) == 0:
        counter = [*range(-999, moment + 1)]
        sys.addaudithook(die)
        s3t.soup([sys.argv[2]] * 2, out, strength=2)
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="kills a fork")
@pytest.mark.slow
def test_a_soup_that_is_killed_at_any_moment_is_the_old_one_or_the_new(run, tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_SOUP, tmp_path / "out", run], check=True)
    old, new = (s3t.soup([run] * count, tmp_path / str(count), strength=count) for count in (1, 2))
    found = [load_adapter(folder) for folder in (tmp_path / "out").glob("[0-9]*")]
    assert {(each.digest(), str(each.origin["soup"])) for each in found} == {
        (each.digest(), str(each.origin["soup"])) for each in (old, new)
    }
    assert len(found) == len(list(tmp_path.glob("out/[0-9]*/notes.txt"))) > 5


def test_a_soup_can_be_written_into_the_working_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for strength in (1, 2):
        s3t.soup([run], ".", strength=strength)
    assert (load_adapter(".").origin["soup"]["strength"], Path.cwd()) == (2, tmp_path)


def test_a_checkpoints_size_does_not_grow_with_the_steps(train, tmp_path):
    train(
        tmp_path, 30, {"keep_every": 10, "max_answer_tokens": 2}, parts={"probe_schedule": lambda turn: f"{turn.step}?"}
    )
    sizes = [sum(map(len, contents(folder).values())) for folder in tmp_path.glob("checkpoints/*")]
    assert len(sizes) == 3 and max(sizes) - min(sizes) < 30


def test_a_checkpoint_of_the_first_release_is_read_at_any_size(tmp_path, monkeypatch):
    from released import write

    monkeypatch.chdir(shutil.copytree(DATA.parent / "released/v1", tmp_path / "v1"))
    with Path("interrupted-paper/checkpoints/step-000003/state.json").open("a") as file:
        file.write(" " * 2**27)
    before = lines("interrupted-paper/metrics.jsonl")
    assert lines(write.train("paper", "interrupted-paper", 4) / "metrics.jsonl")[:3] == before


def test_nothing_is_discarded_for_being_unreadable(train, tmp_path):
    train(tmp_path, 4, {"checkpoint_every": 2})
    (tmp_path / "checkpoints/step-000004/state.json").write_text("{")
    damaged = contents(tmp_path / "checkpoints/step-000004")
    train(tmp_path, 5, {"checkpoint_every": 2})
    assert [contents(folder) for folder in tmp_path.glob("checkpoints/damaged-*")] == [damaged]
    for state in tmp_path.glob("checkpoints/step-*/state.json"):
        state.write_text("{")
    before = contents(tmp_path)
    with pytest.raises(s3t.S3TError, match="every checkpoint is damaged"):
        train(tmp_path, 7)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("lost", [["metrics.jsonl"], [".history.jsonl"], ["metrics.jsonl", ".history.jsonl"]])
def test_the_history_survives_the_loss_of_either_copy(train, tmp_path, lost):
    before = lines(train(tmp_path) / "metrics.jsonl")
    for name in lost:
        (tmp_path / name).unlink()
    if len(lost) == 2:
        with pytest.raises(s3t.S3TError, match="Restore either"):
            train(tmp_path, 4)
    else:
        assert lines(train(tmp_path, 4) / "metrics.jsonl")[:3] == before


@pytest.mark.parametrize("more", [{}, {"window": 4}], ids=["whole", "windows"])
def test_resuming_opens_only_the_clips_that_it_shows(train, generated, tmp_path, monkeypatch, more):
    clips, more = shutil.copytree(generated / "clips", tmp_path / "clips"), more | ON_CPU
    whole = train(tmp_path / "whole", 3, more, clips=clips)
    train(tmp_path / "parts", 2, more, clips=clips)
    opened = count_calls(monkeypatch, VideoFile, "__init__")
    assert (weights(train(tmp_path / "parts", 3, more, clips=clips)), len(opened)) == (weights(whole), 1)
    shutil.copy2(clips / "000001.mp4", clips / "000002.mp4")
    with pytest.raises(s3t.S3TError, match=r"000002\.mp4\S*: was"):
        train(tmp_path / "parts", 4, more, clips=clips)


def test_notes_are_held_to_the_function_that_took_them(train, tmp_path):
    def note(turn, value):
        return value

    def start(value, **parts):
        return train(tmp_path, parts={"prepare": functools.partial(note, value=value), **parts})

    with pytest.raises(ZeroDivisionError):  # after the notes, and before any checkpoint
        start(1, objective=lambda *_: 1 / 0)
    start(2, objective=lambda teacher, student, _: s3t.jsd(teacher, student))
    assert [line["note"] for line in lines(tmp_path / "prepared.jsonl")] == [2, 2, 2]
    with pytest.raises(s3t.S3TError, match="prepare: was own:note"):
        start(3, objective=lambda teacher, student, _: s3t.jsd(teacher, student))


def test_notes_that_are_taken_again_dont_see_the_trained_adapter(train, tmp_path):
    def prepare(turn):
        return turn.model.score(turn.model.prefill(None), "Why?", [1]).sum().item()

    before = lines(train(tmp_path, 2, ON_CPU, parts={"prepare": prepare}) / "prepared.jsonl")
    (tmp_path / "prepared.jsonl").unlink()
    assert lines(train(tmp_path, 3, ON_CPU, parts={"prepare": prepare}) / "prepared.jsonl") == before


def test_a_supervised_run_is_held_to_its_logs(train, generated, tmp_path):
    data = shutil.copytree(generated, tmp_path / "data")
    train(tmp_path / "run", 1, recipe="true-state", clips=data)
    shutil.copy(data / "logs/000001.json", data / "logs/000002.json")
    with pytest.raises(s3t.S3TError, match="logs: was"):
        train(tmp_path / "run", 2, recipe="true-state", clips=data)


def test_other_held_out_questions_start_a_new_curve(train, held_out, tmp_path, caplog):
    for steps, frames in ((1, 2), (2, 3)):
        train(tmp_path, steps, {"eval_every": 1, "eval_data": str(held_out), "eval_frames": frames})
    assert caplog.text.count("starts a new curve") == 1


@pytest.mark.parametrize("answer", ["10, 10, 10, 10, 10", "red, blue, " * 5, "红色" * 9])
def test_answers_that_collapse_into_a_loop_are_noticed(answer):
    def history(looping):
        said = [f"{step} {answer}" if looping and step % 2 else f"{step} red, 2 blue, 10000" for step in range(20)]
        found = [{"step": 1, "loss": 1, "grad_norm": 1, "beta": 0.1, "clip": each, "answer": each} for each in said]
        return " ".join(TrainSettings.build({"model": "m"}).new_method().symptoms(found))

    assert (history(looping=False), "in a loop" in history(looping=True)) == ("", True)


def test_a_report_pairs_by_weights_and_puts_the_base_first(model, run, checkpoint, held_out, tmp_path):
    moved = shutil.copytree(model, tmp_path / "moved")
    s3t.evaluate("stategen", held_out, tmp_path / "all/a-trained", model=model, adapter=run, **BRIEF)
    s3t.evaluate("stategen", held_out, tmp_path / "all/m-other", model=checkpoint("smolvlm", 1), **BRIEF)
    assert "a-trained against m-other" in s3t.report(tmp_path / "all").read_text(encoding="utf-8")
    s3t.evaluate("stategen", held_out, tmp_path / "all/z-base", model=moved, **BRIEF)
    page = s3t.report(tmp_path / "all").read_text(encoding="utf-8")
    assert "a-trained against z-base" in page
    assert "against m-other" not in page
    assert "differ in model" not in page


def test_an_adapter_is_evaluated_as_it_was_trained(cli, train, checkpoint, held_out, tmp_path):
    model = checkpoint("qwen3_vl")
    run = train(tmp_path / "run", 1, {"max_pixels": 32 * 32}, model=model)
    s3t.soup([run], tmp_path / "soup")
    command = ["eval", "--benchmark", "stategen", "--data", held_out]
    command += ["--frames", 2, "--max-new-tokens", 1, "--limit", 1]

    def pixels(name, *more):
        printed = cli(*command, *more, "--out", tmp_path / name)
        return json.loads((tmp_path / name / "summary.json").read_text())["pixels"], "trained with" in printed.err

    assert (
        pixels("own", "--adapter", run)
        == pixels("named", "--adapter", tmp_path / "soup", "--model", model)
        == ([[32, 32]], False)
    )
    assert pixels("other", "--adapter", run, "--set", "max_pixels=null") == ([[64, 64]], True)
    compared = cli("compare", tmp_path / "own", tmp_path / "other").out
    assert "trained with max_pixels=1024" in compared
    assert "frames of different sizes, such as 32×32 and 64×64" in compared

    origin = json.loads((run / "adapter/s3t_adapter.json").read_text())
    del origin["max_pixels"], origin["frame_route"]  # as the first release wrote it
    (run / "adapter/s3t_adapter.json").write_text(json.dumps(origin))
    assert pixels("old", "--adapter", run) == ([[32, 32]], False)


def test_an_adapter_that_needs_a_number_of_frames_gets_it(run, held_out, tmp_path):
    adapter = load_adapter(run)
    adapter.origin["frames"] = 3
    adapter.save(tmp_path / "adapter")
    summary = s3t.evaluate("stategen", held_out, tmp_path / "out", adapter=tmp_path, limit=1, max_new_tokens=1).summary
    assert (summary["frames"], summary["departures"]) == (3, [])


def test_compare_says_when_the_videos_differed(model, held_out, tmp_path):
    data = shutil.copytree(held_out, tmp_path / "data")
    first = s3t.evaluate("stategen", data, tmp_path / "a", model=model, **BRIEF)
    assert not any("different" in note for note in s3t.compare(first, first).notes)
    shutil.copy(data / "clips/000100.mp4", data / "clips/000101.mp4")
    second = s3t.evaluate("stategen", data, tmp_path / "b", model=model, **BRIEF)
    assert "different videos under 1 names, such as clips/000101.mp4" in " ".join(s3t.compare(first, second).notes)


def test_a_report_embeds_only_the_video_that_was_evaluated(tmp_path):
    shutil.copy(DATA / "videos/av1.mp4", tmp_path / "a.mp4")
    (tmp_path / "q.json").write_text(json.dumps([{"video": "a.mp4", "question": "How many?", "answer": 1}]))
    for reply in "12":
        (tmp_path / "r.jsonl").write_text(json.dumps({"index": 0, "response": reply}))
        s3t.evaluate("custom", tmp_path / "q.json", tmp_path / reply, responses=tmp_path / "r.jsonl")
    assert "data:image/jpeg" in s3t.report(tmp_path).read_text(encoding="utf-8")
    shutil.copy(DATA / "videos/plain_h264.mp4", tmp_path / "a.mp4")
    assert "data:image/jpeg" not in s3t.report(tmp_path).read_text(encoding="utf-8")


def test_a_file_that_trusts_remote_code_says_so_first_and_is_not_passed_on(
    checkpoint, generated, tmp_path, caplog, monkeypatch
):
    (tmp_path / "shared.yaml").write_text("trust_remote_code: 'yes'\nmax_pixels: 3136")
    (tmp_path / "mine.yaml").write_text("extends: shared.yaml")
    from s3t.training import run as training_run

    fetch, logged = training_run.fetch, []
    monkeypatch.setattr(training_run, "fetch", lambda settings: logged.append(caplog.text) or fetch(settings))
    options = {"steps": 1, "settings": QUICK}
    run = s3t.train(
        checkpoint("llava_onevision2_remote"), generated, tmp_path / "run", recipe=tmp_path / "mine.yaml", **options
    )
    assert "shared.yaml sets trust_remote_code" in logged[0]
    assert not any(b"trust_remote_code" in data for data in contents(run).values())
    with pytest.raises(s3t.S3TError, match="--trust-remote-code"):
        s3t.train(None, generated, tmp_path / "again", recipe=run / "config.yaml")


def test_a_study_that_trusts_remote_code_says_so(tmp_path, caplog):
    (tmp_path / "plan.yaml").write_text("evaluations: [{name: A}]\nrows: [{name: b, set: {trust_remote_code: true}}]")
    with pytest.raises(s3t.S3TError, match="--model"):
        s3t.study(tmp_path / "plan.yaml", tmp_path / "out")
    assert "plan.yaml, in the row 'b', sets trust_remote_code" in caplog.text

"""`s3t fetch` and benchmarks that don't come whole, against a stand-in for the Hub."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmark_stand_ins import STAND_INS, put
from conftest import QUICK, QUICK_FLAGS
from hub import Hub
from huggingface_hub import constants, hf_api

import s3t
from s3t.benchmarks import find_benchmark

PLAN = """
models: [maker/tiny]
paper_base: 34.74
evaluations:
  - {name: VSTAT, frames: 2}
  - {name: YouTube, frames: 2, where: [source, youtube]}
rows: [{name: plain, paper: 36.48, set: {steps: 1}}]
"""


@pytest.fixture
def hub(model, tmp_path, cold_cache, monkeypatch):
    server = Hub()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(type(find_benchmark("vstat")), "max_new_tokens", 2)
    server.repos["maker/tiny"] = model
    for name, write in STAND_INS.items():
        write(server.repos.setdefault(find_benchmark(name).hub_id, tmp_path / "remote" / name))
    shutil.rmtree(tmp_path / "remote/vstat/videos/youtube")
    for folder in (tmp_path / "remote/mvbench/video/perception", tmp_path / "remote/tempcompass/videos"):
        shutil.make_archive(folder, "zip", folder.parent, folder.name)
        shutil.rmtree(folder)
    (tmp_path / "plan.yaml").write_text(PLAN)
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_a_fetched_study_runs_offline_and_says_what_it_left_out(cli, hub, generated, tmp_path, monkeypatch):
    printed = cli("fetch", tmp_path / "plan.yaml")
    assert all(words in printed.err for words in ("2 of vstat's 3 videos are missing", "download_youtube.py"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.repos.clear()
    command = ["study", tmp_path / "plan.yaml", "--clips", generated, "--out", tmp_path / "out", *QUICK_FLAGS]
    assert "--skip-missing" in cli(*command, status=2).err
    cli(*command, "--skip-missing")
    for name in ("table.md", "table.csv", "table.tex", "report.html"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert ("part: 1 of 1500 questions, 2 skipped" in text, "34.74" in text) == (True, False)
    assert "all of its videos are missing" in (tmp_path / "out/table.md").read_text(encoding="utf-8")

    for task in ("lego", "soccer"):
        put(find_benchmark("vstat").home / f"videos/youtube/{task}/1.mp4")
    table = s3t.study(tmp_path / "plan.yaml", tmp_path / "out", clips=generated, settings=QUICK)
    assert [(row[table.header.index("n")], row[-1]) for row in table.rows] == [
        (3, 34.74),
        (2, None),
        (3, 36.48),
        (2, None),
    ]


def test_a_dry_run_names_all_that_is_missing_and_downloads_nothing_large(cli, hub, tmp_path):
    hub.gated.add("OpenGVLab/MVBench")
    (tmp_path / "plan.yaml").write_text(PLAN.replace("rows:", "  - {name: MVBench, benchmark: mvbench}\nrows:"))
    flags = ["--model", "maker/tiny", "--model", "maker/absent", "--dry-run", "--json", "--out", tmp_path / "out"]
    found = json.loads(cli("study", tmp_path / "plan.yaml", *flags, status=2).out)
    assert (found["runs"], found["evaluations"], found["to_fetch"]) == (2, 8, ["maker/tiny", "vstat"])
    for words, sentence in zip(("maker/absent' was not found", "YouTube", "gated"), found["missing"], strict=True):
        assert words in sentence
    assert found["hours"] > 0 and "estimates" in found["basis"]
    assert not (tmp_path / "out").exists() and not [name for name in hub.sent if name.endswith((".mp4", "tensors"))]


@pytest.mark.parametrize(("name", "ending"), [("maker/tiny", ".safetensors"), ("mvbench", ".zip")])
def test_a_download_that_is_cut_short_resumes(cli, hub, name, ending):
    hub.cut = ending
    assert "The same command resumes" in cli("fetch", name, "vetbench", status=2).err
    assert find_benchmark("vetbench").is_fetched and not find_benchmark("mvbench").is_fetched
    before, hub.cut, hub.sent = set(hub.sent), None, []
    cli("fetch", name, "vetbench")
    assert [each.endswith(ending) for each in before.intersection(hub.sent)] == [True]


def test_mvbench_has_its_supplement_and_names_the_videos_from_ntu(cli, hub, tmp_path):
    remote = tmp_path / "remote/mvbench"
    row = {"video": "pose.avi", "question": "?", "candidates": ["a", "b"], "answer": "a"}
    put(remote / "json/fine_grained_pose.json", [row])
    with zipfile.ZipFile(remote / "video/data0613.zip", "w") as archive:
        archive.write(late := remote / "video/star/Charades_v1_480/v.mp4", "data0613/star/Charades_v1_480/v.mp4")
    late.unlink()
    printed = cli("fetch", "mvbench").err
    assert all(words in printed for words in ("1 of mvbench's 4 videos", "ROSE Lab", "video/nturgbd"))


def test_jobs_that_unpack_at_once_all_see_whole_files(hub, tmp_path, monkeypatch):
    unpacked, extract = [], zipfile.ZipFile.extractall
    monkeypatch.setattr(zipfile.ZipFile, "extractall", lambda *arguments: unpacked.append(extract(*arguments)))
    with ThreadPoolExecutor(4) as jobs:
        seen = jobs.map(lambda _: find_benchmark("tempcompass").questions(None)[0].path.read_bytes(), range(4))
    assert (set(seen), len(unpacked)) == ({put(tmp_path / "video.mp4").read_bytes()}, 1)


@pytest.mark.parametrize("name", STAND_INS)
def test_each_benchmark_downloads_unpacks_and_runs(name, hub, model, tmp_path):
    evaluation = s3t.evaluate(name, None, tmp_path / "out", model=model, max_new_tokens=2, skip_missing=name == "vstat")
    assert evaluation.summary["frames"] == 64
    assert [record["frames"] for record in evaluation.records] == (
        [48, 12, 6] if name == "mvbench" else [48] * evaluation.summary["n"]
    )


@pytest.mark.parametrize(("status", "words"), [(429, "limits the rate of requests (429)"), (500, "server error (500)")])
def test_a_busy_hub_is_asked_again_and_then_named(cli, hub, status, words, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    hub.failures = [status] * 1000
    message = cli("fetch", "maker/tiny", status=2).err
    assert words in message and "offline" not in message
    hub.failures = [status] * 3
    cli("fetch", "maker/tiny")
    assert "model.safetensors" in hub.sent

"""Loading a model, and the cache."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from conftest import QUICK, metrics, weights

import s3t
from s3t.backbones.base import Role
from s3t.engine.loading import load_engine
from s3t.storage import hub
from s3t.storage.cache import Cache
from s3t.storage.hashes import digest
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import open_clip, uniform_view


def test_checkpointing_changes_nothing_with_dropout_on(train, tmp_path):
    more = {"lora.vision": True, "lora.dropout": 0.2}
    plain, recomputed = (
        train(tmp_path / str(on), settings=more | {"gradient_checkpointing": on}) for on in (False, True)
    )
    assert (metrics(plain), weights(plain)) == (metrics(recomputed), weights(recomputed))


def test_an_adapter_tensor_without_a_gradient_is_an_error(backbone, clips):
    backbone.model.model.text_model.layers[0].mlp.unused = torch.nn.Linear(4, 4)
    with pytest.raises(s3t.S3TError, match=r"(?s)no gradient.*unused"):
        Trainer(backbone, clips, TrainSettings.build(QUICK, {"model": "m", "clips": "c"})).step()


def logits(model, clip, **options):
    backbone = load_engine(s3t.ModelSettings.build({"model": str(model), "dtype": "float32"}, options))
    return backbone.score(backbone.prefill(uniform_view(open_clip(clip), 4), Role.REFERENCE), "?", [9])


def test_a_changed_clip_or_model_never_gets_a_stale_entry(checkpoint, model, clips, tmp_path, cold_cache):
    folder, clip = shutil.copytree(model, tmp_path / "model"), shutil.copy(clips[0].path, tmp_path / "clip.mp4")

    def change_preprocessing():
        config = json.loads((folder / "processor_config.json").read_text())
        config["video_processor"]["image_mean"] = [0, 0, 0]
        (folder / "processor_config.json").write_text(json.dumps(config))

    before = logits(folder, clip)
    for change in (
        lambda: shutil.copy2(clips[1].path, clip),
        lambda: shutil.copy2(checkpoint("smolvlm", 1) / "model.safetensors", folder),
        change_preprocessing,
    ):
        change()
        after = logits(folder, clip)
        assert torch.equal(after, logits(folder, clip, cache=False))
        assert not torch.equal(after, before)
        before = after
    assert torch.equal(logits(folder, clip, dtype="bf16"), logits(folder, clip, dtype="bf16", cache=False))


def test_damaged_entries_are_recomputed(model, clips, cold_cache, caplog):
    expected = logits(model, clips[0].path)
    for number, entry in enumerate(cold_cache.glob("*/*")):
        data = entry.read_bytes()
        entry.write_bytes([b"", data[:-9], data[:-1] + bytes([data[-1] ^ 1])][number % 3])
    assert torch.equal(logits(model, clips[0].path), expected)
    assert "damaged cache entry" in caplog.text


def test_a_small_cap_still_helps_and_yields_to_the_next_job(cold_cache, monkeypatch):
    monkeypatch.setenv("S3T_CACHE_GB", "0.0000420")
    for job in ("first", "second"):
        cache, computed = Cache(), []
        for _epoch in range(3):
            for item in range(20):
                cache.remember(
                    digest(job, item), lambda computed=computed: computed.append(1) or {"x": torch.ones(1000)}
                )
        assert len(computed) == 20 + 10 + 10
        assert cache.usage().bytes <= cache.cap


def test_jobs_share_a_cache(cold_cache, caplog):
    results = []

    def job():
        results.extend(
            Cache().remember(digest(i), lambda i=i: {"x": torch.full((9999,), i)})["x"].max() == i for i in range(40)
        )

    threads = [threading.Thread(target=job) for _ in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert (sum(results), Cache().usage().entries, caplog.text) == (160, 40, "")


def test_the_cache_command_clears_only_its_own(cli, cold_cache):
    Cache().put(digest(1), {"x": torch.ones(1)})
    (cold_cache / "notes.txt").write_text("mine")
    assert "1 entries" in cli("cache").out
    assert "0 entries" in cli("cache", "clear").out
    assert (cold_cache / "notes.txt").exists()


def test_an_unwritable_cache_only_warns(model, clips, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("S3T_CACHE_DIR", str(tmp_path / "file"))
    assert logits(model, clips[0].path).isfinite().all()
    assert caplog.text.count("Can't write to the cache") == 1


def test_other_kernels_and_a_device_map_agree(model, clips):
    expected = logits(model, clips[0].path, attention="sdpa")
    for options in ({"attention": "eager"}, {"device_map": "auto"}):
        assert torch.allclose(logits(model, clips[0].path, **options), expected, atol=1e-4)


def test_qlora_quantizes_the_language_model_only(model):
    backbone = load_engine(s3t.ModelSettings(model=str(model), quantize="4bit"))
    quantized = {name for name, layer in backbone.model.named_modules() if type(layer).__name__ == "Linear4bit"}
    assert quantized == set(backbone.family.lora_layers(backbone.model, vision=False))


def test_running_out_of_memory_names_the_settings(train, tmp_path):
    with pytest.raises(s3t.S3TError, match=r"Out of memory.*gradient_checkpointing.*quantize"):
        train(tmp_path, parts={"objective": lambda *_: torch.empty(2**60, dtype=torch.uint8)})


def test_a_pixel_limit_is_never_ignored(model, clips):
    with pytest.raises(s3t.S3TError, match="32×32, over max_pixels=800"):
        logits(model, clips[0].path, max_pixels=800)


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [(404, "RepoNotFound", "not found"), (403, "GatedRepo", "gated"), (None, "", "offline")],
)
def test_hub_failures_get_one_sentence(monkeypatch, tmp_path, status, code, words):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_HEAD = do_GET

    server = HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    where = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
    download = hub.snapshot_download
    monkeypatch.setattr(
        hub, "snapshot_download", lambda *a, **k: download(*a, **k, **where, local_files_only=not status)
    )
    monkeypatch.setitem(os.environ, "NO_PROXY", "127.0.0.1")
    with pytest.raises(s3t.S3TError, match=rf"^The model 'a/b' [^\n]*{words}[^\n]*$"):
        hub.model_folder("a/b")
    server.shutdown()

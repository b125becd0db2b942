import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

import s3t
from s3t.adapters.adapter import Adapter

TEXT, BOTH = r".*text_model.*\.(q|down)_proj", r".*\.(q_proj|fc1)"


def stock(folder):
    return AutoModelForImageTextToText.from_pretrained(folder)


def updates(model, adapter):
    """Each layer's ΔW as PEFT itself computes it."""
    layers = PeftModel.from_pretrained(stock(model), adapter).base_model.model.named_modules()
    return {name: layer.get_delta_weight("default") for name, layer in layers if isinstance(layer, LoraLayer)}


@pytest.fixture
def foreign(model, tmp_path):
    def make(name, base=model, **config):
        torch.manual_seed(len(name))
        config = {"r": 4, "target_modules": TEXT, "init_lora_weights": False} | config
        get_peft_model(stock(base), LoraConfig(**config)).save_pretrained(tmp_path / name)
        return tmp_path / name

    return make


def test_a_soup_is_strength_times_the_mean_update(model, run, foreign, tmp_path):
    patterns = {"rank_pattern": {"fc1": 6}, "alpha_pattern": {"layers.1.self_attn.q_proj": 3}}
    parts = [
        run / "adapter",
        foreign("vision", target_modules=BOTH, r=2, **patterns),
        foreign("rs", use_rslora=True, r=9),
    ]
    assert s3t.soup([run, *parts[1:]], tmp_path / "soup").origin["soup"]["strength"] == 1.3
    each, mixed = [updates(model, part) for part in parts], updates(model, tmp_path / "soup")
    assert mixed.keys() == {name for part in each for name in part}
    for name, delta in mixed.items():
        assert torch.allclose(delta, 1.3 * sum(part.get(name, 0) for part in each) / 3, atol=1e-6)


def test_a_soup_of_ledger_adapters_keeps_their_frames(run, tmp_path, caplog):
    adapter = Adapter.load(run / "adapter")
    for frames in (4, 6):
        adapter.origin["frames"] = frames
        adapter.save(tmp_path / str(frames))
    assert "frames" not in s3t.soup([run], tmp_path / "plain").origin
    assert "not made for soups" not in caplog.text
    assert s3t.soup([run, tmp_path / "4"], tmp_path / "soup").origin["frames"] == 4
    assert "not made for soups" in caplog.text
    with pytest.raises(s3t.S3TError, match="different numbers of frames"):
        s3t.soup([tmp_path / "4", tmp_path / "6"], tmp_path / "clash")


def test_strength_and_the_naive_control(cli, model, foreign, tmp_path):
    one, other = foreign("a"), foreign("bb")
    assert "strength 1.5" in cli("soup", one, other, "--out", tmp_path / "soup").out
    cli("soup", one, "--strength", 1, "--out", tmp_path / "soup")
    torch.testing.assert_close(updates(model, tmp_path / "soup"), updates(model, one))
    cli("soup", one, other, "--naive", "--out", tmp_path / "soup")
    a, b, naive = (Adapter.load(folder).tensors() for folder in (one, other, tmp_path / "soup"))
    torch.testing.assert_close(naive, {key: (a[key] + b[key]) / 2 for key in a})


def test_what_a_soup_refuses(run, train, checkpoint, foreign, tmp_path):
    other = checkpoint("smolvlm", 1)
    for adapters, words in (
        ([run, train(tmp_path / "other", 1, model=other)], "different base models"),
        ([foreign("a"), foreign("b", other)], "different base models"),
        ([foreign("dora", use_dora=True)], "DoRA"),
        ([tmp_path], "no adapter"),
    ):
        with pytest.raises(s3t.S3TError, match=words):
            s3t.soup(adapters, tmp_path / "soup")
    with pytest.raises(s3t.S3TError, match="not an s3t soup folder"):
        s3t.soup([run], run / "adapter")


def test_an_adapter_that_does_not_fit_is_an_error(run, model, checkpoint, clips, tmp_path):
    with pytest.raises(s3t.S3TError, match="no layer of the same name"):
        s3t.ask(clips[0].path, "?", model=checkpoint("internvl"), adapter=run)
    file = shutil.copytree(run / "adapter", tmp_path / "adapter") / "adapter_model.safetensors"
    save_file({key: value.clone() for key, value in load_file(file).items() if "1.mlp.up" not in key}, file)
    with pytest.raises(s3t.S3TError, match=r"(?s)lacks LoRA factors.*1\.mlp\.up_proj"):
        s3t.ask(clips[0].path, "?", model=model, adapter=file.parent)


def test_selection_takes_the_lowest_count_error(cli, run, generated, held_out, tmp_path, monkeypatch):
    assert "trained on" in cli("soup", run, "--select-on", generated, "--out", tmp_path, status=2).err
    told = iter([40, 40, 30, 30, 9, 9, 50, 50, 60, 60, 70, 70, 80, 80])
    monkeypatch.setattr("s3t.analysis.selection.reported_count", lambda _: next(told))
    assert "at strength 1.2" in cli("soup", run, "--select-on", held_out, "--out", tmp_path).out
    assert len(Adapter.load(tmp_path).origin["soup"]["count_errors"]) == 7


@pytest.mark.slow
def test_an_export_loads_alone_and_offline(run, model, tmp_path):
    result = s3t.export(run, tmp_path / "merged")
    merged, base = stock(result.folder), stock(model)
    for name, delta in updates(model, run / "adapter").items():
        assert torch.allclose(merged.get_submodule(name).weight, base.get_submodule(name).weight + delta, atol=1e-6)
    assert result.surviving > 0.999
    assert "| paper, 4 steps |" in (result.folder / "README.md").read_text()
    script = (
        "import transformers as t; [c.from_pretrained('.') for c in (t.AutoModelForImageTextToText, t.AutoProcessor)]"
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=result.folder, env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True
    )


def test_an_export_reports_what_bf16_loses(cli, run, tmp_path):
    s3t.soup([run], tmp_path / "faint", strength=0.01)
    assert "--dtype float32" in cli("export", tmp_path / "faint", "--dtype", "bfloat16", "--out", tmp_path / "out").err
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == "bfloat16"

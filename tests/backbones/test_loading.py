"""What loading a model says when it fails, and what it doesn't fetch."""

import json
import shutil

import pytest
import torch

import s3t
from s3t.backbones import loading
from s3t.engine.loading import load_engine


def test_a_failure_that_we_cant_diagnose_keeps_its_own_words_and_blames_no_file(model, monkeypatch):
    def fail(*_, **__):
        try:
            raise ImportError("libcudart.so.13: cannot open shared object file")
        except ImportError as error:
            raise RuntimeError("Could not import the module.\nSee the cause above.") from error

    monkeypatch.setattr("transformers.AutoModelForImageTextToText.from_pretrained", fail)
    with pytest.raises(s3t.S3TError, match=r"(?s)RuntimeError: Could not import.*cause above.*libcudart") as caught:
        load_engine(s3t.ModelSettings(model=str(model)))
    assert "ownload" not in str(caught.value)


def test_a_file_that_cant_be_parsed_is_blamed(model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    (tmp_path / "tokenizer_config.json").write_text("{")
    with pytest.raises(s3t.S3TError, match=r"(?s)tokenizer.*One of its files is damaged"):
        load_engine(s3t.ModelSettings(model=str(tmp_path)))


def test_running_out_of_memory_at_load_is_not_taken_for_unknown_blocks(model, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("s3t.engine.support._logits_agree", fail)
    with pytest.raises(torch.OutOfMemoryError):
        load_engine(s3t.ModelSettings(model=str(model)))


def test_no_kernel_is_fetched_for_a_config_or_a_setting(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", lambda *_, **__: pytest.fail("fetched"))
    monkeypatch.setitem(loading.FLASH_ATTENTION, "flash_attention_2", lambda: False)
    shutil.copytree(checkpoint("internvl"), tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"attn_implementation": "kernels-community/flash-attn2"}))
    assert load_engine(s3t.ModelSettings(model=str(tmp_path))).facts["attention"] == "sdpa"
    with pytest.raises(s3t.S3TError, match="flash-attn package"):
        load_engine(s3t.ModelSettings(model=str(tmp_path), attention="flash_attention_2"))

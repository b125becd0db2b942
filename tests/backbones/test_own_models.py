"""The models that we wrote ourselves, against logits from their makers' code on the same tiny checkpoints."""

import json
import shutil

import numpy as np
import pytest
import tiny
import torch
from conftest import DATA
from PIL import Image
from safetensors.torch import load_file, save_file

import s3t
from s3t.backbones.models.cambrian import TOWER
from s3t.engine.loading import load_engine
from s3t.video import open_clip, uniform_view

QUESTION = "How many balls are there?"
MAKERS = json.loads((DATA / "makers_logits.json").read_text())
OPTIONS = {"llava_onevision2": {}, "cambrian_qwen": {"side": 384, "patch": 14}}  # its makers' code takes no other size


def pictures(folder, width, height):
    """Three frames, as a folder of lossless files."""
    folder.mkdir()
    rows, columns, colours = np.indices((height, width, 3))
    for number in range(3):
        waves = np.sin(rows / (5 + number) + colours) * np.cos(columns / 7 + number * colours)
        Image.fromarray((127 + 120 * waves).astype(np.uint8)).save(folder / f"{number}.png")
    return open_clip(folder, fps=2)


def logits(model, clip, **options):
    engine = load_engine(s3t.ModelSettings(model=str(model), dtype="float32", **options))
    return engine.score(engine.prefill(uniform_view(clip, 3)), QUESTION, [0])[0].cpu()


@pytest.mark.parametrize("case", MAKERS["cases"], ids=lambda case: f"{case['family']}-{case['size']}")
def test_the_logits_are_the_makers(case, tmp_path):
    model = tiny.write(case["family"], tmp_path / "model", **OPTIONS[case["family"]])
    found = logits(model, pictures(tmp_path / "frames", *case["size"]), **case["settings"])
    assert found[: len(case["logits"])].tolist() == pytest.approx(case["logits"], abs=2e-3)


def test_cambrian_without_a_copy_of_its_tower_takes_the_one_that_it_names(checkpoint, clips, tmp_path):
    model, tower = shutil.copytree(checkpoint("cambrian_qwen"), tmp_path / "model"), tmp_path / "siglip"
    weights, config = load_file(model / "model.safetensors"), json.loads((model / "config.json").read_text())
    moved = {name.removeprefix(f"{TOWER}."): weights.pop(name) for name in list(weights) if name.startswith(TOWER)}
    tower.mkdir()
    (tower / "config.json").write_text(json.dumps({"vision_config": config.pop("tower_shape")}))
    (model / "config.json").write_text(json.dumps(config | {"mm_vision_tower_aux_list": [str(tower)]}))
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    save_file(moved, tower / "model.safetensors")
    expected = logits(checkpoint("cambrian_qwen"), clips[0])
    assert torch.equal(logits(model, clips[0]), expected)

    save_file({name: -each for name, each in moved.items()}, tower / "model.safetensors")
    assert not torch.allclose(logits(model, clips[0]), expected, atol=1e-2)  # which the cache must not hide

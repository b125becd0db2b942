"""A frame as a still image, in every family."""

import shutil

import numpy as np
import pytest
import tiny
import torch
from conftest import DEVICE
from scenes import write_video
from spies import count_calls
from transformers import AutoProcessor
from twin import Case

import s3t
from s3t.backbones.base import Request
from s3t.engine.loading import load_engine
from s3t.engine.vision import Vision
from s3t.video import View, open_clip

ONE_TILE = {
    "smolvlm": {"do_image_splitting": False},
    "internvl": {"crop_to_patches": False},
    "molmo2": {"max_crops": 1},
}


@pytest.fixture(scope="module")
def small_clip(tmp_path_factory):
    """No larger than the tiny models' tiles."""
    frames = np.random.default_rng(0).integers(0, 255, (4, 32, 32, 3), np.uint8)
    return open_clip(write_video(tmp_path_factory.mktemp("images") / "noise.mp4", frames))


def first_logits(model, views):
    readings = model.prefill_many(views)
    return torch.cat(model.score_many([Request(reading, "Why?", [0]) for reading in readings]))


def stock_image_inputs(case, model, view):
    if case.name in tiny.WRITERS:  # these have no stock processor
        return model.process(view, "Why?")
    # Before torchvision 0.27, SmolVLM2's images would go through PIL. Ours are resized as its video frames are.
    processor = AutoProcessor.from_pretrained(case.folder, backend="torchvision")
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Why?"}]}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    options = ONE_TILE.get(case.name, {})
    return processor(text=[text], images=[[view.frames()[0]]], return_tensors="pt", **options)


@pytest.mark.parametrize("name", [*tiny.FAMILIES, "gemma4_unified", "glmga"])
def test_images_get_the_stock_models_logits_alone_and_in_a_batch(name, checkpoint, small_clip, monkeypatch):
    case = Case(name, checkpoint(name))
    model = load_engine(case.settings({"cache": False}))
    assert model.family.takes_images == (name != "cambrian_qwen")
    views = [View.image(small_clip, index) for index in range(3)]
    stock = case.stock_model()
    with torch.no_grad():
        inputs = [stock_image_inputs(case, model, view) for view in views]
        expected = torch.stack([stock(**{k: v.to(DEVICE) for k, v in each.items()}).logits[0, -1] for each in inputs])
    torch.testing.assert_close(first_logits(model, views), expected, atol=2e-3, rtol=2e-3)

    if name not in ("llava_next_video", "cambrian_qwen"):
        model.vision.frames_per_batch = 8
        batches = count_calls(monkeypatch, Vision, "encode")
        torch.testing.assert_close(first_logits(model, views), expected, atol=2e-3, rtol=2e-3)
        assert len(batches) == 1


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_vl", "gemma4"])
def test_an_image_and_a_video_of_one_frame_are_not_mixed_up_in_the_cache(name, checkpoint, small_clip, cold_cache):
    views = [View.of(small_clip, [0], recurs=True), View.image(small_clip, 0)]
    case = Case(name, checkpoint(name))
    expected = first_logits(load_engine(case.settings({"cache": False})), views)
    assert not torch.allclose(*expected, atol=1e-3)
    for order in (1, -1):
        found = first_logits(load_engine(case.settings()), views[::order])
        torch.testing.assert_close(found, expected.flip(0) if order < 0 else expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl", "glm4v"])
def test_an_image_fills_max_pixels_and_no_more(name, checkpoint, tmp_path):
    clip = open_clip(write_video(tmp_path / "large.mp4", np.zeros((2, 480, 480, 3), np.uint8)))
    model = load_engine(Case(name, checkpoint(name)).settings({"max_pixels": 224 * 224}))
    width, height = model.prefill(View.image(clip, 0)).frame_size
    assert 0.7 * 224 * 224 < width * height <= 224 * 224


def test_a_template_with_no_place_for_an_image_gets_a_video_of_one_frame(model, small_clip, tmp_path):
    template = shutil.copytree(model, tmp_path / "model") / "chat_template.jinja"
    template.write_text(template.read_text().replace("<image>", ""))
    backbone = s3t.load(template.parent)
    assert not backbone.family.takes_images
    first, second = first_logits(backbone, [View.image(small_clip, index) for index in range(2)])
    assert not torch.allclose(first, second, atol=1e-3)

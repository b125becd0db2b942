"""Adding a model family as `backbones/family.py` explains it: with one new file."""

import sys

import pytest
import torch
from twin import Case

import s3t
from s3t.backbones import families
from s3t.engine.general import GeneralEngine
from s3t.engine.loading import load_engine
from s3t.engine.packed import PackedEngine
from s3t.video import View, uniform_view

NAME = "llava_next_video"
SOURCE = """
from s3t.backbones.family import Family

class LlavaNextVideo(Family):
    model_types = ("llava_next_video",)
    vision_layers = "model.vision_tower.encoder.layers"
    image_keys = ("pixel_values", "image_sizes")
"""


@pytest.fixture
def settings(checkpoint):
    return Case(NAME, checkpoint(NAME)).settings({"cache": False})


@pytest.fixture
def add_family(tmp_path, monkeypatch):
    def add(source):
        (tmp_path / "mine.py").write_text(source)
        monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
        monkeypatch.setattr(families, "FAMILIES", families._find_families())

    yield add
    sys.modules.pop(f"{families.__name__}.mine", None)


def test_one_file_moves_a_model_to_the_packed_engine(add_family, settings, clips):
    general = load_engine(settings)
    add_family(SOURCE)
    packed = load_engine(settings)
    assert (type(general), type(packed)) == (GeneralEngine, PackedEngine)
    for view in (uniform_view(clips[0], 3), View.image(clips[0], 0), None):
        found, expected = (engine.score(engine.prefill(view), "Why?", [40, 41]) for engine in (packed, general))
        torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("encoder.layers", "blocks", r"(?s)LlavaNextVideo\.vision_layers.*model\.vision_tower\.encoder\.layers"),
        (', "image_sizes"', ",", "image_sizes.*image_keys"),
        (NAME, "smolvlm", "SmolVLM and LlavaNextVideo both have 'smolvlm'"),
    ],
)
def test_a_mistake_in_it_is_named(right, wrong, words, add_family, settings, clips):
    with pytest.raises(s3t.S3TError, match=words):
        add_family(SOURCE.replace(right, wrong))
        engine = load_engine(settings)
        engine.reply(engine.prefill(View.image(clips[0], 0)), "Why?", 1)

"""What any model may bring: thinking, blindness, pixel caps, no family at all, and other people's adapters."""

import shutil

import pytest
import tiny
import torch
from conftest import DATA, DEVICE, metrics, randomise
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoProcessor
from twin import Case

import s3t
from s3t.adapters.adapter import WEIGHTS, Adapter
from s3t.backbones.base import Role
from s3t.backbones.families import FAMILIES
from s3t.backbones.family import Family
from s3t.backbones.loading import open_family
from s3t.engine.general import GeneralEngine
from s3t.engine.loading import load_engine
from s3t.video import View, open_clip, uniform_view

THINKS_UNLESS_TOLD = "<think>\n{% if enable_thinking is defined and not enable_thinking %}\n</think>\n\n{% endif %}"


def changed(checkpoint, name, folder, change):
    processor = AutoProcessor.from_pretrained(shutil.copytree(checkpoint(name), folder))
    change(processor)
    processor.save_pretrained(folder)
    return Case(name, folder)


def first_logits(engine, view):
    return engine.score(engine.prefill(view), "Why?", [1])


@pytest.mark.parametrize(("ending", "warnings"), [(THINKS_UNLESS_TOLD, 0), ("<think>", 1)])
def test_thinking_is_switched_off_or_warned_of(ending, warnings, checkpoint, clips, tmp_path, caplog):
    def add_thinking(processor):
        processor.chat_template += ending

    engine = load_engine(changed(checkpoint, "qwen3_5", tmp_path / "model", add_thinking).settings())
    for _ in range(2):
        engine.decode(engine.prefill(uniform_view(clips[0], 2)), "Why?", 2)
    assert ("</think>" in engine.family.render("Why?")) == (not warnings)
    assert caplog.text.count("thinks before it answers") == warnings


def test_a_model_that_opens_a_thought_by_itself_is_warned_of(backbone, caplog, monkeypatch):
    def replies_with(text):
        monkeypatch.setattr(backbone, "_generate", lambda *_: [backbone.tokens(text)])
        backbone.decode(backbone.prefill(None), "How many?", 8)

    replies_with("Three.")
    assert "thinks" not in caplog.text
    replies_with("<think>Let me count")
    assert "thinks before it answers" in caplog.text


@pytest.mark.parametrize("name", ["qwen3_vl", "llava_next_video"], ids=["packed", "general"])
def test_a_model_that_does_not_see_the_video_is_refused(name, checkpoint, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "masked_scatter", lambda embeddings, *_: embeddings)
    monkeypatch.setattr(FAMILIES["qwen3_vl"], "deepstack", Family.deepstack)
    with pytest.raises(s3t.S3TError, match="doesn't see the video"):
        load_engine(Case(name, checkpoint(name)).settings())


@pytest.mark.parametrize(("name", "tokens"), [("qwen2_5_vl", 40), ("qwen3_vl", 1)])
def test_a_processors_cap_gives_every_view_its_size_at_64_frames(name, tokens, checkpoint, clips, tmp_path):
    def cap(processor):
        vars(processor.video_processor).update(cap_pixels_per_frame=True, max_video_tokens=tokens)
        processor.video_processor.size = {
            "shortest_edge": 784,
            "longest_edge": processor.video_processor.size["longest_edge"],
        }

    case = changed(checkpoint, name, tmp_path / "model", cap)
    family, stock = open_family(case.settings()), case.stock_inputs()
    ours = {family.frame_size(family.process(uniform_view(clips[0], count), "?")) for count in (1, 12, 24, 64)}
    assert ours == {family.frame_size(stock(clips[0], 64, "?"))} and max(*ours) < 56


@pytest.mark.parametrize("name", ["qwen3_5", "glm4v", "gemma4"])
def test_max_pixels_sets_the_frame_size(name, checkpoint, clips):
    areas, limits = [], (8960, 17920) if name == "gemma4" else (1024, 4096)
    for limit in limits:
        family = open_family(Case(name, checkpoint(name)).settings({"max_pixels": limit}))
        ((width, height),) = {family.frame_size(family.process(uniform_view(clips[0], k), "?")) for k in (1, 5, 24)}
        areas.append(width * height)
    assert areas[0] <= limits[0] < areas[1] <= limits[1]


@pytest.mark.parametrize("name", [name for name in tiny.FAMILIES if name in FAMILIES and name not in tiny.WRITERS])
def test_a_known_family_gives_the_same_on_the_general_path(name, checkpoint, clips, monkeypatch, caplog):
    """On one frame, an odd number at uneven times, and no video, under a pixel limit where the processor has one."""
    limit = {"max_pixels": 1024} if name.startswith(("qwen", "glm")) else {}
    settings = Case(name, checkpoint(name)).settings(limit)
    packed = load_engine(settings)
    monkeypatch.delitem(FAMILIES, name)
    general = load_engine(settings)
    assert isinstance(general, GeneralEngine)
    for view in (uniform_view(clips[0], 1), View.of(open_clip(DATA / "videos/vfr.mp4"), [0, 47, 68]), None):
        ours, theirs = packed.prefill(view), general.prefill(view)
        answer = packed.decode(ours, "Why?", 4)
        assert (ours.frame_size, answer) == (theirs.frame_size, general.decode(theirs, "Why?", 4))
        expected = packed.score(ours, "Why?", answer)
        torch.testing.assert_close(general.score(theirs, "Why?", answer), expected, rtol=2e-3, atol=2e-3)
    assert caplog.text.count("general path") == 1


def test_a_run_that_began_on_the_general_path_keeps_its_layers(checkpoint, train, tmp_path, monkeypatch):
    model, options = checkpoint("gemma4_moe"), {"lora.dropout": 0}
    with monkeypatch.context() as patch:
        patch.delitem(FAMILIES, "gemma4")
        expected = metrics(train(tmp_path / "whole", 2, options, model=model))
        train(tmp_path / "run", 1, options, model=model)
    run = train(tmp_path / "run", 2, options, model=model)
    assert metrics(run)[1]["grad_norm"] == pytest.approx(expected[1]["grad_norm"], rel=1e-2)
    assert any(name.endswith("router.proj") for name in Adapter.load(run / "adapter").factors)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3_5_moe", "gemma4", "glm4v", "llava_onevision2", "cambrian_qwen"])
@pytest.mark.parametrize("more", [{"quantize": "4bit"}, {"device_map": "auto"}], ids=["4bit", "device_map"])
def test_the_ways_to_save_memory_stay_on_the_cached_path(name, more, checkpoint, clips):
    options = {"dtype": "bfloat16", "gradient_checkpointing": True, "lora.vision": True}
    trainer = Case(name, checkpoint(name)).trainer(clips, options | more)
    assert trainer.step()["grad_norm"] > 0 and not isinstance(trainer.model, GeneralEngine)


def peft_adapter(case, targets, folder):
    """Saved by PEFT, with the model that it was made on."""
    model = get_peft_model(case.stock_model(), LoraConfig(r=2, target_modules=targets))
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            randomise(parameter, 0.1, generator)
    model.save_pretrained(folder)
    return model


def rewrite(folder, change):
    save_file(change(load_file(folder / WEIGHTS)), folder / WEIGHTS)


OLD_NAMES = {
    "qwen2_5_vl": {"model.language_model.": "model.", "model.visual.": "visual."},
    "llava_onevision": {
        "model.language_model.": "language_model.model.",
        "model.vision_tower.": "vision_tower.vision_model.",
        "lm_head": "language_model.lm_head",
    },
    "gemma4": {},
}


@pytest.mark.parametrize("name", OLD_NAMES)
def test_other_peoples_adapters_load_and_export(name, checkpoint, clips, tmp_path):
    """With old names, and on `lm_head`, which Gemma shares with its embeddings."""
    case, view, folder = Case(name, checkpoint(name)), uniform_view(clips[0], 2), tmp_path / "adapter"
    more = ["per_layer_model_projection", "per_layer_projection"] if name == "gemma4" else ["q_proj", "qkv"]
    stock = peft_adapter(case, ["lm_head", *more], folder)
    for new, old in OLD_NAMES[name].items():
        new, old = f"base_model.model.{new}", f"base_model.model.{old}"
        rewrite(
            folder, lambda tensors, new=new, old=old: {key.replace(new, old): each for key, each in tensors.items()}
        )
    expected = stock(**case.stock_inputs()(clips[0], 2, "Why?").to(DEVICE)).logits[0, -1:]

    engine = load_engine(case.settings())
    engine.use(Adapter.load(folder))
    merged = Case(name, s3t.export(folder, tmp_path / "merged", model=case.folder).folder)
    for each in (engine, load_engine(merged.settings())):
        torch.testing.assert_close(first_logits(each, view), expected, rtol=2e-3, atol=2e-3)
    assert not torch.allclose(engine.score(engine.prefill(view, Role.REFERENCE), "Why?", [1]), expected, atol=1e-2)


def test_an_adapter_with_an_output_layer_of_its_own_is_refused(model, backbone, tmp_path):
    peft_adapter(Case("smolvlm", model), ["lm_head"], tmp_path)
    rewrite(tmp_path, lambda tensors: {key: each.flip(0) for key, each in tensors.items()})
    with pytest.raises(s3t.S3TError, match="its own weights for lm_head"):
        backbone.use(Adapter.load(tmp_path))

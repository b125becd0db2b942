"""Other people's checkpoints and adapters: the published ones' traits, whole weights beside a LoRA, and exports."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from conftest import DATA, QUICK_FLAGS
from films import film
from safetensors.torch import load_file, save_file
from transformers.video_utils import VideoMetadata

import s3t
from s3t.adapters.adapter import Adapter
from s3t.backbones.loading import open_family
from s3t.video import View, open_clip, uniform_view
from s3t.video.clip import Clip

CASES = DATA / "cases-2"
QUESTION = "How many?"


def settings(folder, **more):
    return s3t.ModelSettings(model=str(folder), dtype="float32", device="cpu", **more)


def edit(file, change):
    stored = json.loads(file.read_text())
    change(stored)
    file.write_text(json.dumps(stored))


def with_limits_for_images(folder):
    size = {"shortest_edge": 3136, "longest_edge": 12_845_056}
    edit(folder / "processor_config.json", lambda stored: stored["video_processor"].update(size=size))


def with_a_thinking_switch(folder):
    switch = "{% if add_generation_prompt and enable_thinking is not false %}<think>{% endif %}"
    (folder / "chat_template.jinja").write_text((folder / "chat_template.jinja").read_text() + switch)


def with_the_default_video_size(folder):
    video = {"size": {"height": 384, "width": 384}, "image_mean": [0.1, 0.2, 0.3]}
    edit(folder / "processor_config.json", lambda stored: stored["video_processor"].update(video))


def with_plain_frame_marks(folder):
    edit(folder / "config.json", lambda stored: stored.update(use_frame_special_tokens=False))


def with_an_end_of_text_of_its_own(folder):
    """The turn's end is then named by the chat template alone."""
    (folder / "generation_config.json").unlink()
    edit(folder / "tokenizer_config.json", lambda stored: stored.update(eos_token="<|pad|>"))
    edit(folder / "config.json", lambda stored: stored["text_config"].update(eos_token_id=None))


TRAITS = {
    "qwen2_5_vl": with_limits_for_images,
    "qwen3_5": with_a_thinking_switch,
    "internvl": with_the_default_video_size,
    "molmo2": with_plain_frame_marks,
    "gemma4": with_an_end_of_text_of_its_own,
}


@pytest.fixture
def published(checkpoint, tmp_path):
    def copy(family):
        folder = shutil.copytree(checkpoint(family), tmp_path / family)
        TRAITS.get(family, lambda _: None)(folder)
        return folder

    return copy


def stock_reply(model, processor, view, **options):
    """As a user of transformers would get it, with the folder's own defaults."""
    clip = view.clip
    timing = VideoMetadata(
        clip.num_frames, clip.num_frames / clip.duration, duration=clip.duration, frames_indices=list(view.indices)
    )
    content = [{"type": "video", "video": view.frames()}, {"type": "text", "text": QUESTION}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"do_sample_frames": False, "video_metadata": [timing]},
    )
    return model.generate(**inputs, max_new_tokens=12, **options)[0, inputs["input_ids"].shape[1] :].tolist()


def our_reply(backbone, view):
    return backbone.decode(backbone.prefill(view), QUESTION, 12)


class FullHd(Clip):
    path, name, timestamps, duration, width, height = None, "hd", (0.0, 1.0), 2.0, 1920, 1080

    def read(self, indices, width, height):
        return (np.zeros((height, width, 3), np.uint8) for _ in indices)

    def _hash(self):
        return self.name


def test_qwens_frames_are_held_to_its_makers_limit_for_video(published):
    folder, view = published("qwen2_5_vl"), View.of(FullHd(), [0, 1])
    sizes = []
    for family in (open_family(settings(folder)), open_family(settings(folder, max_pixels=3_000_000))):
        sizes.append(family.frame_size(family.process(view, QUESTION)))
    assert sizes == [(1008, 560), (1932, 1092)]


def test_a_reply_ends_where_the_template_ends_a_turn(published):
    model = s3t.load(settings(published("gemma4")))
    assert model.tokenizer.convert_ids_to_tokens(model.end_tokens) == ["<|im_end|>", "<|pad|>"]


def test_molmo2_marks_frames_as_its_config_says(published, clips):
    family = open_family(settings(published("molmo2")))
    prompt = family.tokenizer.decode(family.process(uniform_view(clips[0], 2), QUESTION)["input_ids"][0])
    assert (prompt.count("<im_start>"), prompt.count("<frame_start>")) == (2, 0)


@pytest.mark.parametrize("family", [*TRAITS, "qwen3_vl", "smolvlm"])
def test_an_export_answers_in_stock_transformers_as_its_adapter_does(family, published, tmp_path):
    base = published(family)
    view = uniform_view(open_clip(film(tmp_path / "a.mp4", [("red", 1), ("blue", 1)])), 4)
    inputs = {"max_pixels": 64 * 64} if family.startswith("qwen") else {}
    model = s3t.load(settings(base, **inputs))
    adapter = Adapter.new(model.family.lora_layers(model.model, vision=False), str(base), 2, 4, seed=0)
    for factors in adapter.factors.values():
        factors.b.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    adapter.origin |= inputs | {"usual_frames": 4}
    adapter.save(tmp_path / "adapter")
    before = our_reply(model, view)
    model.use(adapter)

    out = s3t.export(tmp_path / "adapter", tmp_path / "merged").folder
    stock = hf.AutoModelForImageTextToText.from_pretrained(out), hf.AutoProcessor.from_pretrained(out)
    assert before != our_reply(model, view) == stock_reply(*stock, view)
    assert load_file(out / "model.safetensors").keys() == load_file(base / "model.safetensors").keys()


def as_peft_loads(adapter, base=CASES / "model", vocabulary=None):
    model = hf.AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32)
    if vocabulary:
        model.resize_token_embeddings(vocabulary)
    model = peft.PeftModel.from_pretrained(model, adapter)
    if (side_file := adapter / "non_lora_state_dict.bin").exists():
        assert not model.load_state_dict(torch.load(side_file, weights_only=True), strict=False).unexpected_keys
    return model.merge_and_unload(), hf.AutoProcessor.from_pretrained(base)


@pytest.mark.parametrize("name", ["adapter_side_weights", "adapter_trained_projector", "adapter_resized"])
def test_whole_weights_are_applied_as_peft_applies_them(name, tmp_path):
    base, adapter, video = settings(CASES / "model"), CASES / name, CASES / "clips/one.mp4"
    view, plain = uniform_view(open_clip(video), 4), s3t.load(base, CASES / "adapter_plain")
    model, processor = as_peft_loads(adapter, vocabulary=277 if "resized" in name else None)
    greedy = {"do_sample": False, "repetition_penalty": 1.0, "suppress_tokens": plain.banned_tokens}
    expected = stock_reply(model, processor, view, **greedy)
    without = our_reply(plain, view)  # first, so that its features are in the cache
    assert our_reply(s3t.load(base, adapter), view) == expected
    assert without != expected or "resized" in name

    options = {"model": base, "frames": 4, "max_new_tokens": 12, "prefixes": 1}
    (reply,) = s3t.ask(video, QUESTION, adapter=adapter, **options)
    assert (reply.base, reply.adapter) == (s3t.ask(video, QUESTION, **options)[0].base, plain.text(expected))
    assert our_reply(s3t.load(settings(s3t.export(adapter, tmp_path, model=base).folder)), view) == expected


def test_a_trained_output_layer_leaves_tied_embeddings_alone(checkpoint, clips, tmp_path):
    base = checkpoint("gemma4")
    config = peft.LoraConfig(target_modules=r".*language_model.*q_proj", modules_to_save=["lm_head"])
    trained = peft.get_peft_model(hf.AutoModelForImageTextToText.from_pretrained(base), config)
    trained.base_model.model.lm_head.modules_to_save["default"].weight.data.normal_(0, 0.2)
    trained.save_pretrained(tmp_path / "adapter")
    view = uniform_view(clips[0], 2)
    ours = s3t.load(settings(base), tmp_path / "adapter")
    greedy = {"do_sample": False, "repetition_penalty": 1.0, "suppress_tokens": ours.banned_tokens}
    expected = stock_reply(trained, hf.AutoProcessor.from_pretrained(base), view, **greedy)
    assert trained.config.audio_token_id in ours.banned_tokens  # transformers would embed it as padding
    merged = s3t.export(tmp_path / "adapter", tmp_path / "merged").folder
    assert our_reply(ours, view) == our_reply(s3t.load(settings(merged)), view) == expected


def test_whole_weights_are_never_dropped_in_silence(train, tmp_path):
    base, adapter = settings(CASES / "model"), CASES / "adapter_side_weights"
    with pytest.raises(s3t.S3TError, match=r"non_lora_state_dict\.bin.*in a soup"):
        s3t.soup([adapter, CASES / "adapter_plain"], tmp_path / "soup")
    with pytest.raises(s3t.S3TError, match="to start a run"):
        train(tmp_path / "run", 1, {"lora.start_from": adapter}, model=CASES / "model")
    with pytest.raises(s3t.S3TError, match="swapped in or out"):
        s3t.load(base).use(Adapter.load(adapter))
    for name in ("vit.safetensors", "extras.safetensors"):
        folder = shutil.copytree(CASES / "adapter_plain", tmp_path / name)
        save_file({"model.other.weight": torch.ones(2)}, folder / name)
        with pytest.raises(s3t.S3TError, match=name):
            s3t.load(base, folder)


def test_an_export_onto_a_quantized_base_is_refused(tmp_path):
    with pytest.raises(s3t.S3TError, match="is quantized"):
        s3t.export(CASES / "adapter_plain", tmp_path / "out", model=CASES / "model_bnb4")
    assert not (tmp_path / "out").exists()


def test_a_dry_run_fails_where_the_run_would(cli, model, generated, run, tmp_path):
    def message(*flags, base=model):
        return cli("train", "--model", base, "--clips", generated, "--dry-run", *QUICK_FLAGS, *flags, status=2).err

    broken = shutil.copytree(model, tmp_path / "model")
    assert "is not an s3t run folder" in message("--out", broken)
    assert "can't be made" in message("--out", broken / "config.json/run")
    assert "other settings" in message("--out", run, "--seed", 5)
    assert "flash-attn" in message("--set", "attention=flash_attention_3")
    assert "absent.json" in message("--set", "eval_every=1", "--set", "eval_data=absent.json")
    weights = broken / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8])
    assert "damaged" in message(base=broken)
    weights.unlink()
    assert "no .safetensors weights" in message(base=broken)


def test_every_command_that_loads_a_model_takes_its_settings(cli):
    commands = "track tune predict demo train soup export eval ask diagnose events study fetch"
    for command in commands.split():
        printed = cli(command, "--help").out
        assert all(flag in printed for flag in ("--model", "--set", "--trust-remote-code")), command

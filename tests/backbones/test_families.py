"""One contract for every family."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import tiny
import torch
from conftest import DATA, QUICK
from peft import PeftModel
from transformers import AutoProcessor
from twin import Case, assert_equals_the_twin

import s3t
from bench.literal import PROBE, generate
from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Request, Role
from s3t.backbones.loading import open_family
from s3t.engine.general import GeneralEngine
from s3t.engine.loading import load_engine
from s3t.video import View, open_clip, uniform_view

# The makers' real code in a checkpoint of any size. It is not part of this repository.
REAL_OV2 = os.environ.get("S3T_TEST_OV2")


@pytest.fixture(scope="module", params=[*tiny.FAMILIES, "real-ov2"] if REAL_OV2 else tiny.FAMILIES)
def case(request, checkpoint):
    if request.param == "real-ov2":
        return Case("llava_onevision2_remote", REAL_OV2)
    return Case(request.param, checkpoint(request.param))


@pytest.fixture(scope="module")
def base(case):
    """The family's engine, for tests that give it no adapter."""
    return load_engine(case.settings())


@pytest.fixture(scope="module")
def trained(case, generated, tmp_path_factory):
    settings = QUICK | case.options | {"lora.vision": True, "optimizer.lr": 0.01}
    return s3t.train(case.folder, generated, tmp_path_factory.mktemp("trained"), steps=2, settings=settings)


@pytest.mark.parametrize("vision", [False, True], ids=["frozen", "vision"])
def test_a_step_equals_the_literal_twins(case, clips, vision):
    assert_equals_the_twin(case, clips, vision)


@pytest.mark.slow
@pytest.mark.one_card
@pytest.mark.parametrize(
    ("family", "vision", "fast_path"),
    [("internvl", False, False), ("internvl", True, True), ("llava_onevision", False, True), ("qwen3_5", False, True)],
)
def test_with_dropout_a_step_equals_pefts_under_the_same_masks(family, vision, fast_path, checkpoint, clips):
    settings = {"lora.dropout": 0.2, "fast_path": fast_path}
    model = assert_equals_the_twin(Case(family, checkpoint(family)), clips, vision, settings).model
    assert bool(model.joins) == fast_path and not getattr(model.kernels, "has_failed", False)


@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_a_variant_equals_the_literal_twin_and_batches(name, checkpoint, clips):
    case = Case(name, checkpoint(name))
    model = assert_equals_the_twin(case, clips, name != "gemma4_unified").model
    assert not isinstance(model, GeneralEngine) and model.family.has_experts == name.endswith("moe")
    test_batched_equals_one_at_a_time(case, clips, fast_path=True)


@pytest.mark.parametrize("fast_path", [pytest.param(False, marks=pytest.mark.slow), True], ids=["plain", "fast"])
def test_batched_equals_one_at_a_time(case, clips, fast_path):
    trainer = case.trainer(clips, {"lora.dropout": 0.1, "fast_path": fast_path})
    model, views = trainer.model, [uniform_view(clips[0], 4), None, uniform_view(clips[1], 6)]
    asked = [(view, "Why" + " so" * n + "?", [40 + n] * (1 + n % 3)) for n, view in enumerate(views * 3)]

    def outcome(scores):
        loss = sum(logits.logsumexp(-1).sum() for logits in scores)
        return [*(logits.detach() for logits in scores), *torch.autograd.grad(loss, trainer.parameters)]

    def shown(view):
        return model.prefill(view, Role.STUDENT, 5)

    readings = dict(zip(views, model.prefill_many(views, Role.STUDENT, 5), strict=True))
    requests = [Request(readings[view], question, answer) for view, question, answer in asked]
    alone = outcome([model.score(shown(view), question, answer) for view, question, answer in asked])
    for together, expected in zip(outcome(model.score_many(requests)), alone, strict=True):
        assert (together - expected).norm() <= 1e-3 * expected.norm()
    assert model.decode_many(requests, 5) == [model.decode(shown(view), question, 5) for view, question, _ in asked]
    assert not getattr(getattr(model, "kernels", None), "has_failed", False)


@pytest.mark.slow
def test_passes_can_come_in_any_order(case, clips):
    model, answer = case.trainer(clips, {"fast_path": False}).model, [40, 41, 42]
    sparse, dense = uniform_view(clips[0], 4), uniform_view(clips[1], 8)
    alone = model.score(model.prefill(sparse, Role.STUDENT), "Why?", answer)
    student = model.prefill(sparse, Role.STUDENT)
    model.decode(model.prefill(dense), "Something else?", 3)
    model.score(model.prefill(dense, Role.REFERENCE), "Why?", answer)
    model.decode(student, "Another question?", 3)
    assert torch.equal(model.score(student, "Why?", answer), alone)


@pytest.mark.slow
def test_adapter_off_is_the_untouched_base(case, clips):
    trainer, view, answer = case.trainer(clips, {"lora.vision": True}), uniform_view(clips[0], 4), [40, 41]
    trainer.step()
    base = load_engine(case.settings({"cache": False}))
    expected = base.score(base.prefill(view), "Why?", answer)
    model = trainer.model
    assert torch.equal(model.score(model.prefill(view, Role.REFERENCE), "Why?", answer), expected)
    assert not torch.allclose(model.score(model.prefill(view), "Why?", answer), expected, atol=1e-3)


def test_the_model_gets_the_chosen_frames_at_one_size(case, clips):
    family = case.family
    inputs = {count: family.process(uniform_view(clips[0], count), "Why?") for count in (1, 5, 12, 24, 96)}
    assert len({family.frame_size(each) for each in inputs.values()}) == 1

    def pixels(*indices):
        processed = family.process(View.of(clips[0], indices), "Why?")
        return next(value for key, value in processed.items() if key.startswith("pixel_values")).flatten()

    assert torch.equal(pixels(3, 90, 20, 50), torch.cat([pixels(3, 90), pixels(20, 50)]))
    assert not torch.equal(pixels(3, 90), pixels(3, 50))


def test_the_model_gets_real_times_at_a_variable_frame_rate(case):
    clip = open_clip(DATA / "videos/vfr.mp4")
    view = View.of(clip, [0, 15, 47, 68])
    assert view.times == pytest.approx([0, 0.5, 2.167, 4.967], abs=2e-3)
    inputs = case.family.process(view, "Why?")
    prompt = case.family.tokenizer.decode(inputs["input_ids"][0])
    expected = {
        "smolvlm": (r"Frame from (\d\d:\d\d)", ["00:00", "00:00", "00:02", "00:04"]),
        "qwen3_vl": (r"<([\d.]+) seconds>", ["0.2", "3.6"]),
        "qwen3_5": (r"<([\d.]+) seconds>", ["0.2", "3.6"]),
        "gemma4": (r"(\d\d:\d\d) ", ["00:00", "00:00", "00:02", "00:04"]),
        "glm4v": (r"<\|end_of_image\|>(\d)", ["0", "2"]),
        "molmo2": (r"([\d.]+) <frame_start>", ["0.0", "0.5", "2.2", "5.0"]),
        "llava_onevision2": (r"<([\d.]+) seconds>", ["0.0", "0.5", "2.2", "5.0"]),
    }
    pattern, times = expected.get(case.name, (r"\d\.\d|\d:\d", []))
    assert re.findall(pattern, prompt) == times
    if case.name == "qwen2_5_vl":
        assert inputs["second_per_grid_ts"].item() == pytest.approx(2.5)


def test_train_save_reload_evaluate_export(case, base, trained, held_out, tmp_path):
    settings = s3t.ModelSettings.build(case.options, {"model": str(case.folder), "dtype": "float32"})
    options = {"model": settings, "adapter": trained, "frames": 4, "max_new_tokens": 4, "limit": 1}
    records = s3t.evaluate("stategen", held_out, tmp_path / "eval", **options).records
    blind = s3t.evaluate("stategen", held_out, tmp_path / "blind", control="blind", **options).records
    assert len(blind) == len(records)

    exported = Case(case.name, s3t.export(trained, tmp_path / "merged", model=settings).folder)
    make_inputs = exported.stock_inputs()
    for stock in (PeftModel.from_pretrained(case.stock_model(), trained / "adapter"), exported.stock_model()):
        for record in records[:3]:
            inputs = make_inputs(open_clip(held_out / record["video"]), 4, record["prompt"])
            assert base.text(generate(stock, inputs, 4, base.banned_tokens).tolist()) == record["response"]
    assert all(factors.b.any() for factors in Adapter.load(trained / "adapter").factors.values())


def test_dry_run_matches_the_run_and_needs_no_weights(case, trained, generated, clips, tmp_path):
    shutil.copytree(case.folder, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    plan = s3t.dry_run(tmp_path / "model", generated, settings=QUICK | case.options | {"lora.vision": True})
    tensors = Adapter.load(trained / "adapter").tensors()
    assert sum(plan.trainable.values()) == sum(tensor.numel() for tensor in tensors.values())
    assert plan.views[1].tokens == case.stock_inputs()(clips[0], 8, PROBE)["input_ids"].shape[1]


def test_control_tokens_in_a_question_stay_text(base, clips):
    controls = [*base.family.visual_ids, *base.end_tokens]
    question = f"What is {' or '.join(base.tokenizer.convert_ids_to_tokens(controls))}?"
    assert set(base.tokenizer.encode(base.family.as_text(question))).isdisjoint(controls)
    assert base.decode(base.prefill(uniform_view(clips[0], 2)), question, 2)


def test_only_unknown_families_take_the_general_path(case, base):
    assert isinstance(base, GeneralEngine) == (case.name == "llava_next_video")


def test_remote_code_needs_the_flag_and_never_asks(checkpoint, generated, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("asked on stdin"))
    model = checkpoint("llava_onevision2_remote")
    command = ["train", "--model", model, "--clips", generated, "--out", tmp_path, "--steps", 1]
    assert "--trust-remote-code" in cli(*command, status=2).err
    cli(*command, "--trust-remote-code", "--set", "max_pixels=3136", "--set", "max_answer_tokens=2")


def test_ov2_routes_differ_in_frame_numbers(checkpoint, clips):
    case, view = Case("llava_onevision2", checkpoint("llava_onevision2")), uniform_view(clips[0], 3)
    routes = {
        route: open_family(case.settings({"frame_route": route})).process(view, "?") for route in ("video", "images")
    }
    assert routes["video"]["patch_positions"][:, 0].unique().tolist() == [0, 48, 95]
    assert not routes["images"]["patch_positions"][:, 0].any()
    default = open_family(case.settings({"max_pixels": None}))
    assert default.frame_size(default.process(view, "?")) == (448, 448)


@pytest.mark.skipif(not REAL_OV2, reason="S3T_TEST_OV2 names no checkpoint folder")
@pytest.mark.parametrize("route", ["video", "images"])
def test_ov2_inputs_equal_the_makers(route, tmp_path, monkeypatch):
    """The video route needs decord: without it the makers' code resizes with another filter."""
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    clip = open_clip(s3t.generate(tmp_path, [0]) / "clips/000000.mp4")
    view = uniform_view(clip, 12)
    family = open_family(Case("llava_onevision2_remote", REAL_OV2).settings({"max_pixels": None, "frame_route": route}))
    ours, processor = family.process(view, PROBE), AutoProcessor.from_pretrained(REAL_OV2, trust_remote_code=True)
    if route == "video":
        pytest.importorskip("decord")
        processor.video_processor.max_pixels = 200704
        theirs = processor(text=family.render(PROBE), videos=[str(clip.path)], num_frames=12)
    else:
        content = [
            part for t in view.times for part in ({"type": "text", "text": f"<{t:.1f} seconds>"}, {"type": "image"})
        ]
        messages = [{"role": "user", "content": [*content, {"type": "text", "text": PROBE}]}]
        text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        theirs = processor(text=text, images=list(view.frames()))
    for key in ("input_ids", "image_grid_thw", "patch_positions"):
        assert torch.equal(ours[key], theirs[key]), key
    difference = (ours["pixel_values"] - theirs["pixel_values"]).abs().mean().item()
    assert difference <= (0.03 if route == "video" else 0)  # two decoders round colours differently


def test_qwen3_keeps_one_frame_size_under_a_tight_budget(checkpoint, clips):
    family = open_family(Case("qwen3_vl", checkpoint("qwen3_vl")).settings({"max_pixels": 32 * 32}))
    assert {family.frame_size(family.process(uniform_view(clips[0], k), "?")) for k in (2, 12, 25)} == {(32, 32)}


def test_internvl_ignores_wrong_video_settings(checkpoint, clips, tmp_path):
    good = Case("internvl", checkpoint("internvl"))
    bad = Case("internvl", shutil.copytree(good.folder, tmp_path / "bad"))
    processor = AutoProcessor.from_pretrained(bad.folder)
    processor.video_processor.size, processor.video_processor.image_mean = {"height": 384, "width": 384}, [0, 0, 0]
    processor.save_pretrained(bad.folder)
    pixels = [
        open_family(each.settings()).process(uniform_view(clips[0], 2), "?")["pixel_values"] for each in (good, bad)
    ]
    assert np.array_equal(*pixels)


@pytest.mark.parametrize(
    ("kind", "words"), [("cambrian_qwen", "isn't Cambrian-S"), ("internvl_chat", "-HF"), ("bert", "takes video")]
)
def test_unsupported_models_are_refused_by_name(tmp_path, kind, words):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(s3t.S3TError, match=words):
        load_engine(s3t.ModelSettings(model=str(tmp_path)))

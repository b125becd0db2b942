"""A tiny model in our engine, beside its literal twin on stock transformers and PEFT."""

import zlib
from functools import cached_property, partial

import pytest
import tiny
import torch
from conftest import DEVICE, QUICK, randomise
from peft import set_peft_model_state_dict
from transformers import AutoProcessor

from bench.literal import LANGUAGE_PROJECTIONS, PROBE, LiteralTrainer, stock_inputs
from s3t.backbones.loading import open_family
from s3t.engine.loading import load_engine
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import uniform_view

# The layers that PEFT adapts in the twin. They are written out here, so that they check what a family finds.
SIGLIP = r"encoder\.layers\.\d\.(self_attn\.(q|k|v|out)_proj|mlp\.fc[12])"
VISION_PROJECTIONS = {
    "smolvlm": rf"model\.vision_model\.{SIGLIP}",
    "llava_onevision": rf"model\.vision_tower\.{SIGLIP}",
    "llava_next_video": r"model\.vision_tower\." + SIGLIP.replace(r"\d", "0"),  # its last block is unused
    "qwen2_5_vl": r"model\.visual\.blocks\.\d\.(attn\.(qkv|proj)|mlp\.(gate|up|down)_proj)",
    "qwen3_vl": r"model\.visual\.blocks\.\d\.(attn\.(qkv|proj)|mlp\.linear_fc[12])",
    "internvl": r"model\.vision_tower\.encoder\.layer\.\d\.(attention\.([qkv]_proj|projection_layer)|mlp\.fc[12])",
    "molmo2": r"model\.vision_tower\.layers\.\d\.(self_attn\.[qkvo]_proj|mlp\.fc[12])",
    "llava_onevision2": r"model\.visual\.encoder\.layers\.\d+\.(self_attn\.(qkv|proj)|mlp\.fc[12])",
    "qwen3_5": r"model\.visual\.blocks\.\d\.(attn\.(qkv|proj)|mlp\.linear_fc[12])",
    "glm": r"model\.visual\.blocks\.\d\.(attn\.(qkv|proj)|mlp\.(gate|up|down)_proj)",
    "gemma4": r"model\.vision_tower\.encoder\.layers\.\d\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj\.linear",
    "cambrian_qwen": rf"model\.vision_tower_aux_list\.0\.vision_tower\.vision_model\.{SIGLIP}",
}
OTHER_PROJECTIONS = (
    r"model\.(language_model\.)?layers\.\d\.(self_attn\.[qkvo]_proj|linear_attn\.(in_proj_\w+|out_proj)"
    r"|mlp\.(shared_experts?\.)?(gate|up|down|gate_up)_proj)"
)


class Case:
    """One checkpoint, which can be loaded in our engine or in transformers alone."""

    def __init__(self, name, folder):
        self.name = name
        self.folder = folder
        self.remote = name == "llava_onevision2_remote"
        self.kind = max((kind for kind in VISION_PROJECTIONS if name.startswith(kind)), key=len)
        self.options = {}
        if self.remote:
            self.options["trust_remote_code"] = True
        if self.kind == "llava_onevision2":
            self.options["max_pixels"] = 56 * 56

    @cached_property
    def family(self):
        return open_family(self.settings())

    def settings(self, more=None):
        return TrainSettings.build(QUICK, self.options, {"model": str(self.folder), "clips": ""}, more or {})

    def trainer(self, clips, more=None):
        settings = self.settings({"lora.dropout": 0} | (more or {}))
        trainer = Trainer(load_engine(settings), clips, settings)
        generator = torch.Generator().manual_seed(1)
        for factors in trainer.adapter.factors.values():  # at zero, B would hide any fault in A
            randomise(factors.b, 0.005, generator)
        return trainer

    def stock_model(self, device=DEVICE):
        model = self.family.model_class.from_pretrained(
            self.folder,
            config=self.family.config,
            dtype=torch.float32,
            trust_remote_code=self.remote,
            use_kernels=False,
        )
        return model.to(device)

    def stock_inputs(self):
        if self.name in tiny.WRITERS:  # `test_own_models.py` holds this side to the makers'
            return lambda clip, frames, question: self.family.process(uniform_view(clip, frames), question)
        return partial(stock_inputs, AutoProcessor.from_pretrained(self.folder))


class TwinWithOurMasks(LiteralTrainer):
    """PEFT's LoRA, under the dropout masks that a seed stands for. Like s3t's student, it answers with them on."""

    def use_masks(self, probability, seed):
        flips = torch.rand(2**21 - 9, generator=torch.Generator().manual_seed(seed)) >= probability
        for name, layer in self.model.base_model.model.named_modules():
            if hasattr(layer, "lora_dropout"):
                offset = zlib.crc32(f"{seed} {name}".encode())
                layer.lora_dropout["default"] = FixedDropout(flips.roll(-offset).to(DEVICE) / (1 - probability))

    def answer(self, inputs, max_tokens):
        self.model.train()
        answer = inputs["input_ids"].new_empty(0)
        while len(answer) < max_tokens and self.model.generation_config.eos_token_id not in answer:
            logits = self.score(inputs, torch.cat([answer, answer.new_zeros(1)]))[-1]
            logits[self.banned] = -torch.inf
            answer = torch.cat([answer, logits.argmax()[None]])
        return answer


class FixedDropout(torch.nn.Module):
    def __init__(self, factors):
        super().__init__()
        self.factors = factors

    def forward(self, inputs):
        return inputs * self.factors[: inputs.numel()].view(inputs.shape) if self.training else inputs


def assert_equals_the_twin(case, clips, vision, more=None):
    """Compare answers, losses and gradients over four steps, and return our trainer."""
    chosen = {"lora.vision": vision, "gradient_checkpointing": vision, "optimizer.lr": 1e-4}
    ours = case.trainer(clips[:2], chosen | (more or {}))
    targets = f"{LANGUAGE_PROJECTIONS}|{OTHER_PROJECTIONS}"
    if vision:
        targets += f"|{VISION_PROJECTIONS[case.kind]}"
    banned = ours.model.banned_tokens
    dropout = ours.adapter.dropout
    twin_class = TwinWithOurMasks if dropout else LiteralTrainer
    twin = twin_class(
        case.stock_model(), case.stock_inputs(), targets=targets, rank=4, dropout=0, lr=1e-4, banned=banned
    )
    theirs = {name.replace(".default", ""): each for name, each in twin.model.named_parameters() if each.requires_grad}
    assert theirs.keys() == ours.adapter.tensors().keys()
    set_peft_model_state_dict(twin.model, ours.adapter.tensors())

    for step in range(1, 5):  # the last two find the cache warm and a draft waiting
        clip = ours.turn(step).clip
        if dropout:
            twin.use_masks(dropout, ours.turn(step).seed)
        line = ours.step()
        expected = twin.step(clip, 4, 8, 6)
        assert ours.state.drafts[clip.name][PROBE] == expected.pop("answer")
        assert {key: line[key] for key in expected} == pytest.approx(expected, rel=2e-3, abs=1e-6)
        assert min(line["d_pos"], line["d_ref"]) > 1e-5
        for name, parameter in ours.adapter.tensors().items():
            allowed = 5e-3 * theirs[name].grad.norm() + 2e-5 * min(1, line["grad_norm"])  # the least ones are noise
            assert (parameter.grad - theirs[name].grad).norm() <= allowed, name
    return ours

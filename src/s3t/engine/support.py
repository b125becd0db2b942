"""Checks at load: that the engine's own blocks compute what the model's do, and that the video reaches the model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from s3t.backbones.base import Request
from s3t.backbones.failures import is_out_of_memory
from s3t.backbones.family import Family
from s3t.engine.base import Engine
from s3t.engine.blocks import special_block_type
from s3t.engine.kernels import Kernels
from s3t.engine.kv_cache import KVCache
from s3t.engine.language import LanguageModel
from s3t.engine.lora import NO_LORA
from s3t.engine.passes import Pass, PromptGroup
from s3t.messages import S3TError, first_line, log
from s3t.video import View
from s3t.video.clip import Clip, Frames

LLAMA_MODULES = {
    "input_layernorm",
    "self_attn",
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "post_attention_layernorm",
    "mlp",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
    "mlp.act_fn",
}
OPTIONAL_MODULES = {"self_attn.q_norm", "self_attn.k_norm", "self_attn.rotary_emb"}
TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.02, torch.bfloat16: 0.1}  # of the logits' relative error


def runs_on_our_blocks(model: Any, family: Family) -> bool:
    """Judge a model by its blocks' modules, by how it takes features, and then by its logits on a few tokens."""
    if not all(special_block_type(block) or _is_llama_style(block) for block in family.language_blocks(model)):
        return False
    # The only use that the engine has for further inputs per token is to build masks from them.
    has_own_masks = type(family).bidirectional_groups is not Family.bidirectional_groups
    if family.prefix_keys and not has_own_masks:
        return False
    try:
        with torch.no_grad():
            return _takes_embeddings(model, family) and _logits_agree(model, family)
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):  # the card's, and not the blocks'
            raise
        log.warning("The engine's blocks can't run '%s': %s.", family.settings.model, first_line(error))
        return False


def _is_llama_style(block: nn.Module) -> bool:
    modules = {name for name, _ in block.named_modules() if name}
    if modules - OPTIONAL_MODULES != LLAMA_MODULES:
        return False
    return not getattr(block.get_submodule("self_attn"), "sliding_window", None)


def _takes_embeddings(model: Any, family: Family) -> bool:
    placeholder = torch.tensor([[family.placeholder_id]], device=model.device)
    any_embedding = model.get_input_embeddings()(torch.zeros_like(placeholder))[0]
    return family.embed(model, placeholder, {"embeddings": any_embedding}).keys() == {"inputs_embeds"}


def _logits_agree(model: Any, family: Family) -> bool:
    tokens = family.tokenizer.encode("How many?", add_special_tokens=False)
    language = LanguageModel(model, family)
    group = PromptGroup(KVCache(0, language.first_position), [tokens])
    (hidden,) = Pass(language, Kernels(), [group]).run(NO_LORA).hidden
    ours = language.logits(hidden, NO_LORA).float()

    input_ids = torch.tensor([tokens]).to(model.device)
    position_ids = (language.first_position + group.text_offsets).to(model.device)
    theirs = model(input_ids=input_ids, position_ids=position_ids, use_cache=False).logits[0].to(ours)

    # NaN passes. It comes from the weights or the dtype, and has messages of its own.
    is_off = (ours - theirs).norm() > TOLERANCES[model.dtype] * theirs.norm()
    return not is_off


COLOURS = ((230, 30, 30), (20, 60, 220))


class _RedThenBlue(Clip):
    path = Path("swatches")
    name = "a test picture"
    timestamps = (0.0, 1.0)
    duration = 2.0
    width = 112
    height = 112

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return (np.full((height, width, 3), COLOURS[index], np.uint8) for index in indices)

    def _hash(self) -> str:
        return self.name


def check_vision(engine: Engine) -> None:
    """Refuse a model whose logits are the same for two pictures. Pass an `engine` that is made for this check alone."""
    engine.logs_view_sizes = False
    clip = _RedThenBlue()
    # Both frames get the same time, so that only their pixels differ.
    views = [View(clip, (index,), times=(0.0,), duration=1.0, clock_indices=(0,), recurs=False) for index in (0, 1)]
    readings = [engine.prefill(view) for view in views]
    red, blue = (engine.score_many([Request(reading, "Colour?", [0])])[0] for reading in readings)

    model_name = engine.family.settings.model
    if red.dtype == torch.float16 and not torch.cat([red, blue]).isfinite().all():
        raise S3TError(
            f"'{model_name}' gives logits that aren't finite in float16, whose range ends at 65,504."
            " Set dtype=float32, or bfloat16 on a card that has it."
        )
    if torch.equal(red, blue):
        raise S3TError(
            f"'{model_name}' gives the same logits for different pictures, so it doesn't see the"
            f" video. Check its weights, or try another version of transformers than {transformers.__version__}."
        )

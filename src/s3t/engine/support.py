"""Whether the engine's own blocks compute what a model's do. If they don't, the model takes the general path."""

from typing import Any

import torch

from s3t import log
from s3t.backbones.failures import is_out_of_memory
from s3t.backbones.family import Family
from s3t.engine.blocks import variant_for
from s3t.engine.kernels import Kernels
from s3t.engine.keys_values import KeysValues
from s3t.engine.language import LanguageModel
from s3t.engine.lora import NO_LORA
from s3t.engine.passes import Pass, Segment
from s3t.errors import first_line

PROJECTIONS = {"self_attn": ("q_proj", "k_proj", "v_proj", "o_proj"), "mlp": ("gate_proj", "up_proj", "down_proj")}
PARTS = {"input_layernorm", "post_attention_layernorm", *PROJECTIONS, "mlp.act_fn"}
PARTS |= {f"{part}.{name}" for part, names in PROJECTIONS.items() for name in names}
OPTIONAL_PARTS = {"", "self_attn.q_norm", "self_attn.k_norm", "self_attn.rotary_emb"}
TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.02, torch.bfloat16: 0.1}


def runs_on_our_blocks(model: Any, family: Family) -> bool:
    """By its blocks' parts, by how it takes features, and then by its logits on a few tokens."""
    for block in family.language_blocks(model):
        if variant_for(block):
            continue
        if {name for name, _ in block.named_modules()} - OPTIONAL_PARTS != PARTS:
            return False
        if getattr(block.get_submodule("self_attn"), "sliding_window", None):
            return False
    if family.prefix_keys and type(family).bidirectional_groups is Family.bidirectional_groups:
        return False
    try:
        with torch.no_grad():
            return _takes_embeddings(model, family) and _logits_agree(model, family)
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):  # the card's, and not the blocks'
            raise
        log.warning("The engine's blocks can't run '%s': %s.", family.settings.model, first_line(error))
        return False


def _takes_embeddings(model: Any, family: Family) -> bool:
    placeholder = torch.tensor([[family.placeholder_id]], device=model.device)
    features = {"embeddings": model.get_input_embeddings()(0 * placeholder)[0]}
    return family.embed(model, placeholder, features).keys() == {"inputs_embeds"}


def _logits_agree(model: Any, family: Family) -> bool:
    language, tokens = LanguageModel(model, family), family.tokenizer.encode("How many?", add_special_tokens=False)
    segment = Segment(KeysValues(0), language.first_position, [tokens])
    ours = language.logits(Pass(language, Kernels(), [segment]).run(NO_LORA).hidden[0], NO_LORA).float()
    inputs = {"input_ids": torch.tensor([tokens]), "position_ids": segment.next_position + segment.steps}
    theirs = model(**{key: each.to(model.device) for key, each in inputs.items()}, use_cache=False).logits[0].to(ours)
    return not (ours - theirs).norm() > TOLERANCES[model.dtype] * theirs.norm()

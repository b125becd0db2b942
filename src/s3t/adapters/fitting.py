"""Matching an adapter's layers to a model's, whichever version of transformers named them."""

import re
from collections.abc import Collection

import torch
from torch import Tensor, nn

# transformers 4.52 moved every part of a multimodal model under `model.`, and 5 dropped the towers' `vision_model`.
RENAMINGS = (
    (r"^language_model\.lm_head", "lm_head"),
    (r"^(language_model\.model|model)\.layers\.", "model.language_model.layers."),
    (r"^(language_model\.model|model)\.(embed_tokens|norm)\.", r"model.language_model.\2."),
    (r"^(visual|vision_tower|multi_modal_projector)\.", r"model.\1."),
    (r"\.vision_tower\.vision_model\.", ".vision_tower."),
)


def present_name(name: str, layers: Collection[str]) -> str:
    """What the model calls this layer today, or `name` itself if it has no such layer."""
    renamed = name
    for pattern, replacement in RENAMINGS:
        if renamed not in layers:
            renamed = re.sub(pattern, replacement, renamed)
    return renamed if renamed in layers else name


@torch.no_grad()
def has_weight(layer: nn.Module, weight: Tensor) -> bool:
    """Whether a layer has this weight, up to rounding. It is found by a call, since the layer's own may be packed."""
    assert isinstance(layer, nn.Linear)
    if weight.shape != (layer.out_features, layer.in_features):
        return False
    inputs = torch.randn(2, layer.in_features, generator=torch.Generator().manual_seed(0)).to(layer.weight.dtype)
    inputs[1] = 0  # which gives the bias alone
    is_offloaded = layer.weight.is_meta  # and then its hook moves the inputs
    output, bias = layer(inputs if is_offloaded else inputs.to(layer.weight.device)).float().cpu()
    expected = weight.float() @ inputs[0].float()
    return bool((output - bias - expected).norm() <= 0.02 * expected.norm())

"""What the base model's vision side makes of one frame, as a few mean vectors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from s3t.backbones.cache import Tensors
from s3t.backbones.family import Family, rows
from s3t.backbones.shared import SharedBackbone
from s3t.errors import S3TError
from s3t.files import digest
from s3t.video import View


def halfway(family: Family, model: nn.Module) -> tuple[nn.Module, str]:
    """The middle vision block, and the name of its attention's output projection."""
    blocks = family.vision_blocks(model)
    middle = blocks[len(blocks) // 2]
    inside = {layer for name, layer in middle.named_modules() if "attn" in name or "attention" in name}
    names = [name for name, layer in family.lora_layers(model, vision=True).items() if layer in inside]
    if not names:
        raise S3TError("The ledger can't find the attention in this model's vision blocks. Use another recipe.")
    return middle, names[-1]


def looks_of(model: SharedBackbone, still: View) -> Tensors:
    """The mean first block's output, middle block's attention and token, and a patch's length in the middle."""
    encoding = model.encoding(still)

    @torch.no_grad()
    def look() -> Tensors:
        seen: Tensors = {}
        first, (middle, projection) = model.family.vision_blocks(model.model)[0], halfway(model.family, model.model)
        attention = model.model.get_submodule(projection)
        with (
            first.register_forward_hook(lambda _, __, output: seen.update(first=_patches(output).mean(0))),
            attention.register_forward_pre_hook(lambda _, inputs: seen.update(attention=_patches(inputs).mean(0))),
            middle.register_forward_hook(lambda _, __, output: seen.update(size=_patches(output).norm(dim=1).median())),
        ):
            features = encoding.features()
            if not seen:  # they came from the cache
                encoding.fresh_features()
        seen["tokens"] = normalize(features["embeddings"].float()).mean(0)
        return {name: each.cpu() for name, each in seen.items()}

    return model.cache.remember(digest(encoding.key, "mean looks"), look)


def _patches(found: Any) -> Tensor:
    return rows(found[0] if isinstance(found, tuple) else found).float()

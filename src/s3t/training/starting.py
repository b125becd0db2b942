"""The adapter that a run starts with: which layers it trains, and what it takes over from `lora.start_from`."""

from typing import Any

from torch import nn

from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import load_adapter
from s3t.backbones.family import Family
from s3t.messages import S3TError, suggestion
from s3t.method.base import Method
from s3t.method.settings import LoraSettings


def layers_to_train(method: Method[Any], family: Family, model: nn.Module) -> dict[str, nn.Linear]:
    """The method's layers by path, narrowed to those with one of `lora.targets` as a part of their path."""
    layers = method.adapted_layers(family, model)
    targets = set(method.settings.lora.targets)
    if not targets:
        return layers

    # A target names a layer or its parent, as `q_proj` or `self_attn` do in `layers.0.self_attn.q_proj`.
    known = sorted({part for path in layers for part in path.split(".")[-2:] if not part.isdigit()})
    if unknown := sorted(targets.difference(known)):
        hint = suggestion(unknown[0], known)
        raise S3TError(f"lora.targets has '{unknown[0]}', which names no layer that this run can adapt. {hint}")
    chosen = {path: layer for path, layer in layers.items() if targets.intersection(path.split(".")[-2:])}

    vision_layers = family.lora_layers(model, vision=True).keys()
    if vision_layers & layers.keys() and not vision_layers & chosen.keys():
        raise S3TError("lora.targets names no layer of the vision blocks. Add one, or unset lora.vision.")
    return chosen


def earlier_adapter(settings: LoraSettings) -> Adapter | None:
    """The adapter that `lora.start_from` names, if any."""
    if settings.start_from is None:
        return None
    try:
        adapter = load_adapter(settings.start_from)
        adapter.check_is_plain("to start a run")
        return adapter
    except S3TError as error:
        raise S3TError(f"lora.start_from: {error}") from None


def trainable_parameters(
    family: Family, model: nn.Module, method: Method[Any], start: Adapter | None
) -> dict[str, int]:
    """The LoRA parameters in each part of the model. All outside the blocks counts as the projector."""
    adapted = layers_to_train(method, family, model)
    if start:
        start.check_fits(model)
    ranks = {name: factors.rank for name, factors in start.factors.items()} if start else {}  # else lora.rank
    parts = dict.fromkeys(family.lora_layers(model, vision=False), "language model")
    parts |= dict.fromkeys(family.lora_layers(model, vision=True), "vision blocks")
    counts = {"language model": 0, "vision blocks": 0, "projector": 0}
    for name, layer in adapted.items():
        rank = ranks.get(name, method.settings.lora.rank)
        counts[parts.get(name, "projector")] += rank * (layer.in_features + layer.out_features)
    return counts

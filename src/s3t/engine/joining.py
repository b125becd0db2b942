"""Linear layers that read the same input, as one wide layer: one matrix product in place of two or three."""

from collections.abc import Sequence

import torch
from torch import nn


def can_be_joined(layers: Sequence[nn.Module]) -> bool:
    """Quantized and packed layers are subclasses, whose weights aren't plain matrices."""
    if len(layers) < 2 or any(type(layer) is not nn.Linear for layer in layers):
        return False
    return len({layer.bias is None for layer in layers}) == 1


@torch.no_grad()
def join(layers: Sequence[nn.Linear]) -> nn.Linear:
    """A layer whose output is theirs side by side. Their weights become views of its own, so no memory is added."""
    sizes = [layer.out_features for layer in layers]
    has_bias = layers[0].bias is not None
    wide = nn.Linear(layers[0].in_features, sum(sizes), has_bias, device="meta")
    for name in ("weight", "bias") if has_bias else ("weight",):
        parts = [layer.get_parameter(name) for layer in layers]
        whole = torch.cat([part.data for part in parts])
        setattr(wide, name, nn.Parameter(whole, requires_grad=False))
        for part, rows in zip(parts, whole.split(sizes), strict=True):
            part.data = rows
    return wide

"""Linear layers that read the same input, joined into one: one matrix product in place of two or three."""

from collections.abc import Sequence

import torch
from torch import nn


def can_be_joined(layers: Sequence[nn.Module]) -> bool:
    # Quantized and packed layers are subclasses, whose weights aren't plain matrices.
    if len(layers) < 2 or any(type(layer) is not nn.Linear for layer in layers):
        return False
    has_bias = [layer.bias is not None for layer in layers]
    return all(has_bias) or not any(has_bias)


@torch.no_grad()
def join(layers: Sequence[nn.Linear]) -> nn.Linear:
    """A layer whose output is theirs side by side. Their weights become views of its own, so no memory is added."""
    sizes = [layer.out_features for layer in layers]
    has_bias = layers[0].bias is not None
    joined = nn.Linear(layers[0].in_features, sum(sizes), has_bias, device="meta")
    parameter_names = ["weight", "bias"] if has_bias else ["weight"]
    for name in parameter_names:
        parts = [layer.get_parameter(name) for layer in layers]
        whole = torch.cat([part.data for part in parts])
        setattr(joined, name, nn.Parameter(whole, requires_grad=False))
        for part, rows in zip(parts, whole.split(sizes), strict=True):
            part.data = rows
    return joined

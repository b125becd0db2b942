"""A frozen linear layer with packed weights, which adds a LoRA term in the same sweep."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from s3t.engine.cpu.products import PANEL, Operand, as_left, as_right, matmul, product, transpose


def _dropped(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x * mask


def _adapted(layer: Any, x: Tensor, a: Tensor | None, b: Tensor | None, mask: Tensor | None) -> tuple[Tensor, Any]:
    left = as_left(x)
    low_rank = None if a is None else matmul(_dropped(x, mask), a, left if mask is None else None)
    return product(left, Operand(layer.weight, layer.units), layer.bias, low_rank, b), low_rank


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Any, x: Tensor, a: Tensor | None, b: Tensor | None, mask: Tensor | None) -> Tensor:
        output, low_rank = _adapted(layer, x, a, b, mask)
        ctx.layer = layer
        ctx.save_for_backward(None if a is None else x, a, b, mask, low_rank)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        x, a, b, mask, low_rank = ctx.saved_tensors
        d_output, d_low_rank, d_x, d_a, d_b = d_output.contiguous(), None, None, None, None
        left = as_left(d_output)
        if a is not None:
            d_low_rank = matmul(d_output, b.T, left)
            d_a, d_b = matmul(d_low_rank.T, _dropped(x, mask)).T, matmul(low_rank.T, d_output)
        if ctx.needs_input_grad[1]:
            d_x = product(left, ctx.layer.transposed, None, d_low_rank, None if a is None else a.T, mask)
        return None, d_x, d_a, d_b, None


class PackedLinear(nn.Linear):
    """Its `weight` is in the kernel's layout, so nothing else should read it."""

    takes_lora = True
    """`LoraLinear` passes the factors and the mask as arguments, instead of adding to the output."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        packed, self.units = as_right(layer.weight.T)
        self.weight, self.bias = nn.Parameter(packed, requires_grad=False), layer.bias

    @cached_property
    def transposed(self) -> Operand:
        """The weights packed for the backward pass, on its first use."""
        return transpose(Operand(self.weight, self.units))

    def forward(
        self, input: Tensor, a: Tensor | None = None, b: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Adds (input × mask) @ a @ b, if the factors are given."""
        rows = input.reshape(-1, self.in_features).to(torch.bfloat16).contiguous()
        mask = None if mask is None else mask.view(rows.shape)
        output: Tensor = (
            _Linear.apply(self, rows, a, b, mask) if torch.is_grad_enabled() else _adapted(self, rows, a, b, mask)[0]
        )
        return output.view(*input.shape[:-1], self.out_features)


def patch_embedding(convolution: Any, *, packed: bool = True) -> Callable[[Tensor], Tensor]:
    """Its output lies patch by patch. A convolution's lies by channel, and slows every norm and sum after it."""
    layer = nn.Linear(convolution.weight[0].numel(), convolution.out_channels, device="meta")
    layer.weight, layer.bias = nn.Parameter(convolution.weight.flatten(1), requires_grad=False), convolution.bias
    project = PackedLinear(layer) if packed else layer
    side = convolution.kernel_size[0]

    def embed(pixels: Tensor) -> Tensor:
        patches = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5).flatten(3)
        return project.forward(patches).permute(0, 3, 1, 2)

    return embed


def pack_layers(model: nn.Module) -> None:
    """Replace every linear layer whose sides are whole panels."""
    for name in [name for name, layer in model.named_modules() if type(layer) is nn.Linear]:
        layer: Any = model.get_submodule(name)
        if layer.in_features % PANEL == layer.out_features % PANEL == 0:
            model.set_submodule(name, PackedLinear(layer))

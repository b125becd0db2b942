"""A frozen linear layer with packed weights, which adds a LoRA term in the same sweep."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from s3t.backbones.cpu.native import call

PANEL = 64


def _pack(weight: Tensor) -> Tensor:
    columns, inner = weight.shape
    packed = weight.new_empty(columns // PANEL, inner // 2, PANEL, 2)
    call("pack", packed, weight.contiguous(), columns, inner)
    return packed


def _product(
    x: Tensor, packed: Tensor, bias: Tensor | None, low_rank: Tensor | None, up: Tensor | None, mask: Tensor | None
) -> Tensor:
    """x × weights + bias + mask × (low_rank × up.T), for contiguous rows."""
    output, rank, scratch = x.new_empty(len(x), len(packed) * PANEL), 0, None
    if low_rank is not None and up is not None:
        if up.shape[1] % 2:
            low_rank, up = pad(low_rank, (0, 1)), pad(up, (0, 1))
        up, rank, scratch = up.contiguous(), up.shape[1], up.new_empty(up.shape)
    call("linear", output, x, packed, bias, low_rank, up, mask, scratch, *x.shape, output.shape[1], rank)
    return output


def _dropped(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x * mask


def _adapted(layer: Any, x: Tensor, a: Tensor | None, b: Tensor | None, mask: Tensor | None) -> tuple[Tensor, Any]:
    low_rank = None if a is None else _dropped(x, mask) @ a
    return _product(x, layer.weight, layer.bias, low_rank, None if b is None else b.T, None), low_rank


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
        if a is not None:
            d_low_rank = d_output @ b.T
            d_a, d_b = (d_low_rank.T @ _dropped(x, mask)).T, low_rank.T @ d_output
        if ctx.needs_input_grad[1]:
            d_x = _product(d_output, ctx.layer.transposed, None, d_low_rank, a, mask)
        return None, d_x, d_a, d_b, None


class PackedLinear(nn.Linear):
    takes_lora = True
    """The harness passes the factors and the mask as arguments, instead of adding to the output."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.weight, self.bias = nn.Parameter(_pack(layer.weight), requires_grad=False), layer.bias

    @cached_property
    def transposed(self) -> Tensor:
        return _pack(self.weight.permute(1, 3, 0, 2).reshape(self.in_features, self.out_features))

    def forward(
        self, input: Tensor, a: Tensor | None = None, b: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        rows = input.reshape(-1, self.in_features).to(torch.bfloat16).contiguous()
        mask = None if mask is None else mask.view(rows.shape)
        output: Tensor = (
            _Linear.apply(self, rows, a, b, mask) if torch.is_grad_enabled() else _adapted(self, rows, a, b, mask)[0]
        )
        return output.view(*input.shape[:-1], self.out_features)


def pack_layers(model: nn.Module) -> None:
    for name in [name for name, layer in model.named_modules() if type(layer) is nn.Linear]:
        layer: Any = model.get_submodule(name)
        if layer.in_features % PANEL == layer.out_features % PANEL == 0:
            model.set_submodule(name, PackedLinear(layer))

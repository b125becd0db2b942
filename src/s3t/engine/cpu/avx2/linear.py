"""Linear layers that multiply in int16. They take and give float32, and round less than bfloat16 does."""

import ctypes
import sys
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from s3t.engine.cpu.native import as_c, build

PANEL = 16  # output columns that the kernel computes together


@cache
def library() -> ctypes.CDLL | None:
    """Build the AVX2 kernels. None on other CPUs, and without a compiler."""
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() != "AVX2":
        return None
    return build(Path(__file__).parent, ["-mavx2", "-mfma"])


class Int16Linear(nn.Linear):
    """A frozen layer. Its `weight` is in the kernel's layout, so nothing else should read it."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        packed, self.scales = _pack(layer.weight)
        # It is typed as the inputs are, since transformers and LoRA take a layer's dtype from its weight.
        self.weight = nn.Parameter(packed.view(torch.float32), requires_grad=False)
        bias = torch.zeros(self.out_features) if layer.bias is None else layer.bias
        self.bias = nn.Parameter(bias, requires_grad=False)

    @cached_property
    def transposed(self) -> tuple[Tensor, Tensor]:
        """The packed weights of the backward pass, and their scales. They are made on its first use."""
        rounded = self.weight.view(torch.int16).transpose(1, 2).reshape(self.out_features, self.in_features)
        return _pack((rounded * self.scales[:, None]).T)

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _Int16Product.apply(self, input.reshape(-1, self.in_features))
        return output.view(*input.shape[:-1], self.out_features)


class _Int16Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Int16Linear, rows: Tensor) -> Tensor:
        ctx.layer = layer
        return _multiply(rows, layer.weight, layer.scales, layer.bias)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[None, Tensor]:
        packed, scales = ctx.layer.transposed
        return None, _multiply(output_gradient, packed, scales, bias=torch.zeros_like(scales))


def _pack(weight: Tensor) -> tuple[Tensor, Tensor]:
    """From out_features × in_features to panels × pairs × PANEL × 2 in int16, and what 1 is worth in each column."""
    rounded, scales = _round_rows(weight)
    by_panel = rounded.view(-1, PANEL, weight.shape[1] // 2, 2)
    return by_panel.transpose(1, 2).contiguous(), scales


def _multiply(rows: Tensor, packed: Tensor, column_scales: Tensor, bias: Tensor) -> Tensor:
    rounded, row_scales = _round_rows(rows)
    output = torch.empty(len(rows), len(column_scales), dtype=torch.float32)
    _call("linear", output, rounded, row_scales, packed, column_scales, bias, *rows.shape, len(column_scales))
    return output


def _round_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix in int16, and what 1 is worth in each of its rows."""
    rounded = torch.empty(matrix.shape, dtype=torch.int16)
    scales = torch.empty(len(matrix), dtype=torch.float32)
    _call("round_rows", rounded, scales, matrix.float().contiguous(), *matrix.shape)
    return rounded, scales


def _call(name: str, *arguments: Tensor | int) -> None:
    getattr(library(), name)(*map(as_c, arguments))

"""A frozen bf16 linear layer with packed weights, which adds a LoRA delta in the same pass over memory.

    output = x @ weight.T + bias + low_rank @ b,  where low_rank = (x × mask) @ a

The CPU's dot-product instructions multiply pairs of numbers along the inner axis. A CPU that has them only for int16
gets each row of the left operand, and each column of the right one, scaled to whole numbers.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from s3t.backbones.hardware import cpu_has_bf16
from s3t.engine.attention import round_up
from s3t.engine.cpu.native import c_struct, call

PANEL = 64  # output columns that the kernel computes together
NO_TERM = c_struct(None, None, None, None, 0)


class Operand(NamedTuple):
    values: Tensor
    """The values are typed as bf16. Without bf16 instructions, their bits are int16."""
    scales: Tensor
    """For int16: what 1 is worth in each row or column."""


def _term(left: Operand, right: Operand) -> bytes:
    """`Term` in products.h: the two operands of one product."""
    pairs = left.values.shape[1] // 2
    return c_struct(left.values, left.scales, right.values, right.scales, pairs)


def _padded(matrix: Tensor, row_multiple: int, column_multiple: int) -> Tensor:
    """A contiguous matrix, with zeros up to these multiples."""
    missing_rows = -matrix.shape[0] % row_multiple
    missing_columns = -matrix.shape[1] % column_multiple
    if missing_rows or missing_columns:
        matrix = pad(matrix, (0, missing_columns, 0, missing_rows))
    return matrix.contiguous()


def as_left(matrix: Tensor) -> Operand:
    """Prepare a matrix of rows × inner as a left operand."""
    matrix = _padded(matrix, 1, 2)
    scales = torch.empty(len(matrix), dtype=torch.float32)
    if cpu_has_bf16():
        return Operand(matrix, scales)
    rounded = torch.empty_like(matrix)
    call("scale_rows", rounded, scales, matrix, *matrix.shape)
    return Operand(rounded, scales)


def as_right(matrix: Tensor) -> Operand:
    """Pack a matrix of inner × columns as a right operand: panels × pairs × PANEL × 2."""
    inner = matrix.shape[0]
    columns = round_up(matrix.shape[1], PANEL)
    pairs = (inner + 1) // 2
    packed = matrix.new_empty(columns // PANEL, pairs, PANEL, 2)
    scales = torch.empty(columns, dtype=torch.float32)
    if matrix.is_contiguous():
        call("pack", packed, scales, _padded(matrix, 1, PANEL), columns, inner)
    else:
        call("pack_transposed", packed, scales, _padded(matrix.T, PANEL, 2), columns, inner)
    return Operand(packed, scales)


def transpose(right: Operand) -> Operand:
    """From one packed operand to the packing of its transpose."""
    matrix = right.values.permute(1, 3, 0, 2).reshape(-1, len(right.scales))  # inner × columns again
    if not cpu_has_bf16():
        matrix = (matrix.view(torch.int16) * right.scales).bfloat16()
    return as_right(matrix.T)


def product(
    left: Operand,
    right: Operand,
    bias: Tensor | None = None,
    low_rank: Tensor | None = None,
    up: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """left @ right + bias + mask × (low_rank @ up)"""
    output = left.values.new_empty(len(left.values), len(right.scales))
    lora_term = NO_TERM
    if low_rank is not None and up is not None:
        lora_operands = (as_left(low_rank), as_right(up))  # named, so that they outlive the call
        lora_term = _term(*lora_operands)
    call("linear", output, _term(left, right), bias, lora_term, mask, *output.shape)
    return output


def matmul(left: Tensor, right: Tensor, prepared_left: Operand | None = None) -> Tensor:
    """A product of operands that aren't packed ahead. Pass `as_left(left)` if it is at hand."""
    if cpu_has_bf16():
        return left @ right
    padded_output = product(prepared_left or as_left(left), as_right(right))
    return padded_output[:, : right.shape[1]]


def _dropped(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x * mask


def _forward(
    layer: "PackedLinear", x: Tensor, a: Tensor | None, b: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The output, and `low_rank` for the backward pass."""
    left = as_left(x)
    low_rank = None
    if a is not None:
        low_rank = matmul(x, a, prepared_left=left) if mask is None else matmul(x * mask, a)
    output = product(left, Operand(layer.weight, layer.scales), layer.bias, low_rank, b)
    return output, low_rank


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layer: "PackedLinear", x: Tensor, a: Tensor | None, b: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        output, low_rank = _forward(layer, x, a, b, mask)
        ctx.layer = layer
        saved_x = None if a is None else x  # the weight is frozen, so only A's gradient needs the input
        ctx.save_for_backward(saved_x, a, b, mask, low_rank)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        x, a, b, mask, low_rank = ctx.saved_tensors
        d_output = d_output.contiguous()
        left = as_left(d_output)

        d_x = d_low_rank = d_a = d_b = None
        if a is not None:
            d_low_rank = matmul(d_output, b.T, prepared_left=left)
            d_a = matmul(d_low_rank.T, _dropped(x, mask)).T
            d_b = matmul(low_rank.T, d_output)
        if ctx.needs_input_grad[1]:
            # d_x = d_output @ weight + mask × (d_low_rank @ a.T)
            a_transposed = None if a is None else a.T
            d_x = product(left, ctx.layer.transposed, None, d_low_rank, a_transposed, mask)
        return None, d_x, d_a, d_b, None


class PackedLinear(nn.Linear):
    """A frozen layer. Its `weight` is in the kernel's layout, so nothing else should read it."""

    takes_lora = True
    """`LoraLinear` passes the factors and the mask as arguments, instead of adding to the output."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        packed = as_right(layer.weight.T)
        self.weight = nn.Parameter(packed.values, requires_grad=False)
        self.scales = packed.scales
        self.bias = layer.bias

    @cached_property
    def transposed(self) -> Operand:
        """The weights packed for the backward pass, on its first use."""
        return transpose(Operand(self.weight, self.scales))

    def forward(
        self, input: Tensor, a: Tensor | None = None, b: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        rows = input.reshape(-1, self.in_features).to(torch.bfloat16).contiguous()
        if mask is not None:
            mask = mask.view(rows.shape)
        output: Tensor
        if torch.is_grad_enabled():
            output = _PackedProduct.apply(self, rows, a, b, mask)
        else:
            output, _ = _forward(self, rows, a, b, mask)
        return output.view(*input.shape[:-1], self.out_features)


def patch_embedding(convolution: Any, *, packed: bool = True) -> Callable[[Tensor], Tensor]:
    """A ViT's patch convolution as a linear layer, whose output lies patch by patch in memory.

    A convolution's lies channel by channel, which slows every norm and sum after it.
    """
    layer = nn.Linear(convolution.weight[0].numel(), convolution.out_channels, device="meta")
    layer.weight = nn.Parameter(convolution.weight.flatten(1), requires_grad=False)
    layer.bias = convolution.bias
    projection = PackedLinear(layer) if packed else layer
    side = convolution.kernel_size[0]

    def embed(pixels: Tensor) -> Tensor:
        patches = pixels.unfold(2, side, side).unfold(3, side, side)  # batch × 3 × rows × columns × side × side
        patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3)  # batch × rows × columns × (3 × side × side)
        return projection.forward(patches).permute(0, 3, 1, 2)  # batch × hidden_size × rows × columns

    return embed


def replace_linears(model: nn.Module, replacement: Callable[[nn.Linear], nn.Module], panel: int) -> None:
    """Replace every plain linear layer whose sides are both multiples of `panel`."""
    # Only paths are listed, so that each old weight is freed as soon as it is replaced.
    paths = [path for path, layer in model.named_modules() if type(layer) is nn.Linear]
    for path in paths:
        layer: Any = model.get_submodule(path)
        if layer.in_features % panel == 0 and layer.out_features % panel == 0:
            model.set_submodule(path, replacement(layer))

"""Matrix products in bf16, through `linear.c`.

The CPU's dot-product instructions multiply pairs of numbers along the inner axis. A CPU that has them only for int16
gets each row of the left operand, and each column of the right one, scaled to whole numbers.
"""

import ctypes
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from s3t.backbones.hardware import cpu_has_bf16
from s3t.engine.attention import round_up
from s3t.engine.cpu.native import call

PANEL = 64  # output columns that the kernel computes together


class Operand(NamedTuple):
    values: Tensor
    """Typed as bf16. Without bf16 instructions, their bits are int16."""
    scales: Tensor
    """For int16: what 1 is worth in each row or column."""


class _Term(ctypes.Structure):
    """`Term` in products.h: the two operands of one product."""

    _fields_ = (
        ("rows", ctypes.c_void_p),
        ("row_units", ctypes.c_void_p),
        ("panels", ctypes.c_void_p),
        ("units", ctypes.c_void_p),
        ("pairs", ctypes.c_long),
    )


def _term(left: Operand, right: Operand) -> _Term:
    """The result only points to the operands, so the caller must keep them alive."""
    return _Term(
        rows=left.values.data_ptr(),
        row_units=left.scales.data_ptr(),
        panels=right.values.data_ptr(),
        units=right.scales.data_ptr(),
        pairs=left.values.shape[1] // 2,
    )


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
    lora_term = _Term()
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

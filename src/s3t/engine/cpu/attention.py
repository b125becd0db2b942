"""Attention for one unpadded sequence in bf16, through `attention.c`.

PyTorch's CPU kernel runs it at an eighth of the matrix rate.
"""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from s3t.engine.attention import PackedMask, round_up
from s3t.engine.cpu.native import c_struct, call

TILE = 64  # tokens in a tile, and the only head_dim that the kernel takes
SCRATCH_ROW = TILE + 2  # in bf16: a row of a tile, and one fp32 for its scale
GRADIENT_SHARES = 2  # of the queries, each with its own sums. Fixed, so that sums don't depend on the threads.


def _heads_array(*tensors: Tensor) -> bytes:
    """An array of `Heads` in attention.c: each tensor, with its strides between heads and between tokens."""
    return b"".join(c_struct(tensor, tensor.stride(0), tensor.stride(1)) for tensor in tensors)


def _with_contiguous_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _empty_token_major(like: Tensor) -> Tensor:
    """Heads × tokens × head_dim, but token by token in memory, as the projections on either side have it."""
    heads, tokens, _ = like.shape
    return like.new_empty(tokens, heads, TILE).transpose(0, 1)


class _Attention(torch.autograd.Function):
    """Queries, keys and values are heads × tokens × head_dim."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, causal: bool, scale: float, mask: PackedMask | None
    ) -> Tensor:
        query, key, value = map(_with_contiguous_rows, (query, key, value))
        heads, query_count, _ = query.shape
        kv_heads, key_count, _ = key.shape
        queries_per_kv = heads // kv_heads
        prefix_length, text_starts = (mask.prefix_length, mask.text_starts) if mask else (0, None)
        # `Shape` in attention.c
        shape = c_struct(kv_heads, queries_per_kv, query_count, key_count, causal, prefix_length, text_starts, scale)

        output = _empty_token_major(query)
        log_sum_exps = torch.empty(kv_heads, round_up(query_count * queries_per_kv, TILE), dtype=torch.float32)
        scratch = key.new_empty(2, kv_heads, round_up(key_count, TILE), SCRATCH_ROW)
        call("attention_forward", shape, _heads_array(query, key, value, output), log_sum_exps, scratch)

        ctx.shape = shape
        ctx.mask = mask  # `shape` points into it, so it must stay alive
        ctx.save_for_backward(query, key, value, output, log_sum_exps)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, log_sum_exps = ctx.saved_tensors
        kv_heads, key_count, _ = key.shape
        padded_keys = round_up(key_count, TILE)

        d_output = _with_contiguous_rows(d_output)
        d_query = _empty_token_major(query)
        sums = torch.zeros(2, GRADIENT_SHARES, kv_heads, padded_keys, TILE, dtype=torch.float32)  # keys', values'
        scratch = key.new_empty(3, kv_heads, padded_keys, SCRATCH_ROW)
        tensors = _heads_array(query, key, value, output, d_output, d_query)
        call("attention_backward", ctx.shape, tensors, log_sum_exps, scratch, GRADIENT_SHARES, sums[0], sums[1])

        d_key, d_value = sums.sum(1)[:, :, :key_count].to(key.dtype)
        return d_query, d_key, d_value, None, None, None


def attend(
    query: Tensor, key: Tensor, value: Tensor, causal: bool, scale: float, mask: PackedMask | None = None
) -> Tensor:
    """All tensors are batch × heads × tokens × 64, in bf16. The queries are the last of the keys' tokens."""
    sequences = zip(query, key, value, strict=True)
    outputs = [_Attention.apply(*sequence, causal, float(scale), mask) for sequence in sequences]
    return outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)


def for_transformers(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    """The kernel in transformers' calling convention. It can't take their masks, so a masked pass goes to PyTorch."""
    if mask is not None:
        return sdpa_attention_forward(module, query, key, value, mask, scaling=scaling, **options)
    return attend(query, key, value, module.is_causal, scaling).transpose(1, 2), None

"""The attention kernel for each kind of pass.

| Pass                                   | Kernel                                               |
|----------------------------------------|------------------------------------------------------|
| A long video, on Hopper or later       | cuDNN, padded to a few lengths                       |
| A shorter one, or one text after it    | FlashAttention                                       |
| Several texts, or a model's own mask   | The memory-efficient kernel, which takes any mask    |
| A decoding step                        | That one too, on chunks of the keys, joined after it |
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from s3t.engine import attention
from s3t.engine.attention import ANY_SHAPE, AttentionMask, Packing

CUDNN_FROM, CUDNN_BUCKET = 2048, 256
CHUNK = 256
WIDEST_HEAD = 256  # that FlashAttention takes


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
    """Like `attention.attend`, which gets every pass that the causal kernels can't take."""
    is_causal = mask is None or (isinstance(mask, Packing) and mask.is_causal)
    generation = torch.cuda.get_device_capability(queries.device)[0] if queries.is_cuda else 0
    if not is_causal or generation < 8 or queries.dtype == torch.float32 or queries.shape[-1] > WIDEST_HEAD:
        return attention.attend(queries, keys, values, scale, mask)
    length, backends, tensors = len(queries), ANY_SHAPE, [queries, keys, values]
    if mask is None and generation >= 9 and length >= CUDNN_FROM:
        backends = [SDPBackend.CUDNN_ATTENTION, *ANY_SHAPE]
        tensors = [_padded(each) for each in tensors]
    queries, keys, values = (each[None].transpose(1, 2) for each in tensors)
    bias = None if mask is None else causal_lower_right(length, keys.shape[2])
    with sdpa_kernel(backends, set_priority=True):
        output = scaled_dot_product_attention(
            queries, keys, values, bias, is_causal=mask is None, scale=scale, enable_gqa=True
        )
    return output.transpose(1, 2).flatten(0, 1)[:length].flatten(1)


def _padded(heads: Tensor) -> Tensor:
    """With rows of zeros at the end, which no real query sees. `pad` would take two launches, and one more backward."""
    zeros = _zeros(heads.shape[1:], heads.dtype, heads.device)
    padded = torch.cat([heads, zeros[: -len(heads) % CUDNN_BUCKET]])
    if padded.requires_grad:
        # The backward pass keeps `padded`, and the KV cache keeps `heads`. Let one copy in memory serve both.
        heads.data = padded.data[: len(heads)]
    return padded


@cache
def _zeros(row_shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(CUDNN_BUCKET, *row_shape, dtype=dtype, device=device)


def attend_in_chunks(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """A few queries against many keys would leave a GPU idle, so each chunk of keys becomes an item of a batch.

    `queries` are key heads × rows × width, and `bias` chunks × 1 × rows × CHUNK. Returns each chunk's output, and the
    log of its softmax's total. Only these operators give that total.
    """
    keys, values = (each.unflatten(0, (-1, CHUNK)).transpose(1, 2) for each in (keys, values))
    queries, bias = queries.expand(len(keys), -1, -1, -1), bias.expand(-1, len(queries), -1, -1)
    if queries.is_cuda:
        found = torch.ops.aten._scaled_dot_product_efficient_attention(queries, keys, values, bias, True, scale=scale)
    else:
        found = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            queries, keys, values, attn_mask=bias, scale=scale
        )
    return found[0], found[1][..., : queries.shape[2]]


def join_chunks(outputs: Tensor, log_totals: Tensor) -> Tensor:
    """What attention over all the keys gives: each chunk counts by its share of the total."""
    return (outputs * log_totals.softmax(0)[..., None]).sum(0).to(outputs.dtype)

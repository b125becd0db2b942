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
from s3t.engine.attention import ANY_SHAPE_BACKENDS, AttentionMask, PackedMask

AMPERE = 8  # major compute capabilities
HOPPER = 9
CUDNN_MIN_TOKENS = 2048
CUDNN_BUCKET = 256  # lengths are padded to a multiple of this, since cuDNN builds a plan for each
FLASH_MAX_HEAD_DIM = 256
KV_CHUNK = 256


def attend(queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
    """The same as `engine.attention.attend`, which gets every pass that the causal kernels can't take."""
    token_count, _, head_dim = queries.shape
    capability = torch.cuda.get_device_capability(queries.device)[0] if queries.is_cuda else 0
    is_causal = mask is None or (isinstance(mask, PackedMask) and mask.is_causal)
    has_flash = capability >= AMPERE and queries.dtype != torch.float32 and head_dim <= FLASH_MAX_HEAD_DIM
    if not is_causal or not has_flash:
        return attention.attend(queries, keys, values, scale, mask)

    backends = ANY_SHAPE_BACKENDS
    if mask is None and capability >= HOPPER and token_count >= CUDNN_MIN_TOKENS:
        backends = [SDPBackend.CUDNN_ATTENTION, *ANY_SHAPE_BACKENDS]
        queries, keys, values = map(_pad_to_bucket, (queries, keys, values))

    # A text after a KV cache has fewer queries than keys, and `is_causal` would align them with the first key.
    bias = None if mask is None else causal_lower_right(token_count, len(keys))
    queries, keys, values = (heads[None].transpose(1, 2) for heads in (queries, keys, values))
    with sdpa_kernel(backends, set_priority=True):
        output = scaled_dot_product_attention(
            queries, keys, values, bias, is_causal=mask is None, scale=scale, enable_gqa=True
        )  # 1 × heads × padded tokens × head_dim
    return output.transpose(1, 2).flatten(0, 1)[:token_count].flatten(1)


def _pad_to_bucket(heads: Tensor) -> Tensor:
    """Append rows of zeros, which no real query sees. `pad` would take two launches, and one more backward."""
    zeros = _zero_rows(heads.shape[1:], heads.dtype, heads.device)
    missing_rows = -len(heads) % CUDNN_BUCKET
    padded = torch.cat([heads, zeros[:missing_rows]])
    if padded.requires_grad:
        # The backward pass keeps `padded`, and the KV cache keeps `heads`. Let one copy in memory serve both.
        heads.data = padded.data[: len(heads)]
    return padded


@cache
def _zero_rows(row_shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros(CUDNN_BUCKET, *row_shape, dtype=dtype, device=device)


def attend_in_chunks(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Split-KV attention. A few queries against many keys would leave a GPU idle, so chunks of keys become a batch.

    `queries` are kv_heads × rows × head_dim, and `bias` is chunks × 1 × rows × KV_CHUNK. Returns each chunk's output,
    chunks × kv_heads × rows × head_dim, and the log-sum-exp of its scores, chunks × kv_heads × rows.
    """
    kv_heads, row_count, _ = queries.shape
    keys = keys.unflatten(0, (-1, KV_CHUNK)).transpose(1, 2)  # chunks × kv_heads × KV_CHUNK × head_dim
    values = values.unflatten(0, (-1, KV_CHUNK)).transpose(1, 2)
    queries = queries.expand(len(keys), -1, -1, -1)
    bias = bias.expand(-1, kv_heads, -1, -1)

    # Only these private operators return the log-sum-exp.
    if queries.is_cuda:
        outputs, log_sum_exps, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
            queries, keys, values, bias, True, scale=scale
        )
    else:
        outputs, log_sum_exps = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            queries, keys, values, attn_mask=bias, scale=scale
        )
    return outputs, log_sum_exps[..., :row_count]  # CUDA's kernel pads the rows


def join_chunks(outputs: Tensor, log_sum_exps: Tensor) -> Tensor:
    """Attention over all the keys: each chunk's output counts by its share of the softmax's denominator."""
    return (outputs * log_sum_exps.softmax(0)[..., None]).sum(0).to(outputs.dtype)

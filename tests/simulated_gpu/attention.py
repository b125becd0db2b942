"""What CUDA's attention kernels compute, through the CPU's in fp32. Tensors are batch × heads × tokens × head_dim.

Each function in `KERNELS` takes its operator's arguments by their names in the operator's schema.
"""

from functools import partial

import torch
from torch.nn.functional import pad

aten = torch.ops.aten
LOG_SUM_EXP_ALIGNMENT = 32  # the memory-efficient kernel pads that output to a multiple of this


def forward(**arguments):
    """The output, and the log of each softmax's total."""
    tensors, options = _for_cpu(**arguments)
    return aten._scaled_dot_product_flash_attention_for_cpu(*tensors, **options)


def backward(grad_out, **arguments):
    """The gradients of the queries, keys and values."""
    tensors, options = _for_cpu(**arguments)
    results = aten._scaled_dot_product_flash_attention_for_cpu(*tensors, **options)
    grad_query, *by_query_head = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        grad_out.float(), *tensors, *results, **options
    )
    key_heads = arguments["key"].shape[1]
    return grad_query, *(each.unflatten(1, (key_heads, -1)).sum(2) for each in by_query_head)


def _for_cpu(query, key, value, attn_bias=None, is_causal=False, scale=None, ends_at_last_key=False, **_):
    """FlashAttention aligns a causal mask with the last key. The other kernels, and the CPU's, with the first."""
    queries = query.shape[2]
    keys = key.shape[2]
    if is_causal and ends_at_last_key and queries != keys:
        attn_bias = torch.full((queries, keys), -torch.inf).triu(keys - queries + 1)
        is_causal = False
    group = query.shape[1] // key.shape[1]
    tensors = query.float(), key.float().repeat_interleave(group, 1), value.float().repeat_interleave(group, 1)
    mask = None if attn_bias is None else attn_bias.float()
    return tensors, {"dropout_p": 0.0, "is_causal": is_causal, "attn_mask": mask, "scale": scale}


def _efficient(compute_log_sumexp, **arguments):
    # Before torch 2.14, this kernel takes such heads for rows, and reads the wrong row of the mask (pytorch#191937).
    assert arguments["key"].stride(1) or arguments["value"].stride(1), "keys and values are broadcast over the heads"
    output, log_sum_exp = forward(**arguments)
    padding = -log_sum_exp.shape[-1] % LOG_SUM_EXP_ALIGNMENT
    return output, pad(log_sum_exp, (0, padding), value=torch.inf) if compute_log_sumexp else None


def _efficient_backward(grad_out_, **arguments):
    return backward(grad_out_, **arguments)


def _cudnn(**arguments):
    return forward(**arguments)[:1]


KERNELS = {
    aten._scaled_dot_product_flash_attention: partial(forward, ends_at_last_key=True),
    aten._scaled_dot_product_flash_attention_backward: partial(backward, ends_at_last_key=True),
    aten._scaled_dot_product_efficient_attention: _efficient,
    aten._scaled_dot_product_efficient_attention_backward: _efficient_backward,
    aten._scaled_dot_product_cudnn_attention: _cudnn,
    aten._scaled_dot_product_cudnn_attention_backward: backward,
}

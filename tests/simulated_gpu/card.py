"""The simulated card, as the Python that runs on it sees it."""

import ctypes
import warnings
from collections import Counter
from contextlib import contextmanager

import torch

# In the order of `Counter` in null.cpp
COUNTERS = (
    "kernels",
    "matrix_calls",
    "triton_kernels",
    "copies",
    "syncs",
    "replays",
    "captures",
    "graph_nodes",
    "device_allocations",
    "pinned_allocations",
    "illegal_calls",
    "live_graphs",
    "used_bytes",
)
LAUNCHES = ("kernels", "matrix_calls", "triton_kernels", "copies")
IS_SIMULATED = hasattr(ctypes.CDLL(None), "null_counts")

_overrides = torch.library.Library("aten", "IMPL")


def _counters():
    return (ctypes.c_long * len(COUNTERS)).in_dll(ctypes.CDLL(None), "null_counts")


def counts():
    """Each counter's value since the process began."""
    return Counter(dict(zip(COUNTERS, _counters(), strict=True)))


@contextmanager
def counting():
    """Yields a `Counter`, which at the end of the block holds what the card did during it."""
    done = Counter()
    before = counts()
    yield done
    done.update(counts() - before)


def replace_cudnn():
    """cuDNN brings its own CUDA runtime, which finds no card. PyTorch still chooses among its attention kernels."""
    torch.backends.cudnn.enabled = False  # this reaches convolutions only
    with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
        _overrides.impl("_scaled_dot_product_cudnn_attention", _cudnn_attention, "CUDA")
        _overrides.impl("_scaled_dot_product_cudnn_attention_backward", _cudnn_attention_backward, "CUDA")


def _cudnn_attention(queries, keys, values, *_, scale=None):
    _counters()[COUNTERS.index("kernels")] += 1
    batch, heads, length, _ = queries.shape
    log_sum_exp = queries.new_empty(batch, heads, length, 1, dtype=torch.float32)
    seed = queries.new_empty((), dtype=torch.long)
    offset = torch.empty_like(seed)
    return torch.empty_like(queries), log_sum_exp, None, None, length, keys.shape[2], seed, offset, None


def _cudnn_attention_backward(gradient, queries, keys, values, *_, scale=None):
    _counters()[COUNTERS.index("kernels")] += 3
    return torch.empty_like(queries), torch.empty_like(keys), torch.empty_like(values)

"""Attention in plain PyTorch."""

import pytest
import torch
from spies import count_calls

from s3t.engine import attention
from s3t.engine.attention import PackedMask, attend

HEADS = 4
KV_HEADS = 2
HEAD_DIM = 8


@pytest.mark.parametrize("prefix_length", [0, 37])
def test_attending_text_by_text_equals_the_masked_pass(prefix_length, monkeypatch):
    text_lengths = [attention.MAX_PACKED_TOKENS_ON_CPU, 1, 30]
    query_count = sum(text_lengths)
    generator = torch.Generator().manual_seed(0)
    queries = torch.randn(query_count, HEADS, HEAD_DIM, generator=generator, requires_grad=True)
    keys = torch.randn(prefix_length + query_count, KV_HEADS, HEAD_DIM, generator=generator, requires_grad=True)
    values = torch.randn(keys.shape, generator=generator, requires_grad=True)
    upstream = torch.randn(query_count, HEADS * HEAD_DIM, generator=generator)

    def output_and_gradients():
        output = attend(queries, keys, values, 0.3, PackedMask(prefix_length, text_lengths))
        return output, *torch.autograd.grad(output, (queries, keys, values), upstream)

    calls = count_calls(monkeypatch, attention, "_attend_text_by_text")
    text_by_text = output_and_gradients()
    monkeypatch.setattr(attention, "MAX_PACKED_TOKENS_ON_CPU", query_count)
    masked = output_and_gradients()

    assert len(calls) == 1  # so each way has run once
    torch.testing.assert_close(text_by_text, masked, rtol=1e-4, atol=1e-5)

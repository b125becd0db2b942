"""A Llama block and a SigLIP feed-forward with their pointwise work fused. Projections are still called as modules."""

from typing import Any

import torch
from torch import Tensor

from s3t.backbones.cpu.attention import TILE, attend
from s3t.backbones.cpu.native import call


def _sweep(kernel: str, first: Tensor, *rest: Tensor | int | float) -> Tensor:
    first = first.contiguous()
    output = torch.empty_like(first)
    call(kernel, output, first, *rest)
    return output


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: Any) -> Tensor:
        ctx.save_for_backward(x := x.contiguous())
        ctx.rest = norm.weight, x.numel(), x.shape[-1], float(norm.variance_epsilon)
        return _sweep("rms_norm", x, *ctx.rest)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None]:
        return _sweep("rms_norm_backward", d_output, *ctx.saved_tensors, *ctx.rest), None


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate := gate.contiguous(), up := up.contiguous())
        return _sweep("swiglu", gate, up, gate.numel())

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ctx.saved_tensors
        d_gate, d_up = torch.empty_like(gate), torch.empty_like(up)
        call("swiglu_backward", d_gate, d_up, d_output.contiguous(), gate, up, gate.numel())
        return d_gate, d_up


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.rest = cos.contiguous(), sin.contiguous(), x.numel(), x.shape[-1]
        return _sweep("rotate", x, *ctx.rest, 1.0)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None, None]:
        return _sweep("rotate", d_output, *ctx.rest, -1.0), None, None


def fits_llama_block(config: Any) -> bool:
    is_llama = config.model_type == "llama" and config.hidden_act == "silu" and config.head_dim == TILE
    return bool(is_llama and config.hidden_size % 16 == config.intermediate_size % 16 == 0)


def llama_block(
    block: Any, hidden_states: Tensor, *, position_embeddings: tuple[Tensor, Tensor], **options: Any
) -> Tensor:
    attention, mlp = block.self_attn, block.mlp
    cos, sin = (each.expand(len(hidden_states), -1, -1) for each in position_embeddings)
    x = _RmsNorm.apply(hidden_states, block.input_layernorm)
    projected = (
        _Rotate.apply(attention.q_proj(x), cos, sin),
        _Rotate.apply(attention.k_proj(x), cos, sin),
        attention.v_proj(x),
    )
    query, key, value = (each.unflatten(-1, (-1, TILE)).transpose(1, 2) for each in projected)
    if (cache := options.get("cache", options.get("past_key_values"))) is not None:
        key, value = cache.update(key, value, attention.layer_idx)
    attended = attend(query, key, value, causal=True, scale=attention.scaling)
    hidden_states = hidden_states + attention.o_proj(attended.transpose(1, 2).flatten(2))
    x = _RmsNorm.apply(hidden_states, block.post_attention_layernorm)
    output: Tensor = hidden_states + mlp.down_proj(_SwiGlu.apply(mlp.gate_proj(x), mlp.up_proj(x)))
    return output


def gelu_tanh(x: Tensor) -> Tensor:
    if x.requires_grad or x.numel() % 16:
        return torch.nn.functional.gelu(x, approximate="tanh")
    return _sweep("gelu_tanh", x, x.numel())

"""A Llama block and SigLIP's activation, with their pointwise work fused in `pointwise.c`."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from s3t.engine.block import Block, Rope
from s3t.engine.cpu.attention import TILE
from s3t.engine.cpu.native import call

VECTOR_LANES = 16  # the kernels take only sizes that are multiples of this


def _pointwise(kernel: str, inputs: Tensor, *arguments: Tensor | int | float) -> Tensor:
    """Call a kernel whose output has the shape of its first input."""
    inputs = inputs.contiguous()
    output = torch.empty_like(inputs)
    call(kernel, output, inputs, *arguments)
    return output


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, norm: Any) -> Tensor:
        hidden = hidden.contiguous()
        ctx.save_for_backward(hidden)
        ctx.arguments = (norm.weight, hidden.numel(), hidden.shape[-1], float(norm.variance_epsilon))
        return _pointwise("rms_norm", hidden, *ctx.arguments)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None]:
        (hidden,) = ctx.saved_tensors
        return _pointwise("rms_norm_backward", d_output, hidden, *ctx.arguments), None


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        gate = gate.contiguous()
        up = up.contiguous()
        ctx.save_for_backward(gate, up)
        return _pointwise("swiglu", gate, up, gate.numel())

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ctx.saved_tensors
        d_gate = torch.empty_like(gate)
        d_up = torch.empty_like(up)
        call("swiglu_backward", d_gate, d_up, d_output.contiguous(), gate, up, gate.numel())
        return d_gate, d_up


class _Rope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.arguments = (cos.contiguous(), sin.contiguous(), rows.numel(), rows.shape[-1])
        return _pointwise("rotate", rows, *ctx.arguments, 1.0)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None, None]:
        # A rotation's transpose is the rotation the other way.
        return _pointwise("rotate", d_output, *ctx.arguments, -1.0), None, None


def fits_fused_block(config: Any) -> bool:
    """Whether a language model's config has the norms, activation and sizes that the kernels assume."""
    if config.model_type != "llama" or config.hidden_act != "silu" or config.head_dim != TILE:
        return False
    return bool(config.hidden_size % VECTOR_LANES == 0 and config.intermediate_size % VECTOR_LANES == 0)


class FusedBlock(Block):
    """RMSNorm, RoPE and SwiGLU each take one pass over memory, forward and backward."""

    def normalize(self, norm: nn.Module, hidden: Tensor) -> Tensor:
        return cast(Tensor, _RmsNorm.apply(hidden, norm))

    def apply_rope(self, heads: Tensor, rope: Rope) -> Tensor:
        rows = heads.flatten(-2)  # the kernel takes a token's heads as one row
        return cast(Tensor, _Rope.apply(rows, rope.cos, rope.sin)).view(heads.shape)

    def gated_activation(self, gate: Tensor, up: Tensor) -> Tensor:
        return cast(Tensor, _SwiGlu.apply(gate, up))


def gelu_tanh(inputs: Tensor) -> Tensor:
    if inputs.requires_grad or inputs.numel() % VECTOR_LANES:  # the kernel has no backward pass
        return torch.nn.functional.gelu(inputs, approximate="tanh")
    return _pointwise("gelu_tanh", inputs, inputs.numel())

"""A Llama block whose pointwise work is fused in `pointwise.c`, and which decodes in one call into `decoding.c`."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from s3t.backbones.hardware import cpu_has_bf16
from s3t.engine.attention import round_up
from s3t.engine.block import Block, BlockInputs, Rope
from s3t.engine.cpu.attention import TILE
from s3t.engine.cpu.linear import PackedLinear, as_right
from s3t.engine.cpu.native import c_struct, call
from s3t.engine.decoding import Decoder, DecoderShape
from s3t.engine.kv_cache import LayerKV
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, LoraDelta, LoraDeltas

VECTOR_LANES = 16  # the kernels take only sizes that are multiples of this
LAYERS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")  # in the order of decoding.c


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


class BlockDecoder(Decoder):
    """A decoder for a model of `FusedBlock`s. It takes no dropout masks."""

    @staticmethod
    def fits(model: LanguageModel, lora: Lora) -> bool:
        are_packed = all(
            isinstance(block.linears[name].base, PackedLinear) for block in model.blocks for name in LAYERS
        )
        return cpu_has_bf16() and are_packed and lora.dropout is None

    def __init__(self, model: LanguageModel, lora: Lora, shape: DecoderShape) -> None:
        super().__init__(model, lora, shape)
        self._factors: list[Tensor] = []  # the structs point into these, so they must stay alive
        self._blocks = {block: self._block(block, own) for block, own in zip(model.blocks, self.deltas, strict=True)}
        self._starts = torch.empty(0)

    def _block(self, block: Block, deltas: LoraDeltas) -> bytes:
        """`Block` in decoding.c."""
        layers = b"".join(self._layer(block.linears[name].base, deltas.get(name)) for name in LAYERS)
        epsilon = float(block.mlp_norm.variance_epsilon)
        return layers + c_struct(block.attention_norm.weight, block.mlp_norm.weight, epsilon, float(block.scale))

    def _layer(self, linear: Any, delta: LoraDelta | None) -> bytes:
        """`Layer` in decoding.c."""
        a, b, rank = None, None, 0
        if delta is not None:
            a, b = (as_right(factor.detach()).values for factor in (delta.a, delta.b))
            rank = round_up(len(delta.b), 2)
            self._factors += [a, b]
        return c_struct(linear.weight, a, b, linear.bias, linear.in_features, linear.out_features, rank)

    def arrange_bias(self, bias: Tensor) -> Tensor:
        """The slots that each token sees, end to end. The tokens of a finished row see none."""
        is_running = (self.generated < self.limit).repeat_interleave(self.shape.step_tokens)
        visible = (bias[:: self.model.blocks[0].queries_per_kv] == 0) & is_running[:, None]  # tokens × kv_capacity
        self._starts = torch.nn.functional.pad(visible.sum(1).cumsum(0), (1, 0))
        return visible.nonzero()[:, 1].contiguous()

    def attention_block(
        self, block: Block, inputs: BlockInputs, buffers: LayerKV, slots: Tensor, bias: Tensor
    ) -> Tensor:
        hidden = inputs.hidden
        output = torch.empty_like(hidden)
        weights = self._blocks[block]
        # Here `bias` is the list of slots that `arrange_bias` made.
        call("decode_block", output, hidden, weights, *inputs.rope, *buffers, slots, bias, self._starts, len(slots))
        return output

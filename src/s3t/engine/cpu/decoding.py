"""A decoder whose blocks each run as one call into `decoding.c`."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from s3t.backbones.hardware import cpu_has_bf16
from s3t.engine.attention import round_up
from s3t.engine.block import Block
from s3t.engine.cpu.linear import PackedLinear
from s3t.engine.cpu.native import call
from s3t.engine.cpu.products import as_right
from s3t.engine.decoding import Decoder, DecoderShape, StepInputs
from s3t.engine.kv_cache import LayerKV
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, LoraDelta, LoraDeltas

LAYERS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


class _Layer(ctypes.Structure):
    """`Layer` in decoding.c."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("weight", "a", "b", "bias")),
        *((name, ctypes.c_long) for name in ("inputs", "outputs", "rank")),
    )


class _Block(ctypes.Structure):
    """`Block` in decoding.c."""

    _fields_ = (
        *((name, _Layer) for name in LAYERS),
        *((name, ctypes.c_void_p) for name in ("attention_norm", "mlp_norm")),
        *((name, ctypes.c_float) for name in ("epsilon", "scale")),
    )


class BlockDecoder(Decoder):
    """For a model of `FusedBlock`s. It takes no dropout masks."""

    @staticmethod
    def fits(model: LanguageModel, lora: Lora) -> bool:
        are_packed = all(
            isinstance(block.linears[name].base, PackedLinear) for block in model.blocks for name in LAYERS
        )
        return cpu_has_bf16() and are_packed and lora.dropout is None

    def __init__(self, model: LanguageModel, lora: Lora, shape: DecoderShape) -> None:
        super().__init__(model, lora, shape)
        self._factors: list[Tensor] = []  # the structures point into these, so they must stay alive
        self._blocks = {block: self._block(block, own) for block, own in zip(model.blocks, self.deltas, strict=True)}
        self._starts = torch.empty(0)

    def _block(self, block: Block, deltas: LoraDeltas) -> _Block:
        layers = [self._layer(block.linears[name].base, deltas.get(name)) for name in LAYERS]
        norms = block.attention_norm.weight.data_ptr(), block.mlp_norm.weight.data_ptr()
        return _Block(*layers, *norms, block.mlp_norm.variance_epsilon, block.scale)

    def _layer(self, linear: Any, delta: LoraDelta | None) -> _Layer:
        layer = _Layer(weight=linear.weight.data_ptr(), inputs=linear.in_features, outputs=linear.out_features)
        if linear.bias is not None:
            layer.bias = linear.bias.data_ptr()
        if delta is not None:
            a, b = (as_right(factor.detach()).values for factor in (delta.a, delta.b))
            self._factors += [a, b]
            layer.a, layer.b, layer.rank = a.data_ptr(), b.data_ptr(), round_up(len(delta.b), 2)
        return layer

    def arrange_bias(self, bias: Tensor) -> Tensor:
        """The slots that each token sees, end to end. The tokens of a finished row see none."""
        is_running = (self.generated < self.limit).repeat_interleave(self.shape.step_tokens)
        visible = (bias[:: self.model.blocks[0].queries_per_kv] == 0) & is_running[:, None]  # tokens × kv_capacity
        self._starts = torch.nn.functional.pad(visible.sum(1).cumsum(0), (1, 0))
        return visible.nonzero()[:, 1].contiguous()

    def attention_block(
        self, block: Block, inputs: StepInputs, buffers: LayerKV, slots: Tensor, bias: Tensor
    ) -> Tensor:
        hidden = inputs.hidden
        output = torch.empty_like(hidden)
        call(
            "decode_block",
            output,
            hidden,
            self._blocks[block],
            *inputs.rope,
            *buffers,
            slots,
            bias,
            self._starts,
            len(slots),
        )
        return output

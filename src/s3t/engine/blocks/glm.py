"""GLM-4V's dense block."""

from typing import Any

import torch
from torch import Tensor

from s3t.engine.block import Block, BlockLora


class GlmBlock(Block):
    """Attention and MLP each have a norm after them as well as before, and the gate and up projections are one."""

    def init_mlp(self, hf_block: Any) -> None:
        self.activation = hf_block.mlp.activation_fn
        self.attention_output_norm = hf_block.post_self_attn_layernorm
        self.mlp_output_norm = hf_block.post_mlp_layernorm

    def attention_output(self, attended: Tensor, lora: BlockLora, gate: Tensor | None) -> Tensor:
        return self.normalize(self.attention_output_norm, super().attention_output(attended, lora, gate))

    def mlp(self, inputs: Tensor, lora: BlockLora) -> Tensor:
        gate, up = self.project("gate_up_proj", inputs, lora).chunk(2, -1)
        output = self.project("down_proj", self.gated_activation(gate, up), lora)
        return self.normalize(self.mlp_output_norm, output)

    def rotate_half(self, heads: Tensor) -> Tensor:
        """GLM's RoPE is interleaved: a pair's coordinates are neighbours."""
        even = heads[..., ::2]
        odd = heads[..., 1::2]
        return torch.stack([-odd, even], -1).flatten(-2)

"""Qwen3.5's two blocks: gated attention, and Gated DeltaNet, which keeps a state in place of a KV cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus
from torch.nn.utils.rnn import pad_sequence

from s3t.engine.block import GATE_UP, QKV, AttentionInputs, BlockInputs, BlockLora
from s3t.engine.blocks.experts import ExpertsBlock
from s3t.engine.devices import to_device
from s3t.engine.lora import LayerGroup

# Queries, keys and values; the write strength β; the decay; the output gate
RECURRENT_PROJECTIONS = ("in_proj_qkv", "in_proj_b", "in_proj_a", "in_proj_z")


class GatedAttentionBlock(ExpertsBlock):
    """Its `q_proj` also makes a gate for each head's output."""

    def before_attention(self, inputs: BlockInputs) -> AttentionInputs:
        queries_and_gate, keys, values = self.project_together(QKV, self.attention_norm(inputs.hidden), inputs.lora)
        queries, gate = torch.unflatten(queries_and_gate, -1, (-1, 2, self.head_dim)).unbind(-2)
        queries = self.q_norm(queries)
        gate = gate.flatten(-2)
        keys = self.split_heads(keys, self.k_norm)
        values = self.split_heads(values)
        return AttentionInputs(self.apply_rope(queries, inputs.rope), self.apply_rope(keys, inputs.rope), values, gate)

    def attention_output(self, attended: Tensor, lora: BlockLora, gate: Tensor | None) -> Tensor:
        assert gate is not None
        return self.project("o_proj", attended * gate.sigmoid(), lora)


class RecurrentState(NamedTuple):
    """All that a recurrent block keeps of a batch of sequences, however long they are."""

    conv_inputs: Tensor
    """The last inputs of its convolution: batch × (kernel_size - 1) × conv_dim."""
    memory: Tensor
    """The delta rule's matrix: batch × heads × key_head_dim × value_head_dim, in fp32."""


class RecurrentBlock(ExpertsBlock):
    """Between its two halves, the caller runs `recur` along each sequence in place of attention."""

    def init_attention(self, hf_block: Any) -> None:
        from transformers.models.qwen3_5 import modeling_qwen3_5

        self.delta_net = hf_block.linear_attn
        # Hugging Face's functions use the kernels of flash-linear-attention, if that is installed.
        self.chunked_delta_rule = modeling_qwen3_5.torch_chunk_gated_delta_rule
        self.stepwise_delta_rule = modeling_qwen3_5.torch_recurrent_gated_delta_rule

    def joinable_groups(self) -> list[LayerGroup]:
        return [RECURRENT_PROJECTIONS, GATE_UP]

    def before_attention(self, inputs: BlockInputs) -> AttentionInputs:
        """In place of queries, this returns all of each token's inputs to `recur`, side by side."""
        normed = self.attention_norm(inputs.hidden)
        qkv, beta, decay, gate = self.project_together(RECURRENT_PROJECTIONS, normed, inputs.lora)
        return AttentionInputs(torch.cat([qkv, beta, decay], -1), None, None, gate)

    def attention_output(self, attended: Tensor, lora: BlockLora, gate: Tensor | None) -> Tensor:
        assert gate is not None
        head_dim = self.delta_net.head_v_dim
        gated = self.delta_net.norm(attended.reshape(-1, head_dim), gate.reshape(-1, head_dim))  # head by head
        return self.project("out_proj", gated.view(attended.shape), lora)

    def initial_state(self, like: Tensor) -> RecurrentState:
        """The state of one sequence before its first token."""
        net = self.delta_net
        conv_inputs = like.new_zeros(1, net.conv_kernel_size - 1, net.conv_dim)
        memory = like.new_zeros(1, net.num_v_heads, net.head_k_dim, net.head_v_dim, dtype=torch.float32)
        return RecurrentState(conv_inputs, memory)

    def recur_each(
        self, sequences: Sequence[Tensor], states: Sequence[RecurrentState]
    ) -> tuple[list[Tensor], RecurrentState]:
        """Run sequences of any lengths as one padded batch. Each goes on from its own state, which stays as it was."""
        batch_state = RecurrentState(
            conv_inputs=torch.cat([state.conv_inputs for state in states]),
            memory=torch.cat([state.memory for state in states]),
        )
        lengths = [len(sequence) for sequence in sequences]
        padded = pad_sequence(list(sequences), batch_first=True)
        outputs, final_state = self.recur(padded, batch_state, to_device(torch.tensor(lengths), padded.device))
        return [output[:length] for output, length in zip(outputs, lengths, strict=True)], final_state

    def recur(self, inputs: Tensor, state: RecurrentState, lengths: Tensor) -> tuple[Tensor, RecurrentState]:
        """Run the short convolution and the gated delta rule over `inputs`, which are batch × tokens × features.

        Returns the outputs, batch × tokens × value_dim, and the state after each sequence's first `lengths` tokens.
        """
        net = self.delta_net
        token_count = inputs.shape[1]
        qkv, beta, decay = inputs.split([net.conv_dim, net.num_v_heads, net.num_v_heads], -1)

        # A causal depthwise convolution, which starts from the inputs that the state has kept
        conv_inputs = torch.cat([state.conv_inputs, qkv], 1)
        convolved = torch.conv1d(conv_inputs.mT, net.conv1d.weight, net.conv1d.bias, groups=net.conv_dim).mT
        queries, keys, values = silu(convolved).split([net.key_dim, net.key_dim, net.value_dim], -1)

        # Each becomes batch × tokens × value heads × head_dim.
        values_per_key = net.num_v_heads // net.num_k_heads
        queries = queries.unflatten(-1, (-1, net.head_k_dim)).repeat_interleave(values_per_key, 2)
        keys = keys.unflatten(-1, (-1, net.head_k_dim)).repeat_interleave(values_per_key, 2)
        values = values.unflatten(-1, (-1, net.head_v_dim))

        # Padding gets 0 for both, so that it neither decays the memory nor writes to it.
        steps = torch.arange(conv_inputs.shape[1], device=inputs.device)
        is_real = (steps[:token_count] < lengths[:, None])[..., None]
        log_decay = -net.A_log.float().exp() * softplus(decay.float() + net.dt_bias) * is_real
        write_strength = beta.sigmoid() * is_real

        delta_rule = self.stepwise_delta_rule if token_count == 1 else self.chunked_delta_rule
        outputs, memory = delta_rule(
            queries,
            keys,
            values,
            g=log_decay,
            beta=write_strength,
            initial_state=state.memory,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )

        # The convolution's next call needs each sequence's last inputs before its padding.
        last_steps = lengths[:, None] + steps[: state.conv_inputs.shape[1]]
        last_inputs = conv_inputs.take_along_dim(last_steps[..., None], 1)
        return outputs.flatten(-2), RecurrentState(last_inputs, memory.float())

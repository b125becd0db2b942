"""Qwen3.5's two blocks: gated attention, and Gated DeltaNet, which keeps a state in place of keys and values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus
from torch.nn.utils.rnn import pad_sequence

from s3t.engine.block import GATE_UP, QKV
from s3t.engine.blocks.experts import ExpertsBlock
from s3t.engine.devices import to_device
from s3t.engine.dropout import Positions
from s3t.engine.lora import Group, Updates

RECURRENT_INPUTS = ("in_proj_qkv", "in_proj_b", "in_proj_a", "in_proj_z")


class GatedAttentionBlock(ExpertsBlock):
    """`q_proj` also makes a gate for each head's output."""

    def project(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, positions: Positions, updates: Updates
    ) -> tuple[Tensor, ...]:
        """The gates are carried."""
        queries_and_gates, keys, values = self.together(QKV, self.attention_norm(hidden), positions, updates)
        queries, gates = self._apart(queries_and_gates)
        keys, values = self.as_heads("k", keys), self.as_heads("v", values)
        return self.rotate(queries, cos, sin), self.rotate(keys, cos, sin), values, gates

    def heads(self, kinds: str, hidden: Tensor, positions: Positions, updates: Updates) -> list[Tensor]:
        """Queries come without their gates."""
        queries = self._queries_and_gates(hidden, positions, updates)[:1] if "q" in kinds else ()
        return [*queries, *super().heads(kinds.removeprefix("q"), hidden, positions, updates)]

    def carried(self, hidden: Tensor, positions: Positions, updates: Updates) -> list[Tensor]:
        """The gates."""
        return [self._queries_and_gates(hidden, positions, updates)[1]]

    def attention_output(self, attended: Tensor, positions: Positions, updates: Updates, *carried: Tensor) -> Tensor:
        """Through the gates first."""
        return super().attention_output(attended * carried[0].sigmoid(), positions, updates)

    def _queries_and_gates(self, hidden: Tensor, positions: Positions, updates: Updates) -> tuple[Tensor, Tensor]:
        return self._apart(self.linear("q_proj", self.attention_norm(hidden), positions, updates))

    def _apart(self, queries_and_gates: Tensor) -> tuple[Tensor, Tensor]:
        queries, gates = torch.unflatten(queries_and_gates, -1, (-1, 2, self.head_width)).unbind(-2)
        return self.q_norm(queries), gates.flatten(-2)


class State(NamedTuple):
    """All that a recurrent block keeps of a batch of sequences, however long they are."""

    recent: Tensor
    """The last few inputs of its convolution: batch × tokens × width."""
    memory: Tensor
    """Batch × heads × key width × value width, in fp32."""


class RecurrentBlock(ExpertsBlock):
    """Where others attend, it runs `mix` along each sequence."""

    def take_attention(self, stock: Any) -> None:
        """The delta rule is transformers' own, which uses flash-linear-attention's kernels if they are installed."""
        from transformers.models.qwen3_5 import modeling_qwen3_5

        self.net = stock.linear_attn
        self.in_chunks = modeling_qwen3_5.torch_chunk_gated_delta_rule
        self.token_by_token = modeling_qwen3_5.torch_recurrent_gated_delta_rule

    def shared_inputs(self) -> list[Group]:
        """Four projections take the place of the attention's three."""
        return [RECURRENT_INPUTS, GATE_UP]

    def project(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, positions: Positions, updates: Updates
    ) -> tuple[Tensor, ...]:
        """Each token's inputs to `mix`, and the output gates, which are carried."""
        *mixed, gates = self.together(RECURRENT_INPUTS, self.attention_norm(hidden), positions, updates)
        return torch.cat(mixed, -1), gates

    def attention_output(self, attended: Tensor, positions: Positions, updates: Updates, *carried: Tensor) -> Tensor:
        """Each head is normalized and gated."""
        heads, gates = (each.reshape(-1, self.net.head_v_dim) for each in (attended, carried[0]))
        return self.linear("out_proj", self.net.norm(heads, gates).view(attended.shape), positions, updates)

    def blank(self, like: Tensor, batch: int = 1) -> State:
        """The state before any token."""
        net = self.net
        memory = like.new_zeros(batch, net.num_v_heads, net.head_k_dim, net.head_v_dim, dtype=torch.float32)
        return State(like.new_zeros(batch, net.conv_kernel_size - 1, net.conv_dim), memory)

    def mix_each(self, sequences: Sequence[Tensor], states: Sequence[State]) -> tuple[list[Tensor], State]:
        """Sequences of any lengths, as one batch. Each goes on from its own state, which stays as it was."""
        start, lengths = State(*map(torch.cat, zip(*states, strict=True))), [len(each) for each in sequences]
        padded = pad_sequence(list(sequences), batch_first=True)
        outputs, end = self.mix(padded, start, to_device(torch.tensor(lengths), padded.device))
        return [each[:length] for each, length in zip(outputs, lengths, strict=True)], end

    def mix(self, inputs: Tensor, state: State, lengths: Tensor) -> tuple[Tensor, State]:
        """From batch × tokens × width to the outputs, and the state after each sequence's first `lengths` tokens."""
        net, count = self.net, inputs.shape[1]
        channels, strength, decay = inputs.split([net.conv_dim, net.num_v_heads, net.num_v_heads], -1)
        channels = torch.cat([state.recent, channels], 1)
        convolved = torch.conv1d(channels.mT, net.conv1d.weight, net.conv1d.bias, groups=net.conv_dim).mT
        queries, keys, values = silu(convolved).split([net.key_dim, net.key_dim, net.value_dim], -1)
        queries, keys = (
            each.unflatten(-1, (-1, net.head_k_dim)).repeat_interleave(net.num_v_heads // net.num_k_heads, 2)
            for each in (queries, keys)
        )
        places = torch.arange(channels.shape[1], device=inputs.device)
        is_real = (places[:count] < lengths[:, None])[..., None]  # padding neither writes to the memory nor decays it
        outputs, memory = (self.token_by_token if count == 1 else self.in_chunks)(
            queries,
            keys,
            values.unflatten(-1, (-1, net.head_v_dim)),
            g=-net.A_log.float().exp() * softplus(decay.float() + net.dt_bias) * is_real,
            beta=strength.sigmoid() * is_real,
            initial_state=state.memory,
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
        recent = channels.take_along_dim((lengths[:, None] + places[: state.recent.shape[1]])[..., None], 1)
        return outputs.flatten(-2), State(recent, memory.float())

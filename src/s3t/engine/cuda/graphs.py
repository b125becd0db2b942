"""The step of `decoding.Decoder`, compiled and captured in a CUDA graph.

A step's time goes into reading the weights, so it always runs 16 tokens. Those that the batch doesn't fill are
speculative: one answer gets 15 of them, and 16 answers get none.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor

from s3t.engine.block import Block
from s3t.engine.cuda.attention import KV_CHUNK, attend_in_chunks, join_chunks
from s3t.engine.cuda.capturing import Capturer, Pool, Replay
from s3t.engine.cuda.compiling import Compiler, mark_dynamic_length
from s3t.engine.decoding import (
    Continuation,
    Decoder,
    DecoderShape,
    StepInputs,
    allocate_kv_buffers,
    finish_block,
    write_kv,
)
from s3t.engine.kv_cache import LayerKV
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, LoraDelta

TOKENS_PER_STEP = 16
MIN_TOKEN_BUDGET = 64
SMALL_CAPACITY = 1024  # KV slots
CAPACITY_BUCKET = 4096  # larger capacities are multiples of this
MAX_SYNC_INTERVAL = 4  # steps. The host can't see answers end between syncs, so a longer one would waste steps.


class FewRowsDelta(LoraDelta):
    """A delta for a decoding step, where a matrix kernel takes longer to start than to run."""

    def down_project(self, rows: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().down_project(rows)
        # Compiled, a sum of products is one small kernel for all the layers that share an input.
        by_layer = rows.view(-1, *rows.shape[-2:]).transpose(0, 1)  # tokens × n × in_features
        a = torch.unflatten(self.a.T, 0, (by_layer.shape[1], -1))  # n × rank × in_features
        return (by_layer[:, :, None].float() * a).sum(-1).flatten(1).to(rows.dtype)


def _join_and_finish(
    block: Block, inputs: StepInputs, chunk_outputs: Tensor, log_sum_exps: Tensor, gate: Tensor | None
) -> Tensor:
    return finish_block(block, inputs, join_chunks(chunk_outputs, log_sum_exps), gate)


class CompiledHalves(NamedTuple):
    """A block's work in a step, before and after its attention. Neither depends on the KV capacity."""

    before: Callable[..., Any]
    after: Callable[..., Any]


def compile_halves(compiler: Compiler) -> CompiledHalves:
    return CompiledHalves(compiler(write_kv), compiler(_join_and_finish))


class GraphDecoder(Decoder):
    """Its first step runs as usual and is then captured. Each later one is a single launch."""

    def __init__(self, owner: "GraphDecoders", lora: Lora, shape: DecoderShape) -> None:
        super().__init__(owner.model, lora, shape, owner.kv_buffers)
        self.deltas = [
            {name: FewRowsDelta(delta.a, delta.b, delta.mask) for name, delta in block_deltas.items()}
            for block_deltas in self.deltas
        ]
        self._halves = owner.halves
        self._capturer = owner.capturer
        self._pool = owner.pool
        self._replay: Replay | None = None

    def sync_intervals(self) -> Iterator[int]:
        return chain([1, 2], repeat(MAX_SYNC_INTERVAL))  # short at first, since most answers to a benchmark are

    def run_step(self) -> Tensor:
        """The logits that this returns are overwritten by the next step."""
        can_capture = self._pool is not None and not self._capturer.has_failed
        if self._replay is None and not can_capture:
            return self.step()
        with torch.cuda.device(self.model.device):
            if self._replay:
                return self._replay()
            logits, self._replay = self._capturer.run_and_capture(self.step, self._pool)
        return logits

    def arrange_bias(self, bias: Tensor) -> Tensor:
        """From queries × kv_capacity to chunks × 1 × queries × KV_CHUNK."""
        return torch.unflatten(bias, 1, (-1, KV_CHUNK)).transpose(0, 1)[:, None].contiguous()

    def attention_block(
        self, block: Block, inputs: StepInputs, buffers: LayerKV, slots: Tensor, bias: Tensor
    ) -> Tensor:
        mark_dynamic_length(*buffers)
        queries, gate = self._halves.before(block, inputs, buffers, slots)
        keys, values = buffers.first(self.shape.kv_capacity)  # shared buffers may be longer
        chunk_outputs, log_sum_exps = attend_in_chunks(queries, keys, values, block.scale, bias)
        mark_dynamic_length(chunk_outputs, log_sum_exps)
        output: Tensor = self._halves.after(block, inputs, chunk_outputs, log_sum_exps, gate)
        return output


class GraphDecoders:
    """The decoders of one model. They share the KV buffers, a memory pool, and a copy of each kind of `Lora`.

    Each is captured once and kept, and `graph_shape` rounds to few shapes. Only larger KV buffers make them start
    over, which can happen once for each `CAPACITY_BUCKET` of the longest prompt.
    """

    def __init__(self, model: LanguageModel, halves: CompiledHalves, capturer: Capturer) -> None:
        self.model = model
        self.halves = halves
        self.capturer = capturer
        self.kv_buffers: Sequence[LayerKV] = ()
        self.pool: Pool | None = None
        """None on a CPU, where nothing is captured."""
        self._decoders: dict[Hashable, GraphDecoder] = {}
        self._static_loras: dict[Hashable, Lora] = {}

    @torch.no_grad()
    def decoder(self, lora: Lora, rows: Sequence[Continuation]) -> GraphDecoder:
        shape = graph_shape(self.model, rows)
        if not self.kv_buffers or len(self.kv_buffers[0].keys) < shape.kv_capacity:
            self._start_over(rows[0].cache.layers, max(shape.kv_capacity, CAPACITY_BUCKET))

        # A graph reads fixed addresses, so the LoRA's present numbers are copied to them.
        signature = lora.signature
        if signature not in self._static_loras:
            self._static_loras[signature] = lora.clone()
        static_lora = self._static_loras[signature]
        for static, present in zip(static_lora.tensors(), lora.tensors(), strict=True):
            static.copy_(present)

        is_sampling = rows[0].sampling is not None
        key = (signature, shape, is_sampling)
        if key not in self._decoders:
            self._decoders[key] = GraphDecoder(self, static_lora, shape)
        return self._decoders[key]

    def _start_over(self, like: Sequence[LayerKV], capacity: int) -> None:
        self._decoders.clear()
        self.kv_buffers = ()  # freed before the larger ones are made
        self.kv_buffers = allocate_kv_buffers(like, capacity)
        if self.model.device.type == "cuda":
            self.pool = torch.cuda.graph_pool_handle()  # the old one has ended with its last graph


def graph_shape(model: LanguageModel, rows: Sequence[Continuation]) -> DecoderShape:
    """A shape that is rounded up, so that few occur. It depends on `rows` alone, so a resumed run has the same."""
    batch_size = _next_power_of_two(len(rows))
    token_budget = _next_power_of_two(max(MIN_TOKEN_BUDGET, *(row.max_new_tokens for row in rows)))
    # A recurrent state can't take a rejected token back.
    step_tokens = 1 if model.recurrent_blocks else max(1, TOKENS_PER_STEP // batch_size)
    small = DecoderShape.fitting(rows, batch_size, step_tokens, token_budget, SMALL_CAPACITY)
    if small.kv_capacity == SMALL_CAPACITY:
        return small
    return DecoderShape.fitting(rows, batch_size, step_tokens, token_budget, CAPACITY_BUCKET)


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()

"""Decoding in a CUDA graph. A step is bound by reading the weights, so it always runs 16 tokens: rows, or guesses."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from s3t.engine.block import Block
from s3t.engine.cuda.attention import CHUNK, attend_in_chunks, join_chunks
from s3t.engine.cuda.capturing import Capturer, Pool, Replay
from s3t.engine.cuda.compiling import Compiler, any_length
from s3t.engine.decoding import (
    BlockInputs,
    Decoder,
    DecoderShape,
    Layers,
    Start,
    buffers_like,
    by_token,
    write_keys_values,
)
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, Update

TOKENS_PER_STEP = 16
LEAST_ROOM = 64
SMALL_CAPACITY, CAPACITY_BUCKET = 1024, 4096
LONGEST_BURST = 4  # the host can't see that answers have ended during one, so a longer one would waste steps

Halves = tuple[Callable[..., Any], Callable[..., Any]]


class FewRowsUpdate(Update):
    """For a decoding step, where a matrix kernel takes longer to start than to run."""

    def low_rank(self, rows: Tensor) -> Tensor:
        """Compiled, a sum of products is one small kernel for all the layers that share an input."""
        if not torch.compiler.is_compiling():
            return super().low_rank(rows)
        by_layer = rows.view(-1, *rows.shape[-2:]).transpose(0, 1)  # tokens × n × in_features
        a = torch.unflatten(self.a.T, 0, (by_layer.shape[1], -1))  # n × rank × in_features
        return (by_layer[:, :, None].float() * a).sum(-1).flatten(1).to(rows.dtype)


def _finish(block: Block, inputs: BlockInputs, outputs: Tensor, log_totals: Tensor, *carried: Tensor) -> Tensor:
    attended = by_token(join_chunks(outputs, log_totals), block.group)
    return block.finish(inputs.hidden, attended, inputs.positions, inputs.updates, *carried)


def compile_halves(compiler: Compiler) -> Halves:
    """A block's work in a decoding step, before and after its attention."""
    return compiler(write_keys_values), compiler(_finish)


class GraphDecoder(Decoder):
    """Its first step runs as usual and is then captured. Each later one is a single launch."""

    def __init__(self, graphs: "Graphs", lora: Lora, shape: DecoderShape) -> None:
        super().__init__(graphs.model, lora, shape, graphs.buffers)
        self.updates = [{name: FewRowsUpdate(**vars(each)) for name, each in own.items()} for own in self.updates]
        self._before, self._after = graphs.halves
        self._capturer, self._pool = graphs.capturer, graphs.pool
        self._replay: Replay | None = None

    def bursts(self) -> Iterator[int]:
        """Short at first, since most answers to a benchmark are."""
        return chain([1, 2], repeat(LONGEST_BURST))

    def advance(self) -> Tensor:
        """The logits are overwritten by the next step."""
        if self._pool is None or (self._replay is None and self._capturer.has_failed):
            return self.step()
        with torch.cuda.device(self.model.device):
            if self._replay:
                return self._replay()
            logits, self._replay = self._capturer.run_and_capture(self.step, self._pool)
        return logits

    def shaped(self, bias: Tensor) -> Tensor:
        """Chunks × 1 × rows × CHUNK."""
        return torch.unflatten(bias, 1, (-1, CHUNK)).transpose(0, 1)[:, None].contiguous()

    def block(
        self,
        block: Block,
        inputs: BlockInputs,
        extras: Sequence[Tensor],
        buffers: Sequence[Tensor],
        slots: Tensor,
        bias: Tensor,
    ) -> Tensor:
        """Two compiled halves around the attention. Neither depends on the capacity."""
        any_length(*buffers)
        queries, *carried = self._before(block, inputs, buffers, slots)
        keys, values = (each[: self.shape.capacity] for each in buffers)
        chunks = attend_in_chunks(queries, keys, values, block.scale, bias)
        any_length(*chunks)
        output: Tensor = self._after(block, inputs, *chunks, *carried, *extras)
        return output


class Graphs:
    """The decoders of one model. They share the KV buffers, a memory pool, and a copy of each kind of `Lora`.

    Each is captured once and kept, and `graph_shape` rounds to few shapes. Only larger KV buffers make them start
    over, which can happen once for each `CAPACITY_BUCKET` of the longest prompt.
    """

    def __init__(self, model: LanguageModel, halves: Halves, capturer: Capturer) -> None:
        self.model = model
        self.halves = halves
        self.capturer = capturer
        self.buffers: Layers = ()
        self.pool: Pool | None = None
        """None on a CPU, where nothing is captured."""
        self._decoders: dict[Hashable, GraphDecoder] = {}
        self._loras: dict[Hashable, Lora] = {}

    @torch.no_grad()
    def decoder(self, lora: Lora, starts: Sequence[Start]) -> GraphDecoder:
        """A graph reads fixed addresses, so `lora` is copied to them."""
        shape, kind = graph_shape(self.model, starts), lora.kind
        if not self.buffers or len(self.buffers[0][0]) < shape.capacity:
            self._start_over(starts[0].trace.keys_values, max(shape.capacity, CAPACITY_BUCKET))
        if kind not in self._loras:
            self._loras[kind] = lora.clone()
        for kept, new in zip(self._loras[kind].tensors(), lora.tensors(), strict=True):
            kept.copy_(new)
        key = kind, shape, starts[0].sampling is not None
        if key not in self._decoders:
            self._decoders[key] = GraphDecoder(self, self._loras[kind], shape)
        return self._decoders[key]

    def _start_over(self, like: Layers, capacity: int) -> None:
        self._decoders.clear()
        self.buffers = ()  # freed before the larger ones are made
        self.buffers = buffers_like(like, capacity)
        if self.model.device.type == "cuda":
            self.pool = torch.cuda.graph_pool_handle()  # the old one has ended with its last graph


def graph_shape(model: LanguageModel, starts: Sequence[Start]) -> DecoderShape:
    """Rounded up, so that few shapes occur. It depends on `starts` alone, so a resumed run rounds as the first did."""
    rows = _power_of_two(len(starts))
    room = _power_of_two(max(LEAST_ROOM, *(start.limit for start in starts)))
    width = 1 if model.recurrent_blocks else max(1, TOKENS_PER_STEP // rows)
    small = DecoderShape.fitting(starts, rows, width, room, SMALL_CAPACITY)
    if small.capacity == SMALL_CAPACITY:
        return small
    return DecoderShape.fitting(starts, rows, width, room, CAPACITY_BUCKET)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()

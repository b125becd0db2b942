"""Decoding in a CUDA graph. A step is bound by reading the weights, so it always runs 16 tokens: rows, or guesses."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from s3t.engine.block import Block
from s3t.engine.cuda.attention import CHUNK, attend_in_chunks, join_chunks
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
from s3t.engine.lora import NO_LORA, Lora, Update

TOKENS_PER_STEP = 16
LEAST_ROOM, CAPACITY_BUCKET = 64, 1024
MOST_GRAPHS = 16
LONGEST_BURST = 4  # the host can't see that answers have ended during one, so a longer one would waste steps

Halves = tuple[Callable[..., Any], Callable[..., Any]]


class FewRowsUpdate(Update):
    """For a decoding step, where a matrix kernel takes longer to start than to run."""

    def low_rank(self, rows: Tensor) -> Tensor:
        """Compiled, a sum of products is one small kernel for all the layers that share an input."""
        if not torch.compiler.is_compiling():
            return super().low_rank(rows)
        return (rows[:, None].float() * self.a.T).sum(-1).to(rows.dtype)


def _finish(block: Block, inputs: BlockInputs, outputs: Tensor, log_totals: Tensor, *carried: Tensor) -> Tensor:
    attended = by_token(join_chunks(outputs, log_totals), block.group)
    return block.finish(inputs.hidden, attended, inputs.positions, inputs.updates, *carried)


def compile_halves(compiler: Compiler) -> Halves:
    """A block's work in a decoding step, before and after its attention."""
    return compiler(write_keys_values), compiler(_finish)


class GraphDecoder(Decoder):
    """Its first step runs as usual and is then captured. Each later one is a single launch."""

    def __init__(self, model: LanguageModel, lora: Lora, shape: DecoderShape, buffers: Layers, halves: Halves) -> None:
        super().__init__(model, lora, shape, buffers)
        self.updates = [{name: FewRowsUpdate(**vars(each)) for name, each in own.items()} for own in self.updates]
        self._before, self._after = halves
        self._graph: torch.cuda.CUDAGraph | None = None

    def bursts(self) -> Iterator[int]:
        """Short at first, since most answers to a benchmark are."""
        return chain([1, 2], repeat(LONGEST_BURST))

    def advance(self) -> Tensor:
        """The logits are overwritten by the next step."""
        if self.model.device.type != "cuda":
            return self.step()
        with torch.cuda.device(self.model.device):
            if self._graph is None:
                return self._step_and_capture()
            self._graph.replay()
        return self._logits

    def _step_and_capture(self) -> Tensor:
        graph, stream = torch.cuda.CUDAGraph(), _capture_stream(self.model.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            logits = self.step()
            graph.capture_begin(capture_error_mode="thread_local")  # other threads go on pinning and copying
            try:
                self._logits = self.step()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        self._graph = graph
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
    """The decoders of one model, by shape. They share the buffers for keys and values, and a copy of the `Lora`."""

    def __init__(self, model: LanguageModel, halves: Halves) -> None:
        self.model, self.halves = model, halves
        self._decoders: dict[tuple[DecoderShape, bool], GraphDecoder] = {}
        self._buffers: Layers = ()
        self._lora = NO_LORA

    @torch.no_grad()
    def decoder(self, lora: Lora, starts: Sequence[Start]) -> GraphDecoder:
        """A graph reads fixed addresses, so `lora` is copied to them."""
        rows = _power_of_two(len(starts))
        room = _power_of_two(max(LEAST_ROOM, *(start.limit for start in starts)))
        width = 1 if self.model.recurrent_blocks else max(1, TOKENS_PER_STEP // rows)
        shape = DecoderShape.fitting(starts, rows, width, room, CAPACITY_BUCKET)
        if lora.kind != self._lora.kind:
            self._decoders.clear()
            self._lora = lora.clone()
        for kept, new in zip(self._lora.tensors(), lora.tensors(), strict=True):
            kept.copy_(new)
        if not self._buffers or len(self._buffers[0][0]) < shape.capacity:
            self._decoders.clear()
            self._buffers = ()  # freed before the larger ones are made
            self._buffers = buffers_like(starts[0].trace.keys_values, shape.capacity)
        key = shape, starts[0].sampling is not None
        decoder = self._decoders.pop(key, None) or GraphDecoder(
            self.model, self._lora, shape, self._buffers, self.halves
        )
        self._decoders = dict([*self._decoders.items(), (key, decoder)][-MOST_GRAPHS:])
        return decoder


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()

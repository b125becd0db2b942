"""The step of `decoding.Decoder`, compiled and captured in a CUDA graph.

A step's time goes into reading the weights, so it always runs 16 tokens. Those that the batch doesn't fill are
speculative: one answer gets 15 of them, and 16 answers get none.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from s3t.engine.attention import round_up
from s3t.engine.block import Block, BlockInputs
from s3t.engine.cuda.attention import KV_CHUNK, attend_in_chunks, join_chunks
from s3t.engine.cuda.compiling import Compiler, mark_dynamic_length
from s3t.engine.decoding import Continuation, Decoder, DecoderShape, allocate_kv_buffers, finish_block, write_kv
from s3t.engine.kv_cache import LayerKV
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, LoraDelta
from s3t.garbage import no_garbage_collection
from s3t.messages import first_line, log

TOKENS_PER_STEP = 16
MIN_TOKEN_BUDGET = 64
SMALL_CAPACITY = 1024  # KV slots
CAPACITY_BUCKET = 4096  # larger capacities are multiples of this
MAX_SYNC_INTERVAL = 4  # steps. The host can't see answers end between syncs, so a longer one would waste steps.

Replay = Callable[[], Tensor]
"""Runs the captured work again. The next replay of any graph may overwrite the tensor that it returns."""
Pool = Any  # what `torch.cuda.graph_pool_handle` returns, whose type is private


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
    block: Block, inputs: BlockInputs, chunk_outputs: Tensor, log_sum_exps: Tensor, gate: Tensor | None
) -> Tensor:
    return finish_block(block, inputs, join_chunks(chunk_outputs, log_sum_exps), gate)


class GraphDecoder(Decoder):
    """A decoder whose first step runs as usual and is then captured. Each later one is a single launch."""

    def __init__(self, owner: "GraphDecoders", lora: Lora, shape: DecoderShape) -> None:
        super().__init__(owner.model, lora, shape, owner.kv_buffers)
        self.deltas = [
            {name: FewRowsDelta(delta.a, delta.b, delta.mask) for name, delta in block_deltas.items()}
            for block_deltas in self.deltas
        ]
        self._compiler = owner.compiler
        self._capturer = owner.capturer
        self._pool = owner.pool
        self._replay: Replay | None = None

    def sync_intervals(self) -> Iterator[int]:
        return chain([1, 2], repeat(MAX_SYNC_INTERVAL))  # short at first, since most answers are short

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
        self, block: Block, inputs: BlockInputs, buffers: LayerKV, slots: Tensor, bias: Tensor
    ) -> Tensor:
        """Neither compiled half depends on the KV capacity."""
        mark_dynamic_length(*buffers)
        queries, gate = self._compiler.run(write_kv, block, inputs, buffers, slots)
        keys, values = buffers.first(self.shape.kv_capacity)  # shared buffers may be longer
        chunk_outputs, log_sum_exps = attend_in_chunks(queries, keys, values, block.scale, bias)
        mark_dynamic_length(chunk_outputs, log_sum_exps)
        return self._compiler.run(_join_and_finish, block, inputs, chunk_outputs, log_sum_exps, gate)


class GraphDecoders:
    """The decoders of one model. They share the KV buffers, a memory pool, and a copy of each kind of `Lora`.

    Each is captured once and kept, and `graph_shape` rounds to few shapes. Only larger KV buffers make them start
    over, which can happen once for each `CAPACITY_BUCKET` of the longest prompt.
    """

    def __init__(self, model: LanguageModel, compiler: Compiler, capturer: "Capturer") -> None:
        self.model = model
        self.compiler = compiler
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

        is_sampling = rows[0].answer.sampling is not None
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
    shape = DecoderShape.fitting(rows, batch_size, step_tokens, token_budget)
    multiple = SMALL_CAPACITY if shape.kv_capacity <= SMALL_CAPACITY else CAPACITY_BUCKET
    return shape._replace(kv_capacity=round_up(shape.kv_capacity, multiple))


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


# Capturing a graph, and leaving the process sound when that fails


class Capturer:
    """Captures a model's graphs. After one failure it says so, and captures no more."""

    def __init__(self) -> None:
        self.has_failed = False

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """The default stream can't be captured. This one is kept, since cuBLAS holds a workspace for each that it sees.

        Models don't share one, since destroying a graph frees its stream's workspace (pytorch/pytorch#193402).
        """
        return torch.cuda.Stream()

    def run_and_capture(self, work: Callable[[], Tensor], pool: Pool) -> tuple[Tensor, Replay | None]:
        """Run `work` once as usual, which compiles it and lets cuBLAS make its workspace, and then capture it.

        Graphs that never run at the same time may share a memory `pool`. The replay is None if the capture failed.
        """
        stream = self._stream
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = work()
            try:
                replay = _capture(work, pool)
            except Exception as error:  # the work itself has just run, so this is about capturing it
                replay = None
                self._fail(error)
        torch.cuda.current_stream().wait_stream(stream)
        return result, replay

    def _fail(self, error: Exception) -> None:
        self.has_failed = True
        log.debug("A capture failed.", exc_info=error)
        log.warning("A CUDA graph can't be captured (%s). Decoding goes on without it, more slowly.", first_line(error))


def _capture(work: Callable[[], Tensor], pool: Pool) -> Replay:
    # A graph's memory must come fresh from the driver, and the allocator can't give any back during a capture.
    torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    with no_garbage_collection():  # a collection could destroy an old graph, which CUDA forbids during a capture
        graph.capture_begin(pool, capture_error_mode="thread_local")  # other threads go on pinning and copying
        try:
            result = work()
        except BaseException:
            with suppress(RuntimeError):  # it would hide the cause
                _end_capture(graph, pool)
            raise
        _end_capture(graph, pool)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _end_capture(graph: torch.cuda.CUDAGraph, pool: Pool) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        _leave_capture_mode(pool)
        raise


def _leave_capture_mode(pool: Pool) -> None:
    """If CUDA rejects a capture, torch 2.11 goes on as if it were still under way.

    Its allocator then never frees cached memory, and its random generator refuses to draw.
    """
    device = torch.cuda.current_device()
    with suppress(RuntimeError):  # later versions have left the pool already
        torch._C._cuda_endAllocateToPool(device, pool)
        torch._C._cuda_releasePool(device, pool)
    # Only the end of a capture resets the generator.
    trivial = torch.cuda.CUDAGraph()
    counter = torch.zeros((), device=device)
    trivial.capture_begin(capture_error_mode="thread_local")
    counter += 1
    trivial.capture_end()

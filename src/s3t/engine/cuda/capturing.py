"""Capturing CUDA graphs, and leaving the process sound when a capture fails."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from s3t.garbage import no_garbage_collection
from s3t.messages import first_line, log

Replay = Callable[[], Tensor]
"""Runs the captured work again. The next replay of any graph may overwrite the tensor that it returns."""
Pool = Any  # what `torch.cuda.graph_pool_handle` returns, whose type is private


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

"""Keeping a device busy: copies to it that don't make the host wait, and inputs that background threads prepare."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from s3t.storage.cache import Tensors


def device_of(module: nn.Module) -> torch.device:
    """Where a module computes. Under a device map, its weights may rest elsewhere."""
    for part in module.modules():
        accelerate_hook = getattr(part, "_hf_hook", None)
        device = getattr(accelerate_hook, "execution_device", None)
        if device is not None:
            return torch.device(device)
    return next(module.parameters()).device


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor in page-locked memory, which a GPU can copy from while it works on something else."""
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue the copy to a GPU behind its work. A plain `to` would wait for that work to end."""
    return pinned(tensor, device).to(device, non_blocking=device.type == "cuda")


def to_model(tensors: Tensors, model: Any) -> Tensors:
    """Move the tensors to the model's device, with pixels in its dtype."""
    return {key: to_device(value, model.device) for key, value in with_model_dtype(tensors, model).items()}


def with_model_dtype(tensors: Tensors, model: Any) -> Tensors:
    """Cast the pixels. Ids, grids and times keep their own dtypes."""
    return {key: value.to(model.dtype) if key.startswith("pixel_values") else value for key, value in tensors.items()}


def background_threads(count: int, name: str, cores_each: int = 1) -> ThreadPoolExecutor:
    """A pool whose threads use only `cores_each` for PyTorch's work.

    Each would otherwise start an OpenMP team as large as the machine, which slows the model's even while idle.
    """

    def limit_openmp() -> None:
        torch.get_num_threads()  # PyTorch sets a thread's number at its first use, so that must come first
        with suppress(AttributeError, OSError, TypeError):  # `torch.set_num_threads` would change other threads' too
            ctypes.CDLL(None).omp_set_num_threads(cores_each)

    return ThreadPoolExecutor(count, name, initializer=limit_openmp)


Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class Prefetcher(Generic[Key, T]):
    """Keeps the first `depth` of the expected inputs prepared, which bounds the memory that they take."""

    def __init__(self, prepare: Callable[[Key], T], workers: int, depth: int) -> None:
        self._prepare = prepare
        self._depth = depth
        cores_each = max(1, torch.get_num_threads() // (2 * workers))  # half of them stay with the model
        self._threads = background_threads(workers, "s3t-prefetch", cores_each)
        self._expected: dict[Key, Future[T] | None] = {}  # in order. None is for one that hasn't been started.

    def prefetch(self, keys: Sequence[Key]) -> None:
        """Replace the list of inputs to come. Work on those that stay on it is kept."""
        before = self._expected
        self._expected = {key: before.get(key) for key in keys}
        for key, future in before.items():
            if future and key not in self._expected:
                future.cancel()
        self._top_up()

    def take(self, key: Key) -> T | None:
        """Wait for the input. None if it wasn't expected or has failed: the caller then prepares it itself."""
        future = self._expected.pop(key, None)
        self._top_up()
        if future is None or future.exception() is not None:
            return None
        return future.result()

    def _top_up(self) -> None:
        for key, future in list(islice(self._expected.items(), self._depth)):
            if future is None:
                self._expected[key] = self._threads.submit(self._prepare, key)

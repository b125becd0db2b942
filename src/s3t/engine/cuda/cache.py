"""The feature cache as a GPU needs it: in memory as far as it fits, and written to disk in the background."""

import os
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from s3t.engine.threads import background_threads
from s3t.storage.cache import Cache, Tensors, gigabytes

MAX_PENDING_WRITES = 256  # a disk that can't keep up then slows the job, rather than fill its memory
SHARE_OF_SPARE_MEMORY = 0.25


class _PendingWrite(NamedTuple):
    tensors: Tensors
    copied: torch.cuda.Event | None
    """The tensors hold their values only after this."""
    written: Future[None]


class BackgroundCache(Cache):
    """When its memory is full it keeps what it has, since in epochs evicting the oldest would miss every time."""

    def __init__(self, enabled: bool = True) -> None:
        super().__init__(enabled)
        self._free_bytes = gigabytes("S3T_MEMORY_CACHE_GB", SHARE_OF_SPARE_MEMORY * _spare_memory() / 1e9)
        self._in_memory: dict[str, Tensors] = {}
        self._pending: dict[str, _PendingWrite] = {}
        self._writer = background_threads(1, "s3t-cache")

    def get(self, key: str) -> Tensors | None:
        """The tensors may be shared, so the caller must not change them."""
        if pending := self._pending.get(key):
            if pending.copied:
                pending.copied.synchronize()
            return pending.tensors
        if key in self._in_memory:
            return self._in_memory[key]
        tensors = super().get(key)
        if tensors is not None:
            self._keep_in_memory(key, tensors)
        return tensors

    def put(self, key: str, tensors: Tensors) -> None:
        """Queue a copy to the host behind the device's work, and return without waiting for it."""
        if not self.enabled:
            return
        on_host = {name: tensor.detach().to("cpu", non_blocking=tensor.is_cuda) for name, tensor in tensors.items()}
        gpus = [tensor.device for tensor in tensors.values() if tensor.is_cuda]
        copied = torch.cuda.current_stream(gpus[0]).record_event() if gpus else None
        written = self._writer.submit(self._write, key, on_host, copied)
        self._pending[key] = _PendingWrite(on_host, copied, written)
        self.flush(leave=MAX_PENDING_WRITES)

    def flush(self, leave: int = 0) -> None:
        """Wait until at most `leave` entries are still to be written."""
        for key, pending in list(self._pending.items()):
            if len(self._pending) <= leave and not pending.written.done():
                return
            pending.written.result()
            self._pending.pop(key, None)

    def _write(self, key: str, tensors: Tensors, copied: torch.cuda.Event | None) -> None:
        if copied:
            copied.synchronize()
        self._keep_in_memory(key, tensors)
        super().put(key, tensors)

    def _keep_in_memory(self, key: str, tensors: Tensors) -> None:
        size = sum(tensor.nbytes for tensor in tensors.values())
        if size <= self._free_bytes and key not in self._in_memory:
            self._free_bytes -= size
            self._in_memory[key] = {name: tensor.clone() for name, tensor in tensors.items()}  # out of pinned memory


def _spare_memory() -> float:
    """This process's share of the free memory, within any limit that Slurm or a container has set."""
    limits = [int(psutil.virtual_memory().available)]
    with suppress(OSError):
        own_cgroup = Path("/proc/self/cgroup").read_text().rpartition(":/")[2].strip()
        own_folder = Path("/sys/fs/cgroup", own_cgroup)
        for folder in (own_folder, *own_folder.parents):
            file = folder / "memory.max"
            limit = file.read_text().strip() if file.exists() else "max"
            if limit.isdecimal():
                limits.append(int(limit))
    return min(limits) / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))

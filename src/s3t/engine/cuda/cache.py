"""The feature cache as a GPU needs it: in memory as far as it fits, and written to disk in the background."""

import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from s3t.engine.devices import background_threads
from s3t.processes import LOCAL_JOBS
from s3t.storage.cache import Cache, Tensors, gigabytes

MAX_PENDING_WRITES = 256  # a disk that can't keep up then slows the job, rather than fill its memory
SHARE_OF_SPARE_MEMORY = 0.25


class _PendingWrite(NamedTuple):
    tensors: Tensors
    copied: torch.cuda.Event | None
    """The tensors hold their values only after this."""
    written: Future[None]


class BackgroundCache(Cache):
    """Memory keeps an entry from its second use on, since an evaluation uses each only once.

    When memory is full it keeps what it has, since in epochs evicting the oldest would miss every time.
    """

    def __init__(self, enabled: bool = True) -> None:
        super().__init__(enabled)
        self._free_bytes = gigabytes("S3T_MEMORY_CACHE_GB", SHARE_OF_SPARE_MEMORY * _spare_memory() / 1e9)
        self._in_memory: dict[str, Tensors] = {}
        self._used_once: set[str] = set()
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
        if key not in self._used_once:
            self._used_once.add(key)
            return
        size = sum(tensor.nbytes for tensor in tensors.values())
        if size <= self._free_bytes and key not in self._in_memory:
            self._free_bytes -= size
            self._in_memory[key] = {name: tensor.clone() for name, tensor in tensors.items()}  # out of pinned memory


def _spare_memory() -> float:
    """This process's share of the free memory, within any limit that Slurm or a container has set."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) * int(os.environ.get(LOCAL_JOBS, "1"))
    return min([int(psutil.virtual_memory().available), *_cgroup_limits()]) / processes


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's control groups and their parents, in version 1 or 2."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for file in (root / "sys/fs/cgroup" / controllers / each / name for each in (own, *own.parents)):
                if file.exists() and (limit := file.read_text().strip()).isdecimal():
                    yield int(limit)

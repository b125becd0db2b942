"""Tensors on disk, by a hash of everything that they depend on. Jobs can share it, and it is safe to delete."""

import atexit
import os
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import Timeout

from s3t.messages import S3TError, log
from s3t.storage.files import remove, staged
from s3t.storage.folders import cache_dir
from s3t.storage.locking import locked

if TYPE_CHECKING:  # `s3t cache` shouldn't wait for torch
    from torch import Tensor

Tensors = dict[str, "Tensor"]

SUFFIX = ".s3t1"  # the format's version: a CRC-32 of key and content, then a safetensors file
CHECKSUM_BYTES = 4
COMPILED = "compiled"  # the folder in which compiled kernels are kept between runs
DEFAULT_CAP_GB = 50
RETRY_SECONDS = 60  # before a full cache looks for room again
DISK_RESERVE = 2 * 10**9  # checkpoints matter more than the cache

_held_until_exit = ExitStack()
atexit.register(_held_until_exit.close)


def gigabytes(variable: str, default: float) -> int:
    """Read an environment variable that counts gigabytes, and return it in bytes."""
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise S3TError(f"{variable} must be a number of gigabytes, not '{text}'.")


def cap_bytes() -> int:
    """The most that the cache may hold on disk."""
    return gigabytes("S3T_CACHE_GB", DEFAULT_CAP_GB)


@cache
def own_compiler_dir() -> Path:
    """Claim a folder for compiled kernels that no other living process has. Later processes take it over.

    Triton can crash when processes share its cache on a network disk.
    """
    for number in count():
        folder = cache_dir() / COMPILED / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            _held_until_exit.enter_context(locked(folder / "lock", wait_seconds=0))
            break
    return folder


class CacheUsage(NamedTuple):
    entries: int
    bytes: int


class _Entry(NamedTuple):
    used_at: int
    size: int
    path: Path


class Cache:
    """When full, it evicts only what this job hasn't used. Epochs would make plain LRU miss every time."""

    def __init__(self, enabled: bool = True) -> None:
        self.folder = cache_dir()
        self.cap = cap_bytes()
        self.enabled = enabled
        self._opened_at = time.time_ns()
        self._allowance = 0  # bytes that may be written before looking at the folder again
        self._retry_at = 0.0

    def get(self, key: str) -> Tensors | None:
        """Read an entry, or return None if it is missing. A damaged one is deleted, and counts as missing."""
        if not self.enabled:
            return None
        try:
            with self._path(key).open("rb") as file:
                checksum = file.read(CHECKSUM_BYTES)
                content = file.read()
        except OSError:
            return None
        if checksum != _checksum(key, content):
            log.warning("A damaged cache entry will be recomputed: %s", self._path(key))
            with suppress(OSError):
                self._path(key).unlink()
            return None
        from safetensors.torch import load

        self._touch(key)
        return load(content)

    def put(self, key: str, tensors: Tensors) -> None:
        """Store an entry, if there is room. A cache that can't be written only warns."""
        if not self.enabled:
            return
        from safetensors.torch import save

        content = save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
        try:
            if self._reserve(CHECKSUM_BYTES + len(content)):
                with staged(self._path(key), durable=False) as draft, draft.open("wb") as file:
                    file.writelines([_checksum(key, content), content])
                self._touch(key)
        except OSError as error:
            if self.cap:
                log.warning("Can't write to the cache in %s (%s). Going on without adding to it.", self.folder, error)
            self.cap = self._allowance = 0

    def remember(self, key: str, compute: Callable[[], Tensors]) -> Tensors:
        """Read an entry, or compute and store it if it is missing."""
        tensors = self.get(key)
        if tensors is None:
            tensors = compute()
            self.put(key, tensors)
        return tensors

    def flush(self) -> None:
        """Wait until every entry is on disk."""

    def usage(self) -> CacheUsage:
        """Measure the folder, so that other jobs' entries count too."""
        entries = self._entries()
        return CacheUsage(len(entries), sum(entry.size for entry in entries))

    def clear(self) -> None:
        """Delete the entries and the compiled kernels, and no other file in the folder."""
        for entry in self._entries():
            entry.path.unlink(missing_ok=True)
        remove(self.folder / COMPILED)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}{SUFFIX}"

    def _touch(self, key: str) -> None:
        now = time.time_ns()  # the file system's own clock can lag ours
        with suppress(OSError):
            os.utime(self._path(key), ns=(now, now))

    def _entries(self) -> list[_Entry]:
        """Every entry on disk, the least recently used first."""
        entries = []
        for path in self.folder.glob(f"??/*{SUFFIX}"):
            with suppress(FileNotFoundError):
                stat = path.stat()
                entries.append(_Entry(stat.st_mtime_ns, stat.st_size, path))
        return sorted(entries)

    def _reserve(self, size: int) -> bool:
        """Whether `size` bytes may be written. Listing the folder is slow, so room is made for many entries at once."""
        if size > self.cap:
            return False
        if size > self._allowance and time.monotonic() >= self._retry_at:
            self._allowance = self._make_room(max(size, self.cap // 50))
            if size > self._allowance:
                self._retry_at = time.monotonic() + RETRY_SECONDS
        if size > self._allowance:
            return False
        self._allowance -= size
        return True

    def _make_room(self, wanted: int) -> int:
        """Evict old entries until `wanted` bytes are free, and return how many of those there are."""
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = self._entries()
        below_cap = self.cap - sum(entry.size for entry in entries)
        free_on_disk = shutil.disk_usage(self.folder).free - DISK_RESERVE
        room = min(below_cap, free_on_disk)
        for entry in entries:
            if room >= wanted or entry.used_at >= self._opened_at:
                break
            entry.path.unlink(missing_ok=True)
            room += entry.size
        return min(room, wanted)


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES)

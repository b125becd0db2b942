"""The processes of a job started by `accelerate launch` or `torchrun`. A single process is a job of one.

They wait for each other in a Gloo group of their own, which has no time limit and notices when one has died. NCCL,
which gives up after ten minutes, is entered only once all have arrived.
"""

import atexit
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed.nn  # imported after a group starts, its default arguments would keep that group alive
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor

from s3t.messages import S3TError
from s3t.storage.files import write_text
from s3t.storage.folders import lock_folder
from s3t.storage.locking import Claim, claim_on, writing_under

T = TypeVar("T")
FAILURE = ".s3t-failure"
PATIENCE = timedelta(days=20)


class _PeerFailed(S3TError):
    """Another process stopped first, so this one has no failure of its own to note."""


LOCAL_JOBS = "S3T_LOCAL_JOBS"  # the environment variable that says how many of a study's workers share this machine


def world_size() -> int:
    """How many processes the launcher started, without joining them."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def _join(device: str) -> int:
    """Join the job's process group, starting it if need be, and return this process's rank."""
    already_started = torch.distributed.is_initialized()
    state = PartialState(cpu=device == "cpu" or not torch.cuda.is_available())
    if state.backend == "gloo" and not already_started:
        # A Gloo thread that is still freeing tensors when Python shuts down aborts the process.
        # NCCL's group stays open: closing it waits for the other ranks, which would hang one that has failed.
        atexit.register(state.destroy_process_group)
    return int(state.process_index)


@cache
def _waiting_room() -> Callable[[], Any]:
    """The Gloo group in which processes wait. It is held weakly, so that it ends when PyTorch's others do."""
    group = weakref.ref(torch.distributed.new_group(backend="gloo", timeout=PATIENCE))

    @atexit.register
    def close() -> None:
        if torch.distributed.is_initialized() and group():
            torch.distributed.destroy_process_group(group())

    return group


class Processes:
    """The few collectives that training and evaluation need. With one process they cost nothing."""

    def __init__(self, device: str = "auto") -> None:
        self.count = world_size()
        self.rank = _join(device) if self.count > 1 else 0
        self._group = _waiting_room() if self.count > 1 else lambda: None
        self._failure: Path | None = None

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes shared files."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank, on every process."""
        if self.count == 1:
            return [value]
        values = [value] * self.count
        try:
            torch.distributed.all_gather_object(values, value, self._group())
        except RuntimeError:
            note = self._failure
            cause = note.read_text("utf-8") if note and note.exists() else "Another process has ended."
            raise _PeerFailed(f"Process {self.rank} stops too. {cause}") from None
        return values

    def sum_in_place(self, tensors: list[Tensor]) -> None:
        """Sum each tensor over all processes, with one all-reduce."""
        if self.count > 1:
            self.gather(None)  # a barrier without NCCL's time limit
            total = reduce(torch.cat([tensor.flatten() for tensor in tensors]), "sum")
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def on_main(self, work: Callable[[], T]) -> T:
        """Do `work` once. Every process gets its result, or its error."""
        outcome: T | S3TError | None = None
        if self.is_main:
            try:
                outcome = work()
            except S3TError as error:
                outcome = S3TError(str(error))
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, S3TError):
            raise outcome
        return outcome  # type: ignore[return-value]

    @contextmanager
    def lock_folder(self, folder: Path, kind: str) -> Iterator[Path]:
        """Lock an output folder in the main process, for them all. One that fails leaves its message there."""

        def take() -> Claim | None:
            stack.enter_context(lock_folder(folder, kind))
            (folder / FAILURE).unlink(missing_ok=True)
            return claim_on(folder)

        with ExitStack() as stack:
            claim = self.on_main(take)
            if claim and not self.is_main:
                stack.enter_context(writing_under(claim))
            self._failure = folder / FAILURE
            try:
                yield folder
            except Exception as error:
                if self.count > 1 and not isinstance(error, _PeerFailed):
                    with suppress(OSError, S3TError):
                        write_text(self._failure, f"Process {self.rank} failed: {error or type(error).__name__}")
                raise

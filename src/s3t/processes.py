"""The processes of a job started by `accelerate launch` or `torchrun`. A single process is a job of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, reduce
from torch import Tensor

from s3t.errors import S3TError
from s3t.folders import claim

T = TypeVar("T")


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


class Processes:
    def __init__(self, device: str = "auto") -> None:
        self.count, self.rank = world_size(), 0
        if self.count > 1:
            self.rank = PartialState(cpu=device == "cpu" or not torch.cuda.is_available()).process_index

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank, on every process."""
        if self.count == 1:
            return [value]
        return list(gather_object([value]))

    def sum_in_place(self, tensors: list[Tensor]) -> None:
        if self.count > 1:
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
    def claim(self, folder: Path, kind: str) -> Iterator[Path]:
        with ExitStack() as stack:
            yield self.on_main(lambda: stack.enter_context(claim(folder, kind)))

"""Doing a study's pieces on this machine: in this process, or in workers. A failure stops only its dependants."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch

from s3t import log
from s3t.errors import Interrupted, S3TError
from s3t.processes import Processes
from s3t.settings import ModelSettings
from s3t.signals import deferred_signals
from s3t.studies.pieces import Piece
from s3t.studies.worker import Worker


class Handle(Protocol):
    """A piece that is under way."""

    def done(self) -> bool:
        """Whether it has ended, well or not."""

    def cancel(self) -> None:
        """Ask it to save and end."""


Slot = Callable[[Piece], Handle]
"""Starts a piece. It is given one at a time."""


def in_this_process(pieces: Sequence[Piece], processes: Processes) -> None:
    """One after another. Under a launcher the processes share each piece, and a failure ends them all."""
    failed: set[str] = set()
    for number, piece in enumerate(pieces, 1):
        processes.on_main(piece.prepare)
        if failed.intersection(piece.needs):
            failed.add(piece.name)
            continue
        log.info("[%d/%d] %s", number, len(pieces), piece.name)
        try:
            with piece.logged():
                piece.perform() if piece.kind in ("run", "evaluation") else processes.on_main(piece.perform)
        except Exception:
            if processes.count > 1:
                raise
            log.warning("%s failed: %s", piece.name, piece.failure)
            failed.add(piece.name)


def worker_slots(count: int, models: Sequence[ModelSettings]) -> list[Slot]:
    """One for each GPU at most, where there are GPUs."""
    if count < 1:
        raise S3TError("--workers must be at least 1.")
    gpus = 0 if all(each.device in ("cpu", "mps") for each in models) else torch.cuda.device_count()
    if not gpus:
        # Fewer threads would round differently, and so change the table. They must only not spin while they wait.
        return [partial(Worker, environment={"OMP_WAIT_POLICY": "PASSIVE"})] * count
    if any(each.device_map or ":" in each.device for each in models):
        raise S3TError("Each worker gets one GPU. Unset device_map and device, and choose with CUDA_VISIBLE_DEVICES.")
    if count > gpus:
        log.warning("There are %d GPUs, so there will be %d workers.", gpus, gpus)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = (visible.split(",") if visible else [str(number) for number in range(gpus)])[: min(count, gpus)]
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(names)))}
    return [partial(Worker, environment=threads | {"CUDA_VISIBLE_DEVICES": name.strip()}) for name in names]


def in_slots(pieces: Sequence[Piece], slots: Sequence[Slot]) -> None:
    """Start each piece once those that it needs are done. Runs go first, since they take longest."""
    waiting = {piece.name: piece for piece in sorted(pieces, key=lambda piece: piece.kind != "run")}
    running: dict[int, tuple[Piece, Handle]] = {}
    unmet, ended = set(waiting), 0
    for piece in pieces:
        piece.prepare()
    with deferred_signals() as signals:
        try:
            while not signals:
                for slot, (piece, handle) in list(running.items()):
                    if handle.done():
                        del running[slot]
                        announce(piece, ended := ended + 1, len(pieces))
                        unmet -= {piece.name} if piece.is_done else set()
                ready = [piece for piece in waiting.values() if unmet.isdisjoint(piece.needs)]
                for slot, piece in zip(sorted(set(range(len(slots))) - running.keys()), ready, strict=False):
                    log.info("Started %s. Log: %s", piece.name, piece.file("log"))
                    running[slot] = piece, slots[slot](waiting.pop(piece.name))
                if not running:
                    return
                time.sleep(0.1)
        finally:
            _stop([handle for _, handle in running.values()])
    raise Interrupted("Stopped, and every worker has ended. The same command resumes.", signals[0])


def announce(piece: Piece, number: int, total: int) -> None:
    """That a piece has ended, and how."""
    if piece.is_done:
        log.info("[%d/%d] Finished %s", number, total, piece.name)
    else:
        log.warning("[%d/%d] Not finished: %s", number, total, piece.name)


def _stop(handles: Sequence[Handle]) -> None:
    if handles:
        log.info("Waiting for %d workers to save. Ctrl-C again stops them at once.", len(handles))
    for handle in handles:
        handle.cancel()
    try:
        while not all(handle.done() for handle in handles):
            time.sleep(0.1)
    finally:
        for handle in handles:
            if isinstance(handle, Worker):
                handle.kill()

"""Doing a study's jobs on this machine: in this process, or in workers. A failure stops only its dependants."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch

from s3t.evaluation.records import RECORDS, Evaluation, is_part
from s3t.messages import Interrupted, S3TError, log
from s3t.processes import LOCAL_JOBS, Processes
from s3t.settings import ModelSettings
from s3t.signals import deferred_signals
from s3t.studies.jobs import StudyJob
from s3t.studies.worker import Worker

POLL_SECONDS = 0.1
FAR_FROM_THE_PAPER = 1.5  # points, which is about three times its spread between seeds


class Handle(Protocol):
    """A running job: a `Worker`, or a job of submitit's."""

    def done(self) -> bool:
        """Whether it has ended, well or not."""

    def cancel(self) -> None:
        """Ask it to save and end."""


Slot = Callable[[StudyJob], Handle]
"""A place for one job at a time, such as a GPU. Calling it starts the job."""


def run_in_this_process(jobs: Sequence[StudyJob], processes: Processes) -> None:
    """Run the jobs in order. Under a launcher the processes share each job, and a failure ends them all."""
    failed: set[str] = set()
    for number, job in enumerate(jobs, 1):
        processes.on_main(job.prepare)
        if failed.intersection(job.needs):
            failed.add(job.name)
            continue
        log.info("[%d/%d] %s", number, len(jobs), job.name)
        try:
            with job.logged():
                if job.uses_model:
                    job.perform()
                else:
                    processes.on_main(job.perform)
            processes.on_main(partial(_compare_with_the_paper, job))
        except Exception:
            if processes.count > 1:
                raise
            log.warning("%s failed: %s", job.name, job.failure)
            failed.add(job.name)


def worker_slots(count: int, models: Sequence[ModelSettings]) -> list[Slot]:
    """Slots for `count` workers. Where there are GPUs, each worker gets one to itself."""
    if count < 1:
        raise S3TError("--workers must be at least 1.")
    wants_gpu = any(settings.device not in ("cpu", "mps") for settings in models)
    gpu_count = torch.cuda.device_count() if wants_gpu else 0
    if not gpu_count:
        # Fewer threads would round differently, and so change the table. They must only not spin while they wait.
        return [partial(Worker, environment={"OMP_WAIT_POLICY": "PASSIVE", LOCAL_JOBS: str(count)})] * count

    if any(settings.device_map or ":" in settings.device for settings in models):
        raise S3TError("Each worker gets one GPU. Unset device_map and device, and choose with CUDA_VISIBLE_DEVICES.")
    if count > gpu_count:
        log.warning("There are %d GPUs, so there will be %d workers.", gpu_count, gpu_count)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [str(index) for index in range(gpu_count)]
    gpus = gpus[: min(count, gpu_count)]
    shared = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // len(gpus))), LOCAL_JOBS: str(len(gpus))}
    return [partial(Worker, environment=shared | {"CUDA_VISIBLE_DEVICES": gpu.strip()}) for gpu in gpus]


def run_in_slots(jobs: Sequence[StudyJob], slots: Sequence[Slot]) -> None:
    """Start each job once those that it needs are done.

    The base's evaluation goes first if the paper has a score for it. The runs come next, since they take longest.
    """
    for job in jobs:
        job.prepare()
    waiting = sorted(jobs, key=lambda job: (job.papers_score is None, job.kind != "run"))
    running: dict[int, tuple[StudyJob, Handle]] = {}  # by the slot's index
    not_done = {job.name for job in jobs}  # a job that fails stays here, so its dependants never start
    ended = 0
    with deferred_signals() as signals:
        try:
            while not signals:
                for index, (job, handle) in list(running.items()):
                    if handle.done():
                        del running[index]
                        ended += 1
                        announce_end(job, ended, len(jobs))
                        if job.is_done:
                            not_done.remove(job.name)

                free = [index for index in range(len(slots)) if index not in running]
                ready = [job for job in waiting if not_done.isdisjoint(job.needs)]
                for index, job in zip(free, ready, strict=False):
                    log.info("Started %s. Log: %s", job.name, job.file("log"))
                    waiting.remove(job)
                    handle = slots[index](job)
                    running[index] = (job, handle)

                if not running:
                    return
                time.sleep(POLL_SECONDS)
        finally:
            _stop([handle for _, handle in running.values()])
    raise Interrupted("Stopped, and every worker has ended. The same command resumes.", signals[0])


def announce_end(job: StudyJob, number: int, total: int) -> None:
    if job.is_done:
        log.info("[%d/%d] Finished %s", number, total, job.name)
        _compare_with_the_paper(job)
    else:
        log.warning("[%d/%d] Not finished: %s", number, total, job.name)


def _compare_with_the_paper(job: StudyJob) -> None:
    """Warn before hours of training if the base's score is far from the paper's, since the setup then differs."""
    if job.papers_score is None or is_part(summary := Evaluation.load(job.folder).summary):
        return
    scores = f"The base scores {summary['score']:.2f}, and the paper's scored {job.papers_score:.2f}."
    if abs(summary["score"] - job.papers_score) <= FAR_FROM_THE_PAPER:
        log.info("%s", scores)
        return
    log.warning(
        "%s That is far apart, so the clips, the model or the settings probably differ from the paper's. Look at the"
        " replies in %s. Ctrl-C stops the study, and the same command resumes it.",
        scores,
        job.folder / RECORDS,
    )


def _stop(handles: Sequence[Handle]) -> None:
    if handles:
        log.info("Waiting for %d workers to save. Ctrl-C again stops them at once.", len(handles))
    for handle in handles:
        handle.cancel()
    try:
        while not all(handle.done() for handle in handles):
            time.sleep(POLL_SECONDS)
    finally:
        for handle in handles:
            if isinstance(handle, Worker):
                handle.kill()

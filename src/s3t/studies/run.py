"""`s3t study`: recipes × seeds × evaluations. Each job resumes by itself, and all share the cache."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from s3t.backbones.hardware import choose_device
from s3t.messages import S3TError, log
from s3t.processes import Processes, world_size
from s3t.reports.tables import ResultTable
from s3t.storage.files import StrPath
from s3t.storage.folders import lock_folder, pin
from s3t.studies.forecast import StudyForecast, forecast
from s3t.studies.graph import Fingerprints, JobGraph
from s3t.studies.inputs import check_evaluations, fetch, fetch_model, find_inputs, take_fingerprints
from s3t.studies.jobs import SCRIPT_IN_WORKER, UNGUARDED_SCRIPT, StudyJob, locate_methods, unfinished
from s3t.studies.options import Study
from s3t.studies.results import write_study
from s3t.studies.scheduling import run_in_slots, run_in_this_process, worker_slots
from s3t.studies.slurm import Slurm

GPUS_FOR_TWO_SEEDS = 4


def study(
    plan: StrPath,
    out: StrPath,
    *,
    models: Sequence[str] | str = (),
    scale: str = "paper",
    clips: StrPath | None = None,
    data: Mapping[str, StrPath] | None = None,
    seeds: Sequence[int] = (),
    settings: Mapping[str, Any] | None = None,
    skip_missing: bool = False,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    wait: bool = True,
) -> ResultTable:
    """Run a shipped study or a YAML file, and write its table and report.

    `data` has benchmarks' folders by name, and real training clips under "footage". Below the `paper` scale,
    held-out StateGen clips stand in for a benchmark that isn't given. `settings` apply to every run.

    The jobs run in this process, in `workers` processes, or on a cluster with the `slurm` options. A machine with
    several GPUs gets a worker for each by default. Without `wait`, this returns the table so far once the jobs are
    submitted. If a job fails, all that doesn't depend on it is done before an `S3TError` names it.
    """
    if SCRIPT_IN_WORKER in sys.modules:  # an unguarded script would start its study again in every worker
        raise S3TError(UNGUARDED_SCRIPT)
    chosen = Study.from_arguments(
        plan,
        out,
        models=models,
        scale=scale,
        clips=clips,
        data=data,
        seeds=seeds,
        settings=settings,
        skip_missing=skip_missing,
    )
    folder = Path(out)
    cluster = None if slurm is None else Slurm(slurm)
    _check_how_to_run(cluster, workers, wait=wait)
    if workers is None and cluster is None:
        workers = _one_for_each_gpu(chosen)
    slots = [] if workers is None else worker_slots(workers, chosen.all_model_settings)
    if len(slots) >= GPUS_FOR_TWO_SEEDS and len(chosen.plan.seeds) == 1:
        log.info(
            "With %d workers, consider --seeds 0-1: the paper's scores vary by ±0.52 from seed to seed.", len(slots)
        )
    processes = Processes(chosen.settings.get("device", "auto"))

    uses_workers = cluster or slots
    own_methods = locate_methods(chosen.own_methods) if uses_workers and chosen.own_methods else {}
    fingerprints = processes.on_main(lambda: _fetch_inputs(chosen))
    graph = JobGraph(chosen, fingerprints, own_methods)
    jobs = list(graph.jobs.values())

    if cluster and not cluster.is_local:
        table = _run_on_slurm(graph, cluster, wait=wait)
    else:
        with processes.lock_folder(folder, "study"):
            processes.on_main(lambda: _pin(chosen))
            if cluster:
                slots = [cluster.local_slot(folder)] * (workers or 1)
            if slots:
                run_in_slots(unfinished(jobs), slots)
            else:
                run_in_this_process(jobs, processes)
            table = processes.on_main(lambda: write_study(graph))
    if wait:
        _raise_failures(unfinished(jobs), folder)
    return table


def dry_run_study(
    plan: StrPath,
    out: StrPath | None = None,
    *,
    models: Sequence[str] | str = (),
    scale: str = "paper",
    clips: StrPath | None = None,
    data: Mapping[str, StrPath] | None = None,
    seeds: Sequence[int] = (),
    settings: Mapping[str, Any] | None = None,
    skip_missing: bool = False,
    slurm: Mapping[str, Any] | None = None,
) -> StudyForecast:
    """Report what `study` would do with these arguments, what it would cost, and all that is missing."""
    with TemporaryDirectory() as empty:
        chosen = Study.from_arguments(
            plan,
            out or empty,
            models=models,
            scale=scale,
            clips=clips,
            data=data,
            seeds=seeds,
            settings=settings,
            skip_missing=skip_missing,
        )
        return forecast(chosen, Slurm(slurm).card if slurm is not None and chosen.wants_gpu else None)


def _check_how_to_run(cluster: Slurm | None, workers: int | None, *, wait: bool) -> None:
    if world_size() > 1 and (cluster or workers is not None):
        raise S3TError("--workers and --slurm start their own processes. Run them without a launcher.")
    uses_queue = cluster is not None and not cluster.is_local
    if (uses_queue and workers is not None) or (not uses_queue and not wait):
        raise S3TError("--workers can't be combined with --slurm, and --no-wait works only with --slurm.")
    if cluster:
        cluster.check()


def _one_for_each_gpu(chosen: Study) -> int | None:
    """The default number of workers. None where the jobs must run in this process, or have one GPU at most."""
    takes_any_card = all(each.device in ("auto", "cuda") and not each.device_map for each in chosen.all_model_settings)
    if world_size() > 1 or chosen.own_methods or not takes_any_card:
        return None
    choose_device(chosen.model_settings(chosen.models[0]))  # cards that torch can't use are an error, and not workers
    return torch.cuda.device_count() if torch.cuda.device_count() > 1 else None


def _pin(chosen: Study) -> None:
    pin(Path(chosen.folder), {"study": chosen.plan.title, "scale": chosen.scale})


def _fetch_inputs(chosen: Study) -> Fingerprints:
    """Fetch here what the jobs need, since their nodes may have no network."""
    inputs = find_inputs(chosen)
    inputs.check()
    check_evaluations(chosen, inputs)
    for model in chosen.models:
        fetch_model(model, chosen.model_settings(model).model_dump(exclude_unset=True))
    if benchmarks := [name for name in inputs.to_fetch if name not in chosen.models]:
        fetch(benchmarks)
        inputs = find_inputs(chosen)  # only now does it show which videos the Hub lacks
        inputs.check()
    return take_fingerprints(chosen, inputs)


def _run_on_slurm(graph: JobGraph, cluster: Slurm, *, wait: bool) -> ResultTable:
    """The folder isn't locked while the jobs run, so that a second command can follow the same ones."""
    chosen = graph.study
    folder = Path(chosen.folder)
    with lock_folder(folder, "study", wait=True):
        _pin(chosen)
        todo = unfinished(graph.jobs.values())
        table_job = StudyJob(
            study=chosen.folder,
            name="table",
            kind="table",
            arguments={"study": chosen.model_dump(mode="json"), "inputs": graph.fingerprints.model_dump(mode="json")},
            needs=tuple(job.name for job in todo),
            own_methods=graph.own_methods,
        )
        if todo:
            cluster.submit([*todo, table_job], wants_gpu=chosen.wants_gpu)
    if todo and wait:
        log.info("Following the jobs. Ctrl-C cancels them; closing the terminal doesn't.")
        cluster.wait(todo, table_job)
    with lock_folder(folder, "study", wait=True):
        return write_study(graph)


def _raise_failures(todo: Sequence[StudyJob], folder: Path) -> None:
    names = {job.name for job in todo}
    failed = [job for job in todo if names.isdisjoint(job.needs)]  # the others never started
    if failed:
        causes = "".join(f"\n\n{job.name}: {job.failure}\nLog: {job.file('log')}" for job in failed)
        raise S3TError(
            f"{len(failed)} of the study's jobs failed, and {len(todo) - len(failed)} that need them did not run."
            f" The rest is in {folder / 'report.html'}. The same command tries them again.{causes}"
        )

"""`s3t study`: recipes × seeds × evaluations. Each piece resumes by itself, and all share the cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from s3t import log
from s3t.errors import S3TError
from s3t.processes import Processes, world_size
from s3t.reports.tables import Table
from s3t.settings import ModelSettings
from s3t.storage.files import StrPath
from s3t.storage.folders import lock_folder, pin
from s3t.studies.forecast import Forecast, forecast
from s3t.studies.inputs import check_questions, take_stock
from s3t.studies.layout import Graph, Inputs, Study
from s3t.studies.own_methods import locate_methods, refuse_study_in_worker
from s3t.studies.pieces import Piece, unfinished
from s3t.studies.results import write_study
from s3t.studies.scheduling import in_slots, in_this_process, worker_slots
from s3t.studies.slurm import Slurm
from s3t.studies.supplies import fetch, fetch_model, look_for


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
) -> Table:
    """Run a shipped study or a YAML file, and write its table and report.

    `data` has benchmarks' folders by name, and real training clips under "footage". Below the `paper` scale,
    held-out StateGen clips stand in for a benchmark that isn't given. `settings` apply to every run.

    The pieces run in this process, in `workers` processes, or as jobs with the `slurm` options. Without `wait`,
    this returns once the jobs are submitted, with the table so far. If a piece fails, all that doesn't depend on it
    is done before an `S3TError` names it.
    """
    refuse_study_in_worker()
    options = {"models": models, "scale": scale, "clips": clips, "data": data, "seeds": seeds, "settings": settings}
    chosen = Study.of(plan, out, options | {"skip_missing": skip_missing})
    cluster, folder = None if slurm is None else Slurm(slurm), Path(out)
    is_queued = cluster is not None and not cluster.is_local
    if world_size() > 1 and (cluster or workers is not None):
        raise S3TError("--workers and --slurm start their own processes. Run them without a launcher.")
    if (is_queued and workers is not None) or not (wait or is_queued):
        raise S3TError("--slurm doesn't go with --workers, and --no-wait goes only with --slurm.")
    if cluster:
        cluster.check()
    slots = [] if workers is None else worker_slots(workers, _model_settings(chosen))
    processes = Processes(chosen.settings.get("device", "auto"))
    own_methods = locate_methods(_method_names(chosen)) if cluster or slots else {}
    graph = Graph(chosen, processes.on_main(lambda: _gather_supplies(chosen)), own_methods)
    pieces = list(graph.pieces.values())
    if cluster and is_queued:
        table = _on_slurm(graph, cluster, wait=wait)
    else:
        with processes.lock_folder(folder, "study"):
            processes.on_main(lambda: _pin(chosen))
            if cluster:
                slots = [cluster.local_slot(folder)] * (workers or 1)
            in_slots(unfinished(pieces), slots) if slots else in_this_process(pieces, processes)
            table = processes.on_main(lambda: write_study(graph))
    if wait:
        _raise_failures(unfinished(pieces), folder)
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
) -> Forecast:
    """What `study` would do with these arguments, what it would cost, and all that is missing."""
    options = {"models": models, "scale": scale, "clips": clips, "data": data, "seeds": seeds, "settings": settings}
    with TemporaryDirectory() as empty:
        chosen = Study.of(plan, out or empty, options | {"skip_missing": skip_missing})
        return forecast(chosen, on_gpus_elsewhere=slurm is not None and _wants_gpu(chosen) and Slurm(slurm).has_gpus)


def _model_settings(chosen: Study) -> list[ModelSettings]:
    model = chosen.models[0]
    return [chosen.model_settings(model), *(chosen.settings_of(row, model) for row in chosen.plan.rows if not row.soup)]


def _method_names(chosen: Study) -> list[str]:
    return [chosen.settings_of(row, chosen.models[0]).method for row in chosen.plan.rows if not row.soup]


def _wants_gpu(chosen: Study) -> bool:
    return any(each.device != "cpu" for each in _model_settings(chosen))


def _pin(chosen: Study) -> None:
    pin(Path(chosen.folder), {"study": chosen.plan.title, "scale": chosen.scale})


def _gather_supplies(chosen: Study) -> Inputs:
    """Fetch here what the pieces need, since their nodes may have no network."""
    (supplies := look_for(chosen)).check()
    check_questions(chosen, supplies)
    for model in chosen.models:
        fetch_model(model, chosen.model_settings(model).model_dump(exclude_unset=True))
    if benchmarks := [name for name in supplies.to_fetch if name not in chosen.models]:
        fetch(benchmarks)
        (supplies := look_for(chosen)).check()
    return take_stock(chosen, supplies)


def _on_slurm(graph: Graph, cluster: Slurm, *, wait: bool) -> Table:
    """The folder isn't held while the jobs run, so that a second command can follow the same ones."""
    chosen, folder = graph.study, Path(graph.study.folder)
    with lock_folder(folder, "study", wait=True):
        _pin(chosen)
        if todo := unfinished(graph.pieces.values()):
            arguments = {"study": chosen.model_dump(mode="json"), "inputs": graph.inputs.model_dump(mode="json")}
            needs = tuple(piece.name for piece in todo)
            last = Piece(chosen.folder, "table", "table", arguments, needs, own_methods=graph.own_methods)
            cluster.submit([*todo, last], wants_gpu=_wants_gpu(chosen))
    if todo and wait:
        log.info("Following the jobs. Ctrl-C cancels them; closing the terminal doesn't.")
        cluster.wait(todo, last)
    with lock_folder(folder, "study", wait=True):
        return write_study(graph)


def _raise_failures(todo: Sequence[Piece], folder: Path) -> None:
    names = {piece.name for piece in todo}
    if failed := [piece for piece in todo if names.isdisjoint(piece.needs)]:
        causes = "".join(f"\n\n{piece.name}: {piece.failure}\nLog: {piece.file('log')}" for piece in failed)
        raise S3TError(
            f"{len(failed)} of the study's pieces failed, and {len(todo) - len(failed)} that need them did not run."
            f" The rest is in {folder / 'report.html'}. The same command tries them again.{causes}"
        )

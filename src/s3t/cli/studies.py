"""Commands that reproduce the paper's tables."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import s3t
from s3t.cli import common
from s3t.cli.common import say, say_json, say_table, settings_from
from s3t.messages import S3TError, listing

if TYPE_CHECKING:
    from s3t.studies.forecast import StudyForecast

Models = Annotated[list[str] | None, Option(metavar="M", help="Run the study on this model. You can repeat this.")]


def study(
    plan: Annotated[str | None, Argument(metavar="[NAME|FILE]", help="Name a built-in study or a YAML file.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help=common.RESUMABLE_HELP)] = None,
    model: Models = None,
    scale: Annotated[str, Option(help="Choose how much to run: smoke (2 steps), small (500) or paper.")] = "paper",
    clips: Annotated[str | None, Option(help="Train on these clips instead of generated StateGen clips.")] = None,
    data: Annotated[list[str] | None, Option(metavar="NAME=PATH", help="Read a benchmark from this path.")] = None,
    seeds: Annotated[str | None, Option(help="Train with these seeds, such as 0-2, instead of the study's.")] = None,
    skip_missing: common.SkipMissing = False,
    workers: Annotated[int | None, Option(metavar="N", help="Run N jobs at once, not one for each GPU.")] = None,
    slurm: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Submit jobs with this sbatch option.")] = None,
    no_wait: Annotated[bool, Option("--no-wait", help="Return as soon as the Slurm jobs are submitted.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the jobs, their cost and any missing inputs.")] = False,
    as_json: common.AsJson = False,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Reproduce one of the paper's tables, or run a study of yours.

    A study trains each of its recipes with each seed, evaluates the adapters and writes a table. Without a name, the
    command lists the built-in studies. Rows that train on real videos get them from --data footage=CLIPS.
    """
    from s3t.stategen.pool import parse_seeds
    from s3t.studies.plan import SHIPPED, load_plan

    if plan is None:
        say_table(["Study", "What it reruns"], ([name, load_plan(name).title] for name in SHIPPED))
        return
    options: dict[str, Any] = {
        "models": model or (),
        "scale": scale,
        "clips": clips,
        "data": _pairs(data, "--data needs NAME=PATH, as in vstat=data/vstat."),
        "seeds": parse_seeds(seeds) if seeds else (),
        "settings": settings_from(assignments, trust_remote_code=trust_remote_code),
        "skip_missing": skip_missing,
        "slurm": _pairs(slurm, "--slurm needs KEY=VALUE, as in partition=gpu.") if slurm else None,
    }
    spec = load_plan(plan)
    if out is None and not dry_run:
        raise S3TError("Name the study's folder with --out.")
    if as_json and not dry_run:
        raise S3TError("--json works only with --dry-run.")
    spec.choose_models(model or ())  # like the checks above, before torch is imported

    if dry_run:
        found = s3t.dry_run_study(plan, out, **options)
        if as_json:
            say_json(asdict(found))
        else:
            _print_forecast(found)
        if found.missing:
            raise S3TError(f"The study can't start until you fix these problems:{listing(found.missing, 100)}")
        return
    assert out is not None
    common.check_paths(clips)  # a dry run lists all that is missing instead
    table = s3t.study(plan, out, workers=workers, wait=not no_wait, **options)
    if table.rows:
        say_table(table.header, table.rows)
    if no_wait:
        say("The last job writes the table. The same command follows the jobs, or submits those that failed again.")
    else:
        say("", *table.notes)
    say(f"Table: {out / 'table.md'} (also .csv and .tex)", f"Report: {out / 'report.html'}")


def _pairs(words: list[str] | None, usage: str) -> dict[str, str]:
    pairs = {}
    for word in words or []:
        key, equals, value = word.partition("=")
        if not equals:
            raise S3TError(usage)
        pairs[key] = value
    return pairs


def _print_forecast(found: "StudyForecast") -> None:
    from s3t.training.estimate import duration

    rows = (
        [job["name"], job["kind"], "done" if job["done"] else "", job["memory_gb"] or None, job["hours"] or None]
        for job in found.pieces
    )
    say_table(["Job", "Kind", "", "Memory (GB)", "Hours (estimate)"], rows)
    say("", *(f"{name.capitalize()}: {getattr(found, name)}, with {done} done" for name, done in found.done.items()))
    say(
        f"Estimated {'GPU' if found.device == 'cuda' else 'main'} memory: {found.memory_gb:.1f} GB at most",
        f"Estimated disk: {found.disk_gb:.1f} GB in the study's folder, and {found.cache_gb:.1f} GB of cache",
        f"Estimated time left: {duration(found.hours)} on one device, or {duration(found.longest_chain_hours)} on many",
        found.basis,
    )
    if found.to_fetch:
        say(f"Still to download: {', '.join(found.to_fetch)}")


def fetch(
    names: Annotated[list[str], Argument(metavar="NAME...", help="Name Hugging Face models, benchmarks or studies.")],
    model: Models = None,
    scale: Annotated[str, Option(help="Fetch for this scale of a study. Only paper needs benchmarks.")] = "paper",
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Download models and benchmarks, to run offline later."""
    settings = settings_from(assignments, trust_remote_code=trust_remote_code)
    folders = s3t.fetch(names, models=model or (), scale=scale, settings=settings)
    say(*(f"{name}: {folder}" for name, folder in folders.items()))

"""Commands that run a whole pipeline."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import s3t
from s3t.cli import common, early
from s3t.cli.common import Set, Trust, columns_from, say, say_json, say_table, settings_from
from s3t.messages import S3TError, listing

if TYPE_CHECKING:
    from s3t.studies.forecast import StudyForecast


def tune(
    model: common.Model,
    out: Annotated[Path, Option(metavar="DIR", help="The same command resumes it.")],
    clips: Annotated[
        str | None, Option("--clips", metavar="CLIPS", help="The footage: a folder or a list file.")
    ] = None,
    timelines: Annotated[
        Path | None, Option(metavar="DIR", help="A folder that `track` wrote. It needs no --clips, unless they moved.")
    ] = None,
    states: Annotated[
        Path | None, Option(metavar="FILE", help="What to track in the clips first, in place of --timelines.")
    ] = None,
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="To judge by: a sheet, or StateGen's questions.json.")
    ] = None,
    recipes: Annotated[
        str | None, Option(metavar="A,B", help="By default timeline for states, and else paper,paper-alternating.")
    ] = None,
    steps: Annotated[int | None, Option(help="For each recipe. By default, its own.")] = None,
    frames: Annotated[
        int | None, Option(help="Shown with a question: 64, or for timeline one for each second.")
    ] = None,
    max_new_tokens: Annotated[int | None, Option(help="For each reply. By default, 512.")] = None,
    column: common.Column = None,
    videos: common.Videos = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Stop after the split and the forecast.")] = False,
    assignments: Set = None,
    subject: common.Subject = None,
    fps: common.Fps = None,
    window: common.Window = None,
    skip_bad: common.SkipBad = False,
    trust_remote_code: Trust = False,
) -> None:
    """From your timelines, or your clips with states or questions, to a verdict."""
    flags = {"subject": subject, "fps": fps, "window": window, "skip_bad": skip_bad}
    options: dict[str, Any] = {
        "states": states,
        "timelines": timelines,
        "recipes": None if recipes is None else [name.strip() for name in recipes.split(",") if name.strip()],
        "steps": steps,
        "frames": frames,
        "settings": settings_from(assignments, trust_remote_code=trust_remote_code, **flags),
        "max_new_tokens": max_new_tokens,
        "columns": columns_from(column),
        "videos": videos,
    }
    for recipe in options["recipes"] or []:
        early.check_recipe(recipe, model, options["settings"])
    early.check_model(model)
    early.check_states(states)
    early.check_sheet(questions)
    early.check_clips(clips)
    if dry_run:
        say(*s3t.dry_run_tune(model, clips, questions, out, **options).lines)
        return
    verdict = s3t.tune(model, clips, questions, out, **options)
    rows = [["base", verdict.base_on_validation, ""]]
    for candidate in verdict.candidates:
        mark = "chosen" if candidate["name"] == verdict.choice else ""
        rows.append([candidate["name"], candidate["score"], mark])
    say_table(["On the validation videos", "Score", ""], rows)
    say("", verdict.sentence, *verdict.notes)
    if verdict.adapter:
        say(f"Adapter: {verdict.adapter}")
    say(f"Report: {verdict.report}")


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The same command resumes it.")] = Path("s3t-demo"),
    model: Annotated[str | None, Option(metavar="M", help="By default, SmolVLM2-256M.")] = None,
    steps: Annotated[int | None, Option(min=1)] = None,
    recipe: Annotated[Literal["timeline", "paper"], Option(help="paper takes only a few steps.")] = "timeline",
    assignments: Set = None,
    trust_remote_code: Trust = False,
) -> None:
    """From made footage to a verdict, without labels."""
    from s3t.settings import DEMO_MODEL, ModelSettings

    values = settings_from(assignments, model=model, trust_remote_code=trust_remote_code)
    base = ModelSettings.build({"model": DEMO_MODEL}, values)
    result = s3t.demo(out, model=base, steps=steps, recipe=recipe)
    outcome = result.verdict or result.comparison
    say("", outcome.sentence, *outcome.notes, f"Report: {result.report.absolute()}")


def study(
    plan: Annotated[str | None, Argument(metavar="[NAME|FILE]", help="Without it, lists the shipped studies.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The same command resumes it.")] = None,
    model: Annotated[list[str] | None, Option(metavar="M", help="A hub id or a folder. May be repeated.")] = None,
    scale: Annotated[str, Option(help="smoke, small or paper.")] = "paper",
    clips: Annotated[str | None, Option(help="Train on these instead of generated clips.")] = None,
    data: Annotated[list[str] | None, Option(metavar="NAME=PATH", help="A benchmark's data, or footage=CLIPS.")] = None,
    seeds: Annotated[str | None, Option(help="Such as 0-2.")] = None,
    skip_missing: common.SkipMissing = False,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes to work in. By default, one for each GPU.")
    ] = None,
    slurm: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Submit jobs with this sbatch option.")] = None,
    no_wait: Annotated[bool, Option("--no-wait", help="With --slurm: submit the jobs and return.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the work, its cost, and all that is missing.")] = False,
    as_json: common.AsJson = False,
    assignments: Set = None,
    trust_remote_code: Trust = False,
) -> None:
    """Run recipes × seeds × evaluations, into a table."""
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
        raise S3TError("--json goes with --dry-run.")
    spec.choose_models(model or ())  # like the checks above, before torch is imported

    if dry_run:
        found = s3t.dry_run_study(plan, out, **options)
        if as_json:
            say_json(asdict(found))
        else:
            _print_forecast(found)
        if found.missing:
            raise S3TError(f"These must be put right first:{listing(found.missing, 100)}")
        return
    assert out is not None
    early.check_clips(clips)  # a dry run lists all that is missing instead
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
    from s3t.training.costs import duration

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
    names: Annotated[list[str], Argument(metavar="NAME...", help="Models' hub ids, benchmarks, or studies.")],
    model: Annotated[list[str] | None, Option(metavar="M", help="The model for a study. May be repeated.")] = None,
    scale: Annotated[str, Option(help="The study's. Below paper, it needs no benchmark.")] = "paper",
    assignments: Set = None,
    trust_remote_code: Trust = False,
) -> None:
    """Download now, to run without a network later."""
    settings = settings_from(assignments, trust_remote_code=trust_remote_code)
    folders = s3t.fetch(names, models=model or (), scale=scale, settings=settings)
    say(*(f"{name}: {folder}" for name, folder in folders.items()))

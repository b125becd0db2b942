"""Commands that run a whole pipeline."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import s3t
from s3t.cli import common
from s3t.cli.common import Set, Trust, say, say_table, settings_from
from s3t.errors import S3TError


def tune(
    model: common.Model,
    clips: Annotated[str, Option("--clips", metavar="CLIPS", help="To train on: a folder or a list file.")],
    questions: common.Questions,
    out: Annotated[Path, Option(metavar="DIR", help="The same command resumes it.")],
    recipes: Annotated[str, Option(metavar="A,B", help="See `s3t recipes`.")] = "paper,paper-alternating",
    steps: Annotated[int | None, Option(help="For each recipe. By default, its own.")] = None,
    frames: Annotated[
        int | None, Option(help="Shown with a question: 64, unless a recipe needs another number.")
    ] = None,
    assignments: Set = None,
    subject: common.Subject = None,
    fps: common.Fps = None,
    window: common.Window = None,
    skip_bad: common.SkipBad = False,
    trust_remote_code: Trust = False,
) -> None:
    """From your clips and questions to a verdict."""
    flags = {"subject": subject, "fps": fps, "window": window, "skip_bad": skip_bad}
    settings = settings_from(assignments, trust_remote_code=trust_remote_code, **flags)
    names = [name.strip() for name in recipes.split(",") if name.strip()]
    verdict = s3t.tune(model, clips, questions, out, recipes=names, steps=steps, frames=frames, settings=settings)
    rows = ([each["name"], each["score"], "chosen" * (each["name"] == verdict.choice)] for each in verdict.candidates)
    say_table(["On the validation videos", "Score", ""], [["base", verdict.base_on_validation, ""], *rows])
    say("", verdict.sentence, *verdict.notes)
    say(*[f"Adapter: {verdict.adapter}"] * bool(verdict.adapter), f"Report: {verdict.report}")


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The same command resumes it.")] = Path("s3t-demo"),
    model: Annotated[str | None, Option(metavar="M", help="By default, SmolVLM2-256M.")] = None,
    steps: Annotated[int | None, Option(min=1)] = None,
) -> None:
    """Generate, train, evaluate and report, in minutes."""
    result = s3t.demo(out, **settings_from(None, model=model, steps=steps))
    say("", result.comparison.sentence, *result.comparison.notes, f"Report: {result.report.absolute()}")


def study(
    plan: Annotated[str | None, Argument(metavar="[NAME|FILE]", help="Without it, lists the shipped studies.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The same command resumes it.")] = None,
    model: Annotated[list[str] | None, Option(metavar="M", help="A hub id or a folder. May be repeated.")] = None,
    scale: Annotated[str, Option(help="smoke, small or paper.")] = "paper",
    clips: Annotated[str | None, Option(help="Train on these instead of generated clips.")] = None,
    data: Annotated[list[str] | None, Option(metavar="NAME=PATH", help="A benchmark's data, or footage=CLIPS.")] = None,
    seeds: Annotated[str | None, Option(help="Such as 0-2.")] = None,
    assignments: Set = None,
    trust_remote_code: Trust = False,
) -> None:
    """Run recipes × seeds × evaluations, into a table."""
    from s3t.stategen.pool import parse_seeds
    from s3t.studies.plan import SHIPPED, load_plan

    if plan is None:
        say_table(["Study", "What it reruns"], ([name, load_plan(name).title] for name in SHIPPED))
        return
    if out is None:
        raise S3TError("Name the study's folder with --out.")
    if not all("=" in each for each in data or []):
        raise S3TError("--data needs NAME=PATH, as in vstat=data/vstat.")
    table = s3t.study(
        plan,
        out,
        models=model or (),
        scale=scale,
        clips=clips,
        data=dict(each.split("=", 1) for each in data or []),
        seeds=parse_seeds(seeds) if seeds else (),
        settings=settings_from(assignments, trust_remote_code=trust_remote_code),
    )
    say_table(table.header, table.rows)
    say("", *table.notes, f"Table: {out / 'table.md'} (also .csv and .tex)", f"Report: {out / 'report.html'}")

"""Commands about training."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import s3t
from s3t.cli import early
from s3t.cli.common import (
    AsJson,
    Column,
    Fps,
    Set,
    SkipBad,
    Subject,
    Trust,
    Window,
    columns_from,
    say,
    say_json,
    say_table,
    settings_from,
)
from s3t.messages import S3TError

if TYPE_CHECKING:
    from s3t.training.estimate import DryRun


def train(
    clips: Annotated[
        str | None, Option("--clips", metavar="CLIPS", help="A folder, searched recursively, or a list file.")
    ] = None,
    model: Annotated[str | None, Option(metavar="M", help="A hub id or a folder, unless the recipe names one.")] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run's folder. The same command resumes it.")] = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="See `s3t recipes`.")] = "paper",
    steps: Annotated[int | None, Option(help="More than before extends the run.")] = None,
    seed: int | None = None,
    assignments: Set = None,
    subject: Subject = None,
    fps: Fps = None,
    window: Window = None,
    skip_bad: SkipBad = False,
    column: Column = None,
    trust_remote_code: Trust = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print sizes and estimates, without loading weights.")] = False,
) -> None:
    """Train an adapter, by default on unlabeled clips."""
    flags = {"steps": steps, "seed": seed, "subject": subject, "fps": fps, "window": window, "skip_bad": skip_bad}
    columns = columns_from(column) or None
    settings = settings_from(assignments, trust_remote_code=trust_remote_code, columns=columns, **flags)
    if out is None and not dry_run:
        raise S3TError("Name the run's folder with --out.")
    early.check_recipe(recipe, model, settings)
    early.check_clips(clips)

    if out is not None and not dry_run:
        run = s3t.train(model, clips, out, recipe=recipe, settings=settings)
        say(f"Adapter: {run / 'adapter'}")
        return
    from s3t.training.estimate import memory_shortfall

    estimate = s3t.dry_run(model, clips, recipe=recipe, settings=settings, out=out)
    _print_estimate(estimate)
    if shortfall := memory_shortfall(sum(estimate.memory_gb.values()), estimate.card_gb):
        raise S3TError(shortfall)
    if estimate.lacks_weights:
        raise S3TError("The model's folder has no .safetensors weights, so the real run would stop. Add them.")


def _print_estimate(estimate: "DryRun") -> None:
    say(f"{estimate.clips} clips, on {estimate.device} in {estimate.dtype}.", "")
    views = [
        [view.role, view.frames, "×".join(map(str, view.size)), view.visual_tokens, view.tokens]
        for view in estimate.views
    ]
    say_table(["View", "Frames", "Pixels", "Visual tokens", "Prompt tokens"], views)
    say("", *(f"Trainable parameters in the {part}: {count:,}" for part, count in estimate.trainable.items()))
    say("", f"Estimated peak memory: {sum(estimate.memory_gb.values()):.2f} GB")
    say(*(f"  {size:6.2f}  {cause}" for cause, size in estimate.memory_gb.items()))
    say(f"Estimated cache size: {estimate.cache_gb:.2f} GB (the cap is {estimate.cache_cap_gb:g} GB)")


def doctor(
    model: Annotated[str | None, Option(metavar="M", help="By default, the paper's on a GPU.")] = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="See `s3t recipes`.")] = "paper",
    as_json: AsJson = False,
    assignments: Set = None,
    trust_remote_code: Trust = False,
) -> None:
    """Check that this machine will run a recipe, and how fast."""
    early.check_model(model)
    found = s3t.doctor(model, recipe=recipe, settings=settings_from(assignments, trust_remote_code=trust_remote_code))
    if as_json:
        say_json(asdict(found) | {"ok": found.ok})
    else:
        say(f"The recipe {found.recipe} on {found.model}:", "")
        say(*(f"{'ok' if check.ok else 'FAILED':6}  {check.name}: {check.finding}" for check in found.checks))
    if not found.ok:
        failed = [check.name for check in found.checks if not check.ok]
        raise S3TError(f"These checks failed, and each gives its fix: {', '.join(failed)}.")


def recipes() -> None:
    """List the recipes, and the paper's row for each."""
    rows = []
    for recipe in s3t.list_recipes():
        description = f"SUPERVISED. {recipe.description}" if recipe.supervised else recipe.description
        rows.append([recipe.name, recipe.paper_row, description])
    say_table(["Recipe", "In the paper", "What it does"], rows)

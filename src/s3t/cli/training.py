"""Commands about training."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import s3t
from s3t.cli.common import Fps, Set, SkipBad, Subject, Trust, Window, say, say_table, settings_from
from s3t.errors import S3TError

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
    trust_remote_code: Trust = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print sizes and estimates, without loading weights.")] = False,
) -> None:
    """Train an adapter, by default on unlabeled clips."""
    settings = settings_from(assignments, subject=subject, fps=fps, window=window, skip_bad=skip_bad)
    settings |= settings_from(None, steps=steps, seed=seed, trust_remote_code=trust_remote_code)
    if dry_run:
        plan = s3t.dry_run(model, clips, recipe=recipe, settings=settings, out=out)
        _print_plan(plan)
        if plan.lacks_weights:
            raise S3TError("The model's folder has no .safetensors weights, so the real run would stop. Add them.")
    elif out is None:
        raise S3TError("Name the run's folder with --out.")
    else:
        say(f"Adapter: {s3t.train(model, clips, out, recipe=recipe, settings=settings) / 'adapter'}")


def _print_plan(plan: "DryRun") -> None:
    say(f"{plan.clips} clips, on {plan.device} in {plan.dtype}.", "")
    views = ([v.role, v.frames, "{}×{}".format(*v.size), v.visual_tokens, v.tokens] for v in plan.views)
    say_table(["View", "Frames", "Pixels", "Visual tokens", "Prompt tokens"], views)
    say("", *(f"Trainable parameters in the {part}: {count:,}" for part, count in plan.trainable.items()))
    say("", f"Estimated peak memory: {sum(plan.memory_gb.values()):.2f} GB")
    say(*(f"  {size:6.2f}  {cause}" for cause, size in plan.memory_gb.items()))
    say(f"Estimated cache size: {plan.cache_gb:.2f} GB (the cap is {plan.cache_cap_gb:g} GB)")


def recipes() -> None:
    """List the recipes, and the paper's row for each."""
    rows = ([r.name, r.paper_row, "SUPERVISED. " * r.supervised + r.description] for r in s3t.list_recipes())
    say_table(["Recipe", "In the paper", "What it does"], rows)

"""Commands that train adapters, combine them and export them."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import s3t
from s3t.cli import common
from s3t.cli.common import model_from, say, say_json, say_table, settings_from
from s3t.messages import S3TError

if TYPE_CHECKING:
    from s3t.training.estimate import DryRun

RecipeName = Annotated[str, Option(metavar="NAME|FILE", help="Use a recipe that `s3t recipes` lists, or a YAML file.")]


def train(
    clips: common.OptionalClips = None,
    model: Annotated[str | None, Option(metavar="M", help="Train this Hugging Face id or folder.")] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help=common.RESUMABLE_HELP)] = None,
    recipe: RecipeName = "paper",
    steps: Annotated[int | None, Option(help="Train up to this step. A larger number extends a finished run.")] = None,
    seed: Annotated[int | None, Option(help="Seed the adapter, the order of the clips and dropout.")] = None,
    assignments: common.Set = None,
    subject: common.Subject = None,
    fps: common.Fps = None,
    window: common.Window = None,
    skip_bad: common.SkipBad = False,
    column: common.Column = None,
    trust_remote_code: common.Trust = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the memory needed, and load no weights.")] = False,
) -> None:
    """Train a LoRA adapter, by default with the paper's method.

    That method needs no labels: the model learns to answer from 12 frames of a clip as it does from 24. The recipe
    supplies every setting that you leave out, and some recipes name a model too.
    """
    flags = {"steps": steps, "seed": seed, "subject": subject, "fps": fps, "window": window, "skip_bad": skip_bad}
    settings = settings_from(assignments, column, trust_remote_code=trust_remote_code, **flags)
    if out is None and not dry_run:
        raise S3TError("Name the run's folder with --out.")
    common.check_recipe(recipe, model, settings)
    common.check_paths(clips)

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
    model: Annotated[str | None, Option(metavar="M", help="Check for this Hugging Face id or folder.")] = None,
    recipe: RecipeName = "paper",
    as_json: common.AsJson = False,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Check that this machine can run a recipe, and how fast.

    No weights are downloaded. The default model is the paper's on a CUDA GPU, and SmolVLM2-256M elsewhere.
    """
    common.check_model(model)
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
    """List the training recipes, and where the paper uses each."""
    rows = []
    for recipe in s3t.list_recipes():
        description = f"SUPERVISED. {recipe.description}" if recipe.supervised else recipe.description
        rows.append([recipe.name, recipe.paper_row, description])
    say_table(["Recipe", "In the paper", "What it does"], rows)


def soup(
    adapters: Annotated[list[str], Argument(metavar="ADAPTER...", help="Each is a PEFT folder, a run or RUN@STEP.")],
    out: Annotated[Path, Option(metavar="DIR", help="Write the new adapter to this folder.")],
    strength: Annotated[float | None, Option(help="Multiply the mean update by this number.")] = None,
    select_on: Annotated[Path | None, Option(metavar="DIR", help="Choose the strength on these clips.")] = None,
    naive: Annotated[bool, Option("--naive", help="Average A and B separately, as the paper's control does.")] = False,
    model: common.ModelOrBase = None,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Average the weight updates of several adapters into one.

    The default strength is the paper's: 1.5, or 1.3 for vision adapters. --select-on takes held-out StateGen clips.
    """
    if select_on and strength is not None:
        raise S3TError("--select-on picks the strength, so it can't go with --strength. Drop one.")
    common.check_adapters(*adapters)
    if select_on:
        base = model_from(model, adapters[0], settings_from(assignments, trust_remote_code=trust_remote_code))
        facts = s3t.select_soup(adapters, out, select_on, model=base, naive=naive).origin["soup"]
        say_table(["Strength", "Mean count error"], facts["count_errors"].items())
    else:
        facts = s3t.soup(adapters, out, strength=strength, naive=naive).origin["soup"]
    say(f"Soup of {len(adapters)} at strength {facts['strength']}: {out}")


def export(
    adapter: Annotated[str, Argument(metavar="ADAPTER", help="This is a PEFT folder, a run or RUN@STEP.")],
    out: Annotated[Path, Option(metavar="DIR", help="Write the merged model to this folder.")],
    model: common.ModelOrBase = None,
    dtype: Annotated[str | None, Option(help="Save in float32, bfloat16 or float16, not in the base's type.")] = None,
    specialist: Annotated[bool, Option("--specialist", help="Allow a timeline adapter to be merged.")] = False,
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Merge an adapter into its base model, and save the result.

    A merged timeline adapter is fit only for questions about its own states, so merging one needs --specialist.
    """
    base = model_from(model, adapter, settings_from(assignments, dtype=dtype, trust_remote_code=trust_remote_code))
    result = s3t.export(adapter, out, model=base, specialist=specialist)
    say(f"Merged model: {result.folder}", f"{result.surviving:.1%} of the update survives in {result.dtype}.")

"""Commands that go from footage to a tested adapter."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import s3t
from s3t.cli import common
from s3t.cli.common import columns_from, say, say_table, settings_from


def tune(
    model: common.ModelName,
    out: common.Out,
    clips: common.OptionalClips = None,
    timelines: Annotated[Path | None, Option(metavar="DIR", help="Learn from this output of `s3t track`.")] = None,
    states: Annotated[Path | None, Option(metavar="FILE", help="Track these states in the clips first.")] = None,
    questions: Annotated[Path | None, Option(metavar="FILE", help="Test on these questions and answers.")] = None,
    recipes: Annotated[str | None, Option(metavar="A,B", help="Train these recipes instead of the default.")] = None,
    steps: Annotated[int | None, Option(help="Train each recipe for this many steps instead of its own.")] = None,
    frames: Annotated[int | None, Option(help="Show this many frames with each question.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="Limit each reply to this many tokens, not to 512.")] = None,
    column: common.Column = None,
    videos: common.Videos = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the split and the estimated cost, and stop.")] = False,
    assignments: common.Set = None,
    subject: common.Subject = None,
    fps: common.Fps = None,
    window: common.Window = None,
    skip_bad: common.SkipBad = False,
    trust_remote_code: common.Trust = False,
) -> None:
    """Train on your footage, and test the result on held-out videos.

    With --timelines, or with --clips and --states, it trains the recipe timeline and tests at one frame per second.
    Timelines need --clips only if their videos have moved. With --clips and --questions, it trains the recipes paper
    and paper-alternating and tests at 64 frames. It then says whether to use the adapter or keep the base model.
    """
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
        common.check_recipe(recipe, model, options["settings"])
    common.check_model(model)
    common.check_paths(states, questions, clips)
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
    say(f"Adapter: {verdict.adapter}" if verdict.adapter else f"The trained adapters stay in {out / 'runs'}.")
    say(f"Report: {verdict.report}")


def demo(
    out: Annotated[Path, Option(metavar="DIR", help=common.RESUMABLE_HELP)] = Path("s3t-demo"),
    model: Annotated[str | None, Option(metavar="M", help="Use this model instead of SmolVLM2-256M.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Train for this many steps.")] = None,
    recipe: Annotated[Literal["timeline", "paper"], Option(help="Train with this recipe.")] = "timeline",
    assignments: common.Set = None,
    trust_remote_code: common.Trust = False,
) -> None:
    """Teach a small model to track a lamp in synthetic clips.

    The demo needs no labels and no GPU. With --recipe paper, it takes a few steps of the paper's method instead, which
    are too few for a gain.
    """
    from s3t.settings import DEMO_MODEL, ModelSettings

    values = settings_from(assignments, model=model, trust_remote_code=trust_remote_code)
    base = ModelSettings.build({"model": DEMO_MODEL}, values)
    result = s3t.demo(out, model=base, steps=steps, recipe=recipe)
    outcome = result.verdict or result.comparison
    say("", outcome.sentence, *outcome.notes, f"Report: {result.report.absolute()}")
    if result.verdict and result.verdict.adapter:
        clip = min((out / "footage/clips").iterdir())
        question = "How many times does the lamp change color?"
        say(f"Try it: {shlex.join(['s3t', 'ask', str(clip), question, '--adapter', str(result.verdict.adapter)])}")

"""The stages of `s3t tune`, in order. Each resumes by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from s3t import log
from s3t.errors import S3TError
from s3t.evaluation.records import Evaluation
from s3t.evaluation.run import Job, answer_questions
from s3t.processes import Processes
from s3t.questions.sheet import SheetOptions
from s3t.schema import merge
from s3t.storage.files import StrPath, slug
from s3t.tables.roles import Columns
from s3t.training.run import train_with
from s3t.tuning.decision import choose
from s3t.tuning.folder import open_folder, publish
from s3t.tuning.forecast import TuneForecast, forecast
from s3t.tuning.judging import with_written_questions, write_questions
from s3t.tuning.plan import TunePlan, plan_tune
from s3t.tuning.split import Share
from s3t.tuning.verdict import Evidence, Verdict, verdict_of

RECIPES = ("paper", "paper-alternating")
RECIPES_WITH_STATES = ("timeline",)


def tune(
    model: StrPath,
    clips: StrPath,
    questions: StrPath | None = None,
    out: StrPath | None = None,
    *,
    states: StrPath | None = None,
    recipes: Sequence[StrPath] | str | None = None,
    steps: int | None = None,
    frames: int | None = None,
    settings: Mapping[str, Any] | None = None,
    max_new_tokens: int | None = None,
    columns: Columns | None = None,
    videos: StrPath | None = None,
) -> Verdict:
    """Train the recipes, choose among their checkpoints and soups, and test that one choice.

    The answers to `questions` judge, or else the base model's timelines of `states`. With `states`, the recipe is
    `timeline` by default, and otherwise the paper's two. `settings` apply to every run. `frames` are those shown with a
    question: 64, unless a recipe has its own number. `columns` names the sheet's columns by role, and `videos`
    is the folder of its videos.
    """
    folder = _folder(out)
    sheet = SheetOptions(columns, videos)
    plan = _plan(model, clips, questions, folder, states, recipes, steps, frames, settings, max_new_tokens, sheet)
    for line in forecast(plan).lines:
        log.info("%s", line)

    processes = Processes(plan.runs[0].settings.device)
    with processes.lock_folder(folder, "tune"):
        processes.on_main(lambda: open_folder(folder, plan.pinned, plan.shares, needs_labels=plan.needs_labels))
        if plan.judging_states:
            base = plan.runs[0].settings.of_model()
            processes.on_main(lambda: write_questions(plan.shares, plan.judging_states, base, plan.frames, folder))
            plan = replace(plan, shares=with_written_questions(plan.shares, folder))
        for run in plan.runs:
            log.info("Training %s", run.settings.recipe)
            train_with(run.settings, run.folder, checks_lengths=False)  # the plan has, and knew the user's --window
        for soup in plan.soups.values():
            processes.on_main(soup.make)
        evidence = _gather_evidence(plan, folder)
        verdict = verdict_of(
            evidence, plan.shares, plan.frames, folder, plan.caveats, by_timelines=bool(plan.judging_states)
        )
        processes.on_main(lambda: publish(verdict, plan.candidates[verdict.choice], folder))
    return verdict


def dry_run_tune(
    model: StrPath,
    clips: StrPath,
    questions: StrPath | None = None,
    out: StrPath | None = None,
    *,
    states: StrPath | None = None,
    recipes: Sequence[StrPath] | str | None = None,
    steps: int | None = None,
    frames: int | None = None,
    settings: Mapping[str, Any] | None = None,
    max_new_tokens: int | None = None,
    columns: Columns | None = None,
    videos: StrPath | None = None,
) -> TuneForecast:
    """The split and the cost that `tune` would have with these arguments. Nothing is written to `out`."""
    folder = _folder(out)
    sheet = SheetOptions(columns, videos)
    return forecast(
        _plan(model, clips, questions, folder, states, recipes, steps, frames, settings, max_new_tokens, sheet)
    )


def _folder(out: StrPath | None) -> Path:
    if out is None:
        raise S3TError("Name the folder for the work with `out`.")
    return Path(out)


def _plan(
    model: StrPath,
    clips: StrPath,
    questions: StrPath | None,
    folder: Path,
    states: StrPath | None,
    recipes: Sequence[StrPath] | str | None,
    steps: int | None,
    frames: int | None,
    settings: Mapping[str, Any] | None,
    max_new_tokens: int | None,
    sheet: SheetOptions,
) -> TunePlan:
    given = {"model": str(model), "steps": steps, "states": states and str(states)}
    settings = merge(settings or {}, {key: value for key, value in given.items() if value is not None})
    if recipes is None:
        recipes = RECIPES_WITH_STATES if "states" in settings else RECIPES
    return plan_tune(
        clips,
        None if questions is None else Path(questions),
        folder,
        recipes=recipes.split(",") if isinstance(recipes, str) else recipes,
        settings=settings,
        frames=frames,
        max_new_tokens=max_new_tokens,
        sheet=sheet,
    )


def _gather_evidence(plan: TunePlan, folder: Path) -> Evidence:
    base = plan.runs[0].settings.of_model()
    allows_int16 = all(run.settings.new_method().allows_int16 for run in plan.runs)

    def score(share: Share, place: str, adapter: str | None = None, control: str | None = None) -> Evaluation:
        log.info("Scoring %s", place)
        is_by_time = plan.shares.gap is not None
        job = Job(
            plan.benchmark,
            share.questions,
            folder / place,
            skip_missing=False,
            is_held_out=is_by_time,
            allows_int16=allows_int16,
        )
        answer_questions(job, base, adapter, plan.frames, control, plan.max_new_tokens, plan.completes_answers)
        return Evaluation.load(folder / place)

    validation, test = plan.shares.validation, plan.shares.test
    base_on_validation = score(validation, "validation/base").summary["score"]
    scores = {
        name: score(validation, f"validation/{slug(name)}", source).summary["score"]
        for name, source in plan.candidates.items()
    }
    choice = plan.candidates[choose(scores)]
    return Evidence(
        candidates=scores,
        base_on_validation=base_on_validation,
        base=score(test, "test/base"),
        adapter=score(test, "test/choice", choice),
        blind=score(test, "test/choice-blind", choice, "blind"),
        ends=score(test, "test/choice-ends", choice, "ends"),
    )

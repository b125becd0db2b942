"""The stages of `s3t tune`, in order. Each resumes by itself."""

from collections.abc import Mapping, Sequence
from typing import Any

from s3t import log
from s3t.evaluation.records import Evaluation
from s3t.evaluation.run import EvaluationJob, answer_questions
from s3t.processes import Processes
from s3t.storage.files import StrPath
from s3t.storage.hashes import slug
from s3t.tables.roles import Columns
from s3t.training.run import train_with
from s3t.tuning.decision import choose
from s3t.tuning.folder import open_folder, publish
from s3t.tuning.forecast import TuneForecast, forecast
from s3t.tuning.judging import with_written_questions, write_questions
from s3t.tuning.plan import TunePlan, TuneRequest, plan_tune
from s3t.tuning.split import Split, Splits
from s3t.tuning.verdict import Evidence, Verdict, verdict_of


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
    request = TuneRequest(**locals())  # every argument, by its name
    return _carry_out(plan_tune(request))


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
    request = TuneRequest(**locals())
    return forecast(plan_tune(request))


def _carry_out(plan: TunePlan) -> Verdict:
    for line in forecast(plan).lines:
        log.info("%s", line)

    folder = plan.folder
    judge = plan.judge
    processes = Processes(plan.base.device)
    with processes.lock_folder(folder, "tune"):
        processes.on_main(lambda: open_folder(folder, plan.pinned, judge.splits, needs_labels=plan.needs_labels))
        splits = judge.splits
        if judge.states:
            processes.on_main(lambda: write_questions(judge.splits, judge.states, plan.base, plan.frames, folder))
            splits = with_written_questions(judge.splits, folder)

        for run in plan.runs:
            log.info("Training %s", run.settings.recipe)
            train_with(run.settings, run.folder, checks_lengths=False)  # the plan has, and knew the user's --window
        for soup in plan.soups.values():
            processes.on_main(soup.make)

        evidence = _gather_evidence(plan, splits)
        verdict = verdict_of(evidence, splits, plan.frames, folder, judge.caveats, by_timelines=bool(judge.states))
        processes.on_main(lambda: publish(verdict, plan.candidates[verdict.choice], folder))
    return verdict


def _gather_evidence(plan: TunePlan, splits: Splits) -> Evidence:
    """Score every candidate on the validation videos, and then only the best on the test videos."""
    judge = plan.judge
    allows_int16 = all(run.settings.new_method().allows_int16 for run in plan.runs)

    def score(split: Split, subfolder: str, adapter: str | None = None, control: str | None = None) -> Evaluation:
        log.info("Scoring %s", subfolder)
        job = EvaluationJob(
            judge.benchmark,
            split.questions,
            plan.folder / subfolder,
            skip_missing=False,
            is_held_out=splits.gap is not None,
            allows_int16=allows_int16,
        )
        answer_questions(job, plan.base, adapter, plan.frames, control, judge.max_new_tokens, judge.completes_answers)
        return Evaluation.load(job.out)

    base_on_validation = score(splits.validation, "validation/base").summary["score"]
    scores = {
        name: score(splits.validation, f"validation/{slug(name)}", source).summary["score"]
        for name, source in plan.candidates.items()
    }
    choice = plan.candidates[choose(scores)]
    return Evidence(
        candidates=scores,
        base_on_validation=base_on_validation,
        base=score(splits.test, "test/base"),
        adapter=score(splits.test, "test/choice", choice),
        blind=score(splits.test, "test/choice-blind", choice, "blind"),
        ends=score(splits.test, "test/choice-ends", choice, "ends"),
    )

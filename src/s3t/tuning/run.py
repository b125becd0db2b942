"""The stages of `s3t tune`, in order. Each resumes by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from s3t.adapters.loading import load_adapter
from s3t.adapters.soups import soup
from s3t.evaluation.records import Evaluation
from s3t.evaluation.run import EvaluationJob, answer_questions
from s3t.messages import NothingToTeach, log
from s3t.method.registry import specialist_of
from s3t.method.timeline.answering import Tracer
from s3t.method.timeline.labels import make_labels
from s3t.method.timeline.timelines import Timelines
from s3t.processes import Processes
from s3t.storage.files import StrPath
from s3t.storage.folders import pin
from s3t.storage.hashes import slug
from s3t.tables.roles import Columns
from s3t.training.run import train_with
from s3t.tuning.decision import best_candidate
from s3t.tuning.folder import open_folder, publish
from s3t.tuning.forecast import TuneForecast, forecast
from s3t.tuning.judging import TrackedStates, with_questions, write_questions
from s3t.tuning.plan import TunePlan, TuneRequest, plan_tune
from s3t.tuning.routing import measure_routing
from s3t.tuning.split import Split, Splits
from s3t.tuning.verdict import Results, Verdict, verdict_of


def tune(
    model: StrPath,
    clips: StrPath | None = None,
    questions: StrPath | None = None,
    out: StrPath | None = None,
    *,
    states: StrPath | None = None,
    timelines: StrPath | None = None,
    recipes: Sequence[StrPath] | str | None = None,
    steps: int | None = None,
    frames: int | None = None,
    settings: Mapping[str, Any] | None = None,
    max_new_tokens: int | None = None,
    columns: Columns | None = None,
    videos: StrPath | None = None,
) -> Verdict:
    """Train the recipes, choose among their checkpoints and soups, and test that one choice.

    `timelines` is a folder that `track` wrote, and needs no `clips` unless the footage has moved. With `states`, the
    clips are tracked first. Either makes `timeline` the default recipe, in place of the paper's two. The answers to
    `questions` judge, or else the timelines. `settings` apply to every run. `frames` are those shown with a question:
    64, or for `timeline` one for each second of the longest held-out clip. `columns` names the question file's columns
    by role, and `videos` is the folder of its videos.
    """
    request = TuneRequest(**locals())  # every argument, by its name
    return _carry_out(plan_tune(request))


def dry_run_tune(
    model: StrPath,
    clips: StrPath | None = None,
    questions: StrPath | None = None,
    out: StrPath | None = None,
    *,
    states: StrPath | None = None,
    timelines: StrPath | None = None,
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
    plan = plan_tune(request)
    if plan.tracked and plan.tracked.given:  # the real run would stop at either of these
        try:
            if any(run.usual_frames for run in plan.runs):
                make_labels(plan.tracked.given, plan.splits.clips, plan.frames)
            if plan.by_timelines:
                with_questions(plan.splits, plan.tracked.given)
        except NothingToTeach as error:
            raise plan.tracked.with_findings(error) from None
    return forecast(plan, must_fit=True)


def _carry_out(plan: TunePlan) -> Verdict:
    for line in forecast(plan).lines:
        log.info("%s", line)

    folder = plan.folder
    processes = Processes(plan.base.device)
    with processes.lock_folder(folder, "tune"):
        processes.on_main(lambda: open_folder(folder, plan.pinned, plan.splits, needs_labels=plan.needs_labels))
        splits = plan.splits
        runs = plan.runs
        if plan.tracked:
            timelines = _timelines(plan, plan.tracked, processes)
            runs = [run.with_timelines(timelines.path) for run in runs]
            if plan.by_timelines:
                splits = with_questions(splits, timelines)
                processes.on_main(lambda: write_questions(splits, folder))

        for run in runs:
            log.info("Training %s", run.settings.recipe)
            train_with(run.settings, run.folder, checks_lengths=False)  # the plan has, and knew the user's --window
        for each in plan.soups.values():
            processes.on_main(partial(soup, each.ingredients, each.folder, strength=each.strength))

        results = _score_candidates(plan, splits)
        choice = plan.candidates[best_candidate(results.candidates)]
        if plan.tracked and specialist_of((adapter := load_adapter(choice)).origin) is Tracer:
            measure = partial(measure_routing, plan.base, adapter, plan.tracked.states, folder / "test/routing.json")
            results = replace(results, routing=processes.on_main(measure))
        verdict = verdict_of(results, splits, plan.frames, folder, timelines if plan.by_timelines else None)
        processes.on_main(lambda: publish(verdict, choice, folder))
    return verdict


def _timelines(plan: TunePlan, tracked: TrackedStates, processes: Processes) -> Timelines:
    """Track the states if need be, and hold the folder to their timelines."""
    splits = plan.splits
    used = [*splits.clips, *(splits.held_out_clips if plan.by_timelines else ())]
    tracking_runs = [run.settings.model_dump() for run in plan.runs if "states" in run.overrides]
    every = tracking_runs[0]["timeline"]["every"] if tracking_runs else None
    path = processes.on_main(lambda: tracked.timelines(used, plan.folder, plan.base, every))
    timelines = Timelines(path)
    processes.on_main(lambda: pin(plan.folder, {"timelines": timelines.digest(used)}))
    return timelines


def _score_candidates(plan: TunePlan, splits: Splits) -> Results:
    """Score every candidate on the validation videos, and then only the best on the test videos."""

    def score(split: Split, subfolder: str, source: str | None = None, control: str | None = None) -> Evaluation:
        log.info("Scoring %s", subfolder)
        out = plan.folder / subfolder
        job = EvaluationJob(plan.benchmark, split.questions, out, is_held_out=splits.gap is not None)
        adapter = load_adapter(source) if source else None
        answer_questions(job, plan.base, adapter, plan.frames, control, plan.max_new_tokens, completes_answers=True)
        return Evaluation.load(out)

    base_on_validation = score(splits.validation, "validation/base").summary["score"]
    scores = {
        name: score(splits.validation, f"validation/{slug(name)}", source).summary["score"]
        for name, source in plan.candidates.items()
    }
    choice = plan.candidates[best_candidate(scores)]
    return Results(
        candidates=scores,
        base_on_validation=base_on_validation,
        base=score(splits.test, "test/base"),
        adapter=score(splits.test, "test/choice", choice),
        blind=score(splits.test, "test/choice-blind", choice, "blind"),
        ends=score(splits.test, "test/choice-ends", choice, "ends"),
    )

"""The stages of `s3t tune`, in order. Each resumes by itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from s3t import log
from s3t.adapters.locating import load_adapter
from s3t.benchmarks import benchmark_of_file
from s3t.benchmarks.videos import open_videos
from s3t.errors import S3TError
from s3t.evaluation.comparison import compare
from s3t.evaluation.records import Evaluation
from s3t.evaluation.run import Job, answer_questions
from s3t.processes import Processes
from s3t.reports.page import VERDICT, report
from s3t.schema import merge
from s3t.storage.files import Json, StrPath, digest, remove, write_json
from s3t.storage.folders import pin
from s3t.studies.plan import slug
from s3t.studies.tuning.candidates import CLIPS, LABELLED_CLIPS, Run, plan_runs, plan_soups
from s3t.studies.tuning.forecast import forecast
from s3t.studies.tuning.split import Share, Split, split
from s3t.studies.tuning.verdict import Verdict, choose, decide
from s3t.training.run import train
from s3t.video import PoolSettings, load_pool, uniform_grid
from s3t.video.listfile import write_list

RECIPES = ("paper", "paper-alternating")


def tune(
    model: StrPath,
    clips: StrPath,
    questions: StrPath,
    out: StrPath,
    *,
    recipes: Sequence[StrPath] | str = RECIPES,
    steps: int | None = None,
    frames: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Verdict:
    """Train the recipes, choose among their checkpoints and soups, and test that one choice against the base.

    `settings` apply to every run. `frames` are those shown with a question: 64, unless a recipe needs another number.
    """
    folder, file = Path(out), Path(questions)
    values = merge(settings or {}, {"model": str(model)}, {} if steps is None else {"steps": steps})
    runs, frames = plan_runs(recipes.split(",") if isinstance(recipes, str) else recipes, file, folder, values, frames)
    uniform_grid(1, frames)
    pool_settings = PoolSettings.build({key: values[key] for key in PoolSettings.model_fields if key in values})
    benchmark, base = benchmark_of_file(file), runs[0].settings.of_model()
    videos = open_videos(benchmark.questions(file), skip_missing=pool_settings.skip_bad)
    needs_labels = any(run.needs_labels for run in runs)
    shares = split(load_pool(clips, pool_settings), videos, runs[0].settings.seed, needs_labels=needs_labels)
    if not shares.clips and not all(run.needs_labels for run in runs):
        raise S3TError(f"Every clip of {clips} is needed for choosing and testing. Add clips to train on.")
    soups = plan_soups(runs, folder)
    candidates = {name: source for run in runs for name, source in run.checkpoints.items()}
    candidates |= {name: str(soup.folder) for name, soup in soups.items()}
    for line in forecast(runs, shares, len(candidates), frames):
        log.info("%s", line)

    def score(share: Share, place: str, adapter: str | None = None) -> Evaluation:
        log.info("Scoring %s", place)
        answer_questions(Job(benchmark, share.questions, folder / place, skip_missing=False), base, adapter, frames)
        return Evaluation.load(folder / place)

    processes = Processes(base.device)
    with processes.claim(folder, "tune"):
        processes.on_main(lambda: _open(folder, runs, shares, list(candidates), frames))
        for run in runs:
            log.info("Training %s", run.settings.recipe)
            train(None, None, run.folder, recipe=run.recipe, settings=run.overrides)
        for soup in soups.values():
            processes.on_main(soup.make)
        base_score = score(shares.validation, "validation/base").summary["score"]
        scores = {
            name: score(shares.validation, f"validation/{slug(name)}", source).summary["score"]
            for name, source in candidates.items()
        }
        choice = candidates[choose(scores)]
        test = compare(score(shares.test, "test/base"), score(shares.test, "test/choice", choice))
        verdict = decide(test, scores, base_score, shares, frames, folder)
        processes.on_main(lambda: _publish(verdict, choice, folder))
    return verdict


def _open(folder: Path, runs: Sequence[Run], shares: Split, candidates: list[str], frames: int) -> None:
    """Hold the folder to one experiment. A second one would be a second look at the test videos."""

    def asked(share: Share) -> str:
        return digest([(clip.digest, each.prompt, each.answer) for clip, own in share.videos for each in own])[:16]

    experiment: Json = {
        "candidates": candidates,
        "frames": frames,
        "training_clips": digest([clip.digest for clip in shares.clips])[:16],
        "validation_questions": asked(shares.validation),
        "test_questions": asked(shares.test),
    }
    pin(folder, experiment, started=any(run.folder.joinpath("checkpoints").exists() for run in runs))
    write_list(folder / CLIPS, shares.clips)
    if any(run.needs_labels for run in runs):
        write_list(folder / LABELLED_CLIPS, [clip for clip, _ in shares.labelled.videos])


def _publish(verdict: Verdict, choice: str, folder: Path) -> None:
    if verdict.adapter:
        adapter = load_adapter(choice)
        adapter.origin["verdict"] = {"sentence": verdict.sentence, "notes": verdict.notes, "frames": verdict.frames}
        adapter.save(verdict.adapter)
    else:
        remove(folder / "adapter")
    write_json(folder / VERDICT, verdict.to_json())
    report(folder)

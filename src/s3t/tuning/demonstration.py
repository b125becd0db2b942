"""`s3t demo`: from synthetic footage to a verdict, without labels."""

from dataclasses import dataclass
from pathlib import Path

from s3t.backbones.hardware import choose_device, cpu_has_bf16
from s3t.backbones.loading import fetch
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.evaluation.comparison import Comparison, compare
from s3t.evaluation.run import evaluate
from s3t.messages import NothingToTeach, choose, log
from s3t.reports.page import report
from s3t.settings import DEMO_MODEL, Model, ModelSettings, model_settings
from s3t.stategen.pool import FIRST_TEST_SEED, STATES, generate
from s3t.storage.files import StrPath
from s3t.storage.folders import lock_folder
from s3t.tracking.run import track
from s3t.training.run import train
from s3t.tuning.run import tune
from s3t.tuning.verdict import Verdict

# Sized for five minutes on two cores. Every clip has changes in its middle, which its two ends don't show.
LAMP_CLIPS = 10
LAMP_SCENES = {"min_events": 3}
TIMELINE_STEPS = 90

# Sized for ten minutes
PAPER_CLIPS = 2
PAPER_FRAMES = 12
PAPER_STEPS = 24
PAPER_STEPS_WITHOUT_BF16 = 4


@dataclass(frozen=True)
class Demo:
    """The page that the demo wrote, and its comparison of the adapter with the base."""

    report: Path
    comparison: Comparison
    verdict: Verdict | None = None
    """Only the recipe `timeline` has a verdict."""


def demo(
    out: StrPath = "s3t-demo", *, model: Model = DEMO_MODEL, steps: int | None = None, recipe: str = "timeline"
) -> Demo:
    """Teach a model to track a lamp's colour. The recipe `paper` shows the tools instead, too briefly for a gain."""
    story = choose("recipe for the demo", recipe, {"timeline": _teach_timelines, "paper": _run_the_paper})
    with lock_folder(Path(out), "demo") as folder:
        model = model_settings(model)
        log.info("Fetching %s", model.model)
        fetch(model)
        try:
            return story(folder, model, steps)
        except NothingToTeach:
            log.warning("%s can't read the lamp's colour, so the demo runs the paper's recipe instead.", model.model)
            return _run_the_paper(folder, model, steps)


def _teach_timelines(folder: Path, model: ModelSettings, steps: int | None) -> Demo:
    log.info("1/3 Making %d clips of a lamp that changes colour", LAMP_CLIPS)
    footage = generate(folder / "footage", range(LAMP_CLIPS), preset="lamp", settings=LAMP_SCENES)

    log.info("2/3 Finding their timelines, from the model's readings of single frames")
    timelines = folder / "timelines"
    found = track(footage / "clips", timelines, model=model, states=footage / STATES)
    for timeline in found.timelines:
        log.info("%s: %s", timeline.video, timeline.sentence)
    log.info("See these timelines in %s", found.report.absolute())

    log.info("3/3 Teaching the model to find them in one pass, and testing it on other clips")
    tuned = folder / "tuned"
    settings = model.model_dump(exclude_unset=True)
    verdict = tune(model.model, out=tuned, timelines=timelines, steps=steps or TIMELINE_STEPS, settings=settings)
    return Demo(report(tuned, folder), compare(tuned / "test/base", tuned / "test/choice"), verdict)


def _run_the_paper(folder: Path, model: ModelSettings, steps: int | None) -> Demo:
    if steps is None:
        is_slow = choose_device(model).type == "cpu" and not cpu_has_bf16()
        steps = PAPER_STEPS_WITHOUT_BF16 if is_slow else PAPER_STEPS
    log.info("1/3 Generating %d training clips and %d held-out ones", PAPER_CLIPS, MIN_CLUSTERS)
    clips = generate(folder / "train-clips", range(PAPER_CLIPS)) / "clips"
    questions = generate(folder / "test-clips", range(FIRST_TEST_SEED, FIRST_TEST_SEED + MIN_CLUSTERS))
    log.info("2/3 Training without labels. A clip's first step encodes its frames, so it takes longer.")
    settings = {"examples": 1} | model.model_dump(exclude_unset=True)
    run = train(model.model, clips, folder / "run", steps=steps, settings=settings)
    log.info("3/3 Evaluating the base, then the adapter")
    before = evaluate("stategen", questions, folder / "base", model=model, frames=PAPER_FRAMES)
    after = evaluate("stategen", questions, folder / f"step-{steps}", model=model, adapter=run, frames=PAPER_FRAMES)
    return Demo(report([run, before.folder, after.folder], folder), compare(before, after))

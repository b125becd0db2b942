"""`s3t demo`: generate, train, evaluate and report, on a few clips."""

from dataclasses import dataclass
from pathlib import Path

from s3t import log
from s3t.backbones.hardware import choose_device, cpu_has_bf16
from s3t.backbones.loading import fetch
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.evaluation.comparison import Comparison, compare
from s3t.evaluation.run import evaluate
from s3t.reports.page import report
from s3t.settings import DEMO_MODEL, model_settings
from s3t.stategen.pool import generate
from s3t.storage.files import StrPath
from s3t.storage.folders import claim
from s3t.studies.layout import FIRST_TEST_SEED
from s3t.training.run import train

TRAIN_CLIPS, TEST_CLIPS, FRAMES = 2, MIN_CLUSTERS, 12
STEPS, STEPS_WITHOUT_BF16 = 24, 4  # sized for ten minutes on two cores


@dataclass(frozen=True)
class Demo:
    """The page that it wrote, and the adapter against the base."""

    report: Path
    comparison: Comparison


def demo(out: StrPath = "s3t-demo", *, model: str = DEMO_MODEL, steps: int | None = None) -> Demo:
    """The paper's recipe for a few steps. It shows the tools, and is too short to show a gain."""
    if steps is None:
        is_slow = choose_device(model_settings(model)).type == "cpu" and not cpu_has_bf16()
        steps = STEPS_WITHOUT_BF16 if is_slow else STEPS
    with claim(Path(out), "demo") as folder:
        log.info("1/5 Fetching %s", model)
        fetch(model_settings(model))
        log.info("2/5 Generating %d training clips and %d held-out ones", TRAIN_CLIPS, TEST_CLIPS)
        clips = generate(folder / "train-clips", range(TRAIN_CLIPS)) / "clips"
        questions = generate(folder / "test-clips", range(FIRST_TEST_SEED, FIRST_TEST_SEED + TEST_CLIPS))
        log.info("3/5 Training without labels. A clip's first step encodes its frames, so it takes longer.")
        run = train(model, clips, folder / "run", steps=steps, settings={"examples": 1})
        log.info("4/5 Evaluating the base, then the adapter")
        before = evaluate("stategen", questions, folder / "base", model=model, frames=FRAMES)
        after = evaluate("stategen", questions, folder / f"step-{steps}", model=model, adapter=run, frames=FRAMES)
        log.info("5/5 Writing the report")
        return Demo(report([run, before.folder, after.folder], folder), compare(before, after))

"""The recipe `timeline` on StateGen's clear scenes: training without labels, and scores against the scenes' logs.

The same command resumes, and a larger --clips adds to the test. `--recipe supervised` trains on the logs' answers.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from scipy.stats import binomtest

import s3t
from s3t.benchmarks import find_benchmark
from s3t.cli.common import say_table, settings_from
from s3t.evaluation.records import Evaluation, grouped, with_baseline
from s3t.evaluation.run import EvaluationJob, answer_questions
from s3t.settings import DEMO_MODEL
from s3t.stategen.pool import FIRST_TEST_SEED
from s3t.stategen.tasks import TASKS
from s3t.tuning.decision import Rival

TRAINING_CLIPS = 16
FRAMES = 8
LONG_SCENES = {"frames": 96, "max_events": 8, "event_gap": 8}  # sixteen seconds, for sixteen frames
CLIPS_PER_FOLDER = 6
STATEGEN = find_benchmark("stategen")
FIRST_OTHER_SEED = FIRST_TEST_SEED + 700  # the anchor was designed after a look at lower ones
PARTS = ("main", "long", "other")


class Experiment:
    def __init__(self, options):
        self.options = options
        self.out = options.out
        self.name = f"{options.look}-seed-{options.seed}"
        if options.recipe != "timeline":
            self.name += f"-{options.recipe}"
        self.run = options.adapter or self.out / self.name

    def train(self):
        options = self.options
        data = s3t.generate(self.out / f"{options.look}-train", range(TRAINING_CLIPS), preset=options.look)
        by_recipe = {
            "timeline": {"states": data / "states.yaml"},
            "supervised": {"questions": str(data / "questions.json"), "student_frames": FRAMES},
        }
        settings = by_recipe[options.recipe] | {"examples": 0} | settings_from(options.set)
        s3t.train(options.model, data / "clips", self.run, recipe=options.recipe, seed=options.seed, settings=settings)

    def test_set(self, name, preset, settings=None, tasks=(), first_seed=FIRST_TEST_SEED):
        seeds = range(first_seed, first_seed + self.options.clips)
        folder = s3t.generate(self.out / name, seeds, preset=preset, settings=settings)
        return name, first_seed, [each for each in STATEGEN.questions(folder) if not tasks or each.task in tasks]

    def records(self, test_set, adapter, frames=FRAMES, control=None):
        """A few clips go into each folder, so that more clips leave the finished ones as they are."""
        name, first_seed, questions = test_set
        who = "-".join(filter(None, [self.name if adapter else "base", control]))
        records = []
        for first in range(0, self.options.clips, CLIPS_PER_FOLDER):
            seeds = range(first_seed + first, first_seed + first + CLIPS_PER_FOLDER)
            own = sorted((each for each in questions if int(each.path.stem) in seeds), key=lambda each: each.index)
            own = [replace(each, index=index) for index, each in enumerate(own)]
            folder = self.out / "scores" / name / who / str(first)
            job = EvaluationJob(STATEGEN, own, folder, skip_missing=False, allows_int16=True)  # as in `tune --states`
            answer_questions(job, self.options.model, adapter, frames, control)
            records += Evaluation.load(job.out).records
        return with_baseline(records)

    def main(self):
        test_set = self.test_set(f"{self.options.look}-test", self.options.look)
        adapter = self.records(test_set, self.run)
        base = self.records(test_set, None)
        ends = self.records(test_set, self.run, control="ends")
        say_scores_by_task(adapter, base, ends)
        return [
            lead("Over the base", adapter, [each["score"] for each in base]),
            lead("Over the no-video guess", adapter, [each["baseline"] for each in adapter]),
            lead("Over itself on the two ends", adapter, [each["score"] for each in ends]),
            exactly_right("How many changes", by_task(adapter)["changes"]),
        ]

    def long(self):
        test_set = self.test_set(f"{self.options.look}-long", self.options.look, LONG_SCENES, ["changes"])
        return [exactly_right("The same, at 16 frames", self.records(test_set, self.run, 2 * FRAMES))]

    def other(self):
        tasks = [name for name, task in TASKS.items() if not task.cumulative]
        test_set = self.test_set("other-videos", "default", tasks=tasks, first_seed=FIRST_OTHER_SEED)
        adapter, base = (self.records(test_set, each) for each in (self.run, None))
        traces = sum("trace" in each for each in adapter)
        return [lead(f"Other questions, over the base ({traces} traces)", adapter, [each["score"] for each in base])]


def by_task(records):
    return grouped(records, lambda record: record["task"]) | {"all": records}


def say_scores_by_task(adapter, base, ends):
    guess = [each | {"score": each["baseline"]} for each in adapter]
    columns = [by_task(records) for records in (adapter, base, guess, ends)]
    rows = [[task, len(own), *(mean_score(column[task]) for column in columns)] for task, own in columns[0].items()]
    say_table(["Task", "n", "Adapter", "Base", "No-video guess", "Two ends"], rows)


def mean_score(records):
    return 100 * sum(each["score"] for each in records) / len(records)


def lead(title, records, rival_scores):
    rival = Rival.of(title, rival_scores, records)
    interval = f"{rival.lead.delta:+.1f} ({rival.lead.ci_low:+.1f} to {rival.lead.ci_high:+.1f})"
    return [title, len(records), mean_score(records), rival.score, interval]


def exactly_right(title, records):
    right = sum(each["prediction"] == each["answer"] for each in records)
    low, high = binomtest(right, len(records)).proportion_ci(method="wilson")
    return [title, len(records), 100 * right / len(records), None, f"{100 * low:.0f} to {100 * high:.0f}%"]


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.timeline", description=__doc__)
    parser.add_argument("look", choices=["lamp", "balls"])
    parser.add_argument("--recipe", choices=["timeline", "supervised"], default="timeline")
    parser.add_argument("--out", type=Path, default=Path("bench-timeline"))
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clips", type=int, default=24, choices=range(6, 601, 6), metavar="N", help="a multiple of 6")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--adapter", help="score this one, and train nothing")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="over the recipe")
    options = parser.parse_args()

    experiment = Experiment(options)
    if not options.adapter:
        experiment.train()
    rows = [row for part in options.parts for row in getattr(experiment, part)()]
    say_table(["Measure", "n", "Adapter", "Rival", "Lead, or 95% interval"], rows)


if __name__ == "__main__":
    main()

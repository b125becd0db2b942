"""The recipe `timeline` on StateGen's clear scenes: training without labels, and scores against the scenes' logs.

The same command resumes, and a larger --clips adds to the test. `--recipe supervised` trains on the logs' answers.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from random import Random

from scipy.stats import binomtest

import s3t
from s3t.adapters.loading import load_adapter
from s3t.benchmarks import find_benchmark
from s3t.cli.common import say_table, settings_from
from s3t.evaluation.records import Evaluation, grouped, with_baseline
from s3t.evaluation.run import EvaluationJob, answer_questions
from s3t.questions.vstat import prompt_for
from s3t.settings import DEMO_MODEL
from s3t.stategen.clear import CLEAR_TASKS, ClearScene
from s3t.stategen.pool import FIRST_TEST_SEED
from s3t.tuning.decision import Baseline

TRAINING_CLIPS = 16
FRAMES = 8
FPS = 6
BRIEF = {"frames": 2, "max_new_tokens": 8}
OTHER_QUESTIONS = Path(__file__).parent / "recordings/other_questions.txt"
CLIPS_PER_FOLDER = 6
STATEGEN = find_benchmark("stategen")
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

    def test_set(self, name, preset, settings=None, tasks=()):
        seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + self.options.clips)
        folder = s3t.generate(self.out / name, seeds, preset=preset, settings=settings)
        return name, [each for each in STATEGEN.questions(folder) if not tasks or each.task in tasks]

    def records(self, test_set, adapter, frames=FRAMES, control=None):
        """A few clips go into each folder, so that more clips leave the finished ones as they are."""
        name, questions = test_set
        who = "-".join(filter(None, [self.name if adapter else "base", control]))
        records = []
        for first in range(0, self.options.clips, CLIPS_PER_FOLDER):
            seeds = range(FIRST_TEST_SEED + first, FIRST_TEST_SEED + first + CLIPS_PER_FOLDER)
            own = sorted((each for each in questions if int(each.path.stem) in seeds), key=lambda each: each.index)
            own = [replace(each, index=index) for index, each in enumerate(own)]
            folder = self.out / "scores" / name / who / str(first)
            job = EvaluationJob(STATEGEN, own, folder, skip_missing=False)
            model = s3t.ModelSettings(model=self.options.model, int16=True)  # as in `tune --states`
            answer_questions(job, model, adapter and load_adapter(adapter), frames, control)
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
            exactly_right("Changes counted exactly", by_task(adapter)["changes"]),
            share("Questions that got a trace", ["trace" in each for each in adapter]),
        ]

    def long(self):
        """Clips of a minute and their first halves, at a frame for each second, so that the two share frames."""
        scenes = {"frames": 63 * FPS + 1, "min_events": 6, "max_events": 24}
        name, questions = self.test_set(f"{self.options.look}-long", self.options.look, scenes)
        one_for_each_clip = {question.path: question for question in questions}.values()
        rows = []
        for frames in (32, 64):
            asked = [changes_question(self.out / name, question, frames) for question in one_for_each_clip]
            records = self.records((f"{name}-{frames}", asked), self.run, frames)
            rows.append(exactly_right(f"Changes counted exactly, at {frames} frames", records))
        return rows

    def other(self):
        """Questions about other things, on two frames of real videos, beside the base's replies to them."""
        _, *lines = OTHER_QUESTIONS.read_text().splitlines()
        videos = sorted(path for path in self.options.videos.rglob("*.mp4"))[:50]
        rows = [
            {"video": str(videos[index % len(videos)].absolute()), "question": line.replace("\\n", "\n")}
            for index, line in enumerate(lines)
        ]
        sheet = self.out / "other-questions.jsonl"
        sheet.write_text("".join(json.dumps(row) + "\n" for row in rows))
        base, adapter = (
            s3t.predict(sheet, self.out / f"other-{name}.jsonl", model=self.options.model, adapter=run, **BRIEF)
            for name, run in (("base", None), (self.name, self.run))
        )
        are_same = [ours["response"] == theirs["response"] for ours, theirs in zip(adapter, base, strict=True)]
        return [
            share("Other questions that went to the base", [each["replied_by"] == "base" for each in adapter]),
            share("Their replies that are the base's own, word for word", are_same),
        ]


def changes_question(folder, other, frames):
    """How often the value changes within the first seconds of the `other` question's clip."""
    scene = ClearScene.checked(json.loads((folder / "logs" / f"{other.path.stem}.json").read_text()))
    (draft,) = CLEAR_TASKS["changes"].drafts(scene, Random(scene.seed))
    length = (frames - 1) * FPS + 1
    changes = sum(0 < stretch.start < length for stretch in scene.stretches)
    asked = {"text": draft.text, "prompt": prompt_for(draft.text, 0), "answer": str(changes), "span": (0, length / FPS)}
    return replace(other, task="changes", choices=(), numeric=True, **asked)


def by_task(records):
    return grouped(records, lambda record: record["task"]) | {"all": records}


def say_scores_by_task(adapter, base, ends):
    guess = [each | {"score": each["baseline"]} for each in adapter]
    columns = [by_task(records) for records in (adapter, base, guess, ends)]
    rows = [[task, len(own), *(mean_score(column[task]) for column in columns)] for task, own in columns[0].items()]
    say_table(["Task", "n", "Adapter", "Base", "No-video guess", "Two ends"], rows)


def mean_score(records):
    return 100 * sum(each["score"] for each in records) / len(records)


def lead(title, records, other_scores):
    other = Baseline.of(title, other_scores, records)
    interval = f"{other.lead.delta:+.1f} ({other.lead.ci_low:+.1f} to {other.lead.ci_high:+.1f})"
    return [title, len(records), mean_score(records), other.score, interval]


def exactly_right(title, records):
    return share(title, [each["prediction"] == each["answer"] for each in records])


def share(title, outcomes):
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return [title, len(outcomes), 100 * sum(outcomes) / len(outcomes), None, f"{100 * low:.1f} to {100 * high:.1f}%"]


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.timeline", description=__doc__)
    parser.add_argument("look", choices=["lamp", "balls"])
    parser.add_argument("--recipe", choices=["timeline", "supervised"], default="timeline")
    parser.add_argument("--out", type=Path, default=Path("bench-timeline"))
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clips", type=int, default=42, choices=range(6, 601, 6), metavar="N", help="a multiple of 6")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:2])
    parser.add_argument("--videos", type=Path, metavar="DIR", help="real videos, for the part `other`")
    parser.add_argument("--adapter", help="score this one, and train nothing")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="over the recipe")
    options = parser.parse_args()

    experiment = Experiment(options)
    if not options.adapter:
        experiment.train()
    rows = [row for part in options.parts for row in getattr(experiment, part)()]
    say_table(["Measure", "n", "Adapter", "Baseline", "Lead, or 95% interval"], rows)


if __name__ == "__main__":
    main()

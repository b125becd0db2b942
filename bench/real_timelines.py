"""The recipe `timeline` on real recordings: trained on the first 60% of a reviewed timeline, and tested on the rest.

RECORDINGS is a folder with the files that `recordings/training.json` lists. A simulated user reviews each timeline from
the truth there, which also answers the test's questions. The same command resumes.
"""

import argparse
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

import s3t
from bench.real_footage import value_at
from bench.timeline import FRAMES, lead, mean_score
from s3t.adapters.loading import load_adapter
from s3t.benchmarks.custom import Custom
from s3t.cli.common import say_table, settings_from
from s3t.evaluation.records import Evaluation, with_baseline
from s3t.evaluation.run import EvaluationJob, answer_questions
from s3t.method.timeline.questions.phrases import Phrases
from s3t.method.timeline.timelines import Sample, Timelines
from s3t.settings import DEMO_MODEL
from s3t.tracking.states import make_state
from s3t.tuning.judging import blank_question, draw_questions
from s3t.tuning.split import Split, SplitUnit
from s3t.video import open_clip
from s3t.video.listfile import write_list

TRUTH = Path(__file__).parent / "recordings/training.json"
TRAINING_SHARE = 0.6
MOST_ANSWERS = 30
WINDOWS = 8
STRETCHES_PER_WINDOW = 2.5


def review(video, truth, out, model):
    """Answer for the frames that `track` asks about, and then for those that training on the first part asks about."""
    state = {"question": truth["state"], "options": truth["options"]}
    saved = out / "examples.json"
    examples = json.loads(saved.read_text()) if saved.exists() else {}
    while True:
        states = [state | {"examples": examples}]
        (timeline,) = s3t.track(video, out / "timelines", model=model, states=states).timelines
        timelines = Timelines(out / "timelines")
        (first_part,) = timelines.for_training(timelines.clips([training_part(open_clip(video))]))
        asked = timeline.review or first_part.review
        if not asked or (timeline.settled and len(examples) >= MOST_ANSWERS):
            saved.write_text(json.dumps(examples))
            return timeline
        examples[asked[0]] = value_at(truth["segments"], asked[0])


def training_part(recording):
    return recording.between(0, TRAINING_SHARE * recording.duration)


def test_questions(recording, truth):
    """Evenly spaced windows of the last 40%, each as long as two or three of the first part's stretches."""
    start = TRAINING_SHARE * recording.duration
    changes = [0, *(end for end, _ in truth["segments"] if end < start)]
    usual = median(later - earlier for earlier, later in pairwise(changes))
    seconds = min(STRETCHES_PER_WINDOW * usual, 0.6 * (recording.duration - start))
    firsts = np.linspace(start, recording.duration - seconds, WINDOWS).round(2)
    windows = [recording.between(first, round(first + seconds, 2)) for first in firsts]
    samples = {
        window.name: [Sample(time, 0, value_at(truth["segments"], time)) for time in np.arange(*window.span, 0.05)]
        for window in windows
    }
    split = Split(
        [SplitUnit(recording.name, [(each, [blank_question(each, index)]) for index, each in enumerate(windows)])]
    )
    phrases = Phrases(make_state({"question": truth["state"], "options": truth["options"]}))
    drawn = draw_questions(split, samples, phrases)
    return [replace(question, index=index) for index, (_, question) in enumerate(drawn)]


def run_one(video, truth, options):
    out = options.out / video.stem
    out.mkdir(parents=True, exist_ok=True)
    timeline = review(video, truth, out, options.model)
    recording = open_clip(video)
    write_list(out / "clips.jsonl", [training_part(recording)])
    settings = {"timelines": out / "timelines", "examples": 0} | settings_from(options.set)
    run = s3t.train(options.model, out / "clips.jsonl", out / "run", recipe="timeline", settings=settings)

    questions = test_questions(recording, truth)
    records = []
    for name, adapter in (("adapter", load_adapter(run)), ("base", None)):
        job = EvaluationJob(Custom(), questions, out / name, skip_missing=False, is_held_out=True)
        answer_questions(job, s3t.ModelSettings(model=options.model, int16=True), adapter, FRAMES, max_new_tokens=16)
        records.append(with_baseline(Evaluation.load(job.out).records))
    return timeline, *records


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.real_timelines", description=__doc__)
    parser.add_argument("recordings", type=Path, metavar="RECORDINGS")
    parser.add_argument("--only", nargs="+", metavar="FILE", help="of the listed recordings")
    parser.add_argument("--out", type=Path, default=Path("bench-timeline/real"))
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="over the recipe")
    options = parser.parse_args()

    rows, adapter, base = [], [], []
    for name, truth in json.loads(TRUTH.read_text())["files"].items():
        if not options.only or name in options.only:
            timeline, own, of_base = run_one(options.recordings / name, truth, options)
            baseline = [each | {"score": each["baseline"]} for each in own]
            rows.append([name, timeline.answers, len(own), *map(mean_score, (own, of_base, baseline))])
            adapter += own
            base += of_base
    say_table(["Recording", "Answers", "n", "Adapter", "Base", "No-video baseline"], rows)
    leads = [
        lead("Over the base", adapter, [each["score"] for each in base]),
        lead("Over the no-video baseline", adapter, [each["baseline"] for each in adapter]),
    ]
    say_table(["Pooled, resampling recordings", "n", "Adapter", "Baseline", "Lead"], leads)


if __name__ == "__main__":
    main()

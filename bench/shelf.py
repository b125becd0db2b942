"""The recipe `timeline` on a real recording: trained on its first 22 seconds, and tested on the rest.

VIDEO is `bottle-detection.mp4` of intel-iot-devkit/sample-videos (Intel, CC BY 4.0). The same command resumes.
"""

import argparse
import json
from itertools import combinations, pairwise
from pathlib import Path

import yaml

import s3t
from bench.timeline import FRAMES, say_scores_by_task
from s3t.cli.common import settings_from
from s3t.evaluation.records import with_baseline
from s3t.settings import DEMO_MODEL

STATES = [{"name": "the number of bottles", "question": "How many bottles are there?"}]
TRAINING_WINDOWS = [(0, 8), (7, 15), (14, 22)]
# Seconds at which no hand is near, with the count. It is model-labelled, and changes at most once between them.
STEADY_COUNTS = {24.5: 2, 26.5: 2, 30: 3, 34: 2, 38: 3, 39.5: 3}


def answers(counts):
    """Each task's question, in a wording that is never trained on, and its answer."""
    steps = [after - before for before, after in pairwise(counts) if after != before]
    added = sum(step for step in steps if step > 0)
    removed = -sum(step for step in steps if step < 0)
    return {
        "changes": ("Over the whole recording, how many times does the bottle count take on a new value?", len(steps)),
        "added": ("Altogether, how many bottles come into the scene?", added),
        "removed": ("Altogether, how many bottles go out of view?", removed),
    }


def write_sheet(path, video):
    """Every window between two steady times."""
    with path.open("w") as sheet:
        for start, end in combinations(STEADY_COUNTS, 2):
            counts = [count for time, count in STEADY_COUNTS.items() if start <= time <= end]
            for task, (question, answer) in answers(counts).items():
                row = {"video": str(video), "start": start, "end": end, "task": task}
                print(json.dumps(row | {"question": question, "answer": answer}), file=sheet)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.shelf", description=__doc__)
    parser.add_argument("video", type=Path, metavar="VIDEO")
    parser.add_argument("--out", type=Path, default=Path("bench-timeline/shelf"))
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="over the recipe")
    options = parser.parse_args()
    video = options.video.resolve()
    out = options.out

    out.mkdir(parents=True, exist_ok=True)
    (out / "states.yaml").write_text(yaml.safe_dump(STATES))
    (out / "clips.txt").write_text("".join(f"{video}, {start}, {end}\n" for start, end in TRAINING_WINDOWS))
    settings = {"states": out / "states.yaml", "examples": 0} | settings_from(options.set)
    s3t.train(options.model, out / "clips.txt", out / "run", recipe="timeline", settings=settings)

    sheet = out / "questions.jsonl"
    write_sheet(sheet, video)
    evaluations = [
        s3t.evaluate("custom", sheet, out / "adapter", adapter=out / "run"),
        s3t.evaluate("custom", sheet, out / "base", model=options.model, frames=FRAMES),
        s3t.evaluate("custom", sheet, out / "ends", adapter=out / "run", control="ends"),
    ]
    adapter, base, ends = (with_baseline(each.records) for each in evaluations)
    say_scores_by_task(adapter, base, ends)


if __name__ == "__main__":
    main()

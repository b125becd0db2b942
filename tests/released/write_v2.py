"""Writes what the second release added: verdicts, predictions, and work on a user's own sheet.

    python -m tests.released.write_v2 /tmp/s3t-release    # with the release installed; then copy its `v2` here

The model is the one in `v1`.
"""

import os
import shutil
import sys
from pathlib import Path

import s3t
from tests import scenes

MODEL = "../v1/model"
SETTINGS = {"dtype": "float32", "device": "cpu", "student_frames": 2, "lora.rank": 2, "examples": 0}
SETTINGS |= {"optimizer.lr": 0.005, "keep_every": 1000}
STUDY = """\
title: Released
evaluations: [{name: Mine, benchmark: custom, frames: 2}]
rows: [{name: plain}]
"""


def model():
    return s3t.ModelSettings(model=MODEL, dtype="float32", device="cpu")


def tune(out):
    return s3t.tune(MODEL, "clips", "sheet.csv", out, recipes="supervised", steps=40, frames=2, settings=SETTINGS)


def evaluate(out):
    return s3t.evaluate("custom", "short.csv", out, model=model(), frames=2)


def predict(out):
    return s3t.predict("short.csv", out, model=model(), frames=2)


def study():
    settings = SETTINGS | {"teacher_frames": 4, "max_answer_tokens": 2}
    data = {"custom": "short.csv"}
    return s3t.study("study.yaml", "study", models=MODEL, scale="smoke", clips="clips", data=data, settings=settings)


def interrupt(work, ending, count):
    """Stop the work as Ctrl-C would, when it is about to add a line to such a file for the `count`th time."""
    opened = []

    def stop_in_time(event, arguments):
        if event == "open" and str(arguments[0]).endswith(ending) and arguments[1] == "a":
            opened.append(arguments[0])
            if len(opened) == count:
                raise KeyboardInterrupt

    sys.addaudithook(stop_in_time)
    try:
        work()
    except KeyboardInterrupt:
        print("Stopped at", opened[-1])


def main(folder):
    shutil.copytree(Path(__file__).parent / "v1/model", folder / "v1/model")
    (folder / "v2").mkdir()
    os.chdir(folder / "v2")
    os.environ["S3T_CACHE_DIR"] = str(folder / "cache")
    names = list(scenes.write_lamps(Path("clips"), 7))
    scenes.reencode("clips/00.mp4", Path("clips/00.mkv"))
    rows = ["video,question,answer", *(f"clips/{name},How many?,7" for name in [*names, "00.mkv"])]
    Path("sheet.csv").write_text("\n".join(rows))
    Path("short.csv").write_text("\n".join(rows[:3]))
    Path("study.yaml").write_text(STUDY)

    verdict = tune("tuned")
    s3t.export(verdict.adapter, folder / "merged")
    shutil.copy(folder / "merged/README.md", "export-card.md")
    interrupt(lambda: tune("interrupted-tune"), "test/choice/records.0.jsonl", 2)
    interrupt(lambda: evaluate("interrupted-evaluation"), "interrupted-evaluation/records.0.jsonl", 2)
    predict("replies.jsonl")
    interrupt(lambda: predict("later.jsonl"), "unfinished/records.0.jsonl", 2)
    interrupt(study, "seed-0/eval-custom-2/records.0.jsonl", 1)
    for leftover in [*Path().rglob(".s3t.lock"), *Path().rglob("report.html")]:
        leftover.unlink()
    shutil.rmtree("study/_jobs")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

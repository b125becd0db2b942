"""How well the ledger answers StateGen's questions by itself, with no training. A student can hardly do better."""

import argparse
import tempfile
from pathlib import Path
from statistics import correlation

import s3t
from s3t.backbones.loading import load_backbone
from s3t.benchmarks import find_benchmark
from s3t.cli.common import say_table, settings_from
from s3t.evaluation.answering import open_videos
from s3t.files import write_lines
from s3t.method.answers import scene_of
from s3t.method.ledger.questions import KINDS
from s3t.method.ledger.reading import read_ledger
from s3t.progress import show, track
from s3t.settings import DEMO_MODEL
from s3t.training.settings import TrainSettings
from s3t.video import uniform_grid
from s3t.vstat_protocol import LETTERS


def reply(question, counts):
    """Where the ledger has no answer, the first option is its guess."""
    answer = KINDS[question.task].answer(counts)
    if question.choices:
        return LETTERS[question.choices.index(answer) if answer else 0]
    return str(answer)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.ledger", description=__doc__)
    parser.add_argument("data", help="a folder from `s3t generate`")
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="over the recipe `ledger`")
    options = parser.parse_args()
    show()

    settings = TrainSettings.resolve("ledger", settings_from(options.set), model=options.model, clips=options.data)
    videos = open_videos(find_benchmark("stategen").questions(options.data, tasks=tuple(KINDS)))
    model, replies, read, true = load_backbone(settings), [], [], []
    for clip, questions in track(videos, "Reading", len(videos)):
        read.append(read_ledger(s3t.Turn(model, clip, settings)))
        replies += [{"index": each.index, "response": reply(each, read[-1])} for each in questions]
        true.append([len(scene_of(clip).state(frame)) for frame in uniform_grid(clip.num_frames, len(read[-1]))])

    with tempfile.TemporaryDirectory() as scratch:
        write_lines(responses := Path(scratch, "replies.jsonl"), replies)
        scored = s3t.evaluate("stategen", options.data, Path(scratch, "out"), responses=responses, tasks=tuple(KINDS))
    tasks = scored.summary["groups"]["task"].items()
    rows = [[task, each["n"], each["score"], each["no_video_baseline"]] for task, each in tasks]
    say_table(["Task", "n", "Ledger", "No-video baseline"], rows)
    counts = correlation(*([count for clip in side for count in clip] for side in (read, true)))
    net = correlation(*([clip[-1] - clip[0] for clip in side] for side in (read, true)))
    print(f"Correlation with the truth over {len(videos)} clips: {counts:.2f} for counts, {net:.2f} for net changes.")


if __name__ == "__main__":
    main()

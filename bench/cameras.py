"""`s3t track` on a fixed camera: answers that carry over, many files, and many zones."""

import shutil
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import torch

import s3t
from bench import scenes
from bench.timing import in_new_process, peak_memory
from s3t.cli.common import say_table

MOST_ANSWERS = 12


def read_spaces(path):
    """Each space of a PKLot label file, with its box and whether it is occupied. Some aren't labelled."""
    spaces = {}
    for space in ElementTree.parse(path).iter("space"):
        points = np.array([[int(point.get("x")), int(point.get("y"))] for point in space.find("contour")])
        box = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
        spaces[space.get("id")] = box, {"1": "yes", "0": "no"}.get(space.get("occupied"))
    return spaces


def pklot(options):
    """Answer for the first half of PKLot's frames, delete them, and track the second half."""
    pictures = sorted(options.recordings.rglob("20*.jpg"), key=lambda path: path.name)
    labels = [read_spaces(picture.with_suffix(".xml")) for picture in pictures]
    half = len(pictures) // 2
    boxes = {name: box for name, (box, _) in list(labels[0].items())[options.first_space :: 4]}
    examples = {name: {} for name in boxes}

    with tempfile.TemporaryDirectory() as scratch:

        def track(part, examples):
            states = [{"name": name, "question": "Is there a car?", "crop": boxes[name]} for name in boxes]
            states = [state | {"examples": examples.get(state["name"], {})} for state in states]
            return s3t.track(f"{scratch}/{part}", f"{scratch}/out", states=states, fps=1).timelines

        for number, picture in enumerate(pictures):
            part = Path(scratch, "first" if number < half else "second")
            part.mkdir(exist_ok=True)
            shutil.copy(picture, part)
        for _ in range(MOST_ANSWERS):
            for timeline in track("first", examples):
                labelled = [second for second in timeline.review if labels[int(second)][timeline.state][1]]
                for second in labelled[:1]:
                    examples[timeline.state][second] = labels[int(second)][timeline.state][1]
        track("first", examples)
        shutil.rmtree(f"{scratch}/first")
        timelines = track("second", {})

    outcomes = np.array([outcomes_of(timeline, labels[half:]) for timeline in timelines])
    right_values, right_guesses, frames = outcomes.sum(axis=0).tolist()
    answers = float(np.mean([len(own) for own in examples.values()]))
    worst = float((outcomes[:, 0] / outcomes[:, 2]).min())
    row = [len(boxes), answers, frames, 100 * right_values / frames, 100 * right_guesses / frames, 100 * worst]
    header = ["Spaces", "Answers each", "Frames", "Value right (%)", "Guess right (%)", "Worst space (%)", "Settled"]
    say_table(header, [[*row, sum(timeline.settled for timeline in timelines)]])


def outcomes_of(timeline, labels):
    """The number of frames with the right value, of those with the right guess, and of those that have a label."""
    outcomes = []
    for second, spaces in enumerate(labels):
        (segment,) = [each for each in timeline.segments if each.start <= second < each.end]
        if truth := spaces[timeline.state][1]:
            outcomes.append([segment.value == truth, segment.guess == truth, 1])
    return np.sum(outcomes, axis=0)


def timed_track(videos, options):
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        s3t.track(videos, f"{scratch}/out", **options)
        return time.perf_counter() - started, peak_memory(torch.device("cpu"))["peak_rss_gb"]


def growth(options):
    """More files and more zones, with examples and no model, at a sample a second."""
    piece = scenes.write_mostly_still(options.out / "scenes", 10, scale=0.5)
    state = scenes.STATES["colour"] | {"examples": {0: "red"}}
    rows = []
    for count in options.files:
        folder = options.out / f"scenes/pieces-{count}"
        folder.mkdir(exist_ok=True)
        for number in range(count):
            # A box that players skip makes each file's content its own.
            padding = (16).to_bytes(4) + b"free" + number.to_bytes(8)
            (folder / f"{1_700_000_000 + 10 * number}.mp4").write_bytes(piece.read_bytes() + padding)
        rows.append([count, 1, *in_new_process(timed_track, folder, {"join": True, "every": 1, "states": [state]})])

    video = Path(options.footage[0]) if options.footage else piece
    for count in (1, 20):
        states = [state | {"name": str(number), "crop": [5 * number, 0, 80, 80]} for number in range(count)]
        rows.append([1, count, *in_new_process(timed_track, video, {"states": states})])
    say_table(["Files", "Zones", "Seconds", "Peak memory (GB)"], rows)

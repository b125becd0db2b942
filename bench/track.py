"""Measures `s3t track`: what it finds in real recordings and synthetic scenes, its speed, and long recordings."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from scipy.stats import binomtest
from transformers import AutoModelForImageTextToText, AutoProcessor

import s3t
from bench import cameras, real_footage, scenes
from bench.timing import in_new_process, peak_memory
from s3t.backbones.hardware import choose_device, choose_dtype
from s3t.cli.common import say_table
from s3t.messages import log
from s3t.settings import DEMO_MODEL
from s3t.tracking.sampling import choose_samples
from s3t.tracking.states import make_state
from s3t.video import open_clip

TOLERANCE = 1.5  # seconds
FOUR_STATES = [*scenes.STATES.values(), {"question": "Is the floor darker than the wall?"}]


def matches(log, changes):
    """How many true changes have a reported one of their own, with both values right and at about the right time."""
    unmatched = list(changes)
    for (_, before), (moment, after) in pairwise(log):
        for change in unmatched:
            is_in_time = change.earliest - TOLERANCE <= moment <= change.time + TOLERANCE
            if is_in_time and (change.before, change.after) == (before, after):
                unmatched.remove(change)
                break
    return len(changes) - len(unmatched)


def share(hits, total):
    if not total:
        return "0/0"
    interval = binomtest(hits, total).proportion_ci(method="wilson")
    return f"{hits}/{total} ({100 * interval.low:.0f} to {100 * interval.high:.0f}%)"


def accuracy(options):
    rows = []
    for changes in (True, False):
        for kind, state in scenes.STATES.items():
            first_seed = options.seed if changes else options.no_change_seed
            made = [
                scenes.write_scene(options.out / "scenes", kind, seed, changes=changes, bars=changes or seed % 2 == 1)
                for seed in range(first_seed, first_seed + options.scenes)
            ]
            videos = [scene.path for scene in made]
            timelines = s3t.track(videos, options.out / kind, model=options.model, states=[state]).timelines
            pairs = list(zip(made, timelines, strict=True))
            found = sum(matches(scene.log, timeline.changes) for scene, timeline in pairs)
            true = sum(len(scene.log) - 1 for scene in made)
            reported = sum(len(timeline.changes) for timeline in timelines)
            exact = sum(len(timeline.changes) == len(scene.log) - 1 for scene, timeline in pairs)
            name = kind if changes else f"{kind}, no change"
            settled = sum(timeline.settled for timeline in timelines)
            rows.append([name, len(made), settled, share(found, true), share(found, reported), exact])
    say_table(["State", "Scenes", "Settled", "Changes found", "Reported ones real", "Count right"], rows)


def plain_loop(model_name, video, states, seconds=math.inf):
    """What a script of twenty lines does: one tile for each sample, and `generate` for each question."""
    settings = s3t.ModelSettings(model=model_name)
    device = choose_device(settings)
    processor = AutoProcessor.from_pretrained(model_name)
    model = AutoModelForImageTextToText.from_pretrained(model_name, dtype=choose_dtype(settings, device)).to(device)
    clip = open_clip(video)
    for frame in clip.read(choose_samples(clip, 1, end=seconds).frames, clip.width, clip.height):
        for state in states:
            content = [{"type": "image"}, {"type": "text", "text": make_state(state).prompts[0]}]
            text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
            inputs = processor(text=text, images=[frame.copy()], do_image_splitting=False, return_tensors="pt")
            with torch.no_grad():
                model.generate(**inputs.to(device, model.dtype), max_new_tokens=4, do_sample=False)


def cold_track(model_name, video, states):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["S3T_CACHE_DIR"] = f"{scratch}/cache"
        return s3t.track(video, f"{scratch}/out", model=model_name, states=states).frames_read


def measured(function, *arguments):
    """With the loading of the model, and without the imports."""
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result, peak_memory(torch.device("cpu"))["peak_rss_gb"]


def speed(options):
    moving = scenes.write_scene(options.out / "scenes", "colour", options.seed, options.seconds).path
    still = scenes.write_mostly_still(options.out / "scenes", 5 * options.seconds)
    cases = [
        ("One state", moving, FOUR_STATES[:1]),
        ("Four states", moving, FOUR_STATES),
        ("One state, still 90% of the time", still, FOUR_STATES[:1]),
    ]
    if options.footage:
        video, question = options.footage
        cases.append((Path(video).name, video, [{"question": question}]))
    rows = []
    for name, video, states in cases:
        theirs, _, _ = in_new_process(measured, plain_loop, options.model, video, states)
        ours, frames_read, _ = in_new_process(measured, cold_track, options.model, video, states)
        rows.append([name, round(open_clip(video).duration), frames_read, theirs, ours, theirs / ours])
        log.info("%s: %.1f s for the plain loop, and %.1f s for track", name, theirs, ours)
    say_table(["Case", "Seconds", "Frames read", "Plain loop (s)", "track (s)", "Speed-up"], rows)


def hour(options):
    """An hour of busy footage, made of one recording. The plain loop's time is extrapolated from a minute of it."""
    video, question = options.footage
    states = [{"question": question}]
    busy = scenes.write_shuffled(options.out / "scenes", video, 3600)
    loading, _, _ = in_new_process(measured, plain_loop, options.model, busy, states, 1)
    minute, _, _ = in_new_process(measured, plain_loop, options.model, busy, states, 61)
    theirs = loading + 60 * (minute - loading)
    ours, frames_read, _ = in_new_process(measured, cold_track, options.model, busy, states)
    say_table(["Frames read", "Plain loop (s)", "track (s)", "Speed-up"], [[frames_read, theirs, ours, theirs / ours]])


def beside(options):
    """The whole command, from a cold cache, here and in another checkout by turns."""
    video, question = options.footage
    rows = []
    for checkout in [options.checkout, Path(__file__).parent.parent] * 3:
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "S3T_CACHE_DIR": f"{scratch}/cache"}
            flags = ["--model", options.model, "--state", question, "--out", f"{scratch}/out"]
            started = time.perf_counter()
            command = [sys.executable, "-m", "s3t", "track", video, *flags]
            subprocess.run(command, env=environment, check=True, capture_output=True)
            seconds = time.perf_counter() - started
            journals = [path for path in Path(scratch).glob("out/frames/*/*.jsonl") if path.stem != "pictures"]
            rows.append([str(checkout), sum(path.read_text().count("\n") for path in journals), seconds])
    say_table(["Checkout", "Frames read", "Seconds"], rows)


def length(options):
    rows = []
    for minutes in options.minutes:
        video = scenes.write_mostly_still(options.out / "scenes", 60 * minutes, scale=0.25, fps=2)
        seconds, frames_read, peak = in_new_process(measured, cold_track, options.model, video, FOUR_STATES[:1])
        rows.append([minutes, frames_read, seconds, 60 * seconds / minutes, peak])
    say_table(["Minutes", "Frames read", "Seconds", "Seconds for an hour", "Peak memory (GB)"], rows)


def main():
    measures = {
        each.__name__: each
        for each in (real_footage.real, accuracy, speed, hour, beside, length, cameras.pklot, cameras.growth)
    }
    parser = argparse.ArgumentParser(prog="python -m bench.track", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--out", type=Path, default=Path("bench-track"), help="the same command resumes there")
    parser.add_argument("--seed", type=int, default=2000, help="the first scene's. Those to 1006 are for tuning.")
    parser.add_argument("--no-change-seed", type=int, default=1500, help="accuracy: the first such scene's")
    parser.add_argument("--scenes", type=int, default=7, help="accuracy: of each kind")
    parser.add_argument("--seconds", type=int, default=40, help="speed: of footage (the still one: 5×)")
    parser.add_argument("--footage", nargs=2, metavar=("VIDEO", "QUESTION"), help="speed, hour and beside")
    parser.add_argument("--checkout", type=Path, help="beside: the other one")
    parser.add_argument("--truth", type=Path, default=real_footage.TEST_SET, help="real: the recordings' timelines")
    parser.add_argument("--recordings", type=Path, help="real and pklot: the folder that has them")
    parser.add_argument(
        "--first-space", type=int, default=0, help="pklot: every fourth from this one. 1 is for tuning."
    )
    parser.add_argument("--files", type=int, nargs="+", default=[100, 1000], help="growth: of ten seconds")
    parser.add_argument("--minutes", type=int, nargs="+", default=[48, 480], help="length: of footage")
    options = parser.parse_args()
    s3t.progress.show_with_messages()
    measures[options.measure](options)


if __name__ == "__main__":
    main()

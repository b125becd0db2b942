"""Measures `s3t track`: what it finds in made scenes, its speed beside stock `generate`, and long recordings."""

import argparse
import os
import re
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from scipy.stats import binomtest
from transformers import AutoModelForImageTextToText, AutoProcessor

import s3t
from bench import scenes
from bench.timing import in_new_process, peak_memory
from s3t.backbones.hardware import choose_device, choose_dtype
from s3t.cli.common import say_table
from s3t.engine.loading import load_engine
from s3t.questions.numerals import NUMBER, number
from s3t.settings import DEMO_MODEL
from s3t.timeline.recording import choose_samples
from s3t.timeline.states import make_state
from s3t.video import View, open_clip

TOLERANCE = 1.5  # seconds
SUBJECTS = {
    "colour": "the color of the circle",
    "count": "the number of circles",
    "presence": "whether there is a red circle",
}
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


def one_pass_count(model, video, subject):
    """The same model's answer from one look at the whole video, with a frame every two seconds."""
    clip = open_clip(video)
    reading = model.prefill(View.of(clip, choose_samples(clip, every=2).frames))
    reply = model.reply(reading, f"How many times does {subject} change in this video? Answer with a number.", 24)
    found = re.search(NUMBER, reply.lower())
    return found and number(found[0])


def share(hits, total):
    if not total:
        return "0/0"
    interval = binomtest(hits, total).proportion_ci(method="wilson")
    return f"{hits}/{total} ({100 * interval.low:.0f} to {100 * interval.high:.0f}%)"


def accuracy(options):
    model = load_engine(s3t.ModelSettings(model=options.model), allows_int16=True)  # as `track` does, for its cache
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
            one_pass = sum(one_pass_count(model, each.path, SUBJECTS[kind]) == str(len(each.log) - 1) for each in made)
            name = kind if changes else f"{kind}, no change"
            rows.append([name, len(made), share(found, true), share(found, reported), exact, one_pass])
    say_table(["State", "Scenes", "Changes found", "Reported ones real", "Count right", "In one pass"], rows)


def plain_loop(model_name, video, states):
    """What a script of twenty lines does: one tile for each sample, and `generate` for each question."""
    settings = s3t.ModelSettings(model=model_name)
    device = choose_device(settings)
    processor = AutoProcessor.from_pretrained(model_name)
    model = AutoModelForImageTextToText.from_pretrained(model_name, dtype=choose_dtype(settings, device)).to(device)
    clip = open_clip(video)
    for frame in clip.read(choose_samples(clip, 1).frames, clip.width, clip.height):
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
        s3t.log.info("%s: %.1f s for the plain loop, and %.1f s for track", name, theirs, ours)
    say_table(["Case", "Samples", "Frames read", "Plain loop (s)", "track (s)", "Speed-up"], rows)


def length(options):
    rows = []
    for minutes in options.minutes:
        video = scenes.write_mostly_still(options.out / "scenes", 60 * minutes, scale=0.25, fps=2)
        seconds, frames_read, peak = in_new_process(measured, cold_track, options.model, video, FOUR_STATES[:1])
        rows.append([minutes, frames_read, seconds, 60 * seconds / minutes, peak])
    say_table(["Minutes", "Frames read", "Seconds", "Seconds for an hour", "Peak memory (GB)"], rows)


def main():
    measures = {each.__name__: each for each in (accuracy, speed, length)}
    parser = argparse.ArgumentParser(prog="python -m bench.track", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--out", type=Path, default=Path("bench-track"), help="the same command resumes there")
    parser.add_argument("--seed", type=int, default=2000, help="the first scene's. Those to 1006 shaped the rules.")
    parser.add_argument("--no-change-seed", type=int, default=1500, help="accuracy: the first such scene's")
    parser.add_argument("--scenes", type=int, default=7, help="accuracy: of each kind")
    parser.add_argument("--seconds", type=int, default=40, help="speed: of footage (the still one: 5×)")
    parser.add_argument("--footage", nargs=2, metavar=("VIDEO", "QUESTION"), help="speed: one more case")
    parser.add_argument("--minutes", type=int, nargs="+", default=[48, 480], help="length: of footage")
    options = parser.parse_args()
    s3t.progress.show_with_messages()
    measures[options.measure](options)


if __name__ == "__main__":
    main()

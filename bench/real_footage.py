"""`s3t track` on real recordings, with a simulated user who answers for the frames that it asks about."""

import json
from bisect import bisect_right
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np
from scipy.stats import bootstrap

import s3t
from s3t.cli.common import say_table
from s3t.tracking.states import make_state

TEST_SET = Path(__file__).parent / "recordings/test.json"
TOLERANCE = 1.0  # seconds
MOST_ANSWERS = 12
CONFIDENCE_BINS = [0, 0.6, 0.7, 0.8, 0.9, 1.01]


def f1(segments, changes):
    """A true change is found by a reported one of its own, with both values right and its time within a second."""
    unmatched = list(changes)
    for (time, before), (_, after) in pairwise(segments):
        for change in unmatched:
            if (change.before, change.after) == (before, after) and abs(change.time - time) <= TOLERANCE:
                unmatched.remove(change)
                break
    total = len(segments) - 1 + len(changes)
    return 2 * (len(changes) - len(unmatched)) / total if total else 1.0


def value_at(segments, time):
    """`segments` are each one's end and value."""
    return segments[min(bisect_right([end for end, _ in segments], time), len(segments) - 1)][1]


def reviewed(video, truth, out, model, mistake=None):
    """The timeline after 0 to 12 answers. The user stops once it is settled, and gets answer number `mistake` wrong."""
    state = {"question": truth["state"], "options": truth["options"]}
    occurring = {value for _, value in truth["segments"]}
    examples = {}
    timelines = []
    for number in range(MOST_ANSWERS + 1):
        if not timelines or timelines[-1].review:
            (timeline,) = s3t.track(video, out, model=model, states=[state | {"examples": examples}]).timelines
        timelines.append(timeline)
        if timeline.review:
            time = timeline.review[0]
            examples[time] = value_at(truth["segments"], time)
            if number == mistake:
                examples[time] = next(each for each in make_state(state).values if each in occurring - {examples[time]})
    return timelines


def mean_with_interval(scores):
    low, high = bootstrap([scores], np.mean, method="percentile", random_state=0).confidence_interval
    return f"{np.mean(scores):.2f} ({low:.2f} to {high:.2f})"


def real(options):
    truths = json.loads(options.truth.read_text())["files"]
    runs = {"With the model": {}, "With one wrong answer": {}, "Without a model": {}}
    unchanging = []
    for name, truth in truths.items():
        video = options.recordings / name
        out = options.out / "real" / name
        honest, mistaken, alone = runs.values()
        honest[name] = reviewed(video, truth, out, options.model)
        asked = max(1, honest[name][-1].answers)  # so that the mistake is made wherever the user is asked at all
        mistaken[name] = reviewed(video, truth, out, options.model, mistake=Random(name).randrange(asked))
        alone[name] = reviewed(video, truth, out, None)
        unchanging += s3t.track(video, out, model=options.model, state=truth["null_state"], options="yes,no").timelines

    def scores(name, timelines):
        return [f1(truths[name]["segments"], timelines[answers].guessed_changes) for answers in (0, 4, 8, 12)]

    after = ["F1 with no answers", "After 4", "After 8", "After 12"]
    rows = [
        [name, len(truths[name]["segments"]) - 1, *scores(name, own), own[-1].answers if own[-1].settled else None]
        for name, own in runs["With the model"].items()
    ]
    say_table(["Recording", "Changes", *after, "Settled after"], rows)

    rows = []
    for title, by_name in runs.items():
        table = np.array([scores(name, own) for name, own in by_name.items()])
        settled = np.array([own[-1].settled for own in by_name.values()])
        rows.append(
            [title, *map(mean_with_interval, table.T), int(settled.sum()), int((table[settled, -1] < 0.8).sum())]
        )
    say_table([f"{len(truths)} recordings", *after, "Settled", "Of those, under 0.8"], rows)

    with_events = sum(bool(timeline.changes) for timeline in unchanging)
    settled = sum(timeline.settled for timeline in unchanging)
    print(f"Of {len(unchanging)} states that never change, {with_events} got an event, and {settled} were settled.")
    say_calibration(truths, runs["With the model"])


def say_calibration(truths, timelines_by_name):
    """How often a segment's guess is the true value for most of its time, by its confidence."""
    outcomes = []
    for name, timelines in timelines_by_name.items():
        distinct = {timeline.answers: timeline for timeline in timelines[::4]}
        for segment in (each for timeline in distinct.values() for each in timeline.segments if each.confidence):
            times = np.linspace(segment.start, segment.end, 22)[1:-1]
            share = np.mean([value_at(truths[name]["segments"], time) == segment.guess for time in times])
            outcomes.append((segment.confidence, share > 0.5))
    rows = []
    for low, high in pairwise(CONFIDENCE_BINS):
        if own := [outcome for outcome in outcomes if low <= outcome[0] < high]:
            rows.append([f"{low:.1f} to {min(high, 1):.1f}", len(own), *np.mean(own, axis=0).tolist()])
    say_table(["Confidence", "Segments", "Their mean", "Right"], rows)

"""How often `tune` recommends an adapter, on simulated answers: when none is better, and when one is."""

import argparse

import numpy as np

from s3t.cli.common import say_table
from s3t.evaluation.bootstrap import SPOILED, detectable_gain, paired_difference
from s3t.studies.tuning.split import sizes
from s3t.studies.tuning.verdict import choose, is_recommended

VIDEOS = (12, 30, 75, 300)
QUESTIONS = 5


def changes(rng, gains, videos, together):
    """For each candidate, video and question: 1 if it mends the base's answer, -1 if it spoils it, or 0."""
    luck = rng.random((len(gains), videos, 1 if together else QUESTIONS)) * 100
    drawn = (luck > 100 - SPOILED - np.reshape(gains, (-1, 1, 1))) * 1.0 - (luck < SPOILED)
    return np.broadcast_to(drawn, (len(gains), videos, QUESTIONS))


def recommendations(gains, videos, trials, *, together=False, reuses_videos=False):
    """In percent. With `reuses_videos`, the choice is made on the test videos, which `tune` doesn't do."""
    rng, (_, validation, test), count = np.random.default_rng(videos), sizes(videos, 0), 0
    for _ in range(trials):
        on_test = changes(rng, gains, test, together)
        on_validation = on_test if reuses_videos else changes(rng, gains, validation, together)
        choice = choose(dict(enumerate(on_validation.mean((1, 2)))))
        clusters = np.arange(test).repeat(QUESTIONS)
        count += is_recommended(paired_difference(on_test[choice].ravel(), clusters, resamples=300))
    return 100 * count / trials


def announced(videos):
    """The gain that `tune` says it would detect."""
    return detectable_gain(QUESTIONS * sizes(videos, 0)[2])


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.verdicts", description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    cases = {
        "1 candidate, no better": (lambda _: [0], {}),
        "10 candidates, none better": (lambda _: [0] * 10, {}),
        "100 candidates, none better": (lambda _: [0] * 100, {}),
        "The same, a video's questions changing together": (lambda _: [0] * 100, {"together": True}),
        "The same 100, if the test videos made the choice": (lambda _: [0] * 100, {"reuses_videos": True}),
        "1 candidate with the announced gain": (lambda videos: [announced(videos)], {}),
        "1 in 10 with the announced gain": (lambda videos: [0] * 9 + [announced(videos)], {}),
        "1 in 10 with a gain of 20 points": (lambda _: [0] * 9 + [20], {}),
    }
    rows = [
        [name, *(recommendations(gains(videos), videos, trials, **options) for videos in VIDEOS)]
        for name, (gains, options) in cases.items()
    ]
    say_table(["Videos", *map(str, VIDEOS)], [*rows, ["The announced gain, in points", *map(announced, VIDEOS)]])


if __name__ == "__main__":
    main()

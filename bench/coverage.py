"""How often `compare`'s 95% interval holds the true difference, on simulated evaluations of 3 to 100 videos."""

import argparse

import numpy as np

from s3t.cli.common import say_table
from s3t.evaluation.bootstrap import paired_difference

VIDEOS = (3, 4, 6, 10, 20, 40, 100)


def whole_videos(better, worse, questions=1):
    """Each video gets better or worse on all of its questions, or stays as it was."""

    def draw(rng, videos):
        changes = rng.choice([1.0, -1.0, 0.0], videos, p=[better, worse, 1 - better - worse])
        return changes.repeat(questions), np.arange(videos).repeat(questions)

    return draw, 100 * (better - worse)


def correlated(changing, a, b):
    """Videos have 1 to 11 questions. Of those that change, each video has its own share that gets better."""

    def draw(rng, videos):
        clusters = np.arange(videos).repeat(rng.integers(1, 12, videos))
        signs = (rng.random(len(clusters)) < rng.beta(a, b, videos)[clusters]) * 2.0 - 1
        return signs * (rng.random(len(clusters)) < changing), clusters

    return draw, 100 * changing * (2 * a / (a + b) - 1)


CASES = {
    "One question a video; 70% get better": whole_videos(0.7, 0),
    "One question a video; 40% better, 20% worse": whole_videos(0.4, 0.2),
    "One question a video; 95% ties": whole_videos(0.05, 0),
    "Five questions that change together; 80% ties": whole_videos(0.2, 0, 5),
    "Correlated questions; all change": correlated(1, 1.2, 0.8),
    "Correlated questions; 90% ties": correlated(0.1, 1.5, 0.5),
    "Correlated questions; no true difference": correlated(0.3, 1, 1),
}


def coverage(case, videos, trials, resamples=300):
    """The percentage of trials whose interval holds the true difference."""
    draw, truth = CASES[case]
    rng = np.random.default_rng(videos)
    results = (paired_difference(*draw(rng, videos), resamples=resamples) for _ in range(trials))
    return 100 * float(np.mean([each.ci_low <= truth <= each.ci_high for each in results]))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.coverage", description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    rows = [[case, *(coverage(case, videos, trials) for videos in VIDEOS)] for case in CASES]
    say_table(["Videos", *map(str, VIDEOS)], rows)


if __name__ == "__main__":
    main()

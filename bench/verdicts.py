"""How often `tune` recommends an adapter, on simulated answers: when none sees better, and when one does.

Every video is asked the same five questions, each with four possible answers. A model is a function from the right
answers to its own, both as arrays of videos × questions.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from s3t.cli.common import say_table
from s3t.evaluation.bootstrap import SPOILED, detectable_gain
from s3t.tuning.decision import best_candidate, decide
from s3t.tuning.split import sizes

VIDEOS = (12, 30, 75, 300)
QUESTIONS = 5
ANSWERS = 4
EVEN = (0.25, 0.25, 0.25, 0.25)
LOPSIDED = (0.7, 0.1, 0.1, 0.1)
COMMONEST = np.arange(QUESTIONS) % ANSWERS  # each question has its own


@dataclass(frozen=True)
class Case:
    """A world in which `tune` is run many times."""

    adapter: Callable
    """Takes the generator, the right answers and the base's, and returns the answers of the candidate of interest."""
    base_accuracy: float | tuple[float, ...] = 0.5
    shares: tuple[float, ...] = EVEN
    """How often each answer is right, from the commonest down."""
    others: int = 0
    """Further candidates, which spoil as many of the base's answers as they mend."""
    reuses_videos: bool = False
    """Choose on the test videos, which `tune` doesn't do."""


def wrong(rng, truth):
    return (truth + rng.integers(1, ANSWERS, truth.shape)) % ANSWERS


def changes(gain, base_accuracy=0.5, *, together=False):
    """An adapter that spoils a tenth of all answers, and mends a tenth plus `gain` points."""

    def answer(rng, truth, base):
        luck = rng.random((len(truth), 1) if together else truth.shape)
        is_spoiled = (base == truth) & (luck < SPOILED / 100 / base_accuracy)
        is_mended = (base != truth) & (luck > 1 - (SPOILED + gain) / 100 / (1 - base_accuracy))
        return np.where(is_spoiled, wrong(rng, truth), np.where(is_mended, truth, base))

    return answer


def right_at_random(accuracy):
    """An adapter whose mistakes have nothing to do with the base's."""
    return lambda rng, truth, _base: np.where(rng.random(truth.shape) < np.array(accuracy), truth, wrong(rng, truth))


def always_the_commonest(_rng, truth, _base):
    return np.broadcast_to(COMMONEST, truth.shape)


def guesses_where_the_base_is_weak(_rng, _truth, base):
    return np.where(np.arange(QUESTIONS) < 2, base, COMMONEST)


def draw(rng, case, videos):
    """The right answers, the base's, and each candidate's."""
    truth = (COMMONEST + rng.choice(ANSWERS, (videos, QUESTIONS), p=case.shares)) % ANSWERS
    base = right_at_random(case.base_accuracy)(rng, truth, None)
    no_better = changes(0, np.array(case.base_accuracy))
    return truth, base, [*(no_better(rng, truth, base) for _ in range(case.others)), case.adapter(rng, truth, base)]


def records(truth, answers):
    return [
        {"video": str(video), "prompt": str(question), "task": "all", "numeric": False}
        | {"answer": str(right), "prediction": str(said), "score": float(right == said)}
        for video, own in enumerate(zip(truth.tolist(), answers.tolist(), strict=True))
        for question, (right, said) in enumerate(zip(*own, strict=True))
    ]


def recommendations(case, videos, trials):
    """The percentage of trials that recommend an adapter, and the percentage in which it beats the base."""
    rng = np.random.default_rng(videos)
    _, validation_videos, test_videos = sizes(videos, 0)
    recommended = beat_base = 0
    for _ in range(trials):
        truth, base, candidates = draw(rng, case, test_videos)
        other_truth, _, on_validation = draw(rng, case, validation_videos)
        chooser_truth, chooser_answers = (truth, candidates) if case.reuses_videos else (other_truth, on_validation)
        choice = best_candidate(
            {number: (answers == chooser_truth).mean() for number, answers in enumerate(chooser_answers)}
        )
        blind = rng.integers(ANSWERS, size=truth.shape)  # the least helpful control: it says nothing of the prior
        decision = decide(
            adapter=records(truth, candidates[choice]),
            base=records(truth, base),
            blind=records(truth, blind),
            elsewhere=records(other_truth, other_truth),
            resamples=300,
        )
        recommended += decision.reason == "gain"
        beat_base += decision.base.is_beaten
    return 100 * recommended / trials, 100 * beat_base / trials


def announced(videos):
    """The gain that `tune` says it would detect."""
    return detectable_gain(QUESTIONS * sizes(videos, 0)[2])


def cases(videos):
    gain = announced(videos)
    uneven_base = (0.95, 0.95, 0.2, 0.2, 0.2)
    as_good_as_either = right_at_random((0.95, 0.95, 0.7, 0.7, 0.7))
    return {
        "1 candidate, no better": Case(changes(0)),
        "100 candidates, none better": Case(changes(0), others=99),
        "1 no better, a video's questions changing together": Case(changes(0, together=True)),
        "1 that gives each question its commonest answer": Case(always_the_commonest, 0.3, LOPSIDED),
        "1 that guesses only where the base is weak": Case(guesses_where_the_base_is_weak, uneven_base, LOPSIDED),
        "1 that only matches the better of the two": Case(as_good_as_either, uneven_base, LOPSIDED),
        "100, none better, if the test videos made the choice": Case(changes(0), others=99, reuses_videos=True),
        "1 with the announced gain": Case(changes(gain)),
        "1 with the announced gain, on a base no better than a guess": Case(changes(gain, 0.25), 0.25),
        "1 with half as much again, on such a base": Case(changes(1.5 * gain, 0.25), 0.25),
        "1 in 10 with the announced gain": Case(changes(gain), others=9),
        "1 in 10 with a gain of 20 points": Case(changes(20), others=9),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.verdicts", description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    rows = {}
    for videos in VIDEOS:
        for name, case in cases(videos).items():
            recommended, beat_base = recommendations(case, videos, trials)
            rows.setdefault(name, []).append(f"{recommended:.1f} ({beat_base:.1f})")
    rows["The announced gain, in points"] = [str(announced(videos)) for videos in VIDEOS]
    header = ["Percent recommended (that beat the base), by held-out videos", *map(str, VIDEOS)]
    say_table(header, ([name, *cells] for name, cells in rows.items()))


if __name__ == "__main__":
    main()

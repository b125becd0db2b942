"""Splitting footage that has no questions yet. `judging.py` writes the questions on its held-out windows later."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from s3t.adapters.loading import USUAL_FRAMES
from s3t.benchmarks import Question
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.messages import S3TError
from s3t.method.timeline.questions import KINDS
from s3t.method.timeline.timelines import span_of
from s3t.storage.hashes import digest
from s3t.tuning.split import Split, Splits, TooFewVideos, make_splits
from s3t.tuning.tracked import TrackedStates
from s3t.video import Clip, uniform_grid
from s3t.video.copies import find_copies
from s3t.video.pool import cut_into_windows

TRAINING_SHARE = 0.6
# Each window takes as long to judge as a dozen steps do to train.
MOST_VALIDATION_WINDOWS = 15
MOST_TEST_WINDOWS = 60
FEWEST_RECORDINGS = MIN_CLUSTERS + 2  # one more to choose on, and one to train on


def split_footage(tracked: TrackedStates, seed: int, seconds: int, window: float | None) -> Splits:
    """Split the pool. Each held-out window gets blank questions, as many as it may be asked.

    Where footage must be cut and the user has set no `window`, the windows last so many `seconds`.
    """
    pool = tracked.settled_pool()
    has_unsettled = len(pool) < len(tracked.pool)
    states = tracked.states
    recordings = _may_be_held_out(pool, tracked.answer_counts(), seed)
    if len(recordings) >= FEWEST_RECORDINGS:
        most_held_out = MOST_VALIDATION_WINDOWS + MOST_TEST_WINDOWS
        if (1 - TRAINING_SHARE) * len(recordings) > most_held_out:
            recordings = recordings[:most_held_out]
        may_be_held_out = set(recordings)
        windows = [part for clip in pool if clip.source_digest in may_be_held_out for part in _short(clip, seconds)]
    else:  # it takes blocks of time
        if window is None:
            window = float(seconds)
            pool = [part for clip in pool for part in cut_into_windows(clip, window)]
        windows = list(pool)

    questions_per_window = sum(1 for kind in KINDS for state in states if kind.held_out and state.kind in kind.states)
    videos = [(clip, [blank_question(clip, index)] * questions_per_window) for index, clip in enumerate(windows)]
    copies = find_copies(windows, pool)
    try:
        splits = make_splits(
            pool, videos, seed, needs_labels=False, copies=copies, window=window, training_share=TRAINING_SHARE
        )
    except TooFewVideos:
        if tracked.given and has_unsettled:
            raise tracked.given.unsettled("There is too little footage for a verdict", tracked.labelled) from None
        error = S3TError(
            f"There is too little footage for a verdict. It takes {FEWEST_RECORDINGS} different recordings, or"
            f" {2 * FEWEST_RECORDINGS} windows of {window or seconds:g} s from fewer. Copies of a recording count as"
            " one. Add footage, or pass a shorter --window. `s3t train --recipe timeline` trains without a verdict."
        )
        raise tracked.with_findings(error) from None
    return replace(
        splits,
        validation=_thinned(splits.validation, MOST_VALIDATION_WINDOWS),
        test=_thinned(splits.test, MOST_TEST_WINDOWS),
    )


def _may_be_held_out(pool: Sequence[Clip], answer_counts: Mapping[str, int], seed: int) -> list[str]:
    """The hashes of the recordings, shuffled by the seed.

    Answers carry over from one recording to a camera's others. So the one with the most stays for training, if enough
    others are left.
    """
    recordings = sorted({clip.source_digest for clip in pool}, key=lambda recording: digest(seed, recording))
    most_answered = max(recordings, key=lambda recording: answer_counts.get(recording, 0))
    if answer_counts.get(most_answered) and len(recordings) > FEWEST_RECORDINGS:
        recordings.remove(most_answered)
    return recordings


def _short(clip: Clip, seconds: float) -> list[Clip]:
    """A clip that is too long to be shown at a frame for each second is judged in windows."""
    return cut_into_windows(clip, seconds) if clip.duration > USUAL_FRAMES else [clip]


def blank_question(clip: Clip, index: int) -> Question:
    span = None if clip is clip.recording else span_of(clip)
    fps = clip.whereabouts().get("fps")
    return Question(clip.recording.name, clip.path, "", "", "", "", span=span, fps=fps, index=index)


def _thinned(split: Split, most_windows: int) -> Split:
    """The same blocks, each with fewer windows."""
    per_block = max(1, most_windows // len(split.blocks))
    blocks = []
    for block in split.blocks:
        kept = [block.videos[index] for index in uniform_grid(len(block.videos), per_block)]
        blocks.append(replace(block, videos=kept))
    return Split(blocks)

"""Judging without a sheet: held-out windows, with questions that the base model's own timelines answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from s3t import log
from s3t.benchmarks import Question
from s3t.benchmarks.videos import Videos
from s3t.engine.loading import load_engine
from s3t.errors import NothingToTeach, S3TError
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.progress import track
from s3t.questions.prepared import read_prepared, write_prepared
from s3t.questions.sheet import worded
from s3t.settings import ModelSettings
from s3t.storage.files import Json, append_line, digest, write_lines
from s3t.storage.formats import WindowReading
from s3t.timeline.examples import examples_by_clip
from s3t.timeline.questions import KINDS
from s3t.timeline.questions.drawing import TimelineQuestion, draw_question
from s3t.timeline.questions.kind import Series
from s3t.timeline.questions.phrases import Phrases, phrases_of
from s3t.timeline.reader import BaseReader
from s3t.timeline.states import State
from s3t.timeline.teacher import Labels, label_clips, read_clip, sample_interval, span_of
from s3t.tuning.split import Share, Split, TooFewVideos, split
from s3t.video import Clip, uniform_grid
from s3t.video.copies import find_copies
from s3t.video.pool import cut_into_windows

READINGS = "held-out-readings.jsonl"
QUESTIONS = "model-labelled-questions.jsonl"

TRAINING_SHARE = 0.6
MOST_WINDOWS = {"validation": 15, "test": 60}  # each takes as long to judge as a dozen steps do to train
DRAFTS = 8  # of each question, to choose from
FEWEST_RECORDINGS = MIN_CLUSTERS + 2


def split_footage(pool: Sequence[Clip], states: Sequence[State], seed: int, frames: int, window: float | None) -> Split:
    """Split footage that has no questions yet. Each held-out window has blank ones, as many as it may be asked."""
    with_examples = {name for by_clip in examples_by_clip(states, pool).values() for name in by_clip}
    labelled = {clip.source_digest for clip in pool if clip.name in with_examples}
    unlabelled = sorted({clip.source_digest for clip in pool} - labelled, key=lambda each: digest(seed, each))
    if len(unlabelled) < FEWEST_RECORDINGS:  # it takes blocks of time
        if window is None:
            window = float(frames)
            pool = [each for clip in pool for each in cut_into_windows(clip, window)]
        windows = list(pool)
    else:
        most_held_out = sum(MOST_WINDOWS.values())
        is_plenty = (1 - TRAINING_SHARE) * len(unlabelled) > most_held_out
        may_be_held_out = set(unlabelled[:most_held_out] if is_plenty else unlabelled)
        windows = [clip for clip in pool if clip.source_digest in may_be_held_out]

    per_window = sum(bool(kind.held_out) and state.kind in kind.states for kind in KINDS for state in states)
    videos = [(clip, [_blank_question(clip, index)] * per_window) for index, clip in enumerate(windows)]
    copies = find_copies(windows, pool)
    try:
        shares = split(
            pool, videos, seed, needs_labels=False, copies=copies, window=window, training_share=TRAINING_SHARE
        )
    except TooFewVideos:
        raise S3TError(
            f"There is too little footage for a verdict. It takes {FEWEST_RECORDINGS} different recordings, or"
            f" {2 * FEWEST_RECORDINGS} windows of {window or frames:g} s from fewer. Copies of a recording count as"
            " one. Add footage, or pass a shorter --window. `s3t train --recipe timeline` trains without a verdict."
        ) from None
    return replace(
        shares,
        validation=_thinned(shares.validation, MOST_WINDOWS["validation"]),
        test=_thinned(shares.test, MOST_WINDOWS["test"]),
    )


def _blank_question(clip: Clip, index: int) -> Question:
    span = None if clip is clip.recording else span_of(clip)
    fps = clip.whereabouts().get("fps")
    return Question(clip.recording.name, clip.path, "", "", "", "", span=span, fps=fps, index=index)


def _thinned(share: Share, most_windows: int) -> Share:
    """Every block stays, with fewer windows."""
    per_block = max(1, most_windows // len(share.blocks))
    blocks = []
    for block in share.blocks:
        kept = [block.videos[index] for index in uniform_grid(len(block.videos), per_block)]
        blocks.append(replace(block, videos=kept))
    return Share(blocks)


def write_questions(shares: Split, states: Sequence[State], model: ModelSettings, frames: int, folder: Path) -> None:
    """Read the held-out windows, and write the questions on them. They are written once, and stay as they are."""
    if (folder / QUESTIONS).exists():
        return
    clips = [clip for clip, _ in [*shares.validation.videos, *shares.test.videos]]
    readings = _read_windows(clips, shares.clips, states, model, frames, folder / READINGS)
    labels = label_clips(clips, readings, states)
    questions = []
    for name, share in (("validation", shares.validation), ("test", shares.test)):
        own = [question for phrases in phrases_of(states) for question in _ask(share.videos, labels, phrases)]
        questions += own
        if not own:
            raise NothingToTeach(
                f"The model can't read the states in the {name} windows, so nothing can judge an adapter. Look at its"
                " readings with `s3t track`, and reword the questions."
            )
    write_prepared(folder / QUESTIONS, [replace(each, index=index) for index, each in enumerate(questions)])


def with_written_questions(shares: Split, folder: Path) -> Split:
    """The same split, with the questions that `write_questions` left in place of the blank ones."""
    questions = list(read_prepared(folder / QUESTIONS))
    validation, test = (_with_questions(share, questions) for share in (shares.validation, shares.test))
    return replace(shares, validation=validation, test=test)


def _with_questions(share: Share, questions: Sequence[Question]) -> Share:
    """Windows and blocks that have none are left out."""
    blocks = []
    for block in share.blocks:
        videos = [
            (clip, [each for each in questions if (each.video, each.span) == (blank[0].video, blank[0].span)])
            for clip, blank in block.videos
        ]
        if videos := [(clip, asked) for clip, asked in videos if asked]:
            blocks.append(replace(block, videos=videos))
    return Share(blocks)


def _read_windows(
    clips: Sequence[Clip],
    training_clips: Sequence[Clip],
    states: Sequence[State],
    model: ModelSettings,
    frames: int,
    journal: Path,
) -> Mapping[str, Json]:
    """The readings by the clip's name. They go into `journal` window by window, so that a kill loses little."""
    lines = WindowReading.read_journal(journal)
    write_lines(journal, lines)  # without the half line that a kill may leave
    by_digest = {line["clip"]: line for line in lines}
    if unread := [clip for clip in clips if clip.digest not in by_digest]:
        reader = BaseReader(load_engine(model, allows_int16=True))
        examples = examples_by_clip(states, [*clips, *training_clips])
        for clip in track(unread, "Reading the held-out windows", len(unread)):
            reading = read_clip(reader, clip, states, sample_interval(clip, frames), examples)
            by_digest[clip.digest] = {"format_version": WindowReading.version, "clip": clip.digest, **reading}
            append_line(journal, by_digest[clip.digest])
    return {clip.name: by_digest[clip.digest] for clip in clips}


def _ask(windows: Videos, labels: Labels, phrases: Phrases) -> list[Question]:
    """Up to one question of each kind on each window, in wordings that are never trained on."""
    state = phrases.state
    found = {sample.value for samples in labels[state].values() for sample in samples}
    possible = tuple(value for value in state.values if value in found)
    answers_so_far: dict[str, Counter[str]] = {kind.name: Counter() for kind in KINDS}
    questions = []
    for clip, (blank, *_) in windows:
        samples = labels[state][clip.name]
        values = tuple(sample.value for sample in samples if sample.value is not None)
        if len(values) <= len(samples) / 2:
            log.warning("In %s, %s is mostly unknown, so it isn't asked about.", clip.name, state.name)
            continue
        rng = Random(f"{clip.digest} {state.name}")
        for kind in KINDS:
            drafts = [draw_question(kind, Series(values, possible), phrases, rng, held_out=True) for _ in range(DRAFTS)]
            if chosen := _hardest_to_guess([draft for draft in drafts if draft], answers_so_far[kind.name]):
                answers_so_far[kind.name][chosen.answer] += 1
                task = f"{state.name}: {kind.name}" if phrases.others else kind.name
                questions.append(worded(replace(blank, task=task), chosen.text, chosen.options, chosen.answer))
    return questions


def _hardest_to_guess(drafts: Sequence[TimelineQuestion], answers_so_far: Counter[str]) -> TimelineQuestion | None:
    """The draft whose answer has been the rarest. None if even that answer has been right more often than not."""
    rarest = min(drafts, key=lambda draft: answers_so_far[draft.answer], default=None)
    return rarest if rarest and 2 * answers_so_far[rarest.answer] <= answers_so_far.total() else None

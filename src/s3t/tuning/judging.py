"""Judging without a sheet: writing questions on the held-out windows, which the base model's own timelines answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from s3t import log
from s3t.benchmarks import Question
from s3t.benchmarks.videos import Videos
from s3t.engine.loading import load_engine
from s3t.errors import NothingToTeach
from s3t.progress import track
from s3t.questions.prepared import read_prepared, write_prepared
from s3t.questions.sheet import worded
from s3t.settings import ModelSettings
from s3t.storage.files import Json
from s3t.storage.formats import WindowReading
from s3t.storage.journals import append_line, write_lines
from s3t.timeline.questions import KINDS
from s3t.timeline.questions.drawing import TimelineQuestion, draw_question
from s3t.timeline.questions.kind import Series
from s3t.timeline.questions.phrases import Phrases, phrases_of
from s3t.timeline.teacher import Labels, examples_by_clip, label_clips, read_clip, sample_interval
from s3t.tracking.reader import BaseReader
from s3t.tracking.states import State
from s3t.tuning.split import Split, Splits
from s3t.video import Clip

READINGS = "held-out-readings.jsonl"
QUESTIONS = "model-labelled-questions.jsonl"

DRAFTS = 8  # of each question, to choose from


def write_questions(splits: Splits, states: Sequence[State], model: ModelSettings, frames: int, folder: Path) -> None:
    """Read the held-out windows, and write the questions on them. They are written once, and stay as they are."""
    if (folder / QUESTIONS).exists():
        return
    clips = splits.held_out_clips
    readings = _read_windows(clips, splits.clips, states, model, frames, folder / READINGS)
    labels = label_clips(clips, readings, states)
    questions = []
    for name, split in (("validation", splits.validation), ("test", splits.test)):
        drawn = [question for phrases in phrases_of(states) for question in _draw(split.videos, labels, phrases)]
        questions += drawn
        if not drawn:
            raise NothingToTeach(
                f"The model can't read the states in the {name} windows, so nothing can judge an adapter. Look at its"
                " readings with `s3t track`, and reword the questions."
            )
    write_prepared(folder / QUESTIONS, [replace(each, index=index) for index, each in enumerate(questions)])


def with_written_questions(splits: Splits, folder: Path) -> Splits:
    """The same split, with the questions that `write_questions` left in place of the blank ones."""
    questions = list(read_prepared(folder / QUESTIONS))
    validation = _with_questions(splits.validation, questions)
    test = _with_questions(splits.test, questions)
    return replace(splits, validation=validation, test=test)


def _with_questions(split: Split, questions: Sequence[Question]) -> Split:
    """Give each window its questions. Windows and blocks that have none are left out."""
    blocks = []
    for block in split.blocks:
        videos = []
        for clip, (blank, *_) in block.videos:
            asked = [question for question in questions if (question.video, question.span) == (blank.video, blank.span)]
            if asked:
                videos.append((clip, asked))
        if videos:
            blocks.append(replace(block, videos=videos))
    return Split(blocks)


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


def _draw(windows: Videos, labels: Labels, phrases: Phrases) -> list[Question]:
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
    if not drafts:
        return None
    rarest = min(drafts, key=lambda draft: answers_so_far[draft.answer])
    is_majority = answers_so_far[rarest.answer] > answers_so_far.total() / 2
    return None if is_majority else rarest

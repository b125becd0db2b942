"""Judging without a question file: writing questions on the held-out windows, which their timelines answer."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random

from s3t.benchmarks import Question
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.messages import NothingToTeach, log
from s3t.method.timeline.questions import KINDS
from s3t.method.timeline.questions.drawing import TimelineQuestion, draw_question
from s3t.method.timeline.questions.kind import Series
from s3t.method.timeline.questions.phrases import Phrases, phrases_of
from s3t.method.timeline.timelines import Labelled, Sample, Timelines
from s3t.questions.file import wording
from s3t.questions.prepared import write_prepared
from s3t.tuning.split import Split, Splits

QUESTIONS = "model-labelled-questions.jsonl"

DRAFTS = 8  # of each question, to choose from


def with_questions(splits: Splits, timelines: Timelines) -> Splits:
    """The same split, with questions in place of the blank ones. Windows and blocks that get none are left out."""
    labelled = timelines.as_checked(splits.held_out_clips)
    indices = count()
    asked = []
    for split in (splits.validation, splits.test):
        by_clip: dict[str, list[Question]] = defaultdict(list)
        for phrases in phrases_of(timelines.states):
            for name, question in draw_questions(split, _samples_of(labelled, phrases), phrases):
                by_clip[name].append(replace(question, index=next(indices)))
        blocks = [
            replace(block, videos=[(clip, by_clip[clip.name]) for clip, _ in block.videos if clip.name in by_clip])
            for block in split.blocks
        ]
        asked.append(Split([block for block in blocks if block.videos]))
    validation, test = asked

    is_short = not validation.blocks or len(test.blocks) < MIN_CLUSTERS
    if is_short and not all(each.is_settled for each in labelled):
        raise timelines.unsettled("Too little held-out footage can judge an adapter", labelled)
    if not validation.blocks or not test.blocks:
        raise NothingToTeach(
            "The states are unknown in the held-out footage, so nothing can judge an adapter. Look at its timelines"
            f" with `{timelines.review_command}`."
        )
    return replace(splits, validation=validation, test=test)


def write_questions(splits: Splits, folder: Path) -> None:
    """Keep the held-out questions as a file that `s3t eval` takes."""
    videos = [*splits.validation.videos, *splits.test.videos]
    questions = [question for _, asked in videos for question in asked]
    write_prepared(folder / QUESTIONS, sorted(questions, key=lambda question: question.index))


def _samples_of(labelled: Sequence[Labelled], phrases: Phrases) -> dict[str, list[Sample]]:
    return {name: own for each in labelled if each.state == phrases.state for name, own in each.samples.items()}


def draw_questions(
    split: Split, samples: Mapping[str, Sequence[Sample]], phrases: Phrases
) -> list[tuple[str, Question]]:
    """Up to one question of each kind on each window, in wordings that are never trained on, with the window's name."""
    state = phrases.state
    found = {sample.value for own in samples.values() for sample in own}
    possible = tuple(value for value in state.values if value in found)
    answers_so_far: dict[str, Counter[str]] = {kind.name: Counter() for kind in KINDS}
    questions = []
    for clip, (blank, *_) in split.videos:
        own = samples.get(clip.name, [])
        values = tuple(sample.value for sample in own if sample.value is not None)
        if len(values) <= len(own) / 2:
            log.warning("In %s, %s is unsettled or mostly unknown, so it isn't asked about.", clip.name, state.name)
            continue
        rng = Random(f"{clip.digest} {state.name}")
        for kind in KINDS:
            drafts = [draw_question(kind, Series(values, possible), phrases, rng, held_out=True) for _ in range(DRAFTS)]
            if chosen := _hardest_to_guess([draft for draft in drafts if draft], answers_so_far[kind.name]):
                answers_so_far[kind.name][chosen.answer] += 1
                task = f"{state.name}: {kind.name}" if phrases.others else kind.name
                question = replace(blank, task=task, **wording(chosen.text, chosen.goal.options, chosen.answer))
                questions.append((clip.name, question))
    return questions


def _hardest_to_guess(drafts: Sequence[TimelineQuestion], answers_so_far: Counter[str]) -> TimelineQuestion | None:
    """The draft whose answer has been the rarest. None if even that answer has been right more often than not."""
    if not drafts:
        return None
    rarest = min(drafts, key=lambda draft: answers_so_far[draft.answer])
    is_majority = answers_so_far[rarest.answer] > answers_so_far.total() / 2
    return None if is_majority else rarest

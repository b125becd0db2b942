"""Tuning on timelines: the states that are tracked, and how their timelines judge an adapter without a question file.

The footage is first split with blank questions. Once the timelines exist, real questions take the blanks' places.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from random import Random

from s3t.adapters.loading import USUAL_FRAMES
from s3t.benchmarks import Question
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.messages import NothingToTeach, S3TError, counted, listing, log
from s3t.method.timeline.method import OWN_TIMELINES
from s3t.method.timeline.questions.drawing import TimelineQuestion, draw_question
from s3t.method.timeline.questions.kinds import KINDS, Series
from s3t.method.timeline.questions.phrases import Phrases, phrases_of
from s3t.method.timeline.timelines import Labelled, Sample, Timelines
from s3t.questions.file import wording, write_prepared
from s3t.settings import ModelSettings
from s3t.storage.hashes import digest
from s3t.tracking.inputs import assign_examples, states_digest
from s3t.tracking.run import track_clips
from s3t.tracking.states import State
from s3t.tuning.split import Split, Splits, TooFewVideos, make_splits
from s3t.video import Clip, uniform_grid
from s3t.video.copies import find_copies
from s3t.video.pool import cut_into_windows

TRAINING_SHARE = 0.6
LEAST_TRAINING_SHARE = 1 / 3  # The test takes its blocks first, and long ones could leave training a single block.
# Each window takes as long to judge as a dozen steps do to train.
MOST_VALIDATION_WINDOWS = 15
MOST_TEST_WINDOWS = 60
FEWEST_RECORDINGS = MIN_CLUSTERS + 2  # one more to choose on, and one to train on
QUESTIONS = "model-labelled-questions.jsonl"
DRAFTS = 8  # of each question, to choose from


@dataclass(frozen=True)
class TrackedStates:
    """The states, with the footage that they are tracked in."""

    states: Sequence[State]
    pool: Sequence[Clip]
    given: Timelines | None = None
    """The user's folder of timelines, or None if they are still to be found."""

    @property
    def digest(self) -> str:
        return states_digest(self.states, self.pool)

    @cached_property
    def labelled(self) -> list[Labelled]:
        """What the given timelines say about the pool."""
        return self.given.as_checked(self.pool) if self.given else []

    def answer_counts(self) -> dict[str, int]:
        """How many frames' values the user has given in each recording, by its hash."""
        if self.given:
            return self.given.answer_counts()
        assigned = [assign_examples(state, self.pool) for state in self.states]
        return Counter(recording for each in assigned for recording, own in each.items() for _ in own)

    def timelines(self, used: Sequence[Clip], folder: Path, model: ModelSettings, every: float | None) -> Path:
        """The folder of the timelines. Unless it was given, the `used` clips and those with examples are tracked."""
        if self.given:
            return self.given.path
        with_examples = self.answer_counts()
        recordings = {clip.source_digest: clip.recording for clip in self.pool if clip.source_digest in with_examples}
        clips = [*recordings.values(), *used]
        track_clips(clips, self.states, folder / OWN_TIMELINES, model, every)
        return folder / OWN_TIMELINES

    def settled_pool(self) -> list[Clip]:
        """The clips that have a settled timeline, or all of them if that isn't known yet."""
        if not self.given:
            return list(self.pool)
        settled = {name for each in self.labelled for name in each.samples}
        if not settled:
            raise self.given.unsettled("There is nothing to teach", self.labelled)
        return [clip for clip in self.pool if clip.name in settled]

    def findings(self) -> list[str]:
        """Which recordings have changes, for each state of the given timelines."""
        if not self.given:
            return []
        lines = []
        for state in self.states:
            own = [each for each in self.labelled if each.state == state]
            changing = [f"{each.video}: {counted(each.changes, 'change')}" for each in own if each.changes]
            lines.append(f"{len(changing)} of {len(own)} recordings have changes of '{state.name}'.")
            lines[-1] += listing(changing)
        if unsettled := [f"{each.video}: {each.state.name}" for each in self.labelled if not each.is_settled]:
            command = self.given.review_command
            lines.append(f"These are not settled, so they neither teach nor judge. Run `{command}`.")
            lines[-1] += listing(unsettled)
        return lines

    def with_findings(self, error: S3TError) -> S3TError:
        return type(error)("\n".join([str(error), *self.findings()]))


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
        windows = []
        for clip in (clip for clip in pool if clip.source_digest in may_be_held_out):
            # A clip that is too long to be shown at a frame for each second is judged in windows.
            windows += cut_into_windows(clip, seconds) if clip.duration > USUAL_FRAMES else [clip]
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
            pool,
            videos,
            seed,
            needs_labels=False,
            copies=copies,
            window=window,
            training_share=TRAINING_SHARE,
            least_training_share=LEAST_TRAINING_SHARE,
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


def blank_question(clip: Clip, index: int) -> Question:
    span = None if clip is clip.recording else clip.span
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


def with_questions(splits: Splits, timelines: Timelines) -> Splits:
    """The same split, with questions in place of the blank ones. Windows and blocks that get none are left out."""
    labelled = timelines.as_checked(splits.held_out_clips)
    indices = count()
    asked = []
    for split in (splits.validation, splits.test):
        by_clip: dict[str, list[Question]] = defaultdict(list)
        for phrases in phrases_of(timelines.states):
            of_state = [each for each in labelled if each.state == phrases.state]
            samples = {name: own for each in of_state for name, own in each.samples.items()}
            for name, question in draw_questions(split, samples, phrases):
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
    questions = [*splits.validation.asked, *splits.test.asked]
    write_prepared(folder / QUESTIONS, sorted(questions, key=lambda question: question.index))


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
            if chosen := _rarest_answer([draft for draft in drafts if draft], answers_so_far[kind.name]):
                answers_so_far[kind.name][chosen.answer] += 1
                task = f"{state.name}: {kind.name}" if phrases.others else kind.name
                question = replace(blank, task=task, **wording(chosen.text, chosen.goal.options, chosen.answer))
                questions.append((clip.name, question))
    return questions


def _rarest_answer(drafts: Sequence[TimelineQuestion], answers_so_far: Counter[str]) -> TimelineQuestion | None:
    """The draft whose answer has been the rarest. None if even that answer has been right more often than not."""
    if not drafts:
        return None
    rarest = min(drafts, key=lambda draft: answers_so_far[draft.answer])
    is_majority = answers_so_far[rarest.answer] > answers_so_far.total() / 2
    return None if is_majority else rarest

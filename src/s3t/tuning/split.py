"""Splitting footage between training, validation and the test.

A recording goes to one split whole, with its windows and its copies. Where there are too few recordings for that,
they are cut into blocks of time with gaps between them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

from s3t.benchmarks import Question
from s3t.benchmarks.videos import Videos
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.evaluation.records import grouped
from s3t.messages import S3TError
from s3t.storage.hashes import digest
from s3t.video import Clip, UnusableClip
from s3t.video.clip import CLOCK_TOLERANCE

Stretch = tuple[float, float]
"""A start and an end in a recording, in seconds."""

TRAINING_SHARE = 1 / 3  # of the footage that has questions
TEST_SHARE = 0.6  # of what training leaves. The verdict rests on the test videos alone.
MIN_GAP = 1.0  # in seconds
LONGEST_SHARE = 0.25  # of a recording. A longer window would tie most of its blocks together.


@dataclass(frozen=True)
class SplitUnit:
    """What goes to one split as a whole, and is resampled as a whole: a recording, or a block of its time."""

    recording: str
    """The name that the recording shares with its copies."""
    videos: Videos
    stretch: Stretch | None = None

    @property
    def names(self) -> list[str]:
        """The block's videos as the question file names them, with its times if it has any."""
        times = f"@{self.stretch[0]:g}-{self.stretch[1]:g}" if self.stretch else ""
        return sorted({question.video + times for _, questions in self.videos for question in questions})


def _asked_stretch(window: tuple[Clip, list[Question]]) -> Stretch:
    """A window's times as the question file gives them, before they are moved to the nearest frames."""
    clip, asked = window
    start, end = asked[0].span or (0.0, math.inf)
    return start, min(end, clip.recording.duration)


def short_windows(videos: Videos) -> Videos:
    """The clips that are a small part of their recording."""
    return [(clip, asked) for clip, asked in videos if clip.duration <= LONGEST_SHARE * clip.recording.duration]


def cut_into_blocks(whole: SplitUnit, windows_in_a_block: int, gap: float) -> list[SplitUnit]:
    """Group a recording's windows in order of time, leaving out those that begin within `gap` seconds after a block.

    A recording without several short windows stays whole.
    """
    windows = sorted(short_windows(whole.videos), key=_asked_stretch)
    if len(windows) < 2:
        return [whole]
    groups: list[Videos] = [[]]
    block_end = 0.0
    for window in windows:
        start, end = _asked_stretch(window)
        is_full = len(groups[-1]) >= windows_in_a_block
        is_past_the_gap = start >= block_end + gap - CLOCK_TOLERANCE
        is_inside = end <= block_end + CLOCK_TOLERANCE  # then it costs no time, so a full block takes it too
        if is_full and is_past_the_gap:
            groups.append([window])
        elif not is_full or is_inside:
            groups[-1].append(window)
        else:
            continue
        block_end = max(block_end, end)
    return [SplitUnit(whole.recording, group, _extent(group)) for group in groups]


def _extent(videos: Videos) -> Stretch:
    starts, ends = zip(*map(_asked_stretch, videos), strict=True)
    return min(starts), max(ends)


def windows_outside(clip: Clip, held_out: Sequence[Stretch], gap: float, seconds: float) -> Iterator[Clip]:
    """The parts of a clip that are at least `gap` from every held-out stretch, in windows of so many seconds.

    A clip that is a window already, and is far enough from them, stays as it is.
    """
    start, end = clip.span
    forbidden = sorted((first - gap, last + gap) for first, last in held_out)
    overlapping = [
        (first, last) for first, last in forbidden if first + CLOCK_TOLERANCE < end and start < last - CLOCK_TOLERANCE
    ]
    if not overlapping and clip is not clip.recording:
        yield clip
        return
    # Fill the time before each forbidden stretch with windows, and then jump over it. The clip's end is the last stop.
    for first, last in [*overlapping, (end, end)]:
        while start + seconds <= min(first, end) + CLOCK_TOLERANCE:
            with suppress(UnusableClip):  # a pause in the recording has no frames
                yield clip.recording.between(round(start, 6), round(start + seconds, 6))
            start += seconds
        start = max(start, last)


@dataclass(frozen=True)
class Split:
    """The training, validation or test split: some recordings or blocks of time, with their questions."""

    blocks: Sequence[SplitUnit]

    @property
    def videos(self) -> Videos:
        """Each clip with its questions, in the order of the question file."""
        videos = [video for block in self.blocks for video in block.videos]
        return sorted(videos, key=lambda video: video[1][0].index)

    @property
    def clips(self) -> list[Clip]:
        return [clip for clip, _ in self.videos]

    @property
    def asked(self) -> list[Question]:
        """The questions as they were given, without the marks that `questions` adds."""
        return [question for _, own in self.videos for question in own]

    @property
    def names(self) -> list[str]:
        """The videos as the question file names them. Blocks of time have `@START-END` after the name."""
        return sorted(name for block in self.blocks for name in block.names)

    @property
    def recordings(self) -> set[str]:
        return {block.recording for block in self.blocks}

    @property
    def questions(self) -> list[Question]:
        """The questions, marked so that the statistics count a recording's copies, or a block of time, as one."""
        questions = []
        for block in self.blocks:
            asked = [question for _, own in block.videos for question in own]
            video = min(asked, key=lambda question: question.index).video
            name = block.names[0] if block.stretch else None
            questions += [replace(question, video=video, block=name) for question in asked]
        return sorted(questions, key=lambda question: question.index)


@dataclass(frozen=True)
class Splits:
    """All three splits. No footage of `validation` or `test` is anywhere else."""

    clips: list[Clip]
    """The training clips of the recipes that use no labels."""
    labelled: Split
    """The only questions that a recipe may learn from."""
    validation: Split
    test: Split
    held_out_copies: Sequence[Clip]
    """Every known clip of a recording that `validation` or `test` has a part of, in any of its copies."""
    gap: float | None = None
    """The seconds between blocks, if recordings were split by time."""
    left_out: int = 0
    """The number of questions that lie in a gap, or span too much of their recording."""

    @property
    def held_out_clips(self) -> list[Clip]:
        return [*self.validation.clips, *self.test.clips]

    @property
    def block_count(self) -> int:
        return sum(len(split.blocks) for split in (self.labelled, self.validation, self.test))

    @property
    def unit(self) -> str:
        """What the splits consist of, as a plural for messages."""
        return "videos" if self.gap is None else "blocks of time"

    @property
    def recordings(self) -> set[str]:
        """The names of all the recordings that have questions."""
        return self.labelled.recordings | self.validation.recordings | self.test.recordings


class TooFewVideos(S3TError):
    """The questions are about fewer recordings, or blocks of time, than a verdict needs."""


def sizes(recordings: int, wanted_for_training: int) -> tuple[int, int, int]:
    """How many of the recordings that have questions go to training, validation and the test."""
    fewest_held_out = MIN_CLUSTERS + 1  # one of them to choose on
    training = min(wanted_for_training, max(1, recordings - fewest_held_out))
    test = max(MIN_CLUSTERS, round(TEST_SHARE * (recordings - training)))
    validation = recordings - training - test
    if validation < 1:
        to_train_on = ", and 1 to train on" if training else ""
        raise TooFewVideos(
            f"The questions are about {recordings} different videos, and a verdict needs {training + fewest_held_out}:"
            f" {MIN_CLUSTERS} to test on, 1 to choose on{to_train_on}. Copies of a recording"
            " count as one. Add questions on more videos; 50 or more tell far more. On long recordings, ask about many"
            " short windows, with the columns start and end."
        )
    return training, validation, test


def make_splits(
    pool: Sequence[Clip],
    videos: Videos,
    seed: int,
    *,
    needs_labels: bool,
    copies: Mapping[str, str] | None = None,
    window: float | None = None,
    training_share: float = TRAINING_SHARE,
    least_training_share: float = 0,
) -> Splits:
    """Split by recording if there are enough, and else by time.

    `copies` gives copies one name, by each recording's hash. `window` is the length of the pool's windows, if set.
    Blocks of time are the longest of which training gets the `least_training_share`, or else single windows.
    """
    splitter = _Splitter(pool, videos, seed, needs_labels, copies or {}, training_share)
    try:
        return splitter.by_recording()
    except TooFewVideos:
        # Longer blocks are more nearly independent, and fewer. The cube root is the block bootstrap's usual balance.
        longest = math.floor(math.cbrt(len(short_windows(videos))) + 1e-9)
        for windows_in_a_block in range(longest, 0, -1):
            with suppress(TooFewVideos):
                splits = splitter.by_time(windows_in_a_block, window)
                if len(splits.labelled.blocks) >= least_training_share * splits.block_count or windows_in_a_block == 1:
                    return splits
        raise


@dataclass(frozen=True)
class _Splitter:
    pool: Sequence[Clip]
    videos: Videos
    seed: int
    needs_labels: bool
    copies: Mapping[str, str]
    training_share: float

    def recording_of(self, clip: Clip) -> str:
        return self.copies.get(clip.source_digest, clip.source_digest)

    def recordings(self) -> list[SplitUnit]:
        by_recording = grouped(self.videos, lambda video: self.recording_of(video[0]))
        return [SplitUnit(recording, videos) for recording, videos in by_recording.items()]

    def by_recording(self) -> Splits:
        labelled, validation, test = self.deal(self.recordings())
        held_out = Split([*validation.blocks, *test.blocks])
        return Splits(self.pool_without(held_out), labelled, validation, test, self.copies_of(held_out))

    def by_time(self, windows_in_a_block: int, window: float | None) -> Splits:
        lengths = [end - start for start, end in map(_asked_stretch, short_windows(self.videos))]
        usual = round(median(lengths), 6)
        gap = max(MIN_GAP, usual)
        blocks = [block for whole in self.recordings() for block in cut_into_blocks(whole, windows_in_a_block, gap)]
        labelled, validation, test = self.deal(blocks)

        held_out = [*validation.blocks, *test.blocks]
        # Training gets the recordings that have no questions, and whatever the others have far from a held-out block.
        clips = self.pool_without(Split(blocks))
        for clip in self.pool:
            recording = self.recording_of(clip)
            was_cut = any(block.recording == recording and block.stretch for block in blocks)
            if was_cut:
                stretches = [block.stretch for block in held_out if block.recording == recording and block.stretch]
                clips += windows_outside(clip, stretches, gap, window or usual)
            elif recording in labelled.recordings:
                clips.append(clip)
        left_out = sum(len(asked) for _, asked in self.videos) - len(Split(blocks).questions)
        return Splits(clips, labelled, validation, test, self.copies_of(Split(held_out)), gap, left_out)

    def deal(self, blocks: Sequence[SplitUnit]) -> tuple[Split, Split, Split]:
        """Deal the blocks out to training, validation and the test, in an order that follows from the seed."""

        def shuffle_key(block: SplitUnit) -> str:
            return digest(self.seed, block.recording, *(block.stretch or ()))

        shuffled = sorted(blocks, key=shuffle_key)
        wanted = max(1, math.floor(self.training_share * len(shuffled) + 1e-9))
        trainable = shuffled
        if not self.needs_labels:
            # Recordings without questions can be trained on too, and each frees one that has them for the test.
            in_pool = {self.recording_of(clip) for clip in self.pool}
            without_questions = in_pool.difference(block.recording for block in blocks)
            wanted = max(0, wanted - len(without_questions))
            trainable = [block for block in shuffled if block.recording in in_pool]

        training_size, _, test_size = sizes(len(shuffled), min(wanted, len(trainable)))
        training = trainable[:training_size]
        taken = {shuffle_key(block) for block in training}
        held_out = [block for block in shuffled if shuffle_key(block) not in taken]
        return Split(training), Split(held_out[test_size:]), Split(held_out[:test_size])

    def copies_of(self, split: Split) -> list[Clip]:
        recordings = split.recordings
        known = [*self.pool, *(clip for clip, _ in self.videos)]
        return [clip for clip in known if self.recording_of(clip) in recordings]

    def pool_without(self, split: Split) -> list[Clip]:
        """The pool's clips from other recordings. Paths count too, since a folder of frames hashes with its rate."""
        recordings = split.recordings
        paths = {clip.path.resolve() for clip in split.clips}
        return [
            clip for clip in self.pool if self.recording_of(clip) not in recordings and clip.path.resolve() not in paths
        ]

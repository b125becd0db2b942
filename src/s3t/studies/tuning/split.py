"""Sharing out recordings. One is known by its content, so its windows and its copies stay together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from s3t.benchmarks import Question
from s3t.benchmarks.videos import Videos
from s3t.errors import S3TError
from s3t.evaluation.bootstrap import MIN_CLUSTERS
from s3t.storage.files import digest
from s3t.video import Clip

TEST_SHARE = 0.6  # of what training leaves. The verdict rests on the test videos alone.


@dataclass(frozen=True)
class Share:
    """Some recordings' clips, with their questions."""

    videos: Videos

    @property
    def names(self) -> list[str]:
        """As the question file has them."""
        return sorted({each.video for _, asked in self.videos for each in asked})

    @property
    def recordings(self) -> set[str]:
        """Their hashes."""
        return {clip.source_digest for clip, _ in self.videos}

    @property
    def questions(self) -> list[Question]:
        """Copies of a recording get one name, so that the statistics count them as one video."""
        names = {clip.source_digest: asked[0].video for clip, asked in reversed(self.videos)}
        renamed = (replace(each, video=names[clip.source_digest]) for clip, asked in self.videos for each in asked)
        return sorted(renamed, key=lambda each: each.index)


@dataclass(frozen=True)
class Split:
    """No recording of `validation` or `test` is anywhere else."""

    clips: list[Clip]
    """For the recipes that use no labels."""
    labelled: Share
    """The only questions that a recipe may learn from."""
    validation: Share
    test: Share


def sizes(asked: int, wanted_for_training: int) -> tuple[int, int, int]:
    """How many of the recordings that have questions go to training, validation and the test."""
    training = min(wanted_for_training, max(1, asked - MIN_CLUSTERS - 1))
    test = max(MIN_CLUSTERS, round(TEST_SHARE * (asked - training)))
    if asked - training - test < 1:
        raise S3TError(
            f"The questions are about {asked} different videos, and a verdict needs {training + 1 + MIN_CLUSTERS}:"
            f" {MIN_CLUSTERS} to test on, 1 to choose on{', and 1 to train on' * training}. Windows and copies of a"
            " recording count as one. Add questions on more videos; 50 or more tell far more."
        )
    return training, asked - training - test, test


def split(pool: Sequence[Clip], videos: Videos, seed: int, *, needs_labels: bool) -> Split:
    """Training gets a third of the recordings that have questions, less any that the pool has besides them."""
    in_pool = {clip.source_digest for clip in pool}
    asked = sorted({clip.source_digest for clip, _ in videos}, key=lambda each: digest(seed, each))
    third = max(1, len(asked) // 3)
    for_training = asked[:third] if needs_labels else [each for each in asked if each in in_pool]
    wanted = third if needs_labels else max(0, third - len(in_pool.difference(asked)))
    training, _, test = sizes(len(asked), min(wanted, len(for_training)))
    trained_on = set(for_training[:training])
    rest = [each for each in asked if each not in trained_on]

    def share(recordings: Sequence[str]) -> Share:
        chosen = set(recordings)
        return Share([(clip, questions) for clip, questions in videos if clip.source_digest in chosen])

    held = share(rest)
    recordings, paths = held.recordings, {clip.path.resolve() for clip, _ in held.videos}  # frames hash with their fps
    clips = [clip for clip in pool if clip.source_digest not in recordings and clip.path.resolve() not in paths]
    return Split(clips, share(for_training[:training]), share(rest[test:]), share(rest[:test]))

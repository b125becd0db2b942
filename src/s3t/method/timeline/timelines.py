"""A folder of `track`, as the source of a run's labels and of a judge's answers.

Footage is known by its hash, so it may have moved. Only settled timelines give labels.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from s3t.messages import NothingToTeach, S3TError, listing, log
from s3t.storage.folders import kind_of
from s3t.storage.hashes import digest
from s3t.tracking.building import OpenTimeline, Tracked
from s3t.tracking.evidence import AnswerJournal, Evidence, subject_of
from s3t.tracking.folder import KIND, Folder
from s3t.tracking.pictures import Key, key_of
from s3t.tracking.states import State
from s3t.video import Clip, UnusableClip
from s3t.video.clip import CLOCK_TOLERANCE
from s3t.video.folder import natural_order
from s3t.video.joining import Piece
from s3t.video.pool import cut_into_windows


@dataclass(frozen=True)
class Sample:
    """One moment of a file, with one state's value."""

    time: float
    frame: int
    value: str | None
    """None where the timeline has it as unknown."""
    is_sure: bool = True
    """Whether the frame shows that value by itself, so that it can teach."""
    is_read: bool = False
    """Whether the model or the user has looked at this very frame."""


@dataclass(frozen=True)
class Labelled:
    """What one timeline says about some clips."""

    state: State
    video: str
    is_settled: bool
    samples: dict[str, list[Sample]]
    """Each clip's samples by its name, in order of time. It is empty unless the timeline is settled."""
    review: Sequence[float]
    """The times at which answers would help most, if the clips alone don't settle it."""

    @property
    def changes(self) -> int:
        """The number of changes within the clips."""
        known = [[sample.value for sample in own if sample.value is not None] for own in self.samples.values()]
        return sum(one != other for values in known for one, other in pairwise(values))


class Timelines:
    """The timelines in one folder. Nothing here writes to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = Folder(path)
        if not path.is_dir() or kind_of(path) != KIND:
            raise S3TError(f"{path} is not a folder of timelines. Name one that `s3t track --out` wrote.")
        self.index = self.folder.index()
        self.evidence = [self.folder.evidence(entry["id"]) for entry in self.index["entries"] if entry["source"]]
        if not self.evidence:
            raise S3TError(f"{path} has no timeline that can teach. Run `s3t track` into it again.")
        self.answers = AnswerJournal(path)
        self._fitted: dict[str, tuple[Tracked, bool]] = {}

    @cached_property
    def states(self) -> list[State]:
        by_name: dict[str, State] = {}
        for evidence in self.evidence:
            if by_name.setdefault(evidence.state.name, evidence.state) != evidence.state:
                raise S3TError(
                    f"In {self.path}, '{evidence.state.name}' has other options, another question or another zone in"
                    f" {evidence.video} than in other videos. Track it in one way, or give each way its own name."
                )
        return list(by_name.values())

    @property
    def review_command(self) -> str:
        return f"s3t review {shlex.quote(str(self.path))}"

    def unsettled(self, problem: str, labelled: Sequence[Labelled]) -> NothingToTeach:
        """The error for work that needs more of these timelines to be settled."""
        names = [f"{each.video}: {each.state.name}" for each in labelled if not each.is_settled]
        return NothingToTeach(
            f"{problem}, since {len(names)} of {len(labelled)} timelines are not settled. Answer for a few frames with"
            f" `{self.review_command}`, and run this command again.{listing(names)}"
        )

    def clips(self, pool: Sequence[Clip] | None, window: float | None = None) -> list[Clip]:
        """The parts of the pool that were tracked. Without a pool, the files are opened where `track` found them."""
        spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for evidence in self.evidence:
            for piece in evidence.pieces:
                spans[piece.digest].append((evidence.samples.start - piece.start, evidence.samples.end - piece.start))
        if untracked := sorted({clip.recording.name for clip in pool or () if clip.source_digest not in spans}):
            log.warning("Leaving out %d videos that have no timeline:%s", len(untracked), listing(untracked))
        found = [_open(piece, self.path) for piece in self._files.values()] if pool is None else pool
        clips: dict[str, Clip] = {}
        for clip in (clip for clip in found if clip.source_digest in spans):
            clip.recording.name = self._files[clip.source_digest].name  # so that a run knows it wherever it lies
            for part in _parts_within(clip, spans[clip.source_digest]):
                clips |= {each.name: each for each in cut_into_windows(part, window if pool is None else None)}
        if not clips:
            raise S3TError(f"None of the clips has a timeline in {self.path}. Name the footage that was tracked there.")
        return sorted(clips.values(), key=lambda clip: (natural_order(clip.recording.name), clip.span))

    @cached_property
    def _files(self) -> dict[str, Piece]:
        """Each file that was tracked, by its hash. No two have the same name."""
        files: dict[str, Piece] = {}
        for piece in (piece for evidence in reversed(self.evidence) for piece in evidence.pieces):
            files[piece.digest] = piece  # the latest run's has the latest path
        counts = Counter(piece.name for piece in files.values())
        return {
            file: piece if counts[piece.name] == 1 else replace(piece, name=f"{piece.name} ({file[:6]})")
            for file, piece in files.items()
        }

    def has_answers(self) -> bool:
        """Whether the user has given any frame's value, as an example or on the review page."""
        return any(evidence.examples or self._answers_in(evidence) for evidence in self.evidence)

    def answer_counts(self) -> dict[str, int]:
        """How many values the user has given in each file, by its hash."""
        counts: dict[str, int] = defaultdict(int)
        for evidence in self.evidence:
            examples = [key_of(evidence.pieces, frame) for frame in evidence.examples]
            for file, _ in {*examples, *self._answers_in(evidence)}:
                counts[file] += 1
        return dict(counts)

    def _answers_in(self, evidence: Evidence) -> dict[Key, str]:
        files = {piece.digest for piece in evidence.pieces}
        standing = self.answers.standing(subject_of(evidence.state))
        return {key: line["value"] for key, line in standing.items() if key[0] in files and line["value"]}

    def digest(self, clips: Sequence[Clip]) -> str:
        """A hash of all that these clips' labels are made from, wherever the files lie."""
        parts = []
        for evidence, _ in self._covering(clips):
            given = sorted(evidence.examples.items()), sorted(self._answers_in(evidence).items())
            read = sorted(evidence.readings.items()), evidence.samples.every, evidence.settings["smoothing"]
            parts.append(digest(evidence.recording, evidence.window, repr(evidence.state), given, read))
        return digest(sorted(parts))[:16]

    def as_checked(self, clips: Sequence[Clip]) -> list[Labelled]:
        """The clips' values, as the folder's own files and pages have them."""
        labelled = []
        for evidence, by_clip in self._covering(clips):
            tracked, _ = self._fit(evidence)
            labelled.append(_labelled(tracked, by_clip, is_settled=tracked.timeline.settled))
        return labelled

    def for_training(self, clips: Sequence[Clip]) -> list[Labelled]:
        """The clips' values by a student that is fitted to nothing outside them, since that may be held out.

        Where the clips are all that was tracked, these are the values that the user has checked.
        """
        covering = self._covering(clips)
        shown = (item for _, by_clip in covering for own in by_clip.values() for item in own.items())
        allowed = {(piece.digest, frame - piece.shift) for frame, piece in shown}
        tracked_frames = ((each, frame) for each in self.evidence for frame in each.samples.frames[each.samples.inside])
        if all(key_of(each.pieces, frame) in allowed for each, frame in tracked_frames):
            return self.as_checked(clips)
        labelled = []
        for evidence, by_clip in covering:
            tracked, is_believed = self._fit(evidence)
            is_settled = tracked.timeline.settled
            if is_settled:
                part = _restricted(evidence, {frame for own in by_clip.values() for frame in own})
                tracked = self._refit(part, allowed, is_believed=is_believed)
                if not tracked.timeline.settled and not is_believed:  # too few answers to correct the model's readings
                    tracked = self._refit(part.model_copy(update={"readings": {}}), allowed, is_believed=False)
            labelled.append(_labelled(tracked, by_clip, is_settled=is_settled))
        return labelled

    def _refit(self, part: Evidence, allowed: set[Key], *, is_believed: bool) -> Tracked:
        timeline = OpenTimeline(part, self.folder.pictures(part.pictures, part.pieces), is_believed=is_believed)
        return self.folder.fit(timeline, self.index, self.answers, only=allowed)

    def _fit(self, evidence: Evidence) -> tuple[Tracked, bool]:
        """The whole timeline, and whether the model's readings alone show that it can read the state there."""
        if evidence.id not in self._fitted:
            timeline = OpenTimeline(evidence, self.folder.pictures(evidence.pictures, evidence.pieces))
            tracked = self.folder.fit(timeline, self.index, self.answers)
            labelling = replace(tracked.labelling, probabilities=np.empty(0))  # they are large, and no label needs them
            self._fitted[evidence.id] = replace(tracked, labelling=labelling), timeline.opinion.is_clear
        return self._fitted[evidence.id]

    def _covering(self, clips: Sequence[Clip]) -> list[tuple[Evidence, dict[str, dict[int, Piece]]]]:
        """Each timeline that has samples in the clips. For each clip's name, it has those frames with their file."""
        by_file = defaultdict(list)
        for clip in clips:
            by_file[clip.source_digest].append(clip)
        covering = []
        done = set()  # where timelines overlap, the latest one that has all of a clip speaks for it
        for evidence in self.evidence:
            samples = evidence.samples
            frames = np.array(samples.frames)
            by_clip = {}
            for piece in evidence.pieces:
                for clip in by_file[piece.digest]:
                    if (evidence.state.name, clip.name) in done:
                        continue
                    start, end = (piece.start + time for time in clip.span)
                    if samples.start - CLOCK_TOLERANCE <= start and end <= samples.end + CLOCK_TOLERANCE:
                        done.add((evidence.state.name, clip.name))
                    first = clip.first_frame + piece.shift
                    bounds = np.clip([first, first + clip.num_frames], *piece.frames)
                    if own := frames[slice(*np.searchsorted(frames, bounds))].tolist():
                        by_clip[clip.name] = dict.fromkeys(own, piece)
            if by_clip:
                covering.append((evidence, by_clip))
        return covering


def _open(piece: Piece, folder: Path) -> Clip:
    try:
        return piece.open()
    except UnusableClip:
        raise S3TError(
            f"{folder} was made from {piece.path}, which is gone or has changed. If the footage has moved, name its new"
            " place with --clips."
        ) from None


def _parts_within(clip: Clip, spans: Sequence[tuple[float, float]]) -> Iterator[Clip]:
    """The parts of a clip that lie in any of these spans of its recording. Spans that overlap give one part."""
    start, end = clip.span
    merged: list[list[float]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    for first, last in merged:
        first, last = max(first, start), min(last, end)
        if first < CLOCK_TOLERANCE and last > clip.recording.duration - CLOCK_TOLERANCE:
            yield clip.recording
        elif first < last:
            with suppress(UnusableClip):  # it has no frame
                yield clip.recording.between(first, last)


def _restricted(evidence: Evidence, frames: set[int]) -> Evidence:
    """The evidence as if nothing but these frames had been recorded."""
    samples = evidence.samples
    kept = [index for index, frame in enumerate(samples.frames) if frame in frames]
    times = [samples.times[index] for index in kept]
    begins = [samples.begins[index] for index in kept]
    return evidence.model_copy(
        update={
            "samples": replace(samples, times=times, frames=sorted(frames), begins=begins),
            "readings": {frame: reading for frame, reading in evidence.readings.items() if frame in frames},
            "examples": {frame: value for frame, value in evidence.examples.items() if frame in frames},
        }
    )


def _labelled(tracked: Tracked, by_clip: dict[str, dict[int, Piece]], *, is_settled: bool) -> Labelled:
    evidence = tracked.evidence
    index_of = {frame: index for index, frame in enumerate(evidence.samples.frames)}

    def sample(frame: int, piece: Piece) -> Sample:
        index = index_of[frame]
        return Sample(
            time=round(evidence.samples.times[index] - piece.start, 6),
            frame=frame - piece.shift,
            value=None if tracked.labelling.reasons[index] else tracked.guess_at(index),
            is_sure=bool(tracked.labelling.is_sure[index]),
            is_read=frame in evidence.readings or frame in tracked.answers,
        )

    samples = {name: [sample(*each) for each in own.items()] for name, own in by_clip.items()} if is_settled else {}
    return Labelled(evidence.state, evidence.video, is_settled, samples, tracked.timeline.review)

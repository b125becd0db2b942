"""`s3t track`: the timeline of a state, from raw footage and a question about one frame."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from s3t.messages import S3TError, listing, log
from s3t.settings import Model
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import check_output_folder, lock_folder
from s3t.tables.roles import Columns
from s3t.tracking import inputs
from s3t.tracking.endpoint import EndpointReader
from s3t.tracking.evidence import AnswerJournal, Evidence, by_frame, subject_of
from s3t.tracking.folder import KIND, Folder
from s3t.tracking.inputs import (
    ExamplesByFrame,
    TrackSettings,
    Video,
    WrittenExamples,
    WrittenStates,
    assign_examples,
    check_any_usable,
)
from s3t.tracking.pictures import Pictures, store_pictures
from s3t.tracking.reading import CachedReader, Reader, most_readings
from s3t.tracking.sampling import with_frames
from s3t.tracking.segments import Timeline
from s3t.tracking.states import State
from s3t.tracking.teacher import ProbabilitiesByFrame
from s3t.tracking.zones import Zone
from s3t.video import Clip, UnusableClip
from s3t.video.joining import Joined, KnownFiles, piece_of

VALUES_AT_ONCE = 500  # summed over the states whose readings are in memory. Each takes 32 bytes a frame.


@dataclass(frozen=True)
class Tracking:
    """What `track` found."""

    timelines: list[Timeline]
    """One for each video and state, in the order given."""
    failed: dict[str, str]
    """Each video that couldn't be used, with the cause."""
    report: Path
    frames_read: int
    """The number of frames that the model read in this call."""


def track(
    videos: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    model: Model | None = None,
    state: str | None = None,
    options: Sequence[str] | str | None = None,
    examples: WrittenExamples = (),
    states: WrittenStates | None = None,
    adapter: StrPath | None = None,
    every: float | str | None = None,
    start: float | str = 0,
    end: float | str | None = None,
    crop: Sequence[int] | str | None = None,
    smoothing: float = 1,
    read_all: bool = False,
    fps: float | None = None,
    join: bool = False,
    ignore: Sequence[Sequence[int] | str] | Sequence[int] | str = (),
    endpoint: str | None = None,
    timeout: float = 120,
    columns: Columns | None = None,
) -> Tracking:
    """Find a state's timeline in each video, and add it to the folder `out`.

    Give either one `state`, which is a question with any `options` and `examples`, or `states`. The `model` reads a few
    frames of each video. With an `endpoint` it is the name of a model on that OpenAI-compatible server, to which those
    frames are sent. Without a model, the examples and the answers from `review` are the only teacher. Another call
    resumes or reuses the work in `out`. A video that can't be used doesn't stop the others.
    """
    span = {"every": every, "start": start, "end": end, "fps": fps, "join": join, "columns": columns or {}}
    settings = TrackSettings.checked(
        span | {"crop": crop, "ignore": ignore, "smoothing": smoothing, "read_all": read_all}
    )
    shared = Zone(settings.crop, settings.ignore)
    chosen = [
        replace(each, zone=each.zone.within(shared)) for each in inputs.choose_states(state, options, examples, states)
    ]
    folder = Folder(Path(out))
    check_output_folder(folder.path, KIND)

    sources = [videos] if isinstance(videos, str | os.PathLike) else videos
    known_files = KnownFiles(folder.path / "frames/files.jsonl")
    clips, failed = (
        inputs.join_videos(sources, settings, known_files) if join else inputs.open_videos(sources, settings)
    )
    tracker = _Tracker(folder, settings, model, adapter, endpoint, timeout)
    return tracker.run(clips, chosen, failed, known_files)


def track_clips(clips: Sequence[Clip], states: Sequence[State], out: Path, model: Model, every: float | None) -> None:
    """Do what `track` does, for clips that are open already. A recording's windows get one timeline between them.

    The folder keeps its readings and answers, and no other timelines.
    """
    by_recording = defaultdict(list)
    for clip in clips:
        by_recording[clip.source_digest].append(clip)
    recordings = [inputs.spanning(windows) for windows in by_recording.values()]
    found = _Tracker(Folder(out), TrackSettings(every=every), model).run(recordings, states, {}, keeps_others=False)
    if found.failed:
        raise S3TError(f"Some clips can't be tracked.{listing([': '.join(each) for each in found.failed.items()])}")


@dataclass
class _Tracker:
    """One call's work. It stores the evidence for each video and state, and then has the folder fit the timelines."""

    folder: Folder
    settings: TrackSettings
    model: Model | None
    adapter: StrPath | None = None
    endpoint: str | None = None
    timeout: float = 0

    def run(
        self,
        clips: Sequence[Clip],
        states: Sequence[State],
        failed: dict[str, str],
        known_files: KnownFiles | None = None,
        *,
        keeps_others: bool = True,
    ) -> Tracking:
        folder = self.folder
        check_any_usable(clips, failed)
        earlier = folder.names() if any(state.examples for state in states) else []
        examples = {state: assign_examples(state, clips, failed, earlier) for state in states}
        videos = inputs.plan_videos(clips, [state.zone for state in states], self.settings, failed)
        check_any_usable(videos, failed)

        reader = self.reader  # a mistake in the model's name is reported before anything is written
        if self.endpoint:
            counts = [
                len(each.samples.frames) if self.settings.read_all else most_readings(each.samples) for each in videos
            ]
            log.warning("Sending at most %d frames to %s.", len(states) * sum(counts), self.endpoint)

        with lock_folder(folder.path, KIND):
            folder.upgrade()
            if known_files:
                known_files.save()
            answers = AnswerJournal(folder.path)
            entries = []
            for video in videos:
                own_examples = {state: examples[state][video.recording.digest] for state in states}
                try:
                    entries += self._gather(video, own_examples, answers)
                except UnusableClip as error:
                    failed[video.name] = error.cause
            check_any_usable(entries, failed)
            folder.add(entries, self.stored_settings, failed, keeps_others=keeps_others)
            fitted = folder.write_outputs(answers)
        timelines = [fitted[entry["id"]] for entry in entries]
        return Tracking(timelines, failed, folder.path / "report.html", reader.frames_read if reader else 0)

    @cached_property
    def reader(self) -> Reader | None:
        if self.endpoint is not None:
            if not isinstance(self.model, str) or self.adapter is not None:
                raise S3TError("With --endpoint, --model must be the server's name for the model, with no --adapter.")
            return EndpointReader(self.endpoint, self.model, self.timeout)
        if self.model is None and self.adapter is None:
            if self.settings.read_all:
                raise S3TError("--read-all has a model read every sample, so it needs --model.")
            return None
        from s3t.tracking.local_model import LocalReader  # it imports torch, which takes seconds

        return LocalReader(self.model, self.adapter)

    @cached_property
    def stored_settings(self) -> Json:
        adapter = self.adapter and os.fspath(self.adapter)
        names = {"model": self.reader and self.reader.name, "adapter": adapter, "endpoint": self.endpoint}
        return names | self.settings.model_dump(mode="json", exclude={"columns"})

    def _gather(self, video: Video, examples: Mapping[State, ExamplesByFrame], answers: AnswerJournal) -> list[Json]:
        """Store each state's evidence in one video, and return their entries for the index."""
        time_of: dict[int, float] = {}
        for state in examples:
            time_of |= self._answered_frames(video, state, answers)
        time_of |= {frame: example.time for own in examples.values() for frame, example in own.items()}
        samples = with_frames(video.samples, video.recording, time_of)
        by_zone = defaultdict(list)
        for state in examples:
            by_zone[state.zone].append(state)
        pictures = {zone: self.folder.pictures(video.folder_name(zone), video.pieces) for zone in by_zone}
        store_pictures(video.recording, samples.frames, pictures)

        entries = {}
        for zone, states in by_zone.items():
            for state, readings, is_confirmed in self._read(video, states, pictures[zone]):
                evidence = Evidence(
                    video=video.name,
                    recording=video.recording.digest,
                    window=video.window,
                    pieces=video.pieces,
                    clock=video.recording.clock if isinstance(video.recording, Joined) else None,
                    size=(video.recording.width, video.recording.height),
                    pictures=video.folder_name(zone),
                    state=replace(state, examples=()),
                    settings=self.stored_settings | {"crop": zone.crop, "ignore": zone.ignore},
                    teacher=self.reader.key(state) if self.reader else None,
                    samples=samples,
                    readings=dict(readings),
                    is_confirmed=is_confirmed,
                    examples={frame: example.value for frame, example in examples[state].items()},
                )
                entries[state] = self.folder.save_evidence(evidence)
        return [entries[state] for state in examples]

    def _read(
        self, video: Video, states: Sequence[State], pictures: Pictures
    ) -> Iterator[tuple[State, ProbabilitiesByFrame, bool]]:
        """Yield each of one zone's states with its readings, and whether those confirm the student.

        The model's frames are chosen without the user's, so that a new example needs no new reading.
        """
        if self.reader is None:
            yield from ((state, {}, False) for state in states)
            return
        at_once = max(1, VALUES_AT_ONCE * len(states) // sum(len(state.values) for state in states))
        for first in range(0, len(states), at_once):
            group = states[first : first + at_once]
            cached = CachedReader(self.reader, video, group, pictures.path.parent)
            if self.settings.read_all:  # which leaves the student nothing to confirm
                cached.read_missing(group, video.samples.frames)
                yield from ((state, cached.read(state, video.samples.frames), True) for state in group)
                continue
            footage = self.folder.footage(pictures, video.samples)
            for state in group:
                earlier = self._earlier(video, state, self.reader.key(state))
                yield state, *cached.read_chosen(footage, state, earlier)

    def _answered_frames(self, video: Video, state: State, answers: AnswerJournal) -> dict[int, float]:
        """The frames that were answered or skipped on the review page, each with its time."""
        standing = by_frame(video.pieces, answers.standing(subject_of(state)))
        if not standing and by_frame(video.pieces, answers.standing({"question": state.question})):
            crops = [entry.get("subject") for entry in self.folder.index()["entries"] if entry["state"] == state.name]
            if crops and subject_of(state) not in crops:
                log.warning("The answers for '%s' were about another crop, so they aren't used.", state.name)
        return {frame: piece_of(video.pieces, frame).start + line["time"] for frame, line in standing.items()}

    def _earlier(self, video: Video, state: State, reader_key: str) -> Evidence | None:
        """Find the evidence of a finished run that read some of a joined recording's files in the same way."""
        if not isinstance(video.recording, Joined):
            return None
        files = {piece.digest[:12] for piece in video.pieces}
        for entry in self.folder.index()["entries"]:
            if entry["state"] == state.name and files.intersection(entry.get("joined", ())):
                old = self.folder.evidence(entry["id"])
                is_alike = all(old.settings[key] == self.stored_settings[key] for key in ("start", "end", "read_all"))
                ours = reader_key, state.zone, video.samples.every
                if is_alike and (old.teacher, old.state.zone, old.samples.every) == ours:
                    return old
        return None

"""`s3t track`: the timeline of a state, from raw footage and a question about one frame."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from s3t import log, progress
from s3t.errors import S3TError
from s3t.settings import Model
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import check_output_folder, lock_folder
from s3t.tracking import examples as given
from s3t.tracking.building import build_timeline, opinion_of
from s3t.tracking.evidence import Evidence, subject_of
from s3t.tracking.folder import KIND, Folder, entry_of
from s3t.tracking.footage import Footage
from s3t.tracking.inputs import (
    Examples,
    States,
    TrackSettings,
    Video,
    check_any_usable,
    choose_states,
    open_videos,
    plan_videos,
)
from s3t.tracking.journals import AnswerJournal, ReadingJournal
from s3t.tracking.reading import read_until_confirmed
from s3t.tracking.sampling import with_frames
from s3t.tracking.segments import Timeline
from s3t.tracking.states import State
from s3t.tracking.teacher import Readings
from s3t.video import UnusableClip

if TYPE_CHECKING:
    from s3t.tracking.reader import LazyReader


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
    examples: Examples = (),
    states: States | None = None,
    adapter: StrPath | None = None,
    every: float | str | None = None,
    start: float | str = 0,
    end: float | str | None = None,
    crop: Sequence[int] | str | None = None,
    smoothing: float = 1,
    read_all: bool = False,
    fps: float | None = None,
) -> Tracking:
    """Find a state's timeline in each video, and add it to the folder `out`.

    Give either one `state`, which is a question with any `options` and `examples`, or `states`. The `model` reads a few
    frames of each video. Without one, the examples and the answers from `review` are the only teacher. Another call
    resumes or reuses the work in `out`. A video that can't be used doesn't stop the others.
    """
    span = {"every": every, "start": start, "end": end}
    settings = TrackSettings.checked(span | {"crop": crop, "smoothing": smoothing, "read_all": read_all, "fps": fps})
    chosen = choose_states(state, options, examples, states)
    out = Path(out)
    check_output_folder(out, KIND)
    clips, failed = open_videos([videos] if isinstance(videos, str | os.PathLike) else videos, settings)
    check_any_usable(clips, failed)
    assigned = {each: given.assign_examples(each, clips, failed) for each in chosen}
    planned = plan_videos(clips, settings, failed)
    check_any_usable(planned, failed)
    reader = _open_reader(model, adapter, settings)
    facts = {"model": reader and reader.family.settings.model, "adapter": adapter and os.fspath(adapter)}
    facts |= settings.model_dump(mode="json")

    with lock_folder(out, KIND):
        run = _Run(Folder(out), reader, facts)
        for video in planned:
            try:
                run.track(video, {each: assigned[each][video.recording.digest] for each in chosen})
            except UnusableClip as error:
                failed[video.name] = error.cause
        check_any_usable(run.timelines, failed)
        run.folder.add(run.entries, facts, failed)
        run.folder.write_outputs(run.answers)
    return Tracking(run.timelines, failed, out / "report.html", reader.frames_read if reader else 0)


def _open_reader(model: Model | None, adapter: StrPath | None, settings: TrackSettings) -> "LazyReader | None":
    if model is None and adapter is None:
        if settings.read_all:
            raise S3TError("--read-all has a model read every sample, so it needs --model.")
        return None
    from s3t.tracking.reader import LazyReader  # it imports torch, which takes seconds

    return LazyReader(model, adapter)


class _Run:
    """One call's work in a folder that it has locked. It holds one video's features at a time."""

    def __init__(self, folder: Folder, reader: "LazyReader | None", settings: Json) -> None:
        folder.upgrade()
        self.folder = folder
        self.reader = reader
        self.settings = settings
        self.answers = AnswerJournal(folder.path)
        self.timelines: list[Timeline] = []
        self.entries: list[Json] = []

    def track(self, video: Video, examples: Mapping[State, given.Examples]) -> None:
        standing = {state: self._standing_answers(video, state) for state in examples}
        time_of = {frame: line["time"] for own in standing.values() for frame, line in own.items()}
        time_of |= {frame: example.time for own in examples.values() for frame, example in own.items()}
        samples = with_frames(video.samples, video.recording, time_of)
        self.folder.pictures(video.folder_name).add(video.shown, samples.frames)

        # The model's frames are chosen without the user's, so that a new example needs no new reading.
        footage = self.folder.footage(video.folder_name, video.samples)
        read = self._read_states(video, footage, list(examples))
        if samples != video.samples:
            footage = self.folder.footage(video.folder_name, samples)

        for state, (readings, is_confirmed) in read.items():
            evidence = Evidence(
                video=video.name,
                path=os.fspath(video.recording.path.absolute()),
                fps=video.recording.whereabouts().get("fps"),
                recording=video.recording.digest,
                window=video.window,
                pictures=video.folder_name,
                state=replace(state, examples=()),
                settings=self.settings,
                samples=samples,
                readings=dict(readings),
                is_confirmed=is_confirmed,
                examples={frame: example.value for frame, example in examples[state].items()},
            )
            tracked = build_timeline(evidence, footage, opinion_of(evidence, footage), standing[state])
            self.folder.save(tracked, standing[state], with_evidence=True)
            self.timelines.append(tracked.timeline)
            self.entries.append(entry_of(evidence))

    def _standing_answers(self, video: Video, state: State) -> dict[int, Json]:
        subject = subject_of(video.recording.digest, state, self.settings["crop"])
        standing = self.answers.standing(subject)
        if not standing and self.answers.standing({key: subject[key] for key in ("recording", "question")}):
            log.warning(
                "The answers for '%s' in %s were about another crop, so they aren't used.", state.name, video.name
            )
        return standing

    def _read_states(self, video: Video, footage: Footage, states: list[State]) -> dict[State, tuple[Readings, bool]]:
        """Each state's readings, and whether they confirm the student."""
        reader = self.reader
        if reader is None:
            return {state: ({}, False) for state in states}
        folder = self.folder.path / "frames" / video.folder_name
        paths = {state: folder / f"{reader.key(state)[:16]}.jsonl" for state in states}
        by_path = {path: ReadingJournal(path, len(state.values)) for state, path in paths.items()}
        journals = {state: by_path[path] for state, path in paths.items()}  # states may differ in name alone

        def read(asked: list[State], frames: list[int]) -> Readings:
            missing = {frame: [each for each in asked if frame not in journals[each].by_frame] for frame in frames}
            wanted = {frame: own for frame, own in missing.items() if own}
            for frame, by_state in progress.track(
                reader.read(video.shown, wanted), f"Reading {video.name}", len(wanted)
            ):
                for state, reading in by_state.items():
                    journals[state].add(frame, reading)
            return {frame: journals[asked[0]].by_frame[frame] for frame in frames}

        if self.settings["read_all"]:
            read(states, video.samples.frames)
            return {state: (read([state], video.samples.frames), True) for state in states}
        return {state: read_until_confirmed(footage, state, partial(read, [state])) for state in states}

"""`s3t track`: the timeline of a state, from raw footage and a question about one frame."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from s3t.messages import S3TError, listing, log
from s3t.settings import Model
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import check_output_folder, lock_folder
from s3t.tables.roles import Columns
from s3t.tracking import examples as given
from s3t.tracking import inputs
from s3t.tracking.evidence import Evidence, by_frame, subject_of
from s3t.tracking.folder import KIND, Folder
from s3t.tracking.inputs import Examples, States, TrackSettings, Video, check_any_usable
from s3t.tracking.journals import AnswerJournal
from s3t.tracking.pictures import Pictures, store_pictures
from s3t.tracking.reading import most_readings
from s3t.tracking.sampling import with_frames
from s3t.tracking.segments import Timeline
from s3t.tracking.served import ServedReader
from s3t.tracking.states import State
from s3t.tracking.teacher import Readings
from s3t.tracking.teaching import Teacher, Teaching
from s3t.tracking.zones import Zone
from s3t.video import Clip, UnusableClip
from s3t.video.joining import Joined, KnownFiles, piece_of

VALUES_AT_ONCE = 500  # over the states that are read together. Each takes 32 bytes for each frame that is read.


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
    open_teacher = partial(_open_teacher, model, adapter, endpoint, timeout, settings)
    facts: Json = {"adapter": adapter and os.fspath(adapter), "endpoint": endpoint}
    return _track(clips, chosen, folder, settings, open_teacher, facts, failed, known_files)


def track_clips(clips: Sequence[Clip], states: Sequence[State], out: Path, model: Model, every: float | None) -> None:
    """Do what `track` does, for clips that are open already. A recording's windows get one timeline between them.

    The folder keeps its readings and answers, and no other timelines.
    """
    by_recording = defaultdict(list)
    for clip in clips:
        by_recording[clip.source_digest].append(clip)
    recordings = [inputs.spanning(windows) for windows in by_recording.values()]
    settings = TrackSettings(every=every)
    open_teacher = partial(_open_teacher, model, None, None, 0, settings)
    facts = {"adapter": None, "endpoint": None}
    found = _track(recordings, states, Folder(out), settings, open_teacher, facts, failed={}, keeps_others=False)
    if found.failed:
        raise S3TError(f"Some clips can't be tracked.{listing([': '.join(each) for each in found.failed.items()])}")


def _track(
    clips: Sequence[Clip],
    chosen: Sequence[State],
    folder: Folder,
    settings: TrackSettings,
    open_teacher: Callable[[], Teacher | None],
    facts: Json,
    failed: dict[str, str],
    known_files: KnownFiles | None = None,
    *,
    keeps_others: bool = True,
) -> Tracking:
    check_any_usable(clips, failed)
    earlier = folder.names() if any(each.examples for each in chosen) else []
    assigned = {each: given.assign_examples(each, clips, failed, earlier) for each in chosen}
    planned = inputs.plan_videos(clips, [each.zone for each in chosen], settings, failed)
    check_any_usable(planned, failed)

    teacher = open_teacher()
    if facts["endpoint"]:
        counts = [len(each.samples.frames) if settings.read_all else most_readings(each.samples) for each in planned]
        log.warning("Sending at most %d frames to %s.", len(chosen) * sum(counts), facts["endpoint"])
    facts = {"model": teacher and teacher.name} | facts | settings.model_dump(mode="json", exclude={"columns"})

    with lock_folder(folder.path, KIND):
        folder.upgrade()
        if known_files:
            known_files.save()
        run = _Run(folder, teacher, facts)
        entries = []
        for video in planned:
            try:
                entries += run.gather(video, {each: assigned[each][video.recording.digest] for each in chosen})
            except UnusableClip as error:
                failed[video.name] = error.cause
        check_any_usable(entries, failed)
        folder.add(entries, facts, failed, keeps_others=keeps_others)
        fitted = folder.write_outputs(run.answers)
    timelines = [fitted[entry["id"]] for entry in entries]
    return Tracking(timelines, failed, folder.path / "report.html", teacher.frames_read if teacher else 0)


def _open_teacher(
    model: Model | None, adapter: StrPath | None, endpoint: str | None, timeout: float, settings: TrackSettings
) -> Teacher | None:
    if endpoint is not None:
        if not isinstance(model, str) or adapter is not None:
            raise S3TError(
                "With --endpoint, --model is the name that the server knows, and the server has any adapter."
            )
        if not timeout > 0:
            raise S3TError("--timeout must be more than 0 seconds.")
        return ServedReader(endpoint, model, timeout)
    if model is None and adapter is None:
        if settings.read_all:
            raise S3TError("--read-all has a model read every sample, so it needs --model.")
        return None
    from s3t.tracking.reader import LazyReader  # it imports torch, which takes seconds

    return LazyReader(model, adapter)


class _Run:
    """One call's gathering of evidence, in a folder that it has locked. It holds one zone's features at a time."""

    def __init__(self, folder: Folder, teacher: Teacher | None, settings: Json) -> None:
        self.folder = folder
        self.teacher = teacher
        self.settings = settings
        self.answers = AnswerJournal(folder.path)

    def gather(self, video: Video, examples: Mapping[State, given.Examples]) -> list[Json]:
        """Store each state's evidence in one video, and return their entries for the index."""
        time_of = {frame: time for state in examples for frame, time in self._answered_frames(video, state).items()}
        time_of |= {frame: example.time for own in examples.values() for frame, example in own.items()}
        samples = with_frames(video.samples, video.recording, time_of)
        by_zone = defaultdict(list)
        for state in examples:
            by_zone[state.zone].append(state)
        pictures = {zone: self.folder.pictures(video.folder_name(zone), video.pieces) for zone in by_zone}
        store_pictures(video.recording, samples.frames, pictures)

        entries = {}
        for state, (readings, is_confirmed) in self._read(video, by_zone, pictures):
            evidence = Evidence(
                video=video.name,
                recording=video.recording.digest,
                window=video.window,
                pieces=video.pieces,
                clock=video.recording.clock if isinstance(video.recording, Joined) else None,
                size=(video.recording.width, video.recording.height),
                pictures=video.folder_name(state.zone),
                state=replace(state, examples=()),
                settings=self.settings | {"crop": state.zone.crop, "ignore": state.zone.ignore},
                teacher=self.teacher.key(state) if self.teacher else None,
                samples=samples,
                readings=dict(readings),
                is_confirmed=is_confirmed,
                examples={frame: example.value for frame, example in examples[state].items()},
            )
            entries[state] = self.folder.save_evidence(evidence)
        return [entries[state] for state in examples]

    def _read(
        self, video: Video, by_zone: Mapping[Zone, list[State]], pictures: Mapping[Zone, Pictures]
    ) -> Iterator[tuple[State, tuple[Readings, bool]]]:
        """Each state's readings, and whether they confirm the student. Only a few states' are held at a time.

        The model's frames are chosen without the user's, so that a new example needs no new reading.
        """
        for zone, states in by_zone.items():
            at_once = max(1, VALUES_AT_ONCE * len(states) // sum(len(state.values) for state in states))
            for first in range(0, len(states), at_once):
                some = states[first : first + at_once]
                if self.teacher is None:
                    yield from ((state, ({}, False)) for state in some)
                    continue
                teaching = Teaching(self.teacher, video, some, pictures[zone])
                if self.settings["read_all"]:
                    yield from teaching.of_every_sample().items()
                else:
                    yield from teaching.of_chosen_samples(self._earlier(video, some)).items()

    def _answered_frames(self, video: Video, state: State) -> dict[int, float]:
        """The frames that were answered or skipped on the review page, each with its time."""
        standing = by_frame(video.pieces, self.answers.standing(subject_of(state)))
        if not standing and by_frame(video.pieces, self.answers.standing({"question": state.question})):
            crops = [entry.get("subject") for entry in self.folder.index()["entries"] if entry["state"] == state.name]
            if crops and subject_of(state) not in crops:
                log.warning("The answers for '%s' were about another crop, so they aren't used.", state.name)
        return {frame: piece_of(video.pieces, frame).start + line["time"] for frame, line in standing.items()}

    def _earlier(self, video: Video, states: Sequence[State]) -> dict[State, Evidence]:
        """Each state's evidence from a finished run that read some of a joined recording's files in the same way."""
        found: dict[State, Evidence] = {}
        if not isinstance(video.recording, Joined) or self.teacher is None:
            return found
        files = {piece.digest[:12] for piece in video.pieces}
        entries = [entry for entry in self.folder.index()["entries"] if files.intersection(entry.get("joined", ()))]
        for state in states:
            for evidence in (self.folder.evidence(entry["id"]) for entry in entries if entry["state"] == state.name):
                is_alike = all(evidence.settings[key] == self.settings[key] for key in ("start", "end", "read_all"))
                ours = self.teacher.key(state), state.zone, video.samples.every
                if is_alike and (evidence.teacher, evidence.state.zone, evidence.samples.every) == ours:
                    found.setdefault(state, evidence)
        return found

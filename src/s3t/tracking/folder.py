"""A folder of timelines. Each has a subfolder with its evidence and its part of the output files.

timelines/index.json    the timelines in order, and the latest run's settings
timelines/ID/           evidence.json, and the parts that `outputs.py` joins
frames/ZONE/            the pictures of a zone of one video or of all joined files, and each model's readings
answers.jsonl           what was answered on the review page
"""

import json
from collections.abc import Container, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from s3t.messages import S3TError
from s3t.progress import with_progress
from s3t.storage.files import Json, remove, write_json, write_text
from s3t.storage.formats import Stored
from s3t.storage.hashes import digest
from s3t.storage.text import read_json, read_text
from s3t.tracking.building import OpenTimeline, Tracked
from s3t.tracking.cameras import Answered
from s3t.tracking.evidence import AnswerJournal, Evidence, subject_of
from s3t.tracking.footage import Footage
from s3t.tracking.outputs import join_parts, parts_of, split_version_1, write_parts
from s3t.tracking.pictures import Key, Pictures, key_of
from s3t.tracking.sampling import Samples
from s3t.tracking.segments import Timeline
from s3t.video.joining import Piece

KIND = "timeline"
MAX_BYTES = 2**30
STAMP = "answers.sha256"  # a hash of the answers that went into a timeline's parts


class StoredEntry(Stored):
    """One timeline in the index."""

    id: str
    video: str
    state: str
    source: list[Any] | None
    """The recording's hash and window. A timeline of version 1 has none, and no evidence."""


class StoredIndex(Stored):
    """`timelines/index.json`."""

    version = 1
    settings: dict[str, Any]
    failed: dict[str, str]
    entries: list[StoredEntry]


class Folder:
    """The `--out` folder of `track`. Hold its lock for any method that writes; reading needs none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index_path = path / "timelines/index.json"
        self.parts = partial(parts_of, path)
        self._latest_footage: dict[tuple[Path, tuple[Piece, ...]], Footage] = {}

    def index(self) -> Json:
        if not self.index_path.exists():
            return {"format_version": StoredIndex.version, "settings": {}, "failed": {}, "entries": []}
        index = StoredIndex.check(read_json(self.index_path, MAX_BYTES), self.index_path)
        if not all(entry["id"].isalnum() for entry in index["entries"]):
            raise S3TError(f"{self.index_path} is damaged: an id is not a plain name. {StoredIndex.remedy}")
        return index

    def names(self) -> list[str]:
        """The names of the videos that have timelines here, and of the files that any of them is joined from."""
        entries = self.index()["entries"]
        joined = [read_json(self.parts(entry["id"]) / "files.json") for entry in entries if entry.get("joined")]
        return [*(entry["video"] for entry in entries), *(name for files in joined for name, _, _ in files)]

    def pictures(self, name: str, pieces: Sequence[Piece] = ()) -> Pictures:
        return Pictures(self.path / "frames" / Path(name).name / "pictures.sqlite", pieces)

    def footage(self, pictures: Pictures, samples: Samples) -> Footage:
        """Load a zone's features and build its kernels, unless the last call did. They are large, so one is kept."""
        key = pictures.path, tuple(pictures.pieces)
        footage = self._latest_footage.get(key)
        if footage is None or footage.samples != samples:
            footage, self._latest_footage = None, {}  # free the old one first
            footage = Footage(samples, pictures.features(samples.frames), pictures.thumbnails)
            self._latest_footage = {key: footage}
        return footage

    def evidence(self, timeline_id: str) -> Evidence:
        path = self.parts(timeline_id) / "evidence.json"
        try:
            return Evidence.model_validate(read_json(path, MAX_BYTES))
        except ValidationError:
            raise S3TError(f"{path} is damaged, or from a newer s3t. Run `s3t track` on that video again.") from None

    def open(self, timeline_id: str) -> OpenTimeline:
        evidence = self.evidence(timeline_id)
        pictures = self.pictures(evidence.pictures, evidence.pieces)
        return OpenTimeline(evidence, pictures, self.footage(pictures, evidence.samples))

    def fit(
        self, timeline: OpenTimeline, index: Json, answers: AnswerJournal, only: Container[Key] | None = None
    ) -> Tracked:
        """Fit a timeline to its own answers and to those of other videos. `only` limits the latter to some frames."""
        evidence = timeline.evidence
        subject = subject_of(evidence.state)
        own_files = {piece.digest for piece in evidence.pieces}
        others = [
            line
            for line in _labels(index, answers, subject)
            if line["recording"] not in own_files and line["value"] in evidence.state.values
        ]
        if only is not None:
            others = [line for line in others if (line["recording"], line["frame"]) in only]
        return timeline.fit(answers.standing(subject), self._with_pictures(others, evidence.state.values))

    def _with_pictures(self, lines: Sequence[Json], values: Sequence[str]) -> list[Answered]:
        answered = []
        for name, group in groupby(lines, key=lambda line: line["pictures"]):
            pictures = self.pictures(name)
            if pictures.path.exists():
                own = list(group)
                keys = [(line["recording"], line["frame"]) for line in own]
                columns = [pictures.column(each, keys) for each in ("features", "layout", "jpeg")]
                for line, *blobs in zip(own, *columns, strict=True):
                    answered.append(Answered(line["video"], values.index(line["value"]), *blobs))
        return answered

    def upgrade(self) -> None:
        """Give a folder of version 1 an index, so that its timelines stay when others are added."""
        if not self.index_path.exists() and (self.path / "summary.json").exists():
            write_json(self.index_path, self.index() | split_version_1(self.path))

    def save_evidence(self, evidence: Evidence) -> Json:
        """Write a timeline's evidence, and return its entry for the index."""
        parts = self.parts(evidence.id)
        remove(parts / STAMP)
        write_text(parts / "evidence.json", json.dumps(evidence.model_dump(mode="json")))
        files = [[piece.name, piece.start, piece.duration] for piece in evidence.pieces] if evidence.clock else []
        write_text(parts / "files.json", json.dumps(files))
        examples = {key_of(evidence.pieces, frame): value for frame, value in evidence.examples.items()}
        return {
            "id": evidence.id,
            "video": evidence.video,
            "state": evidence.state.name,
            "source": [evidence.recording, evidence.window and list(evidence.window)],
            "joined": [piece.digest[:12] for piece in evidence.pieces] if evidence.clock else [],
            "subject": subject_of(evidence.state),
            "pictures": evidence.pictures,
            "examples": [
                {"recording": file, "frame": frame, "value": value} for (file, frame), value in examples.items()
            ],
        }

    def save_parts(self, tracked: Tracked, index: Json, answers: AnswerJournal) -> None:
        """Write a timeline's part of the output files. It was fitted with this `index` and these `answers`."""
        evidence = tracked.evidence
        parts = self.parts(evidence.id)
        remove(parts / STAMP)
        write_parts(parts, tracked, self.pictures(evidence.pictures, evidence.pieces))
        write_text(parts / STAMP, _stamp(index, answers, subject_of(evidence.state)))

    def add(
        self, added: Sequence[Json], settings: Json, failed: Mapping[str, str], *, keeps_others: bool = True
    ) -> None:
        """Put one run's entries first. They replace earlier ones of the same video and state, and others may stay."""
        index = self.index()
        earlier = index["entries"] if keeps_others else []
        kept = [entry for entry in earlier if not any(self._replaces(new, entry) for new in added)]
        sources = {entry["video"]: entry["source"] for entry in added}
        for entry in kept:
            if sources.get(entry["video"], entry["source"]) != entry["source"]:  # another video now has its name
                entry["video"] += f" ({digest(entry['source'])[:6]})"
        entries = [*added, *kept]
        write_json(self.index_path, index | {"settings": settings, "failed": dict(failed), "entries": entries})
        for timeline_id in {entry["id"] for entry in index["entries"]} - {entry["id"] for entry in entries}:
            remove(self.parts(timeline_id))

    def _replaces(self, new: Json, old: Json) -> bool:
        if new["state"] != old["state"]:
            return False
        if old["source"] is None:  # version 1 stored its pictures under the video's hash, and named it nowhere else
            was_here = Path(self.path, "frames", new["pictures"], "pictures.jsonl").exists()
            return bool(was_here and new["video"] == old["video"])
        has_grown = old["joined"] and set(old["joined"]) <= set(new["joined"])
        return bool(has_grown or new["source"] == old["source"])

    def write_outputs(self, answers: AnswerJournal, *, is_quiet: bool = False) -> dict[str, Timeline]:
        """Fit each timeline that is new or has new answers, write the output files, and return those fits by id."""
        index = self.index()
        stale = [entry["id"] for entry in index["entries"] if self._is_stale(entry, index, answers)]
        timelines = {}
        for timeline_id in stale if is_quiet else with_progress(stale, "Fitting", len(stale)):
            tracked = self.fit(self.open(timeline_id), index, answers)
            self.save_parts(tracked, index, answers)
            timelines[timeline_id] = tracked.timeline
        self._latest_footage = {}
        join_parts(self.path, index)
        return timelines

    def _is_stale(self, entry: Json, index: Json, answers: AnswerJournal) -> bool:
        if entry["source"] is None:
            return False
        stamp = self.parts(entry["id"]) / STAMP
        return not stamp.exists() or read_text(stamp) != _stamp(index, answers, entry["subject"])


def _labels(index: Json, answers: AnswerJournal, subject: Json) -> list[Json]:
    """Every example, answer and skip in the folder that is about this subject. An answer replaces an example."""
    labels = {}
    for entry in index["entries"]:
        if entry.get("subject") == subject:
            for example in entry["examples"]:
                where = {"video": entry["source"][0], "pictures": entry["pictures"]}
                labels[example["recording"], example["frame"]] = example | where
    return [line for _, line in sorted((labels | answers.standing(subject)).items())]


def _stamp(index: Json, answers: AnswerJournal, subject: Json) -> str:
    return digest([(line["recording"], line["frame"], line["value"]) for line in _labels(index, answers, subject)])

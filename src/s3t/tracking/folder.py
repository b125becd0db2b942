"""A folder of timelines. Each has a subfolder with its evidence and its share of the four output files.

timelines/index.json    the timelines in order, and the latest run's settings
timelines/ID/           evidence.json, and the parts that `outputs.py` joins
frames/VIDEO/           the pictures, and each model's readings
answers.jsonl           what was answered on the review page
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from s3t.errors import S3TError
from s3t.storage.files import Json, remove, write_json, write_text
from s3t.storage.formats import Stored
from s3t.storage.hashes import digest
from s3t.storage.text import read_json, read_text
from s3t.tracking.building import Tracked, build_timeline, opinion_of
from s3t.tracking.evidence import Evidence
from s3t.tracking.footage import Footage
from s3t.tracking.journals import AnswerJournal
from s3t.tracking.migration import split_version_1
from s3t.tracking.outputs import join_parts, write_parts
from s3t.tracking.pictures import Pictures
from s3t.tracking.sampling import Samples

KIND = "timeline"
MAX_EVIDENCE_BYTES = 2**30


class StoredEntry(Stored):
    """One timeline in the index."""

    id: str
    video: str
    state: str
    source: list[Any] | None
    """The recording's hash and window. A timeline of version 1 has none, and no evidence."""
    subject: dict[str, Any] | None = None


class StoredIndex(Stored):
    """`timelines/index.json`."""

    version = 1
    settings: dict[str, Any]
    failed: dict[str, str]
    entries: list[StoredEntry]


class Folder:
    """Reading needs no lock. Hold the folder's lock for any method that writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index_path = path / "timelines/index.json"

    def index(self) -> Json:
        if not self.index_path.exists():
            return {"format_version": StoredIndex.version, "settings": {}, "failed": {}, "entries": []}
        index = StoredIndex.read(self.index_path)
        if not all(entry["id"].isalnum() for entry in index["entries"]):
            raise S3TError(f"{self.index_path} is damaged: an id is not a plain name. {StoredIndex.remedy}")
        return index

    def parts(self, timeline_id: str) -> Path:
        return self.path / "timelines" / timeline_id

    def pictures(self, name: str) -> Pictures:
        return Pictures(self.path / "frames" / name / "pictures.sqlite")

    def footage(self, name: str, samples: Samples) -> Footage:
        pictures = self.pictures(name)
        return Footage(samples, pictures.features(samples.frames), pictures.thumbnails)

    def evidence(self, timeline_id: str) -> Evidence:
        path = self.parts(timeline_id) / "evidence.json"
        try:
            return Evidence.model_validate(read_json(path, MAX_EVIDENCE_BYTES))
        except ValidationError:
            raise S3TError(f"{path} is damaged, or from a newer s3t. Run `s3t track` on that video again.") from None

    def upgrade(self) -> None:
        """Give a folder of version 1 an index, so that its timelines stay when others are added."""
        if not self.index_path.exists() and (self.path / "summary.json").exists():
            write_json(self.index_path, self.index() | split_version_1(self.path, self.parts))

    def save(self, tracked: Tracked, standing: Mapping[int, Json], *, with_evidence: bool) -> None:
        """Write one timeline's parts, with a hash of the answers that went into them."""
        evidence = tracked.evidence
        parts = self.parts(evidence.id)
        remove(parts / "answers.sha256")
        if with_evidence:
            write_json(parts / "evidence.json", evidence.model_dump(mode="json"))
        write_parts(parts, tracked, self.pictures(evidence.pictures))
        write_text(parts / "answers.sha256", digest(list(standing.values())))

    def add(self, added: Sequence[Json], settings: Json, failed: Mapping[str, str]) -> None:
        """Put one run's entries first. They replace earlier ones of the same video and state, and all others stay."""
        index = self.index()
        kept = [entry for entry in index["entries"] if not any(self._replaces(new, entry) for new in added)]
        sources = {entry["video"]: entry["source"] for entry in added}
        for entry in kept:
            if sources.get(entry["video"], entry["source"]) != entry["source"]:  # another video now has its name
                entry["video"] += f" ({digest(entry['source'])[:6]})"
        entries = [*added, *kept]
        write_json(self.index_path, index | {"settings": settings, "failed": dict(failed), "entries": entries})
        for timeline_id in {entry["id"] for entry in index["entries"]} - {entry["id"] for entry in entries}:
            remove(self.parts(timeline_id))

    def _replaces(self, new: Json, old: Json) -> bool:
        if old["source"] is None:  # version 1 stored its pictures under the video's hash, and named it nowhere else
            was_here = (self.path / "frames" / new["pictures"] / "pictures.jsonl").exists()
            return was_here and (new["video"], new["state"]) == (old["video"], old["state"])
        return bool((new["source"], new["state"]) == (old["source"], old["state"]))

    def write_outputs(self, answers: AnswerJournal) -> None:
        """Write the four output files, after fitting again any timeline whose answers have changed."""
        index = self.index()
        for entry in index["entries"]:
            if entry["source"] is not None:
                self._catch_up(entry, answers)
        join_parts(self.path, index, self.parts)

    def _catch_up(self, entry: Json, answers: AnswerJournal) -> None:
        standing = answers.standing(entry["subject"])
        stamp = self.parts(entry["id"]) / "answers.sha256"
        if not stamp.exists() or read_text(stamp) != digest(list(standing.values())):
            evidence = self.evidence(entry["id"])
            footage = self.footage(evidence.pictures, evidence.samples)
            opinion = opinion_of(evidence, footage)
            self.save(build_timeline(evidence, footage, opinion, standing), standing, with_evidence=False)


def entry_of(evidence: Evidence) -> Json:
    """A timeline's entry in the index."""
    source = [evidence.recording, evidence.window and list(evidence.window)]
    names = {"id": evidence.id, "video": evidence.video, "state": evidence.state.name}
    return names | {"source": source, "subject": evidence.subject, "pictures": evidence.pictures}

"""A review in progress: the user's answers go to disk at once, and the timeline is fitted again after each."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

from werkzeug.exceptions import NotFound

from s3t.messages import S3TError, log
from s3t.storage.files import Json
from s3t.storage.folders import kind_of, lock_folder
from s3t.storage.hashes import stamp
from s3t.storage.text import read_json
from s3t.tracking.building import OpenTimeline, Tracked
from s3t.tracking.folder import KIND, Folder
from s3t.tracking.journals import Action, AnswerJournal
from s3t.tracking.pictures import as_jpeg
from s3t.tracking.report import colours_of
from s3t.video import Clip, UnusableClip
from s3t.video.joining import Piece, piece_of

SHOWN_SIDE = 1280
OPEN_TIMELINES = 2  # whose features stay in memory


@lru_cache(maxsize=2)
def _opened_file(piece: Piece, _stamp: str) -> Clip | None:
    with suppress(UnusableClip):
        return piece.open()
    log.warning("%s has moved or changed, so its frames are shown small.", piece.path)
    return None


def jpeg_of(timeline: OpenTimeline, frame: int, size: str) -> bytes | None:
    """A sample's `small` picture, its `large` one, or its `whole` frame. The last two need the video."""
    piece = piece_of(timeline.evidence.pieces, frame)
    if size != "small" and (clip := _opened_file(piece, stamp(Path(piece.path)))):
        with suppress(UnusableClip):
            shown = clip if size == "whole" else timeline.evidence.state.zone.of(clip)
            return as_jpeg(shown.frames([frame - piece.shift], SHOWN_SIDE)[0])
    return None if size == "whole" else next(timeline.pictures.jpegs([frame]))


class Review:
    """A folder under review. It is locked only while it is written to, so `s3t track` can run at the same time."""

    def __init__(self, path: Path) -> None:
        if kind_of(path) != KIND or not (path / "summary.json").exists():
            raise S3TError(f"{path} has no timelines. Name the folder that `s3t track` wrote, after it has finished.")
        self.folder = Folder(path)
        self._answering = threading.Lock()
        self._writer = ThreadPoolExecutor(1, "s3t-outputs")
        self._unsaved: dict[str, tuple[Tracked, Json, AnswerJournal]] = {}
        self._opened = lru_cache(OPEN_TIMELINES)(lambda timeline_id, _: self.folder.open(timeline_id))
        with lock_folder(path, KIND):
            self.folder.upgrade()
            self.folder.write_outputs(AnswerJournal(path))  # after a crash they may lack the last answers

    def close(self) -> None:
        """Wait until the output files include the last answer."""
        self._writer.shutdown()

    def timelines(self) -> list[Json]:
        """Each timeline's id and names, and whether it is settled."""
        listed = []
        for entry in self.folder.index()["entries"]:
            summary = read_json(self.folder.parts(entry["id"]) / "summary.json")
            names = {key: entry[key] for key in ("id", "video", "state")}
            listed.append(names | {"settled": summary["settled"], "has_evidence": entry["source"] is not None})
        return listed

    def open(self, timeline_id: str) -> OpenTimeline:
        """Open a timeline, or raise `NotFound`, which the server sends as a 404."""
        path = self.folder.parts(timeline_id) / "evidence.json"
        if not timeline_id.isalnum() or not path.is_file():
            raise NotFound
        return self._opened(timeline_id, path.stat().st_mtime_ns)  # a later `track` may have replaced it

    def view(self, timeline_id: str) -> Json:
        """All that the page shows of a timeline."""
        with self._answering:
            return _view(self.folder.fit(self.open(timeline_id), self.folder.index(), AnswerJournal(self.folder.path)))

    def act(self, timeline_id: str, action: Action, frame: int, value: str | None) -> Json:
        """Save an answer, a skip or an undo, and return the new view. The output files follow soon."""
        timeline = self.open(timeline_id)
        evidence = timeline.evidence
        if frame not in timeline.footage.index_of:
            raise S3TError(f"Frame {frame} is not one of this timeline's samples. Reload the page.")
        if (value in evidence.state.values) != (action == "answer"):
            raise S3TError(f"An answer must be one of the values {', '.join(evidence.state.values)}. Reload the page.")
        with self._answering:
            answers = AnswerJournal(self.folder.path)
            answers.add(evidence, action, frame, evidence.samples.times[timeline.footage.index_of[frame]], value)
            index = self.folder.index()
            tracked = self.folder.fit(timeline, index, answers)
            self._unsaved[timeline_id] = tracked, index, answers
        self._writer.submit(self._write_outputs)
        return _view(tracked)

    def _write_outputs(self) -> None:
        if not self._unsaved:  # an earlier call has written these answers too
            return
        try:
            with lock_folder(self.folder.path, KIND, wait=True):
                with self._answering:
                    unsaved, self._unsaved = self._unsaved, {}
                    answers = AnswerJournal(self.folder.path)
                for timeline_id, (tracked, index, answers_then) in unsaved.items():
                    with suppress(NotFound):
                        if tracked.evidence is self.open(timeline_id).evidence:
                            self.folder.save_parts(tracked, index, answers_then)
                self.folder.write_outputs(answers)
        except (S3TError, OSError) as error:
            log.warning("Your answers are saved, but the output files aren't up to date: %s", error)


def _view(tracked: Tracked) -> Json:
    timeline = tracked.timeline
    samples = tracked.evidence.samples
    time_of = dict(zip(samples.frames, samples.times, strict=True))
    return asdict(timeline) | {
        "sentence": timeline.sentence,
        "choices": tracked.evidence.state.values,
        "colours": list(colours_of(tracked).items()),
        "values": [{"value": value, **asdict(seen)} for value, seen in timeline.values.items()],
        "times": samples.times[samples.inside],
        "frames": samples.frames[samples.inside],
        "examples": tracked.evidence.examples,
        "done": [
            {"frame": frame, "time": time_of[frame], "value": line["value"]} for frame, line in tracked.standing.items()
        ],
        "size": tracked.evidence.size,
        "crop": tracked.evidence.state.zone.crop,
    }

"""`s3t review`: the page on which a user settles a folder's timelines, served on loopback.

Each answer goes to disk at once, and the timeline is then fitted again.
"""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

from flask import Flask, Response, abort, jsonify, request
from flask.typing import ResponseReturnValue
from pydantic import StrictInt
from werkzeug.exceptions import NotFound
from werkzeug.serving import make_server

from s3t.messages import S3TError, log
from s3t.schema import Schema
from s3t.signals import deferred_signals
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import kind_of, lock_folder
from s3t.storage.hashes import stamp
from s3t.storage.text import read_json
from s3t.tracking.building import OpenTimeline, Tracked
from s3t.tracking.evidence import Action, AnswerJournal
from s3t.tracking.folder import KIND, Folder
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
                self.folder.write_outputs(answers, is_quiet=True)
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


HOST = "127.0.0.1"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Posted(Schema):
    action: Action
    frame: StrictInt
    value: str | None = None


def review(folder: StrPath, *, port: int = 0) -> None:
    """Serve the review page of a folder that `track` wrote, until Ctrl-C. With a `port` of 0, any free one is taken."""
    with serving(folder, port=port) as address, deferred_signals() as received:
        print(f"Open {address} to review {folder}. Each answer is saved at once. Press Ctrl-C to stop.", flush=True)
        while not received:
            time.sleep(0.1)


@contextmanager
def serving(folder: StrPath, *, port: int = 0) -> Iterator[str]:
    """Serve the page in the background, and yield its address."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # or it prints a line for each picture
    with closing(Review(Path(folder))) as session, _listening(port) as listener:
        server = make_server(HOST, port, make_app(session), threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}/"
        finally:
            server.shutdown()


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise S3TError(f"Port {port} can't be used ({error}). Leave out --port to take any free one.") from None


def make_app(session: Review) -> Flask:
    """Make the app that serves the page and answers its requests."""
    app = Flask(__name__, static_folder="pages", static_url_path="/pages")
    # Other host names are refused, since a web page could point its own at this address (DNS rebinding).
    app.config |= {"TRUSTED_HOSTS": [HOST, "localhost"], "MAX_CONTENT_LENGTH": 2**16}

    @app.before_request
    def refuse_other_pages() -> None:
        own_origin = request.host_url.rstrip("/")
        is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        is_a_link = request.path == "/"  # the page itself holds no data
        if request.headers.get("Origin", own_origin) != own_origin or (is_foreign and not is_a_link):
            abort(403)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(S3TError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> ResponseReturnValue:
        log.warning("%s", error)
        return {"error": str(error)}, 400

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("review.html")

    @app.get("/timelines")
    def timelines() -> Response:
        return jsonify(session.timelines())

    @app.get("/timelines/<timeline_id>")
    def view(timeline_id: str) -> Response:
        return jsonify(session.view(timeline_id))

    @app.post("/timelines/<timeline_id>")
    def act(timeline_id: str) -> Response:
        posted = _Posted.checked(request.get_json())
        return jsonify(session.act(timeline_id, posted.action, posted.frame, posted.value))

    @app.get("/timelines/<timeline_id>/<any(small, large, whole):size>/<int:frame>.jpg")
    def picture(timeline_id: str, size: str, frame: int) -> Response:
        timeline = session.open(timeline_id)
        jpeg = jpeg_of(timeline, frame, size) if frame in timeline.footage.index_of else None
        return Response(jpeg or abort(404), mimetype="image/jpeg")

    return app

"""`s3t review`: the page on which a user settles a folder's timelines, served on loopback."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from flask import Flask, Response, abort, jsonify, request
from flask.typing import ResponseReturnValue
from pydantic import StrictInt
from werkzeug.serving import make_server

from s3t.messages import S3TError, log
from s3t.schema import Schema
from s3t.signals import deferred_signals
from s3t.storage.files import StrPath
from s3t.tracking.journals import Action
from s3t.tracking.reviewing import Review, jpeg_of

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

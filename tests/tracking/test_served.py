"""`--endpoint`, with a stand-in server on loopback, and with `transformers serve`."""

import csv
import io
import json
import math
import socket
import subprocess
import sys
import threading
import time
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from conftest import DATA
from films import film
from openai.types.chat.chat_completion import Choice
from PIL import Image

import s3t
from s3t.settings import DEMO_MODEL
from s3t.storage.hub import model_folder
from s3t.tracking.endpoint import reading_of
from s3t.tracking.states import make_state

STORY = [("red", 4), ("blue", 3), ("red", 5)]
LAMP = {"state": "What colour is the lamp?", "options": ["red", "blue"]}
KEY = "sk-made-up-for-this-test"


def choice_of(reply, *tokens, finish_reason="stop"):
    """Each of `tokens` has the probabilities of one place's alternatives, with the chosen one first."""
    content = []
    for chances in tokens:
        ranked = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
        content.append(ranked[0] | {"top_logprobs": ranked})
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": reply}}
    return choice | {"logprobs": {"content": content} if tokens else None}


class StandIn(BaseHTTPRequestHandler):
    """It reads the lamp's pixels. `server.behave(request)` may give an error's status instead."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"authorization": self.headers["Authorization"]})
        status = self.server.behave(request) or 200
        body = {"error": {"message": f"No logprobs for {self.headers['Authorization']}"}}
        if status == 200:
            jpeg = b64decode(request["messages"][0]["content"][0]["image_url"]["url"].partition(",")[2])
            red, _, blue = np.asarray(Image.open(io.BytesIO(jpeg)))[4, 4]
            seen, other = ("Red", "Blue") if red > blue else ("Blue", "Red")
            tokens = [{seen: 0.9, other: 0.05}] if request.get("logprobs") else []
            body = {"choices": [choice_of(f"{seen}.", *tokens)]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.behave = [], lambda _: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.handle_error = lambda *_: None  # a client that has timed out is gone
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def track(server, tmp_path):
    video = film(tmp_path / "lamp.mp4", STORY)
    return lambda out="out", **more: s3t.track(
        video, tmp_path / out, **{"model": "big", "endpoint": server.url} | LAMP | more
    )


def story_of(found):
    return [(each.value, each.end - each.start) for each in found.timelines[0].segments]


@pytest.mark.parametrize("has_logprobs", [True, False])
def test_a_served_model_teaches_with_or_without_log_probabilities(has_logprobs, server, track, tmp_path, caplog):
    server.behave = lambda request: 400 if "logprobs" in request and not has_logprobs else None
    found = track()
    assert story_of(found) == STORY and found.timelines[0].settled
    assert found.timelines[0].mass == pytest.approx(0.95 if has_logprobs else 0.9)
    assert "Sending at most 96 frames" in caplog.text and len(server.requests) <= found.frames_read + 4
    assert {(each["model"], each["authorization"]) for each in server.requests} == {("big", f"Bearer {KEY}")}
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_requests_are_in_flight_together(server, track):
    together = threading.Barrier(4, timeout=20)
    server.behave = lambda _: len(server.requests) <= 4 and together.wait() and None
    assert story_of(track()) == STORY and not together.broken


@pytest.mark.parametrize(
    ("status", "cause"),
    [(429, "limits the rate"), (500, "Error code: 500"), (401, "refuses the key"), (404, "Check --model")],
)
def test_a_failure_is_named_and_the_same_command_resumes(status, cause, server, track):
    whole = track("whole").frames_read
    server.requests.clear()
    server.behave = lambda _: status if len(server.requests) > 10 else None
    with pytest.raises(s3t.S3TError, match=cause) as failure:
        track()
    assert KEY not in str(failure.value)
    server.behave = lambda _: None
    resumed = track()
    assert story_of(resumed) == STORY and resumed.frames_read <= whole - 8


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_server_that_is_slow_or_down_is_named(server, track):
    server.behave = lambda _: time.sleep(1)
    with pytest.raises(s3t.S3TError, match="didn't answer in time"):
        track(timeout=0.05)
    with pytest.raises(s3t.S3TError, match="can't be reached"):
        track(endpoint=f"http://127.0.0.1:{unused_port()}/v1")


@pytest.mark.parametrize(
    ("state", "choice", "expected"),
    [
        ("Is it?", choice_of("Yes.", {"Yes": 0.6, "yes": 0.1, " No": 0.2, "Not": 0.05}), {"yes": 0.7, "no": 0.2}),
        ("Is it?", choice_of("**No**", {"**": 1}, {"No": 0.9, "Yes": 0.1}), {"yes": 0.1, "no": 0.9}),
        ("Is it?", choice_of("The answer is no.", {"The": 0.9, "Yes": 0.1}), {"yes": 0.1, "no": 0.8}),
        ("Is it?", choice_of("I can't tell."), {}),
        ("How many?", choice_of("12", {"1": 0.7, "9": 0.2}, {"2": 1}), {"12": 0.7, "9": 0.2}),
        ("How many?", choice_of("25", {"2": 0.7, "3": 0.2}, {"5": 1}), {"3": 0.2}),
    ],
)
def test_replies_become_probabilities(state, choice, expected):
    state = make_state({"question": state})
    reading = reading_of(Choice.model_validate(choice), state)
    assert {value: each for value, each in zip(state.values, reading, strict=True) if each > 1e-3} == pytest.approx(
        expected
    )


def test_a_model_that_is_still_thinking_is_named():
    with pytest.raises(s3t.S3TError, match="thinks before it answers"):
        reading_of(Choice.model_validate(choice_of("", finish_reason="length")), make_state({"question": "Is it?"}))


@pytest.mark.real
@pytest.mark.slow
def test_transformers_serve_teaches(tmp_path):
    port = unused_port()
    model = str(model_folder(DEMO_MODEL))
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command) as served:
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            s3t.track(
                DATA / "tracking/segments",
                tmp_path,
                model=model,
                endpoint=f"http://127.0.0.1:{port}/v1",
                timeout=600,
                state="What color is the lamp?",
                options="red,green,blue",
                join=True,
                start=24,
                every=3,
            )
        finally:
            served.kill()
    blue, red = csv.DictReader((tmp_path / "readings.csv").read_text().splitlines())
    assert float(blue["p(blue)"]) > 0.8 and float(red["p(red)"]) > 0.8

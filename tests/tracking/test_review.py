"""`s3t review`, through its requests and in a real browser."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.request import Request, urlopen

import pytest
from films import film
from playwright.sync_api import expect, sync_playwright

import s3t
from s3t.tracking.review import Review, make_app, serving

STORY = [("red", 4), ("blue", 3), ("red", 5)]
LAMP = {"state": "What colour is the lamp?", "options": ["red", "blue"]}
BLUE_FRAME = 40


@pytest.fixture
def video(tmp_path):
    return film(tmp_path / "lamp.mp4", STORY)


@pytest.fixture
def out(video, tmp_path):
    s3t.track(video, tmp_path / "out", **LAMP)
    return tmp_path / "out"


@pytest.fixture
def session(out):
    with closing(Review(out)) as opened:
        yield opened


@pytest.fixture
def client(session):
    return make_app(session).test_client()


@pytest.fixture
def path(session):
    return f"/timelines/{session.timelines()[0]['id']}"


def values(out):
    with (out / "segments.csv").open(newline="") as file:
        return [row["value"] for row in csv.DictReader(file)]


def test_answers_are_the_same_as_examples_and_reach_all_four_files(client, session, path, video, out, tmp_path):
    client.post(path, json={"action": "answer", "frame": 8, "value": "red"})
    view = client.post(path, json={"action": "answer", "frame": BLUE_FRAME, "value": "blue"}).json
    assert [(each["value"], each["visits"]) for each in view["values"]] == [("red", 2), ("blue", 1)]
    session.close()
    s3t.track(video, tmp_path / "given", examples={1: "red", 5: "blue"}, **LAMP)
    for name in ("segments.csv", "readings.csv", "summary.json", "report.html"):
        assert (out / name).read_bytes() == (tmp_path / "given" / name).read_bytes()


def test_later_runs_use_the_answers_unless_they_look_elsewhere(client, session, path, video, out, caplog):
    client.post(path, json={"action": "answer", "frame": 9, "value": "red"})
    client.post(path, json={"action": "answer", "frame": BLUE_FRAME + 1, "value": "blue"})
    session.close()
    moved = video.rename(video.with_name("moved.mp4"))
    s3t.track(moved, out, every=1, state=LAMP["state"], options="blue,green,red")
    assert values(out) == ["red", "blue", "red"]
    assert s3t.track(moved, out, crop="32,32,16,16", **LAMP).timelines[0].answers == 0
    assert "another crop" in caplog.text


def test_a_skipped_frame_is_not_asked_again_and_taking_back_restores_what_was_before(client, path):
    first = client.get(path).json
    frame = first["frames"][first["times"].index(first["review"][0])]
    assert first["review"][0] not in client.post(path, json={"action": "skip", "frame": frame}).json["review"]
    assert client.post(path, json={"action": "undo", "frame": frame}).json == first
    said_red = client.post(path, json={"action": "answer", "frame": frame, "value": "red"}).json
    client.post(path, json={"action": "answer", "frame": frame, "value": "blue"})
    assert client.post(path, json={"action": "undo", "frame": frame}).json == said_red


@pytest.mark.parametrize(
    "posted",
    [{"action": "answer", "frame": 0, "value": "pink"}, {"action": "answer", "frame": 999, "value": "red"}, {}, [1]],
)
def test_a_bad_answer_is_refused_and_not_saved(client, path, out, posted):
    assert client.post(path, json=posted).status_code == 400 and not (out / "answers.jsonl").exists()


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "other.test"}]
)
def test_other_pages_can_neither_read_nor_post(client, path, out, headers):
    replies = [client.get(each, headers=headers) for each in ("/timelines", path, f"{path}/small/0.jpg")]
    replies.append(client.post(path, json={"action": "skip", "frame": 0}, headers=headers))
    assert all(reply.status_code in (400, 403) for reply in replies) and not (out / "answers.jsonl").exists()


def test_only_the_folders_frames_are_served_also_after_the_video_is_replaced(client, path, video):
    film(video, [("green", 12)])
    assert client.get(f"{path}/large/0.jpg").data == client.get(f"{path}/small/0.jpg").data
    others = [f"{path}/small/999.jpg", "/timelines/..", "/timelines/abc/small/0.jpg", "/pages/../server.py"]
    assert [client.get(each).status_code for each in others] == [404] * 4


def test_a_folder_without_timelines_and_a_port_in_use_are_named(cli, out, tmp_path):
    assert "has no timelines" in cli("review", tmp_path / "nowhere", status=2).err
    with serving(out) as address:
        port = address.strip("/").rpartition(":")[2]
        assert f"Port {port} can't be used" in cli("review", out, "--port", port, status=2).err


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_answers_survive_a_kill(out, stop):
    with subprocess.Popen([sys.executable, "-m", "s3t", "review", out], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            (timeline,) = json.load(urlopen(f"{address}timelines"))
            for frame, value in ((0, "red"), (BLUE_FRAME, "blue")):
                body = json.dumps({"action": "answer", "frame": frame, "value": value}).encode()
                urlopen(Request(f"{address}timelines/{timeline['id']}", body, {"Content-Type": "application/json"}))
        finally:
            server.send_signal(stop)
    if stop == signal.SIGKILL:
        with (out / "answers.jsonl").open("a") as file:
            file.write('{"format_version": 1, "reco')
        Review(out).close()
    assert values(out) == ["red", "blue", "red"]


@pytest.fixture
def page():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert errors == []


def shown_colour(page):
    return "blue" if 4 <= float(page.get_attribute("#frame", "data-time")) < 7 else "red"


@pytest.mark.browser
def test_a_user_settles_and_corrects_a_timeline_in_a_browser(page, out):
    with serving(out) as address:
        page.goto(address)
        expect(page.locator("#caption")).to_contain_text("would help most")
        skipped = page.get_attribute("#frame", "data-time")
        page.keyboard.press("s")
        expect(page.locator("#frame")).not_to_have_attribute("data-time", skipped)
        for count in range(1, 13):
            if count % 2:
                page.keyboard.press(shown_colour(page)[0])
            else:
                page.locator("#choices button", has_text=shown_colour(page)).click()
            expect(page.locator("#status")).to_contain_text(f"{count} answer")
            if "Settled" in page.inner_text("#status"):
                break
        expect(page.locator("#sentence")).to_have_text("2 changes: red → blue → red.")
        expect(page.locator("#counts tr").first).to_have_text("red20:09.0")
        page.wait_for_function("() => [...document.images].every((each) => each.naturalWidth > 0)")

        page.locator("#filmstrip figure").nth(44).click()
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("b")
        expect(page.locator("#sentence")).not_to_have_text("2 changes: red → blue → red.")
        page.locator("#undo").click()
        expect(page.locator("#sentence")).to_have_text("2 changes: red → blue → red.")
        page.locator("#scrubber").fill("5")
        expect(page.locator("#frame")).to_have_attribute("data-time", "5")
    assert values(out) == ["red", "blue", "red"]


@pytest.mark.browser
def test_users_text_stays_text_in_a_browser(page, tmp_path):
    text = '<img src=x onerror="document.title=1">'
    s3t.track(film(tmp_path / "<b>.mp4", STORY), tmp_path / "out", state=f"{text}?", options=[text, "__proto__"])
    with serving(tmp_path / "out") as address:
        page.goto(address)
        page.locator("#choices button").first.click()
        expect(page.locator("#counts")).to_contain_text(text)
        expect(page.locator("#question")).to_have_text(f"{text}?")
        assert page.locator("b, img[src=x]").count() == 0 and page.title() == "s3t review"


@pytest.mark.browser
def test_another_page_in_the_same_browser_gets_nothing(page, out, path):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    tries = """async (url) => {
        const body = JSON.stringify({ action: "skip", frame: 0 });
        await fetch(url, { method: "POST", mode: "no-cors", body }).catch(() => {});
        const picture = Object.assign(new Image(), { src: `${url}/small/0.jpg` });
        return (await Promise.allSettled([fetch(url), picture.decode()])).map((each) => each.status);
    }"""
    with serving(out) as address, HTTPServer(("127.0.0.1", 0), Blank) as other:
        Thread(target=other.handle_request, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        assert page.evaluate(tries, address + path[1:]) == ["rejected", "rejected"]
    assert not (out / "answers.jsonl").exists()


@pytest.mark.browser
def test_dragging_a_box_gives_its_place_in_the_whole_frame(page, video, tmp_path):
    def drag_over_the_middle():
        stage = page.locator("#stage").bounding_box()
        middle = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2
        page.mouse.move(*middle)
        page.mouse.down()
        page.mouse.move(middle[0] - stage["height"] / 4, middle[1] + stage["height"] / 4)
        page.mouse.up()

    s3t.track(video, tmp_path / "out", crop="8,4,32,32", **LAMP)
    with serving(tmp_path / "out") as address:
        page.goto(address)
        expect(page.locator("#whole")).to_be_visible()
        drag_over_the_middle()
        expect(page.locator("#coordinates")).to_have_text("16,20,8,8")
        page.check("#whole")
        page.wait_for_function("() => document.getElementById('frame').naturalWidth == 64")
        drag_over_the_middle()
        expect(page.locator("#coordinates")).to_have_text("16,32,16,16")


@pytest.mark.browser
def test_a_browser_reads_the_subtitles_as_text(page, video, tmp_path):
    state = {
        "name": "<b>a & b --> c\n\nd",
        "question": "Which?",
        "options": "red,blue",
        "examples": {1: "red", 5: "blue"},
    }
    s3t.track(video, tmp_path / "out", states=[state])
    cues = """async (text) => {
        const track = Object.assign(document.createElement("track"), { src: URL.createObjectURL(new Blob([text])) });
        document.body.appendChild(document.createElement("video")).append(track);
        track.track.mode = "hidden";
        await new Promise((resolve) => (track.onload = track.onerror = resolve));
        return [...track.track.cues].map((cue) => [cue.startTime, cue.getCueAsHTML().textContent]);
    }"""
    found = page.evaluate(cues, (tmp_path / "out/subtitles/lamp.vtt").read_text())
    assert found == [[start, f"<b>a & b --> c d: {value}"] for start, value in ((0, "red"), (4, "blue"), (7, "red"))]

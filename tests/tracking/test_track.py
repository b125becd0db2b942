"""`s3t track`, from files to files. Where values matter, a stand-in reads the lamp's pixels in the model's place."""

import csv
import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import tiny
from conftest import DATA
from films import FPS, film, lamp_frames, read_the_lamp
from PIL import Image
from scenes import COLOURS, write_video
from spies import count_calls
from twin import Case

import s3t
from s3t.backbones.base import Backbone
from s3t.engine.vision import Vision
from s3t.tracking.local_model import LocalReader

LAMP = {"state": "What colour is the lamp?", "options": list(COLOURS)}
LAMP_FLAGS = ["--state", LAMP["state"], "--options", "red,blue,green"]
STORY = [("red", 4.375), ("blue", 3.25), ("green", 2.375), ("red", 4)]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("lamp") / "lamp.mp4", STORY)


@pytest.fixture
def seeing(monkeypatch):
    return read_the_lamp(monkeypatch)


@pytest.fixture
def track(model, tmp_path):
    return lambda videos, out="out", **options: s3t.track(videos, tmp_path / out, **{"model": model} | options)


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def story_of(found):
    return [(segment.reason or segment.value, segment.end - segment.start) for segment in found.timelines[0].segments]


def values_of(found):
    return [value for value, _ in story_of(found)]


def test_the_command_finds_each_change_between_its_samples(cli, seeing, model, video, tmp_path):
    printed = cli("track", video, "--model", model, *LAMP_FLAGS, "--out", tmp_path).out
    assert "3 changes: red → blue → green → red." in printed and "shorter than 0.24 s" in printed
    segments = rows(tmp_path / "segments.csv")
    assert list(segments[0]) == ["video", "state", "start", "end", "value", "confidence", "guess"]
    assert [(row["video"], row["value"]) for row in segments] == [("lamp.mp4", colour) for colour, _ in STORY]
    assert [float(row["end"]) for row in segments] == pytest.approx(np.cumsum([each for _, each in STORY]), abs=0.13)
    readings = rows(tmp_path / "readings.csv")
    assert [int(row["frame"]) for row in readings] == list(range(14 * FPS))
    read = [row for row in readings if row["read"] == "1"]
    assert 8 < len(read) <= 32 and [int(row["frame"]) for row in read] == sorted(seeing[::2])
    assert all(float(row[f"p({row['value']})"]) > 0.9 and float(row["mass"]) > 0.89 for row in read)

    (summary,) = json.loads((tmp_path / "summary.json").read_text())["timelines"]
    (timeline,) = s3t.track(video, tmp_path, model=model, **LAMP).timelines
    assert (summary["changes"], summary["values"]["red"]["visits"], summary["settled"], summary["review"]) == (
        3,
        2,
        True,
        [],
    )
    assert summary["events"] == [asdict(change) for change in timeline.changes]
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 48 + 3 * 4


def test_dark_and_covered_views_are_unknown_however_long_they_last(seeing, track, tmp_path):
    story = [("red", 1), ("dark", 20), ("red", 1), ("covered", 40), ("blue", 1)]
    found = track(film(tmp_path / "a.mp4", story), **LAMP)
    assert values_of(found) == ["red", "dark", "red", "blocked", "blue"]
    assert [(change.before, change.after) for change in found.timelines[0].changes] == [("red", "blue")]


@pytest.mark.parametrize("view", ["dark", "covered"])
def test_an_example_makes_a_dark_or_plain_view_a_value(view, seeing, track, tmp_path):
    video = film(tmp_path / "a.mp4", [("red", 3), (view, 2), ("red", 3), (view, 2)])
    assert values_of(track(video, examples={4: "green"}, **LAMP)) == ["red", "green", "red", "green"]


@pytest.mark.parametrize("story", [[("red", 1.5), ("blue", 1.5)], [("red", 6), ("blue", 0.375), ("red", 9)]])
def test_the_defaults_find_a_short_event(story, seeing, track, tmp_path):
    assert story_of(track(film(tmp_path / "a.mp4", story), **LAMP)) == story


@pytest.mark.parametrize("every", [None, 1, 0.25])
def test_a_camera_that_idles_loses_no_event(every, track):
    examples = {100: "red", 303: "green"}
    found = track(DATA / "tracking/idle_frame_rate/idle.mp4", model=None, every=every, examples=examples, **LAMP)
    assert [change.time for change in found.timelines[0].changes] == pytest.approx([301, 305], abs=0.5)
    assert found.timelines[0].every == (every or 0.25)


def test_a_dark_view_is_asked_about_first_since_it_may_be_a_value(track, tmp_path):
    (timeline,) = track(film(tmp_path / "a.mp4", [("red", 9), ("dark", 1)]), model=None, **LAMP).timelines
    assert 9 <= timeline.review[0] < 10


def test_a_model_that_cannot_see_gives_a_guess_and_the_command_that_settles_it(cli, model, video, tmp_path):
    printed = cli("track", video, "--model", model, "--state", "Is it on?", "--out", tmp_path / "my out").out
    (line,) = [line for line in printed.split("\n") if "settle" in line]
    assert line.endswith(f"s3t review '{tmp_path / 'my out'}'") and "No change" not in printed
    segments = rows(tmp_path / "my out/segments.csv")
    assert {row["value"] for row in segments} == {"unknown"} and {row["guess"] for row in segments} == {"yes", "no"}
    (summary,) = json.loads((tmp_path / "my out/summary.json").read_text())["timelines"]
    assert (summary["settled"], summary["changes"], len(set(summary["review"]))) == (False, 0, 12)


def test_answering_for_the_frames_that_it_names_settles_a_timeline_without_a_model(track, video):
    ends = np.cumsum([seconds for _, seconds in STORY])
    examples = {}
    while review := (found := track(video, model=None, examples=examples, **LAMP)).timelines[0].review:
        examples[review[0]] = STORY[np.searchsorted(ends, review[0], side="right")][0]
    assert found.timelines[0].settled and story_of(found) == STORY and len(examples) <= 12


def test_examples_need_no_torch(video, tmp_path):
    flags = [*LAMP_FLAGS, "--example=1=red", "--example=6=blue", "--example=9=green", "--out", tmp_path]
    command = [sys.executable, "-X", "importtime", "-m", "s3t", "track", video, *flags]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "red → blue → green → red" in printed.stdout and " torch\n" not in printed.stderr


def test_no_example_is_overruled_and_contradictions_are_named(seeing, track, video):
    examples = {1: "red", 2.01: "green", 6: "red"}
    (timeline,) = track(video, examples=examples, smoothing=1000, every=1, **LAMP).timelines
    found = {time: each.value for time in examples for each in timeline.segments if each.start <= time < each.end}
    assert found == examples and "1=red and 2=green contradict" in timeline.notes[0]
    with pytest.raises(s3t.S3TError, match=r"1=red and 1\.01=blue contradict each other"):
        track(video, examples={1: "red", 1.01: "blue"}, **LAMP)


def test_a_lists_window_keeps_the_recordings_clock(track, video, tmp_path):
    (tmp_path / "list.csv").write_text(f"video,start,end\n{video},3,9\n{video},9,14\n")
    first, second = track(
        tmp_path / "list.csv", model=None, examples={1: "red", 6: "blue", 8: "green"}, **LAMP
    ).timelines
    assert [(each.start, each.value) for each in first.segments] == [(3, "red"), (4.375, "blue"), (7.625, "green")]
    assert [(each.end, each.value) for each in second.segments] == [(10, "green"), (14, "red")]


def test_later_runs_add_to_a_folder_and_lose_nothing(track, tmp_path):
    def listed(video, **options):
        track(video, model=None, **LAMP | options)
        return [(row["video"], row["guess"]) for row in rows(tmp_path / "out/segments.csv")]

    listed(film(tmp_path / "a.mp4", [("red", 1)]), examples={0: "red"})
    other = film(tmp_path / "b.mp4", [("blue", 1)])
    assert listed(other, examples={0: "green"}) == [("b.mp4", "green"), ("a.mp4", "red")]
    assert listed(other, examples={0: "blue"}) == [("b.mp4", "blue"), ("a.mp4", "red")]
    overwritten = listed(film(tmp_path / "a.mp4", [("green", 1)]), examples={0: "green"})
    assert overwritten[:2] == [("a.mp4", "green"), ("b.mp4", "blue")] and overwritten[2][0].startswith("a.mp4 (")
    assert len(listed(other, state="Is it on?", options=None)) == 4
    assert len(json.loads((tmp_path / "out/summary.json").read_text())["timelines"]) == 4
    assert (tmp_path / "out/report.html").read_text().count("<section") == 4
    assert {row["video"] for row in rows(tmp_path / "out/readings.csv")} == {name for name, _ in overwritten}


def test_a_colour_that_fills_the_picture_is_not_a_blocked_view(seeing, track, tmp_path):
    found = track(film(tmp_path / "a.mp4", [("red", 9), ("blue", 2), ("red", 9)], lamp=64), **LAMP)
    assert values_of(found) == ["red", "blue", "red"]


def test_a_small_lamp_in_a_still_scene_takes_few_readings(seeing, track, tmp_path):
    story = [("red", 10), ("blue", 2), ("red", 10)]
    found = track(film(tmp_path / "a.mp4", story, side=256, lamp=4, noise=4), **LAMP)
    assert story_of(found) == story and found.frames_read <= 32


def test_read_all_reads_every_sample(seeing, track, video):
    found = track(video, read_all=True, every=0.25, **LAMP)
    assert found.frames_read == 56 and values_of(found) == [colour for colour, _ in STORY]


def test_many_states_are_read_a_few_at_a_time(seeing, track, video, tmp_path, monkeypatch):
    states = [{"question": f"What colour is lamp {number}?", "options": list(COLOURS)} for number in range(5)]
    states[1]["crop"] = "0,0,32,32"
    track(video, "together", states=states, read_all=True, every=2)
    monkeypatch.setattr("s3t.tracking.run.VALUES_AT_ONCE", 2 * len(COLOURS))
    reads = count_calls(monkeypatch, LocalReader, "read")
    track(video, "apart", states=states, read_all=True, every=2)
    assert [max(map(len, wanted.values())) for _, _, wanted in reads] == [2, 2, 1]
    assert rows(tmp_path / "apart/readings.csv") == rows(tmp_path / "together/readings.csv")


def test_another_smoothing_or_example_loads_no_model(seeing, track, video, monkeypatch):
    span = track(video, start="0:02", end=9.5, **LAMP).timelines[0].segments
    assert (span[0].start, span[-1].end, span[1].value) == (2, 9.5, "blue")
    track(video, **LAMP)
    monkeypatch.setattr("s3t.tracking.local_model.load_engine", None)
    assert "green" not in values_of(track(video, smoothing=70, **LAMP))
    assert values_of(track(video, examples={6: "Blue"}, **LAMP)) == [colour for colour, _ in STORY]


def test_states_share_a_frames_encoding_now_and_later(track, video, cold_cache, monkeypatch):
    options = {"read_all": True, "every": 1}
    track(video, "warm", state="Is it?", end=1, crop="0,0,8,8")  # the check at load encodes frames too
    encoded = count_calls(monkeypatch, Vision, "encode")
    track(video, states=["Is it on?", "How many lamps?"], **options)
    assert len(encoded) == 14
    assert track(video, state="Is it red?", **options).frames_read == len(encoded) == 14


def test_readings_are_not_taken_from_another_model_adapter_crop_or_file(track, video, checkpoint, run, tmp_path):
    def first_reading(video=video, **options):
        track(video, state="Is it on?", end=0.1, **options)
        return rows(tmp_path / "out/readings.csv")[0]["p(yes)"]

    replaced = shutil.copy(video, tmp_path / "lamp.mp4")
    readings = [first_reading(replaced), first_reading(film(replaced, STORY[1:]))]
    readings += [
        first_reading(model=checkpoint("smolvlm", 1)),
        first_reading(adapter=run),
        first_reading(crop=(0, 0, 9, 9)),
    ]
    assert len(set(readings)) == 5 and first_reading() == readings[0]


def test_a_killed_run_resumes_to_the_same_files(track, tmp_path, monkeypatch):
    video = film(tmp_path / "a.mp4", STORY * 3)
    track(video, "whole", **LAMP)
    real, calls = Backbone.probabilities_many, []

    def stops_at_times(self, choices):
        calls.append(None)
        if len(calls) % 7 == 0:
            raise KeyboardInterrupt
        return real(self, choices)

    monkeypatch.setattr(Backbone, "probabilities_many", stops_at_times)
    for _ in range(30):
        try:
            track(video, "parts", **LAMP)
            break
        except KeyboardInterrupt:
            for journal in (tmp_path / "parts").rglob("*.jsonl"):
                journal.write_bytes(journal.read_bytes()[:-7])
    assert len(calls) > 8
    for name in ("segments.csv", "readings.csv", "summary.json", "report.html"):
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_a_crop_is_cut_at_full_size(seeing, track, tmp_path):
    frames = [np.roll(frame, (20, 30), (0, 1)) for frame in lamp_frames(STORY)]
    video = write_video(tmp_path / "a.mp4", frames, FPS, crf="12")
    assert values_of(track(video, crop="32,22,8,8", **LAMP)) == [colour for colour, _ in STORY]
    assert not track(video, **LAMP).timelines[0].changes


def test_one_bad_video_is_named_and_the_others_finish(cli, seeing, model, video, tmp_path):
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(lamp_frames(STORY)):
        Image.fromarray(frame).save(tmp_path / f"frames/{index}.png")
    (tmp_path / "bad.mp4").write_bytes(video.read_bytes()[:900])
    twin = shutil.copy(video, tmp_path / "lamp.mp4")
    videos = [tmp_path / "bad.mp4", video, twin, tmp_path / "frames", tmp_path / "missing.mp4", video]
    printed = cli("track", *videos, "--fps", FPS, "--model", model, *LAMP_FLAGS, "--out", tmp_path / "out", status=2)
    assert "bad.mp4" in printed.err and "missing.mp4" in printed.err
    names = [row["video"] for row in rows(tmp_path / "out/segments.csv")]
    assert names == [name for name in (str(video), str(twin), "frames") for _ in STORY]


def test_a_frame_of_a_slow_camera_is_one_sample(seeing, track, tmp_path):
    frames = [lamp_frames([(colour, 1 / FPS)])[0] for colour in ["red"] * 4 + ["blue"] + ["red"] * 4]
    found = track(write_video(tmp_path / "a.mp4", frames, 1), every=0.25, **LAMP)
    assert (values_of(found), found.timelines[0].every) == (["red", "blue", "red"], 1)


def test_users_text_stays_text(seeing, track, video, tmp_path):
    hostile = shutil.copy(video, tmp_path / "=1+1 <b>.mp4")
    options = ['<img src=x onerror="alert(1)">', "=SUM(A1)", "{options}, é"]
    track(hostile, states=[{"name": "</title><script>", "question": "@{x} Which?", "options": options}])
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert not any(text in page for text in ("<script>", "<img src=x", "1+1 <b>")) and "&lt;script&gt;" in page
    segments = rows(tmp_path / "out/segments.csv")
    assert [row["value"] for row in segments[:3]] == [options[0], "'=SUM(A1)", options[2]]
    assert segments[0]["video"] == "'=1+1 <b>.mp4"


def test_a_question_that_suits_the_model_badly_is_named(track, video):
    assert "suits this model badly" in track(video, **LAMP).timelines[0].notes[-1]


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_every_family_tracks(name, checkpoint, track, video):
    model = s3t.ModelSettings(model=str(checkpoint(name)), **Case(name, None).options)
    found = track(video, model=model, states=["Is it on?", "How many lamps?"], every=4)
    assert [(each.segments[0].start, each.segments[-1].end) for each in found.timelines] == [(0, 14)] * 2
    assert found.frames_read >= 4


@pytest.mark.gpu
def test_a_card_reads_in_batches_what_the_cpu_reads(model, track, video, tmp_path, cold_cache, monkeypatch):
    readings, batches = {}, count_calls(monkeypatch, Vision, "encode")
    for device in ("cpu", "cuda"):
        batches.clear()
        settings = s3t.ModelSettings(model=str(model), device=device, dtype="float32")
        track(video, device, model=settings, states=["Is it on?", "How many lamps?"], read_all=True, every=1)
        readings[device] = [float(row["p(yes)"] or row["p(1)"]) for row in rows(tmp_path / device / "readings.csv")]
    assert readings["cuda"] == pytest.approx(readings["cpu"], rel=0.01, abs=1e-5)
    assert len(batches) < 14 / 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "Say what to track"),
        (["--state", "What colour is it?"], "needs its possible answers"),
        (["--state", "Is it open or closed?"], "Give its options"),
        (["--state", "How often is the door opened?"], "No single frame answers"),
        (["--state", "How many push-ups does he do?"], "--options up,down"),
        (["--state", "Which?", "--options", "red,Red"], "given twice"),
        (["--state", "Which?", "--options", "red,unknown"], "can't be an option"),
        (["--state", "Is it?", "--example", "3"], "TIME=VALUE"),
        (["--state", "Is it?", "--example", "3=maybe"], "can't have the value"),
        (["--state", "Is it?", "--example", "99=no"], "no example at 99"),
        (["--state", "Is it?", "--every", "0"], "'every'"),
        (["--state", "Is it?", "--start", "9", "--end", "3"], "must come before"),
        (["--state", "Is it?", "--start", "99"], "past its end"),
        (["--state", "Is it?", "--crop", "0.1,0.1,0.5,0.5"], "whole pixels"),
        (["--state", "Is it?", "--ignore", "70,0,10,10"], "lies outside"),
        (["--state", "Is it?", "--endpoint", "localhost:1"], "whole address"),
        (["--state", "Is it?", "--endpoint", "http://me:secret@127.0.0.1:1/v1"], "can't hold a secret"),
        (["--state", "Is it?", "--crop", "60,0,10,10"], "reaches outside"),
    ],
)
def test_a_mistake_is_named_before_anything_is_loaded_or_written(cli, video, tmp_path, flags, cause):
    assert cause in cli("track", video, "--model", "no/model", *flags, "--out", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_examples_go_to_their_video(track, video, tmp_path):
    states = [{"question": "Is it lit?", "examples": [{"video": "b.mp4", "time": "0:02", "value": "no"}]}]
    videos = [film(tmp_path / f"{name}.mp4", [(colour, 5)]) for name, colour in (("a", "red"), ("b", "blue"))]
    assert [each.answers for each in track(videos, model=None, states=states).timelines] == [0, 1]
    with pytest.raises(s3t.S3TError, match=r"'b\.mp4' of an example is none of those given"):
        track(video, "other", states=states)
    with pytest.raises(s3t.S3TError, match="name their video"):
        track(videos, state="Is it?", examples=["1=no"])

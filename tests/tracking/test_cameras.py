"""A real camera's footage: many files, zones, and answers that carry over to the next day."""

import csv
import json
import shutil
from contextlib import closing

import av
import numpy as np
import pytest
from conftest import DATA
from films import FPS, film, lamp_frames, read_the_lamp
from scenes import COLOURS, write_video
from spies import count_calls

import s3t
from s3t.tracking.footage import Footage
from s3t.tracking.review import Review
from s3t.video import open_clip
from s3t.video.clocks import times_in
from s3t.video.file import VideoFile

LAMP = {"state": "What colour is the lamp?", "options": list(COLOURS)}
ANSWERS = {0.5: "red", 1.5: "red", 2.5: "red", 3.5: "red", 4.5: "blue", 5.5: "blue", 6.5: "blue", 7.5: "blue"}
MONDAY = [("red", 4), ("blue", 4)]
TUESDAY = [("blue", 2), ("red", 3), ("blue", 1)]


@pytest.fixture
def track(tmp_path):
    return lambda videos, **options: s3t.track(videos, tmp_path / "out", **options)


@pytest.fixture
def seeing(monkeypatch):
    return read_the_lamp(monkeypatch)


def story_of(timeline):
    return [(each.reason or each.value, each.end - each.start) for each in timeline.segments]


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


# Many files


@pytest.mark.parametrize(
    "path",
    [
        "rec/2024-03-09/21/cam2/14.05.mp4",
        "export-2025-01-01/ch01_20240309211405_20240309211415.mp4",
        "VID_20240309_211405_001.mp4",
        "2024-03-09T21-14-05Z.mkv",
        "2024/03/09/porch/21.14.05.mp4",
        "20240309/211405.mp4",
        "Recording 2024-03-09 at 9.14.05 PM.mov",
        "porch-1710018845.mp4",
    ],
)
def test_times_are_read_from_names(path):
    assert times_in([path]).times[0].isoformat()[:19] == "2024-03-09T21:14:05"


def test_names_without_times_have_none():
    assert [times_in(names) for names in (["001.mp4", "002.mp4"], ["2024-03-09/a.mp4"], ["GX010123.MP4"])] == [None] * 3


def test_changes_at_the_cuts_between_files_are_found_with_their_time_of_day(cli, tmp_path):
    examples = [f"--example={each}" for each in ("3=red", "10=green", "22=blue")]
    flags = ["--join", "--state", LAMP["state"], "--options", "red,green,blue", "--out", tmp_path]
    printed = cli("track", DATA / "tracking/segments", *flags, *examples).out
    assert "red → green → red → blue → red" in printed and "joined by the times in their names" in printed
    segments = rows(tmp_path / "segments.csv")
    assert [float(row["start"]) for row in segments] == pytest.approx([0, 8.6, 11.4, 19, 25], abs=0.21)
    assert segments[3]["start_time"] == "2024-03-09 21:14:19.000" and list(segments[0])[-1] == "guess"
    (summary,) = json.loads((tmp_path / "summary.json").read_text())["timelines"]
    assert (summary["clock"], summary["events"][2]["time_of_day"]) == ("names", "2024-03-09 21:14:19.000")
    last_file = (tmp_path / "subtitles/segments_2024-03-09_21_porch_14.20.vtt").read_text()
    assert "00:00:00.000 --> 00:00:05.000\nWhat colour is the lamp?: blue" in last_file


def test_a_gap_and_a_damaged_file_are_unknown_and_an_overlap_counts_once(seeing, model, track, tmp_path):
    for second, colour in ((0, "red"), (2, "red"), (10, "blue"), (14, "green"), (18, "green")):
        film(tmp_path / f"cam/20240309_2114{second:02d}.mp4", [(colour, 4)])
    (tmp_path / "cam/20240309_211414.mp4").write_bytes(b"")
    found = track(tmp_path / "cam", join=True, model=model, **LAMP)
    assert story_of(found.timelines[0]) == [("red", 6), ("gap", 4), ("blue", 4), ("gap", 4), ("green", 4)]
    assert [(each.earliest, each.time) for each in found.timelines[0].changes] == [(6, 10), (14, 18)]
    assert list(found.failed) == ["20240309_211414.mp4"] and len(rows(tmp_path / "out/readings.csv")) == 14 * FPS


def test_files_are_ordered_by_their_metadata_or_else_follow_each_other(track, tmp_path):
    def with_creation_time(source, target, time):
        target.parent.mkdir(exist_ok=True)
        with av.open(str(source)) as old, av.open(str(target), "w") as new:
            new.metadata["creation_time"] = time
            stream = new.add_stream_from_template(old.streams.video[0])
            for packet in (each for each in old.demux() if each.size):
                packet.stream = stream
                new.mux(packet)

    for number, colour, second in ((9, "red", 5), (10, "blue", 0)):
        source = film(tmp_path / f"plain/{number}.mp4", [(colour, 2)])
        with_creation_time(source, tmp_path / f"timed/{number}.mp4", f"2024-03-09T21:14:0{second}Z")
    examples = [{"video": "9.mp4", "time": 1, "value": "red"}, {"video": "10.mp4", "time": 1, "value": "blue"}]
    states = [{"question": LAMP["state"], "options": "red,blue", "examples": examples}]
    (plain,) = track(tmp_path / "plain", join=True, states=states).timelines
    assert story_of(plain) == [("red", 2), ("blue", 2)] and plain.began is None and "in order" in plain.notes[0]
    (timed,) = track(tmp_path / "timed", join=True, states=states).timelines
    assert story_of(timed) == [("blue", 2), ("gap", 3), ("red", 2)] and "metadata" in timed.notes[0]


@pytest.mark.parametrize(
    "name", ["2024-03-09/21/{camera}/14.0{second}.mp4", "{camera}_20240309_21140{second}.mp4", "{camera}/{second}.mp4"]
)
def test_two_cameras_are_joined_apart(name, seeing, model, track, tmp_path):
    for room, colour in enumerate(["red", "blue"]):
        for second in (0, 2):
            film(tmp_path / "all" / name.format(camera=f"cam{room}", second=second), [(colour, 2)], room=room)
    found = track(tmp_path / "all", join=True, model=model, **LAMP)
    assert list(map(story_of, found.timelines)) == [[("red", 4)], [("blue", 4)]]


def test_when_a_folder_grows_only_its_new_files_are_opened(seeing, model, track, tmp_path, monkeypatch):
    film(tmp_path / "cam/21-14-00.mp4", MONDAY)
    film(tmp_path / "cam/21-14-08.mp4", TUESDAY)
    track(tmp_path / "cam", join=True, model=model, **LAMP)
    film(tmp_path / "cam/21-14-14.mp4", [("green", 2), ("red", 2)])
    opened = count_calls(monkeypatch, VideoFile, "__init__")
    (grown,) = track(tmp_path / "cam", join=True, model=model, **LAMP).timelines
    assert {call[1].name for call in opened} == {"21-14-14.mp4"}
    assert story_of(grown) == [("red", 4), ("blue", 6), ("red", 3), ("blue", 1), ("green", 2), ("red", 2)]
    opened.clear()
    assert track(tmp_path / "cam", join=True, model=model, **LAMP).timelines == [grown] and not opened
    assert len(json.loads((tmp_path / "out/summary.json").read_text())["timelines"]) == 1


# Zones


def test_each_state_has_its_zone_and_the_video_is_decoded_once(track, tmp_path, monkeypatch):
    frames = [np.hstack(pair) for pair in zip(lamp_frames([*TUESDAY, ("blue", 2)]), lamp_frames(MONDAY), strict=True)]
    video = write_video(tmp_path / "a.mp4", frames, FPS, crf="12")
    (tmp_path / "states.yaml").write_text(
        "question: What colour is the lamp?\noptions: [red, blue]\nstates:\n"
        "  - {name: left, crop: [0, 0, 32, 32], examples: {1: blue, 3: red}}\n"
        "  - {name: right, crop: '64,0,32,32', examples: {1: red, 7: blue}}\n"
    )
    sweeps = count_calls(monkeypatch, VideoFile, "_read")
    left, right = track(video, states=tmp_path / "states.yaml").timelines
    assert (story_of(left), story_of(right)) == ([("blue", 2), ("red", 3), ("blue", 3)], MONDAY)
    assert [len(call[1]) for call in sweeps] == [1, len(frames)]  # opening a file reads its last frame


def test_a_zones_kernels_are_built_once_for_reading_and_fitting(seeing, model, track, tmp_path, monkeypatch):
    built = count_calls(monkeypatch, Footage, "__init__")
    track(film(tmp_path / "a.mp4", MONDAY), model=model, states=["Is it on?", "Is it red?"])
    assert len(built) == 1


@pytest.mark.parametrize("own", [True, False])
def test_neither_the_model_nor_the_student_sees_what_is_ignored(own, seeing, model, track, tmp_path):
    state = {"question": "Is it red?", "crop": "0,0,40,40"} | ({"ignore": [0, 0, 18, 18]} if own else {})
    found = track(film(tmp_path / "a.mp4", MONDAY), model=model, states=[state], ignore=[] if own else ["0,0,18,18"])
    assert {row["p(yes)"] for row in rows(tmp_path / "out/readings.csv") if row["read"] == "1"} == {"0.5"}
    assert not found.timelines[0].guessed_changes


def test_a_ticking_clock_costs_no_readings(seeing, model, track):
    folder = DATA / "tracking/ticking_clock"
    assert [track(folder / name, model=model, **LAMP).frames_read for name in ("still.mp4", "still_no_clock.mp4")] == [
        8,
        8,
    ]


# The next day


@pytest.fixture
def answered(track, tmp_path):
    """A folder in which Monday was answered, and whose video is gone."""
    track(film(tmp_path / "monday.mp4", MONDAY), examples=ANSWERS, **LAMP)
    (tmp_path / "monday.mp4").unlink()


def film_frames(path, frames):
    return write_video(path, [np.ascontiguousarray(frame, np.uint8) for frame in frames], FPS, crf="12")


@pytest.mark.parametrize("light", [1, 0.75])
@pytest.mark.parametrize("story", [TUESDAY, [("blue", 5)]])
def test_answers_carry_over_to_the_next_day(answered, story, light, track, tmp_path):
    video = film_frames(tmp_path / "tuesday.mp4", [light * frame for frame in lamp_frames(story)])
    (timeline,) = track(video, **LAMP).timelines
    assert (story_of(timeline), timeline.answers, timeline.carried_answers) == (story, 0, 8)
    assert timeline.settled


def test_a_states_file_may_go_on_naming_the_video_that_is_gone(answered, track, tmp_path):
    state = {"question": LAMP["state"], "options": "red,blue"}
    state["examples"] = [{"video": "monday.mp4", "time": 1, "value": "red"}]
    assert story_of(track(film(tmp_path / "tuesday.mp4", TUESDAY), states=[state]).timelines[0]) == TUESDAY


@pytest.mark.parametrize(
    "change", [lambda frame: 0.25 * frame, lambda frame: np.roll(frame, 5, axis=1)], ids=["night", "moved"]
)
def test_a_new_scene_is_unsettled_until_it_is_answered(answered, change, track, tmp_path):
    frames = [*lamp_frames(TUESDAY), *map(change, lamp_frames([("red", 3)]))]
    video = film_frames(tmp_path / "tuesday.mp4", frames)
    (timeline,) = track(video, **LAMP).timelines
    assert story_of(timeline)[:3] == TUESDAY and {each.reason for each in timeline.segments[3:]} == {"unsettled"}
    assert not timeline.settled and timeline.review[0] >= 6
    assert story_of(track(video, examples={timeline.review[0]: "red"}, **LAMP).timelines[0]) == [*TUESDAY, ("red", 3)]


def test_answers_reach_no_other_camera_question_or_zone(answered, track, tmp_path):
    tuesday = film(tmp_path / "tuesday.mp4", TUESDAY)
    others = [
        *track([film(tmp_path / f"{room}.mp4", TUESDAY, room=room) for room in range(1, 6)], **LAMP).timelines,
        *track(tuesday, **LAMP | {"state": "What colour is the wall?"}).timelines,
        *track(tuesday, crop="0,0,32,32", **LAMP).timelines,
    ]
    assert [(each.carried_answers, each.values) for each in others] == [(0, {})] * 7


def test_an_answer_on_the_page_reaches_that_cameras_other_videos(track, tmp_path):
    videos = [
        film(tmp_path / "a.mp4", MONDAY),
        film(tmp_path / "b.mp4", TUESDAY),
        film(tmp_path / "c.mp4", TUESDAY, room=1),
    ]
    track(videos, **LAMP)
    with closing(Review(tmp_path / "out")) as review:
        for frame, value in ((8, "red"), (48, "blue")):
            review.act(review.timelines()[0]["id"], "answer", frame, value)
    values = [row["value"] for row in rows(tmp_path / "out/segments.csv")]
    assert values == ["red", "blue", "blue", "red", "blue", "unknown"]


def test_carried_answers_overrule_a_model_that_has_it_backwards(seeing, model, track, tmp_path):
    swapped = {"state": LAMP["state"], "options": ["blue", "red"]}
    track(film(tmp_path / "monday.mp4", MONDAY), model=model, examples=ANSWERS, **swapped)
    assert story_of(track(film(tmp_path / "tuesday.mp4", TUESDAY), model=model, **swapped).timelines[0]) == TUESDAY


# Folders of pictures


@pytest.mark.parametrize(("case", "warning"), [("counter_wraps", "different orders"), ("day_first_names", "")])
def test_pictures_are_shown_as_they_were_taken(case, warning, caplog):
    clip = open_clip(DATA / "tracking" / case / "pictures", fps=1)
    means = clip.frames(range(8)).mean(axis=(1, 2))
    assert (means[:, 0] - means[:, 1]).argsort()[4:].max() == 3  # red, and then green
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


@pytest.mark.parametrize("stems", [["IMG_0001", "IMG_0002", "IMG_9999"], ["01-02-2024", "02-02-2024", "01-03-2024"]])
def test_an_order_that_is_in_doubt_is_named(stems, tmp_path, caplog):
    for stem in stems:
        shutil.copy(DATA / "tracking/day_first_names/pictures/01-02-2024_06.00.00.jpg", tmp_path / f"{stem}.jpg")
    open_clip(tmp_path, fps=1)
    assert "in doubt" in caplog.text


def test_pictures_beside_a_movie_are_named(track, caplog):
    track(DATA / "tracking/stills_beside_movie", fps=1, **LAMP)
    assert "Passing over 12 pictures" in caplog.text

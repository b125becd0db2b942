"""`s3t track`, from files to files. Where values matter, a stand-in reads the lamp's pixels in the model's place."""

import csv
import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import tiny
from films import FPS, film, lamp_frames
from PIL import Image
from scenes import COLOURS, write_video
from spies import count_calls
from twin import Case

import s3t
from bench.scenes import write_mostly_still
from s3t.backbones.base import Backbone
from s3t.engine.vision import Vision
from s3t.timeline.reader import combine_wordings
from s3t.timeline.states import Kind, make_state, read_states

LAMP = {"state": "What colour is the lamp?", "options": list(COLOURS)}
LAMP_FLAGS = ["--state", LAMP["state"], "--options", "red,blue,green"]
STORY = [("red", 4.375), ("blue", 3.25), ("green", 2.375), ("red", 4)]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("lamp") / "lamp.mp4", STORY)


@pytest.fixture
def seeing(monkeypatch):
    """The values get the odds of the corner's red, blue and green. Returns the list of frames that are asked about."""
    asked = []

    def probabilities_many(self, choices):
        answers = []
        for choice in choices:
            asked.append(choice.reading.view.indices[0])
            odds = np.exp(choice.reading.view.frames()[0, 1, 1, [0, 2, 1]][: len(choice.options)] / 40)
            answers.append(dict(zip(choice.options, 0.9 * odds / odds.sum(), strict=True)))
        return answers

    monkeypatch.setattr(Backbone, "probabilities_many", probabilities_many)
    return asked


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
    assert "3 changes: red → blue → green → red." in printed and "shorter than 2 s" in printed
    segments = rows(tmp_path / "segments.csv")
    assert list(segments[0]) == ["video", "state", "start", "end", "value", "confidence"]
    assert [(row["video"], row["value"]) for row in segments] == [("lamp.mp4", colour) for colour, _ in STORY]
    assert [float(row["end"]) for row in segments] == pytest.approx(np.cumsum([each for _, each in STORY]), abs=0.13)
    readings = rows(tmp_path / "readings.csv")
    assert [float(row["time"]) for row in readings] == list(range(14))
    assert float(readings[5]["p(blue)"]) > 0.9 and float(readings[5]["mass"]) == pytest.approx(0.9, abs=1e-4)

    (summary,) = json.loads((tmp_path / "summary.json").read_text())["timelines"]
    (timeline,) = s3t.track(video, tmp_path, model=model, **LAMP).timelines
    assert (summary["changes"], summary["values"]["red"]["visits"]) == (3, 2)
    assert summary["events"] == [asdict(change) for change in timeline.changes]
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 3 * 4


def test_dark_and_covered_views_are_unknown(seeing, track, tmp_path):
    story = [("red", 5), ("dark", 3), ("red", 5), ("covered", 3), ("blue", 5), ("dark", 1), ("blue", 4)]
    found = track(film(tmp_path / "a.mp4", story), **LAMP)
    assert values_of(found) == ["red", "dark", "red", "blocked", "blue"]
    assert [(change.before, change.after) for change in found.timelines[0].changes] == [("red", "blue")]


def test_a_colour_that_fills_the_picture_is_not_a_blocked_view(seeing, track, tmp_path):
    found = track(film(tmp_path / "a.mp4", [("red", 9), ("blue", 2), ("red", 9)], lamp=64), **LAMP)
    assert values_of(found) == ["red", "blue", "red"]


@pytest.mark.slow
def test_still_frames_are_read_once_and_hide_nothing(seeing, track, tmp_path):
    small = film(tmp_path / "small.mp4", [("red", 10), ("blue", 2), ("red", 10)], side=512, lamp=4, noise=4)
    fade = [((200 - step, 30, 60 + step), 0.5) for step in range(140)]
    for video, most_read in ((small, 8), (film(tmp_path / "slow.mp4", fade, side=256, lamp=64, noise=0), 50)):
        skipping, whole = track(video, "skipping", **LAMP), track(video, "whole", read_all=True, **LAMP)
        known = [[each for each in values_of(found) if each != "doubtful"] for found in (skipping, whole)]
        assert known[0] == known[1] and "blue" in known[0]
        assert skipping.timelines[0].changes[0].time == pytest.approx(whole.timelines[0].changes[0].time, abs=2)
        assert skipping.frames_read <= most_read < whole.frames_read


def test_a_codecs_stray_pixels_are_no_change(seeing, track, tmp_path):
    video = write_mostly_still(tmp_path, seconds=30, fps=2)
    track(video, smoothing=100, **LAMP)
    assert sorted({frame / 2 for frame in seeing}) == [0, 10, 11, 12]  # the circle rolls from 10 s to 12 s


def test_another_span_smoothing_or_example_loads_no_model(seeing, track, video, monkeypatch):
    track(video, **LAMP)
    monkeypatch.setattr("s3t.timeline.reader.load_engine", None)
    span = track(video, start="0:02", end=9.5, **LAMP).timelines[0].segments
    assert (span[0].start, span[-1].end, span[1].value) == (2, 9.5, "blue")
    assert "green" not in values_of(track(video, smoothing=6, **LAMP))
    assert values_of(track(video, examples={6: "Blue"}, **LAMP)) == [colour for colour, _ in STORY]


def test_states_share_a_frames_encoding_now_and_later(track, video, cold_cache, monkeypatch):
    options = {"read_all": True, "smoothing": 100}  # so that no change is looked for between the samples
    track(video, "warm", state="Is it?", end=1, crop="0,0,8,8")  # the check at load encodes frames too
    encoded = count_calls(monkeypatch, Vision, "encode")
    track(video, states=["Is it on?", "How many lamps?"], **options)
    assert len(encoded) == 14
    assert track(video, state="Is it red?", **options).frames_read == len(encoded) == 14


def test_readings_are_not_taken_from_another_model_adapter_crop_or_file(track, video, checkpoint, run, tmp_path):
    def first_reading(video=video, **options):
        track(video, state="Is it on?", end=1, **options)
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
        if len(calls) % 4 == 0:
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
    assert len(values_of(track(video, **LAMP))) == 1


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


def test_a_frame_of_a_slow_camera_counts_once(seeing, track, tmp_path):
    frames = [lamp_frames([(colour, 1 / FPS)])[0] for colour in ["red"] * 4 + ["blue"] + ["red"] * 4]
    found = track(write_video(tmp_path / "a.mp4", frames, 1), every=0.25, **LAMP)
    assert (values_of(found), found.timelines[0].every) == (["red"], 1)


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
    assert found.frames_read >= 3


@pytest.mark.gpu
def test_a_card_reads_in_batches_what_the_cpu_reads(model, track, video, tmp_path, cold_cache, monkeypatch):
    readings, batches = {}, count_calls(monkeypatch, Vision, "encode")
    for device in ("cpu", "cuda"):
        batches.clear()
        settings = s3t.ModelSettings(model=str(model), device=device, dtype="float32")
        track(video, device, model=settings, states=["Is it on?", "How many lamps?"], read_all=True, smoothing=100)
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
        (["--state", "Which?", "--options", "red,Red"], "given twice"),
        (["--state", "Which?", "--options", "red,unknown"], "can't be an option"),
        (["--state", "Is it?", "--example", "3"], "TIME=VALUE"),
        (["--state", "Is it?", "--example", "3=maybe"], "can't have the value"),
        (["--state", "Is it?", "--example", "99=no"], "no example at 99"),
        (["--state", "Is it?", "--every", "0"], "'every'"),
        (["--state", "Is it?", "--start", "9", "--end", "3"], "must come before"),
        (["--state", "Is it?", "--start", "99"], "past its end"),
        (["--state", "Is it?", "--crop", "0.1,0.1,0.5,0.5"], "whole pixels"),
        (["--state", "Is it?", "--crop", "60,0,10,10"], "reaches outside"),
    ],
)
def test_a_mistake_is_named_before_anything_is_loaded_or_written(cli, video, tmp_path, flags, cause):
    assert cause in cli("track", video, "--model", "no/model", *flags, "--out", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_a_states_file_keeps_its_words_and_examples_go_to_their_video(seeing, track, video, tmp_path):
    path = tmp_path / "states.yaml"
    path.write_text(
        "- {question: 'Is it lit?', options: [on, off], examples: [{video: b.mp4, time: 0:02, value: off}]}\n"
        "- {name: lamps, question: 'How many lamps?', options: [2, 0, 1]}\n"
        "- {question: 'Is it?', options: [Yes, No]}\n",
        encoding="utf-16",
    )
    assert [(state.kind, state.values) for state in read_states(path)] == [
        (Kind.OPTIONS, ("on", "off")),
        (Kind.COUNT, ("0", "1", "2")),
        (Kind.YES_OR_NO, ("Yes", "No")),
    ]
    videos = [film(tmp_path / name, [("red", 5)]) for name in ("a.mp4", "b.mp4")]
    assert [list(each.values) for each in track(videos, states=path).timelines[::3]] == [["on"], ["off"]]
    with pytest.raises(s3t.S3TError, match=r"'b\.mp4' of an example is none of those given"):
        track(video, states=path)
    with pytest.raises(s3t.S3TError, match="name their video"):
        track(videos, state="Is it?", examples=["1=no"])
    path.write_text("- question: Is it?\n  option: [a, b]\n")
    with pytest.raises(s3t.S3TError, match=r"state 1: Unknown setting 'option'\. Did you mean 'options'"):
        read_states(path)


def test_pasted_spaces_are_spaces():
    assert make_state({"question": "How\xa0many cups?\xa0"}) == make_state({"question": "How many cups?"})


def test_a_wording_that_the_model_ignores_has_little_say():
    assert combine_wordings([[0.6, 0.2], [0.2, 0.6]]) == pytest.approx([0.4, 0.4])
    assert combine_wordings([[0.6, 0.2], [1e-6, 1e-3]])[0] > 0.55


def test_counts_of_two_digits_are_read_where_the_model_means_them(backbone, monkeypatch):
    def score_many(requests):
        """A model that says " 12" and stops."""
        said = [*backbone.tokenizer.encode(" 12"), backbone.end_tokens[0]]
        logits = [
            backbone.model.lm_head.weight.new_zeros(len(each.answer), len(backbone.tokenizer)) for each in requests
        ]
        for own in logits:
            own[range(min(len(own), 4)), said[: len(own)]] = 20
        scored.extend(requests)
        return logits

    scored = []
    monkeypatch.setattr(backbone, "score_many", score_many)
    spellings = make_state({"question": "How many?"}).spellings
    (found,) = backbone.probabilities_many([s3t.backbones.base.Choice(None, "How many?", spellings, negligible=0.4)])
    assert found["12"] == pytest.approx(1, abs=1e-3) == sum(found.values())
    assert len(scored) == 3

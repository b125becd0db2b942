"""A model or an adapter that has seen the held-out videos is known for it, whatever lies between."""

import json
import shutil

import pytest
import scenes
from conftest import QUICK
from PIL import Image

import s3t
from s3t.video import open_clip

LEAK = "was trained on videos that would choose or test"


@pytest.fixture(scope="module")
def lamps(tmp_path_factory):
    """Nine videos with questions in `clips`, their remuxed copies in `remuxed`, and an unrelated video in `other`."""
    folder = tmp_path_factory.mktemp("lamps")
    names = scenes.write_lamps(folder / "clips", 9)
    for name in names:
        scenes.remux(folder / "clips" / name, folder / "remuxed" / f"{name}.mkv")
    scenes.write_video(folder / "other/green.mp4", scenes.lamp_frames(["green"] * 8, 99))
    rows = [f"clips/{name},How many?,7" for name in names]
    (folder / "questions.csv").write_text("\n".join(["video,question,answer", *rows]))
    return folder


@pytest.fixture(scope="module")
def leaky(train, lamps, tmp_path_factory):
    return train(tmp_path_factory.mktemp("leaky"), 1, clips=lamps / "remuxed")


@pytest.fixture(scope="module")
def clean(train, lamps, tmp_path_factory):
    return train(tmp_path_factory.mktemp("clean"), 1, clips=lamps / "other")


@pytest.fixture(scope="module")
def leaky_export(leaky, tmp_path_factory):
    return s3t.export(leaky, tmp_path_factory.mktemp("export")).folder


@pytest.fixture
def tune(model, lamps, tmp_path):
    def call(command=s3t.dry_run_tune, model=model, start=None, clips=lamps / "clips"):
        settings = QUICK | {"lora.start_from": start}
        return command(model, clips, lamps / "questions.csv", tmp_path / "out", recipes="paper", settings=settings)

    return call


@pytest.fixture
def assert_refused(tune, tmp_path):
    def check(subject, **arguments):
        for command in (s3t.tune, s3t.dry_run_tune):
            with pytest.raises(s3t.S3TError, match=rf"(?s)^The {subject} .*{LEAK}.*\.mp4"):
                tune(command, **arguments)
        assert not (tmp_path / "out").exists()

    return check


def without_streams(run, copy):
    """A copy of a run's adapter, as a release that noted only the files' hashes wrote it."""
    file = shutil.copytree(run / "adapter", copy) / "s3t_adapter.json"
    origin = json.loads(file.read_text())
    del origin["streams"]
    file.write_text(json.dumps(origin))
    return copy


@pytest.mark.parametrize(
    ("codec", "suffixes"),
    [
        ("libx264", ["mp4", "mkv", "mov", "flv", "ts", "h264"]),
        ("libx265", ["mp4", "mkv", "ts"]),
        ("mpeg4", ["mp4", "mkv", "avi"]),
        ("libvpx-vp9", ["mp4", "webm"]),
    ],
)
def test_only_a_remuxed_copy_has_the_same_stream_digest(tmp_path, codec, suffixes):
    frames = scenes.lamp_frames(["red"] * 30, 0)
    original = scenes.write_video(tmp_path / "original.mp4", frames, codec=codec, g="10")
    copies = [open_clip(scenes.remux(original, tmp_path / f"copy.{suffix}")) for suffix in suffixes]
    assert open_clip(original).digest not in {copy.digest for copy in copies}
    assert {copy.between(1, 2).stream_digest for copy in copies} == {open_clip(original).stream_digest}
    frames[17] = frames[3]
    other = scenes.write_video(tmp_path / "other.mp4", frames, codec=codec, g="10")
    assert open_clip(other).stream_digest != open_clip(original).stream_digest


def test_a_folder_of_frames_has_one_stream_digest_at_any_rate(tmp_path):
    for index, frame in enumerate(scenes.lamp_frames(["red"] * 3, 0)):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    assert open_clip(tmp_path, 2).stream_digest == open_clip(tmp_path, 5).stream_digest


def test_a_start_from_remuxed_copies_is_refused(assert_refused, leaky):
    assert_refused("adapter", start=leaky)


def test_an_export_is_refused(assert_refused, leaky_export):
    assert_refused("model", model=leaky_export)


def test_the_export_of_a_soup_is_refused(assert_refused, clean, leaky, tmp_path):
    s3t.soup([clean, leaky], tmp_path / "soup")
    assert_refused("model", model=s3t.export(tmp_path / "soup", tmp_path / "export").folder)


def test_a_chain_of_starts_is_refused(assert_refused, train, leaky, lamps, tmp_path):
    second = train(tmp_path / "second", 1, {"lora.start_from": leaky}, clips=lamps / "other")
    for steps in (1, 2):  # begun, and resumed
        third = train(tmp_path / "third", steps, {"lora.start_from": second}, clips=lamps / "other")
        assert_refused("adapter", start=third)


def test_a_run_on_an_export_is_refused(assert_refused, train, leaky_export, lamps, tmp_path):
    run = train(tmp_path / "run", 1, clips=lamps / "other", model=leaky_export)
    assert_refused("adapter", start=run)
    assert_refused("model", model=s3t.export(run, tmp_path / "export").folder)


def test_an_export_remembers_the_export_that_it_was_merged_into(assert_refused, clean, leaky_export, tmp_path):
    assert_refused("model", model=s3t.export(clean, tmp_path / "export", model=leaky_export).folder)


def test_windows_of_remuxed_copies_are_refused_and_counted_by_frame(assert_refused, train, lamps, tmp_path):
    (tmp_path / "windows.txt").write_text("".join(f"{path}, 0, 1\n" for path in (lamps / "remuxed").iterdir()))
    run = train(tmp_path / "run", 1, clips=tmp_path / "windows.txt")
    assert_refused("adapter", start=run)
    rows = [f"{lamps / 'clips/00.mp4'},{window},How many?,7" for window in ("0.5,1.5", "1,2")]
    (tmp_path / "two.csv").write_text("\n".join(["video,start,end,question,answer", *rows]))
    scores = s3t.evaluate("custom", tmp_path / "two.csv", tmp_path / "scores", adapter=run, frames=2, max_new_tokens=1)
    assert scores.summary["clips_trained_on"] == 1


def test_a_re_encoded_copy_among_the_clips_is_refused(assert_refused, train, lamps, tmp_path):
    (tmp_path / "large").mkdir()
    for path in (lamps / "clips").iterdir():
        scenes.reencode(path, tmp_path / "large" / path.name, scale=2)
    assert_refused("adapter", start=train(tmp_path / "run", 1, clips=tmp_path / "large"), clips=tmp_path / "large")


def test_an_adapter_without_streams_is_known_by_its_files(tune, leaky, lamps, tmp_path, caplog):
    older = without_streams(leaky, tmp_path / "older")
    with pytest.raises(s3t.S3TError, match=LEAK):
        tune(start=older, clips=lamps / "remuxed")
    tune(start=older)
    assert "says too little about its training" in caplog.text


def test_earlier_training_on_other_videos_is_accepted(tune, train, clean, lamps, tmp_path, caplog):
    for video in tune().training_videos:
        scenes.remux(lamps / video, tmp_path / f"{video}.mkv")
    run = train(tmp_path / "run", 1, clips=tmp_path / "clips")
    assert tune(model=s3t.export(run, tmp_path / "export").folder, start=clean).test_videos == tune().test_videos
    assert "says too little" not in caplog.text


def test_eval_counts_remuxed_copies_behind_an_export(leaky_export, lamps, tmp_path):
    scores = s3t.evaluate("custom", lamps / "questions.csv", tmp_path, model=leaky_export, frames=2, max_new_tokens=1)
    assert scores.summary["clips_trained_on"] == 9

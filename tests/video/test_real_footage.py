"""Videos, folders of frames and lists as people really bring them. `data/cases/videos.json` is from FFmpeg 9."""

import json
import shutil

import av
import numpy as np
import pytest
from conftest import DATA, lines, metrics
from numbered_videos import OTHER_FORMS, encode, numbers
from PIL import Image

import s3t
from s3t.engine.loading import load_engine
from s3t.video import file, open_clip
from s3t.video.streams import SCALING

CASES = DATA / "cases"
VIDEOS = json.loads((CASES / "videos.json").read_text())


def frame_numbers(pictures):
    row, width = 3 * pictures.shape[1] // 8, pictures.shape[2]
    bits = pictures[:, row, (2 * np.arange(8) + 1) * width // 16].mean(-1) > 128
    return np.packbits(bits, axis=1).ravel().tolist()


@pytest.mark.parametrize("name", VIDEOS)
def test_frames_and_times_are_the_decoders(name):
    right, clip = VIDEOS[name], open_clip(CASES / name)
    pictures = clip.frames(range(clip.num_frames))
    expected = right["frame_numbers"]
    if name.startswith("nvop"):  # a frame that isn't coded repeats the one before
        expected = [max(each for each in expected if each <= index) for index in range(40)]
    assert (frame_numbers(pictures), clip.width, clip.height) == (expected, right["width"], right["height"])
    assert (clip.timestamps[-1], clip.duration) == pytest.approx((right["last_timestamp"], right["duration"]), abs=0.02)
    assert np.abs(pictures[0, 3, 3] - np.array([220, 30, 30])).max() < 8
    assert all(np.array_equal(clip.frames([index])[0], pictures[index]) for index in range(clip.num_frames))


@pytest.mark.parametrize("name", ["packed_bframes.mp4", "lost_keyframe.mkv"])
def test_frames_are_the_same_however_they_are_reached(name):
    with av.open(CASES / name) as container:
        pictures = [frame.to_ndarray(format="rgb24", interpolation=SCALING) for frame in container.decode(video=0)]
    clip = open_clip(CASES / name)
    assert np.array_equal(clip.frames(range(clip.num_frames)), pictures)
    assert all(np.array_equal(clip.frames([index])[0], pictures[index]) for index in range(0, clip.num_frames, 3))


def test_dropped_frames_leave_their_gap():
    assert open_clip(CASES / "drop_h264_b.avi").timestamps[9:11] == pytest.approx([0.45, 1.25])


@pytest.mark.parametrize(("name", "codec", "options"), [*OTHER_FORMS, ("a.mp4", "libx265", {"g": "12"})])
def test_whatever_opens_can_be_read_despite_damage(tmp_path, name, codec, options):
    data, rng = np.fromfile(encode(tmp_path / name, codec, options), np.uint8), np.random.default_rng(0)
    opened = 0
    for _ in range(4):
        damaged, start = data.copy(), rng.integers(len(data) * 0.3, len(data) * 0.6)
        damaged[start : start + 40] = rng.integers(256, size=40)
        damaged.tofile(tmp_path / name)
        if s3t.check(tmp_path / name).clips:
            clip, opened = open_clip(tmp_path / name), opened + 1
            assert len(clip.frames(range(clip.num_frames))) == clip.num_frames > 1
            assert all(clip.frames([index]).any() for index in range(0, clip.num_frames, 5))
    assert opened


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi"])
def test_seeking_decodes_little_in_each_container(tmp_path, monkeypatch, name):
    clip, decoded, decode = open_clip(encode(tmp_path / name, options={"g": "4"})), [], file.decode
    monkeypatch.setattr(file, "decode", lambda *args: (decoded.append(1) or frame for frame in decode(*args)))
    assert (numbers(clip.frames([21, 46])), len(decoded) <= 8) == ([21, 46], True)


def test_a_large_file_with_times_in_decoding_order_is_found_out_by_a_sample(monkeypatch):
    monkeypatch.setattr(file, "CHECKED_PIXELS", 0)
    assert frame_numbers(open_clip(CASES / "remux_avi_bframes.mp4").frames(range(40))) == list(range(40))


def test_colour_tags(tmp_path):
    assert "can't convert its colours" in s3t.check(CASES / "tag_ycgco.mp4").unusable["tag_ycgco.mp4"]

    def logarithmic(stream):
        stream.codec_context.color_trc = 9

    assert numbers(open_clip(encode(tmp_path / "a.mp4", prepare=logarithmic)).frames([5])) == [5]


def test_other_endings_are_read_or_named(tmp_path, caplog):
    folder = shutil.copytree(CASES / "endings", tmp_path / "clips")
    shutil.copy(folder / "a.mp4", folder / "a.lrv")
    (folder / "features.npy").write_bytes(bytes(range(256)))
    found = s3t.check(folder).clips
    assert [(each.name, round(each.duration, 2)) for each in found] == [("a.mp4", 2), ("b.264", 1.33), ("c.f4v", 2)]
    assert ("a.lrv plays" in caplog.text, "npy" in caplog.text) == (True, False)
    assert s3t.check(folder / "a.lrv").clips[0].frames == 40


def greys(folder):
    clip = open_clip(folder, 5)
    return [round(picture.mean()) for picture in clip.frames(range(clip.num_frames))]


def folder_of(path, names):
    for place, name in enumerate(names):
        Image.new("L", (8, 8), 10 * place).save(path / name)
    return path


@pytest.mark.parametrize(
    "names",
    [
        ["t=0.5s.png", "t=0.75s.png", "t=1s.png", "t=10.25s.png"],
        ["v1.8.png", "v1.9.png", "v1.10.png", "v1.11.png"],
        ["0.50.png", "0.75.png", "1.00.png", "1.25.png"],
        ["09-59-58.png", "09-59-59.png", "10-00-00.png", "10-00-01.png"],
        ["1_ab.png", "2_c4d.png", "9_x.png", "10_77e.png"],
        ["1.png", "2.png", "3.png", "10.png", "cover.png"],
    ],
)
def test_frames_are_in_the_order_of_their_names_numbers(tmp_path, names):
    assert greys(folder_of(tmp_path, names)) == [0, 10, 20, 30]


@pytest.mark.parametrize("series", ["{}_rgb.png {}_depth.png", "cam1_{}.png cam2_{}.png", "{}.png {}.bmp"])
def test_several_series_are_refused_by_name(tmp_path, series):
    with pytest.raises(s3t.S3TError, match="2 series of pictures"):
        open_clip(folder_of(tmp_path, [name for n in range(3) for name in series.format(n, n).split()]), 5)


def test_the_folders_among_the_cases(tmp_path):
    assert greys(CASES / "frames_decimal") == list(range(0, 80, 10))
    assert greys(CASES / "frames_32bit") == pytest.approx([0, 76, 153, 229], abs=1)
    with pytest.raises(s3t.S3TError, match="flow_x_#, flow_y_#, img_#"):
        open_clip(CASES / "frames_two_series", 5)
    for place in range(3):
        Image.fromarray(np.full((8, 8), (0, 16_000, 80_000)[place], np.int32)).save(tmp_path / f"{place}.tif")
    assert greys(tmp_path) == [0, 51, 255]


def test_a_broken_picture_shows_the_one_before(tmp_path, caplog):
    (folder_of(tmp_path, ["1.png", "2.png", "3.png", "4.png"]) / "3.png").write_text("not a picture")
    assert (greys(tmp_path), "3.png can't be read" in caplog.text) == ([0, 10, 10, 30], True)


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        *((name, 40) for name in ("list_path_label.csv", "metadata.csv", "list_conversations.json")),
        *((name, 30) for name in ("list_rawframes.txt", "comma.csv", "fn.csv")),
    ],
)
def test_lists_as_data_sets_have_them(name, frames):
    found = s3t.check(CASES / name, fps=5)
    assert ([clip.frames for clip in found.clips], found.unusable) == ([frames], {})


def test_lists_that_name_no_file_get_one_message(tmp_path):
    with pytest.raises(s3t.S3TError, match=r"not a list of paths.*Kinetics"):
        s3t.check(CASES / "list_kinetics.csv")
    (tmp_path / "ids.csv").write_text("id,label\n17,jumping\n18,sitting")
    with pytest.raises(s3t.S3TError, match="not a list of paths that exist"):
        s3t.check(tmp_path / "ids.csv")


def test_under_a_header_of_times_a_bad_one_is_no_label(tmp_path):
    shutil.copy(CASES / "a.mp4", tmp_path)
    (tmp_path / "list.csv").write_text("My clips\nvideo,start,end\na.mp4,5E-01,1\na.mp4,n/a,1")
    with pytest.raises(s3t.S3TError, match="line 4: 'n/a' is not a time"):
        s3t.check(tmp_path / "list.csv")


def test_a_name_that_starts_like_a_comment_is_a_clip(tmp_path):
    for name in ("a.mp4", "#2 take.mp4"):
        shutil.copy(CASES / "a.mp4", tmp_path / name)
    found = s3t.check(shutil.copy(CASES / "hash.txt", tmp_path))
    assert [clip.name for clip in found.clips] == ["a.mp4", "#2 take.mp4", "a.mp4@0-3900"]


def test_training_goes_on_without_a_clip_that_goes_bad(train, generated, tmp_path, cold_cache):
    clips = shutil.copytree(generated / "clips", tmp_path / "clips")

    def probe(turn):
        if len(turn.history) == 3:
            (clips / "000001.mp4").write_bytes(b"")
        return "Why?"

    options = {"clips": clips, "parts": {"probe_schedule": probe}, "settings": {"skip_bad": True, "cache": False}}
    train(tmp_path / "run", 9, **options)
    seen = [line["clip"] for line in metrics(train(tmp_path / "run", 10, **options))]
    assert (len(seen), "000001.mp4" in seen[:3], "000001.mp4" in seen[4:]) == (10, True, False)
    assert len(json.loads((tmp_path / "run/adapter/s3t_adapter.json").read_text())["clips"]) == 3


def test_evaluation_goes_on_without_a_video_that_goes_bad(model, generated, tmp_path, monkeypatch, cold_cache):
    data = shutil.copytree(generated, tmp_path / "data")

    def load_after_the_check(*arguments, **options):
        (data / "clips/000001.mp4").unlink()
        return load_engine(*arguments, **options)

    monkeypatch.setattr("s3t.evaluation.run.load_engine", load_after_the_check)
    for _ in range(2):
        s3t.evaluate("stategen", data, tmp_path / "out", model=model, frames=2, max_new_tokens=1, skip_missing=True)
    assert {each["video"][-5] for each in lines(tmp_path / "out/records.jsonl")} == {"0", "2"}


def test_a_transport_stream_may_end_in_any_amount_of_padding(tmp_path):
    (tmp_path / "a.ts").write_bytes((CASES / "prealloc.ts").read_bytes().ljust(2**20, b"\0"))
    assert frame_numbers(open_clip(tmp_path / "a.ts").frames([0, 39, 20])) == [0, 39, 20]

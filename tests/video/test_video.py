import json
import re
import shutil
import tracemalloc
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numbered_videos import OTHER_FORMS, VIDEOS, cell, encode, numbers
from PIL import Image

import s3t
from s3t.video import PoolSettings, load_pool, open_clip, uniform_grid

EXPECTED = json.loads((VIDEOS / "expected.json").read_text(encoding="utf-8"))
CAUSES = {
    "empty_file": "empty",
    "no_video_stream": "no video stream",
    "missing_moov": "moov",
    "not_a_video": "not a video",
    "git_lfs_pointer": "Git LFS",
    "appledouble": "AppleDouble",
    "truncated_data": "truncated",
}
PATCHES = {(0, 0): (255, 0, 0), (0, 5): (40, 40, 40), (3, 5): (50, 180, 80), (7, 5): (215, 215, 215)}


@pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if facts["outcome"] == "decode"])
def test_frames_are_what_a_player_shows(name):
    facts, clip = EXPECTED[name], open_clip(VIDEOS / name)
    pictures = clip.frames(range(clip.num_frames))
    assert (pictures.shape, pictures.dtype) == ((facts["frames"], facts["height"], facts["width"], 3), np.uint8)
    assert numbers(pictures) == facts["source_frames"]
    assert [*clip.timestamps, clip.duration] == pytest.approx([*facts["timestamps"], facts["duration"]], abs=2e-3)
    for (column, row), colour in PATCHES.items() if facts["colours"] != "unchecked" else ():
        expected = np.dot(colour, (0.299, 0.587, 0.114)) if facts["colours"] == "grey" else colour
        assert np.abs(cell(pictures[-1], column, row) - expected).max() <= 6
    scattered = np.random.default_rng(0).integers(clip.num_frames, size=6)
    assert np.array_equal(clip.frames(scattered), pictures[scattered])
    assert all(np.array_equal(clip.frames([index])[0], pictures[index]) for index in range(0, clip.num_frames, 3))


@pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if facts["outcome"] != "decode"])
def test_a_refusal_names_the_file_and_the_cause(name):
    with pytest.raises(s3t.S3TError, match=f"{name}: .*{CAUSES[EXPECTED[name]['cause']]}"):
        open_clip(VIDEOS / name)


@pytest.mark.parametrize(("name", "codec", "options"), OTHER_FORMS)
def test_other_containers(tmp_path, name, codec, options):
    clip = open_clip(encode(tmp_path / name, codec, options))
    assert clip.timestamps == pytest.approx(np.arange(48) / 25, abs=2e-3)
    assert [numbers(clip.frames([index]))[0] for index in range(48)] == list(range(48))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_every_orientation(tmp_path, degrees, mirrored):
    def stored(picture):
        return np.rot90(picture[:, ::-1] if mirrored else picture, -degrees // 90)

    path = encode(tmp_path / "a.mp4", turn=stored, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    assert numbers(open_clip(path).frames([1, 37])) == [1, 37]


def test_rotation_with_non_square_pixels(tmp_path):
    def tag(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    clip = open_clip(encode(tmp_path / "a.mp4", turn=lambda each: np.rot90(each, -1)[:, ::2], prepare=tag))
    assert (clip.width, clip.height, numbers(clip.frames([9]))) == (160, 120, [9])


@pytest.mark.parametrize("share", [0.45, 0.8, 0.97])
@pytest.mark.parametrize(
    "name",
    [
        "h264.mkv",
        "fragmented.mp4",
        "plain_h264.mp4",
        "vp9_no_frame_count.webm",
        "mjpeg_full_range.avi",
        "animated.gif",
        "start_time_nonzero.ts",
        "a.flv",
    ],
)
def test_a_cut_file_is_never_whole(tmp_path, name, share):
    data = (VIDEOS / name if name in EXPECTED else encode(tmp_path / name)).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * share) | 1])
    with pytest.raises(s3t.S3TError, match=r"truncated|moov"):
        open_clip(tmp_path / name)


def test_a_stream_that_starts_between_keyframes(tmp_path):
    data = encode(tmp_path / "a.ts").read_bytes()
    (tmp_path / "b.ts").write_bytes(data[len(data) // 188 // 3 * 188 :])
    clip = open_clip(tmp_path / "b.ts")
    assert numbers(clip.frames(range(clip.num_frames))) == list(range(48 - clip.num_frames, 48))


def test_streams_joined_end_to_end(tmp_path):
    (tmp_path / "b.ts").write_bytes(encode(tmp_path / "a.ts").read_bytes() * 2)
    clip = open_clip(tmp_path / "b.ts")
    assert (numbers(clip.frames([47, 48, 95])), clip.duration) == ([47, 0, 47], pytest.approx(96 / 25))


def test_sampling_decodes_only_near_the_wanted_frames(tmp_path, monkeypatch):
    from s3t.video import file

    path, decoded, decode = encode(tmp_path / "a.mp4", options={"g": "4", "bf": "0"}), [], file.decode
    monkeypatch.setattr(file, "decode", lambda *args: (decoded.append(1) or frame for frame in decode(*args)))
    tracemalloc.start()
    open_clip(path).frames([0, 47])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(decoded) <= 6
    assert peak < 10 * 160 * 120 * 3


def test_folders_of_frames_are_in_natural_order(tmp_path):
    (tmp_path / "take").mkdir()
    for index, picture in enumerate(open_clip(VIDEOS / "plain_h264.mp4").frames(range(12))):
        Image.fromarray(picture).save(tmp_path / "take" / f"{index}.{'JPG' if index % 2 else 'png'}")
    (tmp_path / "take" / "._3.JPG").write_bytes(b"side file")
    (clip,) = load_pool(tmp_path, PoolSettings(fps=4))
    assert (numbers(clip.frames(range(12))), clip.timestamps[2], clip.duration) == (list(range(12)), 0.5, 3)
    with pytest.raises(s3t.S3TError, match="--fps"):
        load_pool(tmp_path)


def test_list_files_take_times_and_windows_paths(tmp_path):
    (tmp_path / "my clips").mkdir()
    shutil.copy(VIDEOS / "plain_h264.mp4", tmp_path / "my clips" / "take 1.mp4")
    text = "path,start,end\r\n# note\r\n\r\nmy clips\\take 1.mp4 1 2\r\n"
    text += '"my clips/take 1.mp4",0:02.5,9\r\nmy clips/take 1.mp4,,\r\n'
    (tmp_path / "list.txt").write_bytes(text.encode("utf-16"))
    clips = load_pool(tmp_path / "list.txt")
    assert [numbers(clip.frames([0, clip.num_frames - 1])) for clip in clips] == [[12, 23], [30, 47], [0, 47]]
    assert (clips[0].timestamps[0], clips[0].duration, len({clip.digest for clip in clips})) == (0, 1, 3)


def test_windows_have_one_length():
    clips = load_pool(VIDEOS / "plain_h264.mp4", PoolSettings(window=1.5))
    assert [(numbers(clip.frames([0])), clip.num_frames) for clip in clips] == [([0], 18), ([18], 18)]


def test_scans_pass_over_hidden_and_side_files(tmp_path):
    for name in (
        "a/x.MP4",
        "b/x.MP4",
        "测试.mOv",
        ".hidden.mp4",
        ".git/y.mp4",
        "__MACOSX/z.mp4",
        "x.srt",
        "x.mp4.json",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(VIDEOS / "plain_h264.mp4", tmp_path / name)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert [clip.name for clip in load_pool(tmp_path)] == ["a/x.MP4", "b/x.MP4", "测试.mOv"]


def test_check_reports_everything(cli, tmp_path):
    pool = shutil.copytree(VIDEOS, tmp_path / "pool")
    shutil.copy(pool / "av1.mp4", pool / "again.mp4")
    found = json.loads(cli("check", pool, "--json", "--sheet", tmp_path / "sheet.png", status=2).out)
    assert set(found["unusable"]) == {
        n for n, facts in EXPECTED.items() if facts["outcome"] != "decode" and n[0] != "."
    }
    assert (found["duplicates"], found["too_short"]) == (
        [["again.mp4", "av1.mp4"]],
        ["five_frames.mp4", "one_frame.mp4"],
    )
    assert {"name": "rotate_90.mp4", "frames": 36, "duration": 3, "width": 120, "height": 160} in found["clips"]
    assert Image.open(tmp_path / "sheet.png").width > 1000


def test_a_users_picture_is_not_drawn_over(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "mine.png")
    with pytest.raises(s3t.S3TError, match="did not draw"):
        s3t.check(VIDEOS / "av1.mp4", sheet=tmp_path / "mine.png")


def test_limits_are_stated(monkeypatch):
    with pytest.raises(s3t.S3TError, match="1 to 1024"):
        uniform_grid(10**6, 5000)
    with pytest.raises(s3t.S3TError, match="no frame 48"):
        open_clip(VIDEOS / "plain_h264.mp4").frames([48])
    monkeypatch.setattr("s3t.video.clip.MAX_PIXELS", 100)
    with pytest.raises(s3t.S3TError, match="160×120 is over the limit"):
        open_clip(VIDEOS / "plain_h264.mp4")


def test_the_papers_grids_share_only_their_ends():
    assert uniform_grid(240, 12) == [0, 22, 43, 65, 87, 109, 130, 152, 174, 196, 217, 239]
    assert set(uniform_grid(240, 12)) & set(uniform_grid(240, 24)) == {0, 239}


@given(st.integers(2, 10**6), st.integers(2, 1024))
def test_grids_are_even_distinct_and_span_the_clip(total, count):
    grid = uniform_grid(total, count)
    gaps = np.diff(grid)
    assert (len(grid), grid[0], grid[-1]) == (min(total, count), 0, total - 1)
    assert gaps.min() >= 1
    assert gaps.max() - gaps.min() <= 2


def test_seeking_decodes_as_playing_does_where_that_depends_on_the_encoders_version(tmp_path):
    path = tmp_path / "old.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"g": "5", "crf": "30"})
        stream.width, stream.height, stream.pix_fmt = 256, 256, "yuv444p"
        scene = cv2.resize(np.random.default_rng(0).integers(0, 255, (12, 12, 3), np.uint8), (256, 256))
        for shift in range(20):
            picture = np.roll(scene, shift, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    path.write_bytes(re.sub(rb"x264 - core \d\d\d", b"x264 - core 148", path.read_bytes()))
    with av.open(str(path)) as container:
        played = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert np.abs(open_clip(path).frames([18])[0].astype(int) - played[18]).mean() < 0.5

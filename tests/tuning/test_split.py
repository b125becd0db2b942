"""What is held out stays held out: copies of a recording, and stretches of time in one."""

from itertools import combinations

import numpy as np
import pytest
import scenes

import s3t
from s3t.benchmarks import find_benchmark
from s3t.benchmarks.videos import open_videos
from s3t.tuning.split import make_splits
from s3t.video import PoolSettings, load_pool, open_clip
from s3t.video.copies import find_copies


def fixed_camera(seed, *, brighter_by=120, seen=slice(None), count=24):
    """A textured room with sensor noise, which a small thing crosses during the frames `seen`."""
    room = np.random.default_rng(0).integers(60, 120, (6, 8, 3)).repeat(20, 0).repeat(20, 1)
    random = np.random.default_rng(seed)
    frames = room + random.normal(0, 2, (count, *room.shape))
    path = np.linspace(*random.integers(0, 110, (2, 2)), count).astype(int)
    for frame, (top, left) in zip(frames[seen], path[seen], strict=True):
        frame[top : top + 8, left : left + 8] += brighter_by
    return list(frames.clip(0, 255).astype(np.uint8))


def distinct(paths):
    return len(set(find_copies(map(open_clip, paths)).values()))


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("copy.mkv", {}),
        ("small.mp4", {"scale": 0.5}),
        ("large.mp4", {"scale": 1.5, "crf": "32"}),
        ("old.avi", {"codec": "mpeg4"}),
        ("slow.mp4", {"every": 3}),
    ],
)
def test_a_copy_is_known_by_its_pictures(tmp_path, name, how):
    original = scenes.write_video(tmp_path / "original.mp4", fixed_camera(1), fps=12)
    other = scenes.write_video(tmp_path / "other.mp4", fixed_camera(2), fps=12)
    copy = scenes.reencode(original, tmp_path / name, **how)
    assert (distinct([original, copy]), distinct([other, copy])) == (1, 2)


@pytest.mark.parametrize("how", [{}, {"brighter_by": 25}, {"seen": slice(8, 10)}], ids=["plain", "faint", "brief"])
def test_recordings_of_one_fixed_camera_are_not_copies(tmp_path, how):
    paths = [scenes.write_video(tmp_path / f"{seed}.mp4", fixed_camera(seed, **how), fps=12) for seed in range(1, 6)]
    assert distinct(paths) == 5


def videos_of(folder, rows):
    (folder / "sheet.csv").write_text("\n".join(["video,question,answer,start,end", *rows]))
    return open_videos(find_benchmark("custom").questions(folder / "sheet.csv"))


@pytest.fixture(scope="module")
def with_copies(tmp_path_factory):
    """Twelve recordings, each with a copy that has no questions, and one with a copy that has."""
    folder = tmp_path_factory.mktemp("copies")
    names = list(scenes.write_lamps(folder, 12))
    for name in names:
        scenes.reencode(folder / name, folder / f"{name[:2]}.mkv", scale=2)
    videos = videos_of(folder, [f"{name},How many?,1,{span}" for name in [*names, "00.mkv"] for span in ("0,1", "1,")])
    pool = load_pool(folder, PoolSettings(window=1))
    return pool, videos, find_copies([clip for clip, _ in videos], pool)


@pytest.mark.parametrize("seed", range(4))
def test_windows_and_copies_stay_with_their_recording(with_copies, clips, seed):
    pool, videos, copies = with_copies
    splits = make_splits(pool, videos, seed, needs_labels=False, copies=copies)
    sides = [[clip.name for clip in splits.clips], splits.validation.names, splits.test.names]
    numbers = [{name[:2] for name in side} for side in sides]
    assert ([len(each) for each in numbers], len(set.union(*numbers))) == ([4, 2, 6], 12)
    assert len({question.video for question in splits.test.questions}) == 6
    assert len(make_splits(pool + clips, videos, seed, needs_labels=False, copies=copies).labelled.recordings) == 1


@pytest.fixture(scope="module")
def long_recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for seed in range(3):
        scenes.write_video(folder / f"{seed}.mp4", scenes.lamp_frames(["red"] * 400, seed), fps=2)
    return folder


@pytest.mark.parametrize("window", [None, 7])
@pytest.mark.parametrize("stride", [5, 2], ids=["adjacent", "overlapping"])
def test_long_recordings_are_split_into_blocks_with_gaps(long_recordings, stride, window):
    rows = [f"{name}.mp4,How many?,1,{stride * step},{stride * step + 5}" for name in range(3) for step in range(40)]
    videos = videos_of(long_recordings, [*rows, "0.mp4,How many in all?,9,,"])
    pool = load_pool(long_recordings, PoolSettings(window=window))
    splits = make_splits(pool, videos, 0, needs_labels=False, window=window)

    blocks = [block for split in (splits.labelled, splits.validation, splits.test) for block in split.blocks]
    stretches = [(block.recording, *block.stretch) for block in blocks]
    held_out = stretches[len(splits.labelled.blocks) :]
    trained = [(clip.source_digest, clip.whereabouts()["start"], clip.whereabouts()["end"]) for clip in splits.clips]
    for one, other in [*combinations(stretches, 2), *((clip, block) for clip in trained for block in held_out)]:
        assert one[0] != other[0] or max(one[1] - other[2], other[1] - one[2]) >= 5
    assert {clip.duration for clip in splits.clips} == {window or 5}

    questions = [question for block in blocks for _, asked in block.videos for question in asked]
    assert all(question.span for question in questions)
    assert len(questions) + splits.left_out == 121
    assert len(questions) >= (96 if stride == 5 else 60)
    assert len({question.block for question in splits.test.questions}) == len(splits.test.blocks) >= 6


@pytest.mark.parametrize("windows", [24, 32, 40])
def test_blocks_are_shortened_until_training_gets_its_share(long_recordings, windows):
    videos = videos_of(long_recordings, [f"0.mp4,How many?,1,{5 * step},{5 * step + 5}" for step in range(windows)])
    options = {"needs_labels": True, "training_share": 0.6}
    longest = make_splits([], videos, 0, **options)
    shortened = make_splits([], videos, 0, least_training_share=1 / 3, **options)
    assert len(longest.labelled.blocks) < 4 <= len(shortened.labelled.blocks)
    assert len(shortened.test.blocks) >= 6


def test_too_few_windows_are_refused(long_recordings):
    videos = videos_of(long_recordings, [f"0.mp4,How many?,1,{start},{start + 5}" for start in range(0, 50, 5)])
    with pytest.raises(s3t.S3TError, match="a verdict needs"):
        make_splits(load_pool(long_recordings), videos, 0, needs_labels=False)

import json
import math
import shutil
from collections import Counter
from itertools import combinations, pairwise

import cv2
import numpy as np
import pytest
from conftest import SMALL_SCENES
from hypothesis import given
from hypothesis import strategies as st

import s3t
from s3t.questions.vstat import mean_relative_accuracy
from s3t.stategen.clear import SUBJECTS
from s3t.stategen.pool import PRESETS
from s3t.stategen.questions import questions_for
from s3t.stategen.rendering import SIZES, sprites
from s3t.stategen.scene import PALETTE, RADIUS, SceneSettings, read_log, sample_scene
from s3t.storage.hashes import digest
from s3t.video import open_clip

DEFAULT = SceneSettings()


@pytest.fixture(scope="module")
def scenes():
    return [sample_scene(seed, DEFAULT) for seed in range(300)]


@pytest.fixture(scope="module")
def tasks(scenes):
    return questions_for(scenes[:100])["data"]


def find_entities(picture):
    """Centres and colour names of bright, saturated blobs."""
    hsv = cv2.cvtColor(picture, cv2.COLOR_RGB2HSV)
    _, _, stats, centres = cv2.connectedComponentsWithStats(((hsv[..., 1] > 85) & (hsv[..., 2] > 170)).astype(np.uint8))
    found = [centre for centre, area in zip(centres[1:], stats[1:, cv2.CC_STAT_AREA], strict=True) if area > 300]
    shades = [picture[round(y), round(x)] for x, y in found]
    names = [min(PALETTE, key=lambda name, shade=shade: math.dist(PALETTE[name], shade.tolist())) for shade in shades]
    return list(zip(found, names, strict=True))


@pytest.mark.parametrize(("seed", "settings"), [(0, {}), (2, {}), (3, {"min_occluders": 0, "max_occluders": 0})])
def test_the_log_is_true_of_the_pixels(tmp_path, seed, settings):
    s3t.generate(tmp_path, [seed], settings=settings)
    scene, clip = read_log(next(tmp_path.glob("logs/*"))), open_clip(next(tmp_path.glob("clips/*")))
    assert (clip.num_frames, clip.duration, clip.width, clip.height) == (240, 20, 512, 512)
    frames = [0, 239, *(edge for event in scene.events for edge in (event.start, event.end))]
    checked = 0
    for frame, picture in zip(frames, clip.frames(frames), strict=True):
        if scene.dimming and abs(frame - scene.dimming.centre) < scene.dimming.half_length:
            continue

        def in_the_open(point, margin, frame=frame):
            spans = [(point[0 if bar.vertical else 1] / 512, *bar.edges(frame / 239)) for bar in scene.occluders]
            return not any(near - margin < at < far + margin for at, near, far in spans)

        found, logged = find_entities(picture), [(scene.pixel(e.place, frame), e.colour) for e in scene.state(frame)]
        for these, those in ((logged, found), (found, logged)):
            for point, colour in these:
                if frame in (0, 239) or in_the_open(point, 1.5 * RADIUS):
                    assert [name for other, name in those if math.dist(point, other) < 2] == [colour]
                    checked += 1
    assert checked > 50


@given(st.integers(0, 10**9), st.sampled_from([name for name in PRESETS if name not in SUBJECTS]))
def test_scenes_keep_their_invariants(seed, preset):
    settings = SceneSettings.build(PRESETS[preset])
    scene = sample_scene(seed, settings)
    assert scene == sample_scene(seed, settings)
    assert len(scene.entities) in (range(2, 7) if preset == "easy" else range(6, 16))
    assert (len(scene.events) in range(7, 12), len(scene.occluders) in range(1, 4)) == (True, True)
    assert 0 < scene.events[0].start < scene.events[-1].end < 239
    for earlier, later in pairwise(scene.events):
        assert earlier.start < earlier.end < later.start
        assert later.centre - earlier.centre >= 13
    corner = 0.9 * math.sqrt(2) * RADIUS * (SIZES[1] if preset == "sizes" else 1)
    for frame in [0, *(event.end for event in scene.events)]:
        assert all(math.dist(a.place, b.place) > 2 * corner for a, b in combinations(scene.state(frame), 2))
    for frame in range(0, 240, 2):
        pixels = np.array([scene.pixel(sprite.place, frame) for sprite in sprites(scene, frame)])
        assert np.abs(pixels - 255.5).max() < 256 - 1.05 * corner * 512


def test_event_kinds_have_near_equal_shares(scenes):
    counts = Counter(event.kind for scene in scenes for event in scene.events)
    assert len(counts) == 5
    assert all(0.18 < count / counts.total() < 0.22 for count in counts.values())


def test_questions_cover_the_axes(tasks):
    rows = [row for group in tasks.values() for row in group]
    assert all(row["source_task"] == name for name, group in tasks.items() for row in group)
    assert {row["state_element_type"] for row in rows} == {"count", "location", "attribute"}
    assert {row["state_structure"] for row in rows} == {"atomic", "sequence", "set", "dictionary"}
    assert {(row["answer_type"], row["cumulative"]) for row in rows} == {
        (k, c) for k in ("mcq", "numeric") for c in (True, False)
    }
    cumulative = [row for row in rows if row["cumulative"]]
    assert len(cumulative) >= len(rows) / 2
    assert len({row["source_task"] for row in cumulative}) >= 5
    assert {row["order_dependent"] for row in cumulative} == {True, False}


def test_the_questions_behind_the_published_scores_are_frozen():
    held_out = questions_for([sample_scene(seed, DEFAULT) for seed in range(100_000, 100_100)])["data"]
    flags = {name: {row.pop("needs_middle") for row in rows} for name, rows in held_out.items()}
    from_the_ends = {name for name in flags if name.startswith(("end_", "start_"))} | {
        "fullest_quarter",
        "net_change",
        "count_direction",
    }
    assert flags == {name: {name not in from_the_ends} for name in flags}
    assert digest(held_out) == "ecfa3c6e0c94e318fd6b9e9bd2bcb8579713deded3fef7017f81259352ce7227"


def test_no_constant_answer_scores_well(tasks):
    for name, rows in tasks.items():
        if choices := len(rows[0]["choices"]):
            for answers in ([row["answer"] for row in rows], [row["choices"][row["answer_index"]] for row in rows]):
                assert max(Counter(answers).values()) <= len(rows) / choices + 2, name
        else:
            best = max(sum(mean_relative_accuracy(guess, row["answer"]) for row in rows) for guess in range(-9, 30))
            assert best / len(rows) < 0.35, name


def test_answers_follow_from_the_logs(tasks, scenes):
    words = {"add": "appears", "remove": "disappears", "move": "moves", "swap": "swap", "recolor": "color"}
    for name, rows in tasks.items():
        for row in rows:
            scene = scenes[int(row["video_id"][:6])]
            kinds, end = [event.kind for event in scene.events], scene.state(239)
            said = row["choices"][row["answer_index"]] if row["choices"] else row["answer"]
            offered = {kind: text for text in row["choices"] for kind in words if words[kind] in text.split()}
            net = kinds.count("add") - kinds.count("remove")
            truth = {
                "end_count": len(scene.entities) + net,
                "end_color_count": sum(f" {entity.colour} " in row["question"] for entity in end),
                "end_color_set": ", ".join(sorted({entity.colour for entity in end})),
                "net_change": net,
                "count_direction": "more" if net > 0 else "fewer",
                "added_count": kinds.count("add"),
                "removed_count": kinds.count("remove"),
                "swap_count": kinds.count("swap"),
                "move_count": kinds.count("move"),
                "first_event": next((offered[kind] for kind in kinds if kind in offered), None),
                "commonest_event": offered.get(max(offered, key=kinds.count, default=None)),
                "absent_event": next((text for kind, text in offered.items() if kind not in kinds), None),
                "recolor_order": next((e.after[0].colour for e in scene.events if e.kind == "recolor"), None),
            }
            if name in truth:
                assert said == truth[name], row
            elif name == "first_added_place":
                x, y = scene.pixel((event := scene.events[kinds.index("add")]).after[0].place, event.end)
                assert said == f"{'top' if y < 256 else 'bottom'} {'left' if x < 256 else 'right'}"


def test_looks_change_the_pixels_alone(generated, tmp_path):
    def first_frame(folder):
        return open_clip(folder / "clips/000000.mp4").frames([0])[0].astype(float)

    for look in ("sizes", "texture"):
        folder = s3t.generate(tmp_path / look, "0-2", preset=look, settings=SMALL_SCENES)
        assert (folder / "questions.json").read_text() == (generated / "questions.json").read_text()
        scene = read_log(folder / "logs/000000.json")
        assert scene.events == read_log(generated / "logs/000000.json").events
        assert len({sprite.scale for sprite in sprites(scene, 0)}) == (len(scene.entities) if look == "sizes" else 1)
        changed = (np.abs(first_frame(folder) - first_frame(generated)).max(-1) > 12).mean()
        assert 0 < changed < 0.1 if look == "sizes" else changed > 0.5
        with pytest.raises(s3t.S3TError, match=f"look: was {look}, now plain"):
            s3t.generate(folder, "3", settings=SMALL_SCENES)


def test_generation_resumes_and_a_seed_fixes_the_clip(generated, tmp_path):
    copy = shutil.copytree(generated, tmp_path / "copy")
    (copy / "clips/000001.mp4").unlink()
    shutil.rmtree(copy / "logs")
    untouched = (copy / "clips/000000.mp4").stat().st_mtime_ns
    s3t.generate(copy, "0-3", settings=SMALL_SCENES, workers=1)
    for name in ("clips/000001.mp4", "logs/000001.json"):
        assert (copy / name).read_bytes() == (generated / name).read_bytes()
    assert (copy / "clips/000000.mp4").stat().st_mtime_ns == untouched
    before, after = (json.loads((folder / "questions.json").read_text())["data"] for folder in (generated, copy))
    assert all(after[task][: len(rows)] == rows for task, rows in before.items())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--seeds", "9-3"], "0-299"),
        (["--preset", "esy"], "'easy'"),
        (["--set", "frames=30"], "11 events need 151 frames"),
        (["--set", "size=128"], "size: was 64, now 128"),
    ],
)
def test_mistakes_are_explained(cli, generated, tmp_path, flags, words):
    assert words in cli("generate", shutil.copytree(generated, tmp_path / "copy"), *flags, status=2).err

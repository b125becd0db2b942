"""`s3t tune` and `s3t predict`, on sheets as users write them."""

import json
import os
import shutil
import stat

import pytest
from conftest import QUICK, QUICK_FLAGS, SMALL_SCENES, lines
from test_reports import Page

import s3t
from bench.verdicts import announced, recommendations
from s3t.benchmarks import find_benchmark
from s3t.benchmarks.videos import open_videos
from s3t.studies.tuning.split import split
from s3t.video import PoolSettings, load_pool


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """Twelve recordings and a copy of the first. Each has a question on two windows, whose answer is always 7."""
    folder = s3t.generate(tmp_path_factory.mktemp("footage"), "200-211", settings=SMALL_SCENES)
    shutil.copy(folder / "clips/000200.mp4", folder / "clips/copy.mp4")
    names = sorted(path.name for path in (folder / "clips").iterdir())
    rows = [f"clips/{name},How many?,7,{window}" for name in names for window in ("0,4", "0:04,")]
    (folder / "sheet.csv").write_text("\n".join(["video,question,answer,Start time,end", *rows]))
    return folder


@pytest.fixture(scope="module")
def tuned(model, footage, tmp_path_factory):
    settings = QUICK | {"optimizer.lr": 0.004, "keep_every": 30}
    arguments = model, footage / "clips", footage / "sheet.csv", tmp_path_factory.mktemp("tuned")
    before = os.umask(0o002)
    try:
        verdict = s3t.tune(*arguments, recipes="supervised", steps=30, frames=4, settings=settings)
        s3t.export(verdict.adapter, arguments[-1] / "merged")
    finally:
        os.umask(before)
    return verdict, arguments, settings


def test_a_real_gain_is_recommended_with_its_caveat(tuned):
    verdict, (*_, out), _ = tuned
    stored = json.loads((out / "verdict.json").read_text())
    assert (stored["recommended"], stored["ci_low"] > 0, stored["adapter_score"]) == ("adapter", True, 100)
    assert "commonest answer" in stored["notes"][0]
    assert Page(verdict.report).headings[0] == verdict.sentence
    for folder in ("adapter", "merged"):
        card = (out / folder / "README.md").read_text()
        assert all(words in card for words in (verdict.sentence, "supervised, 30 steps", "4 frames", "from StateGen"))
    assert sorted(path.name for path in (out / "test").iterdir()) == ["base", "choice"]


def test_supervised_learns_from_its_own_share_alone(tuned):
    verdict, (*_, out), _ = tuned
    trained = {line["clip"].partition("@")[0] for line in lines(out / "runs/supervised/metrics.jsonl")}
    assert trained == set(verdict.training_videos)
    assert len([*trained, *verdict.validation_videos, *verdict.test_videos]) == 13
    assert {tuple(each["clip"]["span"]) for each in lines(out / "test/base/records.jsonl")} == {(0, 4), (4, None)}


def test_every_output_follows_the_umask(tuned):
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tuned[1][-1].rglob("*")}
    assert {path.name: oct(mode) for path, mode in modes.items() if mode != (0o775 if path.is_dir() else 0o664)} == {}


def test_it_resumes_and_allows_no_second_look(tuned, monkeypatch):
    verdict, arguments, settings = tuned
    for module in ("training.run", "evaluation.run"):
        monkeypatch.setattr(f"s3t.{module}.load_engine", lambda _: pytest.fail("finished work was done again"))
    card = verdict.adapter / "README.md"
    card.write_text(edited := card.read_text() + "My own words.")
    assert s3t.tune(*arguments, recipes="supervised", steps=30, frames=4, settings=settings) == verdict
    assert card.read_text() == edited
    with pytest.raises(s3t.S3TError, match="other settings"):
        s3t.tune(*arguments, recipes="supervised", steps=60, frames=4, settings=settings)


def test_without_a_gain_the_base_is_kept(cli, model, footage, tmp_path):
    inputs = ["--model", model, "--clips", footage / "clips", "--questions", footage / "sheet.csv", "--window", 4]
    printed = cli("tune", *inputs, "--out", tmp_path, "--steps", 1, "--frames", 2, *QUICK_FLAGS)
    assert printed.err.index("Estimated cost") < printed.err.index("detect") < printed.err.index("Training:")
    assert all(word in printed.err for word in ("d_pos", "β", "answer '"))
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert ("Keep the base model" in printed.out, verdict["recommended"]) == (True, "base")
    assert (len(verdict["candidates"]), (tmp_path / "adapter").exists()) == (4, False)
    trained = {each["video"].rpartition("/")[2] for each in lines(tmp_path / "training-clips.jsonl")}
    assert {f"clips/{name}" for name in trained} == set(verdict["training_videos"])


@pytest.mark.parametrize("seed", range(4))
def test_windows_and_copies_stay_with_their_recording(footage, generated, seed):
    videos = open_videos(find_benchmark("custom").questions(footage / "sheet.csv"))
    pool = load_pool(footage / "clips", PoolSettings(window=2))
    shares = split(pool, videos, seed, needs_labels=False)
    sets = [{clip.source_digest for clip in shares.clips}, shares.validation.recordings, shares.test.recordings]
    assert ([len(each) for each in sets], len(set.union(*sets))) == ([4, 2, 6], 12)
    assert len({each.video for each in shares.test.questions}) == 6
    assert len(split(pool + load_pool(generated), videos, seed, needs_labels=False).labelled.recordings) == 1


def test_too_few_videos_are_refused_before_any_work(cli, model, generated, tmp_path):
    inputs = ["--model", model, "--clips", generated, "--questions", generated / "questions.json"]
    assert "a verdict needs 8" in cli("tune", *inputs, "--out", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_false_recommendations_are_rare_and_real_gains_are_found():
    assert recommendations([0] * 50, 30, 200) <= 5 < recommendations([0] * 50, 75, 60, reuses_videos=True)
    assert recommendations([announced(30)], 30, 100) >= 70


def test_predict_gives_the_replies_that_eval_would(cli, tuned, footage, tmp_path):
    verdict, (*_, out), _ = tuned
    text = (footage / "sheet.csv").read_text()
    (footage / "open.csv").write_text(text.replace(",answer,", ",").replace(",7,", ","))
    replies = tmp_path / "replies.jsonl"
    cli("predict", "--questions", footage / "open.csv", "--adapter", verdict.adapter, "--out", replies)
    assert [path.name for path in tmp_path.iterdir()] == ["replies.jsonl"]
    scored = s3t.evaluate("custom", footage / "sheet.csv", tmp_path / "scored", responses=replies).records
    assert all(
        scored[each["index"]]["response"] == each["response"] for each in lines(out / "test/choice/records.jsonl")
    )
    mistake = ["--questions", footage / "open.csv", "--adapter", verdict.adapter, "--out", footage / "sheet.csv"]
    assert "did not write it" in cli("predict", *mistake, status=2).err


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("1.5", "0:01:02.25", (1.5, 62.25)),
        ('"0,5"', "12 s", (0.5, 12)),
        ("", "3", (0, 3)),
        ("", "", None),
        ("5", "2", "row 2: the start .5. must come before"),
        ("00:00:01:12", "9", "row 2: '00:00:01:12' is not a time"),
        ("-1", "1:75", "is not a time"),
    ],
)
def test_windows_in_a_sheet(tmp_path, start, end, expected):
    (tmp_path / "q.csv").write_text(f"video,question,answer,start,end\na.mp4,Why?,1,{start},{end}")
    if isinstance(expected, str):
        with pytest.raises(s3t.S3TError, match=expected):
            find_benchmark("custom").questions(tmp_path / "q.csv")
    else:
        (question,) = find_benchmark("custom").questions(tmp_path / "q.csv")
        assert (question.span, question.groups) == (expected, {})

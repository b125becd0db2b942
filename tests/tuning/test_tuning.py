"""`s3t tune` and `s3t predict`, on sheets as users write them."""

import json
import os
import re
import shutil
import stat
from fractions import Fraction

import pytest
import scenes
from conftest import QUICK, QUICK_FLAGS, SMALL_SCENES, lines
from pages import Page, skip_drawing

import s3t
from s3t.adapters.loading import load_adapter
from s3t.benchmarks import find_benchmark
from s3t.tuning.decision import Baseline
from s3t.tuning.verdict import _about_the_middle

OPTIONS = {"recipes": "supervised", "frames": 3, "max_new_tokens": 4}
SETTINGS = QUICK | {"student_frames": 3, "optimizer.lr": 0.003, "keep_every": 1000}


@pytest.fixture(scope="module", autouse=True)
def without_plots():
    with pytest.MonkeyPatch.context() as monkeypatch:
        skip_drawing(monkeypatch)
        yield


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """Twelve recordings and a copy of the first. Each has a question on two windows, whose answer is always 7."""
    folder = s3t.generate(tmp_path_factory.mktemp("footage"), "200-211", settings=SMALL_SCENES)
    scenes.reencode(folder / "clips/000200.mp4", folder / "clips/copy.mkv")
    names = sorted(path.name for path in (folder / "clips").iterdir())
    rows = [f"clips/{name},How many?,7,{window}" for name in names for window in ("0,4", "0:04,")]
    (folder / "sheet.csv").write_text("\n".join(["video,question,answer,Start time,end", *rows]))
    return folder


@pytest.fixture(scope="module")
def always_seven(model, footage, tmp_path_factory):
    arguments = model, footage / "clips", footage / "sheet.csv", tmp_path_factory.mktemp("seven")
    return s3t.tune(*arguments, steps=40, settings=SETTINGS, **OPTIONS), arguments


@pytest.fixture(scope="module")
def lamps(tmp_path_factory):
    """Clips whose question only the pictures can answer."""
    folder = tmp_path_factory.mktemp("lamps")
    colours = scenes.write_lamps(folder / "clips", 45, list(scenes.COLOURS))
    rows = [f"clips/{name},Which colour is the lamp?,{colour},red|blue|green" for name, colour in colours.items()]
    (folder / "sheet.csv").write_text("\n".join(["video,question,answer,choices", *rows]))
    return folder


@pytest.fixture(scope="module")
def tuned(model, lamps, tmp_path_factory):
    arguments = model, lamps / "clips", lamps / "sheet.csv", tmp_path_factory.mktemp("tuned")
    before = os.umask(0o002)
    try:
        verdict = s3t.tune(*arguments, steps=150, settings=SETTINGS, **OPTIONS)
        s3t.export(verdict.adapter, arguments[-1] / "merged")
    finally:
        os.umask(before)
    return verdict, arguments


def test_an_adapter_that_sees_better_is_recommended(tuned):
    verdict, (*_, out) = tuned
    stored = json.loads((out / "verdict.json").read_text())
    assert (stored["recommended"], stored["reason"]) == ("adapter", "gain")
    assert stored["judged_by"] == "the answers in the question file"
    assert min(stored["ci_low"], stored["best_guess"]["ci_low"], stored["best_mix"]["ci_low"]) > 0
    assert Page(verdict.report).headings[0] == verdict.sentence
    for folder in ("adapter", "merged"):
        card = (out / folder / "README.md").read_text()
        assert all(words in card for words in (verdict.sentence, "supervised, 150 steps", "3 frames"))


@pytest.mark.parametrize(
    ("with_all_frames", "said"),
    [([1] * 20, "helps"), ([1] * 2 + [0] * 18, "may help, but"), ([0] * 20, "adds nothing")],
)
def test_a_lead_over_the_two_ends_is_worded_by_its_interval(with_all_frames, said):
    records = [{"score": score, "video": f"{index}.mp4"} for index, score in enumerate(with_all_frames)]
    ends = Baseline.of("the two ends", [0] * 20, records)
    assert _about_the_middle(ends).startswith(f"The middle of the video {said}")


def test_the_verdict_says_when_the_middle_adds_nothing(tuned):
    verdict, (*_, out) = tuned
    ends = json.loads((out / "test/choice-ends/summary.json").read_text())
    assert (ends["control"], ends["score"]) == ("ends", pytest.approx(verdict.two_ends["score"]))
    page = Page(verdict.report).text
    assert "The middle of the video adds nothing" in page
    assert "The adapter on the two end frames" in page


def test_an_adapter_that_always_says_seven_is_not_recommended(always_seven):
    verdict, (*_, out) = always_seven
    assert {record["response"] for record in lines(out / "test/choice/records.jsonl")} == {"7"}
    assert verdict.ci_low > 0, "it does beat the base"
    assert (verdict.recommended, verdict.reason, verdict.best_guess["score"]) == ("base", "no_gain_over_guess", 100)
    assert not (out / "adapter").exists()


def test_supervised_gets_the_labels_of_its_own_share_alone(always_seven):
    verdict, (*_, out) = always_seven
    trained = {line["clip"].partition("@")[0] for line in lines(out / "runs/supervised/metrics.jsonl")}
    given = find_benchmark("custom").questions(out / "labelled-questions.jsonl")
    assert trained == {question.video for question in given} == set(verdict.training_videos)
    sides = [verdict.training_videos, verdict.validation_videos, verdict.test_videos]
    assert sum(map(len, sides)) == 13
    assert any({"clips/000200.mp4", "clips/copy.mkv"} <= set(side) for side in sides)
    assert {tuple(each["clip"]["span"]) for each in lines(out / "test/base/records.jsonl")} == {(0, 4), (4, None)}


def test_every_output_follows_the_umask(tuned):
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tuned[1][-1].rglob("*")}
    assert {path.name: oct(mode) for path, mode in modes.items() if mode != (0o775 if path.is_dir() else 0o664)} == {}


def test_it_resumes_without_work_and_keeps_an_edited_card(tuned, monkeypatch):
    verdict, arguments = tuned
    for module in ("training.run", "evaluation.run"):
        monkeypatch.setattr(f"s3t.{module}.load_engine", lambda _: pytest.fail("finished work was done again"))
    card = verdict.adapter / "README.md"
    card.write_text(edited := card.read_text() + "My own words.")
    assert s3t.tune(*arguments, steps=150, settings=SETTINGS, **OPTIONS) == verdict
    assert card.read_text() == edited


@pytest.mark.parametrize("change", [{"recipes": "paper"}, {"steps": 60}, {"max_new_tokens": 9}])
def test_a_second_experiment_is_refused_before_anything_is_written(always_seven, change):
    _, arguments = always_seven
    before = contents(arguments[-1])
    for command in (s3t.tune, s3t.dry_run_tune):
        with pytest.raises(s3t.S3TError, match="other settings"):
            command(*arguments, **{"steps": 40, "settings": SETTINGS, **OPTIONS} | change)
    assert contents(arguments[-1]) == before


def with_the_users_adapter(folder):
    """A copy of a tune's folder, where the user has put an adapter of their own."""
    copy = shutil.copytree(folder, folder.with_name(f"{folder.name}-copy"))
    shutil.rmtree(copy / "adapter", ignore_errors=True)
    load_adapter(copy / "runs/supervised").save(copy / "adapter")
    return copy, contents(copy / "adapter")


def test_the_users_own_adapter_is_not_deleted(always_seven):
    *inputs, original = always_seven[1]
    out, before = with_the_users_adapter(original)
    assert s3t.tune(*inputs, out, steps=40, settings=SETTINGS, **OPTIONS).recommended == "base"
    assert contents(out / "adapter") == before


def test_the_users_own_adapter_is_not_overwritten(tuned):
    *inputs, original = tuned[1]
    out, before = with_the_users_adapter(original)
    with pytest.raises(s3t.S3TError, match="did not write"):
        s3t.tune(*inputs, out, steps=150, settings=SETTINGS, **OPTIONS)
    assert contents(out / "adapter") == before


def test_an_export_is_shown_the_frames_of_its_test(tuned, lamps, tmp_path, monkeypatch):
    merged = tuned[1][-1] / "merged"
    (lamps / "one.csv").write_text("\n".join((lamps / "sheet.csv").read_text().splitlines()[:2]))
    shown = []
    read = s3t.video.View.frames
    monkeypatch.setattr(s3t.video.View, "frames", lambda view: shown.append(len(view.indices)) or read(view))
    model = s3t.ModelSettings(model=str(merged), cache=False)
    for use in (
        lambda: s3t.evaluate("custom", lamps / "one.csv", tmp_path / "scores", model=model),
        lambda: s3t.predict(lamps / "one.csv", tmp_path / "replies.jsonl", model=model),
        lambda: s3t.ask(lamps / "clips/00.mp4", "Which?", model=model, max_new_tokens=2),
    ):
        shown.clear()
        use()
        assert shown[-1] == 3
    asked = s3t.evaluate("custom", lamps / "one.csv", tmp_path / "five", model=model, frames=5).summary
    assert (asked["frames"], asked["supervised"]) == (5, True)


def test_load_gives_a_backbone_that_answers_as_eval_does(tuned, model):
    verdict, (*_, out) = tuned
    adapted, base = s3t.load(None, verdict.adapter), s3t.load(model)
    for backbone, name in ((adapted, "choice"), (base, "base")):
        record = lines(out / f"test/{name}/records.jsonl")[0]
        reading = backbone.prefill(s3t.video.uniform_view(s3t.video.open_clip(record["clip"]["path"]), 3))
        assert backbone.reply(reading, record["prompt"], 4) == record["response"]
    assert (adapted.adapter.digest(), base.adapter) == (load_adapter(verdict.adapter).digest(), None)
    with pytest.raises(s3t.S3TError, match="no adapter"):
        s3t.load(model, out / "test")


def test_without_a_gain_the_base_is_kept(cli, model, footage, tmp_path):
    inputs = ["--model", model, "--clips", footage / "clips", "--questions", footage / "sheet.csv", "--window", 4]
    printed = cli("tune", *inputs, "--out", tmp_path, "--steps", 1, "--frames", 2, "--max-new-tokens", 2, *QUICK_FLAGS)
    assert printed.err.index("Estimated cost") < printed.err.index("detect") < printed.err.index("Training:")
    assert all(word in printed.err for word in ("d_pos", "β", "answer '"))
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert ("Keep the base model" in printed.out, verdict["recommended"]) == (True, "base")
    assert (len(verdict["candidates"]), (tmp_path / "adapter").exists()) == (4, False)
    trained = {each["video"].rpartition("/")[2] for each in lines(tmp_path / "training-clips.jsonl")}
    assert {f"clips/{name}" for name in trained} == set(verdict["training_videos"])


def test_a_dry_run_forecasts_and_leaves_no_folder(cli, model, footage, always_seven, tmp_path):
    inputs = ["--model", model, "--clips", footage / "clips", "--questions", footage / "sheet.csv"]
    printed = cli(
        "tune", *inputs, "--out", tmp_path / "out", "--recipes", "paper,supervised", "--dry-run", *QUICK_FLAGS
    )
    assert all(words in printed.out for words in ("Train supervised", "on 6 videos", "Estimated cost"))
    assert "start = 'Start time'" in printed.err
    assert list(tmp_path.iterdir()) == []
    verdict, arguments = always_seven
    assert s3t.dry_run_tune(*arguments, steps=40, settings=SETTINGS, **OPTIONS).test_videos == verdict.test_videos


def test_a_long_recording_needs_a_window(cli, model, footage, tmp_path):
    scenes.write_video(tmp_path / "long/day.mp4", scenes.lamp_frames(["red"] * 720, 0), fps=Fraction(1, 10))
    inputs = ["--model", model, "--clips", tmp_path / "long", "--out", tmp_path / "out", *QUICK_FLAGS]
    tune = ["tune", *inputs, "--questions", footage / "sheet.csv"]
    for command in (tune, ["train", *inputs]):
        assert all(words in cli(*command, status=2).err for words in ("day.mp4: 120 min", "--window"))
    assert not (tmp_path / "out").exists()
    assert "on 12 clips" in cli(*tune, "--window", 600, "--dry-run").out


def test_a_few_long_recordings_get_a_verdict_about_themselves(model, tmp_path, caplog):
    rows = ["video,question,answer,offset,length_s"]
    for seed in range(2):
        scenes.write_video(tmp_path / f"clips/{seed}.mp4", scenes.lamp_frames(["red"] * 160, seed))
        rows += [f"clips/{seed}.mp4,How many?,{start % 3},{start},2" for start in range(0, 40, 2)]
    (tmp_path / "sheet.csv").write_text("\n".join(rows))
    out = tmp_path / "out"
    verdict = s3t.tune(model, tmp_path / "clips", tmp_path / "sheet.csv", out, steps=8, settings=SETTINGS, **OPTIONS)
    assert (verdict.split_by, "about these recordings" in Page(verdict.report).text) == ("time", True)
    assert "6 test blocks of time" in verdict.sentence
    assert s3t.compare(out / "test/base", out / "test/choice").clusters == 6
    assert "not held out" not in caplog.text + Page(verdict.report).text
    tested = [(each["video"], *each["clip"]["span"]) for each in lines(out / "test/base/records.jsonl")]
    for line in lines(out / "runs/supervised/metrics.jsonl"):
        video, start, end = re.split("[@-]", line["clip"])
        assert all(float(start) >= last + 2 or float(end) <= first - 2 for name, first, last in tested if name == video)


def test_too_few_videos_are_refused_before_any_work(cli, model, generated, tmp_path):
    inputs = ["--model", model, "--clips", generated, "--questions", generated / "questions.json"]
    assert "a verdict needs 8" in cli("tune", *inputs, "--out", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_predict_gives_the_replies_that_eval_would(cli, tuned, lamps, tmp_path):
    verdict, (*_, out) = tuned
    rows = [line.split(",") for line in (lamps / "sheet.csv").read_text().splitlines()]
    (lamps / "open.csv").write_text("\n".join(",".join(row[:2] + row[3:]) for row in rows))
    replies = tmp_path / "replies.jsonl"
    cli("predict", "--questions", lamps / "open.csv", "--adapter", verdict.adapter, "--out", replies)
    assert [path.name for path in tmp_path.iterdir()] == ["replies.jsonl"]
    scored = s3t.evaluate("custom", lamps / "sheet.csv", tmp_path / "scored", responses=replies).records
    assert all(
        scored[each["index"]]["response"] == each["response"] for each in lines(out / "test/choice/records.jsonl")
    )
    mistake = ["--questions", lamps / "open.csv", "--adapter", verdict.adapter, "--out", lamps / "sheet.csv"]
    assert "did not write it" in cli("predict", *mistake, status=2).err

"""What the second release wrote opens, and the work that it began is refused without any loss.

`released/v2` was written by `released/write_v2.py`, with the commit 680d00b installed.
"""

import json
import shutil
from pathlib import Path

import pytest
from conftest import DATA, lines
from pages import Page
from released import write_v2

import s3t

RELEASED = DATA.parent / "released"
VERDICT = json.loads((RELEASED / "v2/tuned/verdict.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(RELEASED / "v1/model", tmp_path / "v1/model")
    monkeypatch.chdir(shutil.copytree(RELEASED / "v2", tmp_path / "v2"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_its_verdict_is_reported_as_it_was_given():
    page = Page(s3t.report("tuned"))
    assert (page.headings[0], "Count MAE" in page.text) == (VERDICT["sentence"], True)


@pytest.mark.parametrize("command", [s3t.tune, s3t.dry_run_tune])
@pytest.mark.parametrize("folder", ["interrupted-tune", "tuned"])
def test_a_tune_does_not_go_on_with_its_split(folder, command, monkeypatch):
    monkeypatch.setattr(s3t, "tune", command)
    before = contents(folder)
    with pytest.raises(s3t.S3TError, match=r"earlier release.*copies of one video.*a new --out"):
        write_v2.tune(folder)
    assert contents(folder) == before


def test_a_tunes_scores_and_adapter_are_still_of_use():
    assert s3t.compare("tuned/test/base", "tuned/test/choice").delta == pytest.approx(VERDICT["delta"])
    assert "Training: " in Page(s3t.report("interrupted-tune")).text
    scores = s3t.evaluate("custom", "sheet.csv", "new", model=write_v2.model(), adapter="tuned/adapter").summary
    assert (scores["score"], scores["clips_trained_on"]) == (100, len(VERDICT["training_videos"]))


@pytest.mark.parametrize(
    ("command", "out", "folder"),
    [
        (write_v2.evaluate, "interrupted-evaluation", "interrupted-evaluation"),
        (write_v2.predict, "later.jsonl", "later.jsonl.unfinished"),
    ],
)
def test_unfinished_replies_are_kept_and_not_mixed_with_new_ones(command, out, folder):
    before = contents(folder)
    with pytest.raises(s3t.S3TError, match=rf"(?s)earlier release.*never completed.*move these folders.*{folder}"):
        command(out)
    assert contents(folder) == before
    shutil.move(folder, "kept")
    command(out)


def test_a_finished_evaluation_compares_with_a_new_one():
    notes = s3t.compare("study/base/eval-custom-2", write_v2.evaluate("new")).notes
    assert "differ in max_new_tokens" in " ".join(notes)


def test_predictions_score_and_are_kept():
    stored = lines("replies.jsonl")
    header, *rows = Path("short.csv").read_text().splitlines()
    Path("short.csv").write_text("\n".join([header, *rows[::-1]]))
    records = s3t.evaluate("custom", "short.csv", "scored", responses="replies.jsonl").records
    assert [each["response"] for each in records] == [each["response"] for each in stored[::-1]]
    Path("short.csv").write_text("\n".join([header, rows[0]]))
    with pytest.raises(s3t.S3TError, match="another question file"):
        write_v2.predict("replies.jsonl")


def test_a_study_names_the_evaluations_to_move_and_then_keeps_its_runs(monkeypatch):
    base = Path("study/base/eval-custom-2")
    before = contents("study")
    with pytest.raises(s3t.S3TError, match=rf"(?s)earlier release.*move these folders.*{base}") as refusal:
        write_v2.study()
    with monkeypatch.context() as patch:
        patch.setattr(s3t, "study", s3t.dry_run_study)
        assert write_v2.study().missing == [str(refusal.value)]
    assert contents("study") == before

    adapter = contents("study/plain/seed-0/run/adapter")
    shutil.move(base, "kept")
    assert len(write_v2.study().rows) == 2
    assert [json.loads(path.read_text())["max_new_tokens"] for path in Path("study").rglob("summary.json")] == [512] * 2
    assert contents("study/plain/seed-0/run/adapter") == adapter


def test_an_export_has_the_frames_on_its_card():
    s3t.export("tuned/adapter", "merged", model=write_v2.MODEL)
    Path("merged/s3t_export.json").unlink()
    shutil.copy("export-card.md", "merged/README.md")
    assert s3t.evaluate("custom", "short.csv", "scores", model="merged").summary["frames"] == 2

"""What the second release wrote opens, and goes on under the limit and the split that it was begun with.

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


def test_its_verdict_is_reported_as_it_was_given():
    page = Page(s3t.report("tuned"))
    assert (page.headings[0], "Count MAE" in page.text) == (VERDICT["sentence"], True)


@pytest.mark.parametrize("folder", ["interrupted-tune", "tuned"])
def test_a_tune_keeps_its_split_and_limit_and_gets_todays_rule(folder):
    verdict = write_v2.tune(folder)
    assert (verdict.test_videos, verdict.adapter_score) == (VERDICT["test_videos"], VERDICT["adapter_score"])
    summaries = [json.loads(path.read_text()) for path in Path(folder).glob("*/*/summary.json")]
    assert [(each["max_new_tokens"], each.get("completed", 0)) for each in summaries] == [(64, 0)] * 6
    assert (VERDICT["recommended"], verdict.reason) == ("adapter", "no_gain_over_guess")
    assert "1 of the test videos have a copy" in verdict.notes[-1]
    assert not Path(folder, "adapter").exists()


def test_an_evaluation_resumes_under_its_limit():
    (begun,) = lines("interrupted-evaluation/records.0.jsonl")
    resumed = write_v2.evaluate("interrupted-evaluation")
    new = write_v2.evaluate("new")
    assert [each.summary["max_new_tokens"] for each in (resumed, new)] == [64, 512]
    assert (resumed.records[0]["response"], resumed.summary["completed"]) == (begun["response"], 0)
    assert "differ in max_new_tokens" in " ".join(s3t.compare(resumed, new).notes)


def test_predictions_resume_score_and_are_kept():
    stored = lines("replies.jsonl")
    assert write_v2.predict("later.jsonl")[0]["response"] == stored[0]["response"]
    header, *rows = Path("short.csv").read_text().splitlines()
    Path("short.csv").write_text("\n".join([header, *rows[::-1]]))
    records = s3t.evaluate("custom", "short.csv", "scored", responses="replies.jsonl").records
    assert [each["response"] for each in records] == [each["response"] for each in stored[::-1]]
    Path("short.csv").write_text("\n".join([header, rows[0]]))
    with pytest.raises(s3t.S3TError, match="another sheet"):
        write_v2.predict("replies.jsonl")


def test_a_study_scores_its_remaining_rows_as_it_did_the_first():
    assert len(write_v2.study().rows) == 2
    summaries = [json.loads(path.read_text()) for path in Path("study").rglob("summary.json")]
    assert [(each["max_new_tokens"], each.get("completed", 0)) for each in summaries] == [(64, 0)] * 2


def test_an_export_has_the_frames_on_its_card():
    s3t.export("tuned/adapter", "merged", model=write_v2.MODEL)
    Path("merged/s3t_export.json").unlink()
    shutil.copy("export-card.md", "merged/README.md")
    assert s3t.evaluate("custom", "short.csv", "scores", model="merged").summary["frames"] == 2

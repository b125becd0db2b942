import csv
import json
import re

import pytest
from conftest import DATA
from pages import Page

import s3t
from s3t.reports.plots import overlaid
from s3t.reports.tables import ResultTable

AWKWARD = r"=<script>alert(1)</script> | $\x{ & 50% _a_"


def test_the_page_has_every_part_and_needs_no_other_file(run, model, held_out, tmp_path):
    for frames in (2, 4):
        for name, adapter in (("base", None), ("trained", run)):
            s3t.evaluate(
                "stategen",
                held_out,
                tmp_path / f"{name}-{frames}",
                model=model,
                adapter=adapter,
                frames=frames,
                max_new_tokens=2,
            )
    page = Page(s3t.report([tmp_path, run]))
    for words in (
        "d_pos",
        "d_ref",
        "β",
        "gradient norm",
        "each axis",
        "against frames",
        "Differences",
        "frames of this view",
    ):
        assert any(words in title for title in page.pictures()), words
    for words in (
        "No-video baseline",
        "Too few videos to tell",
        "trained-4 against",
        "Teacher, 8 frames",
        "Before training",
    ):
        assert words in page.text
    assert all(
        attributes.get(key, "data:").startswith(("data:", "#"))
        for _, attributes in page.tags
        for key in ("src", "href")
    )


def test_users_text_stays_text_in_the_page(tmp_path):
    rows = [
        {"video": str(DATA / "videos/av1.mp4"), "question": AWKWARD, "answer": 1, "task": AWKWARD + str(i)}
        for i in range(3)
    ]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    for name, reply in (("<b>a", "2"), ("$b^$", "<img src=x> answer: 1")):
        (tmp_path / "r.jsonl").write_text("\n".join(json.dumps({"index": i, "response": reply}) for i in range(3)))
        s3t.evaluate("custom", tmp_path / "q.json", tmp_path / name, responses=tmp_path / "r.jsonl")
    page = Page(s3t.report(tmp_path))
    assert all(text in page.text for text in (AWKWARD, "<img src=x>", "<b>a", "Questions whose score changed: 3"))
    assert [tag for tag, _ in page.tags if tag in ("script", "b")] == ["script"]
    assert sum("strip-0" in attributes.get("class", "") for _, attributes in page.tags) == 3


def test_users_text_stays_text_in_tables(tmp_path):
    table = ResultTable("T", ["Name", "Δ"], [[AWKWARD, -1.5]])
    table.save(tmp_path / "table")
    assert list(csv.reader((tmp_path / "table.csv").read_text(encoding="utf-8").splitlines()))[1] == [
        f"'{AWKWARD}",
        "-1.5",
    ]
    assert len(re.findall(r"(?<!\\)\|", table.markdown().splitlines()[-1])) == 3
    assert r"\<script\>" in table.markdown()
    assert r"\$\textbackslash{}x\{ \& 50\% \_a\_ & -1.50 \\" in table.latex()


def test_a_report_overwrites_only_a_report(run, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(s3t.S3TError, match="not an s3t report"):
        s3t.report(run, tmp_path)
    assert "Nothing here shows whether training helped" in s3t.report(run, tmp_path / "new.html").read_text()


def test_overlaid_curves_skip_the_steps_without_a_value():
    history = [{"step": step, "d_ref": None if step % 2 else 0.5} for step in range(1, 121)]
    (line,) = overlaid({"timeline": history, "other": [{"step": 1}]}, "d_ref", "").axes[0].lines
    assert list(line.get_xdata()) == list(range(4, 121, 2))
    assert list(line.get_ydata()) == [0.5] * 59

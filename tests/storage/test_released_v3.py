"""A folder that the third release's `track` wrote opens, and loses nothing.

`released/v3` was written by `released/write_v3.py`, with the commit df75647 installed.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
from conftest import DATA
from films import film
from pages import Page
from released import write_v3

from s3t.tracking.review import Review

RELEASED = DATA.parent / "released"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(RELEASED / "v1/model", tmp_path / "v1/model")
    monkeypatch.chdir(shutil.copytree(RELEASED / "v3", tmp_path / "v3"))


def assert_all_is_kept():
    old = RELEASED / "v3/tracked"
    for name in ("segments.csv", "readings.csv"):
        before, now = (list(csv.DictReader((each / name).read_text().splitlines())) for each in (old, Path("tracked")))
        assert all(was.items() <= row.items() for was, row in zip(before, now[-len(before) :], strict=True))
    before, now = (json.loads((each / "summary.json").read_text())["timelines"] for each in (old, Path("tracked")))
    assert all(was.items() <= timeline.items() for was, timeline in zip(before, now[-2:], strict=True))
    pictures = Page(old / "report.html").pictures()
    assert pictures and Page(Path("tracked/report.html")).pictures()[-len(pictures) :] == pictures


def test_its_timelines_stay_when_another_video_is_added():
    write_v3.track(film(Path("other.mp4"), [("green", 2)]))
    assert_all_is_kept()


def test_it_opens_for_review():
    assert [each["has_evidence"] for each in Review(Path("tracked")).timelines()] == [False, False]
    assert_all_is_kept()


def test_tracking_its_video_again_replaces_its_timelines():
    write_v3.track("lamp.mp4")
    assert [each["has_evidence"] for each in Review(Path("tracked")).timelines()] == [True, True]

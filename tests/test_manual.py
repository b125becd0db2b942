"""The manual's links lead somewhere, and its commands run."""

import csv
import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from films import film
from manual import ROOT
from scenes import write_video

import s3t
from s3t.backbones.base import Backbone
from s3t.tracking.review import Review

# In the order in which a page's commands use what an earlier page's wrote
NAMES = ["tracking", "tuning", "serving", "data", "paper", "scale"]
NAMES += ["extending", "reference", "architecture", "measurements"]
PAGES = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in NAMES)]

SMALL = ["dtype=float32", "student_frames=2", "max_answer_tokens=2", "examples=0", "lora.rank=2"]
FEW_TOKENS = ["--max-new-tokens", "2"]
QUICKER = {
    "train": ["--steps", "1", *(f"--set={each}" for each in SMALL)],
    "tune": ["--steps", "1", *FEW_TOKENS, *(f"--set={each}" for each in SMALL)],
    "doctor": [f"--set={each}" for each in SMALL],
    "study": [f"--set={each}" for each in SMALL],
    "eval": [*FEW_TOKENS, "--frames", "2"],
    "predict": [*FEW_TOKENS, "--frames", "2"],
    "ask": [*FEW_TOKENS, "--frames", "2"],
    "diagnose": ["--set=student_frames=2", "--set=teacher_frames=4", "--set=max_answer_tokens=2"],
    "events": ["--set=detector.frames=6", "--set=max_answer_tokens=2"],
    "generate": ["--set=size=64", "--set=frames=96", "--set=min_events=3", "--set=max_events=5"],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def test_every_page_is_listed_and_every_link_leads_somewhere():
    assert set(PAGES[1:]) == set(ROOT.glob("docs/*.md"))
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            headings = re.findall(r"(?m)^#+ (.*)", prose(target)) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES) <= 15_000


def test_every_source_file_that_the_manual_names_exists():
    sources = {path.as_posix() for folder in ("src", "tests", "bench") for path in (ROOT / folder).rglob("*.py")}
    named = {name for page in PAGES for name in re.findall(r"`([\w/]+\.py)`", prose(page))}
    named -= {"mine.py"}  # the reader's own
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in sources)] == []


def read_the_corner(_, choices):
    """Stands in for a model that can see the lamp, which random weights can't."""
    answers = []
    for choice in choices:
        odds = np.exp(choice.reading.view.frames()[0, 1, 1] / 40) if choice.reading.view else np.ones(3)
        odds = np.resize(odds, len(choice.options))
        answers.append(dict(zip(choice.options, 0.9 * odds / odds.sum(), strict=True)))
    return answers


@pytest.mark.slow
def test_every_command_that_needs_no_cluster_or_network_runs(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Backbone, "probabilities_many", read_the_corner)
    colours = ["red", "blue", "green"]
    for number in range(8):
        story = [(colours[(number + turn) % 3], 1) for turn in range(2 + number % 2)]
        film(tmp_path / f"footage/{number}.mp4", story, lamp=12 + 6 * number)
    shutil.copy("footage/0.mp4", "shelf.mp4")
    Path("states.yaml").write_text(blocks(ROOT / "docs/tracking.md", "yaml")[0])
    rows = [f"footage/{number}.mp4,How many lamps are there?,1,hall" for number in range(8)]
    Path("questions.csv").write_text("\n".join(["video,question,answer,room", *rows]))

    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").split("\n")]
    needs_more = r"s3t (fetch|review)|yard/|vstat|\$(JOB|URL)"  # the last test here runs the example with `review`
    commands = [line for line in lines if line.startswith("s3t ") and not re.search(needs_more, line)]
    for line in dict.fromkeys(commands):
        for written, small in {"$MODEL": str(model), "$SCALE": "smoke", "0-299": "0-1"}.items():
            line = line.replace(written, small)
        _, *words = shlex.split(line, comments=True)
        cli(*words, *QUICKER.get(words[0], []))
    named = {line.split()[1] for line in commands}
    assert {"track", "tune", "train", "eval", "predict", "export", "study"} <= named
    assert s3t.load("merged").facts["weights"] and Path("tuned/verdict.json").exists()


def film_the_yard(folder, date, is_parked):
    """Three files of four seconds, under a ticking clock. `is_parked[bay](time)` says whether a bay has a car."""
    random = np.random.default_rng(0)
    yard = cv2.resize(random.integers(90, 160, (24, 32, 3), np.uint8), (320, 240))
    for first in (0, 4, 8):
        frames = []
        for time in np.arange(first, first + 4, 0.25):
            frame = cv2.putText(yard.copy(), f"08:00:{int(time):02d}", (2, 13), 0, 0.4, (255, 255, 255))
            for bay, left in (("left bay", 40), ("right bay", 190)):
                if is_parked[bay](time):
                    frame[80:200, left : left + 90] = (200, 30, 30)
            frames.append(frame)
        write_video(folder / f"{date}_0800{first:02d}.mp4", frames)


def test_the_cameras_example_runs_as_written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/tracking.md"
    Path("bays.yaml").write_text(blocks(page, "yaml")[1])
    monday = {"left bay": lambda time: time >= 4, "right bay": lambda time: 2 <= time < 9}
    film_the_yard(Path("yard/monday"), "20240311", monday)
    film_the_yard(Path("yard/tuesday"), "20240312", {"left bay": lambda time: time < 8, "right bay": lambda _: False})

    def answer_until_settled(folder, port):
        with closing(Review(folder)) as review:
            for timeline in review.timelines():
                view = review.view(timeline["id"])
                while view["review"]:
                    time = view["review"][0]
                    value = "yes" if monday[timeline["state"]](time) else "no"
                    view = review.act(timeline["id"], "answer", view["frames"][view["times"].index(time)], value)
        shutil.rmtree("yard/monday")

    monkeypatch.setattr("s3t.tracking.review.review", answer_until_settled)
    (commands,) = [block for block in blocks(page, "sh") if "yard/" in block]
    for line in commands.splitlines():
        printed = cli(*shlex.split(line)[1:]).out
    assert "Not settled" not in printed
    segments = csv.DictReader(Path("bays/segments.csv").read_text().splitlines())
    assert [(row["state"], row["start_time"], row["value"]) for row in segments if row["video"] == "tuesday"] == [
        ("left bay", "2024-03-12 08:00:00.000", "yes"),
        ("left bay", "2024-03-12 08:00:08.000", "no"),
        ("right bay", "2024-03-12 08:00:00.000", "no"),
    ]

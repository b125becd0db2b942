"""A study's table is about the data as it is now, and says when a row has seen its answers."""

from contextlib import suppress

import pytest
import scenes
from conftest import QUICK
from pages import skip_drawing

import s3t
from s3t.method.registry import METHODS
from s3t.studies.jobs import StudyJob
from s3t.video import uniform_view

EVALUATION = "seeds: [0]\nevaluations: [{name: Mine, benchmark: custom, frames: 2}]\n"


@pytest.fixture
def study(model, tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    monkeypatch.setattr("s3t.benchmarks.custom.Custom.max_new_tokens", 2)
    for seen, names in {"train": ["00", "01"], "test": ["02", "03"]}.items():
        for name in names:
            scenes.write_video(tmp_path / f"{seen}/{name}.mp4", scenes.lamp_frames(["red"] * 12, int(name)))
        rows = [f"{seen}/{name}.mp4,How many?,1" for name in names]
        (tmp_path / f"{seen}.csv").write_text("\n".join(["video,question,answer", *rows]))

    def start(rows, scored_on="test.csv", **options):
        (tmp_path / "plan.yaml").write_text(f"{EVALUATION}rows: {rows}")
        inputs = {"clips": tmp_path / "train", "data": {"custom": tmp_path / scored_on}, "settings": QUICK}
        out = tmp_path / f"on-{scored_on}"
        return s3t.study(tmp_path / "plan.yaml", out, models=str(model), scale="smoke", **inputs, **options)

    return start


def verdicts(table):
    return [row[table.header.index("Verdict")] for row in table.rows[1:]]


class Peeking(s3t.Method):
    """It trains on the pool, but is handed a whole file of answers."""

    class Settings(s3t.MethodSettings):
        questions: str

    def plan(self, turn):
        return s3t.Plan(uniform_view(turn.clip, 2), "How many?")

    def loss(self, turn, plan):
        answer = turn.model.tokens("1")
        reading = turn.model.prefill(plan.student, s3t.Role.STUDENT)
        return s3t.Outcome(turn.model.score(reading, plan.question, answer).square().mean(), turn.clip, answer)


def test_a_row_that_is_scored_on_its_training_is_not_held_out(study, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "peeking", Peeking)
    rows = [
        {"name": "taught", "recipe": "supervised", "set": {"questions": str(tmp_path / "train.csv")}},
        {"name": "own", "set": {"method": "peeking", "questions": str(tmp_path / "test.csv")}},
        {"name": "soup", "soup": ["taught", "own"]},
    ]
    table = study(rows)
    assert verdicts(table) == ["undetectable", "not held out", "not held out"]
    assert table.rows[2][0] == "own (supervised)"
    assert verdicts(study(rows[:1], "train.csv")) == ["not held out"]
    assert all(
        "not held out" in (tmp_path / "on-train.csv" / name).read_text() for name in ("table.csv", "report.html")
    )


def test_a_remuxed_copy_of_its_training_is_not_held_out(study, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "peeking", Peeking)
    for name, video in {"trained": "train/00.mp4", "labelled": "test/02.mp4"}.items():
        scenes.remux(tmp_path / video, tmp_path / f"{name}.mkv")
        (tmp_path / f"{name}.csv").write_text(f"video,question,answer\n{name}.mkv,How many?,1")
    rows = [{"name": "own", "set": {"method": "peeking", "questions": str(tmp_path / "labelled.csv")}}]
    assert [verdicts(study(rows, scored_on)) for scored_on in ("trained.csv", "test.csv")] == [["not held out"]] * 2


def change_an_answer(folder):
    (folder / "test.csv").write_text((folder / "test.csv").read_text().replace(",1", ",2"))


def replace_a_test_video(folder):
    scenes.write_video(folder / "test/02.mp4", scenes.lamp_frames(["blue"] * 12, 9))


def replace_a_training_clip(folder):
    scenes.write_video(folder / "train/00.mp4", scenes.lamp_frames(["blue"] * 12, 9))


class WorkerInThisProcess:
    """Does a job from its stored spec, as a worker does, without the seconds that a new process takes."""

    def __init__(self, job, environment):
        with suppress(s3t.S3TError):
            StudyJob.load(job.file("json")).perform()

    def done(self):
        return True


@pytest.mark.parametrize(
    ("change", "workers"),
    [(change_an_answer, 1), (replace_a_test_video, None), (replace_a_training_clip, 1)],
)
def test_changed_data_is_refused_and_the_table_stays(study, tmp_path, monkeypatch, change, workers):
    monkeypatch.setattr("s3t.studies.scheduling.Worker", WorkerInThisProcess)
    study([{"name": "plain"}])
    written = [*(tmp_path / "on-test.csv").glob("table.*"), tmp_path / "on-test.csv/report.html"]
    before = [path.read_bytes() for path in written]
    change(tmp_path)
    with pytest.raises(s3t.S3TError, match="other settings"):
        study([{"name": "plain"}], workers=workers)
    assert [path.read_bytes() for path in written] == before


def test_workers_are_not_started_for_unchanged_data(study, monkeypatch):
    table = study([{"name": "plain"}])
    monkeypatch.setattr("s3t.studies.scheduling.Worker.__init__", lambda *_, **__: pytest.fail("a worker was started"))
    assert study([{"name": "plain"}], workers=1) == table

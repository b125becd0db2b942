"""Whether a line of a study's table was scored on what its adapter trained on."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from s3t.benchmarks import benchmark_of_file
from s3t.evaluation.records import Evaluation
from s3t.messages import S3TError
from s3t.method.recipes import read_config
from s3t.method.registry import BUILT_IN
from s3t.studies.graph import JobGraph
from s3t.studies.jobs import StudyJob
from s3t.video.streams import stream_digest

SHEET_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")


def is_held_out(graph: JobGraph, job: StudyJob, evaluation: Evaluation) -> bool:
    """False if the adapter trained on any of the evaluation's videos, or could read any of its answers."""
    if evaluation.summary.get("clips_trained_on"):
        return False
    if not evaluation.summary.get("supervised"):
        return True
    labelled = {_identity(video) for run in _runs_behind(graph, job) for video in _labelled_videos(run)}
    scored = {Path(record["clip"]["path"]) for record in evaluation.records}
    return not labelled or labelled.isdisjoint(map(_identity, scored))


def _identity(video: Path) -> str | Path:
    """What a video shares with its remuxed copies. A folder of frames, or a file that has gone, has only its path."""
    with suppress(S3TError):
        return stream_digest(video)
    return video.resolve()


def _runs_behind(graph: JobGraph, job: StudyJob) -> Iterator[StudyJob]:
    """The run that made a job's adapter, or the runs that went into its soup."""
    for name in job.needs:
        needed = graph.jobs[name]
        if needed.kind == "run":
            yield needed
        else:
            yield from _runs_behind(graph, needed)


def _labelled_videos(run: StudyJob) -> set[Path]:
    """The videos of every question file in the settings of a user's own method, which may have read all of it.

    The built-in methods use the labels of their training clips alone.
    """
    config = read_config(run.folder)
    videos: set[Path] = set()
    if config["method"] in BUILT_IN:
        return videos
    for key, value in config.items():
        # `Path.exists` raises for text that is too long to be a name.
        if key in ("clips", "eval_data") or not isinstance(value, str) or not os.path.exists(value):  # noqa: PTH110
            continue
        if key == "questions" or Path(value).suffix.lower() in SHEET_SUFFIXES:
            with suppress(S3TError):  # it is some other kind of table
                questions = benchmark_of_file(Path(value)).questions(value)
                videos.update(question.path for question in questions)
    return videos

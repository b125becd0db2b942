"""A study's unit of work: one library call that resumes by itself, in this process or in a worker.

This module imports nothing heavy, since the process that submitit starts for a Slurm job only supervises a worker.
"""

import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Self

import s3t
from s3t.messages import S3TError, log
from s3t.storage.files import Json, write_json, write_text
from s3t.storage.text import read_json

JOBS = "_jobs"


class JobKind(NamedTuple):
    module: str
    function: str
    result_file: str
    """The file that the function writes last."""


KINDS = {
    "clips": JobKind("s3t", "generate", "questions.json"),
    "run": JobKind("s3t", "train", "examples.json"),
    "soup": JobKind("s3t", "soup", "adapter_config.json"),
    "evaluation": JobKind("s3t", "evaluate", "summary.json"),
    "table": JobKind("s3t.studies.results", "write_stored_study", "report.html"),
}


@dataclass(frozen=True)
class StudyJob:
    """One call, whose spec, log and outcome are files in the study's `_jobs` folder. The fields are the spec's keys."""

    study: str
    """The study's folder."""
    name: str
    """The job's folder, relative to the study's."""
    kind: str
    arguments: Json
    needs: tuple[str, ...] = ()
    """The names of the jobs that must finish first."""
    inputs: str = ""
    """A fingerprint of the arguments, the user's files and the needed jobs. The job runs again if it changes."""
    own_methods: Json = field(default_factory=dict)
    """Where a worker finds the user's own methods, if the study has any."""
    papers_score: float | None = None
    """For an evaluation of the base on a real benchmark, what the paper found there."""

    @classmethod
    def load(cls, spec: Path) -> Self:
        stored = read_json(spec)
        stored["needs"] = tuple(stored["needs"])
        return cls(**stored)

    @property
    def folder(self) -> Path:
        return Path(self.study, self.name)

    @property
    def uses_model(self) -> bool:
        """Whether the job loads a model, and so wants a GPU and can be shared among a launcher's processes."""
        return self.kind in ("run", "evaluation")

    def file(self, ending: str) -> Path:
        """The path of the job's spec (`json`), its `log`, or the marker of its outcome (`done` or `error`)."""
        return Path(self.study, JOBS, f"{self.name.replace('/', '--')}.{ending}")

    @property
    def has_result(self) -> bool:
        """Whether the job has ever finished, perhaps with other inputs."""
        return (self.folder / KINDS[self.kind].result_file).exists()

    @property
    def is_done(self) -> bool:
        """Whether the job has finished with its present inputs."""
        marker = self.file("done")
        return self.has_result and marker.is_file() and marker.read_text() == self.inputs

    @property
    def failure(self) -> str:
        """The reason why a job that was tried is not done."""
        if self.file("error").is_file():
            return self.file("error").read_text("utf-8")
        return "It ended without a message. It may have been cancelled, or killed for memory or time."

    def prepare(self) -> None:
        """Write the spec for a worker, and forget how an earlier try ended."""
        write_json(self.file("json"), asdict(self))
        self.file("log").touch()
        for ending in ("done", "error"):
            self.file(ending).unlink(missing_ok=True)

    def perform(self) -> None:
        """Make the call, and record how it ended."""
        try:
            self._call()
        except S3TError as error:  # a user's mistake needs no traceback
            self._record_failure(str(error), f"Error: {error}\n")
            raise
        except Exception as error:
            self._record_failure(f"{type(error).__name__}: {error}", traceback.format_exc())
            raise
        write_text(self.file("done"), self.inputs)

    def _call(self) -> None:
        if self.own_methods:
            from s3t.studies.own_methods import import_methods  # which imports torch

            import_methods(self.own_methods)
        arguments = dict(self.arguments)
        if self.kind == "evaluation":
            arguments["model"] = s3t.ModelSettings.build(arguments["model"])
        kind = KINDS[self.kind]
        function = getattr(import_module(kind.module), kind.function)
        function(**arguments)

    def _record_failure(self, message: str, details: str) -> None:
        write_text(self.file("error"), message)
        with self.file("log").open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(details)

    @contextmanager
    def logged(self) -> Iterator[None]:
        """Copy this process's messages to the job's log."""
        handler = logging.FileHandler(self.file("log"), encoding="utf-8", errors="backslashreplace")
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)
            handler.close()


def unfinished(jobs: Iterable[StudyJob]) -> list[StudyJob]:
    """The jobs that aren't done, and all that depend on them. Each of `jobs` must come after those it needs."""
    todo: dict[str, StudyJob] = {}
    for job in jobs:
        if not job.is_done or any(name in todo for name in job.needs):
            todo[job.name] = job
    return list(todo.values())

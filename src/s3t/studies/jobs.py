"""A study's unit of work: one library call that resumes by itself, in this process or in a worker.

This module imports nothing heavy, since the process that submitit starts for a Slurm job only supervises a worker.
"""

import logging
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Self

from s3t.messages import S3TError, log
from s3t.settings import ModelSettings
from s3t.storage.files import Json, write_json, write_text
from s3t.storage.text import read_json

JOBS = "_jobs"
SCRIPT_IN_WORKER = "_s3t_script"  # a name other than __main__, so that the script's `if __name__` block doesn't run
UNGUARDED_SCRIPT = "Workers import your script for its method. Start its work under `if __name__ == '__main__':`."

# Each kind of job has a function, and a file that the function writes last.
KINDS = {
    "clips": ("s3t:generate", "questions.json"),
    "run": ("s3t:train", "examples.json"),
    "soup": ("s3t:soup", "adapter_config.json"),
    "evaluation": ("s3t:evaluate", "summary.json"),
    "table": ("s3t.studies.results:write_stored_study", "report.html"),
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
    """The paper's score, if the job evaluates the base on a real benchmark."""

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
        _, result_file = KINDS[self.kind]
        return (self.folder / result_file).exists()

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
            import_methods(self.own_methods)
        arguments = dict(self.arguments)
        if self.kind == "evaluation":
            arguments["model"] = ModelSettings.build(arguments["model"])
        function, _ = KINDS[self.kind]
        resolve_name(function)(**arguments)

    def _record_failure(self, message: str, details: str) -> None:
        write_text(self.file("error"), message)
        with self.file("log").open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(details)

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


def locate_methods(methods: Mapping[str, type]) -> Json:
    """Say where a worker finds the user's own methods. It is a new process, which knows only the built-in ones."""
    modules: list[str] = []
    script = None
    for name, method in methods.items():
        module = sys.modules[method.__module__]
        file = Path(getattr(module, "__file__", ""))
        if module.__spec__ is not None:
            modules.append(module.__spec__.name)
        elif file.is_file():  # a script that was run by its path has no name to be imported by
            script = str(file.resolve())
        else:
            raise S3TError(
                f"Workers can't load the method '{name}', which is in no file. Put it in one, and import it."
            )
    return {"path": [str(Path(folder).resolve()) for folder in sys.path], "modules": modules, "script": script}


def import_methods(location: Json) -> None:
    """Register the methods that `locate_methods` found in the process that started this one."""
    sys.path[:0] = location["path"]
    for module in location["modules"]:
        import_module(module)
    if location["script"]:
        script = ModuleType(SCRIPT_IN_WORKER)
        sys.modules[SCRIPT_IN_WORKER] = script
        script.__file__ = location["script"]
        try:
            SourceFileLoader(SCRIPT_IN_WORKER, location["script"]).exec_module(script)
        except SystemExit:  # it ran a command line
            raise S3TError(UNGUARDED_SCRIPT) from None

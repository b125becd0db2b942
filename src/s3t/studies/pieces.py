"""A piece of a study: one call that resumes by itself, in this process or in a worker. It imports nothing heavy."""

import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Self

import s3t
from s3t.errors import S3TError
from s3t.storage.files import Json, read_json, write_json, write_text

JOBS = "_jobs"
# For each kind: its function, and the file that is there once it has finished.
KINDS = {
    "clips": ("s3t:generate", "questions.json"),
    "run": ("s3t:train", "examples.json"),
    "soup": ("s3t:soup", "adapter_config.json"),
    "evaluation": ("s3t:evaluate", "summary.json"),
    "table": ("s3t.studies.results:write_stored_study", "report.html"),
}


@dataclass(frozen=True)
class Piece:
    """Its spec, log and outcome are files in the study's `_jobs` folder."""

    study: str
    name: str
    """Its folder, inside the study's."""
    kind: str
    arguments: Json
    needs: tuple[str, ...] = ()
    """The names of the pieces that must finish first."""
    inputs: str = ""
    """A hash of its arguments and of those pieces'. It is done again if that changes."""
    own_methods: Json = field(default_factory=dict)
    """Where a worker finds the user's own methods, if the study has any."""

    @classmethod
    def load(cls, spec: Path) -> Self:
        """From what `prepare` wrote."""
        stored = read_json(spec)
        return cls(**stored | {"needs": tuple(stored["needs"])})

    @property
    def folder(self) -> Path:
        """Where its results go."""
        return Path(self.study, self.name)

    def file(self, ending: str) -> Path:
        """Its `json`, `log`, `done` or `error`."""
        return Path(self.study, JOBS, f"{self.name.replace('/', '--')}.{ending}")

    @property
    def has_result(self) -> bool:
        """With whatever arguments."""
        return (self.folder / KINDS[self.kind][1]).exists()

    @property
    def is_done(self) -> bool:
        """With these arguments."""
        return self.has_result and self.file("done").is_file() and self.file("done").read_text() == self.inputs

    @property
    def failure(self) -> str:
        """Why it isn't done, once it has been tried."""
        if self.file("error").is_file():
            return self.file("error").read_text("utf-8")
        return "It ended without a message. It may have been cancelled, or killed for memory or time."

    def prepare(self) -> None:
        """Write its spec for a worker, and forget how an earlier try ended."""
        write_json(self.file("json"), asdict(self))
        self.file("log").touch()
        for ending in ("done", "error"):
            self.file(ending).unlink(missing_ok=True)

    def perform(self) -> None:
        """Make the call, and note how it ended."""
        module, _, function = KINDS[self.kind][0].partition(":")
        arguments = dict(self.arguments)
        try:
            if self.own_methods:
                from s3t.studies.own_methods import import_methods  # which imports torch

                import_methods(self.own_methods)
            if self.kind == "evaluation":
                arguments["model"] = s3t.ModelSettings.build(arguments["model"])
            getattr(import_module(module), function)(**arguments)
        except Exception as error:
            is_users = isinstance(error, S3TError)
            write_text(self.file("error"), str(error) if is_users else f"{type(error).__name__}: {error}")
            with self.file("log").open("a", encoding="utf-8", errors="backslashreplace") as log:
                log.write(f"Error: {error}\n" if is_users else traceback.format_exc())
            raise
        write_text(self.file("done"), self.inputs)

    @contextmanager
    def logged(self) -> Iterator[None]:
        """Copy the messages to its log, for a piece that runs in this process."""
        handler = logging.FileHandler(self.file("log"), encoding="utf-8", errors="backslashreplace")
        s3t.log.addHandler(handler)
        try:
            yield
        finally:
            s3t.log.removeHandler(handler)
            handler.close()


def unfinished(pieces: Iterable[Piece]) -> list[Piece]:
    """Those that aren't done, and all that depend on them. Pieces come after those that they need."""
    todo: dict[str, Piece] = {}
    for piece in pieces:
        if not piece.is_done or any(name in todo for name in piece.needs):
            todo[piece.name] = piece
    return list(todo.values())

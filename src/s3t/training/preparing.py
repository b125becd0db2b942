"""The stage before the first step, in which a method takes a note on each clip. It resumes clip by clip."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from s3t.method.base import Turn
from s3t.progress import with_progress
from s3t.storage.files import Json, append_line, write_lines
from s3t.storage.hashes import digest
from s3t.training.formats import PreparedNote
from s3t.training.trainer import Trainer

PREPARED = "prepared.jsonl"
PLAIN_VALUES = (str, int, float, type(None))


def prepare(run: Path, trainer: Trainer, pinned: Json) -> dict[str, Any]:
    """Return the method's note on each clip. Stored notes are reused if they were taken under the same `pinned`.

    Call it before a checkpoint is restored, so that a note is the same whenever it is taken.
    """
    take_note = trainer.method.prepare
    if take_note is None:
        return {}
    processes = trainer.processes
    journal = run / PREPARED
    key = _key_of(pinned)
    stored = processes.on_main(lambda: PreparedNote.read_journal(journal))
    still_valid = [line for line in stored if _is_valid(line, key)]
    processes.on_main(lambda: write_lines(journal, still_valid))

    done = {line["clip"] for line in still_valid}
    todo = [clip for clip in trainer.clips if clip.name not in done]
    starts = range(0, len(todo), processes.count)
    for start in with_progress(starts, "Preparing", len(starts)):  # in each round, every process takes one clip
        line = None
        if start + processes.rank < len(todo):
            clip = todo[start + processes.rank]
            line = _line(key, clip.name, take_note(Turn(trainer.model, clip, trainer.settings)))
        for gathered in processes.gather(line):
            if gathered and processes.is_main:
                append_line(journal, gathered)
    return processes.on_main(lambda: {line["clip"]: line["note"] for line in PreparedNote.read_journal(journal)})


def _key_of(pinned: Json) -> str:
    settings = dict(pinned)
    model = settings.pop("model")
    if settings.get("prepare") is None:
        settings.pop("prepare", None)  # so that the notes of runs from before this key stay valid
    return digest(settings, model)


def _line(key: str, clip: str, note: Any) -> Json:
    note = json.loads(json.dumps(note))  # as it will be read back
    return {"key": key, "clip": clip, "note": note, "checksum": digest(clip, note)[:8]}


def _is_valid(line: Json, key: str) -> bool:
    """A note can be anything, so only its checksum shows damage. The first release wrote none."""
    checksum = _line(key, line["clip"], line["note"])["checksum"]
    return bool(line["key"] == key and line.get("checksum", checksum) == checksum)


def identity_of(work: Callable[..., Any] | None) -> str | None:
    """The fingerprint of a user's own function: its name, and a hash of its source and the plain values bound to it.

    It is None for s3t's own functions, which the settings name.
    """
    bound_values: list[Any] = []
    while isinstance(work, partial):
        bound_values += [*work.args, *work.keywords.values()]
        work = work.func
    if work is None or getattr(work, "__module__", "").startswith("s3t."):
        return None

    function = work if inspect.isroutine(work) else type(work).__call__
    source: object
    try:
        source = inspect.getsource(function)
    except OSError:  # a function that was typed at a prompt has none
        source = [function.__code__.co_names, _plain(function.__code__.co_consts)]
    bound_values += function.__defaults__ or ()
    bound_values += inspect.getclosurevars(function).nonlocals.values()
    name = getattr(work, "__name__", type(work).__name__)
    return f"own:{name}:{digest(source, _plain(bound_values))[:8]}"


def _plain(values: Any) -> list[object]:
    return [value for value in values if isinstance(value, PLAIN_VALUES)]

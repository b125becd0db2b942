"""The model's readings and the user's answers, in files that grow a line at a time and outlast a kill."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from s3t.errors import S3TError
from s3t.storage.files import Json
from s3t.storage.formats import Count, Stored
from s3t.storage.text import parse_json

DIGITS = 5

Action = Literal["answer", "skip", "undo"]


class StoredReading(Stored):
    """A line of `frames/VIDEO/STATE.jsonl`."""

    remedy = "Delete the file, and its frames are read again."
    frame: Count
    probabilities: list[Annotated[float, Field(ge=0)]]


class StoredAnswer(Stored):
    """A line of `answers.jsonl`."""

    version = 1
    remedy = "Mend or delete that line."
    recording: str
    question: str
    crop: list[int] | None
    action: Action
    frame: Count
    time: float
    value: str | None


def rounded(probabilities: list[float]) -> list[float]:
    """A reading as it is stored, so that a resumed run works with the same numbers."""
    return [float(f"{each:.{DIGITS}g}") for each in probabilities]


class ReadingJournal:
    """`by_frame` has each frame in which a model has read one state."""

    def __init__(self, path: Path, values: int) -> None:
        self.path = path
        self.by_frame: dict[int, list[float]] = {}
        for line in _finished_lines(path, StoredReading):
            if (found := len(line["probabilities"])) != values:
                raise S3TError(
                    f"{path} is damaged: a line has {found} numbers, and not {values}. {StoredReading.remedy}"
                )
            self.by_frame[line["frame"]] = line["probabilities"]

    def add(self, frame: int, probabilities: list[float]) -> None:
        self.by_frame[frame] = rounded(probabilities)
        _append(self.path, {"frame": frame, "probabilities": self.by_frame[frame]})


class AnswerJournal:
    """All that was done on the review page. A line's `subject` is its `recording`, `question` and `crop`."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "answers.jsonl"
        self.lines = list(_finished_lines(self.path, StoredAnswer))

    def add(self, subject: Json, action: Action, frame: int, time: float, value: str | None = None) -> None:
        line = {"format_version": StoredAnswer.version, **subject}
        line |= {"action": action, "frame": frame, "time": time, "value": value}
        _append(self.path, line, durable=True)
        self.lines.append(line)

    def standing(self, subject: Json) -> dict[int, Json]:
        """By frame, the latest answer or skip that hasn't been taken back, with the oldest first."""
        history = defaultdict(list)
        for number, line in enumerate(self.lines):
            if subject.items() <= line.items():
                if line["action"] != "undo":
                    history[line["frame"]].append(number)
                elif history[line["frame"]]:
                    history[line["frame"]].pop()
        latest = [self.lines[number] for number in sorted(own[-1] for own in history.values() if own)]
        return {line["frame"]: line for line in latest}


def _finished_lines(path: Path, schema: type[Stored]) -> Iterator[Json]:
    """Half a line that a kill left at the end is cut off, so that the next one starts on a line of its own."""
    if not path.exists():
        return
    finished_bytes = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                os.truncate(path, finished_bytes)
                return
            source = f"{path}, line {number}"
            yield schema.check(parse_json(line.decode(errors="replace"), source), source)
            finished_bytes += len(line)


def _append(path: Path, line: Json, *, durable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
        if durable:
            file.flush()
            os.fsync(file.fileno())

"""Replies that were made elsewhere, and which question each belongs to."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from s3t.benchmarks import Question
from s3t.messages import S3TError, listing, log
from s3t.questions.file import ID_COLUMNS
from s3t.storage.files import Json
from s3t.tables.cells import Row
from s3t.tables.table import Table


class Response(NamedTuple):
    """A model's reply to one question."""

    text: str
    completion: str | None = None
    """What the model gave after "Answer:", if its reply was cut off or couldn't be read."""


def stored_span(question: Question) -> list[float | None] | None:
    """A question's window as JSON has it, with null for the video's end."""
    if not question.span:
        return None
    return [time if math.isfinite(time) else None for time in question.span]


def _normal_text(value: object) -> str:
    return " ".join(str(value).split())


def _normal_video(value: object) -> str:
    return str(value).replace("\\", "/").removeprefix("./")


def _normal_span(value: object) -> str:
    times = value if isinstance(value, list) else [value]
    return str([round(float(time), 3) if isinstance(time, int | float) else time for time in times])


# The fields by which a line can name its question, each with the function that makes its values comparable.
FIELDS: dict[str, Callable[[object], str]] = {
    "video": _normal_video,
    "span": _normal_span,
    "question": _normal_text,
    "id": _normal_text,
}


def _naming_fields(row: Row) -> dict[str, str]:
    """Those of `FIELDS` that a row has. Records have some under `clip`, and lmms-eval under `doc`."""
    values: Json = {"span": None} if _is_ours(row) else {}
    for prefix in ("doc.", "clip.", ""):
        values |= {key.removeprefix(prefix): cell for key, cell in row.cells.items() if key.startswith(prefix)}
    if id_column := next((key for key in ID_COLUMNS if key in values), None):
        values["id"] = values[id_column]
    return {name: comparable(values[name]) for name, comparable in FIELDS.items() if name in values}


def _is_ours(row: Row) -> bool:
    """Whether it is an evaluation's record or a line of `predict`'s, which name their question in full."""
    has_own_field = any(key in ("clip.path", "span") or key.startswith("answered_by") for key in row.cells)
    return has_own_field and "video" in row.cells and "question" in row.cells


def _fields_of(question: Question) -> dict[str, str]:
    values = {"video": question.video, "span": stored_span(question), "question": question.text, "id": question.row_id}
    return {name: comparable(values[name]) for name, comparable in FIELDS.items()}


def _response_in(row: Row, reply: object) -> Response:
    if reply is None and row.separator:  # CSV can't tell an empty reply from none
        reply = ""
    while isinstance(reply, list) and len(reply) == 1:  # as lmms-eval wraps it
        reply = reply[0]
    if not isinstance(reply, str | int | float):
        raise ValueError("it needs a `response`, as text")
    completion = row.cells.get("completion") if row.cells.get("read_by") == "model" else None
    return Response(str(reply), None if completion is None else str(completion))


def read_responses(
    path: Path,
    questions: Sequence[Question],
    wanted: Sequence[Question],
    skip_missing: bool,
    broken: Sequence[int] = (),
) -> dict[int, Response]:
    """Replies by their question's index. `wanted` are the `questions` to be scored, and `broken` the rows left out."""
    table = Table(path, ("response", "index"), ["response"], {"response"})
    texts = {number: cell for column in table.by_role["response"] for number, cell in column.cells.items()}
    indices = table.values("index")
    rows = table.unused_cells()
    pairing = _Pairing(questions, rows, broken)
    replies: dict[int, Response] = {}
    strays = []

    def pair(number: int) -> None:
        row = rows[number]
        response = _response_in(row, texts.get(number))
        index = pairing.question_of(row, indices.get(number))
        if index is None:
            strays.append(f"{row.place}: {row.cells.get('video')}: {_normal_text(row.cells.get('question'))}")
        elif index in replies:
            raise ValueError(f"question {index} was already answered. Keep one reply")
        elif index not in broken:
            replies[index] = response

    table.convert(pair)
    table.report_problems()

    missing = [
        f"index {each.index}: {each.video}: {_normal_text(each.text)}" for each in wanted if each.index not in replies
    ]
    if missing and (not skip_missing or len(missing) == len(wanted)):
        raise S3TError(
            f"{path} has no reply to {len(missing)} questions. Add them, or pass --skip-missing.{listing(missing)}"
            + _about_strays(strays, "\nIt has")
        )
    if missing:
        log.warning("Leaving out %d questions that have no reply.", len(missing))
    if strays:
        log.warning("%s", _about_strays(strays, "Passing over"))
    return replies


def _about_strays(strays: Sequence[str], opening: str) -> str:
    if not strays:
        return ""
    return f"{opening} {len(strays)} replies whose video, window and question are not in the data:{listing(strays, 5)}"


class _Matches(NamedTuple):
    """The questions that fit what a line names."""

    indices: set[int]
    are_alike: bool
    """Whether they have the same video, window and text."""


class _Pairing:
    """Finds a line's question by the video, window and text that the line names, and else by its index."""

    def __init__(self, questions: Sequence[Question], rows: Sequence[Row], broken: Sequence[int]) -> None:
        self.fields = {question.index: _fields_of(question) for question in questions}
        self.broken = set(broken)
        self.taken: set[int] = set()
        self.lookups: dict[tuple[str, ...], dict[tuple[str, ...], _Matches]] = {}
        # Another tool may put its own spelling of a path, or a whole prompt, under these names. So a field counts
        # only if some row's value is one that the data has.
        known = {item for fields in self.fields.values() for item in fields.items()}
        self.trusted_fields = {
            name for row in rows for name, value in _naming_fields(row).items() if (name, value) in known
        }

    def question_of(self, row: Row, index_cell: object) -> int | None:
        """The index of the row's question. None if the row names one that the data doesn't have."""
        written = str(index_cell).removesuffix(".0")
        index = int(written) if written.isdecimal() else None
        named = _naming_fields(row)
        if not _is_ours(row):
            named = {name: value for name, value in named.items() if name in self.trusted_fields}
        if not named:
            return self._checked(index)

        matches = self._matches(named)
        if matches is None:
            return None
        if matches.are_alike:  # a question that is asked twice takes either reply
            if index not in matches.indices or index in self.taken:
                unanswered = matches.indices - self.taken
                index = min(unanswered or matches.indices)
        elif index not in matches.indices:
            raise ValueError(
                f"it doesn't belong to question {index}, so the rows have been reordered since. Put them back, or give"
                " each reply its `video`, `question` and `span`"
            )
        self.taken.add(index)
        return index

    def _checked(self, index: int | None) -> int:
        if index is None:
            raise ValueError("it needs an `index` (a whole number from 0), or its question's id or text")
        if index not in self.fields and index not in self.broken:
            raise ValueError(f"there is no question {index}. They go from 0 to {max(self.fields)}")
        return index

    def _matches(self, named: dict[str, str]) -> _Matches | None:
        names = tuple(named)
        if names not in self.lookups:
            indices = defaultdict(set)
            for index, fields in self.fields.items():
                indices[tuple(fields[name] for name in names)].add(index)
            self.lookups[names] = {values: _Matches(own, self._are_alike(own)) for values, own in indices.items()}
        return self.lookups[names].get(tuple(named.values()))

    def _are_alike(self, indices: set[int]) -> bool:
        distinct = {tuple(self.fields[index][name] for name in ("video", "span", "question")) for index in indices}
        return len(distinct) == 1

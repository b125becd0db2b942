"""Questions that have been read once, stored so that they come back exactly, whatever layout they came from."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from s3t.benchmarks.base import Question, each_row
from s3t.storage.files import Json, check_version, read_journal, write_lines

FORMAT_VERSION = 1
HEAD = {"format": "s3t questions", "format_version": FORMAT_VERSION}


def write_prepared(path: Path, questions: Sequence[Question]) -> None:
    """Write JSON Lines with a sheet's usual columns, and the rest of each question under `parsed`."""
    rows = []
    for question in questions:
        start, end = question.span or (None, None)
        parsed = {
            key: value for key, value in asdict(question).items() if key not in ("path", "text", "answer", "span")
        }
        rows.append(
            HEAD
            | {"video": os.path.relpath(question.path.resolve(), path.parent.resolve())}
            | {"question": question.text, "answer": question.answer}
            | {"start": start, "end": None if end == math.inf else end, "parsed": parsed}
        )
    write_lines(path, rows)


def is_prepared(path: Path) -> bool:
    """Whether `write_prepared` wrote this file."""
    opening = json.dumps({"format": HEAD["format"]}).removesuffix("}").encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def read_prepared(path: Path) -> Iterator[Question]:
    """Read the questions back."""

    def convert(row: Json) -> Question:
        check_version(row, FORMAT_VERSION, path)
        parsed = {field.name: row["parsed"][field.name] for field in fields(Question) if field.name in row["parsed"]}
        parsed["choices"] = tuple(parsed["choices"])
        return Question(
            **parsed,
            path=(path.parent / row["video"]).resolve(),
            text=row["question"],
            answer=row["answer"],
            span=(row["start"], row.get("end", math.inf)) if "start" in row else None,
        )

    return each_row(read_journal(path), path, convert)

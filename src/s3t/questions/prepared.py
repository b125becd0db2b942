"""Storing questions that have been read once, so that they come back exactly, whatever layout they came from."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from s3t.messages import S3TError
from s3t.questions.question import Question
from s3t.storage.files import Json, write_lines
from s3t.storage.text import check_version, read_journal

FORMAT_VERSION = 1
HEAD = {"format": "s3t questions", "format_version": FORMAT_VERSION}


def write_prepared(path: Path, questions: Sequence[Question]) -> None:
    """Write JSON Lines with a question file's usual columns, and the rest of each question under `parsed`."""
    write_lines(path, [_as_row(question, path.parent.resolve()) for question in questions])


def _as_row(question: Question, folder: Path) -> Json:
    start, end = question.span or (None, None)
    in_columns = ("path", "text", "answer", "span")
    return HEAD | {
        "video": os.path.relpath(question.path.resolve(), folder),
        "question": question.text,
        "answer": question.answer,
        "start": start,
        "end": None if end == math.inf else end,
        "parsed": {key: value for key, value in asdict(question).items() if key not in in_columns},
    }


def is_prepared(path: Path) -> bool:
    """Whether `write_prepared` wrote this file."""
    opening = json.dumps({"format": HEAD["format"]}).removesuffix("}").encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def read_prepared(path: Path) -> Iterator[Question]:
    for number, row in enumerate(read_journal(path), 1):
        check_version(row, FORMAT_VERSION, path)
        try:
            parsed = {each.name: row["parsed"][each.name] for each in fields(Question) if each.name in row["parsed"]}
            parsed["choices"] = tuple(parsed["choices"])
            end = math.inf if row.get("end") is None else row["end"]
            span = None if row.get("start") is None else (row["start"], end)
            video = (path.parent / row["video"]).resolve()
            yield Question(**parsed, path=video, text=row["question"], answer=row["answer"], span=span)
        except (KeyError, TypeError) as error:
            raise S3TError(f"{path}, line {number} is damaged ({error}). Restore it from a copy.") from None

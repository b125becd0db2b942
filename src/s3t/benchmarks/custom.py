"""The user's own questions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from s3t import log
from s3t.benchmarks.base import LETTERS, ROOM_TO_FINISH, Benchmark, Question, find_file
from s3t.benchmarks.columns import Columns, QuestionSheet
from s3t.benchmarks.extraction import VERSION
from s3t.benchmarks.keys import free_answer
from s3t.benchmarks.options import Options, take_options
from s3t.benchmarks.prepared import is_prepared, read_prepared
from s3t.errors import S3TError
from s3t.storage.tables import Row
from s3t.video.listfile import entry_of

FIRST_LIMIT = 64  # of new tokens, in folders that earlier releases began
WANTED = {"number": "a single number", "yes or no": "yes or no", "text": "a word or a short phrase"}


class Custom(Benchmark):
    """A sheet with the columns video, question and answer, and perhaps choices."""

    name = "custom"
    protocol = "s3t's prompt and extraction; exact match"
    extraction = VERSION
    max_new_tokens = ROOM_TO_FINISH
    completes_answers = True
    required: tuple[str, ...] = ("video", "question", "answer")

    def __init__(self, columns: Columns | None = None) -> None:
        self.columns = columns or {}

    def with_columns(self, columns: Columns | None) -> Self:
        """A reader that takes these columns for these roles."""
        return type(self)(columns)

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        """A row that could be misread is refused, with its place."""
        file = find_file(data, *(f"questions.{ending}" for ending in ("csv", "tsv", "json", "jsonl")))
        if is_prepared(file):
            yield from read_prepared(file)
            return
        sheet = QuestionSheet(file, self.required, self.columns)
        rows: list[tuple[Row, Options | None]] = []
        groups: list[dict[str, str]] = []
        option_keys: set[str] = set()
        for written in sheet.rows:
            with written.blamed():
                row = sheet.resolve(written)
                keys = set(row.cells)
                rows.append((row, take_options(row.cells)))
                option_keys |= keys.difference(row.cells)
                groups.append(sheet.groups(written, row))
        log.info("%s", sheet.describe(option_keys, groups))
        first_index = _first_index([(row, options) for row, options in rows if options and "answer" in row.cells])
        for (row, options), own_groups in zip(rows, groups, strict=True):
            with row.blamed():
                yield _question(row, options, first_index, own_groups, file.parent)

    def identify(self, question: Question) -> tuple[object, ...]:
        """With its window, if it has one."""
        return *super().identify(question), *(question.span or ())

    def extract(self, question: Question, response: str) -> str | None:
        """A letter, a number, yes or no, or words, according to what the prompt asked for."""
        return self.own_reading(question, response)


class Unanswered(Custom):
    """A sheet for `s3t predict`, in which the answers may be missing."""

    required = ("video", "question")


def _index(row: Row) -> int | None:
    match = re.fullmatch(r"(\d{1,2})(?:[.,]0+)?", str(row.cells["answer"]))
    return int(match[1]) if match else None


def _first_index(rows: Sequence[tuple[Row, Options]]) -> int | None:
    """0 or 1, if the answers are the options' numbers. A 0 shows the one, and a last option's number the other."""
    indexed = [(row, options, index) for row, options in rows if (index := _index(row)) is not None]
    as_text = []
    for row, options, index in indexed:
        with row.blamed():
            as_text.append(options.named_by(str(index)))
    if all(as_text):
        return None
    fitting = [first for first in (0, 1) if all(options.at(index - first) for _, options, index in indexed)]
    fitting = [first for first in fitting if len(fitting) == 1 or first == indexed[0][1].first_index] or fitting
    row, _, index = indexed[as_text.index(None)]
    advice = "Write each answer as its option's letter or text."
    if len(fitting) > 1:
        raise S3TError(f"{row.place}: the answer '{index}' could count the options from 0 or from 1. {advice}")
    for (row, options, index), letter in zip(indexed, as_text, strict=True):
        if fitting and letter not in (None, options.at(index - fitting[0])):
            raise S3TError(f"{row.place}: the answer '{index}' could be an option's text or its number. {advice}")
    return fitting[0] if fitting else None


def _question(
    row: Row, options: Options | None, first_index: int | None, groups: dict[str, str], root: Path
) -> Question:
    clip, text = entry_of(row, root), str(row.cells["question"]).replace("\N{NO-BREAK SPACE}", " ")
    answer = _right_letter(row, options, first_index) if options else ""
    if not options and "answer" in row.cells:
        answer = str(row.unambiguous("answer"))
    blank = Question(clip.name, clip.path, "", "", "", "", span=clip.span, fps=clip.fps, groups=groups)
    question = worded(blank, text, options.texts if options else (), answer)
    return replace(question, task=groups.get("task", question.form))


def worded(question: Question, text: str, choices: tuple[str, ...], answer: str) -> Question:
    """The question with this text, and with a sheet's prompt for it. Among `choices`, the answer is a letter."""
    if choices:
        text += "".join(f"\n({letter}) {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
        form = f"{len(choices)} choices"
    else:
        answer, form = free_answer(answer, text)
    wanted = WANTED.get(form, "the option's letter")
    prompt = f"{text}\nAnswer with {wanted} only."
    return replace(question, text=text, prompt=prompt, form=form, answer=answer, choices=choices)


def _right_letter(row: Row, options: Options, first_index: int | None) -> str:
    if "answer" not in row.cells:
        return ""
    answer, index = str(row.cells["answer"]), _index(row)
    letter = options.named_by(answer) if first_index is None or index is None else options.at(index - first_index)
    if letter is None:
        raise ValueError(f"the answer '{answer}' is neither one of the choices nor the letter of one")
    return letter

"""The user's own questions."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from s3t.benchmarks.base import LETTERS, Benchmark, Question, find_file
from s3t.benchmarks.extraction import VERSION, words
from s3t.benchmarks.numerals import number
from s3t.benchmarks.options import NAMES, Options, take_options
from s3t.errors import S3TError
from s3t.storage.tables import Row, Sheet
from s3t.video.listfile import entry_of
from s3t.video.times import WINDOW_COLUMNS

REQUIRED = ("video", "question", "answer")
ALIASES = {"video_path": "video", "video_file": "video"} | dict.fromkeys(NAMES, "choices") | WINDOW_COLUMNS
NOT_GROUPS = {*REQUIRED, "id", "index", "fps", "start", "end"}
YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
WANTED = {"number": "a single number", "yes or no": "yes or no", "text": "a word or a short phrase"}
# Where the answer doesn't settle it, a question's wording tells what to ask for.
OPENINGS = {
    "number": r"(.* )?(how many|how often|what is the (total )?number)\b",
    "yes or no": r"(is|are|was|were|do|does|did|has|have|had|can|could|will|would)\b(?!.* or )",
    "text": "",
}


class Custom(Benchmark):
    """A sheet with the columns video, question and answer, and perhaps choices."""

    name = "custom"
    protocol = "s3t's prompt and extraction; exact match"
    extraction = VERSION
    max_new_tokens = 64
    required: tuple[str, ...] = REQUIRED

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        """A row that could be misread is refused, with its place."""
        file, rows = find_file(data, *(f"questions.{ending}" for ending in ("csv", "tsv", "json", "jsonl"))), []
        for row in Sheet(file, ALIASES).rows(self.required):
            with _blaming(row):
                if missing := [name for name in self.required if name not in row.cells]:
                    raise ValueError(f"'{missing[0]}' is empty or missing")
                if nested := [name for name in ("question", "answer") if isinstance(row.cells.get(name), list | dict)]:
                    raise ValueError(f"'{nested[0]}' must be one value, not a list or an object")
                rows.append((row, take_options(row.cells)))
        first_index = _first_index([(row, options) for row, options in rows if options and "answer" in row.cells])
        for row, options in rows:
            with _blaming(row):
                yield _question(row, options, first_index, file.parent)

    def identify(self, question: Question) -> tuple[object, ...]:
        """With its window, if it has one."""
        return *super().identify(question), *(question.span or ())

    def extract(self, question: Question, response: str) -> str | None:
        """A letter, a number, yes or no, or words, according to what the prompt asked for."""
        return self.own_reading(question, response)


class Unanswered(Custom):
    """A sheet for `s3t predict`, in which the answers may be missing."""

    required = ("video", "question")


@contextmanager
def _blaming(row: Row) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise S3TError(f"{row.place}: {error}.") from None


def _index(row: Row) -> int | None:
    match = re.fullmatch(r"(\d{1,2})(?:[.,]0+)?", str(row.cells["answer"]))
    return int(match[1]) if match else None


def _first_index(rows: Sequence[tuple[Row, Options]]) -> int | None:
    """0 or 1, if the answers are the options' numbers. A 0 shows the one, and a last option's number the other."""
    indexed = [(row, options, index) for row, options in rows if (index := _index(row)) is not None]
    as_text = []
    for row, options, index in indexed:
        with _blaming(row):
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


def _question(row: Row, options: Options | None, first_index: int | None, root: Path) -> Question:
    clip, text = entry_of(row, root), str(row.cells["question"]).replace("\N{NO-BREAK SPACE}", " ")
    if options:
        text += "".join(f"\n({letter}) {choice}" for letter, choice in zip(LETTERS, options.texts, strict=False))
        answer, form = _right_letter(row, options, first_index), f"{len(options.texts)} choices"
    else:
        answer, form = _free_answer(str(row.unambiguous("answer") if "answer" in row.cells else ""), text)
    wanted = WANTED.get(form, "the option's letter")
    cells = ((name, cell) for name, cell in row.cells.items() if not isinstance(cell, list | dict))
    groups = {name: str(cell) for name, cell in cells if name not in NOT_GROUPS}
    return Question(
        video=clip.name,
        path=clip.path,
        span=clip.span,
        fps=clip.fps,
        text=text,
        prompt=f"{text}\nAnswer with {wanted} only.",
        form=form,
        answer=answer,
        task=groups.get("task", form),
        choices=options.texts if options else (),
        groups=groups,
    )


def _right_letter(row: Row, options: Options, first_index: int | None) -> str:
    if "answer" not in row.cells:
        return ""
    answer, index = str(row.cells["answer"]), _index(row)
    letter = options.named_by(answer) if first_index is None or index is None else options.at(index - first_index)
    if letter is None:
        raise ValueError(f"the answer '{answer}' is neither one of the choices nor the letter of one")
    return letter


def _free_answer(given: str, question: str) -> tuple[str, str]:
    """The answer in the form that extraction gives, and that form's name."""
    asked_for = next(form for form, opening in OPENINGS.items() if re.match(opening, words(question)))
    value = number(re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", given.replace("−", "-")))
    if not given:
        return "", asked_for
    # "None" is a number only where one is asked for, and "3/4" may be a date or a score.
    if value is not None and (asked_for == "number" or not re.fullmatch(r"(?i)none|(a )?half|\d+/\d+", given)):
        return value, "number"
    if words(given) in YES_NO:
        return YES_NO[words(given)], "yes or no"
    return words(given), "text"

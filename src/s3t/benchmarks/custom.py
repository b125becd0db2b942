"""The user's own questions."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from s3t.benchmarks.base import LETTERS, Benchmark, Question, find_file, first_match
from s3t.benchmarks.extraction import chosen_letter, number, stated_number, words
from s3t.errors import S3TError
from s3t.storage.tables import Row, Sheet
from s3t.video.listfile import COLUMNS, entry_of

REQUIRED = ("video", "question", "answer")
ALIASES = {"options": "choices"} | {
    k: v for k, v in COLUMNS.items() if v != "video" or k in ("video_path", "video_file")
}
NOT_GROUPS = {*REQUIRED, "choices", "id", "index", "fps", "start", "end"}
YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
WANTED = {"number": "a single number", "yes or no": "yes or no", "text": "a word or a short phrase"}
# Without an answer to go by, a question's wording tells what to ask for.
OPENINGS = {
    "number": r"(.* )?(how many|how often|what is the (total )?number)\b",
    "yes or no": r"(is|are|was|were|do|does|did|has|have|had|can|could|will|would)\b(?!.* or )",
    "text": "",
}


class Custom(Benchmark):
    """A sheet with the columns video, question and answer, and perhaps choices."""

    name = "custom"
    protocol = "s3t's prompt and extraction; exact match"
    max_new_tokens = 64
    required: tuple[str, ...] = REQUIRED

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        """A row that could be misread is refused, with its place."""
        file = find_file(data, *(f"questions.{ending}" for ending in ("csv", "tsv", "json", "jsonl")))
        for row in Sheet(file, ALIASES).rows(self.required):
            try:
                if missing := [name for name in self.required if name not in row.cells]:
                    raise ValueError(f"'{missing[0]}' is empty or missing")
                yield _question(row, file.parent)
            except ValueError as error:
                raise S3TError(f"{row.place}: {error}.") from None

    def identify(self, question: Question) -> tuple[object, ...]:
        """With its window, if it has one."""
        return *super().identify(question), *(question.span or ())

    def extract(self, question: Question, response: str) -> str | None:
        """A letter, a number, yes or no, or words, according to what the prompt asked for."""
        if question.choices:
            return chosen_letter(response, question.choices)
        if question.form == "number":
            return stated_number(response)
        said = words(response)
        if question.form == "yes or no":
            return YES_NO.get(first_match(said, r"\b(yes|no|true|false)\b") or "")
        stated = re.sub(r"^(it is|it s|they are|(final )?answer( is)?) ((a|an|the) )?", "", said)
        return stated or None


class Unanswered(Custom):
    """A sheet for `s3t predict`, in which the answers may be missing."""

    required = ("video", "question")


def _question(source: Row, root: Path) -> Question:
    row, clip = source.cells, entry_of(source, root)
    if nested := [name for name in REQUIRED if isinstance(row.get(name), list | dict)]:
        raise ValueError(f"'{nested[0]}' must be one value, not a list or an object")
    text, given = str(row["question"]), str(row.get("answer", ""))
    text, choices = text.replace("\N{NO-BREAK SPACE}", " "), _choices(row.get("choices", []))
    if choices:
        text += "\n" + "\n".join(f"({letter}) {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
        answer, kind = given and _right_letter(given, choices), f"{len(choices)} choices"
    elif not given:
        answer, kind = "", next(form for form, opening in OPENINGS.items() if re.match(opening, words(text)))
    elif (value := _number(given)) is not None:
        answer, kind = value, "number"
    elif words(given) in YES_NO:
        answer, kind = YES_NO[words(given)], "yes or no"
    else:
        answer, kind = words(given), "text"
    wanted = WANTED.get(kind, "the option's letter")
    groups = {
        name: str(cell) for name, cell in row.items() if name not in NOT_GROUPS and not isinstance(cell, list | dict)
    }
    return Question(
        video=clip.name,
        path=clip.path,
        text=text,
        prompt=f"{text}\nAnswer with {wanted} only.",
        form=kind,
        span=clip.span,
        answer=answer,
        task=groups.get("task", kind),
        choices=tuple(choices),
        groups=groups,
        fps=clip.fps,
    )


def _number(text: str) -> str | None:
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"'{text}' could have a decimal comma or a thousands separator; write it without the comma")
    return number(re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", text.replace("−", "-")))


def _choices(cell: object) -> list[str]:
    if isinstance(cell, str) and cell.startswith("["):
        for parse in (json.loads, ast.literal_eval):  # pandas writes lists as Python does
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                cell = parse(str(cell)) if isinstance(cell, str) else cell
    if isinstance(cell, dict):
        cell = list(cell.values())
    if not isinstance(cell, list):
        text = str(cell)
        cell = text.split(next((mark for mark in "|\n;" if mark in text), ","))
    choices = [str(choice).strip() for choice in cell if str(choice).strip()]
    labels = [re.match(rf"\(?{key}[.):]\s+(.+)", choice) for key, choice in zip(LETTERS, choices, strict=False)]
    if len(choices) == 1 or len(choices) > len(LETTERS):
        raise ValueError(f"choices needs 2 to {len(LETTERS)} options, separated by |")
    return [label[1] for label in labels if label] if all(labels) else choices


def _right_letter(answer: str, choices: Sequence[str]) -> str:
    options = dict(zip(LETTERS, choices, strict=False))
    exact = [key for key, choice in options.items() if choice == answer]
    meant = _number(answer) or words(answer)
    by_text = exact or [key for key, choice in options.items() if (number(choice) or words(choice)) == meant]
    written = (first_match(answer, r"\A\(?([A-Za-z])(?:[.)]?\Z|[.):]\s)") or "").upper()
    by_letter = [written] if written in options and (len(answer) <= 3 or not by_text) else []
    if len(readings := {*by_text, *by_letter}) > 1:
        raise ValueError(f"the answer '{answer}' could mean option {' or '.join(sorted(readings))}; reword the options")
    if not readings:
        raise ValueError(f"the answer '{answer}' is neither one of the choices nor the letter of one")
    return readings.pop()

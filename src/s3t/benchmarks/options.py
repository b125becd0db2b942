"""A question's options, wherever a sheet keeps them. Mistakes raise `ValueError`."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from s3t.benchmarks.base import LETTERS, first_match
from s3t.benchmarks.extraction import words
from s3t.benchmarks.numerals import number
from s3t.storage.files import Json

NAMES = ("options", "candidates", "alternatives", "answer_options", "answer_choices", "possible_answers")
COLUMN = re.compile(r"((?:answer_?)?(?:option|choice|candidate|opt)|answer|ans|a|)_?\(?([a-j]|\d\d?)\)?")
LABELLED = re.compile(r"\(?([A-Za-z])[.):]\s+(.+)", re.DOTALL)
INLINE_LABEL = re.compile(r"(?:(?<=[\s,;?:])|\A)(?:\(([A-Ja-j])\)|([A-J])(?:[.):]| =)(?=\s)|([a-j])\))\s*")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


@dataclass(frozen=True)
class Options:
    """Each under the letter of its place in the sheet. An empty place has none, so the rest keep theirs."""

    by_letter: dict[str, str]
    first_index: int | None = None
    """0 or 1, where the sheet numbers them."""

    @property
    def texts(self) -> tuple[str, ...]:
        """In order, as the prompt letters them."""
        return tuple(self.by_letter.values())

    def named_by(self, answer: str) -> str | None:
        """The prompt's letter for an answer that is an option's text, or its letter in the sheet."""
        exact = [key for key, text in self.by_letter.items() if text == answer]
        meant = _meaning(answer)
        by_text = exact or [key for key, text in self.by_letter.items() if _meaning(text) == meant]
        written = (first_match(answer, r"\A(?i:option )?\(?([A-Za-z])(?:[.)]?\Z|[.):]\s)") or "").upper()
        by_letter = [written] if written in self.by_letter and (len(answer) <= 3 or not by_text) else []
        if len(readings := {*by_text, *by_letter}) > 1:
            raise ValueError(
                f"the answer '{answer}' could mean option {' or '.join(sorted(readings))}; reword the options"
            )
        return self._in_prompt(readings.pop()) if readings else None

    def at(self, place: int) -> str | None:
        """The prompt's letter for the option at this place in the sheet, from 0."""
        is_there = 0 <= place < len(LETTERS) and LETTERS[place] in self.by_letter
        return self._in_prompt(LETTERS[place]) if is_there else None

    def _in_prompt(self, letter: str) -> str:
        return LETTERS[list(self.by_letter).index(letter)]


def _meaning(text: str) -> str:
    return number(re.sub(r"^([-+]?\d+),(\d\d?)$", r"\1.\2", text)) or words(text)


def take_options(cells: Json) -> Options | None:
    """From a row's cells, out of which they are removed. Options inside the question are cut out of its text."""
    columns: dict[str, dict[str, str]] = {}
    for name in cells:
        if (match := COLUMN.fullmatch(name)) and not isinstance(cells[name], list | dict):
            columns.setdefault(f"{match[1]} {match[2].isdecimal()}", {})[match[2]] = name
    stem, inline = _inline(str(cells["question"]))
    if "choices" in cells:
        options = _from_cell(cells.pop("choices"))
    elif (names := max(columns.values(), key=len, default={})) and len(names) > 1:
        options = _keyed({key: cells.pop(name) for key, name in names.items()})
    elif inline and _is_meant(inline, cells):
        cells["question"] = stem
        return _lettered(inline.items())
    else:
        _check_none_is_overlooked(cells)
        return None
    listed, own = ([words(text) for text in texts] for texts in (inline.values(), options.texts))
    if listed != own and sorted(listed) == sorted(own):
        raise ValueError("the question lists the row's options in another order. Keep one list")
    return options


def _is_meant(inline: dict[str, str], cells: Json) -> bool:
    """Labels within a line may be part of the question, as in "Does it go from (A) the table to (B) the sink?"."""
    answer, is_list = str(cells.get("answer", "A")), re.search(r"\n\W*[Bb][.):]", str(cells["question"]))
    return bool(is_list or re.fullmatch("[A-Za-z]", answer) or Options(inline).named_by(answer))


def _check_none_is_overlooked(cells: Json) -> None:
    answer = str(cells.get("answer", ""))
    for name, cell in cells.items():
        is_list = isinstance(cell, list | dict) or bool(re.match(r"\[.*\]$|[^|]*\|", str(cell)))
        is_telling = re.search("option|choice|candidate|distractor", name) and not re.search(
            "_?(type|count|id)s?$", name
        )
        is_meant = is_list and (re.fullmatch("[A-Ja-j]", answer) or (isinstance(cell, list) and answer in cell))
        if name not in ("video", "question", "answer") and (is_meant or (is_telling and (is_list or "distr" in name))):
            raise ValueError(
                f"'{name}' seems to hold options. Put them all in a column called choices, or pass --column"
                " choices=NAME or --column group=NAME"
            )


def _inline(text: str) -> tuple[str, dict[str, str]]:
    """The text before the options, and those: labels that run A, B and so on."""
    labels: list[re.Match[str]] = []
    for match in INLINE_LABEL.finditer(text):
        letter = "".join(filter(None, match.groups())).upper()
        if letter == LETTERS[len(labels)] or (letter == "A" and len(labels) == 1):
            labels[LETTERS.index(letter) :] = [match]
    if len(labels) < 2:
        return text, {}
    last, _, after = text[labels[-1].end() :].partition("\n")  # an instruction may follow
    found = [*(text[one.end() : other.start()] for one, other in pairwise(labels)), last]
    stem = re.sub(r"(?i)\b(options|choices):\s*\Z", "", text[: labels[0].start()]).strip()
    texts = (re.sub(r"[\s,;|]*(\bor)?\s*\Z", "", each.strip()[-1000:]) for each in found)
    return f"{stem}\n{after}".strip(), dict(zip(LETTERS, texts, strict=False))


def _from_cell(cell: object) -> Options:
    if isinstance(cell, str):
        cell = _parsed(cell)
    if isinstance(cell, dict):
        return _keyed(cell)
    if not isinstance(cell, list | tuple) or any(isinstance(each, list | dict) for each in cell):
        raise ValueError(f"choices needs 2 to {len(LETTERS)} options as plain text, separated by |")
    texts = ["" if each is None else str(each).strip() for each in cell]
    labels = [LABELLED.fullmatch(text) for text in texts if text]
    lettered = {label[1].upper(): label[2] for label in labels if label}
    if len(lettered) == len(labels) and set(lettered) <= set(LETTERS[: len(texts) + 1]):
        return _lettered(lettered.items())
    if len(texts) > len(LETTERS):
        raise ValueError(f"choices needs 2 to {len(LETTERS)} options, separated by |")
    return _lettered(zip(LETTERS, texts, strict=False))


def _parsed(text: str) -> object:
    """A list as JSON, Python or NumPy writes it, or as people do."""
    if text[0] + text[-1] in ("[]", "{}", "()"):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            if text[0] == "[" and not QUOTED.sub("", text[1:-1]).strip():  # NumPy's has no commas
                return [ast.literal_eval(each) for each in QUOTED.findall(text)]
            with suppress(ValueError):
                return json.loads(text)
            return ast.literal_eval(text)
    if text[0] + text[-1] == "[]":
        text = re.sub(r"(?<=[\d.])\s+(?=[-\d])", ",", text[1:-1].strip())
    stem, inline = _inline(text)
    if inline and not stem and "|" not in text:
        return inline
    return text.split(next((mark for mark in "|\n;" if mark in text), ","))


def _keyed(cell: Json) -> Options:
    """By letters or numbers, in any order."""
    keys = [re.sub(r"(?i)^(option|choice)|[\W_]", "", str(key)).upper() for key in cell]
    if len(set(keys)) == len(keys) and all(key.isdecimal() and int(key) < len(LETTERS) for key in keys):
        first = min(1, *map(int, keys))
        return _lettered(zip((LETTERS[int(key) - first] for key in keys), cell.values(), strict=True), first)
    if len(set(keys)) == len(keys) and all(len(key) == 1 and key in LETTERS for key in keys):
        return _lettered(zip(keys, cell.values(), strict=True))
    return _from_cell(list(cell.values()))


def _lettered(pairs: Iterable[tuple[str, object]], first_index: int | None = None) -> Options:
    texts = {key: str(text).strip() for key, text in sorted(pairs, key=lambda pair: pair[0]) if text is not None}
    if len(kept := {key: text for key, text in texts.items() if text}) < 2:
        raise ValueError(f"choices needs 2 to {len(LETTERS)} options, separated by |")
    labels = {key: LABELLED.fullmatch(text) for key, text in kept.items()}
    if all(label and label[1].upper() == key for key, label in labels.items()):
        kept = {key: label[2] for key, label in labels.items() if label}
    return Options(kept, first_index)

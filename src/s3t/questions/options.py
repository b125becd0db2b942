"""A question's options, wherever a sheet keeps them. Mistakes raise `ValueError`."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from s3t.questions.numerals import number
from s3t.questions.question import LETTERS
from s3t.questions.text import words
from s3t.storage.files import Json
from s3t.tables.nesting import by_field
from s3t.tables.roles import parts_of_choices

MAX_INLINE_OPTION = 1000  # characters
LABEL_WORD = "(?:Option|Choice|Caption|Sentence|Statement|Description)"
LABELLED = re.compile(rf"(?:{LABEL_WORD} )?\(?([A-Za-z])[.):]\s+(.+)", re.DOTALL)
INLINE_LABEL = re.compile(
    r"(?:(?<=[\s,;?:])|\A)(?:"
    rf"(?i:{LABEL_WORD}) ([A-J1-9])[.):]"  # Option 1:
    r"|(?<=\n)[A-Z][a-z]+ ([A-J]):"  # any word before the letter, on a line of its own
    r"|\(([A-Ja-j])\)|([A-J])(?:[.):]| =)(?=\s)|([a-j])\)"  # (A), A. and a)
    r")\s*"
)
ENDS_A_LABEL = re.compile("(?s)[.):=].")  # a quick test, which most questions fail
ANSWER_LABEL = re.compile(
    rf"(?:(?i:{LABEL_WORD}) \(?([A-Za-z1-9])"  # Option 1
    r"|[A-Z][a-z]+ ([A-J])(?=:)"  # Clip A:
    r"|\(?([A-Za-z]))"  # (A) or A
    r"(?:[.)]?\Z|[.):]\s)"  # and then nothing, or a mark and the option's text
)
WRITTEN_LIST = re.compile(r"\[.*\]$|[^|]*\|")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


@dataclass(frozen=True)
class Options:
    """Each under the letter of its place in the sheet. An empty place has none, so the rest keep theirs."""

    by_letter: dict[str, str]
    first_index: int | None = None
    """0 or 1, where the sheet numbers them."""
    is_numbered_in_text: bool = False

    @property
    def texts(self) -> tuple[str, ...]:
        """The options' texts, in the order in which the prompt letters them."""
        return tuple(self.by_letter.values())

    def named_by(self, answer: str) -> str | None:
        """The prompt's letter for an answer that is an option's text, or its label in the sheet."""
        by_text = [letter for letter, text in self.by_letter.items() if text == answer]
        if not by_text:
            meaning = _as_number if answer.isdecimal() else _meaning
            by_text = [letter for letter, text in self.by_letter.items() if meaning(text) == meaning(answer)]
        label = ANSWER_LABEL.match(answer)
        letter = _letter_of(label) if label else ""
        is_bare_label = len(answer) <= len("(A)")
        readings = by_text
        if letter in self.by_letter and (is_bare_label or not by_text):  # "A. Smith" may be an option's whole text
            readings = sorted({letter, *by_text})
        if len({self.by_letter[each] for each in readings}) > 1:
            raise ValueError(f"the answer '{answer}' could mean option {' or '.join(readings)}; reword the options")
        return self._in_prompt(readings[0]) if readings else None

    def at(self, index: int) -> str | None:
        """The prompt's letter for the option at this place in the sheet, from 0."""
        is_there = 0 <= index < len(LETTERS) and LETTERS[index] in self.by_letter
        return self._in_prompt(LETTERS[index]) if is_there else None

    def _in_prompt(self, letter: str) -> str:
        return LETTERS[list(self.by_letter).index(letter)]


@lru_cache(maxsize=4096)
def _meaning(text: str) -> str:
    return _as_number(text) or words(text)


@lru_cache(maxsize=4096)
def _as_number(text: str) -> str | None:
    return number(re.sub(r"^([-+]?\d+),(\d\d?)$", r"\1.\2", text).removesuffix("."))


def _letter_of(label: re.Match[str]) -> str:
    written = "".join(filter(None, label.groups())).upper()
    return LETTERS[int(written) - 1] if written.isdecimal() else written


def find_options(question: str, cell: object, answer: str) -> tuple[str, Options | None]:
    """The question's text and its options: those in `cell`, or else those in the text, which are cut out of it."""
    stem, inline = _inline(question)
    options = None if cell is None else _from_cell(cell)
    if options is None and inline and _are_meant(inline, question, answer):
        is_numbered = bool(re.search(rf"(?i){LABEL_WORD} 1[.):]", question))
        options = _lettered(inline.items())
        return stem, options and replace(options, is_numbered_in_text=is_numbered)
    if options and inline:
        listed = [words(text) for text in inline.values()]
        own = [words(text) for text in options.texts]
        if listed != own and sorted(listed) == sorted(own):
            raise ValueError("the question lists the row's options in another order. Keep one list")
    return question, options


def _are_meant(inline: dict[str, str], question: str, answer: str) -> bool:
    """Labels within a line may be part of the question, as in "Does it go from (A) the table to (B) the sink?"."""
    is_list = re.search(rf"\n\W*(?:[Bb]|(?i:{LABEL_WORD}) [B2])[.):]", question)
    return bool(is_list or re.fullmatch("[A-Za-z]?", answer) or Options(inline).named_by(answer))


def seems_to_hold_options(name: str, cells_and_answers: Sequence[tuple[object, str]]) -> bool:
    """Whether a column that has no role looks like options in most of these rows, which have none."""
    is_named_so = re.search("option|choice|candidate|distractor", name) and not re.search("(type|count|id)s?$", name)
    suspects = 0
    for cell, answer in cells_and_answers:
        is_list = len(cell) > 1 if isinstance(cell, list) else WRITTEN_LIST.match(str(cell))
        if is_list or (is_named_so and "distractor" in name):
            holds_the_answer = isinstance(cell, list) and answer in cell
            suspects += bool(is_named_so or holds_the_answer or re.fullmatch("[A-Ja-j]", answer))
    return suspects > len(cells_and_answers) / 2


def _inline(text: str) -> tuple[str, dict[str, str]]:
    """The text without the options, and those: labels that run A, B and so on."""
    labels: list[re.Match[str]] = []
    for label in INLINE_LABEL.finditer(text) if ENDS_A_LABEL.search(text) else ():
        letter = _letter_of(label)
        if letter == LETTERS[len(labels)]:
            labels.append(label)
        elif letter == "A" and len(labels) == 1:  # the first A was a part of the question
            labels = [label]
    if len(labels) < 2:
        return text, {}

    stem = re.sub(r"(?i)\b(options|choices):\s*\Z", "", text[: labels[0].start()]).strip()
    between_labels = [text[one.end() : other.start()] for one, other in pairwise(labels)]
    last_option, _, instruction = text[labels[-1].end() :].partition("\n")
    texts = [_without_joiner(each) for each in (*between_labels, last_option)]
    return f"{stem}\n{instruction}".strip(), dict(zip(LETTERS, texts, strict=False))


def _without_joiner(option: str) -> str:
    """Without the comma or the "or" that led to the next option."""
    return re.sub(r"[\s,;|]*(\bor)?\s*\Z", "", option.strip()[-MAX_INLINE_OPTION:])


def _from_cell(cell: object) -> Options | None:
    if isinstance(cell, str):
        cell = _parsed(cell)
    if isinstance(cell, list) and cell and all(isinstance(each, dict) for each in cell):  # JSON inside a cell
        fields = by_field(cell)
        parts = {role: fields[name] for name, role in parts_of_choices(list(fields)).items()}
        cell = with_labels(parts.get("choices"), parts.get("labels"))
    if isinstance(cell, dict):
        return _keyed(cell)
    if not isinstance(cell, list | tuple) or any(isinstance(each, list | dict) for each in cell):
        raise ValueError(f"choices needs 2 to {len(LETTERS)} options as plain text, separated by |")
    texts = ["" if each is None else str(each).strip() for each in cell]
    labels = [LABELLED.fullmatch(text) for text in texts if text]
    lettered = {label[1].upper(): label[2] for label in labels if label}
    each_has_its_own_letter = len(lettered) == len(labels)
    if each_has_its_own_letter and set(lettered) <= set(LETTERS[: len(texts) + 1]):
        return _lettered(lettered.items())
    if len(texts) > len(LETTERS):
        raise ValueError(f"choices needs 2 to {len(LETTERS)} options, separated by |")
    return _lettered(zip(LETTERS, texts, strict=False))


def with_labels(options: object, labels: object) -> object:
    """A list of options by their labels, if each has its own."""
    if isinstance(options, list) and isinstance(labels, list) and len(set(map(str, labels))) == len(options):
        return dict(zip(map(str, labels), options, strict=False))
    return options


def _parsed(text: str) -> object:
    """A list as JSON, Python or NumPy writes it, or as people do."""
    brackets = text[0] + text[-1]
    if brackets in ("[]", "{}", "()"):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return _literal(text)
    if brackets == "[]":  # without quotes, as in [red, green] or NumPy's [1 2]
        text = re.sub(r"(?<=[\d.])\s+(?=[-\d])", ",", text[1:-1].strip())
    stem, inline = _inline(text)
    if inline and not stem and "|" not in text:
        return inline
    separator = next((mark for mark in "|\n;" if mark in text), ",")
    return text.split(separator)


def _literal(text: str) -> object:
    between_strings = QUOTED.sub("", text[1:-1]).strip()
    if text[0] == "[" and not between_strings:  # NumPy writes no commas
        return [ast.literal_eval(each) for each in QUOTED.findall(text)]
    with suppress(ValueError):
        return json.loads(text)
    return ast.literal_eval(text)


def _keyed(cell: Json) -> Options | None:
    """Options that are keyed by letters or numbers, in any order."""
    if any(isinstance(text, list | dict) for text in cell.values()):
        raise ValueError("each option must be plain text")
    keys = [re.sub(r"(?i)^(option|choice)|[\W_]", "", str(key)).upper() for key in cell]
    are_distinct = len(set(keys)) == len(keys)
    if are_distinct and all(key.isdecimal() and int(key) < len(LETTERS) for key in keys):
        first_index = min(1, *map(int, keys))
        letters = [LETTERS[int(key) - first_index] for key in keys]
        return _lettered(zip(letters, cell.values(), strict=True), first_index)
    if are_distinct and all(len(key) == 1 and key in LETTERS for key in keys):
        return _lettered(zip(keys, cell.values(), strict=True))
    return _from_cell(list(cell.values()))


def _lettered(pairs: Iterable[tuple[str, object]], first_index: int | None = None) -> Options | None:
    """From each option's letter and text. Empty ones are dropped, and so are labels that repeat the letters."""
    in_order = sorted(pairs, key=lambda pair: pair[0])
    texts = {key: str(text).strip() for key, text in in_order if text is not None}
    kept = {key: text for key, text in texts.items() if text}
    if not kept:
        return None  # an open question
    if len(kept) < 2:
        raise ValueError(f"choices needs 2 to {len(LETTERS)} options, separated by |")
    labels = {key: LABELLED.fullmatch(text) for key, text in kept.items()}
    if all(label and label[1].upper() == key for key, label in labels.items()):
        kept = {key: label[2] for key, label in labels.items() if label}
    return Options(kept, first_index)

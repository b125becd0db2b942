"""A question's options, wherever a file keeps them, and which one its answer means. Mistakes raise `ValueError`."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from s3t.questions.question import LETTERS
from s3t.questions.text import number, words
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
JOINER = re.compile(r"[\s,;|]*(\bor)?\s*\Z")  # the comma or the "or" that leads to the next option
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
MALFORMED = f"choices needs 2 to {len(LETTERS)} options as plain text, separated by |"
ADVICE = "Write each answer as its option's letter or text"
LEAST_SHARE = 0.9  # of the rows that a convention must fit. The rest are then broken.
ROWS_THAT_RULE_OUT_CHANCE = 20


class Options(NamedTuple):
    """Each option is under the letter of its place in the file. An empty place has none, so the rest keep theirs."""

    by_letter: dict[str, str]  # empty for an open question
    first_index: int | None = None  # 0 or 1, where the file numbers them
    is_numbered_in_text: bool = False

    def named_by(self, answer: str) -> list[str]:
        """The letters that an answer could mean, as an option's text or as its label."""
        by_text = [letter for letter, text in self.by_letter.items() if text == answer]
        if not by_text:
            meaning = _as_number if answer.isdecimal() else _meaning
            by_text = [letter for letter, text in self.by_letter.items() if meaning(text) == meaning(answer)]
        label = ANSWER_LABEL.match(answer)
        is_bare_label = len(answer) <= len("(A)")  # "A. Smith" may be an option's whole text
        if label and _letter_of(label) in self.by_letter and (is_bare_label or not by_text):
            return sorted({_letter_of(label), *by_text})
        return by_text


class Key:
    """One row's answer, with the options that it could mean as a text, and as a number from 0 and from 1."""

    def __init__(self, answer: str, options: Options, *, is_typed_as_index: bool) -> None:
        self.answer = answer
        self.options = options
        self.is_typed_as_index = is_typed_as_index  # as a JSON number among options that are strings is
        self.as_number: list[str | None] = []
        self.is_a_choice = bool(answer and options.by_letter)
        if self.is_a_choice and (match := re.fullmatch(r"(\d{1,2})(?:[.,]0+)?", answer)):
            answer = str(int(match[1]))
            places = {LETTERS.index(letter): letter for letter in options.by_letter}
            self.as_number = [places.get(int(answer) - first) for first in (0, 1)]
        self.as_text = options.named_by(answer) if self.is_a_choice else []


class Convention:
    """Whether a file's numeric answers are its options' texts or their numbers. That is decided for the whole file."""

    def __init__(self, keys: Sequence[Key], *, is_named_as_index: bool) -> None:
        numeric = [key for key in keys if key.as_number]
        self.has_other_answers = len(numeric) < sum(key.is_a_choice for key in keys)
        fit_as_text = sum(bool(key.as_text) for key in numeric)
        fit_from = [sum(bool(key.as_number[first]) for key in numeric) for first in (0, 1)]
        best_firsts = [first for first in (0, 1) if fit_from[first] == max(fit_from)]

        self.firsts: list[int] = []  # what the options may count from, or nothing if the answers are texts
        self.is_unclear = False  # whether the answers fit as well either way, and would then mean different options
        numbers_fit_best = max(fit_from) > fit_as_text and max(fit_from) >= LEAST_SHARE * len(numeric)
        both_fit = max(fit_from) == fit_as_text >= ROWS_THAT_RULE_OUT_CHANCE
        if is_named_as_index or numbers_fit_best:
            declared = numeric[0].options.first_index if numeric else None  # by options such as {"1": "red"}
            self.firsts = [first for first in best_firsts if first == declared] or best_firsts
        elif both_fit and all(key.is_typed_as_index for key in numeric):
            agree = (all([key.as_number[first]] == key.as_text[:1] for key in numeric) for first in best_firsts)
            self.is_unclear = not any(agree)

    def letter(self, key: Key) -> str:
        """The right option's letter in the prompt, which leaves out the empty options."""
        said = f"the answer '{key.answer}'"
        if not key.as_number or not self.firsts:
            if len({key.options.by_letter[each] for each in key.as_text}) > 1:
                raise ValueError(f"{said} could mean option {' or '.join(key.as_text)}. Reword the options")
            letter = key.as_text[0] if key.as_text else None
            is_ambiguous = self.is_unclear and bool(key.as_number)
        elif len(self.firsts) > 1:
            raise ValueError(f"{said} could count the options from 0 or from 1. {ADVICE}")
        else:
            letter = key.as_number[self.firsts[0]]
            is_ambiguous = self.has_other_answers and any(each != letter for each in key.as_text)
        if is_ambiguous:
            raise ValueError(f"{said} could be an option's text or its number. {ADVICE}, or use a column answer_index")
        if letter is None:
            raise ValueError(f"{said} is neither one of the choices nor the letter of one")
        return LETTERS[list(key.options.by_letter).index(letter)]


@lru_cache(maxsize=4096)
def _meaning(text: str) -> str:
    return _as_number(text) or words(text)


@lru_cache(maxsize=4096)
def _as_number(text: str) -> str | None:
    return number(re.sub(r"^([-+]?\d+),(\d\d?)$", r"\1.\2", text).removesuffix("."))


def _letter_of(label: re.Match[str]) -> str:
    written = "".join(filter(None, label.groups())).upper()
    return LETTERS[int(written) - 1] if written.isdecimal() else written


def find_options(question: str, cell: object, answer: str) -> tuple[str, Options]:
    """Return the question's text and its options: those in `cell`, or else those in the text, which are cut out."""
    stem, inline = _inline(question)
    options = Options({}) if cell is None else _from_cell(cell)
    if inline and options.by_letter:
        listed = [words(text) for text in inline.values()]
        own = [words(text) for text in options.by_letter.values()]
        if listed != own and sorted(listed) == sorted(own):
            raise ValueError("the question lists the row's options in another order. Keep one list")
    elif inline:
        # Labels within a line may be a part of the question, as in "Does it go from (A) the table to (B) the sink?".
        is_list = re.search(rf"\n\W*(?:[Bb]|(?i:{LABEL_WORD}) [B2])[.):]", question)
        if is_list or re.fullmatch("[A-Za-z]?", answer) or Options(inline).named_by(answer):
            is_numbered = bool(re.search(rf"(?i){LABEL_WORD} 1[.):]", question))
            return stem, _from_cell(inline)._replace(is_numbered_in_text=is_numbered)
    return question, options


def _inline(text: str) -> tuple[str, dict[str, str]]:
    """Split the text from the options in it, whose labels run A, B and so on."""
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
    texts = [JOINER.sub("", each.strip()[-MAX_INLINE_OPTION:]) for each in (*between_labels, last_option)]
    return f"{stem}\n{instruction}".strip(), dict(zip(LETTERS, texts, strict=False))


def _from_cell(cell: object) -> Options:
    """Letter the options by their keys, or else by their own labels, or else by their places."""
    if isinstance(cell, str):
        cell = _parsed(cell)
    if isinstance(cell, list) and cell and all(isinstance(each, dict) for each in cell):  # JSON inside a cell
        fields = by_field(cell)
        parts = {role: fields[name] for name, role in parts_of_choices(list(fields)).items()}
        cell = with_labels(parts.get("choices"), parts.get("labels"))
    keys, items = (list(cell), list(cell.values())) if isinstance(cell, dict) else ([], cell)
    if not isinstance(items, list | tuple) or len(items) > len(LETTERS) or {list, dict} & set(map(type, items)):
        raise ValueError(MALFORMED)
    texts = ["" if each is None else str(each).strip() for each in items]
    labels = [LABELLED.fullmatch(text) for text in texts if text]
    labelled = {label[1].upper(): label[2] for label in labels if label}

    letters, first_index = _letters_of_keys(keys) if keys else ([], None)
    by_letter = {letter: text for letter, text in zip(letters or LETTERS, texts, strict=False) if text}
    labels_fit = list(labelled) == list(by_letter) if letters else set(labelled) <= set(LETTERS[: len(texts) + 1])
    if len(labelled) == len(labels) and labels_fit:
        by_letter = labelled
    if len(by_letter) == 1:
        raise ValueError(MALFORMED)
    return Options(dict(sorted(by_letter.items())), first_index)


def _letters_of_keys(written: Sequence[object]) -> tuple[list[str], int | None]:
    """The letters for keys that are distinct letters or numbers, and what such numbers count from."""
    keys = [re.sub(r"(?i)^(option|choice)|[\W_]", "", str(key)).upper() for key in written]
    are_distinct = len(set(keys)) == len(keys)
    if are_distinct and all(key.isdecimal() and int(key) < len(LETTERS) for key in keys):
        first_index = min(1, *map(int, keys))
        return [LETTERS[int(key) - first_index] for key in keys], first_index
    return keys if are_distinct and set(keys) <= set(LETTERS) else [], None


def with_labels(options: object, labels: object) -> object:
    """Key a list of options by their labels, if each has its own."""
    if isinstance(options, list) and isinstance(labels, list) and len(set(map(str, labels))) == len(options):
        return dict(zip(map(str, labels), options, strict=False))
    return options


def _parsed(text: str) -> object:
    """Parse a list as JSON, Python or NumPy writes it, or as people do."""
    brackets = text[0] + text[-1]
    if brackets in ("[]", "{}", "()"):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            if brackets == "[]" and not QUOTED.sub("", text[1:-1]).strip():  # NumPy writes no commas
                return [ast.literal_eval(each) for each in QUOTED.findall(text)]
            with suppress(ValueError):
                return json.loads(text)
            return ast.literal_eval(text)
    if brackets == "[]":  # without quotes, as in [red, green] or NumPy's [1 2]
        text = re.sub(r"(?<=[\d.])\s+(?=[-\d])", ",", text[1:-1].strip())
    stem, inline = _inline(text)
    if inline and not stem and "|" not in text:
        return inline
    separator = next((mark for mark in "|\n;" if mark in text), ",")
    return text.split(separator)

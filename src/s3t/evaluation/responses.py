"""Replies that were made elsewhere, and which question each belongs to."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from s3t import log
from s3t.benchmarks import Question
from s3t.benchmarks.base import LETTERS
from s3t.benchmarks.extraction import DENIES, words
from s3t.benchmarks.numerals import number as in_digits
from s3t.errors import S3TError, listing
from s3t.storage.files import Json, parse_json_lines, read_text
from s3t.timeline.traces import split_trace


@dataclass(frozen=True)
class Response:
    """A model's reply to one question."""

    text: str
    completion: str | None = None
    """What the model gave after "Answer:", if its reply was cut off or couldn't be read."""

    @property
    def trace(self) -> str | None:
        """The rows that the model wrote before it answered, if it is a student of timelines."""
        return split_trace(self.text)[0]

    def answer_to(self, question: Question) -> str:
        """The reply without its trace. A trace ends with an option's words, and those are turned into its letter."""
        trace, answer = split_trace(self.text)
        if trace is None or not question.choices:
            return answer
        return _letter_of(answer, question.choices) or ""


def _letter_of(answer: str, choices: Sequence[str]) -> str | None:
    """The option that is this answer, or else the only one that holds it, as "3 times" holds "3"."""
    wanted = _terms(answer)
    options = dict(zip(LETTERS, map(_terms, choices), strict=False))
    equal = [letter for letter, terms in options.items() if terms == wanted]
    if equal or len(wanted) != 1:
        return equal[0] if equal else None
    holding = [letter for letter, terms in options.items() if wanted[0] in terms]
    is_plain = len(holding) == 1 and not re.search(f"{DENIES}|,", choices[LETTERS.index(holding[0])])
    return holding[0] if is_plain else None


def _terms(text: str) -> list[str]:
    """Its words, with numbers in digits and without those that only link a list."""
    return [in_digits(word) or word for word in words(text).split() if word not in ("then", "and", "to", ">", "→")]


def stored_span(question: Question) -> list[float | None] | None:
    """A question's window as JSON has it, with null for the video's end."""
    return [time if math.isfinite(time) else None for time in question.span] if question.span else None


def _text(value: object) -> str:
    return " ".join(str(value).split())


def _video(value: object) -> str:
    return str(value).replace("\\", "/").removeprefix("./")


def _span(value: object) -> str:
    times = value if isinstance(value, list) else [value]
    return str([round(float(time), 3) if isinstance(time, int | float) else time for time in times])


# The fields by which a line can name its question, each with the function that makes its values comparable.
FIELDS: dict[str, Callable[[object], str]] = {"video": _video, "span": _span, "question": _text}


def _naming_fields(line: Json) -> dict[str, str]:
    """Those of `FIELDS` that a line has. An evaluation's record keeps its span under `clip`."""
    clip = line.get("clip")
    values = (clip if isinstance(clip, dict) else {}) | line
    return {name: comparable(values[name]) for name, comparable in FIELDS.items() if name in values}


def _fields_of(question: Question) -> dict[str, str]:
    return _naming_fields({"video": question.video, "span": stored_span(question), "question": question.text})


def read_responses(
    path: Path, questions: Sequence[Question], wanted: Sequence[Question], skip_missing: bool
) -> dict[int, Response]:
    """Read JSON Lines into replies by their question's index. `wanted` are those of the `questions` to be scored."""
    lines = list(parse_json_lines(read_text(path), path))
    pairing = _Pairing(questions, [line for _, line in lines])
    replies: dict[int, Response] = {}
    strays = []
    for number, line in lines:
        place = f"{path}, line {number}"
        reply = line.get("response")
        if not isinstance(reply, str | int | float):
            raise S3TError(f"{place} needs an `index` (a whole number from 0) and a `response` (text).")
        index = pairing.question_of(line, place)
        if index is None:
            strays.append(f"line {number}: {line.get('video')}: {_text(line.get('question'))}")
        elif index in replies:
            raise S3TError(f"{place}: question {index} was already answered. Keep one reply.")
        else:
            completion = line.get("completion") if line.get("read_by") == "model" else None
            replies[index] = Response(str(reply), None if completion is None else str(completion))

    missing = [f"index {each.index}: {each.video}: {_text(each.text)}" for each in wanted if each.index not in replies]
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


@dataclass(frozen=True)
class _Matches:
    """The questions that fit what a line names."""

    indices: set[int]
    are_alike: bool
    """Whether they have the same video, window and text."""


class _Pairing:
    """Finds a line's question by the video, window and text that the line names, and else by its index."""

    def __init__(self, questions: Sequence[Question], lines: Sequence[Json]) -> None:
        self.fields = {question.index: _fields_of(question) for question in questions}
        self.taken: set[int] = set()
        self.lookups: dict[tuple[str, ...], dict[tuple[str, ...], _Matches]] = {}
        # Another tool may put its own spelling of a path, or a whole prompt, under these names.
        known = {item for fields in self.fields.values() for item in fields.items()}
        self.telling = {
            name for line in lines for name, value in _naming_fields(line).items() if (name, value) in known
        }

    def question_of(self, line: Json, place: str) -> int | None:
        """The index of the line's question. None if the line names one that the data doesn't have."""
        written = str(line.get("index")).removesuffix(".0")
        index = int(written) if written.isdecimal() else None
        named = _naming_fields(line)
        if len(named) < len(FIELDS):  # s3t's own files have them all
            named = {name: value for name, value in named.items() if name in self.telling}
        if not named:
            return self._checked(index, place)

        matches = self._matches(named)
        if matches is None:
            return None
        if matches.are_alike:  # a question that is asked twice takes either reply
            if index not in matches.indices or index in self.taken:
                index = min(matches.indices - self.taken or matches.indices)
        elif index not in matches.indices:
            raise S3TError(
                f"{place} doesn't belong to question {index}, so the rows have been reordered since. Put them back, or"
                " give each reply its `video`, `question` and `span`."
            )
        self.taken.add(index)
        return index

    def _checked(self, index: int | None, place: str) -> int:
        if index is None:
            raise S3TError(f"{place} needs an `index` (a whole number from 0) and a `response` (text).")
        if index not in self.fields:
            raise S3TError(f"{place}: there is no question {index}. They go from 0 to {max(self.fields)}.")
        return index

    def _matches(self, named: dict[str, str]) -> _Matches | None:
        names = tuple(named)
        if names not in self.lookups:
            indices = defaultdict(set)
            for index, fields in self.fields.items():
                indices[tuple(fields[name] for name in names)].add(index)
            self.lookups[names] = {
                values: _Matches(own, len({str(self.fields[index]) for index in own}) == 1)
                for values, own in indices.items()
            }
        return self.lookups[names].get(tuple(named.values()))

"""A table's rows and columns, times as people write them, and cells that are safe to open in a spreadsheet."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from s3t.storage.files import Json, staged

UNSAVED = "#FORMULA!"  # stands for a formula that was saved without its value
SPREADSHEET_ERRORS = {UNSAVED, "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"}
SECONDS_IN_UNIT = {
    **dict.fromkeys(("s", "ss", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("mm", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hh", "hr", "hour", "hours"), 3600.0),
}
TIME_WORDS = {"time", "times", "timestamp", "timestamps", "stamp", "timecode", "tc", "ts", "t", "point", "mark"}
FRAME_WORDS = {"frame", "frames"}
STRETCH_WORDS = {"video", "clip", "segment", "seg", "window", "span", "interval", "range", "at", "turn"}
LOOKS_LIKE_TIME = re.compile(rf"-?\d[\d:.,; ]*(?:[hms][a-z]*[\d:.,; ]*)*|{UNSAVED}")
TIME = r"\d+(?::[0-5]?\d){0,2}(?:[.,]\d+)?"
TWO_TIMES = re.compile(rf"[\[(]*'?({TIME})s?'?\s*(?:-+>?|–|to|[,;]|\s)\s*'?({TIME})s?'?[\])]*")
CLOCK_TIME = re.compile(r"\d+(?::[0-5]\d){1,2}(?:[.,]\d+)?")
THOUSANDS_OR_DECIMALS = re.compile(r"([-+]?[1-9]\d{0,2})([,.])(\d{3})")


@dataclass(slots=True)
class Row:
    """A row's cells, by their column. `problem` says why a row can't be used, if that is known already."""

    place: str
    cells: Json
    separator: str = ""
    problem: str = ""


def unambiguous(cell: Any, separator: str) -> Any:
    """Raise `ValueError` for a number that one country would read as a thousand times another's."""
    if isinstance(cell, str) and (match := THOUSANDS_OR_DECIMALS.fullmatch(cell)):
        before, mark, after = match.groups()
        if mark == "," or separator == ";":  # semicolons are a sign of a country with decimal commas
            kind = "comma" if mark == "," else "point"
            raise ValueError(
                f"'{cell}' could have a decimal {kind} or a thousands separator. Write {before}{after}, or {cell}0"
            )
    return cell


@dataclass(eq=False)
class Column:
    """One column of a table. Its `key` names it in the rows, and its `name` is as the file spells it."""

    key: str
    name: str
    role: str | None = None
    cells: dict[int, Any] = field(default_factory=dict)
    """These are the cells that aren't empty, by their row's index."""

    def __post_init__(self) -> None:
        """Take the name apart. `videoStart (s)` has the subject "video start", of which only "start" is its own."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name)
        self.words: list[str] = re.findall(r"[^\W_]+", spaced.lower())
        self.units = [SECONDS_IN_UNIT[word] for word in self.words if word in SECONDS_IN_UNIT]
        # The subject leaves out the words that only say it is a time, and its own words those that say "in a video".
        self.subject = tuple(word for word in self.words if word not in TIME_WORDS and word not in SECONDS_IN_UNIT)
        self.own_words = [word for word in self.subject if word not in STRETCH_WORDS]
        self.is_named_as_time = len(self.subject) < len(self.words) or bool(FRAME_WORDS.intersection(self.words))

    def items(self) -> Iterator[tuple[int, str]]:
        """Yield each cell as text with its row's index, and each item of a list by itself."""
        for row, cell in self.cells.items():
            for item in cell if isinstance(cell, list) else [cell]:
                yield row, "" if isinstance(item, bytes) else str(item)

    @cached_property
    def texts(self) -> set[str]:
        return {text for _, text in self.items()}

    def holds(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self.texts))

    def in_seconds(self, cell: object) -> float:
        """Read a cell in the unit that the column's name gives. Raises `ValueError`."""
        if FRAME_WORDS.intersection(self.words) and not TIME_WORDS.intersection(self.words):
            raise ValueError(f"'{self.name}' counts frames. Give the window in seconds")
        if not self.units or re.search("[:s]", str(cell)):
            return seconds(cell)
        if len(self.units) > 1 and self.units[0] != 1:  # ss.msec is in seconds, but mm.ss has no decimals
            raise ValueError(f"'{self.name}' names several units. Write '{cell}' as a clock time, such as 1:05")
        return round(seconds(cell) * self.units[0], 9)

    def both_ends(self, cell: object) -> tuple[float, float]:
        if not (match := TWO_TIMES.fullmatch(str(cell))):
            raise ValueError(f"'{cell}' is not a start and an end. Write them as in 12.5-20 or [12.5, 20]")
        return self.in_seconds(match[1]), self.in_seconds(match[2])


def seconds(written: object) -> float:
    """Parse seconds or [H:]MM:SS, with a decimal point or comma."""
    text = str(written).strip()
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    match = re.fullmatch(rf"({TIME})\s*(?:s|sec|seconds?)?", text)
    if not match:
        raise ValueError(f"'{text}' is not a time. Write seconds, as in 12.5, or a clock time, as in 1:05 or 0:01:05")
    parts = reversed(match[1].replace(",", ".").split(":"))  # seconds, minutes, hours
    return round(sum(float(part) * 60.0**power for power, part in enumerate(parts)), 9)


def clock_time(time: float, decimals: int = 1) -> str:
    """Format a time as [H:]MM:SS, which `seconds` reads back."""
    minutes, rest = divmod(round(time, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    width = 2 + (decimals + 1 if decimals else 0)
    before_seconds = f"{hours}:{minutes:02d}" if hours else str(minutes)
    return f"{before_seconds}:{rest:0{width}.{decimals}f}"


def window(start: float | None, end: float | None) -> tuple[float, float]:
    """Check a window. A missing start becomes 0, and a missing end infinity."""
    start = start or 0.0
    end = math.inf if end is None else end
    if start >= end:
        raise ValueError(f"the start ({start:g}) must come before the end ({end:g})")
    return start, end


Cell = str | int | float | None


def inert(cell: Cell) -> Cell:
    """A cell for a CSV. A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    if isinstance(cell, float):
        return round(cell, 6)
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_csv(path: Path, rows: Iterable[Iterable[Cell]]) -> None:
    """Write rows whose cells are `inert` already, atomically."""
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(rows)

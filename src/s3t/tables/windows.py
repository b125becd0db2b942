"""Finding the columns of a table that say which stretch of a video a row is about.

Names are judged by their words, once for the whole table. A column that may hold a window, but can't be read with
certainty, is reported as doubtful: to pass over it would show the model the whole video.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from s3t.tables.reading import Row
from s3t.tables.roles import Table
from s3t.tables.times import TIME, seconds, window

ROLES = ("start", "end", "duration", "window")

ROLE_OF_WORD = {
    **dict.fromkeys(("start", "starts", "begin", "beginning", "onset", "offset"), "start"),
    **dict.fromkeys(("end", "ends", "stop", "finish", "until"), "end"),
    **dict.fromkeys(("duration", "dur", "length", "len"), "duration"),
}
# `in,out` may as well count people, so these words need a sign that they hold times.
ROLE_OF_VAGUE_WORD = {"in": "start", "from": "start", "out": "end", "to": "end"}
SECONDS_IN_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
}
TIME_WORDS = {"time", "times", "timestamp", "timestamps", "stamp", "timecode", "tc", "ts", "t", "point", "mark"}
STRETCH_WORDS = {"video", "clip", "segment", "seg", "window", "span", "interval", "range", "at"}
FRAME_WORDS = {"frame", "frames"}

LOOKS_LIKE_TIME = re.compile(r"-?\d[\d:.,; ]*(?:[hms][a-z]*[\d:.,; ]*)*")
CLOCK_TIME = re.compile(r"\d+(?::[0-5]\d){1,2}(?:[.,]\d+)?")
TWO_TIMES = re.compile(rf"[\[(]*'?({TIME})s?'?\s*(?:-+>?|–|to|[,;]|\s)\s*'?({TIME})s?'?[\])]*")


@dataclass(frozen=True)
class Column:
    """One column of a table, with the cells that aren't empty."""

    key: str
    """Its name in the rows."""
    written: str
    cells: Sequence[object]

    @cached_property
    def words(self) -> list[str]:
        """The words of its name: `videoStart (s)` has video, start and s."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.written)
        return re.findall(r"[^\W_]+", spaced.lower())

    @property
    def own_words(self) -> list[str]:
        """The words of its name that don't merely say that it is a time in a video."""
        common = {*TIME_WORDS, *STRETCH_WORDS, *SECONDS_IN_UNIT}
        return [word for word in self.words if word not in common]

    @property
    def is_named_as_time(self) -> bool:
        """Whether its name has a word or a unit for time."""
        return any(word in TIME_WORDS or word in SECONDS_IN_UNIT or word in FRAME_WORDS for word in self.words)

    def holds(self, pattern: re.Pattern[str]) -> bool:
        """Whether any cell has this form."""
        return any(pattern.fullmatch(str(cell)) for cell in self.cells)

    def in_seconds(self, cell: object) -> float:
        """Read a cell in the unit that the column's name gives. Raises `ValueError`."""
        if FRAME_WORDS.intersection(self.words) and not TIME_WORDS.intersection(self.words):
            raise ValueError(f"'{self.written}' counts frames. Give the window in seconds")
        units = [SECONDS_IN_UNIT[word] for word in self.words if word in SECONDS_IN_UNIT]
        is_bare_number = not re.search("[:s]", str(cell))
        unit = units[0] if units and is_bare_number else 1
        return round(seconds(cell) * unit, 9)


@dataclass(frozen=True)
class WindowColumns:
    """The columns that give a table's windows, and those that might."""

    by_role: Mapping[str, Column]
    doubtful: Sequence[Column]

    def span(self, row: Row) -> tuple[float, float] | None:
        """The row's window in seconds, if it has one. Raises `ValueError`."""
        times = {}
        for role, column in self.by_role.items():
            cell = row.unambiguous(column.key)
            if cell is None:
                continue
            if role != "window":
                times[role] = column.in_seconds(cell)
            elif match := TWO_TIMES.fullmatch(str(cell)):
                times["start"] = column.in_seconds(match[1])
                times["end"] = column.in_seconds(match[2])
            else:
                raise ValueError(f"'{cell}' is not a start and an end. Write them as in 12.5-20 or [12.5, 20]")
        if "duration" in times:
            times["end"] = round(times.get("start", 0) + times.pop("duration"), 9)
        return window(times.get("start"), times.get("end"))


def find_window(table: Table) -> WindowColumns:
    """Look among the columns that have a window's role already, and then among those that have none."""
    named = {}
    others = []
    for key, name in table.names.items():
        role = table.role_of.get(key)
        if key in ("id", "index") or (role and role not in ROLES):
            continue
        cell_key = f"<{role}>" if role else key
        column = Column(cell_key, name, [row.cells[cell_key] for row in table.rows if cell_key in row.cells])
        if column.cells and role:
            named[role] = column
        elif column.cells:
            others.append(column)
    if _is_whole(named):
        return WindowColumns(named, [])

    timed = [column for column in others if column.holds(LOOKS_LIKE_TIME)]
    found = named | _by_their_names(timed, named)
    if _is_whole(found):
        return WindowColumns(found, [])
    doubtful = [column for column in others if _holds_both_ends(column)]
    return WindowColumns(named, doubtful or _doubtful(timed, named))


def _is_whole(by_role: Mapping[str, Column]) -> bool:
    has_end = "end" in by_role or "duration" in by_role
    return "window" in by_role or ("start" in by_role and has_end)


def _certain_role(column: Column) -> str | None:
    if len(column.own_words) != 1:
        return None
    (word,) = column.own_words
    if word in ROLE_OF_VAGUE_WORD and (column.is_named_as_time or column.holds(CLOCK_TIME)):
        return ROLE_OF_VAGUE_WORD[word]
    return ROLE_OF_WORD.get(word)


def _by_their_names(timed: Sequence[Column], named: Mapping[str, Column]) -> dict[str, Column]:
    """The column for each role that is still open. If two columns fit one role, nothing is certain."""
    has_onset = any(column.own_words == ["onset"] for column in (*timed, *named.values()))
    fitting: dict[str, list[Column]] = {}
    for column in timed:
        role = _certain_role(column)
        if has_onset and column.own_words == ["offset"]:
            role = "end"  # alone, an offset is where a window starts
        if role and role not in named:
            fitting.setdefault(role, []).append(column)
    if "end" in fitting or "end" in named:
        fitting.pop("duration", None)  # beside an end, a duration is the video's or the window's, and adds nothing
    if any(len(columns) > 1 for columns in fitting.values()):
        return {}
    return {role: column for role, (column,) in fitting.items()}


def _holds_both_ends(column: Column) -> bool:
    is_about_time = (
        column.is_named_as_time
        or not column.own_words
        or any(re.match("start|window|segment|span|interval", word) for word in column.words)
    )
    is_one_number = all(re.fullmatch(TIME, str(cell)) for cell in column.cells)  # with a decimal comma
    return is_about_time and "id" not in column.words and not is_one_number and column.holds(TWO_TIMES)


def _likely_role(column: Column) -> str | None:
    if {"date", "day", "year"}.intersection(column.words):
        return None
    if len(column.own_words) == 1 and column.own_words[0] in ROLE_OF_VAGUE_WORD:
        return ROLE_OF_VAGUE_WORD[column.own_words[0]]
    for word in column.words:
        if word in ROLE_OF_WORD:
            return ROLE_OF_WORD[word]
        if re.fullmatch(r"\w*(start|begin)\w*|(t|time)[01]|first", word):
            return "start"
        if re.fullmatch(r"(t|video|clip)end|end(s|sec|ms|frame)|(t|time)2|last", word):
            return "end"
    return None


def _doubtful(timed: Sequence[Column], named: Mapping[str, Column]) -> list[Column]:
    """The columns that are likely a part of a window: by their own name, or since another would complete it."""
    roles = {column.key: _likely_role(column) for column in timed}
    present = [*named, *filter(None, roles.values())]
    clocks = [column for column in timed if column.holds(CLOCK_TIME) and roles[column.key] != "duration"]

    def is_doubtful(column: Column) -> bool:
        role = roles[column.key]
        if role is None:
            is_a_moment = column.is_named_as_time and not column.own_words
            return is_a_moment or (column in clocks and len(clocks) > 1)
        has_partner = len(present) > 1 and (role != "duration" or set(present) != {"duration"})
        if role == "duration":
            return has_partner
        return has_partner or column.is_named_as_time or _certain_role(column) is not None

    return [column for column in timed if is_doubtful(column)]

"""Finding the columns without a role that could change a result, and so must not be passed over."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from s3t.storage.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from s3t.tables.cells import CLOCK_TIME, LOOKS_LIKE_TIME, TIME, TWO_TIMES, Column
from s3t.tables.roles import ROLE_OF_VAGUE_WORD, ROLE_OF_WORD, certain_role

NAMES_A_MOMENT = re.compile(r"(real)?time|timestamps?|timecode|ts|secs?|seconds|ms")
NAMES_NO_MOMENT = {"date", "day", "year", "id", "index", "lead", "total", "spent", "taken", "elapsed"}
NAMES_A_VIDEO = re.compile(r"(.*\.)?((video|clip)_?(\d|[ab])|(second|other|ref|reference)_video)")
NAMES_TEXT = re.compile(
    r"(.*\.)?((pre|post|system|extra|sub|follow_?up)_?)?"
    r"(system|question|q|query|prompt|instruction|input|context|hint|passage|premise|statement|history|follow_?up"
    r"|subtitle|transcript)s?(_?(\d+|text|prefix|suffix|context))?(\.text)?"
)
ASKS = re.compile(r"(?is)(wh\w+|how|is|are|was|were|do|does|did|can|and)\b.*\?")
STOCK_SYSTEM_PROMPT = re.compile(r"(?i)you are a helpful (ai |video )?assistant\.?")
MAY_HOLD = {
    "start": "a time that says which part of the video to show",
    "video": "another video or a picture",
    "question": "more of the question, or further questions",
    "choices": "options",
}


def doubts(columns: Sequence[Column], *, has_questions: bool) -> Iterator[tuple[Column, str]]:
    """Yield each column that may hold a time, another video or more to ask, with the role that it most likely has."""
    cells: dict[str | None, dict[int, object]] = defaultdict(dict)  # by role, and then by row
    for column in columns:
        cells[column.role] |= column.cells
    unused = [column for column in columns if column.role is None]

    # A time matters only in rows without a whole window, unless it may be one more part of theirs, such as start_m.
    whole = cells["window"].keys() | (cells["start"].keys() & (cells["end"] | cells["duration"]))
    edges = {column.role for column in columns if column.role in ("start", "end")}
    with_units = {column.subject for column in columns if column.role in edges and column.units}
    likely = {}
    for column in unused:
        if column.subject[:-1] not in with_units or len(column.subject[-1]) > 2:
            column = replace(column, cells={row: cell for row, cell in column.cells.items() if row not in whole})
        if role := _likely_time_role(column):
            likely[column] = role
    edge_count = len(edges) + sum(role in ("start", "end") for role in likely.values())
    has_partner = edge_count + ("duration" in likely.values()) > 1
    for column, role in likely.items():
        is_plain = column.is_named_as_time or certain_role(column) or column.holds(CLOCK_TIME)
        if role == "window" or (edge_count if role == "duration" else has_partner or is_plain):
            yield column, role

    for column in unused:
        if _holds_other_media(column, cells["video"], with_pictures=has_questions):
            yield column, "video"
        elif has_questions and _holds_more_to_ask(column, cells["question"]):
            yield column, "question"


def _likely_time_role(column: Column) -> str | None:
    if NAMES_NO_MOMENT.intersection(column.words):
        return None
    is_about_time = column.is_named_as_time or re.search("start|window|segment|span|interval", column.key)
    whole_cells = {str(cell) for cell in column.cells.values()} if is_about_time or not column.own_words else ()
    if any(TWO_TIMES.fullmatch(cell) and not re.fullmatch(TIME, cell) for cell in whole_cells):
        return "window"
    if not column.holds(LOOKS_LIKE_TIME):
        return None
    for word in reversed(column.words):
        if word in ROLE_OF_WORD:
            return ROLE_OF_WORD[word]
        if word in ROLE_OF_VAGUE_WORD and (len(column.own_words) == 1 or column.is_named_as_time):
            return ROLE_OF_VAGUE_WORD[word]
        if re.fullmatch(r"\w*(start|begin)\w*|(t|time)[01]|first", word):
            return "start"
        if re.fullmatch(r"(t|video|clip)end|end(s|sec|ms|frame)|(t|time)2|last", word):
            return "end"
    is_a_moment = any(map(NAMES_A_MOMENT.fullmatch, column.words)) or (column.is_named_as_time and not column.own_words)
    return "start" if is_a_moment or column.holds(CLOCK_TIME) else None


def _holds_other_media(column: Column, videos: Mapping[int, object], *, with_pictures: bool) -> bool:
    """Another path to the row's own video doesn't count, and neither does a picture such as a thumbnail."""
    suffixes = tuple(VIDEO_SUFFIXES)
    if with_pictures and re.search("image|img|picture|photo", column.key):
        suffixes += tuple(PICTURE_SUFFIXES)
    names = {text for text in column.texts if NAMES_A_VIDEO.fullmatch(column.key) or text.lower().endswith(suffixes)}
    if not names:
        return False
    pairs = {(name, str(videos.get(row))) for row, name in column.items()}
    return any(name in names and PureWindowsPath(name).stem not in video for name, video in pairs)


def _holds_more_to_ask(column: Column, questions: Mapping[int, object]) -> bool:
    """A single word under a name such as `context` is a group's value, and a copy of the question adds nothing."""
    if NAMES_TEXT.fullmatch(column.key):
        texts = {text for text in column.texts if re.search(r"\S\s|[?？]|[^\0-\u2e7f]", text)}
    else:
        texts = {text for text in column.texts if ASKS.fullmatch(text) or ("question" in column.key and "?" in text)}
    texts = {text for text in texts if not STOCK_SYSTEM_PROMPT.fullmatch(text)}
    return bool(texts) and any(text in texts and text not in str(questions.get(row)) for row, text in column.items())

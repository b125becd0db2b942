"""Which column of a table plays which role, and which columns without one could change a result."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import PureWindowsPath

from s3t.messages import S3TError, choose
from s3t.storage.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from s3t.tables.cells import CLOCK_TIME, LOOKS_LIKE_TIME, TIME, TWO_TIMES, Column

Columns = Mapping[str, str | Sequence[str]]
"""This maps each role to its column's name. `question`, `choices` and `group` may have several."""

KEY = "json_key"  # the column for the key that a row stands under. Keys further in are json_key_2 and so on.
TIME_SPELLINGS = "{0} {0}_time {0}time time_{0} {0}_s {0}_(s) {0}_sec {0}_seconds {0}_timestamp"
OTHER_VIDEO_NAMES = (
    "turn.video turn.path turn.url turn.video_url turn.video_url.url video.path video.url video_name videos"
    " file_name filename file_path filepath path paths file files clip clips gif_name media_file media_file_name"
    f" videoid video_id video.id video_uid vid_name vid clip_id video_url url images frames q_uid key {KEY}"
)
INDEX_NAMES = "answer_index answer_idx answer_id correct_choice"
OTHER_ANSWER_NAMES = "correct_answer gt_answer ground_truth gt solution target output response label"
# Each role has its own names, and then stand-ins. The first stand-in takes a required role that is otherwise vacant.
NAMES = {
    "video": ("video video_path video_file", OTHER_VIDEO_NAMES),
    "question": ("question", "question_text query problem q instruction prompt"),
    "answer": ("answer", f"{INDEX_NAMES} {OTHER_ANSWER_NAMES}"),
    "choices": ("choices options candidates alternatives answer_options answer_choices possible_answers", ""),
    "start": (TIME_SPELLINGS.format("start"), ""),
    "end": (TIME_SPELLINGS.format("end"), ""),
    "duration": ("", ""),  # a column of that name is as often the whole video's
    "window": ("", ""),
    "fps": ("fps video.fps turn.fps file.fps", ""),
    "task": ("task", ""),
    "response": ("response", "filtered_resps resps prediction predict pred reply model_output output"),
    "index": ("index", "doc_id"),
}
# A column that holds one option, such as option_a, choice1 or a0. The groups are its stem and its label.
ONE_OPTION = re.compile(r"((?:answer_?)?(?:option|choice|candidate|opt)|answer|ans|a|)_?\(?([a-j]|\d\d?)\)?")
OPTION_TEXT = re.compile("text|choice")  # in a list of objects, such as {"label": "A", "text": "red"}
OPTION_LABEL = re.compile("(option_|choice_)?(label|letter|key|id|index|idx|name|tag)|option")
WINDOW_ROLES = ("start", "end", "duration", "window")
CHOOSABLE = ("video", "question", "answer", "choices", *WINDOW_ROLES, "fps", "task", "group")
ROLE_OF_WORD = {
    **dict.fromkeys(("start", "starts", "begin", "beginning", "onset", "offset"), "start"),
    **dict.fromkeys(("end", "ends", "stop", "finish", "until"), "end"),
    **dict.fromkeys(("duration", "dur", "length", "len"), "duration"),
}
# `in,out` may as well count people, so these words need a sign that they hold times.
ROLE_OF_VAGUE_WORD = {"in": "start", "from": "start", "out": "end", "to": "end"}


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name in lower case, with underscores between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff").lower())


class RoleFinder:
    """The roles that a reader wants. In nested JSON, a row is an object that has a field for one of the `row_roles`."""

    def __init__(self, wanted: Sequence[str], required: Sequence[str], row_roles: set[str], chosen: dict[str, str]):
        self.wanted = wanted
        self.required = required
        self.row_roles = row_roles
        self.chosen = chosen
        self.roles_of = cache(self._roles_of)  # nested JSON asks once for each object

    def required_among(self, names: Iterable[str]) -> set[str]:
        """The required roles that these names have. They tell a header from a title."""
        return set(self.required).intersection(self.roles_of(*names).values())

    def _roles_of(self, *names: str) -> dict[str, str]:
        """Give roles to columns, the chosen ones first. A role that an object is given goes to the fields inside it."""
        keys = dict.fromkeys(map(column_key, names))
        role_of = {key: role for name, role in self.chosen.items() for key in keys if is_within(key, name)}
        settled = _settled_roles(self.chosen)

        def free(candidates: Iterable[str]) -> list[str]:
            return [key for key in candidates if key in keys and key not in role_of]

        for role in self.wanted:
            own, stand_ins = NAMES[role]
            found = free(own.split())
            if not found and role not in settled and role in (*self.required, "index"):
                found = free(stand_ins.split())[:1]
            role_of |= dict.fromkeys(found, "unused" if role in settled else role)
        if role_of.get("instruction") == "question" and "question" not in settled:
            role_of |= dict.fromkeys(free(["input"]), "question")  # Alpaca's second part of a question
        if "choices" in self.wanted and "choices" not in settled:
            role_of |= dict.fromkeys(_option_columns(free(keys)), "option")
            in_choices = [key for key in free(keys) if key.partition(".")[0] in NAMES["choices"][0].split()]
            role_of |= parts_of_choices(in_choices)
        elif in_choices := [key for key in keys if role_of.get(key) == "choices" and key not in self.chosen]:
            role_of |= dict.fromkeys(in_choices, "unused") | parts_of_choices(in_choices)
        return {name: role_of[key] for name in names if (key := column_key(name)) in role_of}


def is_within(key: str, name: str) -> bool:
    return key == name or key.startswith(f"{name}.")


def parts_of_choices(keys: Sequence[str]) -> dict[str, str]:
    """The fields of `choices` are either its texts and labels, or an option each, as in {"A": "red", "B": "blue"}."""
    texts = [key for key in keys if OPTION_TEXT.fullmatch(key.rpartition(".")[2])][:1]
    labels = [key for key in keys if OPTION_LABEL.fullmatch(key.rpartition(".")[2])][:1]
    if not texts and labels and len(keys) == 2:
        texts = [key for key in keys if key not in labels]
    return dict.fromkeys(texts, "choices") | dict.fromkeys(labels, "labels") if texts else dict.fromkeys(keys, "option")


def give_window_roles(columns: Sequence[Column], chosen: Mapping[str, str]) -> None:
    """Find the window by the words of the names, if they make a whole one.

    Columns that differ only in their unit share a role, as start_min and start_sec do.
    """
    held = {column.role: column for column in columns if column.cells}
    settled = _settled_roles(chosen)
    has_onset = any(column.own_words == ["onset"] for column in columns)
    found = defaultdict(list)
    for column in columns:
        role = None if column.role else certain_role(column)
        if has_onset and role and column.own_words == ["offset"]:
            role = "end"  # alone, an offset is where a window starts
        if not role or role in settled or not column.holds(LOOKS_LIKE_TIME):
            continue
        if role not in held or (column.units and column.subject == held[role].subject):
            found[role].append(column)

    roles = {*held, *found}
    if "end" in roles:
        found.pop("duration", None)  # beside an end, a duration is the video's or the window's, and adds nothing
    is_unclear = any(len({column.subject for column in own}) > 1 for own in found.values())
    if "start" in roles and roles & {"end", "duration"} and not is_unclear:
        for role, own in found.items():
            for column in own:
                column.role = role


def certain_role(column: Column) -> str | None:
    """The part of a window that a column's name is a usual name for."""
    word = column.own_words[0] if len(column.own_words) == 1 else ""
    if word in ROLE_OF_VAGUE_WORD and (column.is_named_as_time or column.holds(CLOCK_TIME)):
        return ROLE_OF_VAGUE_WORD[word]
    return ROLE_OF_WORD.get(word)


def _settled_roles(chosen: Mapping[str, str]) -> set[str]:
    """The roles that the user's choices leave no room for in other columns."""
    also_settled = {"option": ["choices"], "duration": ["end"], "window": ["start", "end"]}
    return {settled for role in chosen.values() for settled in (role, *also_settled.get(role, ()))}


def _option_columns(keys: Iterable[str]) -> list[str]:
    """The largest family of columns that hold an option each, such as a0, a1 and a2."""
    families = defaultdict(list)
    for key in keys:
        if match := ONE_OPTION.fullmatch(key):
            stem, label = match.groups()
            families[stem, label.isdecimal()].append(key)
    largest = max(families.values(), key=len, default=[])
    return largest if len(largest) > 1 else []


def chosen_roles(columns: Columns) -> dict[str, str]:
    """The role of each column that the user named, by its key."""
    chosen: dict[str, str] = {}
    for role, given in columns.items():
        choose("column role", role, dict.fromkeys(CHOOSABLE))
        names = [given] if isinstance(given, str) else given
        keys = [column_key(name) for name in names]
        if len(keys) > 1 and role not in ("group", "choices", "question"):
            raise S3TError(f"--column gives '{role}' {len(keys)} columns. Name one.")
        for key in keys:
            if key in chosen:
                raise S3TError(f"--column gives '{key}' two roles. Keep one.")
            chosen[key] = "option" if role == "choices" and len(keys) > 1 else role

    ends_twice = "end" in columns and "duration" in columns
    has_window_twice = "window" in columns and columns.keys() & {"start", "end", "duration"}
    if ends_twice or has_window_twice:
        raise S3TError("--column takes a start with an end or a duration, or else a window. Keep one of those.")
    return chosen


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

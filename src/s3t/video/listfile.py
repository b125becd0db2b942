"""Lists of clips: a path on each line, or any table or JSON with a column of paths. Labels in them are ignored."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from s3t.messages import S3TError, log
from s3t.storage.files import write_lines
from s3t.storage.text import read_text
from s3t.tables.cells import TIME, Column, seconds, unambiguous, window
from s3t.tables.reading import WORKBOOKS, find_header, is_json
from s3t.tables.roles import NAMES, WINDOW_ROLES, Columns, certain_role, chosen_roles, column_key, doubts
from s3t.tables.table import Table
from s3t.video.clip import Clip
from s3t.video.finding import VideoFinder, exists, locate
from s3t.video.folder import is_picture

GAP = r"[\s,;]+"
HEADER = re.compile(rf'^"?(path|video|clip|file)s?"?({GAP}"?start\w*"?{GAP}"?end\w*"?)?$', re.IGNORECASE | re.MULTILINE)
HEADER_WITHIN = 10_000  # characters
MAX_WORDS_AFTER_PATH = 32


@dataclass(frozen=True)
class Entry:
    """A clip that has been named but not opened. `span` is in seconds."""

    path: Path
    name: str
    span: tuple[float, float] | None = None
    fps: float | None = None


def entries_of(table: Table, finder: VideoFinder) -> dict[int, Entry]:
    """The clip that each of a table's rows names, by the row's index."""
    videos, rates, spans = table.values("video"), table.values("fps"), table.spans()

    def entry(index: int) -> Entry:
        fps = rates.get(index)
        if fps is not None and not re.fullmatch(r"\d*[.,]?\d+", str(unambiguous(fps, table.separator))):
            raise ValueError(f"the fps '{fps}' is not a number")
        if index not in videos:
            raise ValueError("'video' is empty or missing. Fill it in")
        name, path = finder.find_cell(videos[index])
        return Entry(path, name, spans.get(index), float(str(fps).replace(",", ".")) if fps else None)

    return table.convert(entry)


def read_list(path: Path, columns: Columns | None = None) -> tuple[list[Entry], dict[str, str]]:
    """The clips that a list file or a table names, relative to it; and each broken row's place with its cause."""
    is_binary = path.suffix.lower() in (*WORKBOOKS, ".parquet")
    text = "" if is_binary else read_text(path)
    is_table = is_binary or _is_table(path, text, columns or {})
    entries, broken = _table_entries(path, columns) if is_table else (list(_line_entries(path, text)), {})

    is_lone_line = not is_table and len(entries) == 1  # which gets the usual message for a missing file
    if entries and not is_lone_line and not any(exists(entry.path) for entry in entries):
        raise S3TError(
            f"{path} is not a list of paths that exist: the first would be {entries[0].path}. Paths are relative to"
            " the list, one on each line or in a column called video. Move the list, or name the videos' folder."
        )
    return entries, broken


def _is_table(path: Path, text: str, columns: Columns) -> bool:
    """A file whose header has just path, start and end is read as lines, which allow any separator and comments."""
    if is_json(path, text):
        return True
    video_names = {*" ".join(NAMES["video"]).split(), "youtube_id", *chosen_roles(columns)}
    *_, found = find_header(text, lambda names: video_names.intersection(map(column_key, names)))
    *_, times = find_header(re.sub("(?m)^#.*", "", text[:HEADER_WITHIN]), _edges_named)
    if found == {"youtube_id"}:
        raise S3TError(
            f"{path} is not a list of paths: it names YouTube ids, as Kinetics does. Name the videos' folder."
        )
    return bool(found or len(times) > 1) and not HEADER.search(text[:HEADER_WITHIN])


def _edges_named(names: Iterable[str]) -> set[str]:
    return {role for name in names if (role := certain_role(Column(name, name)))}


def _table_entries(path: Path, columns: Columns | None) -> tuple[list[Entry], dict[str, str]]:
    table = Table(path, ("video", "fps", "question", *WINDOW_ROLES), ["video"], {"video", "question", "start"}, columns)
    table.refuse(doubts(table.columns, has_questions=False))
    entries = entries_of(table, VideoFinder(path.parent))
    if not entries:
        table.report_problems()
    if table.by_role[None]:
        log.info("%s", table.describe())
    broken = {f"{path.name}, {row.place}": f"{row.problem}." for row in table.rows if row.problem}
    return list(dict.fromkeys(entries.values())), broken  # annotations name a video once for each caption


def _is_header(line: str) -> bool:
    return bool(HEADER.fullmatch(line) or re.fullmatch(r"(?i)(path|video|clip|file\w*)( [a-z_]+)+", line))


def _line_entries(path: Path, text: str) -> Iterator[Entry]:
    header = HEADER.search(text[:HEADER_WITHIN])
    has_times = bool(header and header[2])
    lines_above = text.count("\n", 0, header.start()) if header else 0
    has_warned = False
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip().rstrip(",;\t ")
        name, rest = _path_and_rest(line, path.parent)
        video = locate(name, path.parent)
        is_comment = line.startswith("#") or number <= lines_above or _is_header(line)
        if not line or (is_comment and not exists(video)):  # a file's name may begin with #
            continue
        try:
            span = _window_in(rest, video, has_times)
        except ValueError as error:
            raise S3TError(f"{path}, line {number}: {error}.") from None
        if rest and not span and not has_warned:
            has_warned = True
            log.warning("%s, line %d: '%s' is not a start and an end, so it is ignored.", path, number, rest)
        yield Entry(video, name.replace("\\", "/"), span)


def _window_in(rest: str, video: Path, has_times: bool) -> tuple[float, float] | None:
    """Read a start and an end from what follows a path on its line. None if that is a label, or nothing.

    Under a header that `has_times`, it can't be a label.
    """
    if not rest:
        return None
    if ";" in rest:  # then a comma may be a decimal one
        separator = r"\s*;\s*"
    elif "\t" in rest:
        separator = r"\s*\t\s*"
    else:
        separator = GAP
    words = re.split(separator, rest.replace('"', ""))
    are_times = all(re.fullmatch(TIME, word) for word in words)
    if len(words) != 2:
        if has_times or (are_times and len(words) > 2):
            raise ValueError(f"it has '{rest}' after its path. Write a start and an end, or neither")
        return None
    if not has_times and (not are_times or _counts_frames(video, words[0])):
        return None
    start, end = (seconds(unambiguous(word, ";" if ";" in rest else "")) for word in words)
    return window(start, end)


def _path_and_rest(line: str, root: Path) -> tuple[str, str]:
    """The path is the longest beginning of the line that exists. Failing that, it is all but any two times."""
    splits = [(line, "")]  # then with the last word as the rest, the last two, and so on
    for gap in list(re.finditer(GAP, line))[:-MAX_WORDS_AFTER_PATH:-1]:
        splits.append((line[: gap.start()], line[gap.end() :]))
    splits = [(name.strip('"'), rest) for name, rest in splits]

    for name, rest in splits:
        path = locate(name, root)
        # Words with an ending after a folder's name are more likely the rest of a missing file's.
        if name and exists(path) and (path.is_file() or not re.search(r"\.[A-Za-z]", rest)):
            return name, rest
    if len(splits) > 2 and re.fullmatch(rf'"?{TIME}"?{GAP}"?{TIME}"?', splits[2][1]):
        return splits[2]
    return splits[0]


def _counts_frames(path: Path, number: str) -> bool:
    """A rawframes list has a folder, its number of frames, and a label."""
    return path.is_dir() and number == str(sum(is_picture(file.name) for file in path.iterdir()))


def write_list(path: Path, clips: Sequence[Clip]) -> None:
    """Write JSON Lines that `read_list` turns into these clips again."""
    folder = path.parent.resolve()
    rows = [{"video": os.path.relpath(clip.path.resolve(), folder)} | clip.whereabouts() for clip in clips]
    write_lines(path, rows)

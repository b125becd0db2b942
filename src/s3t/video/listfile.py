"""Lists of clips: a path on each line, or any table or JSON with a column of paths. Labels in them are passed over."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from s3t import log
from s3t.errors import S3TError
from s3t.storage.files import read_text, write_lines
from s3t.tables.reading import WORKBOOKS, Row, find_header, is_json
from s3t.tables.roles import NAMES, Table, column_key
from s3t.tables.times import TIME, window
from s3t.tables.windows import ROLES, WindowColumns, find_window
from s3t.video.clip import Clip
from s3t.video.finding import VideoFinder, exists, locate
from s3t.video.folder import is_picture

GAP = r"[\s,;]+"
HEADER = re.compile(rf'^"?(path|video|clip|file)s?"?({GAP}"?start\w*"?{GAP}"?end\w*"?)?$', re.IGNORECASE | re.MULTILINE)
HEADER_WITHIN, MAX_WORDS_AFTER_PATH = 10_000, 32


@dataclass(frozen=True)
class Entry:
    """A clip that has been named but not opened. `span` is in seconds."""

    path: Path
    name: str
    span: tuple[float, float] | None = None
    fps: float | None = None


def entry_of(row: Row, windows: WindowColumns, finder: VideoFinder) -> Entry:
    """The clip that a table's row names. Raises `ValueError`."""
    fps = row.unambiguous("<fps>")
    if fps is not None and not re.fullmatch(r"\d*[.,]?\d+", str(fps)):
        raise ValueError(f"the fps '{fps}' is not a number")
    name, path = finder.find_cell(row.cells.get("<video>"))
    return Entry(path, name, windows.span(row), fps and float(str(fps).replace(",", ".")))


def read_list(path: Path, *, skip_bad: bool = False) -> list[Entry]:
    """Paths are relative to the file."""
    is_table = path.suffix.lower() in (*WORKBOOKS, ".parquet") or _is_table(path, text := read_text(path))
    entries = _table_entries(path, skip_bad) if is_table else list(_line_entries(path, text))
    if len(entries) + is_table > 1 and not any(exists(entry.path) for entry in entries):
        raise S3TError(
            f"{path} is not a list of paths that exist: the first would be {entries[0].path}. Paths are relative to"
            " the list, one on each line or in a column called video. Move the list, or name the videos' folder."
        )
    return entries


def _is_table(path: Path, text: str) -> bool:
    """Under a header of path, start and end alone, it is still lines, which may have any separator, and comments."""
    if is_json(path, text):
        return True
    video_names = {*" ".join(NAMES["video"]).split(), "youtube_id"}
    *_, found = find_header(text, lambda names: video_names.intersection(map(column_key, names)))
    if found == {"youtube_id"}:
        raise S3TError(
            f"{path} is not a list of paths: it names YouTube ids, as Kinetics does. Name the videos' folder."
        )
    return bool(found) and not HEADER.search(text[:HEADER_WITHIN])


def _table_entries(path: Path, skip_bad: bool) -> list[Entry]:
    table = Table(path, ("video", "fps", *ROLES), required=["video"])
    windows = find_window(table)
    if windows.doubtful:
        names = ", ".join(f"'{column.written}'" for column in windows.doubtful)
        log.warning("%s: passing over %s. For a window, give start and end in seconds.", path, names)
    finder = VideoFinder(path.parent)
    entries = table.convert(lambda row: entry_of(row, windows, finder))
    table.report_problems(skips=skip_bad, flag="--skip-bad")
    return list(dict.fromkeys(entries.values()))  # annotations name a video once for each caption


def _is_header(line: str) -> bool:
    return bool(HEADER.fullmatch(line) or re.fullmatch(r"(?i)(path|video|clip|file\w*)( [a-z_]+)+", line))


def _line_entries(path: Path, text: str) -> Iterator[Entry]:
    header = HEADER.search(text[:HEADER_WITHIN])
    has_times = bool(header and header[2])
    lines_above = text.count("\n", 0, header.start()) if header else 0
    has_labels = False
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip().rstrip(",;\t ")
        name, rest = _path_and_rest(line, path.parent)
        video = locate(name, path.parent)
        is_comment = line.startswith("#") or number <= lines_above or _is_header(line)
        if not line or (is_comment and not exists(video)):
            continue
        try:
            span = _window_in(rest, video, has_times)
        except ValueError as error:
            raise S3TError(f"{path}, line {number}: {error}.") from None
        if rest and not span and not has_labels:
            has_labels = True
            log.warning("%s, line %d: '%s' is not a start and an end, so it is passed over.", path, number, rest)
        yield Entry(video, name.replace("\\", "/"), span)


def _window_in(rest: str, video: Path, has_times: bool) -> tuple[float, float] | None:
    """From what follows a path on its line. None if that is a label."""
    separator = r"\s*;\s*" if ";" in rest else r"\s*\t\s*" if "\t" in rest else GAP
    times = re.split(separator, rest.replace('"', ""))
    are_times = all(re.fullmatch(TIME, time) for time in times)
    if rest and ((has_times and len(times) != 2) or (are_times and len(times) > 2)):
        raise ValueError(f"it has '{rest}' after its path. Write a start and an end, or neither")
    if len(times) != 2 or not (has_times or (are_times and not _counts_frames(video, times[0]))):
        return None
    row = Row("", dict(zip(("start", "end"), times, strict=True)), ";" * (";" in rest))
    return window(row.unambiguous("start"), row.unambiguous("end"))


def _path_and_rest(line: str, root: Path) -> tuple[str, str]:
    """The path is the longest beginning of the line that exists. Failing that, it is all but any two times."""
    gaps = [(len(line), len(line)), *(gap.span() for gap in reversed(list(re.finditer(GAP, line))))]
    for end, start in gaps[:MAX_WORDS_AFTER_PATH]:
        path = locate(name := line[:end].strip('"'), root)
        # Words after a folder's name are more likely the rest of a missing file's.
        if name and exists(path) and (path.is_file() or not re.search(r"\.[A-Za-z]", line[start:])):
            return name, line[start:]
    is_timed = len(gaps) > 2 and re.fullmatch(rf'"?{TIME}"?{GAP}"?{TIME}"?', line[gaps[2][1] :])
    return (line[: gaps[2][0]].strip('"'), line[gaps[2][1] :]) if is_timed else (line.strip('"'), "")


def _counts_frames(path: Path, number: str) -> bool:
    """A rawframes list has a folder, its number of frames, and a label."""
    return path.is_dir() and number == str(sum(is_picture(file.name) for file in path.iterdir()))


def write_list(path: Path, clips: Sequence[Clip]) -> None:
    """JSON Lines that `read_list` turns into these clips again."""
    write_lines(
        path,
        [{"video": os.path.relpath(clip.path.resolve(), path.parent.resolve())} | clip.whereabouts() for clip in clips],
    )

"""Lists of clips: a path on each line, or any table or JSON with a column of paths. Labels in them are passed over."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from s3t import log
from s3t.errors import S3TError
from s3t.storage.files import write_lines
from s3t.storage.tables import Row, Sheet
from s3t.video.clip import Clip
from s3t.video.folder import is_picture
from s3t.video.times import TIME, WINDOW_COLUMNS, window
from s3t.video.windows import find_window

PATH_COLUMNS = ("video_path", "video_file", "video_name", "videos", "file_name", "filename", "file_path", "filepath")
COLUMNS = dict.fromkeys((*PATH_COLUMNS, "path", "paths", "file", "files", "clip", "clips"), "video") | WINDOW_COLUMNS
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


def locate(name: str, root: Path) -> Path:
    """A path as someone wrote it, perhaps on Windows or macOS."""
    slashed = name.replace("\\", "/")
    spellings = [name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    for spelling in spellings:
        try:
            if (path := root / Path(spelling).expanduser()).exists():
                return path
        except (OSError, RuntimeError):  # too long to be a name, or ~ of no user
            continue
    return root / slashed


def entry_of(row: Row, root: Path) -> Entry:
    """From the columns video, start, end and fps. Raises `ValueError`."""
    video, fps = row.cells.get("video"), row.unambiguous("fps")
    video = video[0] if isinstance(video, list) and len(video) == 1 else video
    if video is None or isinstance(video, list | dict):
        raise ValueError("it needs one path, under a name such as 'video' or 'file_name'")
    if fps is not None and not re.fullmatch(r"\d*[.,]?\d+", str(fps)):
        raise ValueError(f"the fps '{fps}' is not a number")
    span, rate = window(row.unambiguous("start"), row.unambiguous("end")), fps and float(str(fps).replace(",", "."))
    return Entry(locate(str(video), root), str(video).replace("\\", "/"), span, rate)


def read_list(path: Path) -> list[Entry]:
    """Paths are relative to the file."""
    sheet, entries = Sheet(path, COLUMNS), []
    names_videos = bool(sheet.header(["video"]))
    if not names_videos and sheet.header(["youtube_id"]):
        raise S3TError(
            f"{path} is not a list of paths: it names YouTube ids, as Kinetics does. Name the videos' folder."
        )
    is_table = sheet.is_json or names_videos
    rows = _table_rows(sheet) if is_table and not _is_plain(sheet) else _lines(sheet)
    for row in rows:
        with row.blamed():
            entries.append(entry_of(row, path.parent))
    if len(entries) + is_table > 1 and not any(_exists(entry.path) for entry in entries):
        raise S3TError(
            f"{path} is not a list of paths that exist: the first would be {entries[0].path}. Paths are relative to"
            " the list, one on each line or in a column called video. Move the list, or name the videos' folder."
        )
    return list(dict.fromkeys(entries)) if is_table else entries  # annotations name a video once for each caption


def _table_rows(sheet: Sheet) -> Iterator[Row]:
    rows = list(sheet.rows(["video"]))
    columns = find_window(rows, {key: names[0] for key, names in sheet.columns.items() if key != "video"})
    if columns.doubtful:
        names = ", ".join(f"'{column.written}'" for column in columns.doubtful)
        log.warning("%s: passing over %s. For a window, give start and end in seconds.", sheet.path, names)
    for row in rows:
        with row.blamed():
            timed = columns.applied_to(row)
        yield timed


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (a line can be too long to be a name, and `Path.exists` raises then)


def _is_header(line: str) -> bool:
    return bool(re.fullmatch(r"(?i)(path|video|clip|file\w*)( [a-z_]+)+", line))


def _is_plain(sheet: Sheet) -> bool:
    """Under a header of path, start and end alone, lines may have any separator, and comments."""
    return not sheet.is_json and bool(HEADER.search(sheet.text[:HEADER_WITHIN]))


def _lines(sheet: Sheet) -> Iterator[Row]:
    root, has_labels = sheet.path.parent, False
    header = HEADER.search(sheet.text[:HEADER_WITHIN])
    has_times, above = bool(header and header[2]), sheet.text.count("\n", 0, header.start()) if header else 0
    for number, raw in enumerate(sheet.text.split("\n"), 1):
        line = raw.strip().rstrip(",;\t ")
        name, rest = _path_and_rest(line, root)
        is_comment = line.startswith("#") or number <= above or HEADER.fullmatch(line) or _is_header(line)
        if not line or (is_comment and not _exists(locate(name, root))):
            continue
        cells, place = {"video": name}, f"{sheet.path}, line {number}"
        times = re.split(r"\s*;\s*" if ";" in rest else r"\s*\t\s*" if "\t" in rest else GAP, rest.replace('"', ""))
        is_timed = all(re.fullmatch(TIME, time) for time in times)
        if rest and ((has_times and len(times) != 2) or (is_timed and len(times) > 2)):
            raise S3TError(f"{place} has '{rest}' after its path. Write a start and an end, or neither.")
        if len(times) == 2 and (has_times or (is_timed and not _counts_frames(locate(name, root), times[0]))):
            cells |= {"start": times[0], "end": times[1]}
        elif rest and not has_labels:
            has_labels = True
            log.warning("%s: '%s' is not a start and an end, so it is taken for a label and passed over.", place, rest)
        yield Row(place, cells, ";" * (";" in rest))


def _path_and_rest(line: str, root: Path) -> tuple[str, str]:
    """The path is the longest beginning of the line that exists. Failing that, it is all but any two times."""
    gaps = [(len(line), len(line)), *(gap.span() for gap in reversed(list(re.finditer(GAP, line))))]
    for end, start in gaps[:MAX_WORDS_AFTER_PATH]:
        path = locate(name := line[:end].strip('"'), root)
        # Words after a folder's name are more likely the rest of a missing file's.
        if name and _exists(path) and (path.is_file() or not re.search(r"\.[A-Za-z]", line[start:])):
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

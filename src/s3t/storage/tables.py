"""Tables as people save them: CSV with any common separator, JSON, or JSON Lines."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from s3t.errors import S3TError
from s3t.storage.files import Json, parse_json, parse_json_lines, read_text

SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 50


def read_table(path: Path, required: Collection[str], aliases: Mapping[str, str]) -> Iterator[tuple[str, Json]]:
    """Each row with where it is. Names are made lower case, and empty cells and rows are dropped."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise S3TError(f"{path} is a spreadsheet's own format. Save it as CSV.")
    text = read_text(path)

    def named(key: object) -> str:
        name = re.sub(r"[\s_-]+", "_", str(key).strip().strip("\ufeff").lower())
        return aliases.get(name, name)

    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "[{")):
        rows = _json_rows(text, path)
    else:
        rows = _csv_rows(text, path, lambda cells: set(required) <= set(map(named, cells)), required)
    for place, pairs in rows:
        row: Json = {}
        for key, value in pairs:
            value = value.strip() if isinstance(value, str) else value
            if value not in (None, "", []) and row.setdefault(named(key), value) != value:
                raise S3TError(f"{path}, {place}: two columns mean '{named(key)}'. Rename one.")
        if row:
            yield f"{path}, {place}", row


def _json_rows(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    first_line = text.lstrip().partition("\n")[0].strip()
    if first_line.startswith("{") and first_line.endswith("}") and "\n" in text.strip():
        yield from ((f"line {number}", row.items()) for number, row in parse_json_lines(text, path))
        return
    rows = parse_json(text, path)
    if isinstance(rows, dict):
        lists = [value for value in rows.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        rows = lists[0] if len(lists) == 1 else [rows]
    for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
        if not isinstance(row, dict | None):
            raise S3TError(f"{path}, row {number} must be an object with named fields.")
        yield f"row {number}", (row or {}).items()


def _csv_rows(
    text: str, path: Path, is_header: Callable[[list[str]], bool], required: Collection[str]
) -> Iterator[tuple[str, Any]]:
    lines = text.split("\n", MAX_ROWS_ABOVE_HEADER)[:MAX_ROWS_ABOVE_HEADER]
    headers = (
        (skipped, separator)
        for skipped, line in enumerate(lines)
        for separator in SEPARATORS
        if is_header([cell.strip(" \"'") for cell in line.split(separator)])
    )
    skipped, separator = next(headers, (0, ""))
    if not separator:
        raise S3TError(f"{path} has no header row with the columns {', '.join(required)}. Add or rename them.")
    reader = csv.reader(io.StringIO(text.split("\n", skipped)[-1]), delimiter=separator, skipinitialspace=True)
    try:
        header, start = next(reader), 1
        for cells in reader:
            place, start = f"row {skipped + start + 1}", reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise S3TError(
                    f"{path}, {place} has more cells than the header. Quote any text that holds {separator!r}."
                )
            if cells != header:
                yield place, [(name, cell) for name, cell in zip(header, cells, strict=False) if name.strip()]
    except csv.Error as error:
        raise S3TError(f"{path}, row {skipped + reader.line_num}: {error}. Check the quotes.") from None

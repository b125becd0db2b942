"""Tables as people save them: CSV with any common separator, JSON, or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s3t.errors import S3TError
from s3t.storage.files import Json, parse_json, parse_json_lines, read_text

SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 50
Cells = Iterable[tuple[str, Any]]


@dataclass(frozen=True)
class Row:
    """Its cells that aren't empty, by their column's name in lower case."""

    place: str
    cells: Json
    separator: str = ""

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn a `ValueError` into a message that names this row."""
        try:
            yield
        except ValueError as error:
            raise S3TError(f"{self.place}: {error}.") from None

    def unambiguous(self, name: str) -> Any:
        """The cell, unless it is a number that one country would read as a thousand times another's."""
        cell, marks = self.cells.get(name), ",." if self.separator == ";" else ","
        if isinstance(cell, str) and (match := re.fullmatch(rf"([-+]?[1-9]\d{{0,2}})([{marks}])(\d{{3}})", cell)):
            kind = "comma" if match[2] == "," else "point"
            raise ValueError(
                f"'{cell}' could have a decimal {kind} or a thousands separator. Write {match[1]}{match[3]}, or {cell}0"
            )
        return cell


def column_key(name: str) -> str:
    """A column's name as rows have it: in lower case, with underscores between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff").lower())


class Sheet:
    """A file that may be a table. `aliases` are other names for its columns."""

    def __init__(self, path: Path, aliases: Mapping[str, str]) -> None:
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
            raise S3TError(f"{path} is in a spreadsheet's or a database's own format. Save it as CSV.")
        self.path, self.aliases, self.text = path, aliases, read_text(path)
        is_named_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
        self.is_json = is_named_json or bool(re.match(r'\s*(\[\s*)?\{\s*"', self.text))
        self.columns: dict[str, list[str]] = {}
        """The columns of the rows that have been read: for each name in the rows, its spellings in the file."""

    def names(self) -> list[str]:
        """The names of its columns, before it is known which line is the header. Some may be other cells."""
        if self.is_json:
            return list(dict.fromkeys(key for _, cells in self._json_rows("video") for key, _ in cells))
        lines = self.text.split("\n", MAX_ROWS_ABOVE_HEADER)[:MAX_ROWS_ABOVE_HEADER]
        header = self.header(["video"]) or self.header(["question"])
        if header:
            return _split(lines[header[0]], header[1])
        return [name for line in lines for name in _split(line, max(SEPARATORS, key=line.count))]

    def header(self, required: Collection[str]) -> tuple[int, str] | None:
        """How many lines are above the first that names these columns, and its separator."""
        lines = self.text.split("\n", MAX_ROWS_ABOVE_HEADER)[:MAX_ROWS_ABOVE_HEADER]
        for skipped, line in enumerate(lines):
            for separator in sorted(SEPARATORS, key=line.count, reverse=True):
                if set(required) <= {self._name(name) for name in _split(line, separator)}:
                    return skipped, separator
        return None

    def rows(self, required: Collection[str]) -> Iterator[Row]:
        """Those that aren't empty."""
        if self.is_json:
            found, separator = self._json_rows(next(iter(required))), ""
        elif header := self.header(required):
            found, separator = self._csv_rows(*header), header[1]
        else:
            raise S3TError(
                f"{self.path} has no header row with the columns {', '.join(required)}. Add or rename them, or name"
                " yours with --column ROLE=NAME."
            )
        for place, cells in found:
            row = Row(f"{self.path}, {place}", {}, separator)
            for key, cell in cells:
                name = self._name(key)
                spellings = self.columns.setdefault(name, [])
                if key.strip() not in spellings:
                    spellings.append(key.strip())
                cell = cell.strip() if isinstance(cell, str) else cell
                if re.search("[\ud800-\udfff]", json.dumps([key, cell], ensure_ascii=False)):
                    raise S3TError(f"{row.place}: {key!a} holds half of an emoji or a rare letter. Retype it.")
                is_empty = cell in (None, "", []) or cell != cell  # pandas writes an empty cell as NaN
                if not is_empty and row.cells.setdefault(name, cell) != cell:
                    raise S3TError(f"{row.place}: two columns mean '{name}'. Rename one.")
            if row.cells:
                yield row

    def _name(self, key: str) -> str:
        name = column_key(key)
        return self.aliases.get(name, name)

    def _json_rows(self, first_column: str) -> Iterator[tuple[str, Cells]]:
        first_line = self.text.lstrip().partition("\n")[0].strip()
        if first_line.startswith("{") and first_line.endswith("}") and "\n" in self.text.strip():
            yield from ((f"line {number}", row.items()) for number, row in parse_json_lines(self.text, self.path))
            return
        rows = parse_json(self.text, self.path)
        if isinstance(rows, dict) and first_column not in map(self._name, rows):
            lists = [each for each in rows.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
            rows = lists[0] if len(lists) == 1 else rows
        for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
            yield f"row {number}", row.items() if isinstance(row, dict) else [(first_column, row)]

    def _csv_rows(self, skipped: int, separator: str) -> Iterator[tuple[str, Cells]]:
        body = io.StringIO(self.text.split("\n", skipped)[-1])
        reader, start = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True), 0
        try:
            header, start = next(reader), 1
            for cells in reader:
                place = f"row {skipped + start + 1}"
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise S3TError(
                        f"{self.path}, {place} has more cells than the header. Quote any text that holds {separator!r}."
                    )
                if any(_is_row(line, separator, len(header)) for cell in cells for line in cell.split("\n")[1:]):
                    raise csv.Error("a quote opens here, and takes in the rows after it")
                if cells != header:
                    yield place, [(name, cell) for name, cell in zip(header, cells, strict=False) if name.strip()]
                start = reader.line_num
        except csv.Error as error:
            raise S3TError(
                f"{self.path}, row {skipped + start + 1}: {error}. Close the quote, and double any inside a cell."
            ) from None


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip(" \"'") for cell in line.split(separator)]


def _is_row(line: str, separator: str, columns: int) -> bool:
    """Whether a line inside a cell has a row's separators, and a file's name."""
    cells = line.split(separator)
    return len(cells) >= max(2, columns - 1) and any(re.search(r"\w\.[A-Za-z]\w{1,3}\Z", cell) for cell in cells)

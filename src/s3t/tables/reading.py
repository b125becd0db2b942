"""Any table as rows: CSV with any common separator, JSON, JSON Lines, xlsx or Parquet."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from s3t import log
from s3t.errors import S3TError
from s3t.storage.files import Json
from s3t.storage.text import MAX_TEXT_BYTES, parse_json, parse_json_lines, read_text
from s3t.tables.nesting import flatten

SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 50
MAX_ROWS = 1_000_000
MAX_WORKBOOK_CELLS = 10_000_000  # with the empty ones between, which take no room in the file
WORKBOOKS = (".xlsx", ".xlsm")

RolesNamed = Callable[[Iterable[str]], set[str]]
"""Which of the wanted roles some column names have. It tells the header from a title, and a row from its wrapping."""


@dataclass(frozen=True)
class Row:
    """Cells by their column's name. `problem` says why a row can't be used, if that is known already."""

    place: str
    cells: Json
    separator: str = ""
    problem: str = ""

    def unambiguous(self, name: str) -> Any:
        """The cell. Raises `ValueError` for a number that one country would read as a thousand times another's."""
        cell = self.cells.get(name)
        if not isinstance(cell, str):
            return cell
        marks = ",." if self.separator == ";" else ","  # semicolons are a sign of a country with decimal commas
        match = re.fullmatch(rf"([-+]?[1-9]\d{{0,2}})([{marks}])(\d{{3}})", cell)
        if match:
            before, mark, after = match.groups()
            kind = "comma" if mark == "," else "point"
            raise ValueError(
                f"'{cell}' could have a decimal {kind} or a thousands separator. Write {before}{after}, or {cell}0"
            )
        return cell


def read_rows(path: Path, roles_named: RolesNamed, row_role: str) -> list[Row]:
    """The table's rows. In nested JSON, a row is an object that has a field for `row_role`."""
    rows = list(islice(_rows_in_any_format(path, roles_named, row_role), MAX_ROWS + 1))
    _check_size(path, rows=len(rows))
    return rows


def _rows_in_any_format(path: Path, roles_named: RolesNamed, row_role: str) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise S3TError(f"{path} is in a spreadsheet's own format. Save it as xlsx or CSV.")
    if suffix in WORKBOOKS:
        return _under_header(_workbook_lines(path), roles_named)
    if suffix == ".parquet":
        return _nested_rows([("", read_parquet(path))], roles_named, row_role)
    text = read_text(path)
    if is_json(path, text):
        return _nested_rows(_json_documents(text, path), roles_named, row_role)
    return _csv_rows(text, path, roles_named)


def _nested_rows(documents: Iterable[tuple[str, Any]], roles_named: RolesNamed, row_role: str) -> Iterator[Row]:
    """A row's place is its document's line, or else its own number."""

    def is_row(names: Iterable[str]) -> bool:
        return row_role in roles_named(names)

    number = 0
    for line, document in documents:
        for cells in flatten(document, is_row, roles_named):
            number += 1
            yield Row(line or f"row {number}", cells)


def is_json(path: Path, text: str) -> bool:
    """Whether the file is JSON, by its ending or by how its text begins."""
    opens_an_object = bool(re.match(r'\s*(\[\s*)?\{\s*"', text))
    return opens_an_object or path.suffix.lower() in (".json", ".jsonl", ".ndjson")


def find_header(text: str, roles_named: RolesNamed) -> tuple[int, str, set[str]]:
    """The first line that names the most roles: how many lines are above it, its separator, and those roles."""
    candidates = []
    top_lines = text.split("\n", MAX_ROWS_ABOVE_HEADER)[:MAX_ROWS_ABOVE_HEADER]
    for above, line in enumerate(top_lines):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            names = [name.strip(" \"'") for name in line.split(separator)]
            candidates.append((above, separator, roles_named(names)))
    return max(candidates, key=lambda candidate: len(candidate[2]))


def read_parquet(path: Path) -> list[Json]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise S3TError(
            f"Reading {path} needs pyarrow. Install the `parquet` extra, or `pip install pyarrow`."
        ) from None
    rows: list[Json] = []
    unpacked = 0
    try:
        file = parquet.ParquetFile(path)
        sizes = [file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)]
        _check_size(path, file.metadata.num_rows, sum(sizes))
        for batch in file.iter_batches(256):  # a repeated value is stored once, so the sizes above don't bound it
            unpacked += batch.nbytes
            _check_size(path, unpacked_bytes=unpacked)
            rows += batch.to_pylist()
    except (ValueError, OSError) as error:
        raise S3TError(f"{path} is not a whole Parquet file ({error}). Copy or download it again.") from None
    return rows


def _check_size(path: Path, rows: int = 0, unpacked_bytes: int = 0) -> None:
    if rows > MAX_ROWS or unpacked_bytes > MAX_TEXT_BYTES:
        limit = f"{MAX_ROWS:,} rows, and {MAX_TEXT_BYTES >> 20} MiB unpacked"
        raise S3TError(f"{path} is too large: the limit for a table is {limit}. Split it.")


def _json_documents(text: str, path: Path) -> Iterable[tuple[str, Any]]:
    """The file's JSON values, each with its line if the file is JSON Lines."""
    first_line, _, rest = text.strip().partition("\n")
    is_an_object = first_line.startswith("{") and first_line.rstrip().endswith("}")
    if is_an_object and (rest or path.suffix.lower() == ".jsonl"):
        return ((f"line {number}", row) for number, row in parse_json_lines(text, path))
    return [("", parse_json(text, path))]


def _workbook_lines(path: Path) -> Iterator[tuple[int, Sequence[Any]]]:
    """The first visible sheet's rows, with their numbers. A formula gives the value that was saved with it."""
    import openpyxl

    cells = 0
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, unpacked_bytes=sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet: Any = next(each for each in book.worksheets if each.sheet_state == "visible")
            if len(book.worksheets) > 1:
                log.info("%s has several sheets. Reading the first, '%s'.", path, sheet.title)
            sheet.reset_dimensions()  # which some programs write wrongly
            for number, line in enumerate(sheet.iter_rows(), 1):
                cells += len(line) + 1
                if cells > MAX_WORKBOOK_CELLS:
                    raise S3TError(f"{path} is too large: the limit for a workbook is {MAX_WORKBOOK_CELLS:,} cells.")
                yield number, [_as_shown(cell) for cell in line]
    except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
        raise S3TError(f"{path} can't be read as a workbook ({error}). Save it again, as xlsx or CSV.") from None


def _as_shown(cell: Any) -> Any:
    """A spreadsheet takes a typed 1:05 for hours and minutes. It still shows 1:05, which is what a CSV would have."""
    if isinstance(cell.value, datetime.time) and "s" not in cell.number_format:
        return f"{cell.value.hour}:{cell.value.minute:02d}"
    if isinstance(cell.value, datetime.time | datetime.timedelta | datetime.date):
        return str(cell.value)
    return cell.value


def _csv_rows(text: str, path: Path, roles_named: RolesNamed) -> Iterator[Row]:
    above, separator, _ = find_header(text, roles_named)
    body = io.StringIO(text.split("\n", above)[-1])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)

    def lines() -> Iterator[tuple[int, Sequence[str]]]:
        number = above + 1
        try:
            for cells in reader:
                inner_lines = (line for cell in cells for line in cell.split("\n")[1:])
                if any(_looks_like_a_row(line, separator, len(cells)) for line in inner_lines):
                    raise csv.Error("a quote opens here, and takes in the rows after it")
                yield number, cells
                number = above + reader.line_num + 1
        except csv.Error as error:
            raise S3TError(f"{path}, row {number}: {error}. Close the quote, and double any inside a cell.") from None

    return _under_header(lines(), roles_named, separator)


def _looks_like_a_row(line: str, separator: str, columns: int) -> bool:
    """Whether a line inside a cell has a row's separators, and a file's name."""
    cells = line.split(separator)
    names_a_file = any(re.search(r"\w\.[A-Za-z]\w{1,3}\Z", cell) for cell in cells)
    return names_a_file and len(cells) >= max(2, columns - 1)


def _under_header(
    lines: Iterator[tuple[int, Sequence[Any]]], roles_named: RolesNamed, separator: str = ""
) -> Iterator[Row]:
    """The header is the first of the top lines that names the most roles."""

    def count_roles(line: tuple[int, Sequence[Any]]) -> int:
        _, cells = line
        return len(roles_named(map(str, cells)))

    top = list(islice(lines, MAX_ROWS_ABOVE_HEADER))
    header_number, header = max(top, key=count_roles, default=(0, []))
    names = ["" if name is None else str(name).strip() for name in header]
    for number, cells in chain(top, lines):
        if number > header_number and cells != header:  # files that were joined repeat their header
            yield _named_cells(f"row {number}", names, cells, separator)


def _named_cells(place: str, names: Sequence[str], cells: Sequence[Any], separator: str) -> Row:
    by_name = dict.fromkeys(filter(None, names))
    problem = ""
    for name, cell in zip(names, cells, strict=False):
        if not name or cell in (None, ""):
            continue
        if by_name[name] not in (None, cell):
            problem = f"two columns are called '{name}'. Rename one"
        by_name[name] = cell
    if separator and any(cell.strip() for cell in cells[len(names) :]):
        problem = f"it has more cells than the header. Quote any text that holds {separator!r}"
    return Row(place, by_name, separator, problem)

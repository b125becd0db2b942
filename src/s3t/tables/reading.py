"""Any table as rows: CSV with any common separator, JSON, JSON Lines, xlsx or Parquet."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from s3t.messages import S3TError
from s3t.storage.files import Json
from s3t.storage.text import MAX_TEXT_BYTES, parse_json, parse_json_lines, read_text
from s3t.tables.cells import Row
from s3t.tables.nesting import Derived, Flattener

SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 50
MAX_ROWS = 1_000_000
WORKBOOKS = (".xlsx", ".xlsm")

RolesNamed = Callable[[Iterable[str]], set[str]]
"""It gives the roles that some column names have, and so tells the header from a title."""


def read_rows(path: Path, roles_named: RolesNamed, flattener: Flattener) -> list[Row]:
    rows = list(islice(_rows_in_any_format(path, roles_named, flattener), MAX_ROWS + 1))
    _check_size(path, rows=len(rows))
    return rows


def _rows_in_any_format(path: Path, roles_named: RolesNamed, flattener: Flattener) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise S3TError(f"{path} is in a spreadsheet's own format. Save it as xlsx or CSV.")
    if suffix in WORKBOOKS:
        from s3t.tables.workbooks import workbook_lines  # openpyxl is slow to import

        return _under_header(workbook_lines(path), roles_named)
    if suffix == ".parquet":
        document = read_parquet(path)
    elif not is_json(path, text := read_text(path)):
        return _csv_rows(text, path, roles_named)
    elif _is_json_lines(path, text):
        lines = parse_json_lines(text, path)
        return (Row(f"line {number}", cells) for number, line in lines for cells in flattener.rows(line, {}))
    else:
        document = parse_json(text, path)
    return (Row(f"row {number}", cells) for number, cells in enumerate(flattener.rows_of_file(document), 1))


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


def _is_json_lines(path: Path, text: str) -> bool:
    first_line, _, rest = text.strip().partition("\n")
    is_an_object = first_line.startswith("{") and first_line.rstrip().endswith("}")
    return is_an_object and bool(rest or path.suffix.lower() == ".jsonl")


def _csv_rows(text: str, path: Path, roles_named: RolesNamed) -> Iterator[Row]:
    above, separator, _ = find_header(text, roles_named)
    body = io.StringIO(text.split("\n", above)[-1])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)

    def lines() -> Iterator[tuple[int, Sequence[str]]]:
        number = above + 1
        try:
            for cells in reader:
                inner_lines = [line for cell in cells if "\n" in cell for line in cell.split("\n")[1:]]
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
    top = list(islice(lines, MAX_ROWS_ABOVE_HEADER))
    header_number, header = max(top, key=lambda line: len(roles_named(map(str, line[1]))), default=(0, []))
    names: list[str] = []
    for number, cells in chain(top, lines):
        for place in range(len(names), max(len(header), len(cells))):
            name = str(header[place]).strip() if place < len(header) and header[place] is not None else ""
            names.append(name or Derived(f"column {place + 1}"))
            if name in names[:-1]:  # `Table` joins names that differ in spaces, and checks that their cells agree
                names[-1] += " " * place
        if number > header_number and cells != header:  # files that were joined repeat their header
            row = Row(f"row {number}", dict(zip_longest(names, cells)), separator)
            if separator and any(cell.strip() for cell in cells[len(header) :]):
                row.problem = f"it has more cells than the header. Quote any text that holds {separator!r}"
            yield row

"""Reading any table as rows: CSV with any common separator, JSON, JSON Lines, xlsx or Parquet."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from s3t.messages import S3TError, log
from s3t.storage.files import Json
from s3t.storage.text import MAX_TEXT_BYTES, parse_json, parse_json_lines, read_text
from s3t.tables.cells import UNSAVED, Row
from s3t.tables.nesting import Derived, rows_in, rows_of_file
from s3t.tables.roles import RoleFinder

SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 50
MAX_ROWS = 1_000_000
MAX_CELLS = 10_000_000  # in a workbook, with the empty ones between, which take no room in the file
WORKBOOKS = (".xlsx", ".xlsm")

Lines = Iterator[tuple[int, Sequence[Any]]]  # the number and the cells of each line of a CSV file or a workbook


def read_rows(path: Path, finder: RoleFinder) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise S3TError(f"{path} is in a spreadsheet's own format. Save it as xlsx or CSV.")
    if suffix in WORKBOOKS:
        return _under_header(_workbook_lines(path), finder)
    if suffix == ".parquet":
        document = read_parquet(path)
    elif not is_json(path, text := read_text(path)):
        above, separator, _ = find_header(text, finder.required_among)
        return _under_header(_csv_lines(path, text, above, separator), finder, separator)
    elif _is_json_lines(path, text):
        lines = parse_json_lines(text, path)
        return (Row(f"line {number}", cells) for number, line in lines for cells in rows_in(line, {}, finder))
    else:
        document = parse_json(text, path)
    return (Row(f"row {number}", cells) for number, cells in enumerate(rows_of_file(document, finder), 1))


def check_size(path: Path, rows: int = 0, cells: int = 0, unpacked_bytes: int = 0) -> None:
    if rows > MAX_ROWS or cells > MAX_CELLS or unpacked_bytes > MAX_TEXT_BYTES:
        limit = f"{MAX_ROWS:,} rows, {MAX_CELLS:,} cells in a workbook, and {MAX_TEXT_BYTES >> 20} MiB unpacked"
        raise S3TError(f"{path} is too large: the limit for a table is {limit}. Split it.")


def is_json(path: Path, text: str) -> bool:
    """Whether the file is JSON, by its ending or by how its text begins."""
    opens_an_object = bool(re.match(r'\s*(\[\s*)?\{\s*"', text))
    return opens_an_object or path.suffix.lower() in (".json", ".jsonl", ".ndjson")


def _is_json_lines(path: Path, text: str) -> bool:
    first_line, _, rest = text.strip().partition("\n")
    is_an_object = first_line.startswith("{") and first_line.rstrip().endswith("}")
    return is_an_object and bool(rest or path.suffix.lower() == ".jsonl")


def read_parquet(path: Path) -> list[Json]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise S3TError(f"Reading {path} needs pyarrow. Install the `parquet` extra, or pyarrow itself.") from None
    rows: list[Json] = []
    unpacked = 0
    try:
        file = parquet.ParquetFile(path)
        sizes = [file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)]
        check_size(path, rows=file.metadata.num_rows, unpacked_bytes=sum(sizes))
        for batch in file.iter_batches(256):  # a repeated value is stored once, so the sizes above don't bound it
            unpacked += batch.nbytes
            check_size(path, unpacked_bytes=unpacked)
            rows += batch.to_pylist()
    except (ValueError, OSError) as error:
        raise S3TError(f"{path} is not a whole Parquet file ({error}). Copy or download it again.") from None
    return rows


def find_header(text: str, roles_among: Callable[[Iterable[str]], set[str]]) -> tuple[int, str, set[str]]:
    """Find the first line that names the most roles. Return how many lines are above it, its separator, and those."""
    candidates = []
    top_lines = text.split("\n", MAX_ROWS_ABOVE_HEADER)[:MAX_ROWS_ABOVE_HEADER]
    for above, line in enumerate(top_lines):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            names = [name.strip(" \"'") for name in line.split(separator)]
            candidates.append((above, separator, roles_among(names)))
    return max(candidates, key=lambda candidate: len(candidate[2]))


def _under_header(lines: Lines, finder: RoleFinder, separator: str = "") -> Iterator[Row]:
    """The header is the first of the top lines that names the most roles."""
    top = list(islice(lines, MAX_ROWS_ABOVE_HEADER))
    header_number, header = max(top, key=lambda line: len(finder.required_among(map(str, line[1]))), default=(0, []))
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


def _csv_lines(path: Path, text: str, above: int, separator: str) -> Lines:
    body = io.StringIO(text.split("\n", above)[-1])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for cells in reader:
            for line in [line for cell in cells if "\n" in cell for line in cell.split("\n")[1:]]:
                inner_cells = line.split(separator)
                names_a_file = any(re.search(r"\w\.[A-Za-z]\w{1,3}\Z", cell) for cell in inner_cells)
                if names_a_file and len(inner_cells) >= max(2, len(cells) - 1):  # a whole row lies inside a cell
                    raise csv.Error("a quote opens here, and takes in the rows after it")
            yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise S3TError(f"{path}, row {number}: {error}. Close the quote, and double any inside a cell.") from None


def _workbook_lines(path: Path) -> Lines:
    """Read the first sheet as it is shown. A merged cell fills its rows, and a formula gives its saved value."""
    import openpyxl  # which is slow to import

    cells = 0
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            check_size(path, unpacked_bytes=sum(member.file_size for member in archive.infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet: Any = next(each for each in book.worksheets if each.sheet_state == "visible")
            if len(book.worksheets) > 1:
                log.info("%s has several sheets. Only the first, '%s', is read.", path, sheet.title)
            is_from_script = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
            merged, unsaved = _merges_and_unsaved(archive.open(sheet._worksheet_path), is_from_script)
            sheet.reset_dimensions()  # which some programs write wrongly
            carried: dict[int, tuple[int, Any]] = {}  # by column: the last row of a merged cell, and its value
            for number, line in enumerate(sheet.iter_rows(), 1):
                shown = {column: _as_shown(cell) for column, cell in enumerate(line, 1)}
                shown |= {column: UNSAVED for column in shown if (number, column) in unsaved}
                carried |= {column: (last, shown[column]) for column in shown if (last := merged.get((number, column)))}
                shown |= {column: value for column, (last, value) in carried.items() if number <= last}
                cells += (width := max(shown, default=0)) + 1
                check_size(path, cells=cells)
                yield number, [shown.get(column) for column in range(1, width + 1)]
    except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
        raise S3TError(f"{path} can't be read as a workbook ({error}). Save it again, as xlsx or CSV.") from None


def _merges_and_unsaved(xml: IO[bytes], is_from_script: bool) -> tuple[dict[Any, int], set[Any]]:
    """Find the last rows of merged cells, and the formulas that have no value, by row and column.

    openpyxl gives neither when it streams. A script that writes a workbook may store 0 for every formula.
    """
    from openpyxl.utils import coordinate_to_tuple

    merged, unsaved = {}, set()
    for _, element in iterparse(xml):
        if element.tag.endswith("}mergeCell"):
            corners = [coordinate_to_tuple(corner) for corner in element.attrib["ref"].split(":")]
            merged[corners[0]] = corners[-1][0]
        elif element.tag.endswith("}row"):
            for cell in element.iterfind("{*}c[{*}f]"):
                value = cell.findtext("{*}v")
                if cell.get("t") != "str" and (not value or (is_from_script and value == "0")):
                    unsaved.add(coordinate_to_tuple(cell.attrib["r"]))
            element.clear()
    return merged, unsaved


def _as_shown(cell: Any) -> Any:
    """A spreadsheet takes a typed 1:05 for hours and minutes. It still shows 1:05, which is what a CSV would have."""
    if not isinstance(cell.value, datetime.time | datetime.timedelta | datetime.date):
        return cell.value
    shows_seconds = "s" in re.sub(r"\[\$.*?\]", "", cell.number_format).lower()
    return str(cell.value) if shows_seconds or isinstance(cell.value, datetime.date) else str(cell.value)[:-3]

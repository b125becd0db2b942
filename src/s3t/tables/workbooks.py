"""The first sheet of an xlsx file, as a spreadsheet shows it."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.utils import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange

from s3t.messages import S3TError, log
from s3t.storage.text import MAX_TEXT_BYTES
from s3t.tables.cells import UNSAVED

MAX_CELLS = 10_000_000  # with the empty ones between, which take no room in the file


def workbook_lines(path: Path) -> Iterator[tuple[int, list[Any]]]:
    """Yield each row with its number. A merged cell fills its rows, and a formula gives the value saved with it."""
    too_large = S3TError(f"{path} is too large: the limit is {MAX_CELLS:,} cells, and {MAX_TEXT_BYTES >> 20} MiB.")
    cells = 0
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise too_large
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet: Any = next(each for each in book.worksheets if each.sheet_state == "visible")
            if len(book.worksheets) > 1:
                log.info("%s has several sheets. Reading the first, '%s'.", path, sheet.title)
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
                if cells > MAX_CELLS:
                    raise too_large
                yield number, [shown.get(column) for column in range(1, width + 1)]
    except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
        raise S3TError(f"{path} can't be read as a workbook ({error}). Save it again, as xlsx or CSV.") from None


def _merges_and_unsaved(xml: IO[bytes], is_from_script: bool) -> tuple[dict[Any, int], set[Any]]:
    """The last rows of merged cells, and the formulas that have no value, by row and column.

    openpyxl gives neither when it streams. A script that writes a workbook may store 0 for every formula.
    """
    merged, unsaved = {}, set()
    for _, element in iterparse(xml):
        if element.tag.endswith("}mergeCell"):
            cells = CellRange(element.attrib["ref"])
            merged[cells.min_row, cells.min_col] = cells.max_row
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

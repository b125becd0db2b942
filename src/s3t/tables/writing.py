"""Writing tables that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

from s3t.storage.files import staged

Cell = str | int | float | None


def inert(cell: Cell) -> Cell:
    """A cell for a CSV. A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    if isinstance(cell, float):
        return round(cell, 6)
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_csv(path: Path, rows: Iterable[Iterable[Cell]]) -> None:
    """Write rows whose cells are `inert` already, atomically."""
    with staged(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(rows)

"""A table as its readers see it: rows that may be broken, and columns that have roles."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, TypeVar

from s3t.messages import S3TError, if_offered, listing, log, suggestion
from s3t.tables.cells import SPREADSHEET_ERRORS, Column, Row, unambiguous, window
from s3t.tables.reading import MAX_ROWS, check_size, read_rows
from s3t.tables.roles import MAY_HOLD, Columns, RoleFinder, chosen_roles, column_key, give_window_roles, is_within

MAX_LISTED_PROBLEMS = 50
SAME_TIME = 0.002  # seconds
NO_VALUE = "'{}' has a formula without a value. Open the file in a spreadsheet program, check the cell, and save it"

T = TypeVar("T")


class Table:
    """Cells are kept by column and by their row's index, and empty ones are left out."""

    def __init__(
        self,
        path: Path,
        roles: Sequence[str],
        required: Sequence[str],
        row_roles: set[str],
        columns: Columns | None = None,
    ) -> None:
        self.path = path
        self.chosen = chosen_roles(columns or {})
        finder = RoleFinder(roles, required, row_roles, self.chosen)
        rows = list(islice(read_rows(path, finder), MAX_ROWS + 1))
        check_size(path, rows=len(rows))
        names = dict.fromkeys(chain.from_iterable(row.cells for row in rows))
        role_of = finder.roles_of(*names)
        by_key = {column_key(name): Column(column_key(name), name, role_of.get(name)) for name in names}
        self.columns = list(by_key.values())
        if rows:
            self._check_columns(required)
        self.separator = rows[0].separator if rows else ""
        self.rows: list[Row] = []
        by_name = {name: by_key[column_key(name)] for name in names}
        for row in rows:
            self._add(row, by_name)
        if "start" in roles:
            give_window_roles(self.columns, self.chosen)
        self.by_role: dict[str | None, list[Column]] = defaultdict(list)
        order = {key: place for place, key in enumerate(self.chosen)}
        for column in sorted(self.columns, key=lambda column: order.get(column.key, 0)):
            self.by_role[column.role].append(column)

    def _check_columns(self, required: Sequence[str]) -> None:
        names = [column.name for column in self.columns]
        for key in self.chosen:
            if not any(is_within(column.key, key) for column in self.columns):
                raise S3TError(f"--column names '{key}', which {self.path} doesn't have. {suggestion(key, names)}")
        if missing := [role for role in required if all(column.role != role for column in self.columns)]:
            absent = " or the ".join(missing)
            present = ", ".join(repr(name[:40]) for name in names[:20])
            flag = "" if "response" in missing else if_offered(f", or name yours with --column {missing[0]}=NAME")
            raise S3TError(f"{self.path} has no column for the {absent}. It has {present}. Add or rename one{flag}.")

    def _add(self, row: Row, by_name: dict[str, Column]) -> None:
        """An empty row gets no index. pandas writes an empty cell as NaN, which differs from itself."""
        index = len(self.rows)
        is_empty = not row.problem
        for name, cell in row.cells.items():
            column = by_name[name]
            if isinstance(cell, str):
                cell = cell if column.role == "response" else cell.strip() or None
            elif cell != cell or cell in ([], {}):
                continue
            if cell is not None:
                is_empty = False
                if column.cells.setdefault(index, cell) != cell:
                    row.problem = f"two columns are called '{name.strip()}'. Rename one"
        if not is_empty:
            self.rows.append(row)

    def convert(self, convert_row: Callable[[int], T], indices: Iterable[int] | None = None) -> dict[int, T]:
        """Convert each row, by its index. A row for which that raises `ValueError` gets it as its problem."""
        converted = {}
        for index in range(len(self.rows)) if indices is None else indices:
            row = self.rows[index]
            try:
                if not row.problem:
                    converted[index] = convert_row(index)
            except ValueError as error:
                row.problem = str(error)
        return converted

    def cells(self, column: Column) -> dict[int, Any]:
        """The cells of a column that is used. A formula that gave no value breaks its row."""
        for index, cell in column.cells.items():
            if isinstance(cell, str) and cell in SPREADSHEET_ERRORS:
                self.rows[index].problem = NO_VALUE.format(column.name)
        return column.cells

    def values(self, role: str) -> dict[int, Any]:
        """The one value that each row has for a role."""
        values: dict[int, Any] = {}
        for cells in map(self.cells, self.by_role[role]):
            for index in cells.keys() & values.keys():
                if cells[index] != values[index]:
                    self.rows[index].problem = f"two columns mean '{role}'. Rename one"
            values |= cells
        return values

    def unused_cells(self) -> list[Row]:
        """Each row with its cells that have no role, by their column's key."""
        rows = [replace(row, cells={}) for row in self.rows]
        for column in self.by_role[None]:
            for index, cell in column.cells.items():
                rows[index].cells[column.key] = cell
        return rows

    def spans(self) -> dict[int, tuple[float, float]]:
        """The window of each row that has one, in seconds."""
        starts, ends, durations = map(self._times, ("start", "end", "duration"))
        ends |= {index: round(starts.get(index, 0) + duration, 9) for index, duration in durations.items()}
        if both := self.values("window"):
            column = self.by_role["window"][0]
            return self.convert(lambda index: window(*column.both_ends(both[index])), both)
        return self.convert(lambda index: window(starts.get(index), ends.get(index)), starts.keys() | ends.keys())

    def _times(self, role: str) -> dict[int, float]:
        """The time that each row has for a role. Several columns hold it in different units, or hold its parts."""
        by_column = {column: self._in_seconds(column) for column in self.by_role[role]}
        if len(by_column) < 2:
            return next(iter(by_column.values()), {})

        def joined(index: int) -> float:
            times = {column: own[index] for column, own in by_column.items() if index in own}
            if max(times.values()) - min(times.values()) < SAME_TIME:
                return next(iter(times.values()))
            parts = sorted((column.units[0] if column.units else 0, time) for column, time in times.items())
            for (unit, time), (larger_unit, larger_time) in pairwise(parts):
                if not 0 < unit < larger_unit or time >= larger_unit or larger_time % larger_unit:
                    names = " and ".join(f"'{column.name}'" for column in times)
                    raise ValueError(f"{names} disagree. Remove one{if_offered(', or choose one with --column')}")
            return round(sum(times.values()), 9)

        return self.convert(joined, set().union(*by_column.values()))

    def _in_seconds(self, column: Column) -> dict[int, float]:
        cells = self.cells(column)
        read = cache(lambda text: column.in_seconds(unambiguous(text, self.separator)))
        return self.convert(lambda index: read(str(cells[index])), cells)

    def refuse(self, doubts: Iterable[tuple[Column, str]]) -> None:
        """Raise an error that names each column in doubt, with the `--column` for its likely role and for a group."""
        lines = []
        for column, role in doubts:
            names = [each.name for each in self.by_role[role] if role == "question"] + [column.name]
            take = " ".join(f"--column {shlex.quote(f'{role}={name}')}" for name in names)
            leave = f"--column {shlex.quote(f'group={column.name}')}"
            advice = if_offered(f"If so, pass {take}. If not, pass {leave}.", f"Call it {role}, or remove it.")
            lines.append(f"'{column.name}' may hold {MAY_HOLD.get(role, MAY_HOLD['start'])}. {advice}")
        if lines:
            raise S3TError(f"{self.path} has columns that could change the result, and have no role.{listing(lines)}")

    def describe(self, groups: Sequence[Column] = ()) -> str:
        """Say which column was taken for which role, and which were left unused."""
        by_role = defaultdict(list)
        for column in self.columns:
            role = "choices" if column.role in ("option", "labels") else column.role
            if role in (None, "group"):
                role = "group" if column in groups else "unused"
            if column.cells:
                by_role[role].append(f"'{column.name}'")
        unused = ", ".join(by_role.pop("unused", ["none"]))
        taken = "; ".join(f"{role} = {', '.join(names)}" for role, names in by_role.items())
        return f"Columns of {self.path.name}: {taken}. Unused: {unused}."

    def report_problems(self, *, skips: bool = False, advice: str = "") -> None:
        """List all the broken rows at once: in a warning if the caller `skips` them, and otherwise in an error."""
        problems = [f"{row.place}: {row.problem}." for row in self.rows if row.problem]
        can_go_on = len(problems) < len(self.rows)
        listed = listing(problems, MAX_LISTED_PROBLEMS)
        if problems and skips and can_go_on:
            log.warning("Leaving out %d broken rows of %s:%s", len(problems), self.path, listed)
        elif problems:
            fix = f"Mend them{advice if can_go_on else ''}."
            raise S3TError(f"{len(problems)} of the {len(self.rows)} rows of {self.path} can't be used. {fix}{listed}")

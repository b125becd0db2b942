"""A file's rows, with a role for each column."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from s3t.messages import S3TError, if_offered, listing, log, suggestion
from s3t.tables.cells import SPREADSHEET_ERRORS, Column, Row, joined_time, unambiguous, window
from s3t.tables.doubts import Doubt
from s3t.tables.nesting import Flattener
from s3t.tables.reading import read_rows
from s3t.tables.roles import (
    Columns,
    chosen_roles,
    column_key,
    give_window_roles,
    is_within,
    roles_by_name,
)

MAX_LISTED_PROBLEMS = 50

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
        """In nested JSON, a row is an object that has a field for one of the `row_roles`."""
        self.path = path
        self.chosen = chosen_roles(columns or {})

        @cache  # nested JSON asks once for each object
        def roles_of(*names: str) -> dict[str, str]:
            by_key = roles_by_name(names, roles, required, self.chosen)
            return {name: by_key[key] for name in names if (key := column_key(name)) in by_key}

        flattener = Flattener(lambda names: roles_of(*names), row_roles)
        rows = read_rows(path, lambda names: set(required).intersection(roles_of(*names).values()), flattener)
        names = dict.fromkeys(chain.from_iterable(row.cells for row in rows))
        by_key = {column_key(name): Column(column_key(name), name, roles_of(*names).get(name)) for name in names}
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
            present = ", ".join(repr(name[:40]) for name in names[:20])
            flag = "" if "response" in missing else if_offered(f", or name yours with --column {missing[0]}=NAME")
            raise S3TError(
                f"{self.path} has no column for the {' or the '.join(missing)}. It has {present}."
                f" Add or rename one{flag}."
            )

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
        """What each row becomes, by its index. A row for which that raises `ValueError` gets it as its problem."""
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
                self.rows[index].problem = (
                    f"'{column.name}' has a formula without a value. Open the file in a spreadsheet program, check the"
                    " cell, and save it"
                )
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
        by_column = {column: self._in_seconds(column) for column in self.by_role[role]}
        if len(by_column) < 2:
            return next(iter(by_column.values()), {})
        return self.convert(
            lambda index: joined_time({column: times[index] for column, times in by_column.items() if index in times}),
            {index for times in by_column.values() for index in times},
        )

    def _in_seconds(self, column: Column) -> dict[int, float]:
        cells = self.cells(column)
        read = cache(lambda text: column.in_seconds(unambiguous(text, self.separator)))
        return self.convert(lambda index: read(str(cells[index])), cells)

    def refuse(self, doubts: Iterable[Doubt]) -> None:
        """Raise an error that names each column in doubt, with the `--column` that settles it."""
        lines = []
        for column, role, what in doubts:
            names = [each.name for each in self.by_role[role] if role == "question"] + [column.name]
            take = " ".join(f"--column {shlex.quote(f'{role}={name}')}" for name in names)
            leave = f"--column {shlex.quote(f'group={column.name}')}"
            advice = if_offered(f"If so, pass {take}. If not, pass {leave}.", f"Call it {role}, or remove it.")
            lines.append(f"'{column.name}' may hold {what}. {advice}")
        if lines:
            raise S3TError(f"{self.path} has columns that could change the result, and have no role.{listing(lines)}")

    def describe(self, groups: Sequence[Column] = ()) -> str:
        """Say which column was taken for which role, and which were left unused."""
        by_role = defaultdict(list)
        for column in self.columns:
            role = {"option": "choices", "labels": "choices", "input": "question"}.get(column.role or "", column.role)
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

"""A file's rows, with a role for each column."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from s3t import log
from s3t.errors import S3TError, if_offered, listing, suggestion
from s3t.tables.cells import SPREADSHEET_ERROR, Column, Row, unambiguous
from s3t.tables.doubts import Doubt
from s3t.tables.nesting import Flattener
from s3t.tables.reading import read_rows
from s3t.tables.roles import (
    WINDOW_ROLES,
    Columns,
    chosen_roles,
    column_key,
    give_window_roles,
    is_within,
    roles_by_name,
)
from s3t.tables.times import TWO_TIMES, window

MAX_LISTED_PROBLEMS = 50
SAME_TIME = 0.002  # seconds

T = TypeVar("T")


class Table:
    """A row's cells stand under their columns' keys, and empty ones are left out."""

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
        names = dict.fromkeys(name for row in rows for name in row.cells)
        by_key = {column_key(name): Column(column_key(name), name, roles_of(*names).get(name)) for name in names}
        self.columns = list(by_key.values())
        if rows:
            self._check_columns(required)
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
        cells: dict[str, Any] = {}
        for name, cell in row.cells.items():
            column = by_name[name]
            if isinstance(cell, str) and column.role != "response":  # a reply stays as it is, even an empty one
                cell = cell.strip() or None
            is_nan = cell != cell  # as pandas writes an empty cell
            if cell is None or is_nan or cell in ([], {}):
                continue
            if cells.setdefault(column.key, cell) != cell:
                row.problem = f"two columns are called '{name.strip()}'. Rename one"
            column.cells[len(self.rows)] = cell
        if cells or row.problem:
            row.cells = cells
            self.rows.append(row)

    def cells(self, row: Row, role: str) -> dict[Column, Any]:
        """The row's cells that have this role. Raises `ValueError` for a formula that gave no value."""
        found = {}
        for column in self.by_role[role]:
            if (cell := row.cells.get(column.key)) is not None:
                if isinstance(cell, str) and SPREADSHEET_ERROR.fullmatch(cell):
                    raise ValueError(
                        f"'{column.name}' has a formula without a value. Open the file in a spreadsheet program, check"
                        " the cell, and save it"
                    )
                found[column] = cell
        return found

    def cell(self, row: Row, role: str) -> Any:
        """The row's one value for this role, or None. Raises `ValueError`."""
        if not self.by_role[role]:
            return None
        first, *others = self.cells(row, role).values() or [None]
        if others and any(other != first for other in others):
            raise ValueError(f"two columns mean '{role}'. Rename one")
        return first

    def span(self, row: Row) -> tuple[float, float] | None:
        """The row's window in seconds, if it has one. Raises `ValueError`."""
        times = {role: self._time(row, role) for role in WINDOW_ROLES[:3] if self.by_role[role]}
        for column, cell in self.cells(row, "window").items():
            if not (match := TWO_TIMES.fullmatch(str(cell))):
                raise ValueError(f"'{cell}' is not a start and an end. Write them as in 12.5-20 or [12.5, 20]")
            times = {"start": column.in_seconds(match[1]), "end": column.in_seconds(match[2])}
        if (duration := times.get("duration")) is not None:
            times["end"] = round((times.get("start") or 0) + duration, 9)
        return window(times.get("start"), times.get("end"))

    def _time(self, row: Row, role: str) -> float | None:
        """Several columns hold either the same time in different units, or its hours, minutes and seconds."""
        cells = self.cells(row, role)
        times = {column: column.in_seconds(unambiguous(cell, row.separator)) for column, cell in cells.items()}
        if not times or max(times.values()) - min(times.values()) < SAME_TIME:
            return next(iter(times.values()), None)
        parts = sorted((column.units[0] if column.units else 0, time) for column, time in times.items())
        for (unit, time), (larger_unit, larger_time) in pairwise(parts):
            if not 0 < unit < larger_unit or time >= larger_unit or larger_time % larger_unit:
                names = " and ".join(f"'{column.name}'" for column in times)
                raise ValueError(f"{names} disagree. Rename one{if_offered(f', or pass --column {role}=NAME')}")
        return round(sum(times.values()), 9)

    def convert(self, convert_row: Callable[[Row], T]) -> dict[int, T]:
        """What each row becomes, by its index. A row for which that raises `ValueError` gets it as its problem."""
        converted = {}
        for index, row in enumerate(self.rows):
            try:
                if not row.problem:
                    converted[index] = convert_row(row)
            except ValueError as error:
                row.problem = str(error)
        return converted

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

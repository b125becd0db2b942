"""Which column of a user's sheet plays which role."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from s3t.benchmarks.options import NAMES as OPTION_NAMES
from s3t.errors import S3TError, choose, suggestion
from s3t.storage.tables import Row, Sheet, column_key
from s3t.video.times import WINDOW_COLUMNS
from s3t.video.windows import BOTH_ENDS, LENGTH, find_window

Columns = Mapping[str, str | Sequence[str]]
"""Columns' names by their role. `group` and `choices` may have several."""

ALIASES = {"video_path": "video", "video_file": "video"} | dict.fromkeys(OPTION_NAMES, "choices") | WINDOW_COLUMNS
KEY_OF_ROLE = {role: role for role in ("video", "question", "answer", "choices", "start", "end", "fps", "task")}
KEY_OF_ROLE |= {"duration": LENGTH, "window": BOTH_ENDS}
ROLE_OF_KEY = {key: role for role, key in KEY_OF_ROLE.items()}
WINDOW_KEYS = ("start", "end", LENGTH, BOTH_ENDS)
MAX_GROUP_VALUES = 50  # a column with more is an identifier or a note
IDENTIFIERS = ("id", "index")
# Keys with these prefixes hide a column from all that goes by names. No column can collide: names have no spaces.
GROUP = "group "
OPTION = "option "
UNUSED = "unused "
HIDDEN = (GROUP, OPTION, UNUSED)


class QuestionSheet:
    """The rows of a sheet, with each cell under the name of its role."""

    def __init__(self, path: Path, required: Sequence[str], columns: Columns) -> None:
        self.path = path
        self._chosen = _chosen_keys(columns)
        self._sheet = Sheet(path, _aliases(self._chosen))
        self._check_chosen_exist()
        self.rows = [_checked(row, required) for row in self._sheet.rows(required)]
        settled = {*KEY_OF_ROLE.values(), *IDENTIFIERS}.difference(WINDOW_KEYS)
        open_columns = {
            key: names[0]
            for key, names in self._sheet.columns.items()
            if key not in settled and not key.startswith(HIDDEN)
        }
        self.window = find_window(self.rows, open_columns)
        if self.window.doubtful:
            self._refuse_doubtful()

    def resolve(self, row: Row) -> Row:
        """The row with its window in seconds, and the columns that were named as choices in one cell."""
        row = self.window.applied_to(row)
        cells = {key: cell for key, cell in row.cells.items() if not key.startswith(HIDDEN)}
        options = [row.cells.get(key) for key in self._chosen.values() if key.startswith(OPTION)]
        if any(option is not None for option in options):
            cells["choices"] = options
        return replace(row, cells=cells)

    def groups(self, row: Row, resolved: Row) -> dict[str, str]:
        """The cells that split the tables: those named as groups, and all that `resolved` has left without a role."""
        not_groups = {*KEY_OF_ROLE.values(), *IDENTIFIERS} - {"task"}
        cells = {key: cell for key, cell in resolved.cells.items() if key not in not_groups}
        cells |= {key.removeprefix(GROUP): cell for key, cell in row.cells.items() if key.startswith(GROUP)}
        return {key: str(cell) for key, cell in cells.items() if not isinstance(cell, list | dict)}

    def describe(self, option_keys: set[str], groups: Sequence[Mapping[str, str]]) -> str:
        """Say which column was taken for which role, and which were left unused."""
        values: dict[str, set[str]] = {}
        for own in groups:
            for key, value in own.items():
                values.setdefault(key, set()).add(value)
        window_roles = {column.key: ROLE_OF_KEY[role] for role, column in self.window.by_role.items()}
        by_role: dict[str, list[str]] = {}
        for key, names in self._sheet.columns.items():
            if key in option_keys or key.startswith(OPTION):
                role = "choices"
            elif key in window_roles or key in ROLE_OF_KEY:
                role = window_roles.get(key) or ROLE_OF_KEY[key]
            elif not key.startswith(UNUSED) and 0 < len(values.get(key.removeprefix(GROUP), ())) <= MAX_GROUP_VALUES:
                role = "group"
            else:
                role = "unused"
            by_role.setdefault(role, []).extend(f"'{name}'" for name in names)
        unused = ", ".join(by_role.pop("unused", ["none"]))
        taken = "; ".join(f"{role} = {', '.join(names)}" for role, names in by_role.items())
        return f"Columns of {self.path.name}: {taken}. Unused: {unused}."

    def _check_chosen_exist(self) -> None:
        if not self._chosen:
            return
        present = self._sheet.names()
        for name in self._chosen:
            if name not in map(column_key, present):
                raise S3TError(f"--column names '{name}', which {self.path} doesn't have. {suggestion(name, present)}")

    def _refuse_doubtful(self) -> None:
        names = [column.written for column in self.window.doubtful]
        quoted = " and ".join(f"'{name}'" for name in names)
        raise S3TError(
            f"{self.path}: {quoted} may say which part of the video a question is about. If so, give each its role"
            " with --column start=NAME, and end=NAME or duration=NAME, or with --column window=NAME for a cell that"
            " has both times. If not, keep each as a group with --column group=NAME. For a command without"
            " --column, call the window's columns start and end, or rename these."
        )


def _checked(row: Row, required: Sequence[str]) -> Row:
    with row.blamed():
        if missing := [name for name in required if name not in row.cells]:
            raise ValueError(f"'{missing[0]}' is empty or missing. Fill it in, or pass --column {missing[0]}=NAME")
        if nested := [name for name in ("question", "answer") if isinstance(row.cells.get(name), list | dict)]:
            raise ValueError(f"'{nested[0]}' must be one value, not a list or an object")
    return row


def _chosen_keys(columns: Columns) -> dict[str, str]:
    """For each column that the user named, the key that its cells get in the rows."""
    chosen: dict[str, str] = {}
    for role, given in columns.items():
        choose("column role", role, {**KEY_OF_ROLE, "group": None})
        names = [column_key(name) for name in ([given] if isinstance(given, str) else given)]
        if len(names) > 1 and role not in ("group", "choices"):
            raise S3TError(f"--column gives '{role}' {len(names)} columns. Name one.")
        for name in names:
            if name in chosen:
                raise S3TError(f"--column gives '{name}' two roles. Keep one.")
            if role == "group":
                chosen[name] = GROUP + name
            else:
                chosen[name] = OPTION + name if len(names) > 1 else KEY_OF_ROLE[role]
    roles = set(columns)
    if {"end", "duration"} <= roles or ("window" in roles and roles & {"start", "end", "duration"}):
        raise S3TError("--column takes a start with an end or a duration, or else a window. Keep one of those.")
    return chosen


def _aliases(chosen: Mapping[str, str]) -> dict[str, str]:
    """The usual names of columns, without those whose role the user has given to another column."""
    taken = {"choices" if key.startswith(OPTION) else key for key in chosen.values()}
    if BOTH_ENDS in taken:
        taken |= {"start", "end"}
    if LENGTH in taken:
        taken.add("end")
    usual = {key: key for key in KEY_OF_ROLE.values()} | ALIASES
    return {name: UNUSED + name if key in taken else key for name, key in usual.items()} | dict(chosen)

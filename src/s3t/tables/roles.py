"""Which column of a table plays which role. That is decided once, for the whole file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from s3t import log
from s3t.errors import S3TError, choose, listing, suggestion
from s3t.tables.nesting import KEY
from s3t.tables.reading import Row, read_rows

MAX_LISTED_PROBLEMS = 50

T = TypeVar("T")
Columns = Mapping[str, str | Sequence[str]]
"""Columns' names by their role. `group` and `choices` may have several."""


class Names(NamedTuple):
    """The column names of a role, with spaces between."""

    own: str = ""
    stand_ins: str = ""
    """The first of these takes a required role that no column has by its own name."""


TIME_SPELLINGS = "{0} {0}_time {0}time time_{0} {0}_s {0}_(s) {0}_sec {0}_seconds {0}_timestamp"
NAMES = {
    "video": Names(
        "video video_path video_file",
        "video_name videos file_name filename file_path filepath path paths file files clip clips gif_name videoid"
        f" video_id video_uid vid_name vid clip_id video_url url images frames q_uid key {KEY}",
    ),
    "question": Names("question", "question_text query problem q instruction prompt"),
    "answer": Names(
        "answer",
        "answer_index answer_idx answer_id correct_choice correct_answer gt_answer ground_truth gt solution target"
        " output response label",
    ),
    "choices": Names("choices options candidates alternatives answer_options answer_choices possible_answers"),
    "start": Names(TIME_SPELLINGS.format("start")),
    "end": Names(TIME_SPELLINGS.format("end")),
    "duration": Names(),  # a column of that name is as often the whole video's
    "window": Names(),
    "fps": Names("fps"),
    "task": Names("task"),
    "response": Names("response", "filtered_resps resps prediction predict pred reply model_output output"),
    "index": Names("index", "doc_id"),
}
# A column that holds one option, such as option_a, choice1 or a0. The groups are its stem and its label.
ONE_OPTION = re.compile(r"((?:answer_?)?(?:option|choice|candidate|opt)|answer|ans|a|)_?\(?([a-j]|\d\d?)\)?")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name in lower case, with underscores between its words."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff").lower())


class Table:
    """A file's rows. A cell stands under its column's role, as in `<video>`, or else under the column's key."""

    def __init__(
        self, path: Path, roles: Sequence[str], required: Sequence[str], columns: Columns | None = None
    ) -> None:
        """The last of the `required` roles is the one that each row of nested JSON has for itself."""
        self.path = path
        self._roles = roles
        self._required = required
        self._chosen = _chosen_roles(columns or {}, roles)

        @lru_cache(maxsize=256)  # nested JSON asks once for each object
        def required_roles_in(names: tuple[str, ...]) -> set[str]:
            return set(required).intersection(self._assign_roles(names).values())

        written_rows = read_rows(path, lambda names: required_roles_in(tuple(names)), required[-1])
        self.names = {column_key(name): name.strip() for row in written_rows for name in row.cells}
        """How the file spells each column, by its key."""
        self.role_of = self._assign_roles(self.names)
        """By the column's key. `group`, `option` and `unused` are roles too."""
        self._check_columns(has_rows=bool(written_rows))
        self.rows = [row for row in map(self._with_roles, written_rows) if row.cells or row.problem]

    def _assign_roles(self, names: Iterable[str]) -> dict[str, str]:
        """The role of each of these columns that has one, by its key. The user's choices come first."""
        keys = dict.fromkeys(map(column_key, names))
        role_of = {key: role for key, role in self._chosen.items() if key in keys}
        settled = _settled_roles(self._chosen.values())

        def free_columns(candidates: Iterable[str]) -> list[str]:
            return [key for key in candidates if key in keys and key not in role_of]

        for role in self._roles:
            found = free_columns(NAMES[role].own.split())
            if role in settled:
                role_of |= dict.fromkeys(found, "unused")
                continue
            if not found and role in (*self._required, "index"):
                found = free_columns(NAMES[role].stand_ins.split())[:1]
            role_of |= dict.fromkeys(found, role)
        if "choices" in self._roles and "choices" not in settled:
            role_of |= dict.fromkeys(_option_columns(free_columns(keys)), "option")
        return role_of

    def convert(self, convert_row: Callable[[Row], T]) -> dict[int, T]:
        """What each row becomes, by its index. A row for which that raises `ValueError` gets it as its problem."""
        converted = {}
        for index, row in enumerate(self.rows):
            try:
                if not row.problem:
                    converted[index] = convert_row(row)
            except ValueError as error:
                self.rows[index] = replace(row, problem=str(error))
        return converted

    def report_problems(self, *, skips: bool, flag: str | None) -> None:
        """List all the broken rows at once: in a warning if the caller `skips` them, and otherwise in an error."""
        problems = [f"{row.place}: {row.problem}." for row in self.rows if row.problem]
        if not problems:
            return
        can_go_on = len(problems) < len(self.rows)
        listed = listing(problems, MAX_LISTED_PROBLEMS)
        if skips and can_go_on:
            log.warning("Leaving out %d broken rows of %s:%s", len(problems), self.path, listed)
            return
        fix = f"Mend them, or pass {flag} to go on without them." if flag and can_go_on else "Mend them."
        raise S3TError(f"{len(problems)} of the {len(self.rows)} rows of {self.path} can't be used. {fix}{listed}")

    def _check_columns(self, *, has_rows: bool) -> None:
        for key in self._chosen:
            if key not in self.names:
                hint = suggestion(key, self.names.values())
                raise S3TError(f"--column names '{key}', which {self.path} doesn't have. {hint}")

        missing = [role for role in self._required if role not in self.role_of.values()]
        if has_rows and missing:
            present = ", ".join(repr(name[:40]) for name in list(self.names.values())[:20])
            fix = "Add or rename one"
            if "question" in self._required:  # only sheets take --column
                fix += ", or name yours with --column ROLE=NAME"
            raise S3TError(f"{self.path} has no column for the {' or the '.join(missing)}. It has {present}. {fix}.")

    def _with_roles(self, row: Row) -> Row:
        cells: dict[str, Any] = {}
        problem = row.problem
        for name, cell in row.cells.items():
            key = column_key(name)
            role = self.role_of.get(key)
            if isinstance(cell, str) and role != "response":  # a reply stays as it was written, even an empty one
                cell = cell.strip() or None
            is_nan = cell != cell  # as pandas writes an empty cell
            if is_nan or cell in (None, []):
                continue
            target = key if role in (None, "group", "option", "unused") else f"<{role}>"
            if cells.setdefault(target, cell) != cell:
                problem = f"two columns mean '{role or key}'. Rename one"
        return Row(row.place, cells, row.separator, problem)


def _settled_roles(chosen_roles: Iterable[str]) -> set[str]:
    """The roles that the user's choices leave no room for in other columns."""
    settled = {"choices" if role == "option" else role for role in chosen_roles}
    if "duration" in settled:
        settled.add("end")
    if "window" in settled:
        settled |= {"start", "end"}
    return settled


def _option_columns(keys: Iterable[str]) -> list[str]:
    """The largest family of columns that hold an option each, such as a0, a1 and a2."""
    families = defaultdict(list)
    for key in keys:
        if match := ONE_OPTION.fullmatch(key):
            stem, label = match.groups()
            families[stem, label.isdecimal()].append(key)
    largest = max(families.values(), key=len, default=[])
    return largest if len(largest) > 1 else []


def _chosen_roles(columns: Columns, roles: Sequence[str]) -> dict[str, str]:
    """The role of each column that the user named, by its key."""
    chosen: dict[str, str] = {}
    for role, given in columns.items():
        choose("column role", role, dict.fromkeys([*roles, "group"]))
        names = [given] if isinstance(given, str) else given
        keys = [column_key(name) for name in names]
        if len(keys) > 1 and role not in ("group", "choices"):
            raise S3TError(f"--column gives '{role}' {len(keys)} columns. Name one.")
        for key in keys:
            if key in chosen:
                raise S3TError(f"--column gives '{key}' two roles. Keep one.")
            chosen[key] = "option" if role == "choices" and len(keys) > 1 else role

    ends_twice = "end" in columns and "duration" in columns
    has_window_twice = "window" in columns and columns.keys() & {"start", "end", "duration"}
    if ends_twice or has_window_twice:
        raise S3TError("--column takes a start with an end or a duration, or else a window. Keep one of those.")
    return chosen

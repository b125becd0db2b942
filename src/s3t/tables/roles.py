"""Which column of a table plays which role. That is decided once, for the whole file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from s3t import log
from s3t.errors import S3TError, choose, listing, suggestion
from s3t.tables.nesting import KEY
from s3t.tables.reading import Row, read_rows

T = TypeVar("T")
Columns = Mapping[str, str | Sequence[str]]
"""Columns' names by their role. `group` and `choices` may have several."""

TIME_SPELLINGS = "{0} {0}_time {0}time time_{0} {0}_s {0}_(s) {0}_sec {0}_seconds {0}_timestamp"
# Each role's own names, and then those that stand in, in this order, where a table lacks one that it needs.
NAMES = {
    "video": (
        "video video_path video_file",
        "video_name videos file_name filename file_path filepath path paths file files clip clips gif_name videoid"
        f" video_id video_uid vid_name vid clip_id video_url url images frames q_uid key {KEY}",
    ),
    "question": ("question", "question_text query problem q instruction prompt"),
    "answer": (
        "answer",
        "answer_index answer_idx answer_id correct_choice correct_answer gt_answer ground_truth gt solution target"
        " output response label",
    ),
    "choices": ("choices options candidates alternatives answer_options answer_choices possible_answers", ""),
    "start": (TIME_SPELLINGS.format("start"), ""),
    "end": (TIME_SPELLINGS.format("end"), ""),
    "duration": ("", ""),  # a column of that name is as often the whole video's
    "window": ("", ""),
    "fps": ("fps", ""),
    "task": ("task", ""),
    "response": ("response", "filtered_resps resps prediction predict pred reply model_output output"),
    "index": ("index", "doc_id"),
}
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
        self._roles, self._required = roles, required
        self._chosen = _chosen_roles(columns or {}, roles)
        self._named = lru_cache(maxsize=256)(lambda names: set(required).intersection(self.assign(names).values()))
        written_rows = read_rows(path, lambda names: self._named(tuple(names)), required[-1])

        self.names = {column_key(name): name.strip() for row in written_rows for name in row.cells}
        """How the file spells each column, by its key."""
        self.role_of = self.assign(self.names)
        """By the column's key. `group`, `option` and `unused` are roles too."""
        self._check_columns(has_rows=bool(written_rows))
        self.rows = [row for row in map(self._with_roles, written_rows) if row.cells or row.problem]

    def assign(self, names: Iterable[str]) -> dict[str, str]:
        """The role of each of these columns that has one, by its key."""
        keys = dict.fromkeys(map(column_key, names))
        role_of = {key: role for key, role in self._chosen.items() if key in keys}
        taken = {"choices" if role == "option" else role for role in self._chosen.values()}
        taken |= {"end"} if "duration" in taken else {"start", "end"} if "window" in taken else set()
        for role in self._roles:
            own_names, stand_ins = (each.split() for each in NAMES[role])
            found = [key for key in own_names if key in keys and key not in role_of]
            if not found and role not in taken and role in (*self._required, "index"):
                found = [key for key in stand_ins if key in keys and key not in role_of][:1]
            role_of |= dict.fromkeys(found, "unused" if role in taken else role)
        if "choices" in self._roles and "choices" not in taken:
            role_of |= dict.fromkeys(_option_columns(key for key in keys if key not in role_of), "option")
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
        can_go_on = len(problems) < len(self.rows)
        if problems and skips and can_go_on:
            log.warning("Leaving out %d broken rows of %s:%s", len(problems), self.path, listing(problems, 50))
        elif problems:
            fix = f"Mend them, or pass {flag} to go on without them." if flag and can_go_on else "Mend them."
            count = f"{len(problems)} of the {len(self.rows)} rows"
            raise S3TError(f"{count} of {self.path} can't be used. {fix}{listing(problems, 50)}")

    def _check_columns(self, *, has_rows: bool) -> None:
        for key in self._chosen.keys() - self.names.keys():
            hint = suggestion(key, self.names.values())
            raise S3TError(f"--column names '{key}', which {self.path} doesn't have. {hint}")
        if has_rows and (missing := [role for role in self._required if role not in self.role_of.values()]):
            present = ", ".join(repr(name[:40]) for name in list(self.names.values())[:20])
            fix = "Add or rename one" + ", or name yours with --column ROLE=NAME" * ("question" in self._required)
            raise S3TError(f"{self.path} has no column for the {' or the '.join(missing)}. It has {present}. {fix}.")

    def _with_roles(self, row: Row) -> Row:
        cells: dict[str, Any] = {}
        problem = row.problem
        for name, cell in row.cells.items():
            key = column_key(name)
            role = self.role_of.get(key)
            cell = cell.strip() if isinstance(cell, str) and role != "response" else cell
            if cell in (None, []) or (cell == "" and role != "response") or cell != cell:  # pandas writes NaN
                continue
            target = key if role in (None, "group", "option", "unused") else f"<{role}>"
            if cells.setdefault(target, cell) != cell:
                problem = f"two columns mean '{role or key}'. Rename one"
        return replace(row, cells=cells, problem=problem)


def _option_columns(keys: Iterable[str]) -> list[str]:
    """The largest family of columns that hold an option each, such as a0, a1 and a2."""
    families = defaultdict(list)
    for key in keys:
        if match := ONE_OPTION.fullmatch(key):
            families[match[1], match[2].isdecimal()].append(key)
    largest = max(families.values(), key=len, default=[])
    return largest if len(largest) > 1 else []


def _chosen_roles(columns: Columns, roles: Sequence[str]) -> dict[str, str]:
    """The role of each column that the user named, by its key."""
    chosen: dict[str, str] = {}
    for role, given in columns.items():
        choose("column role", role, dict.fromkeys([*roles, "group"]))
        keys = [column_key(name) for name in ([given] if isinstance(given, str) else given)]
        if len(keys) > 1 and role not in ("group", "choices"):
            raise S3TError(f"--column gives '{role}' {len(keys)} columns. Name one.")
        for key in keys:
            if key in chosen:
                raise S3TError(f"--column gives '{key}' two roles. Keep one.")
            chosen[key] = "option" if role == "choices" and len(keys) > 1 else role
    if {"end", "duration"} <= columns.keys() or ("window" in columns and columns.keys() & {"start", "end", "duration"}):
        raise S3TError("--column takes a start with an end or a duration, or else a window. Keep one of those.")
    return chosen

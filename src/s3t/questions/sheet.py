"""A user's sheet as questions, with their prompts."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from s3t import log
from s3t.errors import S3TError
from s3t.questions.conventions import Convention, Key
from s3t.questions.keys import bare_key, free_answer
from s3t.questions.options import Options, find_options, seems_to_hold_options
from s3t.questions.question import LETTERS, Question
from s3t.storage.files import StrPath
from s3t.tables import windows
from s3t.tables.nesting import KEY
from s3t.tables.reading import Row
from s3t.tables.roles import ONE_OPTION, Columns, Table
from s3t.video.finding import VideoFinder
from s3t.video.listfile import entry_of

ROLES = ("video", "question", "answer", "choices", *windows.ROLES, "fps", "task")
ID_COLUMNS = ("id", "question_id", "qid", "q_uid", "uid", KEY)
NEVER_GROUPS = ("id", "index", KEY)
MAX_GROUP_VALUES = 50  # a column with more is an identifier or a note
INDEX_COLUMNS = {"answer_index", "answer_idx", "answer_id", "correct_choice"}
MEDIA_TAG = r"<(?:video|image)>\s*"  # where a training set puts the video in its prompt
LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold one, and UTF-8 can't
WANTED = {"number": "a single number", "yes or no": "yes or no", "text": "a word or a short phrase"}


@dataclass(frozen=True)
class SheetOptions:
    """How a command wants a sheet read."""

    columns: Columns | None = None
    videos: StrPath | None = None
    """The videos' folder. By default, the sheet's."""
    skips_broken_rows: bool = False
    needs_answers: bool = True
    needs_videos: bool = True


@dataclass(frozen=True)
class _Parsed:
    """A row, before the file's convention for answers is known."""

    blank: Question
    """With all but its text and answer."""
    text: str
    options: Options | None
    answer: str
    key: Key | None


def read_sheet(path: Path, options: SheetOptions) -> tuple[list[Question], list[int]]:
    """The questions, and the indices of the broken rows that were left out. Indices count all rows."""
    sheet = _Sheet(path, options)
    table = sheet.table
    parsed = table.convert(sheet.parse)
    sheet.check_no_options_are_overlooked(parsed)
    if parsed:
        log.info("%s", sheet.describe([each.blank for each in parsed.values()]))
    if searched := sheet.finder.found_elsewhere:
        name, found = next(iter(searched.items()))
        log.info("Found %d videos by searching, such as '%s' at %s.", len(searched), name, found)

    is_named_as_index = any(table.role_of.get(key) == "answer" for key in INDEX_COLUMNS)
    keys = [each.key for each in parsed.values() if each.key]
    convention = Convention(keys, is_named_as_index=is_named_as_index)
    questions = []
    for index, row in parsed.items():
        try:
            questions.append(_question(row, convention, index))
        except ValueError as error:
            table.rows[index] = replace(table.rows[index], problem=str(error))
    table.report_problems(skips=options.skips_broken_rows, flag="--skip-missing (in tune, --skip-bad)")
    return questions, [index for index, row in enumerate(table.rows) if row.problem]


def worded(question: Question, text: str, choices: tuple[str, ...], answer: str) -> Question:
    """The question with this text, and with a sheet's prompt for it. Among `choices`, the answer is a letter."""
    written = "" if choices else answer
    if choices:
        text += "".join(f"\n({letter}) {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
        form = f"{len(choices)} choices"
    else:
        answer, form = free_answer(answer, text)
    wanted = WANTED.get(form, "the option's letter")
    prompt = f"{text}\nAnswer with {wanted} only."
    return replace(
        question, text=text, prompt=prompt, form=form, answer=answer, written_answer=written, choices=choices
    )


def _question(row: _Parsed, convention: Convention, index: int) -> Question:
    answer = convention.letter(row.key) if row.key else row.answer
    choices = row.options.texts if row.options else ()
    question = worded(row.blank, row.text, choices, answer)
    is_numbered = bool(row.options and row.options.is_numbered_in_text)
    task = question.groups.get("task", question.form)
    return replace(question, index=index, task=task, is_numbered=is_numbered)


class _Sheet:
    def __init__(self, path: Path, options: SheetOptions) -> None:
        self.required = ["video", "answer", "question"] if options.needs_answers else ["video", "question"]
        self.table = table = Table(path, ROLES, self.required, options.columns)
        self.windows = windows.find_window(table)
        self._refuse_doubtful_windows()

        folder = Path(options.videos or path.parent)
        if not folder.is_dir():
            raise S3TError(f"--videos names {folder}, which is not a folder. Check the path.")
        self.finder = VideoFinder(folder, strict=options.needs_videos)

        self.window_roles = {column.key: role for role, column in self.windows.by_role.items()}
        self.option_keys = [key for key, role in table.role_of.items() if role == "option"]
        self.are_options_chosen = "choices" in (options.columns or {})
        self.free_keys = [key for key in table.names if key not in table.role_of and key not in self.window_roles]
        chosen_groups = [key for key, role in table.role_of.items() if role == "group"]
        self.group_keys = [*(key for key in self.free_keys if key not in NEVER_GROUPS), *chosen_groups]
        self.id_key = next((key for key in ID_COLUMNS if self._is_unique(key)), None)

    def parse(self, row: Row) -> _Parsed:
        for role in self.required:
            if f"<{role}>" not in row.cells:
                raise ValueError(f"'{role}' is empty or missing. Fill it in, or pass --column {role}=NAME")
        text = row.cells["<question>"]
        written_answer = row.cells.get("<answer>", "")
        if isinstance(written_answer, list) and len(written_answer) == 1:
            (written_answer,) = written_answer
        if isinstance(text, list | dict) or isinstance(written_answer, list | dict):
            raise ValueError("'question' and 'answer' must each be one value, not a list or an object")

        answer = bare_key(str(written_answer))
        text = re.sub(MEDIA_TAG, "", str(text)).replace("\N{NO-BREAK SPACE}", " ").strip()
        cell = row.cells.get("<choices>") or self._option_cells(row)
        text, options = find_options(text, cell, answer)
        if not options:
            row.unambiguous("<answer>")  # refuses a number such as 1,200
        is_typed = type(written_answer) is int and isinstance(cell, list) and isinstance(cell[0], str)
        key = Key(answer, options, is_typed) if options and answer else None

        groups = self._groups(row)
        clip = entry_of(row, self.windows, self.finder)
        choices = options.texts if options else ()
        if LONE_SURROGATE.search(" ".join([text, answer, clip.name, *choices, *groups, *groups.values()])):
            raise ValueError("it holds half of an emoji or a rare letter. Retype it")

        blank = Question(
            video=clip.name,
            path=clip.path,
            text="",
            prompt="",
            answer="",
            task="",
            span=clip.span,
            fps=clip.fps,
            groups=groups,
            row_id=str(row.cells[self.id_key]) if self.id_key else None,
        )
        return _Parsed(blank, text, options, answer, key)

    def _groups(self, row: Row) -> dict[str, str]:
        """The cells by which scores may be broken down."""
        cells = {key: row.cells[key] for key in self.group_keys if key in row.cells}
        if "<task>" in row.cells:
            cells["task"] = row.cells["<task>"]
        return {key: str(cell) for key, cell in cells.items() if not isinstance(cell, list | dict | bytes)}

    def check_no_options_are_overlooked(self, parsed: dict[int, _Parsed]) -> None:
        """Refuse a column without a role that looks like options in most of the open questions that fill it."""
        filled: Counter[str] = Counter()
        suspect: Counter[str] = Counter()
        for index, row in parsed.items():
            if row.options:
                continue
            cells = self.table.rows[index].cells
            for key in cells.keys() & self.free_keys:
                filled[key] += 1
                suspect[key] += seems_to_hold_options(key, cells[key], row.answer)
        for key in self.free_keys:
            if suspect[key] > filled[key] / 2:
                raise S3TError(
                    f"{self.table.path}: '{self.table.names[key]}' seems to hold options. Put them all in a column"
                    " called choices, or pass --column choices=NAME or --column group=NAME."
                )

    def describe(self, questions: list[Question]) -> str:
        """Say which column was taken for which role, and which were left unused."""
        by_role = defaultdict(list)
        for key, name in self.table.names.items():
            role = self.table.role_of.get(key) or self.window_roles.get(key, "group")
            if role == "option":
                role = "choices"
            elif role == "group":
                values = {each.groups[key] for each in questions if key in each.groups}
                if not values or len(values) > MAX_GROUP_VALUES:
                    role = "unused"
            by_role[role].append(f"'{name}'")
        unused = ", ".join(by_role.pop("unused", ["none"]))
        taken = "; ".join(f"{role} = {', '.join(names)}" for role, names in by_role.items())
        return f"Columns of {self.table.path.name}: {taken}. Unused: {unused}."

    def _option_cells(self, row: Row) -> object:
        """The options that have a column each: in the order that the user named them, or else under their labels."""
        if not any(key in row.cells for key in self.option_keys):
            return None
        if self.are_options_chosen:
            return [row.cells.get(key) for key in self.option_keys]
        labels = (ONE_OPTION.fullmatch(key) for key in self.option_keys)
        return {label[2]: row.cells.get(label[0]) for label in labels if label}

    def _is_unique(self, key: str) -> bool:
        values = {str(row.cells[key]) for row in self.table.rows if key in row.cells}
        return len(values) == len(self.table.rows)

    def _refuse_doubtful_windows(self) -> None:
        if quoted := " and ".join(f"'{column.written}'" for column in self.windows.doubtful):
            raise S3TError(
                f"{self.table.path}: {quoted} may say which part of the video a question is about. If so, give each its"
                " role with --column start=NAME, and end=NAME or duration=NAME, or with --column window=NAME for a cell"
                " that has both times. If not, keep each as a group with --column group=NAME. For a command without"
                " --column, call the window's columns start and end, or rename these."
            )

"""A user's question file as questions, with their prompts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from s3t import log
from s3t.errors import S3TError, if_offered
from s3t.questions.conventions import Convention, Key
from s3t.questions.keys import bare_key, free_answer
from s3t.questions.options import Options, find_options, seems_to_hold_options, with_labels
from s3t.questions.question import LETTERS, Question
from s3t.storage.files import Json, StrPath
from s3t.tables.cells import Row, unambiguous
from s3t.tables.doubts import Doubt, doubts
from s3t.tables.nesting import KEY, Derived
from s3t.tables.roles import CHOOSABLE, ONE_OPTION, Columns
from s3t.tables.table import Table
from s3t.video.finding import VideoFinder
from s3t.video.listfile import Entry, entry_of

ROLES = [role for role in CHOOSABLE if role != "group"]
ID_COLUMNS = ("id", "question_id", "qid", "q_uid", "uid", KEY)
NEVER_GROUPS = ("id", "index", KEY)
MAX_GROUP_VALUES = 50  # a column with more is an identifier or a note
INDEX_COLUMNS = {"answer_index", "answer_idx", "answer_id", "correct_choice"}
MEDIA_TAG = re.compile(r"<(?:video|image)>\s*")  # where a training set puts the video in its prompt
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


class _Parsed(NamedTuple):
    """A row, before the file's convention for answers is known."""

    clip: Entry
    text: str
    options: Options | None
    answer: str
    key: Key | None
    groups: dict[str, str]


def read_sheet(path: Path, options: SheetOptions) -> tuple[list[Question], list[int]]:
    """The questions, and the indices of the broken rows that were left out. Indices count all rows."""
    sheet = _Sheet(path, options)
    table = sheet.table
    table.refuse(doubts(table.columns, has_questions=True))
    parsed = table.convert(sheet.parse)
    table.refuse(sheet.overlooked_options(parsed))
    if parsed:
        log.info("%s", table.describe([column for column in sheet.groups if len(column.texts) <= MAX_GROUP_VALUES]))
    if searched := sheet.finder.found_elsewhere:
        name, found = next(iter(searched.items()))
        log.info("Found %d videos by searching, such as '%s' at %s.", len(searched), name, found)

    is_named_as_index = any(column.key in INDEX_COLUMNS for column in table.by_role["answer"])
    convention = Convention([each.key for each in parsed.values() if each.key], is_named_as_index=is_named_as_index)
    questions = []
    for index, row in parsed.items():
        try:
            questions.append(sheet.question(index, row, convention))
        except ValueError as error:
            table.rows[index].problem = str(error)
    advice = if_offered(*(f", or pass {flag} to go on without them" for flag in ("--skip-missing", "--skip-bad")))
    table.report_problems(skips=options.skips_broken_rows, advice=advice)
    return questions, [index for index, row in enumerate(table.rows) if row.problem]


def wording(text: str, choices: tuple[str, ...], answer: str) -> Json:
    """The fields of a `Question` that has this text. Among `choices`, the answer is a letter."""
    written = "" if choices else answer
    if choices:
        text += "".join([f"\n({letter}) {choice}" for letter, choice in zip(LETTERS, choices, strict=False)])
        form = f"{len(choices)} choices"
    else:
        answer, form = free_answer(answer, text)
    wanted = WANTED.get(form, "the option's letter")
    prompt = f"{text}\nAnswer with {wanted} only."
    return {
        "text": text,
        "prompt": prompt,
        "form": form,
        "answer": answer,
        "written_answer": written,
        "choices": choices,
    }


class _Sheet:
    def __init__(self, path: Path, options: SheetOptions) -> None:
        self.required = ["video", "answer", "question"] if options.needs_answers else ["video", "question"]
        self.table = table = Table(path, ROLES, self.required, {"question"}, options.columns)
        folder = Path(options.videos or path.parent)
        if not folder.is_dir():
            raise S3TError(f"--videos names {folder}, which is not a folder. Check the path.")
        self.finder = VideoFinder(folder, strict=options.needs_videos)

        free = [each for each in table.by_role[None] if each.key not in NEVER_GROUPS and type(each.name) is not Derived]
        self.groups = [
            column
            for column in (*free, *table.by_role["group"])
            if any(not isinstance(cell, list | bytes) for cell in column.cells.values())
        ]
        ids = {
            column.key for column in table.columns if column.key in ID_COLUMNS and len(column.texts) == len(table.rows)
        }
        self.id_key = next((key for key in ID_COLUMNS if key in ids), None)

    def parse(self, row: Row) -> _Parsed:
        table = self.table
        if "question" in table.chosen.values():
            parts = list(table.cells(row, "question").values())
        else:
            parts = [table.cell(row, "question"), *table.cells(row, "input").values()]
        written = table.cell(row, "answer")
        for role, cell in (("question", parts[0] if parts else None), ("answer", written)):
            if cell is None and role in self.required:
                raise ValueError(f"'{role}' is empty or missing. Fill it in{if_offered(', or name it with --column')}")
        if isinstance(written, list) and len(written) == 1:
            (written,) = written
        if any(isinstance(cell, list) for cell in (*parts, written)):
            raise ValueError("'question' and 'answer' must each be one value, not a list or an object")

        answer = "" if written is None else bare_key(str(written))
        text = MEDIA_TAG.sub("", "\n".join(map(str, parts))).replace("\N{NO-BREAK SPACE}", " ").strip()
        cell = self._choices(row)
        text, options = find_options(text, cell, answer)
        if not options:
            unambiguous(written, row.separator)
        is_typed = type(written) is int and isinstance(cell, list) and isinstance(cell[0], str)
        key = Key(answer, options, is_typed) if options and answer else None

        cells = {column.key: row.cells.get(column.key) for column in self.groups} | {"task": table.cell(row, "task")}
        groups = {name: str(cell) for name, cell in cells.items() if not isinstance(cell, list | bytes | None)}
        clip = entry_of(table, row, self.finder)
        choices = options.texts if options else ()
        if LONE_SURROGATE.search(" ".join([text, answer, clip.name, *choices, *groups, *groups.values()])):
            raise ValueError("it holds half of an emoji or a rare letter. Retype it")
        return _Parsed(clip, text, options, answer, key, groups)

    def _choices(self, row: Row) -> object:
        """The row's options as a text, a list, or a dict by their labels."""
        if (cell := self.table.cell(row, "choices")) is not None:
            return with_labels(cell, self.table.cell(row, "labels"))
        columns = self.table.by_role["option"]
        if not columns or not (cells := self.table.cells(row, "option")):
            return None
        if columns[0].key in self.table.chosen:  # in the order that the user named them
            return [cells.get(column) for column in columns]
        labels = {column: match[2] for column in columns if (match := ONE_OPTION.fullmatch(column.key))}
        return {labels.get(column, column.key.rpartition(".")[2]): cells.get(column) for column in columns}

    def question(self, index: int, row: _Parsed, convention: Convention) -> Question:
        answer = convention.letter(row.key) if row.key else row.answer
        worded = wording(row.text, row.options.texts if row.options else (), answer)
        return Question(
            **worded,
            video=row.clip.name,
            path=row.clip.path,
            span=row.clip.span,
            fps=row.clip.fps,
            task=row.groups.get("task", worded["form"]),
            groups=row.groups,
            index=index,
            row_id=str(self.table.rows[index].cells[self.id_key]) if self.id_key else None,
            is_numbered=bool(row.options and row.options.is_numbered_in_text),
        )

    def overlooked_options(self, parsed: dict[int, _Parsed]) -> Iterator[Doubt]:
        """Yield each column without a role that looks like options in most of the open questions that fill it."""
        answers = {index: row.answer for index, row in parsed.items() if not row.options}
        for column in self.table.by_role[None]:
            pairs = [(cell, answers[index]) for index, cell in column.cells.items() if index in answers]
            if sum(seems_to_hold_options(column.key, cell, answer) for cell, answer in pairs) > len(pairs) / 2:
                yield Doubt(column, "choices", "options")

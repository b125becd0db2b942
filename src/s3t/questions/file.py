"""A user's question file as questions, with their prompts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from s3t.garbage import no_garbage_collection
from s3t.messages import S3TError, if_offered, log
from s3t.questions.conventions import Convention, Key
from s3t.questions.keys import bare_key, free_answer
from s3t.questions.options import Options, find_options, seems_to_hold_options, with_labels
from s3t.questions.question import LETTERS, Question
from s3t.storage.files import Json, StrPath
from s3t.tables.cells import unambiguous
from s3t.tables.doubts import Doubt, doubts
from s3t.tables.nesting import KEY, Derived
from s3t.tables.roles import CHOOSABLE, ONE_OPTION, Columns
from s3t.tables.table import Table
from s3t.video.finding import VideoFinder
from s3t.video.listfile import entries_of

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

    text: str
    options: Options | None
    answer: str
    key: Key | None


@no_garbage_collection()  # which would take a quarter of the time, and find nothing
def read_sheet(path: Path, options: SheetOptions) -> tuple[list[Question], list[int]]:
    """The questions, and the indices of the broken rows that were left out. Indices count all rows."""
    sheet = _Sheet(path, options)
    table = sheet.table
    parsed = table.convert(sheet.parse)
    table.refuse(sheet.overlooked_options(parsed))
    if parsed:
        log.info("%s", table.describe([column for column in sheet.groups if len(column.texts) <= MAX_GROUP_VALUES]))
    if searched := sheet.finder.found_elsewhere:
        name, found = next(iter(searched.items()))
        log.info("Found %d videos by searching, such as '%s' at %s.", len(searched), name, found)

    is_named_as_index = any(column.key in INDEX_COLUMNS for column in table.by_role["answer"])
    convention = Convention([each.key for each in parsed.values() if each.key], is_named_as_index=is_named_as_index)
    questions = table.convert(lambda index: sheet.question(index, parsed[index], convention))
    advice = if_offered(*(f", or pass {flag} to go on without them" for flag in ("--skip-missing", "--skip-bad")))
    table.report_problems(skips=options.skips_broken_rows, advice=advice)
    return list(questions.values()), [index for index, row in enumerate(table.rows) if row.problem]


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
        table.refuse(doubts(table.columns, has_questions=True))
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
            each.key: each for each in table.columns if each.key in ID_COLUMNS and len(each.texts) == len(table.rows)
        }
        self.ids = next((ids[key].cells for key in ID_COLUMNS if key in ids), {})

        # Each of these is by the row's index.
        self.clips = entries_of(table, self.finder)
        self.texts = self._texts()
        self.answers = table.values("answer")
        self.choices = self._choices()
        self.group_cells = {column.key: column.cells for column in self.groups} | {"task": table.values("task")}

    def _texts(self) -> dict[int, list[Any]]:
        """The parts of each question, in the order in which they are asked."""
        table = self.table
        if "question" in table.chosen.values():
            columns = list(map(table.cells, table.by_role["question"]))
        else:
            columns = [table.values("question"), table.values("input")]
        parts = defaultdict(list)
        for cells in columns:
            for index, cell in cells.items():
                parts[index].append(cell)
        return parts

    def _choices(self) -> dict[int, object]:
        """Each row's options as a text, a list, or a dict by their labels."""
        table = self.table
        columns = {column.key: table.cells(column) for column in table.by_role["option"]}
        by_label = {
            match[2] if (match := ONE_OPTION.fullmatch(key)) else key.rpartition(".")[2]: cells
            for key, cells in columns.items()
        }
        choices: dict[int, object] = {}
        for index in set().union(*columns.values()):
            if "option" in table.chosen.values():  # then they are in the order that the user named them
                choices[index] = [cells.get(index) for cells in columns.values()]
            else:
                choices[index] = {label: cells.get(index) for label, cells in by_label.items()}
        labels = table.values("labels")
        return choices | {
            index: with_labels(cell, labels.get(index)) for index, cell in table.values("choices").items()
        }

    def parse(self, index: int) -> _Parsed:
        parts = self.texts.get(index)
        written = self.answers.get(index)
        if parts is None or (written is None and "answer" in self.required):
            role = "answer" if parts else "question"
            raise ValueError(f"'{role}' is empty or missing. Fill it in{if_offered(', or name it with --column')}")
        if isinstance(written, list) and len(written) == 1:
            (written,) = written
        if list in map(type, (*parts, written)):
            raise ValueError("'question' and 'answer' must each be one value, not a list or an object")

        answer = "" if written is None else bare_key(str(written))
        text = MEDIA_TAG.sub("", "\n".join(map(str, parts))).replace("\N{NO-BREAK SPACE}", " ").strip()
        cell = self.choices.get(index)
        text, options = find_options(text, cell, answer)
        if not options:
            unambiguous(written, self.table.separator)
            return _Parsed(text, None, answer, None)
        is_typed = type(written) is int and isinstance(cell, list) and isinstance(cell[0], str)
        return _Parsed(text, options, answer, Key(answer, options, is_typed) if answer else None)

    def question(self, index: int, row: _Parsed, convention: Convention) -> Question:
        answer = convention.letter(row.key) if row.key else row.answer
        worded = wording(row.text, row.options.texts if row.options else (), answer)
        clip = self.clips[index]
        groups = {
            name: str(cells[index])
            for name, cells in self.group_cells.items()
            if index in cells and not isinstance(cells[index], list | bytes)
        }
        all_text = "".join([worded["text"], answer, clip.name, *groups, *groups.values()])
        if not all_text.isascii() and LONE_SURROGATE.search(all_text):
            raise ValueError("it holds half of an emoji or a rare letter. Retype it")
        return Question(
            **worded,
            video=clip.name,
            path=clip.path,
            span=clip.span,
            fps=clip.fps,
            task=groups.get("task") or worded["form"],
            groups=groups,
            index=index,
            row_id=str(self.ids[index]) if index in self.ids else None,
            is_numbered=bool(row.options and row.options.is_numbered_in_text),
        )

    def overlooked_options(self, parsed: dict[int, _Parsed]) -> Iterator[Doubt]:
        """Yield each column without a role that looks like options in most of the open questions that fill it."""
        answers = {index: row.answer for index, row in parsed.items() if not row.options}
        for column in self.table.by_role[None]:
            pairs = [(cell, answers[index]) for index, cell in column.cells.items() if index in answers]
            if seems_to_hold_options(column.key, pairs):
                yield Doubt(column, "choices", "options")

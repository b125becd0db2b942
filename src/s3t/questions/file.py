"""Reading a user's question file as questions, and storing them so that they come back exactly."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from s3t.garbage import no_garbage_collection
from s3t.messages import S3TError, if_offered, log
from s3t.questions.options import Convention, Key, find_options, with_labels
from s3t.questions.question import LETTERS, Question, bare_key, free_answer
from s3t.storage.files import Json, StrPath, write_lines
from s3t.storage.text import check_version, read_journal
from s3t.tables.cells import Column, unambiguous
from s3t.tables.nesting import Derived
from s3t.tables.roles import CHOOSABLE, INDEX_NAMES, KEY, ONE_OPTION, Columns, doubts
from s3t.tables.table import Table
from s3t.video.finding import VideoFinder
from s3t.video.listfile import entries_of

ROLES = [role for role in CHOOSABLE if role != "group"]
ID_COLUMNS = ("id", "question_id", "qid", "q_uid", "uid", KEY)
NEVER_GROUPS = ("id", "index", KEY)
MAX_GROUP_VALUES = 50  # a column with more is an identifier or a note
WRITTEN_LIST = re.compile(r"\[.*\]$|[^|]*\|")
MEDIA_TAG = re.compile(r"<(?:video|image)>\s*")  # where a training set puts the video in its prompt
LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold one, and UTF-8 can't
WANTED = {"number": "a single number", "yes or no": "yes or no", "text": "a word or a short phrase"}


@dataclass(frozen=True)
class QuestionFileOptions:
    """How a command wants a question file to be read."""

    columns: Columns | None = None
    videos: StrPath | None = None
    """The videos are in this folder, or else in the file's own."""
    skips_broken_rows: bool = False
    needs_answers: bool = True
    needs_videos: bool = True


@no_garbage_collection()  # which would take a quarter of the time, and find nothing
def read_questions(path: Path, options: QuestionFileOptions) -> tuple[list[Question], list[int]]:
    """Return the questions, and the indices of the broken rows that were left out. Indices count all rows."""
    required = ["video", "answer", "question"] if options.needs_answers else ["video", "question"]
    table = Table(path, ROLES, required, {"question"}, options.columns)
    table.refuse(doubts(table.columns, has_questions=True))
    folder = Path(options.videos or path.parent)
    if not folder.is_dir():
        raise S3TError(f"--videos names {folder}, which is not a folder. Check the path.")
    finder = VideoFinder(folder, strict=options.needs_videos)
    clips = entries_of(table, finder)
    parsed = _parse_rows(table, needs_answers=options.needs_answers)
    table.refuse(_overlooked_options(table, parsed))

    groups = _group_columns(table)
    if parsed:
        log.info("%s", table.describe([column for column in groups if len(column.texts) <= MAX_GROUP_VALUES]))
    if searched := finder.found_elsewhere:
        name, found = next(iter(searched.items()))
        log.info("Found %d videos by searching, such as '%s' at %s.", len(searched), name, found)

    group_cells = {column.key: column.cells for column in groups} | {"task": table.values("task")}
    ids = {
        each.key: each.cells for each in table.columns if each.key in ID_COLUMNS and len(each.texts) == len(table.rows)
    }
    row_ids = next((ids[key] for key in ID_COLUMNS if key in ids), {})
    is_named_as_index = any(column.key in INDEX_NAMES.split() for column in table.by_role["answer"])
    convention = Convention([key for _, key in parsed.values()], is_named_as_index=is_named_as_index)

    def question(index: int) -> Question:
        text, key = parsed[index]
        clip = clips[index]
        answer = convention.letter(key) if key.is_a_choice else key.answer
        worded = wording(text, tuple(key.options.by_letter.values()), answer)
        own_groups = {
            name: str(cells[index])
            for name, cells in group_cells.items()
            if index in cells and not isinstance(cells[index], list | bytes)
        }
        all_text = "".join([worded["text"], answer, clip.name, *own_groups, *own_groups.values()])
        if not all_text.isascii() and LONE_SURROGATE.search(all_text):
            raise ValueError("it holds half of an emoji or a rare letter. Retype it")
        return Question(
            **worded,
            video=clip.name,
            path=clip.path,
            span=clip.span,
            fps=clip.fps,
            task=own_groups.get("task") or worded["form"],
            groups=own_groups,
            index=index,
            row_id=str(row_ids[index]) if index in row_ids else None,
            is_numbered=key.options.is_numbered_in_text,
        )

    questions = table.convert(question)
    advice = if_offered(*(f", or pass {flag} to go on without them" for flag in ("--skip-missing", "--skip-bad")))
    table.report_problems(skips=options.skips_broken_rows, advice=advice)
    return list(questions.values()), [index for index, row in enumerate(table.rows) if row.problem]


def wording(text: str, choices: tuple[str, ...], answer: str) -> Json:
    """Return the fields of a `Question` that has this text. Among `choices`, the answer is a letter."""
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


def _parse_rows(table: Table, *, needs_answers: bool) -> dict[int, tuple[str, Key]]:
    """Read each row's text and key. The key's meaning may depend on the other rows."""
    columns = table.by_role["question"]
    if "question" not in table.chosen.values():  # Alpaca's `input` follows its `instruction`
        columns.sort(key=lambda column: column.key == "input")
    question_columns = [table.cells(column) for column in columns]
    answers = table.values("answer")
    choices = _choices(table)

    def parse(index: int) -> tuple[str, Key]:
        parts = [cells[index] for cells in question_columns if index in cells]
        written = answers.get(index)
        if not parts or (written is None and needs_answers):
            role = "answer" if parts else "question"
            raise ValueError(f"'{role}' is empty or missing. Fill it in{if_offered(', or name it with --column')}")
        if isinstance(written, list) and len(written) == 1:
            (written,) = written
        if list in map(type, (*parts, written)):
            raise ValueError("'question' and 'answer' must each be one value, not a list or an object")

        answer = "" if written is None else bare_key(str(written))
        text = MEDIA_TAG.sub("", "\n".join(map(str, parts))).replace("\N{NO-BREAK SPACE}", " ").strip()
        cell = choices.get(index)
        text, options = find_options(text, cell, answer)
        if not options.by_letter:
            unambiguous(written, table.separator)
        is_typed = type(written) is int and isinstance(cell, list) and isinstance(cell[0], str)
        return text, Key(answer, options, is_typed_as_index=is_typed)

    return table.convert(parse)


def _choices(table: Table) -> dict[int, object]:
    """Gather each row's options as a text, a list, or a dict by their labels."""
    are_chosen = "option" in table.chosen.values()  # then their order is the one in which the user named them
    by_label = {}
    for column in table.by_role["option"]:
        match = ONE_OPTION.fullmatch(column.key)
        label = match[2] if match else column.key.rpartition(".")[2]
        by_label[column.key if are_chosen else label] = table.cells(column)
    choices: dict[int, object] = {}
    for index in set().union(*by_label.values()):
        options = {label: cells.get(index) for label, cells in by_label.items()}
        choices[index] = list(options.values()) if are_chosen else options
    labels = table.values("labels")
    return choices | {index: with_labels(cell, labels.get(index)) for index, cell in table.values("choices").items()}


def _group_columns(table: Table) -> list[Column]:
    free = [each for each in table.by_role[None] if each.key not in NEVER_GROUPS and type(each.name) is not Derived]
    columns = free + table.by_role["group"]
    return [each for each in columns if any(not isinstance(cell, list | bytes) for cell in each.cells.values())]


def _overlooked_options(table: Table, parsed: dict[int, tuple[str, Key]]) -> Iterator[tuple[Column, str]]:
    """Yield each column without a role that looks like options in most of the open questions that fill it."""
    answers = {index: key.answer for index, (_, key) in parsed.items() if not key.options.by_letter}
    for column in table.by_role[None]:
        name = column.key
        is_named_so = re.search("option|choice|candidate|distractor", name) and not re.search(
            "(type|count|id)s?$", name
        )
        pairs = [(cell, answers[index]) for index, cell in column.cells.items() if index in answers]
        suspects = 0
        for cell, answer in pairs:
            is_list = len(cell) > 1 if isinstance(cell, list) else WRITTEN_LIST.match(str(cell))
            if is_list or (is_named_so and "distractor" in name):
                holds_the_answer = isinstance(cell, list) and answer in cell
                suspects += bool(is_named_so or holds_the_answer or re.fullmatch("[A-Ja-j]", answer))
        if suspects > len(pairs) / 2:
            yield column, "choices"


FORMAT_VERSION = 1
HEAD = {"format": "s3t questions", "format_version": FORMAT_VERSION}


def write_prepared(path: Path, questions: Sequence[Question]) -> None:
    """Write JSON Lines with a question file's usual columns, and the rest of each question under `parsed`."""
    write_lines(path, [_as_row(question, path.parent.resolve()) for question in questions])


def _as_row(question: Question, folder: Path) -> Json:
    start, end = question.span or (None, None)
    in_columns = ("path", "text", "answer", "span")
    return HEAD | {
        "video": os.path.relpath(question.path.resolve(), folder),
        "question": question.text,
        "answer": question.answer,
        "start": start,
        "end": None if end == math.inf else end,
        "parsed": {key: value for key, value in asdict(question).items() if key not in in_columns},
    }


def is_prepared(path: Path) -> bool:
    """Whether `write_prepared` wrote this file."""
    opening = json.dumps({"format": HEAD["format"]}).removesuffix("}").encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def read_prepared(path: Path) -> Iterator[Question]:
    for number, row in enumerate(read_journal(path), 1):
        check_version(row, FORMAT_VERSION, path)
        try:
            parsed = {each.name: row["parsed"][each.name] for each in fields(Question) if each.name in row["parsed"]}
            parsed["choices"] = tuple(parsed["choices"])
            end = math.inf if row.get("end") is None else row["end"]
            span = None if row.get("start") is None else (row["start"], end)
            video = (path.parent / row["video"]).resolve()
            yield Question(**parsed, path=video, text=row["question"], answer=row["answer"], span=span)
        except (KeyError, TypeError) as error:
            raise S3TError(f"{path}, line {number} is damaged ({error}). Restore it from a copy.") from None

"""TempCompass with its authors' matching rules and no judge, from the Hub's Parquet or GitHub's JSON."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from s3t.benchmarks.base import Benchmark, each_row, first_existing, first_match
from s3t.messages import S3TError
from s3t.questions.question import LETTERS, Question
from s3t.questions.replies.phrases import OptionReader
from s3t.storage.files import Json
from s3t.storage.text import read_json
from s3t.tables.reading import read_parquet

BEST_OPTION = "\nPlease directly give the best option:"
INSTRUCTIONS = {"multi-choice": BEST_OPTION, "yes_no": "\nPlease answer yes or no:", "caption_matching": BEST_OPTION}


class TempCompass(Benchmark):
    """The three parts of TempCompass that need no judge."""

    name = "tempcompass"
    protocol = "authors' rules without the judge; an unmatched reply is wrong"
    max_new_tokens = 128
    hub_id = "lmms-lab/TempCompass"
    sizes = {"multi-choice": 1580, "yes_no": 2453, "caption_matching": 1503}

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        if data.is_file() and not any(_files(data, task) for task in INSTRUCTIONS):
            parts = ", ".join(INSTRUCTIONS)
            raise S3TError(f"Can't tell which part of TempCompass {data} is. Name it after one of {parts}.")
        for task in INSTRUCTIONS:
            for file in _files(data, task):
                root = file.parent.parent if file.parent.name in (task, "questions") else file.parent
                yield from each_row(_rows(file), file, partial(_question, task, root))

    def extract(self, question: Question, response: str) -> str | None:
        """Each part has its own rule, and all look only at how the reply begins or what it equals."""
        reply = response.strip()
        if question.task == "yes_no":
            return first_match(reply.lower(), r"\A(yes|no)")
        if question.task == "multi-choice":
            return first_match(reply, r"\A([A-D])(?:\Z|[.)])")
        for line in question.choices:  # such as "Caption A: It runs."
            label, _, sentence = line.partition(": ")
            after_bracket = reply.split(") ")[1:2]
            if reply == line or sentence in (reply, *after_bracket) or reply.replace(".", "") in (label, label[-1]):
                return label[-1]
        return None

    def own_reading(self, question: Question, response: str) -> str | None:
        """Options carry their own labels, which may be numbers. They are read as letters, and then named again."""
        if not question.choices:
            return super().own_reading(question, response)
        labelled = [re.split(r"[.:] ", f"{line}: ", maxsplit=1) for line in question.choices]
        lettered = re.sub(r"(?i)(?:\A|\boption )([1-9])\b", lambda match: LETTERS[int(match[1]) - 1], response.strip())
        letter = OptionReader("", [text for _, text in labelled]).read(lettered)
        if not letter:
            return None
        label, _ = labelled[LETTERS.index(letter)]
        return label[-1]


def _files(data: Path, task: str) -> list[Path]:
    """The files of one part: the Hub's Parquet, or else GitHub's JSON. A lone file is known by its name or folder."""
    if data.is_file():
        file = data.absolute()
        return [file] if task in (file.stem, file.parent.name) else []
    if parquet := sorted(data.glob(f"{task}/*.parquet")):
        return parquet
    file = first_existing(data / "questions" / f"{task}.json", data / f"{task}.json")
    return [file] if file.exists() else []


def _rows(file: Path) -> list[Any]:
    if file.suffix == ".parquet":
        return read_parquet(file)
    try:
        return [
            row | {"video_id": video, "dim": dimension}
            for video, by_dimension in read_json(file).items()
            for dimension, rows in by_dimension.items()
            for row in rows
        ]
    except (AttributeError, TypeError):
        raise S3TError(f"{file} is not in TempCompass's format, {{video: {{dimension: [rows]}}}}.") from None


def _question(task: str, root: Path, row: Json) -> Question:
    text = row["question"]
    answer = row["answer"].strip()
    name = f"{row['video_id']}.mp4"
    if task == "multi-choice":
        answer = answer[:1]  # of "B. a cat"
    elif task == "caption_matching":
        answer = answer.partition(":")[0][-1:]  # of "Caption B: It sits."
    else:
        answer = answer.lower()
    lines = [line.strip() for line in text.split("\n")[1:] if line.strip()]
    return Question(
        video=f"videos/{name}",
        path=first_existing(root / "videos" / name, root / name),
        text=text,
        prompt=text + INSTRUCTIONS[task],
        answer=answer,
        task=task,
        choices=tuple(line for line in lines if task == "multi-choice" or ": " in line),
        groups={"task": task, "dimension": row["dim"]},
    )

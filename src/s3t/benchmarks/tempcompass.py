"""TempCompass with its authors' matching rules and no judge, from the Hub's Parquet or GitHub's JSON."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from s3t.benchmarks.base import Benchmark, each_row, first_existing, first_match
from s3t.errors import S3TError
from s3t.questions.question import LETTERS, Question
from s3t.questions.replies import chosen_letter
from s3t.storage.files import Json, read_json
from s3t.tables.reading import read_parquet

BEST_OPTION = "\nPlease directly give the best option:"
ENDINGS = {"multi-choice": BEST_OPTION, "yes_no": "\nPlease answer yes or no:", "caption_matching": BEST_OPTION}


class TempCompass(Benchmark):
    """Its three parts that need no judge."""

    name = "tempcompass"
    protocol = "authors' rules without the judge; an unmatched reply is wrong"
    max_new_tokens = 128
    hub_id = "lmms-lab/TempCompass"
    sizes: ClassVar[Mapping[str, int]] = {"multi-choice": 1580, "yes_no": 2453, "caption_matching": 1503}

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        """Part by part, in the order of ENDINGS."""
        if data.is_file() and not {data.stem, data.absolute().parent.name} & set(ENDINGS):
            raise S3TError(
                f"Can't tell which part of TempCompass {data} is. Name it after one of {', '.join(ENDINGS)}."
            )
        for task in ENDINGS:
            if data.is_file():
                files = [data.absolute()] * (task in (data.stem, data.absolute().parent.name))
            else:
                as_json = (
                    path for path in (data / "questions" / f"{task}.json", data / f"{task}.json") if path.exists()
                )
                files = sorted(data.glob(f"{task}/*.parquet")) or list(as_json)[:1]
            for file in files:
                root = file.parent.parent if file.parent.name in (task, "questions") else file.parent
                yield from each_row(_rows(file), file, partial(_question, task, root))

    def extract(self, question: Question, response: str) -> str | None:
        """Each part has its own rule, and all look only at how the reply begins or what it equals."""
        reply = response.strip()
        if question.task == "yes_no":
            return first_match(reply.lower(), r"\A(yes|no)")
        if question.task == "multi-choice":
            return first_match(reply, r"\A([A-D])(?:\Z|[.)])")
        for line in question.choices:
            label, _, sentence = line.partition(": ")
            after_bracket = reply.split(") ")[1:2]
            if reply == line or sentence in (reply, *after_bracket) or reply.replace(".", "") in (label, label[-1]):
                return label[-1]
        return None

    def own_reading(self, question: Question, response: str) -> str | None:
        """Its options carry their labels, which may be numbers."""
        if not question.choices:
            return super().own_reading(question, response)
        labels, texts = zip(*(re.split(r"[.:] ", f"{line}: ", maxsplit=1) for line in question.choices), strict=True)
        lettered = re.sub(r"(?i)(?:\A|\boption )([1-9])\b", lambda match: LETTERS[int(match[1]) - 1], response.strip())
        letter = chosen_letter(lettered, texts)
        return letter and labels[LETTERS.index(letter)][-1]


def _rows(file: Path) -> list[Any]:
    if file.suffix == ".parquet":
        return read_parquet(file)
    try:
        videos = read_json(file).items()
        return [row | {"video_id": id_, "dim": dim} for id_, dims in videos for dim in dims for row in dims[dim]]
    except (AttributeError, TypeError):
        raise S3TError(f"{file} is not in TempCompass's format, {{video: {{dimension: [rows]}}}}.") from None


def _question(task: str, root: Path, row: Json) -> Question:
    text, answer, name = row["question"], row["answer"].strip(), f"{row['video_id']}.mp4"
    labelled = {"multi-choice": answer[:1], "caption_matching": answer.partition(":")[0][-1:]}
    lines = [line.strip() for line in text.split("\n")[1:] if line.strip()]
    return Question(
        video=f"videos/{name}",
        path=first_existing(root / "videos" / name, root / name),
        text=text,
        prompt=text + ENDINGS[task],
        answer=labelled.get(task, answer.lower()),
        task=task,
        choices=tuple(line for line in lines if task == "multi-choice" or ": " in line),
        groups={"task": task, "dimension": row["dim"]},
    )

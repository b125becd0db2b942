"""MMVU's multiple-choice rows, with its authors' direct prompt. Open-ended rows need a judge, and are left out."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from s3t.benchmarks.base import Benchmark, each_row, find_file, first_existing, json_rows
from s3t.questions.question import Question
from s3t.questions.replies import VERSION
from s3t.storage.files import Json

INSTRUCTION = (
    "Do not generate any intermediate reasoning process. Answer directly with the option letter from the given choices."
)


class Mmvu(Benchmark):
    """The validation split, which is the one with public answers."""

    name = "mmvu"
    protocol = "authors' direct prompt, greedy; multiple-choice rows; s3t's extraction instead of a judge"
    extraction = VERSION
    max_new_tokens = 1024
    hub_id = "yale-nlp/MMVU"
    sizes = {"multiple-choice": 625}

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        """A question keeps its row's number, though open-ended rows are skipped."""
        file = find_file(data, "validation.json", "data/validation.json")
        rows = (row | {"index": index} if isinstance(row, dict) else row for index, row in enumerate(json_rows(file)))
        return each_row(rows, file, partial(_question, file.absolute().parent))


def _question(folder: Path, row: Json) -> Question | None:
    if row["question_type"] != "multiple-choice":
        return None
    video = row.get("video_path") or unquote(row["video"].rpartition("/resolve/main/")[2])
    options = "\n".join(f"{letter}: {row['choices'][letter]}" for letter in "ABCDE")
    return Question(
        video=video,
        path=first_existing(folder / video, folder.parent / video),
        text=f"{row['question']}\n{options}",
        prompt=f"\nQuestion: {row['question']}\n{options}\n\n{INSTRUCTION}\n",
        answer=row["answer"].strip(),
        task="multiple-choice",
        choices=tuple(str(row["choices"][letter]) for letter in "ABCDE"),
        index=row["index"],
    )

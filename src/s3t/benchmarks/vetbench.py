"""VET-Bench, the shell game, with its authors' extraction."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from s3t.benchmarks.base import Benchmark, each_row, first_match, json_rows
from s3t.questions.question import Question
from s3t.storage.files import Json

PLACES = {"LEFT": "A", "MIDDLE": "B", "RIGHT": "C"}
RULES = (
    r"(?i)Answer:\s*(left|middle|right)",
    r"\\boxed\{\s*(?:\\text\{\s*)?<?([A-Ca-c])\b",
    r"(?:answer is|answer:|Answer is|I choose|I select|option|choice)[\s:]*\(?([A-Ca-c])\b",
    r"\(([A-Ca-c])\)",
    r"\A([A-Ca-c])[.,]?\Z",
)


class VetBench(Benchmark):
    """The cup game and the card game."""

    name = "vetbench"
    protocol = "authors' prompt and extraction, greedy"
    max_new_tokens = 1024
    hub_id = "tiedong/vetbench"
    sizes = {"cup": 50, "card": 50}

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        in_folder = (data / folder / "QA.json" for folder in ("cup", "card", ""))
        for file in [data] if data.is_file() else filter(Path.exists, in_folder):
            yield from each_row(json_rows(file), file, partial(_question, file.parent))

    def extract(self, question: Question, response: str) -> str | None:
        """The first of `RULES` that matches gives a letter, or a place that stands for one."""
        found = first_match(response.strip(), *RULES)
        return found and PLACES.get(found.upper(), found.upper())


def _question(folder: Path, row: Json) -> Question:
    return Question(
        video=f"{row['task']}/{row['video']}",
        path=folder / row["video"],
        text=row["question"],
        prompt=row["question"],
        answer=row["answer"],
        task=row["task"],
        choices=("Left", "Middle", "Right"),
        groups={"task": row["task"]},
    )

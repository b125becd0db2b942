"""The user's own questions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from s3t.benchmarks.base import Benchmark, find_file
from s3t.questions.file import QuestionFileOptions, is_prepared, read_prepared, read_questions
from s3t.questions.question import LETTERS, ROOM_TO_FINISH, Question
from s3t.questions.replies import VERSION

ENDINGS = ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")


class Custom(Benchmark):
    """A question file with the columns video, question and answer, and perhaps choices."""

    name = "custom"
    protocol = "s3t's prompt and extraction; exact match"
    extraction = VERSION
    max_new_tokens = ROOM_TO_FINISH
    completes_answers = True

    def __init__(self, options: QuestionFileOptions | None = None) -> None:
        self.options = options or QuestionFileOptions()

    def with_options(self, options: QuestionFileOptions) -> Self:
        return type(self)(options)

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Sequence[Question]:
        """Rows that could be misread are refused, all in one list."""
        file = find_file(data, *(f"questions.{ending}" for ending in ENDINGS))
        if is_prepared(file):
            return list(read_prepared(file))
        questions, self.broken_rows = read_questions(file, self.options)
        return questions

    def credit(self, question: Question, prediction: str) -> float:
        """A right option that is listed twice is right under either letter."""
        options = dict(zip(LETTERS, question.choices, strict=False))
        return float(options.get(prediction, prediction) == options.get(question.answer, question.answer))

    def identify(self, question: Question) -> tuple[object, ...]:
        window = question.span or ()
        return *super().identify(question), *window

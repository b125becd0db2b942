"""What every benchmark provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from s3t.messages import S3TError, suggestion
from s3t.questions.file import QuestionFileOptions
from s3t.questions.question import Question
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import cache_dir
from s3t.storage.hub import FETCHED, download_dataset
from s3t.storage.text import read_json


class Benchmark(ABC):
    """A subclass reads rows into questions, and finds the answer in a reply."""

    name: ClassVar[str]
    protocol: ClassVar[str]
    extraction: ClassVar[int] = 1
    """The version of `extract`. Its makers' own rules stay at 1."""
    max_new_tokens: ClassVar[int]
    completes_answers: ClassVar[bool] = False
    """Whether the model completes "Answer:" after a reply that was cut off or unread. No published protocol does."""
    has_harness: ClassVar[bool] = False
    """Whether models get the inputs that `backbones/harness.py` lists."""
    hub_id: ClassVar[str | None] = None
    hub_revision: ClassVar[str | None] = None
    subset_tasks: ClassVar[tuple[str, ...]] = ()
    sizes: ClassVar[Mapping[str, int]] = {}
    """The published numbers of questions, by task where that is known."""
    how_to_complete: ClassVar[str] = ""
    """Its makers' way to get the videos that aren't on the Hub."""

    broken_rows: Sequence[int] = ()
    """The indices of the rows that the last `read` left out."""

    @abstractmethod
    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterable[Question]:
        """Read the questions from the data's folder or its question file, in the order of the file."""

    def extract(self, question: Question, response: str) -> str | None:
        """Find the answer in a reply, if there is one. A benchmark that has its makers' own rules overrides this."""
        return self.own_reading(question, response)

    def with_options(self, options: QuestionFileOptions) -> Self:
        """Return this benchmark, reading its file in this way. Only a user's own file has anything to choose."""
        if options.columns or options.videos:
            flag = "--column" if options.columns else "--videos"
            raise S3TError(f"{flag} is for your own question file, and {self.name} has a fixed layout. Leave it out.")
        return self

    def own_reading(self, question: Question, response: str) -> str | None:
        """The answer as a person would read it, whatever the benchmark's own scorer finds."""
        return question.read_reply(response)

    def credit(self, question: Question, prediction: str) -> float:
        """A prediction's score, from 0 to 1. It is exact match, unless the benchmark gives partial credit."""
        return float(prediction == question.answer)

    def task_groups(self, task: str) -> dict[str, str]:
        """Groups that follow from the task alone, so that files which predate them can be split by them too."""
        return {}

    def identify(self, question: Question) -> tuple[object, ...]:
        """What must stay the same for an evaluation to resume."""
        implied = self.task_groups(question.task)
        groups = {name: value for name, value in question.groups.items() if name not in implied}
        return question.index, question.video, question.prompt, question.answer, groups

    def questions(
        self,
        data: StrPath | None,
        *,
        tasks: Sequence[str] = (),
        subset_tasks: Sequence[str] = (),
        videos: bool = True,
    ) -> list[Question]:
        """Read the questions of these `tasks`, or of all. Without `data` they are downloaded, with `videos` if asked.

        They are numbered before `tasks` filters them.
        """
        if data is None:
            if self.hub_id is None:
                raise S3TError(f"The {self.name} benchmark needs --data: its folder or its question file.")
            data = download_dataset(self.hub_id, self.hub_revision, self.home, whole=videos)
        path = Path(data)
        if not path.exists():
            raise S3TError(f"{path} doesn't exist. Name the question file, or the benchmark's folder.")
        questions = []
        for position, question in enumerate(self.read(path, subset_tasks or self.subset_tasks)):
            if question.index < 0:  # a reader that skips rows numbers its own
                question = replace(question, index=position)
            questions.append(question)
        if not questions:
            raise S3TError(f"{path} holds no {self.name} questions. Check --data and --benchmark.")
        known = dict.fromkeys(question.task for question in questions)
        for task in [*tasks, *subset_tasks]:
            if task not in known:
                raise S3TError(f"{path} has no task '{task}'. {suggestion(task, known)}")
        return [question for question in questions if not tasks or question.task in tasks]

    def published_size(self, tasks: Sequence[str]) -> int | None:
        """How many questions its makers publish for these tasks, or for all. None if that isn't known."""
        if not tasks:
            return sum(self.sizes.values()) or None
        return sum(self.sizes[task] for task in set(tasks)) if self.sizes.keys() >= set(tasks) else None

    def is_on_hub(self, question: Question) -> bool:
        """False for a video that its makers may not hand out."""
        return True

    def describe_absent(self, absent: Sequence[Question], questions: Sequence[Question]) -> str:
        """Which videos are missing, and how its makers say to get them."""
        missing = len({question.video for question in absent})
        total = len({question.video for question in questions})
        not_on_hub = [question for question in absent if not self.is_on_hub(question)]
        example = (not_on_hub or absent)[0]
        text = f"{missing} of {self.name}'s {total} videos are missing, such as {example.path}."
        return f"{text} {self.how_to_complete}" if not_on_hub else text

    @property
    def home(self) -> Path:
        """The folder that the benchmark is downloaded to."""
        return cache_dir() / "benchmarks" / self.name

    @property
    def is_fetched(self) -> bool:
        """Whether all that the Hub has of it is there."""
        return (self.home / FETCHED).exists()


def find_file(data: Path, *names: str) -> Path:
    """`data` itself if it is a file, and otherwise the first of these names inside it."""
    found = data if data.is_file() else first_existing(*(data / name for name in names))
    if not found.is_file():
        raise S3TError(f"{data} has no {' or '.join(names)}. Point --data at the question file or its folder.")
    return found


def first_existing(*paths: Path) -> Path:
    """The first path that exists. If none does, it is the first, for the message about missing videos."""
    return next((path for path in paths if path.exists()), paths[0])


def json_rows(path: Path) -> list[Any]:
    rows = read_json(path)
    if not isinstance(rows, list):
        raise S3TError(f"{path} must hold a list of rows. Check --benchmark.")
    return rows


def each_row(rows: Iterable[Any], source: object, convert: Callable[[Json], Question | None]) -> Iterator[Question]:
    """Convert rows, turning whatever is wrong with one into a message that names it."""
    for number, row in enumerate(rows, 1):
        try:
            if not isinstance(row, dict):
                raise ValueError("it is not an object with named fields")
            question = convert({key: value for key, value in row.items() if value is not None})
        except KeyError as error:
            raise S3TError(f"{source}, row {number}: the field {error} is missing.") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise S3TError(f"{source}, row {number}: {error}.") from None
        if question:
            yield question


def first_match(text: str, *patterns: str) -> str | None:
    """Group 1 of the first pattern that occurs in the text."""
    for pattern in patterns:
        if match := re.search(pattern, text):
            return match[1]
    return None

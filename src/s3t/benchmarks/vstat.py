"""VSTAT under its official protocol, quirks included, and StateGen, which shares its format."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

from s3t.benchmarks.base import Benchmark, each_row, find_file
from s3t.messages import S3TError
from s3t.questions.question import Question
from s3t.questions.vstat import mean_relative_accuracy, prompt_for
from s3t.stategen.questions import FORMAT_VERSION
from s3t.stategen.tasks import TASKS
from s3t.storage.files import Json
from s3t.storage.text import check_version, read_json
from s3t.video.finding import locate

SUBSET = "youtube cumulative-state"
SOURCES = ("synthetic", "self_recorded", "youtube")
COUNT_TASKS = [
    *(f"packing_order_{kind}" for kind in ("green", "blue", "yellow", "chopsticks")),
    *(f"showing_card_count_{suit}" for suit in ("diamond", "heart", "club", "spade")),
]
TASK_HINTS = {
    "book": "Return only a single integer (positive, negative, or 0).\nAnswer:",
    **dict.fromkeys(COUNT_TASKS, "Return only the final count as a single integer.\nAnswer:"),
}


class Vstat(Benchmark):
    """Multiple choice by exact match, and numbers by mean relative accuracy."""

    name = "vstat"
    protocol = "VSTAT official"
    has_harness = True
    max_new_tokens = 16_384
    hub_id: ClassVar[str | None] = "nyu-visionx/vstat"
    hub_revision = "21b3198fb46627acea9770216a36651a407394b8"
    sizes = {"": 1500}
    how_to_complete = (
        "Its YouTube clips are not on the Hub. Its makers share all 834 clips on request, already redacted:"
        " docs/google_drive.md in github.com/vision-x-nyu/vstat says how. Name that copy's folder, which holds"
        " vstat_qa_clean.json and videos/, in `s3t eval --data FOLDER` or `s3t study --data vstat=FOLDER`, and don't"
        " run their scripts download_youtube.py and redact.sh on it."
    )
    # The paper doesn't list its 185 questions. These tasks fit its words: assembly, pouring, nesting and counting.
    subset_tasks = (
        "lego",
        "coffee",
        "latte_art",
        "matryoshka",
        "order_packing",
        "carousel",
        "cooking",
        "eating_contest",
    )

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        path = find_file(data, "vstat_qa_clean.json", "questions.json")
        stored = read_json(path)
        if isinstance(stored, dict) and "format_version" in stored:
            check_version(stored, FORMAT_VERSION, path)
        tasks = stored.get("data", stored) if isinstance(stored, dict) else None
        if not isinstance(tasks, dict) or not all(isinstance(rows, list) for rows in tasks.values()):
            raise S3TError(f'{path} is not in VSTAT\'s format, {{"data": {{task: [rows]}}}}. Check --benchmark.')
        for task, rows in tasks.items():
            named = ({"source_task": task} | row if isinstance(row, dict) else row for row in rows)
            yield from each_row(named, f"{path}, task {task}", partial(self._question, path.parent, subset_tasks))

    def _question(self, root: Path, subset_tasks: Sequence[str], row: Json) -> Question:
        text = row["question"].strip()
        task = str(row["source_task"])
        video = row["video_path"]
        choices = row.get("choices") or []
        if not isinstance(choices, list):
            raise ValueError("choices must be a list")
        answer = str(row["answer"]).strip()
        is_numeric = False
        if not choices:
            answer = answer.lower()
            with suppress(ValueError):
                answer, is_numeric = str(int(answer)), True
        return Question(
            video=video,
            path=locate(video, root),
            text=text,
            prompt=prompt_for(text, len(choices), TASK_HINTS.get(task)),
            answer=answer,
            task=task,
            choices=tuple(map(str, choices)),
            numeric=is_numeric,
            groups=_groups(row, subset_tasks) | self.task_groups(task),
        )

    def is_on_hub(self, question: Question) -> bool:
        """The YouTube clips are not there, since they remain their uploaders'."""
        return question.groups.get("source") != "youtube"

    def extract(self, question: Question, response: str) -> str | None:
        """The answer is the last letter or integer, as the official scorer takes it."""
        reply = without_reasoning(response)
        if question.choices:
            letters = re.findall(r"\b[A-D]\b", reply.upper())
            return letters[-1] if letters else None
        if not question.numeric:
            return reply.lower() or None
        numbers = re.findall(r"(-?)(\d+)", reply)
        if not numbers:
            return None
        sign, digits = numbers[-1]
        # Digits may be in any script. They stay text, because `int` refuses thousands of them.
        digits = "".join(str(unicodedata.decimal(digit)) for digit in digits).lstrip("0")
        return sign + digits if digits else "0"

    def credit(self, question: Question, prediction: str) -> float:
        """A number earns a share of ten tolerances."""
        if question.numeric:
            return mean_relative_accuracy(float(prediction), float(question.answer))
        return super().credit(question, prediction)


class StateGen(Vstat):
    """The questions that `s3t generate` writes."""

    name = "stategen"
    has_harness = False
    max_new_tokens = 16
    hub_id = None
    sizes = {}

    def task_groups(self, task: str) -> dict[str, str]:
        """A task is grouped by whether it needs the middle of the clip."""
        return {"needs_middle": str(TASKS[task].needs_middle).lower()} if task in TASKS else {}


def without_reasoning(response: str) -> str:
    """The reply apart from any finished `<think>` or `<analysis>` block."""
    for tag in ("think", "analysis"):
        kept, *blocks = response.split(f"<{tag}>")
        for block in blocks:
            _, closed, after = block.partition(f"</{tag}>")
            kept += after if closed else f"<{tag}>{block}"
        response = kept.rpartition(f"</{tag}>")[2]  # the prompt may have opened a block that the reply closes
    return response.strip()


def _groups(row: Json, subset_tasks: Sequence[str]) -> dict[str, str]:
    in_path = next((part for part in re.split(r"[\\/]", row["video_path"]) if part in SOURCES), "")
    source = str(row.get("video_source", in_path)).lower()
    structure = str(row.get("state_structure", "")).lower()
    groups = {
        "element": str(row.get("state_element_type", "")).lower(),
        "structure": "dictionary" if structure == "dict" else structure,
        "source": source,
        "subset": SUBSET if source == "youtube" and row["source_task"] in subset_tasks else "",
        "cumulative": str(row.get("cumulative", "")).lower(),
        "order_dependent": str(row.get("order_dependent", "")).lower(),
    }
    return {name: value for name, value in groups.items() if value}

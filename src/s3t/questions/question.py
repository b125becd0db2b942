"""A question about a video, and its right answer in the form in which replies are read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from s3t.questions.replies import stated_number
from s3t.questions.replies.counts import TimeReader, is_time
from s3t.questions.replies.phrases import OptionReader, PhraseReader, YesOrNoReader
from s3t.questions.replies.rules import CLOSES_THOUGHT, MARKED_ANSWERS
from s3t.questions.text import NUMBER, number, numbers, words

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
ROOM_TO_FINISH = 512  # new tokens for a reply to a user's own question
YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
# Where the answer doesn't settle it, a question's wording tells what to ask for.
OPENINGS = {
    "number": re.compile(r"(.* )?(how many|how often|what is the (total )?number)\b"),
    "yes or no": re.compile(r"(is|are|was|were|do|does|did|has|have|had|can|could|will|would)\b(?!.* or )"),
    "text": re.compile(""),
}
NAMES_THE_TWO = re.compile(r"\b(true (or|/) false|yes (or|/) no|t / f|y / n)\b")
MAY_ASK_FOR_A_LETTER = r"\b(what|which|who|where|letter|character|key|name|read|spell|type|write)\b"
POLITE_REQUEST = r"(can|could|will|would) you\b"


@dataclass(frozen=True)
class Question:
    """One row of a benchmark, with the exact prompt that the model gets."""

    video: str
    """As the data names it, relative to its root."""
    path: Path
    text: str
    prompt: str
    answer: str
    """In the form that `extract` returns."""
    task: str
    choices: tuple[str, ...] = ()
    numeric: bool = False
    """Scored with VSTAT's partial credit."""
    groups: Mapping[str, str] = field(default_factory=dict)
    span: tuple[float, float] | None = None
    """The window that is shown, in seconds. It ends at infinity if it runs to the video's end."""
    fps: float | None = None
    index: int = -1
    form: str = ""
    """The kind of answer that the prompt asks for, in a user's own question file."""
    block: str | None = None
    """The stretch of time that it is resampled with, where a recording is split by time."""
    row_id: str | None = None
    """The file's own name for the row, by which replies may refer to it."""
    is_numbered: bool = False
    """Whether the question's text calls its options "Option 1" and so on, as replies made elsewhere then do."""
    written_answer: str = field(default="", compare=False)
    """The key as the question file spells it, without any reasoning or `<answer>` tags around it."""

    @property
    def target(self) -> str:
        """The reply to train on: the key as written, unless the prompt asks for less, as it does of "4 boxes"."""
        written = self.written_answer
        return written if self.answer in (words(written), number(written)) else self.answer

    @property
    def wants_number(self) -> bool:
        return self.numeric or self.form == "number"

    @property
    def wants_yes_or_no(self) -> bool:
        return self.form == "yes or no" or self.answer in ("yes", "no")

    def read_reply(self, reply: str) -> str | None:
        """The answer in a reply, as a person would read it. None if it gives none."""
        if self.choices:
            stem = self.text.partition("\n(A) ")[0]
            return OptionReader(stem, self.choices, numbered=self.is_numbered).read(reply)
        if is_time(self.written_answer) and (time := TimeReader(self.text).read(reply)):
            return self.answer if time == TimeReader(self.text).read(self.written_answer) else time
        if self.wants_number:
            return stated_number(reply, self.text)
        if self.wants_yes_or_no:
            return YesOrNoReader(self.text).read(reply)
        return PhraseReader(self.answer).read(reply)


@lru_cache(maxsize=4096)
def bare_key(key: str) -> str:
    """The key without what a training set wraps it in: reasoning, `<answer>` tags, a box, or "The answer is"."""
    key = re.split(CLOSES_THOUGHT, key)[-1]
    for mark in MARKED_ANSWERS:
        if marked := re.findall(mark, key):
            key = marked[-1].strip("\"' \n")
    return re.sub(r"(?i)\A(?:the )?(?:correct |final )?answer(?: is:?|:) +", "", key.strip())


def free_answer(key: str, question: str) -> tuple[str, str]:
    """The key of a question without options as extraction would give it, and the name of its form."""
    asked = words(question)
    asked_for = next(form for form, opening in OPENINGS.items() if opening.match(asked))
    if not key:
        return "", asked_for
    said = words(key)
    if said in YES_NO:
        return YES_NO[said], "yes or no"
    # Keys such as `T`, `1` and `No, it stays shut` are yes or no only where the question allows it.
    asks_yes_or_no = (asked_for == "yes or no" and not re.match(POLITE_REQUEST, asked)) or NAMES_THE_TWO.search(asked)
    is_initial = said in ("y", "n", "t", "f") and asked_for != "number" and not re.search(MAY_ASK_FOR_A_LETTER, asked)
    if (asks_yes_or_no or is_initial) and (truth := YesOrNoReader().read(key)):
        return truth, "yes or no"
    if (count := _number(key, said, asked, asked_for)) is not None:
        return count, "number"
    return said, "text"


def _number(key: str, said: str, asked: str, asked_for: str) -> str | None:
    """The number in keys such as `4`, `4,5` and `four boxes`."""
    key = re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", key.replace("−", "-"))
    if (value := number(key)) is not None:
        # "None" is a number only where one is asked for, and "3/4" may be a date or a score.
        may_be_text = re.fullmatch(r"(?i)none|(a )?half|\d+/\d+", key)
        return None if may_be_text and asked_for != "number" else value
    if asked_for == "number":
        key = re.sub(r"(?i)^no (?=\w+\.?$)", "0 ", key)
        return stated_number(key) if len(numbers(key)) == 1 else None
    # "2 cups" is a count if the question names the cups, and otherwise the noun is a part of the answer.
    counted = re.fullmatch(rf"({NUMBER}) (\w+)", said)
    asks_for_a_count = counted and re.search(rf"\b(count|number of)\b.* {re.escape(counted[2])}", asked)
    return number(counted[1]) if counted and asks_for_a_count else None

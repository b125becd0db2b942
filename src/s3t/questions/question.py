"""A question about a video, whether from a benchmark or from a user's sheet."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from s3t.questions.numerals import number
from s3t.questions.replies import chosen_letter, short_phrase, stated_number, stated_time, yes_or_no
from s3t.questions.replies.times import is_time
from s3t.questions.text import words

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
ROOM_TO_FINISH = 512  # new tokens for a reply to a user's own question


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
    """The kind of answer that the prompt asks for, in a user's own sheet."""
    block: str | None = None
    """The stretch of time that it is resampled with, where a recording is split by time."""
    row_id: str | None = None
    """The sheet's own name for the row, by which replies may refer to it."""
    is_numbered: bool = False
    """Whether the sheet's text calls its options "Option 1" and so on, as replies made elsewhere then do."""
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
            return chosen_letter(reply, self.choices, stem, numbered=self.is_numbered)
        if is_time(self.written_answer) and (time := stated_time(reply, self.text)):
            return self.answer if time == stated_time(self.written_answer, self.text) else time
        if self.wants_number:
            return stated_number(reply, self.text)
        if self.wants_yes_or_no:
            return yes_or_no(reply, self.text)
        return short_phrase(reply, self.answer)

"""What a timeline is made from: its stored evidence, and the journals of the model's readings and the user's answers.

With these, `s3t review` needs neither the model nor the video. A journal grows a line at a time and survives a crash.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from s3t.messages import S3TError
from s3t.storage.files import Json, append_line, drop_half_line, sync
from s3t.storage.formats import Count, Stored
from s3t.storage.hashes import digest
from s3t.tracking.pictures import Key
from s3t.tracking.sampling import Samples
from s3t.tracking.states import State
from s3t.video.joining import Clock, Piece, piece_of


class Evidence(BaseModel):
    """`timelines/ID/evidence.json`. The user's answers are kept apart, since they outlive any one run."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    video: str
    """The video's name in the outputs."""
    recording: str
    """The hash of the whole recording."""
    window: tuple[float, float] | None
    """The part of the recording that a list file names."""
    pieces: list[Piece]
    clock: Clock | None
    """How the files were put in order, if the recording was joined from many."""
    size: tuple[int, int]
    """The width and height of the whole frame."""
    pictures: str
    """The folder under `frames/` that has the samples' pictures."""
    state: State
    settings: dict[str, Any]
    teacher: str | None
    """A hash of the model and the question."""
    samples: Samples
    readings: dict[int, list[float]]
    is_confirmed: bool
    """Whether the student predicted readings that it wasn't fitted to."""
    examples: dict[int, str]

    @property
    def id(self) -> str:
        """Tracking the same state in the same video again gives the same id, and so replaces the timeline."""
        return digest(self.recording, self.window, self.state.name, self.video)[:16]


def subject_of(state: State) -> Json:
    """What an answer must be about in order to count. Another crop may show another thing, such as the next bay."""
    return {"question": state.question, "crop": state.zone.crop and list(state.zone.crop)}


def by_frame(pieces: Sequence[Piece], by_key: Mapping[Key, Any]) -> dict[int, Any]:
    """Keep the items that belong to this recording, in order, and key them by their frames in it."""
    by_digest: dict[str, list[Piece]] = {}
    for piece in pieces:
        by_digest.setdefault(piece.digest, []).append(piece)
    return {
        frame + piece.shift: item
        for (file, frame), item in by_key.items()
        for piece in by_digest.get(file, ())
        if piece.frames[0] <= frame + piece.shift < piece.frames[1]
    }


DIGITS = 5

Action = Literal["answer", "skip", "undo"]


class StoredReading(Stored):
    """A line of `frames/VIDEO/STATE.jsonl`."""

    remedy = "Delete the file, and its frames are read again."
    frame: Count
    probabilities: list[Annotated[float, Field(ge=0)]]


class StoredAnswer(Stored):
    """A line of `answers.jsonl`."""

    version = 1
    remedy = "Correct or delete that line."
    video: str
    """The hash of the recording that it was given in, which may be joined from many files."""
    recording: str
    """The hash of the frame's file. `frame` and `time` are counted in that."""
    pictures: str
    question: str
    crop: list[int] | None
    action: Action
    frame: Count
    time: float
    value: str | None


class ReadingJournal:
    """One model's readings of one state, in `by_key`. A line that names no file belongs to `usual_file`."""

    def __init__(self, path: Path, values: int, usual_file: str) -> None:
        self.path = path
        self.by_key: dict[Key, list[float]] = {}
        drop_half_line(path)
        for line in StoredReading.read_journal(path):
            if (found := len(line["probabilities"])) != values:
                remedy = StoredReading.remedy
                raise S3TError(f"{path} is damaged: a line has {found} numbers, and not {values}. {remedy}")
            self.by_key[line.get("recording", usual_file), line["frame"]] = line["probabilities"]

    def add(self, key: Key, probabilities: list[float]) -> None:
        self.by_key[key] = [float(f"{each:.{DIGITS}g}") for each in probabilities]  # as a resumed run reads them
        append_line(self.path, {"recording": key[0], "frame": key[1], "probabilities": self.by_key[key]})


class AnswerJournal:
    """Every answer, skip and undo from the review page."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "answers.jsonl"
        drop_half_line(self.path)
        self.lines = StoredAnswer.read_journal(self.path)

    def add(self, evidence: Evidence, action: Action, frame: int, time: float, value: str | None) -> None:
        """Save what was done with a timeline's frame, which is shown at `time`."""
        piece = piece_of(evidence.pieces, frame)
        line: Json = {"format_version": StoredAnswer.version, "action": action, "value": value}
        line |= subject_of(evidence.state) | {"video": evidence.recording, "pictures": evidence.pictures}
        line |= {"recording": piece.digest, "frame": frame - piece.shift, "time": round(time - piece.start, 6)}
        append_line(self.path, line)
        sync(self.path)
        self.lines.append(line)

    def standing(self, subject: Json) -> dict[Key, Json]:
        """For each frame, the latest answer or skip that hasn't been taken back, with the oldest first."""
        history: dict[Key, list[int]] = defaultdict(list)
        for number, line in enumerate(self.lines):
            if subject.items() <= line.items():
                own = history[line["recording"], line["frame"]]
                if line["action"] != "undo":
                    own.append(number)
                elif own:
                    own.pop()
        latest = [self.lines[number] for number in sorted(own[-1] for own in history.values() if own)]
        return {(line["recording"], line["frame"]): line for line in latest}

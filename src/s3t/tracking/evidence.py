"""What one timeline is made from. It is stored, so that `s3t review` needs neither the model nor the video."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.tracking.pictures import Key
from s3t.tracking.sampling import Samples
from s3t.tracking.states import State
from s3t.video.joining import Clock, Piece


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

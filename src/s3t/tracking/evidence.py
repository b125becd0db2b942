"""What one timeline is made from. It is stored, so that `s3t review` needs neither the model nor the video."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.tracking.sampling import Samples
from s3t.tracking.states import State


class Evidence(BaseModel):
    """`timelines/ID/evidence.json`. The user's answers are kept apart, since they outlive any one run."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    video: str
    """Its name in the outputs."""
    path: str
    fps: float | None
    recording: str
    """The hash of the whole recording."""
    window: tuple[float, float] | None
    """The part of it that a list file names."""
    pictures: str
    """The folder under `frames/` that has its pictures."""
    state: State
    settings: dict[str, Any]
    samples: Samples
    readings: dict[int, list[float]]
    is_confirmed: bool
    """Whether the student predicted readings that it wasn't fitted to."""
    examples: dict[int, str]

    @property
    def id(self) -> str:
        """Tracking the same state in the same video again gives the same one, and so replaces the timeline."""
        return digest(self.recording, self.window, self.state.name, self.state.question, self.video)[:16]

    @property
    def subject(self) -> Json:
        """What an answer must be about in order to count for this timeline."""
        return subject_of(self.recording, self.state, self.settings["crop"])


def subject_of(recording: str, state: State, crop: tuple[int, ...] | None) -> Json:
    """The same question about another crop may be about another thing, such as the next parking bay."""
    return {"recording": recording, "question": state.question, "crop": crop and list(crop)}

"""The settings that every method has. A method adds its own in a subclass. The defaults are the paper's."""

from pathlib import PurePath
from typing import Annotated

from pydantic import BeforeValidator, Field

from s3t.schema import Schema
from s3t.video import MAX_FRAMES

FrameCount = Annotated[int, Field(ge=1, le=MAX_FRAMES)]
Text = Annotated[str, Field(pattern=r"\S", max_length=10_000)]


def _split_at_commas(names: object) -> object:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


def _path_as_text(path: object) -> object:
    return str(path) if isinstance(path, PurePath) else path


FilePath = Annotated[Text, BeforeValidator(_path_as_text)]


class LoraSettings(Schema):
    """An update is (alpha / rank) × B × A."""

    rank: int = Field(default=32, ge=1, le=4096)
    alpha: float = Field(default=64, gt=0)
    dropout: float = Field(default=0.05, ge=0, lt=1)
    vision: bool = False
    targets: Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)] = ()
    """Names of layers (`q_proj`) or of the modules that hold them (`mlp`). Without any, every layer is adapted."""
    start_from: FilePath | None = None
    """An adapter, a run or `RUN@STEP` whose factors the run starts with."""


class MethodSettings(Schema):
    """A new setting's default must keep the old behaviour, since stored runs that predate it count as having that."""

    method: str = "paper"
    student_frames: FrameCount = 12
    max_answer_tokens: int = Field(default=48, ge=1, le=4096)
    subject: Text | None = None
    """What the footage shows, as a plural noun, for a method that words its own questions."""
    clips_per_step: int = Field(default=1, ge=1, le=4096)
    """The number of clips in a step, over all processes together."""
    lora: LoraSettings = LoraSettings()

"""A clear scene's program, which is also its clip's log."""

from bisect import bisect_right
from dataclasses import dataclass
from random import Random
from typing import Literal, Self

from pydantic import Field, model_validator

from s3t.schema import Schema
from s3t.storage.files import Json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Subject:
    """What a kind of scene shows."""

    values: tuple[str, ...]
    state: Json
    """The subject's entry in a states file."""


SUBJECTS = {
    "lamp": Subject(
        values=("red", "green", "blue"),
        state={
            "name": "the color of the lamp",
            "question": "What color is the lamp?",
            "options": ["red", "green", "blue"],
        },
    ),
    "balls": Subject(
        values=("1", "2", "3", "4"),
        state={"name": "the number of balls", "question": "How many balls are in the image?"},
    ),
}


class ClearSettings(Schema):
    """The defaults give eight seconds, in which eight evenly spaced frames miss no change."""

    look: Literal["lamp", "balls"]
    size: int = Field(default=384, ge=64, le=2048, multiple_of=2)
    fps: int = Field(default=6, ge=1, le=120)
    frames: int = Field(default=48, ge=2, le=100_000)
    min_events: int = Field(default=0, ge=0)
    max_events: int = Field(default=4, ge=0, le=1000)
    event_gap: int = Field(default=8, ge=1)
    """The fewest frames that a value lasts."""

    @property
    def most_changes(self) -> int:
        changes_that_fit = max(0, self.frames // self.event_gap - 1)
        return min(self.max_events, changes_that_fit)

    @model_validator(mode="after")
    def _has_room_for_the_changes(self) -> Self:
        if self.min_events > self.most_changes:
            raise ValueError(f"min_events is over the {self.most_changes} that max_events, frames and event_gap allow")
        return self


class Stretch(Schema):
    """The frames from `start` up to `stop`, which have one value."""

    start: int
    stop: int
    value: str


class ClearScene(Schema):
    """A clear scene. Its seed fixes the picture too: the room, the places, the light and the noise."""

    format_version: int = FORMAT_VERSION
    seed: int
    settings: ClearSettings
    stretches: tuple[Stretch, ...]

    @property
    def subject(self) -> Subject:
        return SUBJECTS[self.settings.look]

    @property
    def order(self) -> list[str]:
        """The value of each stretch."""
        return [stretch.value for stretch in self.stretches]

    def value_at(self, frame: int) -> str:
        starts = [stretch.start for stretch in self.stretches]
        return self.stretches[bisect_right(starts, frame) - 1].value


def sample_clear_scene(seed: int, settings: ClearSettings) -> ClearScene:
    """Draw a seed's scene. Every number of changes that the settings allow is equally likely."""
    rng = Random(f"{seed} {settings.look}")
    changes = rng.randint(settings.min_events, settings.most_changes)

    # Each stretch has the shortest length, and a random share of the frames that are left.
    spare = max(0, settings.frames - (changes + 1) * settings.event_gap)
    spare_before = sorted(rng.randint(0, spare) for _ in range(changes))
    starts = [0, *(number * settings.event_gap + extra for number, extra in enumerate(spare_before, 1))]
    stops = [*starts[1:], settings.frames]

    stretches: list[Stretch] = []
    for start, stop in zip(starts, stops, strict=True):
        previous = stretches[-1].value if stretches else None
        value = rng.choice([each for each in SUBJECTS[settings.look].values if each != previous])
        stretches.append(Stretch(start=start, stop=stop, value=value))
    return ClearScene(seed=seed, settings=settings, stretches=tuple(stretches))

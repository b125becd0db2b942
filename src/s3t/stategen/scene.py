"""A scene program, which is also the clip's log, and the state that it implies at any frame.

Places are in units of the frame's side, from its centre, before the camera moves.
"""

import math
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_serializer, model_validator

from s3t.messages import S3TError
from s3t.schema import Schema
from s3t.storage.files import Json
from s3t.storage.text import check_version, read_json

FORMAT_VERSION = 1
COMMENT = "s3t StateGen"  # in each clip's metadata, so that it is recognised without its log

PALETTE = {
    "red": (235, 55, 55),
    "green": (60, 200, 80),
    "blue": (60, 115, 245),
    "yellow": (245, 225, 55),
    "purple": (170, 80, 230),
    "orange": (250, 145, 35),
    "cyan": (65, 220, 230),
    "pink": (250, 140, 195),
}
RADIUS = 17.5 / 512
SIZES = (0.5, 1.1)  # times RADIUS. Any larger, and neighbours could touch.
MAX_EVENT_HALF_LENGTH = 6
QUIET_FRAMES = 4

Kind = Literal["add", "remove", "move", "swap", "recolor"]
Point = tuple[float, float]
Rgb = tuple[int, int, int]


class SceneSettings(Schema):
    """The ranges that scenes are drawn from. The defaults are the paper's."""

    size: int = Field(default=512, ge=64, le=2048, multiple_of=2)
    fps: int = Field(default=12, ge=1, le=120)
    frames: int = Field(default=240, ge=2, le=100_000)
    min_entities: int = Field(default=6, ge=1)
    max_entities: int = Field(default=15, le=24)
    min_events: int = Field(default=7, ge=0)
    max_events: int = Field(default=11, le=1000)
    min_occluders: int = Field(default=1, ge=0)
    max_occluders: int = Field(default=3, le=10)
    event_gap: int = Field(default=13, ge=3)
    """The fewest frames between two events' centres."""
    look: Literal["plain", "sizes", "texture"] = "plain"
    """It changes the pixels alone: a seed has the same scene and questions in every look."""

    @property
    def half_length(self) -> int:
        """The most frames from an event's centre to its end, so that no two overlap."""
        return min(MAX_EVENT_HALF_LENGTH, (self.event_gap - 1) // 2)

    def frames_needed(self, events: int) -> int:
        """The frames that this many events take, with quiet frames at both ends."""
        return (events - 1) * self.event_gap + 2 * (self.half_length + QUIET_FRAMES) + 1 if events else 0

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        for what in ("entities", "events", "occluders"):
            if getattr(self, f"min_{what}") > getattr(self, f"max_{what}"):
                raise ValueError(f"min_{what} is above max_{what}")
        if (needed := self.frames_needed(self.max_events)) > self.frames:
            raise ValueError(f"{self.max_events} events need {needed} frames. Raise frames or lower max_events")
        return self


class Entity(Schema):
    """An object at rest. It keeps its `id` through every event."""

    id: int
    place: Point
    colour: str


class Event(Schema):
    """A change over the frames `start` to `end`, with the entities that it touches."""

    kind: Kind
    start: int
    end: int
    before: tuple[Entity, ...]
    after: tuple[Entity, ...]

    @property
    def centre(self) -> int:
        return (self.start + self.end) // 2


class Wave(Schema):
    """A sine over frames, by which the camera drifts."""

    amplitude: float
    period: float
    phase: float

    def at(self, frame: int) -> float:
        return self.amplitude * math.sin(math.tau * frame / self.period + self.phase)


class Camera(Schema):
    """Slow drifts, which never take an entity out of the picture."""

    zoom: Wave
    rotation: Wave
    pan_x: Wave
    pan_y: Wave


class Occluder(Schema):
    """A bar that sweeps to and fro. It is out of sight in the first and last frames."""

    vertical: bool
    width: float
    sweeps: int
    reverse: bool
    hurry: float  # the power to which progress is raised, so that it speeds up or slows down
    colour: Rgb
    opacity: float

    def edges(self, progress: float) -> tuple[float, float]:
        """Where the bar begins and ends, in shares of the frame, at this share of the clip."""
        sweeps_done = progress**self.hurry * self.sweeps
        travelled = 1 - abs(sweeps_done % 2 - 1)  # a triangle wave: out on one sweep, and back on the next
        far = (1 - travelled if self.reverse else travelled) * (1 + self.width)
        return far - self.width, far


class Dimming(Schema):
    """The light falls by `depth` and comes back."""

    centre: int
    half_length: int
    depth: float


class Sprite(NamedTuple):
    """An entity as drawn in one frame. `scale` is its size, which is less while it appears or disappears."""

    place: Point
    rgb: tuple[float, ...]
    scale: float = 1.0


class Scene(Schema):
    """All that a clip is rendered from, and its questions are answered from."""

    format_version: int = FORMAT_VERSION
    seed: int
    settings: SceneSettings
    shape: Literal["disc", "square"]
    background: Rgb
    texture: Literal["noise", "grid"]
    camera: Camera
    occluders: tuple[Occluder, ...]
    dimming: Dimming | None
    entities: tuple[Entity, ...]
    events: tuple[Event, ...]

    @field_serializer("settings")
    def _without_plain_look(self, settings: SceneSettings) -> Json:
        """Runs are held to their logs' hash, so a plain clip's log stays as it was before there were looks."""
        return settings.model_dump(exclude={"look"} if settings.look == "plain" else None)

    @property
    def last_frame(self) -> int:
        return self.settings.frames - 1

    def state(self, frame: int) -> list[Entity]:
        """The entities once every event that has ended by `frame` is applied."""
        entities = list(self.entities)
        for event in self.events:
            if event.end <= frame:
                entities = apply(event, entities)
        return entities

    def sprites(self, frame: int) -> list[Sprite]:
        """What is drawn in this frame, with any event partway."""
        event = next((event for event in self.events if event.start < frame < event.end), None)
        resting = _untouched(event, self.state(frame)) if event else self.state(frame)
        drawn = {entity.id: Sprite(entity.place, PALETTE[entity.colour]) for entity in resting}
        if event:
            drawn |= _in_transition(event, frame)
        return [sprite._replace(scale=sprite.scale * self.size_of(id_)) for id_, sprite in drawn.items()]

    def size_of(self, entity_id: int) -> float:
        """An entity's size as a multiple of `RADIUS`. It keeps that through every event."""
        return Random(f"{self.seed} size {entity_id}").uniform(*SIZES) if self.settings.look == "sizes" else 1.0

    def projection(self, frame: int) -> NDArray[np.float64]:
        """The 2 × 3 matrix from places to pixels."""
        size = self.settings.size
        scale = size * (1 + self.camera.zoom.at(frame))
        angle = self.camera.rotation.at(frame)
        cos = scale * math.cos(angle)
        sin = scale * math.sin(angle)
        centre = (size - 1) / 2
        x = centre + size * self.camera.pan_x.at(frame)
        y = centre + size * self.camera.pan_y.at(frame)
        return np.array([[cos, -sin, x], [sin, cos, y]])

    def pixel(self, place: Point, frame: int) -> Point:
        """Where the camera puts a place in this frame."""
        x, y = self.projection(frame) @ (*place, 1)
        return float(x), float(y)

    def describe_end(self) -> str:
        """The true answer to the full-state probe."""
        colours = [entity.colour for entity in self.state(self.last_frame)]
        ranked = sorted(set(colours), key=lambda colour: (-colours.count(colour), colour))
        total = f"There are {len(colours)} balls" if len(colours) != 1 else "There is 1 ball"
        return f"{total}: {', '.join(f'{colours.count(colour)} {colour}' for colour in ranked)}."


def apply(event: Event, entities: list[Entity]) -> list[Entity]:
    """The entities after the event."""
    return _untouched(event, entities) + list(event.after)


def _untouched(event: Event, entities: list[Entity]) -> list[Entity]:
    touched = {entity.id for entity in event.before}
    return [entity for entity in entities if entity.id not in touched]


def _in_transition(event: Event, frame: int) -> dict[int, Sprite]:
    """The sprites of the entities that an event touches. It eases in and out, by a cosine."""
    share = (1 - math.cos(math.pi * (frame - event.start) / (event.end - event.start))) / 2
    if event.kind in ("add", "remove"):
        (entity,) = event.after or event.before
        return {entity.id: Sprite(entity.place, PALETTE[entity.colour], share if event.after else 1 - share)}
    sprites = {}
    for old, new in zip(event.before, event.after, strict=True):
        x, y = old.place
        dx = new.place[0] - x
        dy = new.place[1] - y
        # Swapping entities pass each other on opposite sides.
        bow = 1.2 * RADIUS * math.sin(math.pi * share) / math.hypot(dx, dy) if event.kind == "swap" else 0
        place = (x + share * dx - bow * dy, y + share * dy + bow * dx)
        rgb = tuple(a + share * (b - a) for a, b in zip(PALETTE[old.colour], PALETTE[new.colour], strict=True))
        sprites[old.id] = Sprite(place, rgb)
    return sprites


def read_log(path: Path) -> Scene:
    """Read a clip's scene from its log."""
    stored = read_json(path)
    if isinstance(stored, dict) and "stretches" in stored:
        raise S3TError(f"{path} logs a clear scene, which has no entities or events. Use another StateGen preset.")
    if not isinstance(stored, dict) or "events" not in stored:
        raise S3TError(f"{path} is not a StateGen log. Delete it and run `s3t generate` again.")
    check_version(stored, FORMAT_VERSION, path)
    return Scene.checked(stored)


def log_path(clip_path: Path) -> Path:
    """A clip's log lies in `logs/`, beside the clip's own folder."""
    return clip_path.parent.parent / "logs" / f"{clip_path.stem}.json"

"""A scene program, which is also the clip's log: the state that it implies at any frame, and how a seed gives one.

Places are in units of the frame's side, from its centre, before the camera moves.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_serializer, model_validator

from s3t.messages import S3TError
from s3t.schema import Schema
from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.storage.text import check_version, read_json
from s3t.video import Clip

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
MAX_EVENT_HALF_LENGTH = 6
QUIET_FRAMES = 4

# With the camera's limits below, nothing within REACH of the centre can leave the frame, even in a swap.
REACH = 0.335
MAX_ZOOM = 0.05
MAX_ROTATION = math.radians(3)
MAX_PAN = 0.02
SPACING = 2.9 * RADIUS
MIN_MOVE = 0.2
SHARE_OF_NEW_IN_MAIN_COLOUR = 0.75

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
    """The look changes the pixels alone: a seed has the same scene and questions in every look."""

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

    def untouched(self, entities: list[Entity]) -> list[Entity]:
        touched = {entity.id for entity in self.before}
        return [entity for entity in entities if entity.id not in touched]

    def apply(self, entities: list[Entity]) -> list[Entity]:
        """The entities after this event."""
        return self.untouched(entities) + list(self.after)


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
                entities = event.apply(entities)
        return entities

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


def scene_of(clip: Clip) -> Scene:
    """The scene that a whole StateGen clip shows, from the log beside it. Only supervised training may read it."""
    if not log_path(clip.path).exists():
        raise S3TError(f"{clip.name} has no StateGen log at {log_path(clip.path)}. Use a folder from `s3t generate`.")
    scene = read_log(log_path(clip.path))
    if scene.settings.frames != clip.num_frames:
        raise S3TError(f"{clip.name} is not the whole clip that its log describes. Use whole StateGen clips.")
    return scene


def logs_digest(clips: Sequence[Clip]) -> str:
    """A hash of these clips' scenes. It refuses a clip that has none."""
    return digest([scene_of(clip).model_dump() for clip in clips])[:16]


def sample_scene(seed: int, settings: SceneSettings) -> Scene:
    """Draw a seed's scene. The order of the draws is a part of the format: changing it changes every scene."""
    rng = Random(seed)
    colour = rng.choice(list(PALETTE))
    entities: list[Entity] = []
    count = rng.randint(settings.min_entities, settings.max_entities)
    while len(entities) < count:
        if place := _free_place(rng, entities):
            entities.append(Entity(id=len(entities), place=place, colour=colour))
    return Scene(
        seed=seed,
        settings=settings,
        entities=tuple(entities),
        events=_events(rng, settings, entities),
        shape=rng.choice(("disc", "square")),
        background=_muted(rng, 30, 60),
        texture=rng.choice(("noise", "grid")),
        camera=Camera(
            zoom=_wave(rng, MAX_ZOOM, settings),
            rotation=_wave(rng, MAX_ROTATION, settings),
            pan_x=_wave(rng, MAX_PAN, settings),
            pan_y=_wave(rng, MAX_PAN, settings),
        ),
        occluders=tuple(_occluder(rng) for _ in range(rng.randint(settings.min_occluders, settings.max_occluders))),
        dimming=_dimming(rng, settings.frames) if rng.random() < 0.3 else None,
    )


def _events(rng: Random, settings: SceneSettings, entities: list[Entity]) -> tuple[Event, ...]:
    count = rng.randint(settings.min_events, settings.max_events)
    slack = settings.frames - settings.frames_needed(count)
    delays = sorted(rng.randint(0, slack) for _ in range(count))
    main_colour = entities[0].colour
    first_free_id = len(entities)
    events = []
    for number, delay in enumerate(delays):
        centre = QUIET_FRAMES + settings.half_length + number * settings.event_gap + delay
        half = rng.randint(max(1, settings.half_length - 2), settings.half_length)
        change = None
        while change is None:
            kind = rng.choice(get_args(Kind))
            change = _change(rng, kind, entities, first_free_id + number, main_colour)
        before, after = change
        events.append(Event(kind=kind, start=centre - half, end=centre + half, before=before, after=after))
        entities = events[-1].apply(entities)
    return tuple(events)


def _change(
    rng: Random, kind: Kind, entities: list[Entity], new_id: int, main_colour: str
) -> tuple[tuple[Entity, ...], tuple[Entity, ...]] | None:
    """The entities that an event touches, before and after; None if the scene doesn't allow it."""
    one = rng.choice(entities)
    if kind == "add" and (place := _free_place(rng, entities)):
        colour = main_colour if rng.random() < SHARE_OF_NEW_IN_MAIN_COLOUR else rng.choice(list(PALETTE))
        return (), (Entity(id=new_id, place=place, colour=colour),)
    if kind == "remove" and len(entities) > 1:
        return (one,), ()
    if kind == "move" and (place := _free_place(rng, entities, away_from=one.place)):
        return (one,), (one.model_copy(update={"place": place}),)
    if kind == "swap" and len(entities) > 1:
        one, other = rng.sample(entities, 2)
        swapped = one.model_copy(update={"place": other.place}), other.model_copy(update={"place": one.place})
        return (one, other), swapped
    if kind == "recolor":
        colour = rng.choice([colour for colour in PALETTE if colour != one.colour])
        return (one,), (one.model_copy(update={"colour": colour}),)
    return None


def _free_place(rng: Random, entities: list[Entity], away_from: Point | None = None) -> Point | None:
    for _ in range(200):
        place = round(rng.uniform(-REACH, REACH), 4), round(rng.uniform(-REACH, REACH), 4)
        is_far = away_from is None or math.dist(place, away_from) >= MIN_MOVE
        if is_far and all(math.dist(place, entity.place) >= SPACING for entity in entities):
            return place
    return None


def _muted(rng: Random, darkest: int, lightest: int) -> Rgb:
    grey = rng.randint(darkest, lightest)
    return grey + rng.randint(-10, 10), grey + rng.randint(-10, 10), grey + rng.randint(-10, 10)


def _wave(rng: Random, limit: float, settings: SceneSettings) -> Wave:
    period = rng.uniform(10, 25) * settings.fps
    return Wave(amplitude=rng.uniform(0.4, 1) * limit, period=period, phase=rng.uniform(0, math.tau))


def _occluder(rng: Random) -> Occluder:
    return Occluder(
        vertical=rng.random() < 0.5,
        width=rng.uniform(0.12, 0.22),
        sweeps=rng.randint(1, 4),
        reverse=rng.random() < 0.5,
        hurry=rng.uniform(0.75, 1.3),
        colour=_muted(rng, 80, 130),
        opacity=1.0 if rng.random() < 0.5 else rng.uniform(0.55, 0.85),
    )


def _dimming(rng: Random, frames: int) -> Dimming:
    centre = round(rng.uniform(0.2, 0.8) * (frames - 1))
    return Dimming(centre=centre, half_length=max(1, frames // 30), depth=rng.uniform(0.35, 0.6))

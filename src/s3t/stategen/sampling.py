"""From a seed to a scene program. The order of the draws is a part of the format: changing it changes every scene."""

import math
from random import Random
from typing import get_args

from s3t.stategen.scene import (
    PALETTE,
    QUIET_FRAMES,
    RADIUS,
    Camera,
    Dimming,
    Entity,
    Event,
    Kind,
    Occluder,
    Point,
    Rgb,
    Scene,
    SceneSettings,
    Wave,
    apply,
)

# With the camera's limits below, nothing within REACH of the centre can leave the frame, even in a swap.
REACH = 0.335
MAX_ZOOM = 0.05
MAX_ROTATION = math.radians(3)
MAX_PAN = 0.02
SPACING = 2.9 * RADIUS
MIN_MOVE = 0.2
SHARE_OF_NEW_IN_MAIN_COLOUR = 0.75


def sample_scene(seed: int, settings: SceneSettings) -> Scene:
    """The same seed and settings always give the same scene."""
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
        entities = apply(events[-1], entities)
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

"""StateGen's question types. Each offers the questions that a scene can answer without ambiguity."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from random import Random
from typing import Any

from s3t.stategen.scene import PALETTE, RADIUS, Event, Kind, Point, Scene

QUARTERS = ("top left", "top right", "bottom left", "bottom right")
BORDER = RADIUS / 2  # an entity this near a midline is in neither quarter for sure
HAPPENINGS: dict[Kind, str] = {
    "add": "a new object appears",
    "remove": "an object disappears",
    "move": "one object moves to an empty place",
    "swap": "two objects swap places",
    "recolor": "an object changes color",
}
COUNT_QUESTIONS: dict[Kind, str] = {
    "add": "How many new objects appear during the video?",
    "remove": "How many objects disappear for good during the video?",
    "swap": "How many times do two objects swap places during the video?",
    "move": "How many times does one object move to an empty place during the video?",
}


@dataclass(frozen=True)
class Draft:
    """A question that a scene could be asked. Without `wrong` options its answer is a number."""

    text: str
    answer: int | str
    wrong: Sequence[str] = ()


Drafts = Iterator[Draft]


@dataclass(frozen=True)
class Task:
    """A type of question, with its place on VSTAT's axes."""

    drafts: Callable[[Any, Random], Drafts]
    """Yields the questions that a scene could be asked."""
    element: str
    structure: str
    cumulative: bool = True
    """Whether no single frame can answer the question."""
    order_dependent: bool = True
    """Whether playing the clip backwards can change the answer."""
    compares_ends: bool = False

    @property
    def needs_middle(self) -> bool:
        """Whether two clips with the same first and last frames can have different answers."""
        return self.cumulative and not self.compares_ends


def multiple_choice(text: str, answer: str, options: Sequence[str]) -> Draft:
    """A question whose wrong answers are the other options."""
    return Draft(text, answer, [option for option in options if option != answer])


def _of_kind(scene: Scene, *kinds: Kind) -> list[Event]:
    return [event for event in scene.events if event.kind in kinds]


def _end_colours(scene: Scene) -> Counter[str]:
    return Counter(entity.colour for entity in scene.state(scene.last_frame))


def _net_change(scene: Scene) -> int:
    return len(scene.state(scene.last_frame)) - len(scene.entities)


def _quarters(scene: Scene, place: Point, frame: int) -> list[str]:
    """Every quarter of the picture that an entity could be said to be in."""
    x, y = (value / scene.settings.size - 0.5 for value in scene.pixel(place, frame))
    rows = [name for name, touches in (("top", y < BORDER), ("bottom", y > -BORDER)) if touches]
    columns = [name for name, touches in (("left", x < BORDER), ("right", x > -BORDER)) if touches]
    return [f"{row} {column}" for row in rows for column in columns]


def end_count(scene: Scene, _: Random) -> Drafts:
    yield Draft("How many objects are there at the end of the video?", _end_colours(scene).total())


def end_colour_count(scene: Scene, rng: Random) -> Drafts:
    """Ask about each colour that is there at the end, and one that may not be."""
    counts = _end_colours(scene)
    for colour in dict.fromkeys([*counts, rng.choice(list(PALETTE))]):
        yield Draft(f"How many {colour} objects are there at the end of the video?", counts[colour])


def start_colour(scene: Scene, rng: Random) -> Drafts:
    colour = scene.entities[0].colour
    wrong = rng.sample([other for other in PALETTE if other != colour], 3)
    yield Draft("What color are the objects at the start of the video?", colour, wrong)


def end_colour_set(scene: Scene, rng: Random) -> Drafts:
    """The wrong sets are as large as the right one."""
    present = _end_colours(scene)
    sets = [", ".join(colours) for colours in combinations(sorted(PALETTE), len(present))]
    answer = ", ".join(sorted(present))
    if len(sets) >= 4:
        wrong = rng.sample([other for other in sets if other != answer], 3)
        yield Draft("Which colors do the objects have at the end of the video?", answer, wrong)


def fullest_quarter(scene: Scene, _: Random) -> Drafts:
    """A quarter must lead however the entities near a midline are counted."""
    touched = [_quarters(scene, entity.place, scene.last_frame) for entity in scene.state(scene.last_frame)]
    for quarter in QUARTERS:
        other_counts = (sum(other in each for each in touched) for other in QUARTERS if other != quarter)
        if touched.count([quarter]) > max(other_counts):
            text = "Which quarter of the picture holds the most objects at the end of the video?"
            yield multiple_choice(text, quarter, QUARTERS)


def net_change(scene: Scene, _: Random) -> Drafts:
    text = "What is the number of objects at the end of the video minus the number at the start? It can be negative."
    yield Draft(text, _net_change(scene))


def count_direction(scene: Scene, _: Random) -> Drafts:
    if change := _net_change(scene):
        text = "Are there more or fewer objects at the end of the video than at the start?"
        yield multiple_choice(text, "more" if change > 0 else "fewer", ("more", "fewer"))


def event_count(kind: Kind, scene: Scene, _: Random) -> Drafts:
    yield Draft(COUNT_QUESTIONS[kind], len(_of_kind(scene, kind)))


def count_order(scene: Scene, _: Random) -> Drafts:
    changes = _of_kind(scene, "add", "remove")
    if len(changes) >= 2:
        words = ["up" if event.kind == "add" else "down" for event in changes]
        options = [f"{first}, then {second}" for first in ("up", "down") for second in ("up", "down")]
        text = "Which way does the number of objects go the first two times that it changes?"
        yield multiple_choice(text, f"{words[0]}, then {words[1]}", options)


def first_event(scene: Scene, _: Random) -> Drafts:
    """There is a question for each three kinds that happen."""
    for kinds in combinations(dict.fromkeys(event.kind for event in scene.events), 3):
        options = [HAPPENINGS[kind] for kind in kinds]
        yield multiple_choice("Which of these happens first in the video?", options[0], options)


def commonest_event(scene: Scene, _: Random) -> Drafts:
    """There is a question for each three kinds that have no tie for the lead."""
    counts = Counter(event.kind for event in scene.events)
    for kinds in combinations(sorted(HAPPENINGS, key=lambda kind: -counts[kind]), 3):
        if counts[kinds[0]] > counts[kinds[1]]:
            options = [HAPPENINGS[kind] for kind in kinds]
            yield multiple_choice("Which of these happens most often in the video?", options[0], options)


def absent_event(scene: Scene, rng: Random) -> Drafts:
    """Each kind that never happens is offered beside two that do."""
    present = [text for kind, text in HAPPENINGS.items() if _of_kind(scene, kind)]
    for text in HAPPENINGS.values():
        if text not in present and len(present) >= 2:
            yield Draft("Which of these never happens in the video?", text, rng.sample(present, 2))


def event_place(kind: Kind, position: int, text: str, scene: Scene, _: Random) -> Drafts:
    if events := _of_kind(scene, kind):
        event = events[position]
        quarters = _quarters(scene, (event.after or event.before)[0].place, event.centre)
        if len(quarters) == 1:  # and not on a midline
            yield multiple_choice(f"In which quarter of the picture {text}?", quarters[0], QUARTERS)


def recolour_order(scene: Scene, _: Random) -> Drafts:
    """The wrong option is a colour that an object takes later."""
    colours = list(dict.fromkeys(event.after[0].colour for event in _of_kind(scene, "recolor")))
    for later in colours[1:]:
        yield Draft("The first time that an object changes color, which color does it take?", colours[0], [later])


TASKS = {
    "end_count": Task(end_count, "count", "atomic", cumulative=False),
    "end_color_count": Task(end_colour_count, "count", "dictionary", cumulative=False),
    "start_color": Task(start_colour, "attribute", "atomic", cumulative=False),
    "end_color_set": Task(end_colour_set, "attribute", "set", cumulative=False),
    "fullest_quarter": Task(fullest_quarter, "location", "dictionary", cumulative=False),
    "net_change": Task(net_change, "count", "atomic", compares_ends=True),
    "count_direction": Task(count_direction, "count", "atomic", compares_ends=True),
    "added_count": Task(partial(event_count, "add"), "count", "atomic"),
    "removed_count": Task(partial(event_count, "remove"), "count", "atomic"),
    "swap_count": Task(partial(event_count, "swap"), "location", "atomic", order_dependent=False),
    "move_count": Task(partial(event_count, "move"), "location", "atomic", order_dependent=False),
    "count_order": Task(count_order, "count", "sequence"),
    "first_event": Task(first_event, "attribute", "sequence"),
    "commonest_event": Task(commonest_event, "count", "dictionary"),
    "absent_event": Task(absent_event, "attribute", "set"),
    "first_added_place": Task(
        partial(event_place, "add", 0, "does the first new object appear"), "location", "sequence"
    ),
    "last_removed_place": Task(
        partial(event_place, "remove", -1, "was the last object to disappear for good"), "location", "sequence"
    ),
    "recolor_order": Task(recolour_order, "attribute", "sequence"),
}

"""Clear scenes, in which a fixed camera plainly shows one state, such as a lamp's colour, and questions about them.

The questions test the recipe `timeline`, so they share neither wordings nor code with those that it trains on.
"""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, permutations
from random import Random
from typing import Literal, Self

from pydantic import Field, model_validator

from s3t.schema import Schema
from s3t.stategen.tasks import Draft, Drafts, Task, multiple_choice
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


class HeldValue(Schema):
    """The frames from `start` up to `stop`, which have one value."""

    start: int
    stop: int
    value: str


class ClearScene(Schema):
    """A clear scene. Its seed fixes the picture too: the room, the places, the light and the noise."""

    format_version: int = FORMAT_VERSION
    seed: int
    settings: ClearSettings
    stretches: tuple[HeldValue, ...]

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

    stretches: list[HeldValue] = []
    for start, stop in zip(starts, stops, strict=True):
        previous = stretches[-1].value if stretches else None
        value = rng.choice([each for each in SUBJECTS[settings.look].values if each != previous])
        stretches.append(HeldValue(start=start, stop=stop, value=value))
    return ClearScene(seed=seed, settings=settings, stretches=tuple(stretches))


LEAST_LEAD = 0.25  # of the clip. The longest value must lead by this much, so that a few frames can tell.


def _worded(scene: ClearScene, rng: Random, lamp: list[str], balls: list[str]) -> str:
    return rng.choice(lamp if scene.settings.look == "lamp" else balls)


def _yes_or_no(text: str, is_true: bool) -> Draft:
    return multiple_choice(text, "Yes" if is_true else "No", ["Yes", "No"])


def changes(scene: ClearScene, rng: Random) -> Drafts:
    lamp = [
        "Over the whole recording, how many times does the lamp take on a new color?",
        "The lamp may change its color as the video plays. How many such changes are there?",
    ]
    balls = [
        "Over the whole recording, how many times does the ball count take on a new value?",
        "The number of balls may change as the video plays. How many such changes are there?",
    ]
    yield Draft(_worded(scene, rng, lamp, balls), len(scene.order) - 1)


def distinct(scene: ClearScene, rng: Random) -> Drafts:
    lamp = [
        "Counting each color once, how many colors does the lamp display?",
        "How many different colors can the lamp be seen in from start to finish?",
    ]
    balls = [
        "Counting each value once, how many values does the number of balls display?",
        "How many different ball counts can be seen from start to finish?",
    ]
    yield Draft(_worded(scene, rng, lamp, balls), len(set(scene.order)))


def visits(scene: ClearScene, rng: Random) -> Drafts:
    lamp = [
        "The lamp is {} during how many separate parts of the video?",
        "How many unbroken periods does the lamp spend being {}?",
    ]
    balls = [
        "The number of balls is {} during how many separate parts of the video?",
        "How many unbroken periods does the scene spend with exactly {} balls?",
    ]
    for value in scene.subject.values:
        yield Draft(_worded(scene, rng, lamp, balls).format(value), scene.order.count(value))


def ever(scene: ClearScene, rng: Random) -> Drafts:
    """Ask whether a value occurs that is at neither end."""
    lamp = ["Can the lamp be seen glowing {} at least once?", "Does any part of the video show a {} lamp?"]
    balls = ["Can exactly {} balls be seen at least once?", "Does any part of the video show exactly {} balls?"]
    for value in scene.subject.values:
        if value not in (scene.order[0], scene.order[-1]):
            yield _yes_or_no(_worded(scene, rng, lamp, balls).format(value), value in scene.order)


def never(scene: ClearScene, rng: Random) -> Drafts:
    """Ask which value doesn't occur, where the two ends leave a choice."""
    lamp = ["One of these colors is never shown by the lamp. Which?", "The lamp skips which of these colors entirely?"]
    balls = ["One of these ball counts is never shown. Which?", "The number of balls skips which of these entirely?"]
    seen = [value for value in scene.subject.values if value in scene.order]
    if set(seen) - {scene.order[0], scene.order[-1]}:
        for value in scene.subject.values:
            if value not in seen:
                yield multiple_choice(_worded(scene, rng, lamp, balls), value, seen)


def order(scene: ClearScene, rng: Random) -> Drafts:
    """Ask for the sequence of values, among others with the same two ends."""
    lamp = ["Which list gives the lamp's colors in the order they come?", "The lamp runs through which color sequence?"]
    balls = ["Which list gives the ball counts in the order they come?", "The ball count runs through which sequence?"]
    wrong = set()
    for _ in range(100):
        middle = rng.choices(scene.subject.values, k=rng.randint(0, 3))
        other = [scene.order[0], *middle, scene.order[-1]]
        if other != scene.order and all(one != following for one, following in pairwise(other)):
            wrong.add(", ".join(other))
    if len(scene.order) > 1:
        yield multiple_choice(_worded(scene, rng, lamp, balls), ", ".join(scene.order), rng.sample(sorted(wrong), 3))


def after(scene: ClearScene, rng: Random) -> Drafts:
    """Ask for the value that follows one which occurs once."""
    lamp = ["Once the lamp stops being {}, what color is it next?", "After its {} phase, the lamp takes which color?"]
    balls = [
        "Once the number of balls stops being {}, what is it next?",
        "After the phase with {} balls, the count takes which value?",
    ]
    for value, following in pairwise(scene.order):
        if scene.order.count(value) == 1 and len(scene.order) > 2:
            others = [other for other in scene.subject.values if other != value]
            yield multiple_choice(_worded(scene, rng, lamp, balls).format(value), following, others)


def before(scene: ClearScene, rng: Random) -> Drafts:
    """Ask for the value that precedes one which occurs once."""
    lamp = ["Before its {} phase, the lamp had which color?", "The lamp becomes {}. What color was it just before?"]
    balls = [
        "Before the phase with {} balls, the count had which value?",
        "The number of balls becomes {}. What was it just before?",
    ]
    for previous, value in pairwise(scene.order):
        if scene.order.count(value) == 1 and len(scene.order) > 2:
            others = [other for other in scene.subject.values if other != value]
            yield multiple_choice(_worded(scene, rng, lamp, balls).format(value), previous, others)


def earlier(scene: ClearScene, rng: Random) -> Drafts:
    """Ask which of two values occurs first, when the clip opens with neither."""
    lamp = ["Is the lamp's first {} moment earlier than its first {} moment?"]
    balls = ["Is the first moment with {} balls earlier than the first moment with {} balls?"]
    later_values = [value for value in dict.fromkeys(scene.order) if value != scene.order[0]]
    for one, other in permutations(later_values, 2):
        is_earlier = scene.order.index(one) < scene.order.index(other)
        yield _yes_or_no(_worded(scene, rng, lamp, balls).format(one, other), is_earlier)


def longest(scene: ClearScene, rng: Random) -> Drafts:
    """Ask for the value with the most time in all, in a clip with a change."""
    lamp = ["Adding up the time, which color does the lamp keep the longest?", "The lamp is mostly which color?"]
    balls = ["Adding up the time, which number of balls is kept the longest?", "There are mostly how many balls?"]
    frames: Counter[str] = Counter()
    for stretch in scene.stretches:
        frames[stretch.value] += stretch.stop - stretch.start
    if len(frames) > 1:
        (winner, most), (_, second_most) = frames.most_common(2)
        if most - second_most >= LEAST_LEAD * scene.settings.frames:
            yield multiple_choice(_worded(scene, rng, lamp, balls), winner, scene.subject.values)


def added(scene: ClearScene, rng: Random) -> Drafts:
    wordings = ["Summing every increase, how many balls get added?", "Altogether, how many balls come into the scene?"]
    if scene.settings.look == "balls":
        yield Draft(rng.choice(wordings), sum(max(0, int(new) - int(old)) for old, new in pairwise(scene.order)))


def removed(scene: ClearScene, rng: Random) -> Drafts:
    wordings = [
        "Summing every decrease, how many balls get removed?",
        "Altogether, how many balls go out of view?",
    ]
    if scene.settings.look == "balls":
        yield Draft(rng.choice(wordings), sum(max(0, int(old) - int(new)) for old, new in pairwise(scene.order)))


CLEAR_TASKS = {
    "changes": Task(changes, "attribute", "atomic", order_dependent=False),
    "distinct": Task(distinct, "attribute", "set", order_dependent=False),
    "visits": Task(visits, "attribute", "dictionary", order_dependent=False),
    "ever": Task(ever, "attribute", "set", order_dependent=False),
    "never": Task(never, "attribute", "set", order_dependent=False),
    "order": Task(order, "attribute", "sequence"),
    "after": Task(after, "attribute", "sequence"),
    "before": Task(before, "attribute", "sequence"),
    "earlier": Task(earlier, "attribute", "sequence"),
    "longest": Task(longest, "attribute", "dictionary", order_dependent=False),
    "added": Task(added, "count", "atomic"),
    "removed": Task(removed, "count", "atomic"),
}

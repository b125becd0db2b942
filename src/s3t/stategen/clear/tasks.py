"""Questions about clear scenes, from their logs.

They test the recipe `timeline`, so they share neither wordings nor code with the questions that it trains on.
"""

from collections import Counter
from itertools import pairwise, permutations
from random import Random

from s3t.stategen.clear.scene import ClearScene
from s3t.stategen.tasks import Draft, Drafts, Task, multiple_choice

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

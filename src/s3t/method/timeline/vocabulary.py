"""The words that fill the slots of `other_questions.py`'s templates."""

from itertools import combinations


def _split(phrases: str) -> list[str]:
    return [phrase.strip() for phrase in phrases.split(",")]


COLORS = _split("white, black, gray, brown, red, green, blue, yellow, orange, purple, pink, cyan")

# Each takes "a", and a plain s for its plural.
THINGS = _split(
    """bag, balloon, basket, bicycle, bird, block, boat, book, bottle, bowl, button, cable, candle, car, card, cat,
    chair, circle, clock, cloud, coin, cone, cow, cube, cup, curtain, cylinder, desk, dog, door, dot, drawer, duck,
    figure, flag, flower, fork, glove, hammer, hand, hat, horse, house, jacket, jar, key, kite, ladder, laptop, letter,
    line, marker, mug, pan, pen, phone, piece, pillow, plane, plant, plate, player, ring, robot, rock, rope, screen,
    shape, shirt, shoe, sign, sofa, spoon, square, star, stick, table, thing, tile, token, tool, towel, toy, train,
    tree, triangle, truck, vehicle, wall, wheel, window"""
)

WORDS = {
    "thing": THINGS,
    "color": COLORS,
    "colors": [*(" and ".join(pair) for pair in combinations(COLORS, 2)), *map(", ".join, combinations(COLORS[4:], 3))],
    "shape": _split("round, square, triangular, flat, long, oval, curved, star-shaped"),
    "size": _split("small, large, tiny, tall, wide, medium-sized"),
    "material": _split("wood, metal, glass, plastic, paper, cloth, rubber, stone"),
    "direction": _split("left, right, up, down, forward, backward, in a circle"),
    "region": _split("left, right, top, bottom, center, upper left, upper right, lower left, lower right"),
    "place": _split(
        """on the left, on the right, in the middle, at the top, at the bottom, in the background, in the foreground,
        on the floor, in a corner, on a shelf"""
    ),
    "setting": _split("indoors, outdoors, under water, in a drawing, in a kitchen, on a road, in a game, at night"),
    "actor": _split("person, man, woman, child, cook, athlete, worker, animal"),
    "action": _split(
        """jump, sit down, wave, clap, turn around, open something, drink, throw something, knock, walk away, nod,
        pick something up, laugh, read, kick, pour water"""
    ),
    "event": _split(
        """someone enters, something falls, a door opens, nothing moves, it gets dark, two things collide,
        the camera zooms in, something rolls away, a hand reaches in, the scene cuts"""
    ),
    "when": [
        *[""] * 5,
        *(" at the start", " at the end", " in the first frame", " in the last frame", " halfway through"),
        *(" when the video begins", " when the clip is over", " at first", " in the end"),
    ],
}

"""Drawn recordings that once gave a wrong timeline, read by SmolVLM2-256M."""

import pytest
from conftest import DATA
from PIL import Image, ImageDraw

import s3t
from s3t.settings import DEMO_MODEL

pytestmark = [pytest.mark.real, pytest.mark.slow]
CAR = {"state": "Is there a car in the image?"}
COLOUR = {"options": "red,green,blue"}
CASES = {
    "long_signal_loss/drive.mp4": (CAR, [("yes", 4), ("blocked", 16), ("yes", 20)]),
    "dark_with_clock/drive.mp4": (CAR, [("yes", 3), ("dark", 11), ("yes", 14)]),
    "infrared_night/lamp.mp4": (
        {"state": "What color is the lamp?", **COLOUR},
        [("red", 10), ("colourless", 26), ("red", 36)],
    ),
    "door_fills_crop/garage.mp4": (
        {"state": "Is the garage door closed?", "crop": "200,120,240,190", "examples": {7: "no", 11: "yes"}},
        [("no", 8), ("yes", 14), ("no", 22)],
    ),
    "light_off/room.mp4": (
        {"state": "Is the room bright or dark?", "options": "bright,dark", "examples": {2: "bright", 7: "dark"}},
        [("bright", 5), ("dark", 10), ("bright", 15)],
    ),
}


def story_of(timeline):
    return [(segment.reason or segment.value, round(segment.end)) for segment in timeline.segments]


def drawn(folder, things, **state):
    """The timeline of two seconds of each thing on a table: a number on a sign, a ball of a colour, or nothing."""
    for index, thing in enumerate(thing for thing in things for _ in range(4)):
        picture = Image.new("RGB", (480, 360), (200, 195, 185))
        draw = ImageDraw.Draw(picture)
        draw.rectangle((0, 240, 480, 360), fill=(130, 90, 50))
        if isinstance(thing, int):
            draw.rectangle((120, 50, 360, 220), fill="white", outline="black", width=5)
            draw.text((170, 70), str(thing), fill="black", font_size=120)
        elif thing:
            draw.ellipse((180, 140, 300, 260), fill=thing)
        picture.save(folder / f"{index}.png")
    return s3t.track(folder, folder.with_name(f"{folder.name}-out"), model=DEMO_MODEL, fps=2, states=[state]).timelines[
        0
    ]


@pytest.mark.parametrize("name", CASES)
def test_outages_are_unknown_and_examples_make_them_values(name, tmp_path):
    options, story = CASES[name]
    assert story_of(s3t.track(DATA / "tracking" / name, tmp_path, model=DEMO_MODEL, **options).timelines[0]) == story


def test_a_sign_is_read_whole_and_is_unknown_over_the_maximum(tmp_path):
    question = "How many free spaces does the sign show?"
    assert story_of(drawn(tmp_path, [25, 35], question=question, max_count=50)) == [("25", 2), ("35", 4)]
    over = drawn(tmp_path, [25, 35], question=question, max_count=30)
    assert story_of(over) == [("25", 2), ("doubtful", 4)] and "max_count" in over.notes[0]


def test_a_red_ball_is_no_blue_ball(tmp_path):
    timeline = drawn(tmp_path, [None, "red", None], question="Is there a blue ball?")
    assert [segment.guess for segment in timeline.segments] == ["no"]


def test_a_colour_that_is_no_option_is_unknown(tmp_path):
    timeline = drawn(tmp_path, ["red", "yellow", "red"], question="What color is the ball?", **COLOUR)
    assert story_of(timeline) == [("red", 2), ("doubtful", 4), ("red", 6)]

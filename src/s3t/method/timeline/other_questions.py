"""Questions that aren't about the states. On these the student is held to the base, so they bring no trace."""

from collections.abc import Sequence
from random import Random

from s3t.method.timeline.prompts import dress
from s3t.timeline.questions import KINDS
from s3t.timeline.questions.drawing import draw_question
from s3t.timeline.questions.kind import Result, Series
from s3t.timeline.questions.phrases import Phrases
from s3t.timeline.states import State, make_state

OPEN_ENDED = [
    *("Describe the video.", "Describe this video in detail.", "What is shown?", "What is happening?"),
    *("Write a short caption.", "Summarize the clip in one sentence.", "What can you see?", "Describe the setting."),
    *("Describe the background.", "Describe the first frame.", "Where could this have been filmed?"),
    *("What is the mood of the scene?", "Suggest a title.", "What kind of video is this?", "Is anything unusual?"),
    *("What might happen next?", "How is the scene lit?", "List the things that you see.", "Who is this for?"),
    *("What is the capital of France?", "Explain what a camera does.", "Write a line of poetry about this."),
]
COLOURS = ["white", "black", "gray", "brown", "red", "green", "blue", "yellow", "orange", "purple"]
WITH_OPTIONS = {
    "What color is the background?": COLOURS,
    "What color is the floor?": COLOURS,
    "Which color covers the most of the picture?": COLOURS,
    "Where does this take place?": ["indoors", "outdoors", "under water", "in a drawing", "in a kitchen", "on a road"],
    "What is the main subject?": ["a person", "an animal", "a vehicle", "furniture", "food", "shapes", "a bottle"],
    "How does the camera move?": ["it stays still", "it pans left", "it pans right", "it zooms in", "it shakes"],
    "Which shape is the most prominent?": ["a circle", "a square", "a triangle", "a line", "a star"],
    "What happens first?": ["someone enters", "something falls", "a door opens", "nothing moves", "it gets dark"],
    "What is the person doing?": ["walking", "cooking", "sitting", "reading", "there is no person"],
    "What time of day is it?": ["morning", "noon", "evening", "night"],
    "Which part of the frame is the busiest?": ["the left", "the right", "the top", "the bottom", "the middle"],
}
CLOSED = {
    Result.YES_OR_NO: [
        *("Is this indoors?", "Is it a cartoon?", "Is there any text?", "Does the camera move?", "Is it raining?"),
        *("Is the picture blurry?", "Is the background plain?", "Does anyone speak?", "Is the sky visible?"),
    ],
    Result.NUMBER: [
        *("How many windows are there?", "How many animals can be seen?", "How many seconds does it last?"),
        *("How many times does someone jump?", "How many cuts does the editor make?", "What is two plus three?"),
    ],
}
ABOUT_THE_SUBJECT = [
    *("Where is {subject}?", "What is {subject} made of?", "Describe {subject}.", "What is {subject} used for?"),
    *("What shape is {subject}?", "What size is {subject}?", "What is behind {subject}?", "Where are the {things}?"),
    *("What color are the {things}?", "What shape are the {things}?", "Describe the {things}."),
]
# Asked about in the very wordings of the real states, so that the student minds what a question is about.
DECOYS = [
    *(make_state({"question": f"How many {things} are there?", "max_count": 4}) for things in ("people", "birds")),
    *(make_state({"question": f"What color is the {each}?", "options": COLOURS[3:8]}) for each in ("shirt", "car")),
    make_state({"question": "What is the direction of the train?", "options": ["left", "right", "away"]}),
    make_state({"question": "Is the window open?"}),
    make_state({"question": "Is there a dog?"}),
]


def other_question(states: Sequence[State], rng: Random) -> str:
    """A whole prompt."""
    draw = rng.random()
    if draw < 0.25 and (prompt := _about_a_decoy(states, rng)):
        return prompt
    if draw < 0.35 and (question := Phrases(rng.choice(states)).fill(rng.choice(ABOUT_THE_SUBJECT), (), rng)):
        return dress(question, None, (), rng) if _is_new(question, states) else other_question(states, rng)
    if draw < 0.65:
        return dress(rng.choice(OPEN_ENDED), None, (), rng)
    if draw < 0.85:
        question, result = rng.choice(list(WITH_OPTIONS)), Result.VALUE
        options = rng.sample(WITH_OPTIONS[question], rng.choice([0, 2, 3, 4, 4]))
    else:
        result, options = rng.choice(list(CLOSED)), []
        question = rng.choice(CLOSED[result])
    return dress(question, result, options, rng) if _is_new(question, states) else other_question(states, rng)


def _is_new(question: str, states: Sequence[State]) -> bool:
    """False if it may be one of the states' own questions."""
    words = question.casefold().rstrip("?.")
    return not any(state.question.casefold().startswith(words) for state in states)


def _about_a_decoy(states: Sequence[State], rng: Random) -> str | None:
    spoken_of = " ".join(f"{state.name} {state.question}" for state in states).casefold()
    decoys = [decoy for decoy in DECOYS if not any(noun in spoken_of for noun in Phrases(decoy).nouns)]
    if not decoys:
        return None
    decoy = rng.choice(decoys)
    series = Series(tuple(rng.choices(decoy.values, k=4)), decoy.values)
    (kind,) = rng.choices(KINDS, [kind.weight for kind in KINDS])
    question = draw_question(kind, series, Phrases(decoy, others=states), rng)
    return dress(question.text, question.result, question.options, rng) if question else None

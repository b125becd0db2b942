"""Questions that aren't about the states. On these the student is held to the base, so they bring no trace.

The student stays like the base only near what it is asked here, so templates and a vocabulary make endless variety.
"""

import re
from collections.abc import Callable, Sequence
from random import Random
from string import Formatter

from s3t.method.timeline import vocabulary
from s3t.method.timeline.prompts import dress
from s3t.storage.files import Json
from s3t.timeline.questions import KINDS
from s3t.timeline.questions.drawing import draw_question
from s3t.timeline.questions.kind import Result, Series
from s3t.timeline.questions.phrases import Phrases
from s3t.tracking.states import State, make_state

NUMBER_SHARE = 0.3  # of the closed questions
OPEN_ENDED = [
    *("Describe the video.", "Describe this video in detail.", "What is shown?", "What is happening?"),
    *("Write a short caption.", "Summarize the clip in one sentence.", "What can you see?", "Describe the setting."),
    *("Describe the background.", "Describe the first frame.", "Where could this have been filmed?"),
    *("What is the mood of the scene?", "Suggest a title.", "What kind of video is this?", "Is anything unusual?"),
    *("What might happen next?", "How is the scene lit?", "List the things that you see.", "Who is this for?"),
    *("What is the capital of France?", "Explain what a camera does.", "Write a line of poetry about this."),
    *("Describe the {thing}.", "Why would someone {action}?", "What happens to the {thing}?"),
]
ABOUT_THE_SUBJECT = [
    *("Where is {subject}?", "What is {subject} made of?", "Describe {subject}.", "What is {subject} used for?"),
    *("What shape is {subject}?", "What size is {subject}?", "What is behind {subject}?", "Where are the {things}?"),
    *("What color are the {things}?", "What shape are the {things}?", "Describe the {things}."),
]
FOR_A_NUMBER = [
    *("How many {thing}s are there{when}?", "How many {color} {thing}s can be seen{when}?"),
    *("How many {size} {thing}s are visible{when}?", "Count the {thing}s {place}.", "How many {thing}s are {place}?"),
    *("What is the number of {color} {thing}s{when}?", "How many times does the {actor} {action}?"),
    *("How many kinds of {thing} appear?", "For how many seconds does the {actor} {action}?"),
    *("How many {thing}s does the {actor} hold{when}?", "How many more {thing}s than {color} ones are there?"),
]
FOR_YES_OR_NO = [
    *("Is there a {color} {thing}{when}?", "Is the {thing} {place}{when}?", "Does the {actor} {action}?"),
    *("Are the {thing}s {color}?", "Is the {thing} made of {material}?", "Was this filmed {setting}?"),
    *("Is the {thing} moving {direction}?", "Can a {size} {thing} be seen?", "Does the camera move{when}?"),
]
# Each with the list in the vocabulary that its options come from
FOR_A_CHOICE = {
    "What color is the {thing}{when}?": "color",
    "What color are the {size} {thing}s{when}?": "color",
    "Which color covers the most of the picture{when}?": "color",
    "What is the color of the background?": "color",
    "Which colors does the {thing} have?": "colors",
    "Which colors can be seen {place}{when}?": "colors",
    "What shape is the {color} {thing}?": "shape",
    "Which shape is the most prominent{when}?": "shape",
    "What is the {thing} made of?": "material",
    "How large is the {thing}?": "size",
    "Where is the {thing}{when}?": "place",
    "Which part of the frame has the {color} {thing}s{when}?": "region",
    "Which area is the emptiest{when}?": "region",
    "In which direction does the {thing} move?": "direction",
    "How does the camera move?": "direction",
    "Where does this take place?": "setting",
    "Which of these can be seen{when}?": "thing",
    "What is {place}{when}?": "thing",
    "Which of these are there the most of?": "thing",
    "What does the {actor} do{when}?": "action",
    "What does the {actor} do after they {action}?": "action",
    "Which of these happens first?": "event",
    "Which of these does not happen?": "event",
    "What happens{when}?": "event",
}


def other_question(states: Sequence[State], rng: Random) -> str:
    """Draw a whole prompt about something other than the states."""
    draws: dict[Callable[[Sequence[State], Random], str | None], int] = {
        _choice: 35,
        _number: 20,
        _about_a_decoy: 20,
        _open_ended: 12,
        _yes_or_no: 7,
        _about_the_subject: 6,
    }
    while True:
        (draw,) = rng.choices(list(draws), list(draws.values()))
        if prompt := draw(states, rng):
            return prompt


def closed_question(states: Sequence[State], rng: Random) -> str:
    """Draw one that asks for a letter or a number. A weak model is nearly torn between those, so a drift turns it."""
    wants_a_number = rng.random() < NUMBER_SHARE
    while True:
        prompt = _number(states, rng) if wants_a_number else _choice(states, rng, option_counts=(3, 4, 4, 4))
        if prompt:
            return prompt


def _open_ended(states: Sequence[State], rng: Random) -> str | None:
    return _prompt(rng.choice(OPEN_ENDED), None, (), states, rng)


def _number(states: Sequence[State], rng: Random) -> str | None:
    options = rng.sample("0123456", rng.choice([0, 0, 0, 4]))
    return _prompt(rng.choice(FOR_A_NUMBER), Result.NUMBER, options, states, rng)


def _yes_or_no(states: Sequence[State], rng: Random) -> str | None:
    options = rng.sample(["yes", "no"], rng.choice([0, 2]))
    return _prompt(rng.choice(FOR_YES_OR_NO), Result.YES_OR_NO, options, states, rng)


def _choice(states: Sequence[State], rng: Random, option_counts: Sequence[int] = (0, 2, 3, 4, 4, 4)) -> str | None:
    template = rng.choice(list(FOR_A_CHOICE))
    options = rng.sample(vocabulary.WORDS[FOR_A_CHOICE[template]], rng.choice(option_counts))
    return _prompt(template, Result.VALUE, options, states, rng)


def _prompt(
    template: str, result: Result | None, options: Sequence[str], states: Sequence[State], rng: Random
) -> str | None:
    slots = [slot for _, slot, _, _ in Formatter().parse(template) if slot]
    question = template.format(**{slot: rng.choice(vocabulary.WORDS[slot]) for slot in slots})
    if _names_a_subject(question, states) or _is_a_states_own(question, states):
        return None
    return dress(question, result, options, rng)


def _about_the_subject(states: Sequence[State], rng: Random) -> str | None:
    """About the thing that has a state, but not about that state."""
    question = Phrases(rng.choice(states)).fill(rng.choice(ABOUT_THE_SUBJECT), (), rng)
    if question is None or _is_a_states_own(question, states):
        return None
    return dress(question, None, (), rng)


def _about_a_decoy(states: Sequence[State], rng: Random) -> str | None:
    """A state of something else, in the very wordings of the real states, so that the student minds the subject."""
    thing = rng.choice(vocabulary.WORDS["thing"])
    attribute = rng.choice(["color", "color", "shape", "direction"])
    entries: list[Json] = [
        {"question": f"How many {thing}s are there?", "max_count": 4},
        {"question": f"What {attribute} is the {thing}?", "options": rng.sample(vocabulary.WORDS[attribute], 4)},
        {"question": rng.choice([f"Is there a {thing}?", f"Is the {thing} open?"])},
    ]
    (entry,) = rng.choices(entries, [2, 2, 1])
    decoy = make_state(entry)
    if _names_a_subject(decoy.question, states):
        return None

    series = Series(tuple(rng.choices(decoy.values, k=4)), decoy.values)
    question = draw_question(rng.choice(KINDS), series, Phrases(decoy, others=states), rng)
    if question is None or thing not in question.text:
        return None
    return dress(question.text, question.result, question.options, rng)


def _names_a_subject(question: str, states: Sequence[State]) -> bool:
    words = {word.removesuffix("s") for word in re.findall(r"\w+", question.casefold())}
    return any(words & Phrases(state).nouns for state in states)


def _is_a_states_own(question: str, states: Sequence[State]) -> bool:
    words = question.casefold().rstrip("?.")
    return any(state.question.casefold().startswith(words) for state in states)

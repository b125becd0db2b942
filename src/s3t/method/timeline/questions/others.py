"""Questions that aren't about the states. From these the student learns when to open no trace.

The hard ones differ from its own questions in one word: they have the same wordings about another subject, or ask
something else about the same subject.
"""

import re
from collections.abc import Sequence
from random import Random

from s3t.method.timeline.questions.drawing import draw_question, dress
from s3t.method.timeline.questions.kinds import KINDS, Result, Series
from s3t.method.timeline.questions.phrases import Phrases, pick_alternatives
from s3t.storage.files import Json
from s3t.tracking.states import State, make_state

OWN_SUBJECT_SHARE = 0.2
# Each takes "a", and a plain s for its plural.
THINGS = """
    bag balloon ball basket bicycle bird block boat book bottle bowl boy button candle car card cat chair circle clock
    cloud coin cow cube cup curtain dancer dog door dot drawer duck flag flower girl glove hand hat horse house jacket
    key kite lamp laptop letter light marker mug pan pen phone piece plane plant plate player ring robot rope screen
    shirt shoe sign sky spoon square star table tile towel toy train tree truck wall wheel window worker
"""
ATTRIBUTES = {
    "color": ["white", "black", "brown", "red", "green", "blue", "yellow", "orange"],
    "shape": ["round", "square", "flat", "long", "oval"],
    "size": ["small", "large", "tiny", "tall"],
    "position": ["left", "right", "top", "bottom", "center"],
}
ACTIONS = "[jump|fall|move|turn around|spin|bounce|wave|stop|shake|get touched|get picked up|hit the floor|roll]"
ACTORS = "[the person|the man|the woman|the child|he|she|someone|the camera|the athlete|the scene]"
OPEN_ENDED = [
    "[Describe|Summarize|Explain|Write a caption for] [the video|this clip|the image|the scene|the background].",
    "What [is happening|is shown|can you see|is unusual|happens next|happens first|happens at the end|is written]?",
    "[Where|When|Why|How] was this [filmed|made|taken]?",
    "[What is the capital of France?|Explain how a camera works.|Write a short poem.|What is 12 times 7?]",
    f"What does {ACTORS} [do|hold|wear|do first|do after sitting down|do before leaving|do for the longest time]?",
    f"In [what|which] order does {ACTORS} [do things|pick up the objects|visit the rooms]?",
    "[Where is|Describe|Who owns|What is behind|What is next to|Why do we see|What brand is] {it}?",
    "What is {it} [made of|used for|standing on|doing]?",
]
CLOSED = {
    Result.NUMBER: [
        f"How [many times|often] does {{it}} {ACTIONS}?",
        f"How [many times|often] [does|did] {ACTORS} [{ACTIONS[1:-1]}|change|cut|blink|clap|speak]?",
        f"[Count|Tell me] how many times {ACTORS} [jumps|moves|changes|nods|appears|knocks|zooms in].",
        "How many [{thing}s|people|red {thing}s|objects] [are there|can be seen|appear|are on the left|are moving]?",
    ],
    Result.YES_OR_NO: [
        f"Does [{{it}}|{ACTORS[1:-1]}] [|ever ]{ACTIONS}?",
        "Is {it} [made of wood|on the floor|new|real|broken|near a window|in the middle]?",
        "[Is there a {thing}|Was this filmed outdoors|Is it raining|Is anyone ever smiling]?",
    ],
    Result.VALUE: [
        "[What|Which] {attribute} [is|best describes] {it}[| at the start| at the end]?",
        "Which of [these|the following] [can be seen|happens first|does not happen|is never shown|appears last]?",
    ],
}


def other_question(states: Sequence[State], rng: Random) -> str:
    """Draw a whole prompt about something other than the states."""
    if rng.random() < 0.5:
        return decoy_question(states, rng)
    while True:
        result = rng.choice([None, None, Result.NUMBER, Result.NUMBER, Result.YES_OR_NO, Result.VALUE])
        template = pick_alternatives(rng.choice(CLOSED[result] if result else OPEN_ENDED), rng)
        subject, thing, attribute = _other_topic(states, rng)
        question = template.format(it=subject, thing=thing, attribute=attribute)
        if not any(state.question.casefold().startswith(question.casefold().rstrip("?.")) for state in states):
            break
    options: Sequence[str] = ()
    if result and rng.random() < 0.4:
        by_result = {Result.NUMBER: "01234", Result.YES_OR_NO: ["yes", "no"], Result.VALUE: ATTRIBUTES[attribute]}
        options = rng.sample(by_result[result], min(4, len(by_result[result])))
    return dress(question, result, options, rng)


def decoy_question(states: Sequence[State], rng: Random, *, held_out: bool = False) -> str:
    """Draw a whole prompt about a state of something else, in the very wordings of the real states."""
    while True:
        subject, thing, attribute = _other_topic(states, rng)
        entries: list[Json] = [
            {"question": f"What is the {attribute} of {subject}?", "options": ATTRIBUTES[attribute]},
            {"question": f"How many {thing}s are there?", "max_count": 4},
            {"question": rng.choice([f"Is there a {thing}?", f"Is the {thing} open?"])},
        ]
        decoy = make_state(rng.choices(entries, [2, 2, 1])[0])
        series = Series(tuple(rng.choices(decoy.values, k=4)), decoy.values)
        (kind,) = rng.choices(KINDS, [kind.weight for kind in KINDS])
        if question := draw_question(kind, series, Phrases(decoy), rng, held_out=held_out):
            return question.prompt(rng)


def _other_topic(states: Sequence[State], rng: Random) -> tuple[str, str, str]:
    """A subject, a thing that no state names, and an attribute. A state's own subject gets one that isn't tracked."""
    own_words = {word.removesuffix("s") for state in states for word in _words(f"{state.name} {state.question}")}
    thing = rng.choice([thing for thing in THINGS.split() if thing not in own_words] or ["gadget"])
    untracked = [name for name, values in ATTRIBUTES.items() if not _is_tracked(name, values, states)]
    own_subject = Phrases(rng.choice(states)).subject
    if own_subject and untracked and rng.random() < OWN_SUBJECT_SHARE:
        return own_subject, thing, rng.choice(untracked)
    return f"the {thing}", thing, rng.choice(["color", *ATTRIBUTES])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold().replace("colour", "color"))


def _is_tracked(attribute: str, values: Sequence[str], states: Sequence[State]) -> bool:
    words = {word for state in states for word in _words(" ".join([state.name, state.question, *state.values]))}
    return bool(words & {attribute, *values})

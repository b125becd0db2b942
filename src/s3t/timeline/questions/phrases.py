"""The ways to speak of a state, which fill the slots of a question's wording. They follow from its name and question.

| Slot                    | For a lamp's colour          | For a count          | For "Is there a car?"   |
|-------------------------|------------------------------|----------------------|-------------------------|
| {name}                  | the lamp's color             | the number of balls  | the presence of a car   |
| {subject}               | the lamp                     |                      |                         |
| {it}                    | either of those              | as {name}            |                         |
| {attribute}             | color                        | value                |                         |
| {attributes}            | colors                       | values               |                         |
| {things}                |                              | balls                |                         |
| {a}, {b}                | red                          | 3                    |                         |
| {is_a}, {is_b}          | the lamp is red              | there are 3 balls    | there is a car          |
| {ask_a}                 | is the lamp red              | are there 3 balls    | is there a car          |
| {amount_a}, {amount_b}  | a red lamp                   | 3 balls              |                         |
| {visitor}               |                              |                      | a car, if {a} is "yes"  |

A wording is used only for states that fill all its slots.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from string import Formatter

from s3t.tracking.states import Kind, State

Slots = dict[str, list[str]]

IN_THE_PICTURE = r"(?: (?:visible )?in (?:the|this) (?:image|picture|frame|photo|scene|view)| visible)?"
ATTRIBUTE_OF_SUBJECT = [
    r"(?:what is )?the (?P<attribute>[\w ]+?) of (?P<subject>.+?)",
    r"(?:what is )?(?P<subject>.+?)'s (?P<attribute>[\w ]+?)",
    r"(?:what|which) (?P<attribute>\w+) (?:is|are) (?P<subject>the .+?)",
]
COUNTED_THINGS = [
    r"(?:what is )?the number of (?P<things>.+?)",
    r"how many (?P<things>.+?)(?: (?:are|is|do|does|can)\b.*)?",
]
PRESENCE = [r"(?P<verb>is|are) there (?P<visitor>.+?)"]
PREPOSITION = r"(?:in|on|at|under|inside|outside|near|behind|above|below|next to|\w+ing)"
PREDICATE = [
    rf"is (?P<subject>the .+?) (?P<predicate>{PREPOSITION} .+?)",
    r"is (?P<subject>the .+) (?P<predicate>\w+)",
]


@dataclass(frozen=True)
class Phrases:
    """Those of one state, among the others that an adapter is asked about."""

    state: State
    others: Sequence[State] = ()

    def fill(self, wording: str, targets: Sequence[str], rng: Random, answer: str = "") -> str | None:
        """The wording with a phrase in each slot. None if one has none, or if it could be about another state."""
        slots = self._slots | {"answer": [answer]}
        for letter, value in zip("ab", targets, strict=False):
            slots |= {slot.format(letter): phrases for slot, phrases in self._value_slots(value).items()}
        needed = [slot for _, slot, _, _ in Formatter().parse(wording) if slot]
        if not all(slots.get(slot) for slot in needed):
            return None
        chosen = {slot: rng.choice(slots[slot]) for slot in needed}
        text = wording.format(**chosen)
        if self.others and not any(mark in text for mark in self._distinguishing_marks):
            return None
        return text[0].upper() + text[1:]

    @cached_property
    def nouns(self) -> set[str]:
        """The last word of each phrase for what it is about, such as "lamp"."""
        phrases = [phrase for slot in ("subject", "things") for phrase in self._slots.get(slot, [])]
        phrases += self._value_slots("yes").get("visitor", [])
        return {phrase.split()[-1].casefold().removesuffix("s") for phrase in phrases}

    @cached_property
    def _distinguishing_marks(self) -> set[str]:
        """The phrases that no other state has, and its own name even if that is a part of another's."""
        theirs = {mark for other in self.others for mark in Phrases(other)._marks}
        unique = {mark for mark in self._marks if not any(mark in their_mark for their_mark in theirs)}
        return unique | set(self._slots["name"][:1])

    @cached_property
    def _marks(self) -> set[str]:
        naming = [phrase for slot in ("name", "subject", "things") for phrase in self._slots.get(slot, [])]
        by_value = [self._value_slots(value) for value in self.state.values]
        return {*naming, *(phrase for slots in by_value for slot in ("is_{}", "ask_{}") for phrase in slots[slot])}

    @cached_property
    def _parts(self) -> dict[str, str]:
        """The pieces of its question, or else of its name, by the first pattern that fits."""
        patterns = {
            Kind.OPTIONS: ATTRIBUTE_OF_SUBJECT,
            Kind.COUNT: COUNTED_THINGS,
            Kind.YES_OR_NO: PRESENCE + PREDICATE,
        }
        for text in (self.state.question, self.state.name):
            for pattern in patterns[self.state.kind]:
                if match := re.fullmatch(pattern + IN_THE_PICTURE, text.rstrip("?. "), re.IGNORECASE):
                    return match.groupdict()
        return {}

    @cached_property
    def _slots(self) -> Slots:
        parts = self._parts
        names = self._given_name()
        slots: Slots = {"attribute": ["value"]}
        if "attribute" in parts:
            subject = _with_article(parts["subject"])
            attributes = _spellings(parts["attribute"].lower())
            for attribute in attributes:
                names += [f"the {attribute} of {subject}", f"{subject}'s {attribute}", f"{subject} {attribute}"]
            names.append(f"the {attributes[0]}")
            slots = {"subject": [subject], "attribute": attributes}
        elif "things" in parts:
            things = parts["things"]
            names += [f"the {word} of {things}" for word in ("number", "number", "count", "quantity")]
            if re.fullmatch(r"\w+[^aeiosu]s|\w+[^chisx]es", things):  # a plural that only adds an s
                names.append(f"the {things[:-1]} count")
            slots = {"things": [things], "attribute": ["value", "number", "count"]}
        elif "predicate" in parts:
            names.append(f"the state of {parts['subject']}")
            slots = {"subject": [parts["subject"]], "attribute": ["state"]}
        elif "visitor" in parts:
            return {"name": [*names, f"the presence of {parts['visitor']}"]}
        names = names or [f'the answer to "{self.state.question}"']
        plurals = [f"{attribute}s" for attribute in slots["attribute"]]
        subjects = slots.get("subject", []) * len(names)  # as likely as all the names together
        return slots | {"name": names, "it": names + subjects, "attributes": plurals}

    def _given_name(self) -> list[str]:
        name = self.state.name
        if name == self.state.question:
            return []
        return [f'the answer to "{name}"' if name.endswith("?") else _with_article(name)]

    def _value_slots(self, value: str) -> Slots:
        """{} in a slot's name stands for a or b."""
        parts = self._parts
        is_yes = value.casefold() == "yes"
        if "visitor" in parts:
            verb = parts["verb"].lower()
            visitor = parts["visitor"]
            what = visitor if is_yes else "no " + re.sub(r"^(?:an?|any|some) ", "", visitor)
            visitors = [visitor] if is_yes and verb == "is" else []
            return {"is_{}": [f"there {verb} {what}"], "ask_{}": [f"{verb} there {what}"], "visitor": visitors}

        word = value
        holders = self._slots["it"]
        if "predicate" in parts:
            word = parts["predicate"] if is_yes else f"not {parts['predicate']}"
            holders = self._slots["subject"]
        slots = {
            "{}": [word],
            "is_{}": [f"{holder} is {word}" for holder in holders],
            "ask_{}": [f"is {holder} {word}" for holder in holders],
        }
        if "things" in parts:
            amounts = [f"{value} {parts['things']}", f"exactly {value} {parts['things']}"]
            slots["amount_{}"] = amounts
            slots["is_{}"] += [f"there are {amount}" for amount in amounts] * 2
            slots["ask_{}"] += [f"are there {amount}" for amount in amounts] * 2
        elif "attribute" in parts:
            article = "an" if value[0].lower() in "aeiou" else "a"
            slots["amount_{}"] = [f"{article} {value} {self._slots['subject'][0].partition(' ')[2]}"]
        return slots


def phrases_of(states: Sequence[State]) -> list[Phrases]:
    return [Phrases(state, [other for other in states if other is not state]) for state in states]


def _with_article(noun: str) -> str:
    return noun if re.match(r"(?i)(the|an?|this|my|our|whether|how) ", noun) else f"the {noun}"


def _spellings(attribute: str) -> list[str]:
    """The one given, twice as often as the other, since people write both "color" and "colour"."""
    other = attribute.replace("colour", "color") if "colour" in attribute else attribute.replace("color", "colour")
    return [attribute, attribute, other] if other != attribute else [attribute]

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

No phrase may change what the user asked. So a pattern must match the whole question, each of its parts is copied as it
stands, and a phrase has all the parts. A question that fits no pattern is quoted whole.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from string import Formatter

from s3t.tracking.states import Kind, State

Slots = dict[str, list[str]]

IN_THE_PICTURE = r"(?: (?:visible )?in (?:the|this) (?:image|picture|frame|photo))?"
PREPOSITION = r"(?:in|on|at|of|to|for|with|from|under|inside|outside|near|behind|above|below|beside|next to)"
# "The man wearing" and "the man in" are the start of a clause, and no name for a thing.
NOUN_PHRASE = rf"(?!.* (?:\w+ing|\w+ed|{PREPOSITION})$).+?"
PATTERNS = {
    Kind.OPTIONS: [
        rf"what is the (?P<attribute>\w+) of (?P<subject>{NOUN_PHRASE}){IN_THE_PICTURE}",
        rf"what is (?P<subject>the [\w ]+)'s (?P<attribute>(?!\w+ing\b)\w+){IN_THE_PICTURE}",
        rf"(?:what|which) (?P<attribute>colou?r|shape|size) is (?P<subject>(?=the ){NOUN_PHRASE}){IN_THE_PICTURE}",
    ],
    Kind.COUNT: [
        rf"what is the number of (?P<things>.+?){IN_THE_PICTURE}",
        rf"how many (?P<things>[\w -]+?) (?:are(?: there| visible)?|(?:can|do) you see){IN_THE_PICTURE}",
        rf"how many (?P<things>[\w -]+?) are(?: there)? (?P<which>(?:{PREPOSITION}|\w+ing)\b.*?){IN_THE_PICTURE}",
    ],
    Kind.YES_OR_NO: [
        rf"is there (?P<visitor>an? (?!.*(?:,|\b(?:and|or)\b)).+?){IN_THE_PICTURE}",
        r"is (?P<holder>the \w+) (?P<predicate>\w+)",
    ],
}
PLAIN_PLURAL = r"\w+[^aeiosu]s|\w+[^chiosvxz]es"  # one that only adds an s


def pick_alternatives(wording: str, rng: Random) -> str:
    """Replace each `[a|b]` with one of its alternatives."""
    return re.sub(r"\[([^\]]*)\]", lambda match: rng.choice(match[1].split("|")), wording)


@dataclass(frozen=True)
class Phrases:
    """The phrases for one state, which must tell it from the `others` that an adapter is asked about."""

    state: State
    others: Sequence[State] = ()

    def fill(self, wording: str, targets: Sequence[str], rng: Random, answer: str = "") -> str | None:
        """The wording with a phrase in each slot. None if one has none, or if it could be about another state."""
        wording = pick_alternatives(wording, rng)
        needed = dict.fromkeys(slot for _, slot, _, _ in Formatter().parse(wording) if slot)
        slots = self._slots | {"answer": [answer]}
        for letter, value in zip("ab", targets, strict=False):
            slots |= {slot.format(letter): phrases for slot, phrases in self._value_slots(value).items()}
        if not needed.keys() & {"attribute", "attributes", "a"}:  # "the lamp" alone leaves out its colour
            slots |= {"subject": [], "it": slots["name"] if "it" in slots else []}
        if not all(slots.get(slot) for slot in needed):
            return None
        text = wording.format(**{slot: rng.choice(slots[slot]) for slot in needed})
        if self.others and not any(mark in text for mark in self._distinguishing_marks):
            return None
        return text[0].upper() + text[1:]

    @cached_property
    def subject(self) -> str | None:
        """The thing or things that have the state, such as "the lamp", if its question shows them."""
        parts = self._parts
        found = [parts[part] for part in ("subject", "holder", "things", "visitor") if part in parts]
        return _with_article(re.sub(r"^an? ", "", found[0])) if found else None

    @cached_property
    def _distinguishing_marks(self) -> set[str]:
        """The phrases that no other state has, and its own name even if that is a part of another's."""
        theirs = "\0".join(mark for other in self.others for mark in Phrases(other)._marks)
        unique = {mark for mark in self._marks if mark not in theirs}
        return unique | {self.state.name}

    @cached_property
    def _marks(self) -> set[str]:
        naming = [phrase for slot in ("name", "subject", "things") for phrase in self._slots.get(slot, [])]
        by_value = [self._value_slots(value) for value in self.state.values]
        return {*naming, *(phrase for slots in by_value for slot in ("is_{}", "ask_{}") for phrase in slots[slot])}

    @cached_property
    def _place(self) -> str:
        """Where states share a question, as the bays of a car park do, each one's name says where it is."""
        is_shared = any(other.question == self.state.question for other in self.others)
        return f" in {self.state.name}" if is_shared and self.state.name != self.state.question else ""

    @cached_property
    def _parts(self) -> dict[str, str]:
        """The pieces of its question, by the first pattern that fits."""
        for pattern in PATTERNS[self.state.kind]:
            if match := re.fullmatch(pattern, self.state.question.rstrip("?. "), re.IGNORECASE):
                parts = match.groupdict()
                if "which" in parts:
                    parts["things"] += f" {parts.pop('which')}"
                return parts
        return {}

    @cached_property
    def _slots(self) -> Slots:
        parts = self._parts
        names = [] if self.state.name == self.state.question else [_as_noun(self.state.name)]
        slots: Slots = {"attribute": ["value"]}
        if "attribute" in parts:
            subject = _with_article(parts["subject"]) + self._place
            attribute = parts["attribute"]
            names.append(f"the {attribute} of {subject}")
            if len(subject.split()) == 2:
                names += [f"{subject}'s {attribute}", f"{subject} {attribute}"]
            slots = {"subject": [subject], "attribute": [attribute]}
        elif "things" in parts:
            things = parts["things"] + self._place
            names += [f"the {word} of {things}" for word in ("number", "number", "count", "quantity")]
            if re.fullmatch(PLAIN_PLURAL, things):
                names.append(f"the {things[:-1]} count")
            slots = {"things": [things], "attribute": ["value", "number", "count"]}
        elif "visitor" in parts:
            names.append(f"the presence of {parts['visitor']}{self._place}")
        else:
            names.append(_quoted(self.state.question) + self._place)
        if self.state.kind is Kind.YES_OR_NO:
            return {"name": names}
        plurals = [attribute + ("es" if attribute.endswith("s") else "s") for attribute in slots["attribute"]]
        subjects = slots.get("subject", []) * len(names)  # as likely as all the names together
        return slots | {"name": names, "it": names + subjects, "attributes": plurals}

    def _value_slots(self, value: str) -> Slots:
        """{} in a slot's name stands for a or b."""
        if self.state.kind is Kind.YES_OR_NO:
            slots = self._yes_or_no_slots(value)
            return {slot: [phrase + self._place for phrase in phrases] for slot, phrases in slots.items()}
        holders = self._slots["it"]
        slots = {
            "{}": [value],
            "is_{}": [f"{holder} is {value}" for holder in holders],
            "ask_{}": [f"is {holder} {value}" for holder in holders],
        }
        for things in self._slots.get("things", []):
            amounts = [f"{value} {things}", f"exactly {value} {things}"]
            slots["amount_{}"] = amounts
            slots["is_{}"] += [f"there are {amount}" for amount in amounts] * 2
            slots["ask_{}"] += [f"are there {amount}" for amount in amounts] * 2
        for subject in self._slots.get("subject", []):
            if match := re.fullmatch(r"the (\w+)", subject):
                slots["amount_{}"] = [f"{'an' if value[0].lower() in 'aeiou' else 'a'} {value} {match[1]}"]
        return slots

    def _yes_or_no_slots(self, value: str) -> Slots:
        parts = self._parts
        is_yes = value.casefold() == "yes"
        if "visitor" in parts:
            what = parts["visitor"] if is_yes else f"no {parts['visitor'].partition(' ')[2]}"
            return {"is_{}": [f"there is {what}"], "ask_{}": [f"is there {what}"], "visitor": [what] if is_yes else []}
        if "predicate" in parts:
            what = parts["predicate"] if is_yes else f"not {parts['predicate']}"
            return {"is_{}": [f"{parts['holder']} is {what}"], "ask_{}": [f"is {parts['holder']} {what}"]}
        question = self.state.question
        answer = _quoted(question)
        as_asked = question[0].lower() + question[1:].rstrip("?. ")
        return {"is_{}": [f"{answer} is {value}"], "ask_{}": [as_asked if is_yes else f"is {answer} {value}"]}


def phrases_of(states: Sequence[State]) -> list[Phrases]:
    return [Phrases(state, [other for other in states if other is not state]) for state in states]


def _as_noun(name: str) -> str:
    return _quoted(name) if name.endswith("?") else _with_article(name)


def _quoted(question: str) -> str:
    return f'the answer to "{question}"'


def _with_article(noun: str) -> str:
    return noun if re.match(r"(?i)(the|an?|this|that|my|our|his|her|whether) ", noun) else f"the {noun}"

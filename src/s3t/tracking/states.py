"""What to track: a question about one frame, and the values that its answer can take."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from num2words import num2words
from pydantic import BeforeValidator, Field

from s3t.messages import S3TError, suggestion
from s3t.schema import Schema, read_yaml_as_text
from s3t.tables.cells import seconds
from s3t.tracking.zones import WHOLE_FRAME, WrittenBox, WrittenBoxes, Zone

UNKNOWN = "unknown"
MAX_OPTIONS = 100
MAX_STATES = 100

ASKS_FOR_A_COUNT = re.compile(r"\bhow many\b|\bwhat is the number of\b|^count\b", re.IGNORECASE)
ASKS_YES_OR_NO = re.compile(r"(is|are|was|were|do|does|did|has|have|can|could|will)\b", re.IGNORECASE)
ASKS_ABOUT_PRESENCE = re.compile(r"^(is|are) there\b|\b(visible|present|you see)\b", re.IGNORECASE)
ASKS_ABOUT_COLOUR = re.compile(r"\b(colou?r|red|orange|amber|yellow|green|blue|purple|pink|brown)\b", re.IGNORECASE)
# A count of events, where a frame can only show a count of things
ASKS_ABOUT_TIME = re.compile(
    r"""\bhow \s often\b
    | (\bhow \s many | \bnumber \s of | ^count( \s the)?) \s (
        # of things that are events
        (\w+ \s )? (times|reps|repetitions|(push|pull|sit|chin|press)[-\ ]?ups|squats|lunges|burpees|curls|jumps
                     |jumping \s jacks|laps|blinks|claps|bounces|visits)\b
        # over a span of time
        | .* \b (did|so \s far|(during|throughout|over) \s the \s (video|clip|recording|day))\b
        # of things that do something
        | .* \b (do|performs?|performed|pass|passed|enter|entered|exited|leave|crossed|arrive|arrived|happen|happened
                 |occur|occurred|scored?) ( \s (by|through|the)\b .* | \W*) $
        | .* \b (come|came|go|went|walk|walked|drive|drove|run|ran|fly|flew) \s (by|past|in|into|out|through)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)


class Kind(Enum):
    """The kind of values that a state takes."""

    OPTIONS = "options"
    YES_OR_NO = "yes or no"
    COUNT = "count"


# A list of options pulls a small model toward the first, so one wording goes without it.
WORDINGS = {
    Kind.OPTIONS: [
        "{question}\nAnswer the question using a single word or phrase.",
        "{question}\nOptions: {options}.\nAnswer with one of the options.",
    ],
    Kind.YES_OR_NO: ["{question}\nAnswer yes or no.", "{question} Answer yes or no.", "{question}"],
    Kind.COUNT: [
        "{question}\nAnswer with a single number, or 0 if there are none.",
        "{question}\nKeep it brief.",
        "Question: {question}\nShort answer:",
    ],
}
NOTHING = {"no", "none", "nothing", "nobody", "empty", "absent"}


@dataclass(frozen=True)
class Example:
    """A frame whose value the user knows."""

    time: float
    value: str
    video: str | None = None


@dataclass(frozen=True)
class State:
    """Something that one frame shows. A count's `values` are in ascending order."""

    name: str
    question: str
    kind: Kind
    values: tuple[str, ...]
    examples: tuple[Example, ...] = ()
    zone: Zone = WHOLE_FRAME

    @property
    def prompts(self) -> list[str]:
        """The question in a few wordings. A small model's bias changes with the wording, so their mean has less."""
        options = ", ".join(self.values)
        return [wording.format(question=self.question, options=options) for wording in WORDINGS[self.kind]]

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The ways in which a model may write each value."""
        spellings = {}
        for value in self.values:
            words = [value]
            if self.kind is Kind.COUNT:
                words += [num2words(int(value)), *(["none"] if int(value) == 0 else [])]
            cased = [each for word in words for each in (word, word.lower(), word.capitalize())]
            spellings[value] = list(dict.fromkeys(cased))
        return spellings

    @property
    def is_about_presence(self) -> bool:
        """Whether it asks if, or how many, things are in the picture, and not what they are like."""
        return self.kind is Kind.COUNT or bool(ASKS_ABOUT_PRESENCE.search(self.question))

    @property
    def is_about_colour(self) -> bool:
        """Whether its question or its values name a colour."""
        return bool(ASKS_ABOUT_COLOUR.search(" ".join([self.question, *self.values])))

    @property
    def amounts(self) -> list[int]:
        """How much of its subject each value finds in the picture: a count, or else 0 for nothing and 1."""
        if self.kind is Kind.COUNT:
            return [int(value) for value in self.values]
        return [int(value.casefold() not in NOTHING) for value in self.values]


def _split_options(options: Any) -> Any:
    """Options in one text may be written `a,b,c`, `[a, b, c]`, `"a", "b", "c"` or `a, b or c`."""
    if not isinstance(options, str):
        return options
    text = options.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    if not text:
        return None
    *others, last = text.split(",")
    if others and re.match(r" *(or|and) ", last):
        last_options = [last.split(maxsplit=1)[1]]
    elif last.startswith(" ") and " and " in last:
        raise ValueError(
            f"'{last.strip()}' may be one option or two. For two, put a comma between them. For one, leave out the"
            " space after the comma before it"
        )
    else:
        last_options = re.split(r" or (?!(?:more|less|fewer|over|under|above|below)\b)", last)
    return [re.sub(r"""^(["'])(.*)\1$""", r"\2", option.strip()) for option in (*others, *last_options)]


def _as_example_entries(examples: Any) -> Any:
    """Examples may also be written `TIME: VALUE`, or `TIME=VALUE` as on the command line."""
    if isinstance(examples, Mapping):
        return [{"time": time, "value": value} for time, value in examples.items()]
    if isinstance(examples, str):
        examples = [examples] if examples else []
    if not isinstance(examples, list | tuple):
        return examples
    entries = []
    for example in examples:
        if isinstance(example, str):
            time, equals, value = example.partition("=")
            if not equals:
                raise ValueError(f"an example is TIME=VALUE, as in 12.5=yes, and not '{example}'")
            example = {"time": time, "value": value}
        entries.append(example)
    return entries


class _ExampleEntry(Schema):
    time: Annotated[float, BeforeValidator(seconds)]
    value: Annotated[str, BeforeValidator(str)]
    video: str | None = None


class _StateEntry(Schema):
    """One state as it is written down."""

    question: str
    name: str = ""
    options: Annotated[list[str] | None, BeforeValidator(_split_options)] = None
    max_count: int = Field(default=20, ge=1, le=MAX_OPTIONS)
    examples: Annotated[tuple[_ExampleEntry, ...], BeforeValidator(_as_example_entries)] = ()
    crop: WrittenBox | None = None
    ignore: WrittenBoxes = ()


def read_states(path: Path) -> list[State]:
    """Read a YAML or JSON list of states. Values stay as they are typed, so `on` and `no` are words.

    The list may stand under `states`, beside keys that all of its entries share.
    """
    entries = read_yaml_as_text(path)
    if isinstance(entries, dict) and "states" not in entries:
        entries = [entries]
    elif isinstance(entries, dict):
        shared = entries
        entries = shared.pop("states")
        if isinstance(entries, list):
            entries = [shared | (each if isinstance(each, dict) else {"question": each}) for each in entries]
    return make_states(entries, str(path))


def make_states(entries: object, source: str) -> list[State]:
    """Make states from mappings with the keys of a states file. An error names `source`."""
    if not isinstance(entries, list | tuple) or not 1 <= len(entries) <= MAX_STATES:
        raise S3TError(f"{source} must list 1 to {MAX_STATES} states, each as '- question: Is the door open?'.")
    states: dict[str, State] = {}
    for number, entry in enumerate(entries, 1):
        try:
            state = make_state(entry if isinstance(entry, Mapping) else {"question": entry})
        except S3TError as error:
            raise S3TError(f"{source}, state {number}: {error}") from None
        if state.name in states:
            raise S3TError(f"{source} has two states called '{state.name}'. Give each a name of its own.")
        states[state.name] = state
    return list(states.values())


def make_state(written: Mapping[str, Any]) -> State:
    """Make a state from one mapping with the keys of a states file."""
    entry = _StateEntry.checked(written)
    question = _with_plain_spaces(entry.question)
    if not question:
        raise S3TError("The question is empty. Ask about one frame, as in 'Is the door open?'.")
    if ASKS_ABOUT_TIME.search(question):
        raise S3TError(
            f"No single frame answers '{question}'. Ask for the state that comes and goes, as in 'Is the door open?' or"
            " 'Is he up or down?' with --options up,down. The timeline then counts the visits of each value."
        )
    if entry.options is None:
        kind, values = _implied_values(question, entry.max_count)
    else:
        kind, values = _listed_values(question, entry.options)
    if "max_count" in entry.model_fields_set and (kind is not Kind.COUNT or entry.options):
        raise S3TError("max_count is for a question of 'how many' that has no options. Leave it out.")
    examples = [Example(each.time, _example_value(each.value, values), each.video) for each in entry.examples]
    zone = Zone(entry.crop, entry.ignore)
    return State(_with_plain_spaces(entry.name) or question, question, kind, tuple(values), tuple(examples), zone)


def _with_plain_spaces(text: str) -> str:
    """Pasted text often has no-break spaces, which a model reads as other tokens."""
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()


def _implied_values(question: str, max_count: int) -> tuple[Kind, list[str]]:
    if ASKS_FOR_A_COUNT.search(question):
        return Kind.COUNT, [str(count) for count in range(max_count + 1)]
    if not ASKS_YES_OR_NO.match(question):
        raise S3TError(
            f"'{question}' needs its possible answers, as in --options red,green,blue, or `options` in a states file."
            " Only questions such as 'How many ...' and 'Is ...' need none."
        )
    if re.search(r"(?<!yes) or (?!not\b)", question, re.IGNORECASE):
        raise S3TError(
            f"'{question}' may ask for a choice, or for yes or no. Give its options: the choices, or yes,no."
        )
    return Kind.YES_OR_NO, ["yes", "no"]


def _listed_values(question: str, options: Sequence[str]) -> tuple[Kind, list[str]]:
    values = [" ".join(option.split()) for option in options]
    folded = [value.casefold() for value in values]
    if not 2 <= len(values) <= MAX_OPTIONS or not all(values):
        raise S3TError(f"A state needs 2 to {MAX_OPTIONS} options, with commas between them and none empty.")
    if repeated := [value for value in values if folded.count(value.casefold()) > 1]:
        raise S3TError(f"The option '{repeated[0]}' is given twice.")
    if UNKNOWN in folded:
        raise S3TError(f"'{UNKNOWN}' can't be an option: it is the value of a view that is blocked, dark or doubtful.")
    if set(folded) == {"yes", "no"}:
        return Kind.YES_OR_NO, values
    if ASKS_FOR_A_COUNT.search(question) and all(re.fullmatch("0|[1-9][0-9]{0,5}", value) for value in values):
        return Kind.COUNT, sorted(values, key=int)
    return Kind.OPTIONS, values


def _example_value(written: str, values: Sequence[str]) -> str:
    by_folded = {value.casefold(): value for value in values}
    if by_folded.keys() == {"yes", "no"}:
        by_folded |= {"true": by_folded["yes"], "false": by_folded["no"]}
    folded = " ".join(written.split()).casefold()
    if folded in by_folded:
        return by_folded[folded]
    if folded.isdigit() and values[0] == "0":
        hint = f"The counts are 0 to {values[-1]}. For more, raise max_count in a states file."
    else:
        hint = suggestion(folded, values)
    raise S3TError(f"An example can't have the value '{written}'. {hint}")

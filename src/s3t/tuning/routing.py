"""Testing that a student of timelines takes the questions about its states, and leaves all others to the base."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from typing import Self

from s3t.adapters.adapter import Adapter
from s3t.engine.loading import load_engine
from s3t.method.timeline.answering import Tracer
from s3t.method.timeline.questions import KINDS
from s3t.method.timeline.questions.drawing import draw_question, random_walk
from s3t.method.timeline.questions.others import decoy_question
from s3t.method.timeline.questions.phrases import phrases_of
from s3t.method.timeline.questions.prompts import dress
from s3t.questions.text import stems
from s3t.settings import ModelSettings
from s3t.storage.files import Json, write_json
from s3t.storage.formats import Count, Stored
from s3t.tracking.states import State

OWN_QUESTIONS = 50
DECOYS = 40
LEAST_OWN_RATE = 0.9
LEAST_OTHER_RATE = 0.95
GENERAL_WORDS = set(stems("what which how many there in on at of to image picture frame number color colour visible"))


class _StoredTest(Stored):
    """`test/routing.json`."""

    version = 1
    remedy = "Delete it, and the same `s3t tune` writes it again."
    adapter_hash: str
    own_n: Count
    other_n: Count
    own_misrouted: list[str]
    other_misrouted: list[str]


@dataclass(frozen=True)
class Routing:
    """The shares of questions that went the right way, all in wordings that were never trained on."""

    own_rate: float
    """The share of the questions about the states that got a trace."""
    own_n: int
    other_rate: float
    """The share of the other questions that the base answered."""
    other_n: int

    @classmethod
    def of(cls, test: Json) -> Self:
        own_rate = 1 - len(test["own_misrouted"]) / test["own_n"]
        other_rate = 1 - len(test["other_misrouted"]) / test["other_n"]
        return cls(own_rate, test["own_n"], other_rate, test["other_n"])

    @property
    def is_reliable(self) -> bool:
        return self.own_rate >= LEAST_OWN_RATE and self.other_rate >= LEAST_OTHER_RATE

    @property
    def sentence(self) -> str:
        return (
            f"Routing: the adapter took {self.own_rate:.0%} of {self.own_n} questions about its states, and left"
            f" {self.other_rate:.0%} of {self.other_n} other questions to the base model. It needs"
            f" {LEAST_OWN_RATE:.0%} and {LEAST_OTHER_RATE:.0%}."
        )


def measure_routing(base: ModelSettings, adapter: Adapter, states: Sequence[State], file: Path) -> Routing:
    """Route both kinds of question, unless `file` has the result already. It lists those that went the wrong way."""
    if file.exists() and (stored := _StoredTest.read(file))["adapter_hash"] == adapter.digest():
        return Routing.of(stored)
    model = load_engine(base, adapter)
    model.use(adapter)
    tracer = Tracer(model, adapter.origin)
    own = list(islice(_own_questions(states), OWN_QUESTIONS))
    others = _other_questions(states)
    own_heads = tracer.route([(None, prompt) for prompt in own])
    other_heads = tracer.route([(None, prompt) for prompt in others])
    test = {
        "format_version": _StoredTest.version,
        "adapter_hash": adapter.digest(),
        "own_n": len(own),
        "other_n": len(others),
        "own_misrouted": [prompt for prompt, head in zip(own, own_heads, strict=True) if not head],
        "other_misrouted": [prompt for prompt, head in zip(others, other_heads, strict=True) if head],
    }
    write_json(file, test)
    return Routing.of(test)


def _own_questions(states: Sequence[State]) -> Iterator[str]:
    rng = Random(0)
    all_phrases = phrases_of(states)
    while True:
        phrases = rng.choice(all_phrases)
        series = random_walk(phrases.state.values, 6, rng)
        if question := draw_question(rng.choice(KINDS), series, phrases, rng, held_out=True):
            yield dress(question.text, question.result, question.goal.options, rng)


def _other_questions(states: Sequence[State]) -> list[str]:
    """Everyday questions that name none of the states' subjects, and the held-out wordings about other subjects."""
    _, *lines = Path(__file__).with_name("other_questions.txt").read_text("utf-8").splitlines()
    own_words = {word for state in states for word in stems(f"{state.name} {state.question}")} - GENERAL_WORDS
    prompts = [line.replace("\\n", "\n") for line in lines]
    rng = Random(0)
    decoys = [decoy_question(states, rng, held_out=True) for _ in range(DECOYS)]
    return [*(prompt for prompt in prompts if own_words.isdisjoint(stems(prompt))), *decoys]

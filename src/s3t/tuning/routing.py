"""Testing that a timeline adapter takes the questions about its states, and leaves all others to the base."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random

from s3t.adapters.adapter import Adapter
from s3t.engine.loading import load_engine
from s3t.method.timeline.answering import Tracer
from s3t.method.timeline.questions.drawing import draw_question, random_walk
from s3t.method.timeline.questions.kinds import KINDS
from s3t.method.timeline.questions.others import decoy_question
from s3t.method.timeline.questions.phrases import phrases_of
from s3t.questions.text import stems
from s3t.settings import ModelSettings
from s3t.storage.files import Json, write_json
from s3t.storage.formats import Positive, Stored
from s3t.tracking.states import State

OWN_QUESTIONS = 50
DECOYS = 40
LEAST_OWN_RATE = 0.9
LEAST_OTHER_RATE = 0.95
GENERAL_WORDS = set(stems("what which how many there in on at of to image picture frame number color colour visible"))


class Routing(Stored):
    """`test/routing.json`: the questions that went the wrong way, all in wordings that were never trained on."""

    version = 1
    remedy = "Delete it, and the same `s3t tune` writes it again."
    format_version: int = 1
    adapter_hash: str
    own_n: Positive
    other_n: Positive
    own_misrouted: list[str]
    other_misrouted: list[str]

    @property
    def rates(self) -> Json:
        """The share of the questions about the states that got a trace, and of the others that the base answered."""
        own_rate = 1 - len(self.own_misrouted) / self.own_n
        other_rate = 1 - len(self.other_misrouted) / self.other_n
        return {"own_rate": own_rate, "own_n": self.own_n, "other_rate": other_rate, "other_n": self.other_n}

    @property
    def is_reliable(self) -> bool:
        return bool(self.rates["own_rate"] >= LEAST_OWN_RATE and self.rates["other_rate"] >= LEAST_OTHER_RATE)

    @property
    def sentence(self) -> str:
        return (
            f"Routing: the adapter took {self.rates['own_rate']:.0%} of {self.own_n} questions about its states, and"
            f" left {self.rates['other_rate']:.0%} of {self.other_n} other questions to the base model. It needs"
            f" {LEAST_OWN_RATE:.0%} and {LEAST_OTHER_RATE:.0%}."
        )


def measure_routing(base: ModelSettings, adapter: Adapter, states: Sequence[State], file: Path) -> Routing:
    """Route both kinds of question, unless `file` has the result already."""
    if file.exists() and (stored := Routing.read(file))["adapter_hash"] == adapter.digest():
        return Routing(**stored)
    model = load_engine(base, adapter)
    model.use(adapter)
    tracer = Tracer(model, adapter.origin)
    own = list(islice(_own_questions(states), OWN_QUESTIONS))
    others = _other_questions(states)
    own_heads = tracer.route([(None, prompt) for prompt in own])
    other_heads = tracer.route([(None, prompt) for prompt in others])
    routing = Routing(
        adapter_hash=adapter.digest(),
        own_n=len(own),
        other_n=len(others),
        own_misrouted=[prompt for prompt, head in zip(own, own_heads, strict=True) if not head],
        other_misrouted=[prompt for prompt, head in zip(others, other_heads, strict=True) if head],
    )
    write_json(file, routing.model_dump())
    return routing


def _own_questions(states: Sequence[State]) -> Iterator[str]:
    rng = Random(0)
    all_phrases = phrases_of(states)
    while True:
        phrases = rng.choice(all_phrases)
        series = random_walk(phrases.state.values, 6, rng)
        if question := draw_question(rng.choice(KINDS), series, phrases, rng, held_out=True):
            yield question.prompt(rng)


def _other_questions(states: Sequence[State]) -> list[str]:
    """Everyday questions that name none of the states' subjects, and the held-out wordings about other subjects."""
    _, *lines = Path(__file__).with_name("other_questions.txt").read_text("utf-8").splitlines()
    own_words = {word for state in states for word in stems(f"{state.name} {state.question}")} - GENERAL_WORDS
    prompts = [line.replace("\\n", "\n") for line in lines]
    rng = Random(0)
    decoys = [decoy_question(states, rng, held_out=True) for _ in range(DECOYS)]
    return [*(prompt for prompt in prompts if own_words.isdisjoint(stems(prompt))), *decoys]

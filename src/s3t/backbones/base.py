"""The protocol between a method and a model: show it views, then decode or score answers. `engine` implements it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter
from s3t.backbones.family import Family
from s3t.backbones.spellings import Search, Spellings, Tokens
from s3t.messages import S3TError
from s3t.storage.files import Json
from s3t.video import View

Options = Sequence[str] | Mapping[str, Sequence[str]]
"""The valid answers to a closed question, or each of them with its spellings."""
KEPT_SPELLINGS = 256  # sets of options whose tokens are remembered
MAX_HELD_LOGITS = 2**26  # while options are scored. That is 0.27 GB in float32, or 440 tokens of an 8B model.
DIGITS = frozenset("0123456789")


class Role(Enum):
    """The three ways to run one set of base weights."""

    STUDENT = "adapter on, with gradients and dropout"
    TEACHER = "adapter on, without either; evaluation reads this way too"
    REFERENCE = "adapter off"


class RedoStep(Exception):
    """The engine has left the path that the student's passes took. Clear the gradients, and run the step again."""


@dataclass(eq=False)
class Reading:
    """A model that has been shown a view, or no video at all. It can be asked any number of questions, in any order."""

    view: View | None
    role: Role
    frame_size: tuple[int, int] | None
    tokens: int
    """The prompt's length, without the question."""


class Request(NamedTuple):
    """One question about one reading."""

    reading: Reading
    question: str
    answer: Sequence[int] = ()
    """The tokens to score. In decoding they are a draft: a good one saves time, and a bad one changes nothing."""
    start: str = ""
    """A forced start of the reply. Decoding and scoring go on from it."""


class Choice(NamedTuple):
    """One closed question about one reading."""

    reading: Reading
    question: str
    options: Options
    start: str = ""
    """A forced start of the reply, such as "Answer:"."""
    negligible: float = 0
    """Spellings are followed only while they are likelier than this, which saves work where there are many."""


class Scored(NamedTuple):
    """What one pass over a request gives."""

    logits: Tensor
    """The logits that predict the answer: answer tokens × vocabulary."""
    hidden: Tensor
    """The hidden states after the final norm, for all tokens after the video but the last: tokens × hidden_size."""


class Backbone(ABC):
    """A video LLM. Hand the `_many` methods all the work that is known, and the engine shares passes among it."""

    def __init__(self, model: Any, family: Family, facts: Json) -> None:
        self.model = model
        self.family = family
        self.tokenizer = family.tokenizer
        self.facts = facts
        """What a result depends on: the model's hashes, dtype, device and library versions."""
        self.device: torch.device = model.device if model.device.type != "meta" else torch.device("cpu")
        self.context: int = getattr(model.config.get_text_config(), "max_position_embeddings", 2**31)
        """The context length, in tokens."""
        self.adapter: Adapter | None = None
        self.end_tokens = end_tokens(model, family)
        self.banned_tokens = banned_tokens(model, family)
        self._spellings: dict[str, Spellings] = {}

    @abstractmethod
    def use(self, adapter: Adapter | None) -> None:
        """Make this the adapter of student and teacher, and move its tensors beside their layers."""

    @abstractmethod
    def prefetch(self, views: Sequence[View]) -> None:
        """Say which views come next, in order, so that they are decoded in the background. It changes no result."""

    @abstractmethod
    def prefetch_dropout(self, seeds: Sequence[int]) -> None:
        """Say which dropout seeds come next, so that their masks are drawn in the background. It changes no result."""

    @abstractmethod
    def views_at_once(self, frames: int) -> int:
        """How many views of this many frames are worth passing to `prefill_many` together."""

    @abstractmethod
    def prefill_many(
        self, views: Sequence[View | None], role: Role = Role.TEACHER, dropout_seed: int = 0
    ) -> list[Reading]:
        """Show the model each view, with the adapter as it is now. Readings made together can share passes."""

    @abstractmethod
    def decode_many(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        *,
        stop: Sequence[str] = (),
        temperature: float = 0,
        seed: int = 0,
    ) -> list[list[int]]:
        """Each request's answer, with its end token, within `max_tokens` and the context.

        An answer also ends with the token that completes one of the `stop` strings. At a `temperature` of 0 it is
        greedy. Otherwise it is sampled, and follows from `seed` and the request's index in the list.
        """

    @abstractmethod
    def score_each(self, requests: Sequence[Request]) -> Iterator[tuple[int, Tensor]]:
        """What `score_many` gives, with each request's index, as soon as its pass has run."""

    @abstractmethod
    def score_with_hidden_states(self, requests: Sequence[Request]) -> list[Scored]:
        """As `score_many`, with the last hidden states over each question and answer. No earlier result is reused."""

    @abstractmethod
    def watching_inputs(
        self, layers: Iterable[str], watch: Callable[[str, Tensor], None]
    ) -> AbstractContextManager[None]:
        """In this context, `watch` gets the path and the input of each of these linear layers whenever it runs."""

    def backward(self, loss: Tensor) -> None:
        """Add the loss's gradients to the adapter's. It raises `RedoStep` if the loss must be computed again."""
        loss.backward()

    def prefill(self, view: View | None, role: Role = Role.TEACHER, dropout_seed: int = 0) -> Reading:
        """Show the model one view, or no video for None."""
        return self.prefill_many([view], role, dropout_seed)[0]

    def decode(self, reading: Reading, question: str, max_tokens: int, draft: Sequence[int] = ()) -> list[int]:
        """The greedy answer, with its end token, within `max_tokens` and the context. A good `draft` saves time."""
        return self.decode_many([Request(reading, question, draft)], max_tokens)[0]

    def score_many(self, requests: Sequence[Request]) -> list[Tensor]:
        """For each request, the logits that predict its answer: tokens × vocabulary. A student's have gradients."""
        logits = dict(self.score_each(requests))
        return [logits[index] for index in range(len(requests))]

    def score(self, reading: Reading, question: str, answer: Sequence[int]) -> Tensor:
        """The logits that predict each token of `answer`: tokens × vocabulary."""
        return self.score_many([Request(reading, question, answer)])[0]

    def reply(
        self,
        reading: Reading,
        question: str,
        max_tokens: int,
        *,
        start: str = "",
        stop: Sequence[str] = (),
        temperature: float = 0,
        seed: int = 0,
    ) -> str:
        """Decode an answer as text, from after its forced `start` to before the first of the `stop` strings."""
        request = Request(reading, question, start=start)
        (tokens,) = self.decode_many([request], max_tokens, stop=stop, temperature=temperature, seed=seed)
        text = str(self.tokenizer.decode(tokens, skip_special_tokens=True))
        stops_at = [text.index(each) for each in stop_strings(stop) if each in text]
        return text[: min(stops_at, default=len(text))].strip()

    def log_probabilities_many(self, requests: Sequence[Request]) -> list[Tensor]:
        """For each request, the log-probability of each token of its answer. A student's have gradients."""
        if not all(request.answer for request in requests):
            raise S3TError("An empty text has no tokens to score.")
        results = []
        for request, logits in zip(requests, self.score_many(requests), strict=True):
            answer = torch.tensor(request.answer).to(logits.device)
            log_probs = logits.float().log_softmax(-1)  # tokens × vocabulary
            results.append(log_probs.gather(1, answer[:, None])[:, 0])
        return results

    def log_probabilities(self, reading: Reading, question: str, text: str, start: str = "") -> Tensor:
        """The log-probability of each token of `text`, as the reply or as what follows its `start`."""
        tokens = self.encode(text) if start else self.opening_tokens(text)
        return self.log_probabilities_many([Request(reading, question, tokens, start)])[0]

    def probabilities_many(self, choices: Sequence[Choice]) -> list[dict[str, float]]:
        """For each choice, the probability that the reply goes on with each option.

        An option's spellings are summed, each with and without a space before it. Nothing is normalised, so the
        total shows how well the options suit the question.
        """
        searches = [Search(self._spellings_of(choice.options), choice.negligible) for choice in choices]
        while True:  # each round scores, in shared passes, what the rounds before it left open
            wanted = [
                (search, Request(choice.reading, choice.question, answer, choice.start.rstrip(" ")))
                for choice, search in zip(choices, searches, strict=True)
                for answer in search.answers_to_score()
            ]
            if not wanted:
                return [search.probabilities() for search in searches]
            self._score_for_searches(wanted)

    def _score_for_searches(self, wanted: Sequence[tuple[Search, Request]]) -> None:
        """Score the requests. `Search.learn` waits for the GPU, so logits are held until the end or a limit."""
        held: dict[Search, dict[Tokens, Tensor]] = defaultdict(dict)
        size = 0
        for count, (index, logits) in enumerate(self.score_each([request for _, request in wanted]), 1):
            search, request = wanted[index]
            held[search][tuple(request.answer)] = logits
            size += logits.numel()
            if size >= MAX_HELD_LOGITS or count == len(wanted):
                for learner, by_answer in held.items():
                    learner.learn(list(by_answer), list(by_answer.values()))
                held.clear()
                size = 0

    def probabilities(self, reading: Reading, question: str, options: Options, start: str = "") -> dict[str, float]:
        """The probability that the reply to one question goes on with each option. See `probabilities_many`."""
        return self.probabilities_many([Choice(reading, question, options, start)])[0]

    def text(self, tokens: Sequence[int]) -> str:
        """Detokenize an answer, without its special tokens or the space around it."""
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True)).strip()

    def tokens(self, answer: str) -> list[int]:
        """Tokenize a written answer as the model would say it, with its end token."""
        return [*self.opening_tokens(answer), self.end_tokens[0]]

    def opening_tokens(self, text: str) -> list[int]:
        """The tokens with which the model would begin a reply with this text."""
        return self.encode(self._reply_prefix + text.removeprefix(self._reply_prefix)) if text else []

    def encode(self, text: str) -> list[int]:
        """The tokens of a text that continues a reply."""
        return list(self.tokenizer.encode(self.family.as_text(text), add_special_tokens=False))

    def token_budget(self, prompt_tokens: int, needed: int = 1) -> int:
        """How many answer tokens fit after the prompt."""
        if prompt_tokens + needed > self.context:
            raise S3TError(
                f"The prompt takes {prompt_tokens} tokens and the answer at least {needed}, but the model's context is"
                f" {self.context}. Use fewer frames, a lower max_pixels or a shorter question."
            )
        return self.context - prompt_tokens

    def _spellings_of(self, options: Options) -> Spellings:
        """The options' tree of tokens, which is cached, since many frames are asked about the same options."""
        key = repr(options)
        if key not in self._spellings:
            if len(self._spellings) >= KEPT_SPELLINGS:
                self._spellings.clear()
            self._spellings[key] = Spellings(self._tokenize_options(options), self._digit_tokens)
        return self._spellings[key]

    def _tokenize_options(self, options: Options) -> dict[str, set[Tokens]]:
        """Each option's spellings as tokens, with and without a space before them."""
        if isinstance(options, str) or not options:
            raise S3TError(f"The options must be a list of texts, or a mapping to their spellings, not {options!r}.")
        by_option: dict[str, set[Tokens]] = {}
        for option in dict.fromkeys(options):
            given = options[option] if isinstance(options, Mapping) else option
            if isinstance(given, str):
                given = [given]
            spellings = [spelling.strip() for spelling in given]
            if not spellings or not all(spellings):
                raise S3TError(f"The option {option!r} has an empty spelling, or none.")
            sequences = {tuple(self.encode(space + spelling)) for spelling in spellings for space in ("", " ")}
            for other, other_sequences in by_option.items():
                if sequences & other_sequences:
                    raise S3TError(f"The options {other!r} and {option!r} share a spelling. Give each its own.")
            by_option[option] = sequences
        return by_option

    @cached_property
    def _reply_prefix(self) -> str:
        """SmolVLM2 answers straight after "Assistant:", so its replies begin with a space."""
        return " " if self.family.render("").endswith(":") else ""

    @cached_property
    def _digit_tokens(self) -> set[int]:
        """The tokens that begin with a digit."""
        return {index for token, index in self.tokenizer.get_vocab().items() if token[:1] in DIGITS}


def end_tokens(model: Any, family: Family) -> list[int]:
    """Every token that ends a reply. The first is the one with which the chat template closes a turn."""
    declared = [family.tokenizer.eos_token_id]
    for source in (model.generation_config, model.config, model.config.get_text_config()):
        tokens = getattr(source, "eos_token_id", None)
        declared += tokens if isinstance(tokens, list) else [tokens]
    return [token for token in dict.fromkeys([family.end_of_turn(), *declared]) if token is not None]


def banned_tokens(model: Any, family: Family) -> list[int]:
    """The placeholders for pixels and for sound, as far as the model could say them."""
    placeholders = [*family.visual_ids, getattr(family.config, "audio_token_id", None)]
    return [token for token in placeholders if token is not None and token < model.get_output_embeddings().out_features]


def stop_strings(stop: Sequence[str]) -> list[str]:
    """A lone string is one stop string, and not a list of letters. Empty ones are left out."""
    strings = [stop] if isinstance(stop, str) else stop
    return [string for string in strings if string]

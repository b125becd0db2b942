"""Scoring: the logits that predict each token of a given answer, by teacher forcing.

The question and the answer run as one text after the video's KV cache. A token's logits come from the row before it,
so an answer of n tokens is scored by the text's last n rows. Two kinds of request need no pass at all:

- an answer that decoding has just confirmed from its draft, since that pass computed the same logits;
- the reference's, when it has scored this answer on this view before, since the base model never changes.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from s3t.backbones.base import Request, Role, Scored
from s3t.engine.prefill import PrefillEngine, Text

MAX_REFERENCE_BYTES = 256 * 2**20  # 640 answers of an 8B model


def score(
    engine: PrefillEngine, requests: Sequence[Request], reference_cache: "ReferenceCache"
) -> Iterator[tuple[int, Tensor]]:
    """Each request's index and its logits, which are answer tokens × vocabulary. A pass runs when it is needed."""
    texts = [engine.text_of(request) for request in requests]

    remaining = []
    for index, (prefix, tokens) in enumerate(texts):
        key = (tokens, len(requests[index].answer))
        if key in prefix.decoded_logits:
            yield index, prefix.decoded_logits.pop(key)
        else:
            remaining.append(index)

    for batch in engine.batches(texts, remaining):
        batch_texts = [texts[index] for index in batch]
        batch_requests = [requests[index] for index in batch]
        answer_lengths = [len(request.answer) for request in batch_requests]
        prefix = batch_texts[0].prefix  # a batch has one role and one LoRA
        with torch.set_grad_enabled(prefix.role is Role.STUDENT):
            hidden = _answer_hidden_states(engine, batch_texts, batch_requests, reference_cache)
            logits = engine.language.logits(hidden, prefix.lora).split(answer_lengths)
        yield from zip(batch, logits, strict=True)


def score_with_hidden_states(engine: PrefillEngine, requests: Sequence[Request]) -> list[Scored]:
    """Each request's logits, and the normed hidden states of its whole text."""
    texts = [engine.text_of(request) for request in requests]
    scored: dict[int, Scored] = {}  # by the index of the request

    for batch in engine.batches(texts, range(len(texts))):
        answer_lengths = [len(requests[index].answer) for index in batch]
        prefix = texts[batch[0]].prefix
        with torch.set_grad_enabled(prefix.role is Role.STUDENT):
            output = engine.run([texts[index] for index in batch])
            logits = engine.language.logits(output.last_rows(answer_lengths), prefix.lora)
            for index, own_logits, hidden in zip(batch, logits.split(answer_lengths), output.hidden, strict=True):
                scored[index] = Scored(own_logits, engine.language.norm(hidden).to(logits.device))

    return [scored[index] for index in range(len(requests))]


def _answer_hidden_states(
    engine: PrefillEngine, texts: Sequence[Text], requests: Sequence[Request], reference_cache: "ReferenceCache"
) -> Tensor:
    """The rows that predict the answers, end to end: answer tokens × hidden_size."""
    answer_lengths = [len(request.answer) for request in requests]
    prefix = texts[0].prefix
    # A text rounds differently in a batch, so only a lone one's result stands for a later pass.
    if len(texts) > 1 or not engine.is_reusable(prefix):
        return engine.run(texts).last_rows(answer_lengths)

    hidden = reference_cache.get(prefix.view_key, requests[0])
    if hidden is None:
        hidden = engine.run(texts).last_rows(answer_lengths)
        reference_cache.put(prefix.view_key, requests[0], hidden)
    return hidden


class ReferenceCache:
    """The base model's last hidden states for the latest answer to each question about each view.

    Hidden states are kept in place of logits, which are tens of times larger.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str, str], tuple[list[int], Tensor]] = {}
        self._bytes = 0

    def get(self, view_key: str, request: Request) -> Tensor | None:
        """The hidden states, if they are those of this request's answer. Another answer's are dropped."""
        key = (view_key, request.question, request.start)
        if key not in self._entries:
            return None
        answer, hidden = self._entries[key]
        if answer == list(request.answer):
            return hidden
        del self._entries[key]
        self._bytes -= hidden.nbytes
        return None

    def put(self, view_key: str, request: Request, hidden: Tensor) -> None:
        # A full cache keeps what it has. Training goes round in epochs, so evicting the oldest would always miss.
        if self._bytes + hidden.nbytes <= MAX_REFERENCE_BYTES:
            self._entries[view_key, request.question, request.start] = (list(request.answer), hidden)
            self._bytes += hidden.nbytes

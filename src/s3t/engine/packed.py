"""The engine for supported families. A view is encoded once, prefilled once, and shared by every question about it.

`prefill.py` turns requests into texts and runs them after their videos. `decoding.py` explains how answers are decoded.

Scoring gives the logits that predict each token of a given answer, by teacher forcing. The question and the answer run
as one text. A token's logits come from the row before it, so an answer of n tokens is scored by the text's last n rows.
Two kinds of request need no pass at all:

- an answer that decoding has just confirmed from its draft, since that pass computed the same logits;
- the reference's, when it has scored this answer on this view before, since the base model never changes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from s3t.backbones.base import Request, Scored
from s3t.backbones.family import Family
from s3t.engine.base import EndCheck
from s3t.engine.decoding import Answer, Continuation, SpecialTokens, final_loop, verify_drafts
from s3t.engine.kernels import Kernels
from s3t.engine.prefill import Batch, PrefillEngine, Text, batches
from s3t.engine.sampling import Sampling
from s3t.storage.cache import Cache
from s3t.storage.files import Json

FIRST_TOKEN_BUDGET = 64  # new tokens for each answer in the first round of decoding
TOKEN_BUDGET_GROWTH = 2  # from one round to the next
MAX_REFERENCE_BYTES = 256 * 2**20  # 640 answers of an 8B model


class PackedEngine(PrefillEngine):
    """Decoding and scoring, in passes that requests share."""

    def __init__(self, model: Any, family: Family, facts: Json, kernels: Kernels, cache: Cache) -> None:
        super().__init__(model, family, facts, kernels, cache)
        self._reference_cache = ReferenceCache()
        self._special_tokens = SpecialTokens(
            end=torch.tensor(self.end_tokens, dtype=torch.long, device=self.language.device),
            banned=torch.tensor(self.banned_tokens, dtype=torch.long, device=self.language.device),
        )

    @contextmanager
    def watching_inputs(self, layers: Iterable[str], watch: Callable[[str, Tensor], None]) -> Iterator[None]:
        usual_kernels = self.kernels
        self.kernels = Kernels()  # compiled blocks and CUDA graphs call no hooks
        try:
            with super().watching_inputs(layers, watch):
                yield
        finally:
            self.kernels = usual_kernels

    def backward(self, loss: Tensor) -> None:
        # The fast path may fail here, or may have failed since the forward pass.
        self.kernels.backward(loss)

    # Decoding

    def _generate(
        self, requests: Sequence[Request], samplings: Sequence[Sampling | None], max_tokens: int, has_ended: EndCheck
    ) -> list[list[int]]:
        prefixes = {}  # by answer
        for request, sampling in zip(requests, samplings, strict=True):
            prefix, question = self.text_of(request._replace(answer=()))
            context_left = self.token_budget(prefix.kv_cache.length + len(question))
            answer = Answer(question, request.answer, min(max_tokens, context_left), has_ended, sampling)
            prefixes[answer] = prefix

        token_budget = FIRST_TOKEN_BUDGET
        while unfinished := [answer for answer in prefixes if not answer.is_finished]:
            for batch in batches({answer: Text(prefixes[answer], answer.text()) for answer in unfinished}):
                self._run_round(batch, token_budget)
            token_budget *= TOKEN_BUDGET_GROWTH
        return [answer.tokens for answer in prefixes]

    def _run_round(self, batch: Batch[Answer], token_budget: int) -> None:
        rows = self._verify(batch, token_budget)
        if not rows:
            return
        kernels = self.kernels.for_decoding(self.language, batch.lora)
        decoder = kernels.decoder(self.language, batch.lora, rows)
        for row, new_tokens in zip(rows, decoder.decode(rows, self._special_tokens), strict=True):
            row.answer.extend(new_tokens)

    def _verify(self, batch: Batch[Answer], token_budget: int) -> list[Continuation]:
        """Run the answers' drafts in one pass. Returns where a decoder takes over those answers that need one."""
        answers = list(batch.texts)
        # There is a choice after the last known token, and one after each token of the draft.
        choice_counts = [1 + len(answer.draft_to_verify()) for answer in answers]
        with batch.grad_mode():  # a student's logits may end up in the loss
            output = self.run(batch)
            logits = self.language.logits(output.last_rows(choice_counts), batch.lora)  # choices × vocabulary
            logits_by_answer = logits.split(choice_counts)
        banned = self._special_tokens.banned
        verify_drafts(answers, logits.detach(), choice_counts, banned, refuses_nan=not self.is_training)

        rows = []
        for answer, answer_logits, (cache, text_start) in zip(answers, logits_by_answer, output.caches, strict=True):
            if answer.is_finished:
                if len(answer.tokens) == len(answer_logits):  # the draft held, so the pass has scored the answer
                    prefix, tokens = batch.texts[answer]
                    prefix.decoded_logits = {(tokens, len(answer_logits)): answer_logits}
            elif not final_loop(answer.tokens):  # the next round's pass is quicker at a loop than a decoder is
                # The newest token hasn't been run yet. The rows from there on belong to the rejected part of the draft.
                text_end = text_start + len(answer.question) + len(answer.tokens) - 1
                max_new_tokens = min(token_budget, answer.max_tokens - len(answer.tokens))
                rows.append(Continuation(answer, cache, range(text_start, text_end), max_new_tokens))
        return rows

    # Scoring

    def score_each(self, requests: Sequence[Request]) -> Iterator[tuple[int, Tensor]]:
        texts = {index: self.text_of(request) for index, request in enumerate(requests)}
        for index, (prefix, tokens) in list(texts.items()):
            key = (tokens, len(requests[index].answer))
            if key in prefix.decoded_logits:
                del texts[index]
                yield index, prefix.decoded_logits.pop(key)

        for batch in batches(texts):
            batch_requests = [requests[index] for index in batch.texts]
            answer_lengths = [len(request.answer) for request in batch_requests]
            with batch.grad_mode():
                hidden = self._answer_hidden_states(batch, batch_requests)
                logits = self.language.logits(hidden, batch.lora).split(answer_lengths)
            yield from zip(batch.texts, logits, strict=True)

    def _answer_hidden_states(self, batch: Batch[int], requests: Sequence[Request]) -> Tensor:
        """The rows that predict the answers, end to end: answer tokens × hidden_size."""
        answer_lengths = [len(request.answer) for request in requests]
        (prefix, _), *others = batch.texts.values()
        # A text rounds differently in a batch, so only a lone one's result stands for a later pass.
        if others or not self.is_reusable(prefix):
            return self.run(batch).last_rows(answer_lengths)

        hidden = self._reference_cache.get(prefix.view_key, requests[0])
        if hidden is None:
            hidden = self.run(batch).last_rows(answer_lengths)
            self._reference_cache.put(prefix.view_key, requests[0], hidden)
        return hidden

    def score_with_hidden_states(self, requests: Sequence[Request]) -> list[Scored]:
        scored: dict[int, Scored] = {}  # by the index of the request
        for batch in batches({index: self.text_of(request) for index, request in enumerate(requests)}):
            answer_lengths = [len(requests[index].answer) for index in batch.texts]
            with batch.grad_mode():
                output = self.run(batch)
                logits = self.language.logits(output.last_rows(answer_lengths), batch.lora).split(answer_lengths)
                for index, own_logits, hidden in zip(batch.texts, logits, output.hidden, strict=True):
                    scored[index] = Scored(own_logits, self.language.norm(hidden).to(own_logits.device))
        return [scored[index] for index in range(len(requests))]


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

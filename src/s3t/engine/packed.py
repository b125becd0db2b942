"""The engine for supported families. A view is encoded once, prefilled once, and shared by every question about it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from s3t.backbones.base import Request, Scored
from s3t.backbones.family import Family
from s3t.engine import decoding, scoring
from s3t.engine.kernels import Kernels
from s3t.engine.prefill import PrefillEngine
from s3t.storage.cache import Cache
from s3t.storage.files import Json


class PackedEngine(PrefillEngine):
    """Prefill, decoding and scoring behind the `Backbone` protocol. Each has a file of its name."""

    def __init__(self, model: Any, family: Family, facts: Json, kernels: Kernels, cache: Cache) -> None:
        super().__init__(model, family, facts, kernels, cache)
        self._reference_cache = scoring.ReferenceCache()
        self._special_tokens = decoding.SpecialTokens(
            end=torch.tensor(self.end_tokens, dtype=torch.long, device=self.language.device),
            banned=torch.tensor(self.banned_tokens, dtype=torch.long, device=self.language.device),
        )

    def decode_many(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        *,
        stop: Sequence[str] = (),
        temperature: float = 0,
        seed: int = 0,
    ) -> list[list[int]]:
        answers = decoding.generate(self, requests, self._special_tokens, max_tokens, stop, temperature, seed)
        self.warn_if_thinking(answers)
        return answers

    def score_each(self, requests: Sequence[Request]) -> Iterator[tuple[int, Tensor]]:
        return scoring.score(self, requests, self._reference_cache)

    def score_with_hidden_states(self, requests: Sequence[Request]) -> list[Scored]:
        return scoring.score_with_hidden_states(self, requests)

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

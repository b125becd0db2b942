"""Keys and values that many passes continue from, and none changes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

KeysValues = Sequence[tuple[Tensor, Tensor]]


class PrefixComplete(Exception):
    """The last layer has its keys and values. Nothing that it would go on to compute is needed for a prefix."""


class _Branch(DynamicLayer):
    """An update always starts from the same past, so recomputing a checkpointed block is harmless."""

    def __init__(self, past: tuple[Tensor, Tensor] | None, ends_pass: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.past, self.ends_pass = past, ends_pass
        if past:
            self.keys, self.values = past
            self.is_initialized = True

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if self.past:
            key_states = torch.cat([self.past[0].to(key_states.device), key_states], dim=-2)
            value_states = torch.cat([self.past[1].to(value_states.device), value_states], dim=-2)
        self.keys, self.values, self.is_initialized = key_states, value_states, True
        if self.ends_pass:
            raise PrefixComplete
        return key_states, value_states


def branch(past: KeysValues, layers: int, *, prefix_only: bool = False) -> Cache:
    """A cache for one forward call."""
    ends = [prefix_only and index == layers - 1 for index in range(layers)]
    return Cache(layers=[_Branch(past[index] if past else None, ends[index]) for index in range(layers)])


def contents(cache: Any, length: int | None = None) -> KeysValues:
    return [(layer.keys[..., :length, :], layer.values[..., :length, :]) for layer in cache.layers]


def length_of(past: KeysValues) -> int:
    return past[0][0].shape[-2] if past else 0

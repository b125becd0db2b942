"""The KV cache of a video, which every question about it continues from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from s3t.engine.blocks.qwen3_5 import RecurrentState
from s3t.storage.cache import Tensors

SPARE_TOKENS = 128  # so that a slightly longer text fits without another copy


class LayerKV(NamedTuple):
    """One layer's keys and values, each tokens × kv_heads × head_dim."""

    keys: Tensor
    values: Tensor

    def to(self, device: torch.device) -> "LayerKV":
        return LayerKV(self.keys.to(device), self.values.to(device))

    def first(self, tokens: int) -> "LayerKV":
        return LayerKV(self.keys[:tokens], self.values[:tokens])


@dataclass(eq=False)
class KVCache:
    """In each layer, the first `length` rows are the video's and stay. Later rows are scratch for the latest texts."""

    length: int
    next_position: Tensor
    """The position id of the first token after the video."""
    layers: list[LayerKV] = field(default_factory=list)
    """Empty until the video has been prefilled."""
    recurrent_states: list[RecurrentState] = field(default_factory=list)
    """Each recurrent block's state after the video. Those blocks have no keys and values."""

    def extended(self, index: int, new: LayerKV) -> LayerKV:
        """One layer's keys and values for the video, followed by those of some texts."""
        if not self.length:
            return new
        # Autograd keeps the result, so a later text must not overwrite it. Scratch rows live as long as the video's,
        # so texts that outnumber those get none.
        if torch.is_grad_enabled() or len(new.keys) > self.length:
            video = self.layers[index].first(self.length)
            return LayerKV(torch.cat([video.keys, new.keys]), torch.cat([video.values, new.values]))

        end = self.length + len(new.keys)
        layer = self.layers[index]
        if len(layer.keys) < end:
            layer = LayerKV(self._grown(layer.keys, new.keys), self._grown(layer.values, new.values))
            self.layers[index] = layer
        layer.keys[self.length : end] = new.keys
        layer.values[self.length : end] = new.values
        return layer.first(end)

    def _grown(self, buffer: Tensor, new: Tensor) -> Tensor:
        grown = new.new_empty(self.length + len(new) + SPARE_TOKENS, *new.shape[1:])
        grown[: self.length] = buffer[: self.length]
        return grown

    def tensors(self) -> Tensors:
        """The video's part, under the names that it has in the cache on disk."""
        tensors = {}
        for index, layer in enumerate(self.layers):
            tensors[f"{index}.0"], tensors[f"{index}.1"] = layer.first(self.length)
        for index, state in enumerate(self.recurrent_states):
            tensors[f"state {index}.0"], tensors[f"state {index}.1"] = state
        return tensors

    def load_tensors(self, tensors: Tensors) -> None:
        """Take back what `tensors` gave."""
        self.layers = [LayerKV(*pair) for pair in _find_pairs(tensors, "")]
        self.recurrent_states = [RecurrentState(*pair) for pair in _find_pairs(tensors, "state ")]


def _find_pairs(tensors: Tensors, prefix: str) -> list[tuple[Tensor, Tensor]]:
    names = [f"{prefix}{index}" for index in range(len(tensors))]
    return [(tensors[f"{name}.0"], tensors[f"{name}.1"]) for name in names if f"{name}.0" in tensors]


class RecurrentCache(NamedTuple):
    """Enough to recompute a recurrent block's state at any token of any text."""

    video_state: RecurrentState
    text_inputs: Tensor
    """The texts' inputs to `RecurrentBlock.recur`, end to end."""


@dataclass(frozen=True, eq=False)
class PassCache:
    """What one pass leaves of a video and its texts, for a decoder. The video's next pass may overwrite the texts."""

    video: KVCache
    layers: Sequence[LayerKV]
    """The video's rows, and then the texts'."""
    recurrent: Sequence[RecurrentCache]

    @property
    def length(self) -> int:
        return len(self.layers[0].keys)

"""LoRA's dropout masks, addressed by layer and token, so that decoding, scoring and recomputing all see the same.

A step has one seeded stream of coin flips, which repeats. Each layer reads it from an offset of its own:

    mask[token, feature] = stream[(layer's offset + token × in_features + feature) % PERIOD]

Drawing a fresh number for every activation would cost a CPU a fifth of the step.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from s3t.engine.devices import to_device

PERIOD = 2**21 - 9  # prime, so that no layer's rows line up with it
MAX_IN_FEATURES = 2**16

TokenIndices = int | Tensor
"""Each row's index in its own sequence. For consecutive rows, the first one's is enough."""


def coin_flips(probability: float, seed: int) -> Tensor:
    """True keeps and False drops. They are drawn on the CPU, so that a seed means the same on every device."""
    flips = torch.rand(PERIOD, generator=torch.Generator().manual_seed(seed)) >= probability
    return torch.cat([flips, flips[:MAX_IN_FEATURES]])  # so that no row has to wrap around


@dataclass(eq=False)
class Dropout:
    """One step's coin flips, and where each layer starts to read them."""

    stream: Tensor
    """`coin_flips` as 1 and 0, in the model's dtype."""
    offsets: dict[str, int]
    offsets_on_device: Tensor
    """The same numbers for compiled code, which wants each one 16-byte aligned: layers × 2, in the first column."""
    _repeated_streams: dict[torch.device, Tensor] = field(default_factory=dict)

    @classmethod
    def draw(
        cls, probability: float, seed: int, layers: Sequence[str], like: Tensor, flips: Tensor | None = None
    ) -> Self:
        """Make one on the device and in the dtype of `like`. Pass the seed's `flips` if they are drawn already."""
        if flips is None:
            flips = coin_flips(probability, seed)
        stream = to_device(flips, like.device).to(like.dtype)
        offsets = {layer: zlib.crc32(f"{seed} {layer}".encode()) for layer in layers}
        aligned_offsets = torch.tensor([[offset, 0] for offset in offsets.values()])
        return cls(stream, offsets, to_device(aligned_offsets, like.device))

    def clone(self) -> "Dropout":
        return Dropout(self.stream.clone(), self.offsets, self.offsets_on_device.clone())

    def mask(self, layers: Sequence[str]) -> "DropoutMask":
        """The mask of one layer, or of several that run as one."""
        return DropoutMask(self, self.offsets[layers[0]], tuple(self._offset_views[layer] for layer in layers))

    @cached_property
    def _offset_views(self) -> dict[str, Tensor]:
        return dict(zip(self.offsets, self.offsets_on_device[:, 0].unbind(), strict=True))

    def consecutive(self, start: int, like: Tensor) -> Tensor:
        """The flips from `start` on, in the shape of `like`. They are a view, so the backward pass keeps no copy."""
        start %= PERIOD
        end = start + like.numel()
        repeated = self._repeated_streams.get(like.device)
        if repeated is None or len(repeated) < end:
            periods = like.numel() // PERIOD + 2  # enough for any start
            repeated = self.stream[:PERIOD].to(like.device).repeat(periods)
            self._repeated_streams[like.device] = repeated
        return repeated[start:end].view(like.shape)

    def gather(self, offsets: Tensor, token_indices: TokenIndices, like: Tensor) -> Tensor:
        """The flips of any tokens, in the shape of `like`, after any leading axis that `offsets` has."""
        token_count, in_features = like.shape
        device = like.device
        if isinstance(token_indices, int):
            token_indices = token_indices + torch.arange(token_count, device=device)
        row_starts = (offsets.to(device) + token_indices.to(device) * in_features) % PERIOD
        stream = self.stream.to(device)
        if torch.compiler.is_compiling():  # it recomputes this form in the backward pass, and would store the other
            return stream[row_starts[..., None] + torch.arange(in_features, device=device)]
        return stream.unfold(0, in_features, 1)[row_starts]  # the same, without an int64 index for each flip


@dataclass(frozen=True, eq=False)
class DropoutMask:
    """The share of a `Dropout` that belongs to one layer, or to n layers that run as one."""

    dropout: Dropout
    first_offset: int
    offsets_on_device: tuple[Tensor, ...]

    def at(self, token_indices: TokenIndices, inputs: Tensor) -> Tensor:
        """The mask for `inputs`, which are tokens × in_features. For n layers it is n × tokens × in_features."""
        if len(self.offsets_on_device) > 1:
            return self.dropout.gather(torch.stack(self.offsets_on_device)[:, None], token_indices, inputs)
        if isinstance(token_indices, int) and not torch.compiler.is_compiling():
            return self.dropout.consecutive(self.first_offset + token_indices * inputs.shape[1], inputs)
        return self.dropout.gather(self.offsets_on_device[0], token_indices, inputs)

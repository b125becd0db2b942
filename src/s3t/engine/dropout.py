"""LoRA's dropout masks, addressed by layer and token position, so that decoding, scoring and recomputing see the same.

Each layer reads one seeded stream of coin flips from its own offset. Drawing a fresh number for every activation would
cost a CPU a fifth of the step.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from s3t.engine.devices import to_device

PERIOD = 2**21 - 9  # prime, so no layer's width lines its rows up with the period
WIDEST_LAYER = 2**16

Positions = int | Tensor
"""Each row's place in its sequence. For consecutive rows, the first one's is enough."""


def coin_flips(probability: float, seed: int) -> Tensor:
    """True keeps and False drops. They are drawn on the CPU, so that a seed means the same on every device."""
    flips = torch.rand(PERIOD, generator=torch.Generator().manual_seed(seed)) >= probability
    return torch.cat([flips, flips[:WIDEST_LAYER]])


@dataclass(eq=False)
class Dropout:
    """One step's coin flips, and where each layer starts to read them."""

    stream: Tensor
    """1 keeps and 0 drops. It runs on past its period, so that no row wraps around."""
    offsets: dict[str, int]
    offsets_on_device: Tensor
    """The same numbers, for compiled code. They are a column, since the compiler wants each one 16-byte aligned."""
    _repeated: dict[torch.device, Tensor] = field(default_factory=dict)

    @classmethod
    def draw(
        cls, probability: float, seed: int, layers: Sequence[str], like: Tensor, flips: Tensor | None = None
    ) -> Self:
        """With the device and dtype of `like`. `flips` are this seed's `coin_flips`, if they were drawn earlier."""
        flips = coin_flips(probability, seed) if flips is None else flips
        stream = to_device(flips, like.device).to(like.dtype)
        offsets = {layer: zlib.crc32(f"{seed} {layer}".encode()) for layer in layers}
        return cls(stream, offsets, to_device(torch.tensor([[each, 0] for each in offsets.values()]), like.device))

    def clone(self) -> "Dropout":
        """A copy with tensors of its own."""
        return Dropout(self.stream.clone(), self.offsets, self.offsets_on_device.clone())

    def masks(self) -> dict[str, "Mask"]:
        """By the path of each layer."""
        offsets = zip(self.offsets.items(), self.offsets_on_device[:, 0].unbind(), strict=True)
        return {layer: Mask(self, offset, on_device) for (layer, offset), on_device in offsets}

    def window(self, start: int, like: Tensor) -> Tensor:
        """Consecutive flips in the shape of `like`. They are a view, so the backward pass keeps no copy."""
        start %= PERIOD
        if len(self._repeated.get(like.device, ())) < start + like.numel():
            self._repeated[like.device] = self.stream[:PERIOD].to(like.device).repeat(like.numel() // PERIOD + 2)
        return self._repeated[like.device][start : start + like.numel()].view(like.shape)

    def rows(self, offsets: Tensor, positions: Positions, like: Tensor) -> Tensor:
        """The flips of rows at any positions, in the shape of `like`, after any leading axis that `offsets` has."""
        (tokens, in_features), device = like.shape, like.device
        if isinstance(positions, int):
            positions = positions + torch.arange(tokens, device=device)
        starts = (offsets.to(device) + positions.to(device) * in_features) % PERIOD
        stream = self.stream.to(device)
        if torch.compiler.is_compiling():  # it makes this form again in the backward pass, and would keep the other
            return stream[starts[..., None] + torch.arange(in_features, device=device)]
        return stream.unfold(0, in_features, 1)[starts]  # with no int64 index for each flip


@dataclass(frozen=True, eq=False)
class Mask:
    """One layer's share of a `Dropout`."""

    dropout: Dropout
    offset: int
    offset_on_device: Tensor

    def at(self, positions: Positions, inputs: Tensor) -> Tensor:
        """The flips for `inputs`, which are tokens × in_features."""
        if isinstance(positions, int) and not torch.compiler.is_compiling():
            return self.dropout.window(self.offset + positions * inputs.shape[1], inputs)
        return self.dropout.rows(self.offset_on_device, positions, inputs)


@dataclass(frozen=True, eq=False)
class StackedMasks:
    """The masks of n layers that run as one."""

    masks: tuple[Mask, ...]

    def at(self, positions: Positions, inputs: Tensor) -> Tensor:
        """Each layer's flips for `inputs`: n × tokens × in_features."""
        offsets = torch.stack([mask.offset_on_device for mask in self.masks])
        return self.masks[0].dropout.rows(offsets[:, None], positions, inputs)

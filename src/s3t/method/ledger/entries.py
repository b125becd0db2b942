"""The ledger itself: the readings, smoothed over frames that look alike, and what they say happened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

COUNT, VARIETY = range(2)
TINY = 1e-6


def smoothed(readings: Tensor, looks: Tensor, strength: float, gain: float) -> Tensor:
    """Ridge regression from frames' `looks` to their readings, both clips × frames × anything.

    One reading is noisy, but what many frames have in common is not. Changes in the count keep the size that they
    were read with, times `gain`.
    """
    if not strength:
        return readings * torch.tensor([gain, 1])
    x, y = ((each - each.mean((0, 1))).flatten(0, 1).double() for each in (looks, readings))
    gram = x.T @ x
    penalty = (strength * gram.diag().mean() + TINY**2) * torch.eye(len(gram))
    fitted: Tensor = (x @ torch.linalg.solve(gram + penalty, x.T @ y)).view(readings.shape).float()
    count, variety = _net(fitted).T
    # Models count fewer things when they come in more colours.
    fitted[..., COUNT] -= fitted[..., VARIETY] * (count @ variety) / (variety @ variety + TINY)
    fitted[..., COUNT] *= gain * _size(_net(readings)[:, COUNT]) / _size(_net(fitted)[:, COUNT])
    return fitted + readings.mean((0, 1))


def _net(entries: Tensor) -> Tensor:
    return entries[:, -1] - entries[:, 0]


def _size(values: Tensor) -> Tensor:
    return values.square().mean(0).sqrt() + TINY


@dataclass(frozen=True)
class Story:
    """One way that a video may have gone."""

    net: float
    steps: Sequence[int]
    """Each change in the count, as +1 or -1."""
    excess: Mapping[str, float]
    """How much more there was of each kind of event than is usual in the pool, in standard deviations."""


class Ledger:
    def __init__(self, entries: Tensor) -> None:
        """Views × frames × (count, variety of colours)."""
        self.entries = entries
        self._mean, self._spread = entries.mean((0, 1)), _size((entries - entries.mean((0, 1))).flatten(0, 1))
        net, recoloured = _net(entries)[:, COUNT], _net(entries)[:, VARIETY].abs()
        self._usual_net = _size(net).item()
        self._usual_recoloured = recoloured.mean().item(), _size(recoloured - recoloured.mean()).item()
        self._shares = torch.linspace(0, 1, entries.shape[1])
        detours = entries[..., COUNT] - entries[:, :1, COUNT] - net[:, None] * self._shares
        self._detours = detours - detours.mean(0)  # what is lost in every clip's middle was hidden, and not removed

    def standardised(self, entries: Tensor) -> Tensor:
        return (entries - self._mean) / self._spread

    def stories(self, start: Tensor, end: Tensor, by_way_of: Sequence[int]) -> list[Story]:
        """From one entry to another, with the count straying in between as it does in each of these views."""
        net, variety = (end - start).tolist()
        mean, spread = self._usual_recoloured
        growth = net / self._usual_net
        excess = {"add": growth, "remove": -growth, "recolor": (abs(variety) - mean) / spread}
        levels = (net * self._shares + self._detours[list(by_way_of)]).round().int().tolist()
        return [Story(net, _steps(each), excess) for each in levels]


def _steps(levels: Sequence[int]) -> list[int]:
    return [1 if new > old else -1 for old, new in pairwise(levels) for _ in range(abs(new - old))]

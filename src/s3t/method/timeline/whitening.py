"""Training LoRA on whitened inputs, so that what it learns for traces spills over into little else.

Most of a layer's input lies in a few directions that nearly every token shares. Adam moves A along those first, and so
changes the model for every token at once. With P = (covariance of ordinary inputs)^(-1/2), we write A = Ã·P and let
Adam train Ã. A step then changes the layer least where ordinary prompts use it most. What is stored is a plain A.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter

DIRECTIONS = 256  # the strongest ones, which are scaled down to the level of the next


@dataclass(frozen=True, eq=False)
class Whitener:
    """The symmetric matrix P = gain × (I − U·diag(removed)·Uᵀ), which is never formed."""

    directions: Tensor  # U: in_features × directions
    removed: Tensor  # the share of each direction that is taken away
    level: float
    """The root mean square of the inputs along the strongest direction that is left as it is."""
    gain: float = 1

    @classmethod
    def fit(cls, rows: Tensor) -> Self:
        """From a sample of inputs on the CPU, tokens × in_features. A typical row keeps its length."""
        count = min(DIRECTIONS, min(rows.shape) // 2)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # the SVD is randomised, and each device must get the same one
            _, singular_values, directions = torch.svd_lowrank(rows, q=count + 1)
        # A sample with few distinct rows has singular values of about 0, which would leave nothing.
        singular_values = singular_values.clamp(min=1e-4 * singular_values[0])
        removed = 1 - singular_values[count] / singular_values[:count]
        directions = directions[:, :count].contiguous()

        level = singular_values[count].item() / math.sqrt(len(rows))

        whitened = cls(directions, removed, level)(rows)
        gain = rows.norm(dim=1).median() / whitened.norm(dim=1).median()
        return cls(directions, removed, level, gain.item())

    def to(self, device: torch.device) -> Self:
        return replace(self, directions=self.directions.to(device), removed=self.removed.to(device))

    def __call__(self, rows: Tensor) -> Tensor:
        """Multiply rows × in_features by P."""
        weights = (rows @ self.directions) * self.removed  # rows × directions
        return torch.addmm(rows, weights, self.directions.T, beta=self.gain, alpha=-self.gain)

    def covariance_after(self, a: Tensor) -> Tensor:
        """The second moments of A·x over ordinary inputs x: rank × rank. `a` is rank × in_features."""
        along = a @ self.directions  # rank × directions
        excess = (1 - self.removed) ** -2 - 1  # of each direction's mean square, over that of the rest
        return self.level**2 * torch.addmm(a @ a.T, along * excess, along.T)


@torch.no_grad()
def whiten_new_factors(adapter: Adapter, whiteners: Mapping[str, Whitener]) -> None:
    """Take each random A as Ã. A layer whose B isn't 0 came from an earlier adapter, and stays as it is."""
    for layer, whiten in whiteners.items():
        a, b, _ = adapter.factors[layer]
        if not b.any():
            a.copy_(whiten(a))


@contextmanager
def whitened_update(adapter: Adapter, whiteners: Mapping[str, Whitener]) -> Iterator[None]:
    """Around an optimizer's step: give it the gradient of Ã, and turn its change of Ã into a change of A."""
    a_before = {}
    with torch.no_grad():
        for layer, whiten in whiteners.items():
            a = adapter.factors[layer].a  # rank × in_features
            assert a.grad is not None
            a.grad.copy_(whiten(a.grad))
            a_before[layer] = a.clone()
    yield
    with torch.no_grad():
        for layer, whiten in whiteners.items():
            a = adapter.factors[layer].a
            a.copy_(a_before[layer] + whiten(a - a_before[layer]))

"""Training LoRA on whitened inputs, so that what it learns for traces spills over into little else.

Most of a layer's input lies in a few directions that nearly every token shares. Adam moves A along those first, and so
changes the model for every token at once. With P = (covariance of ordinary inputs)^(-1/2), we write A = Ã·P and let
Adam train Ã. A step then changes the layer least where ordinary prompts use it most. What is stored is a plain A.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone

DIRECTIONS = 256  # the strongest ones, which are scaled down to the level of the next
ROWS_PER_PASS = 128  # of a layer's input, kept as its sample


@dataclass(frozen=True, eq=False)
class Whitener:
    """The symmetric matrix P = gain × (I − U·diag(removed)·Uᵀ), which is never formed."""

    directions: Tensor  # U: in_features × directions
    removed: Tensor  # the share of each direction that is taken away
    gain: float = 1

    @classmethod
    def fit(cls, rows: Tensor) -> Self:
        """From a sample of inputs, tokens × in_features. A typical row keeps its length."""
        count = min(DIRECTIONS, min(rows.shape) // 2)
        with torch.random.fork_rng([rows.device] if rows.is_cuda else []):
            torch.manual_seed(0)  # the SVD is a randomised one
            _, singular_values, directions = torch.svd_lowrank(rows, q=count + 1)
        # A sample with few distinct rows has singular values of about 0, which would leave nothing.
        singular_values = singular_values.clamp(min=1e-4 * singular_values[0])
        removed = 1 - singular_values[count] / singular_values[:count]
        directions = directions[:, :count].contiguous()

        whitened = cls(directions, removed)(rows)
        gain = rows.norm(dim=1).median() / whitened.norm(dim=1).median()
        return cls(directions, removed, gain.item())

    def __call__(self, rows: Tensor) -> Tensor:
        """Multiply rows × in_features by P."""
        weights = (rows @ self.directions) * self.removed  # rows × directions
        return torch.addmm(rows, weights, self.directions.T, beta=self.gain, alpha=-self.gain)


def fit_whiteners(model: Backbone, layers: Iterable[str], run_prompts: Callable[[], object]) -> dict[str, Whitener]:
    """A whitener for each layer, from its inputs during `run_prompts`. Layers that read one input share theirs."""
    samples: dict[str, list[Tensor]] = defaultdict(list)
    first_reader: dict[str, str] = {}  # of each layer's input: q_proj for k_proj and v_proj
    last_inputs: Tensor | None = None
    last_layer = ""

    def keep_sample(layer: str, inputs: Tensor) -> None:
        nonlocal last_inputs, last_layer
        if inputs is not last_inputs:
            last_inputs = inputs
            last_layer = layer
            rows = inputs.flatten(0, -2)
            chosen = torch.linspace(0, len(rows) - 1, min(len(rows), ROWS_PER_PASS)).round().long()
            samples[layer].append(rows[chosen.to(rows.device)].cpu())
        first_reader[layer] = last_layer

    with model.watching_inputs(layers, keep_sample):
        run_prompts()

    assert model.adapter is not None
    whiteners = {}
    for layer in dict.fromkeys(first_reader.values()):
        like = model.adapter.factors[layer].a
        whiteners[layer] = Whitener.fit(torch.cat(samples.pop(layer)).to(like))
    return {layer: whiteners[reader] for layer, reader in first_reader.items()}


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

"""Seeded sampling by the Gumbel-max trick: the largest of logits / temperature + noise is a draw from their softmax.

The noise is a hash of the answer's seed, the token's index in the answer and its id. So a seed gives the same answer on
every device, with or without a draft, and inside a CUDA graph.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from s3t.messages import S3TError
from s3t.storage.hashes import digest

LOW_32_BITS = 2**32 - 1
MIXERS = (0x21F0AAAD, 0x735A2D97)  # odd, and under 2³¹, so that a product with 32 bits fits in an int64
UNIFORM_BITS = 23  # fp32 holds such a number plus a half exactly, so no draw is 0 or 1


@dataclass(frozen=True)
class Sampling:
    """How one answer is sampled."""

    temperature: float
    seed: int


def samplings(temperature: float, seed: int, answers: int) -> list[Sampling | None]:
    """A `Sampling` for each answer, with a seed of its own. At a temperature of 0 they are None: greedy."""
    if not 0 <= temperature < math.inf:
        raise S3TError(f"The temperature must be 0, for greedy answers, or a larger number. It can't be {temperature}.")
    if not temperature:
        return [None] * answers
    return [Sampling(temperature, int(digest(seed, index)[:8], 16)) for index in range(answers)]


def with_noise(logits: Tensor, temperature: float | Tensor, seeds: int | Tensor, indices: Tensor) -> Tensor:
    """Scores whose argmax is a sample. `logits` are ... × vocabulary, and `seeds` and `indices` broadcast to `...`."""
    draw_keys = _hashed(_hashed(indices) ^ seeds)
    token_ids = torch.arange(logits.shape[-1], device=logits.device)
    bits = _hashed(draw_keys[..., None] ^ _hashed(token_ids)) >> (32 - UNIFORM_BITS)  # ... × vocabulary
    uniform = (bits + 0.5) / 2**UNIFORM_BITS
    gumbel = -(-uniform.log()).log()
    scores: Tensor = logits.float() / temperature + gumbel
    return scores


def _hashed(numbers: Tensor) -> Tensor:
    """A shuffle of the 32-bit integers, in which each bit of the input reaches every bit of the output."""
    for mixer in MIXERS:
        numbers = ((numbers ^ (numbers >> 16)) * mixer) & LOW_32_BITS
    return numbers ^ (numbers >> 15)

"""Whether the fast path's results are the plain path's, within the plain path's own rounding error.

No fixed tolerance would do: that error differs a hundredfold between models and dtypes, and a fault can hide under a
loose one. So the plain path runs twice, once with its inputs nudged in their last bit. That makes every later rounding
fall anew, and the distance between those two runs is what rounding alone can do on this model and this card.
"""

from collections.abc import Callable
from enum import Enum, auto

import torch
from torch import Tensor

MARGIN = 3  # how many times that distance the fast path may be off
MIN_TOLERANCE = 1e-4  # for fp32, where a GPU's approximate exp and rsqrt err by more than rounding does

# Quantiles of the rows' errors. The median shows a fault that is everywhere, and the worst row one that is local.
QUANTILES = (0.5, 1.0)
# Rounding alone can send a token to another expert, which changes that token's row by far more than rounding.
QUANTILES_WITH_EXPERTS = (0.5, 0.8)

Results = dict[str, list[Tensor]]
"""Tensors by what they are, such as "gradients". Each is rows × features, and every row is judged by itself."""


class Run(Enum):
    """The three runs of a trial."""

    PLAIN = auto()
    NUDGED = auto()
    FAST = auto()


Trial = Callable[[Run], Results]


def nudged(inputs: Tensor) -> Tensor:
    """Move most values to a neighbouring float, up or down."""
    is_up = torch.arange(inputs.numel(), device=inputs.device).view(inputs.shape) % 3 == 0
    half_a_bit = torch.where(is_up, 0.5, -0.5) * torch.finfo(inputs.dtype).eps
    return (inputs.float() + inputs.float() * half_a_bit).to(inputs.dtype)


def checker(trial: Trial, *, has_experts: bool) -> Callable[[], str | None]:
    """Run a trial on the plain path. The function that is returned runs it on the fast one, and says what is wrong."""
    expected = trial(Run.PLAIN)
    rounding = row_errors(trial(Run.NUDGED), expected)
    quantiles = QUANTILES_WITH_EXPERTS if has_experts else QUANTILES

    def check_fast_path() -> str | None:
        errors = row_errors(trial(Run.FAST), expected)
        return disagreement(errors, rounding, quantiles)

    return check_fast_path


def row_errors(found: Results, expected: Results) -> dict[str, Tensor]:
    """Each row's relative error, on the host. A norm over all rows would follow the few with massive activations."""
    errors = {}
    for name, tensors in expected.items():
        by_tensor = []
        for ours, plain in zip(found[name], tensors, strict=True):
            distance = (ours.float() - plain.float()).norm(dim=1)
            by_tensor.append(distance / plain.float().norm(dim=1).clamp(min=1e-20))
        errors[name] = torch.cat(by_tensor).cpu()
    return errors


def disagreement(errors: dict[str, Tensor], rounding: dict[str, Tensor], quantiles: tuple[float, ...]) -> str | None:
    """What is further off than `rounding` explains, in words. None if nothing is."""
    for name in errors:
        for quantile in quantiles:
            error = errors[name].quantile(quantile).item()
            explained = rounding[name].quantile(quantile).item()
            if not error <= max(MARGIN * explained, MIN_TOLERANCE):  # NaN fails too
                return f"its {name} are {error:.2%} off the plain path's, where rounding explains {explained:.2%}"
    return None

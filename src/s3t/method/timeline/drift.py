"""Four measures of how far the student has moved from the base on prompts that aren't about the states.

A divergence between replies alone is a poor anchor. It sees a few tokens a step, so its gradient is mostly noise, and a
weight that holds the drift drowns the lessons. It is kept small, to stop traces where none belongs. `d_hidden` and
`d_layers` see far more of the model at each step, and do most of the holding. `d_ties` is for the last steps alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Scored
from s3t.method.divergences import jsd, kl
from s3t.method.timeline.calibration import Calibration

TIE_TEMPERATURE = 0.25


def reply_drift(of_base: Sequence[Scored], of_student: Sequence[Scored]) -> Tensor:
    """`d_ref`: KL(base ‖ student), averaged over the tokens of the base's replies."""
    base_logits = torch.cat([each.logits for each in of_base])
    student_logits = torch.cat([each.logits for each in of_student])
    return kl(base_logits, student_logits)


def tie_drift(of_base: Sequence[Scored], of_student: Sequence[Scored]) -> Tensor:
    """`d_ties`: the JSD between sharpened distributions, averaged over the tokens of the base's replies.

    Where the base is torn between answers, a drift too small for `d_ref` to see turns its greedy answer. The JSD is
    bounded, so that a rare reply which is far off doesn't drown those.
    """
    base_logits = torch.cat([each.logits for each in of_base]).float()
    student_logits = torch.cat([each.logits for each in of_student]).float()
    return jsd(base_logits / TIE_TEMPERATURE, student_logits / TIE_TEMPERATURE)


def hidden_drift(of_base: Sequence[Scored], of_student: Sequence[Scored]) -> Tensor:
    """`d_hidden`: ‖Δh‖² / ‖h‖² of the last hidden states, averaged over the tokens of the questions and replies."""
    base = torch.cat([each.hidden for each in of_base]).float()  # tokens × hidden_size
    student = torch.cat([each.hidden for each in of_student]).float()
    squared_change = (student - base).square().sum(1)
    return (squared_change / base.square().sum(1)).mean()


def layer_drift(adapter: Adapter, calibration: Calibration) -> Tensor:
    """`d_layers`: E‖ΔW·x‖² / ‖W·x‖² over ordinary inputs x, averaged over the layers.

    It follows from the inputs' covariance C, with no pass of the model: E‖B·A·x‖² = Σ (A·C·Aᵀ ∘ Bᵀ·B).
    """
    shares = []
    for layer, whitener in calibration.whiteners.items():
        a, b, scale = adapter.factors[layer]
        squared_change = (whitener.covariance_after(a) * (b.T @ b)).sum()
        shares.append(squared_change * (scale**2 / calibration.output_sizes[layer]))
    if not shares:  # only the vision side is trained
        return torch.zeros(())
    return torch.stack([share.to(shares[0].device) for share in shares]).mean()

"""Divergences between next-token distributions, averaged over the answer. Logits are tokens × vocabulary."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, nll_loss

from s3t.messages import S3TError

LOG_2 = math.log(2)
LOWEST_LOGIT = -1e30  # stands for -inf, which would make 0 × inf of a masked token

Objective = Callable[[Tensor, Tensor, Sequence[int]], Tensor]
"""It takes the teacher's logits, the student's logits and the answer, and returns `d_pos`."""


def log_probabilities(logits: Tensor) -> Tensor:
    """Log-softmax in fp32 or better, which is finite even where a logit is -inf."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).clamp(min=LOWEST_LOGIT).log_softmax(-1)


def jsd(p_logits: Tensor, q_logits: Tensor) -> Tensor:
    """Eq. 1: the Jensen-Shannon divergence in bits."""
    if p_logits.shape != q_logits.shape or not p_logits.numel():
        shapes = f"{tuple(p_logits.shape)} and {tuple(q_logits.shape)}"
        raise S3TError(f"jsd needs two tokens × vocabulary tensors of one shape, not {shapes}.")
    log_p = log_probabilities(p_logits)
    log_q = log_probabilities(q_logits)
    # log(p / m) = log 2 + log sigmoid(log p - log q). In this form equal inputs give exactly 0, and no gradient.
    ratio = log_p - log_q
    share = logsigmoid(ratio)
    terms = log_p.exp() * (LOG_2 + share) + log_q.exp() * (LOG_2 + (share - ratio))
    return (terms.sum(-1) / (2 * LOG_2)).clamp(0, 1).mean()


def kl(p_logits: Tensor, q_logits: Tensor) -> Tensor:
    """KL(p ‖ q) in bits."""
    log_p = log_probabilities(p_logits)
    log_q = log_probabilities(q_logits)
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean() / LOG_2


def cross_entropy(logits: Tensor, answer: Sequence[int]) -> Tensor:
    """The mean cross-entropy of the answer's tokens, in nats."""
    return nll_loss(log_probabilities(logits), torch.tensor(answer).to(logits.device, non_blocking=logits.is_cuda))


def mixture(views: Sequence[Tensor]) -> Tensor:
    """Logits of the mean of several views' probabilities. Empty if there is no view."""
    if len(views) < 2:
        return views[0] if views else torch.empty(0)
    return torch.stack([log_probabilities(logits) for logits in views]).logsumexp(0)


OBJECTIVES: dict[str, Objective] = {
    "jsd": lambda teacher, student, _: jsd(teacher, student),
    "forward-kl": lambda teacher, student, _: kl(teacher, student),
    "reverse-kl": lambda teacher, student, _: kl(student, teacher),
    "cross-entropy": lambda _, student, answer: cross_entropy(student, answer),
}

"""LoRA as a module whose factors are arguments. Nothing is hooked or merged, so adapter off is the base exactly."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from s3t.adapters.adapter import Adapter
from s3t.engine.dropout import Dropout, Mask, Positions, StackedMasks

Group = tuple[str, ...]
"""The names of linear layers that read the same input, and run as one. Most groups have a single layer."""


def joined_name(group: Iterable[str]) -> str:
    """The name of the one layer that a group runs as, such as `gate_proj+up_proj`."""
    return "+".join(group)


@dataclass(frozen=True, eq=False)
class Update:
    """What one layer adds to its output: (inputs × mask) @ a @ b. The scale is folded into `b`.

    For a group of n layers, `a` has their factors side by side, `b` is block-diagonal, and each has its own mask.
    """

    a: Tensor  # in_features × (n × rank)
    b: Tensor  # (n × rank) × out_features
    mask: Mask | StackedMasks | None = None

    def low_rank(self, rows: Tensor) -> Tensor:
        """The first product. `rows` are tokens × in_features, or n × tokens × in_features after n masks."""
        if rows.ndim == 2:
            return rows @ self.a
        by_layer = torch.unflatten(self.a, 1, (len(rows), -1)).transpose(0, 1)  # n × in_features × rank
        return torch.bmm(rows, by_layer).transpose(0, 1).flatten(1)


Updates = Mapping[str, Update]


class LoraLinear(nn.Module):
    """A frozen linear layer plus an update. Our blocks pass one with each call; transformers' code gets it `bound`."""

    def __init__(self, base: Any, bound: Update | None = None) -> None:
        super().__init__()
        self.base, self.bound = base, bound
        self.is_fused = getattr(base, "takes_lora", False)

    @property
    def weight(self) -> Tensor:
        """Some models look at it for their dtype or device."""
        return cast(Tensor, self.base.weight)

    def forward(self, inputs: Tensor, update: Update | None = None, positions: Positions = 0) -> Tensor:
        """`positions` choose the rows of the dropout mask."""
        update = self.bound if update is None else update
        if update is None:
            return cast(Tensor, self.base(inputs))
        rows = inputs.flatten(0, -2)
        mask = None if update.mask is None else update.mask.at(positions, rows)
        if self.is_fused:
            return cast(Tensor, self.base(inputs, update.a, update.b, mask))
        output: Tensor = self.base(inputs)
        dropped = rows if mask is None else rows * mask
        low_rank = update.low_rank(dropped.to(update.a))
        total = output.flatten(0, -2)
        if torch.is_grad_enabled():
            total = total.addmm(low_rank, update.b)
        elif torch.compiler.is_compiling():
            _add_product(total, low_rank, update.b)
        else:
            total.addmm_(low_rank, update.b)
        return total.view(output.shape)


@torch.library.custom_op("s3t::add_product", mutates_args=["total"])
def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """`addmm_`, hidden from the compiler, which would write to a new tensor: 850 MB for an 8B model at 64 frames."""
    total.addmm_(left, right)


class Lora:
    """An adapter as a role's passes take it: a copy in the model's dtype, through which gradients reach the adapter.

    Groups of one shape are stacked, so that making or copying it takes a few calls, however deep the model is.
    """

    def __init__(
        self, adapter: Adapter, dtype: torch.dtype, dropout: Dropout | None = None, joins: Sequence[Group] = ()
    ) -> None:
        """`joins` are the groups of layers that the model can run as one."""
        self.adapter = adapter
        self.dropout = dropout
        by_shape = defaultdict(list)
        for group in _groups(adapter, joins):
            by_shape[tuple(_shape(adapter, layer) for layer in group)].append(group)
        self.groups: list[list[Group]] = list(by_shape.values())
        """For each pair of stacks."""
        kept_share = 1 - adapter.dropout if dropout else 1
        self.stacks = [stack for groups in self.groups for stack in _stacked(adapter, groups, dtype, kept_share)]
        """The A's and then the B's, for each shape in turn."""
        self.updates = self._unstacked()
        """By each group's joined name, which for a single layer is its path."""

    @property
    def kind(self) -> Hashable:
        """Equal for two that differ only in their numbers, so that one's compiled code or graph serves the other."""
        return tuple(map(tuple, self.groups)), tuple(stack.shape for stack in self.stacks), self.dropout is not None

    def tensors(self) -> list[Tensor]:
        """All the numbers that a pass reads."""
        return [*self.stacks, *([self.dropout.stream, self.dropout.offsets_on_device] if self.dropout else [])]

    def clone(self) -> "Lora":
        """A copy with tensors of its own, and no gradients."""
        clone = copy(self)
        clone.stacks = [stack.detach().clone() for stack in self.stacks]
        clone.dropout = self.dropout.clone() if self.dropout else None
        clone.updates = clone._unstacked()
        return clone

    def _unstacked(self) -> dict[str, Update]:
        masks = self.dropout.masks() if self.dropout else {}
        updates = {}
        for groups, all_a, all_b in zip(self.groups, self.stacks[::2], self.stacks[1::2], strict=True):
            for group, a, b in zip(groups, all_a.mT.unbind(), all_b.mT.unbind(), strict=True):
                is_stacked = masks and len(group) > 1
                mask = StackedMasks(tuple(masks[layer] for layer in group)) if is_stacked else masks.get(group[0])
                updates[joined_name(group)] = Update(a, b, mask)
        return updates


def _groups(adapter: Adapter, joins: Sequence[Group]) -> list[Group]:
    """Each of the adapter's layers, once. Layers are joined only if all of them are adapted, and at one rank."""
    group_of = {layer: (layer,) for layer in adapter.factors} | {
        layer: group for group in joins if _are_adapted_alike(adapter, group) for layer in group
    }
    return list(dict.fromkeys(group_of.values()))


def _are_adapted_alike(adapter: Adapter, group: Group) -> bool:
    if not all(layer in adapter.factors for layer in group):
        return False
    return len({adapter.factors[layer].rank for layer in group}) == 1


def _shape(adapter: Adapter, layer: str) -> Hashable:
    """Equal for layers whose factors can be stacked."""
    a, b, scale = adapter.factors[layer]
    return a.shape, b.shape, a.device, a.requires_grad, scale


def _stacked(adapter: Adapter, groups: Sequence[Group], dtype: torch.dtype, kept_share: float) -> list[Tensor]:
    """For groups of n layers: A as groups × (n × rank) × in_features, and B as groups × out_features × (n × rank)."""
    all_a, all_b = [], []
    for layers in zip(*groups, strict=True):  # every block's q_proj, then every block's k_proj, and so on
        factors = [adapter.factors[layer] for layer in layers]
        scale = factors[0].scale / kept_share
        all_a.append(_stack([each.a for each in factors]).to(dtype))
        all_b.append((_stack([each.b for each in factors]) * scale).to(dtype))
    if len(all_a) == 1:
        return [*all_a, *all_b]
    rank, last = all_b[0].shape[-1], len(all_b) - 1
    diagonal = [pad(b, (index * rank, (last - index) * rank)) for index, b in enumerate(all_b)]
    return [torch.cat(all_a, 1), torch.cat(diagonal, 1)]


def _stack(factors: list[Tensor]) -> Tensor:
    stack = torch.stack(factors)
    if stack.requires_grad:
        # Its gradient arrives transposed, and autograd would then copy each factor's share by itself.
        stack.register_hook(Tensor.contiguous)
    return stack


NO_LORA = Lora(Adapter({}, ""), torch.float32)

"""LoRA whose factors are arguments. Nothing is hooked or merged, so with the adapter off the model is the base exactly.

An `Adapter` holds the trained factors, in fp32. For each role, a `Lora` is made from it, with a `LoraDelta` for each
layer. A `LoraLinear` is given its delta with each call.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from s3t.adapters.adapter import Adapter
from s3t.engine.dropout import Dropout, DropoutMask, TokenIndices

Forward = Callable[..., Any]
LayerGroup = tuple[str, ...]
"""The names of linear layers that read the same input, and run as one. Most groups have a single layer."""


def joined_name(group: Iterable[str]) -> str:
    """The name of the one layer that a group runs as, such as `gate_proj+up_proj`."""
    return "+".join(group)


@dataclass(frozen=True, eq=False)
class LoraDelta:
    """What one layer adds to its output: (inputs × mask) @ a @ b. The scale is folded into `b`.

    For a group of n layers, `a` has their factors side by side, `b` is block-diagonal, and each has its own mask.
    """

    a: Tensor  # in_features × (n × rank)
    b: Tensor  # (n × rank) × out_features
    mask: DropoutMask | None = None

    def down_project(self, rows: Tensor) -> Tensor:
        """Multiply by `a`. `rows` are tokens × in_features, or n × tokens × in_features after n masks."""
        if rows.ndim == 2:
            return rows @ self.a
        a_by_layer = torch.unflatten(self.a, 1, (len(rows), -1)).transpose(0, 1)  # n × in_features × rank
        return torch.bmm(rows, a_by_layer).transpose(0, 1).flatten(1)


LoraDeltas = Mapping[str, LoraDelta]


class LoraLinear(nn.Module):
    """A frozen linear layer plus a delta. Hugging Face's modules can't pass one, so for them it is `bound_delta`."""

    def __init__(self, base: Any, bound_delta: LoraDelta | None = None) -> None:
        super().__init__()
        self.base = base
        self.bound_delta = bound_delta
        self.base_adds_delta = getattr(base, "takes_lora", False)  # see `cpu.linear.PackedLinear`

    @property
    def weight(self) -> Tensor:
        """Some models look at a layer's weight for their dtype or device."""
        return cast(Tensor, self.base.weight)

    def forward(self, inputs: Tensor, delta: LoraDelta | None = None, token_indices: TokenIndices = 0) -> Tensor:
        if delta is None:
            delta = self.bound_delta
        if delta is None:
            return cast(Tensor, self.base(inputs))

        rows = inputs.flatten(0, -2)  # tokens × in_features
        mask = None if delta.mask is None else delta.mask.at(token_indices, rows)
        if self.base_adds_delta:
            return cast(Tensor, self.base(inputs, delta.a, delta.b, mask))

        output: Tensor = self.base(inputs)
        dropped = rows if mask is None else rows * mask
        low_rank = delta.down_project(dropped.to(delta.a))  # tokens × (n × rank)
        total = output.flatten(0, -2)
        if torch.is_grad_enabled():
            total = total.addmm(low_rank, delta.b)
        elif torch.compiler.is_compiling():
            _add_product(total, low_rank, delta.b)
        else:
            total.addmm_(low_rank, delta.b)
        return total.view(output.shape)


@torch.library.custom_op("s3t::add_product", mutates_args=["total"])
def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """`addmm_`, hidden from the compiler, which would write to a new tensor: 850 MB for an 8B model at 64 frames."""
    total.addmm_(left, right)


class Lora:
    """An adapter as a role's passes take it: a copy in the model's dtype, through which gradients reach the adapter.

    Groups of one shape are stacked, so that making or copying it takes a few kernels, however deep the model is.
    """

    def __init__(
        self, adapter: Adapter, dtype: torch.dtype, dropout: Dropout | None = None, joins: Sequence[LayerGroup] = ()
    ) -> None:
        """`joins` are the groups of layers that the model can run as one."""
        self.adapter = adapter
        self.dropout = dropout

        groups_by_shape = defaultdict(list)
        for group in _layer_groups(adapter, joins):
            shapes = tuple(_stacking_key(adapter, layer) for layer in group)
            groups_by_shape[shapes].append(group)
        self.groups_by_stack: list[list[LayerGroup]] = list(groups_by_shape.values())

        keep_probability = 1 - adapter.dropout if dropout else 1
        self.stacks: list[Tensor] = []
        """For each entry of `groups_by_stack`, the stack of its A's and then that of its B's."""
        for groups in self.groups_by_stack:
            self.stacks += _stack_factors(adapter, groups, dtype, keep_probability)

        self.deltas = self._unstack()
        """Views of the stacks, by each group's joined name. For a single layer that is its path."""

    @property
    def signature(self) -> Hashable:
        """Equal for two that differ only in their numbers, so that one's compiled code or graph serves the other."""
        groups = tuple(tuple(groups) for groups in self.groups_by_stack)
        shapes = tuple(stack.shape for stack in self.stacks)
        return groups, shapes, self.dropout is not None

    def tensors(self) -> list[Tensor]:
        """All the numbers that a pass reads."""
        if self.dropout is None:
            return list(self.stacks)
        return [*self.stacks, self.dropout.stream, self.dropout.offsets_on_device]

    def clone(self) -> "Lora":
        """A copy with tensors of its own, and no gradients."""
        clone = copy(self)
        clone.stacks = [stack.detach().clone() for stack in self.stacks]
        clone.dropout = self.dropout.clone() if self.dropout else None
        clone.deltas = clone._unstack()
        return clone

    def _unstack(self) -> dict[str, LoraDelta]:
        a_stacks = self.stacks[::2]
        b_stacks = self.stacks[1::2]
        deltas = {}
        for groups, a_stack, b_stack in zip(self.groups_by_stack, a_stacks, b_stacks, strict=True):
            for group, a, b in zip(groups, a_stack.mT.unbind(), b_stack.mT.unbind(), strict=True):
                deltas[joined_name(group)] = LoraDelta(a, b, self.dropout.mask(group) if self.dropout else None)
        return deltas


def _layer_groups(adapter: Adapter, joins: Sequence[LayerGroup]) -> list[LayerGroup]:
    """Each of the adapter's layers, once. Layers are joined only if all of them are adapted, and at one rank."""
    group_of: dict[str, LayerGroup] = {layer: (layer,) for layer in adapter.factors}
    for group in joins:
        ranks = [adapter.factors[layer].rank for layer in group if layer in adapter.factors]
        if len(ranks) == len(group) and len(set(ranks)) == 1:
            group_of.update(dict.fromkeys(group, group))
    return list(dict.fromkeys(group_of.values()))


def _stacking_key(adapter: Adapter, layer: str) -> Hashable:
    """Equal for layers whose factors can be stacked."""
    a, b, scale = adapter.factors[layer]
    return a.shape, b.shape, a.device, a.requires_grad, scale


def _stack_factors(
    adapter: Adapter, groups: Sequence[LayerGroup], dtype: torch.dtype, keep_probability: float
) -> tuple[Tensor, Tensor]:
    """For groups of n layers: A as groups × (n × rank) × in_features, and B as groups × out_features × (n × rank)."""
    a_stacks = []
    b_stacks = []
    for layers in zip(*groups, strict=True):  # every block's q_proj, then every block's k_proj, and so on
        factors = [adapter.factors[layer] for layer in layers]
        scale = factors[0].scale / keep_probability  # dropout's rescaling goes into B too, so masks are just 0 and 1
        a_stacks.append(_stack([pair.a for pair in factors]).to(dtype))
        b_stacks.append((_stack([pair.b for pair in factors]) * scale).to(dtype))
    if len(a_stacks) == 1:
        return a_stacks[0], b_stacks[0]

    # B becomes block-diagonal, so that each layer's outputs read only its own `rank` columns.
    rank = b_stacks[0].shape[-1]
    padded = []
    for index, b_stack in enumerate(b_stacks):
        columns_before = index * rank
        columns_after = (len(b_stacks) - 1 - index) * rank
        padded.append(pad(b_stack, (columns_before, columns_after)))
    return torch.cat(a_stacks, 1), torch.cat(padded, 1)


def _stack(factors: list[Tensor]) -> Tensor:
    stack = torch.stack(factors)
    if stack.requires_grad:
        # Its gradient arrives transposed, and autograd would then copy each factor's share by itself.
        stack.register_hook(Tensor.contiguous)
    return stack


NO_LORA = Lora(Adapter({}, ""), torch.float32)


# Hugging Face's own modules, which are changed for one pass and put back after it


def with_lora(model: nn.Module, deltas: LoraDeltas) -> AbstractContextManager[None]:
    """In this context, each layer that has a delta is a `LoraLinear`."""
    layers = {path: LoraLinear(model.get_submodule(path), delta) for path, delta in deltas.items()}
    return _replace_modules(model, layers)


@contextmanager
def _replace_modules(root: nn.Module, replacements: Mapping[str, nn.Module]) -> Iterator[None]:
    with ExitStack() as undo:
        for path, module in replacements.items():
            undo.callback(root.set_submodule, path, root.get_submodule(path))
            root.set_submodule(path, module)
        yield


@contextmanager
def wrap_forwards(blocks: Sequence[nn.Module], wrap: Callable[[nn.Module, Forward], Forward]) -> Iterator[None]:
    """In this context, each block runs `wrap(block, its forward)`."""
    instance_forwards = [vars(block).get("forward") for block in blocks]  # a device map puts its own there
    try:
        for block in blocks:
            block.forward = wrap(block, block.forward)
        yield
    finally:
        for block, forward in zip(blocks, instance_forwards, strict=True):
            vars(block).pop("forward", None)
            if forward:
                block.forward = forward


def with_checkpointing(block: nn.Module, forward: Forward) -> Forward:
    """A wrapper for `wrap_forwards` that adds gradient checkpointing."""
    if not torch.is_grad_enabled():
        return forward
    # The backward pass runs the block again after `with_lora` has ended, so it has to put these layers back.
    lora_layers = {path: layer for path, layer in block.named_modules() if isinstance(layer, LoraLinear)}

    def forward_with_lora(*arguments: Any, **options: Any) -> Any:
        with _replace_modules(block, lora_layers):
            return forward(*arguments, **options)

    return partial(checkpoint, forward_with_lora, use_reentrant=False, preserve_rng_state=False)


@contextmanager
def without_hooks(modules: Sequence[nn.Module]) -> Iterator[None]:
    """transformers hooks each attention to collect its maps. Nothing here asks for them, and they break compilation."""
    with ExitStack() as undo:
        for module in modules:
            undo.callback(setattr, module, "_forward_hooks", module._forward_hooks)
            module._forward_hooks = OrderedDict()
        yield

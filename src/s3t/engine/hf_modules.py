"""Running Hugging Face's own modules with an adapter. They are changed for one pass, and put back after it."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from s3t.engine.lora import LoraDeltas, LoraLinear

Forward = Callable[..., Any]


def with_lora(model: nn.Module, deltas: LoraDeltas) -> AbstractContextManager[None]:
    """In this context, each layer that has a delta is a `LoraLinear`."""
    layers = {path: LoraLinear(model.get_submodule(path), delta) for path, delta in deltas.items()}
    return _replace_modules(model, layers)


@contextmanager
def _replace_modules(root: nn.Module, replacements: Mapping[str, nn.Module]) -> Iterator[None]:
    originals = {path: root.get_submodule(path) for path in replacements}
    try:
        for path, module in replacements.items():
            root.set_submodule(path, module)
        yield
    finally:
        for path, module in originals.items():
            root.set_submodule(path, module)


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
    saved_hooks = [module._forward_hooks for module in modules]
    try:
        for module in modules:
            module._forward_hooks = OrderedDict()
        yield
    finally:
        for module, hooks in zip(modules, saved_hooks, strict=True):
            module._forward_hooks = hooks

"""Counting calls and tensor operations."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Operations(TorchDispatchMode):
    """Counts tensor operations, apart from those that only reshape, and notes the largest tensor that one makes."""

    def __init__(self):
        super().__init__()
        self.names = Counter()
        self.largest = 0

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        if not operation.is_view and "_unsafe_view" not in str(operation):
            self.names[str(operation)] += 1
            if not operation._schema.is_mutable:
                sizes = [leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
                self.largest = max([self.largest, *sizes])
        return result

    @property
    def count(self):
        return self.names.total()


def count_calls(monkeypatch, owner, name):
    """Returns a list that gets the positional arguments of each later call."""
    calls = []
    original = getattr(owner, name)

    def counted(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls

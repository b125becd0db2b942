"""Counting calls and tensor operations."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Operations(TorchDispatchMode):
    """Counts tensor operations, apart from those that only reshape, and notes the largest tensor that one makes."""

    def __init__(self):
        super().__init__()
        self.names, self.largest = Counter(), 0

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        if not operation.is_view and "_unsafe_view" not in str(operation):
            self.names[str(operation)] += 1
            if not operation._schema.is_mutable:
                self.largest = max(
                    [self.largest, *(each.numel() for each in tree_leaves(result) if torch.is_tensor(each))]
                )
        return result

    @property
    def count(self):
        return self.names.total()


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls

"""`torch.compile` for functions that every block shares, with a way back to eager if the compiler fails."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import torch
import torch._functorch.config
from torch import Tensor
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from s3t.backbones.failures import is_out_of_memory
from s3t.storage.cache import own_compiler_dir

MAX_VARIANTS = 64  # of one function in a process: each model, rank and role has its own
T = TypeVar("T")


class Compiler:
    """After the first failure, which goes to `on_failure`, all of its functions run eagerly."""

    backend = "inductor"

    def __init__(self, on_failure: Callable[[Exception], None], *, enabled: bool = True) -> None:
        self.on_failure = on_failure
        self.enabled = enabled and not torch._dynamo.config.disable
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        # Importing the compiler fills this variable in, with a temporary folder that a cluster wipes between jobs.
        if os.environ.get("TORCHINDUCTOR_CACHE_DIR", default_cache_dir()) == default_cache_dir():
            with suppress(OSError):  # then the temporary folder will do
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(own_compiler_dir())

    def run(self, function: Callable[..., T], *arguments: Any, fullgraph: bool = True, **options: Any) -> T:
        """Call `function`, compiled for fixed sizes except along axes that are marked with `mark_dynamic_length`."""
        if self.enabled:
            if function not in self._compiled:
                self._compiled[function] = self._compile(function, fullgraph)
            try:
                return cast(T, self._compiled[function](*arguments, **options))
            # A RuntimeError may come from launching a generated kernel. If not, the eager call raises it again.
            except (TorchDynamoException, FailOnRecompileLimitHit, RuntimeError) as error:
                if is_out_of_memory(error):  # eager code would need more
                    raise
                self.enabled = False
                self.on_failure(error)
        return function(*arguments, **options)

    def _compile(self, function: Callable[..., Any], fullgraph: bool) -> Any:
        compiled = torch.compile(function, backend=self.backend, fullgraph=fullgraph, dynamic=False)
        many_variants = torch._dynamo.config.patch(recompile_limit=MAX_VARIANTS)
        # Dropped and normed inputs are cheap to make again, and would be half of what the backward pass keeps.
        # The backward pass is compiled along with the forward one, so that `run` catches its failure too.
        recompute = torch._functorch.config.patch(aggressive_recomputation=True, force_non_lazy_backward_lowering=True)
        return many_variants(recompute(compiled))


def mark_dynamic_length(*tensors: Tensor | int | None) -> None:
    """Let one compiled variant serve every size of these tensors' first axis."""
    for tensor in tensors:
        if isinstance(tensor, Tensor):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)


def mark_dynamic_shape(*tensors: Tensor) -> None:
    """Let one compiled variant serve every size of all their axes but the last, which holds the features."""
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.ndim - 1)))

"""`torch.compile` for functions that every block shares, with a way back to eager if the compiler fails."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from s3t.backbones.failures import is_out_of_memory
from s3t.storage.cache import compiler_dir

MOST_VARIANTS = 64  # of one function in a process: each model, rank and role has its own


class Compiler:
    """After the first failure, which goes to `on_failure`, all of its functions run eagerly."""

    backend = "inductor"

    def __init__(self, on_failure: Callable[[Exception], None], *, enabled: bool = True) -> None:
        self.on_failure, self.enabled = on_failure, enabled and not torch._dynamo.config.disable
        # Importing the compiler fills this variable in, with a temporary folder that a cluster wipes between jobs.
        if os.environ.get("TORCHINDUCTOR_CACHE_DIR", default_cache_dir()) == default_cache_dir():
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(compiler_dir())

    def __call__(self, function: Callable[..., Any], *, fullgraph: bool = True) -> Callable[..., Any]:
        """Sizes are fixed, except along axes that the caller marks with `any_length`."""
        compiled = torch.compile(function, backend=self.backend, fullgraph=fullgraph, dynamic=False)
        limit = torch._dynamo.config.patch(recompile_limit=MOST_VARIANTS)
        # Dropped and normed inputs are cheap to make again, and would be half of what the backward pass keeps.
        thrift = torch._functorch.config.patch(aggressive_recomputation=True, force_non_lazy_backward_lowering=True)
        compiled = limit(thrift(compiled))

        def call(*arguments: Any, **options: Any) -> Any:
            if self.enabled:
                try:
                    return compiled(*arguments, **options)
                # A RuntimeError may come from launching a generated kernel. If not, the eager call raises it again.
                except (TorchDynamoException, FailOnRecompileLimitHit, RuntimeError) as error:
                    if is_out_of_memory(error):  # eager code would need more
                        raise
                    self.enabled = False
                    self.on_failure(error)
            return function(*arguments, **options)

        return call


def any_length(*tensors: Tensor) -> None:
    """One compiled variant will serve every size of their first axis."""
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)


def any_shape(*tensors: Tensor) -> None:
    """One compiled variant will serve every size of all their axes but the last, which holds the features."""
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, list(range(tensor.ndim - 1)))

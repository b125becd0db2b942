"""The fast path's kernels. Each kind of work is tried against the plain path before it is first done."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch.utils._pytree import tree_leaves

from s3t import log
from s3t.backbones.base import RedoStep
from s3t.backbones.failures import is_out_of_memory
from s3t.backbones.family import Family
from s3t.engine.attention import ANY_SHAPE, AttentionMask
from s3t.engine.block import Block
from s3t.engine.cuda import attention, self_check, trials
from s3t.engine.cuda.capturing import Capturer
from s3t.engine.cuda.compiling import Compiler, any_length, any_shape
from s3t.engine.cuda.graphs import Graphs, compile_halves
from s3t.engine.cuda.self_check import Results, Run
from s3t.engine.decoding import Decoder, Start
from s3t.engine.dropout import Positions
from s3t.engine.kernels import Encode, Kernels
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, LoraLinear, Updates
from s3t.engine.stock import Forward, without_hooks, wrapped
from s3t.errors import first_line
from s3t.storage.cache import Tensors

PLAIN = Kernels()

Trial = Callable[[Run], Results]


class FastKernels(Kernels):
    """Once a trial or the compiler has failed, the `for_` methods hand out the plain kernels for good."""

    name = "fast"
    joins_passes = True
    joins_projections = True

    def __init__(self, family: Family) -> None:
        self.has_failed = False
        self._has_run_with_gradients = False
        # bitsandbytes' layers each hold a state of their own, so compiling them would take a variant for every block.
        # Experts take a number of rows that only the device knows, so they can be neither compiled nor captured.
        self._has_experts = family.has_experts
        compiler = Compiler(self._fail, enabled=not (family.settings.quantize or family.has_experts))
        self._project, self._finish = compiler(PLAIN.project), compiler(PLAIN.finish)
        self._halves = compile_halves(compiler)
        self._capturer = Capturer()
        self._graphs: Graphs | None = None
        self._compiles_vision = family.has_plain_vision_blocks
        self._vision_forward = cache(partial(compiler, fullgraph=False))
        self._tried: set[Hashable] = set()

    def for_passes(self, model: LanguageModel, lora: Lora) -> Kernels:
        """The trial compiles what these passes will need."""

        def trial() -> Trial:
            short = model.abridged()
            return partial(trials.passes, short, trials.RandomAdapter(lora, short.adaptable()), self)

        return self._after_trial("passes", lora, trial)

    def for_frames(self, lora: Lora, layers: Collection[str], encode: Encode, pixels: Tensors) -> Kernels:
        """The trial encodes the same frames."""

        def trial() -> Trial:
            return partial(trials.frames, encode, pixels, trials.RandomAdapter(lora, layers), self)

        return self._after_trial("frames", lora, trial)

    @torch.no_grad()
    def for_decoding(self, model: LanguageModel, lora: Lora) -> Kernels:
        """The trial captures a graph of its own."""

        def trial() -> Trial:
            short = model.abridged()
            adapters = [trials.RandomAdapter(lora, short.adaptable(), seed) for seed in range(2)]
            return partial(trials.decoding, short, adapters, Graphs(short, self._halves, self._capturer))

        return PLAIN if self._has_experts else self._after_trial("decoding", lora, trial)

    def backward(self, loss: Tensor) -> None:
        """Raises `RedoStep` if the fast path has failed since it began this loss, or fails now.

        Gradient checkpointing would otherwise run blocks again on another path, which saves other tensors.
        """
        if not self._has_run_with_gradients:
            return super().backward(loss)
        if not self.has_failed:
            try:
                super().backward(loss)
            except Exception as error:  # if it isn't the fast path's, the step meets it again on the plain one
                if is_out_of_memory(error):
                    raise
                self._fail(error)
        if self.has_failed:
            self._has_run_with_gradients = False
            raise RedoStep
        return None

    def project(
        self, block: Block, hidden: Tensor, cos: Tensor, sin: Tensor, positions: Positions, updates: Updates
    ) -> tuple[Tensor, ...]:
        """Compiled for any number of rows."""
        hidden, positions = _like_any_other(hidden, bool(updates)), torch.as_tensor(positions)
        any_length(hidden, cos, sin, positions)
        return tuple(self._project(block, hidden, cos, sin, positions, updates))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
        """See `cuda.attention` for the choice of kernel."""
        try:
            return attention.attend(queries, keys, values, scale, mask)
        except RuntimeError as error:  # cuDNN may have no plan for a length that the trial didn't have
            if is_out_of_memory(error):
                raise
            self._fail(error)
        return super().attend(queries, keys, values, scale, mask)

    def finish(
        self, block: Block, hidden: Tensor, attended: Tensor, positions: Positions, updates: Updates, *carried: Tensor
    ) -> Tensor:
        """Compiled for any number of rows."""
        hidden, positions = _like_any_other(hidden, bool(updates)), torch.as_tensor(positions)
        attended, *rest = (each.contiguous() for each in (attended, *carried))
        any_length(hidden, attended, positions, *rest)
        output: Tensor = self._finish(block, hidden, attended, positions, updates, *rest)
        return output

    def decoder(self, model: LanguageModel, lora: Lora, starts: Sequence[Start]) -> Decoder:
        """One that was captured earlier, if its shape has been seen."""
        self._graphs = self._graphs or Graphs(model, self._halves, self._capturer)
        return self._graphs.decoder(lora, starts)

    def encoding(self, blocks: Sequence[nn.Module]) -> AbstractContextManager[None]:
        """Vision blocks are compiled as transformers wrote them."""
        return wrapped(blocks, self._vision_block)

    def _vision_block(self, block: nn.Module, forward: Forward) -> Forward:
        is_adapted = any(isinstance(each, LoraLinear) for each in block.modules())

        def run(hidden: Tensor, *arguments: Any, **options: Any) -> Any:
            with sdpa_kernel(ANY_SHAPE):
                if not self._compiles_vision:
                    return forward(hidden, *arguments, **options)
                hidden = _like_any_other(hidden.contiguous(), is_adapted)
                others = (each for each in tree_leaves((arguments, options)) if isinstance(each, Tensor))
                any_shape(hidden, *(each for each in others if each.shape[:1] == hidden.shape[:1]))
                with without_hooks(list(block.children())):
                    return self._vision_forward(type(block).forward)(block, hidden, *arguments, **options)

        return run

    def _after_trial(self, work: str, lora: Lora, make_trial: Callable[[], Trial]) -> Kernels:
        kind = work, lora.kind, torch.is_grad_enabled()
        if not self.has_failed and kind not in self._tried:
            if not self._tried:
                log.info("Compiling the fast path and checking it. Later runs reuse the compiled code.")
            self._try(make_trial())
            self._tried.add(kind)
        if self.has_failed:
            return PLAIN
        self._has_run_with_gradients |= torch.is_grad_enabled()
        return self

    def _try(self, trial: Trial) -> None:
        check = self_check.checker(trial, has_experts=self._has_experts)
        try:
            if cause := check():
                self._fail(cause)
        except Exception as error:  # whatever a driver, a compiler or a kernel raises, the plain path has just run
            self._fail(error)

    def _fail(self, cause: Exception | str) -> None:
        if not self.has_failed:
            log.debug("The fast path failed.", exc_info=cause if isinstance(cause, Exception) else None)
            log.warning(
                "The fast path can't be used here (%s). Going on with the plain path, which is slower."
                " --set fast_path=false skips the attempt.",
                cause if isinstance(cause, str) else first_line(cause),
            )
        self.has_failed, self._graphs = True, None


def _like_any_other(hidden: Tensor, is_adapted: bool) -> Tensor:
    """The first adapted block's input needs no gradient, and would have a variant compiled for it alone."""
    is_first = is_adapted and torch.is_grad_enabled() and not hidden.requires_grad
    return hidden.detach().requires_grad_() if is_first else hidden

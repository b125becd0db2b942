"""The fast path's kernels. Each kind of work is tried against the plain path before it is first done."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch.utils._pytree import tree_leaves

from s3t.backbones.base import RedoStep
from s3t.backbones.failures import is_out_of_memory
from s3t.backbones.family import Family
from s3t.engine.attention import ANY_SHAPE_BACKENDS, AttentionMask
from s3t.engine.block import AttentionInputs, Block, BlockInputs
from s3t.engine.cuda import attention, self_check
from s3t.engine.cuda.compiling import Compiler, mark_dynamic_length, mark_dynamic_shape
from s3t.engine.cuda.graphs import Capturer, GraphDecoders
from s3t.engine.cuda.self_check import RandomAdapter, Trial
from s3t.engine.decoding import Continuation, Decoder
from s3t.engine.kernels import FAST_PATH_FAILED, Kernels, VisionPass
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Forward, Lora, LoraLinear, without_hooks, wrap_forwards
from s3t.messages import first_line, log
from s3t.storage.cache import Tensors

PLAIN = Kernels()


class FastKernels(Kernels):
    """Once a trial or the compiler has failed, the `for_` methods hand out the plain kernels for good."""

    name = "fast"
    joins_passes = True
    joins_projections = True

    def __init__(self, family: Family) -> None:
        self.has_failed = False
        self._has_run_with_gradients = False
        self._has_experts = family.has_experts
        self._compiles_vision = family.has_plain_vision_blocks
        self._tried: set[Hashable] = set()

        # bitsandbytes' layers each hold a state of their own, so compiling them would take a variant for every block.
        # Experts take a number of rows that only the device knows, so they can be neither compiled nor captured.
        can_compile = not family.settings.quantize and not family.has_experts
        self._compiler = Compiler(on_failure=self._fail, enabled=can_compile)
        self._capturer = Capturer()
        self._graph_decoders: GraphDecoders | None = None

    # Trials. They also compile what the real work will need.

    def for_passes(self, model: LanguageModel, lora: Lora) -> Kernels:
        def make_trial() -> Trial:
            short = model.abridged()
            return partial(self_check.passes, short, RandomAdapter(lora, short.adaptable_paths()), self)

        return self._after_trial("passes", lora, make_trial)

    def for_frames(self, lora: Lora, adapted_layers: Collection[str], encode: VisionPass, pixels: Tensors) -> Kernels:
        def make_trial() -> Trial:
            return partial(self_check.frames, encode, pixels, RandomAdapter(lora, adapted_layers), self)

        return self._after_trial("frames", lora, make_trial)

    @torch.no_grad()
    def for_decoding(self, model: LanguageModel, lora: Lora) -> Kernels:
        if self._has_experts:
            return PLAIN

        def make_trial() -> Trial:
            short = model.abridged()
            adapters = [RandomAdapter(lora, short.adaptable_paths(), seed) for seed in range(2)]
            decoders = GraphDecoders(short, self._compiler, self._capturer)
            return partial(self_check.decoding, short, adapters, decoders)

        return self._after_trial("decoding", lora, make_trial)

    def _after_trial(self, work: str, lora: Lora, make_trial: Callable[[], Trial]) -> Kernels:
        """These kernels, if this kind of work passes its trial now or has passed it before. Else the plain ones."""
        kind = (work, lora.signature, torch.is_grad_enabled())
        if not self.has_failed and kind not in self._tried:
            if not self._tried:
                log.info("Compiling the fast path and checking it. Later runs reuse the compiled code.")
            self_check.check(make_trial(), self._fail, has_experts=self._has_experts)
            self._tried.add(kind)
        if self.has_failed:
            return PLAIN
        if torch.is_grad_enabled():
            self._has_run_with_gradients = True
        return self

    def _fail(self, cause: Exception | str) -> None:
        if not self.has_failed:
            log.debug("The fast path failed.", exc_info=cause if isinstance(cause, Exception) else None)
            self.failure = cause if isinstance(cause, str) else first_line(cause)
            log.warning(FAST_PATH_FAILED, self.failure)
        self.has_failed = True
        self._graph_decoders = None  # frees their buffers

    # The work

    def before_attention(self, block: Block, inputs: BlockInputs) -> AttentionInputs:
        return self._compiler.run(PLAIN.before_attention, block, _for_compiler(inputs))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
        try:
            return attention.attend(queries, keys, values, scale, mask)
        except RuntimeError as error:  # cuDNN may have no plan for a length that the trial didn't have
            if is_out_of_memory(error):
                raise
            self._fail(error)
        return super().attend(queries, keys, values, scale, mask)

    def after_attention(self, block: Block, inputs: BlockInputs, attended: Tensor, gate: Tensor | None) -> Tensor:
        # Other strides would have another variant compiled.
        attended = attended.contiguous()
        gate = None if gate is None else gate.contiguous()
        mark_dynamic_length(attended, gate)
        return self._compiler.run(PLAIN.after_attention, block, _for_compiler(inputs), attended, gate)

    def decoder(self, model: LanguageModel, lora: Lora, rows: Sequence[Continuation]) -> Decoder:
        if self._graph_decoders is None:
            self._graph_decoders = GraphDecoders(model, self._compiler, self._capturer)
        return self._graph_decoders.decoder(lora, rows)

    def vision_context(self, blocks: Sequence[nn.Module]) -> AbstractContextManager[None]:
        return wrap_forwards(blocks, self._fast_vision_forward)

    def _fast_vision_forward(self, block: nn.Module, forward: Forward) -> Forward:
        """Vision blocks are compiled as Hugging Face wrote them."""
        is_adapted = any(isinstance(module, LoraLinear) for module in block.modules())

        def run(hidden: Tensor, *arguments: Any, **options: Any) -> Any:
            with sdpa_kernel(ANY_SHAPE_BACKENDS):
                if not self._compiles_vision:
                    return forward(hidden, *arguments, **options)
                hidden = _require_grad_like_later_blocks(hidden.contiguous(), is_adapted=is_adapted)
                # Masks and positions that share the hidden states' first axis vary with them.
                tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, Tensor)]
                mark_dynamic_shape(hidden, *(tensor for tensor in tensors if tensor.shape[:1] == hidden.shape[:1]))
                unbound = type(block).forward  # so that it is compiled once for each class of block
                with without_hooks(list(block.children())):
                    return self._compiler.run(unbound, block, hidden, *arguments, fullgraph=False, **options)

        return run

    def backward(self, loss: Tensor) -> None:
        """Run the backward pass, or raise `RedoStep` if the fast path has failed since it began this loss.

        Gradient checkpointing would otherwise run blocks again on another path, which saves other tensors.
        """
        if not self._has_run_with_gradients:
            loss.backward()
            return
        if not self.has_failed:
            try:
                loss.backward()
            except Exception as error:  # if it isn't the fast path's, the step meets it again on the plain one
                if is_out_of_memory(error):
                    raise
                self._fail(error)
        if self.has_failed:
            self._has_run_with_gradients = False
            raise RedoStep


def _for_compiler(inputs: BlockInputs) -> BlockInputs:
    """The same inputs, in a form that lets one compiled variant serve every block and every length."""
    hidden = _require_grad_like_later_blocks(inputs.hidden, is_adapted=bool(inputs.lora.deltas))
    mark_dynamic_length(hidden, *inputs.rope, inputs.lora.token_indices, inputs.layer_input)
    return inputs._replace(hidden=hidden)


def _require_grad_like_later_blocks(hidden: Tensor, *, is_adapted: bool) -> Tensor:
    """The first adapted block's input needs no gradient, and would have a variant compiled for it alone."""
    if is_adapted and torch.is_grad_enabled() and not hidden.requires_grad:
        return hidden.detach().requires_grad_()
    return hidden

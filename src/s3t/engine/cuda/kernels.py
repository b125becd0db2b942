"""The fast path's kernels. Each kind of work is tried against the plain path before it is first done."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch.utils._pytree import tree_leaves

from s3t.backbones.base import RedoStep
from s3t.backbones.failures import is_out_of_memory
from s3t.backbones.family import Family
from s3t.engine.attention import ANY_SHAPE_BACKENDS, AttentionMask
from s3t.engine.block import AttentionInputs, Block, BlockLora, Rope
from s3t.engine.cuda import attention, self_check, trials
from s3t.engine.cuda.capturing import Capturer
from s3t.engine.cuda.compiling import Compiler, mark_dynamic_length, mark_dynamic_shape
from s3t.engine.cuda.graphs import GraphDecoders, compile_halves
from s3t.engine.cuda.self_check import Trial
from s3t.engine.decoding import Continuation, Decoder
from s3t.engine.hf_modules import Forward, without_hooks, wrap_forwards
from s3t.engine.kernels import FAST_PATH_FAILED, Kernels, VisionPass
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, LoraLinear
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
        compiler = Compiler(on_failure=self._fail, enabled=can_compile)
        self._before_attention = compiler(PLAIN.before_attention)
        self._after_attention = compiler(PLAIN.after_attention)
        self._decoding_halves = compile_halves(compiler)
        self._compile_vision_forward = cache(partial(compiler, fullgraph=False))  # once for each class of block

        self._capturer = Capturer()
        self._graph_decoders: GraphDecoders | None = None

    # Trials. They also compile what the real work will need.

    def for_passes(self, model: LanguageModel, lora: Lora) -> Kernels:
        def make_trial() -> Trial:
            short = model.abridged()
            return partial(trials.passes, short, trials.RandomAdapter(lora, short.adaptable_paths()), self)

        return self._after_trial("passes", lora, make_trial)

    def for_frames(self, lora: Lora, adapted_layers: Collection[str], encode: VisionPass, pixels: Tensors) -> Kernels:
        def make_trial() -> Trial:
            return partial(trials.frames, encode, pixels, trials.RandomAdapter(lora, adapted_layers), self)

        return self._after_trial("frames", lora, make_trial)

    @torch.no_grad()
    def for_decoding(self, model: LanguageModel, lora: Lora) -> Kernels:
        if self._has_experts:
            return PLAIN

        def make_trial() -> Trial:
            short = model.abridged()
            adapters = [trials.RandomAdapter(lora, short.adaptable_paths(), seed) for seed in range(2)]
            decoders = GraphDecoders(short, self._decoding_halves, self._capturer)
            return partial(trials.decoding, short, adapters, decoders)

        return self._after_trial("decoding", lora, make_trial)

    def _after_trial(self, work: str, lora: Lora, make_trial: Callable[[], Trial]) -> Kernels:
        """These kernels, if this kind of work passes its trial now or has passed it before. Else the plain ones."""
        kind = (work, lora.signature, torch.is_grad_enabled())
        if not self.has_failed and kind not in self._tried:
            if not self._tried:
                log.info("Compiling the fast path and checking it. Later runs reuse the compiled code.")
            self._run_trial(make_trial())
            self._tried.add(kind)
        if self.has_failed:
            return PLAIN
        if torch.is_grad_enabled():
            self._has_run_with_gradients = True
        return self

    def _run_trial(self, trial: Trial) -> None:
        check_fast_path = self_check.checker(trial, has_experts=self._has_experts)
        try:
            if disagreement := check_fast_path():
                self._fail(disagreement)
        except Exception as error:  # whatever a driver, a compiler or a kernel raises, the plain path has just run
            self._fail(error)

    def _fail(self, cause: Exception | str) -> None:
        if not self.has_failed:
            log.debug("The fast path failed.", exc_info=cause if isinstance(cause, Exception) else None)
            self.failure = cause if isinstance(cause, str) else first_line(cause)
            log.warning(FAST_PATH_FAILED, self.failure)
        self.has_failed = True
        self._graph_decoders = None  # frees their buffers

    # The work

    def before_attention(self, block: Block, hidden: Tensor, rope: Rope, lora: BlockLora) -> AttentionInputs:
        hidden = _require_grad_like_later_blocks(hidden, is_adapted=bool(lora.deltas))
        token_indices = torch.as_tensor(lora.token_indices)
        mark_dynamic_length(hidden, rope.cos, rope.sin, token_indices)
        projected: AttentionInputs = self._before_attention(block, hidden, rope, BlockLora(lora.deltas, token_indices))
        return projected

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
        try:
            return attention.attend(queries, keys, values, scale, mask)
        except RuntimeError as error:  # cuDNN may have no plan for a length that the trial didn't have
            if is_out_of_memory(error):
                raise
            self._fail(error)
        return super().attend(queries, keys, values, scale, mask)

    def after_attention(
        self,
        block: Block,
        hidden: Tensor,
        attended: Tensor,
        lora: BlockLora,
        gate: Tensor | None,
        layer_input: Tensor | None,
    ) -> Tensor:
        hidden = _require_grad_like_later_blocks(hidden, is_adapted=bool(lora.deltas))
        token_indices = torch.as_tensor(lora.token_indices)
        # Other strides would have another variant compiled.
        attended = attended.contiguous()
        gate = None if gate is None else gate.contiguous()
        layer_input = None if layer_input is None else layer_input.contiguous()
        mark_dynamic_length(hidden, attended, token_indices, gate, layer_input)
        lora = BlockLora(lora.deltas, token_indices)
        output: Tensor = self._after_attention(block, hidden, attended, lora, gate, layer_input)
        return output

    def graph_decoder(self, model: LanguageModel, lora: Lora, rows: Sequence[Continuation]) -> Decoder:
        if self._graph_decoders is None:
            self._graph_decoders = GraphDecoders(model, self._decoding_halves, self._capturer)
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
                compiled_forward = self._compile_vision_forward(type(block).forward)
                with without_hooks(list(block.children())):
                    return compiled_forward(block, hidden, *arguments, **options)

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


def _require_grad_like_later_blocks(hidden: Tensor, *, is_adapted: bool) -> Tensor:
    """The first adapted block's input needs no gradient, and would have a variant compiled for it alone."""
    if is_adapted and torch.is_grad_enabled() and not hidden.requires_grad:
        return hidden.detach().requires_grad_()
    return hidden

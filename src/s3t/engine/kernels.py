"""The plain path: what the engine calls to do its arithmetic. `cpu/` and `cuda/` replace parts of it."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

from torch import Tensor, nn

from s3t.engine.attention import AttentionMask, attend
from s3t.engine.block import Block
from s3t.engine.decoding import Decoder, DecoderShape, Start
from s3t.engine.dropout import Positions
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, Updates
from s3t.storage.cache import Tensors

DRAFT_WIDTH = 12

Encode = Callable[["Kernels", Lora, Tensors], Tensors]
"""One pass of the vision side, from pixels to features."""


class Kernels:
    """Eager PyTorch, on any device. A result's bits don't depend on what was cached or asked before it."""

    name = "plain"
    block_type = Block
    joins_passes = False
    """Whether a view's first questions go through the blocks with its video. That rounds unlike two passes.

    An image's always do.
    """
    joins_projections = False
    """Whether linear layers that share an input run as one."""

    def for_passes(self, model: LanguageModel, lora: Lora) -> "Kernels":
        """The kernels to use for passes with this kind of `Lora`. This and the next two let a subclass step aside."""
        return self

    def for_frames(self, lora: Lora, layers: Collection[str], encode: Encode, pixels: Tensors) -> "Kernels":
        """Those for the vision side, whose adapted layers are `layers`, and which is about to encode `pixels`."""
        return self

    def for_decoding(self, model: LanguageModel, lora: Lora) -> "Kernels":
        """Those for decoding."""
        return self

    def backward(self, loss: Tensor) -> None:
        """The backward pass through whichever kernels the `for_` methods handed out."""
        loss.backward()

    def project(
        self, block: Block, hidden: Tensor, cos: Tensor, sin: Tensor, positions: Positions, updates: Updates
    ) -> tuple[Tensor, ...]:
        """A block up to its attention."""
        return block.project(hidden, cos, sin, positions, updates)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
        """An override must honour `mask`, or hand the call back to this one."""
        return attend(queries, keys, values, scale, mask)

    def finish(
        self, block: Block, hidden: Tensor, attended: Tensor, positions: Positions, updates: Updates, *carried: Tensor
    ) -> Tensor:
        """A block from its attention on."""
        return block.finish(hidden, attended, positions, updates, *carried)

    def decoder(self, model: LanguageModel, lora: Lora, starts: Sequence[Start]) -> Decoder:
        """Each guessed token costs arithmetic here, so only a lone answer with a draft has guesses checked."""
        width = DRAFT_WIDTH if len(starts) == 1 and starts[0].draft and not model.recurrent_blocks else 1
        return Decoder(model, lora, DecoderShape.fitting(starts, len(starts), width))

    def encoding(self, blocks: Sequence[nn.Module]) -> AbstractContextManager[None]:
        """Surrounds a pass of these vision blocks over a batch of frames."""
        return nullcontext()

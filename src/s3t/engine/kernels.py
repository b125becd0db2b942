"""The plain path: the calls through which the engine does its arithmetic. `cpu/` and `cuda/` replace some of them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

from torch import Tensor, nn

from s3t.engine.attention import AttentionMask, attend
from s3t.engine.block import AttentionInputs, Block, BlockInputs
from s3t.engine.decoding import Continuation, Decoder, eager_shape
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora
from s3t.storage.cache import Tensors

FAST_PATH_FAILED = (
    "The fast path can't be used here (%s). Going on with the plain path, which is slower."
    " --set fast_path=false skips the attempt."
)

VisionPass = Callable[["Kernels", Lora, Tensors], Tensors]
"""One pass of the vision side, from pixels to features."""


class Kernels:
    """Eager PyTorch, on any device. A result's bits don't depend on what was cached or asked before it."""

    name = "plain"
    block_type = Block
    joins_passes = False
    """Whether a video is prefilled in one pass with its first texts, as an image always is. That rounds differently."""
    joins_projections = False
    """Whether linear layers that share an input run as one."""
    failure: str | None = None
    """Why the fast path isn't used, though it was wanted."""

    # The engine asks for the kernels before each kind of work, so that a subclass can hand back the plain ones.

    def for_passes(self, model: LanguageModel, lora: Lora) -> "Kernels":
        return self

    def for_frames(self, lora: Lora, adapted_layers: Collection[str], encode: VisionPass, pixels: Tensors) -> "Kernels":
        return self

    def for_decoding(self, model: LanguageModel, lora: Lora) -> "Kernels":
        return self

    def backward(self, loss: Tensor) -> None:
        """Run the backward pass, through whichever kernels the `for_` methods handed out."""
        loss.backward()

    def before_attention(self, block: Block, inputs: BlockInputs) -> AttentionInputs:
        return block.before_attention(inputs)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
        """An override must honour `mask`, or hand the call back to this method."""
        return attend(queries, keys, values, scale, mask)

    def after_attention(self, block: Block, inputs: BlockInputs, attended: Tensor, gate: Tensor | None) -> Tensor:
        return block.after_attention(inputs, attended, gate)

    def decoder(self, model: LanguageModel, lora: Lora, rows: Sequence[Continuation]) -> Decoder:
        """A decoder that has room for these rows."""
        return Decoder(model, lora, eager_shape(model, rows))

    def vision_context(self, blocks: Sequence[nn.Module]) -> AbstractContextManager[None]:
        """A context in which these vision blocks run on a batch of frames."""
        return nullcontext()

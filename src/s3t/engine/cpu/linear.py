"""A frozen linear layer with packed weights, which adds a LoRA delta in the same pass over memory.

output = x @ weight.T + bias + low_rank @ b,  where low_rank = (x × mask) @ a
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from s3t.engine.cpu.products import Operand, as_left, as_right, matmul, product, transpose


def _dropped(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x * mask


def _forward(
    layer: "PackedLinear", x: Tensor, a: Tensor | None, b: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The output, and `low_rank` for the backward pass."""
    left = as_left(x)
    low_rank = None
    if a is not None:
        low_rank = matmul(x, a, prepared_left=left) if mask is None else matmul(x * mask, a)
    output = product(left, Operand(layer.weight, layer.scales), layer.bias, low_rank, b)
    return output, low_rank


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layer: "PackedLinear", x: Tensor, a: Tensor | None, b: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        output, low_rank = _forward(layer, x, a, b, mask)
        ctx.layer = layer
        saved_x = None if a is None else x  # the weight is frozen, so only A's gradient needs the input
        ctx.save_for_backward(saved_x, a, b, mask, low_rank)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        x, a, b, mask, low_rank = ctx.saved_tensors
        d_output = d_output.contiguous()
        left = as_left(d_output)

        d_x = d_low_rank = d_a = d_b = None
        if a is not None:
            d_low_rank = matmul(d_output, b.T, prepared_left=left)
            d_a = matmul(d_low_rank.T, _dropped(x, mask)).T
            d_b = matmul(low_rank.T, d_output)
        if ctx.needs_input_grad[1]:
            # d_x = d_output @ weight + mask × (d_low_rank @ a.T)
            a_transposed = None if a is None else a.T
            d_x = product(left, ctx.layer.transposed, None, d_low_rank, a_transposed, mask)
        return None, d_x, d_a, d_b, None


class PackedLinear(nn.Linear):
    """Its `weight` is in the kernel's layout, so nothing else should read it."""

    takes_lora = True
    """`LoraLinear` passes the factors and the mask as arguments, instead of adding to the output."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        packed = as_right(layer.weight.T)
        self.weight = nn.Parameter(packed.values, requires_grad=False)
        self.scales = packed.scales
        self.bias = layer.bias

    @cached_property
    def transposed(self) -> Operand:
        """The weights packed for the backward pass, on its first use."""
        return transpose(Operand(self.weight, self.scales))

    def forward(
        self, input: Tensor, a: Tensor | None = None, b: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        rows = input.reshape(-1, self.in_features).to(torch.bfloat16).contiguous()
        if mask is not None:
            mask = mask.view(rows.shape)
        output: Tensor
        if torch.is_grad_enabled():
            output = _Linear.apply(self, rows, a, b, mask)
        else:
            output, _ = _forward(self, rows, a, b, mask)
        return output.view(*input.shape[:-1], self.out_features)


def patch_embedding(convolution: Any, *, packed: bool = True) -> Callable[[Tensor], Tensor]:
    """A ViT's patch convolution as a linear layer, whose output lies patch by patch in memory.

    A convolution's lies channel by channel, which slows every norm and sum after it.
    """
    layer = nn.Linear(convolution.weight[0].numel(), convolution.out_channels, device="meta")
    layer.weight = nn.Parameter(convolution.weight.flatten(1), requires_grad=False)
    layer.bias = convolution.bias
    projection = PackedLinear(layer) if packed else layer
    side = convolution.kernel_size[0]

    def embed(pixels: Tensor) -> Tensor:
        patches = pixels.unfold(2, side, side).unfold(3, side, side)  # batch × 3 × rows × columns × side × side
        patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3)  # batch × rows × columns × (3 × side × side)
        return projection.forward(patches).permute(0, 3, 1, 2)  # batch × hidden_size × rows × columns

    return embed


def replace_linears(model: nn.Module, replacement: Callable[[nn.Linear], nn.Module], panel: int) -> None:
    """Replace every plain linear layer whose sides are both multiples of `panel`."""
    # Only paths are listed, so that each old weight is freed as soon as it is replaced.
    paths = [path for path, layer in model.named_modules() if type(layer) is nn.Linear]
    for path in paths:
        layer: Any = model.get_submodule(path)
        if layer.in_features % panel == 0 and layer.out_features % panel == 0:
            model.set_submodule(path, replacement(layer))

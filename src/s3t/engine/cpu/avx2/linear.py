"""Linear layers that multiply in int16. They take and give float32, and round less than bfloat16 does."""

import ctypes
import sys
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from s3t.engine.cpu.native import as_c, build

PANEL = 16  # output columns that the kernel computes together


@cache
def library() -> ctypes.CDLL | None:
    """None on other CPUs, and without a compiler."""
    if sys.platform != "linux" or torch.backends.cpu.get_cpu_capability() != "AVX2":
        return None
    return build(Path(__file__).parent, ["-mavx2", "-mfma"])


class Int16Linear(nn.Linear):
    """Its `weight` is in the kernel's layout, so nothing else should read it."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        rounded, self.units = _round_rows(layer.weight)
        by_panel = rounded.view(-1, PANEL, self.in_features // 2, 2)  # panels × columns × pairs × 2
        packed = by_panel.transpose(1, 2).contiguous()
        # It is typed as the inputs are, since transformers and LoRA take a layer's dtype from its weight.
        self.weight = nn.Parameter(packed.view(torch.float32), requires_grad=False)
        bias = torch.zeros(self.out_features) if layer.bias is None else layer.bias
        self.bias = nn.Parameter(bias, requires_grad=False)

    def forward(self, input: Tensor) -> Tensor:
        """Refuses an input that needs a gradient."""
        if input.requires_grad:
            raise RuntimeError("A model that was loaded for inference only can't be trained.")
        rows, row_units = _round_rows(input.reshape(-1, self.in_features))
        output = torch.empty(len(rows), self.out_features, dtype=torch.float32)
        sizes = len(rows), self.in_features, self.out_features
        _call("linear", output, rows, row_units, self.weight, self.units, self.bias, *sizes)
        return output.view(*input.shape[:-1], self.out_features)


def use_int16_layers(model: nn.Module) -> None:
    """Replace every linear layer whose sides are whole panels."""
    for name in [name for name, layer in model.named_modules() if type(layer) is nn.Linear]:
        layer = model.get_submodule(name)
        if isinstance(layer, nn.Linear) and layer.in_features % PANEL == layer.out_features % PANEL == 0:
            model.set_submodule(name, Int16Linear(layer))


def _round_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix in int16, and what 1 is worth in each of its rows."""
    rounded = torch.empty(matrix.shape, dtype=torch.int16)
    units = torch.empty(len(matrix), dtype=torch.float32)
    _call("round_rows", rounded, units, matrix.float().contiguous(), *matrix.shape)
    return rounded, units


def _call(name: str, *arguments: Tensor | int) -> None:
    getattr(library(), name)(*map(as_c, arguments))

"""What the base's linear layers take in and give out on ordinary prompts, measured once before training."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from s3t.backbones.base import Backbone
from s3t.method.timeline.whitening import Whitener

ROWS_PER_PASS = 128  # of a layer's input, kept as its sample
OUTPUT_SAMPLE_STRIDE = 8  # a median needs fewer rows than a covariance does


@dataclass(frozen=True)
class Calibration:
    """Both go by the layer's path."""

    whiteners: dict[str, Whitener]
    output_sizes: dict[str, float]
    """The median squared length of the layer's output."""


@torch.no_grad()
def calibrate(model: Backbone, layers: Iterable[str], run_prompts: Callable[[], object]) -> Calibration:
    """Measure these layers of the model's adapter, during `run_prompts`."""
    assert model.adapter is not None
    whiteners = {}
    output_sizes = {}
    for readers, sample in _sample_inputs(model, layers, run_prompts).items():
        a = model.adapter.factors[readers[0]].a
        whitener = Whitener.fit(sample.to(a.dtype)).to(a.device)
        rows = sample[::OUTPUT_SAMPLE_STRIDE].contiguous().to(a.device)  # tokens × in_features
        for layer in readers:
            outputs = model.model.get_submodule(layer)(rows)
            whiteners[layer] = whitener
            output_sizes[layer] = outputs.float().square().sum(1).median().item()
    return Calibration(whiteners, output_sizes)


def _sample_inputs(
    model: Backbone, layers: Iterable[str], run_prompts: Callable[[], object]
) -> dict[tuple[str, ...], Tensor]:
    """Rows of each input, on the CPU, by the layers that read it. So q_proj, k_proj and v_proj share one sample."""
    samples: dict[str, list[Tensor]] = defaultdict(list)  # by the first layer to read the input
    first_reader: dict[str, str] = {}
    last_inputs: Tensor | None = None
    last_layer = ""

    def keep_sample(layer: str, inputs: Tensor) -> None:
        nonlocal last_inputs, last_layer
        if inputs is not last_inputs:
            last_inputs = inputs
            last_layer = layer
            rows = inputs.flatten(0, -2)
            chosen = torch.linspace(0, len(rows) - 1, min(len(rows), ROWS_PER_PASS)).round().long()
            samples[layer].append(rows[chosen.to(rows.device)].cpu())
        first_reader[layer] = last_layer

    with model.watching_inputs(layers, keep_sample):
        run_prompts()

    readers: dict[str, list[str]] = defaultdict(list)
    for layer, first in first_reader.items():
        readers[first].append(layer)
    return {tuple(own): torch.cat(samples.pop(first)) for first, own in readers.items()}

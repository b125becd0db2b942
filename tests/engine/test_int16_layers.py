"""The AVX2 linear layers, which `track` and the recipe `timeline` use, against plain PyTorch in float32."""

import pytest
import torch

import s3t
from s3t.adapters.loading import load_adapter
from s3t.engine.cpu.avx2.linear import Int16Linear, library
from s3t.engine.loading import load_engine
from s3t.video import View

pytestmark = pytest.mark.skipif(not library(), reason="needs a CPU whose best instructions are AVX2, and a C compiler")


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("rows", "width", "columns"), [(1, 16, 16), (9, 48, 32), (131, 3072, 48)])
def test_a_layer_rounds_less_than_bfloat16(rows, width, columns, bias):
    layer = torch.nn.Linear(width, columns, bias).requires_grad_(False)
    inputs = torch.randn(width, 2, rows).permute(1, 2, 0)
    expected = layer(inputs)
    actual = Int16Linear(layer)(inputs)
    assert error(actual, expected) < error(layer.bfloat16()(inputs.bfloat16()), expected) / 3


def test_extreme_rows_neither_overflow_nor_hide_a_nan():
    layer = torch.nn.Linear(64, 16, bias=False).requires_grad_(False)
    layer.weight[0] = 1
    layer.weight[1] = 0
    parallel = torch.full((64,), 1e6)
    spike = -torch.eye(64)[3]
    zeros = torch.zeros(64)
    for row in (parallel, spike, zeros):
        torch.testing.assert_close(Int16Linear(layer)(row), layer(row), rtol=0, atol=1e-3 * float(row.norm()))
    assert Int16Linear(layer)(spike * torch.nan).isnan().all()


@pytest.mark.parametrize("size", [1, 1e-9])
def test_the_gradient_is_that_of_float32(size):
    layer = torch.nn.Linear(48, 160).requires_grad_(False)
    inputs = torch.randn(2, 7, 48, requires_grad=True)
    output_gradient = size * torch.randn(2, 7, 160)
    (expected,) = torch.autograd.grad(layer(inputs), inputs, output_gradient)
    (actual,) = torch.autograd.grad(Int16Linear(layer)(inputs), inputs, output_gradient)
    assert error(actual, expected) < 5e-4


def test_they_are_taken_only_where_allowed_and_at_the_automatic_dtype(model, clips, run):
    def loaded(dtype, int16):
        settings = s3t.ModelSettings(model=str(model), dtype=dtype, device="cpu", int16=int16)
        return load_engine(settings)

    engines = [loaded("auto", True), loaded("auto", False), loaded("float32", True)]
    assert [each.facts["engine"] for each in engines] == ["cpu-int16", "plain", "plain"]

    def logits(engine, adapter):
        engine.use(adapter)
        return engine.score(engine.prefill(View.image(clips[0], 0)), "Is it red?", [40, 41])

    adapter = load_adapter(run)
    rounded, plain, _ = engines
    adapters_effect = error(logits(plain, None), logits(plain, adapter))
    assert error(logits(rounded, adapter), logits(plain, adapter)) < min(2e-3, adapters_effect / 10)

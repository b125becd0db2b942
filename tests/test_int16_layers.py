"""The AVX2 linear layers, which `track` reads with, against plain PyTorch in float32."""

import pytest
import torch

import s3t
from s3t.adapters.locating import load_adapter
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
    layer.weight[0], layer.weight[1] = 1, 0
    parallel, spike, zeros = torch.full((64,), 1e6), -torch.eye(64)[3], torch.zeros(64)
    for row in (parallel, spike, zeros):
        torch.testing.assert_close(Int16Linear(layer)(row), layer(row), rtol=0, atol=1e-3 * float(row.norm()))
    assert Int16Linear(layer)(spike * torch.nan).isnan().all()


def test_a_gradient_is_refused():
    with pytest.raises(RuntimeError, match="inference only"):
        Int16Linear(torch.nn.Linear(16, 16).requires_grad_(False))(torch.ones(16, requires_grad=True))


def test_only_inference_at_the_automatic_dtype_takes_them(model, clips, run):
    def loaded(dtype, inference_only):
        settings = s3t.ModelSettings(model=str(model), dtype=dtype, device="cpu")
        return load_engine(settings, inference_only=inference_only)

    engines = [loaded("auto", True), loaded("auto", False), loaded("float32", True)]
    assert [each.facts["engine"] for each in engines] == ["cpu-int16", "plain", "plain"]

    def logits(engine, adapter):
        engine.use(adapter)
        return engine.score(engine.prefill(View.image(clips[0], 0)), "Is it red?", [40, 41])

    adapter = load_adapter(run)
    rounded, plain, _ = engines
    adapters_effect = error(logits(plain, None), logits(plain, adapter))
    assert error(logits(rounded, adapter), logits(plain, adapter)) < min(2e-3, adapters_effect / 10)

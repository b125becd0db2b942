"""The int16 path, which `track` and the recipe `timeline` use, against float32 and the literal algorithm."""

import shutil
import sys
from functools import cache

import pytest
import torch
from peft import set_peft_model_state_dict
from twin import VISION_PROJECTIONS, Case

import s3t
from bench.literal import LANGUAGE_PROJECTIONS, PROBE, LiteralTrainer
from s3t.adapters.loading import load_adapter
from s3t.engine.cpu.avx2 import linear
from s3t.engine.cpu.avx2.linear import Int16Linear
from s3t.engine.loading import load_engine
from s3t.video import View

HAS_AVX2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
pytestmark = pytest.mark.skipif(
    not (HAS_AVX2 and sys.platform == "linux" and shutil.which("cc")), reason="needs AVX2, Linux and a C compiler"
)

# On eight sets of random weights, a loss was off by at most 0.06%, and a factor's gradient by at most 0.32%. The faults
# that are planted below gave at least 2.1% for a loss (forward), and 0.93% for a gradient (backward).
LOSS_TOLERANCE = 2e-3
GRADIENT_TOLERANCE = 6e-3


@pytest.fixture(scope="module", autouse=True)
def only_avx2():
    """A CPU that has later instructions too is taken for one that lacks them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
        patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        patch.setattr(linear, "library", cache(linear.library.__wrapped__))
        yield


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


def errors_against_the_twin(model, clips, vision):
    """Over four steps: how many answers differ, and the worst relative error of a loss and of a factor's gradient."""
    case = Case("smolvlm", model)
    settings = {"device": "cpu", "dtype": "auto", "int16": True, "lora.vision": vision, "optimizer.lr": 1e-4}
    ours = case.trainer(clips[:2], settings)
    assert ours.model.facts["engine"] == "cpu-int16"
    assert all(isinstance(ours.model.model.get_submodule(path), Int16Linear) for path in ours.adapter.factors)

    targets = f"{LANGUAGE_PROJECTIONS}|{VISION_PROJECTIONS['smolvlm']}" if vision else LANGUAGE_PROJECTIONS
    twin = LiteralTrainer(
        case.stock_model("cpu"),
        case.stock_inputs(),
        targets=targets,
        rank=4,
        dropout=0,
        banned=ours.model.banned_tokens,
    )
    theirs = {name.replace(".default", ""): each for name, each in twin.model.named_parameters()}

    wrong_answers = 0
    loss_errors = []
    gradient_errors = []
    for step in range(1, 5):  # the last two find the cache warm and a draft waiting
        # Adam turns the rounding of a tiny gradient into a whole update, so the twin starts each step from our adapter.
        set_peft_model_state_dict(twin.model, ours.adapter.tensors())
        clip = ours.turn(step).clip
        line = ours.step()
        expected = twin.step(clip, 4, 8, 6)
        wrong_answers += ours.state.drafts[clip.name][PROBE] != expected["answer"]
        loss_errors += [abs(line[key] / expected[key] - 1) for key in ("loss", "d_pos", "d_ref")]
        gradient_errors += [error(each.grad, theirs[name].grad) for name, each in ours.adapter.tensors().items()]
    return wrong_answers, max(loss_errors), max(gradient_errors)


@pytest.mark.parametrize("vision", [False, True], ids=["frozen", "vision"])
def test_answers_losses_and_gradients_equal_the_literal_twins(model, clips, vision):
    wrong_answers, loss_error, gradient_error = errors_against_the_twin(model, clips, vision)
    assert wrong_answers == 0
    assert loss_error < LOSS_TOLERANCE
    assert gradient_error < GRADIENT_TOLERANCE


@pytest.mark.parametrize("fault", ["forward", "backward"])
def test_a_fault_exceeds_those_tolerances(fault, model, clips, monkeypatch, cold_cache):
    """One of the kernel's 16 columns is off by 2%, in the forward pass or in the backward pass."""
    multiply = linear._multiply

    def faulty(rows, packed, column_scales, bias):
        output = multiply(rows, packed, column_scales, bias)
        is_forward = isinstance(packed, torch.nn.Parameter)
        if is_forward == (fault == "forward"):
            output[:, :: linear.PANEL] *= 1.02
        return output

    monkeypatch.setattr(linear, "_multiply", faulty)
    _, loss_error, gradient_error = errors_against_the_twin(model, clips, vision=False)
    assert gradient_error > GRADIENT_TOLERANCE
    assert (loss_error > LOSS_TOLERANCE) == (fault == "forward")

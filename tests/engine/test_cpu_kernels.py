"""The tuned CPU path against plain PyTorch in fp32, values and gradients."""

from copy import copy, deepcopy

import pytest
import tiny
import torch
from conftest import QUICK, metrics, weights
from peft import set_peft_model_state_dict
from spies import count_calls
from torch.nn.functional import gelu, scaled_dot_product_attention
from twin import VISION_PROJECTIONS, Case

import s3t
from bench.literal import LANGUAGE_PROJECTIONS, PROBE, LiteralTrainer
from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Request
from s3t.backbones.hardware import cpu_has_bf16
from s3t.engine.attention import BidirectionalMask, PackedMask
from s3t.engine.cpu import attention, blocks, native
from s3t.engine.cpu.blocks import BlockDecoder
from s3t.engine.cpu.kernels import CpuKernels
from s3t.engine.cpu.linear import PackedLinear, patch_embedding
from s3t.engine.decoding import Decoder
from s3t.engine.kernels import Kernels
from s3t.engine.loading import load_engine
from s3t.engine.passes import Pass
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import View

pytestmark = pytest.mark.skipif(not native.library(), reason="needs AVX-512 BF16 or VNNI, and a C compiler")
ON_CPU = {"device": "cpu", "dtype": "bf16"}


@pytest.fixture(autouse=True)
def without_amx(monkeypatch):
    monkeypatch.setattr("s3t.engine.cpu.kernels.cpu_has_amx", lambda: False)


def random(*shape):
    return torch.randn(*shape).bfloat16().requires_grad_()


def error(actual, expected):
    return ((actual.float() - expected).norm() / expected.norm().clamp(min=1e-3)).item()


def assert_close(tuned, plain, *inputs):
    exact = [each.detach().float().requires_grad_() for each in inputs]
    actual = tuned(*inputs)
    expected = plain(*exact)
    upstream = torch.randn_like(actual)
    gradients = torch.autograd.grad(actual, inputs, upstream), torch.autograd.grad(expected, exact, upstream.float())
    assert max(error(*pair) for pair in [(actual, expected), *zip(*gradients, strict=True)]) < 0.01


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    shape = {"hidden_size": 128, "intermediate_size": 192}
    return tiny.write("smolvlm", tmp_path_factory.mktemp("wide"), vision_shape=shape, head_dim=64, **shape)


@pytest.mark.parametrize(("heads", "kv_heads"), [(2, 2), (9, 3)])
@pytest.mark.parametrize(("queries", "keys"), [(2, 2), (1, 130), (64, 64), (65, 65), (37, 200), (200, 200)])
@pytest.mark.parametrize("causal", [False, True])
def test_attention(heads, kv_heads, queries, keys, causal):
    mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries) if causal else None
    assert_close(
        lambda *each: attention.attend(*each, causal, 0.125),
        lambda *each: scaled_dot_product_attention(*each, mask, enable_gqa=True),
        random(2, queries, heads, 64).transpose(1, 2),
        random(2, kv_heads, keys, 64),
        random(2, kv_heads, keys, 64),
    )


@pytest.mark.parametrize("prefix", [0, 50, 128, 200])
@pytest.mark.parametrize("lengths", [[1, 1], [70, 3, 150], [64, 64, 64], [9] * 16])
def test_packed_texts_never_see_each_other(prefix, lengths):
    mask = PackedMask(prefix, lengths)
    rows = sum(lengths)
    assert_close(
        lambda *each: CpuKernels().attend(*each, 0.125, mask),
        lambda *each: Kernels().attend(*each, 0.125, mask),
        *(random(rows, 9, 64), random(prefix + rows, 3, 64), random(prefix + rows, 3, 64)),
    )


def test_other_masks_are_left_to_pytorch(wide):
    heads = [random(90, 2, 64) for _ in range(3)]
    mask = BidirectionalMask(torch.arange(90) % 3 > 0)
    assert torch.equal(CpuKernels().attend(*heads, 0.125, mask), Kernels().attend(*heads, 0.125, mask))

    def encoded(kernel, patches):
        engine = load_engine(s3t.ModelSettings.build(ON_CPU, {"model": str(wide), "attention": kernel}))
        return engine.model.model.vision_model(pixels, patch_attention_mask=patches).last_hidden_state[0, :8].float()

    pixels = torch.randn(1, 3, 32, 32).bfloat16()
    half = (torch.arange(16) < 8).view(1, 4, 4)
    assert (
        error(encoded("auto", half), encoded("sdpa", half)) < 0.02 < error(encoded("auto", None), encoded("sdpa", half))
    )


@pytest.mark.parametrize("rows", [1, 2, 5, 6, 97, 200])
@pytest.mark.parametrize("rank", [1, 32])
def test_linear_with_lora_and_dropout(rows, rank):
    layer = torch.nn.Linear(128, 192).bfloat16()
    mask = (torch.rand(1, rows, 128) > 0.3).bfloat16()
    packed = PackedLinear(layer)
    assert_close(
        lambda x, a, b: packed(x, a.T / 32, b.T / 4, mask),
        lambda x, a, b: x @ layer.weight.float().T + layer.bias + (x * mask) @ a.T @ b.T / 128,
        *(random(1, rows, 128), random(rank, 128), random(192, rank)),
    )


@pytest.mark.parametrize("size", [0, 1e-12, 1, 1e12])
@pytest.mark.parametrize("spread", [0, 1, 4], ids=["all alike", "ordinary", "outliers"])
def test_a_product_loses_little_more_than_its_rounding(size, spread):
    layer = torch.nn.Linear(3072, 64, bias=False).bfloat16()
    layer.weight.data = (spread * torch.randn(64, 3072)).exp().bfloat16()
    x = (size * (spread * torch.randn(7, 3072)).exp()).bfloat16()
    exact = x.double() @ layer.weight.double().T
    assert (PackedLinear(layer)(x) - exact).norm() <= 0.004 * exact.norm()


def test_patch_embedding():
    convolution = torch.nn.Conv2d(3, 64, 8, 8).bfloat16()
    pixels = random(2, 3, 24, 35)
    embedded = patch_embedding(convolution)(pixels)
    assert error(embedded, convolution.float()(pixels.float())) < 0.004
    assert embedded.flatten(2).transpose(1, 2).is_contiguous()


def test_gelu():
    x = torch.cat([torch.randn(64) * 3, torch.tensor([-1e4, 1e4] * 8)]).bfloat16()
    assert torch.allclose(blocks.gelu_tanh(x).float(), gelu(x.float(), approximate="tanh"), rtol=0.01, atol=1e-5)


@pytest.mark.parametrize(("vision", "amx"), [(False, False), (True, False), (True, True)])
def test_a_tuned_step_is_as_close_to_the_fp32_twin_as_stock_bf16(wide, clips, vision, amx, monkeypatch):
    monkeypatch.setattr("s3t.engine.cpu.kernels.cpu_has_amx", lambda: amx)
    case = Case("smolvlm", wide)
    errors = {}
    for kernel in ("auto", "sdpa"):
        ours = case.trainer(clips[:1], ON_CPU | {"attention": kernel, "lora.vision": vision, "max_answer_tokens": 2})
        assert ours.model.facts["engine"] == ("plain" if kernel == "sdpa" else "cpu-amx" if amx else "cpu")
        targets = LANGUAGE_PROJECTIONS + f"|{VISION_PROJECTIONS['smolvlm']}" * vision
        twin = LiteralTrainer(case.stock_model("cpu"), case.stock_inputs(), targets=targets, rank=4, dropout=0)
        set_peft_model_state_dict(twin.model, ours.adapter.tensors())
        line = ours.step()
        expected = twin.step(clips[0], 4, 8, 2)
        assert ours.state.drafts[clips[0].name][PROBE] == expected["answer"]
        assert line["loss"] == pytest.approx(expected["loss"], rel=0.1)
        theirs = {name.replace(".default", ""): each for name, each in twin.model.named_parameters()}
        pairs = [(each.grad.flatten(), theirs[name].grad.flatten()) for name, each in ours.adapter.tensors().items()]
        errors[kernel] = error(*map(torch.cat, zip(*pairs, strict=True)))
    assert errors["auto"] < min(0.15, 1.3 * errors["sdpa"])


@pytest.mark.parametrize("questions", [["Why?"], ["Why?", "What colour is it?"]])
def test_an_image_and_its_questions_take_one_pass(wide, clips, questions, monkeypatch):
    passes = count_calls(monkeypatch, Pass, "run")
    logits = {}
    for dtype in ("bf16", "float32"):
        model = load_engine(s3t.ModelSettings(model=str(wide), device="cpu", dtype=dtype))
        passes.clear()
        reading = model.prefill(View.image(clips[0], 0))
        logits[dtype] = torch.cat(model.score_many([Request(reading, question, [0]) for question in questions]))
        assert len(passes) == 1
    assert error(logits["bf16"], logits["float32"]) < 0.03


@pytest.mark.skipif(not cpu_has_bf16(), reason="only bf16 instructions have that decoder")
@pytest.mark.parametrize(("rank", "drafts"), [(0, [(), (), ()]), (3, [(), ()]), (70, [(5, 6, 7, 8, 9)])])
def test_a_block_in_one_call_gives_the_usual_decoders_logits(wide, clips, rank, drafts, monkeypatch):
    model = load_engine(s3t.ModelSettings(model=str(wide), **ON_CPU))
    if rank:
        adapter = Adapter.new(model.family.lora_layers(model.model, vision=False), "", rank, rank, seed=0)
        for factors in adapter.factors.values():
            factors.b.normal_(std=0.1)
        model.use(adapter)
    step = Decoder.step
    errors = []

    def step_both_ways(decoder):
        assert isinstance(decoder, BlockDecoder)
        usual = copy(decoder)
        usual.__class__ = Decoder
        usual.history, usual.counters, usual.kv_buffers = deepcopy((usual.history, usual.counters, usual.kv_buffers))
        usual.generated, usual.limit, *_ = usual.counters
        is_running = (decoder.generated < decoder.limit).repeat_interleave(decoder.shape.step_tokens)
        expected, actual = step(usual), step(decoder)
        errors.append(error(actual[is_running], expected[is_running].float()))
        return actual

    monkeypatch.setattr(Decoder, "step", step_both_ways)
    readings = model.prefill_many([View.of(clips[0], [0, 1]), None, View.image(clips[0], 0)])
    model.decode_many([Request(each, "Why?", draft) for each, draft in zip(readings, drafts, strict=False)], 8)
    assert errors and max(errors) < 0.03


def test_a_tuned_run_resumes_bit_for_bit(wide, train, tmp_path, cold_cache):
    whole = train(tmp_path / "whole", 6, ON_CPU, model=wide)
    train(tmp_path / "parts", 4, ON_CPU, model=wide)
    parts = train(tmp_path / "parts", 6, ON_CPU | {"gradient_checkpointing": True, "cache": False}, model=wide)
    assert (metrics(parts), weights(parts)) == (metrics(whole), weights(whole))


def test_without_a_compiler_the_stock_path_runs(wide, clips, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr("s3t.engine.cpu.kernels.library", native.library.__wrapped__)
    settings = TrainSettings.build(QUICK, ON_CPU, {"model": str(wide), "clips": ""})
    trainer = Trainer(load_engine(settings), clips, settings)
    assert (trainer.model.facts["attention"], trainer.step()["loss"] > 0) == ("sdpa", True)

"""Decoding in CUDA graphs: how many are captured, and what happens when one can't be."""

import pytest
import torch
from conftest import DEVICE
from spies import count_calls
from twin import Case

from s3t.backbones.base import Request
from s3t.engine.cuda import attention, graphs
from s3t.engine.decoding import Decoder
from s3t.engine.kernels import Kernels
from s3t.video import View, uniform_view

pytestmark = pytest.mark.gpu
MB = 2**20


@pytest.fixture
def engines(checkpoint, clips):
    """The fast path and the plain one, with the same adapter. The fast one has passed its self-check."""
    case = Case("internvl", checkpoint("internvl"))
    fast, plain = (case.trainer(clips, {"fast_path": each}).model for each in (True, False))
    answers(fast, None, 1)
    return fast, plain


@pytest.fixture
def limit_memory():
    def limit(spare_bytes):
        total = torch.cuda.get_device_properties().total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + spare_bytes) / total)

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


def answers(model, view, questions, **options):
    reading = model.prefill(view)
    return model.decode_many(
        [Request(reading, "Why" + " so" * count + "?") for count in range(questions)], 4, **options
    )


@pytest.mark.one_card
def test_switching_adapters_and_growing_videos_capture_few_graphs(engines, clips, monkeypatch):
    monkeypatch.setattr(graphs, "CAPACITY_BUCKET", 2048)
    fast, plain = engines
    adapter = engines[0].adapter
    fast.kernels._graph_decoders = None  # its buffers have the usual size
    fast.use(None)
    answers(fast, None, 1)
    captures = count_calls(monkeypatch, torch.cuda.CUDAGraph, "capture_begin")

    def one_round():
        before = len(captures)
        for frames in (2, 30, 60, 96, 200):
            view = uniform_view(clips[0], frames) if frames <= 96 else repeated(clips[0], frames)
            for each in (None, adapter):
                fast.use(each)
                plain.use(each)
                assert answers(fast, view, 2) == answers(plain, view, 2)
        return len(captures) - before

    # Two adapters at three capacities. The last outgrows the buffers, so the others are captured once more.
    assert [one_round() for _ in range(3)] == [6, 4, 0]


def repeated(clip, frames):
    return View.of(clip, sorted(index % clip.num_frames for index in range(frames)))


def test_sampling_has_a_graph_of_its_own(engines):
    fast, plain = engines
    for options in ({"temperature": 1, "seed": 1}, {}, {"temperature": 2, "seed": 2}):
        assert answers(fast, None, 1, **options) == answers(plain, None, 1, **options)


def test_a_card_that_is_full_of_cached_memory_still_captures(engines, limit_memory, monkeypatch, caplog):
    fast, plain = engines
    fast.kernels._graph_decoders = None  # so the graph needs a new pool
    expected = answers(plain, None, 3)
    torch.empty(200 * MB, dtype=torch.uint8, device=DEVICE)  # freed at once, into the allocator's cache
    limit_memory(spare_bytes=0)
    replays = count_calls(monkeypatch, torch.cuda.CUDAGraph, "replay")
    assert answers(fast, None, 3) == expected
    assert replays and "graph" not in caplog.text


@pytest.mark.parametrize("fault", ["out of memory", "operation"])
def test_decoding_goes_on_without_a_graph_that_cant_be_captured(fault, engines, limit_memory, monkeypatch, caplog):
    fast, plain = engines
    step = Decoder.step

    def step_that_cant_be_captured(decoder):
        if torch.cuda.is_current_stream_capturing():
            if fault == "out of memory":
                torch.empty(2**50, dtype=torch.uint8, device=DEVICE)
            torch.cuda.current_stream().synchronize()  # CUDA forbids this, and rejects the whole capture
        return step(decoder)

    monkeypatch.setattr(Decoder, "step", step_that_cant_be_captured)
    for questions in (2, 3, 2, 1):
        assert answers(fast, None, questions) == answers(plain, None, questions)
    assert caplog.text.count("Decoding goes on without it") == 1
    assert fault in caplog.text and not fast.kernels.has_failed

    # The process is as sound as before: it draws random numbers, and gives cached memory back when it runs short.
    assert torch.rand(2, device=DEVICE).isfinite().all()
    torch.cuda.empty_cache()
    limit_memory(spare_bytes=250 * MB)
    for size in (150 * MB, 200 * MB):
        torch.empty(size, dtype=torch.uint8, device=DEVICE)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("queries", "keys"), [(100, 100), (2100, 2100), (60, 2100)])
def test_each_attention_kernel_equals_the_cpus(queries, keys, dtype):
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this card has no bf16")
    generator = torch.Generator().manual_seed(0)
    shapes = (queries, 4, 64), (keys, 2, 64), (keys, 2, 64)
    inputs = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]

    def outcome(attend, device, dtype):
        mask = None if queries == keys else attention.PackedMask(keys - queries, [queries])
        views = [each.to(device, dtype).split(len(each))[0] for each in inputs]  # as a pass of several videos has
        output = attend(*views, 0.1, mask).float().cpu()
        return output, *torch.autograd.grad(output.square().sum(), inputs)

    found = outcome(attention.attend, DEVICE, dtype)
    exact = outcome(Kernels().attend, "cpu", torch.float32)
    assert all((ours - theirs).norm() < 0.02 * theirs.norm() for ours, theirs in zip(found, exact, strict=True))

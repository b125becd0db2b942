"""The path that a GPU takes. Without one it runs on the CPU, with everything but the capture of a CUDA graph."""

import os
import subprocess
import sys
import threading

import pytest
import tiny
import torch
from conftest import DEVICE, assert_about_equal, metrics, randomise
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition, nop
from spies import Operations, count_calls
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters
from twin import Case, assert_equals_the_twin

import s3t
from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Request, Role
from s3t.backbones.families import llava_onevision2
from s3t.engine import dropout
from s3t.engine.attention import PackedMask
from s3t.engine.attention import attend as plain_attend
from s3t.engine.cuda import attention, cache
from s3t.engine.cuda.compiling import Compiler
from s3t.engine.cuda.kernels import FastKernels
from s3t.engine.decoding import Decoder
from s3t.engine.loading import load_engine
from s3t.engine.passes import Pass
from s3t.engine.support import _RedThenBlue
from s3t.storage.cache import Cache
from s3t.storage.hashes import digest
from s3t.studies.scheduling import worker_slots
from s3t.video import View, uniform_view
from tests.simulated_gpu.card import IS_SIMULATED

FAST = {"fast_path": True}
slow = pytest.mark.slow
NO_COMPILER = "nothing is compiled while a simulated card computes values"


@pytest.fixture
def compiler(monkeypatch):
    """Traces as the real backend does, forward and backward, but generates no code. Yields the graphs."""
    if IS_SIMULATED:
        pytest.skip(NO_COMPILER)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(Compiler, "backend", staticmethod(backend))
    torch._dynamo.reset()
    counters.clear()
    with torch._dynamo.config.patch(disable=False):
        yield graphs


def assert_stayed_fast(model, caplog):
    assert (model.kernels.name, model.kernels.has_failed) == ("fast", False), caplog.text


def packed_families(quick=()):
    """Every family that has a fast path. All but the `quick` ones are marked slow."""
    names = [name for name in tiny.FAMILIES if name != "llava_next_video"]
    return [pytest.param(name, marks=[] if name in quick else slow) for name in names]


@pytest.mark.parametrize("family", packed_families(quick=["smolvlm", "qwen3_vl", "qwen3_5"]))
@pytest.mark.parametrize("vision", [False, pytest.param(True, marks=slow)], ids=["frozen", "vision"])
def test_joined_passes_and_fixed_buffers_equal_the_literal_twin(family, vision, checkpoint, clips, caplog):
    assert_stayed_fast(assert_equals_the_twin(Case(family, checkpoint(family)), clips, vision, FAST).model, caplog)


@slow
@pytest.mark.parametrize(
    "family", ["internvl", "qwen3_5", "qwen3_vl", "gemma4", "glm4v", "llava_onevision2", "cambrian_qwen"]
)
def test_compiled_blocks_equal_the_literal_twin_with_no_graph_break(family, compiler, checkpoint, clips, caplog):
    vision = family != "qwen3_5"
    assert_stayed_fast(assert_equals_the_twin(Case(family, checkpoint(family)), clips, vision, FAST).model, caplog)
    assert len(compiler) >= 8 and not counters["graph_break"]


@slow
@pytest.mark.one_card
@pytest.mark.skipif(IS_SIMULATED, reason=NO_COMPILER)
def test_generated_code_equals_the_plain_path_under_dropout(checkpoint, clips, caplog):
    torch._dynamo.reset()
    case = Case("internvl", checkpoint("internvl"))
    more = {"lora.dropout": 0.2}
    with torch._dynamo.config.patch(disable=False):
        fast, plain = (case.trainer(clips, more | {"fast_path": each}) for each in (True, False))
        outcomes = []
        for trainer in (fast, plain):
            model = trainer.model
            reading = model.prefill(None, Role.STUDENT, 3)
            answer = model.decode(reading, "Why?", 6) if DEVICE.type == "cuda" else [5, 6]  # a CPU compiles slowly
            logits = model.score(reading, "Why?", answer)
            outcomes.append([logits, *torch.autograd.grad(logits.logsumexp(-1).sum(), trainer.parameters)])
    assert_stayed_fast(fast.model, caplog)
    assert all((ours - theirs).norm() <= 1e-3 * theirs.norm() for ours, theirs in zip(*outcomes, strict=True))


@slow
def test_varying_lengths_compile_nothing_more(compiler, checkpoint, clips, cold_cache, caplog):
    trainer = Case("internvl", checkpoint("internvl")).trainer(clips, FAST | {"lora.dropout": 0.1})
    model = trainer.model
    trainer.step()
    after_one_step = len(compiler)
    for frames in (2, 3, 5, 17, 40, 90):
        reading = model.prefill(uniform_view(clips[frames % 3], frames), Role.STUDENT, frames)
        requests = [Request(reading, "Why" + " so" * count + "?") for count in range(frames % 7 + 1)]
        answers = model.decode_many(requests, frames % 5 + 2)
        model.score(reading, "How?", answers[0]).sum().backward()
        trainer.step()
    assert_stayed_fast(model, caplog)
    # The vision block; three roles' halves; the decoder's. A lone frame is the one size that gets a variant of its own.
    assert after_one_step == 1 + 3 * 2 + 2 <= len(compiler) <= after_one_step + 1


@pytest.mark.parametrize("family", packed_families())
def test_videos_of_any_shape_compile_nothing_more(family, compiler, checkpoint, caplog, monkeypatch):
    monkeypatch.setitem(llava_onevision2.MAX_PIXELS, "video", 112 * 112)
    model = load_engine(Case(family, checkpoint(family)).settings(FAST | {"cache": False, "max_pixels": None}))
    sizes = [(128, 72), (64, 48), (72, 128), (96, 96), (240, 60), (90, 60), (50, 200), (120, 100), (300, 40)]
    compiled = []
    frame_sizes = set()
    for number, (width, height) in enumerate(sizes):
        clip = type("Clip", (_RedThenBlue,), {"width": width, "height": height})()
        frames = (0, 1) * (1 + number % 3)
        reading = model.prefill(
            View(clip, frames, tuple(map(float, range(len(frames)))), 9.0, tuple(range(len(frames))))
        )
        model.score(reading, "Why?", [1])
        compiled.append(len(compiler))
        frame_sizes.add(reading.frame_size)
    assert_stayed_fast(model, caplog)
    assert compiled[-1] <= compiled[0] + 1, compiled  # Gemma 4 has a variant for frames that need no padding
    assert len(frame_sizes) > 4 or family != "llava_onevision2"


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_5", "gemma4"])
def test_a_decoding_step_touches_only_fixed_buffers_and_reads_nothing_back(family, checkpoint, clips, monkeypatch):
    engine = Case(family, checkpoint(family)).trainer(clips, FAST | {"lora.dropout": 0.1}).model
    engine.decode(engine.prefill(None, Role.STUDENT), "Why?", 2)
    loads = count_calls(monkeypatch, Decoder, "load")
    traces = []

    class Trace(Operations):
        """The shape of every operation, and the address of every tensor that the step didn't make itself."""

        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            tensors = [each for each in torch.utils._pytree.tree_leaves(arguments) if torch.is_tensor(each)]
            outside = [each for each in tensors if each.untyped_storage().data_ptr() not in made and each.numel()]
            traces[-1].append((operation, [each.shape for each in tensors], [each.data_ptr() for each in outside]))
            result = super().__torch_dispatch__(operation, types, arguments, options)
            if not operation.is_view and not operation._schema.is_mutable:
                alive.extend(each for each in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(each))
                made.update(each.untyped_storage().data_ptr() for each in alive)
            return result

    for seed, question in enumerate(["Why?", "How many are there?"]):
        engine.decode(engine.prefill(uniform_view(clips[seed], 2 + seed), Role.STUDENT, seed), question, 3)
        decoder, *arguments = loads[-1]
        decoder.load(*arguments)
        for _ in range(2):
            made = set()
            alive = []
            traces.append([])
            with Trace() as seen, torch.no_grad():
                decoder.step()
            assert not [
                name for name in seen.names if any(word in name for word in ("_local_scalar", "nonzero", "lift"))
            ]
    assert all(trace == traces[0] for trace in traces)


def test_the_host_looks_at_a_long_answer_every_few_tokens(model, clips, monkeypatch):
    engine = Case("smolvlm", model).trainer(clips, FAST).model
    requests = [Request(engine.prefill(None), "Why?")] * 16  # with a row each, there is no room for speculative tokens
    engine.decode_many(requests, 2)
    reads = count_calls(monkeypatch, torch.Tensor, "tolist")
    assert len(engine.decode_many(requests, 48)[0]) == 48 > 3 * len(reads)


def test_operations_at_the_depth_of_the_8b(clips, tmp_path, monkeypatch):
    """Before compilation fuses them. A token's all go into one launch of a graph."""
    depth = {"language": {"num_hidden_layers": 36}, "vision": {"num_hidden_layers": 24}}
    trainer = Case("internvl", tiny.write("internvl", tmp_path, **depth)).trainer(
        clips[:1], FAST | {"lora.dropout": 0, "optimizer.lr": 1e-12}
    )
    loads = count_calls(monkeypatch, Decoder, "load")
    trainer.step()
    passes = count_calls(monkeypatch, Pass, "run")
    with Operations() as step:
        trainer.step()
    with Operations() as token, torch.no_grad():
        loads[-1][0].step()
    assert len(passes) == 2  # the student's and the teacher's
    assert (step.count < 11_000, token.count < 3000) == (True, True), (step.count, token.count)


@slow
@pytest.mark.parametrize("fault", ["compiler", "kernel", "kernel, after its trial", "result", "decoding"])
def test_a_fast_path_that_fails_says_so_once_and_steps_aside(fault, compiler, train, tmp_path, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no kernel image is available")

    def broken_when_short(queries, *rest):
        return broken() if 100 < len(queries) < 1000 else attend(queries, *rest)

    attend = attention.attend
    join = attention.join_chunks
    if fault == "compiler":
        monkeypatch.setattr(Compiler, "backend", staticmethod(broken))
    else:
        torch._dynamo.config.disable = True  # until the fixture ends
        target, replacement = {
            "kernel": ("attention.attend", broken),
            "kernel, after its trial": ("attention.attend", broken_when_short),
            "result": ("attention.attend", lambda q, k, v, scale, mask: attend(q, k, v, 2 * scale, mask)),
            "decoding": ("graphs.join_chunks", lambda outputs, totals: join(outputs, 0 * totals)),
        }[fault]
        monkeypatch.setattr(f"s3t.engine.cuda.{target}", replacement)
    found, expected = (metrics(train(tmp_path / str(fast), 2, {"fast_path": fast})) for fast in (True, False))
    assert caplog.text.count("The fast path can't be used") == 1
    assert_about_equal(found, expected)


@slow
@pytest.mark.parametrize("where", ["compiling the decoder", "the backward pass"])
def test_a_failure_after_the_students_pass_redoes_the_step(where, compiler, train, tmp_path, monkeypatch, caplog):
    """Under gradient checkpointing, the backward pass would run the blocks again on another path."""
    students_passes = count_calls(monkeypatch, FastKernels, "backward")

    def backward_compiler(graph, _):
        def run(*arguments):
            if students_passes:  # so not in the self-check
                raise RuntimeError("too many resources requested for launch")
            return graph(*arguments)

        return make_boxed_func(run)

    def backend(graph, inputs):
        if where == "compiling the decoder" and "] = " in graph.code:  # only the decoder writes into buffers
            raise RuntimeError("ptxas failed")
        options = {"bw_compiler": backward_compiler} if where == "the backward pass" else {}
        return aot_autograd(fw_compiler=nop, partition_fn=min_cut_rematerialization_partition, **options)(graph, inputs)

    monkeypatch.setattr(Compiler, "backend", staticmethod(backend))
    settings = {"gradient_checkpointing": True, "clips_per_step": 2}
    found, expected = (
        metrics(train(tmp_path / str(fast), 2, settings | {"fast_path": fast})) for fast in (True, False)
    )
    assert caplog.text.count("The fast path can't be used") == 1
    assert len(students_passes) == 2 * 2 + 1
    assert_about_equal(found, expected)


@pytest.mark.parametrize("ranks", [{"q_proj": 2, "v_proj": 2}, {"q_proj": 2, "k_proj": 3, "v_proj": 2, "up_proj": 1}])
def test_an_adapter_whose_layers_cant_be_joined_still_counts(ranks, model, clips, caplog):
    fast, plain = (load_engine(Case("smolvlm", model).settings({"fast_path": each})) for each in (True, False))
    adapter = Adapter({}, "m")
    generator = torch.Generator().manual_seed(0)
    for path, layer in plain.family.lora_layers(plain.model, vision=False).items():
        if rank := ranks.get(path.rpartition(".")[2]):
            adapter.factors |= Adapter.new({path: layer}, "m", rank, 2, 0).factors
            randomise(adapter.factors[path].b, 0.3, generator)
    logits = []
    for engine, role in ((fast, Role.TEACHER), (plain, Role.TEACHER), (plain, Role.REFERENCE)):
        engine.use(adapter)
        logits.append(engine.score(engine.prefill(uniform_view(clips[0], 2), role), "Why?", [1]))
    assert_stayed_fast(fast, caplog)
    assert (logits[0] - logits[1]).norm() < 1e-3 * (logits[2] - logits[1]).norm()


def test_dropout_is_drawn_in_the_background(model, clips, monkeypatch):
    trainer = Case("smolvlm", model).trainer(clips, {"lora.dropout": 0.1})
    draw = dropout.coin_flips
    threads = []

    def watched(*arguments):
        threads.append(threading.current_thread())
        return draw(*arguments)

    for module in ("dropout", "base"):
        monkeypatch.setattr(f"s3t.engine.{module}.coin_flips", watched)
    for _ in range(3):
        trainer.step()
    trainer.model.lora(Role.STUDENT, trainer.turn(4).seed)
    assert len(threads) == 4 and threading.current_thread() not in threads


def test_one_setting_turns_it_off_and_a_run_may_change_it(model, train, tmp_path):
    settings = {"model": str(model), "dtype": "float32"}
    names = [
        load_engine(s3t.ModelSettings(**settings, fast_path=each)).facts["engine"] for each in (True, False, "auto")
    ]
    assert names == ["fast", "plain", "fast" if DEVICE.type == "cuda" else "plain"]
    whole = metrics(train(tmp_path / "whole", 4, FAST))
    train(tmp_path / "parts", 2, FAST)
    resumed = metrics(train(tmp_path / "parts", 4, {"fast_path": False}))
    assert_about_equal(resumed, whole)


def test_the_cache_answers_from_memory_while_it_writes_in_the_background(cold_cache, monkeypatch):
    monkeypatch.setenv("S3T_MEMORY_CACHE_GB", "0.000005")
    may_write = threading.Event()
    put = Cache.put
    monkeypatch.setattr(Cache, "put", lambda *arguments: may_write.wait(30) and put(*arguments))
    background = cache.BackgroundCache()
    keys = [digest(number) for number in range(2)]
    for number, key in enumerate(keys):
        background.put(key, {"x": torch.full((1000,), float(number), device=DEVICE)})
    assert ([background.get(key)["x"][0] for key in keys], Cache().usage().entries) == ([0, 1], 0)
    may_write.set()
    background.flush()
    assert [Cache().get(key)["x"][0] for key in keys] == [0, 1]
    assert not background._in_memory, "nothing has been used twice"
    for key in keys:
        background.get(key)
    Cache().clear()
    assert [background.get(key) is not None for key in keys] == [True, False]  # only one fits


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": "5000", "slurm/job/step/memory.max": "max"}),
        ("7:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/", {"memory/slurm/job/memory.limit_in_bytes": "5000"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_the_memory_limit_is_found_in_either_version_of_cgroups(groups, files, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cache._cgroup_limits(tmp_path)) == [5000]


def test_a_studys_workers_share_the_memory(monkeypatch):
    monkeypatch.setattr(cache, "_cgroup_limits", lambda: [4000])
    for name, value in worker_slots(4, [s3t.ModelSettings(model="m", device="cpu")])[0].keywords["environment"].items():
        monkeypatch.setenv(name, value)
    assert cache._spare_memory() == 1000


def test_jobs_at_the_same_time_compile_into_folders_of_their_own(tmp_path):
    script = "from s3t.storage.cache import own_compiler_dir as d; print(d().name, flush=True); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"S3T_CACHE_DIR": str(tmp_path)}
    for count in (2, 1):  # a later job takes over the first folder
        jobs = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(count)]
        names = {job.stdout.readline().strip() for job in jobs}
        for job in jobs:
            job.communicate("\n")
        assert names == set("01"[:count])


def test_a_torch_without_a_private_name_takes_the_plain_path(train, tmp_path, monkeypatch, caplog):
    monkeypatch.delattr("torch._dynamo.exc.FailOnRecompileLimitHit")
    for name in ("compiling", "graphs", "kernels"):
        monkeypatch.delitem(sys.modules, f"s3t.engine.cuda.{name}", raising=False)
    assert len(metrics(train(tmp_path / "run", 1, {"fast_path": True}))) == 1
    assert "FailOnRecompileLimitHit" in caplog.text and "Going on with the plain path" in caplog.text


def test_a_step_that_runs_out_of_memory_is_redone_with_checkpointing(train, tmp_path, monkeypatch, caplog):
    expected = metrics(train(tmp_path / "roomy", 2))
    run = Pass.run

    def run_if_it_fits(self, lora, *, checkpointed=False):
        if torch.is_grad_enabled() and any(stack.requires_grad for stack in lora.stacks) and not checkpointed:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(self, lora, checkpointed=checkpointed)

    monkeypatch.setattr(Pass, "run", run_if_it_fits)
    assert_about_equal(metrics(train(tmp_path / "tight", 2)), expected)
    assert caplog.text.count("gradient checkpointing is on") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("lengths", [[20, 45], [30, 3]])
def test_a_lone_last_query_of_packed_texts_gets_its_own_mask(lengths):
    """Before torch 2.14 it didn't, for keys that are broadcast over the heads. The simulated card refuses those."""
    generator = torch.Generator().manual_seed(0)
    queries = torch.randn(sum(lengths), 4, 64, generator=generator)
    keys, values = torch.randn(2, 9 + sum(lengths), 2, 64, generator=generator)
    expected = plain_attend(queries, keys, values, 0.125, PackedMask(9, lengths))
    found = plain_attend(queries.cuda(), keys.cuda(), values.cuda(), 0.125, PackedMask(9, lengths))
    assert torch.allclose(found.cpu(), expected, atol=1e-3)

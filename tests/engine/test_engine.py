"""The engine's shortcuts: each gives the plain result, and each saves what it says it does."""

import threading
from collections import Counter
from functools import cache

import numpy as np
import pytest
import tiny
import torch
from conftest import DEVICE, QUICK, metrics, randomise
from hypothesis import given, settings
from hypothesis import strategies as st
from spies import Operations, count_calls
from twin import Case

import s3t
from bench.literal import generate
from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Request, Role
from s3t.backbones.families import FAMILIES
from s3t.engine import decoding
from s3t.engine.decoding import NO_TOKEN, Decoder, final_loop, speculate
from s3t.engine.dropout import Dropout
from s3t.engine.general import GeneralEngine
from s3t.engine.kernels import Kernels
from s3t.engine.loading import load_engine
from s3t.engine.lora import NO_LORA
from s3t.engine.passes import Pass
from s3t.engine.vision import Encoding
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import View, uniform_view
from s3t.video.edits import spliced


def trainer_on(backbone, clips, more=None):
    return Trainer(backbone, clips, TrainSettings.build(QUICK, {"model": "m", "clips": "c"}, more or {}))


@pytest.fixture
def plain(model, cold_cache):
    return load_engine(s3t.ModelSettings(model=str(model), dtype="float32", fast_path=False))


@pytest.fixture(params=[False, True], ids=["plain", "fast"])
def either(request, model, cold_cache):
    return load_engine(s3t.ModelSettings(model=str(model), dtype="float32", fast_path=request.param))


@pytest.fixture(scope="module")
def shared(model):
    """The engine for a value of `fast_path`, for tests that change nothing in it and need no cold cache."""
    return cache(lambda fast: load_engine(s3t.ModelSettings(model=str(model), dtype="float32", fast_path=fast)))


on_either_path = pytest.mark.parametrize("fast", [False, True], ids=["plain", "fast"])


@on_either_path
@settings(max_examples=25)
@given(data=st.data())
def test_a_draft_never_changes_the_answer(shared, fast, clips, data):
    either = shared(fast)
    reading = either.prefill(uniform_view(clips[0], 4))
    answer = either.decode(reading, "Why?", 12)
    draft = answer[: data.draw(st.integers(0, 12))] + data.draw(st.lists(st.sampled_from([*answer, 7]), max_size=20))
    assert either.decode(reading, "Why?", 12, draft) == answer


@on_either_path
def test_a_right_draft_is_decoded_and_scored_in_one_pass(shared, fast, clips, monkeypatch):
    either = shared(fast)
    reading = either.prefill(uniform_view(clips[0], 4))
    answer = either.decode(reading, "Why?", 12)
    expected = either.score(reading, "Why?", answer)
    passes = count_calls(monkeypatch, Pass, "run")
    steps = count_calls(monkeypatch, Decoder, "load")
    assert either.decode(reading, "Why?", 12, answer) == answer
    assert (torch.equal(either.score(reading, "Why?", answer), expected), len(passes), steps) == (True, 1, [])


def test_a_draft_with_one_wrong_token_still_saves_steps(shared, clips, monkeypatch):
    plain = shared(False)
    reading = plain.prefill(uniform_view(clips[0], 4))
    answer = plain.decode(reading, "Why?", 24)
    steps = count_calls(monkeypatch, Decoder, "step")
    assert plain.decode(reading, "Why?", 24, [*answer[:2], 7, *answer[3:]]) == answer
    assert 0 < len(steps) < len(answer) / 2


def test_speculative_tokens_follow_the_draft_or_a_loop():
    history = torch.tensor(
        [
            [1, 2, 3, 4, 5, NO_TOKEN, 9, 2, 0],  # the answer's last token is in the draft
            [NO_TOKEN, NO_TOKEN, NO_TOKEN, 7, 8, 6, 7, 8, 0],  # the answer loops
            [1, 2, 3, 4, 5, NO_TOKEN, 8, 9, 0],  # nothing matches, so the draft goes on from the same place
        ]
    )
    speculated = speculate(history, last_column=torch.tensor([7, 7, 7]), draft_column=torch.tensor([1, 6, 1]), count=4)
    assert speculated.tolist() == [[3, 4, 5, 0], [6, 7, 8, 6], [3, 4, 5, 0]]


def test_long_answers_that_end_apart_equal_stock_generation(either, model, clips):
    case = Case("smolvlm", model)
    questions = [f"Why{' so' * count}?" for count in range(19)]
    stock = case.stock_model()
    inputs = case.stock_inputs()
    whole = [generate(stock, inputs(clips[0], 2, each), 90, either.banned_tokens).tolist() for each in questions[:3]]
    reading = either.prefill(uniform_view(clips[0], 2))
    answers = either.decode_many([Request(reading, each) for each in questions], 90)
    assert answers[:3] == whole and max(map(len, whole)) == 90

    end = next(token for token, _ in Counter(token for each in answers for token in set(each[2:])).most_common()[3:])
    either.end_tokens.append(end)
    either._special_tokens = either._special_tokens._replace(end=torch.tensor(either.end_tokens, device=DEVICE))
    cut = [each[: each.index(end) + 1] if end in each else each for each in answers]
    assert either.decode_many([Request(reading, each) for each in questions], 90) == cut
    assert len(set(map(len, cut))) > 2


def test_a_loop_is_continued_from_where_it_stands():
    assert final_loop([9, 9, *[1, 2, 3] * 22, 1]) == [2, 3, 1]
    assert not final_loop([1, 2, 3] * 21)  # too short to tell
    assert not final_loop([*[1, 2, 3] * 30, 4])


def test_a_loop_runs_to_the_limit_without_a_step_for_each_token(plain, clips, monkeypatch):
    plain.model.lm_head.bias = torch.nn.Parameter(99.0 * (torch.arange(len(plain.tokenizer)) == 40).to(DEVICE))
    steps = count_calls(monkeypatch, Decoder, "step")
    assert plain.decode(plain.prefill(uniform_view(clips[0], 2)), "Why?", 400) == [40] * 400
    assert len(steps) < 64


@on_either_path
def test_a_loop_that_the_model_leaves_changes_no_answer(shared, fast, clips, monkeypatch):
    either = shared(fast)
    reading = either.prefill(uniform_view(clips[0], 2))
    requests = [Request(reading, f"Why{' so' * count}?") for count in range(8)]
    expected = either.decode_many(requests, 40)

    monkeypatch.setattr(decoding, "LOOP_TOKENS", 2)  # any token that comes twice now looks like a loop
    assert any(final_loop(answer[:end]) and answer[end] != answer[end - 1] for answer in expected for end in range(40))
    assert either.decode_many(requests, 40) == expected


def test_a_placeholder_is_never_generated(either, clips):
    either.decode(either.prefill(None), "Why?", 2)
    (placeholder,) = either.banned_tokens
    either.model.lm_head.bias = torch.nn.Parameter(
        99.0 * (torch.arange(len(either.tokenizer)) == placeholder).to(DEVICE)
    )
    reading = either.prefill(uniform_view(clips[0], 4))
    assert either.score(reading, "Why?", [1]).argmax() == placeholder not in either.decode(reading, "Why?", 5)


def test_the_context_bounds_prompt_and_answer(backbone, clips):
    reading = backbone.prefill(uniform_view(clips[0], 4))
    backbone.context = reading.kv_cache.length + len(backbone.text_of(Request(reading, "Why?")).tokens) + 3
    assert len(backbone.decode(reading, "Why?", 16_384)) == 3
    with pytest.raises(s3t.S3TError, match=rf"takes \d+ tokens.*{backbone.context}"):
        backbone.prefill(uniform_view(clips[0], 24))


def test_twelve_questions_take_few_more_operations_than_one(shared, clips):
    plain = shared(False)

    def operations(count):
        with Operations() as seen:
            reading = plain.prefill(uniform_view(clips[0], 4))
            plain.decode_many([Request(reading, f"Why {number}?") for number in range(count)], 16)
        return seen.count

    operations(1)  # fills the cache, so that encoding doesn't flatter the ratio
    assert operations(12) < 1.5 * operations(1)


def test_no_token_copies_the_keys_and_values(shared, clips, monkeypatch):
    plain = shared(False)
    reading = plain.prefill(uniform_view(clips[0], 48))
    step = Decoder.step
    seen = Operations()

    def watched_step(decoder):
        with seen:
            return step(decoder)

    monkeypatch.setattr(Decoder, "step", watched_step)
    plain.decode(reading, "Why?", 8)
    keys, _ = reading.kv_cache.layers[0]
    assert 0 < seen.largest < keys.numel() / 4
    plain.score(reading, "How?", [1, 2])
    assert reading.kv_cache.layers[0].keys.data_ptr() == keys.data_ptr()


def test_the_roles_share_one_untouched_model(plain, clips):
    before = dict(plain.model.named_modules())
    trainer_on(plain, clips, {"lora.vision": True, "gradient_checkpointing": True}).step()
    assert dict(plain.model.named_modules()) == before
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in plain.language.blocks[0].modules())
    assert {id(each) for block in plain.language.blocks for each in block.parameters()} <= {
        id(each) for each in plain.model.parameters()
    }


def test_dropout_masks_are_fair_and_addressed_by_position():
    x = torch.ones(4000, 576)
    dropouts = {seed: Dropout.draw(0.05, seed, ["q", "k"], x) for seed in (1, 2)}
    mask = dropouts[1].mask(["q"]).at(0, x)
    rows = torch.tensor([3900, 5, 3641, 3640])
    assert mask.mean().item() == pytest.approx(0.95, abs=1e-3)
    assert mask.mean(0).min() > 0.93
    assert torch.equal(dropouts[1].mask(["q"]).at(3900, x[:5]), mask[3900:3905])
    assert torch.equal(dropouts[1].mask(["q"]).at(rows, x[:4]), mask[rows])
    for other in (dropouts[1].mask(["k"]), dropouts[2].mask(["q"])):
        assert (mask * other.at(0, x)).mean().item() == pytest.approx(0.95**2, abs=2e-3)


@pytest.mark.parametrize(("vision", "encodings"), [(False, 0), (True, 2)])
def test_a_warm_step_encodes_only_adapted_views(plain, clips, monkeypatch, vision, encodings):
    trainer = trainer_on(plain, clips[:1], {"lora.vision": vision})
    trainer.step()
    encoded, videos = (count_calls(monkeypatch, plain.family, name) for name in ("encode", "embed"))
    trainer.step()
    assert (len(encoded), len(videos)) == (encodings, 2)  # the student's and the teacher's; the reference's is stored


def test_the_references_result_is_reused_while_the_answer_stays(either, clips, monkeypatch):
    def reference(answer):
        return either.score(either.prefill(uniform_view(clips[0], 4), Role.REFERENCE), "Why?", answer)

    first = reference([5, 6])
    passes = count_calls(monkeypatch, Pass, "run")
    assert (torch.equal(reference([5, 6]), first), len(passes)) == (True, 0)
    assert (torch.equal(reference([7, 6]), first), len(passes)) == (False, 1)


def test_expected_views_are_decoded_in_the_background(cold_cache, backbone, clips, monkeypatch):
    threads = []
    frames = View.frames
    monkeypatch.setattr(View, "frames", lambda view: threads.append(threading.current_thread().name) or frames(view))
    views = [uniform_view(clip, count) for clip in clips for count in (2, 5)]
    backbone.cache.enabled = False
    expected = [backbone.score(backbone.prefill(view), "Why?", [1]) for view in views]
    backbone.prefetch(views)
    assert all(
        torch.equal(backbone.score(backbone.prefill(v), "Why?", [1]), e) for v, e in zip(views, expected, strict=True)
    )
    assert [name.startswith("s3t-prefetch") for name in threads] == [False] * 6 + [True] * 6


def test_an_error_in_the_background_surfaces_where_the_view_is_used(cold_cache, backbone, clips, monkeypatch):
    monkeypatch.setattr(View, "frames", lambda _: 1 / 0)
    backbone.prefetch([view := uniform_view(clips[0], 3)])
    with pytest.raises(s3t.S3TError, match="division by zero"):
        backbone.prefill(view)


def test_frames_encoded_in_batches_equal_those_encoded_alone(plain, clips, monkeypatch):
    view = View.of(clips[0], [0, 9, 9, 30, 50, 70])
    plain.vision.frames_per_batch = 3
    plain.prefill(View.of(clips[0], [30]))
    batches = count_calls(monkeypatch, plain.family, "encode")
    together = plain.prefill(view).features["embeddings"]
    assert [len(pixels["pixel_values"]) for _, pixels in batches] == [3, 1]
    alone = plain.family.encode(plain.model, {"pixel_values": plain.process(view, "")["pixel_values"].to(DEVICE)})
    torch.testing.assert_close(together, alone["embeddings"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{"norm_after": True, "qk_norm_type": "olmo", "num_key_value_heads": 2}, {"rope_scaling_layers": [1]}]
)
def test_molmo2s_other_blocks_run_packed(options, clips, tmp_path):
    scaled = {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}}
    case = Case("molmo2", tiny.write("molmo2", tmp_path, **options, **scaled))
    engine = load_engine(case.settings())
    inputs = case.stock_inputs()(clips[0], 4, "Why?").to(DEVICE)
    logits = engine.score(engine.prefill(uniform_view(clips[0], 4)), "Why?", [1])
    assert not isinstance(engine, GeneralEngine)
    torch.testing.assert_close(logits, case.stock_model()(**inputs).logits[0, -1:], rtol=2e-3, atol=2e-3)


def test_blocks_that_compute_something_else_take_the_general_path(model, clips, monkeypatch, caplog):
    from transformers.models.llama.modeling_llama import LlamaMLP

    forward = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda *arguments: 0.5 * forward(*arguments))
    assert isinstance(load_engine(s3t.ModelSettings(model=str(model), dtype="float32")), GeneralEngine)
    assert "nothing is shared" in caplog.text


def test_a_family_that_passes_its_features_another_way_still_trains(train, tmp_path, monkeypatch):
    class Mine(FAMILIES["smolvlm"]):
        def embed(self, model, input_ids, features):
            return {"input_ids": input_ids, "image_hidden_states": features["embeddings"]}

    usual = metrics(train(tmp_path / "usual", 1))
    monkeypatch.setitem(FAMILIES, "smolvlm", Mine)
    mine = metrics(train(tmp_path / "mine", 1))
    assert mine[0]["loss"] == pytest.approx(usual[0]["loss"], rel=1e-2)


@pytest.mark.parametrize("layer", ["lm_head", "model.connector.modality_projection.proj"])
def test_an_adapter_outside_the_blocks_counts_and_leaves_the_base_alone(either, model, clips, layer):
    adapter = Adapter.new({layer: either.model.get_submodule(layer)}, "m", 2, 2, 0)
    view = uniform_view(clips[0], 3)
    randomise(adapter.factors[layer].b, 0.5, torch.Generator().manual_seed(0))
    stock = Case("smolvlm", model).stock_model()
    inputs = Case("smolvlm", model).stock_inputs()(clips[0], 3, "Why?")
    base = stock(**inputs.to(DEVICE)).logits[0, -1:]
    stock.get_submodule(layer).weight.data += adapter.factors[layer].delta().to(DEVICE)
    either.use(adapter)
    for role, expected in ((Role.TEACHER, stock(**inputs).logits[0, -1:]), (Role.REFERENCE, base)):
        torch.testing.assert_close(
            either.score(either.prefill(view, role), "Why?", [1]), expected, rtol=2e-3, atol=2e-3
        )


def test_a_splice_shows_its_shots_from_their_own_cache_entries(backbone, clips, monkeypatch):
    shots = [(clips[1], 95), (clips[0], 0), (clips[0], 0)]
    like = uniform_view(clips[2], 3)
    view = spliced(shots, like)
    assert np.array_equal(view.frames(), np.concatenate([clip.frames([index]) for clip, index in shots]))
    assert (view.times, view.clock_indices) == (like.times, like.clock_indices)

    def features(adapter_key):
        vision = backbone.vision
        return vision.features(vision.encoding(view), Kernels(), NO_LORA, adapter_key)["embeddings"]

    expected = features(None)
    for seen in (like, *(View.of(clip, [index]) for clip, index in shots)):
        backbone.prefill(seen)
    monkeypatch.setattr(Encoding, "_processed", lambda _: pytest.fail("frames were decoded again"))
    monkeypatch.setattr(backbone.cache, "put", lambda *_: pytest.fail("a view that is shown once was stored"))
    backbone.score(backbone.prefill(view, Role.REFERENCE), "Why?", [1])
    assert torch.allclose(features(""), expected, atol=1e-5)


def test_features_are_cached_apart_for_each_fixed_vision_adapter(backbone, clips, monkeypatch):
    adapter = Adapter.new(backbone.family.lora_layers(backbone.model, vision=True), "m", 2, 2, seed=0)
    for factors in adapter.factors.values():
        factors.b.fill_(0.1)
    backbone.use(adapter)

    def logits(role=Role.TEACHER):
        return backbone.score(backbone.prefill(uniform_view(clips[0], 3), role), "How many?", [1])

    base = logits(Role.REFERENCE)
    first = logits()
    for factors in adapter.factors.values():
        factors.b[::2].neg_()
    second = logits()
    assert not any(torch.allclose(*pair) for pair in ((base, first), (base, second), (first, second)))
    monkeypatch.setattr(backbone.family, "encode", lambda *_: pytest.fail("frames were encoded again"))
    assert torch.equal(logits(), second)

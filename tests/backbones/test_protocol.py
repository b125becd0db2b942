"""Asking a model directly: forced starts, probabilities, stop strings and sampling, on each path."""

import math
from collections import Counter

import pytest
import torch
from conftest import DEVICE
from scipy.stats import chisquare
from spies import count_calls
from twin import Case

import s3t
from s3t.backbones.base import Choice, Request, Role
from s3t.backbones.spellings import Search
from s3t.engine.loading import load_engine
from s3t.engine.passes import Pass
from s3t.engine.sampling import with_noise
from s3t.video import uniform_view

PATHS = {"plain": ("smolvlm", False), "fast": ("smolvlm", True), "general": ("llava_next_video", False)}


@pytest.fixture(scope="module", params=PATHS)
def asked(request, checkpoint, clips):
    """A backbone, its reading of a clip, and stock transformers' log-probabilities for the token after any reply."""
    family, fast_path = PATHS[request.param]
    case = Case(family, checkpoint(family))
    model = load_engine(case.settings({"fast_path": fast_path}))
    stock, inputs = case.stock_model(), dict(case.stock_inputs()(clips[0], 2, "Why?").to(DEVICE))
    del inputs["attention_mask"]

    @torch.no_grad()
    def stock_next(reply):
        if family == "smolvlm" and reply[:1] not in ("", " "):  # its prompt ends with a colon
            reply = " " + reply
        said = inputs["input_ids"].new_tensor([model.tokenizer.encode(reply)])
        whole = inputs | {"input_ids": torch.cat([inputs["input_ids"], said], 1)}
        return stock(**whole).logits[0, -1].log_softmax(-1)

    return model, model.prefill(uniform_view(clips[0], 2)), stock_next


def stock_log_probabilities(model, stock_next, start, text):
    """The tiny tokenizer has a token for each letter."""
    tokens = model.tokenizer.encode(text)
    return [stock_next(start + text[:index])[token].item() for index, token in enumerate(tokens)]


def test_log_probabilities_equal_stock_ones(asked):
    model, reading, stock_next = asked
    for start in ("", "It is"):
        expected = stock_log_probabilities(model, stock_next, start, " red")
        assert model.log_probabilities(reading, "Why?", " red", start).tolist() == pytest.approx(expected, abs=2e-3)


def test_hidden_states_cover_the_text_and_end_in_its_logits(asked):
    model, reading, _ = asked
    requests = [Request(reading, "Why?", model.tokens("red")), Request(reading, "Why not?", model.tokens("a"))]
    scored = model.score_with_hidden_states(requests)
    for each, request, expected in zip(scored, requests, model.score_many(requests), strict=True):
        torch.testing.assert_close(each.logits, expected, atol=1e-4, rtol=0)
        predicting_rows = each.hidden[-len(request.answer) :]
        torch.testing.assert_close(model.model.get_output_embeddings()(predicting_rows), expected, atol=1e-4, rtol=0)

        prompt = model.process(reading.view, request.question)["input_ids"][0].tolist()
        tokens_after_video = next(n for n, token in enumerate(reversed(prompt)) if token in model.family.visual_ids)
        assert len(each.hidden) == tokens_after_video + len(request.answer) - 1


def test_a_layers_inputs_are_watched_only_within_the_context(asked):
    model, reading, _ = asked
    layers = model.family.lora_layers(model.model, vision=False)
    widths = {}
    with model.watching_inputs(layers, lambda layer, inputs: widths.update({layer: inputs.shape[-1]})):
        model.score(reading, "Where?", [9, 9])
    assert layers and widths == {layer: model.model.get_submodule(layer).in_features for layer in layers}
    widths.clear()
    model.score(reading, "When?", [9, 9])
    assert widths == {}


def test_a_reply_goes_on_from_its_forced_start(asked):
    model, reading, stock_next = asked
    for start in ("A", "It is"):
        (answer,) = model.decode_many([Request(reading, "Why?", start=start)], 3)
        assert answer[0] == stock_next(start).index_fill(0, torch.tensor(model.banned_tokens).to(DEVICE), -99).argmax()


def test_options_sum_their_spellings_and_exclude_each_other(asked):
    model, reading, stock_next = asked
    digits = model.tokenizer.encode("0123456789")

    def chance(*spellings):
        texts = [space + spelling for spelling in spellings for space in ("", " ")]
        return {text: math.exp(sum(stock_log_probabilities(model, stock_next, "So:", text))) for text in texts}

    def of_number(spelling):
        ends = {text: 1 - stock_next("So:" + text)[digits].exp().sum().item() for text in chance(spelling)}
        return sum(chance(spelling)[text] * ends[text] for text in ends)

    longer = sum(chance("ab").values())
    expected = {"one": of_number("1"), "twelve": of_number("12"), "a": sum(chance("a", "A").values()) - longer}
    options = {"one": ["1"], "twelve": "12", "a": ["a", "A", " A"], "ab": ["ab"]}
    found = model.probabilities(reading, "Why?", options, "So: ")
    assert found == pytest.approx(expected | {"ab": longer}, rel=1e-3)


def test_many_choices_share_one_pass(backbone, clips, monkeypatch):
    reading = backbone.prefill(uniform_view(clips[0], 2))
    choices = [Choice(reading, f"Which{' one' * count}?", list("ABCD")) for count in range(5)]
    alone = [backbone.probabilities(reading, choice.question, choice.options) for choice in choices]
    passes = count_calls(monkeypatch, Pass, "run")
    assert backbone.probabilities_many(choices) == [pytest.approx(each, rel=1e-3) for each in alone]
    assert len(passes) == 1


def test_many_options_are_scored_without_holding_all_their_logits(backbone, clips, monkeypatch):
    options = [f"a{number}" for number in range(40)]
    choices = [Choice(backbone.prefill(uniform_view(clips[0], 2)), f"Which{' one' * n}?", options) for n in range(2)]
    expected = backbone.probabilities_many(choices)
    passes = count_calls(monkeypatch, Pass, "run")
    unread = []  # at each lesson, the number of passes since the one before
    learn = Search.learn

    def learn_and_count(*arguments):
        unread.append(len(passes) - sum(unread))
        learn(*arguments)

    monkeypatch.setattr(Search, "learn", learn_and_count)
    monkeypatch.setattr("s3t.backbones.base.MAX_HELD_LOGITS", 10_000)
    assert backbone.probabilities_many(choices) == [pytest.approx(each, rel=1e-3) for each in expected]
    assert max(unread) == 1 and len(passes) > 8


def test_long_questions_neither_crowd_a_pass_nor_stay_in_the_cache(backbone, clips, monkeypatch):
    reading = backbone.prefill(uniform_view(clips[0], 2))
    requests = [Request(reading, "Which? " * 50, [token]) for token in range(6)]
    expected = torch.cat(backbone.score_many(requests))
    assert len(reading.kv_cache.layers[0].keys) < 6 * 350 or DEVICE.type != "cpu"  # a GPU prefills along with texts
    passes = count_calls(monkeypatch, Pass, "run")
    monkeypatch.setattr("s3t.engine.prefill.TEXT_TOKENS_PER_VIDEO", 1000)
    torch.testing.assert_close(torch.cat(backbone.score_many(requests)), expected, rtol=1e-3, atol=1e-3)
    assert [len(each.groups[0].texts) for each, _ in passes] == [2, 2, 2]


@pytest.mark.parametrize("options", [[], "yes", ["a", ""], {"a": []}, {"yes": ["y"], "yeah": ["y"]}])
def test_options_that_cant_be_told_apart_are_refused(backbone, options):
    with pytest.raises(s3t.S3TError, match="option"):
        backbone.probabilities(backbone.prefill(None), "Why?", options)


def test_the_references_result_depends_on_the_start(backbone, clips):
    def reference(start):
        reading = backbone.prefill(uniform_view(clips[0], 2), Role.REFERENCE)
        return backbone.log_probabilities(reading, "Why?", "x", start)

    assert reference("A") != reference("B")


@pytest.mark.parametrize("has_draft", [False, True])
def test_an_answer_ends_with_the_token_that_completes_a_stop_string(asked, has_draft):
    model, reading, _ = asked
    varied = {"temperature": 1e6}  # the noise alone chooses, so there are letters among the bytes whatever the weights
    (whole,) = model.decode_many([Request(reading, "Why?")], 40, **varied)
    pairs = (model.tokenizer.decode(whole[index : index + 2]) for index in range(2, len(whole) - 3))
    stop = next(pair for pair in pairs if pair.isascii())
    length = next(count for count in range(len(whole)) if stop in model.tokenizer.decode(whole[:count]))

    request = Request(reading, "Why?", whole if has_draft else ())
    assert model.decode_many([request], 40, stop=["never said", stop], **varied) == [whole[:length]]
    before = model.tokenizer.decode(whole, skip_special_tokens=True).partition(stop)[0]
    assert model.reply(reading, "Why?", 40, stop=stop, **varied) == before.strip()


def test_a_seed_fixes_a_sample_whatever_the_draft_or_batch(asked):
    model, reading, _ = asked

    def sample(seed, draft=(), copies=1):
        return model.decode_many([Request(reading, "Why?", draft)] * copies, 12, temperature=1, seed=seed)

    first, second = sample(1, copies=2)
    assert first != second and [first] != sample(2)
    assert [first] == sample(1) == sample(1, first) == sample(1, [*first[:5], 7, *first[6:]])
    assert model.decode_many([Request(reading, "Why?")], 12, temperature=1e-6) == [model.decode(reading, "Why?", 12)]
    with pytest.raises(s3t.S3TError, match="temperature"):
        model.reply(reading, "Why?", 2, temperature=-1)


@pytest.mark.parametrize("varied", ["seeds", "indices"])
def test_samples_follow_the_softmax(varied):
    draws, logits = 40_000, torch.linspace(-2, 2, 12)
    seeds, indices = (torch.arange(draws) * (name == varied) for name in ("seeds", "indices"))
    counts = Counter(with_noise(logits.expand(draws, -1), 0.8, seeds, indices).argmax(-1).tolist())
    expected = draws * (logits.double() / 0.8).softmax(0)
    assert chisquare([counts[token] for token in range(12)], expected).pvalue > 1e-4

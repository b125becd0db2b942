"""The ledger: its readings, the answers that follow, and a student that learns them in its last block."""

import shutil
from collections import Counter
from functools import partial
from random import Random
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from conftest import DEVICE, QUICK, metrics, randomise, weights

import s3t
from s3t.backbones.base import Role
from s3t.engine.encoding import Encoding
from s3t.engine.last_block import LastBlock
from s3t.engine.loading import load_engine
from s3t.engine.pooling import pooled_features
from s3t.method.ledger import entries, losses, questions, reading, views
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import View, uniform_view
from s3t.video.edits import Zoom, spliced

FEW = {"ledger.exercises": 3, "ledger.anchors": 2, "ledger.questions_per_step": 4, "clips_per_step": 2}
OV2 = {"max_pixels": 56 * 56}
REPLAYABLE = [name for name in tiny.FAMILIES if name not in ("llava_next_video", "gemma4")]
READINGS = [[[5, 0], [8, 2]], [[9, 0], [9, 1]], [[4, 0], [2, 0]]]


def settings(overrides=None, model="m"):
    return TrainSettings.resolve("ledger", QUICK | FEW | (overrides or {}), model=model, clips="c")


def trainer_for(model, clips, overrides=None):
    chosen = settings({"ledger.true_counts": True} | (overrides or {}), model)
    trainer = Trainer(load_engine(chosen), clips, chosen)
    trainer.begin({clip.name: each for clip, each in zip(clips, READINGS, strict=True)})
    return trainer


def test_a_splice_shows_its_shots_from_their_own_cache_entries(backbone, clips, monkeypatch):
    shots, like = [(clips[1], 95), (clips[0], 0), (clips[0], 0)], uniform_view(clips[2], 3)
    view = spliced(shots, like)
    assert np.array_equal(view.frames(), np.concatenate([clip.frames([index]) for clip, index in shots]))
    assert (view.times, view.clock_indices) == (like.times, like.clock_indices)

    encode = partial(backbone.family.encode, backbone.model)
    expected = backbone.vision.encoding(view).features(encode, None)["embeddings"]
    for seen in (like, *(View.of(clip, [index]) for clip, index in shots)):
        backbone.prefill(seen)
    monkeypatch.setattr(Encoding, "_processed", lambda _: pytest.fail("frames were decoded again"))
    monkeypatch.setattr(backbone.cache, "put", lambda *_: pytest.fail("a view that is shown once was stored"))
    backbone.score(backbone.prefill(view, Role.REFERENCE), "Why?", [1])
    assert torch.allclose(backbone.vision.encoding(view).features(encode, "")["embeddings"], expected, atol=1e-5)


def test_count_probabilities_tell_one_from_the_start_of_ten():
    end, table = 10, {(): {1: 0.5, 3: 0.3, 10: 0.2}, (1,): {0: 0.4, 2: 0.2, 10: 0.4}}

    def score(answer):
        rows = [table[tuple(answer[:length])] for length in range(len(answer))]
        return torch.tensor([[row.get(token, 0) for token in range(11)] for row in rows]).log()

    model = SimpleNamespace(
        tokens=lambda text: [*map(int, text), end], score_many=lambda asked: [score(each.answer) for each in asked]
    )
    chances = reading.count_probabilities(model, None, "?")
    assert {count: chance for count, chance in enumerate(chances) if chance} == pytest.approx(
        {1: 0.2 / 0.8, 3: 0.3 / 0.8, 10: 0.2 / 0.8, 12: 0.1 / 0.8}
    )


def test_a_view_shows_each_end_once(clips):
    def shown(read, count, backwards=False):
        return [index for _, index in views.stretched(clips[0], read, count, backwards=backwards).clip.shots]

    assert shown(4, 6) == [0, 32, 32, 63, 63, 95] == shown(4, 6, backwards=True)[::-1]
    assert (shown(2, 4), shown(4, 2)) == ([0, 0, 95, 95], [0, 95])


def test_smoothing_removes_noise():
    torch.manual_seed(0)
    truth = torch.randn(300, 2, 2)
    early, late = (1 + each * torch.randn(20) + 0.2 * torch.randn(300, 2, 20) for each in truth.split(1, -1))
    read = 7 + truth + torch.randn(300, 2, 2)
    smooth = entries.smoothed(read, early, late, torch.zeros_like(early), 1, 2)
    raw, true, smooth = (each.diff(dim=1)[:, 0] for each in (read, truth, smooth))
    for column in (entries.COUNT, entries.VARIETY):
        before, after = (np.corrcoef(each[:, column], true[:, column])[0, 1] for each in (raw, smooth))
        assert before < 0.8 < 0.95 < after
    assert (smooth[:, 0].norm() / raw[:, 0].norm()).item() == pytest.approx(2, rel=1e-3)


def test_a_fit_ignores_what_a_zoom_changes():
    torch.manual_seed(0)
    count, edges = torch.randn(2, 300, 2, 1)
    seen, zoom = torch.cat([count, edges], -1), torch.randn(300, 2, 1) * torch.tensor([0, 5])
    assert entries.ridge(seen, count + edges, 0.01).flatten().tolist() == pytest.approx([1, 1], abs=0.1)
    assert entries.ridge(seen, count + edges, 0.01, zoom).flatten().tolist() == pytest.approx([1, 0], abs=0.1)


def test_a_zoom_enlarges_the_middle_and_is_looked_at_only_halfway(backbone, clips):
    (plain,), (zoomed,) = clips[0].frames([0]), Zoom(clips[0], 2).frames([0])
    height, width, _ = plain.shape
    middle = plain[height // 4 : -height // 4, width // 4 : -width // 4].astype(float)
    assert abs(zoomed[::2, ::2] - middle).mean() < 0.2 * abs(zoomed[::2, ::2] - plain[::2, ::2].astype(float)).mean()

    view = views.still(Zoom(clips[0], 2), 0)
    half, whole = (pooled_features(backbone, view, whole=whole) for whole in (False, True))
    torch.testing.assert_close(half, {key: whole[key] for key in ("first", "attention")})
    assert not torch.allclose(half["first"], pooled_features(backbone, views.still(clips[0], 0))["first"])


def test_smoothing_survives_footage_in_which_nothing_changes():
    same = entries.smoothed(torch.full((1, 2, 2), 3.0), *torch.ones(3, 1, 2, 8), 5, 1.5)
    (sequence,) = entries.Ledger(same).sequences(same[0], 1, Random(0))
    assert (sequence.net, sequence.steps, set(sequence.excess.values())) == (0, [], {0})


def test_sequences_are_as_likely_as_in_footage_where_things_come_and_go_at_random():
    added, removed = np.random.default_rng(0).poisson(1.8, (2, 50_000))
    pool = torch.zeros(len(added), 2, 2)
    pool[:, 1, entries.COUNT] = torch.tensor(added - removed)
    sequences = entries.Ledger(pool).sequences(torch.tensor([[6.0, 0], [4.2, 0]]), 5000, Random(0))
    assert {sum(sequence.steps) for sequence in sequences} == {-2}
    told, real = Counter(sequence.steps.count(1) for sequence in sequences), added[added - removed == -2]
    assert [told[n] / 5000 for n in range(4)] == pytest.approx([np.mean(real == n) for n in range(4)], abs=0.03)


def test_answers_follow_from_the_ledger():
    ledger = entries.Ledger(torch.tensor([[[5.0, 0], [4, 0]], [[4, 0], [3, 3]]]))
    (sequence,) = ledger.sequences(torch.tensor([[5.0, 0], [4, 0]]), 1, Random(0))
    sequence = entries.EventSequence(sequence.net, [1, 1, -1, -1, -1], sequence.excess)
    events = ["two objects swap places", "an object disappears", "an object changes color"]
    allowed = {
        name: kind.answers(sequence, events if name.endswith("event") else kind.options)
        for name, kind in questions.KINDS.items()
    }
    assert allowed == {
        "count_direction": ["fewer"],
        "net_change": [-1],
        "added_count": [2],
        "removed_count": [3],
        "count_order": ["up, then up"],
        "commonest_event": ["an object disappears"],
        "first_event": ["an object disappears"],
        "absent_event": ["an object changes color"],
    }
    assert questions.TrainingQuestion(questions.KINDS["count_direction"], "?", ["more", "fewer"]).answers(sequence) == [
        "B"
    ]


def test_drift_is_the_size_of_a_change_in_the_odds():
    base = torch.tensor([3.0, 3.0, -20.0])
    changes = torch.tensor([[5.0, 5, 5], [0, 0, 2], [0.5, -0.5, 0], [1, -1, 0]])
    assert losses.drift(base, base + changes).tolist() == pytest.approx([0, 0, 0.5, 1], abs=0.011)


@pytest.mark.parametrize("family", REPLAYABLE)
def test_the_count_adapter_follows_the_count(checkpoint, clips, family):
    trainer = trainer_for(checkpoint(family), clips, OV2 if family == "llava_onevision2" else {})
    ((name, count),) = trainer.method.count_adapter.factors.items()
    stills = [views.still(clip, end) for clip in clips for end in views.frames_read(clip, 2)]
    shifts = [float(count.a.cpu() @ pooled_features(trainer.model, each)["attention"]) for each in stills]
    assert name.rpartition(".")[2] in ("out_proj", "proj", "projection_layer", "o_proj")
    assert np.corrcoef(shifts, [read for ends in READINGS for read, _ in ends])[0, 1] > 0.6


def test_the_count_adapter_is_saved_but_not_trained_and_can_be_left_out(model, clips):
    trainer = trainer_for(model, clips)
    before = trainer.method.count_adapter.digest()
    trainer.step()
    assert trainer.method.count_adapter.digest() == before
    assert all(
        trainer.adapter.tensors()[name] is each and each.any()
        for name, each in trainer.method.count_adapter.tensors().items()
    )
    frozen = trainer_for(model, clips, {"ledger.tally": 0})
    assert frozen.step()["loss"] and not any("vision" in name for name in frozen.adapter.factors)


def test_features_are_cached_apart_for_each_fixed_vision_adapter(model, clips, monkeypatch):
    trainer = trainer_for(model, clips)
    backbone, view = trainer.model, uniform_view(clips[0], 3)

    def logits(role=Role.TEACHER):
        return backbone.score(backbone.prefill(view, role), "How many?", [1])

    base, first = logits(Role.REFERENCE), logits()
    next(iter(trainer.method.count_adapter.factors.values())).b.neg_()
    second = logits()
    assert not any(torch.allclose(*pair) for pair in ((base, first), (base, second), (first, second)))
    monkeypatch.setattr(backbone.family, "encode", lambda *_: pytest.fail("frames were encoded again"))
    assert torch.equal(logits(), second)


def test_questions_name_the_subject():
    cups = settings({"subject": "cups", "ledger.questions": ["count_direction", "net_change", "added_count"]})
    assert all("cups" in questions.draw_question(cups, Random(seed)).prompt for seed in range(20))


@pytest.mark.parametrize("family", [*REPLAYABLE, "qwen3_vl_moe", "glm4v_moe"])
def test_a_replay_equals_the_whole_model_with_the_adapter_on(checkpoint, clips, family):
    trainer = trainer_for(checkpoint(family), clips, OV2 if family == "llava_onevision2" else {})
    model, block = trainer.model, trainer.method.dataset.block
    for name in trainer.method.layers:
        randomise(trainer.adapter.factors[name].b, 0.02, torch.Generator().manual_seed(1))
    asked = [("How many?", model.tokens("-12")), ("And which of them came first?", model.tokens("B"))]
    view, other = (views.stretched(clip, 4, 4, backwards=False) for clip in clips[:2])
    video, *recorded = block.record(view, asked)
    replayed = block.replay([*block.record(other, []), video], recorded, Role.TEACHER)

    def whole(role):
        return torch.cat([model.score(model.prefill(view, role), *each) for each in asked])[:, :50]

    logits = replayed.hidden[1] @ block.output_weights(list(range(50)))
    assert torch.allclose(logits, whole(Role.TEACHER), atol=1e-4)
    assert not torch.allclose(logits, whole(Role.REFERENCE), atol=1e-2)


def test_questions_are_recorded_alike_together_and_apart(backbone, clips):
    block, view = LastBlock(backbone), uniform_view(clips[0], 2)
    asked = [(f"How many{' more' * n}?", backbone.tokens(str(-2 * n))) for n in range(18)]
    backbone.cache.enabled = False
    apart = [block.record(view, [each])[1] for each in asked]
    torch.testing.assert_close(block.record(view, asked)[1:], apart, rtol=1e-4, atol=1e-4)


def test_a_block_that_replays_wrongly_is_refused(backbone, clips):
    block = LastBlock(backbone)
    video, question = block.record(views.still(clips[0], 0), [("How many?", backbone.tokens("3"))])
    block.check(video, question)
    with pytest.raises(s3t.S3TError, match="can't replay"):
        block.check(video, question | {"logits": question["logits"] * 2})


def test_an_answer_is_taught_up_to_where_it_leaves_the_recorded_one(model, clips):
    dataset = trainer_for(model, clips).method.dataset
    question, recorded = questions.TrainingQuestion(questions.KINDS["net_change"], "?", []), dataset.spell("-2")
    sequences = [[entries.EventSequence(net, [np.sign(net)] * abs(net), {})] for net in (-2, -3)]
    taught = SimpleNamespace(question=question, recorded_answer=recorded)
    same, other = losses._wanted(dataset, SimpleNamespace(questions=[taught], sequences=sequences))
    assert [dataset.vocabulary[column] for column in same.nonzero()[:, 1]] == recorded
    assert [dataset.vocabulary[column] for column in other.nonzero()[:, 1]] == dataset.spell("-3")[:-1]


def test_the_leak_is_what_the_short_vocabulary_misses(model, clips):
    dataset = trainer_for(model, clips).method.dataset
    dataset.vocabulary, hidden = dataset.vocabulary[:9], torch.randn(1, 1, len(dataset.output_weights), device=DEVICE)
    short = (hidden @ dataset.output_weights[:, :9]).log_softmax(-1)[0, 0, 0]
    whole = dataset.block.model.model.lm_head(hidden).log_softmax(-1)[0, 0, dataset.vocabulary[0]]
    assert losses._leak(dataset, hidden).item() == pytest.approx((short - whole).item(), abs=1e-4)


def test_the_student_learns_to_look_read_and_answer(model, clips):
    trainer = trainer_for(model, clips, {"optimizer.lr": 0.01, "lora.rank": 8})
    history = [trainer.step() for _ in range(80)]
    for line in history:
        line["answering"] = line["d_pos"] - line["looking"] - line["reading"]
    for name in ("looking", "reading", "answering"):
        assert fmean(line[name] for line in history[-10:]) < 0.8 * fmean(line[name] for line in history[:5])
    last = len(trainer.model.family.language_blocks(trainer.model.model)) - 1
    assert {f".layers.{last}." in name for name in trainer.method.layers} == {True}


def test_the_ledger_needs_no_logs_and_resumes_exactly(train, generated, tmp_path, cold_cache):
    options = {"recipe": "ledger", "settings": FEW | {"examples": 1, "lora.dropout": 0.1}}
    whole = train(tmp_path / "whole", 3, clips=generated / "clips", **options)
    bare = shutil.copytree(generated / "clips", tmp_path / "bare")
    train(tmp_path / "parts", 2, clips=bare, **options)
    parts = train(tmp_path / "parts", 3, clips=bare, **options)
    assert (weights(parts), metrics(parts)) == (weights(whole), metrics(whole))
    with pytest.raises(s3t.S3TError, match="no StateGen log"):
        train(tmp_path / "true", recipe="ledger-true-counts", clips=bare)


@pytest.mark.gpu
@pytest.mark.one_card
def test_a_card_trains_it_as_the_cpu_does(model, clips):
    on_card, on_cpu = (trainer_for(model, clips, {"device": device}) for device in ("cuda", "cpu"))
    assert on_card.method.whitening.matrices.keys() == on_cpu.method.whitening.matrices.keys()
    for _ in range(3):
        assert on_card.step()["loss"] == pytest.approx(on_cpu.step()["loss"], rel=5e-3)


def test_the_report_marks_true_counts_as_supervised(train, tmp_path):
    run = train(tmp_path, 1, FEW, recipe="ledger-true-counts")
    assert "supervised: it read labels" in s3t.report(run).read_text()


def test_the_adapter_says_how_many_frames_it_needs(train, clips, held_out, tmp_path, caplog):
    run = train(tmp_path / "run", 1, FEW, recipe="ledger")
    s3t.ask(clips[0].path, "How many?", adapter=run, frames=4, max_new_tokens=1)
    assert "--frames" not in caplog.text
    s3t.ask(clips[0].path, "How many?", adapter=run, frames=2, max_new_tokens=1)
    s3t.evaluate("stategen", held_out, tmp_path / "eval", adapter=run, frames=3, limit=1, max_new_tokens=1)
    assert all(f"Use --frames 4, not {count}" in caplog.text for count in (2, 3))
    assert "Show the model 4 frames" in (s3t.export(run, tmp_path / "merged").folder / "README.md").read_text()


def test_what_the_ledger_cannot_use_is_refused(checkpoint, clips):
    with pytest.raises(s3t.S3TError, match="Leave out 'teacher_view'"):
        settings({"teacher_view": "nested"})
    with pytest.raises(s3t.S3TError, match="last block alone"):
        settings({"lora.vision": True})
    with pytest.raises(s3t.S3TError, match="supported family"):
        trainer_for(checkpoint("llava_next_video"), clips)


def test_the_dry_run_counts_one_block_and_the_recordings(model, generated, clips):
    plan, trainer = s3t.dry_run(model, generated, recipe="ledger", settings=QUICK | FEW), trainer_for(model, clips)
    assert sum(plan.trainable.values()) == sum(each.numel() for each in trainer.parameters)
    bucket = trainer.method.dataset.buckets[0]
    kept = [*(each.inputs for each in (*bucket.videos, *bucket.questions)), *bucket.anchors]
    assert 0.4 < plan.cache_gb * 1e9 / sum(tensor.nbytes for each in kept for tensor in each.values()) < 2.5

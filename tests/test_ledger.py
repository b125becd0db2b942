"""The ledger: its readings, its views, and the answers that follow."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import QUICK, metrics, weights

import s3t
from s3t.backbones.base import Role
from s3t.backbones.encoding import Encoding
from s3t.method.ledger import questions, reading, views
from s3t.method.parts import Method
from s3t.method.step import distill
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import View, uniform_view
from s3t.video.edits import Tile, spliced

COUNTS = [[5, 6, 7, 7.2], [9, 9, 9, 9.1], [3, 3, 2, 2]]


def settings(overrides=None):
    return TrainSettings.resolve("ledger", QUICK | (overrides or {}), model="m", clips="c")


def notes(clips):
    return {clip.name: counts for clip, counts in zip(clips, COUNTS, strict=True)}


def turn(clips, which=0, overrides=None, **fields):
    return s3t.Turn(None, clips[which], settings(overrides), notes=notes(clips), pool=clips, **fields)


def test_tiles_add_up_to_the_frame(clips):
    tiles = [Tile(clips[0], 2, cell) for cell in range(4)]
    a, b, c, d = (tile.frames([7])[0] for tile in tiles)
    assert np.array_equal(np.vstack([np.hstack([a, b]), np.hstack([c, d])]), clips[0].frames([7])[0])
    assert len({clips[0].digest, *(tile.digest for tile in tiles)}) == 5


def test_a_splice_shows_its_shots_from_their_own_cache_entries(backbone, clips, monkeypatch):
    shots, like = [(clips[1], 95), (clips[0], 0), (clips[0], 0)], uniform_view(clips[2], 3)
    view = spliced(shots, like)
    assert np.array_equal(view.frames(), np.concatenate([clip.frames([index]) for clip, index in shots]))
    assert (view.times, view.clock_indices) == (like.times, like.clock_indices)

    expected = backbone.encoding(view).fresh_features()["embeddings"]
    for seen in (like, *(View.of(clip, [index]) for clip, index in shots)):
        backbone.prefill(seen)
    monkeypatch.setattr(Encoding, "_inputs", property(lambda _: pytest.fail("frames were decoded again")))
    monkeypatch.setattr(backbone.cache, "put", lambda *_: pytest.fail("a view that is shown once was stored"))
    backbone.prefill(view, Role.REFERENCE)
    assert torch.allclose(backbone.encoding(view).features()["embeddings"], expected, atol=1e-5)


def test_count_probabilities_tell_one_from_the_start_of_ten():
    end, table = 10, {(): {1: 0.5, 3: 0.3, 10: 0.2}, (1,): {0: 0.4, 2: 0.2, 10: 0.4}}

    def score(_reading, _question, answer):
        rows = [table[tuple(answer[:length])] for length in range(len(answer))]
        return torch.tensor([[row.get(token, 0) for token in range(11)] for row in rows]).log()

    model = SimpleNamespace(tokens=lambda text: [*map(int, text), end], score=score)
    chances = reading.count_probabilities(model, None, "?")
    assert {count: chance for count, chance in enumerate(chances) if chance} == pytest.approx(
        {1: 0.2 / 0.8, 3: 0.3 / 0.8, 10: 0.2 / 0.8, 12: 0.1 / 0.8}
    )


def test_answers_follow_from_the_smoothed_counts():
    counts = [5.2, 5.1, 2.0, 5.3, 6.1, 6.3, 4.4, 4.1]  # something is hidden in the third frame
    assert {name: kind.answer(counts) for name, kind in questions.KINDS.items()} == {
        "count_direction": "fewer",
        "net_change": -1,
        "added_count": 1,
        "removed_count": 2,
        "count_order": "up, then down",
    }


def test_the_curriculum_doubles_the_frames():
    method = settings({"ledger.curriculum": [2, 1], "student_frames": 12})
    assert [views.frames_at(step, method) for step in range(1, 6)] == [2, 2, 4, 12, 12]


@pytest.mark.parametrize("seed", range(8))
def test_the_second_take_is_the_reversal_with_the_opposite_answers(clips, seed):
    forward = turn(clips, 0, {"ledger.questions": ["count_direction"], "subject": "cups"}, seed=seed)
    backward = replace(forward, take=1)
    ahead, back = views.ledger_view(forward), views.ledger_view(backward)
    assert (back.clip.shots, back.times) == (ahead.clip.shots[::-1], ahead.times)
    (start, _), (end, index) = ahead.clip.shots
    first, *_, last = views.counts_shown(forward)
    assert (first, last, index) == (notes(clips)[start.name][0], notes(clips)[end.name][-1], 95)
    right, wrong = ("more", "fewer") if last > first else ("fewer", "more")
    (exam, letter), (plain, word) = questions.exercises(forward).items()
    assert ("cups" in plain, word, f"({letter}) {right}" in exam) == (True, right, True)
    assert questions.exercises(backward) == {plain: wrong, exam: "BA"["AB".index(letter)]}


def test_a_difference_below_the_margin_is_spliced_away(clips):
    def ends(which, share):
        shown = (views.counts_shown(turn(clips, which, {"ledger.spliced": share}, seed=seed)) for seed in range(20))
        return {(counts[0], counts[-1]) for counts in shown}

    assert ends(0, 1e-9) == {(5, 7.2)}
    assert ends(1, 1e-9) == {(9, 7.2), (9, 2)}
    assert ends(1, 0) == {(9, 9.1)}


def test_a_step_averages_its_takes_and_their_probes(backbone, clips):
    trainer = Trainer(backbone, clips, settings({"lora.dropout": 0}))
    trainer.notes, losses = notes(clips), []
    for take in (0, 1):
        each = replace(trainer.turn(1), take=take)
        student, answers = backbone.prefill(views.ledger_view(each)), distill(trainer.method, each, 0).answers
        assert {probe: backbone.text(answer) for probe, answer in answers.items()} == questions.exercises(each)
        logits = torch.cat([backbone.score(student, probe, answer) for probe, answer in answers.items()])
        targets = torch.tensor([token for answer in answers.values() for token in answer])
        losses.append(torch.nn.functional.cross_entropy(logits, targets).item())
    assert trainer.step()["d_pos"] == pytest.approx(np.mean(losses), rel=1e-5)


def test_the_ledger_needs_no_logs_and_resumes_exactly(train, generated, tmp_path, cold_cache):
    options = {"recipe": "ledger", "settings": {"ledger.curriculum": [1], "ledger.tiles": 2, "examples": 1}}
    whole = train(tmp_path / "whole", 3, clips=generated / "clips", **options)
    bare = shutil.copytree(generated / "clips", tmp_path / "bare")
    train(tmp_path / "parts", 2, clips=bare, **options)
    parts = train(tmp_path / "parts", 3, clips=bare, **options)
    assert (weights(parts), metrics(parts)) == (weights(whole), metrics(whole))
    with pytest.raises(s3t.S3TError, match="no StateGen log"):
        train(tmp_path / "true", recipe="ledger-true-counts", clips=bare)


def test_the_ledgers_parts_go_together(model, generated):
    with pytest.raises(s3t.S3TError, match="--recipe ledger"):
        Method.of(settings({"student_view": "uniform"}))
    assert [view.frames for view in s3t.dry_run(model, generated, recipe="ledger").views] == [12]

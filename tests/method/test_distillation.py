"""Each variant, by what defines it."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import DEVICE, QUICK, lines, randomise
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

import s3t
from bench.literal import PROBE
from s3t.backbones.base import Role
from s3t.engine.loading import load_engine
from s3t.method.anchor import Anchor
from s3t.method.distillation import probes
from s3t.method.distillation.settings import DistillationSettings
from s3t.method.distillation.views import STUDENT_VIEWS, TEACHER_VIEWS, arrow_of_time
from s3t.method.divergences import OBJECTIVES, mixture
from s3t.stategen.scene import log_path, read_log
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import uniform_view

STUDENT = (0, 22, 43, 65, 87, 109, 130, 152, 174, 196, 217, 239)


def turn(recipe="paper", frames=240, name="a.mp4", settings=None, **fields):
    clip = SimpleNamespace(name=name, num_frames=frames, timestamps=np.arange(frames) / 12, duration=frames / 12)
    return s3t.Turn(None, clip, TrainSettings.resolve(recipe, settings, model="m", clips="c"), **fields)


def teacher_indices(recipe, **fields):
    each = turn(recipe, **fields)
    return [view.indices for view in each.settings.new_method().plan(each).teachers]


def student_views(recipe):
    return [(each := turn(recipe, seed=seed)).settings.new_method().plan(each).student for seed in range(60)]


def test_jsd_is_equation_1_in_bits():
    p, q = torch.randn(2, 5, 11, generator=torch.Generator().manual_seed(0)) * 3
    expected = np.mean(jensenshannon(p.softmax(-1), q.softmax(-1), base=2, axis=1) ** 2)
    assert s3t.jsd(p, q).item() == pytest.approx(expected, rel=1e-5) == s3t.jsd(q, p).item()
    assert s3t.jsd(p, p) == 0 == s3t.jsd(p.bfloat16(), p.bfloat16())
    assert s3t.jsd(p.bfloat16(), q.bfloat16()).dtype == torch.float32


@pytest.mark.parametrize("low", [-1e4, -math.inf])
def test_jsd_survives_extreme_logits(low):
    p, q = torch.tensor([[[1e4, low, low], [0, 1, low]], [[low, 1e4, low], [1, low, low]]]).requires_grad_().unbind()
    assert s3t.jsd(p[:1], q[:1]).item() == pytest.approx(1)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(s3t.jsd(p, q), (p, q)))


def test_objectives_against_hand_computations():
    teacher, student = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.25, 0.75]]).log()
    assert {name: objective(teacher, student, [0]).item() for name, objective in OBJECTIVES.items()} == pytest.approx(
        {"jsd": 0.048795, "forward-kl": 0.207519, "reverse-kl": 0.188722, "cross-entropy": math.log(4)}, abs=1e-5
    )
    assert mixture([teacher + 7, student]).softmax(-1)[0].tolist() == pytest.approx([0.375, 0.625])


def test_beta_follows_equation_5():
    anchor = Anchor()
    assert [anchor.next_beta(0.05, d_ref) for d_ref in (0, 0.06, 0.12, 0.9)] == pytest.approx(
        [0.05 * math.exp(exponent) for exponent in (-0.05, 0, 0.05, 0.15)]
    )
    assert (anchor.next_beta(0.001, 0), anchor.next_beta(5, 1)) == (0.001, 5)
    for recipe, beta in (("no-anchor", 0), ("fixed-beta", 0.05)):
        fixed = turn(recipe).settings.anchor
        assert fixed.beta == fixed.next_beta(fixed.beta, 0.5) == beta


def test_the_recipe_paper_is_the_defaults():
    assert turn().settings == TrainSettings.build({"model": "m", "clips": "c"})


def test_probes_alternate_by_a_stable_hash():
    assert probes.full_state(turn()) == probes.alternating(turn(step=3)) == PROBE
    assert probes.alternating(turn(step=2)) == probes.alternating(turn(step=8, seed=5))
    asked = [probes.alternating(turn(step=2, name=f"{number}.mp4")) for number in range(60)]
    assert len(set(asked)) == 6
    assert all(question.startswith(probes.OPENING) for question in asked)
    assert "Are any balls added" in asked[0]


def test_probes_can_be_reworded_or_replaced():
    for step in (1, 2):
        worded = probes.alternating(turn(step=step, settings={"subject": "{cups}"}))
        assert "{cups}" in worded
        assert "ball" not in worded
    own = {"probe": "A?", "change_probes": ["B?"]}
    assert [probes.alternating(turn(step=step, settings=own)) for step in (1, 2)] == ["A?", "B?"]


def test_fixed_teachers():
    assert teacher_indices("paper") == [tuple(round(i * 239 / 23) for i in range(24))]
    assert teacher_indices("identical") == [STUDENT]
    assert teacher_indices("shifted") == [(10, 30, 50, 70, 90, 110, 129, 149, 169, 189, 209, 229)]
    assert sorted(set(*teacher_indices("nested")) - set(STUDENT)) == [
        5,
        11,
        32,
        54,
        76,
        98,
        119,
        141,
        163,
        185,
        206,
        228,
    ]
    assert set(*teacher_indices("nested")) > set(STUDENT)
    assert [len(view) for view in teacher_indices("multi-scale-16-32-48")] == [16, 32, 48]
    assert [len(view) for view in teacher_indices("multi-scale-12-24-48")] == [12, 24, 48]
    assert [len(view) for view in teacher_indices("stretch-8-32")] == [32]


def test_teachers_around_detected_changes():
    assert teacher_indices("zoom", notes={"a.mp4": [100]}) == [(92, 93, 95, 96, 98, 99, 101, 102, 104, 105, 107, 108)]
    assert teacher_indices("zoom", notes={"a.mp4": [238]})[0][::11] == (223, 239)
    assert teacher_indices("event-aware", notes={"a.mp4": []}) == teacher_indices("paper")
    (aware,) = teacher_indices("event-aware", notes={"a.mp4": [100]})
    assert (len(aware), aware[0], aware[-1]) == (24, 0, 239)
    assert [index for index in aware if 92 <= index <= 108] == [94, 97, 100, 103, 106]


def test_adaptive_teachers():
    gaps = {"a.mp4": 0.001, "b.mp4": 0.01, "c.mp4": 0.1}
    assert [len(*teacher_indices("adaptive-router", name=name, notes=gaps)) for name in gaps] == [48, 24, 16]
    for d_pos, steps, frames in ((0.001, 19, 24), (0.001, 40, 32), (0.001, 900, 48), (0.005, 40, 24), (0.1, 900, 16)):
        assert len(*teacher_indices("adaptive-budget", history=[{"d_pos": d_pos}] * steps)) == frames


@given(st.integers(1, 60), st.integers(0, 99))
@example(frames=13, seed=0)
def test_every_view_fits_any_short_clip(frames, seed):
    for name, choose in (STUDENT_VIEWS | TEACHER_VIEWS).items():
        views = choose(turn(frames=frames, seed=seed, notes={"a.mp4": 0.1 if name == "router" else [seed % frames]}))
        for view in views if isinstance(views, list) else [views]:
            assert len(set(view.indices)) == len(view.indices)


def test_pretext_labels_describe_their_frames():
    for view in student_views("frame-order"):
        segments = dict(zip(map(int, view.label.split()), np.split(np.array(view.indices), 4), strict=True))
        assert tuple(np.concatenate([segments[position] for position in (1, 2, 3, 4)])) == STUDENT
    arrows = {(view.label, view.indices) for view in student_views("arrow-of-time")}
    assert arrows == {("forward", STUDENT), ("backward", STUDENT[::-1])}
    paces = {(view.label, len(view.indices), *set(np.diff(view.indices))) for view in student_views("pace")}
    assert paces == {("normal", 12, 1), ("2x", 12, 2), ("4x", 12, 4)}


def test_masked_infill_drops_nine_frames_from_the_timeline():
    def without(start):
        rest = [frame for frame in range(240) if not start <= frame < start + 9]
        return tuple(rest[round(i * 230 / 11)] for i in range(12))

    seen = {view.indices for view in student_views("masked-infill")}
    assert len(seen) > 5
    assert seen <= {without(start) for start in range(1, 231)}
    assert teacher_indices("masked-infill") == [STUDENT]


@pytest.mark.parametrize("recipe", ["frame-order", "arrow-of-time", "pace", "masked-infill"])
def test_pretext_times_give_nothing_away(recipe):
    assert len({(view.times, view.duration, view.clock_indices) for view in student_views(recipe)}) == 1


def outcome(trainer, turn):
    return trainer.method.loss(turn, trainer.method.plan(turn))


@pytest.fixture
def backbone(model):
    """On the plain path, where equal inputs give equal bits."""
    return load_engine(s3t.ModelSettings(model=str(model), dtype="float32", fast_path=False))


def first_step(backbone, clips, recipe, settings=None):
    resolved = TrainSettings.resolve(recipe, QUICK | {"lora.dropout": 0} | (settings or {}), model="m", clips="c")
    trainer = Trainer(backbone, clips[:1], resolved)
    return trainer, outcome(trainer, trainer.turn(1))


def test_the_identical_teacher_gives_no_gradient(backbone, clips):
    trainer, taught = first_step(backbone, clips, "identical")
    taught.loss.backward()
    assert taught.measures["d_pos"] == 0
    assert not any(parameter.grad.any() for parameter in trainer.parameters)


def test_sft_is_cross_entropy_on_the_teachers_text(backbone, clips):
    _, taught = first_step(backbone, clips, "sft-teacher")
    sparse, dense = (backbone.prefill(uniform_view(clips[0], count)) for count in (4, 8))
    assert taught.answer == backbone.decode(dense, PROBE, 6) != backbone.decode(sparse, PROBE, 6)
    expected = torch.nn.functional.cross_entropy(
        backbone.score(sparse, PROBE, taught.answer), torch.tensor(taught.answer, device=DEVICE)
    )
    assert taught.measures["d_pos"].item() == pytest.approx(expected.item())


def test_kl_runs_monitor_the_jsd(backbone, clips):
    plain, forward = (first_step(backbone, clips, recipe)[1] for recipe in ("paper", "forward-kl"))
    assert forward.measures["jsd"] == plain.measures["d_pos"] < forward.measures["d_pos"]


def test_written_answers_are_scored_with_their_end_token(backbone, clips):
    scene = read_log(log_path(clips[0].path))
    _, truthful = first_step(backbone, clips, "true-state", {"max_answer_tokens": 99})
    assert backbone.text(truthful.answer).startswith(f"There are {len(scene.state(95))} balls: ")
    trainer, pretext = first_step(backbone, clips, "arrow-of-time")
    assert backbone.text(pretext.answer) == arrow_of_time(trainer.turn(1)).label
    assert truthful.answer[-1] == pretext.answer[-1] == backbone.tokenizer.eos_token_id


def test_the_detector_fires_only_where_the_picture_changes(backbone, tmp_path):
    from PIL import Image

    for index in range(20):
        Image.new("RGB", (32, 32), "red" if index < 12 else "blue").save(tmp_path / f"{index}.png")
    settings = DistillationSettings.build({"detector": {"frames": 20, "window": 1}, "max_answer_tokens": 3})
    scores = probes.change_scores(backbone, s3t.video.open_clip(tmp_path, fps=1), settings)
    assert [frame for frame, score in scores if score > 0] == [11]
    assert 11 in probes.boundaries(scores)
    assert probes.boundaries([(0, 0.1), (1, 0.5), (2, 0.1), (3, 0.15), (4, 0.1), (5, 0.4), (6, 0.6)]) == [1, 3, 6]


def test_the_answer_is_decoded_under_the_scored_mask(backbone, clips):
    trainer, _ = first_step(backbone, clips, "paper", {"lora.dropout": 0.5})
    for factors in trainer.adapter.factors.values():
        randomise(factors.b, 0.05, torch.Generator().manual_seed(0))
    answers = set()
    for seed in range(4):
        taught = outcome(trainer, replace(trainer.turn(1), seed=seed))
        student = backbone.prefill(uniform_view(clips[0], 4), Role.STUDENT, seed)
        logits = backbone.score(student, PROBE, taught.answer).detach()
        logits[:, backbone.banned_tokens] = -math.inf
        assert logits.argmax(-1).tolist() == taught.answer
        answers.add(tuple(taught.answer))
    assert len(answers) > 1


# `timeline` needs a model that can read, and has tests of its own.
RECIPES = [recipe for recipe in s3t.list_recipes() if recipe.name != "timeline"]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_every_recipe_trains(recipe, train, generated, tmp_path):
    more = {"questions": str(generated)} if recipe.name == "supervised" else {"detector.frames": 6}
    run = train(tmp_path, recipe=recipe.name, settings=more)
    history = lines(run / "metrics.jsonl")
    assert [line["step"] for line in history] == [1, 2, 3]
    if recipe.name != "supervised":
        assert all(line["loss"] == pytest.approx(line["d_pos"] + line["beta"] * line["d_ref"]) for line in history)
        assert (history[-1]["d_ref"] > 0) == (recipe.name != "identical")
    uses_logs = recipe.name in ("true-state", "supervised")
    assert ("Supervised" in (run / "config.yaml").read_text()) == recipe.supervised == uses_logs

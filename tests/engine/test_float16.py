"""float16, and its loss scaling."""

import shutil

import pytest
import torch
from conftest import metrics, weights
from safetensors.torch import load_file, save_file
from twin import Case

import s3t
from s3t.engine.loading import load_engine
from s3t.training.trainer import FIRST_SCALE, STEPS_TO_DOUBLE, loss_scales


def with_loss_times(factor, model, clips, dtype):
    """A trainer whose loss is that much smaller or larger, on an answer that no rounding can change."""
    trainer = Case("smolvlm", model).trainer(clips, {"dtype": dtype, "anchor.eta": 0, "anchor.beta": 0})
    parts = {
        "answer": lambda turn, *_: turn.model.tokens("3 balls"),
        "objective": lambda teacher, student, _: factor * s3t.jsd(teacher, student),
    }
    trainer.method = trainer.settings.new_method(parts)
    return trainer


@pytest.mark.parametrize("factor", [1e-5, 1e4], ids=["would underflow", "overflows at first"])
def test_float16_gives_the_gradients_of_float32(factor, model, clips):
    half, full = (with_loss_times(factor, model, clips, dtype) for dtype in ("float16", "float32"))
    line = half.step()
    expected = full.step()
    assert (line["loss_scale"] < FIRST_SCALE) == (factor > 1) and "loss_scale" not in expected
    assert line["grad_norm"] == pytest.approx(expected["grad_norm"], rel=0.03)
    found, exact = (torch.cat([each.grad.flatten() for each in trainer.parameters]) for trainer in (half, full))
    assert (found - exact).norm() < 0.05 * exact.norm()


def test_a_loss_that_is_not_finite_skips_the_step_and_keeps_the_scale(model, clips):
    line = with_loss_times(float("inf"), model, clips, "float16").step()
    assert (line["loss"], line["loss_scale"]) == (None, FIRST_SCALE)


def test_the_scale_doubles_after_a_stretch_without_overflow():
    history = [{"loss_scale": 16.0}] + [{"loss_scale": 8.0}] * STEPS_TO_DOUBLE
    assert list(loss_scales(history[:-1])) == [8, 4, 2, 1]
    assert next(loss_scales(history)) == 16


def test_a_float16_run_resumes_exactly(train, tmp_path, monkeypatch):
    monkeypatch.setattr("s3t.training.trainer.STEPS_TO_DOUBLE", 2)
    whole = train(tmp_path / "whole", 5, {"dtype": "fp16"})
    train(tmp_path / "parts", 3, {"dtype": "fp16"})
    resumed = train(tmp_path / "parts", 5, {"dtype": "fp16"})
    assert (metrics(resumed), weights(resumed)) == (metrics(whole), weights(whole))
    assert len({line["loss_scale"] for line in metrics(whole)}) > 1


@pytest.mark.parametrize("family", ["gemma4", "glm4v"])
def test_a_family_that_cant_take_float16_refuses_it_with_the_reason(family, checkpoint):
    with pytest.raises(s3t.S3TError, match=r"can't run in float16: .* float16\. Set dtype"):
        load_engine(s3t.ModelSettings(model=str(checkpoint(family)), dtype="float16"))


def test_a_model_that_overflows_float16_is_refused_at_load(model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    tensors = {name: each.clone() for name, each in load_file(tmp_path / "model.safetensors").items()}
    for name in tensors:
        if "text_model.layers.0.mlp" in name:
            tensors[name] *= 100
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    assert load_engine(s3t.ModelSettings(model=str(tmp_path), dtype="float32")).facts["dtype"] == "float32"
    with pytest.raises(s3t.S3TError, match="aren't finite in float16"):
        load_engine(s3t.ModelSettings(model=str(tmp_path), dtype="float16"))

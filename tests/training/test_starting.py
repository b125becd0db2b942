"""How a run begins and how its rate moves: `lora.targets`, `lora.start_from`, the warm-up and the decays."""

import shutil

import pytest
import torch
from conftest import QUICK, weights

import s3t
from s3t.adapters.loading import load_adapter
from s3t.adapters.paths import ORIGIN
from s3t.training.settings import OptimizerSettings


def layer_names(run):
    return {path.rpartition(".")[2] for path in load_adapter(run).factors}


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [1, 1, 1, 1, 1, 1]),
        ({"half_life": 1, "hold": 2}, [1, 1, 1, 0.5, 0.25, 0.125]),
        ({"warmup": 2, "half_life": 1}, [0.5, 1, 1, 0.5, 0.25, 0.125]),
        ({"warmup": 2, "linear_decay": True}, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ({"warmup": 1, "hold": 3, "linear_decay": True}, [1, 1, 1, 1, 1, 0.5]),
        ({"warmup": 8, "linear_decay": True}, [0.125, 0.25, 0.375, 0.5, 0.625, 0.75]),
    ],
)
def test_the_rate_at_each_step(settings, rates):
    optimizer = OptimizerSettings(lr=1, **settings)
    assert [optimizer.lr_at(taken, total_steps=6) for taken in range(6)] == rates


def test_a_step_takes_the_warm_ups_rate(train, tmp_path):
    warming = train(tmp_path / "warming", 1, {"optimizer.warmup": 4, "optimizer.lr": 0.04})
    assert weights(warming) == weights(train(tmp_path / "plain", 1, {"optimizer.lr": 0.01}))


def test_targets_choose_layers_and_the_dry_run_counts_them(train, model, generated, tmp_path):
    settings = {"lora.targets": "q_proj, mlp"}
    run = train(tmp_path / "run", 2, settings)
    assert layer_names(run) == {"q_proj", "gate_proj", "up_proj", "down_proj"}
    trained = sum(tensor.numel() for tensor in load_adapter(run).tensors().values())
    assert sum(s3t.dry_run(model, generated, settings=QUICK | settings).trainable.values()) == trained


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lora.targets": "q_prj"}, "Did you mean 'q_proj'"),
        ({"lora.targets": "gate_proj", "lora.vision": True}, "no layer of the vision blocks"),
        ({"lora.start_from": "nowhere"}, "lora.start_from: There is no adapter in nowhere"),
        ({"optimizer.linear_decay": True, "optimizer.half_life": 5}, "Set only one"),
    ],
)
def test_a_mistake_stops_the_dry_run(model, generated, settings, cause):
    with pytest.raises(s3t.S3TError, match=cause):
        s3t.dry_run(model, generated, settings=QUICK | settings)


def test_a_run_starts_as_the_earlier_adapter_and_keeps_what_it_does_not_train(train, run, tmp_path):
    settings = {"lora.start_from": run, "lora.rank": 2, "lora.targets": "q_proj", "optimizer.lr": 1e-5}
    earlier, later = load_adapter(run).factors, load_adapter(train(tmp_path / "run", 1, settings)).factors
    assert later.keys() == earlier.keys()
    for path, factors in later.items():
        assert (factors.rank, factors.scale) == (earlier[path].rank, earlier[path].scale)
        assert torch.allclose(factors.b, earlier[path].b, rtol=0, atol=2e-5)
        assert torch.equal(factors.b, earlier[path].b) != path.endswith("q_proj")


def test_it_resumes_exactly_once_the_earlier_adapter_is_gone(train, tmp_path):
    earlier = train(tmp_path / "earlier", 2, {"lora.targets": "v_proj,mlp", "lora.rank": 3})
    settings = {"lora.start_from": earlier, "lora.targets": "self_attn"}
    whole = train(tmp_path / "whole", 4, settings)
    train(tmp_path / "resumed", 2, settings)
    shutil.rmtree(earlier)
    assert weights(train(tmp_path / "resumed", 4, settings)) == weights(whole)


def test_the_result_has_seen_what_the_earlier_adapter_has(train, run, held_out, tmp_path):
    earlier = load_adapter(run)
    earlier.origin["supervised"] = True
    earlier.save(tmp_path / "earlier")
    settings = {"lora.start_from": tmp_path / "earlier"}
    for steps in (1, 2):
        origin = load_adapter(train(tmp_path / "run", steps, settings, clips=held_out)).origin
        assert origin["supervised"] and set(origin["clips"]) > set(earlier.origin["clips"])

    (tmp_path / "earlier" / ORIGIN).unlink()
    train(tmp_path / "foreign", 1, settings)
    assert "| Trained with labels | Unknown |" in (tmp_path / "foreign/adapter/README.md").read_text()

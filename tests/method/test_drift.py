"""Whitened training, and the measures that hold `timeline` near the base, each beside its plain definition."""

import numpy as np
import pytest
import torch

from s3t.adapters.adapter import Adapter, Factors
from s3t.backbones.base import Role, Scored
from s3t.method.timeline.calibration import Calibration, calibrate
from s3t.method.timeline.drift import hidden_drift, layer_drift, reply_drift, tie_drift
from s3t.method.timeline.whitening import Whitener, whiten_new_factors, whitened_update
from s3t.video import uniform_view
from s3t.video.collages import Collages

WIDTH = 12


@pytest.fixture
def rows():
    """Inputs with three loud directions, as real ones have, in a random basis."""
    torch.manual_seed(0)
    deviations = torch.tensor([100, 30, 10] + [1.0] * (WIDTH - 3))
    basis, _ = torch.linalg.qr(torch.randn(WIDTH, WIDTH))
    return (torch.randn(5000, WIDTH) * deviations) @ basis


def one_layer(a, b, scale=1.0):
    return Adapter({"layer": Factors(a, b, scale)}, "base")


def test_whitened_inputs_are_as_loud_in_every_direction_and_keep_their_length(rows):
    whitened = Whitener.fit(rows)(rows)
    loudness = torch.linalg.svdvals(whitened)
    assert loudness[0] / loudness[-1] < 1.2
    torch.testing.assert_close(whitened.norm(dim=1).median(), rows.norm(dim=1).median(), atol=0, rtol=1e-3)


def test_a_whitened_update_is_adam_on_the_factor_before_the_whitening(rows):
    whiten = Whitener.fit(rows)
    start, b, target = torch.randn(2, WIDTH), torch.zeros(3, 2), torch.randn(len(rows), 2)

    def loss_of(a):
        return (rows @ a.T - target).square().mean()

    plain = start.clone().requires_grad_()
    stored = start.clone().requires_grad_()
    adapter = one_layer(stored, b)
    whiten_new_factors(adapter, {"layer": whiten})
    for trained in (plain, stored):
        optimizer = torch.optim.Adam([trained], lr=0.01)
        for _ in range(5):
            optimizer.zero_grad()
            loss_of(stored if trained is stored else whiten(plain)).backward()
            with whitened_update(adapter, {"layer": whiten} if trained is stored else {}):
                optimizer.step()
    torch.testing.assert_close(stored, whiten(plain), atol=1e-3, rtol=1e-3)
    assert not torch.allclose(plain, start, atol=1e-2)


def test_an_earlier_adapter_isnt_whitened(rows):
    a = torch.randn(2, WIDTH)
    adapter = one_layer(a.clone(), torch.ones(3, 2))
    whiten_new_factors(adapter, {"layer": Whitener.fit(rows)})
    assert torch.equal(adapter.factors["layer"].a, a)


@pytest.mark.parametrize("is_whitened", [False, True])
def test_layer_drift_is_the_mean_squared_change_of_the_output(rows, is_whitened):
    whiten = Whitener.fit(rows)
    a = torch.randn(2, WIDTH)
    adapter = one_layer(whiten(a) if is_whitened else a, torch.randn(3, 2), scale=2.0)
    squared_change = (rows @ adapter.factors["layer"].delta().T).square().sum(1).mean()
    found = layer_drift(adapter, Calibration({"layer": whiten}, {"layer": 7.0}))
    torch.testing.assert_close(found, squared_change / 7, atol=0, rtol=0.1)


def test_hidden_drift_weighs_every_token_alike():
    base = [Scored(None, torch.tensor([[3.0, 4.0]])), Scored(None, torch.tensor([[100.0, 0], [0, 1]]))]
    student = [Scored(None, torch.tensor([[3.0, 9.0]])), Scored(None, torch.tensor([[50.0, 0], [0, 1]]))]
    assert hidden_drift(base, student) == pytest.approx((1 + 0.25 + 0) / 3)


def test_tie_drift_minds_a_turned_answer_where_the_kl_minds_only_its_size():
    def drifts(base, student):
        pair = [[Scored(torch.tensor([logits]), None)] for logits in (base, student)]
        return reply_drift(*pair), tie_drift(*pair)

    turned_kl, turned_ties = drifts([0.1, 0.0], [0.0, 0.1])
    kept_kl, kept_ties = drifts([3.0, 0.0], [2.0, 0.0])
    assert turned_kl < kept_kl / 3 and turned_ties > 10 * kept_ties


def test_layers_that_read_one_input_share_a_whitener(backbone, clips):
    layers = backbone.family.lora_layers(backbone.model, vision=False)
    backbone.use(Adapter.new(layers, "base", rank=2, alpha=2, seed=0))
    view = uniform_view(clips[0], 2)
    calibration = calibrate(backbone, layers, lambda: backbone.score(backbone.prefill(view, Role.REFERENCE), "?", [9]))

    of_first_block = {name.rpartition(".")[2]: each for name, each in calibration.whiteners.items() if ".0." in name}
    assert of_first_block["q_proj"] is of_first_block["k_proj"] is of_first_block["v_proj"]
    assert of_first_block["gate_proj"] is of_first_block["up_proj"]
    assert len(set(of_first_block.values())) == 4
    assert calibration.output_sizes.keys() == layers.keys() and min(calibration.output_sizes.values()) > 0


def test_collages_differ_from_each_other_and_are_the_same_every_time(clips):
    first, again = (np.stack(list(Collages(clips[0], 8).read(range(8), 48, 32))) for _ in range(2))
    assert first.shape == (8, 32, 48, 3) and np.array_equal(first, again)
    assert len({picture.tobytes() for picture in first}) == 8

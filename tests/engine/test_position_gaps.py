"""A view whose position ids skip ahead between frames."""

from dataclasses import replace

import pytest
import torch
from conftest import DEVICE
from twin import Case

from s3t.engine.loading import load_engine
from s3t.video import uniform_view

GAPS = (2, 0, 5, 1)


@pytest.mark.parametrize(("family", "frames_are_apart"), [("smolvlm", True), ("llava_onevision", False)])
def test_gaps_equal_a_stock_forward_with_those_position_ids(family, frames_are_apart, checkpoint, clips):
    case = Case(family, checkpoint(family))
    engine = load_engine(case.settings())
    inputs = case.stock_inputs()(clips[0], len(GAPS), "Why?").to(DEVICE)

    token_ids = inputs["input_ids"][0]
    visual_rows = (token_ids == engine.family.placeholder_id).nonzero()[:, 0].tolist()
    run_ends = [row + 1 for row in visual_rows if row + 1 not in visual_rows]
    assert len(run_ends) == (len(GAPS) if frames_are_apart else 1)
    # Each gap comes after its frame's tokens. If all the frames are one run, their total comes after that.
    gaps_by_run = GAPS if frames_are_apart else [sum(GAPS)]
    tokens_per_frame = (visual_rows[-1] - visual_rows[0] + 1) // len(GAPS)
    position_ids = torch.arange(len(token_ids), device=DEVICE)
    for run_end, gap in zip(run_ends, gaps_by_run, strict=True):
        position_ids[run_end:] += gap * tokens_per_frame
    with torch.no_grad():
        expected = case.stock_model()(**inputs, position_ids=position_ids[None]).logits[0, -1:]

    view = uniform_view(clips[0], len(GAPS))
    without_gaps = engine.score(engine.prefill(view), "Why?", [1])  # first, so that its layout is in the cache
    with_gaps = engine.score(engine.prefill(replace(view, position_gaps=GAPS)), "Why?", [1])
    torch.testing.assert_close(with_gaps, expected, rtol=2e-3, atol=2e-3)
    assert not torch.allclose(without_gaps, expected, rtol=2e-3, atol=2e-2)

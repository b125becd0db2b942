"""One short run of SmolVLM2-256M."""

import pytest
import torch
from conftest import metrics
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor

import s3t
from bench.literal import PROBE, stock_inputs
from s3t.adapters.loading import load_adapter
from s3t.engine.loading import load_engine
from s3t.settings import DEMO_MODEL
from s3t.stategen.scene import read_log
from s3t.video import load_pool, uniform_view


@pytest.mark.real
def test_the_real_model_trains_and_agrees_with_stock_peft(tmp_path):
    data = s3t.generate(tmp_path / "data", [1])
    settings = {"student_frames": 2, "teacher_frames": 3, "max_answer_tokens": 12, "optimizer.lr": 2e-4, "examples": 0}
    run = s3t.train(DEMO_MODEL, data, tmp_path / "run", steps=3, settings=settings)
    history = metrics(run)
    assert history[0]["d_ref"] == 0 < history[-1]["d_ref"]

    (clip,), ours = load_pool(data), load_engine(s3t.ModelSettings(model=DEMO_MODEL))
    seen = ours.reply(ours.prefill(uniform_view(clip, 2)), "What color are most of the shapes?", 16)
    assert read_log(data / "logs/000001.json").entities[0].colour in seen.lower()
    ours.use(load_adapter(run))
    logits = ours.score(ours.prefill(uniform_view(clip, 2)), PROBE, [0])
    base = AutoModelForImageTextToText.from_pretrained(DEMO_MODEL, dtype=torch.float32)
    stock = PeftModel.from_pretrained(base, run / "adapter")
    inputs = dict(stock_inputs(AutoProcessor.from_pretrained(DEMO_MODEL), clip, 2, PROBE))
    with torch.no_grad():
        output = stock(**inputs)
        adapted = output.logits[0, -1:]
        # The adapter leaves the vision encoder alone, so the base can take the same features.
        inputs = {"input_ids": inputs["input_ids"], "image_hidden_states": output.image_hidden_states}
        with stock.disable_adapter():
            assert 5 * s3t.jsd(logits, adapted) < s3t.jsd(logits, stock(**inputs).logits[0, -1:])

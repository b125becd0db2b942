"""Trains and resumes recipes on a random-weight checkpoint, and sets their peak memory beside its estimate."""

import argparse
import os
import tempfile
from pathlib import Path

import torch

import s3t
from bench.shapes import write_shape
from bench.timing import in_new_process, peak_memory
from s3t.backbones.hardware import choose_device
from s3t.cli.common import say_table, settings_from
from s3t.storage.text import read_journal

STEPS = 6
CAPS_GB = {"ov2-8b-24gb": 24, "ov2-8b-15gb": 15}


def train(model, clips, out, recipe, settings, cap_gb, steps):
    device = choose_device(s3t.ModelSettings(model=model))
    if cap_gb and device.type == "cuda":  # less a gigabyte for the CUDA context, which the allocator doesn't count
        torch.cuda.set_per_process_memory_fraction((cap_gb - 1) * 1e9 / torch.cuda.mem_get_info()[1])
    s3t.train(model, clips, out, recipe=recipe, steps=steps, settings=settings)
    peak = peak_memory(device)
    return peak["peak_cuda_gb"] or peak["peak_rss_gb"]


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.recipes", description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["paper", "paper-vision", "ov2-8b-24gb"])
    parser.add_argument("--shape", default="8b", help="8b, tiny, or a JSON file (see bench/shapes.py)")
    parser.add_argument("--model", help="a checkpoint, instead of a shape")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="over every recipe")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("S3T_CACHE_DIR", f"{scratch}/cache")
        model = options.model or f"{scratch}/model"
        settings = {"examples": 1} | settings_from(options.set)
        if not options.model:
            in_new_process(write_shape, options.shape, model, choose_device(s3t.ModelSettings(model=model)))
        clips = s3t.generate(f"{scratch}/clips", range(2))
        for recipe in options.recipes:
            out = Path(scratch, recipe)
            cap_gb = CAPS_GB.get(recipe)
            halves = (STEPS // 2, STEPS)
            peak = max(in_new_process(train, model, clips, out, recipe, settings, cap_gb, steps) for steps in halves)
            estimate = sum(s3t.dry_run(model, clips, recipe=recipe, settings=settings).memory_gb.values())
            history = read_journal(out / "metrics.jsonl")
            rows.append(
                [recipe, cap_gb, len(history), history[-1]["seconds"], peak, estimate, f"{estimate / peak - 1:+.0%}"]
            )
    say_table(["Recipe", "Cap (GB)", "Steps", "Last step (s)", "Peak (GB)", "Estimate (GB)", "Error"], rows)


if __name__ == "__main__":
    main()

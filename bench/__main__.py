"""`make bench`: s3t against the literal algorithm, on the same clips in the same run.

On a simulated card it counts a step's work instead, and gives no times. `--shape 8b` takes one if there is no GPU.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch

import s3t
from bench import counts, literal_side, s3t_side
from bench.job import Job
from bench.shapes import SHAPES, write_settings
from bench.timing import in_new_process
from s3t.backbones.hardware import choose_device
from s3t.cli.common import say_table, settings_from
from s3t.settings import DEMO_MODEL, ModelSettings
from s3t.storage.files import write_json
from s3t.storage.text import read_json
from tests.simulated_gpu.card import IS_SIMULATED
from tests.simulated_gpu.launch import ARCHITECTURES

# For each of s3t's times: its title, and the literal twin's time that it is set beside
TIMES = {
    "warm_step": ("Step on a clip seen before, as they came", "warm_step"),
    "held_draft_step": ("Step with a draft that holds", "warm_step"),
    "missed_draft_step": ("Step with a draft that misses", "warm_step"),
    "first_visit": ("Step on a clip's first visit", "warm_step"),
    "run": ("Whole run from nothing (literal: extrapolated)", "run"),
    "eval": ("Base and adapter, ten questions at 12 frames", "eval"),
}
OTHERS = {
    "compilation": "Compilation in the run (s)",
    "peak_rss_gb": "Peak main memory in training (GB)",
    "peak_cuda_gb": "Peak CUDA memory in training (GB)",
    "estimated_gb": "The dry run's estimate (GB)",
    "answer_tokens": "Tokens in a warm answer",
    "token_ms": "A decoded token (ms)",
    "token_floor_ms": "Reading the weights once (ms)",
    "long_eval_video": "A video at 64 frames, cold (s)",
    "matrix_gflops": "Matrix rate between steps (GFLOP/s)",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--shape", help="random weights instead: 8b, tiny, or a JSON file (see bench/shapes.py)")
    parser.add_argument("--clips", type=int, default=4, help="to train on")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--fast-path", default="auto", help="true, false or auto")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "bench.json")
    simulated = parser.add_argument_group("a simulated card")
    simulated.add_argument("--simulate", type=int, choices=ARCHITECTURES, metavar="SM", help="75, 80, 89 or 90")
    simulated.add_argument("--gb", type=float, help="its memory, 80 by default")
    simulated.add_argument("--set", action="append", metavar="KEY=VALUE", help="over the recipe `paper`")
    options = parser.parse_args()

    if options.simulate or IS_SIMULATED or (options.shape == "8b" and not torch.cuda.is_available()):
        if not options.shape:
            parser.error("a simulated card needs --shape")
        count(options)
    elif options.set or options.gb:
        parser.error("--set and --gb are for a simulated card")
    else:
        measure(options)


def count(options):
    sm = 90
    gigabytes = 80
    if IS_SIMULATED:
        card = torch.cuda.get_device_properties()
        sm = 10 * card.major + card.minor
        gigabytes = card.total_memory / 1e9
    shape = options.shape if options.shape in SHAPES else str(Path(options.shape).resolve())
    values = {"dtype": options.dtype, "fast_path": options.fast_path} | settings_from(options.set)
    result = counts.count_on_simulated_card(shape, values, options.simulate or sm, options.gb or gigabytes, options.out)
    counts.show(result, options.shape)


def measure(options):
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"S3T_CACHE_DIR": f"{scratch}/cache", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        model = f"{scratch}/model" if options.shape else options.model
        if options.shape:
            write_settings(options.shape, model)
        long_videos = 16 if choose_device(ModelSettings(model=model)).type == "cuda" else 2
        clips = s3t.generate(f"{scratch}/train", range(options.clips))
        held_out = s3t.generate(f"{scratch}/test", range(1000, 1002 + long_videos))
        values = {"model": model, "clips": str(clips), "dtype": options.dtype, "fast_path": options.fast_path}
        write_json(options.out, {"s3t": {}, "literal": {}})
        for side in (s3t_side, literal_side):
            in_new_process(side.measure, Job(values, bool(options.shape), held_out, options.out))

    result = read_json(options.out)
    write_json(options.out, result | {"seconds": time.perf_counter() - started})
    show(result, options.shape or model)


def show(result, name):
    ours = result["s3t"]
    twin = result["literal"]
    facts = ours["facts"]
    rows = []
    for key, (title, twins_key) in TIMES.items():
        speedup = twin[twins_key] / ours[key]
        rows.append([f"{title} (s)", twin[twins_key], ours[key], f"{speedup:.1f}×"])
    rows += [[title, twin.get(key), ours[key], None] for key, title in OTHERS.items() if ours[key]]
    path = "plain, since the fast one failed" if ours["fast_path_failed"] else facts["engine"]
    print(f"\n{name}, {facts['dtype']} on {facts['gpu'] or facts['device']}. Path: {path}.")
    say_table(["Measure", "Literal", "s3t", "Speed-up"], rows)
    print(f"A step whose draft holds runs at {result['share_of_matrix_rate']:.0%} of the matrix rate,", end=" ")
    print(f"and evaluation at 64 frames at {result['eval_share_of_matrix_rate']:.0%}.")


if __name__ == "__main__":
    main()

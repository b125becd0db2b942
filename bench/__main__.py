"""`make bench`: s3t against the literal algorithm, on the same clips in the same run."""

import argparse
import json
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import s3t
from bench import sides
from bench.shapes import write_shape
from s3t.backbones.hardware import choose_device
from s3t.cli.common import say_table
from s3t.settings import DEMO_MODEL, ModelSettings

MEASURES = {"warm_step": "Warm step", "run": "Whole run, cold cache", "eval": "Base and adapter, evaluated"}


def in_new_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(work, *arguments).result()


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--shape", help="random weights instead: 8b, tiny, or a JSON file (see bench/shapes.py)")
    parser.add_argument("--clips", type=int, default=1, help="to train on, and as many to evaluate on")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "bench.json")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"S3T_CACHE_DIR": f"{scratch}/cache", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        model = f"{scratch}/model" if options.shape else options.model
        if options.shape:
            in_new_process(write_shape, options.shape, model, choose_device(ModelSettings(model=model)))
        clips = s3t.generate(f"{scratch}/train", range(options.clips))
        held_out = s3t.generate(f"{scratch}/test", range(1000, 1000 + options.clips))
        values = {"model": model, "clips": str(clips), "dtype": options.dtype}
        ours, twin = (in_new_process(side, values, held_out) for side in (sides.fast, sides.literal))

    rate = ours["warm_step_gflop"] / ours["warm_step"]
    result = {f"{key}_speedup": twin[key] / ours[key] for key in MEASURES} | {
        "peak_rss_gb": ours["peak_rss_gb"],
        "share_of_matrix_rate": rate / ours["matrix_gflops"],
        "s3t": ours,
        "literal": twin,
    }
    options.out.write_text(json.dumps(result, indent=1) + "\n")
    rows = [[f"{name} (s)", twin[key], ours[key], f"{result[f'{key}_speedup']:.1f}×"] for key, name in MEASURES.items()]
    others = {
        "peak_rss_gb": "Peak memory in training (GB)",
        "peak_cuda_gb": "Peak CUDA memory in training (GB)",
        "answer_tokens": "Tokens in a warm answer",
        "matrix_gflops": "Matrix rate between steps (GFLOP/s)",
    }
    rows += [[name, twin[key], ours[key], None] for key, name in others.items() if ours[key]]
    print(f"\n{options.shape or model}, {ours['facts']['dtype']} on {ours['facts']['device']}")
    say_table(["Measure", "Literal", "s3t", "Speed-up"], rows)
    print(f"A warm step runs at {rate:.0f} GFLOP/s, {result['share_of_matrix_rate']:.0%} of the matrix rate.")


if __name__ == "__main__":
    main()

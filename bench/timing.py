"""Clocks, the machine's two ceilings, and the file of figures."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from s3t.storage.files import write_json
from s3t.storage.text import read_json

# A GPU needs larger ones than other devices to reach its ceilings.
MATRIX_SIDES = {"cuda": 8192}
COPIED_FLOATS = {"cuda": 2**29}


def in_new_process(work, *arguments):
    """So that one side neither tunes nor bloats the other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(work, *arguments).result()


def timed(work, *arguments):
    """Seconds, from an idle device to an idle device."""
    wait = torch.accelerator.synchronize if torch.accelerator.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    work(*arguments)
    wait()
    return time.perf_counter() - started


def matrix_gflops(device, dtype):
    """The best of three large products."""
    side = MATRIX_SIDES.get(device.type, 2048)
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(timed(torch.mm, matrix, matrix) for _ in range(3)) / 1e9


def bytes_per_second(device):
    """Read plus written, in the best of five large copies."""
    source = torch.rand(COPIED_FLOATS.get(device.type, 2**26), device=device)
    target = torch.zeros_like(source)
    return 2 * source.nbytes / min(timed(target.copy_, source) for _ in range(5))


def peak_memory(device):
    """In GB, since the process began."""
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    on_gpu = torch.cuda.max_memory_allocated() / 1e9 if device.type == "cuda" else None
    return {"peak_rss_gb": resident / 1e9, "peak_cuda_gb": on_gpu}


def save(path, side, **figures):
    """Add one side's figures to the file, with every ratio that can now be taken."""
    result = read_json(path)
    result[side] |= figures
    ours = result["s3t"]
    twin = result["literal"]
    ratios = {
        "warm_step_speedup": (twin.get("warm_step"), ours.get("warm_step")),
        "run_speedup": (twin.get("run"), ours.get("run")),
        "eval_speedup": (twin.get("eval"), ours.get("eval")),
        "held_draft_step_speedup": (twin.get("warm_step"), ours.get("held_draft_step")),
        "missed_draft_step_speedup": (twin.get("warm_step"), ours.get("missed_draft_step")),
        "share_of_matrix_rate": (ours.get("held_draft_step_gflops"), ours.get("matrix_gflops")),
        "eval_share_of_matrix_rate": (ours.get("long_eval_gflops"), ours.get("matrix_gflops")),
    }
    for key, (numerator, denominator) in ratios.items():
        if numerator and denominator:
            result[key] = numerator / denominator
    for key in ("peak_rss_gb", "token_ms", "token_floor_ms"):
        if key in ours:
            result[key] = ours[key]
    write_json(path, result)

    numbers = [f"{name} {value:.4g}" for name, value in figures.items() if isinstance(value, float)]
    print(f"{side}:", ", ".join(numbers), file=sys.stderr)

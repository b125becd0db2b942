"""What a training step asks of a simulated card: launches, matrix calls, waits and memory. It measures no time."""

import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest.mock import patch

import torch
from torch.profiler import ProfilerActivity, profile

import s3t
from bench.shapes import random_model, write_settings
from s3t.backbones.hardware import choose_device, choose_dtype, dtype_name
from s3t.backbones.loading import open_family
from s3t.cli.common import say_table
from s3t.engine import dropout
from s3t.engine.loading import assemble
from s3t.storage.files import write_json
from s3t.storage.text import read_json
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import load_pool
from tests.simulated_gpu import card
from tests.simulated_gpu.launch import REPOSITORY, environment
from tests.simulated_gpu.script import scripted_values

CLIPS = 2
SMALL_SCENES = {"size": 64, "frames": 96, "min_events": 3, "max_events": 5}  # the processor resizes them anyway
MATRIX_OPERATIONS = {"aten::mm", "aten::bmm", "aten::addmm", "aten::addmm_"}
MOST_JOINED = 4  # layers that share a LoRA product
ROWS = {
    "launches": "Launches and copies",
    "matrix_calls": "Matrix calls among them",
    "lora_matrix_calls": "LoRA's among those",
    "replays": "Graph replays",
    "syncs": "Waits for the card",
    "dropout_draws": "Dropout draws that the card waits for",
    "peak_gb": "Peak memory (GB)",
}


def count_on_simulated_card(shape, values, sm, gigabytes, out):
    """In a process of its own, since the card must be there when Python starts."""
    command = [sys.executable, "-m", "bench.counts", shape, json.dumps(values), str(out.resolve())]
    variables = environment(sm, gigabytes, values=False)
    if status := subprocess.run(command, env=variables, cwd=REPOSITORY, check=False).returncode:
        sys.exit(status)
    return read_json(out)


def count(shape, values, scratch):
    """`values` are settings over the recipe `paper`."""
    write_settings(shape, scratch / "model")
    clips = s3t.generate(scratch / "clips", range(CLIPS), settings=SMALL_SCENES)
    values = values | {"model": str(scratch / "model"), "clips": str(clips)}
    settings = TrainSettings.resolve("paper", values)
    device = choose_device(settings)
    dtype = choose_dtype(settings, device)

    with scripted_values() as script:
        weights = random_model(settings.model, device, dtype, four_bits=bool(settings.quantize))
        model = assemble(weights, open_family(settings), {"dtype": dtype_name(dtype)})
        trainer = Trainer(model, load_pool(clips), settings)
        for _ in range(CLIPS + 1):  # each clip's first visit, and the step that makes the optimizer's state
            trainer.step()
        first_peak = torch.cuda.max_memory_allocated() / 1e9
        held = count_step(trainer)
        script.token += 1
        missed = count_step(trainer)

    return {
        "simulated": True,
        "card": torch.cuda.get_device_name(),
        "dtype": dtype_name(dtype),
        "path": "plain, since the fast one failed" if getattr(model.kernels, "has_failed", 0) else model.kernels.name,
        "held_draft_step": held,
        "missed_draft_step": missed,
        "captures": card.counts()["captures"],
        "peak_gb": max(first_peak, held["peak_gb"], missed["peak_gb"]),
        "estimated_gb": sum(s3t.dry_run(None, None, settings=values).memory_gb.values()),
    }


def count_step(trainer):
    drawing_threads = []
    draw = dropout.coin_flips

    def watched_draw(*arguments):
        drawing_threads.append(threading.current_thread())
        return draw(*arguments)

    torch.cuda.reset_peak_memory_stats()
    with (
        patch.object(dropout, "coin_flips", watched_draw),
        profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler,
        card.counting() as done,
    ):
        trainer.step()
    return {
        "launches": sum(done[name] for name in card.LAUNCHES),
        "matrix_calls": done["matrix_calls"],
        "lora_matrix_calls": lora_matrix_calls(profiler.events(), trainer.settings.lora.rank),
        "replays": done["replays"],
        "syncs": done["syncs"],
        "dropout_draws": drawing_threads.count(threading.current_thread()),
        "peak_gb": torch.cuda.max_memory_allocated() / 1e9,
    }


def lora_matrix_calls(events, rank):
    """The products that have the rank, or that of some joined layers, as one of their sides."""
    ranks = {rank * layers for layers in range(1, MOST_JOINED + 1)}
    products = [event for event in events if event.name in MATRIX_OPERATIONS]
    return sum(any(ranks & set(shape) for shape in event.input_shapes) for event in products)


def show(result, name):
    print(f"\n{name}, {result['dtype']} on a SIMULATED card ({result['card']}). Path: {result['path']}.")
    print("These are counts. Nothing ran on a GPU, so there are no times.")
    steps = result["held_draft_step"], result["missed_draft_step"]
    rows = [[title, *(step[key] for step in steps)] for key, title in ROWS.items()]
    say_table(["In a step (simulated)", "Its draft holds", "Its draft misses"], rows)
    print(f"The whole run's peak is {result['peak_gb']:.1f} GB, without a CUDA context.", end=" ")
    print(f"The dry run estimates {result['estimated_gb']:.1f} GB, with one.")


if __name__ == "__main__":
    shape, values, out = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch, patch.dict("os.environ", S3T_CACHE_DIR=f"{scratch}/cache"):
        write_json(Path(out), count(shape, json.loads(values), Path(scratch)))

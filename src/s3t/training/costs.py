"""What runs and evaluations will cost, from the model's shapes. All of it is estimated."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch

from s3t.engine.memory import QUESTION_TOKENS
from s3t.training.estimate import DryRun, Sizer
from s3t.video import Clip, uniform_view

FLOPS_UTILIZATION = 0.4  # the part of a device's matrix rate that a model reaches
MEMORY_OF_EVALUATION = ("weights", "the largest pass", "keys and values", "runtime")


@dataclass(frozen=True)
class Cost:
    """The cost of one run or evaluation, or of several that take turns on a device."""

    flops: float = 0
    memory_gb: float = 0
    disk_gb: float = 0
    cache_gb: float = 0
    """Sums take the largest, since runs and evaluations on the same clips share their entries."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            flops=self.flops + other.flops,
            memory_gb=max(self.memory_gb, other.memory_gb),
            disk_gb=self.disk_gb + other.disk_gb,
            cache_gb=max(self.cache_gb, other.cache_gb),
        )


def run_cost(dry_run: DryRun) -> Cost:
    return Cost(dry_run.flops, sum(dry_run.memory_gb.values()), dry_run.disk_gb, dry_run.cache_gb)


def evaluation_cost(sizer: Sizer, like: Clip, frames: int, videos: int, questions: int, *, is_cached: bool) -> Cost:
    """The cost of evaluating videos `like` this one. If `is_cached`, an earlier evaluation has encoded their frames."""
    footprint = sizer.footprint([("Evaluation", uniform_view(like, frames))], "?", videos, {})
    view = footprint.student
    language_flops = footprint.pass_flops(view.tokens + QUESTION_TOKENS * questions // videos)
    vision_flops = 0 if is_cached else view.frames * footprint.frame_flops()
    bytes_by_cause = footprint.step(answer_tokens=1)
    peak_bytes = sum(bytes_by_cause[cause] for cause in MEMORY_OF_EVALUATION)
    return Cost(
        flops=videos * (language_flops + vision_flops), memory_gb=peak_bytes / 1e9, cache_gb=footprint.features() / 1e9
    )


def hours(flops: float, sizer: Sizer) -> tuple[float, str]:
    """The hours that this work takes on one device, and a sentence on the basis of that figure."""
    if sizer.card:
        rate = sizer.card.flops
        source = f"assumed for the card {sizer.card.name}"
    else:
        rate = _matrix_rate(sizer.device, sizer.dtype)
        source = f"measured on this {sizer.device.type.upper()} device"
    basis = (
        f"Times are estimates: the model's FLOPs at {FLOPS_UTILIZATION:.0%} of a matrix rate of"
        f" {rate / 1e12:.3g} TFLOP/s, {source}. Loading, and long replies, come on top."
    )
    return flops / (FLOPS_UTILIZATION * rate) / 3600, basis


def duration(in_hours: float) -> str:
    """A time in words, no more precise than an estimate deserves."""
    return f"{in_hours:.1f} hours" if in_hours >= 1.5 else f"{max(1, round(60 * in_hours))} min"


def typical(clips: Sequence[Clip]) -> Clip:
    """The clip of median size."""
    return sorted(clips, key=lambda clip: (clip.width * clip.height, clip.num_frames))[len(clips) // 2]


@cache
def _matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The device's FLOPs a second, as the best of a few large matrix products."""
    side = 8192 if device.type == "cuda" else 1024
    best = 0.0
    matrix = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    for _ in range(5):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()  # reading a value waits for the device
        best = max(best, 2 * side**3 / (time.perf_counter() - started))
    return best

"""What runs and evaluations will cost, from the model's shapes. All of it is estimated."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch

from s3t.engine.memory import QUESTION_TOKENS
from s3t.training.estimate import DryRun, Sizer
from s3t.video import Clip, uniform_view

SHARE_OF_MATRIX_RATE = 0.4
H100_FLOPS = 8e14
MEMORY_OF_EVALUATION = ("weights", "the largest pass", "keys and values", "runtime")


@dataclass(frozen=True)
class Cost:
    """Of one piece of work, or of several that take turns."""

    flops: float = 0
    memory_gb: float = 0
    disk_gb: float = 0
    cache_gb: float = 0
    """The largest piece's, since pieces on the same clips share their entries."""

    def __add__(self, other: "Cost") -> "Cost":
        memory, cached = max(self.memory_gb, other.memory_gb), max(self.cache_gb, other.cache_gb)
        return Cost(self.flops + other.flops, memory, self.disk_gb + other.disk_gb, cached)


def run_cost(plan: DryRun) -> Cost:
    """From its dry run."""
    return Cost(plan.flops, sum(plan.memory_gb.values()), plan.disk_gb, plan.cache_gb)


def evaluation_cost(sizer: Sizer, like: Clip, frames: int, videos: int, questions: int, *, is_cached: bool) -> Cost:
    """For videos `like` this one. If `is_cached`, an earlier evaluation has encoded their frames."""
    footprint = sizer.footprint([("Evaluation", uniform_view(like, frames))], "?", videos, {})
    view, memory = footprint.student, footprint.step(answer_tokens=1)
    reading = footprint.pass_flops(view.tokens + QUESTION_TOKENS * questions // videos)
    encoding = 0 if is_cached else view.frames * footprint.frame_flops()
    peak = sum(memory[cause] for cause in MEMORY_OF_EVALUATION)
    return Cost(videos * (reading + encoding), peak / 1e9, 0, footprint.features() / 1e9)


def hours(flops: float, sizer: Sizer) -> tuple[float, str]:
    """On one device, with a sentence on the basis of that figure."""
    if sizer.device.type == "cuda" and not torch.cuda.is_available():
        rate, whose = H100_FLOPS, "assumed for an H100"
    else:
        rate, whose = _matrix_rate(sizer.device, sizer.dtype), f"measured on this {sizer.device.type.upper()} device"
    basis = (
        f"Times are estimates: the model's FLOPs at {SHARE_OF_MATRIX_RATE:.0%} of a matrix rate of"
        f" {rate / 1e12:.3g} TFLOP/s, {whose}. Loading, and long replies, come on top."
    )
    return flops / (SHARE_OF_MATRIX_RATE * rate) / 3600, basis


def duration(in_hours: float) -> str:
    """No more precisely than an estimate deserves."""
    return f"{in_hours:.1f} hours" if in_hours >= 1.5 else f"{max(1, round(60 * in_hours))} min"


def typical(clips: Sequence[Clip]) -> Clip:
    """The one of median size."""
    return sorted(clips, key=lambda clip: (clip.width * clip.height, clip.num_frames))[len(clips) // 2]


@cache
def _matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    side, best = 8192 if device.type == "cuda" else 1024, 0.0
    matrix = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    for _ in range(5):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = max(best, 2 * side**3 / (time.perf_counter() - started))
    return best

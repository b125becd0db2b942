"""NVIDIA's cards: those that this machine has, whether or not torch can use them, and those that a cluster names."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

import torch

# From NVIDIA's data sheets: dense TFLOP/s in 16 bits, and gigabytes where the name has one size
SPECIFICATIONS: dict[str, tuple[float, float | None]] = {
    "T4": (65, 16),
    "V100": (125, None),
    "L4": (121, 24),
    "A10": (125, 24),
    "A40": (150, 48),
    "A6000": (155, 48),
    "L40S": (362, 48),
    "A100": (312, None),
    "H100": (989, 80),
    "H200": (989, 141),
}
SHARE_OF_PEAK = 0.8  # that a large matrix product reaches


@dataclass(frozen=True)
class Card:
    """A card that is not in this machine."""

    name: str
    flops: float
    """The FLOP/s that the card reaches in large matrix products."""
    memory_gb: float | None


def card_named(text: str) -> Card | None:
    """The slowest card that a text names, such as Slurm's `gpu:a100_40gb:1`."""
    cards = []
    for name, (teraflops, gigabytes) in SPECIFICATIONS.items():
        if match := re.search(rf"(?i)(?<![a-z\d]){name}(?![a-z\d])(?:[\w-]*?(\d\d\d?)g)?", text):
            memory = float(match[1]) if match[1] else gigabytes
            cards.append(Card(name, SHARE_OF_PEAK * teraflops * 1e12, memory and memory * 2**30 / 1e9))
    return min(cards, key=lambda card: card.flops, default=None)


@cache
def driver_report() -> list[str]:
    """The driver's own line on each card that this process may use: its name and the driver's version."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    return result.stdout.splitlines() if result.returncode == 0 else []


def memory_gb(device: torch.device) -> float:
    return float(torch.cuda.get_device_properties(device).total_memory / 1e9)

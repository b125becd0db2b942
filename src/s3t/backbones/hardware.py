"""Choosing a device and a dtype, and explaining a lack of memory."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from s3t.backbones.failures import is_out_of_memory
from s3t.backbones.gpus import driver_report
from s3t.messages import S3TError
from s3t.processes import world_size
from s3t.settings import ModelSettings

FIRST_SOUND_ON_MPS = "2.14"  # see pytorch/pytorch#195910, #181133 and #193487


def choose_device(settings: ModelSettings) -> torch.device:
    """Resolve the `device` setting: `auto` is CUDA, else MPS, else the CPU. A missing or unusable one is refused."""
    if settings.device_map and world_size() > 1:
        raise S3TError("device_map spreads one process over the GPUs. Start it without a launcher, or unset it.")
    is_available = {  # in the order of preference
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and world_size() == 1,
        "cpu": True,
    }
    name = settings.device
    if name == "auto" or name.startswith("cuda"):
        _check_cards_are_usable()
    if is_available["mps"] and name in ("auto", "mps") and torch.__version__ < FIRST_SOUND_ON_MPS:
        raise S3TError(
            f"torch {torch.__version__} computes attention wrongly on Apple's GPUs. Install torch {FIRST_SOUND_ON_MPS}"
            " or later, or set device=cpu."
        )
    if name == "auto":
        name = next(kind for kind in is_available if is_available[kind])
    device = torch.device(name)
    has_index = not device.index or device.index < torch.cuda.device_count()
    if not (is_available[device.type] and has_index):
        raise S3TError(f"This machine has no '{name}' device. Set device=auto.")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else device


def _check_cards_are_usable() -> None:
    """Refuse a GPU that torch can't use, since a silent fallback to the CPU would turn hours into weeks."""
    if torch.cuda.is_available():
        built_for = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
        major, minor = torch.cuda.get_device_capability()
        if built_for and 10 * major + minor < min(built_for):
            raise S3TError(
                f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name()}, which is too old for it."
                " Install a build of torch for an earlier CUDA, as pytorch.org shows, or set device=cpu."
            )
    elif os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (driver_report() or torch.cuda.device_count()):
        card = f" ({driver_report()[0].replace(', ', ', with driver ')})" if driver_report() else ""
        built = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        raise S3TError(
            f"This machine has an NVIDIA card{card}, but torch {torch.__version__}, which {built}, can't use it."
            " `nvidia-smi` shows the latest CUDA that the driver runs. Install a build of torch for that one, as"
            " pytorch.org shows, or update the driver. To run on the CPU all the same, set device=cpu."
        )


def choose_dtype(settings: ModelSettings, device: torch.device, float16_fault: str | None = None) -> torch.dtype:
    """`auto` is bf16 where the hardware has it, float16 on other CUDA cards, and fp32 elsewhere.

    `float16_fault` is the family's reason not to run in float16, if it has one.
    """
    if settings.dtype == "float16" and float16_fault:
        raise S3TError(f"'{settings.model}' can't run in float16: {float16_fault}. Set dtype=bfloat16 or float32.")
    if settings.dtype != "auto":
        dtype: torch.dtype = getattr(torch, settings.dtype)
        return dtype
    if has_bf16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" and not float16_fault else torch.float32


def has_bf16(device: torch.device) -> bool:
    """Whether the device's hardware computes in bf16. Elsewhere PyTorch emulates it, more slowly than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.backends.mps.is_macos_or_newer(14, 0) if device.type == "mps" else cpu_has_bf16()


def cpu_has_bf16() -> bool:
    return cpu_has("_is_avx512_bf16_supported")


def cpu_has_amx() -> bool:
    """Whether PyTorch can use Intel's matrix units here."""
    return cpu_has("_is_amx_tile_supported") and cpu_has("_init_amx")


def cpu_has(probe: str) -> bool:
    """Call one of the private probes in `torch.cpu`. The answer is False if this version of torch lacks it."""
    return bool(getattr(torch.cpu, probe, bool)())


def dtype_name(dtype: torch.dtype) -> str:
    """Spell a dtype as the settings do, such as `bfloat16`."""
    return str(dtype).removeprefix("torch.")


@contextmanager
def memory_advice() -> Iterator[None]:
    """Turn running out of memory into an error that names the settings to try."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise S3TError(
            "Out of memory. With --set, try gradient_checkpointing=true, quantize=4bit, device_map=auto (several GPUs),"
            " a lower max_pixels, or fewer frames (teacher_frames and student_frames, or --frames)."
            " `s3t train --dry-run` estimates the need."
        ) from error

"""Keeping libraries from fetching kernels from the Hub while a model loads.

Those are code that the user didn't ask for, and a compute node often has no network to fetch them over.
"""

import logging
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import patch

from transformers.utils.import_utils import is_flash_attn_2_available, is_flash_attn_3_available

from s3t.messages import S3TError
from s3t.settings import ModelSettings
from s3t.storage.files import Json

FLASH_ATTENTION = {"flash_attention_2": is_flash_attn_2_available, "flash_attention_3": is_flash_attn_3_available}


def local_implementations(settings: ModelSettings) -> Json:
    """Arguments for `from_pretrained` that choose installed code, whatever the checkpoint's config names."""
    # Some layers, such as FP8's, fetch a kernel when they first run. Setting this to 1 asks for those.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    is_available = FLASH_ATTENTION.get(settings.attention)
    if is_available and not is_available():  # transformers would fetch one in its place
        raise S3TError(
            f"attention={settings.attention} needs a CUDA card and that version of the flash-attn package."
            " Install it, or leave the setting out."
        )
    attention = None if settings.attention == "auto" else settings.attention
    return {"use_kernels": False, "attn_implementation": attention, "experts_implementation": None}


def import_bitsandbytes() -> None:
    """Import bitsandbytes without the kernel that it would fetch on a CPU with AVX-512 BF16. We never run that."""
    if "bitsandbytes" in sys.modules or not (find_spec("bitsandbytes") and find_spec("kernels")):
        return
    cpu_log = logging.getLogger("bitsandbytes.backends.cpu.ops")
    with patch("kernels.get_kernel", side_effect=LookupError), patch.object(cpu_log, "disabled", True):
        import_module("bitsandbytes")

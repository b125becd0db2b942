"""Compiling the C kernels beside this file."""

import ctypes
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from s3t.backbones.hardware import cpu_has, cpu_has_bf16
from s3t.messages import log

HERE = Path(__file__).parent
FLAGS = "-O2 -shared -fPIC -fopenmp -fno-strict-aliasing -ffp-contract=fast"


@cache
def library() -> ctypes.CDLL | None:
    """Build the AVX-512 kernels. None without the instructions or a compiler."""
    if sys.platform != "linux" or not (cpu_has_bf16() or cpu_has("_is_vnni_supported")):
        return None
    dot_product_flag = "-mavx512bf16" if cpu_has_bf16() else "-mavx512vnni"
    return build(HERE, ["-mavx512f", "-mavx512bw", "-mavx512vl", dot_product_flag])


def build(folder: Path, instruction_flags: list[str]) -> ctypes.CDLL | None:
    """Compile and load a folder's C files. That takes seconds, so no binary is kept."""
    compiler = os.environ.get("CC", "cc")
    sources = sorted(map(str, folder.glob("*.c")))
    with tempfile.TemporaryDirectory() as scratch:
        target = str(Path(scratch, "kernels.so"))
        command = [compiler, *FLAGS.split(), *instruction_flags, *sources, "-lm", "-o", target]
        try:
            subprocess.run(command, check=True, capture_output=True)
            return ctypes.CDLL(target)
        except (OSError, subprocess.CalledProcessError):
            log.info("The CPU kernels could not be built, so work will be slower. They need GCC 10 or later as `cc`.")
            return None


def call(name: str, *arguments: Any) -> None:
    """Call an AVX-512 kernel. Tensors go as pointers, so the caller answers for their dtype and layout."""
    getattr(library(), name)(*map(as_c, arguments))


def as_c(value: Any) -> object:
    """A tensor, number, structure or None as an argument for a kernel."""
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, int):
        return ctypes.c_long(value)
    if isinstance(value, float):
        return ctypes.c_float(value)
    return None if value is None else ctypes.byref(value)

"""Native code: compiling and calling the C kernels beside this file, and setting up the C library's allocator."""

import ctypes
import os
import platform
import struct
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
# From malloc.h
M_MXFAST = 1
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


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


def as_c(value: Tensor | int | float | bytes | None) -> object:
    """An argument for a kernel. ctypes itself passes a struct's bytes as a pointer to them, and None as NULL."""
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, int):
        return ctypes.c_long(value)
    return ctypes.c_float(value) if isinstance(value, float) else value


def c_struct(*fields: Tensor | int | float | None) -> bytes:
    """A struct of pointers, longs and floats. It only points to the tensors, so the caller must keep them alive.

    Join several to make an array of structs, or a struct that has others as its fields.
    """
    layout = "".join(["f" if isinstance(field, float) else "l" for field in fields])  # a long holds a pointer too
    values = [field.data_ptr() if isinstance(field, Tensor) else field or 0 for field in fields]
    return struct.pack(layout + "0l", *values)  # "0l" pads the end, as C does


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the kernel at once, after which every pass faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it accepts
        libc.mallopt(M_MXFAST, 0)  # small free chunks would keep large ones from merging
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)

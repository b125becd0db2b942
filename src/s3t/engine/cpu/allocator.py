"""glibc hands large blocks back to the kernel at once, and every pass then faults them in again."""

import ctypes
import platform

# From malloc.h
M_MXFAST = 1
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """Make malloc keep freed memory, for the whole process. This does nothing under another C library."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it accepts
        libc.mallopt(M_MXFAST, 0)  # small free chunks would keep large ones from merging
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)

"""Background threads that leave the cores to the thread that runs the model."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch


def background_threads(count: int, name: str, cores_each: int = 1) -> ThreadPoolExecutor:
    """A pool whose threads use only `cores_each` for PyTorch's work.

    Each would otherwise start an OpenMP team as large as the machine, which slows the model's even while idle.
    """

    def limit_openmp() -> None:
        torch.get_num_threads()  # PyTorch sets a thread's number at its first use, so that must come first
        with suppress(AttributeError, OSError, TypeError):  # `torch.set_num_threads` would change other threads' too
            ctypes.CDLL(None).omp_set_num_threads(cores_each)

    return ThreadPoolExecutor(count, name, initializer=limit_openmp)

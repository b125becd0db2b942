"""Building the simulated card's library, and the environment in which a Python process has that card."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
SOURCE = HERE / "null.cpp"
LIBRARY = "libcuda.so.1"
ARCHITECTURES = (75, 80, 89, 90)

TORCH_LIBRARIES = ("libtorch_cuda", "libc10_cuda", "libtorch_python", "libcaffe2_nvrtc")
CUDA_FUNCTION = re.compile(r"(__)?cuda[A-Z]|cublas|cu(?!File)[A-Z]")
# Triton looks these up while it runs, so no library lists them.
TRITON_FUNCTIONS = {
    "cuInit",
    "cuCtxGetLimit",
    "cuCtxSetLimit",
    "cuOccupancyMaxActiveClusters",
    "cuTensorMapEncodeIm2col",
    "cuPointerGetAttributes",
}


def environment(sm=90, gigabytes=80, *, values=True):
    """The variables under which Python, and each process that it starts, has a simulated card and no network.

    With `values`, results are real, and nothing is compiled. Without them, kernels do nothing: the compiler runs, and
    a model of any size fits in main memory.
    """
    folder = build()
    paths = [HERE / "startup", REPOSITORY, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return os.environ | {
        "LD_PRELOAD": str(folder / LIBRARY),
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "SIMULATED_GPU_SM": str(sm),
        "SIMULATED_GPU_BYTES": str(int(gigabytes * 1e9)),
        "SIMULATED_GPU_VALUES": str(int(values)),
        "TORCH_COMPILE_DISABLE": str(int(values)),
        # Code that was "tuned" by this card's made-up clock must never reach a real one.
        "TORCHINDUCTOR_CACHE_DIR": str(folder / f"inductor-{sm}"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TRITON_HOME": str(folder),
        "TRITON_LIBCUDA_PATH": str(folder),
        # Nor may features that were never computed reach the user's cache.
        "S3T_CACHE_DIR": str(folder / f"cache-{sm}-{'values' if values else 'no-values'}"),
        "HF_HUB_OFFLINE": "1",
    }


def build():
    """The folder that holds the library. It is built once for each version of its source and of torch."""
    fingerprint = hashlib.sha256(SOURCE.read_bytes() + version("torch").encode()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir(), f"s3t-simulated-gpu-{os.getuid()}", fingerprint)
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    if folder.parent.stat().st_uid != os.getuid():
        sys.exit(f"{folder.parent} belongs to another user, so no code is loaded from it. Set TMPDIR.")
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "libcuda.so").exists():
            _compile(folder)
    return folder


def _compile(folder):
    torch_folder = Path(find_spec("torch").origin).parent
    packages = torch_folder.parent
    headers = [packages / "nvidia/cu13/include", packages / "triton/backends/nvidia/include"]
    if not all(each.is_dir() for each in headers):
        sys.exit("The simulated card needs Linux, g++, and a build of torch for CUDA 13 with its Triton.")
    _run(folder, "g++", "-std=c++17", "-O1", "-fPIC", "-c", SOURCE, *(f"-I{each}" for each in headers))

    wanted = set(TRITON_FUNCTIONS)
    for name in TORCH_LIBRARIES:
        wanted |= _cuda_functions(folder, "--dynamic", "--undefined-only", torch_folder / f"lib/{name}.so")
    missing = wanted - _cuda_functions(folder, "--defined-only", "null.o")
    (folder / "stubs.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in sorted(missing)))
    _run(folder, "gcc", "-fPIC", "-c", "stubs.c")

    _run(folder, "g++", "-shared", f"-Wl,-soname,{LIBRARY}", "-o", LIBRARY, "null.o", "stubs.o", "-ldl")
    (folder / "libcuda.so").symlink_to(LIBRARY)


def _cuda_functions(folder, *nm_arguments):
    symbols = _run(folder, "nm", "--format=just-symbols", *nm_arguments).split()
    return {symbol.partition("@")[0] for symbol in symbols if CUDA_FUNCTION.match(symbol)}


def _run(folder, *command):
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

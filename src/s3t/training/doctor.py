"""`s3t doctor`: whether this machine will run a recipe, and how long it will take."""

import os
import platform
import shutil
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import psutil
import torch
import transformers
from huggingface_hub.constants import HF_HUB_CACHE

from s3t.backbones import gpus
from s3t.backbones.hardware import choose_device, choose_dtype, dtype_name, memory_advice
from s3t.backbones.loading import open_family, random_model
from s3t.engine.loading import assemble, uses_fast_path
from s3t.engine.prefill import PrefillEngine
from s3t.messages import S3TError
from s3t.method.base import Turn
from s3t.method.recipes import load_recipe
from s3t.settings import DEMO_MODEL, PAPER_MODEL
from s3t.stategen.pool import generate
from s3t.storage.cache import DISK_RESERVE
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import cache_dir
from s3t.storage.hub import commit_of, has_weights
from s3t.training.estimate import LESS_MEMORY, DryRun, Sizer, duration
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.version import VERSION
from s3t.video import Clip, load_pool

PAPER_CLIPS = 300
WARM_STEPS = 2  # these are timed after a first step, which encodes the frames and compiles


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    finding: str
    """What was found, with the fix if it is a failure."""


@dataclass
class Checkup:
    """What `doctor` found."""

    machine: Json
    model: str | None = None
    recipe: str | None = None
    checks: list[Check] = field(default_factory=list)
    step_seconds: float | None = None
    hours: float | None = None
    """The estimated time of the recipe's steps on one device."""

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def add(self, name: str, finding: str, fix: str | None = None) -> None:
        """Record a check, which has failed if there is a `fix`."""
        self.checks.append(Check(name, fix is None, f"{finding} {fix or ''}".strip()))

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """Record an error as this check's failure, and go on to the next."""
        try:
            yield
        except S3TError as error:
            self.checks.append(Check(name, False, str(error)))


def doctor(
    model: StrPath | None = None, *, recipe: StrPath = "paper", settings: Mapping[str, Any] | None = None
) -> Checkup:
    """Check this machine for a recipe on StateGen clips. No weights are downloaded.

    Unless it is given or the recipe names one, the model is the paper's on a CUDA card, and SmolVLM2-256M elsewhere.
    """
    if model is None and "model" not in load_recipe(recipe).settings | dict(settings or {}):
        model = PAPER_MODEL if torch.cuda.is_available() else DEMO_MODEL
    resolved = TrainSettings.resolve(recipe, settings, model=model)
    checkup = Checkup(_machine(), resolved.model, resolved.recipe)
    with checkup.trying("Device"):
        device = choose_device(resolved)
        checkup.add("Device", _about_device(device, checkup.machine))
        if uses_fast_path(resolved, device) and device.type == "cuda":
            _check_compiler(checkup)
        with checkup.trying("Model"), TemporaryDirectory() as scratch:
            _check_run(checkup, resolved, device, Path(scratch))
    return checkup


def _machine() -> Json:
    usable = range(torch.cuda.device_count()) if torch.cuda.is_available() else ()
    return {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "s3t": VERSION,
        "torch": str(torch.__version__),
        "torch_cuda": torch.version.cuda,
        "transformers": transformers.__version__,
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "driver": gpus.driver_report(),
        "cards": [
            {
                "name": torch.cuda.get_device_name(index),
                "capability": "{}.{}".format(*torch.cuda.get_device_capability(index)),
                "memory_gb": round(gpus.memory_gb(torch.device("cuda", index)), 1),
            }
            for index in usable
        ],
    }


def _about_device(device: torch.device, machine: Json) -> str:
    if device.type != "cuda":
        return f"torch {machine['torch']} runs on the {device.type.upper()}."
    names = ", ".join(card["name"] for card in machine["cards"])
    return f"The driver runs torch {machine['torch']}, which is built for CUDA {machine['torch_cuda']}, on {names}."


def _check_compiler(checkup: Checkup) -> None:
    """Triton compiles a small C launcher against Python's headers."""
    compiler = shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        checkup.add("C compiler", "Triton finds none, so the fast path is off.", "Install gcc, or name it in CC.")
    elif not Path(sysconfig.get_paths()["include"], "Python.h").exists():
        checkup.add("C compiler", "Triton needs Python.h, which is missing.", "Install your Python's -dev package.")
    else:
        checkup.add("C compiler", f"Triton has {Path(compiler).name} and Python's headers.")


def _check_run(checkup: Checkup, settings: TrainSettings, device: torch.device, scratch: Path) -> None:
    sizer = Sizer(settings, device)
    method = settings.new_method()
    generated = load_pool(generate(scratch / "footage", [0]) / "clips")
    brings_clips = any(settings.model_dump().get(key) for key in ("questions", "timelines"))
    estimate = sizer.run(settings, method, method.choose_clips(None if brings_clips else generated), PAPER_CLIPS)
    _check_memory(checkup, estimate, settings)

    is_to_fetch = commit_of(sizer.family.folder) and not has_weights(sizer.family.folder)
    weights_gb = 2 * sum(each.numel() for each in sizer.shapes.parameters()) / 1e9 if is_to_fetch else 0
    cache_gb = min(estimate.cache_gb, estimate.cache_cap_gb)
    _check_disks(
        checkup,
        [
            ("Model cache", Path(HF_HUB_CACHE), weights_gb, "Set HF_HOME to"),
            ("Feature cache", cache_dir(), cache_gb, "Set S3T_CACHE_DIR to"),
            ("Disk for the run", Path(), estimate.disk_gb, "Give --out"),
        ],
    )

    # Other methods need real labels for their steps, so the paper's stand in for them, and the FLOPs scale the time.
    timed = settings
    if settings.method != "paper":
        timed = TrainSettings.resolve("paper", settings.of_model().model_dump(exclude_unset=True))
    timed_flops = sizer.run(timed, timed.new_method(), generated, PAPER_CLIPS).flops
    with checkup.trying("Steps"), memory_advice():
        step_seconds, failure = _rehearse(timed, generated, device, scratch / "cache")
        if failure:
            fix = "Runs take the slower plain path. Install the versions in constraints.txt, and report it if it stays."
            checkup.add("Fast path", f"It can't be used: {failure}.", fix)
        elif uses_fast_path(settings, device):
            checkup.add("Fast path", "It agrees with the plain path in its self-check.")
        checkup.hours = step_seconds * timed.steps * timed.clips_per_step * estimate.flops / timed_flops / 3600
        checkup.step_seconds = 3600 * checkup.hours / settings.steps
        checkup.add(
            "Steps",
            f"A step takes about {checkup.step_seconds:.2g} s, as estimated on a shallower model with random weights."
            f" So {settings.steps} steps take about {duration(checkup.hours)} on one device, without evaluation.",
        )


def _check_memory(checkup: Checkup, estimate: DryRun, settings: TrainSettings) -> None:
    needed = sum(estimate.memory_gb.values())
    sizes = {f"card {index}": card["memory_gb"] for index, card in enumerate(checkup.machine["cards"])}
    if estimate.device != "cuda":
        sizes = {"main memory": checkup.machine["memory_gb"]}
    elif settings.device_map:
        sizes = {"all cards": sum(sizes.values())}
    for name, size in sizes.items():
        finding = f"The run needs an estimated {needed:.1f} GB of {size:.1f} GB."
        title = f"Memory of {name}" if estimate.device == "cuda" else "Memory"
        checkup.add(title, finding, LESS_MEMORY if needed > size else None)


def _check_disks(checkup: Checkup, folders: list[tuple[str, Path, float, str]]) -> None:
    """Check that the folders have room, even if they share a disk. Each is (name, path, GB, how to move it)."""
    existing = [
        next(each for each in (path.absolute(), *path.absolute().parents) if each.exists()) for _, path, _, _ in folders
    ]
    disks = [each.stat().st_dev for each in existing]
    for (name, _, own_gb, move), folder, disk in zip(folders, existing, disks, strict=True):
        needed = sum(size for (_, _, size, _), other in zip(folders, disks, strict=True) if other == disk)
        free = (shutil.disk_usage(folder).free - DISK_RESERVE) / 1e9
        try:
            with TemporaryFile(dir=folder):
                finding = f"It needs an estimated {own_gb:.1f} GB, and its disk has {free:.0f} GB free."
                if needed > max(own_gb, free):
                    finding += f" With the other folders there, {needed:.1f} GB are needed."
                checkup.add(name, finding, f"{move} a folder on a larger disk." if needed > free else None)
        except OSError as error:
            if own_gb:
                checkup.add(name, f"{folder} can't be written ({error.strerror}).", f"{move} a folder that can.")


def _rehearse(
    settings: TrainSettings, clips: Sequence[Clip], device: torch.device, scratch: Path
) -> tuple[float, str | None]:
    """Estimate a warm step's seconds without the model's weights. Also return the fast path's failure, if any.

    A step takes a fixed time plus a time for each block, so random models of two small depths give it for any depth.
    """
    settings = settings.model_copy(update={"quantize": None, "device_map": None, "clips_per_step": 1})
    family = open_family(settings)
    language = family.config.get_text_config()
    depth = language.num_hidden_layers
    kinds = getattr(language, "layer_types", None) or [None]
    shallow = min(depth, 1 + max(kinds.index(kind) for kind in kinds))  # it has one block of each kind
    deep = min(depth, 3 * shallow)

    times = {}
    failure = None
    for blocks in dict.fromkeys((shallow, deep)):
        times[blocks], own_failure = _time_steps(settings, clips, device, blocks, scratch)
        failure = failure or own_failure
    each_block = max(0, times[deep] - times[shallow]) / max(1, deep - shallow)
    return times[deep] + (depth - deep) * each_block, failure


def _time_steps(
    settings: TrainSettings, clips: Sequence[Clip], device: torch.device, blocks: int, scratch: Path
) -> tuple[float, str | None]:
    family = open_family(settings)
    _shorten(family.config.get_text_config(), blocks)
    dtype = choose_dtype(settings, device, family.float16_fault)
    model = random_model(family, dtype, device)
    facts = {"weights": f"random, in {blocks} blocks", "dtype": dtype_name(dtype)}
    engine = assemble(model, family, facts, cache_folder=scratch)
    engine.logs_view_sizes = False

    trainer = Trainer(engine, clips, settings)
    prepare = trainer.method.prepare
    trainer.begin({clip.name: prepare(Turn(engine, clip, settings)) for clip in clips} if prepare else {})
    _, *warm = (trainer.step()["seconds"] for _ in range(1 + WARM_STEPS))
    if not isinstance(engine, PrefillEngine):
        return min(warm), None
    engine.cache.flush()
    return min(warm), engine.kernels.failure


def _shorten(config: Any, blocks: int) -> None:
    """Keep the first blocks of a language model's config, and their entries in each list that has one for a block."""
    for key, value in vars(config).items():
        if isinstance(value, list) and len(value) == config.num_hidden_layers and "layer" in key:
            setattr(config, key, value[:blocks])
    config.num_hidden_layers = blocks
    if getattr(config, "num_kv_shared_layers", 0):
        config.num_kv_shared_layers = 0

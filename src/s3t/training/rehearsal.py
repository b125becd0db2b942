"""Timing a recipe's steps without the model's weights: on random ones, with its blocks but fewer of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from s3t.backbones.hardware import choose_dtype, dtype_name
from s3t.backbones.loading import open_family, random_model
from s3t.engine.loading import assemble
from s3t.engine.prefill import PrefillEngine
from s3t.method.base import Turn
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import Clip

WARM_STEPS = 2  # after a first one, which encodes the frames and compiles


@dataclass(frozen=True)
class Rehearsal:
    step_seconds: float
    """An estimate of a warm step's time with all the blocks."""
    fast_path_failure: str | None


def rehearse(settings: TrainSettings, clips: Sequence[Clip], device: torch.device, scratch: Path) -> Rehearsal:
    """A step's time is a fixed part plus so much for each block, so two depths give it for any other."""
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
    return Rehearsal(times[deep] + (depth - deep) * each_block, failure)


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

"""`s3t.load`: from settings and an adapter to a model that is ready to run, with the kernels for its device."""

import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers

from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import (
    USUAL_FRAMES,
    base_of,
    default_frames,
    load_adapter,
    settings_mismatches,
    with_inputs_of,
)
from s3t.adapters.origin import read_export_origin
from s3t.backbones.base import Backbone
from s3t.backbones.families.other import Other
from s3t.backbones.family import Family
from s3t.backbones.hardware import choose_device, choose_dtype, has_bf16, memory_advice
from s3t.backbones.loading import fetch, identify, load_model
from s3t.engine.base import Engine
from s3t.engine.cpu.kernels import tune_for_cpu
from s3t.engine.general import GeneralEngine
from s3t.engine.kernels import FAST_PATH_FAILED, Kernels
from s3t.engine.packed import PackedEngine
from s3t.engine.support import check_vision, runs_on_our_blocks
from s3t.messages import first_line, log
from s3t.settings import Model, ModelSettings
from s3t.storage.cache import Cache
from s3t.storage.files import Json, StrPath
from s3t.storage.hub import commit_of, model_folder
from s3t.version import VERSION

GENERAL_PATH = (
    "The engine doesn't know the blocks of '%s', so it takes the general path, where nothing is shared: no cache, no"
    " batches, no fast path, and no method that reaches inside the model. Each question reads the whole video again."
)


def load_engine(source: ModelSettings | Family, adapter: Adapter | None = None) -> Engine:
    """Load a model, and download it first if need be. Pass the `Family` if it has been fetched already.

    Any whole weights of the `adapter` replace the base's. Its LoRA is turned on later, by `use`.
    """
    family = source if isinstance(source, Family) else fetch(source)
    device = choose_device(family.settings)
    gc.collect()  # a study loads model after model, and the last one's weights may be held by cycles alone
    dtype = choose_dtype(family.settings, device, family.float16_fault)
    if device.type == "cuda" and not has_bf16(device):
        _warn_without_bf16(family, dtype)
    model = load_model(family, dtype, device)
    facts = identify(family)
    if adapter and adapter.full_weights:
        adapter.put_into(model, family.tokenizer)
        facts["full_weights"] = adapter.full_weights_digest
    return assemble(model, family, facts)


def _warn_without_bf16(family: Family, dtype: torch.dtype) -> None:
    if dtype == torch.bfloat16:
        log.warning("This card only emulates bfloat16, slowly and with more memory. Set dtype=auto.")
    elif family.float16_fault and family.settings.dtype == "auto":
        log.warning("This card has no bfloat16, and %s. Using float32, at twice the memory.", family.float16_fault)


def uses_fast_path(settings: ModelSettings, device: torch.device) -> bool:
    if settings.device_map:  # its hooks can be neither compiled nor captured
        return False
    if settings.fast_path == "auto":
        return device.type == "cuda"
    return settings.fast_path


def assemble(model: Any, family: Family, facts: Json, *, cache_folder: Path | None = None) -> Engine:
    """Build an engine around a loaded model, which `facts` must identify unless it has its own `cache_folder`."""
    settings = family.settings
    model.eval().requires_grad_(False)
    if settings.quantize:
        for layer in family.lora_layers(model, vision=False).values():
            layer.train()  # in eval mode, bitsandbytes repacks CPU weights into a form that has no backward pass

    is_packed = not isinstance(family, Other) and runs_on_our_blocks(model, family)
    tuned_attention = family.tune(model) if settings.attention == "auto" else None

    # The vision check gets an engine of its own, so that its test pictures leave no trace in the real one.
    if not is_packed:
        log.warning(GENERAL_PATH, settings.model)
        facts = _all_facts(model, family, facts, "general", tuned_attention)
        check_vision(GeneralEngine(model, family, facts))
        return GeneralEngine(model, family, facts)

    kernels, cache = _kernels_and_cache(model, family)
    cache.folder = cache_folder or cache.folder
    facts = _all_facts(model, family, facts, kernels.name, tuned_attention)
    uncompiled = Kernels() if uses_fast_path(settings, model.device) else kernels
    check_vision(PackedEngine(model, family, facts, uncompiled, cache))
    return PackedEngine(model, family, facts, kernels, cache)


def _kernels_and_cache(model: Any, family: Family) -> tuple[Kernels, Cache]:
    if not uses_fast_path(family.settings, model.device):
        kernels = tune_for_cpu(model, family) or Kernels()
        return kernels, Cache(family.settings.cache)
    from s3t.engine.cuda.cache import BackgroundCache

    cache = BackgroundCache(family.settings.cache)
    try:
        from s3t.engine.cuda.kernels import FastKernels  # the compiler takes seconds to import

        return FastKernels(family), cache
    except (ImportError, AttributeError) as error:  # the fast path uses private names, which a later torch may drop
        kernels = Kernels()
        kernels.failure = f"torch {torch.__version__} lacks a name that it needs: {first_line(error)}"
        log.warning(FAST_PATH_FAILED, kernels.failure)
        return kernels, cache


def _all_facts(model: Any, family: Family, identity: Json, engine_name: str, tuned_attention: str | None) -> Json:
    """All that a result depends on. Runs and evaluations record it, and the cache's keys are made from it."""
    return {
        "model": family.settings.model,
        "revision": commit_of(family.folder),
        **identity,
        "device": model.device.type,
        "attention": tuned_attention or model.config._attn_implementation.replace("s3t_cpu", "s3t-cpu"),
        "engine": engine_name,
        "versions": {"s3t": VERSION, "torch": str(torch.__version__), "transformers": transformers.__version__},
    }


@dataclass(frozen=True)
class Setup:
    """A model's settings and its adapter, before any weights are loaded."""

    settings: ModelSettings
    adapter: Adapter | None
    merged_origin: Json
    """If the model is an export, the origin of the adapter that is in its weights."""

    @classmethod
    def of(cls, model: Model | None, adapter: Adapter | None) -> Self:
        """Set up the named model, or else the adapter's base. Only its small files are downloaded."""
        settings = base_of(adapter, model)
        merged_origin = read_export_origin(model_folder(settings.model, settings.revision, weights=False))
        if adapter is None:
            settings = with_inputs_of(merged_origin, settings)
        return cls(settings, adapter, merged_origin)

    @property
    def origins(self) -> list[Json]:
        """The origin of each adapter that shapes the answers: the applied one first, and then the merged one."""
        return [self.adapter.origin, self.merged_origin] if self.adapter else [self.merged_origin]

    @property
    def is_routed(self) -> bool:
        """Whether it has a specialist, as its adapter or else in its weights."""
        return bool(self.origins[0].get("specialist"))

    @property
    def frames(self) -> int | None:
        """The number of frames that its adapter goes with, or else 64. None if a specialist chooses it."""
        if self.is_routed:
            return None
        for origin in self.origins:
            if frames := default_frames(origin):
                return frames
        return USUAL_FRAMES

    def apply_adapter(self, backbone: Backbone, frames: int | None = None) -> list[str]:
        """Turn the adapter on, and return a sentence for each way in which this use differs from its training."""
        mismatches = []
        if self.adapter:
            mismatches = settings_mismatches(self.adapter, self.settings, backbone.facts["weights"], frames)
        backbone.use(self.adapter)
        return mismatches


@memory_advice()
def load(model: Model | None, adapter: StrPath | None = None) -> Backbone:
    """Load a model to ask from your own script, with an adapter if one is named.

    `adapter` is a PEFT folder, a run or `RUN@STEP`. If `model` is None, it is the adapter's base.
    """
    setup = Setup.of(model, None if adapter is None else load_adapter(adapter))
    backbone = load_engine(setup.settings, setup.adapter)
    setup.apply_adapter(backbone)
    return backbone

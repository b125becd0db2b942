"""`s3t train --dry-run`: what a run will need, from the config and the processor alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import torch

from s3t.backbones.base import Backbone
from s3t.backbones.failures import named_failure
from s3t.backbones.family import Family
from s3t.backbones.hardware import choose_device, choose_dtype, dtype_name
from s3t.backbones.loading import check_loadable, open_family, skeleton
from s3t.engine.loading import uses_fast_path
from s3t.engine.memory import Footprint, ViewFacts
from s3t.errors import S3TError
from s3t.method.base import Method
from s3t.method.turn import Turn
from s3t.settings import ModelSettings
from s3t.storage.cache import cap_bytes
from s3t.storage.files import StrPath
from s3t.storage.hub import commit_of, has_weights
from s3t.training.heldout import HeldOut
from s3t.training.preflight import checked_clips
from s3t.training.run import check_run_folder
from s3t.training.settings import TrainSettings
from s3t.training.starting import earlier_adapter, trainable_parameters
from s3t.video import Clip, View


@dataclass(frozen=True)
class DryRun:
    """What a dry run found."""

    clips: int
    device: str
    dtype: str
    views: list[ViewFacts]
    trainable: dict[str, int]
    memory_gb: dict[str, float]
    """Estimates, by cause. On a GPU these are its own memory."""
    cache_gb: float
    cache_cap_gb: float
    flops: float = 0
    disk_gb: float = 0
    """Of the run's folder."""
    lacks_weights: bool = False
    """True for a local folder that has only the config and the processor, which is enough for estimates."""


def dry_run(
    model: StrPath | None,
    clips: StrPath | None,
    *,
    recipe: StrPath = "paper",
    settings: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
) -> DryRun:
    """Sizes and estimates for the pool's largest clip, after the checks with which a run into `out` would begin.

    No weights are downloaded or loaded, and nothing is written.
    """
    resolved = TrainSettings.resolve(recipe, settings, model=model, clips=clips)
    method = resolved.new_method()
    pool = checked_clips(resolved, method)
    if resolved.eval_every:
        HeldOut(resolved, {clip.source_digest for clip in pool})
    sizer = Sizer(resolved, choose_device(resolved))
    check_loadable(sizer.family)
    if out is not None:
        check_run_folder(Path(out), resolved, method, pool, sizer.family)
    return sizer.run(resolved, method, pool, len(pool))


class Sizer:
    """One model's shapes, for any number of estimates. `device` need not be in this machine."""

    def __init__(self, settings: ModelSettings, device: torch.device) -> None:
        self.family, self.device = open_family(settings), device
        is_elsewhere = device.type == "cuda" and not torch.cuda.is_available() and settings.dtype == "auto"
        self.dtype = torch.bfloat16 if is_elsewhere else choose_dtype(settings, device, self.family.float16_fault)
        self.shapes, self._describe = skeleton(self.family), cache(partial(_describe, self.family))

    def run(self, settings: TrainSettings, method: Method[Any], pool: Sequence[Clip], clips: int) -> DryRun:
        """For `clips` clips like the largest in `pool`."""

        def plan_for(clip: Clip) -> Any:
            return method.largest_plan(Turn(cast(Backbone, None), clip, settings))

        most = max(len(view.indices) for _, view in plan_for(max(pool, key=lambda clip: clip.num_frames)).views)
        plan = plan_for(max(pool, key=lambda clip: (min(clip.num_frames, most), clip.width * clip.height)))
        trainable = trainable_parameters(self.family, self.shapes, method, earlier_adapter(settings.lora))
        footprint = self.footprint(plan.views, plan.question, clips, trainable)
        kept = settings.keep_last + settings.steps // (settings.keep_every or settings.eval_every or 2**63)
        return DryRun(
            clips=clips,
            device=self.device.type,
            dtype=dtype_name(self.dtype),
            views=list(footprint.views),
            trainable=trainable,
            memory_gb={cause: size / 1e9 for cause, size in method.memory(footprint).items()},
            cache_gb=method.cache_bytes(footprint) * settings.cache / 1e9,
            cache_cap_gb=cap_bytes() / 1e9,
            flops=method.flops(footprint, settings.steps),
            disk_gb=4 * footprint.trainable * (1 + 3 * kept) / 1e9,  # a checkpoint has Adam's two moments too
            lacks_weights=not commit_of(self.family.folder) and not has_weights(self.family.folder),
        )

    def footprint(
        self, views: Sequence[tuple[str, View]], question: str, clips: int, trainable: Mapping[str, int]
    ) -> Footprint:
        """Refuses a view that is over the model's context."""
        facts = [self._describe(role, view, question) for role, view in views]
        context = getattr(self.family.config.get_text_config(), "max_position_embeddings", 2**31)
        if (longest := max(view.tokens for view in facts)) >= context:
            raise S3TError(f"A prompt takes {longest} tokens, over the context of {context}. Use fewer frames.")
        return Footprint(
            self.family,
            self.shapes,
            facts,
            clips,
            self.dtype.itemsize,
            sum(trainable.values()),
            trains_vision=trainable.get("vision blocks", 0) > 0,
            is_fast=uses_fast_path(self.family.settings, self.device),
            device_type=self.device.type,
        )


def _describe(family: Family, role: str, view: View, question: str) -> ViewFacts:
    with named_failure(f"The processor of '{family.settings.model}' fails on {view.clip.name}"):
        inputs = family.process(view, family.as_text(question))
    family.check_size(inputs)
    ids = inputs["input_ids"][0]
    visual = int(torch.isin(ids, torch.tensor(family.visual_ids)).sum())
    return ViewFacts(role, view.indices, family.frame_size(inputs), visual, len(ids))

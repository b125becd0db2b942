"""What runs and evaluations will need, estimated from a model's config and processor."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import torch

from s3t.backbones.base import Backbone
from s3t.backbones.failures import named_failure
from s3t.backbones.family import Family
from s3t.backbones.gpus import Card, memory_gb
from s3t.backbones.hardware import choose_device, choose_dtype, dtype_name
from s3t.backbones.loading import check_loadable, open_family, skeleton
from s3t.engine.loading import uses_fast_path
from s3t.engine.memory import QUESTION_TOKENS, Footprint, ViewFacts
from s3t.messages import S3TError
from s3t.method.base import Method, Plan, Turn
from s3t.settings import ModelSettings
from s3t.storage.cache import cap_bytes
from s3t.storage.files import StrPath
from s3t.storage.hub import commit_of, has_weights
from s3t.training.folder import check_run_folder
from s3t.training.monitoring import HeldOut, training_footage
from s3t.training.preflight import checked_clips
from s3t.training.settings import TrainSettings
from s3t.training.starting import earlier_adapter, trainable_parameters
from s3t.video import Clip, View, uniform_view

LESS_MEMORY = "Set gradient_checkpointing=true, which gives the same results. If that isn't enough, set quantize=4bit."


@dataclass(frozen=True)
class DryRun:
    """What a dry run found."""

    clips: int
    device: str
    dtype: str
    views: list[ViewFacts]
    trainable: dict[str, int]
    memory_gb: dict[str, float]
    """The estimated peak memory by cause, on the device that the run uses."""
    cache_gb: float
    cache_cap_gb: float
    flops: float = 0
    disk_gb: float = 0
    """The size of the run's folder."""
    lacks_weights: bool = False
    """True for a local folder that has only the config and the processor, which is enough for estimates."""
    card_gb: float | None = None
    """The memory of the GPU, if the run would use one."""


def memory_shortfall(needed_gb: float, card_gb: float | None, what: str = "The run") -> str | None:
    """The message for work whose estimate exceeds the card's memory. None if it fits."""
    if card_gb is None or needed_gb <= card_gb:
        return None
    return f"{what} needs an estimated {needed_gb:.1f} GB, and the card has {card_gb:.1f} GB. {LESS_MEMORY}"


def dry_run(
    model: StrPath | None,
    clips: StrPath | None,
    *,
    recipe: StrPath = "paper",
    settings: Mapping[str, Any] | None = None,
    out: StrPath | None = None,
) -> DryRun:
    """Make the checks with which a run into `out` would begin, and estimate its needs from the largest clip.

    No weights are downloaded or loaded, and nothing is written.
    """
    resolved = TrainSettings.resolve(recipe, settings, model=model, clips=clips)
    method = resolved.new_method()
    pool = checked_clips(resolved, method)
    if resolved.eval_every:
        HeldOut(resolved, training_footage(pool, resolved))  # opening the questions checks them
    sizer = Sizer(resolved, choose_device(resolved))
    check_loadable(sizer.family)
    if out is not None:
        check_run_folder(Path(out), resolved, method, pool, sizer.family)
    return sizer.run(resolved, method, pool, len(pool))


class Sizer:
    """Makes estimates from one model's shapes, for this machine's device or for a cluster's `card`."""

    def __init__(self, settings: ModelSettings, device: torch.device, card: Card | None = None) -> None:
        self.family = open_family(settings)
        self.device = device
        self.card = card
        if card and settings.dtype == "auto":
            self.dtype = torch.bfloat16
        else:
            self.dtype = choose_dtype(settings, device, self.family.float16_fault)
        self.shapes = skeleton(self.family)  # the model without its weights
        self._describe = cache(partial(_describe, self.family))

    @property
    def card_gb(self) -> float | None:
        """The memory that one job has on the GPU or GPUs, if it is known."""
        if self.card:
            return None if self.family.settings.device_map else self.card.memory_gb
        if self.device.type != "cuda":
            return None
        indices = range(torch.cuda.device_count()) if self.family.settings.device_map else [self.device.index]
        return sum(memory_gb(torch.device("cuda", index)) for index in indices)

    def check_fits(self, needed_gb: float, what: str) -> None:
        if shortfall := memory_shortfall(needed_gb, self.card_gb, what):
            raise S3TError(shortfall)

    def run(self, settings: TrainSettings, method: Method[Any], pool: Sequence[Clip], clips: int) -> DryRun:
        """Estimate a run on this number of `clips`, each like the largest in `pool`."""

        def plan_for(clip: Clip) -> Plan:
            return method.largest_plan(Turn(cast(Backbone, None), clip, settings))  # no model is loaded

        # Frames beyond those that a view shows cost nothing, so among clips that have enough, resolution decides.
        longest = max(pool, key=lambda clip: clip.num_frames)
        most_frames = max(len(view.indices) for _, view in plan_for(longest).views)
        largest = max(pool, key=lambda clip: (min(clip.num_frames, most_frames), clip.width * clip.height))
        plan = plan_for(largest)

        trainable = trainable_parameters(self.family, self.shapes, method, earlier_adapter(settings.lora))
        footprint = self.footprint(plan.views, plan.question, clips, trainable)
        checkpoints = settings.keep_last
        if kept_every := settings.keep_every or settings.eval_every:
            checkpoints += settings.steps // kept_every
        adapter_bytes = 4 * footprint.trainable  # in float32
        return DryRun(
            clips=clips,
            device=self.device.type,
            dtype=dtype_name(self.dtype),
            views=list(footprint.views),
            trainable=trainable,
            memory_gb={cause: size / 1e9 for cause, size in method.memory(footprint).items()},
            cache_gb=method.cache_bytes(footprint) / 1e9 if settings.cache else 0.0,
            cache_cap_gb=cap_bytes() / 1e9,
            card_gb=self.card_gb,
            flops=method.flops(footprint, settings.steps),
            disk_gb=adapter_bytes * (1 + 3 * checkpoints) / 1e9,  # a checkpoint has Adam's two moments too
            lacks_weights=not commit_of(self.family.folder) and not has_weights(self.family.folder),
        )

    def footprint(
        self, views: Sequence[tuple[str, View]], question: str, clips: int, trainable: Mapping[str, int]
    ) -> Footprint:
        """The sizes of these views in this model. A view that is over the model's context is refused."""
        facts = [self._describe(role, view, question) for role, view in views]
        context = getattr(self.family.config.get_text_config(), "max_position_embeddings", 2**31)
        longest = max(view.tokens for view in facts)
        if longest >= context:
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
    token_ids = inputs["input_ids"][0]  # [tokens]
    visual_tokens = int(torch.isin(token_ids, torch.tensor(family.visual_ids)).sum())
    return ViewFacts(role, view.indices, family.frame_size(inputs), visual_tokens, len(token_ids))


FLOPS_UTILIZATION = 0.4  # the part of a device's matrix rate that a model reaches
MEMORY_OF_EVALUATION = ("weights", "the largest pass", "keys and values", "runtime")


@dataclass(frozen=True)
class Cost:
    """The cost of one run or evaluation, or of several that take turns on a device."""

    flops: float = 0
    memory_gb: float = 0
    disk_gb: float = 0
    cache_gb: float = 0
    """Sums take the largest, since runs and evaluations on the same clips share their entries."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            flops=self.flops + other.flops,
            memory_gb=max(self.memory_gb, other.memory_gb),
            disk_gb=self.disk_gb + other.disk_gb,
            cache_gb=max(self.cache_gb, other.cache_gb),
        )


def run_cost(dry_run: DryRun) -> Cost:
    return Cost(dry_run.flops, sum(dry_run.memory_gb.values()), dry_run.disk_gb, dry_run.cache_gb)


def evaluation_cost(sizer: Sizer, like: Clip, frames: int, videos: int, questions: int, *, is_cached: bool) -> Cost:
    """The cost of evaluating videos `like` this one. If `is_cached`, an earlier evaluation has encoded their frames."""
    footprint = sizer.footprint([("Evaluation", uniform_view(like, frames))], "?", videos, {})
    view = footprint.student
    language_flops = footprint.pass_flops(view.tokens + QUESTION_TOKENS * questions // videos)
    vision_flops = 0 if is_cached else view.frames * footprint.frame_flops()
    bytes_by_cause = footprint.step(answer_tokens=1)
    peak_bytes = sum(bytes_by_cause[cause] for cause in MEMORY_OF_EVALUATION)
    return Cost(
        flops=videos * (language_flops + vision_flops), memory_gb=peak_bytes / 1e9, cache_gb=footprint.features() / 1e9
    )


def hours(flops: float, sizer: Sizer) -> tuple[float, str]:
    """The hours that this work takes on one device, and a sentence on the basis of that figure."""
    if sizer.card:
        rate = sizer.card.flops
        source = f"assumed for the card {sizer.card.name}"
    else:
        rate = _matrix_rate(sizer.device, sizer.dtype)
        source = f"measured on this {sizer.device.type.upper()} device"
    basis = (
        f"Times are estimates: the model's FLOPs at {FLOPS_UTILIZATION:.0%} of a matrix rate of"
        f" {rate / 1e12:.3g} TFLOP/s, {source}. Loading, and long replies, come on top."
    )
    return flops / (FLOPS_UTILIZATION * rate) / 3600, basis


def duration(in_hours: float) -> str:
    """A time in words, no more precise than an estimate deserves."""
    return f"{in_hours:.1f} hours" if in_hours >= 1.5 else f"{max(1, round(60 * in_hours))} min"


def typical(clips: Sequence[Clip]) -> Clip:
    """The clip of median size."""
    return sorted(clips, key=lambda clip: (clip.width * clip.height, clip.num_frames))[len(clips) // 2]


@cache
def _matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The device's FLOPs a second, as the best of a few large matrix products."""
    side = 8192 if device.type == "cuda" else 1024
    best = 0.0
    matrix = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    for _ in range(5):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()  # reading a value waits for the device
        best = max(best, 2 * side**3 / (time.perf_counter() - started))
    return best

"""How a model is loaded and run. Training, evaluation and the other commands share these keys."""

import os
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from s3t.schema import Schema

DEMO_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
PAPER_MODEL = "lmms-lab-encoder/LLaVA-OneVision-2-8B-Instruct"
SHORT_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}

Dtype = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"], BeforeValidator(lambda name: SHORT_DTYPES.get(str(name), name))
]


class ModelSettings(Schema):
    """A model's name, with how to load it. docs/reference.md has the keys."""

    model: str = Field(min_length=1)
    """A hub id or a folder."""
    revision: str | None = None
    trust_remote_code: bool = False
    dtype: Dtype = "auto"
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | None = None
    """Spread the layers over the visible devices."""
    attention: Literal["auto", "sdpa", "eager", "flash_attention_2", "flash_attention_3"] = "auto"
    quantize: Literal["4bit"] | None = None
    gradient_checkpointing: bool = False
    max_pixels: int | None = Field(default=None, ge=28 * 28)
    """The most pixels in a frame, in families whose frame size varies."""
    frame_route: Literal["video", "images"] = "video"
    """LLaVA-OneVision-2 only: `video` is VSTAT's route, `images` is lmms-eval's."""
    system_prompt: str | None = Field(default=None, pattern=r"\S", max_length=10_000)
    frame_rate: float | None = Field(default=None, gt=0, le=1000)
    """When answering questions, show this many frames for each second of a clip, up to the limit on frames."""
    cache: bool = True
    fast_path: bool | Literal["auto"] = "auto"
    """Compile the blocks and decode in a CUDA graph. `auto` turns this on for CUDA devices."""
    int16: bool = False
    """Let a CPU that has only AVX2 multiply in int16, which is faster than float32 and rounds a little more."""


Model = str | os.PathLike[str] | ModelSettings


def model_settings(model: Model) -> ModelSettings:
    """Turn a name or a path into settings, with the defaults."""
    return model if isinstance(model, ModelSettings) else ModelSettings.build({"model": os.fspath(model)})

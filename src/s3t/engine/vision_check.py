"""A check at load that the video reaches the model. Without it, a model that ignores the video trains and answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

from s3t.backbones.base import Request
from s3t.engine.base import Engine
from s3t.messages import S3TError
from s3t.video import View
from s3t.video.clip import Clip, Frames

COLOURS = ((230, 30, 30), (20, 60, 220))


class _RedThenBlue(Clip):
    path = Path("swatches")
    name = "a test picture"
    timestamps = (0.0, 1.0)
    duration = 2.0
    width = 112
    height = 112

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return (np.full((height, width, 3), COLOURS[index], np.uint8) for index in indices)

    def _hash(self) -> str:
        return self.name


def check_vision(engine: Engine) -> None:
    """Refuse a model whose logits are the same for two pictures. Pass an `engine` that is made for this check alone."""
    engine.logs_view_sizes = False
    clip = _RedThenBlue()
    # Both frames get the same time, so that only their pixels differ.
    views = [View(clip, (index,), times=(0.0,), duration=1.0, clock_indices=(0,), recurs=False) for index in (0, 1)]
    readings = [engine.prefill(view) for view in views]
    red, blue = (engine.score_many([Request(reading, "Colour?", [0])])[0] for reading in readings)

    model_name = engine.family.settings.model
    if red.dtype == torch.float16 and not torch.cat([red, blue]).isfinite().all():
        raise S3TError(
            f"'{model_name}' gives logits that aren't finite in float16, whose range ends at 65,504."
            " Set dtype=float32, or bfloat16 on a card that has it."
        )
    if torch.equal(red, blue):
        raise S3TError(
            f"'{model_name}' gives the same logits for different pictures, so it doesn't see the"
            f" video. Check its weights, or try another version of transformers than {transformers.__version__}."
        )

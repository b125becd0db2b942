"""A check at load that the video reaches the model. Without it, a model that ignores the video trains and answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

from s3t.backbones.base import Request
from s3t.engine.base import Engine
from s3t.errors import S3TError
from s3t.video import View
from s3t.video.clip import Clip, Frames

COLOURS = ((230, 30, 30), (20, 60, 220))


class _Swatches(Clip):
    """A red frame and a blue one."""

    path, name, timestamps, duration, width, height = Path("swatches"), "a test picture", (0.0, 1.0), 2.0, 112, 112

    def read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return (np.full((height, width, 3), COLOURS[index], np.uint8) for index in indices)

    def _hash(self) -> str:
        return self.name


def check_sight(engine: Engine) -> None:
    """Refuse a model whose logits are the same for two pictures. `engine` is for this check alone."""
    engine.is_quiet, clip = True, _Swatches()
    readings = [engine.prefill(View(clip, (index,), (0.0,), 1.0, (0,), recurs=False)) for index in range(2)]
    red, blue = (engine.score_many([Request(each, "Colour?", [0])])[0] for each in readings)
    if red.dtype == torch.float16 and not torch.cat([red, blue]).isfinite().all():
        raise S3TError(
            f"'{engine.family.settings.model}' gives logits that aren't finite in float16, whose range ends at 65,504."
            " Set dtype=float32, or bfloat16 on a card that has it."
        )
    if torch.equal(red, blue):
        raise S3TError(
            f"'{engine.family.settings.model}' gives the same logits for different pictures, so it doesn't see the"
            f" video. Check its weights, or try another version of transformers than {transformers.__version__}."
        )

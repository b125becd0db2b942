"""What VSTAT's own harness, a fork of lmms-eval, gives each family of models. The facts are from its wrappers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from s3t.storage.files import Json
from s3t.video import Clip, uniform_grid

QWEN_FPS = 2
QWEN_FRAMES = (4, 768)  # the fewest and the most that it decodes


def _rounded(clip: Clip, most: int) -> list[int]:
    return uniform_grid(clip.num_frames, most)


def _floored(total: int, most: int) -> list[int]:
    return [int(index) for index in np.linspace(0, total - 1, min(total, most), dtype=int)]


def _evenly(clip: Clip, most: int) -> list[int]:
    return _floored(clip.num_frames, most)


def _two_a_second(clip: Clip, most: int) -> list[int]:
    """Qwen's loader decodes an even number of frames, and the wrapper then thins those out."""
    count = min(np.clip(QWEN_FPS * clip.duration, *QWEN_FRAMES), clip.num_frames)
    decoded = np.linspace(0, clip.num_frames - 1, max(1, 2 * int(count / 2 + 1e-6))).round()
    return [int(decoded[index]) for index in _floored(len(decoded), most)]


def _one_a_second(clip: Clip, most: int) -> list[int]:
    indices = range(0, clip.num_frames, max(1, round(clip.num_frames / clip.duration)))
    return list(indices) if len(indices) <= most else _evenly(clip, most)


def _midpoints(clip: Clip, most: int) -> list[int]:
    segment = (clip.num_frames - 1) / most
    return [int(segment / 2 + np.round(segment * index)) for index in range(most)]


@dataclass(frozen=True)
class Harness:
    """The inputs that the harness gives one family."""

    frames: Callable[[Clip, int], list[int]] = _rounded
    """The function that chooses a clip's frames, given the most that it may take."""
    settings: Json = field(default_factory=dict)
    """The model settings that give the harness's prompt and frame size."""
    difference: str = ""
    """What those settings can't reproduce, in words for the score's label."""

    @property
    def has_its_own_frames(self) -> bool:
        return self.frames is not _rounded


HELPFUL = {"system_prompt": "You are a helpful assistant."}
HF_CHECKPOINT = "the prompt and the resizing of transformers' checkpoint, where the harness runs its makers' code"
QWEN3_VL = Harness(_two_a_second, HELPFUL | {"max_pixels": 50_176})
REAL_TIMES = "the frames' real times, which the harness doesn't pass on"
BY_MODEL_TYPE = {
    "llava_onevision2": Harness(settings={"frame_route": "video", "max_pixels": None}),
    "qwen3_vl": QWEN3_VL,
    "qwen3_vl_moe": QWEN3_VL,
    "qwen2_5_vl": Harness(_two_a_second, HELPFUL, REAL_TIMES),
    "llava_onevision": Harness(_evenly, difference=HF_CHECKPOINT),
    "internvl": Harness(_midpoints, difference=HF_CHECKPOINT),
    "cambrian_qwen": Harness(_one_a_second),
    "molmo2": Harness(difference="evenly spaced frames, where the harness lets the processor choose them"),
    **dict.fromkeys(("glm4v", "glm4v_moe"), Harness(_evenly, difference=REAL_TIMES)),
    **dict.fromkeys(
        ("qwen3_5", "qwen3_5_moe"),
        Harness(difference="greedy replies without thinking, where the harness samples both"),
    ),
}
NO_WRAPPER = Harness(difference="s3t's own inputs, since the harness has no wrapper for this model")

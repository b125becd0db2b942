"""One frame size for all of a clip's views, from processors that cut frames into a grid of patches."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from s3t.storage.cache import Tensors
from s3t.video import View

REFERENCE_FRAMES = 64
MOST_FRAME_TOKENS = 768  # as in Qwen's own video code. Qwen2.5-VL's config allows 16,384, which is meant for images.
IMAGE_PIXELS = 768 * 768  # the checkpoints' own limits allow ten thousand tokens an image


class PatchGrid:
    """Gives every frame the size that it would have in a video of 64 frames, however many the view has.

    A processor with a pixel budget would otherwise shrink frames as their number grows. Despite their names, the
    processors' `shortest_edge` and `longest_edge` are the least and the most pixels.
    """

    def __init__(self, video_processor: Any, max_pixels: int | None) -> None:
        self.processor = video_processor
        self.max_pixels = max_pixels
        self.frames_per_group: int = getattr(video_processor, "temporal_patch_size", 1)  # encoded together
        self.token_side: int = video_processor.patch_size * video_processor.merge_size  # in pixels
        # The processor's cap goes by the number of frames, so it is switched off there and applied by `video_size`.
        self._is_capped = bool(getattr(video_processor, "cap_pixels_per_frame", False))
        video_processor.cap_pixels_per_frame = False

    @staticmethod
    def fits(video_processor: Any) -> bool:
        """Whether a processor has a grid of patches and a budget of pixels."""
        size = getattr(video_processor, "size", None) or {}
        has_budget = size.get("shortest_edge") and size.get("longest_edge")
        return hasattr(video_processor, "merge_size") and bool(has_budget)

    def filled(self, view: View) -> View:
        """Repeat the last frame up to one group. The processors fill up a last group, but some refuse a first."""
        missing = self.frames_per_group - len(view.indices)
        if missing <= 0:
            return view
        indices = view.indices + view.indices[-1:] * missing
        times = view.times + view.times[-1:] * missing
        return replace(view, indices=indices, times=times)

    def video_size(self, frames: int) -> dict[str, int]:
        """The `size` to give the video processor for this many frames."""
        least = self.processor.size["shortest_edge"]
        if self._budget_is_per_video:
            least //= REFERENCE_FRAMES
        most = self.max_pixels or self._most_pixels_per_frame()
        least = min(least, most)
        if self._budget_is_per_video:
            whole_groups = math.ceil(frames / self.frames_per_group) * self.frames_per_group
            least *= whole_groups
            most *= whole_groups
        return {"shortest_edge": least, "longest_edge": most}

    def image_size(self, image_processor: Any) -> dict[str, int]:
        """The `size` that holds an image to `max_pixels`, or else to `IMAGE_PIXELS`."""
        most = self.max_pixels or IMAGE_PIXELS
        if type(image_processor).__name__.startswith("Glm"):
            most *= self.frames_per_group  # it counts an image's pixels once for each frame of a group
        if not self.max_pixels:
            most = min(most, image_processor.size["longest_edge"])
        least = min(most // 4, image_processor.size["shortest_edge"])  # enlarging rounds up, so it needs a margin
        return {"shortest_edge": least, "longest_edge": most}

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """A frame's width and height, from the processor's output."""
        grid = inputs["video_grid_thw"] if "video_grid_thw" in inputs else inputs["image_grid_thw"]
        _, height, width = (grid[0] * self.processor.patch_size).tolist()
        return width, height

    def _most_pixels_per_frame(self) -> int:
        """What the checkpoint's settings allow a frame in a video of `REFERENCE_FRAMES`."""
        budget = int(self.processor.size["longest_edge"])
        pixels_per_token = self.token_side**2
        if self._budget_is_per_video:
            most = budget // REFERENCE_FRAMES
        else:
            most = min(budget, MOST_FRAME_TOKENS * pixels_per_token)
        if not self._is_capped:
            return most
        # Qwen3-VL's `max_video_tokens` are for one group of frames, and Qwen2.5-VL's for nine tenths of a video.
        cap = int(self.processor.max_video_tokens * pixels_per_token)
        if not self._budget_is_per_video:
            cap = int(0.9 * cap) * self.frames_per_group // REFERENCE_FRAMES
        return min(most, cap)

    @cached_property
    def _budget_is_per_video(self) -> bool:
        """Whether the budget covers the whole video. No key tells, but then one frame's budget shrinks several."""
        side = 4 * self.token_side
        video = torch.zeros(4 * self.frames_per_group, 3, side, side)
        size = {"shortest_edge": 1, "longest_edge": side**2}
        inputs = self.processor(videos=[video], size=size, do_sample_frames=False, return_tensors="pt")
        return self.frame_size(inputs) != (side, side)

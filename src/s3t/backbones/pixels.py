"""One frame size for all of a clip's views, from processors that cut frames into a grid of patches."""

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
    """Such a processor may shrink frames as their number grows. Here each gets what it would get among 64."""

    def __init__(self, video_processor: Any, max_pixels: int | None) -> None:
        self.processor, self.max_pixels = video_processor, max_pixels
        self.group: int = getattr(video_processor, "temporal_patch_size", 1)
        """Frames that are encoded together."""
        self.side: int = video_processor.patch_size * video_processor.merge_size
        """Of one token, in pixels."""
        self._is_capped = bool(getattr(video_processor, "cap_pixels_per_frame", False))
        video_processor.cap_pixels_per_frame = False  # the cap goes by the number of frames, so `budget` applies it

    @staticmethod
    def fits(video_processor: Any) -> bool:
        """Whether a processor is of this kind."""
        size = getattr(video_processor, "size", None) or {}
        return hasattr(video_processor, "merge_size") and all(map(size.get, ("shortest_edge", "longest_edge")))

    def filled(self, view: View) -> View:
        """The processors fill up a last group of frames, but some refuse less than one group."""
        if len(view.indices) >= self.group:
            return view
        more = self.group - len(view.indices)
        return replace(view, indices=view.indices + view.indices[-1:] * more, times=view.times + view.times[-1:] * more)

    def budget(self, frames: int) -> tuple[int, int]:
        """The least and the most pixels, in the processor's unit: a frame, or the whole video."""
        least, most = self.processor.size["shortest_edge"], self.processor.size["longest_edge"]
        if self._covers_the_video:
            least, most = least // REFERENCE_FRAMES, most // REFERENCE_FRAMES
        most = min(most, self._cap()) if self._is_capped else most
        if not self._covers_the_video:
            most = min(most, MOST_FRAME_TOKENS * self.side**2)
        most = self.max_pixels or most
        scale = frames + -frames % self.group if self._covers_the_video else 1
        return min(least, most) * scale, most * scale

    def image_size(self, image_processor: Any) -> dict[str, int]:
        """The `size` that holds an image to `max_pixels`, or else to `IMAGE_PIXELS`."""
        # GLM's processor counts an image's pixels once for each frame of a group.
        is_glm = type(image_processor).__name__.startswith("Glm")
        most = (self.max_pixels or IMAGE_PIXELS) * (self.group if is_glm else 1)
        if not self.max_pixels:
            most = min(most, image_processor.size["longest_edge"])
        least = min(most // 4, image_processor.size["shortest_edge"])  # enlarging rounds up, so it needs a margin
        return {"shortest_edge": least, "longest_edge": most}

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """Width and height, from the processor's output."""
        grid = inputs["video_grid_thw"] if "video_grid_thw" in inputs else inputs["image_grid_thw"]
        _, height, width = (grid[0] * self.processor.patch_size).tolist()
        return width, height

    def _cap(self) -> int:
        """Qwen2.5-VL's `max_video_tokens` are for nine tenths of a video, and Qwen3-VL's for one group of frames."""
        pixels = int(self.processor.max_video_tokens * self.side**2)
        return pixels if self._covers_the_video else int(0.9 * pixels) * self.group // REFERENCE_FRAMES

    @cached_property
    def _covers_the_video(self) -> bool:
        """Found by trying: whether a budget that one frame fits in shrinks several."""
        side = 4 * self.side
        video, size = torch.zeros(4 * self.group, 3, side, side), {"shortest_edge": 1, "longest_edge": side**2}
        inputs = self.processor(videos=[video], size=size, do_sample_frames=False, return_tensors="pt")
        return self.frame_size(inputs) != (side, side)

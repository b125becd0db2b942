"""Gemma 4: frames keep their shape, within one of a few budgets of tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from s3t.backbones.family import Family, minutes_and_seconds, rows
from s3t.storage.cache import Tensors
from s3t.video import View

TOKEN_BUDGETS = (70, 140, 280, 560, 1120)  # all that the processor accepts


class Gemma4(Family):
    """Each frame is an image, after its time in whole seconds."""

    vision_layers = "model.vision_tower.encoder.layers"
    pixel_keys = ("pixel_values_videos", "video_position_ids")
    image_keys = ("pixel_values", "image_position_ids")
    prefix_keys = ("mm_token_type_ids",)
    unadapted: tuple[str, ...] = ("router.proj", "per_layer_input_gate", "per_layer_projection")
    frames_are_independent = True
    bidirectional_only_in_windows = True
    float16_fault = "Gemma 4's feed-forward overflows float16"  # github.com/unslothai/unsloth/pull/5092

    def frame_names(self, view: View) -> list[str]:
        """Their times, as the prompt gives them."""
        return minutes_and_seconds(view)

    def process(self, view: View, question: str) -> Tensors:
        """With the largest budget that `max_pixels` allows, or else the checkpoint's."""
        budget = self._token_budget(self.processor.video_processor)
        return self._call_processor(view, question, [view.frames()], max_soft_tokens=budget)

    def process_image(self, view: View, question: str) -> Tensors:
        """The checkpoint gives an image more tokens than a frame."""
        budget = self._token_budget(self.processor.image_processor)
        return self._call_image_processor(view.frames()[0], question, max_soft_tokens=budget)

    def adjust_processor(self, frames: int) -> bool:
        video = self.processor.video_processor
        video.max_soft_tokens = self._token_budget(video)
        return self.settings.max_pixels is not None

    def _token_budget(self, processor: Any) -> int:
        if not (limit := self.settings.max_pixels):
            return int(processor.max_soft_tokens)
        pixels_per_token = (processor.patch_size * processor.pooling_kernel_size) ** 2
        return max((each for each in TOKEN_BUDGETS if each * pixels_per_token <= limit), default=TOKEN_BUDGETS[0])

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """From the patches' columns and rows."""
        return patches_size(inputs)

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Each frame by itself, as an image."""
        output = model.model.get_image_features(*_patches_and_positions(pixels), return_dict=True)
        return {"embeddings": rows(output.pooler_output)}

    def bidirectional_groups(self, layout: Tensors) -> Tensor | None:
        """A frame's tokens, in the larger models."""
        if self.config.text_config.use_bidirectional_attention != "vision":
            return None
        is_visual = layout["mm_token_type_ids"][0] > 0
        return torch.cumsum(is_visual & ~is_visual.roll(1).index_fill(0, torch.tensor(0), False), 0) * is_visual

    def rotary_embeddings(self, model: Any) -> list[Callable[..., Any]]:
        """Blocks with a window have other angles than those without."""
        kinds, rotary = self.config.text_config.layer_types, self.language_model(model).rotary_emb
        by_kind = {kind: partial(rotary, layer_type=kind) for kind in kinds}
        return [by_kind[kind] for kind in kinds]


class Gemma4Unified(Gemma4):
    """The one without a vision encoder: patches are projected straight into the language model."""

    bidirectional_only_in_windows = False

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """It has none."""
        return []


def patches_size(inputs: Tensors) -> tuple[int, int]:
    """Width and height, where frames come as rows of square patches, each with its column and row."""
    patches, positions = _patches_and_positions(inputs)
    side = round((patches.shape[-1] / 3) ** 0.5)
    width, height = (side * (positions[0].amax(0) + 1)).tolist()
    return width, height


def _patches_and_positions(inputs: Tensors) -> tuple[Tensor, Tensor]:
    """Of a video or of images: frames × patches × pixel values, and frames × patches × 2."""
    if "video_position_ids" in inputs:
        return inputs["pixel_values_videos"], inputs["video_position_ids"]
    return inputs["pixel_values"], inputs["image_position_ids"]

"""Gemma 4: frames keep their shape, within one of a few budgets of tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from s3t.backbones.family import Family, minutes_and_seconds, rows
from s3t.storage.cache import Tensors
from s3t.video import View

TOKEN_BUDGETS = (70, 140, 280, 560, 1120)  # all that the processor accepts


class Gemma4(Family):
    """Each frame is an image, after its time in whole seconds."""

    model_types: ClassVar[tuple[str, ...]] = ("gemma4",)
    vision_layers = "model.vision_tower.encoder.layers"
    pixel_keys = ("pixel_values_videos", "video_position_ids")
    image_keys = ("pixel_values", "image_position_ids")
    prefix_keys = ("mm_token_type_ids",)
    unadapted: tuple[str, ...] = ("router.proj", "per_layer_input_gate", "per_layer_projection")
    frames_are_independent = True
    bidirectional_only_in_windows = True
    float16_fault = "Gemma 4's feed-forward overflows float16"  # github.com/unslothai/unsloth/pull/5092

    def frame_names(self, view: View) -> list[str]:
        return minutes_and_seconds(view)

    def process(self, view: View, question: str) -> Tensors:
        budget = self._token_budget(self.processor.video_processor)
        return self.video_inputs(view, question, view.frames(), max_soft_tokens=budget)

    def process_image(self, view: View, question: str) -> Tensors:
        """The checkpoint gives an image more tokens than a frame."""
        budget = self._token_budget(self.processor.image_processor)
        return self.image_inputs(view.frames()[0], question, max_soft_tokens=budget)

    def adjust_processor(self, frames: int) -> bool:
        video = self.processor.video_processor
        video.max_soft_tokens = self._token_budget(video)
        return self.settings.max_pixels is not None

    def _token_budget(self, processor: Any) -> int:
        """The largest budget that `max_pixels` allows, or else the checkpoint's."""
        limit = self.settings.max_pixels
        if not limit:
            return int(processor.max_soft_tokens)
        pixels_per_token = (processor.patch_size * processor.pooling_kernel_size) ** 2
        allowed = [budget for budget in TOKEN_BUDGETS if budget * pixels_per_token <= limit]
        return max(allowed, default=TOKEN_BUDGETS[0])

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        return patches_size(inputs)

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """A video's frames are encoded one by one, as images."""
        output = model.model.get_image_features(*_patches_and_positions(pixels), return_dict=True)
        return {"embeddings": rows(output.pooler_output)}

    def bidirectional_groups(self, layout: Tensors) -> Tensor | None:
        """In the larger models, each frame's tokens are a group."""
        if self.config.text_config.use_bidirectional_attention != "vision":
            return None
        is_visual = layout["mm_token_type_ids"][0] > 0
        follows_visual = torch.cat([is_visual.new_zeros(1), is_visual[:-1]])
        starts_a_frame = is_visual & ~follows_visual
        return torch.cumsum(starts_a_frame, 0) * is_visual

    def rotary_embeddings(self, model: Any) -> list[Callable[..., Any]]:
        """Blocks with a sliding window have other RoPE frequencies than those without."""
        layer_types = self.config.text_config.layer_types
        rotary = self.language_model(model).rotary_emb
        # Blocks of one type share one callable, so that the engine computes its cos and sin once.
        by_type = {layer_type: partial(rotary, layer_type=layer_type) for layer_type in layer_types}
        return [by_type[layer_type] for layer_type in layer_types]


class Gemma4Unified(Gemma4):
    """This model has no vision encoder: patches are projected straight into the language model."""

    model_types = ("gemma4_unified",)
    bidirectional_only_in_windows = False

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        return []


def patches_size(inputs: Tensors) -> tuple[int, int]:
    """A frame's width and height, where it comes as square patches that each have a column and a row."""
    patches, positions = _patches_and_positions(inputs)
    patch_side = round((patches.shape[-1] / 3) ** 0.5)
    last_column, last_row = positions[0].amax(0).tolist()
    return patch_side * (last_column + 1), patch_side * (last_row + 1)


def _patches_and_positions(inputs: Tensors) -> tuple[Tensor, Tensor]:
    """The patches (frames × patches × pixel values) and their positions (frames × patches × 2)."""
    if "video_position_ids" in inputs:
        return inputs["pixel_values_videos"], inputs["video_position_ids"]
    return inputs["pixel_values"], inputs["image_position_ids"]

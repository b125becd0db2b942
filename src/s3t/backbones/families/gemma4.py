"""Gemma 4: frames keep their shape, within one of a few budgets of tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from s3t.backbones.family import Family, rows
from s3t.storage.cache import Tensors
from s3t.video import View

TOKEN_BUDGETS = (70, 140, 280, 560, 1120)  # all that the processor accepts


class Gemma4(Family):
    """Each frame is an image, after its time in whole seconds."""

    vision_layers = "model.vision_tower.encoder.layers"
    pixel_keys = ("pixel_values_videos", "video_position_ids")
    prefix_keys = ("mm_token_type_ids",)
    unadapted: tuple[str, ...] = ("router.proj", "per_layer_input_gate", "per_layer_projection")
    frames_are_independent = True
    both_ways_needs_a_window = True
    float16_fault = "Gemma 4's feed-forward overflows float16"  # github.com/unslothai/unsloth/pull/5092

    def process(self, view: View, question: str) -> Tensors:
        """With the largest budget that `max_pixels` allows, or else the checkpoint's."""
        stock = self.processor.video_processor
        budget, token = stock.max_soft_tokens, (stock.patch_size * stock.pooling_kernel_size) ** 2
        if limit := self.settings.max_pixels:
            budget = max((each for each in TOKEN_BUDGETS if each * token <= limit), default=TOKEN_BUDGETS[0])
        return self._call_processor(view, question, [view.frames()], max_soft_tokens=budget)

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """From the patches' columns and rows."""
        return patches_size(inputs)

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Each frame by itself, as an image."""
        output = model.model.get_image_features(*(pixels[key] for key in self.pixel_keys), return_dict=True)
        return {"embeddings": rows(output.pooler_output)}

    def sees_both_ways(self, layout: Tensors) -> Tensor | None:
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

    both_ways_needs_a_window = False

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """It has none."""
        return []


def patches_size(inputs: Tensors) -> tuple[int, int]:
    """Width and height, where frames come as rows of square patches, each with its column and row."""
    side = round((inputs["pixel_values_videos"].shape[-1] / 3) ** 0.5)
    width, height = (side * (inputs["video_position_ids"][0].amax(0) + 1)).tolist()
    return width, height

"""Qwen2.5-VL, Qwen3-VL and Qwen3.5: frames are encoded in pairs, and positions have three axes."""

from typing import Any, ClassVar

from torch import Tensor
from transformers.image_utils import SizeDict

from s3t.backbones.family import Family, rows, vision_output
from s3t.backbones.pixels import PatchGrid
from s3t.storage.cache import Tensors
from s3t.video import View


class Qwen25VL(Family):
    """Time reaches the model only through the positions."""

    model_types: ClassVar[tuple[str, ...]] = ("qwen2_5_vl",)
    vision_layers = "model.visual.blocks"
    pixel_keys = ("pixel_values_videos", "video_grid_thw")
    image_keys = ("pixel_values", "image_grid_thw")
    position_axes = 3

    def load_processor(self) -> Any:
        processor = super().load_processor()
        self.grid = PatchGrid(processor.video_processor, self.settings.max_pixels)
        return processor

    def process(self, view: View, question: str) -> Tensors:
        view = self.grid.filled(view)  # a lone frame is shown twice
        return self.video_inputs(view, question, view.frames(), size=self.grid.video_size(len(view.indices)))

    def process_image(self, view: View, question: str) -> Tensors:
        size = self.grid.image_size(self.processor.image_processor)
        return self.image_inputs(view.frames()[0], question, size=size)

    def adjust_processor(self, frames: int) -> bool:
        video = self.processor.video_processor
        video.size = SizeDict(**self.grid.video_size(frames))
        vars(video).pop("min_pixels", None)  # the older names, which would override `size`
        vars(video).pop("max_pixels", None)
        return True

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        return self.grid.frame_size(inputs)

    def positions(self, model: Any, inputs: Tensors) -> Tensor:
        """Each token gets a time, a row and a column by the model's own rule: 3 × 1 × tokens."""
        keys = ("input_ids", "mm_token_type_ids", "image_grid_thw", "video_grid_thw", "second_per_grid_ts")
        positions: Tensor = model.model.get_rope_index(**{key: inputs[key] for key in keys if key in inputs})[0]
        return positions


class Qwen3VL(Qwen25VL):
    """Features from middle vision blocks are added after the first language blocks (DeepStack)."""

    model_types = ("qwen3_vl", "qwen3_vl_moe")

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Besides the embeddings, there is one set of features for each DeepStack depth."""
        output = vision_output(model, pixels)
        deepstack = {f"deepstack.{depth}": rows(part) for depth, part in enumerate(output.deepstack_features)}
        return {"embeddings": rows(output.pooler_output), **deepstack}

    def deepstack(self, features: Tensors) -> list[Tensor]:
        return [features[f"deepstack.{depth}"] for depth in range(len(features) - 1)]


class Qwen35(Qwen25VL):
    """Most of its language blocks are recurrent."""

    model_types = ("qwen3_5", "qwen3_5_moe")

    unadapted = ("shared_expert_gate",)

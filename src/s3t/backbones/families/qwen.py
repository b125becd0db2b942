"""Qwen2.5-VL, Qwen3-VL and Qwen3.5: frames are encoded in pairs, and positions have three axes."""

from typing import Any

from torch import Tensor

from s3t.backbones.family import Family, rows, vision_output
from s3t.backbones.pixels import PatchGrid
from s3t.storage.cache import Tensors
from s3t.video import View


class Qwen25VL(Family):
    """Time reaches the model only through the positions."""

    vision_layers = "model.visual.blocks"
    pixel_keys = ("pixel_values_videos", "video_grid_thw")
    image_keys = ("pixel_values", "image_grid_thw")
    position_axes = 3

    def load_processor(self) -> Any:
        """Its pixel budget is taken over by `grid`."""
        processor = super().load_processor()
        self.grid = PatchGrid(processor.video_processor, self.settings.max_pixels)
        return processor

    def process(self, view: View, question: str) -> Tensors:
        """Within `pixel_budget`. A lone frame is shown twice."""
        view = self.grid.filled(view)
        least, most = self.pixel_budget(len(view.indices))
        size = {"shortest_edge": min(least, most), "longest_edge": most}
        return self._call_processor(view, question, [view.frames()], size=size)

    def process_image(self, view: View, question: str) -> Tensors:
        """Within `max_pixels`, or else `IMAGE_PIXELS`."""
        size = self.grid.image_size(self.processor.image_processor)
        return self._call_image_processor(view.frames()[0], question, size=size)

    def adjust_processor(self, frames: int) -> bool:
        least, most = self.pixel_budget(frames)
        video = self.processor.video_processor
        video.size = type(video.size)(shortest_edge=min(least, most), longest_edge=most)
        vars(video).pop("min_pixels", None)  # the older names, which would override `size`
        vars(video).pop("max_pixels", None)
        return True

    def pixel_budget(self, frames: int) -> tuple[int, int]:
        """The least and the most pixels, in the processor's unit."""
        return self.grid.budget(frames)

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """From the grid of patches."""
        return self.grid.frame_size(inputs)

    def positions(self, model: Any, inputs: Tensors) -> Tensor:
        """Time, row and column for each token, by the model's own rule."""
        keys = ("input_ids", "mm_token_type_ids", "image_grid_thw", "video_grid_thw", "second_per_grid_ts")
        positions: Tensor = model.model.get_rope_index(**{key: inputs[key] for key in keys if key in inputs})[0]
        return positions


class Qwen3VL(Qwen25VL):
    """Dense or with experts. Adds features from middle vision blocks (DeepStack)."""

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """The embeddings, and one set of features for each depth."""
        output = vision_output(model, pixels)
        deepstack = {f"deepstack.{depth}": rows(part) for depth, part in enumerate(output.deepstack_features)}
        return {"embeddings": rows(output.pooler_output), **deepstack}

    def deepstack(self, features: Tensors) -> list[Tensor]:
        """In the order of the language blocks that they follow."""
        return [features[f"deepstack.{depth}"] for depth in range(len(features) - 1)]


class Qwen35(Qwen25VL):
    """Dense or with experts. Most of its language blocks are recurrent."""

    unadapted = ("shared_expert_gate",)

"""SmolVLM2."""

from typing import Any

from s3t.backbones.cache import Tensors
from s3t.backbones.family import Family, rows
from s3t.video import View


class SmolVLM(Family):
    language_layers = "model.text_model.layers"
    vision_layers = "model.vision_model.encoder.layers"
    pixel_keys = ("pixel_values",)  # frames are all stretched to one square, so none is padded or masked
    frames_are_independent = True

    @property
    def placeholder_id(self) -> int:
        return int(self.config.image_token_id)

    def process(self, view: View, question: str) -> Tensors:
        return self._call_processor(view, question, [[view.frames()]])

    def frame(self, pixels: Tensors, position: int) -> Tensors:
        return {"pixel_values": pixels["pixel_values"][:, position : position + 1]}

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        return {"embeddings": rows(model.model.get_image_features(**pixels, return_dict=True).pooler_output)}

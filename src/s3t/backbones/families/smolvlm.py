"""SmolVLM2."""

from typing import Any

import torch
from transformers.image_utils import SizeDict

from s3t.backbones.family import Family, minutes_and_seconds, rows
from s3t.storage.cache import Tensors
from s3t.video import Frames, View


class SmolVLM(Family):
    """Each frame is stretched to one square, after its time in whole seconds."""

    language_layers = "model.text_model.layers"
    vision_layers = "model.vision_model.encoder.layers"
    pixel_keys = ("pixel_values",)  # frames are all stretched to one square, so none is padded or masked
    frames_are_independent = True
    images_are_frames = True

    @property
    def placeholder_id(self) -> int:
        """Frames go in as images."""
        return int(self.config.image_token_id)

    def frame_names(self, view: View) -> list[str]:
        """Their times, as the prompt gives them."""
        return minutes_and_seconds(view)

    def process(self, view: View, question: str) -> Tensors:
        """The stock processor's pixels, in less memory."""
        return self._call_processor(view, question, [[self._resized(view)]], do_resize=False)

    def process_image(self, view: View, question: str) -> Tensors:
        """One square for the whole image, where the stock processor would add sixteen tiles."""
        return self._call_image_processor(self._resized(view)[0], question, do_resize=False, do_image_splitting=False)

    def _resized(self, view: View) -> Frames:
        # The stock resize passes through 2048 px. A frame at a time, it gives the same pixels in 12 MB, not 600.
        stock = self.processor.video_processor
        frames = torch.from_numpy(view.frames()).permute(0, 3, 1, 2)  # frames × 3 × height × width
        if stock.do_resize:
            size = SizeDict(**dict(stock.size))
            by_index = dict(zip(view.indices, frames.split(1), strict=True))  # a repeated frame is resized once
            resized = {index: stock.resize(frame, size, stock.resample) for index, frame in by_index.items()}
            frames = torch.cat([resized[index] for index in view.indices])
        return frames.permute(0, 2, 3, 1).numpy()

    def frame(self, pixels: Tensors, position: int) -> Tensors:
        """Frames lie along the second axis."""
        return {"pixel_values": pixels["pixel_values"][:, position : position + 1]}

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Each frame by itself, as an image."""
        return {"embeddings": rows(model.model.get_image_features(**pixels, return_dict=True).pooler_output)}

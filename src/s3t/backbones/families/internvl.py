"""InternVL3.5, in its -HF checkpoints."""

from typing import Any

from transformers.image_utils import SizeDict

from s3t.backbones.family import Family
from s3t.storage.cache import Tensors
from s3t.video import View


class InternVL(Family):
    """Each frame is one tile, and the prompt has no times."""

    model_types = ("internvl",)
    vision_layers = "model.vision_tower.encoder.layer"
    placeholder_key = "image_token_id"
    pixel_keys = ("pixel_values",)
    frames_are_independent = True
    images_are_frames = True

    def load_processor(self) -> Any:
        """Give the video processor the vision tower's size and the image processor's colours.

        Some checkpoints' video settings are the class's defaults: 384 px, which crashes, and CLIP's colours.
        """
        processor = super().load_processor()
        height, width = self.config.vision_config.image_size
        video = processor.video_processor
        video.size = SizeDict(height=height, width=width)
        video.image_mean = processor.image_processor.image_mean
        video.image_std = processor.image_processor.image_std
        return processor

    def adjust_processor(self, frames: int) -> bool:
        return True  # `load_processor` changed it

    def process_image(self, view: View, question: str) -> Tensors:
        """The whole image is one tile, where the processor would cut it into as many as twelve."""
        return self.image_inputs(view.frames()[0], question, crop_to_patches=False)

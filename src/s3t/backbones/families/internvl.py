"""InternVL3.5, in its -HF checkpoints."""

from typing import Any

from torch import nn

from s3t.backbones.family import Family, blocks_up_to, rows
from s3t.storage.cache import Tensors
from s3t.video import View


class InternVL(Family):
    """One tile for each frame, and no times in the prompt."""

    vision_layers = "model.vision_tower.encoder.layer"
    pixel_keys = ("pixel_values",)
    frames_are_independent = True
    images_are_frames = True

    def load_processor(self) -> Any:
        """With the vision tower's size and the image processor's colours."""
        processor = super().load_processor()
        # Some checkpoints' video settings are the class's defaults: 384 px, which crashes, and CLIP's colours.
        height, width = self.config.vision_config.image_size
        video, image = processor.video_processor, processor.image_processor
        video.size = type(video.size)(height=height, width=width)
        video.image_mean, video.image_std = image.image_mean, image.image_std
        return processor

    def adjust_processor(self, frames: int) -> bool:
        return True  # `load_processor` has

    @property
    def placeholder_id(self) -> int:
        """Frames go in as images."""
        return int(self.config.image_token_id)

    def process_image(self, view: View, question: str) -> Tensors:
        """One tile for the whole image, where the stock processor would cut it into as many as twelve."""
        return self._call_image_processor(view.frames()[0], question, crop_to_patches=False)

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Each frame by itself, as an image."""
        return {"embeddings": rows(model.model.get_image_features(**pixels, return_dict=True).pooler_output)}

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """Up to the one whose output the projector takes."""
        return blocks_up_to(super().vision_blocks(model), self.config.vision_feature_layer)

"""LLaVA-OneVision. A newline feature ends each video, so features are cached by view."""

import numpy as np
from PIL import Image

from s3t.backbones.family import Family
from s3t.storage.cache import Tensors
from s3t.video import View


class LlavaOneVision(Family):
    """SigLIP and Qwen2, with no times in the prompt."""

    model_types = ("llava_onevision",)
    vision_layers = "model.vision_tower.encoder.layers"
    image_keys = ("pixel_values", "image_sizes")

    def process_image(self, view: View, question: str) -> Tensors:
        """Shrink the image to fit one tile. The model would cut a larger one into as many as 36."""
        side = self.config.vision_config.image_size
        picture = Image.fromarray(view.frames()[0])
        picture.thumbnail((side, side), Image.Resampling.BICUBIC)
        return self.image_inputs(np.array(picture), question)

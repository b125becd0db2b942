"""LLaVA-OneVision. A newline feature ends each video, so features are cached by view."""

from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from s3t.backbones.family import Family, blocks_up_to
from s3t.storage.cache import Tensors
from s3t.video import View


class LlavaOneVision(Family):
    """SigLIP and Qwen2, with no times in the prompt."""

    vision_layers = "model.vision_tower.encoder.layers"
    image_keys = ("pixel_values", "image_sizes")

    def process_image(self, view: View, question: str) -> Tensors:
        """Shrunk to fit one tile. The model would cut a larger image into as many as 36."""
        side = self.config.vision_config.image_size
        picture = Image.fromarray(view.frames()[0])
        picture.thumbnail((side, side), Image.Resampling.BICUBIC)
        return self._call_image_processor(np.array(picture), question)

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """Up to the one whose output the projector takes."""
        return blocks_up_to(super().vision_blocks(model), self.config.vision_feature_layer)

"""SmolVLM2."""

import torch
from transformers.image_utils import SizeDict

from s3t.backbones.family import Family, minutes_and_seconds
from s3t.storage.cache import Tensors
from s3t.video import Frames, View


class SmolVLM(Family):
    """Each frame is stretched to one square, after its time in whole seconds."""

    model_types = ("smolvlm",)
    language_layers = "model.text_model.layers"
    vision_layers = "model.vision_model.encoder.layers"
    placeholder_key = "image_token_id"
    pixel_keys = ("pixel_values",)  # frames are all stretched to one square, so none is padded or masked
    frames_are_independent = True
    images_are_frames = True

    def frame_names(self, view: View) -> list[str]:
        return minutes_and_seconds(view)

    def process(self, view: View, question: str) -> Tensors:
        return self.video_inputs(view, question, [self._resized(view)], do_resize=False)

    def process_image(self, view: View, question: str) -> Tensors:
        """The whole image is one square, where the processor would add sixteen tiles."""
        return self.image_inputs(self._resized(view)[0], question, do_resize=False, do_image_splitting=False)

    def _resized(self, view: View) -> Frames:
        # The processor's resize passes through 2048 px. A frame at a time, it gives the same pixels in 12 MB, not 600.
        processor = self.processor.video_processor
        frames = torch.from_numpy(view.frames()).permute(0, 3, 1, 2)  # frames × 3 × height × width
        if processor.do_resize:
            size = SizeDict(**dict(processor.size))
            by_index = dict(zip(view.indices, frames.split(1), strict=True))  # a repeated frame is resized once
            resized = {index: processor.resize(frame, size, processor.resample) for index, frame in by_index.items()}
            frames = torch.cat([resized[index] for index in view.indices])
        return frames.permute(0, 2, 3, 1).numpy()

    def frame(self, pixels: Tensors, position: int) -> Tensors:
        """Frames lie along the second axis."""
        return {"pixel_values": pixels["pixel_values"][:, position : position + 1]}

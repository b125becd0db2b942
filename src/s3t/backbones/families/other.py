"""The family of any transformers video model that has no file of its own. It runs on the general path."""

from typing import Any

from torch import nn

from s3t.backbones.families.gemma4 import patches_size
from s3t.backbones.family import Family, blocks_up_to
from s3t.backbones.pixels import PatchGrid
from s3t.messages import S3TError
from s3t.storage.cache import Tensors
from s3t.video import View


class Other(Family):
    """The layers and the frame size are found by inspecting the model and its processor's outputs."""

    def load_processor(self) -> Any:
        processor = super().load_processor()
        video_processor = getattr(processor, "video_processor", None)
        if video_processor is None:
            raise S3TError(f"'{self.settings.model}' has no video processor. Name a model that takes video.")
        self.grid = PatchGrid(video_processor, self.settings.max_pixels) if PatchGrid.fits(video_processor) else None
        return processor

    def process(self, view: View, question: str) -> Tensors:
        """A processor with a pixel budget is held to one frame size, and to `max_pixels`."""
        if not self.grid:
            return super().process(view, question)
        view = self.grid.filled(view)
        return self.video_inputs(view, question, view.frames(), size=self.grid.video_size(len(view.indices)))

    def process_image(self, view: View, question: str) -> Tensors:
        """A processor with a pixel budget is held to `max_pixels`, or else to `IMAGE_PIXELS`."""
        options = {"size": self.grid.image_size(self.processor.image_processor)} if self.grid else {}
        return self.image_inputs(view.frames()[0], question, **options)

    def process_text(self, question: str) -> Tensors:
        """The text goes through the processor, which may add a start token."""
        text = self.render(question, video=False)
        lacks_start = not text.startswith(self.tokenizer.bos_token or "")
        return {"input_ids": self.processor(text=[text], add_special_tokens=lacks_start, return_tensors="pt").input_ids}

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        if self.grid:
            return self.grid.frame_size(inputs)
        if "video_position_ids" in inputs or "image_position_ids" in inputs:
            return patches_size(inputs)
        pixels = next(value for key, value in inputs.items() if key.startswith("pixel_values"))
        if pixels.ndim >= 4 and pixels.shape[-3] == 3:  # whole frames: ... × 3 × height × width
            return pixels.shape[-1], pixels.shape[-2]
        # The frames have been cut into patches, so only a fixed size in the processor can tell.
        fixed = getattr(self.processor.video_processor, "size", None) or {}
        return fixed.get("width") or 0, fixed.get("height") or 0

    def language_blocks(self, model: Any) -> list[nn.Module]:
        return _longest_stack(model.get_decoder())

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        for modality in ("video", "image"):
            encoder = model.get_encoder(modality)
            if encoder is not model:  # which transformers returns if it finds none
                return blocks_up_to(_longest_stack(encoder), getattr(self.config, "vision_feature_layer", -1))
        return []


def _longest_stack(part: nn.Module) -> list[nn.Module]:
    """A transformer's blocks are taken to be its longest list of modules."""
    stacks = [list(each) for each in part.modules() if isinstance(each, nn.ModuleList)]
    return max(stacks, key=len, default=[])

"""Any other transformers model that takes video. It takes the general path."""

from typing import Any

from torch import nn

from s3t.backbones.families.gemma4 import patches_size
from s3t.backbones.family import Family, blocks_up_to
from s3t.backbones.pixels import PatchGrid
from s3t.errors import S3TError
from s3t.storage.cache import Tensors
from s3t.video import View


class Other(Family):
    """Finds the model's parts by looking, since no file describes them."""

    def load_processor(self) -> Any:
        """Refuses a model that takes only images."""
        processor = super().load_processor()
        if (videos := getattr(processor, "video_processor", None)) is None:
            raise S3TError(f"'{self.settings.model}' has no video processor. Name a model that takes video.")
        self.grid = PatchGrid(videos, self.settings.max_pixels) if PatchGrid.fits(videos) else None
        return processor

    def process(self, view: View, question: str) -> Tensors:
        """A processor with a pixel budget is held to one frame size, and to `max_pixels`."""
        if not self.grid:
            return super().process(view, question)
        view = self.grid.filled(view)
        size = dict(zip(("shortest_edge", "longest_edge"), self.grid.budget(len(view.indices)), strict=True))
        return self._call_processor(view, question, [view.frames()], size=size)

    def process_image(self, view: View, question: str) -> Tensors:
        """A processor with a pixel budget is held to `max_pixels`, or else to `IMAGE_PIXELS`."""
        options = {"size": self.grid.image_size(self.processor.image_processor)} if self.grid else {}
        return self._call_image_processor(view.frames()[0], question, **options)

    def process_text(self, question: str) -> Tensors:
        """Through the processor, which may add a start token."""
        text = self.render(question, video=False)
        lacks_start = not text.startswith(self.tokenizer.bos_token or "")
        return {"input_ids": self.processor(text=[text], add_special_tokens=lacks_start, return_tensors="pt").input_ids}

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """From the patches' places if they are given, else from the processor's fixed size, else from the pixels."""
        if self.grid:
            return self.grid.frame_size(inputs)
        if "video_position_ids" in inputs or "image_position_ids" in inputs:
            return patches_size(inputs)
        pixels = next(value for key, value in inputs.items() if key.startswith("pixel_values"))
        fixed = getattr(self.processor.video_processor, "size", None) or {}
        if pixels.shape[-3:-2] != (3,) or pixels.ndim < 4:  # they have been cut into patches
            return fixed.get("width") or 0, fixed.get("height") or 0
        return pixels.shape[-1], pixels.shape[-2]

    def language_blocks(self, model: Any) -> list[nn.Module]:
        """The longest list of modules in the decoder."""
        return _longest_stack(model.get_decoder())

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """The longest list of modules in the video or image encoder, as far as it is used. There may be none."""
        tower = next((found for kind in ("video", "image") if (found := model.get_encoder(kind)) is not model), None)
        blocks = _longest_stack(tower) if tower else []
        return blocks_up_to(blocks, getattr(self.config, "vision_feature_layer", -1))


def _longest_stack(part: nn.Module) -> list[nn.Module]:
    stacks = [list(each) for each in part.modules() if isinstance(each, nn.ModuleList)]
    return max(stacks, key=len, default=[])

"""LLaVA-OneVision-2, through our own model class, or through its checkpoint's code if that is trusted.

Its own processor asks a question on stdin and can't take frames with their times, so the prompt is built here.
The `video` route is the one that VSTAT's harness takes; `images` is that of lmms-eval and vLLM.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import resize
from transformers import AutoTokenizer, Qwen2VLImageProcessor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from s3t.backbones.family import Family, rows
from s3t.backbones.models.llava_onevision2 import LlavaOnevision2ForConditionalGeneration
from s3t.messages import S3TError
from s3t.storage.cache import Tensors
from s3t.video import View

VIDEO_BLOCK = "<|vision_start|><|video_pad|><|vision_end|>"
IMAGE_BLOCK = "<|vision_start|><|image_pad|><|vision_end|>"
MIN_PIXELS = 200_704
MAX_PIXELS = {"video": 200_704, "images": 1_605_632}


class LlavaOneVision2(Family):
    """Each frame is an image, after its time in seconds."""

    model_types = ("llava_onevision2",)
    vision_layers = "model.visual.encoder.layers"
    placeholder_key = "image_token_id"  # on both routes
    pixel_keys = ("pixel_values", "image_grid_thw", "patch_positions")
    image_keys = pixel_keys
    frames_are_independent = True
    images_are_frames = True
    own_model = LlavaOnevision2ForConditionalGeneration

    def load_processor(self) -> Any:
        """Load the tokenizer and the image processor apart, without the checkpoint's own processor."""
        is_trusted = self.settings.trust_remote_code
        if not is_trusted and getattr(self.config.vision_config, "use_patch_position_encoding", False):
            raise S3TError(f"The projector of '{self.settings.model}' needs its own code. Pass --trust-remote-code.")
        tokenizer: Any = AutoTokenizer.from_pretrained(self.folder, config=self.config, trust_remote_code=is_trusted)
        images = Qwen2VLImageProcessor.from_pretrained(self.folder)
        return SimpleNamespace(tokenizer=tokenizer, images=images, apply_chat_template=tokenizer.apply_chat_template)

    def frame_names(self, view: View) -> list[str]:
        return [f"{time:.1f} seconds" for time in view.times]

    def process(self, view: View, question: str) -> Tensors:
        """Make the inputs that the makers' processor would on the chosen `frame_route`."""
        pixels = self._pixels(view)
        frame = self._frame_block(pixels)
        video = "".join(f"<{name}>{frame}" for name in self.frame_names(view))
        text = self.render(question)
        if VIDEO_BLOCK not in text:
            raise S3TError(f"The chat template of '{self.settings.model}' has no place for a video.")
        tokens = self.tokenizer(text.replace(VIDEO_BLOCK, video), return_tensors="pt")
        return {"input_ids": tokens["input_ids"], **pixels}

    def process_image(self, view: View, question: str) -> Tensors:
        """An image gets the size of a video's frame."""
        pixels = self._pixels(view)
        text = self.render_image(question).replace(IMAGE_BLOCK, self._frame_block(pixels))
        return {"input_ids": self.tokenizer(text, return_tensors="pt")["input_ids"], **pixels}

    def _pixels(self, view: View) -> Tensors:
        """The inputs named in `pixel_keys`."""
        vision = self.config.vision_config
        most = self.settings.max_pixels or MAX_PIXELS[self.settings.frame_route]
        least = min(MIN_PIXELS, most)
        frames = torch.from_numpy(view.frames()).permute(0, 3, 1, 2).contiguous()  # frames × 3 × height × width

        if self.settings.frame_route == "video":
            # This route resizes by itself, and then the checkpoint's image processor has its turn.
            token_side = vision.patch_size * vision.spatial_merge_size
            size = smart_resize(frames.shape[2], frames.shape[3], token_side, least, most)
            frames = resize(frames, list(size), InterpolationMode.BICUBIC, antialias=True)
            default = self.processor.images.size
            limits = {"shortest_edge": min(default["shortest_edge"], most), "longest_edge": default["longest_edge"]}
            frame_numbers = torch.tensor(view.clock_indices)
        else:
            limits = {"shortest_edge": least, "longest_edge": most}
            frame_numbers = torch.zeros(len(frames), dtype=torch.long)

        inputs = self.processor.images(images=list(frames), size=limits, return_tensors="pt")
        _, height, width = inputs["image_grid_thw"][0].tolist()
        return {**inputs, "patch_positions": _patch_positions(frame_numbers, height, width, vision.spatial_merge_size)}

    def _frame_block(self, pixels: Tensors) -> str:
        """One frame's part of the prompt, with a placeholder for each merged block of patches."""
        _, height, width = pixels["image_grid_thw"][0].tolist()
        placeholders = "<|image_pad|>" * (height * width // self.config.vision_config.spatial_merge_size**2)
        return f"<|vision_start|>{placeholders}<|vision_end|>"

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        _, height, width = (inputs["image_grid_thw"][0] * self.config.vision_config.patch_size).tolist()
        return width, height

    def frame(self, pixels: Tensors, position: int) -> Tensors:
        """Every input lists the frames in turn, in equal shares."""
        frames = len(pixels["image_grid_thw"])
        return {key: value.chunk(frames)[position] for key, value in pixels.items()}

    def frame_identity(self, index: int, clock_index: int) -> object:
        """The frame's number is in its patches' positions, so it changes the features."""
        return index, clock_index

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Call the inner model, since the outer one can't pass the patches' positions."""
        return {"embeddings": rows(model.model.get_image_features(**pixels))}


def _patch_positions(frame_numbers: Tensor, height: int, width: int, merge: int) -> Tensor:
    """Each patch's frame number, row and column: patches × 3. A frame's patches come in blocks of merge × merge."""
    by_row = torch.cartesian_prod(torch.arange(height), torch.arange(width))
    by_block = by_row.view(height // merge, merge, width // merge, merge, 2).transpose(1, 2).reshape(-1, 2)
    times = frame_numbers.repeat_interleave(len(by_block))
    return torch.cat([times[:, None], by_block.repeat(len(frame_numbers), 1)], dim=1)

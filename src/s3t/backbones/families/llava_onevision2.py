"""LLaVA-OneVision-2, through our own model class, or through its checkpoint's code if that is trusted.

Its own processor asks a question on stdin and can't take frames with their times, so the prompt is built here.
The `video` route is the one that VSTAT's harness takes; `images` is that of lmms-eval and vLLM.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import resize
from transformers import AutoTokenizer, Qwen2VLImageProcessor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from s3t.backbones.family import Family, rows
from s3t.backbones.models.llava_onevision2 import LlavaOnevision2ForConditionalGeneration
from s3t.errors import S3TError
from s3t.storage.cache import Tensors
from s3t.video import View

VIDEO_BLOCK = "<|vision_start|><|video_pad|><|vision_end|>"
IMAGE_BLOCK = "<|vision_start|><|image_pad|><|vision_end|>"
MIN_PIXELS = 200_704
MAX_PIXELS = {"video": 200_704, "images": 1_605_632}


class LlavaOneVision2(Family):
    """Each frame is an image, after its time in seconds."""

    vision_layers = "model.visual.encoder.layers"
    pixel_keys = ("pixel_values", "image_grid_thw", "patch_positions")
    image_keys = pixel_keys
    frames_are_independent = True
    images_are_frames = True
    own_model = LlavaOnevision2ForConditionalGeneration

    def load_processor(self) -> Any:
        """The tokenizer and the image processor, built apart."""
        is_trusted = self.settings.trust_remote_code
        if not is_trusted and getattr(self.config.vision_config, "use_patch_position_encoding", False):
            raise S3TError(f"'{self.settings.model}' has a projector that only its own code has: --trust-remote-code.")
        tokenizer: Any = AutoTokenizer.from_pretrained(self.folder, config=self.config, trust_remote_code=is_trusted)
        images = Qwen2VLImageProcessor.from_pretrained(self.folder)
        return SimpleNamespace(tokenizer=tokenizer, images=images, apply_chat_template=tokenizer.apply_chat_template)

    @property
    def placeholder_id(self) -> int:
        """Frames go in as images on both routes."""
        return int(self.config.image_token_id)

    def frame_names(self, view: View) -> list[str]:
        """Their times, as the prompt gives them."""
        return [f"{time:.1f} seconds" for time in view.times]

    def process(self, view: View, question: str) -> Tensors:
        """As the makers' processor would on the chosen `frame_route`."""
        pixels, pads = self._pixels_and_pads(view)
        video = "".join(f"<{time:.1f} seconds><|vision_start|>{pads}<|vision_end|>" for time in view.times)
        if VIDEO_BLOCK not in (text := self.render(question)):
            raise S3TError(f"The chat template of '{self.settings.model}' has no place for a video.")
        tokens = self.tokenizer(text.replace(VIDEO_BLOCK, video), return_tensors="pt")
        return {"input_ids": tokens["input_ids"], **pixels}

    def process_image(self, view: View, question: str) -> Tensors:
        """At the size of a video's frame."""
        pixels, pads = self._pixels_and_pads(view)
        text = self.render_image(question).replace(IMAGE_BLOCK, f"<|vision_start|>{pads}<|vision_end|>")
        return {"input_ids": self.tokenizer(text, return_tensors="pt")["input_ids"], **pixels}

    def _pixels_and_pads(self, view: View) -> tuple[Tensors, str]:
        """The vision side's inputs, and one frame's placeholder tokens."""
        vision, as_video = self.config.vision_config, self.settings.frame_route == "video"
        merge = vision.spatial_merge_size
        most = self.settings.max_pixels or MAX_PIXELS[self.settings.frame_route]
        frames = torch.from_numpy(view.frames()).permute(0, 3, 1, 2).contiguous()
        least = min(MIN_PIXELS, most)
        if as_video:  # this route resizes by itself, and then the checkpoint's image processor has its turn
            size = smart_resize(frames.shape[2], frames.shape[3], vision.patch_size * merge, least, most)
            frames = resize(frames, list(size), InterpolationMode.BICUBIC, antialias=True)
        stock = self.processor.images.size
        limits = (min(stock["shortest_edge"], most), stock["longest_edge"]) if as_video else (least, most)
        sizes = dict(zip(("shortest_edge", "longest_edge"), limits, strict=True))
        inputs = self.processor.images(images=list(frames), size=sizes, return_tensors="pt")
        _, height, width = inputs["image_grid_thw"][0].tolist()

        # Patches come in merge × merge blocks, each with its (t, row, column).
        grid = torch.cartesian_prod(torch.arange(height), torch.arange(width))
        places = grid.view(height // merge, merge, width // merge, merge, 2).transpose(1, 2).reshape(-1, 2)
        t = torch.tensor(view.clock_indices).repeat_interleave(len(places)) * as_video
        patch_positions = torch.cat([t[:, None], places.repeat(len(frames), 1)], dim=1)

        pads = "<|image_pad|>" * (len(places) // merge**2)
        return {**inputs, "patch_positions": patch_positions}, pads

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """From the first frame's grid of patches."""
        _, height, width = (inputs["image_grid_thw"][0] * self.config.vision_config.patch_size).tolist()
        return width, height

    def frame(self, pixels: Tensors, position: int) -> Tensors:
        """Every input lists the frames in turn, in equal shares."""
        return {key: value.chunk(len(pixels["image_grid_thw"]))[position] for key, value in pixels.items()}

    def frame_identity(self, index: int, clock_index: int) -> object:
        """The frame's number is in its patches' positions, so it changes the features."""
        return index, clock_index

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Through the inner model, since the outer one can't pass the patches' positions."""
        return {"embeddings": rows(model.model.get_image_features(**pixels))}

"""What differs between model families: how frames become a prompt and features, and where the layers are."""

import re
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from jinja2 import TemplateError
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.video_utils import VideoMetadata

from s3t.errors import S3TError
from s3t.settings import ModelSettings
from s3t.storage.cache import Tensors
from s3t.video import Frames, View

# Processors derive times from index / fps. A fine clock lets them show real times at any frame rate.
CLOCK_RATE = 1_000_000


class Family:
    """The defaults suit a model that encodes frames one by one and puts the features at placeholder tokens."""

    language_layers: ClassVar[str] = "model.language_model.layers"
    vision_layers: ClassVar[str]
    pixel_keys: ClassVar[tuple[str, ...]] = ("pixel_values_videos",)
    """The processor's outputs that `encode` takes."""
    image_keys: ClassVar[tuple[str, ...]] = ("pixel_values",)
    """The same for a still image. Several images' are joined along the first axis."""
    images_are_frames: ClassVar[bool] = False
    """Whether an image has the features that it would have as a video's frame, so that the two share them."""
    prefix_keys: ClassVar[tuple[str, ...]] = ()
    """Its other outputs, a value a token, that the model needs with the video."""
    position_axes: ClassVar[int] = 1
    """3 for a model whose tokens have a time, a row and a column."""
    frames_are_independent: ClassVar[bool] = False
    """If so, `frame` can pick out one, and views share its cached features."""
    unadapted: tuple[str, ...] = ()
    """How the paths end of linear layers in the blocks that get no LoRA, such as routers."""
    bidirectional_only_in_windows: ClassVar[bool] = False
    """Whether `bidirectional_groups` holds only in blocks with a sliding window, and only within it."""
    float16_fault: ClassVar[str | None] = None
    """Why its models can't run in float16, if they can't."""
    own_model: ClassVar[Any] = None
    """A class from `models/`, for a model that transformers lacks."""

    def __init__(self, folder: Path, config: Any, settings: ModelSettings) -> None:
        self.folder, self.config, self.settings = folder, config, settings
        self.processor = self.load_processor()
        self.tokenizer = self.processor.tokenizer
        controls = {*self.tokenizer.all_special_tokens, *self.tokenizer.get_added_vocab()}
        self._controls = re.compile("|".join(re.escape(each) for each in controls if each[:1] in "<[") or "(?!)")

    def load_processor(self) -> Any:
        """Anything with a `tokenizer` and `apply_chat_template`."""
        return AutoProcessor.from_pretrained(self.folder, trust_remote_code=self.settings.trust_remote_code)

    @property
    def placeholder_id(self) -> int:
        """The token whose places the features take."""
        return int(self.config.video_token_id)

    @property
    def visual_ids(self) -> list[int]:
        """Tokens that stand for pixels. An answer never holds one."""
        ids = (getattr(self.config, name, None) for name in ("image_token_id", "video_token_id"))
        return sorted({token for token in ids if token is not None})

    @property
    def has_plain_vision_blocks(self) -> bool:
        """Whether they take just a batch of frames, and so can be compiled. Others read sizes from the device."""
        return self.frames_are_independent and not self.settings.trust_remote_code

    @property
    def has_experts(self) -> bool:
        """Whether the language model is a mixture of experts."""
        text = self.config.get_text_config()
        return any(getattr(text, key, None) for key in ("num_experts", "n_routed_experts"))

    @property
    def model_class(self) -> Any:
        """Whatever has `from_pretrained`. Code that comes with the checkpoint goes first, if it is trusted."""
        return AutoModelForImageTextToText if self.settings.trust_remote_code or not self.own_model else self.own_model

    def other_weights(self) -> list[Path]:
        """Local folders that `complete` may read, and that are therefore a part of the model's identity."""
        return []

    def fetch_other_weights(self) -> None:
        """Download any that `complete` will need, while there is a network."""

    def complete(self, model: Any, missing: Collection[str]) -> set[str]:
        """Fill in weights that the checkpoint leaves to another. Returns those that are still missing."""
        return set(missing)

    def as_text(self, text: str) -> str:
        """Break up anything that spells a control token, such as `<image>`, with a zero-width space."""
        return self._controls.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)

    def render(self, question: str, *, video: bool = True) -> str:
        """The chat template's text for one question, up to where the answer starts, with thinking switched off."""
        return self._render_chat(question, "video" if video else None)

    def render_image(self, question: str) -> str:
        """As `render`, for a question about a still image."""
        return self._render_chat(question, "image")

    @cached_property
    def takes_images(self) -> bool:
        """Whether the chat template has a place for an image. If not, an image is shown as a video of one frame."""
        try:
            return self.render_image("") != self.render("", video=False)
        except TemplateError:
            return False

    def _render_chat(self, question: str, media: str | None) -> str:
        content = [{"type": media}] if media else []
        content.append({"type": "text", "text": question})
        messages = [{"role": "user", "content": content}]
        options = {"enable_thinking": False} if self.can_think else {}
        return str(self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options))

    @property
    def chat_template(self) -> str:
        """The processor's, or else the tokenizer's."""
        return str(getattr(self.processor, "chat_template", None) or self.tokenizer.chat_template)

    @property
    def can_think(self) -> bool:
        """Whether the chat template has a switch for thinking."""
        return "enable_thinking" in self.chat_template

    def end_of_turn(self) -> int | None:
        """The special token that the chat template writes after a reply. Gemma's is not its end of text."""
        reply = "\N{OBJECT REPLACEMENT CHARACTER}"
        turns = {"user": "?", "assistant": reply}
        messages = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns.items()]
        try:
            ending = str(self.processor.apply_chat_template(messages, tokenize=False)).rpartition(reply)[2].strip()
        except TemplateError:
            return None
        tokens = self.tokenizer.encode(ending, add_special_tokens=False)
        return int(tokens[0]) if len(tokens) == 1 and self._controls.fullmatch(ending) else None

    def adjust_processor(self, frames: int) -> bool:
        """For an export. Make the processor's defaults give so many frames as `process` does. False if they did."""
        return False

    def frame_names(self, view: View) -> list[str]:
        """What the prompt calls each frame, for a reply that refers to them. By default they are numbered."""
        return [f"Frame {number}" for number in range(1, len(view.indices) + 1)]

    def process(self, view: View, question: str) -> Tensors:
        """The model's inputs for exactly these frames, at the view's times."""
        return self._call_processor(view, question, [view.frames()])

    def process_image(self, view: View, question: str) -> Tensors:
        """The model's inputs for the view's one frame, as an image."""
        return self._call_image_processor(view.frames()[0], question)

    def process_text(self, question: str) -> Tensors:
        """The model's inputs for a question with no video."""
        return dict(self.tokenizer(self.render(question, video=False), add_special_tokens=False, return_tensors="pt"))

    def _call_processor(self, view: View, question: str, videos: Any, **options: Any) -> Tensors:
        metadata = VideoMetadata(
            total_num_frames=round(view.duration * CLOCK_RATE),
            fps=CLOCK_RATE,
            duration=view.duration,
            frames_indices=[round(time * CLOCK_RATE) for time in view.times],
        )
        text = self.render(question)
        return self._run_processor(text, videos=videos, video_metadata=[metadata], do_sample_frames=False, **options)

    def _call_image_processor(self, picture: Frames, question: str, **options: Any) -> Tensors:
        """`picture` is height × width × 3."""
        return self._run_processor(self.render_image(question), images=[[picture]], **options)

    def _run_processor(self, text: str, **options: Any) -> Tensors:
        inputs = self.processor(
            text=[text],
            input_data_format="channels_last",
            add_special_tokens=not text.startswith(self.tokenizer.bos_token or ""),
            return_tensors="pt",
            **options,
        )
        return {key: value for key, value in inputs.items() if isinstance(value, Tensor)}

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """Width and height as the model gets them."""
        pixels = inputs.get(self.pixel_keys[0], inputs.get("pixel_values"))
        assert pixels is not None, "a processor gives pixels for a video or an image"
        height, width = pixels.shape[-2:]
        return width, height

    def check_size(self, inputs: Tensors) -> None:
        """Refuse frames over `max_pixels`, which some processors ignore."""
        width, height = self.frame_size(inputs)
        if (limit := self.settings.max_pixels) and width * height > limit:
            raise S3TError(
                f"This model takes these frames at {width}×{height}, over max_pixels={limit}. Raise or unset it."
            )

    def frame(self, pixels: Tensors, position: int) -> Tensors:
        """One frame's part of the pixel inputs. Several such parts are joined along the first axis."""
        return {key: value[position : position + 1] for key, value in pixels.items()}

    def frame_identity(self, index: int, clock_index: int) -> object:
        """All that a frame's features depend on, within a clip."""
        return index

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Features with a row for each placeholder token."""
        return {"embeddings": rows(vision_output(model, pixels).pooler_output)}

    def positions(self, model: Any, inputs: Tensors) -> Tensor:
        """Always explicit: some models keep positions from their last pass, or restart at 0."""
        return torch.arange(inputs["input_ids"].shape[1])[None]

    def first_position(self) -> Tensor:
        """The position id of a prompt's first token, in the shape that `positions` has."""
        return torch.zeros((1, 1) if self.position_axes == 1 else (self.position_axes, 1, 1), dtype=torch.long)

    def embed(self, model: Any, input_ids: Tensor, features: Tensors) -> dict[str, Any]:
        """The video's tokens with their features, as `inputs_embeds`. Other arguments mean the general path."""
        is_visual = input_ids == self.placeholder_id
        embeddings = model.get_input_embeddings()(input_ids.masked_fill(is_visual, 0))  # it may have no embedding
        is_visual = is_visual[..., None].to(embeddings.device)
        return {"inputs_embeds": embeddings.masked_scatter(is_visual, features["embeddings"].to(embeddings))}

    def deepstack(self, features: Tensors) -> list[Tensor]:
        """Features that are added to the placeholder tokens after the first language block, the second, and so on."""
        return []

    def bidirectional_groups(self, layout: Tensors) -> Tensor | None:
        """A group number for each token of the video's part of the prompt. Those in a group, unless it is 0, all attend
        to each other.
        """
        return None

    def language_model(self, model: Any) -> Any:
        """The module that holds the language blocks, their rotary embedding and the last norm."""
        return model.get_submodule(self.language_layers.rpartition(".")[0])

    def rotary_embeddings(self, model: Any) -> list[Callable[..., Any]]:
        """For each language block."""
        return [self.language_model(model).rotary_emb] * len(self.language_blocks(model))

    def language_blocks(self, model: Any) -> list[nn.Module]:
        """The decoder layers, first to last."""
        return list(model.get_submodule(self.language_layers))

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """Those that reach the features, without the patch embedding and the projector."""
        return list(model.get_submodule(self.vision_layers))

    def tune(self, model: Any) -> str | None:
        """Apply any speed-up of this family's own to the loaded model, and name it."""
        return None

    def lora_layers(self, model: nn.Module, *, vision: bool) -> dict[str, nn.Linear]:
        """The attention and feed-forward projections of one part, by full path."""
        blocks = self.vision_blocks(model) if vision else self.language_blocks(model)
        inside = {module for block in blocks for module in block.modules()}
        layers = ((name, each) for name, each in model.named_modules() if not name.endswith(self.unadapted))
        return {name: each for name, each in layers if each in inside and isinstance(each, nn.Linear)}


def minutes_and_seconds(view: View) -> list[str]:
    """Each frame's time as MM:SS, cut to whole seconds."""
    return [f"{int(time) // 60:02d}:{int(time) % 60:02d}" for time in view.times]


def vision_output(model: Any, pixels: Tensors) -> Any:
    """What transformers' vision side makes of a video's pixels, or of images'."""
    is_video = "pixel_values_videos" in pixels
    get_features = model.model.get_video_features if is_video else model.model.get_image_features
    return get_features(**pixels, return_dict=True)


def rows(features: Any) -> Tensor:
    """Tokens × width, from a tensor of any leading shape or a list of them."""
    parts = [features] if isinstance(features, Tensor) else features
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])


def blocks_up_to(blocks: list[nn.Module], hidden_states: int | list[int]) -> list[nn.Module]:
    """The blocks needed for these entries of `hidden_states`, whose entry 0 is the embedding."""
    entries = [hidden_states] if isinstance(hidden_states, int) else hidden_states
    return blocks[: max(entry % (len(blocks) + 1) for entry in entries)]

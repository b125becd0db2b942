"""What differs between model families: how frames become a prompt and features, and where the layers are.

To add a family, put one file in `families/`, where the package finds it. For many models it only has to set
`model_types`, `vision_layers`, `pixel_keys` and `image_keys`, as the example in `docs/extending.md` does.

The defaults suit a transformers model whose processor takes `videos=`, and whose vision features replace placeholder
tokens in the prompt. Override a step only where your model differs. The engine calls them in this order:

1. At load, `load_processor` and then `model_class.from_pretrained`. `language_blocks` and `vision_blocks` find the
   layers that get LoRA. The engine checks that its own blocks give the model's logits, and that the model sees video.
2. For each view, on a background thread, `process` makes the token ids and the pixels. It calls `render` for the
   prompt's text. A still image takes `process_image` instead. `positions` gives the tokens' position ids.
3. `encode` turns the pixels (the inputs named in `pixel_keys` or `image_keys`) into a feature for each placeholder.
4. `embed` puts the features in the placeholders' places, and the engine runs the language blocks on the result.

What steps 2 and 3 give is cached. An edit to the family's file starts afresh. `families/llava_onevision.py` is a short
example, and `families/qwen.py` has frames of varying size and positions on three axes.
"""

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

from s3t.messages import S3TError, listing
from s3t.settings import ModelSettings
from s3t.storage.cache import Tensors
from s3t.video import Frames, View

# Processors derive times from index / fps. A fine clock lets them show real times at any frame rate.
CLOCK_RATE = 1_000_000
ZERO_WIDTH_SPACE = "\u200b"


class Family:
    """A checkpoint's config and processor, and how to drive its model. It holds no weights."""

    model_types: ClassVar[tuple[str, ...]] = ()
    """The values of `model_type` in config.json that this class serves. A subclass names its own."""
    language_layers: ClassVar[str] = "model.language_model.layers"
    """The path of the list of decoder layers."""
    vision_layers: ClassVar[str]
    """The path of the list of the vision encoder's layers, which `print(model)` shows."""
    placeholder_key: ClassVar[str] = "video_token_id"
    """The config's name for the placeholder token of a video. Some models use `image_token_id` for videos too."""
    pixel_keys: ClassVar[tuple[str, ...]] = ("pixel_values_videos",)
    """The processor's outputs that `encode` takes for a video, and by default passes to `get_video_features`."""
    image_keys: ClassVar[tuple[str, ...]] = ("pixel_values",)
    """The processor's outputs that `encode` takes for a still image. A batch is concatenated along the first axis."""
    prefix_keys: ClassVar[tuple[str, ...]] = ()
    """The processor's outputs with a value for each token that `bidirectional_groups` needs."""
    position_axes: ClassVar[int] = 1
    """3 for multimodal RoPE, where a token has a time, a row and a column."""
    frames_are_independent: ClassVar[bool] = False
    """Whether a frame's features depend on no other frame. If so, they are cached by frame and views share them."""
    images_are_frames: ClassVar[bool] = False
    """Whether an image has the features that it would have as a video's frame, so that the two share them."""
    unadapted: tuple[str, ...] = ()
    """The ends of the paths of linear layers in the blocks that get no LoRA, such as routers."""
    bidirectional_only_in_windows: ClassVar[bool] = False
    """Whether `bidirectional_groups` holds only in blocks with a sliding window, and only within it."""
    float16_fault: ClassVar[str | None] = None
    """Why the family's models can't run in float16, if they can't."""
    own_model: ClassVar[Any] = None
    """A class from `models/`, for a model that transformers lacks."""

    # 1. Loading

    def __init__(self, folder: Path, config: Any, settings: ModelSettings) -> None:
        self.folder = folder
        self.config = config
        self.settings = settings
        self.processor = self.load_processor()
        self.tokenizer = self.processor.tokenizer
        self._control_token = _control_token_pattern(self.tokenizer)

    def load_processor(self) -> Any:
        """Load the processor, which can be anything with a `tokenizer` and `apply_chat_template`."""
        return AutoProcessor.from_pretrained(self.folder, trust_remote_code=self.settings.trust_remote_code)

    @property
    def model_class(self) -> Any:
        """The class whose `from_pretrained` loads the weights. The checkpoint's own code wins, if it is trusted."""
        if self.own_model and not self.settings.trust_remote_code:
            return self.own_model
        return AutoModelForImageTextToText

    def language_blocks(self, model: Any) -> list[nn.Module]:
        """The decoder layers, first to last."""
        return self._blocks_at(model, "language_layers")

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """The vision encoder's layers, up to the one whose output the projector takes. Later ones get no gradient."""
        blocks = self._blocks_at(model, "vision_layers")
        return blocks_up_to(blocks, getattr(self.config, "vision_feature_layer", -1))

    def _blocks_at(self, model: Any, attribute: str) -> list[nn.Module]:
        try:
            return list(model.get_submodule(getattr(self, attribute)))
        except AttributeError:
            paths = [path for path, module in model.named_modules() if isinstance(module, nn.ModuleList)]
            raise S3TError(
                f"Set {type(self).__name__}.{attribute} to one of the model's lists of layers:{listing(paths)}"
            ) from None

    def lora_layers(self, model: nn.Module, *, vision: bool) -> dict[str, nn.Linear]:
        """The attention and feed-forward projections of the vision or the language blocks, by full path."""
        blocks = self.vision_blocks(model) if vision else self.language_blocks(model)
        in_blocks = {module for block in blocks for module in block.modules()}
        return {
            path: module
            for path, module in model.named_modules()
            if module in in_blocks and isinstance(module, nn.Linear) and not path.endswith(self.unadapted)
        }

    def other_weights(self) -> list[Path]:
        """Local folders that `complete` may read, and that are therefore a part of the model's identity."""
        return []

    def fetch_other_weights(self) -> None:
        """Download the weights that `complete` will need, while there is a network."""

    def complete(self, model: Any, missing: Collection[str]) -> set[str]:
        """Fill in weights that the checkpoint leaves to another, and return the names of those still missing."""
        return set(missing)

    def tune(self, model: Any) -> str | None:
        """Apply any speed-up of this family's own to the loaded model, and name it."""
        return None

    # 2. From a view to the model's inputs

    def process(self, view: View, question: str) -> Tensors:
        """The model's inputs for exactly these frames, at the view's times."""
        return self.video_inputs(view, question, view.frames())

    def process_image(self, view: View, question: str) -> Tensors:
        """The model's inputs for the view's one frame, as an image."""
        return self.image_inputs(view.frames()[0], question)

    def process_text(self, question: str) -> Tensors:
        """The model's inputs for a question with no video."""
        text = self.render(question, video=False)
        return dict(self.tokenizer(text, add_special_tokens=False, return_tensors="pt"))

    def video_inputs(self, view: View, question: str, frames: Any, **options: Any) -> Tensors:
        """Call the processor on `frames` (frames × height × width × 3). An override of `process` can add options."""
        metadata = VideoMetadata(
            total_num_frames=round(view.duration * CLOCK_RATE),
            fps=CLOCK_RATE,
            duration=view.duration,
            frames_indices=[round(time * CLOCK_RATE) for time in view.times],
        )
        text = self.render(question)
        return self._call_processor(text, videos=[frames], video_metadata=[metadata], do_sample_frames=False, **options)

    def image_inputs(self, picture: Frames, question: str, **options: Any) -> Tensors:
        """Call the processor on `picture` (height × width × 3). An override of `process_image` can add options."""
        return self._call_processor(self.render_image(question), images=[[picture]], **options)

    def _call_processor(self, text: str, **options: Any) -> Tensors:
        has_start_token = text.startswith(self.tokenizer.bos_token or "")
        inputs = self.processor(
            text=[text],
            input_data_format="channels_last",
            add_special_tokens=not has_start_token,
            return_tensors="pt",
            **options,
        )
        return {key: value for key, value in inputs.items() if isinstance(value, Tensor)}

    def render(self, question: str, *, video: bool = True) -> str:
        """The chat template's text for one question, up to where the answer starts, with thinking switched off."""
        return self._render_chat(question, "video" if video else None)

    def render_image(self, question: str) -> str:
        """The chat template's text for a question about a still image."""
        return self._render_chat(question, "image")

    def _render_chat(self, question: str, media: str | None) -> str:
        content = [{"type": media}] if media else []
        content.append({"type": "text", "text": question})
        messages = [{"role": "user", "content": content}]
        if self.settings.system_prompt:
            system = {"type": "text", "text": self.as_text(self.settings.system_prompt)}
            messages.insert(0, {"role": "system", "content": [system]})
        options = {"enable_thinking": False} if self.can_think else {}
        return str(self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options))

    def as_text(self, text: str) -> str:
        """Break up anything that spells a control token, such as `<image>`, so that it is tokenized as plain text."""
        return self._control_token.sub(lambda match: match[0][0] + ZERO_WIDTH_SPACE + match[0][1:], text)

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """A frame's width and height as the model gets it, from the processor's outputs."""
        key = self.pixel_keys[0] if self.pixel_keys[0] in inputs else "pixel_values"
        height, width = inputs[key].shape[-2:]
        return width, height

    def check_size(self, inputs: Tensors) -> None:
        """Refuse frames over `max_pixels`, which some processors ignore."""
        width, height = self.frame_size(inputs)
        limit = self.settings.max_pixels
        if limit and width * height > limit:
            raise S3TError(
                f"This model takes these frames at {width}×{height}, over max_pixels={limit}. Raise or unset it."
            )

    def positions(self, model: Any, inputs: Tensors) -> Tensor:
        """The prompt's position ids: 1 × tokens, or `position_axes` × 1 × tokens.

        They are always passed, because some models would keep those of their last pass, or restart at 0.
        """
        return torch.arange(inputs["input_ids"].shape[1])[None]

    def first_position(self) -> Tensor:
        """The position id of a prompt's first token, in the shape that `positions` has."""
        shape = (1, 1) if self.position_axes == 1 else (self.position_axes, 1, 1)
        return torch.zeros(shape, dtype=torch.long)

    # 3. From pixels to features

    def encode(self, model: Any, pixels: Tensors) -> Tensors:
        """Run the vision encoder and the projector. `embeddings` is placeholders × hidden_size."""
        return {"embeddings": rows(vision_output(model, pixels).pooler_output)}

    def frame(self, pixels: Tensors, position: int) -> Tensors:
        """One frame's part of the pixels, if `frames_are_independent`. Parts are concatenated along the first axis."""
        return {key: value[position : position + 1] for key, value in pixels.items()}

    def frame_identity(self, index: int, clock_index: int) -> object:
        """All that a frame's features depend on within a clip, for its key in the cache."""
        return index

    # 4. From features to the language model

    def embed(self, model: Any, input_ids: Tensor, features: Tensors) -> dict[str, Any]:
        """The prompt's `inputs_embeds` (1 × tokens × hidden_size), with the features in the placeholders' places.

        A family that returns other arguments takes the general path.
        """
        is_placeholder = input_ids == self.placeholder_id
        # The placeholder may lie outside the embedding table.
        embeddings = model.get_input_embeddings()(input_ids.masked_fill(is_placeholder, 0))
        mask = is_placeholder[..., None].to(embeddings.device)
        return {"inputs_embeds": embeddings.masked_scatter(mask, features["embeddings"].to(embeddings))}

    def deepstack(self, features: Tensors) -> list[Tensor]:
        """Features that are added to the placeholder tokens after the first language block, the second, and so on."""
        return []

    def bidirectional_groups(self, layout: Tensors) -> Tensor | None:
        """A group number for each token of the video's part of the prompt, or None if attention is all causal.

        The tokens of a group all attend to each other, except in group 0. `layout` has the `prefix_keys`.
        """
        return None

    def language_model(self, model: Any) -> Any:
        """The module that holds the language blocks, their rotary embedding and the last norm."""
        return model.get_submodule(self.language_layers.rpartition(".")[0])

    def rotary_embeddings(self, model: Any) -> list[Callable[..., Any]]:
        """The module that makes RoPE's cos and sin, for each language block."""
        return [self.language_model(model).rotary_emb] * len(self.language_blocks(model))

    # What else the engine, the methods and `s3t export` ask about a model

    @property
    def placeholder_id(self) -> int:
        """The token whose places the features take."""
        return int(getattr(self.config, self.placeholder_key))

    @property
    def visual_ids(self) -> list[int]:
        """The tokens that stand for pixels. An answer never holds one."""
        ids = (getattr(self.config, name, None) for name in ("image_token_id", "video_token_id"))
        return sorted({token for token in ids if token is not None})

    @property
    def has_plain_vision_blocks(self) -> bool:
        """Whether the vision blocks take just a batch of frames, and so can be compiled."""
        return self.frames_are_independent and not self.settings.trust_remote_code

    @property
    def has_experts(self) -> bool:
        """Whether the language model is a mixture of experts."""
        text_config = self.config.get_text_config()
        return any(getattr(text_config, key, None) for key in ("num_experts", "n_routed_experts"))

    @cached_property
    def takes_images(self) -> bool:
        """Whether the chat template has a place for an image. If not, an image is shown as a video of one frame."""
        try:
            return self.render_image("") != self.render("", video=False)
        except TemplateError:
            return False

    @property
    def chat_template(self) -> str:
        return str(getattr(self.processor, "chat_template", None) or self.tokenizer.chat_template)

    @property
    def can_think(self) -> bool:
        """Whether the chat template has a switch for thinking."""
        return "enable_thinking" in self.chat_template

    def end_of_turn(self) -> int | None:
        """The special token that the chat template writes after a reply. Gemma's is not its end of text."""
        reply = "\N{OBJECT REPLACEMENT CHARACTER}"  # which no template holds
        messages = [
            {"role": "user", "content": [{"type": "text", "text": "?"}]},
            {"role": "assistant", "content": [{"type": "text", "text": reply}]},
        ]
        try:
            chat = str(self.processor.apply_chat_template(messages, tokenize=False))
        except TemplateError:
            return None
        ending = chat.rpartition(reply)[2].strip()
        tokens = self.tokenizer.encode(ending, add_special_tokens=False)
        is_one_control_token = len(tokens) == 1 and self._control_token.fullmatch(ending)
        return int(tokens[0]) if is_one_control_token else None

    def frame_names(self, view: View) -> list[str]:
        """What a question or a reply should call each frame: its label in the prompt, or by default its number."""
        return [f"Frame {number}" for number in range(1, len(view.indices) + 1)]

    def adjust_processor(self, frames: int) -> bool:
        """For an export, make the processor's defaults give what `process` gives for this many frames.

        Returns whether the processor now differs from the checkpoint's, and so has to be saved.
        """
        return False


def _control_token_pattern(tokenizer: Any) -> re.Pattern[str]:
    """A pattern for the special and added tokens that look like markup, such as `<image>` and `[INST]`."""
    tokens = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
    alternatives = "|".join(re.escape(token) for token in tokens if token.startswith(("<", "[")))
    return re.compile(alternatives or "(?!)")  # the latter never matches


def minutes_and_seconds(view: View) -> list[str]:
    """Each frame's time as MM:SS, cut to whole seconds."""
    return [f"{int(time) // 60:02d}:{int(time) % 60:02d}" for time in view.times]


def vision_output(model: Any, pixels: Tensors) -> Any:
    """Call transformers' `get_video_features`, or `get_image_features` for pixels that come as images."""
    is_video = "pixel_values_videos" in pixels
    get_features = model.model.get_video_features if is_video else model.model.get_image_features
    try:
        return get_features(**pixels, return_dict=True)
    except TypeError as error:
        raise S3TError(
            f"The model's vision encoder can't take the inputs {list(pixels)}: {error}. The family's pixel_keys and"
            " image_keys must name all that it needs for a video and for an image."
        ) from error


def rows(features: Any) -> Tensor:
    """Flatten a tensor of any leading shape, or a list of them, to tokens × hidden_size."""
    parts = [features] if isinstance(features, Tensor) else features
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])


def blocks_up_to(blocks: list[nn.Module], hidden_states: int | list[int]) -> list[nn.Module]:
    """The blocks needed for these entries of `hidden_states`, whose entry 0 is the embedding and -1 the last output."""
    entries = [hidden_states] if isinstance(hidden_states, int) else hidden_states
    return blocks[: max(entry % (len(blocks) + 1) for entry in entries)]

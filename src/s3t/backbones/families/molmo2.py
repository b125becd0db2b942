"""Molmo2: all visual tokens attend to each other, and features add to their token's embedding."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from s3t.backbones.family import Family, blocks_up_to
from s3t.storage.cache import Tensors
from s3t.storage.text import read_json
from s3t.video import View


class Molmo2(Family):
    """It always loads through transformers' own class, and never through the checkpoint's code."""

    model_types = ("molmo2",)
    vision_layers = "model.vision_tower.layers"
    placeholder_key = "image_token_id"
    pixel_keys = ("pixel_values_videos", "video_token_pooling", "video_grids")
    image_keys = ("pixel_values", "image_token_pooling", "image_grids", "image_num_crops")
    prefix_keys = ("mm_token_type_ids",)

    def load_processor(self) -> Any:
        """Mark frames with the tokens that the config chooses. The processor's default is wrong for Molmo2-4B."""
        processor = super().load_processor()
        stored = read_json(self.folder / "config.json")  # transformers' config class has no such field
        processor.use_frame_special_tokens = stored.get("use_frame_special_tokens", processor.use_frame_special_tokens)
        return processor

    def adjust_processor(self, frames: int) -> bool:
        return True  # `load_processor` changed it

    @property
    def visual_ids(self) -> list[int]:
        """The marks around frames and rows count too."""
        return sorted(set(self.processor.image_token_ids))

    def _render_chat(self, question: str, media: str | None) -> str:
        """The text begins with the start token that the processor would add."""
        start = str(self.tokenizer.bos_token or self.tokenizer.eos_token)
        return start + super()._render_chat(question, media).removeprefix(start)

    def process_image(self, view: View, question: str) -> Tensors:
        """The whole image gets one crop beside it, where the processor would take up to eight."""
        return self.image_inputs(view.frames()[0], question, max_crops=1)

    def frame_size(self, inputs: Tensors) -> tuple[int, int]:
        """Every frame is resized to one square."""
        size = self.processor.video_processor.size
        return size["width"], size["height"]

    def embed(self, model: Any, input_ids: Tensor, features: Tensors) -> dict[str, Any]:
        """Features add to their placeholder's embedding, instead of replacing it."""
        placeholder = model.get_input_embeddings()(input_ids.new_full((1,), self.placeholder_id))  # 1 × hidden_size
        return super().embed(model, input_ids, {"embeddings": features["embeddings"].to(placeholder) + placeholder})

    def bidirectional_groups(self, layout: Tensors) -> Tensor:
        """The visual tokens of all frames are one group."""
        return layout["mm_token_type_ids"][0] == 1

    def rotary_embeddings(self, model: Any) -> list[Callable[..., Any]]:
        """A checkpoint may scale the positions in only some of its blocks."""
        language = self.language_model(model)
        return [
            language.rotary_emb if kind == "scaled" else language.rotary_emb_unscaled for kind in language.rope_types
        ]

    def vision_blocks(self, model: Any) -> list[nn.Module]:
        """The projector joins the outputs of several blocks. The config counts blocks, and not hidden states."""
        layers = self.config.adapter_config.vision_feature_layer
        hidden_states = [layer + 1 if layer >= 0 else layer for layer in layers]
        return blocks_up_to(super().vision_blocks(model), hidden_states)

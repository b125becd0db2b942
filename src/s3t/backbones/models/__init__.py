"""Models that transformers lacks, written so that their published checkpoints load with no code from outside."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import Cache, GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast


class SplicedModel(PreTrainedModel, GenerationMixin):
    """A transformers language model, with visual features in the places of placeholder tokens.

    A subclass names its `body_class`, which has `get_image_features`, and the language model within that body.
    """

    base_model_prefix = "model"
    _supports_sdpa = _supports_flash_attn = True
    body_class: ClassVar[Any]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        text_config = config.get_text_config()
        self.model = self.body_class(config)
        self.lm_head = nn.Linear(text_config.hidden_size, text_config.vocab_size, bias=False)
        self.post_init()  # type: ignore[no-untyped-call]

    @abstractmethod
    def get_decoder(self) -> Any:
        """The language model."""

    def get_input_embeddings(self) -> Any:
        return self.get_decoder().embed_tokens

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
        image_sizes: Tensor | None = None,
        image_grid_thw: Tensor | None = None,
        patch_positions: Tensor | None = None,
        logits_to_keep: int = 0,
        **options: Any,
    ) -> CausalLMOutputWithPast:
        """Run the model. Every subclass's pixel arguments are named here, since `generate` accepts no others.

        `generate` passes the pixels at every step, but only its first has placeholders. `options` go to the decoder.
        """
        is_visual = input_ids == self.config.image_token_id
        embeddings = self.get_input_embeddings()(input_ids.masked_fill(is_visual, 0))
        if is_visual.any():
            sizes = {"image_sizes": image_sizes, "image_grid_thw": image_grid_thw, "patch_positions": patch_positions}
            given = {key: value for key, value in sizes.items() if value is not None}
            features = torch.cat(list(self.model.get_image_features(pixel_values, **given))).to(embeddings)
            embeddings = embeddings.masked_scatter(is_visual[..., None].to(embeddings.device), features)
        options |= {"inputs_embeds": embeddings, "attention_mask": attention_mask, "position_ids": position_ids}
        output = self.get_decoder()(**options)
        logits = self.lm_head(output.last_hidden_state[:, -logits_to_keep:])
        cache: Any = {key: each for key, each in output.items() if isinstance(each, Cache)}  # its name varies
        return CausalLMOutputWithPast(logits=logits, **cache)

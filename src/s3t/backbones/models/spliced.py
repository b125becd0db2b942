"""What our model classes share: a transformers language model, with features in the places of placeholder tokens."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast


class SplicedModel(PreTrainedModel, GenerationMixin):
    """A subclass builds `model`, which has `get_image_features`, and names the language model within it."""

    base_model_prefix = "model"
    _supports_sdpa = _supports_flash_attn = True
    model: Any

    def __init__(self, config: Any, body: nn.Module) -> None:
        super().__init__(config)
        text_config = config.get_text_config()
        self.model = body
        self.lm_head = nn.Linear(text_config.hidden_size, text_config.vocab_size, bias=False)
        self.post_init()  # type: ignore[no-untyped-call]

    @abstractmethod
    def get_decoder(self) -> Any:
        """The language model."""

    def get_input_embeddings(self) -> Any:
        return self.get_decoder().embed_tokens

    def logits(
        self, input_ids: Tensor, pixels: dict[str, Any], logits_to_keep: int, **options: Any
    ) -> CausalLMOutputWithPast:
        """The body of a subclass's `forward`, which has to name its pixel arguments for `generate` to accept them.

        `generate` passes the pixels at every step, but only its first has placeholders. `options` go to the decoder.
        """
        is_visual = input_ids == self.config.image_token_id
        embeddings = self.get_input_embeddings()(input_ids.masked_fill(is_visual, 0))
        if is_visual.any():
            features = torch.cat(list(self.model.get_image_features(**pixels))).to(embeddings)
            embeddings = embeddings.masked_scatter(is_visual[..., None].to(embeddings.device), features)
        output = self.get_decoder()(**options | {"inputs_embeds": embeddings})
        logits = self.lm_head(output.last_hidden_state[:, -logits_to_keep:])
        cache: Any = {key: each for key, each in output.items() if isinstance(each, Cache)}  # its name varies
        return CausalLMOutputWithPast(logits=logits, **cache)

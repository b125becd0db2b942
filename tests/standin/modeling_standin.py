"""A stand-in for LLaVA-OneVision-2's checkpoint code: its module names, its calls and its traps, at a tiny size."""

import torch
from torch import nn
from transformers import AutoConfig, GenerationMixin, PreTrainedConfig, PreTrainedModel, Qwen3Config, Qwen3Model
from transformers.modeling_outputs import CausalLMOutputWithPast


class VisionConfig(PreTrainedConfig):
    model_type = "onevision_encoder"
    hidden_size: int = 32
    patch_size: int = 14
    spatial_merge_size: int = 2


class StandInConfig(PreTrainedConfig):
    model_type = "llava_onevision2"
    sub_configs = {"vision_config": VisionConfig, "text_config": AutoConfig}
    text_config: dict | PreTrainedConfig | None = None
    vision_config: dict | PreTrainedConfig | None = None

    def __post_init__(self, **kwargs):
        self.text_config = Qwen3Config(**(self.text_config or {}))
        self.vision_config = VisionConfig(**(self.vision_config or {}))
        super().__post_init__(**kwargs)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.self_attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, width), "fc2": nn.Linear(width, width)})

    def forward(self, x):
        x = x + self.self_attn.proj(nn.functional.scaled_dot_product_attention(*self.self_attn.qkv(x).chunk(3, -1)))
        return x + self.mlp.fc2(self.mlp.fc1(x).tanh())


class Body(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.vision_config.hidden_size
        parts = {
            "embeddings": nn.ModuleDict({"patch_embedding": nn.Linear(588, width)}),
            "encoder": nn.ModuleDict({"layers": nn.ModuleList([Block(width), Block(width)])}),
            "merger": nn.Linear(4 * width, config.text_config.hidden_size),
        }
        self.visual, self.language_model = nn.ModuleDict(parts), Qwen3Model(config.text_config)

    def get_image_features(self, pixel_values, image_grid_thw, patch_positions):
        x = self.visual.embeddings.patch_embedding(pixel_values).tanh()
        x = x + (patch_positions * torch.tensor([0.7, 0.3, 0.1])).sum(-1, keepdim=True).sin().to(x)
        x = x.view(len(image_grid_thw), -1, x.shape[-1])
        for block in self.visual.encoder.layers:
            x = block(x)
        return list(self.visual.merger(x.view(len(x), -1, 4 * x.shape[-1])))


class StandIn(PreTrainedModel, GenerationMixin):
    config_class = StandInConfig
    base_model_prefix = "model"
    _supports_sdpa = True

    def __init__(self, config):
        super().__init__(config)
        self.model = Body(config)
        self.lm_head = nn.Linear(config.text_config.hidden_size, config.text_config.vocab_size, bias=False)
        self.post_init()

    def get_input_embeddings(self):
        return self.model.language_model.embed_tokens

    def forward(
        self,
        input_ids=None,
        attention_mask=None,
        position_ids=None,
        past_key_values=None,
        inputs_embeds=None,
        pixel_values=None,
        image_grid_thw=None,
        patch_positions=None,
        use_cache=None,
        logits_to_keep=0,
        **kwargs,
    ):
        past_key_values = kwargs.get("cache", past_key_values)  # `generate` uses this name
        x = self.get_input_embeddings()(input_ids) if inputs_embeds is None else inputs_embeds
        if pixel_values is not None and (is_pad := input_ids == self.config.image_token_id).any():
            features = self.model.get_image_features(pixel_values, image_grid_thw, patch_positions)
            x = x.masked_scatter(is_pad[..., None], torch.cat(features))
        if position_ids is None:
            position_ids = torch.arange(x.shape[1])[None]  # wrong after a prefix, as in the real one
        output = self.model.language_model(
            inputs_embeds=x,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            use_cache=use_cache,
        )
        rows = logits_to_keep if torch.is_tensor(logits_to_keep) else slice(-logits_to_keep, None)
        logits = self.lm_head(output.last_hidden_state[:, rows])
        return CausalLMOutputWithPast(logits=logits, past_key_values=output.past_key_values)

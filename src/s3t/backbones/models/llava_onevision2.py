"""LLaVA-OneVision-2: a ViT with rotary positions in time, row and column, before Qwen3.

Modules have the checkpoint's names. Only the route with one image for each frame is here.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, AutoModel, PreTrainedConfig
from transformers.models.siglip.modeling_siglip import SiglipMLP

from s3t.backbones.models import SplicedModel

AXIS_SIXTEENTHS = (4, 6, 6)  # of the rotary frequencies: for time, row and column


class VisionConfig(PreTrainedConfig):
    """The defaults are the makers', for keys that a checkpoint leaves out."""

    model_type = "onevision_encoder"
    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    patch_size: int = 14
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-6
    layer_norm_type: str = "layer_norm"
    rope_theta: float = 10_000.0
    use_head: bool = False
    out_hidden_size: int = 1024
    spatial_merge_size: int = 3


class LlavaOnevision2Config(PreTrainedConfig):
    """The checkpoint's `config.json`."""

    model_type = "llava_onevision2"
    sub_configs: ClassVar[dict[str, Any]] = {"vision_config": VisionConfig, "text_config": AutoConfig}
    text_config: Any = None
    vision_config: Any = None
    image_token_id: int = 151655
    video_token_id: int = 151656
    tie_word_embeddings: bool = False

    def __post_init__(self, **options: Any) -> None:
        self.text_config = AutoConfig.for_model(**{"model_type": "qwen3"} | (self.text_config or {}))
        self.vision_config = VisionConfig(**(self.vision_config or {}))
        super().__post_init__(**options)  # type: ignore[no-untyped-call]


def _norm(config: VisionConfig) -> nn.Module:
    kind = nn.RMSNorm if config.layer_norm_type == "rms_norm" else nn.LayerNorm
    return kind(config.hidden_size, eps=config.layer_norm_eps)


class VisionBlock(nn.Module):
    """Hidden states are frames × patches × hidden_size, so a frame attends only to itself."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        self.heads = config.num_attention_heads
        self.self_attn = nn.ModuleDict(
            {"qkv": nn.Linear(hidden_size, 3 * hidden_size), "proj": nn.Linear(hidden_size, hidden_size)}
        )
        self.layer_norm1 = _norm(config)
        self.mlp = SiglipMLP(config)
        self.layer_norm2 = _norm(config)

    def forward(self, hidden: Tensor, angles: Tensor) -> Tensor:
        """RoPE's `angles` are frames × 1 × patches × head_dim, in fp32."""
        qkv = self.self_attn["qkv"](self.layer_norm1(hidden)).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)  # each frames × heads × patches × head_dim
        attended = scaled_dot_product_attention(_apply_rope(queries, angles), _apply_rope(keys, angles), values)
        hidden = hidden + self.self_attn["proj"](attended.transpose(1, 2).flatten(2))
        output: Tensor = hidden + self.mlp(self.layer_norm2(hidden))
        return output


def _apply_rope(heads: Tensor, angles: Tensor) -> Tensor:
    """This is the interleaved form, in which neighbouring channels are a pair."""
    rotated = torch.stack([-heads[..., 1::2], heads[..., ::2]], -1).flatten(-2)
    return (heads * angles.cos() + rotated * angles.sin()).to(heads.dtype)


class Visual(nn.Module):
    """The vision encoder and the projector, which gives one feature for each block of merge × merge patches."""

    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        self.config = config
        self.merged_size = config.hidden_size * config.spatial_merge_size**2
        patch_embedding = nn.Conv2d(3, config.hidden_size, config.patch_size, stride=config.patch_size, bias=False)
        self.embeddings = nn.ModuleDict({"patch_embedding": patch_embedding})
        self.layernorm_pre = _norm(config)
        self.layernorm_post = _norm(config) if config.use_head else nn.Identity()
        blocks = nn.ModuleList(VisionBlock(config) for _ in range(config.num_hidden_layers))
        self.encoder: Any = nn.ModuleDict({"layers": blocks})
        mlp = nn.Sequential(
            nn.Linear(self.merged_size, self.merged_size),
            nn.GELU(),
            nn.Linear(self.merged_size, config.out_hidden_size),
        )
        self.merger = nn.ModuleDict({"ln_q": nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps), "mlp": mlp})

    def forward(self, patches: Tensor, positions: Tensor, frames: int) -> Tensor:
        """`patches` is patches × pixel values and `positions` is patches × 3, for frames that are all of one size."""
        config = self.config
        hidden = self.embeddings["patch_embedding"](patches.view(-1, 3, config.patch_size, config.patch_size))
        hidden = self.layernorm_pre(hidden.view(frames, -1, config.hidden_size))
        angles = self._rope_angles(positions).unflatten(0, (frames, 1, -1))
        for block in self.encoder["layers"]:
            hidden = block(hidden, angles)
        hidden = self.merger["ln_q"](self.layernorm_post(hidden))
        features: Tensor = self.merger["mlp"](hidden.view(frames, -1, self.merged_size))
        return features  # frames × tokens × the language model's hidden_size

    def _rope_angles(self, positions: Tensor) -> Tensor:
        head_dim = self.config.hidden_size // self.config.num_attention_heads
        by_axis = []
        for position, sixteenths in zip(positions.unbind(-1), AXIS_SIXTEENTHS, strict=True):
            count = head_dim // 32 * sixteenths  # of the head_dim / 2 frequencies
            frequencies = 1 / self.config.rope_theta ** (torch.arange(count, device=position.device) / count)
            by_axis.append(position[:, None] * frequencies)
        # The list is repeated whole, though pairs are neighbours. The weights were trained so.
        return torch.cat(by_axis * 2, -1)  # patches × head_dim


class OneVision2Body(nn.Module):
    """The checkpoint's `model`."""

    def __init__(self, config: LlavaOnevision2Config) -> None:
        super().__init__()
        self.visual = Visual(config.vision_config)
        self.language_model = AutoModel.from_config(config.text_config)

    def get_image_features(self, pixel_values: Tensor, image_grid_thw: Tensor, patch_positions: Tensor) -> Tensor:
        """The arguments are those of the makers' method, so that a family can call either."""
        features: Tensor = self.visual(pixel_values, patch_positions, len(image_grid_thw))
        return features


class LlavaOnevision2ForConditionalGeneration(SplicedModel):
    """The class is named as in the checkpoint, so that an export names the same architecture."""

    config_class = LlavaOnevision2Config
    body_class = OneVision2Body
    _no_split_modules = ["VisionBlock", "Qwen3DecoderLayer"]
    _tied_weights_keys = {"lm_head.weight": "model.language_model.embed_tokens.weight"}

    def get_decoder(self) -> Any:
        return self.model.language_model

"""Cambrian-S: SigLIP 2 and a projector before Qwen2.5. Modules have the checkpoint's names."""

from math import isqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from transformers import Qwen2Config, Qwen2Model, SiglipVisionConfig
from transformers.models.siglip.modeling_siglip import SiglipEncoderLayer

from s3t.backbones.models import SplicedModel

TOWER = "model.vision_tower_aux_list.0.vision_tower"
SO400M = {
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "image_size": 384,
    "patch_size": 14,
}


class CambrianQwenConfig(Qwen2Config):
    """The checkpoint's `config.json`. It names the vision tower, but doesn't give its shape."""

    model_type = "cambrian_qwen"
    miv_token_len: int = 64
    """Tokens for a square frame, before the newlines."""
    image_token_id: int | None = None
    tower_shape: dict[str, Any] | None = None

    @property
    def vision_config(self) -> SiglipVisionConfig:
        """SigLIP's SO400M, unless `tower_shape` says otherwise."""
        shape: dict[str, Any] = {**(self.tower_shape or SO400M), "attn_implementation": "sdpa"}
        return SiglipVisionConfig(**shape)

    def kept_grid(self, width: int, height: int) -> tuple[range, range]:
        """The rows and columns of tokens that are left of a frame padded to a square, once the padding's are cut."""
        side = isqrt(self.miv_token_len)
        short_side = int(min(width, height) * (side / max(width, height)))
        padding = (side - short_side) // 2
        unpadded = range(padding, max(side - padding, padding + 1))
        if width > height:
            return unpadded, range(side)
        return range(side), unpadded


class Siglip(nn.Module):
    """SigLIP's encoder without its last block and its last norm, which Cambrian-S leaves out."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        patches = (config.image_size // config.patch_size) ** 2
        self.embeddings: Any = nn.ModuleDict(
            {
                "patch_embedding": nn.Conv2d(3, config.hidden_size, config.patch_size, stride=config.patch_size),
                "position_embedding": nn.Embedding(patches, config.hidden_size),
            }
        )
        blocks = nn.ModuleList(SiglipEncoderLayer(config) for _ in range(config.num_hidden_layers - 1))
        self.encoder: Any = nn.ModuleDict({"layers": blocks})

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.embeddings["patch_embedding"](pixels).flatten(2).mT  # frames × patches × hidden_size
        positions = torch.arange(patches.shape[1]).to(pixels.device)
        hidden: Tensor = patches + self.embeddings["position_embedding"](positions)
        for block in self.encoder["layers"]:
            hidden = block(hidden, None)
        return hidden


class CambrianBody(Qwen2Model):
    """The checkpoint's `model`: the language model, with the vision side among its modules."""

    def __init__(self, config: CambrianQwenConfig) -> None:
        super().__init__(config)
        hidden_size = config.hidden_size
        vision = config.vision_config
        tower = nn.ModuleDict({"vision_tower": nn.ModuleDict({"vision_model": Siglip(vision)})})
        self.vision_tower_aux_list: Any = nn.ModuleList([tower])
        self.mm_projector = nn.Sequential(
            nn.Linear(vision.hidden_size, hidden_size), nn.GELU(), nn.Linear(hidden_size, hidden_size)
        )
        self.image_newline = nn.Parameter(torch.zeros(hidden_size))

    def get_image_features(self, pixel_values: Tensor, image_sizes: Tensor) -> Tensor:
        """Each frame's grid of features is shrunk, loses its padding, and gets a newline after every row."""
        config: Any = self.config
        siglip = self.vision_tower_aux_list[0]["vision_tower"]["vision_model"]
        features = self.mm_projector(siglip(pixel_values))  # frames × patches × hidden_size
        grid = features.mT.unflatten(2, (isqrt(features.shape[1]), -1))  # frames × hidden_size × rows × columns
        grid = interpolate(grid.float(), isqrt(config.miv_token_len), mode="bilinear").to(features.dtype)

        rows, columns = config.kept_grid(*image_sizes[0].tolist())
        grid = grid[..., rows.start : rows.stop, columns.start : columns.stop]
        grid = grid.permute(0, 2, 3, 1)  # frames × rows × columns × hidden_size
        newlines = self.image_newline.to(grid).expand(*grid.shape[:2], 1, -1)
        return torch.cat([grid, newlines], dim=2).flatten(1, 2)  # frames × tokens × hidden_size


class CambrianQwenForCausalLM(SplicedModel):
    """The class is named as in the checkpoint, so that an export names the same architecture."""

    config_class = CambrianQwenConfig
    body_class = CambrianBody
    _no_split_modules = ["SiglipEncoderLayer", "Qwen2DecoderLayer"]
    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}
    _keys_to_ignore_on_load_unexpected = [r"nfp_head", r"post_layernorm"]

    def get_decoder(self) -> Any:
        return self.model

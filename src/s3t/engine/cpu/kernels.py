"""The C kernels in the engine's place for them, for models whose shapes they were written for."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from s3t.backbones.families.smolvlm import SmolVLM
from s3t.backbones.family import Family
from s3t.backbones.hardware import cpu_has_amx
from s3t.engine.attention import AttentionMask, Packing
from s3t.engine.cpu.allocator import keep_freed_memory
from s3t.engine.cpu.attention import TILE, attend, for_transformers
from s3t.engine.cpu.avx2 import linear as avx2
from s3t.engine.cpu.blocks import FusedBlock, fits_fused_block, gelu_tanh
from s3t.engine.cpu.linear import pack_layers, patch_embedding
from s3t.engine.cpu.native import library
from s3t.engine.cpu.products import PANEL
from s3t.engine.kernels import Kernels


class PointwiseKernels(Kernels):
    """For bf16 on a CPU with AMX, where PyTorch's matrix products and attention are several times faster than ours."""

    name = "cpu-amx"
    block_type = FusedBlock


class CpuKernels(PointwiseKernels):
    """For bf16 on AVX-512."""

    name = "cpu"

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
        """The kernel takes causal and packed passes. Any other mask is left to PyTorch."""
        if mask is not None and not isinstance(mask, Packing):
            return super().attend(queries, keys, values, scale, mask)
        queries, keys, values = (each.transpose(0, 1)[None] for each in (queries, keys, values))
        return attend(queries, keys, values, causal=True, scale=scale, packing=mask)[0].transpose(0, 1).flatten(1)


class Int16Kernels(Kernels):
    """The plain path, on a model whose linear layers multiply in int16."""

    name = "cpu-int16"


def tune_for_cpu(model: Any, family: Family, *, allows_int16: bool = False) -> Kernels | None:
    """Put the kernels into the model's linear layers and vision blocks. None where they can't or shouldn't run."""
    settings = family.settings
    is_own_choice = settings.attention != "auto" or settings.device_map or settings.quantize
    if model.device.type != "cpu" or is_own_choice or not isinstance(family, SmolVLM):
        return None
    keep_freed_memory()
    convolution = model.model.vision_model.embeddings.patch_embedding
    if allows_int16 and settings.dtype == "auto" and model.dtype == torch.float32 and avx2.library():
        avx2.use_int16_layers(model)
        convolution.forward = patch_embedding(convolution, packed=False)
        return Int16Kernels()
    vision = family.config.vision_config
    fits = fits_fused_block(family.config.text_config) and vision.hidden_size == TILE * vision.num_attention_heads
    if model.dtype != torch.bfloat16 or not fits or not library():
        return None
    for block in family.vision_blocks(model) if vision.hidden_act == "gelu_pytorch_tanh" else ():
        block.get_submodule("mlp.activation_fn").forward = gelu_tanh
    has_amx = cpu_has_amx()
    if convolution.weight[0].numel() % PANEL == 0:
        convolution.forward = patch_embedding(convolution, packed=not has_amx)
    if has_amx:
        return PointwiseKernels()
    AttentionInterface.register("s3t_cpu", for_transformers)
    AttentionMaskInterface.register("s3t_cpu", sdpa_mask)  # without it, transformers would build no mask at all
    model.set_attn_implementation("s3t_cpu")
    pack_layers(model)
    return CpuKernels()

"""Choosing the C kernels for a CPU, and putting them into a model whose shapes they were written for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from s3t.backbones.families.smolvlm import SmolVLM
from s3t.backbones.family import Family
from s3t.backbones.hardware import cpu_has_amx
from s3t.engine.attention import AttentionMask, PackedMask
from s3t.engine.cpu.attention import TILE, attend, for_transformers
from s3t.engine.cpu.avx2 import linear as avx2
from s3t.engine.cpu.blocks import BlockDecoder, FusedBlock, fits_fused_block, gelu_tanh
from s3t.engine.cpu.linear import PANEL, PackedLinear, patch_embedding, replace_linears
from s3t.engine.cpu.native import keep_freed_memory, library
from s3t.engine.decoding import Continuation, Decoder, eager_shape
from s3t.engine.kernels import Kernels
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora


class PointwiseKernels(Kernels):
    """The kernels for bf16 with AMX, where PyTorch's own products and attention are several times faster than ours."""

    name = "cpu-amx"
    block_type = FusedBlock


class CpuKernels(PointwiseKernels):
    """The kernels for bf16 on AVX-512."""

    name = "cpu"

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: AttentionMask | None) -> Tensor:
        if mask is not None and (not isinstance(mask, PackedMask) or mask.window):  # the kernel can't take it
            return super().attend(queries, keys, values, scale, mask)
        queries, keys, values = (heads.transpose(0, 1)[None] for heads in (queries, keys, values))
        output = attend(queries, keys, values, causal=True, scale=scale, mask=mask)  # 1 × heads × tokens × head_dim
        return output[0].transpose(0, 1).flatten(1)

    def decoder(self, model: LanguageModel, lora: Lora, rows: Sequence[Continuation]) -> Decoder:
        decoder_type = BlockDecoder if BlockDecoder.fits(model, lora) else Decoder
        return decoder_type(model, lora, eager_shape(model, rows))


class Int16Kernels(Kernels):
    """The plain path, on a model whose linear layers multiply in int16."""

    name = "cpu-int16"


def tune_for_cpu(model: Any, family: Family) -> Kernels | None:
    """Put the kernels into the model's linear layers and vision blocks. None where they can't or shouldn't run."""
    settings = family.settings
    user_chose_otherwise = settings.attention != "auto" or settings.device_map or settings.quantize
    if model.device.type != "cpu" or user_chose_otherwise or not isinstance(family, SmolVLM):
        return None
    keep_freed_memory()

    if settings.int16 and settings.dtype == "auto" and model.dtype == torch.float32 and avx2.library():
        return _use_int16(model)

    vision = family.config.vision_config
    vision_heads_fit = vision.hidden_size == TILE * vision.num_attention_heads
    if model.dtype == torch.bfloat16 and fits_fused_block(family.config.text_config) and vision_heads_fit and library():
        return _use_avx512(model, family)
    return None


def _use_int16(model: Any) -> Kernels:
    replace_linears(model, avx2.Int16Linear, avx2.PANEL)
    convolution = model.model.vision_model.embeddings.patch_embedding
    convolution.forward = patch_embedding(convolution, packed=False)
    return Int16Kernels()


def _use_avx512(model: Any, family: Family) -> Kernels:
    if family.config.vision_config.hidden_act == "gelu_pytorch_tanh":
        for block in family.vision_blocks(model):
            block.get_submodule("mlp.activation_fn").forward = gelu_tanh

    has_amx = cpu_has_amx()
    convolution = model.model.vision_model.embeddings.patch_embedding
    if convolution.weight[0].numel() % PANEL == 0:
        convolution.forward = patch_embedding(convolution, packed=not has_amx)
    if has_amx:
        return PointwiseKernels()

    # The vision blocks are Hugging Face's, so they reach the attention kernel through its registry.
    AttentionInterface.register("s3t_cpu", for_transformers)
    AttentionMaskInterface.register("s3t_cpu", sdpa_mask)  # without it, transformers would build no mask at all
    model.set_attn_implementation("s3t_cpu")
    replace_linears(model, PackedLinear, PANEL)
    return CpuKernels()

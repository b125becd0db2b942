"""Decoder blocks that differ from Llama's, one file for each kind.

To add one, subclass `Block`, override the parts that differ, and list it below. When a model is loaded, its logits
are compared with those of these blocks, and it takes the general path if they disagree.
"""

from torch import nn

from s3t.engine.block import Block
from s3t.engine.blocks.experts import ExpertsBlock
from s3t.engine.blocks.gemma import GemmaBlock
from s3t.engine.blocks.glm import GlmBlock
from s3t.engine.blocks.qwen3_5 import GatedAttentionBlock, RecurrentBlock

# By the name of Hugging Face's class
BLOCK_TYPES: dict[str, type[Block]] = {
    "Gemma4TextDecoderLayer": GemmaBlock,
    "Gemma4UnifiedTextDecoderLayer": GemmaBlock,
    "Glm4vTextDecoderLayer": GlmBlock,
    "Glm4vMoeTextDecoderLayer": ExpertsBlock,
    "Qwen3VLMoeTextDecoderLayer": ExpertsBlock,
    "Qwen3_5DecoderLayer": GatedAttentionBlock,
    "Qwen3_5MoeDecoderLayer": GatedAttentionBlock,
}


def special_block_type(hf_block: nn.Module) -> type[Block] | None:
    """The subclass that runs this block. None for Llama's kind, and for a kind that isn't known."""
    block_type = BLOCK_TYPES.get(type(hf_block).__name__)
    if block_type and hasattr(hf_block, "linear_attn"):  # Qwen3.5 has one class for both of its kinds
        return RecurrentBlock
    return block_type

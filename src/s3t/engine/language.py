"""A model's language side as the engine runs it: embeddings, RoPE, blocks and logits."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor

from s3t.backbones.family import Family
from s3t.engine.block import Block, Rope
from s3t.engine.blocks import special_block_type
from s3t.engine.blocks.gemma import PerLayerInputs
from s3t.engine.blocks.qwen3_5 import RecurrentBlock
from s3t.engine.devices import device_of, to_device
from s3t.engine.dropout import TokenIndices
from s3t.engine.lora import Lora, LoraLinear


class LanguageModel:
    """The engine's blocks over the weights of Hugging Face's model, which are shared and not copied."""

    def __init__(self, model: Any, family: Family, llama_block_type: type[Block] = Block) -> None:
        path_of = {module: path for path, module in model.named_modules()}
        hf_language = family.language_model(model)

        self.embeddings = model.get_input_embeddings()
        self.device = device_of(self.embeddings)
        self.dtype = model.dtype
        self.first_position = family.first_position()
        self._per_layer_inputs: PerLayerInputs | None = None
        if hasattr(hf_language, "embed_tokens_per_layer"):
            self._per_layer_inputs = PerLayerInputs(hf_language, path_of[hf_language])

        self.blocks: list[Block] = []
        for hf_block, rotary in zip(family.language_blocks(model), family.rotary_embeddings(model), strict=True):
            block_type = special_block_type(hf_block) or llama_block_type
            self.blocks.append(block_type(hf_block, path_of[hf_block], rotary))
        self._depth_in_full_model = {block: depth for depth, block in enumerate(self.blocks)}  # see `abridged`

        self.norm = hf_language.norm
        self.head = LoraLinear(model.get_output_embeddings())
        self.head_path = path_of[model.get_output_embeddings()]
        self.softcap: float | None = getattr(model.config.get_text_config(), "final_logit_softcapping", None)

    def adaptable_paths(self) -> set[str]:
        """The layers whose LoRA deltas are applied here. Any others belong to the vision side."""
        paths = {self.head_path}
        if self._per_layer_inputs:
            paths.add(self._per_layer_inputs.path)
        for block in self.blocks:
            paths.update(block.paths.values())
        return paths

    @property
    def recurrent_blocks(self) -> list[RecurrentBlock]:
        return [block for block in self.blocks if isinstance(block, RecurrentBlock)]

    def cache_indices(self) -> list[int]:
        """For each block, the index of its layer in a KV cache, or for a recurrent block that of its state."""
        indices = []
        kv_layers = 0
        recurrent_layers = 0
        latest_by_window = {}
        for block in self.blocks:
            if isinstance(block, RecurrentBlock):
                indices.append(recurrent_layers)
                recurrent_layers += 1
                continue
            if not block.shares_kv:
                latest_by_window[block.window] = kv_layers
                kv_layers += 1
            indices.append(latest_by_window[block.window])
        return indices

    def embed(self, token_ids: Tensor) -> Tensor:
        embeddings: Tensor = self.embeddings(to_device(token_ids, self.device))
        return embeddings

    def layer_inputs(
        self, token_ids: Tensor, embeddings: Tensor, token_indices: TokenIndices, lora: Lora
    ) -> Sequence[Tensor | None]:
        """Each block's `layer_input`. Only the smaller Gemmas have any."""
        if self._per_layer_inputs is None:
            return [None] * len(self.blocks)
        delta = lora.deltas.get(self._per_layer_inputs.path)
        by_depth = self._per_layer_inputs(to_device(token_ids, self.device), embeddings, token_indices, delta).unbind()
        return [by_depth[self._depth_in_full_model[block]].to(block.device) for block in self.blocks]

    def rope(self, position_runs: Sequence[Tensor]) -> dict[Hashable, Rope]:
        """RoPE at these runs of position ids, laid end to end, for each `rope_source` among the blocks."""
        # A video's ids may have a time, a row and a column, where a text's have one axis.
        axes = torch.broadcast_shapes(*(run.shape[:-1] for run in position_runs))
        position_ids = to_device(torch.cat([run.expand(*axes, -1) for run in position_runs], -1), self.device)
        like = torch.empty(0, dtype=self.dtype, device=self.device)  # Hugging Face reads its dtype and device

        ropes: dict[Hashable, Rope] = {}
        for rotary_embedding, device in dict.fromkeys(block.rope_source for block in self.blocks):
            cos, sin = rotary_embedding(like, position_ids)  # 1 × tokens × rotary_dim
            ropes[rotary_embedding, device] = Rope(cos[0].to(device).contiguous(), sin[0].to(device).contiguous())
        return ropes

    def logits(self, hidden: Tensor, lora: Lora) -> Tensor:
        """From the last block's output to tokens × vocabulary."""
        logits: Tensor = self.head(self.norm(hidden), lora.deltas.get(self.head_path))
        if self.softcap:
            logits = self.softcap * (logits / self.softcap).tanh()
        return logits.to(self.device)

    def abridged(self) -> Self:
        """The same model with only the first block of each kind and the last, for checks that need not run them all."""
        kinds = [(type(block), block.window, block.shares_kv) for block in self.blocks]
        first_of_each_kind = {kinds.index(kind) for kind in kinds}
        depths = sorted(first_of_each_kind | {len(kinds) - 1})

        short = copy(self)
        short.blocks = [self.blocks[depth] for depth in depths]
        return short

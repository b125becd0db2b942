"""A model's language side, as the engine runs it: embeddings, rotary angles, blocks and logits."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor

from s3t.backbones.family import Family
from s3t.engine.block import Angles, Block
from s3t.engine.blocks import variant_for
from s3t.engine.blocks.gemma import LayerInputs
from s3t.engine.blocks.qwen3_5 import RecurrentBlock
from s3t.engine.devices import device_of, to_device
from s3t.engine.dropout import Positions
from s3t.engine.lora import Group, Lora, LoraLinear, Updates, joined_name


class LanguageModel:
    """It shares every weight with transformers' model, which stays as it was."""

    def __init__(self, model: Any, family: Family, block_type: type[Block] = Block) -> None:
        stock, paths = family.language_blocks(model), {module: path for path, module in model.named_modules()}
        self.blocks = [(variant_for(block) or block_type)(block) for block in stock]
        self.depths = {block: depth for depth, block in enumerate(self.blocks)}
        self.rotaries = family.rotary_embeddings(model)
        language = family.language_model(model)
        self.embeddings, self.norm = model.get_input_embeddings(), language.norm
        has_layer_inputs = hasattr(language, "embed_tokens_per_layer")
        self._layer_inputs = LayerInputs(language, paths[language]) if has_layer_inputs else None
        self.softcap: float | None = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        self.head, self.head_path = LoraLinear(model.get_output_embeddings()), paths[model.get_output_embeddings()]
        self.device, self.dtype = device_of(self.embeddings), model.dtype
        self.first_position = family.first_position()
        self.paths = [
            {name: f"{paths[theirs]}.{path}" for name, path in ours.paths.items()}
            for ours, theirs in zip(self.blocks, stock, strict=True)
        ]
        """Of each block's projections in the model, by their short names."""
        self.joins: list[Group] = []
        """The paths of each group of projections that can run as one layer."""

    def join_projections(self) -> None:
        """Let projections that share an input run as one, under a `Lora` that is made with `joins`."""
        for block, paths in zip(self.blocks, self.paths, strict=True):
            for group in block.join_projections():
                self.joins.append(tuple(paths[name] for name in group))
                paths[joined_name(group)] = joined_name(self.joins[-1])

    def adaptable(self) -> set[str]:
        """The paths of the layers whose updates are applied here. Any others belong to the vision side."""
        outside = [self.head_path, *([self._layer_inputs.path] if self._layer_inputs else [])]
        return {*outside, *(path for block in self.paths for path in block.values())}

    @property
    def recurrent_blocks(self) -> list[RecurrentBlock]:
        """Those that keep a state, and no keys and values."""
        return [block for block in self.blocks if isinstance(block, RecurrentBlock)]

    def places(self) -> list[int]:
        """For each block, where its keys and values, or else its state, are among all that a pass leaves."""
        places, latest, count, recurrent = [], {}, 0, self.recurrent_blocks
        for block in self.blocks:
            if block not in recurrent and not block.borrows_keys:
                latest[block.window], count = count, count + 1
            places.append(recurrent.index(block) if block in recurrent else latest[block.window])
        return places

    def updates(self, lora: Lora) -> list[Updates]:
        """For each block."""
        return [
            {name: lora.updates[path] for name, path in each.items() if path in lora.updates} for each in self.paths
        ]

    def embed(self, tokens: Tensor) -> Tensor:
        """Text tokens, wherever they are now."""
        embedded: Tensor = self.embeddings(to_device(tokens, self.device))
        return embedded

    def layer_inputs(self, tokens: Tensor, embeddings: Tensor, positions: Positions, lora: Lora) -> list[list[Tensor]]:
        """For each block, what its `finish` takes besides. Most models have nothing."""
        if not (make := self._layer_inputs):
            return [[] for _ in self.blocks]
        inputs = make(to_device(tokens, self.device), embeddings, positions, lora.updates.get(make.path)).unbind()
        return [[inputs[self.depths[block]].to(block.device)] for block in self.blocks]

    def angles(self, position_ids: Sequence[Tensor]) -> list[Angles]:
        """For each block, with the runs of positions laid end to end. Blocks with one rotary embedding share them."""
        shape = torch.broadcast_shapes(*(each.shape[:-1] for each in position_ids))  # text may lack a video's axes
        joined = to_device(torch.cat([each.expand(*shape, -1) for each in position_ids], -1), self.device)
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        places = [(rotary, block.device) for rotary, block in zip(self.rotaries, self.blocks, strict=True)]
        found = {}
        for rotary, device in dict.fromkeys(places):
            cos, sin = rotary(like, joined)
            found[rotary, device] = cos[0].to(device).contiguous(), sin[0].to(device).contiguous()
        return [found[place] for place in places]

    def logits(self, hidden: Tensor, lora: Lora) -> Tensor:
        """From the last block's output."""
        logits: Tensor = self.head(self.norm(hidden), lora.updates.get(self.head_path))
        return (self.softcap * (logits / self.softcap).tanh() if self.softcap else logits).to(self.device)

    def abridged(self) -> Self:
        """The same model with the first block of each kind and the last, for checks that need not run them all."""
        kinds = [(type(block), block.window, block.borrows_keys) for block in self.blocks]
        short, kept = copy(self), sorted({*map(kinds.index, kinds), len(kinds) - 1})
        for name in ("blocks", "rotaries", "paths"):
            setattr(short, name, [getattr(self, name)[depth] for depth in kept])
        return short

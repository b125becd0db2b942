"""A Llama-style decoder block over a model's own layers, cut in two around its attention.

Each half works on any rows, whichever sequences they belong to, and takes its LoRA as an argument. So one compiled
copy of it serves every layer, length and role. `blocks/` has the variants that other families need.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from s3t.engine.devices import device_of
from s3t.engine.dropout import Positions
from s3t.engine.joining import can_be_joined, join
from s3t.engine.lora import Group, LoraLinear, Updates, joined_name

Angles = tuple[Tensor, Tensor]
"""The rotary cosines and sines: tokens × the part of a head's width that turns."""

QKV = ("q_proj", "k_proj", "v_proj")
GATE_UP = ("gate_proj", "up_proj")


class Block(nn.Module):
    """`updates` go by the linear layers' short names, such as `q_proj`. Hidden states are tokens × width."""

    window: int | None = None
    """How many tokens a query sees, itself included, if not all."""
    borrows_keys = False
    """Whether it attends to the keys and values of the last block before it that has its `window`."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        linears = {path: layer for path, layer in stock.named_modules() if isinstance(layer, nn.Linear)}
        self.paths = {path.rpartition(".")[2]: path for path in linears}
        """Of its linear layers within the stock block, by their short names."""
        self.linears = nn.ModuleDict({name: LoraLinear(linears[path]) for name, path in self.paths.items()})
        self.attention_norm, self.mlp_norm = stock.input_layernorm, stock.post_attention_layernorm
        self.norm_after: bool = getattr(stock, "norm_after", False)
        self.device = device_of(stock)
        self.take_attention(stock)
        self.take_feed_forward(stock)

    def shared_inputs(self) -> list[Group]:
        """The groups of linear layers that it passes to `together`."""
        return [QKV, GATE_UP]

    def join_projections(self) -> list[Group]:
        """Add a wide layer for each of `shared_inputs` that can have one, and return those groups."""
        joined = []
        for group in self.shared_inputs():
            layers: list[Any] = [self.linears[name].base for name in group if name in self.linears]
            if len(layers) == len(group) and can_be_joined(layers):
                self.linears[joined_name(group)] = LoraLinear(join(layers))
                joined.append(group)
        return joined

    def take_attention(self, stock: Any) -> None:
        """Keep what the attention needs besides its linear layers."""
        attention = stock.self_attn
        self.q_norm: Any = getattr(attention, "q_norm", None)
        self.k_norm: Any = getattr(attention, "k_norm", None)
        self.head_width: int = attention.head_dim
        self.group: int = getattr(attention, "num_key_value_groups", 1)
        """Query heads for each head of keys."""
        self.scale: float = attention.scaling

    def take_feed_forward(self, stock: Any) -> None:
        """The same for the feed-forward."""
        self.activation: Any = stock.mlp.act_fn

    def project(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, positions: Positions, updates: Updates
    ) -> tuple[Tensor, ...]:
        """Queries, keys and values, each tokens × heads × head width. Anything after them is carried to `finish`."""
        queries, keys, values = self.heads("qkv", hidden, positions, updates)
        return self.rotate(queries, cos, sin), self.rotate(keys, cos, sin), values

    def finish(
        self, hidden: Tensor, attended: Tensor, positions: Positions, updates: Updates, *carried: Tensor
    ) -> Tensor:
        """The block's output, from its input and its attention's."""
        mixed = self.attention_output(attended, positions, updates, *carried)
        hidden = hidden + (self.normalize(self.attention_norm, mixed) if self.norm_after else mixed)
        inputs = hidden if self.norm_after else self.normalize(self.mlp_norm, hidden)
        fed = self.feed_forward(inputs, positions, updates)
        return hidden + (self.normalize(self.mlp_norm, fed) if self.norm_after else fed)

    def heads(self, kinds: str, hidden: Tensor, positions: Positions, updates: Updates) -> list[Tensor]:
        """The projections named by the letters of `kinds`, split into heads and not yet rotated."""
        inputs = hidden if self.norm_after else self.normalize(self.attention_norm, hidden)
        outputs = self.together(tuple(f"{kind}_proj" for kind in kinds), inputs, positions, updates)
        return [self.as_heads(kind, output) for kind, output in zip(kinds, outputs, strict=True)]

    def as_heads(self, kind: str, output: Tensor) -> Tensor:
        """The output of the projection "q", "k" or "v", after its norm if it has one: tokens × heads × head width."""
        if (norm := {"q": self.q_norm, "k": self.k_norm}.get(kind)) is not None:  # over each head, or over all
            output = norm(torch.unflatten(output, -1, (-1, norm.weight.shape[0]))).flatten(-2)
        # A view of a wide layer's output would keep all of it alive in the KV cache.
        return torch.unflatten(output, -1, (-1, self.head_width)).contiguous()

    def carried(self, hidden: Tensor, positions: Positions, updates: Updates) -> list[Tensor]:
        """What `project` would carry to `finish`, without the rest."""
        return []

    def attention_output(self, attended: Tensor, positions: Positions, updates: Updates, *carried: Tensor) -> Tensor:
        """From the heads back to the model's width."""
        return self.linear("o_proj", attended, positions, updates)

    def feed_forward(self, inputs: Tensor, positions: Positions, updates: Updates) -> Tensor:
        """Without its norm and its residual."""
        gate, up = self.together(GATE_UP, inputs, positions, updates)
        return self.linear("down_proj", self.gated(gate, up), positions, updates)

    def normalize(self, norm: nn.Module, hidden: Tensor) -> Tensor:
        """This and the next two are the pointwise work, which a subclass may fuse."""
        normalized: Tensor = norm(hidden)
        return normalized

    def rotate(self, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Rotary position embedding."""
        return self.rotated(heads, cos[:, None], sin[:, None])

    def gated(self, gate: Tensor, up: Tensor) -> Tensor:
        """The feed-forward's activation, such as SwiGLU."""
        activated: Tensor = self.activation(gate)
        return activated * up

    def rotated(self, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """The angles broadcast against `heads`, and may be narrower than a head."""
        if (width := cos.shape[-1]) < heads.shape[-1]:
            return torch.cat([self.rotated(heads[..., :width], cos, sin), heads[..., width:]], -1)
        return heads * cos + self.quarter_turn(heads) * sin

    def quarter_turn(self, heads: Tensor) -> Tensor:
        """Each pair of coordinates, turned. A pair has one in each half of the head."""
        first, second = heads.chunk(2, -1)
        return torch.cat([-second, first], -1)

    def linear(self, name: str, inputs: Tensor, positions: Positions, updates: Updates) -> Tensor:
        """One of the block's linear layers, with its update if it has one."""
        output: Tensor = self.linears[name](inputs, updates.get(name), positions)
        return output

    def together(self, group: Group, inputs: Tensor, positions: Positions, updates: Updates) -> Sequence[Tensor]:
        """Several linear layers on one input. They run as one wide layer if they have one update between them."""
        wide = joined_name(group)
        if wide not in updates:
            return [self.linear(name, inputs, positions, updates) for name in group]
        sizes = [cast(nn.Linear, self.linears[name].base).out_features for name in group]
        return torch.split(self.linear(wide, inputs, positions, updates), sizes, -1)

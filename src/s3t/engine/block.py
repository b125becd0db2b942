"""A Llama-style decoder block over the layers of Hugging Face's, cut in two around its attention.

    before_attention:  norm, the q, k and v projections, RoPE
    (the caller attends, since only it knows the sequences and their KV caches)
    after_attention:   the output projection, residual, norm, MLP, residual

Each half works on any rows, whichever sequences they belong to, and takes its LoRA as an argument. So one compiled
copy of it serves every layer, length and role. `blocks/` has the subclasses that other families need.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from s3t.engine.devices import device_of
from s3t.engine.dropout import TokenIndices
from s3t.engine.lora import LayerGroup, Lora, LoraDeltas, LoraLinear, joined_name

QKV = ("q_proj", "k_proj", "v_proj")
GATE_UP = ("gate_proj", "up_proj")


class Rope(NamedTuple):
    """RoPE's cosines and sines, each tokens × rotary_dim. That may be less than head_dim."""

    cos: Tensor
    sin: Tensor


class BlockLora(NamedTuple):
    """The adapter's part in one call of a block."""

    deltas: LoraDeltas
    """The deltas by their linear layers' short names, such as `q_proj`."""
    token_indices: TokenIndices
    """The rows' indices, which choose the dropout masks."""


class BlockInputs(NamedTuple):
    """What both halves of a block take."""

    hidden: Tensor
    rope: Rope
    lora: BlockLora
    layer_input: Tensor | None
    """An embedding for this layer alone. Only the smaller Gemmas have one."""


class AttentionInputs(NamedTuple):
    """What the first half of a block makes. Queries, keys and values are tokens × heads × head_dim."""

    queries: Tensor
    keys: Tensor | None
    """Keys and values are None in a block that makes none of its own."""
    values: Tensor | None
    gate: Tensor | None
    """A gate on the attention's output, which the caller hands on to `after_attention`."""


class Block(nn.Module):
    """One decoder layer. Hidden states are tokens × hidden_size."""

    window: int | None = None
    """With a sliding window, how many tokens a query sees, itself included."""
    shares_kv = False
    """Whether it attends to the keys and values of the last block before it that has its `window`."""

    def __init__(self, hf_block: Any, path: str, rotary_embedding: Callable[..., Any]) -> None:
        super().__init__()
        self.device = device_of(hf_block)
        self.rope_source = (rotary_embedding, self.device)
        """Blocks with the same source share one `Rope`."""
        self.linears = nn.ModuleDict()
        self.paths: dict[str, str] = {}
        """Each linear layer's path in the model, by its short name."""
        for layer_path, layer in hf_block.named_modules(prefix=path):
            if isinstance(layer, nn.Linear):
                name = layer_path.rpartition(".")[2]
                self.linears[name] = LoraLinear(layer)
                self.paths[name] = layer_path
        self.attention_norm = hf_block.input_layernorm
        self.mlp_norm = hf_block.post_attention_layernorm
        self.is_post_norm: bool = getattr(hf_block, "norm_after", False)
        self.init_attention(hf_block)
        self.init_mlp(hf_block)

    def init_attention(self, hf_block: Any) -> None:
        """Take what the attention needs besides its linear layers."""
        attention = hf_block.self_attn
        self.q_norm: Any = getattr(attention, "q_norm", None)
        self.k_norm: Any = getattr(attention, "k_norm", None)
        self.head_dim: int = attention.head_dim
        self.queries_per_kv: int = getattr(attention, "num_key_value_groups", 1)
        self.scale: float = attention.scaling

    def init_mlp(self, hf_block: Any) -> None:
        """Take what the MLP needs besides its linear layers."""
        self.activation: Any = hf_block.mlp.act_fn

    # The two halves

    def before_attention(self, inputs: BlockInputs) -> AttentionInputs:
        hidden, rope, lora, _ = inputs
        normed = hidden if self.is_post_norm else self.normalize(self.attention_norm, hidden)
        queries, keys, values = self.project_together(QKV, normed, lora)
        queries = self.split_heads(queries, self.q_norm)
        keys = self.split_heads(keys, self.k_norm)
        values = self.split_heads(values)
        return AttentionInputs(self.apply_rope(queries, rope), self.apply_rope(keys, rope), values, None)

    def after_attention(self, inputs: BlockInputs, attended: Tensor, gate: Tensor | None) -> Tensor:
        """The block's output, from its inputs and its attention's output, which is tokens × (heads × head_dim)."""
        hidden, lora = inputs.hidden, inputs.lora
        attention_output = self.attention_output(attended, lora, gate)
        if self.is_post_norm:
            hidden = hidden + self.normalize(self.attention_norm, attention_output)
            return hidden + self.normalize(self.mlp_norm, self.mlp(hidden, lora))
        hidden = hidden + attention_output
        return hidden + self.mlp(self.normalize(self.mlp_norm, hidden), lora)

    # Their parts, which subclasses replace

    def split_heads(self, projected: Tensor, norm: Any = None) -> Tensor:
        """From tokens × (heads × head_dim) to tokens × heads × head_dim, through a QK norm if there is one."""
        if norm is not None:
            norm_size = norm.weight.shape[0]  # one head's, or all the heads'
            projected = norm(torch.unflatten(projected, -1, (-1, norm_size))).flatten(-2)
        # A view of a joined layer's output would keep all of it alive in the KV cache.
        return torch.unflatten(projected, -1, (-1, self.head_dim)).contiguous()

    def attention_output(self, attended: Tensor, lora: BlockLora, gate: Tensor | None) -> Tensor:
        return self.project("o_proj", attended, lora)

    def mlp(self, inputs: Tensor, lora: BlockLora) -> Tensor:
        gate, up = self.project_together(GATE_UP, inputs, lora)
        return self.project("down_proj", self.gated_activation(gate, up), lora)

    def normalize(self, norm: nn.Module, hidden: Tensor) -> Tensor:
        normalized: Tensor = norm(hidden)
        return normalized

    def gated_activation(self, gate: Tensor, up: Tensor) -> Tensor:
        activated: Tensor = self.activation(gate)
        return activated * up

    def apply_rope(self, heads: Tensor, rope: Rope) -> Tensor:
        cos = rope.cos[:, None]  # the same for every head
        sin = rope.sin[:, None]
        rotary_dim = cos.shape[-1]
        if rotary_dim == heads.shape[-1]:
            return heads * cos + self.rotate_half(heads) * sin
        rotary = heads[..., :rotary_dim]
        rotated = rotary * cos + self.rotate_half(rotary) * sin
        return torch.cat([rotated, heads[..., rotary_dim:]], -1)

    def rotate_half(self, heads: Tensor) -> Tensor:
        """Turn each pair of coordinates by 90°. A pair has one in each half of the head."""
        first, second = heads.chunk(2, -1)
        return torch.cat([-second, first], -1)

    # Linear layers

    def deltas(self, lora: Lora) -> LoraDeltas:
        """This block's LoRA deltas, by their layers' short names."""
        return {name: lora.deltas[path] for name, path in self.paths.items() if path in lora.deltas}

    def project(self, name: str, inputs: Tensor, lora: BlockLora) -> Tensor:
        """Run one of the block's linear layers, with its LoRA delta if it has one."""
        output: Tensor = self.linears[name](inputs, lora.deltas.get(name), lora.token_indices)
        return output

    def project_together(self, names: LayerGroup, inputs: Tensor, lora: BlockLora) -> Sequence[Tensor]:
        """Run several linear layers on one input. They run as one joined layer if the LoRA has a delta for that."""
        joined = joined_name(names)
        if joined not in lora.deltas:
            return [self.project(name, inputs, lora) for name in names]
        sizes = [cast(nn.Linear, self.linears[name].base).out_features for name in names]
        return torch.split(self.project(joined, inputs, lora), sizes, -1)

    def joinable_groups(self) -> list[LayerGroup]:
        """The groups of linear layers that this block passes to `project_together`."""
        return [QKV, GATE_UP]

    def join_projections(self) -> list[LayerGroup]:
        """Add a joined layer for each of `joinable_groups` that can have one, and return those groups' paths."""
        joined = []
        for names in self.joinable_groups():
            layers: list[Any] = [self.linears[name].base for name in names if name in self.linears]
            if len(layers) == len(names) and _can_be_joined(layers):
                paths = tuple(self.paths[name] for name in names)
                self.linears[joined_name(names)] = LoraLinear(_join(layers))
                self.paths[joined_name(names)] = joined_name(paths)
                joined.append(paths)
        return joined


def _can_be_joined(layers: Sequence[nn.Module]) -> bool:
    # Quantized and packed layers are subclasses, whose weights aren't plain matrices.
    if len(layers) < 2 or any(type(layer) is not nn.Linear for layer in layers):
        return False
    has_bias = [layer.bias is not None for layer in layers]
    return all(has_bias) or not any(has_bias)


@torch.no_grad()
def _join(layers: Sequence[nn.Linear]) -> nn.Linear:
    """A layer whose output is theirs side by side. Their weights become views of its own, so no memory is added."""
    sizes = [layer.out_features for layer in layers]
    has_bias = layers[0].bias is not None
    joined = nn.Linear(layers[0].in_features, sum(sizes), has_bias, device="meta")
    parameter_names = ["weight", "bias"] if has_bias else ["weight"]
    for name in parameter_names:
        parts = [layer.get_parameter(name) for layer in layers]
        whole = torch.cat([part.data for part in parts])
        setattr(joined, name, nn.Parameter(whole, requires_grad=False))
        for part, rows in zip(parts, whole.split(sizes), strict=True):
            part.data = rows
    return joined

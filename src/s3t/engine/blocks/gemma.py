"""Gemma 4's block, and the small input that its models of 2B and 4B give each layer."""

from typing import Any

import torch
from torch import Tensor, nn

from s3t.engine.block import GATE_UP, QKV, Block
from s3t.engine.dropout import Positions
from s3t.engine.lora import Group, LoraLinear, Update, Updates


class GemmaBlock(Block):
    """Most see a sliding window, and the later ones may have no keys of their own."""

    def take_attention(self, stock: Any) -> None:
        """Values are normalized as well."""
        super().take_attention(stock)
        self.window, self.borrows_keys = stock.self_attn.sliding_window, stock.self_attn.is_kv_shared_layer
        self.v_norm: Any = getattr(stock.self_attn, "v_norm", None)
        self.projections = QKV[:1] if self.borrows_keys else tuple(name for name in QKV if name in self.linears)

    def shared_inputs(self) -> list[Group]:
        """The attention may have just one or two projections."""
        return [self.projections, GATE_UP]

    def take_feed_forward(self, stock: Any) -> None:
        """Experts, where there are any, work beside the dense feed-forward and not in its place."""
        super().take_feed_forward(stock)
        self.norms = nn.ModuleDict({name: each for name, each in stock.named_children() if "norm" in name})
        self.router: Any = getattr(stock, "router", None)
        self.experts = getattr(stock, "experts", None)
        self.output_scale = stock.layer_scalar

    def project(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, positions: Positions, updates: Updates
    ) -> tuple[Tensor, ...]:
        """Only the queries, if it borrows its keys. Without a `v_proj`, keys and values come from one projection."""
        outputs = self.together(self.projections, self.attention_norm(hidden), positions, updates)
        heads = [torch.unflatten(output, -1, (-1, self.head_width)) for output in outputs]
        queries = self.rotate(self.q_norm(heads[0]), cos, sin)
        if self.borrows_keys:
            return (queries,)
        keys, values = heads[1], heads[-1]
        return queries, self.rotate(self.k_norm(keys), cos, sin), self.v_norm(values)

    def finish(
        self, hidden: Tensor, attended: Tensor, positions: Positions, updates: Updates, *carried: Tensor
    ) -> Tensor:
        """`carried` is this layer's share of the `LayerInputs`, if the model has them."""
        norms = self.norms
        hidden = hidden + norms["post_attention_layernorm"](self.attention_output(attended, positions, updates))
        fed = self.feed_forward(norms["pre_feedforward_layernorm"](hidden), positions, updates)
        if self.experts is not None:
            weights, chosen = self._route(hidden, positions, updates)
            routed = self.experts(norms["pre_feedforward_layernorm_2"](hidden), chosen, weights)
            fed = norms["post_feedforward_layernorm_1"](fed) + norms["post_feedforward_layernorm_2"](routed)
        hidden = hidden + norms["post_feedforward_layernorm"](fed)
        if carried:
            gated = self.gated(self.linear("per_layer_input_gate", hidden, positions, updates), carried[0])
            added = self.linear("per_layer_projection", gated, positions, updates)
            hidden = hidden + norms["post_per_layer_input_norm"](added)
        output: Tensor = hidden * self.output_scale
        return output

    def _route(self, hidden: Tensor, positions: Positions, updates: Updates) -> tuple[Tensor, Tensor]:
        router = self.router
        scores = self.linear("proj", router.norm(hidden) * router.scale * router.scalar_root_size, positions, updates)
        best, chosen = scores.topk(router.config.top_k_experts)
        return best.softmax(-1, dtype=torch.float32) * router.per_expert_scale[chosen], chosen


class LayerInputs:
    """A vector for each token and layer, made from the token's id and from its embedding."""

    def __init__(self, language: Any, path: str) -> None:
        self.language, self.path = language, f"{path}.per_layer_model_projection"
        self.projection = LoraLinear(language.per_layer_model_projection)

    def __call__(self, tokens: Tensor, embeddings: Tensor, positions: Positions, update: Update | None) -> Tensor:
        """Layers × tokens × width."""
        language, shape = self.language, (-1, self.language.hidden_size_per_layer_input)
        projected = self.projection(embeddings, update, positions) * language.per_layer_model_projection_scale
        normalized = language.per_layer_projection_norm(projected.unflatten(-1, shape))
        own = language.embed_tokens_per_layer(tokens).unflatten(-1, shape).to(normalized.device)
        inputs: Tensor = (normalized + own) * language.per_layer_input_scale
        return inputs.transpose(0, 1).contiguous()

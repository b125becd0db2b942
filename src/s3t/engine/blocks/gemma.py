"""Gemma 4's block, and the per-layer inputs of its 2B and 4B models."""

from typing import Any

import torch
from torch import Tensor, nn

from s3t.engine.block import GATE_UP, QKV, AttentionInputs, Block, BlockInputs, BlockLora
from s3t.engine.dropout import TokenIndices
from s3t.engine.lora import LayerGroup, LoraDelta, LoraLinear


class GemmaBlock(Block):
    """Most of these blocks have a sliding window, and the later ones may share an earlier one's keys and values."""

    def init_attention(self, hf_block: Any) -> None:
        super().init_attention(hf_block)
        attention = hf_block.self_attn
        self.window = attention.sliding_window
        self.shares_kv = attention.is_kv_shared_layer
        self.v_norm: Any = getattr(attention, "v_norm", None)
        self.attention_projections: LayerGroup = ("q_proj",)
        if not self.shares_kv:
            self.attention_projections = tuple(name for name in QKV if name in self.linears)

    def init_mlp(self, hf_block: Any) -> None:
        super().init_mlp(hf_block)
        self.norms = nn.ModuleDict({name: module for name, module in hf_block.named_children() if "norm" in name})
        self.router: Any = getattr(hf_block, "router", None)
        self.experts = getattr(hf_block, "experts", None)
        self.output_scale = hf_block.layer_scalar

    def joinable_groups(self) -> list[LayerGroup]:
        return [self.attention_projections, GATE_UP]

    def before_attention(self, inputs: BlockInputs) -> AttentionInputs:
        projected = self.project_together(self.attention_projections, self.attention_norm(inputs.hidden), inputs.lora)
        heads = [torch.unflatten(output, -1, (-1, self.head_dim)) for output in projected]
        queries = self.apply_rope(self.q_norm(heads[0]), inputs.rope)
        if self.shares_kv:
            return AttentionInputs(queries, None, None, None)
        keys = self.apply_rope(self.k_norm(heads[1]), inputs.rope)
        values = self.v_norm(heads[-1])  # without a `v_proj`, they come from the keys' projection
        return AttentionInputs(queries, keys, values, None)

    def after_attention(self, inputs: BlockInputs, attended: Tensor, gate: Tensor | None) -> Tensor:
        hidden, lora, layer_input = inputs.hidden, inputs.lora, inputs.layer_input
        norms = self.norms
        hidden = hidden + norms["post_attention_layernorm"](self.attention_output(attended, lora, gate))

        mlp_output = self.mlp(norms["pre_feedforward_layernorm"](hidden), lora)
        if self.experts is not None:  # they work beside the dense MLP, and not in its place
            expert_weights, expert_indices = self._route(hidden, lora)
            routed = self.experts(norms["pre_feedforward_layernorm_2"](hidden), expert_indices, expert_weights)
            mlp_output = norms["post_feedforward_layernorm_1"](mlp_output)
            mlp_output = mlp_output + norms["post_feedforward_layernorm_2"](routed)
        hidden = hidden + norms["post_feedforward_layernorm"](mlp_output)

        if layer_input is not None:
            gated = self.gated_activation(self.project("per_layer_input_gate", hidden, lora), layer_input)
            projected = self.project("per_layer_projection", gated, lora)
            hidden = hidden + norms["post_per_layer_input_norm"](projected)

        output: Tensor = hidden * self.output_scale
        return output

    def _route(self, hidden: Tensor, lora: BlockLora) -> tuple[Tensor, Tensor]:
        """The weights and the indices of each token's experts, both tokens × top_k."""
        router = self.router
        scores = self.project("proj", router.norm(hidden) * router.scale * router.scalar_root_size, lora)
        top_scores, indices = scores.topk(router.config.top_k_experts)
        weights = top_scores.softmax(-1, dtype=torch.float32) * router.per_expert_scale[indices]
        return weights, indices


class PerLayerInputs:
    """A small vector for each token and layer, made from the token's id and from its embedding."""

    def __init__(self, hf_language: Any, language_path: str) -> None:
        self.hf_language = hf_language
        self.path = f"{language_path}.per_layer_model_projection"
        self.projection = LoraLinear(hf_language.per_layer_model_projection)

    def __call__(
        self, token_ids: Tensor, embeddings: Tensor, token_indices: TokenIndices, delta: LoraDelta | None
    ) -> Tensor:
        """Returns layers × tokens × hidden_size_per_layer_input."""
        language = self.hf_language
        by_layer = (-1, language.hidden_size_per_layer_input)
        projected = self.projection(embeddings, delta, token_indices) * language.per_layer_model_projection_scale
        from_embeddings = language.per_layer_projection_norm(projected.unflatten(-1, by_layer))
        from_ids = language.embed_tokens_per_layer(token_ids).unflatten(-1, by_layer).to(from_embeddings.device)
        inputs: Tensor = (from_embeddings + from_ids) * language.per_layer_input_scale
        return inputs.transpose(0, 1).contiguous()

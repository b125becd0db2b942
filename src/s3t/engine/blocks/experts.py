"""A block whose MLP may be a mixture of experts."""

from typing import Any

from torch import Tensor

from s3t.engine.block import Block, BlockLora


class ExpertsBlock(Block):
    """The router and its experts are Hugging Face's own, and take no LoRA. A shared expert is an ordinary MLP."""

    def init_mlp(self, hf_block: Any) -> None:
        mlp = hf_block.mlp
        self.router: Any = getattr(mlp, "gate", None)
        self.experts = getattr(mlp, "experts", None)  # a model may have dense blocks too
        dense_mlp = getattr(mlp, "shared_expert", getattr(mlp, "shared_experts", mlp))
        self.activation = getattr(dense_mlp, "act_fn", None)

    def mlp(self, inputs: Tensor, lora: BlockLora) -> Tensor:
        if self.experts is None:
            return super().mlp(inputs, lora)

        rows = inputs.flatten(0, -2)
        _, expert_weights, expert_indices = self.router(rows)  # tokens × top_k
        routed: Tensor = self.experts(rows, expert_indices, expert_weights).view(inputs.shape)
        if self.activation is None:  # there is no shared expert
            return routed

        shared = super().mlp(inputs, lora)
        if "shared_expert_gate" in self.linears:
            shared = shared * self.project("shared_expert_gate", inputs, lora).sigmoid()
        return routed + shared

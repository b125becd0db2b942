"""What the engine will need for a model and some views, from their shapes. These are estimates of bytes and FLOPs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from s3t.backbones.families.other import Other
from s3t.backbones.families.smolvlm import SmolVLM
from s3t.backbones.family import Family
from s3t.engine.prefill import MAX_STORED_PREFIX_BYTES

RUNTIME_BYTES = {"cuda": 1.0e9, "other": 1.5e9}  # a CUDA context; or Python, its libraries and a view's pixels
QUESTION_TOKENS = 80
USUAL_PATCH_SIZE = 14
FP32_BYTES = 4
NF4_BYTES = 0.52  # a weight, with its share of the scales
LOGIT_COPIES = 16  # in fp32, within two divergences and their backward pass
DELTA_RULE_COPIES = 14  # of a recurrent block's values in fp32, as PyTorch runs it in chunks
JOINED_GROWTH = 1.5  # of an adapter's copy whose projections are joined, since each B is then block-diagonal


@dataclass(frozen=True)
class ViewFacts:
    """A view as the processor makes it. `tokens` are the whole prompt's."""

    role: str
    indices: tuple[int, ...]
    size: tuple[int, int]
    visual_tokens: int
    tokens: int

    @property
    def frames(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class Footprint:
    """The memory, cache space and FLOPs of a job's parts, from which a method builds its estimate."""

    family: Family
    shapes: Any
    """The model, without weights."""
    views: Sequence[ViewFacts]
    """The student's view comes first."""
    clips: int
    item_size: int
    """Bytes in one number of the model's dtype."""
    trainable: int
    trains_vision: bool
    is_fast: bool
    device_type: str

    @property
    def student(self) -> ViewFacts:
        return self.views[0]

    @property
    def blocks(self) -> int:
        """The number of blocks in the language model."""
        return int(self._text_config.num_hidden_layers)

    def step(self, answer_tokens: int, more_tokens: int = 0) -> dict[str, float]:
        """Bytes by cause, for a student's pass with its backward pass, and a pass over each other view."""
        student_tokens = self.student.tokens + answer_tokens + more_tokens
        other_tokens = sum(view.tokens + answer_tokens for view in self.views[1:])

        activations, recomputed = self._activation_bytes(student_tokens, vision=False)
        if self.trains_vision:
            vision_activations, vision_recomputed = self._activation_bytes(self._patches(self.student), vision=True)
            activations += vision_activations
            recomputed = max(recomputed, vision_recomputed)

        # The student's, the decoder's and the reference's. The backward pass keeps another for a missed draft.
        student_kv_copies = 3 if self.family.settings.gradient_checkpointing else 4
        kv_caches = self._kv_bytes(student_kv_copies * student_tokens + other_tokens)
        # By the backward pass only the decoder's is left, so recomputation has the others' memory.
        recomputed -= kv_caches - self._kv_bytes(student_tokens)
        longest_view = max(view.tokens for view in self.views)

        return {
            "weights": self._weight_bytes(),
            "adapter and optimizer": self._adapter_bytes(),
            "activations": activations,
            "the largest pass": max(self._working_bytes(longest_view), recomputed),
            "keys and values": kv_caches,
            "logits": LOGIT_COPIES * FP32_BYTES * answer_tokens * self._text_config.vocab_size,
            "runtime": RUNTIME_BYTES.get(self.device_type, RUNTIME_BYTES["other"]),
        }

    def features(self) -> float:
        """Bytes of visual features that the cache keeps for the whole pool."""
        if isinstance(self.family, Other):
            return 0
        # With a trained encoder, only the reference's features are cached, and it has the student's view.
        cached_views = self.views[:1] if self.trains_vision else self.views
        if self.family.frames_are_independent:
            frames = len({index for view in cached_views for index in view.indices})
        else:
            frames = sum(view.frames for view in cached_views)
        vectors_per_token = 1 + len(getattr(self.family.config.vision_config, "deepstack_visual_indexes", ()))
        tokens_per_frame = self.student.visual_tokens / self.student.frames
        numbers_per_frame = tokens_per_frame * self._text_config.hidden_size * vectors_per_token
        return float(self.clips * frames * numbers_per_frame * self.item_size)

    def stored_prefixes(self) -> float:
        """Bytes of the reference's KV caches that the cache keeps for the whole pool."""
        size = self._kv_bytes(self.student.tokens)
        if size > MAX_STORED_PREFIX_BYTES or self.is_fast or isinstance(self.family, Other):
            return 0.0
        return self.clips * size

    def pass_flops(self, tokens: int) -> float:
        """FLOPs of the language model's forward pass. The base is frozen, so a backward pass costs only as much."""
        weights = _weight_count(self._language_linears())
        attention = self.blocks * self._text_config.hidden_size * tokens
        return float(2 * tokens * (weights + attention))

    def frame_flops(self) -> float:
        """FLOPs of encoding one frame."""
        layers = self.family.lora_layers(self.shapes, vision=True)
        if not layers:
            return 0
        blocks = self.family.vision_blocks(self.shapes)
        patches = self._patches(self.student) / self.student.frames
        attention = 2 * len(blocks) * _hidden_size(blocks[0]) * patches
        return float(2 * patches * (_weight_count(layers) + attention))

    @property
    def _text_config(self) -> Any:
        return self.family.config.get_text_config()

    def _language_linears(self) -> dict[str, nn.Linear]:
        return self.family.lora_layers(self.shapes, vision=False)

    def _patches(self, view: ViewFacts) -> int:
        vision_config = getattr(self.family.config, "vision_config", None)
        patch_size = getattr(vision_config, "patch_size", USUAL_PATCH_SIZE)
        if not isinstance(patch_size, int):
            patch_size = patch_size[0]
        width, height = view.size
        return int(view.frames * width * height // patch_size**2)

    def _kv_bytes(self, tokens: int) -> float:
        # Only blocks with a `k_proj` make keys. A model with none has fused its projections.
        key_sizes = [layer.out_features for name, layer in self._language_linears().items() if name.endswith("k_proj")]
        key_numbers = sum(key_sizes) or self.blocks * self._text_config.hidden_size
        return float(2 * tokens * key_numbers * self.item_size)

    def _weight_bytes(self) -> float:
        total = self.item_size * float(sum(parameter.numel() for parameter in self.shapes.parameters()))
        language_weights = _weight_count(self._language_linears())
        if self.family.settings.quantize:
            total -= language_weights * (self.item_size - NF4_BYTES)
        elif self.device_type == "cpu" and self.item_size == 2 and isinstance(self.family, SmolVLM):
            total += self.item_size * language_weights  # the C kernels keep them transposed too
        return total

    def _adapter_bytes(self) -> float:
        is_joined = self.is_fast and not self.family.settings.quantize
        copy_bytes = self.item_size * (JOINED_GROWTH if is_joined else 1)
        # Values, gradients and Adam's two moments; then the student's, the teacher's and the decoder's copies.
        return self.trainable * (4 * FP32_BYTES + 3 * copy_bytes)

    def _working_bytes(self, tokens: int) -> float:
        """What one block makes and frees, without gradients: mostly the MLP's inner activations."""
        intermediate_size = max(layer.out_features for layer in self._language_linears().values())
        return float(tokens * 4 * (intermediate_size + self._text_config.hidden_size) * self.item_size)

    def _activation_bytes(self, tokens: int, *, vision: bool) -> tuple[float, float]:
        """What is saved for the backward pass, and what that pass recomputes for one block under checkpointing."""
        family = self.family
        is_compiled = self.is_fast and not family.settings.quantize and not family.has_experts
        if vision:
            blocks = family.vision_blocks(self.shapes)
            is_compiled = is_compiled and family.has_plain_vision_blocks
        else:
            blocks = family.language_blocks(self.shapes)

        saved_per_token = [self._saved_bytes_per_token(block, is_compiled) for block in blocks]
        if not family.settings.gradient_checkpointing:
            return tokens * sum(saved_per_token), 0
        block_inputs = tokens * len(blocks) * _hidden_size(blocks[0]) * self.item_size
        return block_inputs, 2 * tokens * max(saved_per_token)

    def _saved_bytes_per_token(self, block: nn.Module, is_compiled: bool) -> int:
        modules: dict[str, Any] = dict(block.named_modules())
        linears = {name: module for name, module in modules.items() if isinstance(module, nn.Linear)}
        input_sizes = [layer.in_features for layer in linears.values()]
        output_sizes = [layer.out_features for layer in linears.values()]
        hidden_size = _hidden_size(block)

        norm_inputs = 2 * hidden_size
        for name, layer in linears.items():
            if name.removesuffix("_proj") + "_norm" in modules:  # a QK norm
                norm_inputs += layer.out_features

        extra_bytes = 0
        if "linear_attn" in modules:
            extra_bytes += DELTA_RULE_COPIES * FP32_BYTES * modules["linear_attn"].value_dim
        experts = modules.get("mlp.experts", modules.get("experts"))
        if experts:
            config = self._text_config
            top_k = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", 1)
            expert_size = getattr(experts, "intermediate_dim", hidden_size)
            extra_bytes += self.item_size * top_k * (2 * hidden_size + 4 * expert_size)

        if is_compiled:  # compiled blocks save the products' outputs, and recompute the rest
            return int(self.item_size * (sum(output_sizes) + norm_inputs) + extra_bytes)
        # A gated MLP has two layers of the largest size, and saves the gate's activation as well.
        gate_activation = max(output_sizes) * (output_sizes.count(max(output_sizes)) - 1)
        in_model_dtype = sum(input_sizes) + sum(output_sizes) + gate_activation
        return int(self.item_size * in_model_dtype + FP32_BYTES * norm_inputs + extra_bytes)


def _weight_count(layers: dict[str, nn.Linear]) -> int:
    return sum(layer.weight.numel() for layer in layers.values())


def _hidden_size(block: nn.Module) -> int:
    """A block's first linear layer reads the hidden state, unless it is the attention's output projection."""
    modules = (module for name, module in block.named_modules() if not name.endswith(("o_proj", "out_proj")))
    return next(module.in_features for module in modules if isinstance(module, nn.Linear))

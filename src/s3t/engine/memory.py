"""What the engine will need for a model and some views, from their shapes. These are estimates of bytes and FLOPs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from s3t.backbones.families.other import Other
from s3t.backbones.families.smolvlm import SmolVLM
from s3t.backbones.family import Family
from s3t.engine.packed import MAX_STORED_PREFIX_BYTES

RUNTIME_BYTES = {"cuda": 1.0e9, "other": 1.5e9}  # a CUDA context; or Python, its libraries and a view's pixels
QUESTION_TOKENS = 80
USUAL_PATCH = 14
LOGIT_COPIES = 16  # in fp32, within two divergences and their backward pass
DELTA_RULE_COPIES = 14  # of a recurrent block's values in fp32, as PyTorch runs it in chunks
JOINED_GROWTH = 1.5  # of an adapter's copy whose projections are joined, since each B is then block-diagonal
NF4_BYTES = 0.52  # a weight, with its share of the scales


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
        """How many are shown."""
        return len(self.indices)


@dataclass(frozen=True)
class Footprint:
    """The terms that a method builds its estimate from."""

    family: Family
    shapes: Any
    """The model, without weights."""
    views: Sequence[ViewFacts]
    """The student's first."""
    clips: int
    item_size: int
    trainable: int
    trains_vision: bool
    is_fast: bool
    device_type: str

    @property
    def student(self) -> ViewFacts:
        """The view whose pass has gradients."""
        return self.views[0]

    @property
    def blocks(self) -> int:
        """In the language model."""
        return int(self._text.num_hidden_layers)

    def step(self, answer_tokens: int, more_tokens: int = 0) -> dict[str, float]:
        """By cause, for a student's pass with its backward pass, and a pass over each other view."""
        tokens = self.student.tokens + answer_tokens + more_tokens
        others = sum(view.tokens + answer_tokens for view in self.views[1:])
        activations, recomputed = self._activations(tokens, vision=False)
        if self.trains_vision:
            in_vision, recomputed_in_vision = self._activations(self._patches(self.student), vision=True)
            activations += in_vision
            recomputed = max(recomputed, recomputed_in_vision)
        # The student's, the decoder's and the reference's. The backward pass keeps another for a missed draft.
        student_copies = 3 if self.family.settings.gradient_checkpointing else 4
        keys_values = self._keys_values(student_copies * tokens + others)
        # By the backward pass, only the decoder's keys and values are left.
        recomputed -= keys_values - self._keys_values(tokens)
        copy_size = self.item_size * (JOINED_GROWTH if self.is_fast and not self.family.settings.quantize else 1)
        return {
            "weights": self._weights(),
            # Values, gradients and two moments; then the student's, teacher's and decoder's copies.
            "adapter and optimizer": self.trainable * (16 + 3 * copy_size),
            "activations": activations,
            "the largest pass": max(self._working_memory(max(view.tokens for view in self.views)), recomputed),
            "keys and values": keys_values,
            "logits": LOGIT_COPIES * 4 * answer_tokens * self._text.vocab_size,
            "runtime": RUNTIME_BYTES.get(self.device_type, RUNTIME_BYTES["other"]),
        }

    def features(self) -> float:
        """Those that the cache keeps for the whole pool."""
        if isinstance(self.family, Other):
            return 0
        frozen = self.views[:1] if self.trains_vision else self.views
        distinct = len({index for view in frozen for index in view.indices})
        frames = distinct if self.family.frames_are_independent else sum(view.frames for view in frozen)
        depth = 1 + len(getattr(self.family.config.vision_config, "deepstack_visual_indexes", ()))
        per_frame = self.student.visual_tokens / self.student.frames * self._text.hidden_size * depth
        return float(self.clips * frames * per_frame * self.item_size)

    def stored_prefixes(self) -> float:
        """The reference's keys and values on the student's view, for the whole pool."""
        size = self._keys_values(self.student.tokens)
        is_stored = size <= MAX_STORED_PREFIX_BYTES and not self.is_fast and not isinstance(self.family, Other)
        return self.clips * size * is_stored

    def pass_flops(self, tokens: int) -> float:
        """The language model's forward pass. Its backward pass costs as much again, since the base is frozen."""
        weights = sum(layer.weight.numel() for layer in self.family.lora_layers(self.shapes, vision=False).values())
        return float(2 * tokens * (weights + self.blocks * self._text.hidden_size * tokens))

    def frame_flops(self) -> float:
        """Encoding one frame."""
        layers = self.family.lora_layers(self.shapes, vision=True).values()
        if not layers:
            return 0
        blocks, patches = self.family.vision_blocks(self.shapes), self._patches(self.student) / self.student.frames
        attention = 2 * len(blocks) * _width(blocks[0]) * patches
        return float(2 * patches * (sum(layer.weight.numel() for layer in layers) + attention))

    @property
    def _text(self) -> Any:
        return self.family.config.get_text_config()

    def _keys_values(self, tokens: int) -> float:
        """Only blocks with a `k_proj` make any, or else all of them if their projections are fused."""
        layers = self.family.lora_layers(self.shapes, vision=False)
        width = sum(layer.out_features for name, layer in layers.items() if name.endswith("k_proj"))
        return float(2 * tokens * (width or self.blocks * self._text.hidden_size) * self.item_size)

    def _weights(self) -> float:
        weights = self.item_size * float(sum(parameter.numel() for parameter in self.shapes.parameters()))
        language = sum(layer.weight.numel() for layer in self.family.lora_layers(self.shapes, vision=False).values())
        if self.family.settings.quantize:
            weights -= language * (self.item_size - NF4_BYTES)
        elif self.device_type == "cpu" and self.item_size == 2 and isinstance(self.family, SmolVLM):
            weights += self.item_size * language  # the C kernels keep them transposed too
        return weights

    def _patches(self, view: ViewFacts) -> int:
        patch = getattr(getattr(self.family.config, "vision_config", None), "patch_size", USUAL_PATCH)
        return int(view.frames * view.size[0] * view.size[1] // (patch if isinstance(patch, int) else patch[0]) ** 2)

    def _working_memory(self, tokens: int) -> float:
        """What one block makes and frees, without gradients: mostly the feed-forward's inner activations."""
        layers = self.family.lora_layers(self.shapes, vision=False).values()
        widest = max(layer.out_features for layer in layers)
        return float(tokens * 4 * (widest + self._text.hidden_size) * self.item_size)

    def _activations(self, tokens: int, *, vision: bool) -> tuple[float, float]:
        """What is kept for the backward pass, and what that pass makes again for one block under checkpointing."""
        family, settings = self.family, self.family.settings
        blocks = family.vision_blocks(self.shapes) if vision else family.language_blocks(self.shapes)
        is_compiled = self.is_fast and not (settings.quantize or family.has_experts)
        kept = [self._kept(each, is_compiled and (not vision or family.has_plain_vision_blocks)) for each in blocks]
        if settings.gradient_checkpointing:
            return tokens * len(blocks) * _width(blocks[0]) * self.item_size, 2 * tokens * max(kept)
        return tokens * sum(kept), 0

    def _kept(self, block: nn.Module, is_compiled: bool) -> int:
        """For one token. Compiled blocks keep the products' outputs, and make the rest again."""
        size, width, parts = self.item_size, _width(block), dict[str, Any](block.named_modules())
        layers = {name: each for name, each in parts.items() if isinstance(each, nn.Linear)}
        inputs, outputs = (
            [getattr(each, side) for each in layers.values()] for side in ("in_features", "out_features")
        )
        normed = sum(
            each.out_features for name, each in layers.items() if f"{name.removesuffix('_proj')}_norm" in parts
        )
        other = DELTA_RULE_COPIES * 4 * parts["linear_attn"].value_dim if "linear_attn" in parts else 0
        if experts := parts.get("mlp.experts", parts.get("experts")):
            chosen = getattr(self._text, "num_experts_per_tok", None) or getattr(self._text, "top_k_experts", 1)
            other += size * chosen * (2 * width + 4 * getattr(experts, "intermediate_dim", width))
        if is_compiled:
            return int(size * (sum(outputs) + 2 * width + normed) + other)
        gated = max(outputs) * (outputs.count(max(outputs)) - 1)  # the gate's activation
        return int(size * (sum(inputs) + sum(outputs) + gated) + 4 * (2 * width + normed) + other)  # norms' in fp32


def _width(block: nn.Module) -> int:
    """Its first linear layer that isn't a way back reads the hidden state."""
    layers = (each for name, each in block.named_modules() if not name.endswith(("o_proj", "out_proj")))
    return next(each.in_features for each in layers if isinstance(each, nn.Linear))

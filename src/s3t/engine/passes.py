"""One forward pass of the language model, over any number of videos and texts.

They are packed end to end as rows, with no padding:

    | video A | text | text | video B | text | text (its video is in a KV cache) |
    |        group 0        |    group 1     |              group 2              |

Norms and linear layers run on all the rows at once, so the weights are read once. Attention runs group by group, under
a mask that lets a text see its video and its own earlier tokens.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from s3t.engine.attention import AttentionMask, PackedMask
from s3t.engine.block import AttentionInputs, Block, BlockInputs, BlockLora
from s3t.engine.blocks.qwen3_5 import RecurrentBlock
from s3t.engine.devices import to_device
from s3t.engine.dropout import TokenIndices
from s3t.engine.kernels import Kernels
from s3t.engine.kv_cache import KVCache, LayerKV, PassCache, RecurrentCache
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora


@dataclass(frozen=True)
class VideoInputs:
    """A prompt up to its last visual token, ready for the first block."""

    embeddings: Tensor  # tokens × hidden_size
    position_ids: Tensor  # … × tokens
    token_ids: Tensor
    """The ids have the padding token in place of the visual ones."""
    masks: Mapping[int | None, AttentionMask] = field(default_factory=dict)
    """The video's mask for each sliding window. A block whose window has no entry is causal."""
    deepstack: Sequence[Tensor] = ()
    """Features that are added to the `visual_rows` after the first block, the second, and so on."""
    visual_rows: Tensor | None = None


class PromptGroup:
    """The prompts of a pass that share one video. `video` is None if `kv_cache` has it already, or there is none."""

    def __init__(self, kv_cache: KVCache, texts: Sequence[Sequence[int]], video: VideoInputs | None = None) -> None:
        self.kv_cache = kv_cache
        self.texts = texts
        self.video = video

        self.text_lengths = [len(text) for text in texts]
        self.text_rows = sum(self.text_lengths)
        self.video_rows = kv_cache.length if video else 0

        self.text_mask = cache(partial(PackedMask, kv_cache.length, self.text_lengths))
        """Gives the texts' mask for a block's sliding window."""
        # Each text token's index within its own text: 0, 1, 2, 0, 1, ...
        self.text_offsets = torch.arange(self.text_rows) + kv_cache.length - self.text_mask(None).text_starts


@dataclass
class PassOutput:
    hidden: list[Tensor]
    """For each text, the last block's output: tokens × hidden_size."""
    caches: list[tuple[PassCache, int]]
    """For each text, its group's keys and values, and the row at which the text starts in them."""

    def last_rows(self, counts: Sequence[int]) -> Tensor:
        """The last `counts[i]` rows of each text i, end to end."""
        return torch.cat([rows[len(rows) - count :] for rows, count in zip(self.hidden, counts, strict=True)])


class Pass:
    def __init__(self, model: LanguageModel, kernels: Kernels, groups: Sequence[PromptGroup]) -> None:
        self.model = model
        self.kernels = kernels
        self.groups = groups
        self.group_sizes = [group.video_rows + group.text_rows for group in groups]

    def run(self, lora: Lora, *, checkpointed: bool = False) -> PassOutput:
        """Run every block, and fill the KV cache of each group that brings its video.

        It has gradients if they are enabled. `checkpointed` blocks keep only their inputs for the backward pass.
        """
        model = self.model
        token_ids, hidden = self._embed()  # hidden is rows × hidden_size
        token_indices = self._token_indices()
        ropes = model.rope(self._position_ids())
        layer_inputs = model.layer_inputs(token_ids, hidden, token_indices, lora)
        run_block = self._block
        if checkpointed and torch.is_grad_enabled():
            # Dropout masks follow from the tokens' indices, so there is no random state to restore.
            run_block = partial(checkpoint, self._block, use_reentrant=False, preserve_rng_state=False)

        # By layer, and then by group
        kv_layers: list[list[LayerKV]] = []
        recurrent_layers: list[list[RecurrentCache]] = []
        for depth, (block, cache_index) in enumerate(zip(model.blocks, model.cache_indices(), strict=True)):
            block_lora = BlockLora(block.deltas(lora), token_indices)
            inputs = BlockInputs(hidden.to(block.device), ropes[block.rope_source], block_lora, layer_inputs[depth])
            shared_kv = kv_layers[cache_index] if block.shares_kv else None
            hidden, layer_caches = run_block(block, inputs, cache_index, shared_kv)

            if isinstance(block, RecurrentBlock):
                recurrent_layers.append(layer_caches)
            elif not block.shares_kv:
                kv_layers.append(layer_caches)
            if block is not model.blocks[-1]:
                hidden = self._add_deepstack(depth, hidden)

        caches = []
        for index, group in enumerate(self.groups):
            layers = [layer[index] for layer in kv_layers]
            recurrent = [layer[index] for layer in recurrent_layers]
            if group.video:
                group.kv_cache.layers = list(layers)
                group.kv_cache.recurrent_states = [layer.video_state for layer in recurrent]
            pass_cache = PassCache(group.kv_cache, layers, recurrent)
            *text_starts, _ = accumulate(group.text_lengths, initial=group.kv_cache.length)
            caches += [(pass_cache, start) for start in text_starts]

        # The last block has dropped the videos' rows.
        text_lengths = [length for group in self.groups for length in group.text_lengths]
        hidden_by_text = list(hidden.split(text_lengths)) if text_lengths else []
        return PassOutput(hidden_by_text, caches)

    def _block(
        self, block: Block, inputs: BlockInputs, cache_index: int, shared_kv: list[LayerKV] | None
    ) -> tuple[Tensor, list[Any]]:
        """One block's output, and for each group its `LayerKV` or its `RecurrentCache`."""
        # Nothing reads the last block's output for a video. Its keys and values are all that is needed of it.
        texts_only = block is self.model.blocks[-1]

        projected = self.kernels.before_attention(block, inputs)
        layer_caches: list[Any]
        if isinstance(block, RecurrentBlock):
            attended, layer_caches = self._recur(block, cache_index, projected.queries, texts_only)
        else:
            layer_caches = shared_kv or self._kv_by_group(cache_index, projected)
            attended = self._attend(block, projected.queries, layer_caches, texts_only)
        if not attended:  # the last block of a pass without texts
            return inputs.hidden[:0], layer_caches

        gate = projected.gate
        if texts_only and any(group.video for group in self.groups):
            hidden = self._drop_video_rows(inputs.hidden)
            gate = None if gate is None else self._drop_video_rows(gate)
            layer_input = None if inputs.layer_input is None else self._drop_video_rows(inputs.layer_input)
            lora = BlockLora(inputs.lora.deltas, self._token_indices(texts_only=True))
            inputs = inputs._replace(hidden=hidden, lora=lora, layer_input=layer_input)
        return self.kernels.after_attention(block, inputs, _cat(attended), gate), layer_caches

    def _kv_by_group(self, cache_index: int, projected: AttentionInputs) -> list[LayerKV]:
        """All that each group attends to: its video's keys and values, and then its texts'."""
        assert projected.keys is not None and projected.values is not None
        layers = []
        for group, keys, values in zip(
            self.groups, self._split(projected.keys), self._split(projected.values), strict=True
        ):
            new = LayerKV(keys, values)
            layers.append(new if group.video else group.kv_cache.extended(cache_index, new))
        return layers

    def _attend(self, block: Block, all_queries: Tensor, layers: list[LayerKV], texts_only: bool) -> list[Tensor]:
        """The attention's output, as consecutive runs of rows × (heads × head_dim)."""
        attend = self.kernels.attend
        outputs = []
        for group, queries, layer in zip(self.groups, self._split(all_queries), layers, strict=True):
            keys, values = layer.to(block.device)
            cut = group.video_rows
            if group.video and not texts_only:
                video_mask = group.video.masks.get(block.window)
                if video_mask is None and len(group.texts) <= 1:  # one causal sequence, which has the fastest kernels
                    outputs.append(attend(queries, keys, values, block.scale, None))
                    continue
                outputs.append(attend(queries[:cut], keys[:cut], values[:cut], block.scale, video_mask))
            if group.texts:
                outputs.append(attend(queries[cut:], keys, values, block.scale, group.text_mask(block.window)))
        return outputs

    def _recur(
        self, block: RecurrentBlock, cache_index: int, all_inputs: Tensor, texts_only: bool
    ) -> tuple[list[Tensor], list[RecurrentCache]]:
        """What a recurrent block does in place of `_attend`. Every text starts from the state after its video."""
        outputs = []
        caches = []
        for group, inputs in zip(self.groups, self._split(all_inputs), strict=True):
            if group.video:
                video_inputs = inputs[: group.video_rows]
                video_outputs, video_state = block.recur_each([video_inputs], [block.initial_state(inputs)])
                if not texts_only:
                    outputs += video_outputs
            elif group.kv_cache.length:
                video_state = group.kv_cache.recurrent_states[cache_index]
            else:
                video_state = block.initial_state(inputs)

            text_inputs = inputs[group.video_rows :]
            if group.texts:
                states = [video_state] * len(group.texts)
                outputs += block.recur_each(text_inputs.split(group.text_lengths), states)[0]
            caches.append(RecurrentCache(video_state, text_inputs.clone()))  # a view would keep the video's rows alive
        return outputs, caches

    def _embed(self) -> tuple[Tensor, Tensor]:
        """Every row's token id and embedding."""
        token_ids = []
        embeddings = []
        for group in self.groups:
            if group.video:
                token_ids.append(group.video.token_ids)
                embeddings.append(group.video.embeddings.to(self.model.device))
            if group.texts:
                text_ids = torch.tensor(list(chain(*group.texts)))
                token_ids.append(text_ids)
                embeddings.append(self.model.embed(text_ids))
        return _cat(token_ids), _cat(embeddings)

    def _position_ids(self) -> list[Tensor]:
        """For RoPE, as consecutive runs. Every text starts at the position after its video."""
        runs = []
        for group in self.groups:
            if group.video:
                runs.append(group.video.position_ids)
            runs.append(group.kv_cache.next_position + group.text_offsets)
        return runs

    def _token_indices(self, *, texts_only: bool = False) -> TokenIndices:
        """For dropout: each row's index in its own prompt, which is the same whether it is packed, alone or decoded."""
        first = self.groups[0]
        is_one_sequence = len(self.groups) == 1 and len(first.texts) <= 1
        if is_one_sequence and not self.kernels.joins_passes:  # compiled code would take an int as a constant
            starts_with_video = first.video is not None and not texts_only
            return 0 if starts_with_video else first.kv_cache.length

        runs = []
        for group in self.groups:
            video_rows = 0 if texts_only else group.video_rows
            runs.append(torch.arange(video_rows))
            runs.append(group.kv_cache.length + group.text_offsets)
        return to_device(torch.cat(runs), self.model.device)

    def _add_deepstack(self, depth: int, hidden: Tensor) -> Tensor:
        group_start = 0
        for group, size in zip(self.groups, self.group_sizes, strict=True):
            video = group.video
            if video and video.visual_rows is not None and depth < len(video.deepstack):
                rows = to_device(group_start + video.visual_rows, hidden.device)
                hidden = hidden.index_add(0, rows, video.deepstack[depth].to(hidden))
            group_start += size
        return hidden

    def _split(self, rows: Tensor) -> Sequence[Tensor]:
        """Each group's rows. Even a split into one part would cost the backward pass a copy."""
        return rows.split(self.group_sizes) if len(self.groups) > 1 else [rows]

    def _drop_video_rows(self, rows: Tensor) -> Tensor:
        by_group = zip(self.groups, self._split(rows), strict=True)
        return torch.cat([group_rows[group.video_rows :] for group, group_rows in by_group])


def _cat(parts: list[Tensor]) -> Tensor:
    """`torch.cat`, without its copy of a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)

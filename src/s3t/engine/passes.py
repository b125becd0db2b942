"""One pass over the language model's weights, for any number of videos and texts packed into one run of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from s3t.engine.attention import AttentionMask, Packing, Window
from s3t.engine.block import Angles, Block
from s3t.engine.blocks.qwen3_5 import RecurrentBlock, State
from s3t.engine.decoding import Trace
from s3t.engine.devices import to_device
from s3t.engine.dropout import Positions
from s3t.engine.kernels import Kernels
from s3t.engine.keys_values import KeysValues
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, Updates


@dataclass(frozen=True)
class Video:
    """A prompt up to its last visual token, ready for the first block."""

    embeddings: Tensor
    position_ids: Tensor
    tokens: Tensor
    """Their ids, with the padding token's at visual ones."""
    masks: Mapping[int | None, AttentionMask] = field(default_factory=dict)
    """By a block's window, where it isn't simply causal."""
    deepstack: Sequence[Tensor] = ()
    """What is added to the rows `visual` after each of the first blocks."""
    visual: Tensor | None = None


@dataclass
class Segment:
    """One reading's share of a pass: its video, unless `past` has that already, and texts that each continue it."""

    past: KeysValues
    next_position: Tensor
    texts: Sequence[Sequence[int]]
    video: Video | None = None
    mask: Packing = field(init=False)

    def __post_init__(self) -> None:
        self.mask = Packing(self.past.length, [len(text) for text in self.texts])
        self.text_rows = sum(self.mask.lengths)
        self.video_rows = self.past.length if self.video else 0
        self.steps = torch.arange(self.text_rows) + self.past.length - self.mask.starts
        """Each text token's place in its own text."""
        self._masks: dict[int | None, AttentionMask] = {None: self.mask}

    def mask_within(self, window: int | None) -> AttentionMask:
        """The texts' mask in a block with this window."""
        if window and window not in self._masks:
            self._masks[window] = Window(self.mask, window)
        return self._masks[window]


@dataclass
class Output:
    """What a pass leaves. The segments' `past` has been filled in as well."""

    hidden: list[Tensor]
    """The last block's output for each text."""
    traces: list[Trace]
    """For each segment, what a decoder needs to go on from its texts."""

    def last_rows(self, lengths: Sequence[int]) -> Tensor:
        """So many from the end of each text's `hidden`, laid end to end."""
        return torch.cat([each[len(each) - length :] for each, length in zip(self.hidden, lengths, strict=True)])


class Pass:
    """Rows lie segment by segment. Everything but attention runs on all of them at once."""

    def __init__(self, model: LanguageModel, kernels: Kernels, segments: Sequence[Segment]) -> None:
        self.model, self.kernels, self.segments = model, kernels, segments
        self.sizes = [each.video_rows + each.text_rows for each in segments]

    def run(self, lora: Lora, *, checkpointed: bool = False) -> Output:
        """With gradients, if they are enabled. `checkpointed` blocks keep only their inputs for the backward pass."""
        model, segments = self.model, self.segments
        (tokens, hidden), positions = self._embeddings(), self._positions()
        angles, extras = model.angles(self._position_ids()), model.layer_inputs(tokens, hidden, positions, lora)
        keys_values: list[list[Any]] = []
        recurrent: list[list[Any]] = []
        layers = zip(model.blocks, model.places(), model.updates(lora), strict=True)
        for layer, (block, place, updates) in enumerate(layers):
            inputs, borrowed = hidden.to(block.device), keys_values[place] if block.borrows_keys else None
            forward = partial(self._block, block, place, angles[layer], positions, updates, borrowed, extras[layer])
            if checkpointed and torch.is_grad_enabled():
                forward = partial(checkpoint, forward, use_reentrant=False, preserve_rng_state=False)
            hidden, left = forward(inputs)
            if not borrowed:
                (recurrent if isinstance(block, RecurrentBlock) else keys_values).append(left)
            if block is not model.blocks[-1]:
                hidden = self._with_deepstack(layer, hidden)
        traces = [
            Trace([each[number] for each in keys_values], [each[number] for each in recurrent])
            for number in range(len(segments))
        ]
        for segment, trace in zip(segments, traces, strict=True):
            if segment.video:
                segment.past.layers = list(trace.keys_values)
                segment.past.states = [state for state, _ in trace.recurrent]
        lengths = [length for each in segments for length in each.mask.lengths]
        return Output(list(hidden.split(lengths)) if lengths else [], traces)

    def _block(
        self,
        block: Block,
        place: int,
        angles: Angles,
        positions: Positions,
        updates: Updates,
        borrowed: Sequence[tuple[Tensor, Tensor]] | None,
        extras: Sequence[Tensor],
        hidden: Tensor,
    ) -> tuple[Tensor, list[Any]]:
        """Its output, and each segment's part of a `Trace`.

        Nothing reads the last block's output for a video, so that block goes on with the texts alone.
        """
        first, *rest = self.kernels.project(block, hidden, *angles, positions, updates)
        is_last, attended = block is self.model.blocks[-1], []
        if isinstance(block, RecurrentBlock):
            left: list[Any] = []
            for segment, inputs in zip(self.segments, self._by_segment(first), strict=True):
                parts, state = self._recur(block, place, segment, inputs)
                attended += parts[bool(is_last and segment.video) :]
                left.append((state, inputs[segment.video_rows :].clone()))  # a view would keep the video's rows
        else:
            left, rest = (list(borrowed), rest) if borrowed else (self._keys_values(place, *rest[:2]), rest[2:])
            for segment, queries, pair in zip(self.segments, self._by_segment(first), left, strict=True):
                keys, values = (each.to(block.device) for each in pair)
                attended += self._attend(block, segment, queries, keys, values, is_last)
        if not attended:
            return hidden[:0], left
        carried = [*rest, *extras]
        if is_last and any(segment.video for segment in self.segments):
            hidden, *carried = map(self._texts_of, [hidden, *carried])
            positions = self._positions(texts_only=True)
        return self.kernels.finish(block, hidden, _joined(attended), positions, updates, *carried), left

    def _keys_values(self, place: int, keys: Tensor, values: Tensor) -> list[tuple[Tensor, Tensor]]:
        new = zip(self.segments, self._by_segment(keys), self._by_segment(values), strict=True)
        return [(keys, values) if each.video else each.past.extended(place, keys, values) for each, keys, values in new]

    def _attend(
        self, block: Block, segment: Segment, queries: Tensor, keys: Tensor, values: Tensor, texts_only: bool
    ) -> list[Tensor]:
        attend, video, cut, parts = self.kernels.attend, segment.video, segment.video_rows, []
        if video and not texts_only:
            if (mask := video.masks.get(block.window)) is None and len(segment.texts) <= 1:
                return [attend(queries, keys, values, block.scale, None)]
            parts.append(attend(queries[:cut], keys[:cut], values[:cut], block.scale, mask))
        if segment.texts:
            parts.append(attend(queries[cut:], keys, values, block.scale, segment.mask_within(block.window)))
        return parts

    def _recur(self, block: RecurrentBlock, place: int, segment: Segment, inputs: Tensor) -> tuple[list[Tensor], State]:
        """The outputs, and the state after the video, from which every text starts."""
        cut, parts = segment.video_rows, list[Tensor]()
        state = segment.past.states[place] if segment.past.length and not cut else block.blank(inputs)
        if cut:
            parts, state = block.mix_each([inputs[:cut]], [state])
        if segment.texts:
            parts += block.mix_each(inputs[cut:].split(list(segment.mask.lengths)), [state] * len(segment.texts))[0]
        return parts, state

    def _embeddings(self) -> tuple[Tensor, Tensor]:
        tokens, parts = [], []
        for segment in self.segments:
            if segment.video:
                tokens.append(segment.video.tokens)
                parts.append(segment.video.embeddings.to(self.model.device))
            if segment.texts:
                tokens.append(torch.tensor(list(chain(*segment.texts))))
                parts.append(self.model.embed(tokens[-1]))
        return _joined(tokens), _joined(parts)

    def _position_ids(self) -> list[Tensor]:
        runs = []
        for segment in self.segments:
            runs += [segment.video.position_ids] if segment.video else []
            runs.append(segment.next_position + segment.steps)
        return runs

    def _positions(self, *, texts_only: bool = False) -> Positions:
        """For dropout. A row has the same one whether it is packed, scored alone or decoded."""
        first, *others = self.segments
        if not others and len(first.texts) <= 1 and not self.kernels.joins_passes:
            return 0 if first.video and not texts_only else first.past.length
        runs = []
        for segment in self.segments:
            runs += [torch.arange(0 if texts_only else segment.video_rows), segment.past.length + segment.steps]
        return to_device(torch.cat(runs), self.model.device)

    def _with_deepstack(self, layer: int, hidden: Tensor) -> Tensor:
        start = 0
        for segment, size in zip(self.segments, self.sizes, strict=True):
            if (video := segment.video) and video.visual is not None and layer < len(video.deepstack):
                rows = to_device(start + video.visual, hidden.device)
                hidden = hidden.index_add(0, rows, video.deepstack[layer].to(hidden))
            start += size
        return hidden

    def _by_segment(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(self.sizes) if len(self.sizes) > 1 else [rows]

    def _texts_of(self, rows: Tensor) -> Tensor:
        parts = zip(self.segments, self._by_segment(rows), strict=True)
        return torch.cat([part[segment.video_rows :] for segment, part in parts])


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))

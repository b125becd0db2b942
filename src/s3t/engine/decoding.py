"""Decoding of many answers at once, over buffers that are allocated once and written in place.

A step reads nothing back to the host and changes no shape, so `cuda.graphs` can capture it as it is.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from s3t.engine.attention import ALIGNMENT, ANY_SHAPE, latest
from s3t.engine.block import Angles, Block
from s3t.engine.blocks.qwen3_5 import RecurrentBlock, State
from s3t.engine.devices import to_device
from s3t.engine.drafts import GAP, guess
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora, Updates
from s3t.engine.sampling import Sampling, with_noise

CONTEXT = 128  # tokens of the draft and the answer so far that guesses are looked up in
HIDDEN = -30_000.0  # the bias on a key that can't be seen. Unlike -inf, it gives no NaN where all are hidden.

Layers = Sequence[tuple[Tensor, Tensor]]


@dataclass(frozen=True, eq=False)
class Trace:
    """What a pass leaves of one video and its texts. That video's next pass may overwrite the texts' part."""

    keys_values: Layers
    """For each block that makes them: the video's, and then the texts'."""
    recurrent: Sequence[tuple[State, Tensor]]
    """For each recurrent block: its state after the video, and the texts' inputs to its `mix`."""

    @property
    def length(self) -> int:
        """In tokens."""
        return len(self.keys_values[0][0])


@dataclass(frozen=True)
class Start:
    """An answer that has begun. Every token before its last one has keys and values."""

    trace: Trace
    """Of the pass that began it. Answers about one video have the same object."""
    video: int
    """How many of its tokens are the video's."""
    own: range
    """Those of this question and answer."""
    next_position: Tensor
    """The position id that follows the video."""
    answer: Sequence[int]
    draft: Sequence[int]
    limit: int
    """How many more tokens to decode, at most."""
    sampling: Sampling | None = None
    """None means greedy. Answers that are decoded together have one temperature."""
    has_stopped: Callable[[Sequence[int]], bool] = lambda _: False
    """Whether a whole answer holds a stop string."""


class BlockInputs(NamedTuple):
    """The arguments of `Block.project`, for one step's tokens."""

    hidden: Tensor
    cos: Tensor
    sin: Tensor
    positions: Tensor
    updates: Updates


class DecoderShape(NamedTuple):
    """A step runs rows × width tokens: each row's last one, and guesses at the next."""

    rows: int
    width: int
    room: int
    """New tokens in a row."""
    capacity: int
    """Keys in all: the videos', the questions', and each row's room."""

    @classmethod
    def fitting(cls, starts: Sequence[Start], rows: int, width: int, room: int = 0, multiple: int = ALIGNMENT) -> Self:
        """The smallest with at least this `room`, whose capacity is a `multiple`."""
        room = max(room, *(start.limit for start in starts))
        capacity = sum(trace.length for trace in {start.trace for start in starts}) + rows * (room + width)
        return cls(rows, width, room, capacity + -capacity % multiple)


class Decoder:
    """All rows share one buffer of keys and one of values in each layer. A mask says which keys are whose."""

    def __init__(self, model: LanguageModel, lora: Lora, shape: DecoderShape, buffers: Layers = ()) -> None:
        self.model, self.lora, self.updates, self.shape, self.buffers = model, lora, model.updates(lora), shape, buffers
        rows, width, room, capacity = shape
        with torch.device(model.device):
            self.texts = torch.zeros(rows, CONTEXT + room + width, dtype=torch.long)
            """Each row's context for guessing, which ends with the answer so far, and then its new tokens."""
            self.counters = torch.zeros(4, rows, dtype=torch.long)
            self.count, self.limit, self.first_position, self.draft_column = self.counters
            self.past = torch.zeros(rows, capacity, dtype=torch.bool)
            """The keys that each row could see at its start."""
            self.temperature = torch.ones(())
            self.seeds, self.first_index = torch.zeros(2, rows, 1, dtype=torch.long)
            """For sampling: each row's seed, and the index in its answer of its first new token."""
            self.slots, self.columns = torch.arange(capacity), torch.arange(width)
            self.table_rows = torch.arange(rows)[:, None] * (room + width)
            self.first_slot = self.table_rows + capacity - rows * (room + width)
        self.tables: list[Angles] = []
        """The angles at every place in every row's room, for each block."""
        self.ends = self.banned = self.columns[:0]
        self.states: list[State] = []
        """Each recurrent block's, for all rows. A state can't take a wrong guess back, so it needs a `width` of 1."""
        self.places = model.places()
        self.samples = False

    @torch.no_grad()
    def decode(self, starts: Sequence[Start], ends: Tensor, banned: Tensor) -> list[list[int]]:
        """Each answer's new tokens. It stops after one of `ends`, and never holds one of `banned`."""
        self.load(starts, ends, banned)
        for steps in self.bursts():
            for _ in range(steps):
                self.advance()
            state = torch.cat([self.count[:, None], self.limit[:, None], self.texts[:, CONTEXT:]], 1).tolist()
            answers, is_done = [], True
            for start, (count, limit, *tokens) in zip(starts, state, strict=False):
                answers.append(tokens[:count])
                is_done &= count == limit or start.has_stopped([*start.answer, *answers[-1]])
            if is_done:
                break
        return answers

    def bursts(self) -> Iterator[int]:
        """How many steps to take between looks at whether all rows have ended."""
        return repeat(1)

    def advance(self) -> Tensor:
        """`step`, in whichever way is fastest."""
        return self.step()

    def load(self, starts: Sequence[Start], ends: Tensor, banned: Tensor) -> None:
        """Set every buffer for these answers. Rows beyond them are finished from the start."""
        rows, width, room, capacity = self.shape
        self.ends, self.banned = ends, banned
        offsets = self._copy_keys_values(starts)
        texts, counters = torch.full(self.texts.shape, GAP), torch.zeros(self.counters.shape, dtype=torch.long)
        past = torch.zeros(rows, capacity, dtype=torch.bool)
        for row, start in enumerate(starts):
            offset, context = offsets[start.trace], [*start.draft, GAP, *start.answer][-CONTEXT:]
            past[row, offset : offset + start.video] = True
            past[row, offset + start.own.start : offset + start.own.stop] = True
            texts[row, CONTEXT - len(context) : CONTEXT] = torch.tensor(context)
            in_draft = CONTEXT - 2 - len(start.draft)  # the column of the draft's token where the answer now is
            counters[1:, row] = torch.tensor([start.limit, start.video + len(start.own), in_draft])
        for buffer, values in ((self.texts, texts), (self.counters, counters), (self.past, past)):
            buffer.copy_(to_device(values, buffer.device))
        padded = [*starts, *[starts[0]] * (rows - len(starts))]
        self._load_sampling(padded)
        self._load_states(padded)
        tables = self.model.angles([each.next_position + len(each.own) + torch.arange(room + width) for each in padded])
        self.tables = self.tables or tables
        for kept, new in {id(kept): (kept, new) for kept, new in zip(self.tables, tables, strict=True)}.values():
            _overwrite(kept, new)

    def _load_sampling(self, starts: Sequence[Start]) -> None:
        samplings = [start.sampling for start in starts if start.sampling]
        self.samples = bool(samplings)
        if self.samples:
            seeds = torch.tensor([[each.seed] for each in samplings])
            first_index = torch.tensor([[len(start.answer)] for start in starts])
            self.temperature.fill_(samplings[0].temperature)
            self.seeds.copy_(to_device(seeds, self.seeds.device))
            self.first_index.copy_(to_device(first_index, self.seeds.device))

    def _load_states(self, starts: Sequence[Start]) -> None:
        """Each row's own tokens are mixed again from its video's state, which reads no weights to speak of."""
        for place, block in enumerate(self.model.recurrent_blocks):
            states, texts = zip(*(each.trace.recurrent[place] for each in starts), strict=True)
            pairs = zip(texts, starts, strict=True)
            own = [text[each.own.start - each.video : each.own.stop - each.video] for text, each in pairs]
            _, state = block.mix_each(own, states)
            if place == len(self.states):
                self.states.append(state)
            _overwrite(self.states[place], state)

    def _copy_keys_values(self, starts: Sequence[Start]) -> dict[Trace, int]:
        """Lay the videos end to end, and return where each begins. This is decoding's one copy of them."""
        offsets, end, capacity = {}, 0, self.shape.capacity
        self.buffers = self.buffers or buffers_like(starts[0].trace.keys_values, capacity)
        for trace in dict.fromkeys(start.trace for start in starts):
            offsets[trace], end = end, end + trace.length
            for buffers, pair in zip(self.buffers, trace.keys_values, strict=True):
                _overwrite([buffer[offsets[trace] : end] for buffer in buffers], pair)
        for buffer in (buffer for pair in self.buffers for buffer in pair):
            buffer[end:capacity] = 0  # a mask doesn't hide a NaN
        return offsets

    def step(self) -> Tensor:
        """Run each row's last token and its guesses, and keep the choices up to the first wrong guess.

        Returns the logits: (rows × width) × vocabulary.
        """
        last, places = CONTEXT - 1 + self.count, self.count[:, None] + self.columns
        tokens = self.texts.gather(1, last[:, None])
        if self.shape.width > 1:
            guessed = guess(self.texts, last, self.draft_column + self.count, self.shape.width - 1)
            tokens = torch.cat([tokens, guessed], 1)
        logits = self._forward(tokens.clamp(min=0).flatten(), places)
        scores = logits.index_fill(1, self.banned, -torch.inf).view(*tokens.shape, -1)  # rows × width × vocabulary
        if self.samples:
            scores = with_noise(scores, self.temperature, self.seeds, self.first_index + places)
        choices = scores.argmax(-1)

        self.texts.scatter_(1, CONTEXT + places, choices)
        is_end = (choices[..., None] == self.ends).any(-1)
        confirmed = ((choices[:, :-1] == tokens[:, 1:]) & ~is_end[:, :-1]).cumprod(1).sum(1)
        self.count.copy_(torch.minimum(self.count + confirmed + 1, self.limit))
        self.limit.copy_(torch.where(is_end.gather(1, confirmed[:, None])[:, 0], self.count, self.limit))
        return logits

    def _forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        model, slots = self.model, self.first_slot + places
        own = (self.slots >= self.first_slot[..., None]) & (self.slots <= slots[..., None])
        visible, slots = (own | self.past[:, None]).flatten(0, 1), slots.flatten()
        hidden = model.embed(tokens)
        positions, rows = (self.first_position[:, None] + places).flatten(), (self.table_rows + places).flatten()
        angles: dict[int, Angles] = {}
        biases: dict[Hashable, Tensor] = {}
        extras = model.layer_inputs(tokens, hidden, positions, self.lora)
        layers = zip(model.blocks, self.places, self.updates, self.tables, extras, strict=True)
        for block, place, updates, table, extra in layers:
            if block.device != hidden.device:
                hidden, visible, slots, rows = (each.to(block.device) for each in (hidden, visible, slots, rows))
            if id(table) not in angles:
                angles[id(table)] = table[0][rows], table[1][rows]
            inputs = BlockInputs(hidden, *angles[id(table)], positions, updates)
            if isinstance(block, RecurrentBlock):
                hidden = self.recurrent_block(block, inputs, self.states[place])
                continue
            if (kind := (block.window, block.group, block.device)) not in biases:
                bias = torch.where(latest(visible, block.window), 0, HIDDEN).to(hidden.dtype)
                biases[kind] = self.shaped(bias.repeat_interleave(block.group, 0))
            buffers = [each.to(block.device) for each in self.buffers[place]]  # borrowed ones may lie elsewhere
            hidden = self.block(block, inputs, extra, buffers, slots, biases[kind])
        return model.logits(hidden, self.lora)

    def shaped(self, bias: Tensor) -> Tensor:
        """From (tokens × group) × capacity to what `block` wants."""
        return bias

    def block(
        self,
        block: Block,
        inputs: BlockInputs,
        extras: Sequence[Tensor],
        buffers: Sequence[Tensor],
        slots: Tensor,
        bias: Tensor,
    ) -> Tensor:
        """One block on the step's tokens."""
        queries, *carried = write_keys_values(block, inputs, buffers, slots)
        keys, values = (each[None, : self.shape.capacity].transpose(1, 2) for each in buffers)
        with sdpa_kernel(ANY_SHAPE):
            attended = scaled_dot_product_attention(queries[None], keys, values, bias, scale=block.scale)[0]
        attended = by_token(attended, block.group)
        return block.finish(inputs.hidden, attended, inputs.positions, inputs.updates, *carried, *extras)

    def recurrent_block(self, block: RecurrentBlock, inputs: BlockInputs, state: State) -> Tensor:
        """One token for each row."""
        mixed, gates = block.project(*inputs)
        outputs, after = block.mix(mixed[:, None], state, torch.ones_like(self.count, device=mixed.device))
        _overwrite(state, after)
        return block.finish(inputs.hidden, outputs[:, 0], inputs.positions, inputs.updates, gates)


def write_keys_values(block: Block, inputs: BlockInputs, buffers: Sequence[Tensor], slots: Tensor) -> list[Tensor]:
    """Put the tokens' keys and values in their slots.

    Returns the queries, as key heads × (tokens × group) × width, and then whatever the block carries.
    """
    queries, *rest = block.project(*inputs)
    if not block.borrows_keys:
        buffers[0][slots], buffers[1][slots], *rest = rest
    return [torch.unflatten(queries, 1, (-1, block.group)).transpose(0, 1).flatten(1, 2), *rest]


def _overwrite(buffers: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for buffer, each in zip(buffers, values, strict=True):
        buffer.copy_(each)


def by_token(attended: Tensor, group: int) -> Tensor:
    """From the queries' layout back to tokens × (heads × width)."""
    return torch.unflatten(attended, 1, (-1, group)).transpose(0, 1).flatten(1)


def buffers_like(layers: Layers, capacity: int) -> Layers:
    """Room for `capacity` keys and as many values in each layer."""
    return [
        (keys.new_empty(capacity, *keys.shape[1:]), keys.new_empty(capacity, *keys.shape[1:])) for keys, _ in layers
    ]

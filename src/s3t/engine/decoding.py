"""Decoding: generating answers, several at once, with speculative tokens.

Generating one token at a time reads all the model's weights for each token. Speculation saves most of those reads.
Tokens that are likely to come next are run together with the last known one, and the model's choice after each is
compared with the token that was speculated there. They are accepted up to the first mismatch, where the model's own
choice is taken. So every run yields at least one token, and the answer is the one that it would be without speculation.
There is no draft model. The speculative tokens come from the request's draft, which in training is the answer that
this clip got last time, and from the answer so far.

`PackedEngine` generates in rounds of two phases. Most answers need only one round.

1. Verify (`verify_drafts`). One ordinary forward pass runs each question and its whole draft after the video's KV
   cache. If the draft holds to its end, the answer is finished, and its logits are kept so that scoring needs no pass.

       text run          question   a    red   ball        (the draft is "a red ball <end>")
       model's choices   a          red  cube  ...
       accepted          a          red  cube              ("cube" replaces "ball", and later choices are void)

2. Step (`Decoder`). Each unfinished answer becomes a row of a batch, and the pass's keys and values are copied into
   the decoder's buffers. A step runs each row's last token and a few speculative ones (`speculate`), writes their keys
   and values in place, and accepts tokens as above. Nothing is rolled back: the next step overwrites what was rejected.

An answer ends at an end token, at a stop string or at its limit. The buffers hold a fixed number of new tokens, since
a limit may be thousands and most answers are short. An answer that fills them goes on in a new round with larger ones.

A weak model often falls into a loop, and repeats it up to the limit. The decoder doesn't wait for such an answer. The
next round takes more of the loop for its draft, and one pass verifies that.

A choice is the argmax of the logits, without the banned tokens. Sampling adds seeded Gumbel noise before the argmax,
so it works with speculation too. A step changes no shape and reads nothing back to the host, which lets
`cuda/graphs.py` capture it, as it is, in a CUDA graph.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, repeat
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from s3t.engine.attention import ANY_SHAPE_BACKENDS, MASK_ALIGNMENT, round_up, within_window
from s3t.engine.base import NAN_LOGITS, EndCheck
from s3t.engine.block import Block, BlockInputs, BlockLora, Rope
from s3t.engine.blocks.qwen3_5 import RecurrentBlock, RecurrentState
from s3t.engine.devices import to_device
from s3t.engine.kv_cache import LayerKV, PassCache
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora
from s3t.engine.sampling import Sampling, with_noise
from s3t.messages import S3TError

EAGER_STEP_TOKENS = 12  # in a step that speculates outside a CUDA graph
LOOKUP_TOKENS = 128  # of the draft and the answer so far, in which speculative tokens are looked up
LONGEST_MATCH = 4  # tokens that such a lookup compares
LOOP_TOKENS = 64  # an answer is in a loop if its last so many tokens are one stretch, at least twice over
LOOP_DRAFT_TOKENS = 128  # of a loop, that one pass verifies
NO_TOKEN = -1
MASKED = -30_000.0  # the bias on a key that can't be seen. Unlike -inf, it gives no NaN where all are masked.


class SpecialTokens(NamedTuple):
    """The ids of the tokens that end an answer, and of those that are never chosen, on the model's device."""

    end: Tensor
    banned: Tensor


@dataclass(eq=False)
class Answer:
    """What the host knows of an answer while it is being generated."""

    question: tuple[int, ...]
    """The prompt's tokens after the video."""
    draft: Sequence[int]
    max_tokens: int
    has_ended: EndCheck
    sampling: Sampling | None = None
    """None means greedy. Answers that are decoded together have one temperature."""
    tokens: list[int] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return len(self.tokens) >= self.max_tokens or self.has_ended(self.tokens)

    def draft_to_verify(self) -> Sequence[int]:
        """The speculative tokens of the next pass: at first the request's draft, and later any loop's next turns."""
        draft = list(islice(cycle(final_loop(self.tokens)), LOOP_DRAFT_TOKENS)) if self.tokens else self.draft
        tokens_left = self.max_tokens - len(self.tokens)
        # Nothing is predicted from the last token. Without it, this is the very text that scoring the draft would run.
        return draft[:tokens_left][:-1]

    def text(self) -> tuple[int, ...]:
        """What the next pass runs after the video."""
        return (*self.question, *self.tokens, *self.draft_to_verify())

    def accept(self, choices: Sequence[int]) -> None:
        """Append that pass's choices, up to and including the first that differs from the draft."""
        expected = [*self.draft_to_verify(), NO_TOKEN]
        for choice, drafted in zip(choices, expected, strict=True):
            self.tokens.append(choice)
            if choice != drafted or self.is_finished:
                return

    def extend(self, new_tokens: Sequence[int]) -> None:
        """Append a decoder's tokens. It may have run past a stop string, so they are cut where that is complete."""
        tokens = [*self.tokens, *new_tokens]
        length = bisect_left(range(len(tokens)), True, key=lambda length: self.has_ended(tokens[:length]))
        self.tokens = tokens[:length]


class Continuation(NamedTuple):
    """An unfinished answer, as a `Decoder` takes it over. Every token before its last one has keys and values."""

    answer: Answer
    cache: PassCache
    """What the pass left of the video and its texts. Answers about one video have the same object."""
    text_rows: range
    """Where this question and answer are in `cache`."""
    max_new_tokens: int


def final_loop(tokens: Sequence[int]) -> Sequence[int]:
    """The stretch that the last LOOP_TOKENS tokens repeat, as it would come next. It is empty if they don't."""
    if len(tokens) >= LOOP_TOKENS:
        tail = tokens[-LOOP_TOKENS:]
        for period in range(1, LOOP_TOKENS // 2 + 1):
            if tail[period:] == tail[:-period]:
                return tail[-period:]
    return ()


# Phase 1: one pass over the questions and their drafts


def verify_drafts(
    answers: Sequence[Answer], logits: Tensor, choice_counts: list[int], banned: Tensor, *, refuses_nan: bool
) -> None:
    """Give each answer at least one more token, from the logits (choices × vocabulary) of a pass over their texts."""
    scores = _sampling_scores(logits, answers, choice_counts)
    choices = iter(_choose_tokens(scores, banned, refuses_nan=refuses_nan))
    for answer, count in zip(answers, choice_counts, strict=True):
        answer.accept(list(islice(choices, count)))


def _sampling_scores(logits: Tensor, answers: Sequence[Answer], choice_counts: list[int]) -> Tensor:
    """What the choices are the argmax of: the logits, with noise if the answers are sampled."""
    scores = []
    for answer, answer_logits in zip(answers, logits.split(choice_counts), strict=True):
        if answer.sampling is None:  # then all of them are greedy
            return logits
        answer_indices = len(answer.tokens) + torch.arange(len(answer_logits), device=logits.device)
        scores.append(with_noise(answer_logits, answer.sampling.temperature, answer.sampling.seed, answer_indices))
    return torch.cat(scores)


def _choose_tokens(scores: Tensor, banned: Tensor, *, refuses_nan: bool) -> list[int]:
    """Each row's argmax. NaN would decode as token 0 and count as a wrong answer. In training it only skips a step."""
    choices = scores.index_fill(1, banned, -torch.inf).argmax(1)
    *tokens, has_nan = torch.cat([choices, scores.isnan().any()[None]]).tolist()  # one wait for the device, not two
    if has_nan and refuses_nan:
        raise S3TError(NAN_LOGITS)
    return tokens


# Phase 2: steps over fixed buffers


class DecoderShape(NamedTuple):
    """The sizes that stay fixed for a decoder's life."""

    batch_size: int
    step_tokens: int
    """Tokens that a step runs for each row: its last one, and then speculative ones."""
    token_budget: int
    """New tokens that a row can hold."""
    kv_capacity: int
    """Slots in each KV buffer."""

    @property
    def slots_per_row(self) -> int:
        """A row's last step may write speculative tokens beyond its budget."""
        return self.token_budget + self.step_tokens

    @classmethod
    def fitting(cls, rows: Sequence[Continuation], batch_size: int, step_tokens: int, token_budget: int) -> Self:
        """The shape with the smallest KV buffers that hold these rows."""
        prompt_slots = sum(cache.length for cache in {row.cache for row in rows})
        new_slots = batch_size * (token_budget + step_tokens)
        return cls(batch_size, step_tokens, token_budget, round_up(prompt_slots + new_slots, MASK_ALIGNMENT))


def eager_shape(model: LanguageModel, rows: Sequence[Continuation]) -> DecoderShape:
    """The shape of a decoder whose step isn't a CUDA graph."""
    # There every token costs arithmetic, so speculation pays only for a lone answer that has a draft.
    # A recurrent state can't take a rejected token back.
    speculates = len(rows) == 1 and len(rows[0].answer.draft) > 0 and not model.recurrent_blocks
    step_tokens = EAGER_STEP_TOKENS if speculates else 1
    return DecoderShape.fitting(rows, len(rows), step_tokens, max(row.max_new_tokens for row in rows))


class Decoder:
    """Decodes a batch of answers over buffers that are allocated once and written in place.

    In each layer, all rows share one buffer of keys and one of values, so a video is stored once however many
    questions it has. A mask says which slots a row sees.

        | video A, its texts | video B, its texts | unused | row 0's new tokens | row 1's new tokens | ...

    A CUDA graph replays on the addresses that it was captured with. So a tensor that a step reads is never replaced,
    only overwritten.
    """

    def __init__(
        self, model: LanguageModel, lora: Lora, shape: DecoderShape, kv_buffers: Sequence[LayerKV] = ()
    ) -> None:
        self.model = model
        self.lora = lora
        self.shape = shape
        self.deltas = [block.deltas(lora) for block in model.blocks]
        self.cache_indices = model.cache_indices()
        batch_size = shape.batch_size

        with torch.device(model.device):
            # Each row's tokens. The first LOOKUP_TOKENS columns end with: its draft, NO_TOKEN, its answer so far.
            # New tokens follow.
            self.history = torch.zeros(batch_size, LOOKUP_TOKENS + shape.slots_per_row, dtype=torch.long)

            # Six numbers for each row, as views of one tensor so that one copy loads them.
            self.counters = torch.zeros(6, batch_size, dtype=torch.long)
            self.generated = self.counters[0]  # new tokens so far
            self.limit = self.counters[1]  # a row is finished when `generated` reaches this. An end token lowers it.
            self.prompt_length = self.counters[2]  # tokens that had keys and values at the start
            self.draft_column = self.counters[3]  # where in `history` the draft is as far along as the answer was
            self.seeds = self.counters[4, :, None]  # sampling's noise depends on the seed,
            self.first_answer_index = self.counters[5, :, None]  # and on a token's index in its answer

            self.temperature = torch.ones(())
            self.prompt_mask = torch.zeros(batch_size, shape.kv_capacity, dtype=torch.bool)  # slots seen at the start

            self.all_slots = torch.arange(shape.kv_capacity)
            self.step_offsets = torch.arange(shape.step_tokens)
            # Where each row's new tokens begin, in the RoPE tables and in the KV buffers: batch_size × 1
            self.first_rope_row = torch.arange(batch_size)[:, None] * shape.slots_per_row
            self.first_slot = self.first_rope_row + shape.kv_capacity - batch_size * shape.slots_per_row

        # `load` fills in the rest.
        self.kv_buffers = kv_buffers  # for each layer: kv_capacity (or more) × kv_heads × head_dim
        self.rope_tables: dict[Hashable, Rope] = {}  # each has a row for every new token that any row can have
        self.recurrent_states: dict[Block, RecurrentState] = {}
        self.special_tokens = SpecialTokens(end=self.step_offsets[:0], banned=self.step_offsets[:0])
        self.is_sampling = False

    @torch.no_grad()
    def decode(self, rows: Sequence[Continuation], special_tokens: SpecialTokens) -> list[list[int]]:
        """Each row's new tokens, once every row has ended, filled its slots or fallen into a loop."""
        self.load(rows, special_tokens)
        for steps in self.sync_intervals():
            for _ in range(steps):
                self.run_step()

            # The only wait for the device: one read of every row's progress and tokens
            progress = torch.cat([self.generated[:, None], self.limit[:, None], self.history[:, LOOKUP_TOKENS:]], 1)
            new_tokens = []
            all_finished = True
            for row, (generated, limit, *tokens) in zip(rows, progress.tolist(), strict=False):  # without the padding
                new_tokens.append(tokens[:generated])
                answer = [*row.answer.tokens, *new_tokens[-1]]
                if generated < limit and not row.answer.has_ended(answer) and not final_loop(answer):
                    all_finished = False
            if all_finished:
                break
        return new_tokens

    def sync_intervals(self) -> Iterator[int]:
        """How many steps to take before each look at whether all rows have finished."""
        return repeat(1)

    def run_step(self) -> Tensor:
        """Call `step`. `GraphDecoder` replays a captured one instead."""
        return self.step()

    def step(self) -> Tensor:
        """Run each row's last token and its speculative ones, and append those that are accepted.

        A finished row runs along with the others, and its count stays at its limit.
        Returns the logits: (batch_size × step_tokens) × vocabulary.
        """
        # The tokens to run, and each one's offset among its row's new slots: batch_size × step_tokens
        last_column = LOOKUP_TOKENS - 1 + self.generated
        offsets = self.generated[:, None] + self.step_offsets
        tokens = self.history.gather(1, last_column[:, None])
        if self.shape.step_tokens > 1:
            draft_column = self.draft_column + self.generated
            speculative = speculate(self.history, last_column, draft_column, self.shape.step_tokens - 1)
            tokens = torch.cat([tokens, speculative], 1)

        logits = self._forward(tokens.clamp(min=0).flatten(), offsets)  # a padding row has NO_TOKEN

        scores = logits.index_fill(1, self.special_tokens.banned, -torch.inf)
        scores = scores.view(*tokens.shape, -1)  # batch_size × step_tokens × vocabulary
        if self.is_sampling:
            scores = with_noise(scores, self.temperature, self.seeds, self.first_answer_index + offsets)
        choices = scores.argmax(-1)  # the model's choice after each token

        # All choices are written down, and `generated` says how many of them count.
        self.history.scatter_(1, LOOKUP_TOKENS + offsets, choices)

        # A speculative token is accepted if the model chose it, the answer goes on after it, and so for all before it.
        is_end = (choices[..., None] == self.special_tokens.end).any(-1)
        is_match = (choices[:, :-1] == tokens[:, 1:]) & ~is_end[:, :-1]
        accepted = is_match.cumprod(1).sum(1)
        self.generated.copy_(torch.minimum(self.generated + accepted + 1, self.limit))  # + 1: the choice after those

        has_ended = is_end.gather(1, accepted[:, None])[:, 0]
        self.limit.copy_(torch.where(has_ended, self.generated, self.limit))
        return logits

    def _forward(self, tokens: Tensor, offsets: Tensor) -> Tensor:
        """The language model on a step's tokens, which leaves their keys and values in the buffers."""
        model = self.model

        # A token sees its row's prompt, and its row's new slots up to its own.
        slots = self.first_slot + offsets
        is_earlier_new_slot = (self.all_slots >= self.first_slot[..., None]) & (self.all_slots <= slots[..., None])
        visible = (is_earlier_new_slot | self.prompt_mask[:, None]).flatten(0, 1)  # tokens × kv_capacity
        slots = slots.flatten()

        hidden = model.embed(tokens)  # tokens × hidden_size
        token_indices = (self.prompt_length[:, None] + offsets).flatten()  # these choose LoRA's dropout masks
        rope_rows = (self.first_rope_row + offsets).flatten()
        layer_inputs = model.layer_inputs(tokens, hidden, token_indices, self.lora)

        # Most blocks share their RoPE table and their mask, so each distinct one is prepared once.
        ropes = {}
        for source, table in self.rope_tables.items():
            rope_rows = rope_rows.to(table.cos.device)  # under a device map, blocks lie on several devices
            ropes[source] = Rope(table.cos[rope_rows], table.sin[rope_rows])
        biases: dict[Hashable, Tensor] = {}
        for depth, block in enumerate(model.blocks):
            lora = BlockLora(self.deltas[depth], token_indices)
            inputs = BlockInputs(hidden.to(block.device), ropes[block.rope_source], lora, layer_inputs[depth])
            if isinstance(block, RecurrentBlock):
                hidden = self._recurrent_block(block, inputs)
                continue

            mask_kind = (block.window, block.queries_per_kv, block.device)
            if mask_kind not in biases:
                bias = torch.where(within_window(visible, block.window), 0, MASKED).to(inputs.hidden)
                biases[mask_kind] = self.arrange_bias(bias.repeat_interleave(block.queries_per_kv, 0))
            buffers = self.kv_buffers[self.cache_indices[depth]].to(block.device)  # shared ones may lie elsewhere
            slots = slots.to(block.device)
            hidden = self.attention_block(block, inputs, buffers, slots, biases[mask_kind])
        return model.logits(hidden, self.lora)

    def arrange_bias(self, bias: Tensor) -> Tensor:
        """Lay out the mask, (tokens × queries_per_kv) × kv_capacity, as `attention_block` wants it."""
        return bias

    def attention_block(
        self, block: Block, inputs: BlockInputs, buffers: LayerKV, slots: Tensor, bias: Tensor
    ) -> Tensor:
        queries, gate = write_kv(block, inputs, buffers, slots)
        keys = buffers.keys[None, : self.shape.kv_capacity].transpose(1, 2)  # 1 × kv_heads × kv_capacity × head_dim
        values = buffers.values[None, : self.shape.kv_capacity].transpose(1, 2)
        with sdpa_kernel(ANY_SHAPE_BACKENDS):
            attended = scaled_dot_product_attention(queries[None], keys, values, bias, scale=block.scale)[0]
        return finish_block(block, inputs, attended, gate)

    def _recurrent_block(self, block: RecurrentBlock, inputs: BlockInputs) -> Tensor:
        """Run one token for each row, and advance the state in place."""
        projected = block.before_attention(inputs)
        lengths = torch.ones_like(self.generated, device=projected.queries.device)
        state = self.recurrent_states[block]
        outputs, new_state = block.recur(projected.queries[:, None], state, lengths)
        _overwrite(state, new_state)
        return block.after_attention(inputs, outputs[:, 0], projected.gate)

    def load(self, rows: Sequence[Continuation], special_tokens: SpecialTokens) -> None:
        """Set every buffer for these rows. The rest of the batch is padding, with a limit of 0."""
        self.special_tokens = special_tokens
        sampling = rows[0].answer.sampling
        self.is_sampling = sampling is not None
        if sampling:
            self.temperature.fill_(sampling.temperature)
        cache_starts = self._load_kv(rows)
        self._load_tokens(rows, cache_starts)

        padding = [rows[0]] * (self.shape.batch_size - len(rows))
        padded_rows = [*rows, *padding]
        self._load_recurrent_states(padded_rows)
        self._load_rope(padded_rows)

    def _load_kv(self, rows: Sequence[Continuation]) -> dict[PassCache, int]:
        """Copy the pass's caches end to end, and return the first slot of each. No step copies them again."""
        if not self.kv_buffers:
            self.kv_buffers = allocate_kv_buffers(rows[0].cache.layers, self.shape.kv_capacity)
        cache_starts = {}
        end = 0
        for cache in dict.fromkeys(row.cache for row in rows):
            start = end
            end = start + cache.length
            cache_starts[cache] = start
            for buffers, layer in zip(self.kv_buffers, cache.layers, strict=True):
                buffers.keys[start:end].copy_(layer.keys)
                buffers.values[start:end].copy_(layer.values)
        for buffers in self.kv_buffers:  # the rest may hold a NaN, which a mask doesn't hide
            buffers.keys[end : self.shape.kv_capacity] = 0
            buffers.values[end : self.shape.kv_capacity] = 0
        return cache_starts

    def _load_tokens(self, rows: Sequence[Continuation], cache_starts: dict[PassCache, int]) -> None:
        # These are built on the host, and then copied whole.
        history = torch.full(self.history.shape, NO_TOKEN)
        counters = torch.zeros(self.counters.shape, dtype=torch.long)
        prompt_mask = torch.zeros(self.prompt_mask.shape, dtype=torch.bool)
        for index, (answer, cache, text_rows, max_new_tokens) in enumerate(rows):
            start = cache_starts[cache]
            prompt_mask[index, start : start + cache.video.length] = True
            prompt_mask[index, start + text_rows.start : start + text_rows.stop] = True

            lookup = [*answer.draft, NO_TOKEN, *answer.tokens][-LOOKUP_TOKENS:]
            history[index, LOOKUP_TOKENS - len(lookup) : LOOKUP_TOKENS] = torch.tensor(lookup)

            # The answer's n-th token lies len(draft) + 1 columns after the draft's n-th.
            last_column = LOOKUP_TOKENS - 1
            draft_column = last_column - (len(answer.draft) + 1)
            prompt_length = cache.video.length + len(text_rows)
            seed = answer.sampling.seed if answer.sampling else 0
            counters[1:, index] = torch.tensor([max_new_tokens, prompt_length, draft_column, seed, len(answer.tokens)])

        device = self.history.device
        self.history.copy_(to_device(history, device))
        self.counters.copy_(to_device(counters, device))
        self.prompt_mask.copy_(to_device(prompt_mask, device))

    def _load_recurrent_states(self, rows: Sequence[Continuation]) -> None:
        """The pass ran rejected tokens too, so each row's state is recomputed from its video's, which is cheap."""
        for index, block in enumerate(self.model.recurrent_blocks):
            video_states = []
            text_inputs = []
            for row in rows:
                cached = row.cache.recurrent[index]
                start = row.text_rows.start - row.cache.video.length
                video_states.append(cached.video_state)
                text_inputs.append(cached.text_inputs[start : start + len(row.text_rows)])
            _, state = block.recur_each(text_inputs, video_states)
            _overwrite(self.recurrent_states.setdefault(block, state), state)

    def _load_rope(self, rows: Sequence[Continuation]) -> None:
        offsets = torch.arange(self.shape.slots_per_row)
        position_ids = [row.cache.video.next_position + len(row.text_rows) + offsets for row in rows]
        for source, table in self.model.rope(position_ids).items():
            _overwrite(self.rope_tables.setdefault(source, table), table)


def speculate(history: Tensor, last_column: Tensor, draft_column: Tensor, count: int) -> Tensor:
    """Propose each row's next `count` tokens by n-gram lookup: what followed its latest tokens earlier in the row.

    A row of `history` has a draft, NO_TOKEN, and the answer up to `last_column`. The longest match wins, and then the
    one nearest to `draft_column`. Returns batch_size × count.
    """
    device = history.device
    length = history.shape[1]
    columns = torch.arange(length, device=device)
    steps_back = torch.arange(LONGEST_MATCH, device=device)

    # The n-gram that ends at each column, and the one that ends the answer, both newest token first
    ngrams = history[:, (columns[:, None] - steps_back).clamp(min=0)]  # batch_size × length × LONGEST_MATCH
    latest = history.gather(1, (last_column[:, None] - steps_back).clamp(min=0))  # batch_size × LONGEST_MATCH
    is_same = (ngrams == latest[:, None]) & (ngrams != NO_TOKEN)
    match_length = is_same.cumprod(-1).sum(-1)

    # One more matching token outweighs any distance.
    distance = (columns - draft_column[:, None]).abs()
    merit = match_length * 2 * length - distance
    best_column = merit.masked_fill(columns >= last_column[:, None], -2 * length).argmax(1)

    # After a match in the answer itself, the tokens since then repeat, as in a list that loops.
    period = last_column - best_column
    ahead = torch.arange(count, device=device) % period[:, None]
    return history.gather(1, best_column[:, None] + 1 + ahead).clamp(min=0)


# A block's work in a step, before and after its attention. They are functions so that the fast path can compile them.


def write_kv(block: Block, inputs: BlockInputs, buffers: LayerKV, slots: Tensor) -> tuple[Tensor, Tensor | None]:
    """Put the tokens' keys and values in their slots. Returns the queries, and the block's gate if it has one.

    The query heads that share a KV head are folded into the token axis, so that attention reads each key once:
    kv_heads × (tokens × queries_per_kv) × head_dim.
    """
    queries, keys, values, gate = block.before_attention(inputs)
    if keys is not None and values is not None:
        buffers.keys[slots] = keys
        buffers.values[slots] = values
    grouped = torch.unflatten(queries, 1, (-1, block.queries_per_kv))  # tokens × kv_heads × queries_per_kv × head_dim
    return grouped.transpose(0, 1).flatten(1, 2), gate


def finish_block(block: Block, inputs: BlockInputs, attended: Tensor, gate: Tensor | None) -> Tensor:
    """The block's output. `attended` is laid out as the queries of `write_kv` are."""
    grouped = torch.unflatten(attended, 1, (-1, block.queries_per_kv))  # kv_heads × tokens × queries_per_kv × head_dim
    by_token = grouped.transpose(0, 1).flatten(1)
    return block.after_attention(inputs, by_token, gate)


def allocate_kv_buffers(like: Sequence[LayerKV], capacity: int) -> list[LayerKV]:
    buffers = []
    for keys, _ in like:
        shape = (capacity, *keys.shape[1:])
        buffers.append(LayerKV(keys.new_empty(shape), keys.new_empty(shape)))
    return buffers


def _overwrite(buffers: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for buffer, value in zip(buffers, values, strict=True):
        buffer.copy_(value)

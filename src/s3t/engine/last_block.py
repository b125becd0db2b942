"""The language model's last block, run by itself on recorded inputs.

An adapter on that block alone changes nothing below it. So the rest of the model runs once for each video and question,
and a step costs a few tokens of one block. Any question can be replayed against any video of the same layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from s3t.backbones.base import Backbone, Request, Role
from s3t.engine.lora import Updates
from s3t.engine.packed import TEXTS_PER_PASS, PackedEngine, Prefix, packed
from s3t.engine.passes import Output
from s3t.errors import S3TError
from s3t.storage.cache import Tensors
from s3t.storage.files import digest
from s3t.video import View

NOT_REPLAYABLE = "The engine can't replay this model's last block by itself. Use another recipe."
LIKELIEST = 8
TOLERANCE = 0.05  # of the largest logit, which leaves room for bf16

Asked = Sequence[tuple[str, Sequence[int]]]
"""Questions, each with an answer's tokens."""


@dataclass(frozen=True)
class Replay:
    """Videos first, then heads where there are any, then the rows that predict the answers' tokens."""

    hidden: Tensor
    """What the output layer would be given."""
    attention: Tensor
    """The log of each head's attention to each of the video's tokens."""
    read: Tensor
    """Each head's output."""


class LastBlock:
    """Records the block's inputs once, through the cache, and replays it on them as often as is wanted."""

    def __init__(self, model: Backbone) -> None:
        self.model: PackedEngine = packed(model)
        self.language = self.model.language
        self.block = self.language.blocks[-1]
        if not self.block.is_replayable:
            raise S3TError(NOT_REPLAYABLE)

    def record(self, view: View, asked: Asked) -> list[Tensors]:
        """The block's inputs for the video, and then for each question with its answer, with the adapter in use."""
        model = self.model
        key = digest(model.vision.encoding(view).key, "last block", model.adapter and model.adapter.digest())
        keys = [key, *(digest(key, question, answer) for question, answer in asked)]
        if all(found := [model.cache.get(each) for each in keys]):
            return [each for each in found if each]
        reading = model.prefill(view)
        assert isinstance(reading, Prefix)
        recorded = [_inputs(model.forward({reading: []}), 0, reading.past.length)]
        for start in range(0, len(asked), TEXTS_PER_PASS):
            recorded += self._ask([Request(reading, *each) for each in asked[start : start + TEXTS_PER_PASS]])
        for each, inputs in zip(keys, recorded, strict=True):
            model.cache.put(each, inputs)
        return recorded

    @torch.no_grad()
    def _ask(self, requests: Sequence[Request]) -> list[Tensors]:
        texts = [self.model.text_of(request) for request in requests]
        output, lengths = self.model.run(texts), [len(request.answer) for request in requests]
        logits, recorded, start = self.language.logits(output.last_rows(lengths), texts[0][0].lora).cpu(), [], 0
        for (_, text), own in zip(texts, logits.split(lengths), strict=True):
            likeliest = own.topk(LIKELIEST)
            inputs = _inputs(output, start, start := start + len(text))
            recorded.append(inputs | {"likeliest": likeliest.indices, "logits": likeliest.values})
        return recorded

    def frame_tokens(self, view: View) -> tuple[list[Tensor], str]:
        """The rows of the first frame's tokens and of the last's, and a key that views of one layout share."""
        family, layout = self.model.family, self.model.vision.encoding(view).layout()
        visual = (layout["input_ids"][0] == family.placeholder_id).nonzero()[:, 0]
        merged = getattr(family.config.vision_config, "temporal_patch_size", 1)  # frames that share tokens
        share = len(visual) // -(-len(view.indices) // merged)
        key = digest(visual.tolist(), layout["position_ids"].tolist(), len(view.indices))
        return [visual[:share], visual[-share:]], key

    def output_weights(self, tokens: list[int]) -> Tensor:
        """Width × tokens. Found by calling the layer, whose weights may be packed."""
        head = self.language.head
        basis = torch.eye(head.base.in_features, dtype=self.language.dtype, device=self.model.device)
        return torch.cat([head(part)[:, tokens] for part in basis.split(256)]).to(self.model.device).float()

    def logits(self, hidden: Tensor) -> Tensor:
        """Over the whole vocabulary, from a replay's `hidden`."""
        logits: Tensor = self.language.head(hidden.to(self.language.dtype))
        return logits.to(hidden.device)

    def check(self, video: Tensors, question: Tensors) -> None:
        """Make sure that a replay gives the logits that were recorded."""
        hidden, tokens = self.replay([video], [question]).hidden[0, 0], question["likeliest"][0].tolist()
        replayed, recorded = (hidden @ self.output_weights(tokens)).cpu(), question["logits"][0].float()
        if not (replayed - recorded).abs().max() <= TOLERANCE * recorded.abs().max():
            raise S3TError(NOT_REPLAYABLE)

    def replay(
        self,
        videos: Sequence[Tensors],
        questions: Sequence[Tensors],
        role: Role = Role.REFERENCE,
        dropout_seed: int = 0,
    ) -> Replay:
        """Every question on every video. The videos have the same positions."""
        video = self._placed({**videos[0], "hidden": torch.stack([each["hidden"] for each in videos])})
        text = self._placed({key: torch.cat([each[key] for each in questions]) for key in ("hidden", "cos", "sin")})
        rows, visible = (each.to(self.block.device) for each in _answer_rows(questions))
        answers = {key: value[rows] for key, value in text.items()}

        with torch.set_grad_enabled(role is Role.STUDENT):
            lora = self.model.lora(role, dropout_seed, joined=False)
            updates = self.language.updates(lora)[-1]
            queries = self._project(answers, "q", updates)[0] * self.block.scale
            to_video, from_video, video_total = _attend(queries, *self._project(video, "kv", updates))
            _, from_text, text_total = _attend(queries, *self._project(text, "kv", updates), visible=visible)
            total = torch.logaddexp(video_total, text_total)
            read = from_video * (video_total - total).exp() + from_text * (text_total - total).exp()
            attended = read.transpose(1, 2).flatten(2).to(answers["hidden"])
            carried = self.block.carried(answers["hidden"], 0, updates)
            hidden = self.language.norm(self.block.finish(answers["hidden"], attended, 0, updates, *carried))
            return Replay(hidden.float().to(self.model.device), to_video - total, read)

    def _project(self, inputs: Tensors, kinds: str, updates: Updates) -> list[Tensor]:
        """Queries, keys or values, as heads × tokens × width."""
        heads = (each.transpose(-2, -3).float() for each in self.block.heads(kinds, inputs["hidden"], 0, updates))
        angles = inputs["cos"], inputs["sin"]
        return [
            each if kind == "v" else self.block.rotated(each, *angles) for kind, each in zip(kinds, heads, strict=True)
        ]

    def _placed(self, tensors: Tensors) -> Tensors:
        return {key: value.to(self.block.device) for key, value in tensors.items()}


def _inputs(output: Output, start: int, end: int) -> Tensors:
    named = zip(("hidden", "cos", "sin"), output.last_inputs, strict=True)
    return {name: each[start:end].to("cpu", copy=True) for name, each in named}


def _answer_rows(questions: Sequence[Tensors]) -> tuple[Tensor, Tensor]:
    """Among the questions' tokens laid end to end: those that predict an answer's, and which each of them can see."""
    spans, start = [], 0
    for question in questions:
        end = start + len(question["hidden"])
        spans += [(start, row) for row in range(end - len(question["logits"]), end)]
        start = end
    starts, rows = torch.tensor(spans).T
    positions = torch.arange(start)
    return rows, (starts[:, None] <= positions) & (positions <= rows[:, None])


def _attend(queries: Tensor, keys: Tensor, values: Tensor, *, visible: Tensor | None = None) -> tuple[Tensor, ...]:
    """The scores, the output, and the log of the softmax's total, with which two parts of a sequence are joined."""
    heads, rows, width = queries.shape

    def by_head(grouped: Tensor) -> Tensor:
        return grouped.view(*grouped.shape[:-3], heads, rows, -1)

    scores = by_head(queries.reshape(keys.shape[-3], -1, width) @ keys.mT)
    scores = scores if visible is None else scores.masked_fill(~visible, -torch.inf)
    total = scores.logsumexp(-1, keepdim=True)
    weights = (scores - total).exp().view(*keys.shape[:-2], -1, keys.shape[-2])
    return scores, by_head(weights @ values), total

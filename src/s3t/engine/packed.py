"""The engine for supported families. A view is encoded once, read once, and shared by every question about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from s3t.backbones.base import Reading, Request, Role
from s3t.backbones.family import Family
from s3t.backbones.identity import code_of
from s3t.engine.answers import Answer, ReferenceResults
from s3t.engine.attention import video_masks
from s3t.engine.base import NAN_LOGITS, Engine
from s3t.engine.devices import to_device, to_model
from s3t.engine.encoding import QUESTION, Encoding, encode_images_together
from s3t.engine.kernels import Kernels
from s3t.engine.keys_values import KeysValues
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora
from s3t.engine.passes import Output, Pass, Segment, Video
from s3t.engine.sampling import samplings, with_noise
from s3t.engine.vision import Vision
from s3t.errors import S3TError
from s3t.storage.cache import Cache, Tensors
from s3t.storage.files import Json, digest
from s3t.video import View

TEXTS_PER_PASS = 16
VIDEO_TOKENS_PER_PASS = 16_384  # a longer video goes alone
FRAMES_AT_ONCE = 32
FIRST_ROOM = 64  # tokens in an answer's first round of decoding. Each later round has four times as many.
MAX_STORED_PREFIX_BYTES = 64 * 2**20  # an 8B model's is 450 MB, and a GPU recomputes it as fast as a disk reads it


@dataclass(eq=False)
class Prefix(Reading):
    """The language model reads the video when it is first asked something, so that one pass can do both."""

    lora: Lora
    past: KeysValues
    next_position: Tensor
    rest: str
    """The prompt after the video, with a mark for the question."""
    key: str = ""
    encoding: Encoding | None = None
    """Until the video is read."""
    features: Tensors | None = None
    scored: dict[tuple[tuple[int, ...], int], Tensor] = field(default_factory=dict)
    """Logits that decoding has already computed, by their text and the length of its answer."""


Text = tuple[Prefix, Sequence[int]]


class PackedEngine(Engine):
    """Packs videos and questions into as few passes as fit."""

    def __init__(self, model: Any, family: Family, facts: Json, kernels: Kernels, cache: Cache) -> None:
        super().__init__(model, family, facts)
        self.kernels, self.cache = kernels, cache
        self.language = LanguageModel(model, family, kernels.block_type)
        if kernels.joins_projections:
            self.language.join_projections()
        self.joins = self.language.joins
        scope = digest(
            {key: value for key, value in facts.items() if key not in ("model", "revision")}, code_of(family)
        )
        self.vision = Vision(model, family, cache, scope, self.process, self.language.adaptable())
        self._references = ReferenceResults()
        self._ends, self._banned = (
            torch.tensor(tokens, dtype=torch.long, device=self.language.device)
            for tokens in (self.end_tokens, self.banned_tokens)
        )

    def prefetch(self, views: Sequence[View]) -> None:
        """Their features are fetched from the cache, or else their frames decoded and processed."""
        self.vision.expected_variant = self.vision.variant(self.adapter)
        self.vision.prefetcher.prefetch(views)

    def views_at_once(self, frames: int) -> int:
        """One view keeps a CPU busy. A GPU needs several short ones."""
        return 1 if self.device.type == "cpu" else min(TEXTS_PER_PASS, max(1, FRAMES_AT_ONCE // frames))

    def score_many(self, requests: Sequence[Request]) -> list[Tensor]:
        """Logits that decoding has just computed, and the reference's for an unchanged answer, take no pass."""
        texts = [self.text_of(request) for request in requests]
        found = {}
        for place, ((reading, text), request) in enumerate(zip(texts, requests, strict=True)):
            if (key := (tuple(text), len(request.answer))) in reading.scored:
                found[place] = reading.scored.pop(key)
        for batch in _batches(texts, [place for place in range(len(texts)) if place not in found]):
            reading, lengths = texts[batch[0]][0], [len(requests[place].answer) for place in batch]
            with torch.set_grad_enabled(reading.role is Role.STUDENT):
                run = partial(self._last_rows, [texts[place] for place in batch], lengths)
                is_reusable = len(batch) == 1 and self._is_cached(reading)
                hidden = self._references.remember(reading.key, requests[batch[0]], run) if is_reusable else run()
                found |= zip(batch, self.language.logits(hidden, reading.lora).split(lengths), strict=True)
        return [found[place] for place in range(len(texts))]

    def decode_many(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        *,
        stop: Sequence[str] = (),
        temperature: float = 0,
        seed: int = 0,
    ) -> list[list[int]]:
        """One pass reads the questions and checks the drafts. Answers that it doesn't end are decoded side by side."""
        answers, has_stopped = [], self.stop_check(stop)
        for request, sampling in zip(requests, samplings(temperature, seed, len(requests)), strict=True):
            reading, question = self.text_of(request._replace(answer=()))
            limit = min(max_tokens, self.token_budget(reading.past.length + len(question)))
            answers.append(Answer(question, request.answer, limit, self.end_tokens, has_stopped, sampling))
        readings, room = [_prefix(request.reading) for request in requests], FIRST_ROOM
        while unfinished := [place for place, answer in enumerate(answers) if not answer.is_finished]:
            texts = [(reading, answer.text()) for reading, answer in zip(readings, answers, strict=True)]
            for batch in _batches(texts, unfinished):
                self._decode([texts[place] for place in batch], [answers[place] for place in batch], room)
            room *= 4
        return self.watched([answer.tokens for answer in answers])

    def backward(self, loss: Tensor) -> None:
        """The fast path may fail here, or may have failed since the forward pass."""
        self.kernels.backward(loss)

    def text_of(self, request: Request) -> Text:
        """The tokens after the video: the rest of the prompt, any forced start, and all but the answer's last one."""
        reading = _prefix(request.reading)
        prompt = reading.rest.replace(QUESTION, self.family.as_text(request.question))
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False) + self.opening_tokens(request.start)
        self.token_budget(reading.past.length + len(tokens), max(1, len(request.answer)))
        return reading, (*tokens, *request.answer[:-1])

    def run(self, texts: Sequence[Text]) -> Output:
        """One pass over these texts, whose readings have one `Lora`, and each reading's texts next to each other."""
        by_reading = {reading: [text for _, text in same] for reading, same in groupby(texts, lambda each: each[0])}
        with torch.set_grad_enabled(texts[0][0].role is Role.STUDENT):
            joins_passes = self.kernels.for_passes(self.language, texts[0][0].lora).joins_passes
        if not joins_passes:
            # An image has so few tokens that a pass of its own would double the language model's time.
            unread = [reading for reading in by_reading if reading.encoding]
            self._read([reading for reading in unread if not (reading.view and reading.view.is_image)])
        return self.forward(by_reading)

    def forward(self, texts: dict[Prefix, list[Sequence[int]]]) -> Output:
        """One pass over these texts and whichever of their videos are still unread."""
        first = next(iter(texts))
        with torch.set_grad_enabled(first.role is Role.STUDENT):
            kernels = self.kernels.for_passes(self.language, first.lora)
            segments = [Segment(each.past, each.next_position, own, self._video(each)) for each, own in texts.items()]
            checkpointed = self.family.settings.gradient_checkpointing
            output = Pass(self.language, kernels, segments).run(first.lora, checkpointed=checkpointed)
        for reading in texts:
            reading.encoding = reading.features = None
        return output

    def _open_many(self, views: Sequence[View | None], role: Role, lora: Lora) -> list[Reading]:
        images = {view: self.vision.encoding(view) for view in views if view and view.is_image}
        variant = "" if role is Role.REFERENCE else self.vision.variant(self.adapter, lora)
        if variant is not None and self.family.takes_images:
            encode = partial(self._encode, lora)
            encode_images_together(list(images.values()), encode, variant, self.vision.frames_per_batch)
        return [self._open(view, role, lora, images) for view in views]

    def _open(self, view: View | None, role: Role, lora: Lora, images: dict[View, Encoding]) -> Prefix:
        if view is None:
            prompt = self.family.render(QUESTION, video=False)
            return Prefix(None, role, None, 0, lora, KeysValues(0), self.family.first_position(), prompt)
        encoding = images.get(view) or self.vision.encoding(view)
        layout = encoding.layout()
        past, (width, height) = KeysValues(layout["input_ids"].shape[1]), layout["frame_size"].tolist()
        self.token_budget(tokens := past.length + len(layout["rest"]))
        rest = self.tokenizer.decode(layout["rest"], clean_up_tokenization_spaces=False)
        reading = Prefix(view, role, (width, height), tokens, lora, past, layout["next_position"], rest, encoding.key)
        reading.encoding = encoding
        if role is not Role.REFERENCE:  # whose result may be known already
            reading.features = self._features(encoding, lora, self.vision.variant(self.adapter, lora))
        return reading

    def _features(self, encoding: Encoding, lora: Lora, variant: str | None) -> Tensors:
        return encoding.features(partial(self._encode, lora), variant, self.vision.frames_per_batch)

    def _encode(self, lora: Lora, pixels: Tensors) -> Tensors:
        lora = self.vision.part_of(lora)
        with torch.set_grad_enabled(torch.is_grad_enabled() and any(each.requires_grad for each in lora.stacks)):
            kernels = self.kernels.for_frames(lora, self.vision.adapted_layers(lora), self.vision.encode, pixels)
            return self.vision.encode(kernels, lora, pixels)

    def _video(self, reading: Prefix) -> Video | None:
        if reading.encoding is None:
            return None
        layout, family = reading.encoding.layout(), self.family
        features = reading.features or self._features(reading.encoding, reading.lora, "")
        ids = layout["input_ids"]
        visual = (ids[0] == family.placeholder_id).nonzero()[:, 0]
        if len(visual) != len(features["embeddings"]):
            raise S3TError(
                f"The processor of '{family.settings.model}' leaves {len(visual)} places for a video, but its encoder"
                f" gives {len(features['embeddings'])} features. Its files don't belong together; download it again."
            )
        embeddings = family.embed(self.model, to_device(ids, self.language.device), features)["inputs_embeds"][0]
        tokens = ids[0].index_fill(0, visual, getattr(family.config.get_text_config(), "pad_token_id", None) or 0)
        masks = video_masks(family, layout, {block.window for block in self.language.blocks})
        return Video(embeddings, layout["position_ids"], tokens, masks, family.deepstack(features), visual)

    def _is_cached(self, reading: Prefix) -> bool:
        return self.cache.enabled and reading.role is Role.REFERENCE and bool(reading.view and reading.view.recurs)

    def _read(self, readings: list[Prefix]) -> None:
        """Videos alone. The reference's are kept in the cache if they are small, and so are read one at a time."""
        for reading in filter(self._is_cached, readings):
            if stored := self.cache.get(key := digest(reading.key, "keys and values")):
                reading.past.restore(to_model(stored, self.model))
                reading.encoding = None
                continue
            self.forward({reading: []})
            if sum(each.nbytes for each in reading.past.tensors().values()) <= MAX_STORED_PREFIX_BYTES:
                self.cache.put(key, reading.past.tensors())
        if unread := [reading for reading in readings if reading.encoding]:
            self.forward({reading: [] for reading in unread})

    def _last_rows(self, texts: Sequence[Text], lengths: Sequence[int]) -> Tensor:
        return self.run(texts).last_rows(lengths)

    def _decode(self, texts: Sequence[Text], answers: Sequence[Answer], room: int) -> None:
        first, lengths = texts[0][0], [len(answer.guess()) + 1 for answer in answers]
        with torch.set_grad_enabled(first.role is Role.STUDENT):
            output = self.run(texts)
            logits = self.language.logits(output.last_rows(lengths), first.lora)
            by_answer = logits.split(lengths)
        choices = iter(self._choices(_scores(logits.detach(), answers, lengths)))
        traces = dict(zip(dict.fromkeys(reading for reading, _ in texts), output.traces, strict=True))
        starts, offsets = {}, {reading: reading.past.length for reading in traces}
        for (reading, text), answer, own in zip(texts, answers, by_answer, strict=True):
            answer.confirm([next(choices) for _ in range(len(own))])
            if not answer.is_finished:
                video = reading.past.length
                starts[answer] = answer.start(traces[reading], video, offsets[reading], reading.next_position, room)
            elif len(answer.tokens) == len(own) and len(text) == len(answer.question) + len(own) - 1:
                reading.scored = {(tuple(text), len(own)): own}
            offsets[reading] += len(text)
        if starts:
            begun = list(starts.values())
            decoder = self.kernels.for_decoding(self.language, first.lora).decoder(self.language, first.lora, begun)
            for answer, tokens in zip(starts, decoder.decode(begun, self._ends, self._banned), strict=True):
                answer.extend(tokens)

    def _choices(self, logits: Tensor) -> list[int]:
        """NaN would decode as token 0, and be scored as a wrong answer. In training it only skips the step."""
        choices = logits.index_fill(1, self._banned, -torch.inf).argmax(1)
        *chosen, has_nan = torch.cat([choices, logits.isnan().any()[None]]).tolist()
        if has_nan and not self.is_training:
            raise S3TError(NAN_LOGITS)
        return chosen


def _prefix(reading: Reading) -> Prefix:
    assert isinstance(reading, Prefix), "a reading belongs to the model that made it"
    return reading


def _scores(logits: Tensor, answers: Sequence[Answer], lengths: Sequence[int]) -> Tensor:
    """What the next tokens are the argmax of. `logits` has `lengths` rows for each answer."""
    scores = []
    for answer, own in zip(answers, logits.split(list(lengths)), strict=True):
        if answer.sampling is None:
            return logits
        indices = len(answer.tokens) + torch.arange(len(own), device=own.device)
        scores.append(with_noise(own, answer.sampling.temperature, answer.sampling.seed, indices))
    return torch.cat(scores)


def _batches(texts: Sequence[Text], places: Sequence[int]) -> Iterator[list[int]]:
    """Those `places` of `texts` that can share a pass, with each reading's next to each other."""
    groups: dict[tuple[Lora, Role], dict[Prefix, list[int]]] = {}
    for place in places:
        reading = texts[place][0]
        groups.setdefault((reading.lora, reading.role), {}).setdefault(reading, []).append(place)
    for group in groups.values():
        batch, tokens = list[int](), 0
        for reading, own in group.items():
            for start in range(0, len(own), TEXTS_PER_PASS):
                more = own[start : start + TEXTS_PER_PASS]
                tokens += reading.past.length
                if batch and (len(batch) + len(more) > TEXTS_PER_PASS or tokens > VIDEO_TOKENS_PER_PASS):
                    yield batch
                    batch, tokens = [], reading.past.length
                batch += more
        yield batch

"""Prefill: from a view to a KV cache that every question about it shares.

A prompt is cut after its last visual token. The part before the cut, called the video, is the same for every question.
The part after it, called a text, is the rest of the chat template with the question, and any answer tokens.

1. `prefill_many` lays out the video's tokens and gets their visual features. It returns a `Prefix` for each view.
   The language model hasn't run yet.
2. Decoding and scoring turn their requests into texts (`text_of`), and group those that can share a pass (`batches`).
3. `run` takes one batch through the language model. The first time, that fills the video's KV cache. Waiting until
   then lets a GPU do the video and its first texts in one pass, and lets a reused result skip the video altogether.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from s3t.backbones.base import Reading, Request, Role
from s3t.backbones.family import Family
from s3t.engine.attention import video_masks
from s3t.engine.base import QUESTION, Engine
from s3t.engine.devices import to_device, to_model
from s3t.engine.kernels import Kernels
from s3t.engine.kv_cache import KVCache
from s3t.engine.language import LanguageModel
from s3t.engine.lora import Lora
from s3t.engine.passes import Pass, PassOutput, PromptGroup, VideoInputs
from s3t.engine.vision import BASE_ENCODER, Encoding, Vision
from s3t.messages import S3TError
from s3t.storage.cache import Cache, Tensors
from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.video import View

TEXTS_PER_PASS = 16
VIDEO_TOKENS_PER_PASS = 16_384  # a longer video goes alone
TEXT_TOKENS_PER_VIDEO = 8192  # in one pass, since their mask grows with the square. A longer text goes alone.
FRAMES_AT_ONCE = 32
MAX_STORED_PREFIX_BYTES = 64 * 2**20  # an 8B model's is 450 MB, and a GPU recomputes it as fast as a disk reads it


@dataclass(eq=False)
class Prefix(Reading):
    """A `Reading` with its KV cache: the start that all prompts about one view share."""

    lora: Lora
    kv_cache: KVCache
    template: str
    """The prompt after the video, with `QUESTION` where the question goes."""
    view_key: str = ""
    """Identifies the model and the view in caches."""
    encoding: Encoding | None = None
    """The video that is still to be prefilled. None once `kv_cache` is filled, and without a video."""
    features: Tensors | None = None
    """Its visual features, if they have been fetched."""
    decoded_logits: dict[tuple[tuple[int, ...], int], Tensor] = field(default_factory=dict)
    """Logits that decoding leaves for scoring, by the text's tokens and the length of the answer."""


class Text(NamedTuple):
    """Tokens that continue a prefix."""

    prefix: Prefix
    tokens: tuple[int, ...]


Key = TypeVar("Key")


class Batch(NamedTuple, Generic[Key]):
    """Texts that can share a pass, under the caller's keys. Those of one video are neighbours."""

    lora: Lora
    role: Role
    texts: dict[Key, Text]

    def grad_mode(self) -> torch.set_grad_enabled:
        """The context in which to run the batch. Only a student's pass has gradients."""
        return torch.set_grad_enabled(self.role is Role.STUDENT)


class PrefillEngine(Engine):
    """The part of `PackedEngine` that turns views into prefixes, and runs texts after them."""

    def __init__(self, model: Any, family: Family, facts: Json, kernels: Kernels, cache: Cache) -> None:
        super().__init__(model, family, facts)
        self.kernels = kernels
        self.cache = cache
        self.language = LanguageModel(model, family, kernels.block_type)
        if kernels.joins_projections:
            self.joins = [group for block in self.language.blocks for group in block.join_projections()]
        self.vision = Vision(self, cache, self.language.adaptable_paths())

    def prefetch(self, views: Sequence[View]) -> None:
        self.vision.prefetch(views)

    def views_at_once(self, frames: int) -> int:
        if self.device.type == "cpu":
            return 1  # one view keeps a CPU busy, where a GPU needs several short ones
        return min(TEXTS_PER_PASS, max(1, FRAMES_AT_ONCE // frames))

    # 1. From views to prefixes

    def _make_readings(self, views: Sequence[View | None], role: Role, lora: Lora) -> list[Reading]:
        # An image alone would leave a GPU idle, so all of them are encoded first, in batches.
        images = {view: self.vision.encoding(view) for view in views if view and view.is_image}
        adapter_key = BASE_ENCODER if role is Role.REFERENCE else self.vision.adapter_key(lora)
        if adapter_key is not None and self.family.takes_images:
            self.vision.fetch_or_encode(list(images.values()), self.kernels, lora, adapter_key)

        readings: list[Reading] = []
        for view in views:
            if view is None:
                empty_cache = KVCache(0, self.family.first_position())
                template = self.family.render(QUESTION, video=False)
                readings.append(Prefix(None, role, None, tokens=0, lora=lora, kv_cache=empty_cache, template=template))
                continue
            encoding = images.get(view) or self.vision.encoding(view)
            prefix = self._video_prefix(encoding, role, lora)
            if role is not Role.REFERENCE:  # the reference's result may be known already, so its features can wait
                prefix.features = self.vision.features(encoding, self.kernels, lora, adapter_key)
            readings.append(prefix)
        return readings

    def _video_prefix(self, encoding: Encoding, role: Role, lora: Lora) -> Prefix:
        layout = encoding.layout()
        video_length = layout["input_ids"].shape[1]
        prompt_length = video_length + len(layout["rest"])
        self.token_budget(prompt_length)  # refuses a view that doesn't fit in the context
        width, height = layout["frame_size"].tolist()
        return Prefix(
            view=encoding.view,
            role=role,
            frame_size=(width, height),
            tokens=prompt_length,
            lora=lora,
            kv_cache=KVCache(video_length, layout["next_position"]),
            template=self.tokenizer.decode(layout["rest"], clean_up_tokenization_spaces=False),
            view_key=encoding.key,
            encoding=encoding,
        )

    # 2. From requests to texts

    def text_of(self, request: Request) -> Text:
        """The tokens after the video: the rest of the prompt, any forced start, and the answer.

        The answer's last token is left out, since nothing is predicted from it.
        """
        prefix = request.reading
        assert isinstance(prefix, Prefix), "a reading belongs to the model that made it"
        prompt = prefix.template.replace(QUESTION, self.family.as_text(request.question))
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False) + self.opening_tokens(request.start)
        self.token_budget(prefix.kv_cache.length + len(tokens), needed=max(1, len(request.answer)))
        return Text(prefix, (*tokens, *request.answer[:-1]))

    # 3. Through the language model

    def run(self, batch: Batch[Key]) -> PassOutput:
        """Run a batch, and prefill any of its videos that haven't been. Call it in the batch's `grad_mode`."""
        by_prefix: dict[Prefix, list[Sequence[int]]] = defaultdict(list)
        for prefix, tokens in batch.texts.values():
            by_prefix[prefix].append(tokens)

        if not self.kernels.for_passes(self.language, batch.lora).joins_passes:
            # An image has so few tokens that a pass of its own would double the language model's time.
            videos = [prefix for prefix in by_prefix if prefix.encoding and not prefix.encoding.view.is_image]
            self._prefill_without_texts(videos)
        return self._forward(by_prefix)

    def is_reusable(self, prefix: Prefix) -> bool:
        """Whether results on this prefix are worth caching: the base never changes, and the view will come again."""
        view_recurs = prefix.view is not None and prefix.view.recurs
        return self.cache.enabled and prefix.role is Role.REFERENCE and view_recurs

    def _prefill_without_texts(self, prefixes: Sequence[Prefix]) -> None:
        together = []
        for prefix in prefixes:
            if self.is_reusable(prefix):
                self._prefill_through_cache(prefix)
            else:
                together.append(prefix)
        if together:
            self._forward({prefix: [] for prefix in together})

    def _prefill_through_cache(self, prefix: Prefix) -> None:
        key = digest(prefix.view_key, "keys and values")
        stored = self.cache.get(key)
        if stored:
            prefix.kv_cache.load_tensors(to_model(stored, self.model))
            prefix.encoding = None
            return
        self._forward({prefix: []})  # alone, so that the stored bits don't depend on the rest of the batch
        tensors = prefix.kv_cache.tensors()
        if sum(tensor.nbytes for tensor in tensors.values()) <= MAX_STORED_PREFIX_BYTES:
            self.cache.put(key, tensors)

    def _forward(self, texts_by_prefix: dict[Prefix, list[Sequence[int]]]) -> PassOutput:
        lora = next(iter(texts_by_prefix)).lora
        kernels = self.kernels.for_passes(self.language, lora)
        groups = [
            PromptGroup(prefix.kv_cache, texts, self._video_inputs(prefix)) for prefix, texts in texts_by_prefix.items()
        ]
        checkpointed = self.family.settings.gradient_checkpointing
        output = Pass(self.language, kernels, groups).run(lora, checkpointed=checkpointed)

        for prefix in texts_by_prefix:  # their KV caches are filled now
            prefix.encoding = None
            prefix.features = None
        return output

    def _video_inputs(self, prefix: Prefix) -> VideoInputs | None:
        """The first block's input for the video, or None if there is nothing left to prefill."""
        if prefix.encoding is None:
            return None
        family = self.family
        layout = prefix.encoding.layout()
        features = prefix.features or self.vision.features(prefix.encoding, self.kernels, prefix.lora, BASE_ENCODER)

        input_ids = layout["input_ids"]  # 1 × tokens
        visual_rows = (input_ids[0] == family.placeholder_id).nonzero()[:, 0]
        if len(visual_rows) != len(features["embeddings"]):
            raise S3TError(
                f"The processor of '{family.settings.model}' leaves {len(visual_rows)} places for a video, but its"
                f" encoder gives {len(features['embeddings'])} features. Its files don't belong together; download it"
                " again."
            )
        embedded = family.embed(self.model, to_device(input_ids, self.language.device), features)
        pad_token = getattr(family.config.get_text_config(), "pad_token_id", None) or 0
        return VideoInputs(
            embeddings=embedded["inputs_embeds"][0],
            position_ids=layout["position_ids"],
            token_ids=input_ids[0].index_fill(0, visual_rows, pad_token),
            masks=video_masks(family, layout, {block.window for block in self.language.blocks}),
            deepstack=family.deepstack(features),
            visual_rows=visual_rows,
        )


def batches(texts: Mapping[Key, Text]) -> Iterator[Batch[Key]]:
    """Split texts into batches for `run`. A pass has one LoRA, and runs either with gradients or without."""
    by_role: dict[tuple[Lora, Role], dict[Prefix, dict[Key, Text]]] = defaultdict(lambda: defaultdict(dict))
    for key, text in texts.items():
        by_role[text.prefix.lora, text.prefix.role][text.prefix][key] = text

    for (lora, role), by_prefix in by_role.items():
        batch: dict[Key, Text] = {}
        video_tokens = 0
        for prefix, prefix_texts in by_prefix.items():
            for number, chunk in enumerate(_chunks(prefix_texts)):
                too_many_texts = number > 0 or len(batch) + len(chunk) > TEXTS_PER_PASS
                too_much_video = video_tokens + prefix.kv_cache.length > VIDEO_TOKENS_PER_PASS
                if batch and (too_many_texts or too_much_video):
                    yield Batch(lora, role, batch)
                    batch = {}
                    video_tokens = 0
                batch |= chunk
                video_tokens += prefix.kv_cache.length
        yield Batch(lora, role, batch)


def _chunks(texts: Mapping[Key, Text]) -> Iterator[dict[Key, Text]]:
    """Split one video's texts into as many as a pass may have."""
    chunk: dict[Key, Text] = {}
    for key, text in texts.items():
        tokens = sum(len(each.tokens) for each in (*chunk.values(), text))
        if len(chunk) == TEXTS_PER_PASS or (chunk and tokens > TEXT_TOKENS_PER_VIDEO):
            yield chunk
            chunk = {}
        chunk[key] = text
    yield chunk

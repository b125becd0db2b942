"""The vision side: from a view to the tokens and the visual features of its part of the prompt, through the cache.

Two things are cached, each under a key that has just what it depends on:

- the layout: token ids and position ids. It depends on the frames' size and times, so clips of one shape share it.
- the features: frame by frame if the model encodes frames apart, so that views share them, and else for the view.

Features also depend on any adapter on the vision side. An `adapter_key` is the hash of that part of the adapter,
BASE_ENCODER if there is none, or None while that part is being trained, when nothing can be cached.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from s3t.adapters.adapter import Adapter
from s3t.backbones.loading import code_of
from s3t.engine.base import QUESTION, Engine
from s3t.engine.devices import Prefetcher, pinned, to_model, with_model_dtype
from s3t.engine.kernels import Kernels
from s3t.engine.lora import NO_LORA, Lora, with_checkpointing, with_lora, wrap_forwards
from s3t.storage.cache import Cache, Tensors
from s3t.storage.hashes import digest
from s3t.video import View
from s3t.video.edits import blanked

BASE_ENCODER = ""
FRAMES_PER_BATCH = 32
MAX_PREFETCH_WORKERS = 4


class _HashedAdapter(NamedTuple):
    versions: object
    adapter: Adapter  # held so that the ids in `versions` can't be reused
    digest: str


class Vision:
    """Everything outside the language model counts as the vision side, the projector included."""

    def __init__(self, engine: Engine, cache: Cache, language_layers: set[str]) -> None:
        self.engine = engine
        self.model = engine.model
        self.family = engine.family
        self.cache = cache
        # The facts have the weights' hash. Without the name, a model that is moved or renamed keeps its cache.
        nameless_facts = {key: value for key, value in engine.facts.items() if key not in ("model", "revision")}
        self.model_key = digest(nameless_facts, code_of(self.family))
        self._language_layers = language_layers

        if self.model.device.type == "cpu":
            # Batches gain a CPU nothing, and would make a frame's bits depend on which others were cached.
            self.frames_per_batch = 1
            workers = 1
        else:
            self.frames_per_batch = FRAMES_PER_BATCH
            half_the_cores = (os.cpu_count() or 1) // 2
            workers = max(1, min(MAX_PREFETCH_WORKERS, half_the_cores))
        self._prefetcher = Prefetcher(self._prefetched_encoding, workers, depth=2 * workers)
        self._prefetch_adapter_key: str | None = BASE_ENCODER
        self._latest_encoding: Encoding | None = None
        self._hashed: _HashedAdapter | None = None

    def prefetch(self, views: Sequence[View]) -> None:
        """In the background, fetch these views' features from the cache, or else decode and process their frames."""
        self._prefetch_adapter_key = self.adapter_key(NO_LORA)
        self._prefetcher.prefetch(views)

    def _prefetched_encoding(self, view: View) -> "Encoding":
        encoding = Encoding(view, self)
        encoding.prefetch(self._prefetch_adapter_key)
        return encoding

    def encoding(self, view: View) -> "Encoding":
        """The view's `Encoding`. The latest is kept, since the student and the reference are shown one view in turn."""
        prefetched = self._prefetcher.take(view)
        if prefetched is not None:
            self._latest_encoding = prefetched
        elif self._latest_encoding is None or self._latest_encoding.view != view:
            self._latest_encoding = Encoding(view, self)
        return self._latest_encoding

    def adapter_key(self, lora: Lora) -> str | None:
        """What tells the features of the engine's adapter from any other's. None if they can't be cached."""
        all_factors = self.engine.adapter.factors if self.engine.adapter else {}
        factors = {path: pair for path, pair in all_factors.items() if path not in self._language_layers}
        if not factors:
            return BASE_ENCODER
        vision_part = Adapter(factors, "")
        if lora.dropout or any(tensor.requires_grad for tensor in vision_part.tensors().values()):
            return None

        # Hashing reads every factor, so it is done again only after one has been replaced or written to.
        versions = [(path, id(a), a._version, id(b), b._version, scale) for path, (a, b, scale) in factors.items()]
        if self._hashed is None or self._hashed.versions != versions:
            self._hashed = _HashedAdapter(versions, vision_part, vision_part.digest())
        return self._hashed.digest

    def features(self, encoding: "Encoding", kernels: Kernels, lora: Lora, adapter_key: str | None) -> Tensors:
        """A row for each of the view's visual tokens, on the model's device."""
        if adapter_key is None:
            return self._encode_checked(kernels, lora, to_model(encoding.pixels(), self.model))
        self.fetch_or_encode([encoding], kernels, lora, adapter_key)
        encoding.features[adapter_key] = to_model(encoding.features[adapter_key], self.model)
        return encoding.features[adapter_key]

    def fetch_or_encode(self, encodings: Sequence["Encoding"], kernels: Kernels, lora: Lora, adapter_key: str) -> None:
        """Give one video, or any number of images, their features. Only the frames that the cache lacks are encoded."""
        keys = {each: each.feature_keys(adapter_key) for each in encodings if adapter_key not in each.features}
        # A frame that is shown twice is encoded once.
        owners = {key: encoding for encoding, own_keys in keys.items() for key in own_keys}

        parts = {}
        missing_by_size = defaultdict(list)
        for key, encoding in owners.items():
            if cached := self.cache.get(key):
                parts[key] = to_model(cached, self.model)
            else:
                missing_by_size[encoding.view.clip.width, encoding.view.clip.height].append(key)

        for missing in missing_by_size.values():
            for start in range(0, len(missing), self.frames_per_batch):
                batch = missing[start : start + self.frames_per_batch]
                pixels = [owners[key].take_pixels(keys[owners[key]].index(key)) for key in batch]
                features = self._encode_checked(kernels, lora, _concatenate(pixels))
                for key, part in zip(batch, _split_evenly(features, len(batch)), strict=True):
                    parts[key] = part
                    if owners[key].will_recur:
                        self.cache.put(key, part)

        for encoding, own_keys in keys.items():
            encoding.features[adapter_key] = _concatenate([parts[key] for key in own_keys])
            encoding.inputs = {}

    def _encode_checked(self, kernels: Kernels, lora: Lora, pixels: Tensors) -> Tensors:
        """Call `encode` with these kernels if they pass their self-check, and else with the plain ones."""
        adapted_layers = lora.deltas.keys() - self._language_layers
        if not adapted_layers:  # then every role encodes alike
            lora = NO_LORA
        is_trained = any(stack.requires_grad for stack in lora.stacks)
        with torch.set_grad_enabled(torch.is_grad_enabled() and is_trained):
            return self.encode(kernels.for_frames(lora, adapted_layers, self.encode, pixels), lora, pixels)

    def encode(self, kernels: Kernels, lora: Lora, pixels: Tensors) -> Tensors:
        """Run the encoder and the projector once."""
        deltas = {path: delta for path, delta in lora.deltas.items() if path not in self._language_layers}
        blocks = self.family.vision_blocks(self.model)
        checkpointed_blocks = blocks if deltas and self.family.settings.gradient_checkpointing else []
        with (
            with_lora(self.model, deltas),
            kernels.vision_context(blocks),
            wrap_forwards(checkpointed_blocks, with_checkpointing),
        ):
            return self.family.encode(self.model, pixels)


class Encoding:
    """One view's layout and features. Frames are decoded and processed only if something is missing from the cache."""

    def __init__(self, view: View, vision: Vision) -> None:
        self.view = view
        self.vision = vision
        self.family = vision.family
        self.will_recur = self.family.frames_are_independent or view.recurs or view.is_image
        self._has_image_prompt = view.is_image and self.family.takes_images

        clip = view.clip
        shape = (clip.width, clip.height, view.times, view.duration, view.clock_indices)
        self._shape_key = digest(vision.model_key, *shape)
        if self._has_image_prompt:
            self._shape_key = digest(self._shape_key, "image")
        self.key = digest(self._shape_key, clip.digest, view.indices)

        self.inputs: Tensors = {}  # the processor's output. Pixels are large, so it is dropped once they are encoded.
        self.features: dict[str, Tensors] = {}  # by adapter key
        self._layout: Tensors = {}

    def prefetch(self, adapter_key: str | None) -> None:
        """Do the host's share of the work now. It touches no device, so any thread may."""
        if adapter_key is not None:
            keys = self.feature_keys(adapter_key)
            parts = [part for key in keys if (part := self.vision.cache.get(key))]
            if len(parts) == len(keys):
                self.features[adapter_key] = self._pinned(_concatenate(parts))
                self.layout(needs_pixels=False)
                return
        self.layout()
        self.inputs |= self._pinned(self.pixels())

    def _pinned(self, tensors: Tensors) -> Tensors:
        return {name: pinned(tensor, self.vision.model.device) for name, tensor in tensors.items()}

    def _processed(self) -> Tensors:
        if not self.inputs:
            self.inputs = with_model_dtype(self.vision.engine.process(self.view, QUESTION), self.vision.model)
        return self.inputs

    def pixels(self) -> Tensors:
        """The processor's outputs that the vision side takes, on the host."""
        keys = self.family.image_keys if self._has_image_prompt else self.family.pixel_keys
        return {key: self._processed()[key] for key in keys}

    def take_pixels(self, position: int) -> Tensors:
        """The pixels for one of `feature_keys`, on the model's device."""
        pixels = self.pixels()
        if self.family.frames_are_independent and not self._has_image_prompt:
            pixels = self.family.frame(pixels, position)
        else:
            self.inputs = {}  # there is no other key
        return to_model(pixels, self.vision.model)

    def feature_keys(self, adapter_key: str) -> list[str]:
        """One for each frame where frames are encoded apart, and otherwise one for the view."""
        view = self.view
        # A frame of a cut or spliced clip goes by its source, so that all edits of one video share its features.
        if view.is_image and not self.family.images_are_frames:
            source, source_index = view.clip.origin(view.indices[0])
            return [digest(self.vision.model_key, source.digest, adapter_key, source_index, "image")]
        if not self.family.frames_are_independent:
            return [digest(self.key, "features", adapter_key)]
        keys = []
        for index, clock_index in zip(view.indices, view.clock_indices, strict=True):
            source, source_index = view.clip.origin(index)
            frame = self.family.frame_identity(source_index, clock_index)
            keys.append(digest(self.vision.model_key, source.digest, adapter_key, frame))
        return keys

    def layout(self, *, needs_pixels: bool = True) -> Tensors:
        """The prompt, cut after its last visual token. What comes before the cut is the same for every question.

        Without `needs_pixels`, a layout that isn't cached is made from blank frames, which saves decoding the video.
        """

        def compute() -> Tensors:
            inputs = self._processed() if needs_pixels else self.vision.engine.process(blanked(self.view), QUESTION)
            return self._cut_prompt(inputs)

        if not self._layout:
            self._layout = self.vision.cache.remember(digest(self._shape_key, "layout"), compute)
        return self._layout

    def _cut_prompt(self, inputs: Tensors) -> Tensors:
        family = self.family
        ids = inputs["input_ids"]  # 1 × tokens
        last_visual = torch.isin(ids[0], torch.tensor(family.visual_ids)).nonzero().max()
        cut = int(last_visual) + 1

        position_ids = family.positions(self.vision.model, inputs)  # … × tokens
        if self._has_image_prompt:  # from here on, an image's placeholders are like a video's
            ids = ids.masked_fill(ids == family.config.image_token_id, family.placeholder_id)

        layout = {
            "input_ids": ids[:, :cut],
            "position_ids": position_ids[..., :cut],
            "next_position": position_ids[..., cut : cut + 1],
            "rest": ids[0, cut:],
            "frame_size": torch.tensor(family.frame_size(inputs)),
        }
        for key in family.prefix_keys:
            layout[key] = inputs[key][:, :cut]
        return {key: value.clone() for key, value in layout.items()}  # tensors that share memory can't be stored


def _concatenate(parts: list[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _split_evenly(tensors: Tensors, count: int) -> list[Tensors]:
    chunks = {name: tensor.chunk(count) for name, tensor in tensors.items()}
    return [{name: chunks[name][index] for name in tensors} for index in range(count)]

"""From a view to the tokens and the visual features of its part of the prompt, through the cache.

Two things are cached, each under a key that has just what it depends on:

- the layout: token ids and position ids. It depends on the frames' size and times, so clips of one shape share it.
- the features: frame by frame if the model encodes frames apart, so that views share them, and else for the view.

Features also depend on any adapter on the vision side. An `adapter_key` is the hash of that part of the adapter,
BASE_ENCODER if there is none, or None while that part is being trained, when nothing can be cached.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from s3t.backbones.family import Family
from s3t.engine.devices import pinned, to_model, with_model_dtype
from s3t.storage.cache import Cache, Tensors
from s3t.storage.hashes import digest
from s3t.video import View
from s3t.video.edits import blanked

QUESTION = "\N{OBJECT REPLACEMENT CHARACTER}"  # stands for the question in a prompt
BASE_ENCODER = ""

Encode = Callable[[Tensors], Tensors]
"""The vision side, from pixels on the model's device to features."""


class Encoding:
    """One view's layout and features. Frames are decoded and processed only if something is missing from the cache."""

    def __init__(
        self,
        view: View,
        model: Any,
        family: Family,
        cache: Cache,
        model_key: str,
        process: Callable[[View, str], Tensors],
    ) -> None:
        self.view = view
        self.model = model
        self.family = family
        self.cache = cache
        self._model_key = model_key
        self._process = process
        self._has_image_prompt = view.is_image and family.takes_images

        clip = view.clip
        self._shape_key = digest(model_key, clip.width, clip.height, view.times, view.duration, view.clock_indices)
        if self._has_image_prompt:
            self._shape_key = digest(self._shape_key, "image")
        self.key = digest(self._shape_key, clip.digest, view.indices)

        self._inputs: Tensors = {}  # the processor's output. Pixels are large, so it is dropped once they are encoded.
        self._layout: Tensors = {}
        self._features: dict[str, Tensors] = {}  # by adapter key

    def prefetch(self, adapter_key: str | None) -> None:
        """Do the host's share of `layout` and `features` now. It touches no device, so any thread may."""
        if adapter_key is not None and self._pin_cached_features(adapter_key):
            self.layout(needs_pixels=False)
            self._inputs = {}
        else:
            self.layout()
            self._inputs |= self._pinned(self.pixels())

    def _pin_cached_features(self, adapter_key: str) -> bool:
        keys = self._feature_keys(adapter_key)
        parts = [part for key in keys if (part := self.cache.get(key))]
        if len(parts) < len(keys):
            return False
        self._features[adapter_key] = self._pinned(_concatenate(parts))
        return True

    def _pinned(self, tensors: Tensors) -> Tensors:
        return {name: pinned(tensor, self.model.device) for name, tensor in tensors.items()}

    def _processed(self) -> Tensors:
        if not self._inputs:
            self._inputs = with_model_dtype(self._process(self.view, QUESTION), self.model)
        return self._inputs

    def pixels(self) -> Tensors:
        """The processor's outputs that the vision side takes, on the host."""
        keys = self.family.image_keys if self._has_image_prompt else self.family.pixel_keys
        return {key: self._processed()[key] for key in keys}

    # The layout

    def layout(self, *, needs_pixels: bool = True) -> Tensors:
        """The prompt, cut after its last visual token. What comes before the cut is the same for every question.

        Without `needs_pixels`, a layout that isn't cached is made from blank frames, which saves decoding the video.
        """

        def compute() -> Tensors:
            inputs = self._processed() if needs_pixels else self._process(blanked(self.view), QUESTION)
            return self._cut_prompt(inputs)

        if not self._layout:
            self._layout = self.cache.remember(digest(self._shape_key, "layout"), compute)
        return self._layout

    def _cut_prompt(self, inputs: Tensors) -> Tensors:
        family = self.family
        ids = inputs["input_ids"]  # 1 × tokens
        last_visual = torch.isin(ids[0], torch.tensor(family.visual_ids)).nonzero().max()
        cut = int(last_visual) + 1

        position_ids = family.positions(self.model, inputs)  # … × tokens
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

    # The features

    def features(self, encode: Encode, adapter_key: str | None, frames_per_batch: int = 1) -> Tensors:
        """A row for each visual token, on the model's device. Only the frames that the cache lacks are encoded."""
        if adapter_key is None:
            return encode(to_model(self.pixels(), self.model))
        if adapter_key not in self._features:
            keys = self._feature_keys(adapter_key)
            self._features[adapter_key] = _concatenate(self._fetch_or_encode(encode, keys, frames_per_batch))
            self._inputs = {}
        self._features[adapter_key] = to_model(self._features[adapter_key], self.model)
        return self._features[adapter_key]

    def _feature_keys(self, adapter_key: str) -> list[str]:
        """One for each frame where frames are encoded apart, and otherwise one for the view."""
        view = self.view
        # A frame of a cut or spliced clip goes by its source, so that all edits of one video share its features.
        if view.is_image and not self.family.images_are_frames:
            source, source_index = view.clip.origin(view.indices[0])
            return [digest(self._model_key, source.digest, adapter_key, source_index, "image")]
        if not self.family.frames_are_independent:
            return [digest(self.key, "features", adapter_key)]
        keys = []
        for index, clock_index in zip(view.indices, view.clock_indices, strict=True):
            source, source_index = view.clip.origin(index)
            frame = self.family.frame_identity(source_index, clock_index)
            keys.append(digest(self._model_key, source.digest, adapter_key, frame))
        return keys

    def _fetch_or_encode(self, encode: Encode, keys: list[str], frames_per_batch: int) -> list[Tensors]:
        parts = {}
        missing = []
        for key in dict.fromkeys(keys):  # a view may show a frame twice
            cached = self.cache.get(key)
            if cached:
                parts[key] = to_model(cached, self.model)
            else:
                missing.append(key)

        pixels = to_model(self.pixels(), self.model) if missing else {}
        is_frame_by_frame = self.family.frames_are_independent and not self._has_image_prompt
        will_recur = self.family.frames_are_independent or self.view.recurs or self.view.is_image
        for start in range(0, len(missing), frames_per_batch):
            batch = missing[start : start + frames_per_batch]
            if is_frame_by_frame:
                features = encode(_concatenate([self.family.frame(pixels, keys.index(key)) for key in batch]))
            else:
                features = encode(pixels)
            for key, part in zip(batch, _split_evenly(features, len(batch)), strict=True):
                parts[key] = part
                if will_recur:
                    self.cache.put(key, part)
        return [parts[key] for key in keys]

    def find_image_features(self, adapter_key: str) -> bool:
        """Whether this image's features are at hand, after a look in the cache."""
        if adapter_key not in self._features:
            (key,) = self._feature_keys(adapter_key)
            if cached := self.cache.get(key):
                self._features[adapter_key] = cached
        return adapter_key in self._features

    def store_image_features(self, adapter_key: str, features: Tensors) -> None:
        (key,) = self._feature_keys(adapter_key)
        self.cache.put(key, features)
        self._features[adapter_key] = features
        self._inputs = {}


def encode_images_together(images: Sequence[Encoding], encode: Encode, adapter_key: str, batch_size: int) -> None:
    """Encode the images that the cache lacks, in batches of one size of picture."""
    missing_by_size = defaultdict(list)
    for image in images:
        if not image.find_image_features(adapter_key):
            missing_by_size[image.view.clip.width, image.view.clip.height].append(image)

    for missing in missing_by_size.values():
        for start in range(0, len(missing), batch_size):
            batch = missing[start : start + batch_size]
            features = encode(_concatenate([to_model(image.pixels(), image.model) for image in batch]))
            for image, part in zip(batch, _split_evenly(features, len(batch)), strict=True):
                image.store_image_features(adapter_key, part)


def _concatenate(parts: list[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _split_evenly(tensors: Tensors, count: int) -> list[Tensors]:
    chunks = {name: tensor.chunk(count) for name, tensor in tensors.items()}
    return [{name: chunks[name][index] for name in tensors} for index in range(count)]

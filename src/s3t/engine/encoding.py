"""From a view to the tokens and features of its part of the prompt, through the cache."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from s3t.backbones.family import Family
from s3t.engine.devices import pinned, to_model, with_model_dtype
from s3t.storage.cache import Cache, Tensors
from s3t.storage.files import digest
from s3t.video import View
from s3t.video.edits import blanked

QUESTION = "\N{OBJECT REPLACEMENT CHARACTER}"  # holds the question's place in the prompt

Encode = Callable[[Tensors], Tensors]
"""The vision side, from pixels on the model's device to features."""


class Encoding:
    """Frames are decoded and processed only if something is missing from the cache.

    Features go by a `variant`: the hash of the adapter's part on the vision side, "" without one, or None while that
    part is being trained, when nothing can be cached.
    """

    def __init__(
        self, view: View, model: Any, family: Family, cache: Cache, scope: str, process: Callable[[View, str], Tensors]
    ) -> None:
        self.view, self.model, self.family, self.cache, self._process = view, model, family, cache, process
        self._scope, clip = scope, view.clip
        self._shape_key = digest(scope, clip.width, clip.height, view.times, view.duration, view.clock_indices)
        self._is_image = view.is_image and family.takes_images
        if self._is_image:
            self._shape_key = digest(self._shape_key, "image")
        if view.position_gaps:
            self._shape_key = digest(self._shape_key, view.position_gaps)
        self.key = digest(self._shape_key, clip.digest, view.indices)
        self._inputs: Tensors = {}
        self._layout: Tensors = {}
        self._features: dict[str, Tensors] = {}

    def stage(self, variant: str | None) -> None:
        """Do the host's share of `layout` and `features` now. It touches no device, so any thread may."""
        if variant is not None and all(parts := [self.cache.get(key) for key in self._keys(variant)]):
            features = _concatenated([part for part in parts if part])
            self._features[variant] = {name: pinned(each, self.model.device) for name, each in features.items()}
            self.layout(needs_pixels=False)
            self._inputs = {}
        else:
            self.layout()
            self._inputs |= {key: pinned(each, self.model.device) for key, each in self.pixels().items()}

    def layout(self, *, needs_pixels: bool = True) -> Tensors:
        """The prompt, cut after its last visual token. What comes before the cut is the same for every question.

        It depends on the frames' size and times alone, so unless their pixels are needed too, none is decoded.
        """

        def lay_out() -> Tensors:
            return self._lay_out(self._processed() if needs_pixels else self._process(blanked(self.view), QUESTION))

        self._layout = self._layout or self.cache.remember(digest(self._shape_key, "layout"), lay_out)
        return self._layout

    def pixels(self) -> Tensors:
        """The processor's outputs that the vision side takes, on the host."""
        keys = self.family.image_keys if self._is_image else self.family.pixel_keys
        return {key: self._processed()[key] for key in keys}

    def find_features(self, variant: str) -> bool:
        """For an image. Whether its features are at hand, or in the cache."""
        if variant not in self._features and (found := self.cache.get(self._keys(variant)[0])):
            self._features[variant] = found
        return variant in self._features

    def keep_features(self, variant: str, features: Tensors) -> None:
        """For an image that was encoded in a batch with others."""
        self.cache.put(self._keys(variant)[0], features)
        self._features[variant] = features
        self._inputs = {}

    def features(self, encode: Encode, variant: str | None, frames_per_batch: int = 1) -> Tensors:
        """On the model's device. Only the frames that the cache lacks are encoded."""
        if variant is None:
            return encode(to_model(self.pixels(), self.model))
        if variant not in self._features:
            self._features[variant] = _concatenated(self._parts(encode, self._keys(variant), frames_per_batch))
            self._inputs = {}
        self._features[variant] = to_model(self._features[variant], self.model)
        return self._features[variant]

    def _keys(self, variant: str) -> list[str]:
        """One for each frame where frames are encoded apart, and otherwise one for the view."""
        if self.view.is_image and not self.family.images_are_frames:
            clip, index = self.view.clip.origin(self.view.indices[0])
            return [digest(self._scope, clip.digest, variant, index, "image")]
        if not self.family.frames_are_independent:
            return [digest(self.key, "features", variant)]
        keys = []
        for index, clock_index in zip(self.view.indices, self.view.clock_indices, strict=True):
            clip, source_index = self.view.clip.origin(index)
            keys.append(
                digest(self._scope, clip.digest, variant, self.family.frame_identity(source_index, clock_index))
            )
        return keys

    def _parts(self, encode: Encode, keys: list[str], frames_per_batch: int) -> list[Tensors]:
        found = {key: to_model(part, self.model) for key in dict.fromkeys(keys) if (part := self.cache.get(key))}
        missing = [key for key in dict.fromkeys(keys) if key not in found]
        pixels = to_model(self.pixels(), self.model) if missing else {}
        for start in range(0, len(missing), frames_per_batch):
            batch = missing[start : start + frames_per_batch]
            if self.family.frames_are_independent and not self._is_image:
                features = encode(_concatenated([self.family.frame(pixels, keys.index(key)) for key in batch]))
            else:
                features = encode(pixels)
            chunks = {name: each.chunk(len(batch)) for name, each in features.items()}
            for place, key in enumerate(batch):
                found[key] = {name: each[place] for name, each in chunks.items()}
                if self.family.frames_are_independent or self.view.recurs or self.view.is_image:
                    self.cache.put(key, found[key])
        return [found[key] for key in keys]

    def _processed(self) -> Tensors:
        self._inputs = self._inputs or with_model_dtype(self._process(self.view, QUESTION), self.model)
        return self._inputs

    def _lay_out(self, inputs: Tensors) -> Tensors:
        ids = inputs["input_ids"]
        cut = int(torch.isin(ids[0], torch.tensor(self.family.visual_ids)).nonzero().max()) + 1
        positions = self.family.positions(self.model, inputs)
        if self._is_image:  # from here on, an image's places are like a video's
            ids = ids.masked_fill(ids == self.family.config.image_token_id, self.family.placeholder_id)
        if self.view.position_gaps:
            positions = _with_gaps(positions, ids[0] == self.family.placeholder_id, self.view.position_gaps)
        layout = {
            "input_ids": ids[:, :cut],
            "position_ids": positions[..., :cut],
            "next_position": positions[..., cut : cut + 1],
            "rest": ids[0, cut:],
            "frame_size": torch.tensor(self.family.frame_size(inputs)),
        } | {key: inputs[key][:, :cut] for key in self.family.prefix_keys}
        return {key: value.clone() for key, value in layout.items()}


def _with_gaps(position_ids: Tensor, is_visual: Tensor, gaps: Sequence[int]) -> Tensor:
    """`position_ids` are … × tokens, and `gaps` has a number of frames to skip for each frame."""
    visual_positions = position_ids[..., is_visual]
    positions_per_frame = int(visual_positions.max() - visual_positions.min() + 1) // len(gaps)

    after_runs = 1 + (is_visual[:-1] & ~is_visual[1:]).nonzero()[:, 0]  # the first token after each visual run
    skipped = torch.zeros_like(is_visual, dtype=position_ids.dtype)
    for frame, gap in enumerate(gaps):
        run = frame * len(after_runs) // len(gaps)
        skipped[after_runs[run]] += gap * positions_per_frame
    return position_ids + skipped.cumsum(0)


def encode_images_together(images: Sequence[Encoding], encode: Encode, variant: str, batch_size: int) -> None:
    """Encode those that the cache lacks, in batches of one size of picture."""
    missing_by_size = defaultdict(list)
    for image in images:
        if not image.find_features(variant):
            missing_by_size[image.view.clip.width, image.view.clip.height].append(image)
    for missing in missing_by_size.values():
        for start in range(0, len(missing), batch_size):
            batch = missing[start : start + batch_size]
            features = encode(_concatenated([to_model(image.pixels(), image.model) for image in batch]))
            chunks = {name: rows.chunk(len(batch)) for name, rows in features.items()}
            for index, image in enumerate(batch):
                image.keep_features(variant, {name: parts[index] for name, parts in chunks.items()})


def _concatenated(parts: list[Tensors]) -> Tensors:
    return parts[0] if len(parts) == 1 else {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

"""The vision side: views become features through the prefetcher, the cache and Hugging Face's own encoder."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from s3t.adapters.adapter import Adapter
from s3t.backbones.family import Family
from s3t.engine.encoding import BASE_ENCODER, Encoding
from s3t.engine.hf_modules import with_checkpointing, with_lora, wrap_forwards
from s3t.engine.kernels import Kernels
from s3t.engine.lora import NO_LORA, Lora
from s3t.engine.prefetching import Prefetcher
from s3t.storage.cache import Cache, Tensors
from s3t.video import View

FRAMES_PER_BATCH = 32
MAX_PREFETCH_WORKERS = 4


class _HashedAdapter(NamedTuple):
    versions: object
    """Differs once any of the adapter's tensors has been replaced or written to."""
    adapter: Adapter
    """Held so that the ids in `versions` can't be reused."""
    digest: str


class Vision:
    """Everything outside the language model counts as the vision side, the projector included."""

    def __init__(
        self,
        model: Any,
        family: Family,
        cache: Cache,
        model_key: str,
        process: Callable[[View, str], Tensors],
        language_layers: set[str],
    ) -> None:
        self.model = model
        self.family = family
        self._language_layers = language_layers
        self._new_encoding = partial(
            Encoding, model=model, family=family, cache=cache, model_key=model_key, process=process
        )
        if model.device.type == "cpu":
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

    def prefetch(self, views: Sequence[View], adapter: Adapter | None) -> None:
        """In the background, fetch these views' features from the cache, or else decode and process their frames."""
        self._prefetch_adapter_key = self.adapter_key(adapter)
        self._prefetcher.prefetch(views)

    def _prefetched_encoding(self, view: View) -> Encoding:
        encoding = self._new_encoding(view)
        encoding.prefetch(self._prefetch_adapter_key)
        return encoding

    def encoding(self, view: View) -> Encoding:
        """The view's `Encoding`. The latest is kept, since the student and the reference are shown one view in turn."""
        prefetched = self._prefetcher.take(view)
        if prefetched is not None:
            self._latest_encoding = prefetched
        elif self._latest_encoding is None or self._latest_encoding.view != view:
            self._latest_encoding = self._new_encoding(view)
        return self._latest_encoding

    def adapter_key(self, adapter: Adapter | None, lora: Lora | None = None) -> str | None:
        """What tells this adapter's features from any other's in the cache. None if they can't be cached."""
        if adapter is None:
            return BASE_ENCODER
        factors = {path: pair for path, pair in adapter.factors.items() if path not in self._language_layers}
        if not factors:
            return BASE_ENCODER

        vision_part = Adapter(factors, "")
        has_dropout = lora is not None and lora.dropout is not None
        if has_dropout or any(tensor.requires_grad for tensor in vision_part.tensors().values()):
            return None

        # Hashing reads every factor, so it is done again only after a change.
        versions = [(path, id(a), a._version, id(b), b._version, scale) for path, (a, b, scale) in factors.items()]
        if self._hashed is None or self._hashed.versions != versions:
            self._hashed = _HashedAdapter(versions, vision_part, vision_part.digest())
        return self._hashed.digest

    def adapted_layers(self, lora: Lora) -> set[str]:
        """The paths of the layers on the vision side that have a delta in `lora`."""
        return lora.deltas.keys() - self._language_layers

    def relevant_lora(self, lora: Lora) -> Lora:
        """`lora` if it reaches the vision side. If not, every role encodes alike, with none."""
        return lora if self.adapted_layers(lora) else NO_LORA

    def encode(self, kernels: Kernels, lora: Lora, pixels: Tensors) -> Tensors:
        """Run the encoder and the projector once."""
        deltas = {path: lora.deltas[path] for path in self.adapted_layers(lora)}
        blocks = self.family.vision_blocks(self.model)
        checkpointed_blocks = blocks if deltas and self.family.settings.gradient_checkpointing else []
        with (
            with_lora(self.model, deltas),
            kernels.vision_context(blocks),
            wrap_forwards(checkpointed_blocks, with_checkpointing),
        ):
            return self.family.encode(self.model, pixels)

"""The vision side: views become features through the prefetcher, the cache and transformers' own encoder."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from s3t.adapters.adapter import Adapter
from s3t.backbones.family import Family
from s3t.engine.encoding import Encoding
from s3t.engine.kernels import Kernels
from s3t.engine.lora import NO_LORA, Lora
from s3t.engine.prefetching import Prefetcher
from s3t.engine.stock import adapted, recomputed, wrapped
from s3t.storage.cache import Cache, Tensors
from s3t.video import View

FRAMES_PER_BATCH = 32
MOST_WORKERS = 4


class Vision:
    """Everything outside the language model counts as the vision side, the projector included."""

    def __init__(
        self,
        model: Any,
        family: Family,
        cache: Cache,
        scope: str,
        process: Callable[[View, str], Tensors],
        language_layers: set[str],
    ) -> None:
        self.model, self.family, self._language_layers = model, family, language_layers
        self._new = partial(Encoding, model=model, family=family, cache=cache, scope=scope, process=process)
        on_cpu = model.device.type == "cpu"
        self.frames_per_batch = 1 if on_cpu else FRAMES_PER_BATCH
        """Batches gain a CPU nothing, and would make a frame's bits depend on which others were cached."""
        workers = 1 if on_cpu else max(1, min(MOST_WORKERS, (os.cpu_count() or 1) // 2))
        self.prefetcher = Prefetcher(self._staged, workers, depth=2 * workers)
        self._latest: Encoding | None = None
        self._hashed: tuple[object, Adapter | None, str] = (None, None, "")
        self.expected_variant: str | None = ""

    def encoding(self, view: View) -> Encoding:
        """The student and the reference are shown one view in turn, so the latest is kept."""
        if (prepared := self.prefetcher.take(view)) or self._latest is None or self._latest.view != view:
            self._latest = prepared or self._new(view)
        return self._latest

    def variant(self, adapter: Adapter | None, lora: Lora | None = None) -> str | None:
        """What tells this adapter's features from any other's in the cache. See `Encoding`."""
        factors = adapter.factors if adapter else {}
        part = Adapter({name: each for name, each in factors.items() if name not in self._language_layers}, "")
        if not part.factors:
            return ""
        if (lora and lora.dropout) or any(tensor.requires_grad for tensor in part.tensors().values()):
            return None
        stamp = [(name, id(a), a._version, id(b), b._version, scale) for name, (a, b, scale) in part.factors.items()]
        if stamp != self._hashed[0]:
            self._hashed = stamp, part, part.digest()  # holding `part` keeps its ids from being reused
        return self._hashed[2]

    def part_of(self, lora: Lora) -> Lora:
        """`lora` if it reaches the vision side. If not, every role encodes alike."""
        return lora if self.adapted_layers(lora) else NO_LORA

    def adapted_layers(self, lora: Lora) -> set[str]:
        """The paths of the layers on the vision side that `lora` updates."""
        return lora.updates.keys() - self._language_layers

    def encode(self, kernels: Kernels, lora: Lora, pixels: Tensors) -> Tensors:
        """One pass of the encoder and the projector."""
        model, blocks = self.model, self.family.vision_blocks(self.model)
        updates = {name: each for name, each in lora.updates.items() if name not in self._language_layers}
        is_checkpointed = updates and self.family.settings.gradient_checkpointing
        with (
            adapted(model, updates),
            kernels.encoding(blocks),
            wrapped(blocks, recomputed) if is_checkpointed else nullcontext(),
        ):
            return self.family.encode(model, pixels)

    def _staged(self, view: View) -> Encoding:
        (encoding := self._new(view)).stage(self.expected_variant)
        return encoding

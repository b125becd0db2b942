"""What both engines share: the adapter's roles, and the checks on what the processor makes of a view."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from s3t import log
from s3t.adapters.adapter import Adapter, Factors
from s3t.backbones.base import Backbone, Reading, Role, stop_strings
from s3t.backbones.failures import named_failure
from s3t.backbones.family import Family
from s3t.engine.devices import device_of, pinned
from s3t.engine.dropout import Dropout, coin_flips
from s3t.engine.encoding import QUESTION
from s3t.engine.lora import NO_LORA, Group, Lora
from s3t.engine.prefetching import Prefetcher
from s3t.errors import S3TError
from s3t.storage.cache import Tensors
from s3t.storage.files import Json
from s3t.video import View

NAN_LOGITS = (
    "The model's logits are NaN, so its answers mean nothing. Check its weights and the adapter, or try dtype=float32."
)

THINKS = (
    "'%s' thinks before it answers, and its chat template can't switch that off. Training would distil the start of a"
    " thought, and evaluation score a cut-off one. Use the model's instruct version."
)
# A mark that opens a thought, which no mark closes straight after
THOUGHT = re.compile(r"(<think>|<\|channel>thought|◁think▷|\[THINK\])(?!\s*(</think>|<channel\|>|◁/think▷|\[/THINK\]))")
THOUGHT_TOKENS = 24
DRAWS_AHEAD = 4  # of dropout's coin flips, which take 2 MB each


class Engine(Backbone):
    """A backbone whose roles differ only in the `Lora` that a pass is given. The base weights are never touched."""

    def __init__(self, model: Any, family: Family, facts: Json) -> None:
        super().__init__(model, family, facts)
        self.is_quiet = False
        """Whether the sizes of views go unlogged."""
        self.joins: Sequence[Group] = ()
        """The groups of layers that run as one."""
        self._coin_flips = Prefetcher(self._draw_coin_flips, workers=1, depth=DRAWS_AHEAD)
        self._thinks = False
        self._announced: set[int] = set()
        self._frame_sizes: dict[tuple[int, int, bool], tuple[int, int]] = {}

    def use(self, adapter: Adapter | None) -> None:
        """Refuses an adapter that was made for another model."""
        if (adapter.full_weights_digest if adapter else "") != self.facts.get("full_weights", ""):
            raise S3TError("An adapter with whole weights can't be swapped in or out. Load it with `s3t.load`.")
        if adapter is not None:
            adapter.check_fits(self.model)
            for name, (a, b, scale) in adapter.factors.items():
                device = device_of(self.model.get_submodule(name))
                adapter.factors[name] = Factors(a.to(device), b.to(device), scale)
        self.adapter = adapter

    @property
    def is_training(self) -> bool:
        """Whether the adapter in use has tensors that take gradients."""
        return bool(self.adapter and any(each.requires_grad for each in self.adapter.tensors().values()))

    def prefetch_dropout(self, seeds: Sequence[int]) -> None:
        """A draw takes some 20 ms, during which a GPU would have nothing to do."""
        if self.adapter and self.adapter.dropout:
            self._coin_flips.prefetch([(self.adapter.dropout, seed) for seed in seeds])

    def lora(self, role: Role, dropout_seed: int = 0) -> Lora:
        """The adapter as this role runs it."""
        adapter, dropout = self.adapter, None
        if adapter is None or not adapter.factors or role is Role.REFERENCE:
            return NO_LORA
        if role is Role.STUDENT and adapter.dropout:
            flips = self._coin_flips.take((adapter.dropout, dropout_seed))
            like = next(iter(adapter.factors.values())).a.new_empty(0, dtype=self.model.dtype)
            dropout = Dropout.draw(adapter.dropout, dropout_seed, list(adapter.factors), like, flips)
        with torch.set_grad_enabled(role is Role.STUDENT):
            return Lora(adapter, self.model.dtype, dropout, self.joins)

    def _draw_coin_flips(self, key: tuple[float, int]) -> Tensor:
        return pinned(coin_flips(*key), self.device)

    def prefill_many(
        self, views: Sequence[View | None], role: Role = Role.TEACHER, dropout_seed: int = 0
    ) -> list[Reading]:
        """The first two sizes of view are logged, with their pixels and tokens."""
        lora = self.lora(role, dropout_seed)
        with torch.set_grad_enabled(role is Role.STUDENT):
            readings = self._open_many(views, role, lora)
        for reading in readings:
            self._announce(reading)
        return readings

    @abstractmethod
    def _open_many(self, views: Sequence[View | None], role: Role, lora: Lora) -> list[Reading]: ...

    def process(self, view: View, question: str) -> Tensors:
        """The processor's output, once it is known to have the frame size of this footage's other views."""
        is_image = view.is_image and self.family.takes_images
        with named_failure(f"The processor of '{self.family.settings.model}' fails on {view.clip.name}"):
            inputs = self.family.process_image(view, question) if is_image else self.family.process(view, question)
        self.family.check_size(inputs)
        size = self.family.frame_size(inputs)
        if (usual := self._frame_sizes.setdefault((view.clip.width, view.clip.height, is_image), size)) != size:
            raise S3TError(
                f"This model's processor makes frames {size} in a view of {len(view.indices)} and {usual} in another,"
                " so views would differ in more than time. Use smaller footage or fewer frames."
            )
        return inputs

    def stop_check(self, stop: Sequence[str]) -> Callable[[Sequence[int]], bool]:
        """A function that says whether an answer's tokens hold one of the `stop` strings."""
        strings = stop_strings(stop)

        def has_stopped(tokens: Sequence[int]) -> bool:
            text = self.tokenizer.decode(list(tokens), skip_special_tokens=True) if strings else ""
            return any(each in text for each in strings)

        return has_stopped

    def watched(self, answers: list[list[int]]) -> list[list[int]]:
        """The same answers. The first time that one is a thought, it warns."""
        for tokens in answers if not self._thinks else ():
            if THOUGHT.search(self._prompt_end + self.tokenizer.decode(tokens[:THOUGHT_TOKENS])):
                self._thinks = True
                log.warning(THINKS, self.family.settings.model)
                break
        return answers

    @cached_property
    def _prompt_end(self) -> str:
        return self.family.render(QUESTION, video=False).rpartition(QUESTION)[2]

    def _announce(self, reading: Reading) -> None:
        count = len(reading.view.indices) if reading.view else 0
        if reading.frame_size and not self.is_quiet and len(self._announced) < 2 and count not in self._announced:
            self._announced.add(count)
            what = f"A view of {count} frames" if count > 1 else "One frame"
            log.info("%s at %d×%d takes %d tokens.", what, *reading.frame_size, reading.tokens)

"""What both engines share: the adapter's roles, and checks on the processor's output and on answers."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter, Factors
from s3t.backbones.base import Backbone, Reading, Request, Role, stop_strings
from s3t.backbones.failures import named_failure
from s3t.backbones.family import Family
from s3t.engine.devices import Prefetcher, device_of, pinned
from s3t.engine.dropout import Dropout, coin_flips
from s3t.engine.lora import NO_LORA, LayerGroup, Lora
from s3t.engine.sampling import Sampling, samplings
from s3t.messages import S3TError, log
from s3t.storage.cache import Tensors
from s3t.storage.files import Json
from s3t.video import View

QUESTION = "\N{OBJECT REPLACEMENT CHARACTER}"  # stands for the question in a prompt
NAN_LOGITS = (
    "The model's logits are NaN, so its answers mean nothing. Check its weights and the adapter, or try dtype=float32."
)

THINKS = (
    "'%s' thinks before it answers, and its chat template can't switch that off. Training would distil the start of a"
    " thought, and evaluation would score a cut-off one. Use the model's instruct version."
)
# A mark that opens a thought, which no mark closes straight after
THOUGHT = re.compile(r"(<think>|<\|channel>thought|◁think▷|\[THINK\])(?!\s*(</think>|<channel\|>|◁/think▷|\[/THINK\]))")
THOUGHT_TOKENS = 24  # at the start of an answer, in which such a mark is looked for
PREFETCHED_DROPOUT_DRAWS = 4  # 2 MB each
LOGGED_VIEW_SIZES = 2  # the student's and the teacher's

EndCheck = Callable[[Sequence[int]], bool]
"""Says whether an answer's tokens end with an end token, or hold a stop string."""


class Engine(Backbone):
    """A backbone whose roles differ only in the `Lora` that a pass is given. The base weights are never touched."""

    def __init__(self, model: Any, family: Family, facts: Json) -> None:
        super().__init__(model, family, facts)
        self.logs_view_sizes = True
        self.joins: Sequence[LayerGroup] = ()
        """The groups of linear layers that run as one."""
        self._coin_flips = Prefetcher(self._draw_coin_flips, workers=1, depth=PREFETCHED_DROPOUT_DRAWS)
        self._has_warned_of_thinking = False
        self._logged_frame_counts: set[int] = set()
        self._frame_sizes: dict[tuple[int, int, bool], tuple[int, int]] = {}

    def use(self, adapter: Adapter | None) -> None:
        full_weights = adapter.full_weights_digest if adapter else ""
        if full_weights != self.facts.get("full_weights", ""):
            raise S3TError("An adapter with whole weights can't be swapped in or out. Load it with `s3t.load`.")
        if adapter is not None:
            adapter.check_fits(self.model)
            for name, (a, b, scale) in adapter.factors.items():
                device = device_of(self.model.get_submodule(name))
                adapter.factors[name] = Factors(a.to(device), b.to(device), scale)
        self.adapter = adapter

    @property
    def is_training(self) -> bool:
        if self.adapter is None:
            return False
        return any(tensor.requires_grad for tensor in self.adapter.tensors().values())

    def lora(self, role: Role, dropout_seed: int = 0) -> Lora:
        """The adapter as this role runs it."""
        adapter = self.adapter
        if adapter is None or not adapter.factors or role is Role.REFERENCE:
            return NO_LORA
        dropout = None
        if role is Role.STUDENT and adapter.dropout:
            flips = self._coin_flips.take((adapter.dropout, dropout_seed))
            first_factors = next(iter(adapter.factors.values()))
            like = first_factors.a.new_empty(0, dtype=self.model.dtype)
            dropout = Dropout.draw(adapter.dropout, dropout_seed, list(adapter.factors), like, flips)
        with torch.set_grad_enabled(role is Role.STUDENT):
            return Lora(adapter, self.model.dtype, dropout, self.joins)

    def prefetch_dropout(self, seeds: Sequence[int]) -> None:
        # A draw takes some 20 ms, during which a GPU would have nothing to do.
        if self.adapter and self.adapter.dropout:
            self._coin_flips.prefetch([(self.adapter.dropout, seed) for seed in seeds])

    def _draw_coin_flips(self, probability_and_seed: tuple[float, int]) -> Tensor:
        return pinned(coin_flips(*probability_and_seed), self.device)

    def prefill_many(
        self, views: Sequence[View | None], role: Role = Role.TEACHER, dropout_seed: int = 0
    ) -> list[Reading]:
        lora = self.lora(role, dropout_seed)
        with torch.set_grad_enabled(role is Role.STUDENT):
            readings = self._make_readings(views, role, lora)
        for reading in readings:
            self._log_view_size(reading)
        return readings

    @contextmanager
    def watching_inputs(self, layers: Iterable[str], watch: Callable[[str, Tensor], None]) -> Iterator[None]:
        def hook(layer: str, _module: object, arguments: tuple[Tensor, ...]) -> None:
            watch(layer, arguments[0])

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(self.model.get_submodule(layer).register_forward_pre_hook(partial(hook, layer)))
            yield

    @abstractmethod
    def _make_readings(self, views: Sequence[View | None], role: Role, lora: Lora) -> list[Reading]: ...

    def _log_view_size(self, reading: Reading) -> None:
        if not self.logs_view_sizes or reading.view is None or reading.frame_size is None:
            return
        frames = len(reading.view.indices)
        if frames in self._logged_frame_counts or len(self._logged_frame_counts) >= LOGGED_VIEW_SIZES:
            return
        self._logged_frame_counts.add(frames)
        subject = f"A view of {frames} frames" if frames > 1 else "One frame"
        log.info("%s at %d×%d takes %d tokens.", subject, *reading.frame_size, reading.tokens)

    def process(self, view: View, question: str) -> Tensors:
        """Run the processor, and check that it makes frames of the size that it made for this footage before."""
        is_image = view.is_image and self.family.takes_images
        with named_failure(f"The processor of '{self.family.settings.model}' fails on {view.clip.name}"):
            inputs = self.family.process_image(view, question) if is_image else self.family.process(view, question)
        self.family.check_size(inputs)

        size = self.family.frame_size(inputs)
        earlier_size = self._frame_sizes.setdefault((view.clip.width, view.clip.height, is_image), size)
        if size != earlier_size:
            raise S3TError(
                f"This model's processor makes frames {size} in a view of {len(view.indices)} and {earlier_size} in"
                " another, so views would differ in more than time. Use smaller footage or fewer frames."
            )
        return inputs

    def decode_many(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        *,
        stop: Sequence[str] = (),
        temperature: float = 0,
        seed: int = 0,
    ) -> list[list[int]]:
        has_ended = partial(self._has_ended, stop_strings(stop))
        answers = self._generate(requests, samplings(temperature, seed, len(requests)), max_tokens, has_ended)
        if not self._has_warned_of_thinking and any(self._begins_with_thought(answer) for answer in answers):
            self._has_warned_of_thinking = True
            log.warning(THINKS, self.family.settings.model)
        return answers

    @abstractmethod
    def _generate(
        self, requests: Sequence[Request], samplings: Sequence[Sampling | None], max_tokens: int, has_ended: EndCheck
    ) -> list[list[int]]: ...

    def _has_ended(self, stop: Sequence[str], tokens: Sequence[int]) -> bool:
        if tokens and tokens[-1] in self.end_tokens:
            return True
        text = self.tokenizer.decode(list(tokens), skip_special_tokens=True) if stop else ""
        return any(string in text for string in stop)

    def _begins_with_thought(self, answer: list[int]) -> bool:
        opening = self._prompt_end + self.tokenizer.decode(answer[:THOUGHT_TOKENS])  # the template may open it
        return THOUGHT.search(opening) is not None

    @cached_property
    def _prompt_end(self) -> str:
        return self.family.render(QUESTION, video=False).rpartition(QUESTION)[2]

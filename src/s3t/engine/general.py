"""The general path, for any model that transformers runs: whole passes from pixels, with nothing shared or cached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import GenerationConfig

from s3t.backbones.base import Reading, Request, Role
from s3t.engine.base import NAN_LOGITS, Engine
from s3t.engine.devices import to_model
from s3t.engine.lora import Lora, Update
from s3t.engine.sampling import Sampling, samplings, with_noise
from s3t.engine.stock import adapted, recomputed, wrapped
from s3t.errors import S3TError
from s3t.storage.cache import Tensors
from s3t.video import View


@dataclass(eq=False)
class _Shown(Reading):
    lora: Lora


class GeneralEngine(Engine):
    """Takes requests one at a time, through the model's own `forward` and `generate`."""

    def prefetch(self, views: Sequence[View]) -> None:
        """Each question processes its view anew, so there is nothing to prepare."""

    def views_at_once(self, frames: int) -> int:
        """Passes aren't shared here."""
        return 1

    def decode_many(
        self,
        requests: Sequence[Request],
        max_tokens: int,
        *,
        stop: Sequence[str] = (),
        temperature: float = 0,
        seed: int = 0,
    ) -> list[list[int]]:
        """Drafts are ignored, and the student decodes without dropout."""
        has_stopped = self.stop_check(stop)
        pairs = zip(requests, samplings(temperature, seed, len(requests)), strict=True)
        return self.watched([self._decode(request, max_tokens, has_stopped, sampling) for request, sampling in pairs])

    def score_many(self, requests: Sequence[Request]) -> list[Tensor]:
        """A whole pass for each."""
        return [self._score(request) for request in requests]

    def _open_many(self, views: Sequence[View | None], role: Role, lora: Lora) -> list[Reading]:
        return [self._open(view, role, lora) for view in views]

    def _open(self, view: View | None, role: Role, lora: Lora) -> Reading:
        if view is None:
            return _Shown(None, role, None, 0, lora)
        inputs = self.process(view, "")
        return _Shown(view, role, self.family.frame_size(inputs), inputs["input_ids"].shape[1], lora)

    def _inputs(self, request: Request) -> tuple[Tensors, Lora]:
        reading, question = request.reading, self.family.as_text(request.question)
        assert isinstance(reading, _Shown)
        inputs = self.process(reading.view, question) if reading.view else self.family.process_text(question)
        return to_model(_extended(inputs, self.opening_tokens(request.start)), self.model), reading.lora

    @torch.no_grad()
    def _decode(
        self, request: Request, max_tokens: int, has_stopped: Callable[[Sequence[int]], bool], sampling: Sampling | None
    ) -> list[int]:
        inputs, lora = self._inputs(request)
        length = inputs["input_ids"].shape[1]
        # Replaced, not passed: `generate` fills unset options from the checkpoint, which may sample or penalise.
        self.model.generation_config = GenerationConfig(
            eos_token_id=self.end_tokens, pad_token_id=self.end_tokens[0], suppress_tokens=self.banned_tokens or None
        )

        def scores(ids: Tensor, logits: Tensor) -> Tensor:
            if not self.is_training and logits.isnan().any():
                raise S3TError(NAN_LOGITS)
            if sampling is None:
                return logits
            return with_noise(logits, sampling.temperature, sampling.seed, ids.new_tensor([ids.shape[1] - length]))

        def is_done(ids: Tensor, *_: object) -> Tensor:
            return ids.new_tensor([has_stopped(ids[0, length:].tolist())], dtype=torch.bool)

        kept = 1 - self.adapter.dropout if self.adapter and lora.dropout else 1
        with adapted(self.model, {name: Update(each.a, each.b * kept) for name, each in lora.updates.items()}):
            output = self.model.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=min(max_tokens, self.token_budget(length)),
                logits_processor=[scores],
                stopping_criteria=[is_done],
            )
        return list(output[0, length:].tolist())

    def _score(self, request: Request) -> Tensor:
        (inputs, lora), answer = self._inputs(request), request.answer
        self.token_budget(inputs["input_ids"].shape[1], len(answer))
        inputs = _extended(inputs, answer[:-1])
        family, model, blocks = self.family, self.model, []
        if family.settings.gradient_checkpointing:
            blocks = family.language_blocks(model) + family.vision_blocks(model)
        is_student = request.reading.role is Role.STUDENT
        with torch.set_grad_enabled(is_student), adapted(model, lora.updates), wrapped(blocks, recomputed):
            logits: Tensor = model(**inputs, use_cache=False, logits_to_keep=len(answer)).logits
        return logits[0, -len(answer) :]


def _extended(inputs: Tensors, tokens: Sequence[int]) -> Tensors:
    """With more text tokens at the end. Every other input that has a value for each token grows with them."""
    ids, extended = inputs["input_ids"], dict(inputs)
    more_ids = ids.new_tensor([list(tokens)])
    for key, value in inputs.items():
        if value.shape == ids.shape:
            more = more_ids if key == "input_ids" else torch.full_like(more_ids, key == "attention_mask")
            extended[key] = torch.cat([value, more.to(value)], dim=1)
    return extended

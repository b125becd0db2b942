"""The general path, for any model that transformers runs: whole passes from pixels, with nothing shared or cached."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from s3t.backbones.base import Reading, Request, Role, Scored
from s3t.engine.base import NAN_LOGITS, EndCheck, Engine
from s3t.engine.devices import to_model
from s3t.engine.lora import Lora, LoraDelta, LoraDeltas, with_checkpointing, with_lora, wrap_forwards
from s3t.engine.sampling import Sampling, with_noise
from s3t.messages import S3TError
from s3t.storage.cache import Tensors
from s3t.video import View


@dataclass(eq=False)
class _GeneralReading(Reading):
    lora: Lora


class GeneralEngine(Engine):
    """An engine that takes requests one at a time, through the model's own `forward` and `generate`."""

    def prefetch(self, views: Sequence[View]) -> None:
        """Each question processes its view anew, so there is nothing to prepare."""

    def views_at_once(self, frames: int) -> int:
        return 1

    def _generate(
        self, requests: Sequence[Request], samplings: Sequence[Sampling | None], max_tokens: int, has_ended: EndCheck
    ) -> list[list[int]]:
        """Drafts are ignored, and the student decodes without dropout."""
        pairs = zip(requests, samplings, strict=True)
        return [self._decode(request, sampling, max_tokens, has_ended) for request, sampling in pairs]

    def score_each(self, requests: Sequence[Request]) -> Iterator[tuple[int, Tensor]]:
        for index, request in enumerate(requests):
            _, output = self._forward(request)
            yield index, output.logits[0, -len(request.answer) :]

    def score_with_hidden_states(self, requests: Sequence[Request]) -> list[Scored]:
        scored = []
        for request in requests:
            token_ids, output = self._forward(request, output_hidden_states=True)
            visual_rows = [row for row, token in enumerate(token_ids.tolist()) if token in self.family.visual_ids]
            text_start = max(visual_rows, default=-1) + 1
            logits = output.logits[0, -len(request.answer) :]
            hidden = output.hidden_states[-1][0, text_start:]  # transformers gives the last ones after the norm
            scored.append(Scored(logits, hidden.to(logits.device)))
        return scored

    def _make_readings(self, views: Sequence[View | None], role: Role, lora: Lora) -> list[Reading]:
        return [self._make_reading(view, role, lora) for view in views]

    def _make_reading(self, view: View | None, role: Role, lora: Lora) -> Reading:
        if view is None:
            return _GeneralReading(view=None, role=role, frame_size=None, tokens=0, lora=lora)
        inputs = self.process(view, "")  # only for the sizes
        return _GeneralReading(view, role, self.family.frame_size(inputs), inputs["input_ids"].shape[1], lora)

    def _inputs(self, request: Request) -> tuple[Tensors, Lora]:
        reading = request.reading
        assert isinstance(reading, _GeneralReading), "a reading belongs to the model that made it"
        question = self.family.as_text(request.question)
        inputs = self.process(reading.view, question) if reading.view else self.family.process_text(question)
        inputs = _append_tokens(inputs, self.opening_tokens(request.start))
        return to_model(inputs, self.model), reading.lora

    @torch.no_grad()
    def _decode(self, request: Request, sampling: Sampling | None, max_tokens: int, has_ended: EndCheck) -> list[int]:
        inputs, lora = self._inputs(request)
        prompt_length = inputs["input_ids"].shape[1]
        # Replaced, not passed: `generate` fills unset options from the checkpoint, which may sample or penalise.
        self.model.generation_config = GenerationConfig(
            eos_token_id=self.end_tokens, pad_token_id=self.end_tokens[0], suppress_tokens=self.banned_tokens or None
        )

        def process_logits(ids: Tensor, logits: Tensor) -> Tensor:
            if not self.is_training and logits.isnan().any():
                raise S3TError(NAN_LOGITS)
            if sampling is None:
                return logits
            answer_index = ids.new_tensor([ids.shape[1] - prompt_length])
            return with_noise(logits, sampling.temperature, sampling.seed, answer_index)

        def should_stop(ids: Tensor, *_: object) -> Tensor:
            return ids.new_tensor([has_ended(ids[0, prompt_length:].tolist())], dtype=torch.bool)

        with with_lora(self.model, _without_dropout(lora)):
            output = self.model.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=min(max_tokens, self.token_budget(prompt_length)),
                logits_processor=[process_logits],
                stopping_criteria=[should_stop],
            )
        return list(output[0, prompt_length:].tolist())

    def _forward(self, request: Request, **options: bool) -> tuple[Tensor, Any]:
        """One pass over the prompt and the answer. It returns their token ids, and the model's output."""
        inputs, lora = self._inputs(request)
        answer = request.answer
        self.token_budget(inputs["input_ids"].shape[1], needed=len(answer))
        inputs = _append_tokens(inputs, answer[:-1])  # nothing is predicted from the last token

        checkpointed_blocks = []
        if self.family.settings.gradient_checkpointing:
            checkpointed_blocks = self.family.language_blocks(self.model) + self.family.vision_blocks(self.model)
        with (
            torch.set_grad_enabled(request.reading.role is Role.STUDENT),
            with_lora(self.model, lora.deltas),
            wrap_forwards(checkpointed_blocks, with_checkpointing),
        ):
            output = self.model(**inputs, use_cache=False, logits_to_keep=len(answer), **options)
        return inputs["input_ids"][0], output


def _without_dropout(lora: Lora) -> LoraDeltas:
    """`generate` doesn't tell a layer which token it is at, so no mask can be chosen. B loses dropout's rescaling."""
    keep_probability = 1 - lora.adapter.dropout if lora.dropout else 1
    return {name: LoraDelta(delta.a, delta.b * keep_probability) for name, delta in lora.deltas.items()}


def _append_tokens(inputs: Tensors, tokens: Sequence[int]) -> Tensors:
    """Add text tokens at the end. Every other input that has a value for each token grows with them."""
    ids = inputs["input_ids"]
    new_ids = ids.new_tensor([list(tokens)])
    extended = dict(inputs)
    for key, value in inputs.items():
        if value.shape != ids.shape:
            continue
        fill = 1 if key == "attention_mask" else 0  # the others are token types, where 0 is text
        tail = new_ids if key == "input_ids" else torch.full_like(new_ids, fill)
        extended[key] = torch.cat([value, tail.to(value)], dim=1)
    return extended

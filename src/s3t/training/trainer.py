"""One optimizer step of any method: the clips' losses, the update, and the line of metrics."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone, RedoStep
from s3t.errors import S3TError, listing
from s3t.method.base import Method, Outcome, Plan, Step
from s3t.method.turn import Turn
from s3t.processes import Processes
from s3t.storage.files import Json
from s3t.training.loss_scale import loss_scales
from s3t.training.schedule import clip_at, plan_early, turn_seed
from s3t.training.settings import TrainSettings
from s3t.training.starting import layers_to_train
from s3t.training.state import TrainState
from s3t.video import Clip, UnusableClip

T = TypeVar("T")
Turns = Sequence[tuple[Turn[Any], Plan]]


@dataclass(frozen=True)
class _Attempt:
    """One try at a step's gradients, over all processes."""

    reports: list[Json]
    """One for each clip."""
    means: dict[str, float]
    """Of the loss and the other measures."""
    norm: Tensor
    grad_norm: float
    """The same number, on the host."""

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.means["loss"]) and math.isfinite(self.grad_norm)


class Trainer:
    """Holds a run's adapter, optimizer and state. `loop.run_steps` drives it, and saves them."""

    def __init__(
        self,
        model: Backbone,
        clips: Sequence[Clip],
        settings: TrainSettings,
        method: Method[Any] | None = None,
        processes: Processes | None = None,
        start: Adapter | None = None,
    ) -> None:
        """Layers that `start` has begin with its factors, at its rank. Those that the run doesn't train stay frozen."""
        self.model, self.clips, self.settings = model, clips, settings
        self.method, self.processes = method or settings.new_method(), processes or Processes()
        self.slots = range(self.processes.rank, settings.clips_per_step, self.processes.count)
        self.state = TrainState(method=self.method.state)
        self.notes: Mapping[str, Any] = {}
        self._planned: dict[int, Plan | None] = {}

        layers = layers_to_train(self.method, model.family, model.model)
        self.adapter = Adapter.new(layers, settings.model, settings.lora.rank, settings.lora.alpha, settings.seed)
        if start:
            start.check_fits(model.model)
            self.adapter.factors |= start.factors
        self.adapter.dropout = settings.lora.dropout
        self.adapter.origin |= self.method.requirements()
        model.use(self.adapter)
        trained = [self.adapter.factors[name] for name in layers]
        self.parameters = [tensor.requires_grad_() for factors in trained for tensor in (factors.a, factors.b)]
        self.optimizer = torch.optim.AdamW(
            self.parameters, settings.optimizer.lr, weight_decay=settings.optimizer.weight_decay, fused=True
        )
        self.method.attach(model, self.adapter)

    def resume(self, state: TrainState) -> None:
        """Take up a checkpoint's state, the method's included."""
        self.method.state.update(state.method)
        self.state, state.method = state, self.method.state

    def begin(self, notes: Mapping[str, Any]) -> None:
        """Take what the preparation stage found, before the first step or the one that resumes."""
        self.notes = notes
        self.method.begin(self.clips, notes, is_new=not self.state.step)

    def turn(self, step: int, slot: int = 0) -> Turn[Any]:
        """The `slot`-th clip of a step, whichever process takes it."""
        settings = self.settings
        clip = clip_at(self.clips, settings.seed, (step - 1) * settings.clips_per_step + slot)
        seed, drafts = turn_seed(settings.seed, step, slot), self.state.drafts.get(clip.name, {})
        return Turn(self.model, clip, settings, step, seed, self.state.history, self.notes, drafts)

    def step(self) -> Json:
        """Returns the step's line of metrics. A step that isn't finite changes nothing."""
        started, state, settings = time.perf_counter(), self.state, self.settings
        step = state.step + 1
        turns = self._on_every_process(lambda: self._plan(step))
        if self.model.model.dtype == torch.float16:
            attempt, scale = self._attempt_with_loss_scaling(step, turns)
            scaling = {"loss_scale": scale}
        else:
            attempt, scaling = self._attempt(step, turns), {}

        if attempt.is_finite:
            torch.nn.utils.clip_grads_with_norm_(self.parameters, settings.optimizer.grad_clip, attempt.norm)
            self.optimizer.param_groups[0]["lr"] = settings.optimizer.lr_at(state.step, settings.steps)
            with self.method.around_update():
                self.optimizer.step()
        numbers = attempt.means | self.method.after_step(attempt.means, was_taken=attempt.is_finite)
        numbers |= {"grad_norm": attempt.grad_norm, **scaling}
        with_drafts = [report for report in attempt.reports if report["question"] is not None]
        drafts = [(report["clip"], report["question"], report["answer"]) for report in with_drafts]
        state.add(self._line(attempt.reports, numbers, started), drafts)
        return state.history[-1]

    def _attempt_with_loss_scaling(self, step: int, turns: Turns) -> tuple[_Attempt, float]:
        """A step whose gradients overflow is tried again at a lower scale, so no clip loses its turn."""
        scales = list(loss_scales(self.state.history))
        for scale in scales:
            attempt = self._attempt(step, turns, scale)
            if attempt.is_finite:
                return attempt, scale
            if not math.isfinite(attempt.means["loss"]):
                break
        return attempt, scales[0]  # the scale wasn't the cause

    def _attempt(self, step: int, turns: Turns, loss_scale: float = 1) -> _Attempt:
        """Set the adapter's gradients to this step's."""
        outcomes = self._on_every_process(lambda: self._learn(step, turns, loss_scale))
        gradients = self._summed_gradients()
        if loss_scale != 1:
            torch._foreach_div_(gradients, loss_scale)
        norm = torch.nn.utils.get_total_norm(gradients, foreach=self.model.device.type != "mps")
        reports, grad_norm = self._reports(outcomes, norm)
        means = {name: fmean(report["measures"][name] for report in reports) for name in reports[0]["measures"]}
        return _Attempt(reports, means, norm, grad_norm)

    def _on_every_process(self, work: Callable[[], list[T]]) -> list[T]:
        """If a clip has gone bad, every process raises that, so that all can save and go on without it."""
        results, bad = [], None
        try:
            results = work()
        except UnusableClip as error:
            bad = error.path, error.cause
        if bad := next(filter(None, self.processes.gather(bad)), None):
            raise UnusableClip(*bad)
        return results

    def _learn(self, step: int, turns: Turns, loss_scale: float) -> list[Outcome]:
        """The gradients of this process's clips."""
        with suppress(RedoStep):
            return self._backpropagate(step, turns, loss_scale)
        return self._backpropagate(step, turns, loss_scale)

    def _backpropagate(self, step: int, turns: Turns, loss_scale: float) -> list[Outcome]:
        self.optimizer.zero_grad()
        outcomes: list[Outcome] = []
        for group in self.method.losses(Step(self.turn(step).seed, self.slots, turns)):
            total = torch.stack([outcome.loss for outcome in group]).sum()
            self.model.backward(total / (self.settings.clips_per_step / loss_scale))
            outcomes += group
        return outcomes

    def _plan(self, step: int) -> list[tuple[Turn[Any], Plan]]:
        """This step's turns with their plans. The engine is told of their views and seeds, and of the next step's."""
        if not self.method.steps_read_clips:
            self.model.prefetch_dropout([self.turn(each).seed for each in (step, step + 1)])
            return []
        turns = {slot: self.turn(step, slot) for slot in self.slots}
        upcoming = {slot: self.turn(step + 1, slot) for slot in self.slots if step < self.settings.steps}
        self.model.prefetch_dropout([turn.seed for turn in (*turns.values(), *upcoming.values())])

        planned = [(turn, self._planned.get(slot) or self.method.plan(turn)) for slot, turn in turns.items()]
        self._planned = {slot: plan_early(self.method, turn) for slot, turn in upcoming.items()}
        plans = [*(plan for _, plan in planned), *filter(None, self._planned.values())]
        self.model.prefetch([view for plan in plans for view in (*plan.teachers, plan.student)])
        return planned

    def _summed_gradients(self) -> list[Tensor]:
        tensors = self.adapter.tensors().items()
        if unreached := [name for name, tensor in tensors if tensor.requires_grad and tensor.grad is None]:
            raise S3TError(f"These adapter tensors got no gradient, so they would never learn.{listing(unreached, 5)}")
        gradients = [tensor.grad for tensor in self.parameters if tensor.grad is not None]
        self.processes.sum_in_place(gradients)
        return gradients

    def _reports(self, outcomes: Sequence[Outcome], norm: Tensor) -> tuple[list[Json], float]:
        """Every process's outcomes as plain values, by slot. Decoding aside, a step's one read from the device."""
        measures = [{**outcome.measures, "loss": outcome.loss} for outcome in outcomes]
        tensors = [norm, *(value for each in measures for value in each.values())]
        values = iter(torch.stack([each.detach().to(norm) for each in tensors]).tolist())
        grad_norm = next(values)
        mine = [
            {
                "clip": outcome.clip.name,
                "question": outcome.question,
                "answer": list(outcome.answer),
                "facts": outcome.facts,
                "measures": {name: next(values) for name in names},
            }
            for outcome, names in zip(outcomes, measures, strict=True)
        ]
        return [report for turn in zip(*self.processes.gather(mine), strict=True) for report in turn], grad_norm

    def _line(self, reports: list[Json], numbers: Json, started: float) -> Json:
        said = [{"clip": report["clip"], "answer": self.model.text(report["answer"])} for report in reports]
        return {
            "step": self.state.step + 1,
            **said[0],
            **{name: value if math.isfinite(value) else None for name, value in numbers.items()},
            **reports[0]["facts"],
            **({"batch": said} if len(said) > 1 else {}),
            "seconds": round(time.perf_counter() - started, 3),
        }

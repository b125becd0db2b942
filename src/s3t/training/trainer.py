"""One optimizer step of any method: the clips' losses, the update, and the line of metrics."""

import gc
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone, RedoStep
from s3t.backbones.failures import is_out_of_memory
from s3t.messages import S3TError, listing, log
from s3t.method.base import Method, Outcome, Plan, Step, Turn
from s3t.processes import Processes
from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.training.checkpoints import TrainState
from s3t.training.settings import TrainSettings
from s3t.training.starting import layers_to_train
from s3t.video import Clip, UnusableClip

T = TypeVar("T")
Turns = Sequence[tuple[Turn[Any], Plan]]

# Loss scaling for float16, whose small gradients would otherwise round to zero
FIRST_SCALE = 2.0**16
LARGEST_SCALE = 2.0**24
STEPS_TO_DOUBLE = 200


@dataclass(frozen=True)
class _Attempt:
    """One try at a step's gradients, over all processes."""

    reports: list[Json]
    """Each clip's outcome as plain values."""
    means: dict[str, float]
    """The loss and the other measures, averaged over the clips."""
    norm: Tensor
    """The gradients' total norm, on the device."""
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
        """The adapter takes over the factors of `start`, at their rank. Any that the run doesn't train stay frozen."""
        self.model = model
        self.clips = clips
        self.settings = settings
        self.method = method or settings.new_method()
        self.processes = processes or Processes()
        # A step has a slot for each of its clips, and these are this process's.
        self.slots = range(self.processes.rank, settings.clips_per_step, self.processes.count)
        self.state = TrainState(method=self.method.state)
        self.notes: Mapping[str, Any] = {}
        self._early_plans: dict[int, Plan | None] = {}  # the next step's, by slot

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
        """Continue from a checkpoint's state, including the method's own."""
        self.method.state.update(state.method)
        state.method = self.method.state  # one dictionary, so that a checkpoint sees the method's changes
        self.state = state

    def begin(self, notes: Mapping[str, Any]) -> None:
        """Hand the notes of the preparation stage to the method. Call this before stepping, also after `resume`."""
        self.notes = notes
        self.method.begin(self.clips, notes, is_new=not self.state.step)

    def turn(self, step: int, slot: int = 0) -> Turn[Any]:
        """The clip and the seed for one slot of a step. They are the same whichever process takes the slot."""
        settings = self.settings
        visit = (step - 1) * settings.clips_per_step + slot
        epoch, position = divmod(visit, len(self.clips))
        clip = self.clips[_epoch_order(len(self.clips), settings.seed, epoch)[position]]
        seed = int(digest(settings.seed, step, slot)[:15], 16)
        drafts = self.state.drafts.get(clip.name, {})
        return Turn(self.model, clip, settings, step, seed, self.state.history, self.notes, drafts, settings.steps)

    def step(self) -> Json:
        """Take one step, and return its line of metrics. A step that isn't finite leaves the weights as they are."""
        started = time.perf_counter()
        step = self.state.step + 1
        turns = self._on_every_process(lambda: self._plan(step))

        loss_scale = None
        if self.model.model.dtype == torch.float16:
            attempt, loss_scale = self._attempt_with_loss_scaling(step, turns)
        else:
            attempt = self._attempt(step, turns)
        if attempt.is_finite:
            self._update_weights(attempt.norm)

        numbers = attempt.means | self.method.after_step(attempt.means, was_taken=attempt.is_finite)
        numbers["grad_norm"] = attempt.grad_norm
        if loss_scale is not None:
            numbers["loss_scale"] = loss_scale
        line = self._line(attempt.reports, numbers, started)
        # An answer is the draft for speculative decoding when its clip and question next come up.
        drafts = [
            (report["clip"], report["question"], report["answer"])
            for report in attempt.reports
            if report["question"] is not None
        ]
        self.state.add(line, drafts)
        return line

    def _update_weights(self, grad_norm: Tensor) -> None:
        settings = self.settings
        torch.nn.utils.clip_grads_with_norm_(self.parameters, settings.optimizer.grad_clip, grad_norm)
        self.optimizer.param_groups[0]["lr"] = settings.optimizer.lr_at(self.state.step, settings.steps)
        with self.method.around_update():
            self.optimizer.step()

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
        """Do `work`. If a clip has gone bad, every process raises that, so that all can save and go on without it."""
        results = []
        bad_clip = None
        try:
            results = work()
        except UnusableClip as error:
            bad_clip = (error.path, error.cause)
        for reported in self.processes.gather(bad_clip):
            if reported:
                raise UnusableClip(*reported)
        return results

    def _learn(self, step: int, turns: Turns, loss_scale: float) -> list[Outcome]:
        """Compute the gradients of this process's clips, again if the engine asks for that or can save memory."""
        while True:
            try:
                return self._backpropagate(step, turns, loss_scale)
            except RedoStep:  # which the engine raises only once
                continue
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or self.model.family.settings.gradient_checkpointing:
                    raise
            log.warning(
                "A step ran out of memory, so gradient checkpointing is on from here. The results are the same."
            )
            family = self.model.family
            family.settings = family.settings.model_copy(update={"gradient_checkpointing": True})
            gc.collect()  # the failed step's activations

    def _backpropagate(self, step: int, turns: Turns, loss_scale: float) -> list[Outcome]:
        self.optimizer.zero_grad()
        outcomes: list[Outcome] = []
        for group in self.method.losses(Step(self.turn(step).seed, self.slots, turns)):
            total = torch.stack([outcome.loss for outcome in group]).sum()
            self.model.backward(total / (self.settings.clips_per_step / loss_scale))
            outcomes += group
        return outcomes

    def _plan(self, step: int) -> list[tuple[Turn[Any], Plan]]:
        """Plan this step's turns. The engine prefetches their frames and dropout masks, and the next step's."""
        if not self.method.steps_read_clips:
            self.model.prefetch_dropout([self.turn(step).seed, self.turn(step + 1).seed])
            return []
        turns = {slot: self.turn(step, slot) for slot in self.slots}
        is_last = step >= self.settings.steps
        next_turns = {} if is_last else {slot: self.turn(step + 1, slot) for slot in self.slots}
        self.model.prefetch_dropout([turn.seed for turn in (*turns.values(), *next_turns.values())])

        planned = [(turn, self._early_plans.get(slot) or self.method.plan(turn)) for slot, turn in turns.items()]
        self._early_plans = {slot: _plan_early(self.method, turn) for slot, turn in next_turns.items()}
        plans = [plan for _, plan in planned] + [plan for plan in self._early_plans.values() if plan]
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
        """Gather all outcomes as plain values, by slot. Apart from decoding, only this reads from the device."""
        measures = [{**outcome.measures, "loss": outcome.loss} for outcome in outcomes]
        # All the scalars are stacked, copied to the host at once, and then handed out again in the same order.
        scalars = [norm, *(value for of_clip in measures for value in of_clip.values())]
        values = iter(torch.stack([scalar.detach().to(norm) for scalar in scalars]).tolist())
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
        by_process = self.processes.gather(mine)
        by_slot = [report for one_from_each in zip(*by_process, strict=True) for report in one_from_each]
        return by_slot, grad_norm

    def _line(self, reports: list[Json], numbers: Json, started: float) -> Json:
        answers = [{"clip": report["clip"], "answer": self.model.text(report["answer"])} for report in reports]
        line = {
            "step": self.state.step + 1,
            **answers[0],
            **{name: value if math.isfinite(value) else None for name, value in numbers.items()},  # JSON has no NaN
            **reports[0]["facts"],
        }
        if len(answers) > 1:
            line["batch"] = answers
        line["seconds"] = round(time.perf_counter() - started, 3)
        return line


@lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> list[int]:
    """The order in which an epoch shows the clips. It follows from the seed, so no checkpoint has to store it."""
    return Random(f"{seed} epoch {epoch}").sample(range(count), count)


class _NotYet(BaseException):
    """A plan needs what the step before it is still changing. It isn't an `Exception`, so that no part catches it."""


class _EarlyTurn(Turn[Any]):
    """A turn of the next step, which raises if a plan looks at what the present step will still change."""

    is_early = True

    def __getattribute__(self, name: str) -> Any:
        if name in ("model", "history", "drafts") and self.is_early:
            raise _NotYet
        return super().__getattribute__(name)


def _plan_early(method: Method[Any], turn: Turn[Any]) -> Plan | None:
    """Plan the next step's turn, so that its frames can be prefetched. Return None if the plan must wait."""
    early = _EarlyTurn(**vars(turn))
    try:
        return method.plan(early)
    except (_NotYet, Exception):  # a plan that fails is made again, and then stops the step that it belongs to
        return None
    finally:
        vars(early)["is_early"] = False  # the plan may hold on to the turn, which is frozen


def loss_scales(history: Sequence[Json]) -> Iterator[float]:
    """The scales to try for the next step, in turn. Each is for when the one before it has overflowed.

    They follow from the metrics so far, so a resumed run has the same ones.
    """
    recent = [line.get("loss_scale", FIRST_SCALE) for line in history[-STEPS_TO_DOUBLE:]]
    scale = recent[-1] if recent else FIRST_SCALE
    if recent == [scale] * STEPS_TO_DOUBLE:
        scale = min(2 * scale, LARGEST_SCALE)
    while scale >= 1:
        yield scale
        scale /= 2

"""The protocol between a method and the trainer. A method says what to compute, and the engine decides how."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn

from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import USUAL_FRAMES
from s3t.backbones.base import Backbone
from s3t.backbones.family import Family
from s3t.engine.memory import Footprint
from s3t.messages import S3TError
from s3t.method.settings import MethodSettings
from s3t.settings import ModelSettings
from s3t.storage.files import Json
from s3t.video import Clip, View

S = TypeVar("S", bound=MethodSettings)
R = TypeVar("R")


@dataclass(frozen=True)
class Turn(Generic[S]):
    """Plans and losses are functions of this alone, which lets any run resume exactly, on any number of processes."""

    model: Backbone
    clip: Clip
    settings: S
    step: int = 1
    seed: int = 0
    """Fixed by the run's seed, the step and the clip's place in the step."""
    history: Sequence[Json] = ()
    """The metrics of the steps before."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the preparation stage found for each clip, by name."""
    drafts: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """This clip's last answer to each probe."""
    total_steps: int = 1

    def random(self, purpose: str = "") -> Random:
        """A generator that is the same whenever this turn is taken again. Each purpose has its own."""
        return Random(f"{self.seed} {purpose}")


WINDOW = 20  # the steps that a symptom must last

Parts = Mapping[str, Callable[..., Any]]
"""A user's functions, by the names of the parts of a method that they replace."""


@dataclass(frozen=True)
class Plan:
    """What a turn will show and ask. The dry run measures it, and the report shows it."""

    student: View
    question: str
    teachers: Sequence[View] = ()

    @property
    def views(self) -> list[tuple[str, View]]:
        return [("Student", self.student), *(("Teacher", view) for view in self.teachers)]


@dataclass(frozen=True)
class Outcome:
    """One clip's share of a step. The trainer averages the losses, and logs the mean of each measure."""

    loss: Tensor
    clip: Clip
    answer: Sequence[int]
    """The tokens that the metrics show."""
    measures: Mapping[str, Tensor] = field(default_factory=dict)
    facts: Json = field(default_factory=dict)
    """Values that go into the step's line of metrics as they are."""
    question: str | None = None
    """If given, `answer` is kept in `Turn.drafts` under it, for this clip's next turn."""


@dataclass(frozen=True)
class Step(Generic[S]):
    """This process's share of an optimizer step."""

    seed: int
    """The step's seed, which is the same in every process."""
    slots: Sequence[int]
    """The places of this process's clips among all the clips of the step."""
    turns: Sequence[tuple[Turn[S], Plan]]


class Specialist(ABC, Generic[R]):
    """How an adapter that answers only some questions takes them. Its base model answers all the others.

    A question's route, of type `R`, is whatever `route` has found out about it that `reply` will need.
    """

    def __init__(self, model: Backbone, origin: Json) -> None:
        """`model` has the adapter applied or merged in, and `origin` includes its method's `requirements`."""
        self.model = model

    @abstractmethod
    def route(self, asked: Sequence[tuple[Clip | None, str]]) -> list[R | None]:
        """The route of each prompt about a clip, or None for a prompt that the base model should answer."""

    @abstractmethod
    def reply(self, asked: Sequence[tuple[View | None, R]]) -> list[tuple[str, tuple[int, int] | None]]:
        """The reply to each routed question, with the size at which the model saw its frames."""

    def frames(self, clip: Clip) -> int:
        """How many frames of this clip its own questions get, unless the user chooses a number."""
        return USUAL_FRAMES

    def views(self, asked: Sequence[tuple[View, R]]) -> list[View]:
        """The views that `reply` will prefill, so that they can be decoded in the background."""
        return list(dict.fromkeys(view for view, _ in asked))

    @staticmethod
    def split(reply: str, options: Sequence[str]) -> tuple[str, str] | None:
        """The working in a reply and its answer, which is a letter if there are `options`.

        It is tried on every reply, including those made elsewhere, and returns None for one that isn't in its form.
        """
        return None


class Method(ABC, Generic[S]):
    """A way to train an adapter. Only `plan` and `loss` must be written; the rest is in the order that it is called."""

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    title: ClassVar[str] = "a method of the user's own"
    """How model cards name the method."""
    revision: ClassVar[int] = 1
    """Raise it when the loss changes so that earlier runs can't resume."""
    refuses: ClassVar[tuple[str, ...]] = ()
    """Other methods' settings that it would mislead to ignore. The rest only get a warning."""
    movable: ClassVar[tuple[str, ...]] = ()
    """Its settings that a resumed run may change, such as the path of a file whose content is in `pinned`."""
    steps_read_clips: ClassVar[bool] = True
    """False if steps work on what `begin` made. Then nothing is planned or decoded for them."""
    takes_long_clips: ClassVar[bool] = False
    """True if it chooses its own windows, so that a long recording needs no `window`."""
    specialist: ClassVar[type[Specialist[Any]] | None] = None
    """Set it if its adapters answer only some questions, or need code of their own to reply."""

    prepare: Callable[[Turn[S]], Any] | None = None
    """Runs once for each clip before the first step, and resumes. Its JSON result is in `Turn.notes`."""

    def __init__(self, settings: S, parts: Parts | None = None) -> None:
        if parts:
            raise S3TError(f"The method '{settings.method}' has no parts to replace. Leave out '{next(iter(parts))}'.")
        self.settings = settings
        self.state: Json = {}
        """Whatever steps change, apart from the adapter. Checkpoints keep it."""
        self.reads_labels = False
        """Set it in `prepare_pool` if labels turn up that `is_supervised` couldn't tell from the settings."""

    @classmethod
    def is_supervised(cls, settings: Json) -> bool:
        """Whether a run with these settings reads labels. Its files, adapters and scores then say so."""
        return False

    def choose_clips(self, pool: list[Clip] | None) -> list[Clip]:
        """The clips to train on, checked before any model is downloaded. `pool` is None without `--clips`."""
        if pool is None:
            raise S3TError("Name the clips to train on with --clips: a folder or a list file.")
        return pool

    def pinned(self) -> Json:
        """Hashes of any inputs besides the settings, clips and model. A run refuses to resume if they change."""
        return {}

    def prepare_pool(self, clips: Sequence[Clip], run: Path, model: ModelSettings, *, is_new: bool) -> None:
        """Work on the whole pool before the model is loaded, and keep the result in the run's folder.

        The main process calls it first. The others then call it with `is_new` false, and should only read.
        """

    def adapted_layers(self, family: Family, model: nn.Module) -> dict[str, nn.Linear]:
        """The layers that get trainable LoRA factors, by path."""
        vision = family.lora_layers(model, vision=True) if self.settings.lora.vision else {}
        if self.settings.lora.vision and not vision:
            raise S3TError(f"No vision blocks were found in '{family.settings.model}'. Unset lora.vision.")
        return family.lora_layers(model, vision=False) | vision

    def attach(self, model: Backbone, adapter: Adapter) -> None:
        """Meet the new adapter before any checkpoint is loaded into it. Factors that are added now aren't trained."""

    def requirements(self) -> Json:
        """What its adapters need where they are used, such as `frames`. It is stored with them. Extend the default."""
        return {"specialist": self.settings.method} if self.specialist else {}

    def begin(self, clips: Sequence[Clip], notes: Mapping[str, Any], *, is_new: bool) -> None:
        """Work on the whole pool, after `prepare` and before the first step or the one that resumes."""

    @abstractmethod
    def plan(self, turn: Turn[S]) -> Plan:
        """It is called a step early, so that the views can be decoded meanwhile.

        A plan that looks at the turn's `model`, `history` or `drafts` is stopped there, and made again in its turn.
        """

    @abstractmethod
    def loss(self, turn: Turn[S], plan: Plan) -> Outcome:
        """One clip's loss, through `turn.model`."""

    def losses(self, step: Step[S]) -> Iterator[Sequence[Outcome]]:
        """Each group is backpropagated before the next is asked for, so memory holds one clip's graph at a time."""
        for turn, plan in step.turns:
            yield [self.loss(turn, plan)]

    def around_update(self) -> AbstractContextManager[None]:
        """Surrounds the optimizer's step, once the gradients are clipped."""
        return nullcontext()

    def after_step(self, means: Mapping[str, float], *, was_taken: bool) -> Json:
        """Update `state`, and return any more metrics. A step with a non-finite loss or gradient isn't taken."""
        return {}

    def symptoms(self, history: Sequence[Json]) -> list[str]:
        """Warnings that the metrics so far call for. Each is shown once."""
        return []

    def example_plan(self, turn: Turn[S]) -> Plan:
        """The views and the question that the report shows, with the replies before and after training."""
        return self.plan(turn)

    def largest_plan(self, turn: Turn[S]) -> Plan:
        """The plan that the dry run measures. There is no model then, and nothing has been prepared."""
        return self.plan(turn)

    def memory(self, footprint: Footprint) -> dict[str, float]:
        """Estimated bytes at a step's peak, by cause. This is for one answer, scored on each planned view."""
        return footprint.step(self.settings.max_answer_tokens)

    def cache_bytes(self, footprint: Footprint) -> float:
        """What the pool is estimated to add to the cache."""
        return footprint.features()

    def flops(self, footprint: Footprint, steps: int) -> float:
        """Estimate a whole run's operations. The student's view counts three times: forward, back and reference."""
        visits = steps * self.settings.clips_per_step
        views = footprint.views
        encodings = 2 * visits if footprint.trains_vision else min(visits, footprint.clips)
        passes = sum(footprint.pass_flops(view.tokens) for view in (views[0], views[0], *views))
        return visits * passes + encodings * sum(view.frames for view in views) * footprint.frame_flops()

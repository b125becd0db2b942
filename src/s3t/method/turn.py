"""What a method may know when a clip's turn comes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Generic, TypeVar

from s3t.backbones.base import Backbone
from s3t.method.settings import MethodSettings
from s3t.storage.files import Json
from s3t.video import Clip

S = TypeVar("S", bound=MethodSettings)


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
    """The run's length."""

    def random(self, purpose: str = "") -> Random:
        """A generator that is the same whenever this turn is taken again. Each purpose has its own."""
        return Random(f"{self.seed} {purpose}")

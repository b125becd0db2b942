"""Asking a model for the states of single frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from s3t.adapters.adapter import Adapter
from s3t.adapters.needs import settings_mismatches
from s3t.backbones.base import Backbone, Choice, Role
from s3t.backbones.family import Family
from s3t.backbones.loading import identify
from s3t.engine.base import NAN_LOGITS
from s3t.engine.loading import load_engine
from s3t.errors import S3TError
from s3t.storage.hashes import digest
from s3t.timeline.states import Kind, State
from s3t.video import Clip, View
from s3t.video.clip import READER_VERSION

# A model that can't count a scene spreads its odds over 1, 10, 12 and 100, though their first digit is still right.
# So only a likely first digit is checked for more, as in 3 and 35.
NEGLIGIBLE_FOR_COUNTS = 0.4
ENOUGH_MASS = 0.2  # a wording whose values hold less of the model's probability has less say
SMALLEST = 1e-30

Readings = dict[State, dict[int, list[float]]]
"""For each state and frame, the probability of each value."""


class Reader(ABC):
    """A model that is asked about one frame at a time."""

    role: Role
    frames_read = 0

    @property
    @abstractmethod
    def model(self) -> Backbone:
        """The loaded model."""

    @abstractmethod
    def key(self, state: State) -> str:
        """A hash of all that a reading of this state depends on, besides the frame."""

    def read(self, clip: Clip, wanted: Mapping[int, Sequence[State]]) -> Iterator[Readings]:
        """The wanted states of each frame, a batch at a time. A frame is encoded once for all its states."""
        if not wanted:
            return
        frames = list(wanted)
        views = [View.image(clip, frame) for frame in frames]
        self.model.prefetch(views)
        batch_size = self.model.views_at_once(frames=1)
        for start in range(0, len(frames), batch_size):
            batch = slice(start, start + batch_size)
            yield self._read_batch(frames[batch], views[batch], wanted)

    def _read_batch(self, frames: list[int], views: list[View], wanted: Mapping[int, Sequence[State]]) -> Readings:
        asked = []
        choices = []
        for frame, shown in zip(frames, self.model.prefill_many(views, self.role), strict=True):
            for state in wanted[frame]:
                negligible = NEGLIGIBLE_FOR_COUNTS if state.kind is Kind.COUNT else 0
                asked.append((state, frame))
                choices += [Choice(shown, prompt, state.spellings, negligible=negligible) for prompt in state.prompts]

        answers = iter(self.model.probabilities_many(choices))
        readings: Readings = {}
        for state, frame in asked:
            by_wording = [list(next(answers).values()) for _ in state.prompts]
            readings.setdefault(state, {})[frame] = combine_wordings(by_wording)
        self.frames_read += len(frames)
        return readings


class LazyReader(Reader):
    """A model with its adapter, if it has one. The weights are loaded when the first frame must be read."""

    role = Role.TEACHER

    def __init__(self, family: Family, adapter: Adapter | None = None) -> None:
        self.family = family
        self.adapter = adapter
        self._identity = digest(identify(family), adapter and adapter.digest(), READER_VERSION)

    @cached_property
    def model(self) -> Backbone:
        model = load_engine(self.family, self.adapter, allows_int16=True)
        if self.adapter:
            settings_mismatches(self.adapter, self.family.settings, model.facts["weights"])
        model.use(self.adapter)
        return model

    def key(self, state: State) -> str:
        """A hash of the model, the adapter and the state's prompts."""
        return digest(self._identity, state.prompts, list(state.spellings.items()))


class BaseReader(Reader):
    """A model that is loaded already, with any adapter switched off."""

    role = Role.REFERENCE

    def __init__(self, model: Backbone) -> None:
        self._model = model

    @property
    def model(self) -> Backbone:
        return self._model

    def key(self, state: State) -> str:
        """A hash of the model and the state's prompts."""
        return digest(self._model.facts, state.prompts, list(state.spellings.items()))


def combine_wordings(by_wording: Sequence[Sequence[float]]) -> list[float]:
    """The geometric mean of wordings × values, scaled to the total that the best wording has."""
    probabilities = np.maximum(by_wording, SMALLEST)
    if not np.isfinite(probabilities).all():
        raise S3TError(NAN_LOGITS)
    mass = probabilities.sum(axis=1)
    mean = np.exp(np.average(np.log(probabilities), axis=0, weights=np.minimum(mass, ENOUGH_MASS)))
    return [float(each) for each in mean / mean.sum() * mass.max()]

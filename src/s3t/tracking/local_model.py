"""Reading the states of single frames with a model on this machine."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from s3t.adapters.loading import load_adapter, settings_mismatches
from s3t.backbones.base import Backbone, Choice, Reading
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch, identify
from s3t.engine.base import NAN_LOGITS
from s3t.engine.loading import Setup, load_engine
from s3t.messages import S3TError, log
from s3t.settings import Model, ModelSettings
from s3t.storage.files import StrPath
from s3t.storage.hashes import digest
from s3t.tracking.reading import FrameReadings
from s3t.tracking.states import Kind, State
from s3t.video import Clip, View
from s3t.video.clip import READER_VERSION
from s3t.video.edits import Buffered

FRAMES_AT_ONCE = 16  # that are decoded in one sweep, and held in memory
UNLIKELY_DIGIT = 0.05  # a number is not followed past a digit that is less likely
ENOUGH_MASS = 0.2  # a wording whose values hold less of the model's probability gets less weight
SMALLEST = 1e-30
READING_VERSIONS = {Kind.OPTIONS: [2], Kind.COUNT: [2]}  # in the keys of stored readings. Raise one when they change.


class LocalReader:
    """A `Reader` that loads its model's weights only when the first frame must be read."""

    frames_read = 0

    def __init__(self, model: Model | None, adapter: StrPath | None = None) -> None:
        setup = Setup.of(model, None if adapter is None else load_adapter(adapter))
        self.family = fetch(ModelSettings.build({"int16": True}, setup.settings.model_dump(exclude_unset=True)))
        self.name = setup.settings.model
        self.adapter = setup.adapter
        if self.adapter and setup.is_routed:
            log.warning("That adapter answers questions about whole videos, so its base model reads the single frames.")
            self.adapter = None
        self._identity = digest(identify(self.family), self.adapter and self.adapter.digest(), READER_VERSION)

    @cached_property
    def model(self) -> Backbone:
        with memory_advice():
            model = load_engine(self.family, self.adapter)
        if self.adapter:
            settings_mismatches(self.adapter, self.family.settings, model.facts["weights"])
        model.use(self.adapter)
        return model

    def key(self, state: State) -> str:
        version = READING_VERSIONS.get(state.kind, [])
        return digest(self._identity, state.prompts, list(state.spellings.items()), *version)

    def read(self, clip: Clip, wanted: Mapping[int, Sequence[State]]) -> Iterator[FrameReadings]:
        frames = sorted(wanted)
        for first in range(0, len(frames), FRAMES_AT_ONCE):
            chunk = frames[first : first + FRAMES_AT_ONCE]
            buffered = Buffered(clip, chunk)
            views = [View.image(buffered, frame) for frame in chunk]
            self.model.prefetch(views)
            batch_size = self.model.views_at_once(frames=1)
            for start in range(0, len(views), batch_size):
                yield from self._read_batch(views[start : start + batch_size], wanted)

    @memory_advice()
    def _read_batch(self, views: list[View], wanted: Mapping[int, Sequence[State]]) -> list[FrameReadings]:
        asked = []
        for view, shown in zip(views, self.model.prefill_many(views), strict=True):
            asked += [(state, view.indices[0], shown) for state in wanted[view.indices[0]]]
        # A model that can't count a scene spreads its odds over 1, 10, 12 and 100, though their first digit is right.
        # So a count is read by its first digit, unless the model means a longer number.
        choices = [
            Choice(shown, prompt, state.spellings, negligible=1 if state.kind is Kind.COUNT else 0)
            for state, _, shown in asked
            for prompt in state.prompts
        ]
        answers = iter(self.model.probabilities_many(choices))
        batch: dict[int, dict[State, list[float]]] = {}
        for state, frame, shown in asked:
            by_wording = [list(next(answers).values()) for _ in state.prompts]
            if state.kind is Kind.COUNT and self._has_more_digits(shown, state, by_wording):
                in_full = [Choice(shown, each, state.spellings, negligible=UNLIKELY_DIGIT) for each in state.prompts]
                by_wording = [list(answer.values()) for answer in self.model.probabilities_many(in_full)]
            batch.setdefault(frame, {})[state] = combine_wordings(by_wording, state.kind)
        self.frames_read += len(views)
        return list(batch.items())

    def _has_more_digits(self, shown: Reading, state: State, by_wording: Sequence[Sequence[float]]) -> bool:
        """Whether the likeliest count is, in every wording, more often than not the start of a longer number."""
        best = int(np.argmax(combine_wordings(by_wording, state.kind)))
        count = state.values[best]
        for prompt, probabilities in zip(state.prompts, by_wording, strict=True):
            as_a_whole = self.model.probabilities(shown, prompt, {count: state.spellings[count]})[count]
            if as_a_whole > probabilities[best] / 2:
                return False
        return True


def combine_wordings(by_wording: Sequence[Sequence[float]], kind: Kind) -> list[float]:
    """The geometric mean of wordings × values, scaled to the share of the model's probability that the values hold.

    A wording that lists the options forces one of them, so there the share is that of the first, which doesn't.
    """
    probabilities = np.maximum(by_wording, SMALLEST)
    if not np.isfinite(probabilities).all():
        raise S3TError(NAN_LOGITS)
    masses = probabilities.sum(axis=1)
    mean = np.exp(np.average(np.log(probabilities), axis=0, weights=np.minimum(masses, ENOUGH_MASS)))
    mass = masses[0] if kind is Kind.OPTIONS else masses.max()
    return [float(each) for each in mean / mean.sum() * mass]

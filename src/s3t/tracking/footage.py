"""All that is known of one recording before anyone labels a frame."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

import numpy as np

from s3t.tracking.features import Features
from s3t.tracking.sampling import Samples
from s3t.tracking.similarity import Similarity
from s3t.tracking.states import State
from s3t.tracking.visibility import Mask, Reasons, hidden_reasons, is_passing, is_still
from s3t.video import Frames

Thumbnails = Callable[[Sequence[int]], Iterable[Frames]]
"""It gives the thumbnails of some frames."""


class Footage:
    """A recording's samples with their features. All the states that are tracked in it share one."""

    def __init__(self, samples: Samples, features: Features, thumbnails: Thumbnails) -> None:
        self.samples = samples
        self.features = features
        self.thumbnails = thumbnails
        self.times = np.array(samples.times)
        self.index_of = {frame: index for index, frame in enumerate(samples.frames)}
        self.similarity = Similarity(features, samples)
        self._reasons = cache(lambda needs_colour: hidden_reasons(features, needs_colour=needs_colour))
        self._is_still: dict[bytes, bool] = {}

    def __len__(self) -> int:
        return len(self.times)

    def hidden_reasons(self, state: State) -> Reasons:
        """Why each sample can't show this state, if it can't."""
        return self._reasons(state.is_about_colour)

    @cached_property
    def is_passing(self) -> Mask:
        """Whether something large is on its way through each sample."""
        return is_passing(self.features)

    def is_still(self, visible: Mask) -> bool:
        """Whether all of these samples show the same picture."""
        key = visible.tobytes()
        if key not in self._is_still:
            self._is_still[key] = is_still(self.thumbnails(np.compress(visible, self.samples.frames).tolist()))
        return self._is_still[key]

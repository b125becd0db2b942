"""Finding the moment of a change between its two samples, by halving."""

from collections.abc import Sequence
from dataclasses import dataclass

from s3t.timeline.bias import Correction
from s3t.timeline.labelling import scores_of
from s3t.timeline.recording import SAMPLES_PER_CHUNK, Recording
from s3t.timeline.states import State
from s3t.timeline.visibility import CHANGED_LEVELS, cells_of, differences
from s3t.video import Clip

HALVINGS = 2
PLAINLY_NEARER = (
    0.25  # a picture is like one side if it differs from it by so little of the difference between the sides
)


@dataclass
class Bracket:
    """A change from one value to another, which lies after the frame `before` and not after the frame `after`."""

    before: int
    after: int
    old_value: int
    new_value: int

    @property
    def middle(self) -> int:
        """The frame halfway."""
        return (self.before + self.after) // 2

    def time(self, clip: Clip) -> float:
        """The middle one of the frames that may be the first with the new value."""
        return clip.timestamps[min(self.middle + 1, self.after)]


def narrow(brackets: Sequence[Bracket], recording: Recording, state: State, correction: Correction) -> None:
    """Halve each bracket a few times. The model reads only the frames that don't plainly look like one side."""
    for _ in range(HALVINGS):
        wide = [bracket for bracket in brackets if bracket.after - bracket.before > 1]
        for start in range(0, len(wide), SAMPLES_PER_CHUNK):
            chunk = wide[start : start + SAMPLES_PER_CHUNK]
            decoded = recording.look_at([bracket.middle for bracket in chunk])
            by_picture = [_looks_changed(bracket, recording) for bracket in chunk]
            unclear = [bracket.middle for bracket, looks in zip(chunk, by_picture, strict=True) if looks is None]
            recording.read_frames(state, unclear, decoded)
            for bracket, has_changed in zip(chunk, by_picture, strict=True):
                if has_changed is None:
                    scores = correction.apply(scores_of(recording.probabilities(state, bracket.middle)))
                    has_changed = bool(scores[bracket.new_value] > scores[bracket.old_value])
                if has_changed:
                    bracket.after = bracket.middle
                else:
                    bracket.before = bracket.middle


def _looks_changed(bracket: Bracket, recording: Recording) -> bool | None:
    """Whether the middle frame looks like the later side or like the earlier one. None if it is like neither."""
    frames = (bracket.before, bracket.middle, bracket.after)
    before, middle, after = cells_of([recording.picture(frame) for frame in frames])
    whole_change = differences(before, after).max()
    if whole_change <= CHANGED_LEVELS:
        return None
    if differences(middle, after).max() < PLAINLY_NEARER * whole_change:
        return True
    if differences(before, middle).max() < PLAINLY_NEARER * whole_change:
        return False
    return None

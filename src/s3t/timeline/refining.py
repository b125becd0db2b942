"""Finding the moment of a change between its two samples, by halving."""

from collections.abc import Sequence
from dataclasses import dataclass

from s3t.timeline.bias import Correction
from s3t.timeline.labelling import scores_of
from s3t.timeline.recording import SAMPLES_PER_CHUNK, Recording
from s3t.timeline.states import State
from s3t.timeline.visibility import CHANGED_LEVELS, cells_of, differences
from s3t.video import Clip

HALVINGS = 4
FINE_ENOUGH_SECONDS = 0.6  # a bracket that has been halved to this is worth no further reading
PLAINLY_NEARER = 0.25  # of the difference between the two sides. A picture within it of one side is like that side.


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

    def halve(self, *, has_changed: bool) -> None:
        """Keep the half with the change, given whether the middle frame has the new value."""
        if has_changed:
            self.after = self.middle
        else:
            self.before = self.middle

    def seconds(self, clip: Clip) -> float:
        return clip.timestamps[self.after] - clip.timestamps[self.before]

    def time(self, clip: Clip) -> float:
        """The middle one of the frames that may be the first with the new value."""
        return clip.timestamps[min(self.middle + 1, self.after)]


def narrow(brackets: Sequence[Bracket], recording: Recording, state: State, correction: Correction) -> None:
    """Halve each bracket a few times. The model reads only the frames that don't plainly look like one side."""
    for halving in range(HALVINGS):
        brackets = [bracket for bracket in brackets if bracket.after - bracket.before > 1]
        least_seconds = FINE_ENOUGH_SECONDS if halving else 0
        for start in range(0, len(brackets), SAMPLES_PER_CHUNK):
            _halve(brackets[start : start + SAMPLES_PER_CHUNK], recording, state, correction, least_seconds)


def _halve(
    brackets: Sequence[Bracket], recording: Recording, state: State, correction: Correction, least_seconds: float
) -> None:
    """A bracket shorter than `least_seconds` stays as it is, unless the pictures alone settle it."""
    decoded = recording.look_at([bracket.middle for bracket in brackets])
    unclear = []
    for bracket in brackets:
        has_changed = _looks_changed(bracket, recording)
        if has_changed is not None:
            bracket.halve(has_changed=has_changed)
        elif bracket.seconds(recording.clip) > least_seconds:
            unclear.append(bracket)

    recording.read_frames(state, [bracket.middle for bracket in unclear], decoded)
    for bracket in unclear:
        scores = correction.apply(scores_of(recording.probabilities(state, bracket.middle)))
        bracket.halve(has_changed=bool(scores[bracket.new_value] > scores[bracket.old_value]))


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

"""What the student is shown: a clip or a splice of two, forwards and then backwards, with its part of the ledger."""

from collections.abc import Sequence
from typing import TypeVar

from s3t.method.settings import MethodSettings
from s3t.method.turn import Turn
from s3t.video import Clip, View, uniform_grid, uniform_view
from s3t.video.edits import spliced

T = TypeVar("T")


def frames_at(step: int, settings: MethodSettings) -> int:
    """Two frames at first, twice as many in each stage of the curriculum, and then the student's budget."""
    for stage, steps in enumerate(settings.ledger.curriculum, 1):
        if (step := step - steps) <= 0:
            return min(2**stage, settings.student_frames)
    return settings.student_frames


def _ending(turn: Turn) -> Clip:
    """The clip that the view ends in. Another clip gives a difference that is large enough to trust."""
    clip, settings, rng = turn.clip, turn.settings.ledger, turn.random("splice")

    def ends_clearly(other: Clip) -> bool:
        return bool(abs(turn.notes[other.name][-1] - turn.notes[clip.name][0]) >= settings.margin)

    if not settings.spliced or (ends_clearly(clip) and rng.random() >= settings.spliced):
        return clip
    alike = (other for other in turn.pool if (other.width, other.height) == (clip.width, clip.height))
    return rng.choice([other for other in alike if ends_clearly(other)] or [clip])


def _edited(turn: Turn, start: Sequence[T], end: Sequence[T]) -> list[T]:
    """Two series over time, joined at one random moment, and reversed in every second take."""
    cut = turn.random("cut").random()
    joined = [*start[: 1 + int(cut * (len(start) - 1))], *end[1 + int(cut * (len(end) - 1)) :]]
    return joined[:: -1 if turn.take % 2 else 1]


def counts_shown(turn: Turn) -> list[float]:
    return _edited(turn, turn.notes[turn.clip.name], turn.notes[_ending(turn).name])


def ledger_view(turn: Turn) -> View:
    ending = _ending(turn)
    count = min(frames_at(turn.step, turn.settings), turn.clip.num_frames, ending.num_frames)
    start, end = ([(clip, index) for index in uniform_grid(clip.num_frames, count)] for clip in (turn.clip, ending))
    return spliced(_edited(turn, start, end), like=uniform_view(turn.clip, count))

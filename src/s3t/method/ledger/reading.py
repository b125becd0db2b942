"""The preparation stage: the base model counts in one frame, or one tile of it, at a time."""

from dataclasses import replace

from torch import Tensor

from s3t.backbones.base import Backbone, Reading, Role
from s3t.method.answers import scene_of
from s3t.method.divergences import log_probabilities
from s3t.method.settings import MethodSettings
from s3t.method.turn import Turn
from s3t.video import Clip, View, uniform_grid
from s3t.video.edits import Tile

LARGEST_COUNT = 19
QUESTION = "Count the {0}. Answer with a number."


def subject_of(settings: MethodSettings) -> str:
    return settings.subject or "objects"


def count_probabilities(model: Backbone, reading: Reading, question: str) -> list[float]:
    """The chance that the answer starts with each number from 0 to LARGEST_COUNT, given that it starts with one."""
    spellings = [tuple(model.tokens(str(count))[:-1]) for count in range(LARGEST_COUNT + 1)]
    passes: dict[tuple[int, ...], Tensor] = {}
    starts = {}
    for tokens in sorted(spellings, key=len, reverse=True):  # the pass that scores "10" scores all of its siblings
        stem = next((known for known in passes if known[: len(tokens) - 1] == tokens[:-1]), tokens[:-1])
        if stem not in passes:
            passes[stem] = log_probabilities(model.score(reading, question, tokens)).cpu().double()
        starts[tokens] = passes[stem][range(len(tokens)), tokens].sum().exp().item()
    longer = {short: [each for each in spellings if each[: len(short)] == short != each] for short in spellings}
    chances = [max(0.0, starts[tokens] - sum(starts[each] for each in longer[tokens])) for tokens in spellings]
    return [chance / sum(chances) for chance in chances]


def expected_count(model: Backbone, clip: Clip, index: int, subject: str) -> float:
    """Smoother than the greedy count, which piles up on round numbers."""
    still = replace(View.of(clip, [index]), times=(0.0,), duration=1.0, recurs=False)
    chances = count_probabilities(model, model.prefill(still, Role.REFERENCE), QUESTION.format(subject))
    return sum(count * chance for count, chance in enumerate(chances))


def read_ledger(turn: Turn) -> list[float]:
    """The count at each frame of a uniform grid."""
    clip, side, subject = turn.clip, turn.settings.ledger.tiles, subject_of(turn.settings)
    parts = [Tile(clip, side, cell) for cell in range(side**2)] if side > 1 else [clip]
    frames = uniform_grid(clip.num_frames, turn.settings.ledger.frames)
    if turn.settings.ledger.true_counts:
        return [len(scene_of(clip).state(index)) for index in frames]
    return [sum(expected_count(turn.model, part, index, subject) for part in parts) for index in frames]

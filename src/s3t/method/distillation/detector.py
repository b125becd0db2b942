"""The event detector (App. G): where the base model reads the scene differently before and after."""

from collections.abc import Sequence
from statistics import median

from s3t.backbones.base import Backbone, Role
from s3t.method.distillation.probes import state_probe
from s3t.method.distillation.settings import DistillationSettings
from s3t.method.divergences import jsd
from s3t.video import Clip, View, uniform_grid


def change_scores(model: Backbone, clip: Clip, settings: DistillationSettings) -> list[tuple[int, float]]:
    """Each candidate frame with the JSD between the windows on its two sides."""
    grid = uniform_grid(clip.num_frames, settings.detector.frames)
    size = settings.detector.window
    probe = state_probe(settings)
    readings = []
    scores = []
    answer: list[int] = []
    for start in range(len(grid) - size + 1):
        # Every window is told the same times, so that only its pictures differ.
        window = View.of(clip, grid[start : start + size]).evenly_timed()
        readings.append(model.prefill(window, Role.REFERENCE))
        if start >= size:
            before = readings.pop(0)
            after = readings[-1]
            answer = model.decode(before, probe, settings.max_answer_tokens, draft=answer)
            gap = jsd(model.score(before, probe, answer), model.score(after, probe, answer))
            scores.append(((grid[start - 1] + grid[start]) // 2, gap.item()))
    return scores


def boundaries(scores: Sequence[Sequence[float]]) -> list[int]:
    """The frames of the local peaks that reach the clip's median score."""
    values = [score for _, score in scores]
    padded = [-1.0, *values, -1.0]
    peaks = (index for index, value in enumerate(values) if padded[index] < value >= padded[index + 2])
    return [int(scores[index][0]) for index in peaks if values[index] >= median(values)]

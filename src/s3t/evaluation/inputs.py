"""Which frames and settings a benchmark's questions are put with, and the label that says so."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from s3t.backbones.harness import BY_MODEL_TYPE, NO_WRAPPER
from s3t.benchmarks import Benchmark
from s3t.settings import ModelSettings
from s3t.storage.hub import model_folder
from s3t.storage.text import read_json
from s3t.video import Clip, View, uniform_view

MakeView = Callable[[Clip, int], View | None]
"""It shows a clip in at most so many frames."""
INPUT_SETTINGS = ("max_pixels", "frame_route", "system_prompt", "frame_rate")


def view_maker(settings: ModelSettings) -> MakeView:
    """Evenly spaced frames: as many as are allowed, or fewer if the settings give a `frame_rate`."""
    rate = settings.frame_rate
    if rate is None:
        return uniform_view
    return lambda clip, most: uniform_view(clip, min(most, max(1, round(rate * clip.duration))))


@dataclass(frozen=True)
class Inputs:
    """How a model is shown a benchmark."""

    settings: ModelSettings
    make_view: MakeView
    has_harness_frames: bool = False
    differences: tuple[str, ...] = ()
    """The ways in which these aren't the inputs of the benchmark's own harness."""

    @classmethod
    def of(cls, benchmark: Benchmark, settings: ModelSettings) -> Self:
        """VSTAT gets its harness's inputs, but for any setting that the user or the adapter's training has chosen."""
        if not benchmark.has_harness:
            return cls(settings, view_maker(settings))
        config = read_json(model_folder(settings.model, settings.revision, weights=False) / "config.json")
        harness = BY_MODEL_TYPE.get(config.get("model_type"), NO_WRAPPER)
        usual = ModelSettings.defaults()
        chosen = {
            key: value for key, value in settings.model_dump(exclude_unset=True).items() if value != usual.get(key)
        }
        settings = ModelSettings.build(harness.settings, chosen)
        theirs = usual | harness.settings
        differences = [f"{key}={chosen[key]}" for key in INPUT_SETTINGS if chosen.get(key, theirs[key]) != theirs[key]]
        if harness.difference:
            differences.append(harness.difference)
        if settings.frame_rate or not harness.has_its_own_frames:
            return cls(settings, view_maker(settings), differences=tuple(differences))
        return cls(
            settings,
            lambda clip, most: View.of(clip, harness.frames(clip, most), recurs=True),
            True,
            tuple(differences),
        )

"""Finding common mistakes before torch is imported, which takes seconds.

Nothing here has rules or messages of its own. Each function calls the part of the library that would refuse the
argument later, and that needs no torch. A path is opened only if it doesn't exist, so no work is done twice.

Looking up a function such as `s3t.train` imports torch, before its arguments are evaluated. So a command builds its
settings and makes these calls first.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def check_recipe(recipe: str, model: str | None, settings: Mapping[str, Any]) -> None:
    """Check the recipe's name, and that it, the settings or `--model` give a model."""
    from s3t.method.recipes import load_recipe
    from s3t.schema import merge
    from s3t.settings import ModelSettings

    check_model(model)
    values = merge(load_recipe(recipe).settings, settings)
    if model is not None:
        values["model"] = model
    ModelSettings.checked({key: value for key, value in values.items() if key in ModelSettings.model_fields})


def check_adapters(*adapters: str | None) -> None:
    from s3t.adapters.paths import find_adapter

    for adapter in filter(None, adapters):
        find_adapter(adapter)


def check_model(model: str | None) -> None:
    """A name that begins as a path does can't be a hub id, so the Hub's client refuses it without a request."""
    if model and model.startswith(("/", ".", "~")) and not Path(model).expanduser().exists():
        from s3t.storage.hub import model_folder

        model_folder(model)


def check_file(path: Path | None) -> None:
    if path is not None and not path.exists():
        from s3t.storage.text import read_text

        read_text(path)


def check_clips(clips: str | None) -> None:
    if clips is not None and not Path(clips).exists():
        from s3t.video import load_pool

        load_pool(clips)


def check_video(video: Path) -> None:
    if not video.exists():
        from s3t.video import open_clip

        open_clip(video)


def check_videos_to_track(videos: Sequence[Path]) -> None:
    """`track` goes on if any of its videos can be used."""
    if not any(video.exists() for video in videos):
        from s3t.tracking.inputs import TrackSettings, check_any_usable, open_videos

        check_any_usable(*open_videos(videos, TrackSettings()))


def check_benchmark(name: str, data: Path | None) -> None:
    from s3t.benchmarks import find_benchmark

    benchmark = find_benchmark(name)
    if data is not None and not data.exists():
        benchmark.questions(data)


def check_sheet(questions: Path | None) -> None:
    if questions is not None and not questions.exists():
        check_benchmark("custom", questions)


def check_states(states: Path | None) -> None:
    if states is not None and not states.exists():
        from s3t.tracking.states import read_states

        read_states(states)


def check_what_to_track(state: str | None, states: Path | None) -> None:
    check_states(states)
    if (state is None) == (states is None):
        from s3t.tracking.inputs import choose_states

        choose_states(state, None, (), states)


def check_evaluations(folders: Sequence[Path]) -> None:
    for folder in folders:
        if not folder.exists():
            from s3t.evaluation.records import Evaluation

            Evaluation.load(folder)


def check_results(folders: Sequence[Path]) -> None:
    if missing := [folder for folder in folders if not folder.exists()]:
        from s3t.reports.finding import find_results

        find_results(missing)

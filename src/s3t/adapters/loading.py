"""Loading the adapter that a user names, with the base and the inputs that it was trained on."""

from pathlib import Path

from s3t.adapters.adapter import Adapter
from s3t.adapters.origin import AdapterOrigin
from s3t.adapters.paths import find_adapter
from s3t.messages import S3TError, log
from s3t.settings import Model, ModelSettings, model_settings
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import MARKER, kind_of, marker

INPUT_SETTINGS = ("max_pixels", "frame_route", "system_prompt")
USUAL_FRAMES = 64


def base_of(adapter: Adapter | None, model: Model | None) -> ModelSettings:
    """The model that was named, or else the adapter's own base. Input settings that weren't given are the adapter's."""
    if model is not None:
        settings = model_settings(model)
    elif adapter is not None and adapter.base_model:
        settings = ModelSettings.build({"model": adapter.base_model, "revision": adapter.origin.get("revision")})
    else:
        raise S3TError("Name a model with --model: a hub id or a folder.")
    return with_inputs_of(adapter.origin if adapter else {}, settings)


def with_inputs_of(origin: Json, settings: ModelSettings) -> ModelSettings:
    """Fill in the input settings that weren't given with those that an adapter was trained with."""
    usual = ModelSettings.defaults()
    trained_with = {key: origin[key] for key in INPUT_SETTINGS if origin.get(key, usual[key]) != usual[key]}
    return ModelSettings.build(trained_with, settings.model_dump(exclude_unset=True))


def default_frames(origin: Json) -> int | None:
    """The number of frames that an adapter needs, or else that it reads at once, or else that it was tested at."""
    tested_at = (origin.get("verdict") or {}).get("frames")
    frames: int | None = origin.get("frames") or origin.get("usual_frames") or tested_at
    return frames


def settings_mismatches(
    adapter: Adapter, settings: ModelSettings, weights: str, frames: int | None = None
) -> list[str]:
    """A sentence for each way in which this use differs from what the adapter needs. Each is logged as a warning."""
    origin = adapter.origin
    mismatches = []
    if origin.get("weights", weights) != weights:
        mismatches.append(f"The adapter was trained on other weights ({adapter.base_model}) than this model's.")
    needed = origin.get("frames")
    if frames and needed and frames != needed:
        mismatches.append(f"This adapter finds frames by their position. Use --frames {needed}, not {frames}.")
    for key in INPUT_SETTINGS:
        used = getattr(settings, key)
        if key in origin and origin[key] != used:
            mismatches.append(
                f"The adapter was trained with {key}={origin[key] or 'null'}, and is used with {used or 'null'}."
            )
    for sentence in mismatches:
        log.warning("%s", sentence)
    return mismatches


def load_adapter(source: StrPath) -> Adapter:
    """Load a PEFT folder, a run's newest adapter, or `RUN@STEP`."""
    folder = find_adapter(source)
    adapter = Adapter.load(folder)
    adapter.source = str(source)
    if "step" in adapter.origin and "frame_route" not in adapter.origin:
        adapter.origin = _with_inputs_of_its_run(adapter.origin, folder)
    return adapter


def _with_inputs_of_its_run(origin: Json, folder: Path) -> Json:
    """An older adapter doesn't note its input settings, but the run that it lies in has pinned them."""
    for run in folder.absolute().parents[:2]:  # of RUN/adapter or of RUN/checkpoints/step-N
        if kind_of(run) == "run":
            pinned = marker(run).get("settings", {}).get("model", {})
            inherited = {key: pinned[key] for key in INPUT_SETTINGS if key in pinned}
            return AdapterOrigin.check(inherited | origin, run / MARKER)
    return origin

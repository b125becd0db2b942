"""What an adapter needs where it is used: its base, and inputs like those that it was trained on."""

from s3t import log
from s3t.adapters.adapter import Adapter
from s3t.errors import S3TError
from s3t.settings import Model, ModelSettings, model_settings

INPUT_SETTINGS = ("max_pixels", "frame_route")
USUAL_FRAMES = 64


def base_of(adapter: Adapter | None, model: Model | None) -> ModelSettings:
    """The model that was named, or else the adapter's own base. Input settings that weren't given are the adapter's."""
    if model is not None:
        given = model_settings(model).model_dump(exclude_unset=True)
    elif adapter is not None and adapter.base_model:
        given = {"model": adapter.base_model, "revision": adapter.origin.get("revision")}
    else:
        raise S3TError("Name a model with --model: a hub id or a folder.")
    origin, usual = adapter.origin if adapter else {}, ModelSettings.defaults()
    return ModelSettings.build(
        {key: origin[key] for key in INPUT_SETTINGS if origin.get(key, usual[key]) != usual[key]}, given
    )


def frames_for(adapter: Adapter | None, frames: int | None) -> int:
    """The number that was asked for, or else the one that the adapter needs or was tested at, or else 64."""
    origin = adapter.origin if adapter else {}
    usual = origin.get("frames") or (origin.get("verdict") or {}).get("frames", USUAL_FRAMES)
    return int(usual) if frames is None else frames


def departures(adapter: Adapter, settings: ModelSettings, weights: str, frames: int | None = None) -> list[str]:
    """A sentence for each way in which this use differs from what the adapter needs. Each is logged as a warning."""
    origin, found = adapter.origin, []
    if origin.get("weights", weights) != weights:
        found.append(f"The adapter was trained on other weights ({adapter.base_model}) than this model's.")
    if frames and (needed := origin.get("frames", frames)) != frames:
        found.append(f"This adapter finds frames by their position. Use --frames {needed}, not {frames}.")
    for key in INPUT_SETTINGS:
        if origin.get(key, used := getattr(settings, key)) != used:
            found.append(
                f"The adapter was trained with {key}={origin[key] or 'null'}, and is used with {used or 'null'}."
            )
    for sentence in found:
        log.warning("%s", sentence)
    return found

"""Soups (App. I): strength × the mean of the adapters' updates."""

import math
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from s3t.adapters.adapter import Adapter, Factors, summed
from s3t.adapters.loading import INPUT_SETTINGS, load_adapter
from s3t.adapters.origin import AdapterOrigin
from s3t.messages import S3TError, log
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import lock_folder
from s3t.video.footage import TrainedFootage

# The paper's strengths: with the vision encoder frozen, and with LoRA on it too
FROZEN_STRENGTH = 1.5
VISION_STRENGTH = 1.3
VISION_LAYER = re.compile(r"\b(vision\w*|visual)\.")  # layers are known by their names, so that no model is needed


def soup(adapters: Sequence[StrPath], out: StrPath, *, strength: float | None = None, naive: bool = False) -> Adapter:
    """Write the soup as a PEFT folder. `naive` is the paper's control, which averages the factors themselves."""
    mixed = mix([load_adapter(source) for source in adapters], strength, naive=naive)
    if "frames" in mixed.origin:
        log.warning("An adapter that finds frames by position is not made for soups. Compare this soup with it.")
    with lock_folder(Path(out), "soup") as folder:
        mixed.save(folder.resolve())
    return mixed


def mix(adapters: Sequence[Adapter], strength: float | None = None, *, naive: bool = False) -> Adapter:
    """Make the soup in memory. Without a `strength` it gets the paper's."""
    if not adapters:
        raise S3TError("A soup needs at least one adapter.")
    _check_same_base(adapters)
    for adapter in adapters:
        adapter.check_is_plain("in a soup")
    if strength is None:
        strength = 1.0 if naive else _papers_strength(adapters)
    if not math.isfinite(strength) or strength < 0:
        raise S3TError(f"The strength must be a number of 0 or more, not {strength}.")

    combine = _mean_of_factors if naive else _mean_of_deltas
    factors = {}
    for name in dict.fromkeys(name for adapter in adapters for name in adapter.factors):
        # An adapter that leaves a layer alone still counts in its mean, as a delta of zero.
        present = [adapter.factors[name] for adapter in adapters if name in adapter.factors]
        if len({(a.shape[1], b.shape[0]) for a, b, _ in present}) > 1:
            raise S3TError(f"The adapters have different base models: {name} differs in shape.")
        factors[name] = combine(present, len(adapters), strength)
    if not all(a.isfinite().all() and b.isfinite().all() for a, b, _ in factors.values()):
        raise S3TError(f"At a strength of {strength} the soup's weights overflow. Use a smaller one.")
    return Adapter(factors, adapters[0].base_model, origin=_origin(adapters, strength, naive))


def _papers_strength(adapters: Sequence[Adapter]) -> float:
    adapts_vision = any(VISION_LAYER.search(name) for adapter in adapters for name in adapter.factors)
    return VISION_STRENGTH if adapts_vision else FROZEN_STRENGTH


def _mean_of_deltas(present: list[Factors], count: int, strength: float) -> Factors:
    return summed([Factors(a, b, scale * strength / count) for a, b, scale in present])


def _mean_of_factors(present: list[Factors], count: int, strength: float) -> Factors:
    if len(present) < count or len({(factors.rank, factors.scale) for factors in present}) > 1:
        raise S3TError("Naive averaging needs adapters with the same layers, ranks and alphas. Drop --naive.")
    a, b, scales = zip(*present, strict=True)
    return Factors(torch.stack(a).mean(0), torch.stack(b).mean(0) * strength, scales[0])


def _origin(adapters: Sequence[Adapter], strength: float, naive: bool) -> Json:
    origins = [adapter.origin for adapter in adapters]
    origin: Json = {key: origins[0][key] for key in ("weights", "revision") if key in origins[0]}
    origin["soup"] = {"strength": strength, "naive": naive, "of": [adapter.digest() for adapter in adapters]}
    origin |= TrainedFootage.in_origins(*origins).as_origin()
    origin["supervised"] = any(each.get("supervised") for each in origins)
    for key in ("method", "recipe", "data"):
        if names := _distinct(origins, key):
            origin[key] = " and ".join(names)
    return origin | _agreed_inputs(origins) | _specialty(origins)


def _distinct(origins: list[Json], key: str) -> list[Any]:
    return _without_repeats([origin[key] for origin in origins if key in origin])


def _without_repeats(items: list[Any]) -> list[Any]:
    return [item for index, item in enumerate(items) if item not in items[:index]]


def _specialty(origins: list[Json]) -> Json:
    """A soup of specialists takes the questions of them all, so their lists and mappings are joined."""
    specialists = [origin for origin in origins if origin.get("specialist")]
    methods = _distinct(specialists, "specialist")
    if len(methods) > 1:
        raise S3TError(f"These adapters are specialists of different methods ({methods}), so they can't be mixed.")
    joined = {key: min(found) for key in ("specialist", "usual_frames") if (found := _distinct(specialists, key))}
    own_fields = {key for origin in specialists for key in origin} - AdapterOrigin.model_fields.keys()
    for key in ["subjects", "card", *sorted(own_fields)]:
        values = [origin[key] for origin in specialists if key in origin]
        if values and all(isinstance(value, dict) for value in values):
            joined[key] = {name: item for value in values for name, item in value.items()}
        elif values and all(isinstance(value, list) for value in values):
            joined[key] = _without_repeats([item for value in values for item in value])
    return joined


def _agreed_inputs(origins: list[Json]) -> Json:
    """The number of frames and the input settings that the ingredients were trained with, where they agree."""
    agreed = {}
    for key in ("frames", *INPUT_SETTINGS):
        values = _distinct(origins, key)
        if len(values) > 1 and key == "frames":  # such an adapter finds frames by their position
            raise S3TError(
                f"These adapters need different numbers of frames ({sorted(values)}), so they can't be mixed."
            )
        if len(values) > 1:
            log.warning("These adapters were trained with different %s (%s), so no value suits the soup.", key, values)
        elif values:
            agreed[key] = values[0]
    return agreed


def _check_same_base(adapters: Sequence[Adapter]) -> None:
    for one, other in combinations(adapters, 2):
        if one.origin.get("weights") and other.origin.get("weights"):
            is_same_base = one.origin["weights"] == other.origin["weights"]
        else:  # other people's adapters have no hash of the weights
            is_same_base = one.base_model == other.base_model
        if not is_same_base:
            raise S3TError(
                f"These adapters have different base models ('{one.base_model}' and '{other.base_model}', or other"
                " weights under one name). Mix only adapters of one base."
            )

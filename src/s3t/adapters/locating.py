"""Loading the adapter that a user names."""

import re
from pathlib import Path

from s3t.adapters.adapter import Adapter
from s3t.adapters.needs import INPUT_SETTINGS
from s3t.adapters.paths import find_adapter
from s3t.storage.files import Json, StrPath
from s3t.storage.folders import MARKER, kind_of, marker
from s3t.storage.formats import AdapterOrigin

VISION = re.compile(r"\b(vision\w*|visual)\.")


def load_adapter(source: StrPath) -> Adapter:
    """Load a PEFT folder, a run's newest adapter, or `RUN@STEP`."""
    folder = find_adapter(source)
    adapter = Adapter.load(folder)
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


def adapts_vision(adapter: Adapter) -> bool:
    """Whether an adapter has vision layers. It goes by their names, so that no model is needed."""
    return any(VISION.search(name) for name in adapter.factors)

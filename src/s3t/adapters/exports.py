"""What an exported model remembers of the adapter that was merged into it, and what later work inherits."""

import re
from pathlib import Path

from s3t.adapters.origin import CARD, read_origin
from s3t.storage.files import Json
from s3t.storage.folders import kind_of
from s3t.video.footage import TrainedFootage

EXPORT_ORIGIN = "s3t_export.json"


def read_export_origin(folder: Path) -> Json:
    """The origin of the adapter in a model's folder. It is empty for a model that s3t didn't export."""
    if (folder / EXPORT_ORIGIN).is_file():
        return read_origin(folder / EXPORT_ORIGIN)
    if (folder / CARD).is_file() and kind_of(folder) == "export":  # earlier exports have their frames in the card alone
        card = (folder / CARD).read_text("utf-8", "replace")
        if match := re.search(r"\| Frames to use \| Show the model (\d+) frames", card):
            return {"frames": int(match[1])}
    return {}


def inherited_origin(own: Json, earlier: Json) -> Json:
    """An adapter has seen the clips and labels of the one that it starts from, and of the one merged into its base."""
    if not earlier:
        return own
    origin = own | TrainedFootage.in_origins(own, earlier).as_origin()
    if earlier.get("supervised"):
        origin["supervised"] = True
    elif "supervised" not in earlier and not own.get("supervised"):
        origin.pop("supervised", None)  # the earlier one doesn't say, so nobody knows
    return origin

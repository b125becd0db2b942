"""What an adapter records about where it came from, and what it needs in use."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from s3t.storage.files import Json
from s3t.storage.formats import Count, Positive, Stored


class SoupOrigin(Stored):
    """What a soup was made from."""

    strength: float
    of: list[str]


class VerdictSummary(Stored):
    """The part of a verdict that goes with its adapter."""

    sentence: str
    notes: list[str]
    frames: Positive


class AdapterOrigin(Stored):
    """`s3t_adapter.json`. A method may store fields of its own in it too."""

    version = 1
    weights: str = ""
    revision: str | None = None
    clips: list[str] = []
    windows: dict[str, list[Annotated[list[Count], Field(min_length=2, max_length=2)]]] = {}
    streams: dict[str, str] = {}
    recipe: str = ""
    method: str = ""
    step: Count = 0
    supervised: bool = False
    soup: SoupOrigin | None = None
    frames: Positive = 1
    usual_frames: Positive = 1
    specialist: str = ""
    """If the adapter answers only some questions, the name of the method whose `Specialist` routes them."""
    subjects: list[str] = []
    """What a specialist's questions are about."""
    card: dict[str, str] = {}
    """The method's own rows for the model card."""
    max_pixels: Positive | None = None
    frame_route: str = ""
    system_prompt: str | None = None
    data: str = ""
    verdict: VerdictSummary | None = None


def read_origin(path: Path) -> Json:
    """Read an adapter's or an export's origin, and bring one of an earlier release up to date."""
    origin = AdapterOrigin.read(path)
    if origin.get("traced_states") and "specialist" not in origin:  # as release df75647 marked its specialists
        return AdapterOrigin.check(origin | {"specialist": "timeline", "subjects": origin["traced_states"]}, path)
    return origin


def specialty(origin: Json) -> str | None:
    """The questions that a specialist is limited to, in words. None for an adapter that answers every question."""
    if not origin.get("specialist"):
        return None
    return f"questions about {' and '.join(origin.get('subjects') or ['its own subject'])}"

"""What an adapter says about where it came from."""

from typing import Annotated

from pydantic import Field

from s3t.storage.formats import Count, Positive, Stored


class Soup(Stored):
    """What a soup was made from."""

    strength: float
    of: list[str]


class Claim(Stored):
    """The part of a verdict that goes with its adapter."""

    sentence: str
    notes: list[str]
    frames: Positive


StoredBox = Annotated[list[Count], Field(min_length=4, max_length=4)]


class StoredState(Stored):
    """One of the states that an adapter traces."""

    values: list[str]
    crop: StoredBox | None
    ignore: list[StoredBox]
    sizes: list[Annotated[list[Positive], Field(min_length=2, max_length=2)]]


class AdapterOrigin(Stored):
    """`s3t_adapter.json`."""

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
    soup: Soup | None = None
    frames: Positive = 1
    usual_frames: Positive = 1
    traced_states: list[str] = []
    states: dict[str, StoredState] = {}
    max_pixels: Positive | None = None
    frame_route: str = ""
    system_prompt: str | None = None
    data: str = ""
    verdict: Claim | None = None

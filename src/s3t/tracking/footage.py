"""What the pixels alone say about a recording: which samples hide the scene, and whether anything moves in it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from s3t.tracking.constants import CHANGED_LEVELS, NOISE_LEVELS, PASSING_SHARE
from s3t.tracking.features import OVERLAY_ROWS, SIDE, Features
from s3t.tracking.gaussian_process import Mask, Similarity
from s3t.tracking.sampling import Samples
from s3t.tracking.states import State
from s3t.video import Frames

Reasons = NDArray[np.object_]
"""For each sample, why it has no value, or an empty text if it has one."""
Colours = NDArray[np.float32]
"""... × rows × columns × 3, from 0 to 255."""


class Footage:
    """One zone of a recording: its samples, their features, and the kernels over them. States share it."""

    def __init__(
        self, samples: Samples, features: Features, thumbnails: Callable[[Sequence[int]], Iterable[Frames]]
    ) -> None:
        self.samples = samples
        self.features = features
        self.thumbnails = thumbnails
        self.times = np.array(samples.times)
        self.index_of = {frame: index for index, frame in enumerate(samples.frames)}
        self.similarity = Similarity(features, samples)
        self.is_passing = is_passing = _is_passing(features)
        self._reasons = cache(lambda needs_colour: _hidden_reasons(features, is_passing, needs_colour=needs_colour))
        self._is_still: dict[bytes, bool] = {}

    def __len__(self) -> int:
        return len(self.times)

    def hidden_reasons(self, state: State) -> Reasons:
        return self._reasons(state.is_about_colour)

    def visible(self, state: State) -> Mask:
        return np.asarray(self.hidden_reasons(state) == "")

    def is_still(self, samples: Mask) -> bool:
        """Whether all of these samples show the same picture."""
        key = samples.tobytes()
        if key not in self._is_still:
            self._is_still[key] = _is_still(self.thumbnails(np.compress(samples, self.samples.frames).tolist()))
        return self._is_still[key]


def _hidden_reasons(features: Features, is_passing: Mask, *, needs_colour: bool) -> Reasons:
    """Mark each sample that can't show the state as `dark`, `blocked` or `colourless`.

    Samples are compared with the most detailed frames, and not the most common, so an outage may be of any length.
    """
    colours = features["colours"]
    reasons = np.full(len(features), "", object)
    if needs_colour:
        chroma = np.ptp(colours, axis=-1)  # samples × rows × columns
        scene_has_colour = np.median(chroma, axis=(1, 2)).max() > NOISE_LEVELS
        reasons[scene_has_colour & (chroma.max(axis=(1, 2)) <= NOISE_LEVELS / 2)] = "colourless"
    reasons[_is_blocked(colours, ~is_passing)] = "blocked"
    reasons[features["brightest"] < CHANGED_LEVELS + NOISE_LEVELS] = "dark"
    return reasons


def _is_blocked(colours: Frames, at_rest: Mask) -> Mask:
    """Find the pictures that are mostly one flat colour, and have neither the scene's colours nor its pattern.

    A card that says "No signal" is one. An empty road isn't quite flat, and an empty table keeps the scene's colours.
    """
    detail = _detail(colours)
    is_rich = at_rest & (detail >= np.quantile(detail[at_rest], 0.99) / 2)
    scene = np.median(colours[is_rich], axis=0).astype(np.float32)
    blocked = detail < _detail(scene) / 2
    for index in np.flatnonzero(blocked):
        picture = colours[index].astype(np.float32)
        blocked[index] = (
            np.median(_differences(picture, np.median(picture, axis=(0, 1)))) <= NOISE_LEVELS / 4
            and np.median(_differences(_relit(picture, scene), scene)) > NOISE_LEVELS
            and _correlation(picture, scene) < 1 / 2
        )
    return blocked


def without_answered_views(reasons: Reasons, features: Features, answered: Iterable[int], others: Features) -> Reasons:
    """Clear the reasons of the dark or plain samples that look like a frame whose value the user has given.

    The `answered` samples are this recording's, and `others` are answered frames of other videos.
    """
    reasons = reasons.copy()
    for index in answered:
        if reasons[index]:
            hidden = np.flatnonzero(reasons == reasons[index])
            reasons[hidden[look_like(features[hidden], features[index], CHANGED_LEVELS)]] = ""
    for other in others:
        hidden = np.flatnonzero(reasons != "")
        reasons[hidden[look_like(features[hidden], other, NOISE_LEVELS)]] = ""
    return reasons


def look_like(features: Features, other: Features, levels: float) -> Mask:
    """Whether most of each sample is within so many levels of one other frame."""
    return np.asarray((_differences(features["colours"], other["colours"]) <= levels).mean(axis=(1, 2)) > 1 / 2)


def _is_passing(features: Features) -> Mask:
    """Whether something large is on its way through each sample, which then differs from both of its neighbours."""
    colours = features["colours"]
    changed = (_differences(colours[1:], colours[:-1]) > CHANGED_LEVELS).mean(axis=(1, 2))
    motion = np.minimum(np.append(changed, 0), np.append(0, changed))
    # Where much is always moving, as when the camera is, nothing stands out.
    return np.asarray(motion > PASSING_SHARE + 2 * np.median(motion))


def _is_still(thumbnails: Iterable[Frames]) -> bool:
    """Whether nothing changes but the light and a burnt-in clock, whose thin strokes are faint in a thumbnail."""
    tolerance = np.full((SIDE, 1), 3 * CHANGED_LEVELS)
    tolerance[OVERLAY_ROWS:-OVERLAY_ROWS] = CHANGED_LEVELS
    pictures = (thumbnail.astype(np.float32) for thumbnail in thumbnails)
    first = next(pictures, None)
    return first is None or all((_differences(_relit(each, first), first) <= tolerance).all() for each in pictures)


def _relit(picture: Colours, like: Colours) -> Colours:
    """Scale `picture` to the brightness of `like`, within limits: a light that doubles or halves was switched."""
    ratio = np.median((like.sum(axis=-1) + 1) / (picture.sum(axis=-1) + 1))
    return np.asarray(np.minimum(picture * np.clip(ratio, 0.6, 1 / 0.6), 255), np.float32)


def _differences(one: Colours | Frames, other: Colours | Frames) -> NDArray[np.number]:
    """How many levels each pixel differs by, in the channel that differs most."""
    red, green, blue = np.moveaxis(np.maximum(one, other) - np.minimum(one, other), -1, 0)
    return np.asarray(np.maximum(np.maximum(red, green), blue))


def _detail(colours: Colours | Frames) -> NDArray[np.floating]:
    """The mean contrast between neighbouring pixels, which a change of light leaves as it is."""
    brightness = np.log(colours.mean(axis=-1, dtype=np.float32) + CHANGED_LEVELS)
    down, across = (np.abs(np.diff(brightness, axis=axis)).mean(axis=(-2, -1)) for axis in (-2, -1))
    return np.asarray(down + across)


def _correlation(picture: Colours, other: Colours) -> float:
    """The correlation of two pictures' brightness. It is 0 if one is flat."""
    patterns: Sequence[Colours] = [each.mean(axis=-1).ravel() - each.mean() for each in (picture, other)]
    return float(patterns[0] @ patterns[1] / max(float(np.linalg.norm(patterns, axis=1).prod()), 1))

"""Which samples don't show the scene, judged by their pixels alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from s3t.timeline.pictures import Picture
from s3t.timeline.smoothing import runs_of

Mask = NDArray[np.bool_]
Cells = NDArray[np.float32]
"""... × cells × 3: the colours of a coarse grid, from 0 to 255."""

DARK_LEVEL = 30  # nothing in the picture is brighter
CHANGED_LEVELS = 20  # a cell that differs by more, once the light is evened out, shows something else
LIGHT_RANGE = (0.6, 1.67)  # how much darker or brighter the light may drift

COVERED_SHARE = 0.5  # of the cells
COVERED_DETAIL = 1 / 3  # of the usual detail
COVERED_CORRELATION = 0.6  # with the usual picture, which a scene in dim light still has
PASSING_SHARE = 0.05  # of the cells, in a second
INTRUDER_SHARE = 0.12  # of the cells
INTRUDER_SECONDS = 10  # what stays longer is a part of the scene
LASTING_SHARE = 1 / 3  # of the cells that differ at some time

SAMPLES_AT_ONCE = 512  # bounds the memory that a long recording takes


@dataclass(frozen=True)
class Visibility:
    """Which samples are dark or covered."""

    is_dark: Mask
    is_covered: Mask
    """Something plain fills the view."""
    is_passing: Mask
    """Something large is on its way through the view. It may be the subject, or it may hide it."""
    has_intruder: Mask
    """Something large, in colours that the scene doesn't usually have, is in the view for a short while."""


def judge_visibility(pictures: Sequence[Picture], every: float) -> Visibility:
    """Each sample is set beside its neighbours, and beside the recording's usual picture."""
    spread_out = pictures[:: max(1, len(pictures) // SAMPLES_AT_ONCE)]
    usual = np.median(cells_of(spread_out), axis=0)
    usual_detail = np.median([picture.detail for picture in spread_out])

    is_unlike_usual = []
    changed_since_last = []
    foreign_shares = []
    for start in range(0, len(pictures), SAMPLES_AT_ONCE):
        cells = cells_of(pictures[start : start + SAMPLES_AT_ONCE])
        previous = np.concatenate([cells_of([pictures[max(0, start - 1)]]), cells[:-1]])
        changed_since_last.append(_changed_share(previous, cells))
        changed_from_usual = _changed_share(usual, cells)
        is_uncorrelated = _correlation(usual, cells) < COVERED_CORRELATION
        is_unlike_usual.append((changed_from_usual >= COVERED_SHARE) & is_uncorrelated)
        for own, share in zip(cells, changed_from_usual, strict=True):
            foreign_shares.append(_is_foreign(usual, own).mean() if share >= INTRUDER_SHARE else 0)

    is_dark = np.array([picture.brightest < DARK_LEVEL for picture in pictures])
    is_plain = np.array([picture.detail < COVERED_DETAIL * usual_detail for picture in pictures])
    is_covered = np.concatenate(is_unlike_usual) & is_plain & ~is_dark
    has_intruder = np.array(foreign_shares) >= INTRUDER_SHARE
    for run in runs_of(has_intruder):
        if (run.stop - run.start) * every > INTRUDER_SECONDS:
            has_intruder[run.samples] = False
    return Visibility(is_dark, is_covered, _passing(np.concatenate(changed_since_last), every), has_intruder)


def cells_of(pictures: Sequence[Picture]) -> Cells:
    """Pictures × cells × 3."""
    colours = np.frombuffer(b"".join(picture.colours for picture in pictures), np.uint8)
    return colours.reshape(len(pictures), -1, 3).astype(np.float32)


def differences(one: Cells, other: Cells) -> NDArray[np.float32]:
    """How many levels each cell differs by, beyond what a change of the light explains."""
    return np.asarray(np.abs(_relit(one, other) - other).max(axis=-1), np.float32)


def _relit(cells: Cells, like: Cells) -> Cells:
    """`cells` in the light of another picture, as most of their cells tell it."""
    brightness_ratio = (like.mean(axis=-1) + 1) / (cells.mean(axis=-1) + 1)
    light = np.clip(np.median(brightness_ratio, axis=-1), *LIGHT_RANGE)
    relit = cells * np.asarray(light)[..., None, None]
    return np.asarray(np.minimum(relit, 255), np.float32)


def _is_foreign(usual: Cells, cells: Cells) -> Mask:
    """For each of one picture's cells, whether its colour is nowhere in the usual picture."""
    distances = np.abs(cells[:, None] - _relit(usual, cells)[None]).max(axis=-1)  # cells × usual cells
    return np.asarray(distances.min(axis=1) > CHANGED_LEVELS)


def resembles_any(pictures: Sequence[Picture], others: Sequence[Picture]) -> bool:
    """Whether one of `pictures` has nothing large in it that one of `others` lacks."""
    if not others:
        return False
    shares = _changed_share(cells_of(pictures)[:, None], cells_of(others)[None])  # pictures × others
    return bool(shares.min() < PASSING_SHARE)


def differs_in_place(pictures: Sequence[Picture], others: Sequence[Picture]) -> bool:
    """Whether the scene itself differs between them, behind whatever passes through `pictures`.

    Then some spot differs in every one of them, and mostly has a colour that the scene has. What passes covers
    other spots in each, and many more of them.
    """
    cells = cells_of(pictures)
    other_cells = cells_of(others)
    is_different = differences(other_cells[None], cells[:, None]).min(axis=1) > CHANGED_LEVELS  # pictures × cells
    always = is_different.all(axis=0)
    sometimes = is_different.any(axis=0)
    usual = np.median(other_cells, axis=0)
    is_familiar = np.mean([~_is_foreign(usual, own) for own in cells], axis=0) >= 0.5
    return bool((always & is_familiar).any() and always.sum() <= LASTING_SHARE * sometimes.sum())


def _changed_share(one: Cells, other: Cells) -> NDArray[np.float64]:
    return np.asarray((differences(one, other) > CHANGED_LEVELS).mean(axis=-1))


def _correlation(usual: Cells, cells: Cells) -> NDArray[np.float64]:
    """Of each picture's brightness with the usual picture's. It is 0 for a flat one."""
    pattern = usual.mean(axis=-1) - usual.mean()
    patterns = cells.mean(axis=-1) - cells.mean(axis=(1, 2))[:, None]
    lengths = np.linalg.norm(patterns, axis=1) * np.linalg.norm(pattern)
    return np.asarray(patterns @ pattern / np.maximum(lengths, 1))


def _passing(changed_since_last: NDArray[np.float64], every: float) -> Mask:
    """A sample that differs from both of its neighbours. One that begins a new state is like the next."""
    changed_until_next = np.append(changed_since_last[1:], 0)
    motion = np.minimum(changed_since_last, changed_until_next)
    # Where much is always moving, as when the camera is, nothing stands out.
    return np.asarray(motion > PASSING_SHARE * min(every, 1) + 2 * np.median(motion))

"""Which packets of a stream give frames, in what order, and when they are shown. Times are in the stream's ticks."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from s3t.video.streams import Packet

Stamps = Sequence[int | None]


@dataclass
class Packets:
    """What demuxing tells, without decoding. A packet is known by its number in the file."""

    pts: list[int | None] = field(default_factory=list)
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    hidden: set[int] = field(default_factory=set)
    """By an edit list."""
    keyframes: dict[int, tuple[int, int | None]] = field(default_factory=dict)
    """Each one's place in the file, and the time to seek to."""
    last_duration: int = 0
    runs_backwards: bool = False
    _last_pts: float = -np.inf
    _last_dts: float = -np.inf

    def add(self, packet: Packet, *, seeks_by_dts: bool) -> None:
        """The next one."""
        pts, dts, number = packet.pts, packet.dts, len(self.pts)
        self.pts.append(pts)
        self.sizes.append(packet.size)
        if packet.is_discard:
            self.hidden.add(number)
        elif pts is not None and pts >= self._last_pts:
            self._last_pts, self.last_duration = pts, packet.duration or 0
        if packet.is_keyframe:
            self.keyframes[number] = packet.pos or 0, dts if seeks_by_dts else pts
        if dts is not None:
            self.runs_backwards, self._last_dts = self.runs_backwards or dts < self._last_dts, dts

    def promised(self, first_shown: int) -> list[int] | None:
        """The packets that should give frames, by their timestamps. None if those can't be believed."""
        pts = [each for each in self.pts if each is not None]
        if len(pts) < len(self.pts) or self.runs_backwards or len(set(pts)) < len(pts):
            return None
        shown = (number for number in range(len(pts)) if number not in self.hidden and pts[number] >= pts[first_shown])
        return sorted(shown, key=pts.__getitem__) or None


def gaps(times: Sequence[int]) -> list[int]:
    """The frames that come late, as they do after lost packets, or at a variable rate."""
    steps = np.diff(times)
    return [int(index) + 1 for index in np.flatnonzero(steps > 1.5 * np.median(steps))] if len(steps) else []


def clock(pts: Stamps, dts: Stamps, usual_period: float) -> tuple[list[float], float]:
    """The time of each decoded frame from the first, and how long the last lasts.

    As in FFmpeg, decoding times stand in for display times that jump back more often. Frames without a time are
    spread between those with one. Where time jumps back even so, two recordings were joined.
    """
    known = min(([(i, time) for i, time in enumerate(each) if time is not None] for each in (pts, dts)), key=_faults)
    rates = [(later - earlier) / (j - i) for (i, earlier), (j, later) in pairwise(known)]
    if not rates or (period := float(np.median(rates))) <= 0:
        return [index * usual_period for index in range(len(pts))], usual_period
    steps = np.full(len(pts), period)
    for ((i, _), (j, _)), rate in zip(pairwise(known), rates, strict=True):
        steps[i:j] = rate if rate >= 0 else period
    return [0.0, *np.cumsum(steps[:-1]).tolist()], period


def _faults(known: Sequence[tuple[int, int]]) -> float:
    return sum(later < earlier for (_, earlier), (_, later) in pairwise(known)) if len(known) > 1 else np.inf

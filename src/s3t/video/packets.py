"""Which packets of a stream give frames, in what order, and when they are shown.

A packet is known by its number in the file, and a frame by its index in the clip. Times are in the stream's ticks:
`pts` says when to show a frame, and `dts` when to decode it.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from s3t.video.clip import UnusableClip
from s3t.video.containers import TRUNCATED
from s3t.video.streams import Packet, open_stream, packets_of

SEEK_BY_DTS = {"mpegts", "mpeg", "avi"}


class Keyframe(NamedTuple):
    byte_offset: int
    seek_time: int | None


class Packets:
    """What demuxing a file's whole video stream tells, without decoding it. A file that ends early is refused."""

    def __init__(self, path: Path) -> None:
        self.pts: list[int | None] = []
        self.sizes = array("q")
        self.hidden: set[int] = set()  # by an edit list
        self.keyframes: dict[int, Keyframe] = {}
        self.last_duration = 0  # of the packet that is shown last
        self.dts_jumps_back = False
        highest_pts = previous_dts = -np.inf
        with open_stream(path) as (container, stream):
            format_name = container.format.name
            for number, packet in enumerate(packets_of(container, stream)):
                if packet.is_corrupt and format_name != "mpegts":  # there it only marks a splice, or a loss on the way
                    raise UnusableClip(path, TRUNCATED)
                pts, dts = packet.pts, packet.dts
                self.pts.append(pts)
                self.sizes.append(packet.size)
                if packet.is_discard:
                    self.hidden.add(number)
                elif pts is not None and pts >= highest_pts:
                    highest_pts = pts
                    self.last_duration = packet.duration or 0
                if packet.is_keyframe:
                    self.keyframes[number] = Keyframe(packet.pos or 0, dts if format_name in SEEK_BY_DTS else pts)
                if dts is not None:
                    self.dts_jumps_back |= dts < previous_dts
                    previous_dts = dts
            if self._ends_early(container, stream, path.stat().st_size):
                raise UnusableClip(path, TRUNCATED)

    def _ends_early(self, container: InputContainer, stream: av.VideoStream, file_size: int) -> bool:
        """An MP4's index may point beyond the file's end, and an FLV's header may promise more seconds than it has."""
        if container.format.name.startswith("mov"):
            return any(entry.pos + entry.size > file_size for entry in stream.index_entries)
        if container.format.name == "flv" and len(container.streams) == 1:
            last_seconds = max(pts or 0 for pts in self.pts) * (stream.time_base or 0)
            promised_seconds = (container.duration or 0) / av.time_base
            return promised_seconds > last_seconds + 1
        return False

    def order_by_timestamps(self, first_shown: int) -> list[int]:
        """The packets that should give frames, in the order of showing. Empty if times are missing or repeated."""
        pts = [each for each in self.pts if each is not None]
        if len(set(pts)) < len(self.pts) or self.dts_jumps_back:
            return []
        shown = (number for number in range(len(pts)) if number not in self.hidden and pts[number] >= pts[first_shown])
        return sorted(shown, key=pts.__getitem__)

    def from_keyframe(
        self, container: InputContainer, stream: av.VideoStream, number: int
    ) -> Iterator[tuple[int, Packet]]:
        """Seek to a keyframe's packet, and yield the packets from there with their numbers. None come if it fails."""
        keyframe = self.keyframes[number]
        try:
            container.seek(keyframe.seek_time or 0, stream=stream)
        except av.FFmpegError:
            return
        packets = dropwhile(lambda packet: (packet.pos or 0) < keyframe.byte_offset, packets_of(container, stream))
        first = next(packets, None)
        if first and (first.pos or 0) == keyframe.byte_offset and first.size == self.sizes[number]:
            yield from zip(range(number, len(self.pts)), chain([first], packets), strict=False)


class FrameIndex:
    """Which frame each packet gives, and the keyframes that can be sought. `order` has each frame's packet."""

    def __init__(self, packets: Packets, order: Sequence[int]) -> None:
        self.num_frames = len(order)
        self.frame_of = array("q", [-1]) * len(packets.pts)  # -1 for a packet that gives no frame
        for index, number in enumerate(order):
            self.frame_of[number] = index
        # Where a packet gives several frames, a frame can only be found by counting from the start.
        self.is_one_to_one = len(set(order)) == len(order)

        seekable = [
            number
            for number, keyframe in packets.keyframes.items()
            if self.is_one_to_one and keyframe.seek_time is not None and self.frame_of[number] >= 0
        ]
        self._keyframe_packets = sorted(seekable, key=self.frame_of.__getitem__)
        self._keyframe_indices = [self.frame_of[number] for number in self._keyframe_packets]

    def keyframe_packets_up_to(self, index: int, count: int) -> list[int]:
        """The packets of the last `count` keyframes at or before a frame, the nearest first."""
        stop = bisect_right(self._keyframe_indices, index)
        return self._keyframe_packets[max(0, stop - count) : stop][::-1]

    def has_keyframe_between(self, after: int, up_to: int) -> bool:
        return bisect_right(self._keyframe_indices, after) < bisect_right(self._keyframe_indices, up_to)

    def group_of(self, index: int) -> range:
        """The frame's group of pictures: from the keyframe at or before it, up to the next."""
        starts = self._keyframe_indices
        following = bisect_right(starts, index)
        start = starts[following - 1] if following else 0
        stop = starts[following] if following < len(starts) else self.num_frames
        return range(start, stop)


def late_frames(pts: Sequence[int]) -> list[int]:
    """The frames that come late, as they do after lost packets, or at a variable rate."""
    if len(pts) < 2:
        return []
    steps = np.diff(pts)
    return [int(index) + 1 for index in np.flatnonzero(steps > 1.5 * np.median(steps))]


def frame_times(pts: Sequence[int | None], dts: Sequence[int | None], usual_period: float) -> tuple[list[float], float]:
    """The time of each decoded frame from the first, and how long the last lasts.

    As in FFmpeg, decoding times stand in for display times that jump back more often. Frames without a time are
    spread between those with one. Where time jumps back even so, two recordings were joined.
    """
    known = min(_known_times(pts), _known_times(dts), key=_jumps_back)
    stretches = [slice(start, stop) for start, stop in pairwise(known)]  # from one frame with a time to the next
    periods = [(known[each.stop] - known[each.start]) / (each.stop - each.start) for each in stretches]
    median_period = float(np.median(periods)) if periods else 0
    if median_period <= 0:
        return [index * usual_period for index in range(len(pts))], usual_period

    steps = np.full(len(pts), median_period)
    for stretch, period in zip(stretches, periods, strict=True):
        if period >= 0:
            steps[stretch] = period
    return [0.0, *np.cumsum(steps[:-1]).tolist()], median_period


def _known_times(times: Sequence[int | None]) -> dict[int, int]:
    return {index: time for index, time in enumerate(times) if time is not None}


def _jumps_back(known: dict[int, int]) -> float:
    if len(known) < 2:
        return np.inf
    return sum(later < earlier for earlier, later in pairwise(known.values()))

"""Video files. A frame is known by the packet that it comes from, so finding it never rests on its timestamp."""

from array import array
from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence
from fractions import Fraction
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from s3t.storage.files import file_digest
from s3t.video.clip import Frames, StoredClip, UnusableClip, check_resolution
from s3t.video.containers import TRUNCATED, defect
from s3t.video.picture import Display
from s3t.video.streams import Packet, decode, open_stream, packets_of
from s3t.video.timeline import Packets, clock, gaps

# FFmpeg guesses these formats' display times, so only decoding tells the frames and their order.
UNTIMED_FORMATS = {"h264", "hevc", "m4v", "mpeg", "mpegvideo"}
DECODE_ORDER_FORMATS = {"avi", "asf"}
SEEK_BY_DTS = {"mpegts", "mpeg", "avi"}
DEFAULT_RATE = 25
CHECKED_PIXELS = 2 * 10**8  # the most that is decoded on a suspicion: a hundred frames of 1080p
CHECKED_FOR_ORDER = 16
Decoded = Iterator[tuple[int, av.VideoFrame]]


class VideoFile(StoredClip):
    """Any file that FFmpeg plays. Opening it checks that it is whole, and after that every frame can be read.

    The container's timestamps are taken for the decoder's frames, unless a sample shows that they aren't. Then the
    whole file is decoded once. A frame that is lost unnoticed shows the one before it, as in a player.
    """

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path, name)
        if cause := defect(path):
            raise UnusableClip(path, cause)
        with open_stream(path) as (container, stream):
            self.comment = {key.lower(): value for key, value in container.metadata.items()}.get("comment", "")
            first_packet, first = next(decode(stream, enumerate(packets_of(container, stream))), (0, None))
            if first is None:
                raise UnusableClip(path, "its video stream has no frame that decodes. Export it again.")
            self._display = Display.of(first, container, stream)
            self.width, self.height = self._display.width, self._display.height
            check_resolution(path, self.width, self.height)
            tick, codec = stream.time_base or Fraction(1, DEFAULT_RATE), stream.codec_context
            kind, may_reorder = container.format.name, codec.has_b_frames
            is_untimed = kind in UNTIMED_FORMATS or (may_reorder and kind in DECODE_ORDER_FORMATS)
            self._may_hurry = bool(may_reorder) and codec.name == "h264"
            rate = (codec.framerate if is_untimed else None) or stream.guessed_rate or DEFAULT_RATE
        self._packets, period = self._demux(), float(1 / (rate * tick))
        order = None if is_untimed or first.interlaced_frame else self._packets.promised(first_packet)
        if order and self._bears_out(order, may_reorder=may_reorder):
            stamps = [self._packets.pts[number] or 0 for number in order]
            times, last = [float(pts - stamps[0]) for pts in stamps], self._packets.last_duration or period
        else:
            times, last = self._decode_all(period)
        self.timestamps = [time * tick.numerator / tick.denominator for time in times]
        self.duration = (times[-1] + last) * tick.numerator / tick.denominator
        if self.duration % 1 > 0.998:  # a millisecond clock ends 3 s at 2.999, which prompts would call 2
            self.duration = float(round(self.duration))
        self._show(first, 16, 16, VideoReformatter())

    def _demux(self) -> Packets:
        packets = Packets()
        with open_stream(self.path) as (container, stream):
            name, size = container.format.name, self.path.stat().st_size
            for packet in packets_of(container, stream):
                if packet.is_corrupt and name != "mpegts":  # there it only marks a splice, or a loss on the way
                    raise UnusableClip(self.path, TRUNCATED)
                packets.add(packet, seeks_by_dts=name in SEEK_BY_DTS)
            if name.startswith("mov") and any(entry.pos + entry.size > size for entry in stream.index_entries):
                raise UnusableClip(self.path, TRUNCATED)
            if name == "flv" and len(container.streams) == 1:
                last = max(pts or 0 for pts in packets.pts) * (stream.time_base or 0)
                if (container.duration or 0) / av.time_base > last + 1:
                    raise UnusableClip(self.path, TRUNCATED)
        return packets

    def _index(self, order: Sequence[int]) -> None:
        """Take these packets for the frames, in the order that they are shown."""
        self._frame_of = array("q", [-1]) * len(self._packets.pts)
        for index, number in enumerate(order):
            self._frame_of[number] = index
        seekable = (number for number, (_, time) in self._packets.keyframes.items() if time is not None)
        self._keyframes = sorted((self._frame_of[each], each) for each in seekable if self._frame_of[each] >= 0)
        self._is_counted = len(set(order)) < len(order)  # some packet gives several frames

    def _bears_out(self, order: Sequence[int], *, may_reorder: bool) -> bool:
        """Whether the decoder gives the promised frames where there is cause for doubt."""
        self._index(order)
        budget, starts = CHECKED_PIXELS // (self.width * self.height), [index for index, _ in self._keyframes]
        doubted = set()
        for late in gaps([self._packets.pts[number] or 0 for number in order]):
            after = bisect_right(starts, late)
            doubted.add((starts[after - 1] if after else 0, starts[after] if after < len(starts) else len(order)))
        stretches = sorted(doubted) if sum(stop - start for start, stop in doubted) <= budget else []
        self._may_hurry &= not stretches  # how a loss is concealed depends on which frames were decoded
        if may_reorder:
            in_decoding_order = all(earlier < later for earlier, later in pairwise(order))
            is_whole = in_decoding_order and len(order) <= budget
            stretches.insert(0, (0, len(order) if is_whole else min(len(order), CHECKED_FOR_ORDER)))
        for start, stop in stretches:
            with open_stream(self.path) as (container, stream):
                frames = dropwhile(lambda each: each[0] < start, self._frames_from(container, stream, start))  # noqa: B023
                if [index for index, _ in islice(frames, stop - start)] != list(range(start, stop)):
                    return False
        return True

    def _decode_all(self, usual_period: float) -> tuple[list[float], float]:
        with open_stream(self.path) as (container, stream):
            frames = [(number, each.dts) for number, each in decode(stream, enumerate(packets_of(container, stream)))]
        self._index(order := [number for number, _ in frames])
        return clock([self._packets.pts[number] for number in order], [dts for _, dts in frames], usual_period)

    def _frames_from(
        self, container: InputContainer, stream: av.VideoStream, index: int, wanted: Container[int] | None = None
    ) -> Decoded:
        """Frames with their indices, from this one or an earlier one. A seek can land late, or on a false keyframe."""
        is_wanted = None if wanted is None else lambda number: self._frame_of[number] in wanted
        key = 0 if self._is_counted or not index else bisect_right(self._keyframes, (index, len(self._frame_of)))
        for _, number in self._keyframes[max(0, key - 3) : key][::-1]:
            frames = self._indexed(decode(stream, self._packets_from(container, stream, number), is_wanted))
            if (first := next(frames, None)) and first[0] <= index:
                yield from chain([first], frames)
                return
        with open_stream(self.path) as (container, stream):
            frames = decode(stream, enumerate(packets_of(container, stream)))
            yield from enumerate(frame for _, frame in frames) if self._is_counted else self._indexed(frames)

    def _indexed(self, frames: Decoded) -> Decoded:
        return ((self._frame_of[number], frame) for number, frame in frames if self._frame_of[number] >= 0)

    def _packets_from(
        self, container: InputContainer, stream: av.VideoStream, number: int
    ) -> Iterator[tuple[int, Packet]]:
        """With their numbers. There are none if the seek doesn't lead to that keyframe."""
        position, time = self._packets.keyframes[number]
        try:
            container.seek(time or 0, stream=stream)
        except av.FFmpegError:
            return
        packets = dropwhile(lambda packet: (packet.pos or 0) < position, packets_of(container, stream))
        first = next(packets, None)
        if first and (first.pos or 0, first.size) == (position, self._packets.sizes[number]):
            yield from zip(range(number, len(self._frame_of)), chain([first], packets), strict=False)

    def _read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """Seeks whenever a keyframe lies between the last frame that was decoded and the next that is wanted."""
        scaler = VideoReformatter()
        for index, found, frame in self._find(indices, hurries=self._may_hurry and not self._is_counted):
            if found != index or frame.is_corrupt:
                self.warn_of_damage(f"frame {index} is damaged or not coded")
            yield self._show(frame, width, height, scaler)

    def _find(self, indices: Sequence[int], *, hurries: bool) -> Iterator[tuple[int, int, av.VideoFrame]]:
        """For each index, the last frame up to it. If it `hurries`, frames that no other needs aren't decoded."""
        wanted, shown, ahead = set(indices) if hurries else None, None, None
        with open_stream(self.path) as (container, stream):
            for done, index in enumerate(indices):
                key = bisect_right(self._keyframes, (index, len(self._frame_of))) - 1
                if shown is None or (key >= 0 and self._keyframes[key][0] > shown[0] and not self._is_counted):
                    frames, shown, ahead = self._frames_from(container, stream, index, wanted), None, None
                while (shown is None or shown[0] < index) and (ahead := ahead or next(frames, None)):
                    if shown and ahead[0] > index:
                        break
                    shown, ahead = ahead, None
                if hurries and (shown is None or shown[0] != index or shown[1].is_corrupt):
                    yield from self._find(indices[done:], hurries=False)
                    return
                if shown is None:
                    raise UnusableClip(self.path, f"frame {index} is damaged or missing. Copy or export it again.")
                yield index, *shown

    def _show(self, frame: av.VideoFrame, width: int, height: int, scaler: VideoReformatter) -> Frames:
        try:
            return self._display.show(frame, width, height, scaler)
        except (av.FFmpegError, OSError):
            cause = f"FFmpeg can't convert its colours ({frame.format.name}, matrix {frame.colorspace}) to RGB."
            raise UnusableClip(self.path, f"{cause} Export it again as BT.709.") from None

    def _content_hash(self) -> str:
        return file_digest(self.path)

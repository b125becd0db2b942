"""Video files. A frame is known by the packet that it comes from, so finding it never rests on its timestamp.

Opening a file lists its packets without decoding them, and sorts them by timestamp into the order of the frames.
Timestamps can lie, so the decoder checks the stretches where they most often do. If it disagrees, the whole file is
decoded once to learn the true order.

Reading a frame seeks to the keyframe before it, and decodes forwards from there.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from s3t.storage.hashes import file_digest
from s3t.video.clip import Frames, StoredClip, UnusableClip, check_resolution
from s3t.video.containers import defect
from s3t.video.packets import FrameIndex, Packets, frame_times, late_frames
from s3t.video.streams import Display, decode, open_stream, packets_of, stream_digest

# FFmpeg guesses these formats' display times, so only decoding tells the frames and their order.
UNTIMED_FORMATS = {"h264", "hevc", "m4v", "mpeg", "mpegvideo"}
DECODE_ORDER_FORMATS = {"avi", "asf"}  # their times are in decoding order, which B-frames make wrong
DEFAULT_RATE = 25
CHECKED_PIXELS = 2 * 10**8  # the most that is decoded on a suspicion: a hundred frames of 1080p
CHECKED_FOR_ORDER = 16  # frames at the start of a stream with B-frames
SEEK_ATTEMPTS = 3


@dataclass(frozen=True)
class Decoded:
    """A frame from the decoder, with its index in the clip."""

    index: int
    frame: av.VideoFrame

    def is_intact(self, wanted_index: int) -> bool:
        return self.index == wanted_index and not self.frame.is_corrupt


class VideoFile(StoredClip):
    """Any file that FFmpeg plays. Opening it checks that it is whole, and after that every frame can be read.

    A frame that is lost unnoticed shows the one before it, as in a player.
    """

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(path, name)
        if cause := defect(path):
            raise UnusableClip(path, cause)

        with open_stream(path) as (container, stream):
            metadata = {key.lower(): value for key, value in container.metadata.items()}
            self.comment = metadata.get("comment", "")
            self.created = metadata.get("creation_time")
            first = next(decode(stream, enumerate(packets_of(container, stream))), None)
            if first is None:
                raise UnusableClip(path, "its video stream has no frame that decodes. Export it again.")
            first_packet, first_frame = first
            self._display = Display.of(first_frame, container, stream)
            self.width = self._display.width
            self.height = self._display.height
            check_resolution(path, self.width, self.height)

            codec = stream.codec_context
            self._has_b_frames = bool(codec.has_b_frames)
            self._may_skip_frames = self._has_b_frames and codec.name == "h264"
            self._needs_encoder_version = codec.name == "h264" and "444" in first_frame.format.name
            is_untimed = container.format.name in UNTIMED_FORMATS or (
                self._has_b_frames and container.format.name in DECODE_ORDER_FORMATS
            )
            rate = codec.framerate if is_untimed and codec.framerate else stream.guessed_rate
            tick = stream.time_base or Fraction(1, DEFAULT_RATE)  # seconds
            usual_period = float(1 / ((rate or DEFAULT_RATE) * tick))  # ticks

        self._packets = Packets(path)
        timing = None
        if not is_untimed and not first_frame.interlaced_frame:
            timing = self._index_by_timestamps(first_packet, usual_period)
        times, last_period = timing or self._index_by_decoding(usual_period)

        self.timestamps = [time * tick.numerator / tick.denominator for time in times]
        self.duration = (times[-1] + last_period) * tick.numerator / tick.denominator
        if self.duration % 1 > 0.998:  # a millisecond clock ends 3 s at 2.999, which prompts would call 2
            self.duration = float(round(self.duration))
        self._to_rgb(first_frame, 16, 16, VideoReformatter())  # colours that can't be converted are refused now

    @cached_property
    def stream_digest(self) -> str:
        self._check_unchanged()
        return stream_digest(self.path)

    # Opening: which packet gives which frame, and when it is shown

    def _index_by_timestamps(self, first_packet: int, usual_period: float) -> tuple[list[float], float] | None:
        """Each frame's time and the last frame's length, in ticks. None if the timestamps can't be believed."""
        order = self._packets.order_by_timestamps(first_packet)
        if not order:
            return None
        self._index = FrameIndex(self._packets, order)
        pts = [self._packets.pts[number] or 0 for number in order]
        if not all(self._decodes_as_indexed(stretch) for stretch in self._doubtful_stretches(order, pts)):
            return None
        return [float(each - pts[0]) for each in pts], self._packets.last_duration or usual_period

    def _doubtful_stretches(self, order: Sequence[int], pts: Sequence[int]) -> list[range]:
        """The frames that are worth decoding to check the timestamps."""
        budget = CHECKED_PIXELS // (self.width * self.height)  # frames

        # A frame that comes late may follow lost packets, and then its neighbours may not decode.
        around_gaps = {self._index.group_of(index) for index in late_frames(pts)}
        stretches = sorted(around_gaps, key=lambda stretch: stretch.start)
        if sum(map(len, stretches)) > budget:
            stretches = []  # too many to check, as at a variable frame rate
        if stretches:
            self._may_skip_frames = False  # how a loss is concealed depends on which frames were decoded

        if self._has_b_frames:
            # B-frames are stored out of order. If the timestamps show none, they may be decoding times.
            shows_no_reordering = all(earlier < later for earlier, later in pairwise(order))
            if shows_no_reordering and len(order) <= budget:
                stretches.insert(0, range(len(order)))
            else:
                stretches.insert(0, range(min(len(order), CHECKED_FOR_ORDER)))
        return stretches

    def _decodes_as_indexed(self, stretch: range) -> bool:
        with self._opened_for_seeking() as (container, stream):
            indices = (decoded.index for decoded in self._decode_from(container, stream, stretch.start))
            from_start = dropwhile(lambda index: index < stretch.start, indices)
            return list(islice(from_start, len(stretch))) == list(stretch)

    def _index_by_decoding(self, usual_period: float) -> tuple[list[float], float]:
        """Each frame's time and the last frame's length, in ticks, from decoding the whole file."""
        order = []
        dts = []
        with open_stream(self.path) as (container, stream):
            for number, frame in decode(stream, enumerate(packets_of(container, stream))):
                order.append(number)
                dts.append(frame.dts)
        self._index = FrameIndex(self._packets, order)
        pts = [self._packets.pts[number] for number in order]
        return frame_times(pts, dts, usual_period)

    # Reading

    def _read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        scaler = VideoReformatter()
        done = 0
        if self._may_skip_frames and self._index.is_one_to_one:
            # Skipping non-reference frames is quicker, but a player would conceal damage with them.
            for index, shown in self._find(indices, skips_frames=True):
                if shown is None or not shown.is_intact(index):
                    break
                yield self._to_rgb(shown.frame, width, height, scaler)
                done += 1
            else:
                return

        for index, shown in self._find(indices[done:], skips_frames=False):
            if shown is None:
                raise UnusableClip(self.path, f"frame {index} is damaged or missing. Copy or export it again.")
            if not shown.is_intact(index):
                self.warn_of_damage(f"frame {index} is damaged or not coded")
            yield self._to_rgb(shown.frame, width, height, scaler)

    def _find(self, indices: Sequence[int], *, skips_frames: bool) -> Iterator[tuple[int, Decoded | None]]:
        """Each of the rising `indices` with what a player would show there: the last frame that decodes up to it."""
        wanted = set(indices) if skips_frames else None
        shown: Decoded | None = None
        upcoming: Decoded | None = None  # decoded already, but later than the index that was wanted then
        with self._opened_for_seeking() as (container, stream):
            for index in indices:
                if shown is None or self._index.has_keyframe_between(shown.index, index):
                    frames = self._decode_from(container, stream, index, wanted)
                    shown = None
                    upcoming = None
                while shown is None or shown.index < index:
                    if upcoming is None:
                        upcoming = next(frames, None)
                    if upcoming is None:
                        break  # the stream has ended
                    if shown is not None and upcoming.index > index:
                        break  # the wanted frame is missing
                    shown = upcoming
                    upcoming = None
                yield index, shown

    @contextmanager
    def _opened_for_seeking(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        """Before build 151, x264 coded 4:4:4 in a way of its own. FFmpeg learns the build from the first packet."""
        with open_stream(self.path) as (container, stream):
            if self._needs_encoder_version:
                with suppress(av.FFmpegError):
                    stream.decode(next(packets_of(container, stream)))
            yield container, stream

    def _decode_from(
        self, container: InputContainer, stream: av.VideoStream, index: int, wanted: Container[int] | None = None
    ) -> Iterator[Decoded]:
        """Decode from frame `index` or an earlier one to the end. Non-reference frames outside `wanted` are skipped."""
        is_wanted = None if wanted is None else lambda number: self._index.frame_of[number] in wanted

        # A seek can land late, or on a false keyframe. Then an earlier keyframe is tried, and at last the start.
        keyframes = self._index.keyframe_packets_up_to(index, SEEK_ATTEMPTS) if index > 0 else []
        for keyframe in keyframes:
            packets = self._packets.from_keyframe(container, stream, keyframe)
            frames = self._with_indices(decode(stream, packets, is_wanted))
            first = next(frames, None)
            if first is not None and first.index <= index:
                yield from chain([first], frames)
                return

        with open_stream(self.path) as (container, stream):  # anew, since not every format can seek to its start
            from_start = decode(stream, enumerate(packets_of(container, stream)))
            if self._index.is_one_to_one:
                yield from self._with_indices(from_start)
            else:
                yield from (Decoded(count, frame) for count, (_, frame) in enumerate(from_start))

    def _with_indices(self, frames: Iterator[tuple[int, av.VideoFrame]]) -> Iterator[Decoded]:
        """Turn packets' numbers into frames' indices, and drop the frames that a player hides."""
        for number, frame in frames:
            index = self._index.frame_of[number]
            if index >= 0:
                yield Decoded(index, frame)

    def _to_rgb(self, frame: av.VideoFrame, width: int, height: int, scaler: VideoReformatter) -> Frames:
        try:
            return self._display.show(frame, width, height, scaler)
        except (av.FFmpegError, OSError):
            cause = f"FFmpeg can't convert its colours ({frame.format.name}, matrix {frame.colorspace}) to RGB."
            raise UnusableClip(self.path, f"{cause} Export it again as BT.709.") from None

    def _content_hash(self) -> str:
        return file_digest(self.path)

"""Opening a file's video stream with FFmpeg, and showing it as a player does: decoded, cropped, turned and in RGB."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, cast

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.codec.context import Flags
from av.container import InputContainer
from av.filter import Graph
from av.stream import Disposition
from av.video.reformatter import Interpolation, VideoReformatter

from s3t.storage.hashes import stamp
from s3t.video.clip import Frames, UnusableClip, check_resolution

Packet: TypeAlias = "av.Packet[Any]"
# FFmpeg also "plays" text, and playlists that point to other files.
NOT_VIDEO_FORMATS = {"tty", "concat", "hls", "dash", "bin"}
NOT_A_VIDEO = "this is not a video that FFmpeg can read. Check the file, or convert it to H.264."
START_CODE = b"\0\0\1"
# By codec, the first bytes of the NAL units that hold a slice of a picture
SLICE_HEADERS = {"h264": {byte for byte in range(128) if 1 <= byte & 0x1F <= 5}, "hevc": set(range(64))}

UNSPECIFIED = 2  # FFmpeg's code, for a transfer function or for primaries
SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
ALL_CORES = 0  # as FFmpeg's thread count
PIXELS_WORTH_THREADS = 1280 * 720  # a smaller frame is converted before the threads of a busy machine would wake
_LOG_LEVEL_LOCK = threading.Lock()


@contextmanager
def open_stream(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open the video stream that a player would choose. FFmpeg's errors become `UnusableClip`."""
    opened = False
    try:
        # Recorders leave any amount of padding in a transport stream. By default FFmpeg gives up after 64 KB of it.
        options = {"protocol_whitelist": "file", "resync_size": str(2**31 - 1)}
        with av.open(str(path.absolute()), container_options=options, metadata_errors="replace") as container:
            opened = True
            if container.format.name in NOT_VIDEO_FORMATS:
                raise UnusableClip(path, NOT_A_VIDEO)
            stream = _default_stream(container, path)
            check_resolution(path, stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.flags |= Flags.unaligned  # or a crop on the left is rounded down
            yield container, stream
    except av.FFmpegError as error:
        damaged = f"its data is damaged ({error.strerror}). Copy or export it again."
        raise UnusableClip(path, damaged if opened else NOT_A_VIDEO) from None
    except OSError as error:
        raise UnusableClip(path, f"the file can't be read ({error.strerror}). Check the path.") from None


def _default_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """The stream that is marked as the default, or else the first. Cover art is not video."""
    streams = [each for each in container.streams.video if not each.disposition & Disposition.attached_pic]
    if not streams:
        raise UnusableClip(path, "it has no video stream, only audio or data. Leave it out.")
    stream = next((each for each in streams if each.disposition & Disposition.default), streams[0])
    if stream.codec_context is None:
        raise UnusableClip(path, NOT_A_VIDEO)
    return stream


def plays(path: Path) -> bool:
    """Whether a file holds video, whatever its name."""
    with suppress(UnusableClip), open_stream(path) as (container, stream):
        is_still_picture = container.format.name.endswith(("_pipe", "image2"))
        return not is_still_picture and stream.codec_context.width > 0
    return False


def packets_of(container: InputContainer, stream: av.VideoStream) -> Iterator[Packet]:
    """The stream's packets that hold data, from wherever the container stands."""
    return (packet for packet in container.demux(stream) if packet.size)


def stream_digest(path: Path) -> str:
    """A hash of a file's coded pictures, which stays the same in another container, or with other sound or tags."""
    return _stream_digest(path.resolve(), stamp(path))


@lru_cache(maxsize=4096)
def _stream_digest(path: Path, _stamp: str) -> str:
    hashed = hashlib.sha256()
    with open_stream(path) as (container, stream):
        for data in _coded_pictures(container, stream):
            hashed.update(data)
    return hashed.hexdigest()


def _coded_pictures(container: InputContainer, stream: av.VideoStream) -> Iterator[bytes]:
    """Containers frame H.264 and HEVC in different ways, and add headers of their own. Only the slices count there."""
    codec = stream.codec_context.name
    if codec not in SLICE_HEADERS:
        yield from map(bytes, packets_of(container, stream))
        return
    to_start_codes = BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
    for packet in packets_of(container, stream):
        with suppress(av.FFmpegError):  # a player passes over a damaged packet too
            units = b"".join(map(bytes, to_start_codes.filter(packet))).split(START_CODE)
            yield from (unit.rstrip(b"\0") for unit in units if unit and unit[0] in SLICE_HEADERS[codec])


def decode(
    stream: av.VideoStream, packets: Iterable[tuple[int, Packet]], is_wanted: Callable[[int], bool] | None = None
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield each frame with the number of the packet that it came from. A packet that doesn't decode gives none.

    A packet whose number `is_wanted` rejects is decoded only if other frames refer to it.
    """
    for number, packet in packets:
        if is_wanted:
            stream.codec_context.skip_frame = "DEFAULT" if is_wanted(number) else "NONREF"
        packet.pts = number  # the decoder hands it on to the frame
        with suppress(av.FFmpegError):
            yield from ((frame.pts or 0, frame) for frame in stream.decode(packet))
    with suppress(av.FFmpegError):  # flush the frames that the decoder still holds
        yield from ((frame.pts or 0, frame) for frame in stream.decode(None))


class Margins(NamedTuple):
    """The pixels to cut from each side."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0


@dataclass(frozen=True)
class Display:
    """How a stream's stored pictures are turned and stretched. The size is the displayed one."""

    width: int
    height: int
    transposed: bool
    mirrored: bool
    upside_down: bool
    crop: Margins

    @classmethod
    def of(cls, frame: av.VideoFrame, container: InputContainer, stream: av.VideoStream) -> Self:
        """Read the first frame's display matrix, the stream's pixel aspect and the container's crop."""
        crop = _crop_of(container, stream)
        cropped = _cropped(frame, crop)
        width = max(1, round(cropped.width * (stream.sample_aspect_ratio or 1)))

        # A stored point (x, y) is shown at (ax + cy, bx + dy).
        side_data = cast(Any, frame.side_data).get("DISPLAYMATRIX")
        matrix = np.frombuffer(bytes(side_data), np.int32)[:9].reshape(3, 3) if side_data else np.eye(3)
        (a, b), (c, d) = matrix[:2, :2].tolist()
        if abs(b) > abs(a):
            return cls(cropped.height, width, transposed=True, mirrored=c < 0, upside_down=b < 0, crop=crop)
        return cls(width, cropped.height, transposed=False, mirrored=a < 0, upside_down=d < 0, crop=crop)

    def show(self, frame: av.VideoFrame, width: int, height: int, scaler: VideoReformatter) -> Frames:
        """Convert a frame to RGB at this displayed size, the right way up: height × width × 3."""
        stored_size = (height, width) if self.transposed else (width, height)
        frame.color_trc = frame.color_primaries = UNSPECIFIED  # neither is converted, and swscale refuses some
        threads = ALL_CORES if frame.width * frame.height >= PIXELS_WORTH_THREADS else 1
        rgb = scaler.reformat(_cropped(frame, self.crop), *stored_size, "rgb24", interpolation=SCALING, threads=threads)
        picture = rgb.to_ndarray()
        if self.transposed:
            picture = picture.swapaxes(0, 1)
        if self.upside_down:
            picture = picture[::-1]
        if self.mirrored:
            picture = picture[:, ::-1]
        return cast(Frames, picture)


def _crop_of(container: InputContainer, stream: av.VideoStream) -> Margins:
    """QuickTime's clean aperture, or Matroska's PixelCrop. PyAV shows them only in its description of the file."""
    if not container.format.name.startswith(("mov", "matroska")):
        return Margins()
    with _LOG_LEVEL_LOCK:  # the description comes through FFmpeg's log, whose level is global
        before = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            streams = cast(Any, container).dumps_format().split("\n  Stream #0:")
        finally:
            av.logging.set_level(before)
    own = next((text for text in streams[1:] if re.match(rf"{stream.index}\D", text)), "")
    found = re.search(r"^ {6}Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)", own, re.IGNORECASE | re.MULTILINE)
    return Margins(*map(int, found.groups())) if found else Margins()


def _cropped(frame: av.VideoFrame, margins: Margins) -> av.VideoFrame:
    width = frame.width - margins.left - margins.right
    height = frame.height - margins.top - margins.bottom
    if not any(margins) or min(width, height) < 1:
        return frame
    graph = Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    crop = graph.add("crop", f"{width}:{height}:{margins.left}:{margins.top}:exact=1")
    graph.link_nodes(source, crop, graph.add("buffersink"))
    graph.configure()
    graph.push(frame)
    cropped = cast(av.VideoFrame, graph.pull())
    cropped.colorspace = frame.colorspace
    cropped.color_range = frame.color_range
    return cropped

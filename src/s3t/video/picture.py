"""From a decoded frame to what is displayed: crop, pixel aspect, orientation and colour."""

import re
import threading
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Self, cast

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video.reformatter import Interpolation, VideoReformatter

from s3t.video.clip import Frames

UNSPECIFIED = 2  # FFmpeg's code, for a transfer function or for primaries
SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
ALL_CORES = 0  # as FFmpeg's thread count
PIXELS_WORTH_THREADS = 1280 * 720  # a smaller frame is converted before the threads of a busy machine would wake
_LOG_LEVEL_LOCK = threading.Lock()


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

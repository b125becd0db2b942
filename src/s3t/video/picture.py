"""From a decoded frame to what is displayed: crop, pixel aspect, orientation and colour."""

import re
import threading
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self, cast

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video.reformatter import Interpolation, VideoReformatter

from s3t.video.clip import Frames

UNSPECIFIED = 2
Margins = tuple[int, int, int, int]
"""Left, right, top and bottom."""
_LOG_LEVEL = threading.Lock()
SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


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
        """From the first frame's display matrix, and the container's crop."""
        matrix = cast(Any, frame.side_data).get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        frame = _cropped(frame, crop := _crop_of(container, stream))
        width = max(1, round(frame.width * (stream.sample_aspect_ratio or 1)))
        if abs(b) > abs(a):
            return cls(frame.height, width, transposed=True, mirrored=c < 0, upside_down=b < 0, crop=crop)
        return cls(width, frame.height, transposed=False, mirrored=a < 0, upside_down=d < 0, crop=crop)

    def show(self, frame: av.VideoFrame, width: int, height: int, scaler: VideoReformatter) -> Frames:
        """RGB at this displayed size, the right way up."""
        stored_size = (height, width) if self.transposed else (width, height)
        frame.color_trc = frame.color_primaries = UNSPECIFIED  # neither is converted, and swscale refuses some
        picture = scaler.reformat(_cropped(frame, self.crop), *stored_size, "rgb24", interpolation=SCALING).to_ndarray()
        if self.transposed:
            picture = picture.swapaxes(0, 1)
        return cast(Frames, picture[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1])


def _crop_of(container: InputContainer, stream: av.VideoStream) -> Margins:
    """QuickTime's clean aperture, or Matroska's PixelCrop. PyAV shows them only in its description of the file."""
    if not container.format.name.startswith(("mov", "matroska")):
        return 0, 0, 0, 0
    with _LOG_LEVEL:
        before = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            streams = cast(Any, container).dumps_format().split("\n  Stream #0:")
        finally:
            av.logging.set_level(before)
    own = next((text for text in streams[1:] if re.match(rf"{stream.index}\D", text)), "")
    found = re.search(r"^ {6}Frame cropping: (\d+)/(\d+)/(\d+)/(\d+)", own, re.IGNORECASE | re.MULTILINE)
    return cast(Margins, tuple(map(int, found.groups()))) if found else (0, 0, 0, 0)


def _cropped(frame: av.VideoFrame, margins: Margins) -> av.VideoFrame:
    left, right, top, bottom = margins
    width, height = frame.width - left - right, frame.height - top - bottom
    if not any(margins) or min(width, height) < 1:
        return frame
    graph = Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("crop", f"{width}:{height}:{left}:{top}:exact=1"), graph.add("buffersink"))
    graph.configure()
    graph.push(frame)
    cropped = cast(av.VideoFrame, graph.pull())
    cropped.colorspace, cropped.color_range = frame.colorspace, frame.color_range
    return cropped

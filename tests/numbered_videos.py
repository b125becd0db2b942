"""Videos whose frames show their own numbers."""

from functools import cache

import av
import numpy as np
from conftest import DATA

from s3t.video import open_clip

VIDEOS = DATA / "videos"


def cell(picture, column, row):
    height, width = picture.shape[0] / 6, picture.shape[1] / 8
    rows, columns = (
        slice(int((at + 0.3) * size), int((at + 0.7) * size)) for at, size in ((row, height), (column, width))
    )
    return picture[rows, columns].mean((0, 1))


def numbers(pictures):
    """Each test frame shows its own number in row 2, and the inverse in row 3."""
    contrasts = [[cell(each, bit, 2).mean() - cell(each, bit, 3).mean() for bit in range(8)] for each in pictures]
    assert np.abs(contrasts).min() > 128
    return [int("".join(str(int(bit > 0)) for bit in bits), 2) for bits in contrasts]


@cache
def numbered_frames():
    return open_clip(VIDEOS / "plain_h264.mp4").frames(range(48))


def encode(path, codec="libx264", options=None, turn=lambda picture: picture, prepare=None, muxer=None, rate=25):
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream(codec, rate, options or {"g": "12"})
        pictures = [np.ascontiguousarray(turn(each)) for each in numbered_frames()]
        stream.height, stream.width = pictures[0].shape[:2]
        if prepare:
            prepare(stream)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode(None))
    return path


OTHER_FORMS = [
    ("a.avi", "libx264", None),
    ("a.avi", "mpeg4", {"bf": "2", "g": "12", "qmax": "3"}),
    ("a.flv", "libx264", None),
    ("a.mkv", "libx264", {"x264-params": "open-gop=1:keyint=12:bframes=3"}),
    ("a.ts", "libx264", {"x264-params": "open-gop=1:keyint=12:bframes=3"}),
    ("a.mpg", "mpeg2video", {"bf": "2", "g": "12", "qmax": "3"}),
    ("a.h264", "libx264", None),
    ("a.webm", "libvpx", {"g": "12", "b": "1M"}),
    ("a.wmv", "wmv2", {"qmax": "3"}),
]

"""Video files and folders of pictures as clips: which frames a player shows, and when."""

from s3t.video.clip import Clip, Frames, UnusableClip
from s3t.video.pool import PoolSettings, load_pool, open_clip
from s3t.video.view import MAX_FRAMES, View, uniform_grid, uniform_view

__all__ = [
    "MAX_FRAMES",
    "Clip",
    "Frames",
    "PoolSettings",
    "UnusableClip",
    "View",
    "load_pool",
    "open_clip",
    "uniform_grid",
    "uniform_view",
]

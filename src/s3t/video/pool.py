"""Finding and opening the clips of a folder or a list file."""

import mimetypes
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pydantic import Field

from s3t.messages import S3TError, if_offered, listing, log
from s3t.progress import with_progress
from s3t.schema import Schema
from s3t.storage.files import StrPath
from s3t.storage.hashes import digest, stamp
from s3t.video.clip import CLOCK_TOLERANCE, READER_VERSION, Clip, UnusableClip
from s3t.video.file import VideoFile
from s3t.video.finding import is_video, walk
from s3t.video.folder import FrameFolder, is_picture, natural_order
from s3t.video.listfile import Entry, read_list
from s3t.video.remembering import ClipIndex
from s3t.video.streams import plays

PROBED_FOR_A_SUFFIX = 20


class PoolSettings(Schema):
    """How a folder or a list file becomes clips."""

    fps: float | None = Field(default=None, gt=0, le=10_000)
    """The rate of folders of frames. Without it, pictures are ignored."""
    window: float | None = Field(default=None, ge=0.1)
    """Cut recordings into clips of this many seconds. A shorter rest is dropped."""
    skip_bad: bool = False
    columns: dict[str, str | list[str]] = Field(default_factory=dict)
    """The names of a table's columns, by their role."""


@dataclass
class Pool:
    """The clips that opened, and those that didn't."""

    clips: list[Clip] = field(default_factory=list)
    unusable: list[tuple[str, str]] = field(default_factory=list)
    """Each unusable clip's name, with the cause."""


def open_clip(path: StrPath, fps: float | None = None, name: str | None = None) -> Clip:
    """Open a video file, or a folder of frames shown at `fps`. Raises `S3TError` if it can't be used."""
    path = Path(path)
    if path.is_dir():
        if not fps or fps < 0:
            raise UnusableClip(path, "a folder of frames needs its rate. " + if_offered("Pass --fps.", "Set its fps."))
        return FrameFolder(path, name or path.name, fps)
    if not path.is_file():
        raise UnusableClip(path, "there is no such file. Check the path.")
    return VideoFile(path, name or path.name)


def list_entries(source: StrPath, settings: PoolSettings) -> tuple[list[Entry], dict[str, str]]:
    """List the clips of a video, a folder or a list file without opening them, and return any broken rows too."""
    path = Path(source)
    broken: dict[str, str] = {}
    if path.is_dir():
        found = (Entry(each, each.relative_to(path).as_posix()) for each in _walk(path, settings))
        entries = sorted(found, key=lambda entry: natural_order(entry.name))
    elif is_video(path.name) or _is_other_video(path):
        entries = [Entry(path, path.name)]
    else:
        entries, broken = read_list(path, settings.columns)
    if not entries:
        frames = if_offered(" Folders of frames need --fps.")
        raise S3TError(f"Found no clips in {source}. Name a folder of videos or a list file.{frames}")
    return entries, broken


def scan(source: StrPath, settings: PoolSettings, index: ClipIndex | None = None) -> Pool:
    """Open every clip and read its last frame. A bad one is listed, not raised."""
    entries, broken = list_entries(source, settings)
    pool = Pool(unusable=list(broken.items()))
    opened: dict[Path, Clip] = {}  # a list may name many windows of one file

    def open_windows(entry: Entry) -> list[Clip]:
        if entry.path not in opened:
            opened[entry.path] = open_checked(entry, settings.fps)
        whole = opened[entry.path]
        return cut_into_windows(whole.between(*entry.span) if entry.span else whole, settings.window)

    for entry in with_progress(entries, "Checking clips", len(entries)):
        try:
            if index:
                pool.clips += index.clips(_index_key(entry, settings), entry.path, partial(open_windows, entry))
            else:
                pool.clips += open_windows(entry)
        except UnusableClip as error:
            pool.unusable.append((entry.name, error.cause))
    return pool


def load_pool(source: StrPath, settings: PoolSettings | None = None, index: ClipIndex | None = None) -> list[Clip]:
    """Open every clip of a folder or a list file. A bad one is an error, unless the settings say to skip it.

    Files that an `index` knows, and that haven't changed since, aren't opened until they are needed.
    """
    settings = settings or PoolSettings()
    pool = scan(source, settings, index)
    problems = [f"{name}: {cause}" for name, cause in pool.unusable]
    if not pool.clips:
        raise S3TError(f"No clip in {source} can be used.{listing(problems)}")
    if problems and not settings.skip_bad:
        advice = if_offered(", or pass --skip-bad", ", or pass --set skip_bad=true")
        raise S3TError(f"Some clips in {source} are unusable. Fix them{advice}.{listing(problems)}")
    if problems:
        log.warning("Skipping %d unusable clips:%s", len(problems), listing(problems, len(problems)))
    return pool.clips


def _index_key(entry: Entry, settings: PoolSettings) -> str:
    fps = entry.fps or settings.fps
    return digest(READER_VERSION, entry.name, entry.span, stamp(entry.path), fps, settings.window)[:32]


def open_checked(entry: Entry, fps: float | None = None) -> Clip:
    """Open an entry's whole file, and read its last frame."""
    clip = open_clip(entry.path, entry.fps or fps, unicodedata.normalize("NFC", entry.name))
    clip.frames([clip.num_frames - 1], max_side=64)  # damage gathers at the end, and every view has this frame
    return clip


def cut_into_windows(clip: Clip, seconds: float | None) -> list[Clip]:
    """Cut a clip into windows of this length, and drop a shorter rest. A clip shorter than one stays whole."""
    if seconds is None:
        return [clip]
    count = int((clip.duration + CLOCK_TOLERANCE) // seconds)
    windows = []
    for index in range(count):
        with suppress(UnusableClip):  # a pause in the recording has no frames
            windows.append(clip.between(index * seconds, (index + 1) * seconds))
    return windows or [clip]


def _walk(root: Path, settings: PoolSettings) -> Iterator[Path]:
    others = defaultdict[str, list[Path]](list)
    for folder, files in walk(root):
        videos = list(filter(is_video, files))
        yield from (Path(folder, name) for name in videos)
        for name in set(files).difference(videos):
            others[Path(name).suffix.lower()].append(Path(folder, name))
        pictures = list(filter(is_picture, files))
        if settings.fps and not videos and len(pictures) > 1:
            yield Path(folder)
        elif videos:
            _warn_of_pictures(folder, pictures, videos)
    # Files with other endings aren't taken unasked, since cameras' previews (.lrv) and unfinished downloads play too.
    for suffix, paths in others.items():
        if example := next(filter(_is_other_video, sorted(paths)[:PROBED_FOR_A_SUFFIX]), None):
            log.warning(
                "Passing over %d files that end in '%s', though %s plays. To use them, name them in a list file.",
                len(paths),
                suffix,
                example,
            )


def _warn_of_pictures(folder: str, pictures: list[str], videos: list[str]) -> None:
    """Warn of unused pictures beside videos, except posters: a lone picture, or those named after a video."""
    stems = {Path(video).stem for video in videos}
    others = [name for name in pictures if Path(name).stem not in stems and Path(Path(name).stem).stem not in stems]
    if len(others) > 1:
        log.warning(
            "Passing over %d pictures in %s, since it has videos too. To use them as a clip, move them to a folder of"
            " their own%s.",
            len(others),
            folder,
            if_offered(" and pass --fps"),
        )


def _is_other_video(path: Path) -> bool:
    """Whether a file plays, though its ending is not a video's."""
    kind = mimetypes.guess_type(path.name)[0] or ""
    return not kind.startswith(("text/", "image/", "audio/", "application/json")) and path.is_file() and plays(path)

"""Writing files and folders that are either whole or absent, and journals that grow by whole lines."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from s3t.storage.locking import check_lease, claim_on

StrPath = str | os.PathLike[str]
Json = dict[str, Any]

PARTIAL = ".partial-"


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. A link is removed, and never what it points to."""
    check_lease(path)
    _discard(path)


def _discard(path: Path) -> None:
    """A job may delete its own drafts even after it has lost its lease."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Flush a file, or every file in a folder, to the disk."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file() and not file.is_symlink() and os.access(file, os.W_OK):
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())


@contextmanager
def staged(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path at which to write a file or folder, which takes the name `path` only once it is complete."""
    check_lease(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(_partial_name(path.suffix))
    old = path.with_name(_partial_name(path.suffix))
    try:
        yield draft
        if durable:
            sync(draft)
        check_lease(path)
        if draft.is_dir() and os.path.lexists(path):
            path.rename(old)  # a folder can't be renamed over another
        draft.replace(path)
    finally:
        if os.path.lexists(old) and not os.path.lexists(path):  # stopped between the two renames
            old.rename(path)
        _discard(draft)
        _discard(old)


@contextmanager
def staged_folder(path: Path, *, last: str, outdated: Sequence[str] = ()) -> Iterator[Path]:
    """Like `staged`, but whatever else lies in the old folder comes along, unless it matches a pattern in `outdated`.

    A mount point or the working folder can't be swapped. There the files move in one by one, and the one named `last`
    is absent until all are in, so that no reader takes a mixture for a whole.
    """
    is_folder = path.is_dir() and not path.is_symlink()  # otherwise there is nothing to bring along
    stale = [entry for pattern in outdated for entry in path.glob(pattern)]
    if not is_folder or _can_be_swapped(path.resolve()):
        with staged(path.resolve() if is_folder else path) as draft:
            draft.mkdir()
            yield draft
            for entry in path.iterdir() if is_folder else ():
                if entry not in stale and not (draft / entry.name).exists():
                    _link(entry, draft / entry.name)
        return

    draft = path / _partial_name()
    draft.mkdir()
    try:
        yield draft
        sync(draft)
        for old in (path / last, *stale):
            remove(old)
        for file in sorted(draft.iterdir(), key=lambda file: file.name == last):
            remove(path / file.name)  # a folder can't be renamed over another
            file.replace(path / file.name)
    finally:
        _discard(draft)


def _partial_name(suffix: str = "") -> str:
    return f"{PARTIAL}{uuid.uuid4().hex}{suffix}"


def _can_be_swapped(folder: Path) -> bool:
    if claim := claim_on(folder):  # a lock comes along only as a hard link, since a copy is another lock
        probe = folder / _partial_name()
        try:
            os.link(claim.lease, probe)
        except OSError:
            return False
        probe.unlink()
    return not os.path.ismount(folder) and not Path.cwd().is_relative_to(folder) and os.access(folder.parent, os.W_OK)


def _link(source: Path, target: Path) -> None:
    """A hard link keeps a lock file the same file. Some file systems have none."""
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, copy_function=lambda old, new: _link(Path(old), Path(new)))
        return
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def write_text(path: Path, text: str) -> None:
    """Write a file in UTF-8, atomically."""
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def follow_umask(folder: Path) -> None:
    """Give a new folder's files the usual permissions. safetensors makes its own private."""
    for file in folder.iterdir():
        file.chmod(folder.stat().st_mode & 0o666)


def append_line(path: Path, *rows: Mapping[str, Any]) -> None:
    """Add a JSON line for each row to a journal, which `read_journal` reads."""
    check_lease(path)
    with path.open("a", encoding="utf-8") as file:
        check_lease(path)  # a job that takes over after this and rewrites the journal leaves us the old file
        file.writelines(json.dumps(row) + "\n" for row in rows)


def drop_half_line(path: Path) -> None:
    """Cut off the half line that a kill may leave at the end of a journal, so that appending can go on."""
    data = path.read_bytes() if path.exists() else b""
    if data and not data.endswith(b"\n"):
        check_lease(path)
        os.truncate(path, data.rfind(b"\n") + 1)


def write_lines(path: Path, rows: list[Json]) -> None:
    """Write a whole JSON Lines file, atomically."""
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


LATER_SUFFIXES = {
    *(".264", ".265", ".avc", ".f4v", ".dav", ".m2v", ".m2t", ".mjpeg", ".mjpg", ".qt", ".rm", ".rmvb", ".nut"),
}
"""The endings that the first release passed over. A run that it began resumes without such files."""
VIDEO_SUFFIXES = LATER_SUFFIXES | {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".gif"),
    *(".flv", ".wmv", ".asf", ".ogv", ".3gp", ".3g2", ".mxf", ".y4m", ".h264", ".h265", ".hevc", ".ivf", ".dv"),
}
PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}

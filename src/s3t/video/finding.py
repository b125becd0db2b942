"""Finding the video that a table means, when it gives an id, another ending, or a path from another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from s3t.storage.files import VIDEO_SUFFIXES, staged
from s3t.storage.folders import cache_dir
from s3t.storage.hashes import digest
from s3t.video.folder import is_picture

SIDE_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "system volume information"}
MOST_FOLDERS_SEARCHED = 100_000
LABEL_STUDIO_UPLOAD = re.compile(r"\A.*/upload/\d+/[0-9a-f]{8}-")

Parts = tuple[str, ...]
"""A path's folders and its name, without a video's ending."""


def is_video(name: str) -> bool:
    """Whether the name has a video's ending."""
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def exists(path: str | Path) -> bool:
    """Like `Path.exists`, which raises for a line of text that is too long to be a name."""
    return os.path.exists(path)  # noqa: PTH110


def walk(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder once, with the names of its files. Hidden ones and the system's own are skipped."""
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:  # through a link
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name.lower() not in SIDE_FOLDERS)
        yield folder, [name for name in files if name[0] != "."]


def locate(name: str, root: Path) -> Path:
    """Resolve a path as someone wrote it, perhaps with Windows' slashes or macOS's decomposed accents."""
    slashed = name.replace("\\", "/")
    spellings = [name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    paths = [root / os.path.expanduser(spelling) for spelling in dict.fromkeys(spellings)]  # noqa: PTH111
    return paths[0] if len(paths) == 1 else next(filter(exists, paths), root / slashed)


class VideoFinder:
    """Searches one folder. Unless it is `strict`, an unclear name is left as it is written instead of raising."""

    def __init__(self, folder: Path, *, strict: bool = True) -> None:
        self.folder = folder
        self.is_strict = strict
        self.found_elsewhere: dict[str, Path] = {}
        """The videos that aren't at the path which the table gives, by that path."""
        self._known: dict[str, tuple[str, Path]] = {}
        self._first_names: dict[Path, str] = {}

    def find_cell(self, cell: object) -> tuple[str, Path]:
        """The name and path for a table's cell, which is one video or a list of pictures. Raises `ValueError`."""
        if isinstance(cell, str) and cell in self._known:
            return self._known[cell]
        while isinstance(cell, list) and len(cell) == 1:
            cell = cell[0]
        if isinstance(cell, list) and all(isinstance(each, str) and is_picture(Path(each).name) for each in cell):
            return f"{cell[0]} to {cell[-1]} ({len(cell)} pictures)", self._folder_of(cell)
        if isinstance(cell, list | dict):
            raise ValueError("'video' needs one path, or a list of pictures")
        if isinstance(cell, float) and cell.is_integer():  # a workbook turns the id 17 into 17.0
            cell = int(cell)
        name = str(cell)
        if name not in self._known:
            self._known[name] = name.replace("\\", "/"), self._find(name)
        return self._known[name]

    def _find(self, name: str) -> Path:
        written = _without_scheme(name)
        as_written = locate(written, self.folder)
        candidates = [as_written] if exists(as_written) else self._candidates(written)
        if not candidates:
            return as_written
        found = candidates[0]
        if len(candidates) > 1:
            problem = f"the video '{name}' could be {' or '.join(map(str, candidates[:5]))}. Write its path"
        elif other := self._other_name_for(name, found, is_exact=found == as_written):
            problem = f"'{other}' and '{name}' would both be {found}. Write the path of each"
        else:
            if found != as_written:
                self.found_elsewhere[name] = found
            return found
        if self.is_strict:
            raise ValueError(problem)
        return as_written

    def _candidates(self, written: str) -> list[Path]:
        """The videos whose path ends as the written one does, or the other way round. So cam1/a is never cam2/a."""
        wanted = _parts(LABEL_STUDIO_UPLOAD.sub("", written))
        file_names = (
            wanted[-1],
            f"v_{wanted[-1]}",  # as ActivityNet's files are named
            _parts(written)[-1],  # with the prefix that Label Studio gives an upload
        )
        for file_name in file_names:
            by_overlap = defaultdict(list)
            for parts, path in self._videos_by_name.get(file_name, ()):
                overlap = min(len(parts), len(wanted))
                if parts[-overlap:-1] == wanted[-overlap:-1]:  # the folders that both paths have
                    by_overlap[overlap].append(path)
            if by_overlap:
                return sorted(by_overlap[max(by_overlap)])
        return []

    def _other_name_for(self, name: str, path: Path, *, is_exact: bool) -> str | None:
        """Another name that led to this file. A search mustn't take day1/a.mp4 and day2/a.mp4 for one."""
        first = self._first_names.setdefault(path, name)
        was_searched_for = first in self.found_elsewhere or not is_exact
        return first if was_searched_for and _parts(first) != _parts(name) else None

    @cached_property
    def _videos_by_name(self) -> dict[str, list[tuple[Parts, Path]]]:
        found = defaultdict(list)
        for folder, files in islice(walk(self.folder), MOST_FOLDERS_SEARCHED):
            paths = [Path(folder, name) for name in files if is_video(name)]
            if not paths and sum(map(is_picture, files)) > 1:
                paths = [Path(folder)]  # a folder of frames
            for path in paths:
                parts = _parts(path.relative_to(self.folder).as_posix())
                found[parts[-1]].append((parts, path))
        return found

    def _folder_of(self, names: Sequence[str]) -> Path:
        """A folder of numbered links to the pictures, in the cache. From here on it is a folder of frames."""
        pictures = [locate(_without_scheme(name), self.folder).absolute() for name in names]
        folder = cache_dir() / "picture-lists" / digest(pictures)[:32]
        if missing := [picture for picture in pictures if not exists(picture)]:
            if self.is_strict:
                raise ValueError(f"the picture {missing[0]} is missing")
        elif not folder.exists():
            with staged(folder, durable=False) as draft:
                draft.mkdir()
                for index, picture in enumerate(pictures):
                    (draft / f"{index:06d}{picture.suffix}").symlink_to(picture)
        return folder


def _without_scheme(name: str) -> str:
    """Take the path out of a URL. Nothing is ever fetched from one."""
    if name.startswith("/data/local-files/"):  # Label Studio's
        return parse_qs(urlsplit(name).query).get("d", [name])[0]
    return unquote(urlsplit(name).path) if re.match("(?i)(file|https?|s3|gs)://", name) else name


def _parts(name: str) -> Parts:
    path = unicodedata.normalize("NFC", name.replace("\\", "/"))
    without_ending = path.rpartition(".")[0] if is_video(path) else path
    return tuple(part for part in without_ending.split("/") if part not in ("", ".")) or ("",)

"""Reading files as people save them, and writing files that are either whole or absent."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from s3t import log
from s3t.errors import S3TError

StrPath = str | os.PathLike[str]
Json = dict[str, Any]

MAX_TEXT_BYTES = 128 * 2**20
MAX_NESTING = 32
# What Windows and Excel write. Among all encodings, a short sheet is too often taken for a rare one.
ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "gb18030", "cp932"]
PARTIAL = ".partial-"


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a text file without any BOM, and with `\\n` line ends. An encoding other than UTF-8 gets a warning."""
    if not path.is_file():
        raise S3TError(f"{path} is {'not a file' if path.exists() else 'missing'}. Check the path.")
    size = path.stat().st_size
    if size > max_bytes:
        raise S3TError(f"{path} is {size / 2**20:.1f} MiB; the limit for this kind of file is {max_bytes >> 20} MiB.")
    text = _decode(path.read_bytes(), path)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes, path: Path) -> str:
    # UTF-8 is never left to a guess, which can mistake a short text with many symbols. NULs mean UTF-16, or no text.
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    guess = from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if guess is None or "\0" in str(guess):
        raise S3TError(f"{path} is not a text file in an encoding that can be told. Save it as UTF-8.")
    _warn_of_encoding(path, guess.encoding)
    return str(guess)


@cache
def _warn_of_encoding(path: Path, encoding: str) -> None:
    name = encoding.replace("cp125", "Windows-125").replace("utf_", "UTF-")
    log.warning("%s is not UTF-8, and is read as %s. If its text comes out wrong, save it as UTF-8.", path, name)


def parse_json(text: str, source: object) -> Any:
    """Parse JSON, with errors that name `source`. Deep nesting is refused."""
    too_deep = S3TError(f"{source} is nested more than {MAX_NESTING} levels deep. Flatten it.")
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise S3TError(f"{source} is not valid JSON: {error}.") from None
    level = [value]  # all the values at one depth
    for _ in range(MAX_NESTING + 1):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise too_deep
    return value


def read_json(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    return parse_json(read_text(path, max_bytes), path)


def parse_json_lines(text: str, source: object) -> Iterator[tuple[int, Json]]:
    """Yield each line's object with the line's number."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            row = parse_json(line, f"{source}, line {number}")
            if not isinstance(row, dict):
                raise S3TError(f"{source}, line {number} must be a JSON object.")
            yield number, row


def read_journal(path: Path, most: int | None = None) -> list[Json]:
    """Read the lines that `append_line` finished. A kill can leave half a line at the end."""
    data = path.read_bytes() if path.exists() else b""
    finished = data[: data.rfind(b"\n") + 1]
    rows = parse_json_lines(finished.decode(errors="replace"), path)
    return [row for _, row in islice(rows, most)]


def append_line(path: Path, row: Mapping[str, Any]) -> None:
    """Add one JSON line to a journal, which `read_journal` reads."""
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def write_lines(path: Path, rows: list[Json]) -> None:
    """Write a whole JSON Lines file, atomically."""
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def check_version(stored: Mapping[str, Any], newest: int, source: object) -> None:
    """Refuse a format that is newer than this s3t."""
    version = stored.get("format_version")
    if type(version) is not int or version < 1:
        raise S3TError(f"{source} is damaged: its format_version can't be {version!r:.40}. Restore it from a copy.")
    if version > newest:
        raise S3TError(f"{source} has format version {version}; this s3t reads up to {newest}. Upgrade s3t.")


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. A link is removed, and never what it points to."""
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
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(_partial_name(path.suffix))
    old = path.with_name(_partial_name(path.suffix))
    try:
        yield draft
        if durable:
            sync(draft)
        if draft.is_dir() and os.path.lexists(path):
            path.rename(old)  # a folder can't be renamed over another
        draft.replace(path)
    finally:
        if os.path.lexists(old) and not os.path.lexists(path):  # stopped between the two renames
            old.rename(path)
        remove(draft)
        remove(old)


@contextmanager
def staged_folder(path: Path, *, last: str, outdated: Sequence[str] = ()) -> Iterator[Path]:
    """Like `staged`, but whatever else lies in the old folder comes along, unless it matches a pattern in `outdated`.

    A mount point or the working folder can't be swapped. There the files move in one by one, and the one named `last`
    is absent until all are in, so that no reader takes a mixture for a whole.
    """
    if not path.is_dir() or path.is_symlink():  # there is nothing to bring along
        with staged(path) as draft:
            draft.mkdir()
            yield draft
        return

    stale = [entry for pattern in outdated for entry in path.glob(pattern)]
    if _can_be_swapped(path.resolve()):
        with staged(path.resolve()) as draft:
            draft.mkdir()
            yield draft
            for entry in path.iterdir():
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
            file.replace(path / file.name)
    finally:
        remove(draft)


def _partial_name(suffix: str = "") -> str:
    return f"{PARTIAL}{uuid.uuid4().hex}{suffix}"


def _can_be_swapped(folder: Path) -> bool:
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


def markdown_text(text: str) -> str:
    """Put a text on one line, and escape whatever Markdown would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def follow_umask(folder: Path) -> None:
    """Give a new folder's files the usual permissions. safetensors makes its own private."""
    for file in folder.iterdir():
        file.chmod(folder.stat().st_mode & 0o666)


def digest(*parts: object) -> str:
    """A hash of JSON-like values that is the same in every process and on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content. A process hashes an unchanged file once."""
    stat = path.stat()
    return _content_digest(path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@lru_cache(maxsize=4096)
def _content_digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def slug(name: str) -> str:
    """Turn a name into a folder's name, which stays distinct when punctuation is all that tells two apart."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    is_distinct = name in (plain, "Base")  # a study's row for the base model
    return plain if is_distinct else f"{plain}-{digest(name)[:4]}".lstrip("-")

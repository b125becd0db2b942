"""Telling whether a value or a file has changed: hashes, stamps, and folders' names that rest on them."""

import hashlib
import json
import re
from functools import lru_cache
from pathlib import Path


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


def stamp(path: Path) -> str:
    """A hash that changes with any write, replacement or restored copy. A folder's covers the files in it."""
    try:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        stats = [(file.name, file.stat()) for file in files]
    except OSError:
        return "missing"
    return digest([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats])[:24]

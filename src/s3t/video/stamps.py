"""Telling that a file has changed from what the file system says about it, without reading it."""

from pathlib import Path

from s3t.storage.hashes import digest


def stamp(path: Path) -> str:
    """A hash that changes with any write, replacement or restored copy. A folder's covers the files in it."""
    try:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        stats = [(file.name, file.stat()) for file in files]
    except OSError:
        return "missing"
    return digest([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats])[:24]
